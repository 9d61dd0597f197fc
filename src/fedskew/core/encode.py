"""Any sortable values to their sorted distinct values and small integer codes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fedskew.core.arrays import Array, chunks, code_type, tally
from fedskew.core.errors import FedSkewError
from fedskew.core.text import listed


@dataclass(frozen=True)
class Coded:
    """A column as codes: row i holds values[codes[i]]."""

    values: Array
    codes: Array

    @cached_property
    def totals(self) -> Array:
        """The number of rows of each value."""
        return tally(self.codes, len(self.values))

    def only(self, rows: Array) -> "Coded":
        """The column of some rows, without the values that they lack."""
        inner = encode(self.codes[rows], "codes")
        return Coded(self.values[inner.values], inner.codes)


def refuse_missing(missing: Array, what: str) -> None:
    """Fail if any row is marked as missing."""
    if missing.any():
        raise FedSkewError(
            f"{int(missing.sum()):,} of {len(missing):,} rows have missing {what}; the first is row "
            f"{int(missing.argmax()):,} (counting from 0). Drop those rows or fill them in."
        )


def encode(column: Any, what: str) -> Coded:
    """Encode a one-dimensional NumPy or Arrow array. `what` names it in messages."""
    if not isinstance(column, np.ndarray):
        return _encode_arrow(column, what)
    kind = column.dtype.kind
    if kind in "OUT":
        import pyarrow as pa

        try:
            return _encode_arrow(pa.array(column.astype(object, copy=False), from_pandas=True), what)
        except (pa.ArrowException, OverflowError):
            return _encode_sorted(column, what)
    if kind in "fmM":
        refuse_missing(np.isnan(column), what)
    if kind in "iu" and len(column) and int(column.max()) - int(column.min()) <= max(len(column), 1 << 16):
        return _encode_dense(column)
    return _encode_sorted(column, what)


def _encode_dense(column: Array) -> Coded:
    """Integers in a narrow range need no sort."""
    low = column.min()
    span = int(column.max()) - int(low) + 1
    codes = np.empty(len(column), code_type(span))
    for part in chunks(len(column)):
        codes[part] = (column[part] - low).view(f"u{column.itemsize}")
    present = tally(codes, span) > 0
    values = np.flatnonzero(present).astype(column.dtype) + low
    if len(values) < span:
        codes = (np.cumsum(present) - 1).astype(code_type(len(values)))[codes]
    return Coded(values, codes)


def _encode_sorted(column: Array, what: str) -> Coded:
    try:
        values = np.unique(column)
    except (TypeError, ValueError):
        kinds = listed(sorted({kind.__name__ for kind in set(map(type, column))}))
        raise FedSkewError(
            f"The {what} cannot be sorted: they are of the types {kinds}. Give them one type."
        ) from None
    codes = np.empty(len(column), code_type(len(values)))
    for part in chunks(len(column)):
        codes[part] = np.searchsorted(values, column[part])
    return Coded(values, codes)


def distinct_values(column: Any) -> tuple[Any, Array]:
    """An Arrow column's distinct values, null among them, and each row's place among those."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if not pa.types.is_string(column.type) and not pa.types.is_large_string(column.type):
        distinct = pc.unique(column)
        return distinct, np.asarray(pc.index_in(column, distinct))
    # Text is slow to look up, and this takes one pass.
    coded = pc.dictionary_encode(column, "encode")
    parts = coded.chunks if isinstance(coded, pa.ChunkedArray) else [coded]
    places = pa.chunked_array([part.indices for part in parts], pa.int32())
    return parts[-1].dictionary if parts else pa.array([], column.type), np.asarray(places)


def _encode_arrow(column: Any, what: str) -> Coded:
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_nested(column.type):
        raise FedSkewError(f"The {what} must be one value a row, not of the type {column.type}.")
    refuse_missing(np.asarray(pc.is_null(column, nan_is_null=True)), what)
    distinct, places = distinct_values(column)
    try:
        values = distinct.to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        # Python's times have no nanoseconds. Their text sorts as they do.
        values = distinct.cast(pa.string()).to_numpy(zero_copy_only=False).astype(str)
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        values = values.astype(str)
    ranks = _encode_sorted(values, what)
    return Coded(ranks.values, ranks.codes[places])


def locate(wanted: Any, values: Array, who: str, names: tuple[str, ...] | None = None) -> Array:
    """The codes of labels that a user named, by value, by class name, or as text in any letter case."""
    plain = values.tolist()
    known = {str(value).casefold(): code for code, value in enumerate(plain)}
    known |= {name: code for code, name in enumerate(names or ())}
    known |= {value: code for code, value in enumerate(plain)}
    codes = [known.get(label, known.get(str(label).casefold(), -1)) for label in wanted]
    if -1 in codes:
        raise FedSkewError(
            f"{who} names the label {wanted[codes.index(-1)]!r}, which no row has. "
            f"The labels are {listed(values, 12)}."
        )
    return np.array(codes, np.int64)
