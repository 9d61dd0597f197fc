"""Group rows by a code, and deal them to clients."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fedskew.core.types import Array, Rng

CHUNK = 1 << 18


def chunks(length: int, step: int = CHUNK) -> Iterator[slice]:
    """Slices that cover `length` items. They keep temporary arrays small."""
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def code_type(count: int) -> np.dtype[Any]:
    """The narrowest unsigned type that holds the codes 0 to count - 1."""
    return np.min_scalar_type(max(count - 1, 0))


def tally(codes: Array, count: int) -> Array:
    """How often each of the codes 0 to count - 1 occurs."""
    totals = np.zeros(count, np.int64)
    for part in chunks(len(codes), max(CHUNK, 4 * count)):
        totals += np.bincount(codes[part], minlength=count)
    return totals


def crosstab(owner: Array, clients: int, codes: Array, classes: int) -> Array:
    """The clients x classes table of counts. Rows whose owner is -1 are not counted."""
    cells = (owner + np.int32(1)) * np.int32(classes)
    cells += codes.astype(np.int32)
    return tally(cells, (clients + 1) * classes).reshape(clients + 1, classes)[1:]


def group(codes: Array) -> Array:
    """Positions in order of code, and ascending inside a code: a stable argsort, but faster.

    Code and position are packed in one integer. No two are equal, so any CPU's sort gives the same result.
    """
    if codes.itemsize == 1:
        return np.argsort(codes, kind="stable")
    packed = np.empty(len(codes), np.int64)
    for part in chunks(len(codes)):
        np.left_shift(codes[part], 32, out=packed[part], dtype=np.int64)
        packed[part] |= np.arange(part.start, part.stop)
    packed.sort()
    packed &= 0xFFFFFFFF
    return packed


def pieces(order: Array, totals: Array) -> list[Array]:
    """Cut `order` into consecutive views of the given lengths."""
    ends = np.cumsum(totals).tolist()
    return [order[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def deal(codes: Array, counts: Array, rng: Rng) -> Array:
    """Each row's client, given a strata x clients table whose rows add up to the strata's totals."""
    order = group(codes)
    owner = np.empty(len(codes), np.int32)
    clients = np.arange(counts.shape[1], dtype=np.int32)
    for rows, share in zip(pieces(order, counts.sum(axis=1)), counts, strict=True):
        rng.shuffle(rows)
        owner[rows] = np.repeat(clients, share)
    return owner


def pick(codes: Array, quota: Array, rng: Rng) -> Array:
    """A mask of quota[c] rows drawn at random from each code c."""
    shuffled = rng.permutation(len(codes))
    order = shuffled[group(codes[shuffled])]
    runs = np.column_stack([quota, tally(codes, len(quota)) - quota]).ravel()
    mask = np.empty(len(codes), bool)
    mask[order] = np.repeat(np.tile([True, False], len(quota)), runs)
    return mask
