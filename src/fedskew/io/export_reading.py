"""Read an export back, as its manifest describes it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from fedskew.core.arrays import Array
from fedskew.core.completeness import MANIFEST
from fedskew.core.errors import FedSkewError, Notes
from fedskew.core.files import reading
from fedskew.core.locations import for_each, on_disk
from fedskew.core.text import listed, option, plural
from fedskew.data.arguments import open_data, with_label, with_role
from fedskew.data.columns import as_numpy
from fedskew.data.data import INVENTED, Data, Origin
from fedskew.io.formats.base import Content, Files, Format, Options
from fedskew.io.formats.parts import BY_PATH, wanted_parts
from fedskew.io.formats.registry import FORMATS, WRITERS
from fedskew.io.listing import list_folder
from fedskew.io.manifest import SUBJECTS


@dataclass(frozen=True)
class _Entry:
    """One part of one client. `start` is the number of rows in the entries before it."""

    client: Any
    part: str
    file: str
    start: int
    rows: int


def read_export(
    folder: Path,
    manifest: Mapping[str, Any],
    part: str | None,
    options: Options,
    notes: Notes,
    read: Callable[[Format, Files, Sequence[Any]], Data],
) -> Data:
    """An export's manifest lists its files. All parts count unless one is asked for."""
    if (form := WRITERS[manifest["format"]].read_as) == "":
        raise FedSkewError(
            f"{folder} is an export of pickles or row numbers, which fedskew never reads as data. "
            "Use its source."
        )
    entries = _entries(folder, manifest)
    if part not in (None, "all", BY_PATH):
        wanted = wanted_parts(folder, {entry.part for entry in entries}, part, notes)
        entries = [entry for entry in entries if entry.part in wanted]
    entries = [entry for entry in entries if entry.rows] or entries
    names, lengths = [entry.client for entry in entries], [entry.rows for entry in entries]
    present = for_each(lambda entry: (folder / entry.file).exists(), entries, folder)
    if missing := [entry.file for entry, there in zip(entries, present, strict=True) if not there]:
        raise FedSkewError(f"{folder} lacks {listed(missing, 3)}, which its manifest lists. Export it again.")
    if form == "images":
        files = _image_files(folder, entries, options, notes)
        data = read(FORMATS["images"], files, ())
        data = replace(data, origin=replace(data.origin, clients=partial(np.repeat, names, lengths)))
    else:
        paths, steps = [folder / entry.file for entry in entries], [Path(e.file).parts for e in entries]
        files = Files(paths, steps, [0] * len(entries), ["train"], options, notes)
        data = read(_counting(FORMATS[form or manifest["format"]], folder, entries), files, names)
        with reading(folder / MANIFEST, "a manifest"):
            data = _as_split(data, manifest)
    origin = replace(
        data.origin,
        stamps={**data.origin.stamps, **Origin.of([folder / MANIFEST]).stamps},
        part_of_rows=partial(np.repeat, [entry.part for entry in entries], lengths),
        unseen=[c["name"] for c in manifest["clients"] if c.get("client") in manifest.get("unseen", ())],
        recipe=manifest.get("recipe"),
        invented="invented" in manifest,
    )
    if origin.invented:
        notes.tell(INVENTED)
    if SUBJECTS in manifest.get("other_files", ()):
        images = files if form == "images" else None
        origin = replace(origin, subjects=partial(_subjects, folder / SUBJECTS, entries, images))
    return replace(data, origin=origin)


def _entries(folder: Path, manifest: Mapping[str, Any]) -> list[_Entry]:
    entries, start = [], 0
    with reading(folder / MANIFEST, "a manifest with the rows of each file"):
        for client in manifest["clients"]:
            for part, file in client["files"].items():
                entries.append(_Entry(client["name"], part, file, start, int(client["rows"][part])))
                start += entries[-1].rows
    return entries


def _check_rows(folder: Path, entries: Sequence[_Entry], lengths: Sequence[int]) -> None:
    if len(lengths) != len(entries):
        raise FedSkewError(f"The files of {folder} hold other clients than its manifest lists.")
    for entry, length in zip(entries, lengths, strict=True):
        if length != entry.rows:
            raise FedSkewError(
                f"{folder / entry.file} has {plural(int(length), 'row')}, but the manifest lists "
                f"{entry.rows:,}. If it was cut short, export it again. To read files that you have changed, "
                f"give a quoted pattern for them."
            )


def _counting(form: Format, folder: Path, entries: Sequence[_Entry]) -> Format:
    """The format, with a reader that holds each file to the manifest's count."""

    def read(files: Files) -> Content:
        content = form.read(files)
        _check_rows(folder, entries, content.lengths)
        return content

    return replace(form, read=read)


def _image_files(folder: Path, entries: Sequence[_Entry], options: Options, notes: Notes) -> Files:
    inside = [[steps for steps in list_folder(folder / entry.file) if len(steps) > 1] for entry in entries]
    _check_rows(folder, entries, list(map(len, inside)))
    steps = [each for some in inside for each in some]
    runs = [run for run, some in enumerate(inside) for _ in some]
    paths = [folder.joinpath(entries[run].file, *each) for run, each in zip(runs, steps, strict=True)]
    return Files(paths, steps, runs, ["train"], options, notes)


def _subjects(path: Path, entries: Sequence[_Entry], images: Files | None) -> Array:
    """Each row's subject. Images are read class by class, and their names tell the order of their rows."""
    with reading(path, "the subjects of an export"):
        stored = np.load(on_disk(path), allow_pickle=False)
        subjects = stored[np.concatenate([entry.start + np.arange(entry.rows) for entry in entries])]
    if images is not None:
        by_row = np.lexsort(([steps[-1] for steps in images.steps], images.runs))
        subjects = subjects[np.argsort(by_row)]
    return np.asarray(subjects)


def _as_split(data: Data, manifest: Mapping[str, Any]) -> Data:
    """The data with what the split knew of its columns. Earlier manifests have fewer keys."""
    if data.known.label is None:
        data = _with_label(data, manifest)
    # LEAF's rows have no names.
    known, names = data.known, set() if manifest["format"] == "leaf" else set(data.table.names)
    if known.label is not None:
        class_names = tuple(manifest.get("class_names") or ()) or None
        known = known.saying([known.label], class_names=class_names, unlabelled=manifest.get("unlabelled"))
    for kind in ("category", "text"):
        alike = [name for name, said in manifest.get("kinds", {}).items() if said == kind and name in names]
        known = known.saying(alike, kind=kind, shifted=False)
    data = replace(data, known=known)
    if manifest["format"] in ("npz", "leaf") and "features" in manifest:
        # Their x holds only features, under names of its own.
        return data
    if others := [name for name in manifest.get("other_columns", ()) if data.table.lookup(name)]:
        data.notes.tell(
            f"Left out {listed(others)}, as when the data was split. {option('x')} overrules that."
        )
    return with_role(data, others, "ignored")


def _with_label(data: Data, manifest: Mapping[str, Any]) -> Data:
    """A CSV file has a column for each place of a label such as a one-hot row."""
    label = manifest["label"]
    names = set(data.table.names) - {*manifest.get("features", ()), *manifest.get("other_columns", ())}
    spread = list(takewhile(names.__contains__, (f"{label}{place}" for place in count())))
    if label is None or label in names or not spread:
        return with_label(data, label)
    labels = np.column_stack([as_numpy(data.values(name, "label")) for name in spread])
    return open_data({label: labels}, label, with_role(data, spread, "ignored"))
