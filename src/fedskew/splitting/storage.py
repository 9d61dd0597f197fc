"""The saved file. docs/file-format.md describes it."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from fedskew.core.arrays import Array
from fedskew.core.checks import check_size
from fedskew.core.encode import Coded
from fedskew.core.errors import FedSkewError, Note
from fedskew.core.files import reading
from fedskew.core.locations import on_disk
from fedskew.core.text import listed
from fedskew.core.version import __version__
from fedskew.data.schema import Schema
from fedskew.data.source import PARTS
from fedskew.splitting.recipe import RECIPE_VERSION, Recipe, upgraded
from fedskew.splitting.state import Provenance, State
from fedskew.splitting.target import Target
from fedskew.splitting.values import (
    Value,
    added_fields,
    from_plain,
    inner_values,
    saved_arguments,
    subclasses,
    to_plain,
)

FORMAT_VERSION = 2
# Columns that a split keeps as their distinct values and each row's code.
_CODED = ("strata", "groups", "ids")


def write_split(state: State, path: Path) -> None:
    """Write a partition as arrays that NumPy opens without pickle."""
    target = state.target
    arrays: dict[str, Any] = {
        "format_version": np.array(FORMAT_VERSION),
        "owner": state.owner.astype(np.min_scalar_type(-state.clients)),
        "label_codes": target.coded.codes,
        "classes": target.coded.values,
        "part": state.part,
        "test": state.part == state.parts.index("test") if "test" in state.parts else None,
        "subjects": state.subjects,
        "client_groups": state.client_groups,
        "client_names": state.names,
        "bin_edges": target.edges,
        "public": state.public,
        "unseen": state.unseen,
        "client_numbers": state.numbers,
    }

    for name in _CODED:
        if (coded := getattr(state, name)) is not None:
            arrays |= {name: coded.values, f"{name}_codes": coded.codes}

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
        "unlabelled": target.unlabelled,
        "parts": state.parts,
        "label": state.schema.label,
        "other_columns": sorted(c.name for c in state.schema.columns if c.role not in (None, "feature")),
        "schema": state.schema.to_plain(),
        "column_fingerprints": dict(state.fingerprints),
        "feature_marks": dict(state.feature_marks),
        "order": state.shuffle_mark,
        "needs": _needs(state),
        "taken_as": state.taken_as,
        "round": state.round,
        "made_by": f"fedskew {state.provenance.version}",
        "derived": state.provenance.derived,
        "fold": state.provenance.fold,
        "recipe_version": RECIPE_VERSION,
        "recipe": to_plain(state.recipe, store),
        "truth": {name: {key: store(a) for key, a in drawn.items()} for name, drawn in state.truth.items()},
        "shift_seed": state.shift_seed,
        "notes": [note.text for note in state.notes],
        "typed_notes": [asdict(note) | {"warning": bool(note.warning)} for note in state.notes],
    }
    arrays["meta"] = np.array(json.dumps(meta))
    # Labels that NumPy holds only as objects are kept as their text.
    stored = {name: a.astype(str) if a.dtype == object else a for name, a in arrays.items() if a is not None}
    with path.open("wb") as file:
        np.savez(file, **stored)


def _needs(state: State) -> list[str]:
    """What an earlier release would not know, or would get wrong."""
    values = inner_values(state.recipe)
    used = {name for each in values for name in added_fields(each) if name in saved_arguments(each)}
    if state.numbers is not None:
        used.add("select")
    if state.provenance.fold is not None:
        used.add("folds")
    return sorted(used)


def read_split(path: Path) -> State:
    """Read a saved partition, and check that it is whole."""
    file = on_disk(path)
    if not zipfile.is_zipfile(file):
        raise FedSkewError(f"{path} is not a saved split, or it is cut short.")
    with reading(path, "a split, since it is damaged"), np.load(file, allow_pickle=False) as saved:
        if "format_version" not in saved:
            raise FedSkewError(f"{path} holds arrays, but no saved split. Make one with `fedskew split`.")
        if (version := int(saved["format_version"])) > FORMAT_VERSION:
            raise FedSkewError(
                f"{path} has format version {version}, and this fedskew reads up to {FORMAT_VERSION}. "
                "Upgrade fedskew."
            )
        arrays, meta = dict(saved), json.loads(str(saved["meta"]))
        if version == 1:
            _upgrade(arrays, meta)
        if "made_by" not in meta:
            _add_records(arrays, meta)
        known = {*PARTS, "select", "folds"} | {
            name for cls in subclasses(Value) for name in added_fields(cls)
        }
        if unknown := [name for name in (*meta["needs"], *meta["parts"]) if name not in known]:
            raise FedSkewError(f"{path} uses {listed(unknown)}, which this fedskew lacks. Upgrade fedskew.")
        return _state(arrays, meta)


def _upgrade(arrays: dict[str, Array], meta: dict[str, Any]) -> None:
    """Bring version 1 to version 2, in place. It knew only the label and the columns that are no features."""
    schema = Schema(version_1=True).saying(meta["other_columns"], role="ignored")
    schema = schema.saying([] if meta["label"] is None else [meta["label"]], role="label")
    meta |= {"schema": schema.to_plain(), "unlabelled": False, "column_fingerprints": {}, "order": None}
    meta |= {"parts": ["train", "test"], "needs": [], "feature_marks": {}}
    if "test" in arrays:
        arrays["part"] = arrays["test"].astype(np.uint8)


# Releases 0.1 and 0.2 kept notes only as text. These are the starts of those that a description draws on.
_OLD_NOTES = {
    "Lifted": ("min_size", "clients below the minimum were filled up with rows from the larger ones"),
    "The sizes could not": ("sizes", "the scheme did not allow those sizes exactly"),
    "Drew from": ("scheme", "the draws came from a Pólya urn, and were cut to the classes' totals"),
    "Some subjects have": ("subject", "subjects with several labels brought clients more classes than that"),
    "`within` changed": ("within", "that draw of subclasses moved no row"),
    "Kept each of": ("subject", "{all}"),
    "LongTail(": ("keep", "{all}"),
    "With whole subjects, the": ("test", "{all}"),
    "The test part is empty": ("test", "{clause}"),
    "The val part is empty": ("val", "{clause}"),
    "Synthetic(alpha=": ("data", "the data is {sentence} (Li et al., 2020)"),
}


def _old_note(text: str) -> Note:
    for start, (about, methods) in _OLD_NOTES.items():
        if text.startswith(start):
            sentence, clause = text.partition(". ")[0], text.partition(", ")[0]
            return Note(text, about, methods.format(all=text.rstrip("."), sentence=sentence, clause=clause))
    return Note(text)


def _add_records(arrays: dict[str, Array], meta: dict[str, Any]) -> None:
    """Work out, in place, what releases 0.1 and 0.2 did not record."""
    if "derived" not in meta:
        is_part = bool(meta["recipe"] and meta["recipe"]["with"]["test"]) and "part" not in arrays
        meta["derived"] = is_part or any(note.startswith("Spread like") for note in meta["notes"])
    if "group" in (nested := meta["truth"].get("nested", {})):
        arrays["client_groups"] = arrays[nested["group"]["entry"]]
    typed_notes = [asdict(_old_note(text)) for text in meta["notes"]]
    meta |= {"made_by": meta["written_by"], "recipe_version": 1, "typed_notes": typed_notes}


def _state(arrays: Mapping[str, Array], meta: Mapping[str, Any]) -> State:
    owner, clients, part = arrays["owner"], meta["clients"], arrays.get("part")
    labels = Coded(arrays["classes"], arrays["label_codes"])
    strata, groups, ids = (Coded(arrays[n], arrays[f"{n}_codes"]) if n in arrays else None for n in _CODED)
    check_size(len(owner), clients)
    if owner.dtype.kind != "i" or owner.ndim != 1 or owner.min() < -1 or owner.max() >= clients:
        raise ValueError("it names a client that it does not have")
    for coded in (
        labels,
        strata,
        groups,
        ids,
        None if part is None else Coded(np.array(meta["parts"]), part),
    ):
        if coded and (coded.codes.dtype.kind != "u" or coded.codes.shape != owner.shape):
            raise ValueError("its arrays differ in length or have the wrong types")
        if coded and coded.codes.max() >= len(coded.values):
            raise ValueError("it names a class or a part that it does not have")
    public, unseen, numbers = map(arrays.get, ("public", "unseen", "client_numbers"))
    subjects, client_groups = arrays.get("subjects"), arrays.get("client_groups")
    if subjects is not None and (subjects.dtype.kind != "u" or subjects.shape != owner.shape):
        raise ValueError("its arrays differ in length or have the wrong types")
    if any(each is not None and each.shape != (clients,) for each in (unseen, numbers, client_groups)):
        raise ValueError("its arrays differ in length or have the wrong types")
    if public is not None and (owner[public] >= 0).any():
        raise ValueError("it gives a public row to a client")
    recipe = from_plain(meta["recipe"], arrays.__getitem__)
    if not isinstance(recipe, Recipe | None):
        raise ValueError("its recipe is none")
    names, edges = from_plain(meta["class_names"]), arrays.get("bin_edges")
    fold = meta.get("fold")
    return State(
        owner=owner.astype(np.int32),
        clients=clients,
        target=Target(meta["target"], labels, meta["fingerprint"], names, edges, meta["unlabelled"]),
        recipe=recipe and upgraded(recipe, meta["recipe_version"]),
        part=part,
        parts=("train",) if part is None else tuple(meta["parts"]),
        taken_as=meta.get("taken_as", "train"),
        public=public,
        unseen=unseen,
        numbers=numbers,
        provenance=Provenance(
            meta["made_by"].removeprefix("fedskew "), meta["derived"], fold and (int(fold[0]), int(fold[1]))
        ),
        round=int(meta.get("round", 0)),
        names=arrays.get("client_names"),
        truth={
            name: {key: arrays[a["entry"]] for key, a in drawn.items()}
            for name, drawn in meta["truth"].items()
        },
        schema=Schema.from_plain(meta["schema"]),
        fingerprints=dict(meta["column_fingerprints"]),
        feature_marks=dict(meta["feature_marks"]),
        shuffle_mark=meta["order"],
        strata=strata,
        groups=groups,
        client_groups=client_groups,
        ids=ids,
        subjects=subjects,
        shift_seed=meta["shift_seed"],
        notes=tuple(Note(**note) for note in meta["typed_notes"]),
    )
