"""CSV and TSV files, and the tables in files whose names do not say so: .txt, .data, .dat or no ending."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fedskew.core.errors import FedSkewError, Notes
from fedskew.core.files import reading
from fedskew.core.text import option, plural
from fedskew.data.cells import is_sparse
from fedskew.data.spelling import blank, read_text
from fedskew.data.table import check_names
from fedskew.io.formats.base import (
    Content,
    ExportPlan,
    Files,
    Format,
    Writer,
    cannot_hold,
    folder_keys,
    prepare_values,
    single_values,
)
from fedskew.io.formats.parts import Steps
from fedskew.io.formats.text_table import (
    TABLE_OPTIONS,
    TextTable,
    header_hint,
    holds_numbers,
    one_table,
    warn_of_title,
    with_header,
)

# Where two fit the lines equally well, the earlier wins: a comma may also mark decimals.
_SEPARATORS = "\t;|,"
# The dialect is found on this many lines.
_FIRST_LINES = 200
# What R, and databases, write without quotes for a missing value.
_BARE_MISSING = ["NA", "NULL", "\\N"]
_DESCRIPTIONS = re.compile(
    r"(?i)(readme|licen[cs]e|notice|copying|changelog|citation|authors|makefile|index)\b"
)


def _parse(
    content: bytes, separator: str, width: int, skip_rows: int = 0, missing: Sequence[str] = ()
) -> tuple[Any, list[Any]]:
    """The lines of this many cells, as text; and the other lines that are not blank.

    Empty cells are missing values, and so are the words in `missing` where they have no quotes.
    """
    odd: list[Any] = []

    def set_aside(row: Any) -> str:
        odd.append(row)
        return "skip"

    names = list(map(str, range(width)))
    cells = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(
            use_threads=False, block_size=1 << 24, skip_rows=skip_rows, column_names=names
        ),
        pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=set_aside),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=["", *missing],
            strings_can_be_null=True,
            quoted_strings_can_be_null=not missing,
        ),
    )
    if missing:
        cells = pa.table([blank(column, pc.equal(column, "")) for column in cells.columns], names=names)
    return cells, odd


def _head(content: bytes, skip_rows: int) -> bytes:
    """The first lines that are not blank."""
    lines = content[: 1 << 23].splitlines(keepends=True)[skip_rows : skip_rows + _FIRST_LINES]
    return b"".join(line for line in lines if line.strip(b"\r\n\t ;|,")) or b"\n"


def _dialect(head: bytes, separators: str) -> tuple[str, int]:
    """The separator that cuts most of the first lines into as many cells, and that number."""
    best = 0.0, separators[0], 1
    for separator in separators:
        whole, cut = _parse(head, separator, 1)
        if cut:
            alike, width = max((n, width) for width, n in Counter(row.actual_columns for row in cut).items())
            # A single column of prose has the odd comma too.
            if (share := alike / (len(whole) + len(cut))) > best[0] and alike >= len(whole):
                best = share, separator, width
    return best[1:]


def _single_spaced(content: bytes) -> bytes:
    """Without the spaces that only line up the columns. Those in quotes could not be told from them."""
    if b'"' in content:
        return content
    return re.sub(rb"(?m)^ | (?=\r?$)", b"", re.sub(rb"  +", b" ", content))


def _is_spaced(head: bytes, others: int, named: int, is_csv: bool) -> bool:
    """Whether spaces part the cells, where another separator gives `others` columns and the user `named`.

    One column of names or dates has spaces too. So a table must quote its cells, or have a column of
    numbers. In a file that calls itself CSV, those must begin in the first line.
    """
    if re.match(rb'"[^"\n]*" "', head):
        return True
    if named == others or (others > 1 and not named):
        return False
    head = _single_spaced(head)
    width = _dialect(head, " ")[1]
    if named:
        return others == 1 or width == named
    cells, odd = _parse(head, " ", width)
    short_header = width > 2 and [(row.number, row.actual_columns) for row in odd] == [(1, width - 1)]
    if width == 1 or (odd and (is_csv or not short_header)):
        return False
    return any(holds_numbers(column if is_csv else column[1:]) for column in cells.columns)


def _has_cell(content: bytes, word: str, separator: str) -> bool:
    """Whether a word stands alone in a cell, without quotes."""
    cell, edge = re.escape(word), re.escape(separator) + r"\r\n"
    # A pattern that begins with the word itself is searched for much faster.
    return bool(re.search(f"{cell}(?<![^{edge}]{cell})(?![^{edge}])".encode(), content))


def _quotes_its_text(head: bytes, separator: str) -> bool:
    """Whether cells below the first line have quotes that they do not need, as all text has from R."""
    edge = re.escape(separator).encode() + rb"\r\n"
    return bool(re.search(rb'[%b]"[^"%b]+"([%b]|$)' % (edge, edge, edge), head[head.find(b"\n") :]))


def _has_decimal_commas(head: bytes, separator: str) -> bool:
    """Whether a cell is a number whose comma cannot mark thousands."""
    edge = re.escape(separator).encode() + rb'"\r\n'
    number = rb"[%b] ?[-+]?[\d.]+,(\d\d?|\d{4,}) ?[%b]" % (edge, edge)
    return separator != "," and bool(re.search(number, head))


def _with_short_header(cells: Any, line: Any, below: bytes, separator: str) -> Any | None:
    """The cells below a header that lacks one name, if it is clear which.

    R gives its row names none, and quotes them if it quotes the header. `below` begins with the first row.
    """
    header = _parse(f"{line.text}\n".encode(), separator, line.actual_columns)[0].columns
    nameless = pa.nulls(1, pa.string())
    is_unique = pc.count_distinct(cells[0]).as_py() == len(cells)
    quoted_alike = line.text.startswith('"') == below.startswith(b'"')
    if cells.columns[-1].null_count == len(cells):
        header = [*header, nameless]
    elif quoted_alike and is_unique and any(map(holds_numbers, cells[:1].columns)):
        header = [nameless, *header]
    else:
        return None
    return pa.concat_tables([pa.table(header, names=cells.column_names), cells])


def _cells(content: bytes, separator: str, width: int, skip_rows: int, path: Path, files: Files) -> Any:
    """Every cell as text. Short lines at the top are a title, and any other odd line is an error."""
    has_marks = any(_has_cell(content, mark, separator) for mark in _BARE_MISSING)
    quoted = has_marks and _quotes_its_text(_head(content, skip_rows), separator)
    cells, odd = _parse(content, separator, width, skip_rows, _BARE_MISSING if quoted else ())
    # A quote that is never closed takes the rest of the file, line end and all, into the last cell.
    last = (cells[width - 1][-1].as_py() or "") if len(cells) else ""
    if last.count("\n") > 1 and last.count(separator) >= width - 1 and not content.rstrip().endswith(b'"'):
        raise FedSkewError(f"In {path}, the quote before {last[:40]!r} is never closed. Close or remove it.")
    for place, row in enumerate(odd, start=skip_rows + 1):
        if not row.text.strip().strip(separator):
            continue
        at_top = row.number == place
        if at_top and row.actual_columns < max(width - 1, 2):
            warn_of_title(row.text, path, files.notes)
            continue
        is_header = at_top and row.actual_columns == width - 1 and len(odd) == place - skip_rows
        if (
            files.options.names
            or not is_header
            or (cells := _with_short_header(cells, row, _head(content, place), separator)) is None
        ):
            raise FedSkewError(
                f"In {path}, the line {row.text[:80]!r} has {plural(row.actual_columns, 'cell')}, but most "
                f"have {width}. Mend or remove it, or skip lines with {option('skip_rows', 'N')} at the top "
                f"and {option('skip_footer', 'N')} at the end."
            )
        if separator == " " and not row.text.startswith('"'):
            files.notes.warn(
                f"The header of {path.name} is one name short, so its first column was read as row names. If "
                "a cell holds a space instead, as a date with a time does, save the file with commas."
            )
    table = with_header(cells, path, files)
    if has_marks and not quoted:
        _warn_of_bare_na(table, path, files.notes)
    return table


def _warn_of_bare_na(table: Any, path: Path, notes: Notes) -> None:
    """Among numbers, NA can only be a missing value. Among words it may be Namibia."""
    for name, column in zip(table.column_names, table.columns, strict=True):
        count = pc.sum(pc.equal(column, "NA")).as_py()
        if count and count < len(column) and read_text(column, name).kind is None:
            notes.warn(
                f"Column {name!r} of {path.name} has NA in {plural(count, 'row')}, which was read as text. "
                "If it marks missing values, leave those cells empty. If not, put it in quotes."
            )


def _table(path: Path, files: Files, is_csv: bool) -> tuple[Any, bool]:
    """A file's rows under their names, and whether it writes decimal commas."""
    content, skip_rows = files.text(path), files.options.skip_rows
    if files.options.skip_footer:
        content = b"".join(
            content.rstrip(b"\r\n\t ;|,").splitlines(keepends=True)[: -files.options.skip_footer]
        )
    if not content.strip():
        raise FedSkewError(f"{path} is empty: it has no header and no rows.")
    separators, named = _SEPARATORS, len(files.options.names or ())
    # Excel may name the separator in a line of its own.
    if stated := re.match(rb'"?sep=([\t;|,])"?[\r\n]', content):
        separators, skip_rows = stated[1].decode(), max(skip_rows, 1)
    with reading(path, "a table", header_hint()):
        head = _head(content, skip_rows)
        separator, width = _dialect(head, separators)
        if _is_spaced(head, width, named, is_csv):
            content = _single_spaced(content)
            separator, width = _dialect(_head(content, skip_rows), " ")
        table = _cells(content, separator, width, skip_rows, path, files)
    return table, _has_decimal_commas(head, separator)


def _read(files: Files, is_csv: bool) -> Content:
    tables, commas = zip(*(_table(path, files, is_csv) for path in files.paths), strict=True)
    cells = one_table(tables, files.paths)
    lengths = list(map(len, tables))
    for name, text in folder_keys(files.paths, files.root, cells.column_names).items():
        cells = cells.append_column(name, text.take(np.repeat(np.arange(len(lengths)), lengths)))
    return Content(TextTable(cells, files.paths[0], any(commas)), lengths)


def _select_tables(folder: Path, files: list[Steps]) -> list[Steps]:
    """In a folder, descriptions lie beside the data, and only the most telling ending counts."""
    tables = [steps for steps in files if not _DESCRIPTIONS.match(steps[-1])]
    for ending in (".data", ".dat", ".txt", ""):
        if found := [
            steps for steps in tables if Path(steps[-1].lower().removesuffix(".gz")).suffix == ending
        ]:
            return found
    if len(files) > 1:
        raise FedSkewError(f"{folder} holds descriptions, but no data.")
    return files


def _write(path: Path, client: str, tables: Iterable[Any], plan: ExportPlan) -> None:
    names = None
    with path.open("wb") as file:
        for table in tables:
            flat = _flat(table, plan)
            if names not in (None, flat.column_names):
                raise cannot_hold("CSV", str(plan.lone_array), "whose cells differ in shape")
            pyarrow.csv.write_csv(flat, file, pyarrow.csv.WriteOptions(include_header=names is None))
            names = flat.column_names
        if names is None:
            pyarrow.csv.write_csv(_flat(plan.whole(), plan), file)


def _with_unit(cells: Any) -> Any:
    """Arrow would write a duration as a bare number."""
    if not pa.types.is_duration(cells.type):
        return cells
    return pc.binary_join_element_wise(cells.cast(pa.int64()).cast(pa.string()), cells.type.unit, "")


def _flat(table: Any, plan: ExportPlan) -> Any:
    """Images and vectors spread over a column for each value."""
    names, columns = [], []
    for name, cells in zip(table.column_names, table.columns, strict=True):
        if (array := plan.array(cells, name, "CSV")) is None:
            names.append(name)
            columns.append(_with_unit(single_values(cells, name, "CSV")))
        elif is_sparse(array):
            raise cannot_hold("CSV", name, "which is sparse")
        else:
            flat = np.ascontiguousarray(array.reshape(len(array), math.prod(array.shape[1:])).T)
            names += [f"{name}{j}" for j in range(len(flat))]
            columns += map(pa.array, flat)
    check_names(names, "A CSV export, which spreads arrays over columns,")
    return pa.table(columns, names=names)


FORMAT = Format(
    "csv",
    "CSV",
    r"\.(csv|tsv|tab)(\.gz)?",
    1,
    partial(_read, is_csv=True),
    Writer(_write, "{client}/{part}.csv", is_text=True, prepare=prepare_values),
    options=("encoding", *TABLE_OPTIONS),
)
PLAIN_TEXT = Format(
    "text",
    "plain text",
    r"(\.(txt|data|dat)|^[^.]+)(\.gz)?",
    7,
    partial(_read, is_csv=False),
    select=_select_tables,
    options=("encoding", *TABLE_OPTIONS),
)
