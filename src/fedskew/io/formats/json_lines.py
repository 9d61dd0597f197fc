"""JSON Lines: one object a line."""

import json
import math
from collections.abc import Callable, Iterable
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
from fedskew.io.formats.base import ORIGINAL, Content, ExportPlan, Files, Format, Writer, cannot_hold, stacked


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
    return as_records(tables, lambda: [lines_of(files.text(path)) for path in files.paths], "JSON Lines")


def _plain(item: Any) -> Any:
    """What JSON has no word for: a number that is not finite is null, and a date is its ISO text."""
    if isinstance(item, dict):
        return {key: _plain(part) for key, part in item.items()}
    if isinstance(item, list | tuple):
        return list(map(_plain, item))
    if isinstance(item, float):
        return item if math.isfinite(item) else None
    return item.isoformat() if hasattr(item, "isoformat") else item


def _lines(table: Any, plan: ExportPlan) -> Iterable[str]:
    def text(record: Any) -> str:
        return json.dumps(record, ensure_ascii=False, default=str)

    if ORIGINAL not in table.column_names:
        return map(text, map(_plain, table.to_pylist()))
    lines: list[str] = table[ORIGINAL].to_pylist()
    if not plan.shifted:
        return lines

    def shifted(line: str, cells: dict[str, Any]) -> str:
        record = json.loads(line)
        new = {key: item for key, item in _plain(cells).items() if item != _plain(record.get(key))}
        return text(record | new) if new else line

    return map(shifted, lines, table.select(list(plan.shifted)).to_pylist())


def _write(path: Path, client: str, tables: Iterable[Any], plan: ExportPlan) -> None:
    for entry in plan.schema:
        if holds(entry.type, is_bytes):
            raise cannot_hold("JSON Lines", entry.name, "which holds bytes")
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
        for table in tables:
            file.writelines(f"{line}\n" for line in _lines(table, plan))


_WRITER = Writer(_write, "{client}/{part}.jsonl", decodes=False, originals=True)
FORMAT = Format("jsonl", "JSON Lines", r"\.(jsonl|ndjson)(\.gz)?", 1, _read, _WRITER, options=("encoding",))
