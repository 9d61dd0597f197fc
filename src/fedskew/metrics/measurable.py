"""What can be measured and plotted: a split, a table of counts, or clients that a user already holds."""

from collections.abc import Callable, Mapping
from functools import cache
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from fedskew.core.errors import FedSkewError, Notes, warn
from fedskew.data.arguments import open_data
from fedskew.data.chained import by_client, chained, holds_clients, joined_labels, open_clients
from fedskew.splitting.binding import Binding
from fedskew.splitting.outside import state_from_counts
from fedskew.splitting.state import State
from fedskew.splitting.target import no_target, read_target
from fedskew.splitting.views import Federation, Partition, binding_of, state_of


class Measurable(NamedTuple):
    """A split, and what gives its features if it has any."""

    state: State
    binding: Callable[[], Binding] | None = None


def measurable(given: Any, label: str | None = None) -> Measurable:
    """Sort out what a user has passed. `label` names the label column of clients that are tables."""
    if label is not None and not holds_clients(given):
        raise FedSkewError(
            "label names a column of clients that come as a list of tables. For one table, measure "
            "fs.partition(table, fs.Natural(column), label=label). For a split, over= scores another column."
        )
    if isinstance(given, Federation):
        return Measurable(state_of(given), lambda: binding_of(given))
    if isinstance(given, Partition):
        return Measurable(state_of(given))
    if isinstance(given, str | PathLike):
        raise FedSkewError(f"For a saved split, pass fs.load(path). For a folder, run: fedskew show {given}")
    if not isinstance(given, Mapping | list | tuple):
        return Measurable(state_from_counts(given))
    # What pandas' value_counts gives has that name.
    entries = {k: dict(e) if getattr(e, "name", "") == "count" else e for k, e in by_client(given).items()}
    if all(isinstance(each, Mapping) and all(map(np.isscalar, each.values())) for each in entries.values()):
        return Measurable(state_from_counts(entries))
    if not (whole := holds_clients(entries)):
        _check_labels(list(entries.values()))
    sets, clients = open_clients(entries, label)
    if all(data.label is None for data in sets):
        warn("These clients have no labels. Give each as a pair (x, y), or name their column in measure.")
        target = no_target(len(clients.codes))
    else:
        target = read_target(open_data(joined_labels(sets, clients.values)), Notes())
    numbered = np.array_equal(clients.values, np.arange(len(sets)))
    state = State(clients.codes, len(sets), target, names=None if numbered else clients.values)
    if not whole or not all(set(data.table.names) - {data.known.label} for data in sets):
        return Measurable(state)
    return Measurable(state, cache(lambda: Binding(state, chained(sets, clients.values, "measure"))))


def _check_labels(entries: list[Any]) -> None:
    """Refuse whole numbers that could as well be each client's counts or row numbers."""
    if any(np.isscalar(each) for each in entries):
        raise FedSkewError("Pass a partition, a table of counts, or a list with an entry for each client.")
    arrays = [np.asarray(list(each) if isinstance(each, set) else each) for each in entries]
    if any(a.ndim != 1 or a.dtype.kind not in "iuf" or (a % 1 != 0).any() or (a < 0).any() for a in arrays):
        return
    every, length = np.concatenate(arrays), max(map(len, arrays))
    # Labels seldom pass a client's number of rows, and counts mostly pass the number of classes.
    plain, alike = isinstance(entries[0], list | tuple), all(len(a) == length for a in arrays)
    rows = len(np.unique(every)) == len(every) > 20 or isinstance(entries[0], set)
    if rows or (alike and plain) or every.max(initial=0) >= length:
        raise FedSkewError(
            "These numbers may be each client's labels, its counts or its row numbers. Pass counts as one "
            "NumPy array of clients x classes, labels as [collections.Counter(labels), ...], and row numbers "
            "as fs.Partition.from_indices(rows, labels)."
        )
