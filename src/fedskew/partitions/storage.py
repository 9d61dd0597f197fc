"""The saved file. docs/file-format.md describes it."""

import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fedskew.core.encode import Coded
from fedskew.core.errors import FedSkewError
from fedskew.core.limits import check_size
from fedskew.core.types import Array
from fedskew.core.values import from_plain, to_plain
from fedskew.core.version import __version__
from fedskew.partitions.recipe import Recipe
from fedskew.partitions.state import State
from fedskew.partitions.target import Target

FORMAT_VERSION = 1


def write_npz(state: State, path: Path) -> None:
    """Write a partition as arrays that NumPy opens without pickle."""
    target = state.target
    arrays: dict[str, Any] = {
        "format_version": np.array(FORMAT_VERSION),
        "owner": state.owner.astype(np.min_scalar_type(-state.clients)),
        "label_codes": target.coded.codes,
        "classes": target.coded.values,
        "test": state.held,
        "client_names": state.names,
        "bin_edges": target.edges,
    }

    def store(array: Array) -> dict[str, str]:
        name = f"array_{len(arrays)}"
        arrays[name] = array
        return {"entry": name}

    meta = {
        "written_by": f"fedskew {__version__}",
        "clients": state.clients,
        "target": target.kind,
        "fingerprint": target.fingerprint,
        "class_names": target.names,
        "label": state.label,
        "other_columns": state.apart,
        "recipe": to_plain(state.recipe, store),
        "truth": {name: {key: store(a) for key, a in drawn.items()} for name, drawn in state.truth.items()},
        "shift_seed": state.shift_seed,
        "notes": state.notes,
    }
    arrays["meta"] = np.array(json.dumps(meta))
    # Labels that NumPy holds only as objects are kept as their text.
    plain = {name: a.astype(str) if a.dtype == object else a for name, a in arrays.items() if a is not None}
    with path.open("wb") as file:
        np.savez(file, **plain)


def read_npz(path: Path) -> State:
    """Read a saved partition, and check that it is whole."""
    try:
        with path.open("rb") as file:
            if not zipfile.is_zipfile(file):
                raise FedSkewError(f"{path} is not a saved split, or it is cut short.")
            file.seek(0)
            with np.load(file, allow_pickle=False) as arrays:
                if "format_version" not in arrays:
                    raise FedSkewError(
                        f"{path} holds arrays, but no saved split. Make one with `fedskew split`."
                    )
                if (version := int(arrays["format_version"])) > FORMAT_VERSION:
                    raise FedSkewError(
                        f"{path} has format version {version}, and this fedskew reads up to "
                        f"{FORMAT_VERSION}. Upgrade fedskew."
                    )
                return _state(arrays)
    except FedSkewError:
        raise
    except (
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        EOFError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise FedSkewError(f"{path} is damaged: {error}") from None


def _state(arrays: Mapping[str, Array]) -> State:
    meta = json.loads(str(arrays["meta"]))
    owner, codes, classes, held = (
        arrays["owner"],
        arrays["label_codes"],
        arrays["classes"],
        arrays.get("test"),
    )
    clients = meta["clients"]
    check_size(len(owner), clients, len(classes))
    if (owner.dtype.kind, codes.dtype.kind) != ("i", "u") or owner.ndim != 1:
        raise ValueError("its arrays have the wrong types")
    if codes.shape != owner.shape or (held is not None and held.shape != owner.shape):
        raise ValueError("its arrays differ in length")
    if owner.min() < -1 or owner.max() >= clients or codes.max() >= len(classes):
        raise ValueError("it names a client or a class that it does not have")
    recipe = from_plain(meta["recipe"], arrays.__getitem__)
    if not isinstance(recipe, Recipe | None):
        raise ValueError("its recipe is none")
    names = from_plain(meta["class_names"])
    return State(
        owner=owner.astype(np.int32),
        clients=clients,
        target=Target(
            meta["target"], Coded(classes, codes), meta["fingerprint"], names, arrays.get("bin_edges")
        ),
        recipe=recipe,
        held=held,
        names=arrays.get("client_names"),
        truth={
            name: {key: arrays[a["entry"]] for key, a in drawn.items()}
            for name, drawn in meta["truth"].items()
        },
        label=meta["label"],
        apart=tuple(meta["other_columns"]),
        shift_seed=meta["shift_seed"],
        notes=tuple(meta["notes"]),
    )
