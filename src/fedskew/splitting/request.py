"""From data and a recipe to what a scheme is asked."""

from dataclasses import replace

import numpy as np

from fedskew.core.arrays import Array, Rows
from fedskew.core.checks import check_size
from fedskew.core.encode import Coded, encode
from fedskew.core.errors import FedSkewError, Notes
from fedskew.core.streams import stream
from fedskew.core.text import either, listed, option, plural
from fedskew.data.data import Data
from fedskew.splitting.allocation.deal import draw_quota
from fedskew.splitting.recipe import Recipe
from fedskew.splitting.schemes.base import Request
from fedskew.splitting.schemes.sizes import as_sizes, draw_sizes
from fedskew.splitting.schemes.strata import Strata, find_strata
from fedskew.splitting.target import Target, read_target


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
    data: Data, recipe: Recipe, target: Target, strata: Coded, pool: Rows | None, notes: Notes
) -> tuple[Request, Rows | None]:
    """What to ask of the scheme, and which rows of the `pool` to use, if not all of the data."""
    names = target.names if strata is target.coded else None
    request = Request(
        strata, names, 0, None, recipe.min_size, read_groups(data, recipe.scheme._group_column())
    )
    request = request if pool is None else request.only(pool, compact=True)
    clients = recipe.clients or (len(recipe.sizes) if isinstance(recipe.sizes, tuple) else None)
    clients, rows = clients or recipe.scheme._own_clients(request), len(request.strata.codes)
    if clients is None:
        raise FedSkewError(f"Say how many clients there are, with {option('clients')}.")
    request = replace(request, clients=clients)
    request.check_room()
    check_size(rows, clients)
    if (asked := as_sizes(recipe.sizes)) is not None:
        sizes, lifted = draw_sizes(asked, rows, clients, recipe.min_size, stream(recipe.seed, "sizes"))
        request = replace(request, sizes=sizes)
        if lifted:
            notes.keep(lift_note(lifted, recipe))
    quota = recipe.scheme._quota(request)
    if request.sizes is not None and request.sizes.sum() < rows:
        groups = request.groups or Coded(np.zeros(1), np.zeros(rows, np.uint8))
        wanted = np.bincount(
            np.arange(clients) * len(groups.values) // clients, request.sizes, len(groups.values)
        )
        quota = groups.codes, np.minimum(wanted.astype(np.int64), groups.totals)
    if quota is None or quota[1].sum() == rows:
        return request, pool
    used = np.flatnonzero(draw_quota(*quota, stream(recipe.seed, "leave-out")))
    request = request.only(used, compact=False)
    request.check_room()
    return request, used if pool is None else pool[used]


def read_groups(data: Data, by: str | Array | None) -> Coded | None:
    """The groups of `Nested`. A column of codes gives their names, if it has any."""
    if by is None:
        return None
    groups = find_strata(by, data, stream(0), "Nested")
    names = data.table.declared(data.table.find(by)).class_names if isinstance(by, str) else None
    if names and groups.values.dtype.kind in "iu" and 0 <= groups.values[0] <= groups.values[-1] < len(names):
        named = encode(np.array(names)[groups.values], "groups")
        return Coded(named.values, named.codes[groups.codes])
    return groups


def lift_note(lifted: int, recipe: Recipe) -> str:
    """The note that reports a lift to `min_size`."""
    return (
        f"Lifted {plural(lifted, 'client')} to {option('min_size', recipe.min_size)} with rows from the "
        "larger ones, without drawing again."
    )
