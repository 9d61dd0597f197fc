"""Columns of numbers on a common scale."""

import numpy as np

from fedskew.core.types import Array


def normal_scores(values: Array) -> Array:
    """Ranks as standard normal quantiles, which no outlier or unit can sway. Gaps become 0."""
    from scipy.special import ndtri

    scores, known = np.zeros(len(values)), ~np.isnan(values)
    _, codes, totals = np.unique(values[known], return_inverse=True, return_counts=True)
    scores[known] = ndtri((np.cumsum(totals) - totals / 2) / max(known.sum(), 1))[codes]
    return scores


def z_scores(values: Array) -> Array:
    """Standardised values, cut off at five deviations. Gaps become 0."""
    known = values[~np.isnan(values)]
    if not len(known) or known.min() == known.max():
        return np.zeros(len(values))
    return np.asarray(np.nan_to_num(np.clip((values - known.mean()) / known.std(), -5, 5)))
