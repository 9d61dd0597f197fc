"""Arrow columns of nested lists, to and from NumPy arrays."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedskew.core.arrays import Array, Cells, as_objects, cast_back
from fedskew.core.errors import FedSkewError
from fedskew.data.arrow_types import as_type, is_list, one_array


def to_tensor(cells: Cells, name: str) -> Array:
    """A new array of the shape (rows, ...), or of objects if cells differ in shape or are missing."""
    cells = one_array(cells)
    if (tensor := _regular(cells)) is not None:
        return tensor
    each = [_regular(cells[row : row + 1]) if cells[row].is_valid else [None] for row in range(len(cells))]
    if any(one is None for one in each):
        raise FedSkewError(f"A cell of column {name!r} has lines of different lengths. Pad or ignore it.")
    return as_objects([one[0] for one in each if one is not None])


def _regular(cells: Cells) -> Array | None:
    if isinstance(cells.type, pa.FixedShapeTensorType):
        flat = _regular(cells.storage)
        return None if flat is None else flat.reshape(len(cells), *cells.type.shape)
    shape, cells = [len(cells)], getattr(cells, "storage", cells)
    while is_list(cells.type):
        lengths = pc.unique(pc.list_value_length(cells)).to_pylist()
        if len(lengths) > 1 or None in lengths:
            return None
        shape.append(sum(lengths) or getattr(cells.type, "list_size", 0))
        cells = cells.flatten()
    return np.array(cells.to_numpy(zero_copy_only=False)).reshape(shape)


def from_tensor(array: Array) -> Cells:
    """An Arrow array with a row of `array` in each cell."""
    cells = pa.array(array.astype(array.dtype.newbyteorder("="), copy=False).ravel())
    for side in array.shape[:0:-1]:
        cells = pa.FixedSizeListArray.from_arrays(cells, side)
    return cells


def from_arrays(arrays: Array) -> Cells:
    """Nested lists of any lengths, from an array whose objects are arrays or None."""
    if len({np.ndim(array) for array in arrays if array is not None}) > 1:
        raise FedSkewError(
            "Arrow cannot hold arrays of different dimensions, such as grey and colour images."
        )
    shapes = np.array([array.shape for array in arrays if array is not None], np.int64)
    cells = pa.array(np.concatenate([array.ravel() for array in arrays if array is not None]))
    for depth in range(shapes.shape[1] - 1, -1, -1):
        lengths = np.repeat(shapes[:, depth], shapes[:, :depth].prod(axis=1))
        cells = pa.ListArray.from_arrays(np.append(0, np.cumsum(lengths)), cells)
    missing = np.array([array is None for array in arrays])
    return cells.take(pa.array(np.cumsum(~missing) - 1, mask=missing)) if missing.any() else cells


def refilled(cells: Cells, numbers: Array) -> Cells:
    """Cells with the same type, lengths and missing values, that hold these numbers."""
    if isinstance(cells.type, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(cells.type, refilled(cells.storage, numbers))
    if not is_list(cells.type):
        missing = np.asarray(cells.is_null()) if cells.null_count else None
        filled = numbers if missing is None else np.where(missing, 0, numbers)
        return pa.array(cast_back(filled, np.dtype(cells.type.to_pandas_dtype())), mask=missing)
    inner = refilled(cells.flatten(), numbers)
    if pa.types.is_fixed_size_list(cells.type):
        return pa.FixedSizeListArray.from_arrays(inner, type=cells.type)
    ends = np.cumsum(np.asarray(pc.list_value_length(cells)))
    return as_type(pa.LargeListArray.from_arrays(np.append(0, ends), inner), cells.type)
