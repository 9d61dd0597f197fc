"""What can be measured and plotted: a split, a table of counts, or clients that a user already holds."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fedskew.core.errors import FedSkewError
from fedskew.core.notes import Notes
from fedskew.data.arguments import open_data
from fedskew.data.chained import chained, joined_labels
from fedskew.data.per_client import by_client, holds_clients, open_clients
from fedskew.federation.binding import Binding
from fedskew.federation.views import Federation, Partition, binding_of, state_of
from fedskew.partitions.from_counts import state_from_counts
from fedskew.partitions.state import State
from fedskew.partitions.target import no_target, read_target


class Measurable(NamedTuple):
    """A split, and what gives its features if it has any."""

    state: State
    binding: Callable[[], Binding] | None = None


def measurable(given: Any, label: str | None = None) -> Measurable:
    """Sort out what a user has passed. `label` names the label column of clients that are tables."""
    if isinstance(given, Federation):
        return Measurable(state_of(given), lambda: binding_of(given))
    if isinstance(given, Partition):
        return Measurable(state_of(given))
    if not isinstance(given, Mapping | list | tuple):
        return Measurable(state_from_counts(given))
    entries = by_client(given)
    if all(isinstance(each, Mapping) and all(map(np.isscalar, each.values())) for each in entries.values()):
        return Measurable(state_from_counts(entries))
    if not (whole := holds_clients(entries)) and _are_counts(given, list(entries.values())):
        return Measurable(state_from_counts(given))
    sets, clients = open_clients(entries, label)
    if all(data.label is None for data in sets):
        target = no_target(len(clients.codes))
    else:
        target = read_target(open_data(joined_labels(sets, clients.values)), Notes())
    numbered = np.array_equal(clients.values, np.arange(len(sets)))
    state = State(clients.codes, len(sets), target, names=None if numbered else clients.values)
    if not whole or not all(set(data.table.names) - {data.known.label} for data in sets):
        return Measurable(state)
    return Measurable(state, cache(lambda: Binding(state, chained(sets, clients.values, "measure"))))


def _are_counts(given: Any, entries: list[Any]) -> bool:
    """Lists of whole numbers may be counts, labels or row numbers. A doubtful case is refused."""
    if any(np.isscalar(each) for each in entries):
        raise FedSkewError("Pass a partition, a table of counts, or a list with an entry for each client.")
    arrays = [np.asarray(list(each) if isinstance(each, set) else each) for each in entries]
    if any(a.ndim != 1 or a.dtype.kind not in "iuf" or (a % 1 != 0).any() or (a < 0).any() for a in arrays):
        return False
    every, length = np.concatenate(arrays), len(arrays[0])
    distinct, alike = len(np.unique(every)), all(len(a) == length for a in arrays)
    if distinct == len(every) > 20 or isinstance(entries[0], set):
        raise FedSkewError(
            "No number comes twice, so these look like row numbers. Pass fs.Partition.from_indices(rows, "
            "labels), or a table of counts as one NumPy array."
        )
    as_table = alike and not isinstance(given, Mapping) and all(isinstance(e, list | tuple) for e in entries)
    # Labels repeat inside a client, and counts pass the number of classes.
    if alike and (4 * distinct <= length and length > 20 if as_table else every.max() >= length):
        raise FedSkewError(
            "These may be each client's labels or its counts. Pass counts as one NumPy array of clients x "
            "classes, and labels as {client: collections.Counter(labels)}."
        )
    return as_table
