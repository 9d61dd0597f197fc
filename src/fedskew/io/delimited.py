"""CSV and TSV files."""

import csv
import io
from collections.abc import Sequence
from functools import reduce
from itertools import islice
from pathlib import Path
from statistics import multimode
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fedskew.core.errors import FedSkewError, warn
from fedskew.core.text import listed, plural
from fedskew.inputs.arrays import is_number, is_text
from fedskew.inputs.tables import Table
from fedskew.inputs.text import Reading, read_text

_TITLE_HINT = "If a title stands above the header, skip its lines with --skip-rows N."


class TextTable(Table):
    """Cells kept as the file spells them. A column is typed when it is first used."""

    def __init__(self, text: Any, header: str) -> None:
        self.text, self.names, self._header = text, text.column_names, header
        self._readings: dict[str, Reading] = {}

    def __len__(self) -> int:
        return len(self.text)

    def _reading(self, name: str) -> Reading:
        if name not in self._readings:
            self._readings[name] = read_text(self.text[name], name)
        return self._readings[name]

    def raw(self, name: str) -> Any:
        reading = self._reading(name)
        if reading.remark:
            warn(reading.remark)
        return reading.column

    def feature(self, name: str) -> Any:
        return self.raw(self.find(name))

    def is_numeric(self, name: str) -> bool:
        try:
            return is_number(self._reading(name).column)
        except FedSkewError as doubt:
            # An ambiguous column stops only those who ask for its values.
            warn(f"{doubt} It is left as text.")
            return False

    def faithful(self, name: str) -> Any:
        """The column as numbers or truth values if that loses nothing, or else as its text."""
        text = self.text[name]
        try:
            reading = self._reading(name)
        except FedSkewError:
            return text
        typed = reading.column
        if reading.remark or is_text(typed) or pa.types.is_temporal(typed.type):
            return text
        if typed.null_count > text.null_count or pc.any(pc.starts_with(text, "+")).as_py():
            return text
        return typed

    def no_column(self, name: str) -> FedSkewError:
        return FedSkewError(f"{super().no_column(name)} {self._header} {_TITLE_HINT}")


def read_delimited(paths: Sequence[Path], skip_rows: int | None) -> tuple[TextTable, list[int]]:
    """The files' rows one after another, and how many each has."""
    tables = [_read_one(path, skip_rows) for path in paths]
    names = tables[0].column_names
    for place, (path, table) in enumerate(zip(paths, tables, strict=True)):
        known = {name.casefold(): name for name in names}
        tables[place] = table.rename_columns(
            [name if name in names else known.get(name.casefold(), name) for name in table.column_names]
        )
        check_same_columns(paths[0], names, path, tables[place].column_names)
    header = f"The header of {paths[0].name} was taken to be the line that starts with {names[0][:60]!r}."
    return TextTable(pa.concat_tables([table.select(names) for table in tables]), header), list(
        map(len, tables)
    )


def check_same_columns(first: Path, names: Sequence[str], other: Path, others: Sequence[str]) -> None:
    """Fail if two files of one table differ in their columns."""
    if odd := sorted(set(names) ^ set(others)):
        raise FedSkewError(
            f"{first} and {other} do not both have the columns {listed(odd)}. Give all files the same."
        )


def _dialect(path: Path, skip_rows: int) -> tuple[str, int]:
    """The separator, as DuckDB finds it, and the number of cells that most of the first lines have."""
    # Brackets keep DuckDB from reading the name as a pattern.
    literal = "".join(f"[{c}]" if c in "*?[" else c for c in str(path.absolute()))
    query = f"""SELECT Delimiter FROM sniff_csv(?, all_varchar=true, quote='"', escape='"', comment='',
        ignore_errors=true, strict_mode=false, skip={skip_rows:d})"""
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        ((separator,),) = database.execute(query, [literal]).fetchall()
    with io.TextIOWrapper(pa.input_stream(path), "utf-8-sig", newline="") as text:
        lines = islice(csv.reader(islice(text, skip_rows, None), delimiter=separator), 200)
        widths = [len(cells) for cells in lines if "".join(cells).strip()]
    return separator, max(multimode(widths), default=1)


def _cells(path: Path, skip_rows: int) -> Any:
    """Every cell as text. Short lines at the top are a title, and any other odd line is an error."""
    odd: list[Any] = []

    def set_aside(row: Any) -> str:
        odd.append(row)
        return "skip"

    try:
        separator, width = _dialect(path, skip_rows)
        names = list(map(str, range(width)))
        cells = pyarrow.csv.read_csv(
            path,
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=1 << 24, skip_rows=skip_rows, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, invalid_row_handler=set_aside
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
            ),
        )
    except (duckdb.Error, pa.ArrowException, csv.Error, UnicodeError) as error:
        raise FedSkewError(
            f"{path} cannot be read as a table, which must be UTF-8 text with a header. {_TITLE_HINT} "
            f"The reader says: {str(error).splitlines()[0][:300]}"
        ) from None
    # A quote that is never closed takes the rest of the file, line end and all, into the last cell.
    last = (cells[width - 1][-1].as_py() or "") if len(cells) else ""
    if last.endswith("\n") and last.count(separator) >= width - 1 and last.count("\n") > 1:
        raise FedSkewError(f"In {path}, the quote before {last[:40]!r} is never closed. Close or remove it.")
    for place, row in enumerate(odd, start=skip_rows + 1):
        if not row.text.strip().strip(separator):
            continue
        if row.number != place or row.actual_columns >= max(width - 1, 2):
            raise FedSkewError(
                f"In {path}, the line {row.text[:80]!r} has {plural(row.actual_columns, 'cell')}, but most "
                f"have {width}. Mend or remove it. {_TITLE_HINT}"
            )
        warn(
            f"Skipped {row.text[:80]!r} above the header of {path.name}, as a title. With --skip-rows N, "
            "this is not guessed."
        )
    return cells


def _read_one(path: Path, skip_rows: int | None) -> Any:
    if not path.stat().st_size:
        raise FedSkewError(f"{path} is empty: it has no header and no rows.")
    cells = _cells(path, skip_rows or 0)
    filled = [pc.not_equal(pc.utf8_trim_whitespace(column), "").fill_null(False) for column in cells.columns]
    cells = cells.select([j for j, mask in enumerate(filled) if pc.any(mask).as_py() or j == 0])
    cells = cells.filter(reduce(pc.or_, filled))
    if not len(cells):
        raise FedSkewError(f"{path} has no header and no rows.")
    header = [(column[0].as_py() or "").strip() for column in cells.columns]
    if len(header) == 1 and set(header[0]) & set(",;\t"):
        raise FedSkewError(
            f"The lines of {path} do not fall into the columns of its first line, {header[0][:60]!r}. Look "
            f"for a quote that is never closed. {_TITLE_HINT}"
        )
    if header.count("") > max(1, len(header) / 2 - 1) or (header[0] and header[1:] == [""]):
        raise FedSkewError(
            f"The first line of {path}, {listed(filter(None, header), 3)}, names too few columns to be a "
            f"header. {_TITLE_HINT}"
        )
    names = [name or f"column{place + 1}" for place, name in enumerate(header)]
    if twice := sorted({name for name in names if names.count(name) > 1}):
        raise FedSkewError(
            f"The header of {path} names {listed(twice)} twice. Give every column a name of its own."
        )
    return cells.slice(1).rename_columns(names)
