"""Excel and OpenDocument workbooks."""

from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedskew.core.arrays import Cells
from fedskew.core.checks import check_choice
from fedskew.core.errors import FedSkewError
from fedskew.core.files import reading
from fedskew.core.locations import on_disk
from fedskew.core.text import listed, option
from fedskew.io.formats.base import Content, Files, Format
from fedskew.io.formats.text_table import TABLE_OPTIONS, TextTable, one_table, warn_of_title, with_header


def _spelled(cell: object) -> str:
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    # A workbook has no integers.
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53 else cell)


def _sheet(path: Path, files: Files) -> list[list[Any]]:
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    with reading(path, "a workbook"), CalamineWorkbook.from_path(on_disk(path)) as book:
        if (name := files.options.sheet) is not None:
            check_choice(option("sheet").rstrip("="), name, book.sheet_names)
        else:
            visible = [
                sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible
            ]
            sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in visible)
            sizes = {sheet.name: sheet.height * sheet.width for sheet in sheets}
            name = max(sizes, key=sizes.__getitem__)
            if others := [other for other, size in sizes.items() if size and other != name]:
                files.notes.warn(
                    f"Took the largest sheet of {path.name}, {name!r}, and left out {listed(others)}. With "
                    f"{option('sheet')}, this is not guessed."
                )
        # The library reads no merged cells from OpenDocument.
        has_merged = path.suffix.lower() != ".ods"
        sheet = book.get_sheet_by_name(name, load_merged_cells=has_merged)
        rows = sheet.to_python(skip_empty_area=False)
        # A cell that is merged over several rows holds for each. One merged sideways is a title.
        for (top, left), (bottom, _) in sheet.merged_cell_ranges if has_merged else ():
            for row in rows[top + 1 : bottom + 1]:
                row[left : left + 1] = rows[top][left : left + 1]
        return rows


def _cells(path: Path, files: Files) -> Any:
    """Every cell as text, which spells its stored value. The library knows no number formats."""
    options, sheet = files.options, _sheet(path, files)
    text = np.frompyfunc(_spelled, 1, 1)(np.array(sheet[options.skip_rows :], object, ndmin=2))
    rows = np.flatnonzero((text != "").any(axis=1))
    text = text[rows[: max(len(rows) - options.skip_footer, 0)]]
    if not text.size:
        raise FedSkewError(f"{path} is empty: it has no header and no rows.")
    text = text[:, (text != "").any(axis=0).argmax() :]
    filled = (text != "").sum(axis=1)
    titles = int((filled > 1).argmax()) if options.names is None and filled.max() > 2 else 0
    for line in text[:titles]:
        warn_of_title("".join(line), path, files.notes)
    # Programs that cannot calculate store nothing for a formula, or a zero.
    header, body = text[titles], text[titles + 1 :]
    if len(body) > 1 and len(empty := header[(header != "") & ((body == "") | (body == "0")).all(axis=0)]):
        files.notes.warn(
            f"In {path.name}, {listed(empty)} has no values, or only zeros. If it has formulas, save the "
            "file from a spreadsheet program, which works them out."
        )
    columns = [pa.array(column, pa.string(), mask=column == "") for column in text[titles:].T]
    return pa.table(columns, names=list(map(str, range(len(columns)))))


def _with_times(cells: Cells) -> Cells:
    """A column of times of day in their own type, since text that spells them is taken for categories."""
    if not pc.all(pc.match_substring_regex(cells, r"^([01]\d|2[0-3])(:[0-5]\d){2}(\.\d{6})?$")).as_py():
        return cells
    moments = pc.binary_join_element_wise("1970-01-01", cells, " ").cast(pa.timestamp("us"))
    return moments.cast(pa.time64("us"))


def _read(files: Files) -> Content:
    tables = [with_header(_cells(path, files), path, files) for path in files.paths]
    cells = one_table(tables, files.paths)
    cells = pa.table(list(map(_with_times, cells.columns)), names=cells.column_names)
    return Content(TextTable(cells, files.paths[0]), list(map(len, tables)))


FORMAT = Format(
    "workbook", "Excel", r"\.(xlsx|xlsm|xlsb|xls|ods)", 3, _read, options=("sheet", *TABLE_OPTIONS)
)
