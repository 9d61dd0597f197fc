"""Which files a folder or a pattern holds, and which of them are the data."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

from fedskew.core.completeness import MANIFEST
from fedskew.core.errors import FedSkewError, Notes
from fedskew.core.locations import Stamp, files_below, for_each, is_remote, read_range
from fedskew.core.text import either, joined, listed, plural
from fedskew.io.formats.base import Format
from fedskew.io.formats.delimited import DESCRIPTIONS
from fedskew.io.formats.parts import Steps
from fedskew.io.formats.registry import FORMATS, format_of

OVERRULE = "To choose other files, give a subfolder or a quoted pattern."
# Spark, Delta Lake and macOS leave these beside the data.
_WORK_FOLDERS = ("_temporary", "_delta_log", "__MACOSX", "__pycache__")
# From this rank on, files beside the data are usually its settings or its description.
_SIDE_RANK = 5
_OTHER_IMAGES = (".gif", ".heic", ".heif", ".avif", ".jfif", ".jp2")


def list_folder(folder: Path) -> list[Steps]:
    """Every file below a folder, less what tools leave behind. Links are followed, but not in circles."""
    every = files_below(folder) if is_remote(folder) else _walk(folder)
    return sorted(
        steps
        for steps in every
        if not steps[-1].startswith((".", "~$")) and not any(map(_is_work_folder, steps[:-1]))
    )


def _is_work_folder(name: str) -> bool:
    return name.startswith(".") or name in _WORK_FOLDERS


def _walk(folder: Path) -> Iterator[Steps]:
    for parent, folders, names in os.walk(folder, followlinks=True):
        here = Path(parent).resolve()
        folders[:] = [
            name
            for name in folders
            if not _is_work_folder(name) and not here.is_relative_to(Path(parent, name).resolve())
        ]
        steps = Path(parent).relative_to(folder).parts
        yield from ((*steps, name) for name in names)


def choose_format(
    folder: Path, files: Sequence[Steps], stated: Format | None, notes: Notes
) -> tuple[Format, list[Steps]]:
    """The format of a folder's data, and its files. Notes and settings often lie beside it."""
    by_format: dict[str, list[Steps]] = defaultdict(list)
    for steps in files:
        name = form.name if (form := format_of(folder, steps)) else ""
        if name == "images" or not (steps[-1].startswith("_") or steps[-1] == MANIFEST):
            by_format[name].append(steps)
    unknown = by_format.pop("", [])
    if stated is not None:
        unnamed = sorted(s for s in (*unknown, *by_format.pop("text", ())) if not DESCRIPTIONS.match(s[-1]))
        if not (chosen := by_format.get(stated.name) or unnamed):
            raise FedSkewError(f"{folder} holds no {stated.title} files. Name them with a quoted pattern.")
        if left := sorted({*unnamed, *chain(*by_format.values())} - set(chosen)):
            notes.warn(f"Left out {named(left)} in {folder}, by their endings. {OVERRULE}")
        return stated, chosen
    if not by_format:
        raise FedSkewError(f"{folder} holds no data that fedskew reads: {known_formats()}. {how_to_state()}")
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


def warn_of_copies(paths: Sequence[Path], stamps: Mapping[Path, Stamp | None], notes: Notes) -> None:
    """Warn of a file that is there twice, whether under two names or packed and unpacked."""
    sizes = {path: (stamps[path.absolute()] or (0,))[0] for path in paths}
    first_of_size = {sizes[path]: path for path in reversed(paths)}

    def original(path: Path) -> Path | None:
        if path.suffix == ".gz" and path.with_suffix("") in sizes:
            return path.with_suffix("")
        first = first_of_size[sizes[path]]
        return first if first != path and _same_bytes(first, path, sizes[path]) else None

    for path, twin in zip(paths, for_each(original, paths, paths[0]), strict=True):
        if twin is not None:
            notes.warn(f"{path} is a copy of {twin}, so their rows count twice. {OVERRULE}")
            return


def _same_bytes(one: Path, other: Path, size: int) -> bool:
    """Files that differ mostly do so early, so the stretches that are compared start small."""
    start = 0
    while start < size:
        stop = min(8 * start + 8192, start + (8 << 20), size)
        if read_range(one, start, stop) != read_range(other, start, stop):
            return False
        start = stop
    return True


def known_formats() -> str:
    """The formats, for a message."""
    return joined([form.title for form in FORMATS.values()], len(FORMATS))


def how_to_state() -> str:
    """The way out for files whose names do not tell their format."""
    example = either('format="libsvm"', "--source-format libsvm")
    return f"To name the format, say {example} or the like."


def named(files: Iterable[Steps]) -> str:
    """The files, or the folders that they lie in, for a message."""
    return listed(dict.fromkeys(steps[0] for steps in files), 5)
