"""Give each subject's rows to one client, and say what that costs."""

from collections.abc import Sequence

import numpy as np

from fedskew.core.arrays import Codes, Owner, tally
from fedskew.core.encode import Coded, encode
from fedskew.core.errors import FedSkewError, Notes
from fedskew.core.streams import stream
from fedskew.core.text import listed, option, plural
from fedskew.data.columns import values_in
from fedskew.data.data import Data
from fedskew.splitting.allocation.subjects import divided, whole_subjects
from fedskew.splitting.recipe import Recipe
from fedskew.splitting.schemes.base import Request

# A miss of more than this share of a client's rows, or of all rows, is a warning and not just a note.
_LARGE_MISS = 0.1


def read_subjects(data: Data, recipe: Recipe) -> Coded | None:
    """Each row's subject, if the recipe names them."""
    if recipe.subject is None:
        return None
    by = recipe.subject if isinstance(recipe.subject, str) else np.asarray(recipe.subject)
    return encode(data.values(by, "subject"), values_in(by, "subject"))


def joint(columns: Sequence[Codes]) -> Codes:
    """One code for each combination."""
    codes = columns[0]
    for more in columns[1:]:
        codes = encode(codes.astype(np.int64) * (int(more.max()) + 1) + more.astype(np.int64), "cells").codes
    return codes


def regroup(
    plan: Owner, request: Request, subject: Coded, finer: Codes | None, recipe: Recipe, notes: Notes
) -> Owner:
    """The plan with whole subjects. `finer` are the cells of the plan, if those are more than its strata."""
    scheme, groups = recipe.scheme, [] if request.groups is None else [request.groups.codes]
    for codes in [*groups, *[request.strata.codes] * scheme._keeps_strata_whole()]:
        if len(split := divided(codes, subject.codes)):
            raise FedSkewError(
                f"{type(scheme).__name__} gives {plural(len(split), 'subject')} to more than one client, "
                f"such as {listed(subject.values[split], 3)}. If each site counts its subjects anew, join "
                f"the site to the id. Otherwise drop those rows with {option('keep')}."
            )
    strata = plan if scheme._places_rows() else joint([*groups, request.strata.codes])
    least, rng = np.full(request.clients, request.min_size), stream(recipe.seed, "subjects")
    owner = whole_subjects(plan, strata if finer is None else finer, subject.codes, least, rng)
    sizes, planned = tally(owner, request.clients), tally(plan, request.clients)
    count = int(np.count_nonzero(subject.totals))
    if short := int((sizes < request.min_size).sum()):
        raise FedSkewError(
            f"{option('min_size', request.min_size)} was not reached with whole subjects: {count:,} of those "
            f"leave {short:,} of {plural(request.clients, 'client')} short. Use fewer clients."
        )
    # Each row's cell in the table of clients and strata: first as it was planned, then as it was reached.
    cells = joint([np.concatenate([plan, owner]), np.tile(strata, 2)])
    miss, astray = np.abs(sizes - planned), _astray(cells)
    large = astray > _LARGE_MISS or miss.sum() > _LARGE_MISS * len(owner)
    near = f"are within {plural(int(miss.max()), 'row')} of the plan" if miss.any() else "are as planned"
    (notes.warn if large else notes.keep)(
        f"Kept each of {plural(count, 'subject')} at one client. The sizes {near}, and {astray:.1%} of the "
        "rows would have to move for the planned mixes."
    )
    if scheme._limits_labels() and (beyond := _beyond(cells)):
        notes.warn(
            f"Some subjects have several labels, so {plural(beyond, 'row')} are at clients that "
            f"{type(scheme).__name__} gave none of their label."
        )
    return owner


def _beyond(cells: Codes) -> int:
    """The rows in cells that the plan left empty."""
    planned, reached = np.split(cells, 2)
    return int((~np.isin(reached, planned)).sum())


def _astray(cells: Codes) -> float:
    """The total variation between the planned table of strata and clients, and the one that was reached."""
    return float(np.abs(np.bincount(cells, np.repeat([1, -1], len(cells) // 2))).sum() / len(cells))
