"""Each site's bias: its difference from the average site at the same features, as a study would report it.

For a number it is a mean residual. For two classes it is the site's term in a logistic regression on the
pooled model's prediction, and for a time that in a piecewise exponential model (Holford 1980).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from fedskew.core.arrays import Array
from fedskew.diagnosis.model.moments import TINY, Moments, stacked
from fedskew.diagnosis.model.plan import RowPlan
from fedskew.diagnosis.model.release import Sums
from fedskew.diagnosis.model.statistics import risk_centres

# A prior with a deviation of 5 keeps log odds finite where a site has no event.
_PRIOR = 1 / 25
_NEWTON_STEPS = 25
# Log odds are a cubic in the prediction, which is on the scale of probabilities.
_POWERS = np.arange(4)
# Under noise, an adjustment may fall short by a fifth.
WEAKENED = 0.2**2
# A site's own variance is drawn towards the pooled one, as if by so many more subjects.
_BORROWED = 10


@dataclass(frozen=True)
class Biases:
    """Each site's bias and its standard error; and `spread`, the standard deviation of the true biases.

    For events, `surplus` has each site's events beyond those that one model for all expects, the variance of
    that, and what noise and the model's errors add to it.
    """

    bias: Array
    error: Array
    spread: float
    surplus: tuple[Array, Array, Array]


def estimate_biases(plan: RowPlan, moments: Moments, sums: Sequence[Sums], independence: float) -> Biases:
    """The biases, in the label's units, log odds or log hazards."""
    sizes, unit = moments.sizes, 1.0
    if plan.label == "number":
        name = "residuals" if "residuals" in sums[0] else "label"
        (totals, noise), (squares, squares_noise) = stacked(sums, name), stacked(sums, f"{name}: squares")
        bias, unit = totals[:, 0] / sizes, float(plan.label_scale[1])
        own = squares[:, 0] - sizes * np.square(bias)
        usual = max(moments.trust @ own / max(moments.trust @ (sizes - 1), 1), TINY)
        borrowed = _BORROWED + squares_noise / usual**2
        variance = (own + borrowed * usual).clip(TINY) / (sizes - 1 + borrowed) / sizes + noise / np.square(
            sizes
        )
        counted, residual, surplus = np.ones(len(sizes), bool), usual, (totals[:, 0], sizes * usual, noise)
    else:
        table = _EventTable(plan, *stacked(sums, "events"))
        bias, _, information = table.fit(own_biases=True)
        variance = independence / (information + _PRIOR) + table.noise / np.square(information + _PRIOR)
        counted, residual = table.has_both, independence * sizes.sum() / max(information.sum(), TINY)
        _, expected, information = table.fit(own_biases=False)
        surplus = table.events.sum(axis=1) - expected, information, table.noise
    # The average site is the plain mean of those whose bias the data decides.
    share = counted / counted.sum() if counted.sum() > 1 else np.full(len(sizes), 1 / len(sizes))
    bias = bias - share @ bias
    adjusting = _variance_of_adjusting(plan, moments, share, residual)
    spread = _spread(bias[share > 0], (variance + adjusting)[share > 0])
    if not counted.all():
        # A site without events still tells of τ, by one step from no bias (Yusuf et al. 1985).
        events, information, noise = surplus[0], surplus[1] + _PRIOR, surplus[2]
        spread = max(
            spread, _spread(events / information, (information + noise) / information**2 + adjusting)
        )
    if plan.bounded:
        surplus = surplus[0], surplus[1], surplus[2] + adjusting * np.square(surplus[1])
        # A weaker model, like clipping, also draws a bias towards 0.
        adjusting = adjusting + WEAKENED / 4 * np.square(bias)
    error = np.sqrt(variance * (1 - 2 * share) + np.square(share) @ variance + adjusting)
    return Biases(unit * bias, unit * error, unit * spread, surplus)


def _variance_of_adjusting(plan: RowPlan, moments: Moments, share: Array, residual: float) -> Array:
    """What the model's errors add to a bias, which grows with a site's distance from the others."""
    within, penalty = moments.within
    inverse = within.inverse(penalty)[1:, 1:]
    means = moments.means[:, 1 : plan.width]
    apart = means - share @ means
    # Noise also weakens the model, so that it may allow for too little.
    weakened = (
        WEAKENED
        * np.square(apart @ within.fit(penalty)[0][1:, 0])
        / moments.label_variance
        * bool(plan.bounded)
    )
    return np.asarray(residual * (np.sum(apart @ inverse * apart, axis=1) + weakened))


def _spread(bias: Array, variance: Array) -> float:
    """τ, at which the biases scatter just as much as expected (Paule and Mandel 1982)."""

    def excess(spread: float) -> float:
        weights = 1 / (variance + spread**2)
        return float(weights @ np.square(bias - np.average(bias, weights=weights)) - (len(bias) - 1))

    return float(brentq(excess, 0, 2 * np.ptp(bias))) if excess(0) > 0 else 0.0


class _EventTable:
    """Sites x cells: the events and those at risk, in each range of the prediction and interval of time."""

    def __init__(self, plan: RowPlan, table: Array, noise: Array) -> None:
        events, others = (half.reshape(len(table), -1) for half in np.split(table, 2, axis=2))
        self._is_time, intervals = plan.label == "time", table.shape[2] // 2
        at_risk = others if self._is_time else events + others
        rate = float(
            np.clip(events.sum() / max(at_risk.sum(), TINY), 1e-6, np.inf if self._is_time else 1 - 1e-6)
        )
        # Noise can make a cell negative. It is raised to 0 at the cost of the others, and keeps its residual.
        self._at_risk = at_risk.clip(0)
        self._at_risk *= (at_risk.sum(axis=1).clip(1e-3) / self._at_risk.sum(axis=1).clip(1e-3))[:, None]
        by_cell = (events.sum(axis=0) + 10 * rate) / (self._at_risk.sum(axis=0) + 10)
        self.events = events + by_cell * (self._at_risk - at_risk)
        total, size = self.events.sum(axis=1), self._at_risk.sum(axis=1)
        possible = total.clip(0, np.inf if self._is_time else size)
        self.events += self._at_risk * ((possible - total) / np.maximum(size, TINY))[:, None]
        self.has_both = (possible > 0.5) & (self._is_time | (size - possible > 0.5))
        self.noise = noise * events.shape[1] * (rate**2 + (1 if self._is_time else 1 - rate) ** 2)
        self._cell_noise = self.noise[:, None] / events.shape[1]
        self._start = np.log(rate if self._is_time else rate / (1 - rate))
        curve = np.repeat(risk_centres(plan)[:, None] ** _POWERS, intervals, axis=0)
        self._design = np.hstack([curve, np.tile(np.eye(intervals)[:, 1:], (plan.risk_groups, 1))])

    def fit(self, own_biases: bool) -> tuple[Array, Array, Array]:
        """Each site's bias, its expected events and their variance, by Newton's method."""
        design, bias = self._design, np.zeros(len(self.events))
        shared = np.zeros(design.shape[1])
        for _ in range(_NEWTON_STEPS):
            predictor = self._start + bias[:, None] + design @ shared
            chance = np.exp(predictor.clip(max=10)) if self._is_time else expit(predictor)
            expected = self._at_risk * chance
            variance = expected if self._is_time else expected * (1 - chance)
            # A cell counts for less as far as it is mostly noise.
            trust = (variance + TINY) / (variance + TINY + self._cell_noise)
            missed, weight = trust * (self.events - expected), trust * variance
            mixed = weight @ design
            # The sites' terms are solved out, since each concerns one site alone.
            own = own_biases / (weight.sum(axis=1) + _PRIOR)
            pull = missed.sum(axis=1) - _PRIOR * bias
            curvature = (
                design.T * weight.sum(axis=0) @ design - mixed.T * own @ mixed + _PRIOR * np.eye(len(shared))
            )
            step = np.linalg.solve(
                curvature, missed.sum(axis=0) @ design - _PRIOR * shared - (own * pull) @ mixed
            )
            step /= max(np.abs(design @ step).max() / 2, 1)
            shared, bias = shared + step, bias + (own * (pull - mixed @ step)).clip(-1, 1)
        return bias, expected.sum(axis=1), variance.sum(axis=1)
