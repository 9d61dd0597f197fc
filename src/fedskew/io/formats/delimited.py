"""CSV and TSV files, and the tables in files whose names do not say so: .txt, .data, .dat or no ending.

`csv_blocks.py` reads them.
"""

import math
import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fedskew.core.errors import FedSkewError
from fedskew.data.cells import is_sparse
from fedskew.data.table import check_names
from fedskew.io.formats.base import ExportPlan, Format, Writer, cannot_hold, prepare_values, single_values
from fedskew.io.formats.csv_blocks import read_tables
from fedskew.io.formats.parts import Steps
from fedskew.io.formats.text_table import TABLE_OPTIONS

DESCRIPTIONS = re.compile(
    r"(?i)(readme|licen[cs]e|notice|copying|changelog|citation|authors|makefile|index)\b"
)


def _select_tables(folder: Path, files: list[Steps]) -> list[Steps]:
    """In a folder, descriptions lie beside the data, and only the most telling ending counts."""
    tables = [steps for steps in files if not DESCRIPTIONS.match(steps[-1])]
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
    partial(read_tables, is_csv=True),
    Writer(_write, "{client}/{part}.csv", is_text=True, prepare=prepare_values),
    options=("encoding", *TABLE_OPTIONS),
)
PLAIN_TEXT = Format(
    "text",
    "plain text",
    r"(\.(txt|data|dat)|^[^.]+)(\.gz)?",
    7,
    partial(read_tables, is_csv=False),
    select=_select_tables,
    options=("encoding", *TABLE_OPTIONS),
)
