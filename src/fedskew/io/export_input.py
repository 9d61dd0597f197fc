"""A source as the stream of Arrow tables that an export reads."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedskew.core.arrays import chunks
from fedskew.core.errors import warn
from fedskew.inputs.arrays import is_text
from fedskew.inputs.data import Data
from fedskew.inputs.features import CellRows, Columns, Features
from fedskew.inputs.tables import Table
from fedskew.inputs.tensors import from_tensor
from fedskew.io.delimited import TextTable
from fedskew.io.parquet import BATCH_BYTES, ParquetTable
from fedskew.io.writers import Writer
from fedskew.partitions.records import RecordShifter, class_spellings
from fedskew.partitions.state import State


@dataclass(frozen=True)
class Records:
    """`stretches` gives the rows in order, each stretch with its length. They have the columns `schema`."""

    stretches: Iterator[tuple[int, Iterable[Any]]]
    schema: Any
    row_bytes: float
    shifter: RecordShifter
    writer: Writer


def open_records(state: State, data: Data, form: str) -> Records:
    """Decide what is read, shifted and written."""
    table, x, label = data.table, data.x, data.label
    assert table is not None
    shifted = (
        list(filter(table.is_numeric, x.names)) if isinstance(x, Columns) and state.shifter.changes_x else []
    )
    numbers, tensor = {name: name for name in shifted}, x.name if isinstance(x, CellRows) else None
    if isinstance(table, ParquetTable):
        row_bytes, schema, hidden = table.row_bytes(), table.schema, 0
        stretches: Iterator[tuple[int, Iterable[Any]]] = (
            (part.rows, part) for part in table.stretches(row_bytes)
        )
        column: Callable[[str], Any] = table.raw
    else:
        columns = _columns(table, form, list(filter(state.shifter.may_touch, shifted)))
        # Where numbers go out as their text, shifts see a numeric twin beside it.
        twins = {name: f"\0{name}" for name in shifted if is_text(columns[name])}
        numbers |= twins
        columns |= {twin: table.raw(name) for name, twin in twins.items()}
        hidden, column = len(columns) - len(table.names), columns.__getitem__
        arrays = None if isinstance(x, Columns | CellRows) else x
        if arrays is not None:
            tensor = "x" if "x" not in columns else "features"
        head = _block(columns, arrays, tensor, np.arange(min(len(table), 16)))
        row_bytes, schema = max(head.nbytes / len(head), 1), head.schema
        parts = chunks(len(table), max(1, int(BATCH_BYTES / row_bytes)))
        stretches = (
            (p.stop - p.start, [_block(columns, arrays, tensor, np.arange(p.start, p.stop))]) for p in parts
        )
    spellings, classes = None, state.target.classes
    if state.shifter.changes_y and label is not None and classes is not None:
        spellings = class_spellings(column(label), state.target.coded.codes, classes)
    written = pa.schema(list(schema)[: len(schema) - hidden], schema.metadata)
    shifter = RecordShifter(state.shifter, label, spellings, tensor, numbers)
    return Records(stretches, schema, row_bytes, shifter, Writer(form, written, label, tensor))


def _columns(table: Table, form: str, shifted: list[str]) -> dict[str, Any]:
    if not isinstance(table, TextTable):
        columns = {name: table.raw(name) for name in table.names}
    elif form == "csv":
        columns = {name: table.text[name] for name in table.names}
    else:
        columns = {name: table.raw(name) if name in shifted else table.faithful(name) for name in table.names}
    for name, column in columns.items():
        if (
            form == "csv"
            and is_text(column)
            and pc.any(pc.match_substring_regex(column, r"^\s*([=@]|[-+].*[(|!])")).as_py()
        ):
            warn(
                f"Column {name!r} has text that a spreadsheet would run as a formula. It is exported "
                "unchanged, so import that column as text."
            )
    return columns


def _block(columns: dict[str, Any], arrays: Features | None, tensor: str | None, rows: Any) -> Any:
    block = {} if arrays is None else {tensor: from_tensor(arrays.take(rows))}
    return pa.table(block | {name: column.take(rows) for name, column in columns.items()})
