"""The same few operations on cells, whether NumPy, SciPy or Arrow holds them."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from fedskew.core.arrays import Array, Cells, Rows, as_objects
from fedskew.core.errors import FedSkewError
from fedskew.data.schema import Column
from fedskew.data.sparse import is_sparse, is_sparse_type, sparse_from_arrow, sparse_to_arrow

# Arrow joins a column's chunks before it takes rows. Past this size, that costs more than a loop over them.
_LARGE_COLUMN = 16 << 20


def is_arrow(cells: Any) -> bool:
    """Whether these are Arrow cells. Arrow is not imported for the question."""
    return is_a(cells, "pyarrow", "Array") or is_a(cells, "pyarrow", "ChunkedArray")


def count_rows(cells: Cells) -> int:
    """The number of rows."""
    return int(cells.shape[0]) if is_sparse(cells) else len(cells)


def take(cells: Cells, rows: Rows) -> Cells:
    """A copy of some rows."""
    if is_sparse(cells):
        return cells[rows]
    if not is_arrow(cells):
        plain = type(cells) is np.ndarray and cells.flags.c_contiguous
        return cells.take(rows, axis=0) if plain else np.asarray(cells[rows])
    if getattr(cells, "num_chunks", 1) == 1 or not len(rows) or cells.get_total_buffer_size() < _LARGE_COLUMN:
        return cells.take(rows)
    starts = np.cumsum([0, *map(len, cells.chunks)])
    order = np.argsort(rows, kind="stable")
    each = np.split(rows[order], np.searchsorted(rows[order], starts[1:-1]))
    taken = concat([cells.chunk(j).take(some - starts[j]) for j, some in enumerate(each) if len(some)])
    return taken if (np.diff(rows) >= 0).all() else taken.take(np.argsort(order))


def concat(parts: Sequence[Cells]) -> Cells:
    """Cells one below the other. Arrays of different shapes become objects."""
    if is_sparse(parts[0]):
        from scipy.sparse import vstack

        return type(parts[0])(vstack(parts))
    if is_arrow(parts[0]):
        import pyarrow as pa

        return pa.chunked_array([c for part in parts for c in getattr(part, "chunks", [part])], parts[0].type)
    if len({(part.shape[1:], part.dtype if part.ndim > 2 else None) for part in parts}) > 1:
        return as_objects([row for part in parts for row in part])
    return np.concatenate(parts)


def replaced(cells: Cells, places: Rows, new: Cells) -> Cells:
    """A copy of the cells, with new ones at these places. Arrow cells keep their type."""
    if is_arrow(cells):
        new = to_arrow(new)
        new = new if new.type == cells.type else new.cast(cells.type)
    source = np.arange(count_rows(cells))
    source[places] = len(source) + np.arange(len(places))
    return take(concat([cells, new]), source)


def to_arrow(cells: Cells) -> Cells:
    """Arrow cells. Arrays become nested lists."""
    import pyarrow as pa

    from fedskew.data.tensors import from_arrays, from_tensor

    if is_arrow(cells):
        return cells
    if is_sparse(cells):
        return sparse_to_arrow(cells)
    if cells.dtype != object:
        return from_tensor(cells)
    if holds_arrays(cells):
        return from_arrays(cells)
    try:
        return pa.array(cells if cells.ndim == 1 else cells.tolist(), from_pandas=True)
    except (pa.ArrowException, OverflowError, ValueError):
        if odd := [kind.__name__ for kind in set(map(type, cells.ravel())) if not _has_spelling(kind)]:
            raise FedSkewError(f"Arrow cannot hold this mix of objects, such as a {min(odd)}.") from None
        # Numbers and text in one column.
        gaps = (cells != cells) | np.equal(cells, np.array(None))
        return pa.array(cells.astype(str), mask=gaps) if cells.ndim == 1 else from_tensor(cells.astype(str))


def _has_spelling(kind: type) -> bool:
    """Whether a value's text says all of it, as that of a number or a path does."""
    is_array = hasattr(kind, "__array_interface__") and not issubclass(kind, np.generic)
    nameless = all(getattr(kind, name) is getattr(object, name) for name in ("__repr__", "__str__"))
    return not (is_array or nameless or issubclass(kind, list | dict | set))


def holds_arrays(cells: Array) -> bool:
    """Whether a NumPy array's objects are arrays themselves."""
    present = (cell for cell in cells if cell is not None)
    return cells.dtype == object and cells.ndim == 1 and isinstance(next(present, None), np.ndarray)


def decoded(cells: Cells, column: Column) -> Cells:
    """An image or vector column's cells as an array of numbers, of arrays, or as a sparse matrix."""
    if not is_arrow(cells):
        return cells
    if column.encoded:
        from fedskew.data.images import decode_images

        return decode_images(cells, column)
    from fedskew.data.tensors import to_tensor

    return sparse_from_arrow(cells) if is_sparse_type(cells.type) else to_tensor(cells, column.name)


def is_a(item: Any, module: str, name: str) -> bool:
    """isinstance, without importing a library that the user has not imported."""
    return isinstance(item, getattr(sys.modules.get(module), name, ()))
