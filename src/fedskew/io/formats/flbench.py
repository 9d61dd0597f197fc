"""FL-bench's layout: row numbers in partition.pkl, with args.json and all_stats.json."""

import json
import pickle

import numpy as np

from fedskew.core.errors import FedSkewError
from fedskew.core.text import option
from fedskew.data.data import Data
from fedskew.data.source import PARTS
from fedskew.io.formats.base import Layout, Writer, need_classes
from fedskew.splitting.state import State

STATS = "all_stats.json"


def _prepare(state: State, data: Data, layout: Layout) -> Layout:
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
    return layout


def _files(state: State) -> dict[str, bytes]:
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


WRITER = Writer(None, "", decodes=False, as_stored=True, read_as="", prepare=_prepare, side_files=_files)
