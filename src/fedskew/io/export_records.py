"""The rows of any container in the one form that writers get: Arrow tables of one schema."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedskew.core.arrays import Cells, Rows
from fedskew.core.files import reading
from fedskew.data.arrow_types import mapped_type, without_views
from fedskew.data.cells import to_arrow
from fedskew.data.columns import decoded
from fedskew.data.data import Data
from fedskew.data.images import AS_IMAGE_FOLDER, IMAGE_TYPE, encode_images, image_files, is_deep, open_image
from fedskew.data.schema import Column
from fedskew.data.spelling import Reading
from fedskew.data.table import Records, Table
from fedskew.io.formats.base import ExportPlan, Writer
from fedskew.splitting.reader import Reader
from fedskew.splitting.state import State


@dataclass(frozen=True)
class Exportable:
    """The rows, the reader that shifts them, and the plan that the writer needs."""

    records: Records
    reader: Reader
    plan: ExportPlan


def for_writer(data: Data, writer: Writer) -> Data:
    """The data with a table whose records are Arrow tables."""
    table = data.table.for_export()
    if data.origin.format == "images" and not writer.as_stored:
        table = _DecodedFolder(table)
    return replace(data, table=table)


def open_records(
    state: State, data: Data, writer: Writer, folder_name: str, shape: tuple[int, ...] | None
) -> Exportable:
    """The rows of what `for_writer` gave. Data that the format cannot hold may be refused."""
    table, label = data.table, data.known.label
    reader = Reader.of(state, data, lambda: table.column(str(label)))
    if table.untyped and not writer.is_text:
        readings = _readings(data, reader)
        records = _typed(table.records(), readings)
        # A shifted label is spelled as in the typed column.
        reader = Reader.of(
            state, data, lambda: _typed_cells(table.column(str(label)), readings.get(str(label)))
        )
    else:
        # Beside their own text, records need only the columns that a shift looks at.
        looked_at = {label, *reader.columns} if reader.shifter.shifts else set()
        needed = [name for name in table.names if name in looked_at]
        records = (table.originals(needed) if writer.originals else None) or table.records()
    reader = replace(reader, stacks=writer.decodes)
    features = {column.name: column for column in data.schema.features} if writer.decodes else {}
    plan = ExportPlan(
        schema=reader.nullable(_writable(records.schema)),
        label=label,
        features=[name for name in records.schema.names if name in features],
        arrays={name: column for name, column in (features or reader.columns).items() if column.is_array},
        shifted=reader.shifted,
        with_nulls=reader.with_nulls,
        hidden_labels=state.target.kind if reader.shifter.hides_labels else None,
        source_format=data.origin.format,
        folder_name=folder_name,
        shape=shape,
    )
    return Exportable(records, reader, writer.prepare(state, data, plan) if writer.prepare else plan)


def _readings(data: Data, reader: Reader) -> dict[str, Reading | None]:
    """How to type each column of a text table. Those that no shift touches must lose nothing by it."""
    data.table.find_witnesses(data.table.names)
    touched = {name for names in reader.shifter.touched.values() for name in names}
    return {
        name: reader.columns[name].reading if name in touched else _faithful(data, name)
        for name in data.table.names
    }


def _faithful(data: Data, name: str) -> Reading | None:
    """A column's reading as numbers or truth values, if that loses nothing."""
    if (reading := data.reading(name)) is None or reading.remark or reading.kind in (None, "date"):
        return None
    text = data.table.witnesses(name).field("values")
    loses = pc.any(pc.starts_with(text, "+")).as_py() or reading.typed(text).null_count > text.null_count
    return None if loses else reading


def _typed_cells(cells: Cells, reading: Reading | None) -> Cells:
    return cells if reading is None else reading.typed(to_arrow(cells))


@dataclass(frozen=True)
class _TypedStretch:
    """Tables of text that get their types as they are read."""

    tables: Iterable[Any]
    readings: Mapping[str, Reading | None]

    def __iter__(self) -> Iterator[Any]:
        for table in self.tables:
            yield pa.table({name: _typed_cells(table[name], each) for name, each in self.readings.items()})


def _typed(records: Records, readings: Mapping[str, Reading | None]) -> Records:
    empty = pa.table({entry.name: pa.nulls(0, entry.type) for entry in records.schema})
    [schema] = (table.schema for table in _TypedStretch([empty], readings))
    stretches = ((rows, _TypedStretch(tables, readings)) for rows, tables in records.stretches)
    return replace(records, schema=schema, stretches=stretches)


def _writable(schema: Any) -> Any:
    """Arrow cannot write or spell out a dictionary of views, which is how Polars saves categories."""

    def plain(kind: Any) -> Any:
        return without_views(pa.nulls(0, kind)).type if pa.types.is_dictionary(kind) else kind

    return pa.schema([entry.with_type(mapped_type(entry.type, plain)) for entry in schema], schema.metadata)


class _DecodedFolder(Table):
    """A folder's images as they are read: as pixels if all have one size and depth, or else as PNG files."""

    def __init__(self, table: Table) -> None:
        self._table, self.names = table, table.names
        self._images = next(c for c in map(table.declared, table.names) if c.mode == AS_IMAGE_FOLDER)
        self._as_pixels = len(set(map(_size_and_depth, image_files(table.column(self._images.name))))) == 1

    def __len__(self) -> int:
        return len(self._table)

    def column(self, name: str) -> Cells:
        return self.take(np.arange(len(self)), [name])[name]

    def declared(self, name: str) -> Column:
        if name == self._images.name:
            return replace(self._images, encoded=not self._as_pixels, mode=None)
        return self._table.declared(name)

    def take(self, rows: Rows, names: Sequence[str]) -> dict[str, Cells]:
        cells, name = self._table.take(rows, names), self._images.name
        if name in cells and self._as_pixels:
            cells[name] = decoded(cells[name], self._images)
        elif name in cells:
            each = (decoded(cells[name][row : row + 1], self._images)[0] for row in range(len(rows)))
            cells[name] = encode_images(each, IMAGE_TYPE)
        return cells


def _size_and_depth(path: Any) -> tuple[Any, ...]:
    with reading(path, "an image"), open_image(path) as image:
        return image.size, image.mode if is_deep(image) else None
