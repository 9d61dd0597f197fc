"""Choose a share of each client's rows: stratified by label, or its latest."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedskew.core.arrays import CHUNK, chunks, group, group_by_counting, places_within, runs_within, tally
from fedskew.core.deal import draw_quota
from fedskew.core.encode import Coded
from fedskew.core.limits import fits_table
from fedskew.core.occupied import Occupied, cell_keys
from fedskew.core.streams import stream
from fedskew.core.types import Array, Codes, Counts, Mask, Owner, Rng


@dataclass(frozen=True)
class Share:
    """A share of the clients' `sizes`, taken from their rows `left`, of which `keep` must stay."""

    share: float
    sizes: Counts
    left: Counts
    keep: int

    @cached_property
    def wanted(self) -> Counts:
        """Each client's rows to take: at least one, if it can spare that."""
        rows = np.maximum(np.rint(self.share * self.sizes), 1)
        return np.asarray(np.minimum(rows, np.maximum(self.left - self.keep, 0)), np.int64)

    @property
    def of_left(self) -> Array:
        """The share of each client's rows that are left."""
        real = np.minimum(self.share * self.sizes, np.maximum(self.left - self.keep, 0))
        return np.where(
            (self.left == self.sizes) & (self.keep == 1), self.share, real / np.maximum(self.left, 1)
        )


def stratified(owner: Owner, share: Share, labels: Coded, seed: int, name: str) -> Mask:
    """The share, at random in each label. A client's only row of a label stays, while the share allows it."""
    clients, classes, of_left = len(share.sizes), len(labels.values), share.of_left
    rng, more = stream(seed, name), stream(seed, name, "top-up")
    if fits_table(clients, classes):

        def for_whole_table(cells: Occupied, among: Array) -> Array:
            places = cells.line[among].astype(np.int64) * classes + cells.column[among]
            cuts = np.searchsorted(places, np.arange(0, clients * classes + CHUNK, CHUNK))
            draws = (
                rng.standard_exponential(part.stop - part.start)[places[low:high] - part.start]
                for part, low, high in zip(chunks(clients * classes), cuts, cuts[1:], strict=False)
            )
            return np.concatenate(list(draws))

        return _draw(owner, labels.codes, classes, of_left, share.wanted, for_whole_table, rng, more)
    held, ends = np.zeros(len(owner), bool), np.cumsum(share.left)
    order = group_by_counting(owner + np.int32(1), clients + 1)[len(owner) - ends[-1] :]
    # A few clients at a time, whose rows stay in the processor's cache.
    for run in runs_within(share.left, CHUNK // 4, max(2**31 // classes - 2, 1)):
        rows = order[ends[run.start] - share.left[run.start] : ends[run.stop - 1]]
        local = np.repeat(np.arange(run.stop - run.start, dtype=np.int32), share.left[run])
        drawn = _draw(
            local,
            labels.codes[rows],
            classes,
            of_left[run],
            share.wanted[run],
            lambda _, among: rng.standard_exponential(len(among)),
            rng,
            more,
        )
        held[rows[drawn]] = True
    return held


def _draw(
    owner: Owner,
    codes: Codes,
    classes: int,
    share: Array,
    wanted: Counts,
    exponentials: Callable[[Occupied, Array], Array],
    rng: Rng,
    more: Rng,
) -> Mask:
    cells = Occupied.count(owner, len(wanted), codes, classes)
    client, counts = cells.line, cells.rows
    most = counts - (cells.sizes > np.diff(cells.starts))[client]
    real = share[client] * counts
    quota = np.minimum((real + 1e-9).astype(np.int64), most)
    # An exponential race: the larger a cell's remainder, the likelier it is to be rounded up.
    racing = np.flatnonzero(quota < most)
    racing = racing[np.argsort(exponentials(cells, racing) / (np.abs(real[racing] - quota[racing]) + 1e-9))]
    racing = racing[group(client[racing])]
    lacking = wanted - cells.by_line(quota).astype(np.int64)
    racers = tally(client[racing], len(wanted))
    quota[racing[places_within(racers) < lacking[client[racing]]]] += 1
    lacking -= np.minimum(racers, np.maximum(lacking, 0))
    short = share * cells.sizes - (wanted - lacking) > 1 + 1e-9
    for limit in (most, np.maximum(most, 1), counts):
        if (lacking * short > 0).any():
            room = np.repeat(np.arange(len(counts)), (limit - quota) * short[client])
            rows = np.minimum(np.maximum(lacking, 0), there := tally(client[room], len(wanted)))
            quota += tally(room[draw_quota(client[room], rows, more, there)], len(counts))
            lacking -= rows
    # Rows without a client come first, and none of them is drawn.
    others = [len(owner) - int(cells.sizes.sum())]
    keys = cell_keys(owner, len(wanted), codes, classes)
    return draw_quota(keys, np.append(0, quota), rng, np.append(others, counts))


def latest(owner: Owner, share: Share, time: Codes, subject: Coded | None) -> Mask:
    """The share from the end of each client's time. A subject counts by its last row. Ties go by row."""
    rows = np.flatnonzero(owner >= 0)
    rows = rows[group(time[rows])][::-1]
    if subject is None:
        unit = first = np.arange(len(rows))
    else:
        _, starts, unit = np.unique(subject.codes[rows], return_index=True, return_inverse=True)
        unit, first = np.argsort(np.argsort(starts))[unit], np.sort(starts)
    order = group(client := owner[rows][first])
    client, weight = client[order], np.bincount(unit)[order]
    later = np.cumsum(weight) - weight - (np.cumsum(share.left) - share.left)[client]
    near = (later + weight / 2 <= share.wanted[client]) | (later == 0)
    taken, held = np.empty(len(order), bool), np.zeros(len(owner), bool)
    taken[order] = near & (later + weight <= (share.left - share.keep)[client])
    held[rows] = taken[unit]
    return held
