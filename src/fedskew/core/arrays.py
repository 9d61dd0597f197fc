"""Small tools for arrays of integer codes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fedskew.core.types import Array, Codes, Counts, Owner, Rows

# Rows at a time: temporary arrays of this length stay in the processor's cache.
CHUNK = 1 << 18


def chunks(length: int, step: int = CHUNK) -> Iterator[slice]:
    """Slices that cover `length` items. They keep temporary arrays small."""
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def code_type(count: int) -> np.dtype[Any]:
    """The narrowest unsigned type that holds the codes 0 to count - 1."""
    return np.min_scalar_type(max(count - 1, 0))


def tally(codes: Codes, count: int) -> Counts:
    """How often each of the codes 0 to count - 1 occurs."""
    totals = np.zeros(count, np.int64)
    for part in chunks(len(codes), max(CHUNK, 4 * count)):
        totals += np.bincount(codes[part], minlength=count)
    return totals


def crosstab(owner: Owner, clients: int, codes: Codes, classes: int) -> Counts:
    """The clients x classes table of counts. Rows whose owner is -1 are not counted."""
    cells = (owner + np.int32(1)) * np.int32(classes)
    cells += codes.astype(np.int32)
    return tally(cells, (clients + 1) * classes).reshape(clients + 1, classes)[1:]


def group(codes: Codes) -> Rows:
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


def pieces(order: Rows, totals: Counts) -> list[Rows]:
    """Cut `order` into consecutive views of the given lengths."""
    ends = np.cumsum(totals).tolist()
    return [order[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def frozen(array: Array) -> Array:
    """Make an array that fedskew owns read-only, and return it."""
    array.flags.writeable = False
    return array
