"""The formats that fedskew reads and writes. To add one, write its module and name it here."""

import re
from importlib import import_module
from pathlib import Path

from fedskew.io.formats import class_folders, flbench, pfllib
from fedskew.io.formats.base import Format

# A file is of the first format whose ending it has, and that claims it.
_MODULES = (
    "image_folder",
    "idx",
    "cifar",
    "parquet",
    "delimited",
    "json_lines",
    "npz",
    "arrow_files",
    "workbook",
    "npy",
    "leaf",
    "json_records",
    "plain_text",
)
FORMATS: dict[str, Format] = {
    form.name: form for form in (import_module(f"fedskew.io.formats.{name}").FORMAT for name in _MODULES)
}
WRITERS = {name: form.writer for name, form in FORMATS.items() if form.writer is not None}
WRITERS |= {"pfllib": pfllib.WRITER, "flbench": flbench.WRITER, "imagefolder": class_folders.WRITER}
_ENDINGS = [(re.compile(f"(?:{form.ending})$"), form) for form in FORMATS.values()]


def format_of(folder: Path, steps: tuple[str, ...]) -> Format | None:
    """The format of a file below a folder."""
    name = steps[-1].lower()
    fitting = (form for ending, form in _ENDINGS if ending.search(name))
    return next(
        (form for form in fitting if form.claims is None or form.claims(folder.joinpath(*steps))), None
    )
