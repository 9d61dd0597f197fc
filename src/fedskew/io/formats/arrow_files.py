"""Feather and other Arrow files, and the folders of Hugging Face's save_to_disk."""

from pathlib import Path
from typing import Any

import pyarrow as pa

from fedskew.core.files import reading
from fedskew.core.locations import on_disk
from fedskew.io.formats.base import Content, Files, Format, check_same_schemas, stacked
from fedskew.io.formats.parts import Steps


def _select(folder: Path, files: list[Steps]) -> list[Steps]:
    """Beside a saved dataset, `map` and `shuffle` leave files of their own."""
    return [steps for steps in files if not steps[-1].startswith(("cache-", "tmp"))] or files


def _table(path: Path) -> Any:
    with reading(path, "Arrow or Feather"):
        source = pa.memory_map(str(on_disk(path)))
        is_file = source.read_at(min(6, source.size()), 0) == b"ARROW1"
        table = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(source).read_all()
        # A damaged offset would otherwise be followed out of the file.
        table.validate(full=True)
        if not is_file and source.read_at(4, source.size() - 4) != bytes(4):
            raise ValueError("it is cut short")
    return table


def _read(files: Files) -> Content:
    tables = list(map(_table, files.paths))
    check_same_schemas(files.paths, [table.schema for table in tables])
    return stacked(tables, "Arrow")


FORMAT = Format("arrow", "Feather or Arrow", r"\.(arrow|arrows|feather|ipc)", 2, _read, select=_select)
