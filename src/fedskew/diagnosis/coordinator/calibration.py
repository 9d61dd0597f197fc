"""Does the label follow a model's predictions at every site?

Neither test needs the sites to have the same features, or the same base rate.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit, ndtr

from fedskew.core.arrays import Array, Mask
from fedskew.diagnosis.coordinator.compare import Comparison, Test
from fedskew.diagnosis.coordinator.ridge import Sites
from fedskew.diagnosis.result import NEGLIGIBLE
from fedskew.diagnosis.site.scores import Fit

# A model's errors alone can leave a site with this share of the usual slope.
WEAKEST_SLOPE = 0.7
# Below this overlap, a weak slope may only mean that the model does not know such rows.
LEAST_OVERLAP = 0.1


def _linear_slopes(fits: Sequence[Fit], model: int) -> tuple[Array, Array, Array]:
    together, spread, variance = np.array([fit.slopes[model] for fit in fits]).T
    known = spread > 1e-9
    spread = np.where(known, spread, np.nan)
    return together / spread, np.sqrt(variance + 1e-12) / spread, spread


def slopes_on_others(fits: Sequence[Fit]) -> tuple[Array, Array]:
    """The slope of each site's labels on the others' predictions, and its error. NaN if those are flat."""
    return _linear_slopes(fits, 0)[:2]


def reversal(fits: Sequence[Fit], rows: Array, variance: float, misfit: Mask) -> Test:
    """Find sites whose labels run against the others' model.

    A curve that turns does that too, so only sites count at which one flexible curve is a `misfit`.
    """
    slope, error, spread = _linear_slopes(fits, 0)
    site_p = np.where(misfit, np.nan_to_num(ndtr(slope / error), nan=1), 1)
    effect = np.nan_to_num(np.square(1 - slope) * spread / rows / variance)
    return lambda among: Comparison.of_sites(site_p, effect, among)


def weak_slopes(fits: Sequence[Fit], sites: Sites, overlap: Array, run: Array | int = 0) -> Test:
    """Find sites whose labels follow the shared model much less than is usual, as noisy labels do.

    A site's table says less if its subjects enter it a whole `run` at a time.
    """
    (slope, error, spread), rows, variance = _linear_slopes(fits, 1), sites.rows, sites.label_variance
    known = np.isfinite(slope)
    if fits[0].calibration is not None:
        tables = np.array([fit.calibration for fit in fits], np.float64)
        tables *= (sites.subjects / rows / (1 + np.square(run) / sites.subjects))[:, None, None, None]
        measures = [_logistic_slopes(tables[:, 0], tables[:, 1])]
    else:
        # A narrow range of labels flattens the slope too, but not that of the predictions on the labels.
        backwards = spread / np.maximum(sites.squares[:, 0, 0] - sites.cross[:, 0, 0] ** 2 / rows, 1e-9)
        measures = [(slope, error), (slope * backwards, error * backwards)]
    measures = [(np.where(known, slope, 0), np.where(known, error, 1e6)) for slope, error in measures]

    def shortfall(slope: Array, error: Array, among: Mask) -> tuple[Array, Array]:
        """The share of the usual slope that each site lacks, and the p-value of its lacking too much."""
        usual, usual_error = _upper_half(slope, error, among)
        z = (slope - WEAKEST_SLOPE * usual) / np.hypot(error, WEAKEST_SLOPE * usual_error)
        return (1 - slope / max(usual, 1e-3)).clip(0, 2) * (usual > 0), ndtr(z)

    def test(among: Mask) -> Comparison:
        lacking, p_values = zip(*(shortfall(*measure, among) for measure in measures), strict=True)
        effect = np.nan_to_num(lacking[0] ** 2 * spread / rows / variance)
        counts = (overlap >= LEAST_OVERLAP) & (effect > NEGLIGIBLE)
        return Comparison.of_sites(np.where(counts, np.max(p_values, axis=0), 1), effect, among)

    return test


def _upper_half(slope: Array, error: Array, among: Mask) -> tuple[float, float]:
    """The mean of the slopes above the mean, once noise is shrunk away (DerSimonian and Laird 1986)."""
    slope, weight = slope[among], error[among] ** -2
    mean = weight @ slope / weight.sum()
    beyond = weight @ np.square(slope - mean) - (len(slope) - 1)
    spread = max(beyond / max(weight.sum() - weight @ weight / weight.sum(), 1e-12), 0)
    weight = 1 / (1 / weight + spread)
    mean = weight @ slope / weight.sum()
    shrunk = mean + (slope - mean) * spread * weight
    upper = shrunk >= min(mean, shrunk.max())
    return float(np.average(shrunk[upper], weights=weight[upper])), float(error[among] ** -2 @ upper) ** -0.5


def _logistic_slopes(rows: Array, hits: Array) -> tuple[Array, Array]:
    """Slopes in log odds, which a base rate leaves alone, from tables of sites x classes x ranges.

    The log odds of a class are a bias of the site's, plus its slope times a curve that all sites share.
    """
    if rows.shape[1] == 2:
        rows, hits = rows[:, 1:], hits[:, 1:]
    curve = np.log((hits.sum(axis=0) + 0.5) / ((rows - hits).sum(axis=0) + 0.5))
    bias, slope = np.zeros((*rows.shape[:2], 1)), np.ones((len(rows), 1, 1))

    def misses(curve: Array) -> tuple[Array, Array]:
        chance = expit(bias + slope * curve)
        return hits - rows * chance, rows * chance * (1 - chance)

    # Newton's steps, one set of numbers at a time. Weak priors keep them finite where a class is absent.
    for _ in range(12):
        miss, weight = misses(curve)
        bias += ((miss.sum(2, keepdims=True) - bias / 25) / (weight.sum(2, keepdims=True) + 1 / 25)).clip(
            -1, 1
        )
        miss, weight = misses(curve)
        curve += ((miss.sum(0) - curve / 100) / (weight.sum(0) + 1 / 100)).clip(-1, 1)
    for _ in range(12):
        miss, weight = misses(curve)
        total = weight.sum(2, keepdims=True) + 1 / 25
        centre, pull = (weight * curve).sum(2, keepdims=True) / total, miss.sum(2, keepdims=True) - bias / 25
        information = ((weight * curve**2).sum(2, keepdims=True) - total * centre**2).sum(
            1, keepdims=True
        ) + 1
        score = ((miss * curve).sum(2, keepdims=True) - centre * pull).sum(1, keepdims=True) - (slope - 1)
        step = (score / information).clip(-0.3, 0.3)
        slope, bias = slope + step, bias + (pull / total - centre * step).clip(-1, 1)
    # With several classes, a wrong label shows in two tables.
    return slope.ravel(), np.sqrt(min(rows.shape[1], 2) / information.ravel())
