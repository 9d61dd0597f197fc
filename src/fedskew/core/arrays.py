"""Names for NumPy's array types, and small tools for arrays."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# Row numbers.
Rows: TypeAlias = Array
# For each row, its place among some sorted values, such as the classes.
Codes: TypeAlias = Array
# For each row, its client, or -1 for none.
Owner: TypeAlias = Array
# For each row, true or false.
Mask: TypeAlias = Array
# Numbers of rows, by client, by class, or by both.
Counts: TypeAlias = Array
# A column's values for some rows: a NumPy array, an Arrow array, or a SciPy sparse matrix.
Cells: TypeAlias = Any
Rng: TypeAlias = "np.random.Generator"


# Rows at a time: temporary arrays of this length stay in the processor's cache.
CHUNK = 1 << 18
# Features pass through in blocks of about this many values, for the same reason.
BLOCK_VALUES = 1 << 19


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


def group_by_counting(codes: Codes, count: int) -> Array:
    """`group` for the codes 0 to count - 1, as 32-bit positions. For many rows, that is worth loading SciPy.

    Turning a sparse row into columns is a counting sort.
    """
    from scipy.sparse import csr_array

    positions, ends = np.arange(len(codes), dtype=np.int32), np.array([0, len(codes)], np.int32)
    return np.asarray(
        csr_array((positions, codes.astype(np.int32, copy=False), ends), (1, count)).tocsc().data
    )


def places_within(lengths: Counts) -> Array:
    """0, 1, 2 and so on, starting again for each of these lengths."""
    return np.asarray(np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths))


def lumping(kept: Codes, count: int) -> Codes:
    """New codes for 0 to count - 1: each kept one's place in `kept`, and one last code for all the others."""
    places = np.full(count, len(kept))
    places[kept] = np.arange(len(kept))
    return places


def pieces(order: Rows, totals: Counts) -> list[Rows]:
    """Cut `order` into consecutive views of the given lengths."""
    ends = np.cumsum(totals).tolist()
    return [order[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def frozen(array: Array) -> Array:
    """Make an array that fedskew owns read-only, and return it."""
    array.flags.writeable = False
    return array


def cast_back(values: Array, dtype: np.dtype[Any]) -> Array:
    """Values in the type that they came in. Integers round and clip, and never wrap."""
    if values.dtype == dtype or dtype.kind not in "biu":
        return values.astype(dtype, copy=False)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if values.dtype.kind == "f" and dtype.itemsize > 2:
        values = values.astype(np.float64, copy=False)
    # The largest 64-bit integers round up as floats, and would wrap.
    rounded = np.rint(values, dtype=np.result_type(values.dtype, np.float32))
    return np.asarray(np.clip(rounded, low, high - (high >> 53), out=rounded).astype(dtype))


def as_objects(items: Sequence[Any]) -> Array:
    """One object a row, even if the items are arrays of one shape."""
    return np.fromiter(items, object, len(items))


def stack(items: Sequence[Array | None]) -> Array:
    """Arrays as one array; one of objects if they differ in shape or type, or some are missing."""
    arrays = [item for item in items if item is not None]
    forms = {(array.shape, array.dtype if array.ndim > 1 else None) for array in arrays}
    if len(forms) > 1 or len(arrays) < len(items):
        return as_objects(items)
    return np.stack(arrays) if arrays else np.empty(0)


def runs_within(weights: Array, limit: float, most: int | None = None) -> list[slice]:
    """Consecutive runs of at most `most` items that weigh at most `limit`, or else are one item long."""
    ends, runs, start = np.cumsum(weights), [], 0
    while start < len(ends):
        stop = int(np.searchsorted(ends, ends[start] - weights[start] + limit, "right"))
        runs.append(slice(start, int(np.clip(stop, start + 1, start + (most or len(ends))))))
        start = runs[-1].stop
    return runs
