"""Questions about Arrow types, and the plainer types that computations need."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedskew.core.arrays import Array, Cells
from fedskew.core.errors import FedSkewError


def is_number(kind: Any) -> bool:
    """Whether a type is an integer or a float."""
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def is_text(kind: Any) -> bool:
    """Whether a type is a string."""
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_bytes(kind: Any) -> bool:
    """Whether a type is binary."""
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind)


def is_list(kind: Any) -> bool:
    """Whether a type is any sort of list."""
    return hasattr(kind, "value_field") and not pa.types.is_map(kind)


def storage(kind: Any) -> Any:
    """The type that holds an extension type's values."""
    return getattr(kind, "storage_type", kind)


def innermost(kind: Any) -> tuple[Any, int]:
    """The type inside nested lists, and how deep it lies."""
    inner, depth = storage(kind), 0
    while is_list(inner):
        inner, depth = inner.value_type, depth + 1
    return inner, len(kind.shape) if isinstance(kind, pa.FixedShapeTensorType) else depth


def is_tensor(kind: Any) -> bool:
    """Whether a type is nested lists of numbers."""
    inner, depth = innermost(kind)
    return depth > 0 and is_number(inner)


def field_names(kind: Any) -> list[str]:
    """The fields of a struct. Other types have none."""
    return [entry.name for entry in kind] if pa.types.is_struct(kind) else []


def message_field(kind: Any) -> str | None:
    """For a chat, which is a list of messages such as {"role": ..., "content": ...}, their text's field."""
    inner, depth = innermost(kind)
    names = field_names(inner) if depth == 1 else []
    return next(
        (n for n in ("content", "value", "text") if n in names and is_text(inner.field(n).type)), None
    )


def holds(kind: Any, wanted: Callable[[Any], bool]) -> bool:
    """Whether a type, or any type inside it, is a wanted one."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else storage(kind)
    return wanted(kind) or any(holds(kind.field(j).type, wanted) for j in range(kind.num_fields))


def mapped_type(kind: Any, change: Callable[[Any], Any]) -> Any:
    """A type with `change` applied to it and to every type inside it."""

    def inner(entry: Any) -> Any:
        return entry.with_type(mapped_type(entry.type, change))

    kind = change(kind)
    if pa.types.is_map(kind):
        return pa.map_(inner(kind.key_field), inner(kind.item_field), kind.keys_sorted)
    if pa.types.is_struct(kind):
        return pa.struct(list(map(inner, kind)))
    if pa.types.is_large_list(kind):
        return pa.large_list(inner(kind.value_field))
    if pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.list_(inner(kind.value_field), getattr(kind, "list_size", -1))
    return kind


def _unviewed(kind: Any) -> Any:
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _unviewed(kind.value_type), kind.ordered)
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    return pa.large_string() if pa.types.is_string_view(kind) else kind


def _values_of(kind: Any) -> Any:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def as_type(cells: Cells, kind: Any) -> Cells:
    """The cells in this type."""
    return cells if cells.type == kind else cells.cast(kind)


def without_views(cells: Cells) -> Cells:
    """The cells with plain strings in place of views, from which Arrow cannot take rows."""
    return as_type(cells, mapped_type(cells.type, _unviewed))


def schema_without_views(schema: Any) -> Any:
    """The schema of a table whose columns are `without_views`."""
    return pa.schema(
        [entry.with_type(mapped_type(entry.type, _unviewed)) for entry in schema], schema.metadata
    )


def without_dictionaries(cells: Cells) -> Cells:
    """The cells with values in place of dictionary codes and views."""
    cells = without_views(cells)
    return as_type(cells, mapped_type(cells.type, _values_of))


def plain_values(cells: Cells, *, distinct: bool = False) -> Cells:
    """The cells without dictionaries, views, extension types or decimals.

    With `distinct`, decimals stay if floats could not tell them apart, as long ids must.
    """
    cells = without_dictionaries(as_type(cells, storage(cells.type)))
    if not pa.types.is_decimal(cells.type):
        return cells
    if cells.type.scale == 0:
        with suppress(pa.ArrowInvalid):
            return cells.cast(pa.int64())
    floats = cells.cast(pa.float64())
    return cells if distinct and len(pc.unique(floats)) < len(pc.unique(cells)) else floats


def _alike(schemas: Sequence[Any]) -> list[Any]:
    """The schemas, less the differences that are only in how the same values are stored."""
    if all(schema == schemas[0] for schema in schemas):
        return list(schemas)
    kinds = defaultdict(set)
    for entry in (entry for schema in schemas for entry in schema if entry.type != pa.null()):
        kinds[entry.name].add(entry.type)

    def widened(entry: Any) -> Any:
        beside = kinds[entry.name]
        if len(beside) < 2 or all(map(pa.types.is_dictionary, beside)):
            return entry
        if pa.types.is_date(entry.type) and any(map(pa.types.is_timestamp, beside)):
            return entry.with_type(pa.timestamp("s"))
        if pa.types.is_boolean(entry.type) and any(map(is_number, beside)):
            return entry.with_type(pa.uint8())
        return entry.with_type(mapped_type(entry.type, lambda kind: _unviewed(_values_of(kind))))

    return [pa.schema(map(widened, schema), schema.metadata) for schema in schemas]


def common_schema(schemas: Sequence[Any]) -> Any:
    """A schema that holds the values of all. Arrow fails if there is none."""
    return pa.unify_schemas(_alike(schemas), promote_options="permissive")


def concat_alike(tables: Sequence[Any]) -> Any:
    """Tables one below the other, in their `common_schema`."""
    pairs = zip(tables, _alike([table.schema for table in tables]), strict=True)
    alike = [table if table.schema == schema else table.cast(schema) for table, schema in pairs]
    return pa.concat_tables(alike, promote_options="permissive")


def row_bytes(cells: Cells) -> Array | float:
    """About how much memory each row takes, or one number if all take the same."""
    cells = without_views(cells)
    kind = cells.type
    if is_text(kind) or is_bytes(kind):
        return np.asarray(4.0 + np.asarray(pc.binary_length(cells).fill_null(0)))
    if pa.types.is_struct(kind):
        return np.asarray(sum(row_bytes(pc.struct_field(cells, [j])) for j in range(kind.num_fields)))
    if pa.types.is_dictionary(kind):
        # An export spells the values out.
        one = one_array(cells)
        sizes = np.append(np.broadcast_to(row_bytes(one.dictionary), len(one.dictionary)), 0)
        return np.asarray(sizes[np.asarray(one.indices.cast(pa.int64()).fill_null(-1))])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        lengths = np.asarray(pc.list_value_length(cells).fill_null(0))
        return np.asarray(4 + lengths * (cells.nbytes / max(lengths.sum(), 1)))
    return float(cells.nbytes / max(len(cells), 1))


def one_array(cells: Cells) -> Cells:
    """Arrow cells in one piece."""
    if not isinstance(cells, pa.ChunkedArray):
        return cells
    return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()


def columns_of(table: Any) -> dict[str, Cells]:
    """A table's columns by their names."""
    return dict(zip(table.column_names, table.columns, strict=True))


def as_lines(text: Cells) -> Any:
    """A buffer with a line for each cell."""
    cells = one_array(text.cast(pa.large_string()))
    if not len(cells):
        return pa.py_buffer(b"")
    empty, newline = pa.array(["", "\n"], cells.type)
    _, offsets, content = pc.binary_join_element_wise(cells, empty, newline).buffers()
    return content[: np.frombuffer(offsets, np.int64)[len(cells)]]


@contextmanager
def carrying(name: str, kind: Any) -> Iterator[None]:
    """Refuse a column by its name if Arrow cannot take its rows or give them their type back."""
    try:
        yield
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise FedSkewError(
            f"Column {name!r}, of the type {kind}, cannot be carried through: {error}"
        ) from None
