"""One column, from whatever holds it."""

from typing import Any

import numpy as np

from fedskew.core.arrays import Array, Cells, frozen
from fedskew.core.checks import check_rows
from fedskew.core.encode import Coded, encode, refuse_missing
from fedskew.core.errors import FedSkewError
from fedskew.core.text import listed
from fedskew.data.cells import is_a, is_arrow, is_sparse, is_sparse_type, sparse_from_arrow, to_arrow
from fedskew.data.schema import Column


def as_numpy(column: Any) -> Array:
    """What `as_column` gave, as a NumPy array."""
    return column if isinstance(column, np.ndarray) else np.asarray(column.to_numpy(zero_copy_only=False))


def as_column(data: Any, what: str) -> Any:
    """A NumPy array if `data` is numbers with no missing value, else a NumPy or an Arrow array."""
    if is_a(data, "torch", "Tensor"):
        data = data.detach().cpu()
        return (data.float() if "bfloat" in str(data.dtype) else data).numpy()
    if isinstance(data, np.ma.MaskedArray):
        refuse_missing(np.ma.getmaskarray(data).reshape(len(data), -1).sum(axis=1) > 0, what)
    if is_a(data, "polars", "Series"):
        data = data.to_arrow()
    if is_a(data, "pandas", "Series") or is_a(data, "pandas", "Index") or is_a(data, "pandas", "Categorical"):
        data = data.to_numpy() if isinstance(data.dtype, np.dtype) else _from_pandas(data)
    if is_a(data, "datasets", "Column"):
        data = data[:]
    if is_arrow(data):
        from fedskew.data.arrow_types import is_number, plain_values

        data = plain_values(data, distinct=True)
        return np.asarray(data) if is_number(data.type) and not data.null_count else data
    if is_sparse(data):
        raise FedSkewError(
            f"The {what} cannot be a sparse matrix. Pass features as x=, and labels as an array."
        )
    if isinstance(data, str | bytes | set | dict) or not hasattr(data, "__len__") or np.isscalar(data):
        raise FedSkewError(
            f"The {what} must be a list, array, tensor or series with one entry a row, "
            f"not a {type(data).__name__}."
        )
    check_rows(len(data) if getattr(data, "ndim", 1) else 0)
    return _from_sequence(data, what)


def _from_pandas(values: Any) -> Cells:
    import pandas as pd

    from fedskew.data.adapters.pandas import series_cells

    return series_cells(pd.Series(values))


def _from_sequence(data: Any, what: str) -> Any:
    try:
        array = np.asarray(data)
    except ValueError:
        return _to_arrow(data, what)
    if array.ndim == 0:
        raise FedSkewError(f"The {what} must have one entry a row, not be a single {type(data).__name__}.")
    if array.dtype.kind == "U" and not isinstance(data, np.ndarray):
        # NumPy would turn [1, "a", nan] into text without a word.
        array = np.array(data, object)
    if array.dtype == object and array.ndim == 1 and len(array):
        if isinstance(array[0], list | tuple | set | dict | np.ndarray) or is_a(array[0], "torch", "Tensor"):
            return _to_arrow(array, what)
        if isinstance(array[0], int | float):
            return _from_objects(array)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _from_objects(array: Array) -> Any:
    """Python numbers in an object array, as numbers. Mixed types stay, for `encode` to name."""
    import pyarrow as pa

    try:
        return as_column(pa.array(array, from_pandas=True), "values")
    except (pa.ArrowException, OverflowError):
        return array


def _untensored(item: Any) -> Any:
    """Nested lists and dictionaries, such as detection targets, with lists in place of tensors."""
    if isinstance(item, dict):
        return {key: _untensored(part) for key, part in item.items()}
    if isinstance(item, list | tuple) or (isinstance(item, np.ndarray) and item.dtype == object):
        return list(map(_untensored, item))
    return item.tolist() if isinstance(item, np.ndarray) or is_a(item, "torch", "Tensor") else item


def _to_arrow(data: Any, what: str) -> Any:
    import pyarrow as pa

    try:
        return pa.array(_untensored(data), from_pandas=True)
    except pa.ArrowException as error:
        raise FedSkewError(f"The {what} are not all of one type: {error}") from None


def flat_column(data: Any, what: str) -> Any:
    """`as_column` for one value a row."""
    column = as_column(data, what)
    if isinstance(column, np.ndarray) and column.ndim != 1:
        if column.size != len(column):
            raise FedSkewError(f"The {what} must be one value a row, but have the shape {column.shape}.")
        return column.ravel()
    return column


def own_copy(data: Any, what: str) -> Array:
    """A read-only NumPy copy of a column with no missing value, for a recipe to keep."""
    column = flat_column(data, what)
    if isinstance(column, np.ndarray) and column.dtype.kind in "biufU":
        refuse_missing(column != column, what)
        return frozen(column.copy())
    coded = encode(column, what)
    return frozen(coded.values[coded.codes])


def as_numbers(column: Any, what: str) -> Array:
    """A column of numbers, dates or times of day as finite float64."""
    if is_arrow(column):
        import pyarrow as pa

        if pa.types.is_time(column.type):
            column = column.cast(pa.time64("ns")).cast(pa.int64())
    if not isinstance(column, np.ndarray) or column.dtype.kind not in "biuf":
        coded = encode(column, what)
        if coded.values.dtype.kind not in "biufmM" and not is_a(coded.values[0], "decimal", "Decimal"):
            texts = coded.values.astype(str)
            odd = texts[~np.strings.isdecimal(np.strings.replace(np.strings.lstrip(texts, "-"), ".", "", 1))]
            raise FedSkewError(
                f"The {what} must be numbers or dates, not text such as "
                f"{listed(odd if len(odd) else texts, 3)}."
            )
        column = coded.values.astype(np.float64)[coded.codes]
    numbers: Array = column.astype(np.float64)
    refuse_missing(~np.isfinite(numbers), f"or infinite {what}")
    return numbers


def decoded(cells: Cells, column: Column) -> Cells:
    """An image or vector column's cells as an array of numbers, of arrays, or as a sparse matrix."""
    if not is_arrow(cells):
        return cells
    if column.encoded:
        from fedskew.data.images import decode_images

        return decode_images(cells, column)
    from fedskew.data.tensors import to_tensor

    return sparse_from_arrow(cells) if is_sparse_type(cells.type) else to_tensor(cells, column.name)


def values_in(by: str | Array, who: str) -> str:
    """How messages speak of a column."""
    return f"values in column {by!r}" if isinstance(by, str) else f"values for {who}"


def name_or_array(by: Any) -> str | Array:
    """An argument that is a column's name or its values, as `Data` takes it."""
    return by if isinstance(by, str) else np.asarray(by)


def name_or_values(by: Any, who: str) -> str | Array:
    """A column's name as it is, or a private copy of its values."""
    return by if isinstance(by, str) else own_copy(by, f"values for {who}")


def missing_in(column: Cells) -> Array:
    """Which values are missing."""
    import pyarrow.compute as pc

    return np.asarray(pc.is_null(to_arrow(column), nan_is_null=True))


def encode_with_missing(column: Cells) -> Coded:
    """`encode` for a column in which values may be missing. Those rank last."""
    cells = to_arrow(column)
    missing = missing_in(cells)
    if not missing.any():
        return encode(column, "values")
    codes = np.full(len(missing), len(missing))
    codes[~missing] = encode(cells.filter(~missing), "values").codes
    return encode(codes, "values")
