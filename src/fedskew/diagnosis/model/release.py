"""The one way out of a site: clip each subject's part of a sum, add up, and add noise."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from fedskew.core.arrays import Array

# The shares of a site's budget that the three rounds use.
ROUND_SHARES = (0.12, 0.28, 0.6)


@dataclass(frozen=True)
class Statistic:
    """A sum that a site sends.

    Attributes
    ----------
    bound
        One subject moves the sum by no more than this, in Euclidean length. It is infinite for pooled rows.
    share
        Its share of the site's budget for the whole survey.
    """

    name: str
    meaning: str
    shape: tuple[int, ...]
    bound: float
    share: float


@dataclass(frozen=True)
class Terms:
    """What each row adds to a sum: its `left`, or the outer product of its `left` and its `right`.

    Without `subject`, each row is a subject of its own.
    """

    left: Array
    right: Array | None = None
    subject: Array | None = None


@dataclass(frozen=True)
class Sum:
    """A statistic as it leaves a site, and the variance of the noise in each of its values."""

    values: Array
    noise: float = 0.0


Sums: TypeAlias = Mapping[str, Sum]
Noise: TypeAlias = Callable[[Array, Statistic], Sum]


def no_noise(total: Array, _: Statistic) -> Sum:
    """For rows that are pooled anyway. Their products are many, so those are kept in single precision."""
    return Sum(total.astype(np.float32) if total.ndim > 1 else total)


def release(statistics: Sequence[Statistic], batches: Iterable[Mapping[str, Terms]], noise: Noise) -> Sums:
    """All that a site sends of its rows in one round. No subject may be in two of the `batches`."""
    totals = {each.name: np.zeros(each.shape) for each in statistics}
    for terms in batches:
        for each in statistics:
            totals[each.name] += clipped_sum(terms[each.name], each.bound).reshape(each.shape)
    return {each.name: noise(totals[each.name], each) for each in statistics}


def clipped_sum(terms: Terms, bound: float) -> Array:
    """The sum of the subjects' means, where no row is longer than `bound`, and so no subject's mean is."""
    left = np.asarray(terms.left, np.float64)
    right = np.ones((len(left), 1)) if terms.right is None else np.asarray(terms.right, np.float64)
    weight = np.ones(len(left))
    if np.isfinite(bound):
        with np.errstate(over="ignore", invalid="ignore"):
            length = np.linalg.norm(left, axis=1) * np.linalg.norm(right, axis=1)
        # A row that is not all numbers adds nothing.
        sound = np.isfinite(length)
        left, right = left[sound], right[sound]
        weight = bound / np.maximum(length[sound], bound)
    else:
        sound = np.ones(len(left), bool)
    if terms.subject is not None:
        _, subject, rows = np.unique(terms.subject, return_inverse=True, return_counts=True)
        weight /= rows[subject[sound]]
    return np.asarray((left * weight[:, None]).T @ right)
