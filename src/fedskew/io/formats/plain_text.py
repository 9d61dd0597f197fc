"""Tables in files whose names do not say so: .txt, .data, .dat, or no ending at all."""

import re
from pathlib import Path

from fedskew.core.errors import FedSkewError
from fedskew.io.formats.base import Content, Files, Format
from fedskew.io.formats.delimited import read_cells
from fedskew.io.formats.parts import Steps
from fedskew.io.formats.text_table import TABLE_OPTIONS, read_text_tables

_DESCRIPTIONS = re.compile(
    r"(?i)(readme|licen[cs]e|notice|copying|changelog|citation|authors|makefile|index)\b"
)


def _select(folder: Path, files: list[Steps]) -> list[Steps]:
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


def _read(files: Files) -> Content:
    return read_text_tables(files, read_cells)


FORMAT = Format(
    "text",
    "plain text",
    r"(\.(txt|data|dat)|^[^.]+)(\.gz)?",
    7,
    _read,
    select=_select,
    options=("encoding", *TABLE_OPTIONS),
)
