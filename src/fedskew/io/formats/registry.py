"""The formats that fedskew reads and writes. To add one, write its module and name it here."""

import re
from pathlib import Path

from fedskew.core.errors import FedSkewError
from fedskew.core.text import suggest
from fedskew.io.formats import (
    arrow_files,
    cifar,
    class_folders,
    delimited,
    flbench,
    idx,
    image_folder,
    json_lines,
    json_records,
    leaf,
    libsvm,
    npy,
    npz,
    nvflare,
    parquet,
    pfllib,
    stats_packages,
    workbook,
)
from fedskew.io.formats.base import Format

# A file is of the first format whose ending it has, and that claims it.
_IN_ORDER = (
    image_folder.FORMAT,
    idx.FORMAT,
    cifar.FORMAT,
    parquet.FORMAT,
    delimited.FORMAT,
    json_lines.FORMAT,
    npz.FORMAT,
    arrow_files.FORMAT,
    workbook.FORMAT,
    npy.FORMAT,
    libsvm.FORMAT,
    stats_packages.STATA,
    stats_packages.SPSS,
    stats_packages.SAS,
    leaf.FORMAT,
    json_records.FORMAT,
    delimited.PLAIN_TEXT,
)
FORMATS = {form.name: form for form in _IN_ORDER}
WRITERS = {name: form.writer for name, form in FORMATS.items() if form.writer is not None}
WRITERS |= {"pfllib": pfllib.WRITER, "flbench": flbench.WRITER, "imagefolder": class_folders.WRITER}
WRITERS |= {"nvflare": nvflare.WRITER}
_ENDINGS = [(re.compile(f"(?:{form.ending})$"), form) for form in FORMATS.values()]


def format_of(folder: Path, steps: tuple[str, ...]) -> Format | None:
    """The format of a file below a folder."""
    name = steps[-1].lower()
    fitting = (form for ending, form in _ENDINGS if ending.search(name))
    return next(
        (form for form in fitting if form.claims is None or form.claims(folder.joinpath(*steps))), None
    )


def reader_named(name: str) -> Format:
    """The format that the user has named, for files whose names do not tell."""
    if (form := FORMATS.get(str(name).lower())) is None:
        raise FedSkewError(f"fedskew reads no format called {name!r}.{suggest(name, sorted(FORMATS))}")
    return form
