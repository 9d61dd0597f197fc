"""Distances between label mixes, and inequality of sizes."""

import numpy as np

from fedskew.core.occupied import Occupied
from fedskew.core.types import Array


def total_variation(p: Array, q: Array) -> Array:
    """Half the summed absolute difference along the last axis."""
    return np.asarray(np.abs(p - q).sum(axis=-1) / 2)


def from_global_mix(counts: Occupied) -> dict[str, Array]:
    """Each client's distances from the mix of all. An empty client's are 0."""
    rows = max(int(counts.totals.sum()), 1)
    p, held = counts.rows / counts.sizes[counts.line], counts.totals[counts.column]
    q = held / rows
    # The global share of the classes that a client lacks, which is exactly 0 if it has them all.
    lacking = (rows - counts.by_line(held)) / rows * (counts.sizes > 0)
    bits = p * np.log2(2 * p / (p + q)) + q * np.log2(2 * q / (p + q))
    return {
        "hellinger": np.sqrt((counts.by_line(np.square(np.sqrt(p) - np.sqrt(q))) + lacking) / 2),
        "total_variation": (counts.by_line(np.abs(p - q)) + lacking) / 2,
        "jensen_shannon": np.maximum(counts.by_line(bits) + lacking, 0) / 2,
    }


def by_size(values: Array, sizes: Array) -> float:
    """The size-weighted mean over clients."""
    return float((values * sizes).sum() / max(sizes.sum(), 1))


def gini(sizes: Array) -> float:
    """0 for equal sizes, and towards 1 when one client holds everything."""
    count = len(sizes)
    ranks = 2.0 * np.arange(1, count + 1) - count - 1
    return float((ranks * np.sort(sizes)).sum() / (count * max(sizes.sum(), 1)))
