"""Tables whose cells are all text, as CSV files and workbooks give them."""

import re
from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedskew.core.arrays import Cells
from fedskew.core.errors import FedSkewError, Notes
from fedskew.core.text import listed, option, plural
from fedskew.data.adapters.arrow import ArrowTable
from fedskew.data.table import check_names
from fedskew.io.formats.base import Files, check_same_columns

TABLE_OPTIONS = ("names", "skip_rows", "skip_footer")
# What a first column without a name is called.
_INDEX = "column1"
_TOTAL = re.compile(
    r"(?i)(grand |sub)?(total[es]?|totaal|sum(me)?|gesamt\w*|mean|average|合计|合計|总计|итого)\b"
)
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]\d+)?")


def header_hint() -> str:
    """The ways out when the header is not where it should be."""
    return (
        f"If a title stands above the header, skip its lines with {option('skip_rows', 'N')}. If there is no "
        f"header, name the columns with {option('names')}."
    )


class TextTable(ArrowTable):
    """Cells kept as the file spells them. A column is typed when it is first used."""

    untyped = True

    def __init__(self, cells: Any, first: Path, decimal_commas: bool = False) -> None:
        super().__init__(cells)
        self._first, self.decimal_commas = first, decimal_commas

    def no_column(self, name: str) -> str:
        return (
            f"{super().no_column(name)} The header of {self._first.name} was taken to be the line that "
            f"starts with {self.names[0][:60]!r}. {header_hint()}"
        )


def one_table(tables: Sequence[Any], paths: Sequence[Path]) -> Any:
    """The files' rows one after another. Only a row index without a name may be absent from some."""
    first = next((table for table in tables if table.column_names[0] == _INDEX), tables[0])
    names, alike = first.column_names, []
    known = {name.casefold(): name for name in names} | {name: name for name in names}
    for path, table in zip(paths, tables, strict=True):
        if names[0] == _INDEX and _INDEX not in table.column_names:
            table = table.add_column(0, _INDEX, pa.nulls(len(table), pa.string()))
        own = [known.get(name, known.get(name.casefold(), name)) for name in table.column_names]
        check_names(own, f"The header of {path}")
        alike.append(table.rename_columns(own))
        check_same_columns(paths[0], alike[0].column_names, path, own, f" {header_hint()}")
    return pa.concat_tables(table.select(names) for table in alike)


def holds_numbers(cells: Cells) -> bool:
    """Whether there are cells, and all spell plain numbers."""
    return bool(pc.all(pc.match_substring_regex(cells, f"^{_NUMBER.pattern}$")).as_py())


def warn_of_title(line: str, path: Path, notes: Notes) -> None:
    """Say that a line was passed over."""
    notes.warn(
        f"Skipped {line[:80]!r} above the header of {path.name}, as a title. With "
        f"{option('skip_rows', 'N')}, this is not guessed."
    )


def _line(cells: Any, row: int) -> list[str]:
    return [(column[row].as_py() or "").strip() for column in cells.columns]


def with_header(cells: Any, path: Path, files: Files) -> Any:
    """The rows that are not empty, under the names of the header or the user's."""
    given = files.options.names
    filled = [pc.not_equal(pc.utf8_trim_whitespace(column), "").fill_null(False) for column in cells.columns]
    if given is None or len(given) != cells.num_columns:
        cells = cells.select([j for j, mask in enumerate(filled) if pc.any(mask).as_py() or j == 0])
    cells = cells.filter(reduce(pc.or_, filled))
    if not len(cells):
        raise FedSkewError(f"{path} has no header and no rows.")
    if given is None:
        header = _line(cells, 0)
        names = _names(header, path, files.notes)
    else:
        header = names = list(given)
    if len(names) != cells.num_columns:
        raise FedSkewError(
            f"{option('names')} has {plural(len(names), 'name')}, but {path} has {cells.num_columns:,} "
            "columns."
        )
    check_names(names, f"The header of {path}", f" {header_hint()}")
    # The header itself, and its repeats where files were pasted together.
    same = (
        pc.equal(pc.utf8_trim_whitespace(c).fill_null(""), name)
        for c, name in zip(cells.columns, header, strict=True)
    )
    headers = np.asarray(reduce(pc.and_, same)) & ((len(names) > 1) | (np.arange(len(cells)) == 0))
    if repeats := int(headers[1:].sum()):
        files.notes.warn(f"Skipped {plural(repeats, 'line')} in {path.name} that repeat the header.")
    cells = cells.filter(~headers).rename_columns(names)
    _warn_of_total(cells, path, files.notes)
    return cells


def _names(header: list[str], path: Path, notes: Notes) -> list[str]:
    if len(header) == 1 and set(header[0]) & set(",;\t"):
        raise FedSkewError(
            f"The lines of {path} do not fall into the columns of its first line, {header[0][:60]!r}. Look "
            f"for a quote that is never closed. {header_hint()}"
        )
    first = f"The first line of {path}, {listed(filter(None, header), 4)},"
    if header.count("") > max(1, len(header) / 2 - 1) or (header[0] and header[1:] == [""]):
        raise FedSkewError(f"{first} names too few columns to be a header. {header_hint()}")
    if _looks_like_data(header):
        notes.warn(f"{first} was taken for the header, but looks like data. {header_hint()}")
    return [name or f"column{place + 1}" for place, name in enumerate(header)]


def _looks_like_data(line: list[str]) -> bool:
    """Years, wavelengths and pandas' own column numbers rise from left to right. A row seldom does."""
    numbers = [float(cell.replace(",", ".")) for cell in line if _NUMBER.fullmatch(cell)]
    if 2 * len(numbers) < len(line):
        return False
    if len(numbers) == 1 and all(line):
        # A file's name and its class, say, as opposed to "country" and a year.
        return len(line) == 1 or not re.fullmatch(r"(19|20)\d\d", line[1])
    return bool((np.diff(numbers) <= 0).any()) or any(number % 1 for number in numbers)


def _warn_of_total(cells: Any, path: Path, notes: Notes) -> None:
    last = _line(cells, len(cells) - 1) if len(cells) > 1 else []
    for place, (column, cell) in enumerate(zip(cells.columns, last, strict=False)):
        # A total's first cell may also be empty, or say All, as pandas has it.
        unnamed = place == 0 and cell in ("", "All") and column.null_count <= (not cell) and len(cells) > 3
        word = _TOTAL.match(cell) and len(cell) < 30
        if (unnamed or word) and (pc.sum(pc.equal(column, column[-1])).as_py() or 1) == 1:
            notes.warn(
                f"The last row of {path.name}, {','.join(last)[:80]!r}, looks like a total, but is read as "
                f"data. Leave it out with {option('skip_footer', 1)}."
            )
