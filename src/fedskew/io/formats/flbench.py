"""FL-bench's layout: row numbers in partition.pkl, with args.json and all_stats.json.

Also reads the label counts that FL-bench and PFLlib write beside their splits, which themselves are pickles.
"""

import json
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from fedskew.core.errors import FedSkewError
from fedskew.core.files import read_json, reading
from fedskew.core.text import option
from fedskew.data.data import Data
from fedskew.data.source import PARTS
from fedskew.io.formats.base import Writer, need_classes
from fedskew.io.formats.pfllib import CONFIG, COUNTS_KEY
from fedskew.splitting.state import State

STATS = "all_stats.json"


def _check(state: State, data: Data) -> None:
    if state.recipe is not None and state.recipe.shifts:
        raise FedSkewError(
            "FL-bench takes only row numbers and loads the rows itself, so the shifts would be lost. Split "
            f"without them, or use {option('format', 'pfllib')}."
        )
    need_classes(state, "FL-bench")
    if data.table.order is not None:
        raise FedSkewError(
            "This dataset has been shuffled or filtered, so FL-bench would find other rows under these "
            f"numbers. Split it in its own order, and filter with {option('keep')}."
        )
    if state.unseen is not None and state.unseen.all():
        raise FedSkewError(
            "All these clients are unseen, so FL-bench would train on none. Export the whole split."
        )
    if data.origin.parts not in ((), ("train",), ("train", "test")):
        raise FedSkewError(
            "FL-bench's row numbers address its training set followed by its test set, and this source "
            f"was read as {' and '.join(data.origin.parts)}. Read the training set, or both."
        )
    if data.origin.parts == ("train",):
        data.notes.warn(
            "FL-bench also splits the rows of the test set. To do so too, end the source in :all."
        )
    if "test" not in state.parts:
        data.notes.warn(f"FL-bench will have no rows to test on. Split with {option('test', 0.25)}.")
    if state.public is not None:
        data.notes.warn("FL-bench has no place for the public rows, so only the clients' are exported.")


def _files(state: State, data: Data) -> dict[str, bytes]:
    _check(state, data)
    everyone, parts = np.arange(state.clients), {name: state.only(name) for name in PARTS}
    unseen = np.zeros(state.clients, bool) if state.unseen is None else state.unseen
    seen = everyone[~unseen].tolist()
    # Plain lists, which any version of NumPy or none can unpickle.
    partition = {
        "separation": {
            "train": seen,
            "val": seen,
            "test": everyone[unseen].tolist() or seen,
            "total": state.clients,
        },
        "data_indices": [
            {name: parts[name].rows[k].tolist() for name in PARTS} for k in range(state.clients)
        ],
    }
    args = {
        "client_num": state.clients,
        **{
            f"{name}_ratio": round(parts[name].sizes.sum() / state.sizes.sum(), 3) for name in ("test", "val")
        },
        "seed": state.recipe.seed if state.recipe else None,
        "split": "sample",
        "super_class": False,
        "monitor_window_name_suffix": f"fedskew-{state.clients}clients",
    }
    labels = state.target.values.tolist()
    stats = {
        k: {"x": sum(rows for _, rows in pairs), "y": {str(labels[c]): rows for c, rows in pairs}}
        for k, pairs in enumerate(state.occupied.pairs())
    }
    return {
        "partition.pkl": pickle.dumps(partition, protocol=4),
        "args.json": json.dumps(args, indent=1).encode(),
        STATS: json.dumps(stats).encode(),
    }


WRITER = Writer(None, "", decodes=False, read_as="", side_files=_files)


def read_label_counts(path: Path) -> tuple[dict[int, dict[Any, int]], str] | None:
    """{client: {label: rows}} and whose file that is, if the path is such a file or its folder."""
    path = path.with_name(STATS) if path.name in ("partition.pkl", "args.json") else path
    for file in (path / CONFIG, path / STATS) if path.is_dir() else (path,):
        if not file.is_file() or file.suffix.lower() != ".json" or not _mentions_counts(file):
            continue
        content = read_json(file)
        with reading(file, "the label counts of PFLlib or FL-bench"):
            if COUNTS_KEY in content:
                return dict(enumerate(map(dict, content[COUNTS_KEY]))), f"PFLlib's {file.name}"
            _check_same_split(file, sum(map(str.isdecimal, content)))
            return {
                int(key): _of_client(each, file) for key, each in content.items() if key.isdecimal()
            }, f"FL-bench's {file.name}"
    return None


def _check_same_split(stats: Path, clients: int) -> None:
    """Someone may have copied another split's partition.pkl and args.json here."""
    args = stats.with_name("args.json")
    if args.is_file() and (said := read_json(args).get("client_num", clients)) != clients:
        raise FedSkewError(
            f"{stats} has {clients:,} clients, and {args} {said}. They are of different splits."
        )


def _mentions_counts(file: Path) -> bool:
    """Whether a file starts as one of these does. It may be large, and something else."""
    with file.open("rb") as stream:
        start = b"".join(stream.read(1000).split())
    return COUNTS_KEY.replace(" ", "").encode() in start or start.startswith(b'{"0":{"x":')


def _of_client(entry: dict[str, Any], file: Path) -> dict[Any, int]:
    counts = entry["y" if "y" in entry else "class space"]
    if sum(counts.values()) != entry["x"]:
        raise FedSkewError(
            f"In {file}, a client's labels do not add up to its rows. Load partition.pkl yourself if you "
            "trust it, and pass its data_indices to fs.Partition.from_indices."
        )
    return {int(label) if label.isdecimal() else label: rows for label, rows in counts.items()}
