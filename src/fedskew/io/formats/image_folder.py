"""Folders of images: class/*.png, or domain/class/*.png."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from fedskew.core.arrays import Array
from fedskew.core.errors import FedSkewError, Notes
from fedskew.core.locations import for_each, on_disk
from fedskew.core.text import listed, option, plural
from fedskew.data.adapters.arrays import ArrayTable
from fedskew.data.images import AS_IMAGE_FOLDER, IMAGE_TYPE
from fedskew.data.schema import Column
from fedskew.data.source import PARTS
from fedskew.data.table import Table
from fedskew.io.formats.base import Content, Files, Format
from fedskew.io.formats.parts import Steps


class _Folder(ArrayTable):
    """x holds the files' paths, and an image is decoded only when it is needed."""

    def __init__(self, paths: Sequence[str], columns: Mapping[str, Array]) -> None:
        x = pa.StructArray.from_arrays(
            [pa.nulls(len(paths), pa.binary()), pa.array(paths)], fields=list(IMAGE_TYPE)
        )
        super().__init__({"x": x, **columns}, features=["x"], label="label" if columns else None)

    def declared(self, name: str) -> Column:
        if name != "x":
            return super().declared(name)
        return Column(name, "feature", "image", shifted=True, encoded=True, mode=AS_IMAGE_FOLDER)

    def for_export(self) -> Table:
        return self


def _read(files: Files) -> Content:
    """Rows in ImageFolder's order: by part, first folder, the folder's path, and the file's name."""
    here = for_each(on_disk, files.paths, files.paths[0])
    found = list(zip(files.runs, files.steps, map(os.path.abspath, here), strict=True))
    if inner := [entry for entry in found if len(entry[1]) > 1]:
        if len(inner) < len(found):
            files.notes.tell(f"Left out {plural(len(found) - len(inner), 'image')} in no class folder.")
        found = inner
    found.sort(key=lambda entry: (entry[0], entry[1][0], "/".join(entry[1][:-1]), entry[1][-1]))
    runs, steps, paths = zip(*found, strict=True)
    if inner:
        _check_classes(runs, steps, files)
    return Content(_Folder(paths, _folder_columns(steps, files.notes) if inner else {}))


def _check_classes(runs: Sequence[int], steps: Sequence[Steps], files: Files) -> None:
    """Fail if a part has only a folder such as images, which the other parts keep inside each class."""
    inside_classes = {name for each in (*steps, *files.unread) for name in each[1:-1]}
    folders = defaultdict(set)
    for run, each in zip(runs, steps, strict=True):
        folders[run].add(each[:-1])
    for run, (first, *others) in folders.items():
        if not others and len(first) == 1 and first[0] in inside_classes:
            raise FedSkewError(
                f"The part :{PARTS[run]} has no class folders: all its images lie in {first[0]!r}, so their "
                "labels must be in a file, which fedskew does not read. Sort them into a folder for each "
                f"class, or name the folder {first[0]!r} itself to read them without labels."
            )
    if len(classes := {each[0] for each in steps}) == 1 and len(steps[0]) == 2:
        files.notes.tell(f"Took the folder {listed(classes)}, which holds all images, for the only class.")


def _folder_columns(steps: Sequence[Steps], notes: Notes) -> dict[str, Array]:
    """The first folders are the classes, unless they hold folders of the same names: then those are."""
    first = np.array([step[0] for step in steps])
    if min(map(len, steps)) > 2 and len({step[1] for step in steps}) == 1:
        # As in amazon/images/cat, a folder that all have tells nothing.
        steps = [(step[0], *step[2:]) for step in steps]
    if min(map(len, steps)) < 3:
        return {"label": first}
    second = np.array([step[1] for step in steps])
    homes = Counter(inner for _, inner in {step[:2] for step in steps})
    shared = sum(count > 1 for count in homes.values())
    if len(homes) > 1 and (2 * shared >= len(homes) or len(set(first)) == 1):
        columns = {"label": second, "domain": first}
    else:
        columns = {"label": first, "subfolder": second}
    other = list(columns)[1]
    notes.tell(
        f"Took the folders {listed(np.unique(columns['label']), 4)} for the classes, and "
        f"{listed(np.unique(columns[other]), 4)} for the column {other!r}. {option('label', other)} "
        "overrules that."
    )
    return columns


# The endings that torchvision's ImageFolder takes.
FORMAT = Format("images", "image", r"\.(jpe?g|png|ppm|bmp|pgm|tiff?|webp)", -1, _read, parts_in_names=False)
