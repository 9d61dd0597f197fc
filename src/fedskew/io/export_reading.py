"""Read an export back, as its manifest describes it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fedskew.core.errors import FedSkewError, Notes
from fedskew.core.text import listed, option
from fedskew.data.arguments import with_label, with_role
from fedskew.data.data import Data
from fedskew.io.formats.base import Files, Format, Options
from fedskew.io.formats.parts import BY_PATH, wanted_parts
from fedskew.io.formats.registry import FORMATS, WRITERS
from fedskew.io.listing import list_folder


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
        raise FedSkewError(f"{folder} is an export of pickles, which fedskew never reads. Use its source.")
    entries = [(side, c, file) for c in manifest["clients"] for side, file in c["files"].items()]
    if part not in (None, "all", BY_PATH):
        wanted = wanted_parts(folder, {side for side, _, _ in entries}, part, notes)
        entries = [entry for entry in entries if entry[0] in wanted]
    entries = [entry for entry in entries if entry[1].get("rows", {}).get(entry[0]) != 0] or entries
    names = [client["name"] for _, client, _ in entries]
    if form == "images":
        inside = [list_folder(folder / file) for _, _, file in entries]
        lengths, steps = list(map(len, inside)), [each for some in inside for each in some]
        runs = np.repeat(np.arange(len(entries)), lengths).tolist()
        paths = [folder.joinpath(entries[run][2], *each) for run, each in zip(runs, steps, strict=True)]
        data = read(FORMATS["images"], Files(paths, steps, runs, ["train"], options, notes), ())
        data = replace(data, origin=replace(data.origin, clients=partial(np.repeat, names, lengths)))
        manifest = {**manifest, "other_columns": ()}
    else:
        paths, steps = [folder / file for _, _, file in entries], [Path(file).parts for _, _, file in entries]
        data = read(
            FORMATS[form or manifest["format"]],
            Files(paths, steps, [0] * len(entries), ["train"], options, notes),
            names,
        )
        lengths = [client.get("rows", {}).get(side, 0) for side, client, _ in entries]
    if sum(lengths) == data.rows:
        sides = partial(np.repeat, [side for side, _, _ in entries], lengths)
        unseen = [c["name"] for c in manifest["clients"] if c.get("client") in manifest.get("unseen", ())]
        data = replace(data, origin=replace(data.origin, part_of_rows=sides, unseen=unseen))
    data = data if data.known.label else with_label(data, manifest["label"])
    if others := [name for name in manifest.get("other_columns", ()) if data.table.lookup(name)]:
        notes.tell(f"Left out {listed(others)}, as when the data was split. {option('x')} overrules that.")
    return with_role(data, others, "ignored")
