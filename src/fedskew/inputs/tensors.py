"""Arrow columns of nested lists, to and from stacked arrays."""

from typing import Any

import numpy as np

from fedskew.core.errors import FedSkewError
from fedskew.core.types import Array


def stack(items: list[Array]) -> Array:
    """Arrays as one array; one of objects if their shapes differ."""
    if len({item.shape for item in items}) <= 1:
        return np.stack(items) if items else np.empty(0)
    ragged = np.empty(len(items), object)
    for place, item in enumerate(items):
        ragged[place] = item
    return ragged


def tensor_type(kind: Any) -> Any:
    """The number type inside nested lists, or None for any other Arrow type."""
    import pyarrow as pa

    inner = kind = getattr(kind, "storage_type", kind)
    while hasattr(inner, "value_field"):
        inner = inner.value_type
    return (
        inner if inner is not kind and (pa.types.is_integer(inner) or pa.types.is_floating(inner)) else None
    )


def to_tensor(column: Any, name: str) -> Array:
    """A new array of the shape (rows, ...)."""
    import pyarrow as pa
    import pyarrow.compute as pc

    shape = [len(column)]
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    column = getattr(column, "storage", column)
    while hasattr(column.type, "value_field"):
        lengths = pc.unique(pc.list_value_length(column)).to_pylist()
        if len(lengths) > 1 or None in lengths:
            raise FedSkewError(
                f"The cells of column {name!r} differ in shape or are missing. Pad or ignore it."
            )
        shape.append(sum(lengths))
        column = pc.list_flatten(column)
    return np.array(column.to_numpy(zero_copy_only=False)).reshape(shape)


def from_tensor(array: Array, kind: Any = None) -> Any:
    """An Arrow array with a row of `array` in each cell, of the type `kind` if given."""
    import pyarrow as pa

    column = pa.array(array.ravel())
    for side in array.shape[:0:-1]:
        column = pa.FixedSizeListArray.from_arrays(column, side)
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, column.cast(kind.storage_type))
    return column if kind is None else column.cast(kind)
