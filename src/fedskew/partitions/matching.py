"""Match data to a partition: the same roles for its columns, and the same rows in the same order."""

from dataclasses import replace
from typing import Any

from fedskew.core.errors import FedSkewError
from fedskew.core.text import listed
from fedskew.core.wording import either
from fedskew.data.arguments import open_data, open_pair, unwrapped
from fedskew.data.data import Data
from fedskew.data.schema import Schema
from fedskew.partitions.state import State

SHUFFLED = (
    "The split was made from a shuffled or filtered Hugging Face dataset, and needs the rows in that order. "
    "FederatedDataset gives them with its usual shuffle and seed, as fds.load_split(name)."
)


def as_split(state: State, data: Data) -> Data:
    """The data with the schema that the partition remembers. A label that the caller names wins."""
    table = data.table
    if not table.named:
        return data
    label = data.known.label or (state.schema.label and table.find(state.schema.label))
    saved_names, columns = state.schema.by_name, dict(data.known.by_name)
    overruled = []
    for saved in state.schema.columns:
        name = table.lookup(saved.name) or saved.name
        name = saved.name if name in saved_names else name
        role = "ignored" if saved.role == "label" and name != label else saved.role
        said = columns.pop(name, saved)
        if saved.role == "feature" and saved.shifted and (said.role == "ignored" or said.shifted is False):
            overruled.append(name)
        columns[name] = replace(saved, name=name, role=role or said.role, kind=saved.kind or said.kind)
    if overruled and state.shifter.changes_x:
        data.notes.warn(
            f"The split took {listed(overruled)} for features, so its shifts may still change them. To spare "
            "them, say so when you make the split."
        )
    known = Schema(tuple(columns.values()), state.schema.version_1)
    return replace(data, known=known.saying([label] if label else [], role="label"))


def matched(state: State, x: Any, y: Any = None) -> Data:
    """The data, once it is known to be what the partition was made from."""
    whole = y is None and (state.target.kind != "none" or unwrapped(x) is not None)
    data = as_split(state, open_data(x) if whole else open_pair(x, y))
    if (problem := _mismatch(state, data)) is not None:
        reordered = state.order is not None and state.order != data.table.order
        # What was guessed about the files, such as which part to read, may be the cause.
        raise FedSkewError(" ".join([problem, *([SHUFFLED] if reordered else data.notes)]))
    return data


def _mismatch(state: State, data: Data) -> str | None:
    target, advice = state.target, "Pass the same data in the same order, or make a new split."
    if data.rows != len(state.owner):
        other = either(" For a separate test set use part.like(labels).", "")
        return f"The split was made from {len(state.owner):,} rows, but this data has {data.rows:,}.{other}"
    if target.fingerprint is not None:
        if (labels := data.labels()) is None:
            how = either("y, or the label column's name", "name their column with --label")
            return f"The split was made from labels, so pass them too: {how}."
        # A split of a dataset's `targets` also fits the dataset, whatever its items make of them.
        if not target.fits(labels) and (
            (stored := data.table.stored_labels()) is None or not target.fits(stored)
        ):
            return (
                "These are not the labels that the split was made from, or not in the same order: their "
                f"fingerprint differs. {advice}"
            )
    for name, mark in state.fingerprints.items():
        if (
            (found := data.table.lookup(name))
            and found in data.table.own_names
            and data.fingerprint(found) != mark
        ):
            return (
                f"Column {name!r} decided the split, and now has other values or another order: its "
                f"fingerprint differs. {advice}"
            )
    return None
