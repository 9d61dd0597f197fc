"""The one test: do the sites' means of some values A differ, once B is allowed for?

A site's sum of A, less what a regression on B expects, is its sum over all rows of (A less its expectation)
times (being at the site, less the chance of that): the generalised covariance measure of Shah and Peters
(2020). Its squared length, less its subjects' own squares, is the U-statistic of Chen and Qin (2010).
docs/diagnosis-method.md has the equations: T is `apart` here, 1 - h is `_kept`, and V is `_own`.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy.special import chdtrc, chdtri, ndtri

from fedskew.core.arrays import Array, Mask
from fedskew.diagnosis.model.moments import TINY
from fedskew.diagnosis.model.regression import Basis, Regression, Values
from fedskew.diagnosis.result import ALPHA, POWER

# Below this overlap, a site's features give it away, and its labels cannot be compared with the others'.
LEAST_OVERLAP = 0.1
# Sites are taken out in so many steps at most: the furthest, with those that are this share as far.
_PEELS, _AS_FAR = 8, 0.7


@dataclass(frozen=True)
class Comparison:
    """Whether some sites differ among themselves, and how far each site is from the others of those.

    `effect` is a share of variance, `error` its standard error, and `detectable` the effect that would have
    been found. A site's effect is its squared distance in units of that variance, whatever its size.
    """

    p_value: float
    effect: float
    error: float
    detectable: float
    site_p: Array
    site_effect: Array


# A test, as a function of which sites count as the norm.
Test: TypeAlias = Callable[[Mask], Comparison]


class Contrast:
    """Each site's sums of A, less what the sites `among` lead one to expect of its B.

    A site's effect up to its `tolerance` does not count.

    Attributes
    ----------
    apart
        Sites x values: those differences.
    variance
        Their variance, by the site's own squares or by all sites', whichever is larger. So neither a few odd
        rows nor a few that agree by luck raise an alarm.
    overlap
        The share of each site's information that is left once B is allowed for.
    remoteness
        The squared distance of each site's mean of B from all sites', in standard deviations, up to 1.
    """

    def __init__(self, values: Values, basis: Basis, among: Mask, tolerance: Array | float = 0) -> None:
        self._values, self._among, self._tolerance = values, among, tolerance
        self.sizes = sizes = basis.gram[:, 0, 0]
        # A site counts for less as far as its noise is larger than its sampling error.
        rough = max(float(values.squares[among].mean(axis=1).sum() / sizes[among].sum()), TINY)
        shift = None if values.shift is None else values.shift(among)
        doubt = 0 if shift is None or shift.doubt is None else np.square(shift.doubt).sum(axis=1)
        weights = among * sizes * rough / (sizes * rough + values.noise + doubt)
        self._weights = weights = weights / weights.max()
        self._fit = fit = Regression(values, basis, weights, rough)
        whole = weights @ sizes
        self._rest = np.maximum(1 - weights * sizes / whole, TINY)
        self._kept = 1 - np.minimum(weights * fit.leverage, 1)
        self.apart = values.sums - fit.expected
        noise = values.noise
        if shift is not None:
            self.apart, noise = self.apart - fit.left_of(shift.sums), noise + shift.noise
            if shift.doubt is not None:
                self.apart = _whitened(self.apart, shift.doubt, sizes * rough + noise)
        self.overlap = np.where(among, self._kept / self._rest, (1 + sizes / whole) / (1 + fit.leverage))
        self.remoteness = ((fit.leverage * whole - fit.chance) / sizes - 1).clip(0, 1)
        self._noise = (noise * np.square(self._rest) + np.square(fit.doubt).sum(axis=1))[:, None] + fit.blur
        self._usual, self._own, self._plain = self._variances()
        self.variance = np.maximum(self._own, self._plain)
        self._unit = values.unit or float(np.clip(self._usual.sum(), TINY, values.bound**2))

    def _variances(self) -> tuple[Array, Array, Array]:
        """Each value's variance; and that of `apart`, by each site's own squares and by all sites'."""
        values, weights, sizes = self._values, self._weights, self.sizes[:, None]
        whole, count = weights @ self.sizes, values.sums.shape[1]
        within = values.squares - (np.square(values.sums) - values.noise[:, None]) / sizes
        between = np.square(self.apart) / sizes
        usual = weights @ (within + between - values.noise[:, None] / sizes) / whole
        if error := np.sqrt(np.square(weights) @ values.squares_noise) / whole:
            # Each value's variance is drawn towards their mean, and raised by what is still in doubt.
            belief = max(1 - error**2 / (usual.var() + TINY), 0)
            usual = usual.mean() + belief * (usual - usual.mean()) + error * np.sqrt(belief + 4 / count)
        usual = usual.clip(0)
        # Noised squares are drawn towards the usual ones, as far as the noise is larger than they are.
        plain = (sizes - 1) * usual
        belief = np.square(plain) / (np.square(plain) + 4 * values.squares_noise[:, None] + TINY)
        within = (plain + belief * (within - plain)).clip(0)
        if values.has_subjects:
            # What B explains in the rows need not be in a subject's mean, and may even add to its variance.
            usual, within = usual + self._fit.fitted, within + (sizes - 1) * self._fit.fitted
        else:
            left = (1 - self._fit.explained / np.maximum(usual, TINY)).clip(LEAST_OVERLAP, 1)
            usual, within = usual * left, within * left
        # What the other sites' rows and noise add to a site's expected sum.
        given = np.square(weights)[:, None] * (within + between + values.noise[:, None])
        others = (given.sum(axis=0) - given) / (whole * self._rest)[:, None]
        common = others * (self.sizes * self._fit.leverage * self._kept)[:, None] + self._noise + 1e-9
        kept = np.square(self._kept)[:, None]
        return usual, within * kept + between + common * (1 - 1 / sizes) + TINY, sizes * usual * kept + common

    @cached_property
    def distance(self) -> Array:
        """Sites x values: how far each mean is from the others'."""
        return np.asarray(self.apart / (self.sizes * self._rest)[:, None])

    @cached_property
    def z(self) -> Array:
        """Sites x values: the differences beyond the tolerance, in standard errors."""
        beyond = np.square(self.apart) - self._allowed[:, None]
        return np.asarray(np.sign(self.apart) * np.sqrt(beyond.clip(0) / self.variance))

    @cached_property
    def _allowed(self) -> Array:
        return np.asarray(self._tolerance * self._unit * np.square(self.sizes * self._rest))

    @cached_property
    def _excess(self) -> Array:
        return np.asarray(np.square(self.apart) - self._own)

    @cached_property
    def value_p(self) -> Array:
        """Each value's p-value: that of all sites together, or of the most extreme."""
        together = self._together(self._excess, self._own, self._plain, np.ones(len(self.sizes)))[0]
        furthest = chdtrc(1, np.square(self.z[self._among]).max(axis=0)) * self._among.sum()
        return _either(together, furthest)

    @cached_property
    def value_share(self) -> Array:
        """The share of each value's variance that the sites explain."""
        return np.asarray((self._between / np.maximum(self._usual, TINY)).clip(0, 1))

    @cached_property
    def _between(self) -> Array:
        weights = self._weights / (self.sizes * np.maximum(self.overlap, 2 * LEAST_OVERLAP))
        return np.asarray(weights @ self._excess / (self._weights @ self.sizes))

    @cached_property
    def _correlation(self) -> float:
        """The sum of the squared correlations between the sites, which share the regression."""
        loadings = [
            self._fit.loadings * np.sqrt(self._weights / self.sizes)[:, None],
            self._fit.doubt * np.sqrt(self._kept * self._among / self._plain.mean(axis=1))[:, None],
        ]
        return float(
            sum(np.square(u.T @ u).sum() - np.square(np.square(u).sum(axis=1)).sum() for u in loadings)
        )

    def _together(self, excess: Array, own: Array, plain: Array, freedom: Array) -> tuple[Array, Array]:
        """For each column, the p-value and the variance of the sites' excess. Each has this `freedom`.

        The tail is that of a chi-square with the same first three cumulants (Pearson 1959).
        """
        weights = (self._kept * self._among)[:, None]
        # A subject's own square is no part of the excess, so a single subject adds nothing.
        scales, pairs = weights * own / plain, ((1 - 1 / self.sizes) / freedom)[:, None]
        variance = np.maximum(np.sum(scales**2 * pairs, axis=0), np.sum(weights**2 * pairs, axis=0))
        variance = 2 * (variance + self._correlation * pairs[self._among].mean()) + TINY
        third = np.maximum(8 * np.sum(scales**3 * pairs**2, axis=0), 2 * variance**2 / (weights.sum() + TINY))
        degrees = np.maximum(8 * variance**3 / third**2, 1)
        total = np.sum(weights * (excess - self._allowed[:, None]) / plain, axis=0)
        return chdtrc(degrees, (degrees + total * np.sqrt(2 * degrees / variance)).clip(0)), variance

    def comparison(self) -> Comparison:
        """The evidence of all values together, of one site, or of one value, whichever is the clearest."""
        among, count, sizes, crowding = self._among, self.apart.shape[1], self.sizes, self._values.crowding
        excess, own, plain = (
            each.sum(axis=1, keepdims=True) for each in (self._excess, self._own, self._plain)
        )
        freedom = np.full(len(sizes), float(count))
        if crowding is not None:
            # The noise is not correlated.
            # A large site's distance varies with the others' rows, more than with its own.
            crowding = self._rest * crowding + (1 - self._rest) * np.median(crowding[among])
            freedom /= 1 + (crowding - 1) * np.square(1 - self._noise.sum(axis=1) / plain[:, 0])
        together, variance = self._together(excess, own, plain, freedom)
        p_value, site_p = self.value_p.min() * count, chdtrc(1, np.square(self.z).max(axis=1)) * count
        if crowding is not None:
            beyond = (excess[:, 0] - self._allowed) / np.maximum(own, plain)[:, 0]
            whole = chdtrc(freedom, freedom * (1 + beyond).clip(0))
            p_value = _either(together[0], _either(p_value, whole[among].min() * among.sum()))
            site_p = _either(site_p, whole)
        # An effect of 1 would add this much to the sites' excess.
        information = max(
            float(among @ (sizes * (sizes - 1) * self.overlap**2 / plain[:, 0])) * self._unit, TINY
        )
        allowed = self._weights @ (self._allowed / sizes) / (self._weights @ sizes)
        # The errors of many values must not hide the few that clearly differ.
        between = max(self._between.sum(), self._between @ (self.value_p * count <= ALPHA))
        effect = float(np.clip((between - allowed) / self._unit, 0, 1))
        error = np.sqrt(variance[0] + 4 * effect * information / freedom.mean()) / information
        degrees = max(int(among.sum()) - 1, 1)
        needed = np.square(np.sqrt(chdtri(degrees, ALPHA / 2 / count)) + ndtri(POWER)) - (degrees - 1)
        detectable = needed / information / (count if self._values.unit else 1) + allowed / self._unit
        site_effect = excess[:, 0].clip(0) / np.square(sizes * self._rest) / self._unit
        return Comparison(
            min(float(p_value), 1),
            effect,
            float(error),
            min(float(detectable), 1),
            site_p.clip(0, 1),
            site_effect,
        )


def _whitened(apart: Array, doubt: Array, variance: Array) -> Array:
    """Shrink each site's sums along its `doubt`, until they vary there no more than by `variance`."""
    runs, length = apart.reshape(len(apart), -1, doubt.shape[1]), np.square(doubt).sum(axis=1)
    taken = (1 - np.sqrt(variance / (variance + length))) / (length + TINY)
    along = runs @ doubt[:, :, None] * taken[:, None, None]
    return np.asarray((runs - along * doubt[:, None]).reshape(apart.shape))


def _either(first: Array, second: Array) -> Array:
    """The p-value of two tests as one."""
    return np.asarray(np.minimum(2 * np.minimum(first, second), 1))


def contrasting(values: Values, basis: Basis, tolerance: Array | float = 0) -> Test:
    """The test of these values."""

    def of(part: Values) -> Test:
        return lambda among: Contrast(part, basis, among, tolerance).comparison()

    return remembered(any_of(map(of, values.in_parts())))


def remembered(test: Test) -> Test:
    """A test that is run once for each set of sites."""
    results: dict[bytes, Comparison] = {}

    def run(among: Mask) -> Comparison:
        if (sites := among.tobytes()) not in results:
            results[sites] = test(among)
        return results[sites]

    return run


def any_of(tests: Iterable[Test]) -> Test:
    """Several tests as one, by Bonferroni's correction. The effect is the largest."""
    tests = list(tests)

    def test(among: Mask) -> Comparison:
        found = [each(among) for each in tests]
        site_p = np.minimum(np.array([each.site_p for each in found]) * len(found), 1)
        clear = site_p <= np.maximum(site_p.min(axis=0), ALPHA / len(among))
        return replace(
            max(found, key=lambda each: each.effect),
            p_value=min(1, min(each.p_value for each in found) * len(found)),
            detectable=min(each.detectable for each in found),
            site_p=site_p.min(axis=0),
            site_effect=(np.array([each.site_effect for each in found]) * clear).max(axis=0),
        )

    return test


@dataclass(frozen=True)
class Odd:
    """The sites that differ from the rest, furthest first. `widespread` if the rest do not agree either."""

    sites: list[int]
    widespread: bool


def single_out(test: Test, among: Mask) -> Odd:
    """Take out the furthest sites and compare again, since an odd site makes the others look odd too."""
    named, among, count = list[int](), among.copy(), int(among.sum())
    for step in range(_PEELS):
        found = test(among)
        effect = (found.site_effect + TINY) * among * (found.site_p * count <= ALPHA)
        order = np.argsort(-effect, kind="stable")[: np.count_nonzero(effect)]
        if not len(order):
            # A site that went with the furthest may only have looked odd beside them.
            named = named[:1] + [k for k in named[1:] if found.site_p[k] * count <= ALPHA]
            return Odd(named, not named or found.p_value <= ALPHA)
        furthest = order[effect[order] >= _AS_FAR * effect.max()]
        if step == _PEELS - 1 or len(named) + len(furthest) > count / 2:
            break
        named += furthest.tolist()
        among[furthest] = False
    return Odd(named + order.tolist(), True)
