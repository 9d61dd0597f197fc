"""Excel and OpenDocument workbooks."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fedskew.core.checks import check_choice
from fedskew.core.errors import FedSkewError
from fedskew.core.files import reading
from fedskew.core.text import listed, option
from fedskew.io.formats.base import Content, Files, Format
from fedskew.io.formats.text_table import TABLE_OPTIONS, read_text_tables, warn_of_title


def _spelled(cell: object) -> str:
    # A workbook has no integers.
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53 else cell)


def _sheet(path: Path, files: Files) -> list[list[Any]]:
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    with reading(path, "a workbook"), CalamineWorkbook.from_path(path) as book:
        if (name := files.options.sheet) is not None:
            check_choice(option("sheet").rstrip("="), name, book.sheet_names)
        else:
            visible = [
                sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible
            ]
            sizes = {name: (sheet := book.get_sheet_by_name(name)).height * sheet.width for name in visible}
            name = max(sizes, key=sizes.__getitem__)
            if others := [other for other, size in sizes.items() if size and other != name]:
                files.notes.warn(
                    f"Took the largest sheet of {path.name}, {name!r}, and left out {listed(others)}. With "
                    f"{option('sheet')}, this is not guessed."
                )
        return book.get_sheet_by_name(name).to_python(skip_empty_area=False)


def _cells(path: Path, files: Files) -> Any:
    """Every cell as text, so that a sheet is read like the CSV file that it would be saved as."""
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
    filled = text[titles:] != ""
    if len(filled) > 1 and len(empty := text[titles][filled[0] & ~filled[1:].any(axis=0)]):
        files.notes.warn(
            f"In {path.name}, {listed(empty)} has no values. If it has formulas, save the file from a "
            "spreadsheet program, which works them out."
        )
    columns = [pa.array(column, pa.string(), mask=column == "") for column in text[titles:].T]
    return pa.table(columns, names=list(map(str, range(len(columns)))))


def _read(files: Files) -> Content:
    return read_text_tables(files, _cells)


FORMAT = Format(
    "workbook", "Excel", r"\.(xlsx|xlsm|xlsb|xls|ods)", 3, _read, options=("sheet", *TABLE_OPTIONS)
)
