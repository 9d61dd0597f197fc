"""Quantile bins."""

import numpy as np

from fedskew.core.types import Array


def bin_edges(numbers: Array, count: int) -> Array:
    """The inclusive upper edges of all bins but the last. No bin is empty."""
    below_top = numbers[numbers < numbers.max()]
    if not len(below_top):
        return np.empty(0)
    count = min(count, len(numbers))
    edges = np.sort(numbers)[(np.arange(1, count) * len(numbers) - 1) // count]
    return np.unique(np.minimum(edges, below_top.max()))
