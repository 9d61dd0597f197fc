"""From a source's name to its data."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields, replace
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from fedskew.core.completeness import MANIFEST, check_complete
from fedskew.core.errors import FedSkewError, Notes
from fedskew.core.locations import (
    PathLike,
    before_wildcards,
    common_folder,
    is_remote,
    location,
    matching,
    reaching,
)
from fedskew.core.text import listed, option
from fedskew.data.adapters.arrays import ArrayTable, labelled
from fedskew.data.arguments import with_label
from fedskew.data.data import Data, Origin
from fedskew.data.source import PARTS
from fedskew.data.table import Table
from fedskew.io import synthetic
from fedskew.io.downloads import REMOTES, fetch
from fedskew.io.export_reading import read_export
from fedskew.io.formats.base import Files, Format, Options
from fedskew.io.formats.libsvm import refuse_as_table
from fedskew.io.formats.parts import BY_PATH, Steps, files_by_part, split_off_part, wanted_parts
from fedskew.io.formats.registry import FORMATS, format_of, reader_named
from fedskew.io.listing import (
    OVERRULE,
    choose_format,
    how_to_state,
    known_formats,
    list_folder,
    named,
    warn_of_copies,
)
from fedskew.io.manifest import read_manifest


def open_source(
    source: PathLike, options: Options, part: str | None = None, format: str | None = None
) -> Data:
    """Open a file, a folder, a glob or a named data set. `part` is used unless the name ends in one."""
    with reaching(source):
        return _opened(source, options, part, None if format is None else reader_named(format))


def _opened(source: PathLike, options: Options, part: str | None, stated: Format | None) -> Data:
    name, asked = (str(source), None) if is_remote(source) else split_off_part(os.fspath(source))
    path, part, notes = location(source if is_remote(source) else name), asked or part, Notes()
    if path.is_dir():
        if (manifest := read_manifest(path)) is not None:
            return read_export(path, manifest, part, options, notes, _read)
        check_complete(path, files := list_folder(path))
        form, chosen = choose_format(path, files, stated, notes)
        _warn_of_exports_inside(path, files, chosen, notes)
        return _chosen(name, path, path, form, chosen, part, options, notes)
    root = None
    if path.exists():
        check_complete(path)
        paths = [path]
    elif name.lower() == "digits":
        from sklearn.datasets import load_digits

        wanted_parts(name, (), None if part == BY_PATH else part, notes)
        digits = load_digits()
        return _data(labelled(digits.images.astype(np.float32), digits.target), notes, Origin())
    elif (drawn := synthetic.named(name)) is not None:
        wanted_parts(name, (), None if part == BY_PATH else part, notes)
        notes.tell(synthetic.ALPHA_NOTE)
        table = ArrayTable(
            {"x": drawn.x, "label": drawn.y, "client": drawn.client}, features=["x"], label="label"
        )
        return _data(table, notes, Origin(clients=lambda: drawn.client))
    elif name.lower() in REMOTES:
        paths = fetch(name.lower())
    elif paths := matching(path):
        root = before_wildcards(path)
        check_complete(root, [file.parts[len(root.parts) :] for file in paths])
    elif is_remote(path):
        raise FedSkewError(f"There is no file or folder {name}, and no file matches it as a pattern.")
    else:
        raise FedSkewError(
            f"There is no file or folder {name}. The data sets known by name are "
            f"{listed(['digits', *REMOTES, 'synthetic'])}."
        )
    folder = common_folder(paths)
    files = [file.parts[len(folder.parts) :] for file in paths]
    # Only a table has columns to name, whatever its file is called.
    otherwise = FORMATS["text"] if options.names else None
    forms = {stated or format_of(folder, steps) or otherwise for steps in files}
    if len(forms) > 1 or (only := forms.pop()) is None:
        raise FedSkewError(
            f"fedskew cannot tell the format of {listed(map(str, paths), 3)} by the name. It reads one "
            f"format at a time, out of {known_formats()}. {how_to_state()} To read a text table with "
            f"another ending, name its columns with {option('names')}."
        )
    return _chosen(name, root or folder, folder, only, files, part, options, notes)


def _warn_of_exports_inside(
    folder: Path, files: Sequence[Steps], chosen: Sequence[Steps], notes: Notes
) -> None:
    """An export that was put into its source's folder would double the rows."""
    for home in (steps[:-1] for steps in files if steps[-1] == MANIFEST and len(steps) > 1):
        inside = sum(steps[: len(home)] == home for steps in chosen)
        if 0 < inside < len(chosen):
            with suppress(FedSkewError):
                if read_manifest(folder.joinpath(*home)) is not None:
                    notes.warn(
                        f"{folder} holds the export {'/'.join(home)}, whose rows count too. {OVERRULE}"
                    )
                    return


def _chosen(
    name: str,
    root: Path,
    folder: Path,
    form: Format,
    files: list[Steps],
    part: str | None,
    options: Options,
    notes: Notes,
) -> Data:
    """Of a source's files, read those of the wanted part."""
    if form.select is not None:
        kept = form.select(folder, files)
        if left := sorted(set(files) - set(kept)):
            notes.tell(f"Left out {named(left)} in {name}, as work files or copies. {OVERRULE}")
        files = kept
    by_part, inside = files_by_part(files, form.parts_in_names), ["train"]
    present, chosen = [key for key in by_part if key is not None], [(steps, steps) for steps in files]
    wanted: list[str] = []
    parts_inside = form.parts_inside if len(present) < 2 else None
    if parts_inside and (found_inside := parts_inside([folder.joinpath(*steps) for steps in files])):
        inside = wanted = wanted_parts(name, found_inside, None if part == BY_PATH else part, notes)
        present = list(found_inside)
    elif part != BY_PATH:
        wanted = wanted_parts(name, present, part, notes)
        chosen = [pair for key in wanted for pair in by_part[key]] if present else chosen
        if present and None in by_part:
            others = named(steps for steps, _ in by_part[None])
            notes.warn(f"Left out {others} in {name}, as in no part. {OVERRULE}")
    paths = [folder.joinpath(*steps) for steps, _ in chosen]
    runs = {steps: PARTS.index(key or "train") for key, pairs in by_part.items() for steps, _ in pairs}
    unread = [rest for key in present if wanted and key not in wanted for _, rest in by_part.get(key, ())]
    if form.name == "text" and not (options.names or options.skip_rows):
        refuse_as_table(paths, options.encoding)
    found = Files(
        paths,
        [rest for _, rest in chosen],
        [runs[steps] for steps, _ in chosen],
        inside,
        options,
        notes,
        root,
        unread,
    )
    data = _read(form, found, _clients(found.steps))
    data = replace(data, origin=replace(data.origin, parts=tuple(wanted))) if len(present) > 1 else data
    if data.origin.clients is not None and len(paths) > 1:
        notes.tell(f"Read {len(paths):,} {form.title} files as one table: {named(found.steps)}. {OVERRULE}")
        warn_of_copies(paths, data.origin.stamps, notes)
    return data


def _clients(files: Sequence[Steps]) -> list[str]:
    """A file's client is the first step of its path, after any key=value folders that all files share."""
    levels = (set(names) for names in zip(*(steps[:-1] for steps in files), strict=False))
    start = len(list(takewhile(lambda names: len(names) == 1 and "=" in min(names), levels)))
    return [
        steps[start] if len(steps) > start + 1 else Path(re.sub(r"\.(gz|bz2)$", "", steps[-1])).stem
        for steps in files
    ]


def _read(form: Format, files: Files, clients: Sequence[Any]) -> Data:
    origin = Origin.of(files.paths, form.name)
    for entry in fields(Options):
        if entry.name not in form.options and getattr(files.options, entry.name):
            files.notes.warn(f"{option(entry.name)} does not apply to {form.title} files, and was not used.")
    content = form.read(files)
    content.table.lengths = content.lengths
    names = content.clients
    if names is None and len(content.lengths) > 1:
        names = clients
    of_rows = None if names is None else partial(np.repeat, np.array(names), content.lengths)
    return _data(content.table, files.notes, replace(origin, clients=of_rows))


def _data(table: Table, notes: Notes, origin: Origin) -> Data:
    return with_label(Data(table, notes=notes, origin=origin), table.label)
