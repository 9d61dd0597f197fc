"""The rows that a diagnosis looks at."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from fedskew.core.deal import draw_quota
from fedskew.core.encode import Coded
from fedskew.core.errors import FedSkewError, warn
from fedskew.core.limits import check_size
from fedskew.core.types import Array, Rng
from fedskew.inputs.features import Features
from fedskew.inputs.labels import is_continuous, need_single, read_labels
from fedskew.inputs.matrix import Variable, variables
from fedskew.numerics.bins import bin_edges
from fedskew.numerics.scores import normal_scores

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
    """Some rows of a federation: `rows` of `x`, with their clients and labels."""

    x: Features
    rows: Array
    client: Array
    clients: list[Any]
    labels: Labels | None
    columns: list[Variable] | None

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


def read_labels_of(column: Any, rows: Array, numeric: bool | None, names: Callable[[Any], Any]) -> Labels:
    """The labels of some rows. Whole numbers count as a numeric target if most values are rare."""
    every = need_single(read_labels(column), "diagnose")
    is_number = every.values.dtype.kind in "iuf"
    if numeric is None:
        spread = len(every.values) > 50 and np.median(every.totals) < min(every.totals.max() / 4, 20)
        numeric = is_continuous(every) or (
            is_number and (spread or len(every.values) > max(50, len(every.codes) / 4))
        )
        if numeric and not is_continuous(every):
            warn(
                f"The label has {len(every.values):,} distinct values, most of them rare, so it is read as a "
                "number. If they are classes, say so with --classes (numeric=False)."
            )
    coded = every.only(rows)
    if not numeric:
        return Labels(coded.codes.astype(np.int64), [names(value) for value in coded.values.tolist()])
    if not is_number:
        raise FedSkewError(f"A numeric target must be numbers, not values such as {every.values[0]!s}.")
    numbers = coded.values[coded.codes].astype(np.float64)
    edges = bin_edges(numbers, int(np.clip(len(rows) // 50, 2, 8)))
    ends = [numbers.min(), *edges, numbers.max()]
    ranges = [f"{low:.4g} to {high:.4g}" for low, high in pairwise(ends)]
    return Labels(np.searchsorted(edges, numbers), ranges, normal_scores(numbers))


def make_sample(x: Features, rows: Array, clients: Coded, labels: Labels | None) -> Sample:
    """Gather what the tests need. `clients` and `labels` are those of `rows`."""
    check_size(len(rows), len(clients.values), len(labels.values) if labels else 1)
    return Sample(
        x, rows, clients.codes.astype(np.int64), clients.values.tolist(), labels, variables(x, rows)
    )
