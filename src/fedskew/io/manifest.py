"""The manifest of an export. It is written last, and marks the folder as complete."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from fedskew.core.errors import FedSkewError
from fedskew.core.files import read_json, reading
from fedskew.core.version import __version__
from fedskew.data.schema import Schema
from fedskew.io.formats.registry import WRITERS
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
