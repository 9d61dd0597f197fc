"""The manifest of an export. It is written last, and marks the folder as complete."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from fedskew.core.arrays import group
from fedskew.core.completeness import MANIFEST
from fedskew.core.errors import FedSkewError
from fedskew.core.files import read_json, reading
from fedskew.core.locations import is_url, stamp
from fedskew.core.version import __version__
from fedskew.data.data import INVENTED, Data
from fedskew.io.formats.base import Writer
from fedskew.io.formats.npy import npy_content
from fedskew.io.formats.registry import WRITERS
from fedskew.splitting.state import State
from fedskew.splitting.subsets import subjects_of

MANIFEST_VERSION = 1
SUBJECTS = "subjects.npy"


def read_manifest(folder: Path) -> dict[str, Any] | None:
    """The manifest, if the folder is an export."""
    content = read_json(folder / MANIFEST) if stamp(folder / MANIFEST) is not None else None
    if not isinstance(content, dict) or "fedskew_export" not in content:
        return None
    if content["fedskew_export"] != MANIFEST_VERSION:
        raise FedSkewError(f"{folder} was exported by a newer fedskew. Upgrade fedskew.")
    with reading(folder / MANIFEST, "a manifest"):
        files = [*listed_files(content), *content.get("other_files", ())]
        if content["format"] not in WRITERS or not all("name" in client for client in content["clients"]):
            raise ValueError("it lacks the format or a client's name")
        if "label" not in content or not files or any(map(_leads_outside, files)):
            raise ValueError("it lacks the label, or does not list files inside its folder")
    return content


def _leads_outside(file: str) -> bool:
    return is_url(file) or Path(file).is_absolute() or ".." in Path(file).parts


def listed_files(manifest: dict[str, Any]) -> list[str]:
    """The clients' files in order, and then the server's."""
    public = [manifest["public"]["file"]] if "public" in manifest else []
    return [*(file for client in manifest["clients"] for file in client["files"].values()), *public]


def build_manifest(state: State, form: str, data: Data, other_files: list[str]) -> dict[str, Any]:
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
    if state.shifter.hides_labels and state.target.kind == "classes":
        more["unlabelled"] = True
    if state.target.kind == "numbers":
        more["unlabelled"] = False
    if other_files:
        more["other_files"] = other_files
    is_invented = data.origin.invented or any(note.text == INVENTED for note in state.notes)
    return {
        "fedskew_export": MANIFEST_VERSION,
        "written_by": f"fedskew {__version__}",
        **({"invented": INVENTED} if is_invented else {}),
        "format": form,
        **_columns(data, writer),
        "classes": state.target.values.tolist(),
        "fingerprint": state.target.fingerprint,
        "recipe": repr(state.recipe) if state.recipe else None,
        "left_out": state.left_out,
        **more,
        "clients": clients,
    }


def _columns(data: Data, writer: Writer) -> dict[str, Any]:
    """What is known of the columns, and the files may not tell. The schema of a text table costs little."""
    known = data.schema if writer.decodes or data.table.untyped else data.known
    roles = {name: data.table.declared(name).role for name in data.table.names if writer.write}
    roles |= {column.name: column.role for column in known.columns if column.role is not None}
    features = dict.fromkeys(name for name, role in roles.items() if role in (None, "feature"))
    return {
        "label": known.label,
        "other_columns": [name for name, role in roles.items() if role not in (None, "feature", "label")],
        "features": list(features),
        "kinds": {
            c.name: c.kind for c in known.columns if c.name in features and c.kind in ("category", "text")
        },
        "class_names": data.label and data.label.class_names,
        "unlabelled": data.label and data.label.unlabelled,
    }


def subjects_file(state: State, data: Data) -> dict[str, bytes]:
    """If the split kept subjects whole, each row's subject as a number, in the order of the files."""
    if (subjects := subjects_of(state, data)) is None:
        return {}
    rows = np.flatnonzero(state.owner >= 0)
    if state.part is not None:
        rows = rows[group(state.part[rows])]
    rows = rows[group(state.owner[rows])]
    return {SUBJECTS: npy_content(subjects[rows])}


def manifest_file(manifest: dict[str, Any]) -> dict[str, bytes]:
    """The manifest's name and content."""
    return {MANIFEST: json.dumps(manifest, indent=1, default=str).encode()}
