"""CSV and TSV files."""

from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from fedskew.core.errors import FedSkewError, listed, warn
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
        same = (
            not pa.types.is_integer(typed.type)
            or pc.all(pc.equal(typed.cast(pa.string()), pc.utf8_trim_whitespace(text))).as_py()
        )
        return typed if same else text

    def no_column(self, name: str) -> FedSkewError:
        return FedSkewError(f"{super().no_column(name)} {self._header} {_TITLE_HINT}")


def read_delimited(paths: Sequence[Path], skip_rows: int | None) -> tuple[TextTable, list[int]]:
    """The files' rows one after another, and how many each has."""
    tables = [_read_one(path, skip_rows) for path in paths]
    names = tables[0].column_names
    for place, (path, table) in enumerate(zip(paths, tables, strict=True)):
        known = {name.casefold(): name for name in names}
        tables[place] = table.rename_columns(
            [known.get(name.casefold(), name) for name in table.column_names]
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


def _read_one(path: Path, skip_rows: int | None) -> Any:
    options = "header=false, all_varchar=true, quote='\"', escape='\"', comment='', hive_partitioning=false"
    options += "" if skip_rows is None else f", skip={int(skip_rows)}"
    # Brackets keep DuckDB from reading the name as a pattern.
    literal = "".join(f"[{c}]" if c in "*?[" else c for c in str(path.absolute()))
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            cells = database.sql(f"SELECT * FROM read_csv(?, {options})", params=[literal]).to_arrow_table()
    except duckdb.Error as error:
        cause = " ".join(str(error).split("Possible")[0].split("The search space")[0].split())[:400]
        raise FedSkewError(
            f"{path} cannot be read as a table. It must be UTF-8 text with the same number of cells in every "
            f"row. {_TITLE_HINT} The reader says: {cause}"
        ) from None
    filled = [pc.not_equal(pc.utf8_trim_whitespace(column), "").fill_null(False) for column in cells.columns]
    cells = cells.select([j for j, mask in enumerate(filled) if pc.any(mask).as_py() or j == 0])
    cells = cells.filter(reduce(pc.or_, filled))
    if len(cells) < 2:
        raise FedSkewError(f"{path} has no rows below a header.")
    header = [(column[0].as_py() or "").strip() for column in cells.columns]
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
