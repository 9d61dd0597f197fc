"""The same few operations on cells, whether NumPy, SciPy or Arrow holds them."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from fedskew.core.arrays import Array, Cells, Rows, as_objects
from fedskew.core.errors import FedSkewError

# Arrow joins a column's chunks before it takes rows. Past this size, that costs more than a loop over them.
_LARGE_COLUMN = 16 << 20
# In Arrow, a sparse row is a struct of these.
_SPARSE_FIELDS = ["size", "indices", "values"]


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
        missing = (cells != cells) | np.equal(cells, np.array(None))
        return (
            pa.array(cells.astype(str), mask=missing) if cells.ndim == 1 else from_tensor(cells.astype(str))
        )


def _has_spelling(kind: type) -> bool:
    """Whether a value's text says all of it, as that of a number or a path does."""
    is_array = hasattr(kind, "__array_interface__") and not issubclass(kind, np.generic)
    nameless = all(getattr(kind, name) is getattr(object, name) for name in ("__repr__", "__str__"))
    return not (is_array or nameless or issubclass(kind, list | dict | set))


def holds_arrays(cells: Array) -> bool:
    """Whether a NumPy array's objects are arrays themselves."""
    present = (cell for cell in cells if cell is not None)
    return cells.dtype == object and cells.ndim == 1 and isinstance(next(present, None), np.ndarray)


def is_sparse(cells: Any) -> bool:
    """Whether this is a SciPy sparse matrix or array."""
    return hasattr(type(cells), "tocsr")


def is_sparse_type(kind: Any) -> bool:
    """Whether an Arrow type is that of `sparse_to_arrow`."""
    return getattr(kind, "num_fields", 0) == 3 and [kind.field(j).name for j in range(3)] == _SPARSE_FIELDS


def sparse_to_arrow(matrix: Any) -> Cells:
    """A struct for each row of a CSR matrix."""
    import pyarrow as pa

    lists = [
        pa.ListArray.from_arrays(matrix.indptr, a) for a in (matrix.indices.astype(np.int32), matrix.data)
    ]
    return pa.StructArray.from_arrays(
        [np.full(matrix.shape[0], matrix.shape[1], np.int32), *lists], _SPARSE_FIELDS
    )


def sparse_from_arrow(cells: Cells) -> Any:
    """Undo `sparse_to_arrow`."""
    import pyarrow.compute as pc
    from scipy.sparse import csr_array

    size, indices, values = (pc.struct_field(cells, name) for name in _SPARSE_FIELDS)
    ends = np.cumsum(np.asarray(pc.list_value_length(indices).fill_null(0)))
    content = np.array(pc.list_flatten(values)), np.array(pc.list_flatten(indices)), np.append(0, ends)
    try:
        matrix = csr_array(content, shape=(len(cells), pc.max(size).as_py() or 0))
        matrix.check_format()
    except ValueError as error:
        raise FedSkewError(f"A column of sparse rows is damaged: {error}.") from None
    return matrix


def is_a(item: Any, module: str, name: str) -> bool:
    """isinstance, without importing a library that the user has not imported."""
    return isinstance(item, getattr(sys.modules.get(module), name, ()))
