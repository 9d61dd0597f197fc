"""Deal new rows in proportion to what clients hold, without a table of clients and classes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedskew.core.arrays import Array, Codes, Counts, Owner, Rng, places_within, tally
from fedskew.splitting.allocation.deal import deal_listed

_LIFTS = 8


class Kinds(NamedTuple):
    """The `old` rows and the `new` ones, in the same codes, of which there are `size`."""

    old: Codes
    new: Codes
    size: int


def in_proportion(owner: Owner, clients: int, kinds: Sequence[Kinds], rng: Rng) -> Owner:
    """The new rows' clients. Each row follows the first of the `kinds` of which any client has its own.

    A kind's new rows take the clients of evenly spaced old ones, so every cell is right to one row.
    """
    found, rest = np.empty(len(kinds[0].new), np.int32), np.arange(len(kinds[0].new))
    shuffled = np.append(rng.permutation(clients), 0).astype(np.int32)
    unshuffled, bits = np.empty(clients, np.int32), clients.bit_length()
    unshuffled[shuffled[:-1]] = np.arange(clients)
    for old, new, count in kinds:
        keys: Array = old.astype(np.int32 if count.bit_length() + bits < 32 else np.int64)
        keys <<= bits
        keys |= shuffled[owner]
        keys = keys[owner >= 0] if owner.min() < 0 else keys
        keys.sort()
        starts = np.searchsorted(keys, np.arange(count + 1, dtype=keys.dtype) << bits)
        held = np.diff(starts)[new[rest]] > 0
        rows, rest = rest[held], rest[~held]
        totals = tally(codes := new[rows], count)
        step = np.diff(starts) / np.maximum(totals, 1)
        first = starts[:-1] + step * rng.uniform(0, 1 - 1e-6, count)
        picks = (np.repeat(first, totals) + places_within(totals) * np.repeat(step, totals)).astype(np.int64)
        owners = unshuffled[keys[picks] & ((1 << bits) - 1)]
        if not len(rest) and len(rows) == len(found) >= clients:
            _lift(owners, totals, owner, old, clients, rng)
        found[rows] = deal_listed(codes, totals, owners, rng)
        if not len(rest):
            break
    return found


def _lift(owners: Owner, totals: Counts, owner: Owner, old: Codes, clients: int, rng: Rng) -> None:
    """Empty clients take a row of a kind that they have, from a client with several. Changes `owners`."""
    sizes, starts = tally(owners, clients), np.cumsum(totals) - totals
    rows = np.flatnonzero(np.append(sizes == 0, False)[owner])
    rows = rows[totals[old[rows]] > 0]
    for _ in range(_LIFTS):
        one = np.full(clients, -1)
        one[owner[rows]] = rows
        takers = np.flatnonzero((one >= 0) & (sizes == 0))
        kind = old[one[takers]]
        slots = starts[kind] + rng.integers(totals[kind])
        givers, turn = owners[slots], np.arange(len(slots))
        one[givers] = turn
        moves = (one[givers] == turn) & (sizes[givers] > 1)
        owners[slots[moves]], sizes[takers[moves]] = takers[moves], 1
        sizes[givers[moves]] -= 1
        rows = rng.permutation(rows[sizes[owner[rows]] == 0])
