"""What an export reads, shifts and writes."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from fedskew.core.errors import FedSkewError
from fedskew.core.types import Cells
from fedskew.data.adapters.arrow import ArrowTable
from fedskew.data.cells import to_arrow
from fedskew.data.data import Data
from fedskew.data.table import Records
from fedskew.federation.reader import Reader
from fedskew.formats.base import ORIGINAL, Layout, Writer
from fedskew.partitions.state import State


def open_records(
    state: State, data: Data, writer: Writer, shape: tuple[int, ...] | None
) -> tuple[Records, Reader, Layout]:
    """The rows as Arrow tables, the reader that shifts them, and the layout that the writer needs."""
    data = replace(data, table=data.table if writer.as_stored else data.table.for_export())
    table, label = data.table, data.known.label
    if table.untyped and not writer.is_text:
        reader = Reader.of(state, data, lambda: table.column(str(label)))
        touched = {name for names in reader.shifter.touched.values() for name in names}
        columns = {
            name: reader.columns[name].typed(table.column(name)) if name in touched else _faithful(data, name)
            for name in table.names
        }
        table = ArrowTable(pa.table(columns))
    reader = Reader.of(state, data, lambda: table.column(str(label)))
    arrays = {c.name: c for c in data.schema.features if c.is_array} if writer.decodes else {}
    index = tuple(c.name for c in data.schema.columns if c.role == "index") if writer.decodes else ()
    if writer.originals and (originals := table.originals()) is not None:
        if len(originals) != len(table):
            raise FedSkewError("To come back as they came, the source's records must each have one line.")
        table = ArrowTable(
            pa.table({**{name: table.column(name) for name in table.names}, ORIGINAL: originals})
        )
    shifted = [name for names in reader.shifter.touched.values() for name in names]
    shifted += [label] if label and reader.shifter.changes_y else []
    records = table.records()
    layout = Layout(records.schema, label, arrays, index, data.origin.format, shifted, shape)
    return records, reader, writer.prepare(state, data, layout) if writer.prepare else layout


def _faithful(data: Data, name: str) -> Cells:
    """A text table's column as numbers or truth values if that loses nothing, or else as its text."""
    text = to_arrow(data.table.column(name))
    if (reading := data.reading(name)) is None:
        return text
    if reading.remark or reading.kind in (None, "date") or pc.any(pc.starts_with(text, "+")).as_py():
        return text
    typed = reading.typed(text)
    return text if typed.null_count > text.null_count else typed
