"""Numbers made so coarse that every value is shared by several subjects (microaggregation)."""

import numpy as np

from fedskew.core.arrays import Array, Codes, Counts, group
from fedskew.core.streams import uniform_at

# Means are rounded to the decimals that the values have, if those are no more than these.
_MOST_DECIMALS = 3


def holders(codes: Codes, subject: Codes | None, count: int) -> Counts:
    """For each of `count` codes, the subjects that have it. Without subjects, every row is one."""
    if subject is not None:
        codes = np.unique(subject.astype(np.int64) * count + codes) % count
    return np.bincount(codes, minlength=count)


def fenced(columns: Array, subject: Codes | None, fewest: int) -> Array:
    """Columns in which fewer than `fewest` subjects cannot stand far out.

    Take the range without those at each end. What lies further beyond it than it is wide is cut off.
    """
    highs = lows = columns
    if subject is not None:
        order = group(subject)
        starts = np.unique(subject[order], return_index=True)[1]
        highs, lows = (extreme.reduceat(columns[order], starts) for extreme in (np.maximum, np.minimum))
    place = min(fewest - 1, (len(highs) - 1) // 3)
    low, high = np.partition(lows, place, axis=0)[place], np.partition(highs, -1 - place, axis=0)[-1 - place]
    return np.asarray(columns.clip(2 * low - high, 2 * high - low))


def coarsened(values: Array, subject: Codes | None, fewest: int) -> tuple[Array, Array]:
    """A complete column, of at least `fewest` subjects, as levels that so many share; and the exact ones.

    A value that is so common already stays exact. The stretches between such values are cut into runs, each
    of which becomes its mean. A stretch that is too short for one joins the nearest level, and leaves it as
    it is.
    """
    distinct, codes = np.unique(values, return_inverse=True)
    common = holders(codes, subject, len(distinct)) >= fewest
    opens = np.append(True, common[1:] | common[:-1])
    stretch_of, first = (np.cumsum(opens) - 1)[codes], np.flatnonzero(opens)
    rows = np.arange(len(values))
    if subject is not None:
        # One row stands for each subject in each stretch. The first would always be the first visit.
        rows = np.argsort(uniform_at(0, rows, 1)[:, 0])
        rows = rows[
            np.unique((subject.astype(np.int64) * len(first) + stretch_of)[rows], return_index=True)[1]
        ]
    rows = rows[np.argsort(values[rows], kind="stable")]
    stretch, length = stretch_of[rows], np.bincount(stretch_of[rows])
    runs = np.where(common[first], 1, length // fewest)
    place = np.arange(len(rows)) - (np.cumsum(length) - length)[stretch]
    run = (np.cumsum(runs) - runs)[stretch] + place * runs[stretch] // length[stretch]
    kept = runs[stretch] > 0
    # Sums are taken about the median, or those of time stamps would lose their last digits.
    centre, rows, run = values[rows[len(rows) // 2]], rows[kept], run[kept]
    levels = centre + np.bincount(run, fenced(values, subject, fewest)[rows] - centre) / np.bincount(run)
    if (scale := _scale_of(values[rows])) is not None:
        # A mean of 3.6 would give away two 3s and three 4s. The outer runs round inwards.
        levels *= scale
        levels[0], levels[-1] = np.ceil(levels[0]), np.floor(levels[-1])
        levels = levels.round() / scale
    levels[np.repeat(common[first], runs)] = distinct[common]
    coarse = levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, values)]
    coarse[rows] = levels[run]
    return coarse, distinct[common]


def spread_out(coarse: Array, exact: Array, subject: Codes | None, address: int) -> Array:
    """Coarse values, with each run's rows spread at random along a curve through the runs' means.

    Sites' runs have different means by chance, which a test would take for different values. Only the coarse
    values go into the result, so it tells no more than they do.
    """
    from scipy.special import ndtri

    known = np.flatnonzero(~np.isnan(coarse))
    levels, run, counts = np.unique(coarse[known], return_inverse=True, return_counts=True)
    loose = ~np.isin(levels, exact)
    if len(levels) < 2 or not loose.any():
        return coarse
    chance = uniform_at(address, known if subject is None else subject[known], 1)[:, 0]
    scores = np.empty(len(known))
    scores[np.lexsort((chance, run))] = ndtri((np.arange(len(known)) + 0.5) / len(known))
    centres, positive = np.bincount(run, scores) / counts, levels[0] > 0
    heights = np.log(levels) if positive else levels
    piece = (np.searchsorted(centres, scores) - 1).clip(0, len(levels) - 2)
    curve = heights[piece] + (scores - centres[piece]) * (np.diff(heights) / np.diff(centres))[piece]
    if positive:
        curve = np.exp(curve.clip(2 * heights[0] - heights[-1], 2 * heights[-1] - heights[0]))
    curve += (levels - np.bincount(run, curve) / counts)[run]
    spread = coarse.copy()
    spread[known] = np.where(loose[run], _rounded_like(curve, levels), levels[run])
    return spread


def _scale_of(values: Array) -> float | None:
    """The power of ten that makes the values whole, if they have few decimals."""
    for scale in (10.0 ** np.arange(_MOST_DECIMALS + 1)).tolist():
        steps = values * scale
        if (np.abs(steps - steps.round()) <= np.minimum(1e-6 * np.abs(steps), 1e-3)).all():
            return float(scale)
    return None


def _rounded_like(values: Array, others: Array) -> Array:
    return values if (scale := _scale_of(others)) is None else (values * scale).round() / scale
