"""Tables whose cells are all text, as CSV files and workbooks give them."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedskew.core.arrays import Cells, Mask, Rows
from fedskew.core.errors import FedSkewError, Notes
from fedskew.core.text import listed, option, plural
from fedskew.data.adapters.arrow import ArrowTable
from fedskew.data.table import Table, check_names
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


class HeadedTable(Table):
    """Cells kept as the files spell them, under the header of the `first`. Columns are typed when used."""

    untyped = True
    first: Path

    def no_column(self, name: str) -> str:
        return (
            f"{super().no_column(name)} The header of {self.first.name} was taken to be the line that "
            f"starts with {self.names[0][:60]!r}. {header_hint()}"
        )


class TextTable(HeadedTable, ArrowTable):
    """Such cells in memory."""

    def __init__(self, cells: Any, first: Path) -> None:
        super().__init__(cells)
        self.first = first


def common_names(
    headers: Sequence[Sequence[str]], paths: Sequence[Path]
) -> tuple[list[str], list[list[str]]]:
    """The names of all files' columns, and each file's own in that spelling.

    Only a row index without a name may be absent from some.
    """
    names = list(next((header for header in headers if header[0] == _INDEX), headers[0]))
    known = {name.casefold(): name for name in names} | {name: name for name in names}
    spelled = [[known.get(name, known.get(name.casefold(), name)) for name in header] for header in headers]
    index = [_INDEX] if names[0] == _INDEX else []
    for path, own in zip(paths, spelled, strict=True):
        check_names(own, f"The header of {path}")
        check_same_columns(paths[0], index + spelled[0], path, index + own, f" {header_hint()}")
    return names, spelled


def one_table(tables: Sequence[Any], paths: Sequence[Path]) -> Any:
    """The files' rows one after another."""
    names, spelled = common_names([table.column_names for table in tables], paths)
    alike = [table.rename_columns(own) for table, own in zip(tables, spelled, strict=True)]
    return pa.concat_tables(alike, promote_options="default").select(names)


def holds_numbers(cells: Cells) -> bool:
    """Whether there are cells, and all spell plain numbers."""
    return bool(pc.all(pc.match_substring_regex(cells, f"^{_NUMBER.pattern}$")).as_py())


def warn_of_title(line: str, path: Path, notes: Notes) -> None:
    """Say that a line was passed over."""
    notes.warn(
        f"Skipped {line[:80]!r} above the header of {path.name}, as a title. With "
        f"{option('skip_rows', 'N')}, this is not guessed."
    )


def line_at(cells: Any, row: int) -> list[str]:
    """A row's cells, without their outer spaces."""
    return [(column[row].as_py() or "").strip() for column in cells.columns]


def _spell(column: Cells, text: str) -> Mask:
    return np.asarray(pc.equal(pc.utf8_trim_whitespace(column).fill_null(""), text))


def is_empty(column: Cells) -> bool:
    """Whether no cell has more than spaces."""
    return bool(_spell(column[:1], "").all() and _spell(column, "").all())


def _rows_like(cells: Any, line: Sequence[str]) -> Rows:
    """The rows that spell this line. Most are ruled out by their first cell."""
    rows = np.flatnonzero(_spell(cells[0], line[0]))
    for place, text in enumerate(line[1:], start=1):
        rows = rows[_spell(cells[place].take(rows), text)] if len(rows) else rows
    return rows


def without_rows(cells: Any, rows: Rows) -> Any:
    """A table less these rows."""
    return cells.filter(~np.isin(np.arange(len(cells)), rows)) if len(rows) else cells


@dataclass(frozen=True)
class Header:
    """The `places` of a file's columns that count, its header's `line` there, and their `names`."""

    places: Sequence[int]
    line: Sequence[str]
    names: Sequence[str]

    @classmethod
    def of(cls, cells: Any, path: Path, files: Files) -> "Header":
        """The header in a file's first rows, or the user's names."""
        given, places = files.options.names, list(range(cells.num_columns))
        if given is None or len(given) != len(places):
            places = [j for j in places if j == 0 or not is_empty(cells[j])]
        filled = np.delete(np.arange(len(cells)), _rows_like(cells, [""] * cells.num_columns))
        if not len(filled):
            raise FedSkewError(f"{path} has no header and no rows.")
        if given is None:
            line = line_at(cells.select(places), filled[0])
            names = _names(line, path, files.notes)
        else:
            line = names = list(given)
        if len(names) != len(places):
            raise FedSkewError(
                f"{option('names')} has {plural(len(names), 'name')}, but {path} has {len(places):,} columns."
            )
        check_names(names, f"The header of {path}", f" {header_hint()}")
        return cls(places, line, names)

    def named(self, cells: Any) -> Any:
        """The columns that count, under their names."""
        return cells.select(self.places).rename_columns(self.names)

    def skipped(self, cells: Any, at_top: bool) -> tuple[Rows, int]:
        """The rows that are empty or the header, and how many repeat it, as where files were pasted."""
        cells = cells.select(self.places)
        empty = _rows_like(cells, [""] * len(self.line))
        headers = np.setdiff1d(_rows_like(cells, self.line), empty)
        first = np.delete(np.arange(len(cells)), empty)[:1] if at_top else empty[:0]
        if len(self.line) == 1:
            headers = np.intersect1d(headers, first)
        return np.union1d(empty, headers), len(np.setdiff1d(headers, first))


def warn_of_repeats(repeats: int, path: Path, notes: Notes) -> None:
    """Say how often the header came again."""
    if repeats:
        notes.warn(f"Skipped {plural(repeats, 'line')} in {path.name} that repeat the header.")


def with_header(cells: Any, path: Path, files: Files) -> Any:
    """The rows that are not empty, under the names of the header or the user's."""
    header = Header.of(cells, path, files)
    skipped, repeats = header.skipped(cells, at_top=True)
    warn_of_repeats(repeats, path, files.notes)
    cells = without_rows(header.named(cells), skipped)
    warn_of_total(cells, len(cells), lambda name: [cells[name]], path, files.notes)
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


def warn_of_total(
    end: Any, rows: int, chunks_of: Callable[[str], Iterable[Cells]], path: Path, notes: Notes
) -> None:
    """Warn if the last of a file's rows, in which `end` ends, has a word for a total that no other has."""
    last = line_at(end, len(end) - 1) if rows > 1 else []
    for place, (name, cell) in enumerate(zip(end.column_names, last, strict=False)):
        # A total's first cell may also be empty, or say All, as pandas has it.
        unnamed = place == 0 and cell in ("", "All") and rows > 3
        if not unnamed and not (_TOTAL.match(cell) and len(cell) < 30):
            continue
        counts = ((pc.sum(pc.equal(c, end[name][-1])).as_py() or 0, c.null_count) for c in chunks_of(name))
        alike, missing = map(sum, zip(*counts, strict=True))
        if alike <= 1 and (not unnamed or missing <= (not cell)):
            notes.warn(
                f"The last row of {path.name}, {','.join(last)[:80]!r}, looks like a total, but is read as "
                f"data. Leave it out with {option('skip_footer', 1)}."
            )
