"""JSON Lines: one object a line."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.json

from fedskew.core.files import reading
from fedskew.data.arrow_types import mapped_type
from fedskew.formats.base import Content, Files, Format, stacked


def _with_text_for_dates(kind: Any) -> Any:
    return pa.string() if pa.types.is_temporal(kind) else kind


def parse_lines(content: bytes, path: Path) -> Any:
    """An Arrow table of JSON objects that follow one another."""
    blocks = pyarrow.json.ReadOptions(block_size=1 << 26)
    with reading(path, "JSON Lines, with one object a line and one type a key"):
        table = pyarrow.json.read_json(pa.BufferReader(content), blocks)
        # Arrow turns text that looks like a date into one, and it should stay as it is written.
        plain = pa.schema(
            {entry.name: mapped_type(entry.type, _with_text_for_dates) for entry in table.schema}
        )
        if plain != table.schema:
            table = pyarrow.json.read_json(pa.BufferReader(content), blocks, pyarrow.json.ParseOptions(plain))
    return table


def _read(files: Files) -> Content:
    return stacked([parse_lines(files.text(path), path) for path in files.paths], "JSON Lines")


FORMAT = Format("jsonl", "JSON Lines", r"\.(jsonl|ndjson)(\.gz)?", 1, _read, options=("encoding",))
