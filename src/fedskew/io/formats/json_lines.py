"""JSON Lines: one object a line. `json_blocks.py` reads them."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fedskew.core.arrays import Cells
from fedskew.data.arrow_types import as_lines, holds, is_bytes
from fedskew.io.formats.base import ORIGINAL, ExportPlan, Format, Writer, cannot_hold, prepare_values
from fedskew.io.formats.json_blocks import read_lines

_TITLE = "JSON Lines"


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


def _content(table: Any, plan: ExportPlan) -> Any:
    if ORIGINAL not in table.column_names:
        lines = map(_line, _records(table, table.column_names))
    elif plan.shifted:
        lines = map(_with_changes, table[ORIGINAL].to_pylist(), _records(table, plan.shifted))
    else:
        return as_lines(table[ORIGINAL])
    return "".join(f"{line}\n" for line in lines).encode(errors="backslashreplace")


def _write(path: Path, client: str, tables: Iterable[Any], plan: ExportPlan) -> None:
    with path.open("wb") as file:
        file.writelines(_content(table, plan) for table in tables)


_WRITER = Writer(_write, "{client}/{part}.jsonl", decodes=False, originals=True, prepare=prepare_values)
FORMAT = Format("jsonl", _TITLE, r"\.(jsonl|ndjson)(\.gz)?", 1, read_lines, _WRITER, options=("encoding",))
