"""Read JSON Lines a block at a time, with the types that the whole file has."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from fedskew.core.arrays import Cells
from fedskew.core.errors import FedSkewError
from fedskew.core.files import reading
from fedskew.core.text import listed
from fedskew.data.arrow_types import columns_of, common_schema, is_number, mapped_type
from fedskew.data.data import Origin
from fedskew.data.table import Records
from fedskew.io.formats.base import ORIGINAL, Content, Files
from fedskew.io.formats.scanned import Holder, ScannedTable
from fedskew.io.formats.text_blocks import Block, TextFile, TextPiece
from fedskew.io.workers import on_threads

_WHAT = "JSON Lines, with one object a line and one type a key"
# Arrow gives no key this type. So it marks those whose values are too mixed for any, and stay JSON.
_AS_JSON = pa.large_string()
# No object has this inside, not even one that takes several lines.
_LAST_END = re.compile(rb"(?s).*\}\s*\n(?=\s*\{)")


def are_lines(start: bytes) -> bool:
    """Whether a file that starts so has an object in each line."""
    return bool(re.match(rb"\s*\{[^\n]*\}\s*\n\s*\{", start))


def _last_end(content: bytes) -> int:
    return found.end() if (found := _LAST_END.match(content)) else 0


def lines_of(content: bytes) -> Cells:
    """The lines that are not empty."""
    ends = np.flatnonzero(np.frombuffer(content, np.uint8) == ord("\n"))
    offsets = np.concatenate([[0], ends, [len(content)]])
    lines = pa.LargeStringArray.from_buffers(len(ends) + 1, pa.py_buffer(offsets), pa.py_buffer(content))
    lines = pc.ascii_trim_whitespace(lines[:-1] if content.endswith(b"\n") else lines)
    filled = pc.not_equal(lines, "")
    return lines.filter(filled) if filled.false_count else lines


def texts_of(content: bytes, rows: int) -> Cells:
    """The text of so many records, each on one line. Some files indent them, or put several in a line."""
    if len(lines := lines_of(content)) == rows:
        return lines
    text, decoder, ends = content.decode().rstrip(), json.JSONDecoder(), [0]
    while ends[-1] < len(text):
        ends.append(decoder.raw_decode(text, text.index("{", ends[-1]))[1])
    records = pa.array([text[start:stop].strip() for start, stop in pairwise(ends)], pa.large_string())
    return pc.replace_substring_regex(records, r"\s*[\r\n]\s*", " ")


def _by_arrow(content: bytes, schema: Any = None, other_keys: str = "infer") -> Any:
    table = pyarrow.json.read_json(
        pa.BufferReader(content),
        pyarrow.json.ReadOptions(use_threads=False, block_size=min(len(content) + 1, 1 << 30)),
        pyarrow.json.ParseOptions(schema, unexpected_field_behavior=other_keys),
    )
    # Some versions lose the nulls at the start of a list whose type they do not know yet.
    table.validate()
    return table


def _with_text_for_dates(kind: Any) -> Any:
    return pa.string() if pa.types.is_temporal(kind) else kind


def _inferred(content: bytes, known: Any = None) -> Any:
    table = _by_arrow(content, known)
    # Arrow turns text that looks like a date into one, and it should stay as it is written.
    plain = pa.schema({entry.name: mapped_type(entry.type, _with_text_for_dates) for entry in table.schema})
    table = table if plain == table.schema else _by_arrow(content, plain)
    # It also takes a hash of 64 bits for a float.
    for key in _keys_reaching(table, 2.0**63):
        with suppress(pa.ArrowInvalid):
            exact = _by_arrow(content, pa.schema({key: pa.uint64()}), "ignore")[key]
            table = table.set_column(table.schema.get_field_index(key), key, exact)
    return table


def _keys_reaching(table: Any, size: float) -> list[str]:
    """The keys that have a number of at least this size."""
    numbers = {key: cells for key, cells in columns_of(table).items() if is_number(cells.type)}
    ends = {key: pc.min_max(cells).as_py().values() for key, cells in numbers.items()}
    return [key for key in ends if any(abs(end or 0) >= size for end in ends[key])]


def _too_long_for_floats(table: Any, content: bytes) -> list[str]:
    """The keys with whole numbers that a float would round."""
    keys = _keys_reaching(table, 2.0**53)
    return keys if keys and re.search(rb":\s*-?\d{16,}\s*[,}]", content) else []


def _column(values: list[Any], kind: Any = None) -> Cells:
    """Nested values of mixed types, such as chats with tool calls, become JSON."""
    if kind != _AS_JSON:
        try:
            return pa.array(values, kind)
        except (pa.ArrowInvalid, pa.ArrowTypeError):
            if not {list, dict} & set(map(type, values)):
                raise
    return pa.array([None if v is None else json.dumps(v, ensure_ascii=False) for v in values], _AS_JSON)


def records_table(records: list[dict[str, Any]], schema: Any = None) -> Any:
    """A column for each key, or for each of a schema."""
    kinds = dict.fromkeys(chain.from_iterable(records)) if schema is None else _types(schema)
    return pa.table({key: _column([each.get(key) for each in records], kind) for key, kind in kinds.items()})


def _by_python(content: bytes, schema: Any = None) -> Any:
    return records_table(list(map(json.loads, lines_of(content).to_pylist())), schema)


def parse_lines(content: bytes, expected: Any = None) -> Any:
    """A table of JSON objects that follow one another. It is faster if they fit the `expected` schema."""
    if expected and _AS_JSON not in expected.types:
        with suppress(pa.ArrowInvalid):
            return _inferred(content, expected)
    try:
        return _inferred(content)
    except pa.ArrowInvalid:
        with suppress(ValueError, TypeError, AttributeError):
            if content.strip():
                return _by_python(content)
        raise


def _types(schema: Any) -> dict[str, Any]:
    return dict(zip(schema.names, schema.types, strict=True))


def with_plain_text(schema: Any) -> Any:
    """The schema as users get it, in which what stayed JSON is text like any other."""
    return pa.schema({key: pa.string() if kind == _AS_JSON else kind for key, kind in _types(schema).items()})


def _common_type(key: str, before: Any, now: Any) -> Any:
    if before == now:
        return now
    if {before, now} == {pa.int64(), pa.uint64()}:
        return pa.uint64()
    with suppress(pa.ArrowInvalid, pa.ArrowTypeError):
        if _AS_JSON not in (before, now):
            both = [pa.schema({key: before}), pa.schema({key: now})]
            return pa.unify_schemas(both, promote_options="permissive").types[0]
    if any(kind == _AS_JSON or pa.types.is_nested(kind) for kind in (before, now)):
        return _AS_JSON
    raise ValueError(f"Column(/{key}) changed from {before} to {now} in row 0 or soon after")


def _widened(before: Any, now: Any) -> Any:
    """The schema of a file that had one so far, and goes on with another."""
    known = _types(before)
    return pa.schema(
        known | {k: _common_type(k, known.get(k, kind), kind) for k, kind in _types(now).items()}
    )


@dataclass(frozen=True)
class _JsonPiece(TextPiece):
    """`own` is the schema of this file alone."""

    own: Any

    def parsed(self, content: bytes, block: Block, names: Sequence[str]) -> Any:
        fields = [self.own.field(name) for name in names if name != ORIGINAL]
        columns: dict[str, Cells] = {}
        with reading(self.path, _WHAT):
            with suppress(pa.ArrowInvalid):
                if typed := [entry for entry in fields if entry.type != _AS_JSON]:
                    columns |= columns_of(_by_arrow(content, pa.schema(typed), "ignore"))
            if others := [entry for entry in fields if entry.name not in columns]:
                columns |= columns_of(_by_python(content, pa.schema(others)))
            if ORIGINAL in names:
                columns[ORIGINAL] = texts_of(content, block.rows)
        return pa.table(columns)


class _JsonTable(ScannedTable):
    """A table loses a record's own keys, their order and its numbers' spelling. The text has them."""

    def originals(self, names: Sequence[str]) -> Records:
        return self._records(pa.schema(map(self.groups[0].piece.schema.field, [*names, ORIGINAL])))


def _scan(file: TextFile, holder: Holder, long: set[str]) -> tuple[_JsonPiece, Sequence[Mapping[str, Cells]]]:
    """A file's blocks and held columns. Keys whose numbers are too long for floats are added to `long`."""
    origin, schema = Origin.of([file.path]), pa.schema([])
    blocks: list[Block] = []
    held = []

    def parse(task: tuple[int, bytes, Any]) -> tuple[Block, Any]:
        start, content, expected = task
        table = parse_lines(content, expected)
        long.update(_too_long_for_floats(table, content))
        return Block(start, start + len(content), len(table)), table

    start, first, rest = file.opening()
    # Each block is expected to have the schema that is known by the time it is cut.
    tasks = ((*pair, schema) for pair in file.cut(start, chain([first], rest), _last_end))
    with reading(file.path, _WHAT):
        try:
            for block, table in on_threads(parse, tasks):
                schema = _widened(schema, table.schema)
                blocks.append(block)
                held.append(holder.hold(table))
        except FedSkewError:
            raise
        except ValueError as error:
            raise ValueError(_counted_from(sum(block.rows for block in blocks), str(error))) from None
    piece = _JsonPiece(file.path.absolute(), blocks, schema, {}, origin, file.encoding, schema)
    _retype(piece, held, [key for key in schema.names if key not in holder.dropped])
    return piece, held


def _counted_from(rows_before: int, message: str) -> str:
    """Arrow's message about a block, with the row's number in the file."""
    return re.sub(r"(?<= in row )\d+", lambda row: str(rows_before + int(row[0])), message)


def _retype(piece: _JsonPiece, held: Sequence[dict[str, Cells]], keys: Sequence[str]) -> None:
    """Give the held columns the types that later blocks have shown. Blocks with values are parsed again."""
    stale = []
    for block, columns in zip(piece.parts, held, strict=True):
        for key in keys:
            if key not in columns or columns[key].type == pa.null():
                columns[key] = pa.nulls(block.rows, piece.own.field(key).type)
        if any(columns[key].type != piece.own.field(key).type for key in keys):
            stale.append((block, columns))
    tables = replace(piece, parts=[block for block, _ in stale]).stored(keys) if stale else ()
    for (_, columns), table in zip(stale, tables, strict=True):
        columns |= columns_of(table)


def read_lines(files: Files) -> Content:
    """Files of JSON Lines as one table."""
    holder, long = Holder(), set[str]()
    scans = [_scan(TextFile(path, files.options.encoding), holder, long) for path in files.paths]
    try:
        schema = common_schema([with_plain_text(piece.own) for piece, _ in scans])
    except pa.ArrowException as error:
        raise FedSkewError(f"The JSON Lines files differ in their column types: {error}") from None
    if rounded := [entry.name for entry in schema if entry.name in long and pa.types.is_floating(entry.type)]:
        files.notes.warn(
            f"Whole numbers of more than 15 digits in {listed(rounded)} are read as floats, since no integer "
            "type holds all values there. That rounds them, so write them in quotes if they are ids."
        )
    with_lines = schema.append(pa.field(ORIGINAL, pa.large_string()))

    def in_table(piece: _JsonPiece) -> _JsonPiece:
        absent = set(schema.names) - set(piece.own.names)
        return replace(piece, schema=with_lines, constants=dict.fromkeys(absent))

    table = _JsonTable(schema, [(in_table(piece), held) for piece, held in scans])
    return Content(table, table.lengths)
