"""JSON Lines: one object a line."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from fedskew.core.arrays import Cells
from fedskew.core.files import reading
from fedskew.data.adapters.arrow import ArrowTable
from fedskew.data.arrow_types import holds, is_bytes, mapped_type
from fedskew.io.formats.base import (
    ORIGINAL,
    Content,
    ExportPlan,
    Files,
    Format,
    Writer,
    cannot_hold,
    prepare_values,
    stacked,
)

_TITLE = "JSON Lines"


class _Records(ArrowTable):
    """A table loses a record's own keys, their order and its numbers' spelling. The text has them."""

    def __init__(self, table: Any, texts: Callable[[], Iterable[Cells]]) -> None:
        super().__init__(table)
        self._texts = texts

    def originals(self) -> Cells:
        return pa.chunked_array(self._texts(), pa.large_string())


def as_records(tables: list[Any], texts: Callable[[], Iterable[Cells]], title: str) -> Content:
    """The files' tables as one. `texts` gives each file's records as JSON, when an export asks for them."""
    content = stacked(tables, title)
    assert isinstance(content.table, ArrowTable)
    return replace(content, table=_Records(content.table.arrow, texts))


def _with_text_for_dates(kind: Any) -> Any:
    return pa.string() if pa.types.is_temporal(kind) else kind


def _typed(content: bytes) -> Any:
    blocks = pyarrow.json.ReadOptions(block_size=1 << 26)
    table = pyarrow.json.read_json(pa.BufferReader(content), blocks)
    # Arrow turns text that looks like a date into one, and it should stay as it is written.
    plain = pa.schema({entry.name: mapped_type(entry.type, _with_text_for_dates) for entry in table.schema})
    if plain == table.schema:
        return table
    return pyarrow.json.read_json(pa.BufferReader(content), blocks, pyarrow.json.ParseOptions(plain))


def records_table(records: list[dict[str, Any]]) -> Any:
    """A column for each key. Nested values of mixed types, such as chats with tool calls, become JSON."""

    def column(values: list[Any]) -> Cells:
        try:
            return pa.array(values)
        except (pa.ArrowInvalid, pa.ArrowTypeError):
            if not {list, dict} & set(map(type, values)):
                raise
        return pa.array([None if each is None else json.dumps(each, ensure_ascii=False) for each in values])

    keys = dict.fromkeys(key for record in records for key in record)
    return pa.table({key: column([record.get(key) for record in records]) for key in keys})


def parse_lines(content: bytes, path: Path) -> Any:
    """An Arrow table of JSON objects that follow one another."""
    with reading(path, "JSON Lines, with one object a line and one type a key"):
        try:
            return _typed(content)
        except pa.ArrowInvalid:
            with suppress(ValueError, TypeError, AttributeError):
                if content.strip():
                    return records_table(list(map(json.loads, lines_of(content).to_pylist())))
            raise


def lines_of(content: bytes) -> Cells:
    """The lines that are not empty."""
    lines = pc.ascii_trim_whitespace(pc.split_pattern(pa.array([content], pa.large_string()), "\n").values)
    return lines.filter(pc.not_equal(lines, ""))


def _read(files: Files) -> Content:
    tables = [parse_lines(files.text(path), path) for path in files.paths]
    return as_records(tables, lambda: [lines_of(files.text(path)) for path in files.paths], _TITLE)


def python_values(cells: Cells, name: str, title: str) -> list[Any]:
    """A column's cells as values for `json`. What would be lost or changed is refused."""
    if holds(cells.type, is_bytes):
        raise cannot_hold(title, name, "which holds bytes")
    if pa.types.is_floating(cells.type):
        cells = cells.cast(pa.float64())
        cells = pc.if_else(pc.is_nan(cells), None, cells)
    elif pa.types.is_time(cells.type):
        try:
            cells = cells.cast(pa.time64("us"))
        except pa.ArrowInvalid:
            # Python's times have no nanoseconds.
            cells = cells.cast(pa.string())
    try:
        values: list[Any] = cells.to_pylist()
        return [_parsed(item, cells.type) for item in values] if _holds_json(cells.type) else values
    except (OverflowError, ValueError) as error:
        raise cannot_hold(title, name, f"of the type {cells.type} ({error})") from None


def _is_json(kind: Any) -> bool:
    return getattr(kind, "extension_name", None) == "arrow.json"


def _holds_json(kind: Any) -> bool:
    return _is_json(kind) or any(_holds_json(kind.field(place).type) for place in range(kind.num_fields))


def _parsed(item: Any, kind: Any) -> Any:
    """A cell with values in place of the JSON text inside it, which would otherwise be encoded twice."""
    if item is None or not _holds_json(kind):
        return item
    if _is_json(kind):
        return json.loads(item)
    if pa.types.is_struct(kind):
        parts = item.values() if isinstance(item, dict) else item
        return {entry.name: _parsed(part, entry.type) for entry, part in zip(kind, parts, strict=True)}
    return [_parsed(part, kind.field(0).type) for part in item]


def _spelled(item: Any) -> str:
    """What JSON has no type for: a date is its ISO text, and a decimal its digits."""
    return str(item.isoformat() if hasattr(item, "isoformat") else item)


def _finite(item: Any, name: str) -> Any:
    """A cell with null for NaN. Strict JSON has no word for that, or for infinity."""
    if isinstance(item, dict):
        return {key: _finite(part, name) for key, part in item.items()}
    if isinstance(item, list | tuple):
        return [_finite(part, name) for part in item]
    if not isinstance(item, float) or math.isfinite(item):
        return item
    if math.isinf(item):
        raise cannot_hold(_TITLE, name, "which has infinite values")
    return None


_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_spelled)


def _line(record: dict[str, Any]) -> str:
    try:
        return _ENCODER.encode(record)
    except ValueError:
        return _ENCODER.encode({name: _finite(item, name) for name, item in record.items()})


def _records(table: Any, names: Sequence[str]) -> Iterator[dict[str, Any]]:
    columns = [python_values(table[name], name, _TITLE) for name in names]
    return (dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))


def _with_changes(line: str, cells: dict[str, Any]) -> str:
    """A source's line, which is written anew only if a shift has changed it."""
    record = json.loads(line)
    changed = {
        name: item for name, item in cells.items() if _finite(item, name) != _finite(record.get(name), name)
    }
    return _line(record | changed) if changed else line


def _lines(table: Any, plan: ExportPlan) -> Iterable[str]:
    if ORIGINAL not in table.column_names:
        return map(_line, _records(table, table.column_names))
    lines: list[str] = table[ORIGINAL].to_pylist()
    return map(_with_changes, lines, _records(table, plan.shifted)) if plan.shifted else lines


def _write(path: Path, client: str, tables: Iterable[Any], plan: ExportPlan) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
        for table in tables:
            file.writelines(f"{line}\n" for line in _lines(table, plan))


_WRITER = Writer(_write, "{client}/{part}.jsonl", decodes=False, originals=True, prepare=prepare_values)
FORMAT = Format("jsonl", _TITLE, r"\.(jsonl|ndjson)(\.gz)?", 1, _read, _WRITER, options=("encoding",))
