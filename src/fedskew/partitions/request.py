"""From data and a recipe to what a scheme is asked."""

from dataclasses import replace

import numpy as np

from fedskew.core.deal import draw_quota
from fedskew.core.encode import Coded
from fedskew.core.errors import FedSkewError
from fedskew.core.limits import check_size
from fedskew.core.notes import Notes
from fedskew.core.streams import stream
from fedskew.core.text import listed, plural
from fedskew.core.types import Array
from fedskew.core.wording import either, option
from fedskew.data.data import Data
from fedskew.partitions.recipe import Recipe
from fedskew.partitions.target import Target, read_target
from fedskew.schemes.base import Request
from fedskew.schemes.sizes import as_sizes, draw_sizes
from fedskew.schemes.strata import Strata, find_strata


def target_and_strata(data: Data, recipe: Recipe, notes: Notes) -> tuple[Target, Coded]:
    """The classes that the partition counts, and the strata that the scheme spreads."""
    if (own := recipe.scheme._own_strata(data)) is not None:
        return read_target(data, notes), own
    if recipe.over is not None:
        strata = find_strata(recipe.over, data, stream(recipe.seed, "over"), "over")
        bins = recipe.over._target_bins(data) if isinstance(recipe.over, Strata) else None
        return read_target(data, notes, bins, strata), strata
    target = read_target(data, notes)
    if target.kind == "numbers":
        raise FedSkewError(
            "The labels are continuous numbers, not classes. For a regression target, split over bins of it: "
            + either("over=fs.Bins(y, 10).", "--over bins:n=10.")
        )
    if target.kind == "sets":
        raise FedSkewError(
            "Some rows have several labels, or none. For multi-label or detection data, split with "
            + either("over=fs.RarestLabel().", "--over rarest-label.")
        )
    if target.kind == "none" and recipe.scheme._needs_strata():
        columns = (
            f" The columns are {listed(data.table.names, 20)}."
            if data.table.named
            else " A matrix counts as labels only if it holds zeros and ones."
        )
        raise FedSkewError(
            f"The data has no labels. Name a table's label column with {option('label')}, or split "
            f"unlabelled data with {option('over')}.{columns}"
        )
    return target, target.coded


def make_request(
    data: Data, recipe: Recipe, target: Target, strata: Coded, notes: Notes
) -> tuple[Request, Array | None]:
    """What to ask of the scheme, and the rows to use if not all."""
    clients = recipe.clients or (len(recipe.sizes) if isinstance(recipe.sizes, tuple) else None)
    clients = clients or recipe.scheme._own_clients(strata)
    if clients is None:
        raise FedSkewError(f"Say how many clients there are, with {option('clients')}.")
    width = 1 if recipe.scheme._places_rows() else len(strata.values)
    _check_room(data.rows, clients, recipe.min_size)
    check_size(data.rows, clients, max(width, len(target.coded.values)))
    sizes = None
    if (asked := as_sizes(recipe.sizes)) is not None:
        sizes, lifted = draw_sizes(asked, data.rows, clients, recipe.min_size, stream(recipe.seed, "sizes"))
        if lifted:
            notes.keep(lift_note(lifted, recipe))
    request = Request(
        strata, target.names if strata is target.coded else None, clients, sizes, recipe.min_size
    )
    quota = recipe.scheme._quota(request)
    if sizes is not None and sizes.sum() < data.rows:
        quota = np.zeros(data.rows, np.uint8), sizes.sum(keepdims=True)
    if quota is None or quota[1].sum() == data.rows:
        return request, None
    used = np.flatnonzero(draw_quota(*quota, stream(recipe.seed, "leave-out")))
    _check_room(len(used), clients, recipe.min_size)
    return replace(request, strata=Coded(strata.values, strata.codes[used])), used


def _check_room(rows: int, clients: int, min_size: int) -> None:
    if clients * min_size > rows:
        lower = f", or lower {either('min_size', '--min-size')}" if min_size > 1 else ""
        raise FedSkewError(
            f"{clients:,} clients with at least {plural(min_size, 'row')} each need {clients * min_size:,} "
            f"rows, but there are {rows:,}. Use fewer clients{lower}."
        )


def lift_note(lifted: int, recipe: Recipe) -> str:
    """The note that reports a lift to `min_size`."""
    return (
        f"Lifted {plural(lifted, 'client')} to {option('min_size', recipe.min_size)} with rows from the "
        "larger ones, without drawing again."
    )
