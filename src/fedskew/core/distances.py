"""Distances between label mixes, and inequality of sizes."""

import numpy as np

from fedskew.core.types import Array


def mixes(counts: Array) -> tuple[Array, Array]:
    """Each client's label mix and the global mix. An empty client gets the global mix."""
    sizes = counts.sum(axis=1, keepdims=True)
    overall = counts.sum(axis=0) / max(sizes.sum(), 1)
    return np.where(sizes > 0, counts / np.maximum(sizes, 1), overall), overall


def hellinger(p: Array, q: Array) -> Array:
    """sqrt(1 - sum sqrt(p q)) along the last axis, in a form that is exact at zero."""
    return np.asarray(np.sqrt(((np.sqrt(p) - np.sqrt(q)) ** 2).sum(axis=-1) / 2))


def total_variation(p: Array, q: Array) -> Array:
    """Half the summed absolute difference along the last axis."""
    return np.asarray(np.abs(p - q).sum(axis=-1) / 2)


def jensen_shannon(p: Array, q: Array) -> Array:
    """The Jensen-Shannon divergence along the last axis, in bits."""
    return np.asarray(np.maximum(_entropy((p + q) / 2) - (_entropy(p) + _entropy(q)) / 2, 0))


def _entropy(p: Array) -> Array:
    return np.asarray(-(p * np.log2(np.where(p > 0, p, 1))).sum(axis=-1))


def by_size(values: Array, sizes: Array) -> float:
    """The size-weighted mean over clients."""
    return float((values * sizes).sum() / max(sizes.sum(), 1))


def gini(sizes: Array) -> float:
    """0 for equal sizes, and towards 1 when one client holds everything."""
    count = len(sizes)
    ranks = 2.0 * np.arange(1, count + 1) - count - 1
    return float((ranks * np.sort(sizes)).sum() / (count * max(sizes.sum(), 1)))
