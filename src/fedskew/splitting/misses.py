"""Warnings where a split is not quite what the recipe asked for."""

import numpy as np

from fedskew.core.arrays import Counts, Owner, tally
from fedskew.core.errors import Notes
from fedskew.core.text import option
from fedskew.splitting.recipe import Recipe
from fedskew.splitting.schemes.assign import pooled_rows
from fedskew.splitting.schemes.base import Request

# The share that is dealt IID may be off by this part of itself, since each client rounds it to whole rows.
_IID_SHARE_SLACK = 0.5


def warn_of_misses(owner: Owner, request: Request, recipe: Recipe, notes: Notes) -> None:
    """Compare the clients, before any rows are left out, with the sizes and shares that were asked for."""
    if request.sizes is None and not recipe.iid_share:
        return
    sizes = tally(owner, request.clients)
    if request.sizes is not None:
        _sizes(sizes, request.sizes, recipe, notes)
    reached = pooled_rows(sizes, recipe.iid_share).sum() / sizes.sum()
    if abs(reached - recipe.iid_share) > _IID_SHARE_SLACK * recipe.iid_share:
        notes.warn(
            f"{option('iid_share', recipe.iid_share)} comes to a share of {reached:.2g}, since these "
            "clients are small and each gives whole rows. Raise the share, or use fewer clients."
        )


def _sizes(got: Counts, wanted: Counts, recipe: Recipe, notes: Notes) -> None:
    # Laws and shares hold to one row, and counts exactly.
    counted = isinstance(recipe.sizes, tuple) and isinstance(recipe.sizes[0], int)
    worst = int(np.abs(got - wanted).argmax())
    if abs(got[worst] - wanted[worst]) > (0 if counted else 1):
        nested = recipe.scheme._group_column() is not None
        way_out = "They hold in proportion inside each group." * nested
        notes.warn(
            f"The sizes could not be met, because {type(recipe.scheme).__name__} pins "
            f"{recipe.scheme._pins()} to clients: client {worst} has {got[worst]:,} rows, not "
            f"{wanted[worst]:,}. {way_out or 'IID, Shards and Dirichlet meet any sizes.'}"
        )
