"""The rows that a diagnosis looks at."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from fedskew.core.deal import draw_quota
from fedskew.core.encode import Coded
from fedskew.core.errors import FedSkewError
from fedskew.core.limits import check_size
from fedskew.core.notes import Notes
from fedskew.core.text import listed
from fedskew.core.types import Array, Rng, Rows
from fedskew.core.wording import either
from fedskew.data.data import Data
from fedskew.data.labels import has_unlabelled, is_continuous, need_single, read_labels
from fedskew.data.schema import Column
from fedskew.numerics.bins import bin_edges
from fedskew.numerics.scores import normal_scores
from fedskew.numerics.variables import Variable, sort_features

ROWS = 20_000
ROWS_PER_CLIENT = 15
MOST_ROWS = 100_000
MOST_CLIENTS = 5_000


@dataclass(frozen=True)
class Labels:
    """Classes, or a numeric target's quantile bins with its normal `scores`."""

    codes: Array
    values: list[Any]
    scores: Array | None = None


@dataclass(frozen=True)
class Sample:
    """Some rows of a federation: `rows` of `data`, with their clients, their labels and their features."""

    data: Data
    rows: Array
    client: Array
    clients: list[Any]
    labels: Labels | None
    columns: list[Variable]
    wide: list[Column]

    def names(self, codes: Iterable[Any]) -> list[Any]:
        """The clients of these codes."""
        return [self.clients[code] for code in codes]

    @property
    def sizes(self) -> Array:
        """The sample's rows of each client."""
        return np.bincount(self.client, minlength=len(self.clients))


def choose_rows(clients: Coded, rng: Rng) -> Array:
    """All rows of a small federation. Of a large one, up to the same number from each client."""
    sizes = clients.totals.copy()
    if len(sizes) > MOST_CLIENTS:
        sizes[rng.permutation(len(sizes))[MOST_CLIENTS:]] = 0
    budget = min(max(ROWS, ROWS_PER_CLIENT * np.count_nonzero(sizes)), MOST_ROWS)
    ordered = np.sort(sizes)
    caps = (budget - (np.cumsum(ordered) - ordered)) // np.arange(len(sizes), 0, -1)
    quota = np.minimum(sizes, caps[(ordered > caps).argmax()]) if sizes.sum() > budget else sizes
    if quota.sum() == len(clients.codes):
        return np.arange(len(clients.codes))
    return np.flatnonzero(draw_quota(clients.codes, quota, rng))


def read_labels_of(every: Coded, rows: Rows, numeric: bool | None, column: Column, notes: Notes) -> Labels:
    """The labels of some rows. Whole numbers count as a numeric target if most values are rare."""
    names = dict(enumerate(column.class_names or ()))
    if numeric is None and names:
        numeric = False
    is_number = every.values.dtype.kind in "iuf"
    if numeric is None:
        spread = len(every.values) > 50 and np.median(every.totals) < min(every.totals.max() / 4, 20)
        numeric = is_continuous(every) or (
            is_number and (spread or len(every.values) > max(50, len(every.codes) / 4))
        )
        if numeric and not is_continuous(every):
            notes.warn(
                f"The label has {len(every.values):,} distinct values, most of them rare, so it is read as a "
                f"number. If they are classes, say so with {either('numeric=False', '--classes')}."
            )
    coded = every.only(rows)
    if not numeric:
        return Labels(
            coded.codes.astype(np.int64), [names.get(value, value) for value in coded.values.tolist()]
        )
    if not is_number:
        raise FedSkewError(f"A numeric target must be numbers, not values such as {every.values[0]!s}.")
    numbers = coded.values[coded.codes].astype(np.float64)
    edges = bin_edges(numbers, int(np.clip(len(rows) // 50, 2, 8)))
    ends = [numbers.min(), *edges, numbers.max()]
    ranges = [f"{low:.4g} to {high:.4g}" for low, high in pairwise(ends)]
    return Labels(np.searchsorted(edges, numbers), ranges, normal_scores(numbers))


def make_sample(data: Data, clients: Coded, numeric: bool | None, rng: Rng) -> tuple[Sample, Coded]:
    """Gather what the tests need, and give the clients of all rows that count. Unlabelled rows do not."""
    counted, every = np.arange(data.rows), None
    if data.label is not None:
        every = need_single(read_labels(data.labels()), "diagnose")
        if not numeric and has_unlabelled(every, data.label, data.notes):
            counted = np.flatnonzero(every.codes) if len(every.values) > 1 else counted
            every, clients = every.only(counted) if len(every.values) > 1 else None, clients.only(counted)
    if len(clients.values) < 2:
        raise FedSkewError(f"A diagnosis compares clients, but all rows belong to {listed(clients.values)}.")
    places = choose_rows(clients, rng)
    rows, chosen = counted[places], clients.only(places)
    labels = read_labels_of(every, places, numeric, data.label, data.notes) if every and data.label else None
    check_size(len(rows), len(chosen.values), len(labels.values) if labels else 1)
    features = sort_features(data, rows, "diagnose")
    return Sample(
        data, rows, chosen.codes.astype(np.int64), chosen.values.tolist(), labels, *features
    ), clients
