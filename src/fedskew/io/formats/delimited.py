"""CSV and TSV files."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fedskew.core.errors import FedSkewError
from fedskew.core.files import reading
from fedskew.core.text import option, plural
from fedskew.data.sparse import is_sparse
from fedskew.data.table import check_names
from fedskew.io.formats.base import Content, ExportPlan, Files, Format, Writer, cannot_hold, single_values
from fedskew.io.formats.text_table import TABLE_OPTIONS, header_hint, read_text_tables, warn_of_title

# Where two fit the lines equally well, the earlier wins: a comma may also mark decimals.
_SEPARATORS = "\t;|,"
# The separator is found on this many lines.
_FIRST_LINES = 200


def _parse(content: bytes, separator: str, width: int, skip_rows: int) -> tuple[Any, list[Any]]:
    """The lines of this many cells, as text; and the other lines that are not blank."""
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
            column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
        ),
    )
    return cells, odd


def _dialect(content: bytes, separators: str, skip_rows: int) -> tuple[str, int]:
    """The separator that cuts most of the first lines into as many cells, and that number."""
    lines = content[: 1 << 23].splitlines(keepends=True)[skip_rows : skip_rows + _FIRST_LINES]
    head = b"".join(line for line in lines if line.strip(b"\r\n\t ;|,")) or b"\n"
    best = 0.0, separators[0], 1
    for separator in separators:
        whole, cut = _parse(head, separator, 1, 0)
        if cut:
            alike, width = max((n, width) for width, n in Counter(row.actual_columns for row in cut).items())
            # A single column of prose has the odd comma too.
            if (share := alike / (len(whole) + len(cut))) > best[0] and alike >= len(whole):
                best = share, separator, width
    return best[1:]


def read_cells(path: Path, files: Files) -> Any:
    """Every cell as text. Short lines at the top are a title, and any other odd line is an error."""
    content, skip_rows = files.text(path), files.options.skip_rows
    if files.options.skip_footer:
        content = b"".join(
            content.rstrip(b"\r\n\t ;|,").splitlines(keepends=True)[: -files.options.skip_footer]
        )
    if not content.strip():
        raise FedSkewError(f"{path} is empty: it has no header and no rows.")
    # Without a header, spaces may part the cells too. Excel may name the separator in a line of its own.
    separators = _SEPARATORS + " " * (len(files.options.names or ()) > 1)
    if stated := re.match(rb'"?sep=([\t;|,])"?[\r\n]', content):
        separators, skip_rows = stated[1].decode(), max(skip_rows, 1)
    with reading(path, "a table", header_hint()):
        separator, width = _dialect(content, separators, skip_rows)
        cells, odd = _parse(content, separator, width, skip_rows)
    # A quote that is never closed takes the rest of the file, line end and all, into the last cell.
    last = (cells[width - 1][-1].as_py() or "") if len(cells) else ""
    if last.count("\n") > 1 and last.count(separator) >= width - 1 and not content.rstrip().endswith(b'"'):
        raise FedSkewError(f"In {path}, the quote before {last[:40]!r} is never closed. Close or remove it.")
    for place, row in enumerate(odd, start=skip_rows + 1):
        if not row.text.strip().strip(separator):
            continue
        if row.number != place or row.actual_columns >= max(width - 1, 2):
            raise FedSkewError(
                f"In {path}, the line {row.text[:80]!r} has {plural(row.actual_columns, 'cell')}, but most "
                f"have {width}. Mend or remove it, or skip lines with {option('skip_rows', 'N')} at the top "
                f"and {option('skip_footer', 'N')} at the end."
            )
        warn_of_title(row.text, path, files.notes)
    return cells


def _read(files: Files) -> Content:
    return read_text_tables(files, read_cells)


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
            columns.append(_with_unit(single_values(table, name, "CSV")))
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
    _read,
    Writer(_write, "{client}/{part}.csv", is_text=True),
    options=("encoding", *TABLE_OPTIONS),
)
