"""Cut each client's rows into parts."""

import numpy as np

from fedskew.core.arrays import crosstab, tally
from fedskew.core.deal import draw_quota
from fedskew.core.encode import Coded
from fedskew.core.streams import stream
from fedskew.core.types import Codes, Counts, Owner, Rng

# A row's part is its place here.
PARTS = ("train", "test")
TRAIN = PARTS.index("train")


def hold_out(owner: Owner, clients: int, labels: Coded, share: float, seed: int) -> Codes:
    """Each row's part, with that share of every client in the test part, stratified by label.

    A client of two rows or more has both parts. Its only row of a label trains, while the share allows it.
    """
    rng, classes = stream(seed, "test"), len(labels.values)
    counts = crosstab(owner, clients, labels.codes, classes)
    sizes = counts.sum(axis=1)
    most = np.maximum(counts - 1, 0)
    all_single = ~most.any(axis=1)
    most[all_single] = counts[all_single]
    wanted = np.minimum(np.maximum(np.rint(share * sizes), 1), np.maximum(sizes - 1, 0)).astype(np.int64)
    real = share * counts
    quota = np.minimum(np.floor(real + 1e-9).astype(np.int64), most)
    # An exponential race: the larger a cell's remainder, the likelier it is to be rounded up.
    race = np.where(
        quota < most, rng.standard_exponential(counts.shape) / (np.abs(real - quota) + 1e-9), np.inf
    )
    place = np.argsort(np.argsort(race, axis=1, kind="stable"), axis=1, kind="stable")
    quota += (place < (wanted - quota.sum(axis=1))[:, None]) & (quota < most)
    short = np.flatnonzero(share * sizes - quota.sum(axis=1) > 1 + 1e-9)
    if len(short):
        more = stream(seed, "test", "top-up")
        for limit in (most[short], np.maximum(most[short], counts[short] == 1), counts[short]):
            quota[short] += _draw_from(limit - quota[short], wanted[short] - quota[short].sum(axis=1), more)
    cells = (owner + 1) * np.int32(classes) + labels.codes.astype(np.int32)
    is_test = draw_quota(cells, np.concatenate([np.zeros(classes, np.int64), quota.ravel()]), rng)
    return is_test.view(np.uint8)


def _draw_from(room: Counts, wanted: Counts, rng: Rng) -> Counts:
    """For each client, `wanted` rows at random from the `room` in its cells, or all that there is."""
    cells = np.repeat(np.arange(room.size), room.ravel())
    drawn = draw_quota(cells // room.shape[1], np.minimum(wanted, room.sum(axis=1)), rng)
    return tally(cells[drawn], room.size).reshape(room.shape)
