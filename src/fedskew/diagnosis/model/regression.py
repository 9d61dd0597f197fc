"""The values A that are tested, what is allowed for, B, and the regression of one on the other from sums.

Along an axis on which B has the scatter g, A's products P with B have the variance v g + N, where v is that
of A and N that of the noise. If coefficients have the variance t, the best is P / (g + 1 + N / (t g)). With
no noise, that is a ridge regression.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from fedskew.core.arrays import Array, Mask
from fedskew.diagnosis.model.moments import TINY

# So many values are tested at a time, where they are tested one by one.
_AT_A_TIME = 256
# Noise is never taken to account for more than this share of a site's distance from the others.
_MOST_NOISE = 0.9


@dataclass(frozen=True)
class Basis:
    """B, whose first entry is 1: the `places` in each site's `gram`, and the noise in its sums and products.

    The coefficient of each entry after the first is expected to be about its `scale`, in deviations of A.
    """

    gram: Array
    places: Array
    sums_noise: Array
    gram_noise: Array
    scale: Array
    _last: dict[bytes, tuple[Array, Array, Array]] = field(default_factory=dict)

    def pooled(self, weights: Array) -> tuple[Array, Array, Array]:
        """The mean of B, and the variances and axes of its scatter. Several tests need the same in turn."""
        if (key := weights.tobytes()) not in self._last:
            total = np.tensordot(weights, self.gram, 1)[np.ix_(self.places, self.places)]
            centre = total[0, 1:] / total[0, 0]
            self._last.clear()
            scatter = total[1:, 1:] - np.outer(centre, total[0, 1:])
            spread, axes = np.linalg.eigh(self.scale[:, None] * scatter * self.scale)
            self._last[key] = centre, spread, self.scale[:, None] * axes
        return self._last[key]


@dataclass(frozen=True)
class Displacement:
    """What is known to move each site's `sums`, though it is not what is being tested; and its `noise`.

    Each run of a site's values may also be off by its row of `doubt` times a standard normal number.
    """

    sums: Array
    noise: Array
    doubt: Array | None = None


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
    has_subjects
        Whether the squares are of subjects' means, while the products are of their rows.
    explained
        The share of the values' variance that B is expected to explain, where noise hides how much it does.
    bound
        The length that a subject's values were clipped to.
    shift
        That of the sums, given the sites that are the norm.
    """

    sums: Array
    noise: Array
    squares: Array
    squares_noise: Array
    products: Array
    products_noise: Array
    crowding: Array | None
    unit: float | None = None
    has_subjects: bool = False
    explained: float = 1
    bound: float = np.inf
    shift: Callable[[Mask], Displacement] | None = None

    def only(self, places: Array | slice) -> "Values":
        """Some of the values, to be tested one by one."""
        sums, squares, products = (each[..., places] for each in (self.sums, self.squares, self.products))
        return replace(self, sums=sums, squares=squares, products=products, crowding=None)

    def in_parts(self) -> list["Values"]:
        """The values, a few hundred at a time if they are tested one by one. That spares memory."""
        count = self.sums.shape[1]
        if self.crowding is not None or self.shift is not None:
            return [self]
        return [self.only(slice(start, start + _AT_A_TIME)) for start in range(0, count, _AT_A_TIME)]


class Regression:
    """The ridge regression of A on B, in which each site counts by its weight.

    Attributes
    ----------
    expected
        Each site's sums of A, by its sums of B.
    leverage, loadings
        s'(B'B)⁻¹s / n for each site's sums s of B; and vectors whose products are the sites' s'(B'B)⁻¹s.
    chance
        The number of entries of B that the regression is worth.
    fitted, explained
        The variance of each value's fit; and what B explains of it within the sites, beyond chance.
    doubt, blur
        What noise adds to `expected`: vectors for that in the coefficients, and variances for that in s.
    """

    def __init__(self, values: Values, basis: Basis, weights: Array, variance: float) -> None:
        sizes = basis.gram[:, 0, 0]
        (centre, spread, axes), whole = basis.pooled(weights), weights @ sizes
        mean = weights @ values.sums / whole
        # From here on, B is centred and turned onto its axes.
        products = np.tensordot(weights.astype(values.products.dtype), values.products, 1)
        products = axes.T @ (products - whole * np.outer(centre, mean))
        sums = (basis.gram[:, 0, basis.places[1:]] - np.outer(sizes, centre)) @ axes
        squared, parts = np.square(weights), np.square(axes)
        products_noise, sums_noise = squared @ values.products_noise @ parts, basis.sums_noise @ parts
        # The noise in the product of two entries of B lies between those in their squares.
        by_axis = np.sqrt(squared @ basis.gram_noise) @ parts
        gram_noise = by_axis * by_axis.sum()
        spread = np.hypot(spread.clip(TINY), np.sqrt(gram_noise))
        chance = variance * spread + products_noise
        prior = _size_of_coefficients(products, spread, chance, values.explained * variance * whole)
        noise = products_noise + gram_noise * prior
        gain = 1 / (spread + 1 + noise / (prior * spread))
        coefficients = gain[:, None] * products
        fitted = sums @ coefficients
        self.expected = fitted + np.outer(sizes, mean)
        self.loadings = np.column_stack([sizes / np.sqrt(whole), sums * np.sqrt(gain)])
        self.leverage = sizes / whole + (np.square(sums) @ gain - sums_noise @ gain).clip(0) / sizes
        self.chance = float(gain @ spread)
        saved = (gain * (2 - gain * spread)) @ (np.square(products) - chance[:, None])
        self.fitted = spread @ np.square(coefficients) / whole
        self.explained = (saved - (weights / sizes) @ np.square(fitted)).clip(0) / whole
        # Noise in a site's sums of B makes it seem further from the others than it is.
        uncertain = gain * noise / spread
        seeming = (sums_noise @ uncertain) / (np.square(sums) @ uncertain + TINY)
        self.doubt = sums * np.sqrt(np.outer(1 - np.minimum(seeming, _MOST_NOISE), uncertain))
        self.blur = basis.sums_noise @ np.square(axes @ coefficients)
        self._shares = weights / sizes

    def left_of(self, sums: Array) -> Array:
        """What the regression leaves of sums that are spread evenly over each site's rows."""
        return np.asarray(sums - self.loadings @ (self.loadings.T @ (sums * self._shares[:, None])))


def _size_of_coefficients(products: Array, spread: Array, chance: Array, explained: float) -> float:
    """The variance of the largest value's; or where noise hides it, what gives so much `explained`."""
    scale = max(np.square(spread).sum(), TINY)
    seen = max(np.square(products).sum(axis=0).max() - chance.sum(), 0) / scale
    error = np.sqrt(2) * np.linalg.norm(chance) / scale
    usual = explained / (spread.sum() + TINY)
    return float(usual + (seen + error - usual) * usual**2 / (usual**2 + error**2) + TINY)
