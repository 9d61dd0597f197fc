"""The tests of P(y|x): base rates, slopes of the labels on predictions, and swapped labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations

import numpy as np
from scipy.special import chdtrc, expit, ndtr, ndtri

from fedskew.core.arrays import Array, Mask
from fedskew.diagnosis.coordinator.compare import (
    NAMING_LEVEL,
    Comparison,
    Contrast,
    Test,
    any_of,
    naming,
    overall,
)
from fedskew.diagnosis.coordinator.evidence import Evidence
from fedskew.diagnosis.coordinator.models import FREE_BIAS, Models, Sites, contradicting, solve
from fedskew.diagnosis.coordinator.training import Gain
from fedskew.diagnosis.result import NEGLIGIBLE, Way
from fedskew.diagnosis.site import Fit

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


def _reversal_test(fits: Sequence[Fit], rows: Array, variance: float, misfit: Mask) -> Test:
    """Find sites whose labels run against the others' model.

    A curve that turns does that too, so only sites count at which one flexible curve is a `misfit`.
    """
    slope, error, spread = _linear_slopes(fits, 0)
    site_p = np.where(misfit, np.nan_to_num(ndtr(slope / error), nan=1), 1)
    effect = np.nan_to_num(np.square(1 - slope) * spread / rows / variance)
    return lambda among: Comparison.of_sites(site_p, effect, among)


def _weak_slope_test(fits: Sequence[Fit], sites: Sites, overlap: Array, run: Array | int = 0) -> Test:
    """Find sites whose labels follow the shared model much less than is usual, as noisy labels do.

    The sites need not have the same features, or the same base rate. A site's table says less if its subjects
    enter it a whole `run` at a time.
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
        step = (miss.sum(2, keepdims=True) - bias / 25) / (weight.sum(2, keepdims=True) + 1 / 25)
        bias += step.clip(-1, 1)
        miss, weight = misses(curve)
        curve += ((miss.sum(0) - curve / 100) / (weight.sum(0) + 1 / 100)).clip(-1, 1)
    for _ in range(12):
        miss, weight = misses(curve)
        total = weight.sum(2, keepdims=True) + 1 / 25
        centre, pull = (weight * curve).sum(2, keepdims=True) / total, miss.sum(2, keepdims=True) - bias / 25
        spread = (weight * curve**2).sum(2, keepdims=True) - total * centre**2
        information = spread.sum(1, keepdims=True) + 1
        score = ((miss * curve).sum(2, keepdims=True) - centre * pull).sum(1, keepdims=True) - (slope - 1)
        step = (score / information).clip(-0.3, 0.3)
        slope, bias = slope + step, bias + (pull / total - centre * step).clip(-1, 1)
    # With several classes, a wrong label shows in two tables.
    return slope.ravel(), np.sqrt(min(rows.shape[1], 2) / information.ravel())


_LEVEL = 1e-3
_MOST_LABELS = 20


@dataclass(frozen=True)
class SwappedPair:
    """Two labels that these sites record the other way round."""

    labels: tuple[int, int]
    sites: list[int]
    p_value: float


@dataclass(frozen=True)
class _Reversal:
    """A difference of about `length` along `direction`, which the `odd` sites reverse, some for `sure`."""

    direction: Array
    length: float
    odd: Mask
    sure: Mask
    p_value: float


def find_swaps(by_label: Contrast, pooled: Array, effects: Array) -> list[SwappedPair]:
    """Look among the labels with the largest `effects`. `pooled` has each label's mean over all sites."""
    cells, labels = by_label.cells, np.sort(np.argsort(-effects, kind="stable")[:_MOST_LABELS])
    kept = np.isin(cells.stratum, labels)
    places = by_label.site[kept], np.searchsorted(labels, cells.stratum[kept])
    rows = np.zeros((by_label.sites, len(labels)))
    residuals = np.zeros((*rows.shape, pooled.shape[1]))
    rows[places], residuals[places] = (cells.rows**2 / cells.crowding)[kept], by_label.means[kept]
    pairs = [[a, b] for a, b in combinations(range(len(labels)), 2) if effects[labels[[a, b]]].any()]
    swaps = []
    for a, b in pairs:
        difference = residuals[:, a] - residuals[:, b] + pooled[labels[a]] - pooled[labels[b]]
        found = _reversal(difference, _harmonic(rows[:, a], rows[:, b]), _LEVEL / len(pairs))
        if (
            found
            and _only_the_pair_moves(residuals, rows, [a, b], found)
            and _they_meet(residuals, rows, [a, b], found)
        ):
            sites = np.flatnonzero(found.sure).tolist()
            swaps.append(SwappedPair((int(labels[a]), int(labels[b])), sites, found.p_value * len(pairs)))
    return swaps


def _harmonic(a: Array, b: Array) -> Array:
    """The precision of a difference between means of so many rows."""
    return np.asarray(a * b / np.maximum(a + b, 1e-12))


def _reversal(difference: Array, weight: Array, level: float) -> _Reversal | None:
    """Two clear camps with opposite differences. Within a class, a feature's variance is at most 1."""
    count, scaled = np.count_nonzero(weight), difference * np.sqrt(weight)[:, None]
    if count < 2:
        return None
    direction = np.linalg.svd(scaled, full_matrices=False)[2][0]
    # Each site is judged along the direction that the other sites give.
    along = scaled @ direction
    others = along @ scaled - along[:, None] * scaled
    z = np.sum(scaled * others, axis=1) / np.maximum(np.linalg.norm(others, axis=1), 1e-12)
    camps = [z > 0, z < 0]
    p_value = max(min(ndtr(-np.abs(z[c]).max(initial=0)) * count, chdtrc(count, z[c] @ z[c])) for c in camps)
    if p_value > level:
        return None
    means = np.array([weight[camp] @ difference[camp] / weight[camp].sum() for camp in camps])
    steps, noise = means @ direction, [len(direction) / weight[camp].sum() for camp in camps]
    lengths = np.sqrt(np.maximum(np.square(means).sum(axis=1) - noise, steps**2))
    length = np.sqrt(abs(steps.prod()))
    opposite = means[0] @ means[1] < -0.6 * lengths.prod() and lengths.max() < 3 * lengths.min()
    scatter = (weight @ np.square(difference @ direction - np.where(camps[0], *steps)) - count) / weight.sum()
    if not opposite or scatter > 0.2 * length**2:
        return None
    # Of two equal camps, the first site's is the norm.
    odd = min(camps, key=lambda camp: (camp.sum(), camp[np.flatnonzero(z)[0]]))
    # A site is named where a swap makes its rows at least twenty times as likely.
    sure = odd & (2 * np.abs(z) * length * np.sqrt(weight) > np.log(20))
    return _Reversal(direction, float(length), odd, sure, float(p_value))


def _only_the_pair_moves(residuals: Array, rows: Array, pair: list[int], found: _Reversal) -> bool:
    """Sub-populations can reverse a difference too, but they move the other classes along it as well."""
    along = residuals @ found.direction
    # What a site adds to all its classes alike is a matter of features.
    along -= (np.sum(rows * along, axis=1) / np.maximum(rows.sum(axis=1), 1))[:, None]
    moves, others = np.sum(rows * along**2, axis=0), np.delete(rows, pair, axis=1)
    moved = (moves.sum() - moves[pair].sum() - np.count_nonzero(others)) / max(others.sum(), 1)
    return bool(moved < 0.2 * min(found.length**2 / 4, moves[pair].sum() / rows[:, pair].sum()))


def _they_meet(residuals: Array, rows: Array, pair: list[int], found: _Reversal) -> bool:
    """Whether each label lands where the other was. Turned images can reverse a difference elsewhere."""
    sizes = [rows[camp].sum(axis=0) for camp in (found.odd, ~found.odd)]
    here, there = (
        np.einsum("kc,kcd->cd", rows[camp], residuals[camp]) / np.maximum(size, 1e-12)[:, None]
        for camp, size in zip((found.odd, ~found.odd), sizes, strict=True)
    )
    precision = _harmonic(*sizes)
    # The pair's mean move less that of all classes, which no exchange of labels changes.
    contrast = np.isin(np.arange(len(precision)), pair) / 2 - (precision > 0) / np.count_nonzero(precision)
    noise = len(found.direction) * np.sum(contrast**2 / np.where(precision > 0, precision, np.inf))
    return bool(np.square(contrast @ (here - there)).sum() - noise < 0.15 * found.length**2)


# Where P(x) differs, the curve's errors pass for an effect. These shares of what the curve leaves unexplained
# are put down to them: in all, and at one site.
ALLOWANCE, SITE_ALLOWANCE = 0.009, 0.06


class BaseRates:
    """A bias for each site, fitted together with one flexible curve. `residuals` are the shared model's.

    `slack` is what withheld labels may add to each site's chi-square.
    """

    def __init__(
        self, sites: Sites, penalty: Array, residuals: Contrast, shifted: bool, slack: Array | int = 0
    ) -> None:
        self._sites = sites
        self._allowance = ALLOWANCE if shifted else 0.0
        self._site_allowance = SITE_ALLOWANCE if shifted else 0.0
        # A curve that is held back would leave its part to the biases.
        self._penalty = np.minimum(penalty / 10, sites.penalty(1, 1))
        pairs, rows = residuals.pairs, sites.rows
        usual = max(float(pairs * rows @ residuals.noise / max(pairs.sum(), 1e-12)), 1e-12)
        # Each site's variance of a sum of residuals, over its rows.
        self._noise = np.where(sites.subjects > 20, np.maximum(rows * residuals.noise, usual / 2), usual)
        self._noise /= max(
            1 - solve(sites.moments(sites.everyone), penalty).freedom / sites.subjects.sum(), 0.2
        )
        self._usual = float(self._noise.mean())
        self._dimensions = max(sites.label_dimensions, 1)
        self._slack = slack * np.maximum(self._noise, self._usual) / self._dimensions

    def __call__(self, among: Mask) -> Comparison:
        """Compare the sites."""
        sites, variance, count = self._sites, self._sites.label_variance, int(among.sum())
        shared = solve(sites.moments(among), self._penalty)
        free = solve(sites.moments(among, FREE_BIAS), self._penalty)
        noise, whole = self._noise[among], sites.rows[among].sum() * variance
        chance = max(float(noise.mean()) * (count - 1), 1e-12)
        freedom = self._dimensions * max(count - 1, 1) * noise.mean() ** 2 / np.square(noise).mean()
        saved = shared.penalised - free.penalised - self._slack[among].sum()
        p_value = float(chdtrc(freedom, max(saved - self._allowance * free.squares, 0) / chance * freedom))
        sums = sites.gram[:, 0]
        # The more a site's features give it away, the less its residuals can tell.
        leverage = np.sum(sums @ shared.covariance * sums, axis=1) / sites.rows
        excess = np.square(sites.cross[:, 0] - sums @ shared.coefficients).sum(axis=1) / sites.rows
        telling = np.where(among, np.maximum(1 - leverage, 0.02), 1 / (1 + leverage))
        excess *= np.where(among, 1 / telling, telling)
        excess -= self._slack
        own, left = np.maximum(self._noise, self._usual), free.squares / sites.rows[among].sum()
        beyond = np.maximum(excess - self._site_allowance * sites.rows * left, 0)
        site_p = chdtrc(self._dimensions, beyond / own * self._dimensions)
        between = max(saved - chance, 0)
        return Comparison(
            overall(p_value, site_p, among),
            min(between / whole, 1),
            float(np.sqrt((2 * chance + 4 * between) * chance / freedom) / whole),
            site_p,
            np.maximum(excess - own, 0) / (sites.rows * telling * variance),
        )


# One flexible curve does not fit a site that gains this much from a model of its own.
_MISFIT = 0.03
_OWN_MODELS: tuple[Way, ...] = ("personalised", "alone", "groups")


@dataclass(frozen=True)
class Concept:
    """How the label follows from the features at each site: its `base_rates`, and its `relation` to them."""

    evidence: Evidence
    models: Models

    @cached_property
    def base_rates(self) -> Test:
        """The test of the sites' biases."""
        evidence, penalty = self.evidence, self.models.trials[0].own_bias.penalty
        residuals, withheld = evidence.contrast("P(y|x)", "residual"), evidence.withheld
        slack = withheld.label_slack if withheld and not evidence.layout.numeric else 0
        return BaseRates(evidence.sites, penalty, residuals, evidence.shifted, slack)

    @cached_property
    def relation(self) -> Test:
        """The test of whether the label follows the features in one way, whatever its base rate."""
        swappers = [site for swap in self.swaps for site in swap.sites]
        swapped = naming(swappers, min((swap.p_value for swap in self.swaps), default=1))
        return any_of([self.interactions, self.reversal, self.weak_slopes, swapped, self.conflicts])

    @property
    def relation_effect(self) -> float:
        """The share of the label's variance that the relation's differences explain.

        Where P(x) differs, the test's own effect takes in the base rates, so the held-out gain stands for it.
        """
        if self.evidence.shifted:
            return max(0, *(gain.value for gain in self.own_gains))
        return self.relation(self.evidence.sites.everyone).effect

    @cached_property
    def interactions(self) -> Test:
        """The test of residuals times features, which a model's errors also move where P(x) differs."""
        variance, everyone = self.evidence.sites.label_variance, self.evidence.sites.everyone
        allowance = np.zeros(len(everyone))
        if self.evidence.shifted:
            allowance += 0.02 + 2 * (1 - self.evidence.overlap) + 2 * self.evidence.found["P(x)"].site_effect
        if not self.evidence.layout.numeric:
            # Shares cannot pass 0 or 1, so another base rate also changes the slopes.
            allowance += 0.5 * self.base_rates(everyone).site_effect
        # Where a model has fitted some noise, residuals go with its predictions less than where it has not.
        model, overfit = self.models.shared, self._overfit
        explained = max(float(model.deviation @ model.deviation), 1e-12)
        uneven = (
            (overfit * model.noise) ** 2 / explained / variance * (3 + self.evidence.sites.label_dimensions)
        )
        allowances = {
            "by feature": allowance,
            "by prediction": allowance + uneven,
            "slope": allowance + uneven,
        }
        tests: list[Test] = [
            partial(self.evidence.contrast("P(y|x)", name, variance), allowance=each)
            for name, each in allowances.items()
        ]
        if self.evidence.layout.numeric and not self.evidence.shifted:
            noise = self.evidence.contrast("P(y|x)", "noise")
            tests.append(partial(noise, allowance=np.full(len(everyone), 2 * overfit**2)))
        return any_of(tests)

    @property
    def _overfit(self) -> float:
        shared, withheld = self.models.trials[0].shared, self.evidence.withheld
        return withheld.overfit(solve(shared.moments, shared.penalty).freedom) if withheld else 0

    @cached_property
    def reversal(self) -> Test:
        """The test for labels that run against the others' model."""
        sites, group = self.evidence.sites, self.models.group
        test = _reversal_test(self.evidence.fits, sites.rows, sites.label_variance, self._misfit)
        if group.any() and np.mean(test(sites.everyone).site_p < 0.01) > 0.5:
            # A site with most of the rows turns the others' model against everyone else.
            odd = self._misfit & (group != np.bincount(group).argmax())
            test = _reversal_test(self.evidence.fits, sites.rows, sites.label_variance, odd)
        return test

    @cached_property
    def weak_slopes(self) -> Test:
        """The test for labels that follow the shared model weakly."""
        evidence = self.evidence
        run = evidence.withheld.fewest - 1 if evidence.withheld else 0
        return _weak_slope_test(evidence.fits, evidence.sites, evidence.overlap, run)

    @cached_property
    def swaps(self) -> list[SwappedPair]:
        """The pairs of classes that trade places."""
        if self.evidence.layout.numeric:
            return []
        swaps = find_swaps(*self.evidence.by_label("linear"), self.evidence.label_effects)
        # Where sites do not overlap, a curve that turns between them reverses the difference too.
        plausible = self._misfit | (self.evidence.overlap >= 2 * LEAST_OVERLAP)
        return [swap for swap in swaps if plausible[swap.sites].any()]

    @cached_property
    def conflicts(self) -> Test:
        """The test for groups with much the same features and other labels, for where P(x) differs."""
        gain, pools = self.evidence.board.gain("groups", "own-bias"), self.models.trials[0].groups
        if not (self.evidence.shifted and gain.clear and gain.value > NEGLIGIBLE):
            return naming([], 1)
        odd = contradicting(self.evidence.sites, self.models.group, pools, self.evidence.features.blind_width)
        return naming(np.flatnonzero(odd).tolist(), float(ndtr(-gain.value / max(gain.error, 1e-12))))

    @cached_property
    def own_gains(self) -> list[Gain]:
        """What each way with several models gains over one model with a bias for each site."""
        return [self.evidence.board.gain(way, "own-bias") for way in _OWN_MODELS]

    @property
    def unexplained(self) -> Mask:
        """The sites that a model of their own serves clearly better than one curve with a bias."""
        gains = self.own_gains
        sure = -ndtri(NAMING_LEVEL / len(self.evidence.deviations))
        clear = [gain.by_site > np.maximum(sure * gain.site_error, _MISFIT) for gain in gains]
        return np.asarray(
            np.any(clear, axis=0)
            | (not np.any(clear) and any(gain.clear and gain.value > _MISFIT for gain in gains))
        )

    @cached_property
    def _misfit(self) -> Mask:
        """The sites whose labels cannot be put down to one curve seen in another place."""
        gains = [gain.by_site for gain in self.own_gains]
        return np.asarray((np.max(gains, axis=0) > _MISFIT) | (not self.evidence.shifted))
