"""The one test: do the sites' means of some values A differ, once B is allowed for?

A site's sum of A, less what a regression on B expects, is its sum over all rows of (A less its expectation)
times (being at the site, less the chance of that): the generalised covariance measure of Shah and Peters
(2020). Its squared length, less its subjects' own squares, is the U-statistic of Chen and Qin (2010).
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy.special import chdtrc, chdtri, ndtri

from fedskew.core.arrays import Array, Mask
from fedskew.diagnosis.model.moments import TINY
from fedskew.diagnosis.result import ALPHA, POWER

# Below this overlap, a site's features give it away, and its labels cannot be compared with the others'.
LEAST_OVERLAP = 0.1
# Sites are taken out in so many steps at most: the furthest, with those that are this share as far.
_PEELS, _AS_FAR = 8, 0.7


@dataclass(frozen=True)
class Basis:
    """B, whose first entry is 1: the `places` in each site's `gram`, and the noise in its sums and products."""

    gram: Array
    places: Array
    sums_noise: Array
    gram_noise: Array
    penalty: float = 1
    _last: dict[bytes, tuple[Array, Array, Array]] = field(default_factory=dict)

    def pooled(self, weights: Array) -> tuple[Array, Array, Array]:
        """The mean of B, and the variances and axes of its scatter. Several tests need the same in turn."""
        if (key := weights.tobytes()) not in self._last:
            total = np.tensordot(weights, self.gram, 1)[np.ix_(self.places, self.places)]
            centre = total[0, 1:] / total[0, 0]
            self._last.clear()
            self._last[key] = centre, *np.linalg.eigh(total[1:, 1:] - np.outer(centre, total[0, 1:]))
        return self._last[key]


@dataclass(frozen=True)
class Values:
    """A, as the sites have added it up. Each array has a row for each site, and so has its noise.

    Attributes
    ----------
    products
        Those with each entry of B but the first.
    crowding
        How many times less the values tell than uncorrelated ones of equal variance would. It is None if they
        are only tested one by one.
    unit
        The variance that effects are shares of. By default it is the values' own.
    independence
        The share of the rows' variance that is left in their subjects' means.
    """

    sums: Array
    noise: Array
    squares: Array
    squares_noise: Array
    products: Array
    products_noise: Array
    crowding: Array | None
    unit: float | None = None
    independence: float = 1

    def only(self, places: Array) -> "Values":
        """Some of the values, to be tested one by one."""
        sums, squares, products = (each[..., places] for each in (self.sums, self.squares, self.products))
        return replace(self, sums=sums, squares=squares, products=products, crowding=None)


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
        sums, sizes = values.sums, basis.gram[:, 0, 0]
        self.sizes, count = sizes, sums.shape[1]
        rough = max(float(values.squares[among].mean(axis=1).sum() / sizes[among].sum()), TINY)
        weights = among * sizes * rough / (sizes * rough + values.noise)
        weights /= weights.max()
        self._weights, whole = weights, weights @ sizes
        fit = _Regression(values, basis, weights, rough)
        self.apart = sums - fit.expected
        own = (
            values.squares
            - 2 * fit.expected * sums / sizes[:, None]
            + np.square(fit.expected) / sizes[:, None]
        )
        usual = (weights @ own / whole).clip(0)
        usual += 2 * np.sqrt(np.square(weights) @ values.squares_noise / count) / whole
        # Noised squares are drawn towards the usual ones, as far as the noise is larger than they are.
        plain = np.outer(sizes, usual)
        belief = np.square(plain) / (np.square(plain) + 4 * values.squares_noise[:, None] + TINY)
        left = (1 - values.independence * fit.explained / np.maximum(usual, TINY)).clip(LEAST_OVERLAP, 1)
        own, plain = (plain + belief * (own - plain)).clip(0) * left, plain * left
        self._usual = usual * left
        share, leverage = weights * sizes / whole, np.minimum(weights * fit.leverage, 1)
        self._free = (1 - leverage) * among
        self.overlap = np.where(
            among, (1 - leverage) / np.maximum(1 - share, TINY), (1 + sizes / whole) / (1 + fit.leverage)
        )
        self.remoteness = ((fit.leverage * whole - fit.chance) / sizes - 1).clip(0, 1)
        self._rest = np.maximum(1 - share, TINY)
        # What the other sites' rows and noise add to a site's expected sum.
        given = np.square(weights)[:, None] * (own + values.noise[:, None])
        others = (given.sum(axis=0) - given) / np.maximum(whole - weights * sizes, TINY)[:, None]
        blur = (values.noise * np.square(1 - share) + np.square(fit.doubt).sum(axis=1))[:, None] + fit.blur
        common = others * (sizes * fit.leverage * (1 - leverage))[:, None] + blur + TINY * plain.mean() + TINY
        kept = np.square(1 - leverage)[:, None]
        self._own, self._plain = own * kept + common, plain * kept + common
        self.variance = np.maximum(self._own, self._plain)
        self._sampling = 1 - blur.mean(axis=1) / self._plain.mean(axis=1)
        # Sites' differences are correlated, as they share the regression.
        shared = [
            fit.loadings * np.sqrt(weights / sizes)[:, None],
            fit.doubt * np.sqrt(self._free / self._plain.mean(axis=1))[:, None],
        ]
        self._correlation = sum(
            np.square(u.T @ u).sum() - np.square(np.square(u).sum(axis=1)).sum() for u in shared
        )
        self._unit = values.unit or max(float(self._usual.sum()), TINY)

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
        # A site's own squares, which its mean is set against, are part of that mean.
        excess = (self._excess - self._allowed[:, None]) / self.variance
        together = self._tail(self._free @ excess, 1, np.ones(len(self.sizes)))
        furthest = chdtrc(1, np.square(self.z[self._among]).max(axis=0)) * self._among.sum()
        return np.minimum(2 * np.minimum(together, furthest), 1)

    @cached_property
    def value_share(self) -> Array:
        """The share of each value's variance that the sites explain."""
        return np.asarray((self._between / np.maximum(self._usual, TINY)).clip(0, 1))

    @cached_property
    def _between(self) -> Array:
        weights = self._weights / (self.sizes * np.maximum(self.overlap, 2 * LEAST_OVERLAP))
        return np.asarray(weights @ self._excess / (self._weights @ self.sizes))

    def _cumulants(self, count: int, crowding: Array) -> tuple[float, float]:
        """The mean and the variance of the sites' chi-squares together."""
        free = self._free
        variance = np.square(free) @ crowding + self._correlation * crowding[self._among].mean()
        return max(count * float(free.sum()), TINY), max(2 * count * float(variance), TINY)

    def _tail(self, excess: Array, count: int, crowding: Array) -> Array:
        """The chance of such an excess, by a scaled chi-square (Satterthwaite 1946)."""
        mean, variance = self._cumulants(count, crowding)
        return np.asarray(chdtrc(2 * mean**2 / variance, (excess + mean).clip(0) * 2 * mean / variance))

    def comparison(self) -> Comparison:
        """The evidence of all values together, of one site, or of one value, whichever is the clearest."""
        among, count, sizes = self._among, self.apart.shape[1], self.sizes
        p_value = float(self.value_p.min()) * count
        site_p = chdtrc(1, np.square(self.z).max(axis=1)) * count
        crowding, scale = np.ones(len(sizes)), np.maximum(self._own.mean(axis=1), self._plain.mean(axis=1))
        if self._values.crowding is not None and count > 1:
            crowding = 1 + (self._values.crowding - 1) * np.square(self._sampling)
            excess = (self._excess.sum(axis=1) - self._allowed) / scale
            whole = chdtrc(count / crowding, (excess + count).clip(0) / crowding)
            together = float(self._tail(self._free @ excess, count, crowding))
            p_value = min(2 * together, 4 * p_value, 4 * float(whole[among].min()) * among.sum())
            site_p = 2 * np.minimum(site_p, whole)
        # An effect of 1 would add this much to the sites' chi-squares.
        information = max(float(among @ (np.square(sizes * self.overlap) / scale)) * self._unit, TINY)
        effect = float(np.clip(self._between.sum() / self._unit, 0, 1))
        error = np.sqrt(self._cumulants(count, crowding)[1] + 4 * effect * information * crowding.mean())
        freedom = max(int(among.sum()) - 1, 1)
        needed = np.square(np.sqrt(chdtri(freedom, ALPHA / 2 / count)) + ndtri(POWER)) - (freedom - 1)
        detectable = needed / information * (1 if self._values.unit else count)
        site_effect = self._excess.sum(axis=1).clip(0) / np.square(sizes * self._rest) / self._unit
        return Comparison(
            min(p_value, 1),
            effect,
            float(error / information),
            min(float(detectable), 1),
            site_p.clip(0, 1),
            site_effect,
        )


class _Regression:
    """The ridge regression of A on B, in which each site counts by its weight.

    Attributes
    ----------
    expected
        Each site's sums of A, by its sums of B.
    leverage, loadings
        s'(B'B)⁻¹s / n for each site's sums s of B; and vectors whose products are the sites' s'(B'B)⁻¹s.
    chance
        The number of entries of B that the regression is worth.
    explained
        The variance of each value that B explains within the sites.
    doubt, blur
        What noise adds to `expected`: vectors for that in the coefficients, and variances for that in s.
    """

    def __init__(self, values: Values, basis: Basis, weights: Array, variance: float) -> None:
        places, sizes = basis.places, basis.gram[:, 0, 0]
        (centre, spread, axes), whole = basis.pooled(weights), weights @ sizes
        mean = weights @ values.sums / whole
        products = np.tensordot(weights.astype(values.products.dtype), values.products, 1)
        products = axes.T @ (products - whole * np.outer(centre, mean))
        sums = (basis.gram[:, 0, places[1:]] - np.outer(sizes, centre)) @ axes
        gram_noise, noise = (
            float(np.square(weights) @ each) for each in (basis.gram_noise, values.products_noise)
        )
        spread = np.maximum(spread, np.sqrt(len(spread) * gram_noise) + TINY)
        # The coefficients are taken to be as large as the largest value's products allow.
        chance = variance * spread + noise
        prior = np.square(products).sum(axis=0).max() - chance.sum() + 2 * np.linalg.norm(chance)
        prior = max(prior, np.linalg.norm(chance), TINY) / max(np.square(spread).sum(), TINY)
        noise += gram_noise * len(spread) * prior
        gain = 1 / (spread + basis.penalty + noise / (prior * spread))
        coefficients = gain[:, None] * products
        fitted = sums @ coefficients
        self.expected = fitted + np.outer(sizes, mean)
        self.loadings = np.column_stack([sizes / np.sqrt(whole), sums * np.sqrt(gain)])
        by_features = np.square(sums) @ gain - basis.sums_noise * gain.sum()
        self.leverage = sizes / whole + by_features.clip(0) / sizes
        self.chance = float(gain @ spread)
        saved = (gain * (2 - gain * spread)) @ (np.square(products) - chance[:, None])
        self.explained = (saved - (weights / sizes) @ np.square(fitted)).clip(0) / whole
        self.doubt = sums * np.sqrt(gain * noise / spread)
        self.blur = np.outer(basis.sums_noise, np.square(coefficients).sum(axis=0))


def test_of(values: Values, basis: Basis, tolerance: Array | float = 0) -> Test:
    """The test of these values."""
    return remembered(lambda among: Contrast(values, basis, among, tolerance).comparison())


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
