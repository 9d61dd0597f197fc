"""The manifest of an export. It is written last, and marks the folder as complete."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fedskew.core.errors import FedSkewError, Notes
from fedskew.core.files import read_json, reading
from fedskew.core.text import listed, option
from fedskew.core.version import __version__
from fedskew.data.arguments import with_label, with_role
from fedskew.data.data import Data
from fedskew.data.schema import Schema
from fedskew.io.formats.base import Files, Format, Options
from fedskew.io.formats.parts import BY_PATH, wanted_parts
from fedskew.io.formats.registry import FORMATS, WRITERS
from fedskew.io.listing import list_folder
from fedskew.splitting.state import State

MANIFEST = "manifest.json"
MANIFEST_VERSION = 1


def read_manifest(folder: Path) -> dict[str, Any] | None:
    """The manifest, if the folder is an export."""
    content = read_json(folder / MANIFEST) if (folder / MANIFEST).is_file() else None
    if not isinstance(content, dict) or "fedskew_export" not in content:
        return None
    if content["fedskew_export"] != MANIFEST_VERSION:
        raise FedSkewError(f"{folder} was exported by a newer fedskew. Upgrade fedskew.")
    with reading(folder / MANIFEST, "a manifest"):
        files = list(map(Path, [*listed_files(content), *content.get("other_files", ())]))
        if content["format"] not in WRITERS or not all("name" in client for client in content["clients"]):
            raise ValueError("it lacks the format or a client's name")
        if (
            "label" not in content
            or not files
            or any(file.is_absolute() or ".." in file.parts for file in files)
        ):
            raise ValueError("it lacks the label, or does not list files inside its folder")
    return content


def listed_files(manifest: dict[str, Any]) -> list[str]:
    """The clients' files in order, and then the server's."""
    public = [manifest["public"]["file"]] if "public" in manifest else []
    return [*(file for client in manifest["clients"] for file in client["files"].values()), *public]


def build_manifest(state: State, form: str, schema: Schema) -> dict[str, Any]:
    """What an export of this split holds. Paths hold the clients' numbers, never their names."""
    sizes = {part: state.only(part).sizes.tolist() for part in state.parts}
    writer, clients, digits = WRITERS[form], [], len(str(state.clients - 1))
    for k, name in enumerate(state.client_names.tolist()):
        places = {"client": f"client_{k:0{digits}d}", "number": k}
        files = {part: writer.path.format(**places, part=part) for part in sizes if writer.write}
        clients.append(
            {"client": k, "name": name, "rows": {part: sizes[part][k] for part in sizes}, "files": files}
        )
    more: dict[str, Any] = {"round": state.round} if state.round else {}
    if state.unseen is not None:
        more["unseen"] = np.flatnonzero(state.unseen).tolist()
    if state.public is not None and writer.write:
        file = writer.path.format(client="server", number="server", part="public")
        more["public"] = {"rows": len(state.public), "file": file}
    return {
        "fedskew_export": MANIFEST_VERSION,
        "written_by": f"fedskew {__version__}",
        "format": form,
        "label": schema.label,
        "other_columns": [c.name for c in schema.columns if c.role not in (None, "feature", "label")],
        "classes": state.target.values.tolist(),
        "fingerprint": state.target.fingerprint,
        "recipe": repr(state.recipe) if state.recipe else None,
        "left_out": state.left_out,
        **more,
        "clients": clients,
    }


def write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    """Write the manifest."""
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1, default=str), "utf-8")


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
