"""Dirichlet-multinomial draws without the clients x classes table, from a Pólya urn.

With the concentration A, draw number i of a line is new with the chance A / (A + i), and otherwise repeats
an earlier one (Blackwell and MacQueen 1973). A new draw is a random point on a scale. Sorting all draws and
cutting them into the totals that are wanted turns points into classes or clients, and meets those exactly.
"""

import numpy as np

from fedskew.core.arrays import CHUNK, chunks, group_by_counting, runs_within, tally
from fedskew.core.fit import apportion
from fedskew.core.types import Array, Counts, Rng
from fedskew.schemes.base import ListPlan, Request

_BITS = 31


def _points(lengths: Counts, concentration: float, rng: Rng) -> Array:
    """The draws of each line in turn."""
    points, done = np.empty(int(lengths.sum()), np.int32), 0
    for run in runs_within(lengths, CHUNK):
        start = np.repeat(np.cumsum(lengths[run]) - lengths[run], lengths[run])
        parent = np.arange(len(start))
        earlier = parent - start
        pick = rng.random(len(start)) * (earlier + min(concentration, 1e18))
        repeats = np.flatnonzero(pick < earlier)
        parent[repeats] = start[repeats] + pick[repeats].astype(np.int64)
        while len(repeats):
            older = parent[parent[repeats]]
            moved = older != parent[repeats]
            parent[repeats] = older
            repeats = repeats[moved]
        points[done : (done := done + len(start))] = rng.integers(
            1 << _BITS, size=len(start), dtype=np.int32
        )[parent]
    return points


def draw_for_clients(request: Request, concentration: float, rng: Rng) -> ListPlan:
    """Each client draws its rows' classes."""
    sizes = request.sizes_or_equal()
    order = _in_order(_points(sizes, concentration, rng))
    return ListPlan(np.repeat(np.arange(request.clients, dtype=np.int32), sizes)[order])


def draw_for_classes(request: Request, alpha: float, capped: bool, rng: Rng) -> ListPlan:
    """Each class draws its rows' clients."""
    totals, clients, sizes = request.strata.totals, request.clients, request.sizes
    step, lifted = (1 << _BITS) // clients, 0
    points = _capped(totals, clients, alpha, rng) if capped else _points(totals, alpha * clients, rng)
    if sizes is None:
        owners = points // step if capped else _choice(points, clients)
        sizes = tally(owners, clients)
        if not (lifted := int((sizes < request.min_size).sum())):
            return ListPlan(owners)
        sizes = apportion(sizes, len(points), request.min_size)
    points[_in_order(points)] = np.repeat(np.arange(clients, dtype=np.int32), sizes)
    return ListPlan(points, lifted=lifted)


def _in_order(points: Array) -> Array:
    """The places of the points along the scale, to within a few neighbours."""
    bits = max(len(points).bit_length() - 4, 16)
    return group_by_counting(points >> (_BITS - bits), 1 << bits)


def _choice(points: Array, count: int) -> Array:
    chosen = np.empty_like(points)
    for part in chunks(len(points)):
        chosen[part] = np.multiply(points[part], count, dtype=np.int64) >> _BITS
    return chosen


def _capped(totals: Counts, clients: int, alpha: float, rng: Rng) -> Array:
    """Points in the stretches of the clients that do not yet hold their even share."""
    filled, others, step, drawn = np.zeros(clients), np.arange(clients), (1 << _BITS) // clients, []
    for total in totals[:, None]:
        points = _points(total, alpha * len(others), rng)
        owners = others[_choice(points, len(others))]
        drawn.append((owners * step + points % step).astype(np.int32))
        np.add.at(filled, owners, 1)
        if (filled[owners] * clients >= totals.sum()).any():
            still = others[filled[others] * clients < totals.sum()]
            others = still if len(still) else others
    return np.concatenate(drawn)
