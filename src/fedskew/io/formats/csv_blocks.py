"""Read text tables a block at a time. The first block shows the layout, and the others are held to it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fedskew.core.arrays import Cells, Rows
from fedskew.core.errors import FedSkewError, Notes
from fedskew.core.files import reading
from fedskew.core.text import option, plural
from fedskew.data.arrow_types import columns_of
from fedskew.data.data import Origin
from fedskew.io.formats.base import Content, Files, folder_keys
from fedskew.io.formats.dialect import Dialect, head_of, parse
from fedskew.io.formats.scanned import Holder, ScannedTable
from fedskew.io.formats.text_blocks import Block, TextFile, TextPiece
from fedskew.io.formats.text_table import (
    HeadedTable,
    Header,
    common_names,
    header_hint,
    holds_numbers,
    is_empty,
    warn_of_repeats,
    warn_of_title,
    warn_of_total,
    without_rows,
)
from fedskew.io.workers import on_threads


@dataclass(frozen=True)
class _CsvBlock(Block):
    """Of the lines that have the table's width, those `skipped` are no rows."""

    skipped: Rows


@dataclass(frozen=True)
class _CsvPiece(TextPiece):
    dialect: Dialect
    header: Header

    def parsed(self, content: bytes, block: _CsvBlock, names: Sequence[str]) -> Any:
        places = dict(zip(self.header.names, self.header.places, strict=True))
        with reading(self.path, "a table"):
            cells, _ = self.dialect.parse(content, [places[name] for name in names])
        return without_rows(cells.rename_columns(names), block.skipped)


_Scan = tuple[_CsvPiece, Sequence[Mapping[str, Cells]]]


class _CsvTable(HeadedTable, ScannedTable):
    def __init__(self, scans: Sequence[_Scan], first: Path) -> None:
        super().__init__(scans[0][0].schema, scans)
        self.first = first
        self.decimal_commas = any(piece.dialect.decimal_commas for piece, _ in scans)


def _text_schema(names: Iterable[str]) -> Any:
    return pa.schema(dict.fromkeys(names, pa.string()))


def _without_footer(chunks: Iterable[bytes], lines: int) -> Iterator[bytes]:
    waiting = b""
    for chunk in chunks:
        waiting += chunk
        size = sum(map(len, waiting.rstrip(b"\r\n\t ;|,").splitlines(keepends=True)[:-lines]))
        yield waiting[:size]
        waiting = waiting[size:]


def _blocks(file: TextFile, files: Files, is_csv: bool) -> tuple[Dialect, Iterator[tuple[int, bytes]]]:
    """A file's dialect, and its blocks without the lines that the user skips."""
    start, opening, chunks = file.opening()
    options, skip_rows = files.options, files.options.skip_rows
    if options.skip_footer:
        chunks = _without_footer(chain([opening], chunks), options.skip_footer)
        opening = next(chunks)
    if not opening.strip():
        raise FedSkewError(f"{file.path} is empty: it has no header and no rows.")
    # Excel may name the separator in a line of its own.
    if stated := re.match(rb'"?sep=([\t;|,])"?[\r\n]', opening):
        skip_rows = max(skip_rows, 1)
    skipped = sum(map(len, opening.splitlines(keepends=True)[:skip_rows])) if skip_rows else 0
    if not (opening := opening[skipped:]):
        raise FedSkewError(f"{file.path} has no header below the lines that are skipped. {header_hint()}")
    dialect = Dialect.of(opening, stated[1].decode() if stated else None, len(options.names or ()), is_csv)
    return dialect, file.cut(start + skipped, chain([opening], chunks), dialect.last_end)


def _odd_line(line: Any, dialect: Dialect, path: Path) -> FedSkewError:
    return FedSkewError(
        f"In {path}, the line {line.text[:80]!r} has {plural(line.actual_columns, 'cell')}, but most have "
        f"{dialect.width}. Mend or remove it, or skip lines with {option('skip_rows', 'N')} at the top and "
        f"{option('skip_footer', 'N')} at the end."
    )


def _is_blank(line: Any, dialect: Dialect) -> bool:
    return not line.text.strip().strip(dialect.separator)


def _parsed(content: bytes, dialect: Dialect, path: Path) -> tuple[Any, list[Any]]:
    """A block's cells, and its lines of another width."""
    if dialect.squeezed and b'"' in content:
        raise FedSkewError(
            f"{path} starts with cells that spaces line up, and later has quotes. Save it with commas."
        )
    cells, odd = dialect.parse(content)
    # A quote that is never closed takes the rest of the file, line end and all, into the last cell.
    last = (cells.columns[-1][-1].as_py() or "") if len(cells) else ""
    has_lines = last.count("\n") > 1 and last.count(dialect.separator) >= dialect.width - 1
    if has_lines and not content.rstrip().endswith(b'"') and dialect.last_end(content) < len(content):
        raise FedSkewError(f"In {path}, the quote before {last[:40]!r} is never closed. Close or remove it.")
    return cells, odd


def _short_header(odd: Sequence[Any], dialect: Dialect, path: Path, files: Files) -> Any | None:
    """The header's line, if it lacks one name. Shorter lines at the top are a title, and others an error."""
    for place, line in enumerate(odd, start=1):
        if _is_blank(line, dialect):
            continue
        at_top = line.number == place
        if at_top and line.actual_columns < max(dialect.width - 1, 2):
            warn_of_title(line.text, path, files.notes)
        elif at_top and line.actual_columns == dialect.width - 1 and len(odd) == place:
            return line
        else:
            raise _odd_line(line, dialect, path)
    return None


def _completed(line: Any, cells: Any, content: bytes, dialect: Dialect, path: Path, files: Files) -> Any:
    """A header that lacks one name as a row like the others, if it is clear which.

    R gives its row names none, and quotes them if it quotes the header.
    """
    header = parse(f"{line.text}\n".encode(), dialect.separator, line.actual_columns)[0].columns
    nameless = pa.nulls(1, pa.string())
    quoted_alike = line.text.startswith('"') == head_of(content, line.number).startswith(b'"')
    ends_empty = cells.columns[-1].null_count == len(cells)
    has_row_names = quoted_alike and _is_unique(cells[0]) and any(map(holds_numbers, cells[:1].columns))
    if files.options.names or not (ends_empty or has_row_names):
        raise _odd_line(line, dialect, path)
    if dialect.separator == " " and not line.text.startswith('"'):
        files.notes.warn(
            f"The header of {path.name} is one name short, so its first column was read as row names. If a "
            "cell holds a space instead, as a date with a time does, save the file with commas."
        )
    return pa.table([*header, nameless] if ends_empty else [nameless, *header], names=cells.column_names)


def _is_unique(cells: Cells) -> bool:
    return bool(pc.count_distinct(cells).as_py() == len(cells))


@dataclass(frozen=True)
class _Scanned:
    """A block, its rows, how often it repeats the header, and how many cells of each column say NA."""

    block: _CsvBlock
    cells: Any
    repeats: int
    marks: Mapping[str, int]


def _scanned(start: int, content: bytes, cells: Any, header: Header, at_top: bool) -> _Scanned:
    skipped, repeats = header.skipped(cells, at_top)
    cells = without_rows(header.named(cells), skipped)
    columns = columns_of(cells).items() if b"N" in content else ()
    marks = {name: pc.sum(pc.equal(column, "NA")).as_py() or 0 for name, column in columns}
    return _Scanned(_CsvBlock(start, start + len(content), len(cells), skipped), cells, repeats, marks)


def _later_block(block: tuple[int, bytes], dialect: Dialect, header: Header, path: Path) -> _Scanned:
    cells, odd = _parsed(block[1], dialect, path)
    if (line := next((line for line in odd if not _is_blank(line, dialect)), None)) is not None:
        raise _odd_line(line, dialect, path)
    for place in sorted(set(range(dialect.width)) - set(header.places)):
        if not is_empty(cells[place]):
            raise FedSkewError(
                f"In {path}, column {place + 1} has no name and starts empty, but has values further down. "
                "Give it a name in the header."
            )
    return _scanned(*block, cells, header, at_top=False)


def _scan(path: Path, files: Files, is_csv: bool, holder: Holder) -> _Scan:
    origin, file = Origin.of([path]), TextFile(path, files.options.encoding)
    blocks, held, repeats, marks = [], [], 0, Counter[str]()
    with reading(path, "a table", header_hint()):
        dialect, contents = _blocks(file, files, is_csv)
        start, content = next(contents)
        cells, odd = _parsed(content, dialect, path)
        short = _short_header(odd, dialect, path, files)
        above = [] if short is None else [_completed(short, cells, content, dialect, path, files)]
        header = Header.of(pa.concat_tables([*above, cells]), path, files)
        first = _scanned(start, content, cells, header, at_top=short is None)
        later = on_threads(partial(_later_block, dialect=dialect, header=header, path=path), contents)
        end = first.cells
        for each in chain([first], later):
            blocks.append(each.block)
            held.append(holder.hold(each.cells))
            repeats += each.repeats
            marks.update(each.marks)
            end = each.cells if len(each.cells) else end
    schema = _text_schema(header.names)
    piece = _CsvPiece(path.absolute(), blocks, schema, {}, origin, file.encoding, dialect, header)
    table = _CsvTable([(piece, held)], path)
    if short is not None and above[0][0].null_count and not _is_unique(table.column(header.names[0])):
        raise _odd_line(short, dialect, path)
    warn_of_repeats(repeats, path, files.notes)
    warn_of_total(end, len(table), table.chunks_of, path, files.notes)
    _warn_of_bare_na(marks, table, piece, files.notes)
    return piece, held


def _warn_of_bare_na(marks: Mapping[str, int], table: _CsvTable, piece: _CsvPiece, notes: Notes) -> None:
    """Among numbers, NA can only be a missing value. Among words it may be Namibia."""
    names = [name for name in table.names if 0 < marks.get(name, 0) < len(table)]
    if not names or piece.dialect.quotes_text:
        return
    if not any(map(piece.dialect.has_bare_marks, piece.file.read(piece.parts))):
        return
    table.find_witnesses(names)
    for name in names:
        if table.reading(name).kind is None:
            notes.warn(
                f"Column {name!r} of {piece.path.name} has NA in {plural(marks[name], 'row')}, which was "
                "read as text. If it marks missing values, leave those cells empty. If not, put it in quotes."
            )


def read_tables(files: Files, is_csv: bool) -> Content:
    """Text tables as one. Folders named key=value become columns."""
    holder = Holder()
    scans = [_scan(path, files, is_csv, holder) for path in files.paths]
    names, spelled = common_names([piece.header.names for piece, _ in scans], files.paths)
    keys = folder_keys(files.paths, files.root, names)
    schema = _text_schema([*names, *keys])
    for place, ((piece, held), own) in enumerate(zip(scans, spelled, strict=True)):
        constants = dict.fromkeys(set(names) - set(own)) | {key: text[place] for key, text in keys.items()}
        renamed = dict(zip(piece.header.names, own, strict=True))
        scans[place] = (
            replace(piece, schema=schema, constants=constants, header=replace(piece.header, names=own)),
            [{renamed[name]: cells for name, cells in block.items()} for block in held],
        )
    table = _CsvTable(scans, files.paths[0])
    return Content(table, table.lengths)
