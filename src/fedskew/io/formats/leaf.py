"""LEAF's JSON: users, and each one's x and y."""

import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fedskew.core.arrays import Array, Cells
from fedskew.core.errors import FedSkewError
from fedskew.core.files import reading
from fedskew.core.text import listed
from fedskew.data.adapters.arrow import ArrowTable
from fedskew.data.arrow_types import is_tensor
from fedskew.data.cells import is_sparse, to_arrow
from fedskew.io.formats.base import (
    Content,
    ExportPlan,
    Files,
    Format,
    Writer,
    cannot_hold,
    prepare_x,
)
from fedskew.io.formats.json_blocks import are_lines
from fedskew.io.formats.json_lines import python_values
from fedskew.io.formats.parts import Steps, part_named
from fedskew.io.formats.text_blocks import BLOCK_BYTES

# LEAF's scripts leave each stage's copy of the rows beside train and test.
_WORK_FOLDERS = {"raw_data", "intermediate", "all_data", "sampled_data", "rem_user_data"}
_LEAF_KEY = b'"user_data"'


def is_leaf(path: Path) -> bool:
    """Whether a JSON file is in LEAF's layout. It is not parsed for the question."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        seen = file.read(BLOCK_BYTES)
        if seen[:100].lstrip().startswith(b"[") or are_lines(seen):
            return False
        while _LEAF_KEY not in seen and (more := file.read(BLOCK_BYTES)):
            seen = seen[-len(_LEAF_KEY) :] + more
    return _LEAF_KEY in seen


def _select(folder: Path, files: list[Steps]) -> list[Steps]:
    kept = [steps for steps in files if _WORK_FOLDERS.isdisjoint(steps[:-1])] or files
    # Below one data set's folder, files differ only by their part.
    homes = {tuple(step for step in steps[:-1] if not part_named(step)) for steps in kept}
    staged = any(part_named(step) or step in _WORK_FOLDERS for steps in kept for step in steps[:-1])
    if len(homes) > 1 and staged:
        raise FedSkewError(
            f"{folder} holds several LEAF data sets, or several stages of one: "
            f"{listed(sorted('/'.join(home) for home in homes))}. Choose one by its folder."
        )
    return kept


def _read(files: Files) -> Content:
    """All users of the files. A user who is in several, such as train and test, is one client."""
    users, lengths, xs, ys = [], [], [], []
    for path in files.paths:
        with reading(path, "LEAF data"):
            content = json.loads(files.text(path))
            entries = [content["user_data"][str(user)] for user in content["users"]]
            for user, entry in zip(content["users"], entries, strict=True):
                if len(entry["x"]) != len(entry["y"]):
                    raise ValueError(f"user {user!r} has {len(entry['x']):,} x, but {len(entry['y']):,} y")
                users.append(str(user))
                lengths.append(len(entry["y"]))
                xs += entry["x"]
                ys += entry["y"]
        counted = lengths[len(lengths) - len(entries) :]
        if content.get("num_samples", counted) != counted:
            files.notes.tell(
                f"The num_samples of {path.name} do not match its rows. As in LEAF, the rows count."
            )
    if not ys:
        raise FedSkewError(f"{files.paths[0]} has no rows.")
    with reading(files.paths[0], "LEAF data, with one type of y"):
        columns = _x_columns(xs) | {"label": pa.array(ys)}
    labelled = columns["label"].null_count < len(ys)
    table = (
        ArrowTable(pa.table(columns), label="label")
        if labelled
        else ArrowTable(pa.table(columns).drop_columns("label"))
    )
    return Content(table, lengths, users)


def _x_columns(xs: list[Any]) -> dict[str, Cells]:
    try:
        return {"x": pa.array(xs)}
    except pa.ArrowException:
        # Rows that mix text and numbers.
        cells = np.array(xs, object)
        if cells.ndim != 2:
            raise ValueError("its x differ in shape and in type") from None
        return {f"x{j}": to_arrow(column) for j, column in enumerate(cells.T)}


def _write(path: Path, client: str, tables: Iterable[Any], plan: ExportPlan) -> None:
    table = plan.whole(tables)
    labels = [None] * len(table) if plan.label is None else _values(table, plan.label, plan)
    entry: dict[str, Any] = {"y": labels, "x": _rows(table, plan)}
    if beside := {name: _values(table, name, plan) for name in plan.beside_x}:
        entry["columns"] = beside
    content = {"users": [client], "num_samples": [len(table)], "user_data": {client: entry}}
    path.write_text(json.dumps(content, default=str), "utf-8")


def _rows(table: Any, plan: ExportPlan) -> list[Any]:
    """x as flat rows, or as a LEAF source had it."""
    if plan.source_format == "leaf" and list(plan.in_x) == ["x"]:
        return _values(table, "x", plan)
    if plan.lone_array is not None:
        x = _dense(table, plan.lone_array, plan)
        return list(x.reshape(len(x), math.prod(x.shape[1:])).tolist())
    columns = [_values(table, name, plan) for name in plan.features]
    return list(zip(*columns, strict=True)) if columns else [()] * len(table)


def _dense(table: Any, name: str, plan: ExportPlan) -> Array:
    if is_sparse(array := plan.array(table[name], name, "LEAF")):
        raise cannot_hold("LEAF", name, "which is sparse")
    return np.asarray(array)


def _values(table: Any, name: str, plan: ExportPlan) -> list[Any]:
    """LEAF reads with Python's json, which knows Infinity."""
    if name in plan.arrays and not is_tensor(table[name].type):
        return list(_dense(table, name, plan).tolist())
    return python_values(table[name], name, "LEAF")


FORMAT = Format(
    "leaf",
    "LEAF",
    r"\.json",
    4,
    _read,
    Writer(_write, "{part}/{client}.json", prepare=prepare_x),
    is_leaf,
    _select,
    options=("encoding",),
)
