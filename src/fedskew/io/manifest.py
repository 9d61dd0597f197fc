"""The manifest of an export. It is written last, and marks the folder as complete."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from fedskew.core.errors import FedSkewError
from fedskew.core.version import __version__
from fedskew.io.writers import file_name
from fedskew.partitions.indices import read_json
from fedskew.partitions.partition import Partition

MANIFEST = "manifest.json"
MANIFEST_VERSION = 1


def build_manifest(part: Partition, form: str, label: str | None) -> dict[str, Any]:
    """What an export of this partition holds."""
    held = part._state.held
    tests = np.zeros(len(part), np.int64) if held is None else part.test.sizes
    clients = []
    for k, name in enumerate(part.names.tolist()):
        rows = {"train": int(part.sizes[k] - tests[k])} | ({} if held is None else {"test": int(tests[k])})
        files = {side: file_name(form, k, len(part), side) for side in rows}
        clients.append({"client": k, "name": name, "rows": rows, "files": files})
    return {
        "fedskew_export": MANIFEST_VERSION,
        "written_by": f"fedskew {__version__}",
        "format": form,
        "label": label,
        "classes": part.classes.tolist(),
        "fingerprint": part._state.target.fingerprint,
        "recipe": repr(part.recipe) if part.recipe else None,
        "left_out": part.left_out,
        "clients": clients,
    }


def write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    """Write the manifest."""
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1, default=str), "utf-8")


def read_manifest(folder: Path) -> dict[str, Any] | None:
    """The manifest, if the folder is an export."""
    content = read_json(folder / MANIFEST) if (folder / MANIFEST).is_file() else None
    if not isinstance(content, dict) or "fedskew_export" not in content:
        return None
    if content["fedskew_export"] != MANIFEST_VERSION:
        raise FedSkewError(f"{folder} was exported by a newer fedskew. Upgrade fedskew.")
    return content
