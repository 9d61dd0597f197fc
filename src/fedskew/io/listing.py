"""Which files a folder or a pattern holds, and which of them are the data."""

import filecmp
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from fedskew.core.errors import FedSkewError, Notes
from fedskew.core.text import joined, listed, plural
from fedskew.io.formats.base import Format
from fedskew.io.formats.parts import Steps
from fedskew.io.formats.registry import FORMATS, format_of
from fedskew.io.manifest import MANIFEST

OVERRULE = "To choose other files, give a subfolder or a quoted pattern."
# Spark, Delta Lake and macOS leave these beside the data.
_WORK_FOLDERS = ("_temporary", "_delta_log", "__MACOSX", "__pycache__")
# From this rank on, files beside the data are usually its settings or its description.
_SIDE_RANK = 5
_OTHER_IMAGES = (".gif", ".heic", ".heif", ".avif", ".jfif", ".jp2")


def list_folder(folder: Path) -> list[Steps]:
    """Every file below a folder, less what tools leave behind. Links are followed, but not in circles."""
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        here = Path(parent).resolve()
        folders[:] = [
            name
            for name in folders
            if not name.startswith(".")
            and name not in _WORK_FOLDERS
            and not here.is_relative_to(Path(parent, name).resolve())
        ]
        steps = Path(parent).relative_to(folder).parts
        found += [(*steps, name) for name in names if not name.startswith((".", "~$"))]
    return sorted(found)


def choose_format(folder: Path, files: Sequence[Steps], notes: Notes) -> tuple[Format, list[Steps]]:
    """The format of a folder's data, and its files. Notes and settings often lie beside it."""
    by_format: dict[str, list[Steps]] = defaultdict(list)
    for steps in files:
        form = format_of(folder, steps)
        if form and (form.name == "images" or not (steps[-1].startswith("_") or steps[-1] == MANIFEST)):
            by_format[form.name].append(steps)
    if not by_format:
        raise FedSkewError(f"{folder} holds no data that fedskew reads: {known_formats()}.")
    # A figure beside some tables is no more the data than a table of captions beside many images.
    images = len(by_format.get("images", ()))
    ranked = sorted((FORMATS[name] for name in by_format if name != "images"), key=lambda form: form.rank)
    if not ranked or sum(len(steps) > 1 for steps in by_format.get("images", ())) > len(
        by_format[ranked[0].name]
    ):
        ranked.insert(0, FORMATS["images"])
    elif images:
        ranked.append(FORMATS["images"])
    best, *others = ranked
    if rivals := [form for form in others if form.rank == best.rank]:
        raise FedSkewError(
            f"{folder} holds files of several formats: {joined([form.title for form in (best, *rivals)])}. "
            f"Choose with a pattern, such as '{folder}/**/*{Path(by_format[best.name][0][-1]).suffix}'."
        )
    if left := [steps for form in others if form.rank < _SIDE_RANK for steps in by_format[form.name]]:
        notes.tell(
            f"Took the {best.title} files for the data of {folder}, and left out {named(left)}. {OVERRULE}"
        )
    if best.name == "images" and (odd := [s for s in files if s[-1].lower().endswith(_OTHER_IMAGES)]):
        notes.warn(
            f"Left out {plural(len(odd), 'image')} such as {'/'.join(odd[0])}, as torchvision does. fedskew "
            "reads JPEG, PNG, BMP, PPM, PGM, TIFF and WebP files."
        )
    return best, by_format[best.name]


def warn_of_copies(paths: Sequence[Path], notes: Notes) -> None:
    """Warn of a file that is there twice, whether under two names or packed and unpacked."""
    first_of_size: dict[int, Path] = {}
    every = set(paths)
    for path in paths:
        twin = first_of_size.setdefault(path.stat().st_size, path)
        if path.suffix == ".gz" and path.with_suffix("") in every:
            twin = path.with_suffix("")
        elif twin == path or not filecmp.cmp(twin, path, shallow=False):
            continue
        notes.warn(f"{path} is a copy of {twin}, so their rows count twice. {OVERRULE}")
        return


def known_formats() -> str:
    """The formats, for a message."""
    return joined([form.title for form in FORMATS.values()], len(FORMATS))


def named(files: Iterable[Steps]) -> str:
    """The files, or the folders that they lie in, for a message."""
    return listed(dict.fromkeys(steps[0] for steps in files), 5)
