"""The sites' sums of products, put together; and ridge regression on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri

from fedskew.core.arrays import Array
from fedskew.diagnosis.model.plan import RowPlan
from fedskew.diagnosis.model.release import Sums

# What the linear features and the others may explain, as variances over that of the noise.
_LINEAR, _CURVED = (0.03, 1.0, 100.0), (0.01, 0.1, 1.0, 10.0, 100.0)
# A bias with this penalty is as good as free.
_FREE = 1e-3
TINY = 1e-12


def stacked(sums: Sequence[Sums], name: str, dtype: type = np.float64) -> tuple[Array, Array]:
    """Each site's values of a statistic, and the variance of their noise."""
    return np.array([each[name].values for each in sums], dtype), np.array(
        [each[name].noise for each in sums]
    )


def inverted(matrix: Array) -> Array:
    """The inverse of a symmetric matrix, which is three times as fast if it is positive definite."""
    root, failed = dpotrf(matrix)
    if failed:
        return np.linalg.pinv(matrix, hermitian=True)
    upper = dpotri(root)[0]
    return np.asarray(upper + upper.T - np.diag(upper.diagonal()))


def repaired(gram: Array, noise: float) -> Array:
    """A matrix of products in which no direction is trusted below the noise."""
    if not noise:
        return gram
    variances, axes = np.linalg.eigh(gram)
    return np.asarray(axes * np.hypot(variances.clip(0), np.sqrt(len(gram) * noise)) @ axes.T)


@dataclass(frozen=True)
class Moments:
    """Each site's `gram`: the products of a 1, the features, the label's functions and any discriminants.

    The other arrays are each site's variance of the noise in its sums of the features and of the label, and
    in its products of two features, of a feature and the label, and of two functions of the label.
    """

    plan: RowPlan
    gram: Array
    sums_noise: Array
    label_noise: Array
    gram_noise: Array
    cross_noise: Array
    label_gram_noise: Array

    @classmethod
    def of(cls, plan: RowPlan, sums: Sequence[Sums]) -> "Moments":
        """From the sums of round 2, and those of round 3 if they are there."""
        end = plan.width + plan.functions
        size = end + (len(sums[0]["looks"].values) if "looks" in sums[0] else 0)
        one, x, y, looks = slice(1), slice(1, plan.width), slice(plan.width, end), slice(end, size)
        places = {
            "size": (one, one),
            "feature sums": (one, x),
            "label sums": (one, y),
            "feature products": (x, x),
            "cross products": (x, y),
            "label products": (y, y),
            "looks": (one, looks),
            "looks: products": (slice(1, size), looks),
        }
        gram, noise = np.zeros((len(sums), size, size)), {name: np.zeros(len(sums)) for name in places}
        for k, site in enumerate(sums):
            for name in places.keys() & site.keys():
                gram[k][places[name]], noise[name][k] = site[name].values, site[name].noise
            if plan.label == "classes":
                gram[k, y, y], noise["label products"][k] = np.diag(gram[k, 0, y]), noise["label sums"][k]
            for square in (x, y, looks):
                gram[k, square, square] = (gram[k, square, square] + gram[k, square, square].T) / 2
            gram[k] = np.triu(gram[k]) + np.triu(gram[k], 1).T
        gram[:, 0, 0] = gram[:, 0, 0].clip(1)
        return cls(
            plan,
            gram,
            noise["feature sums"],
            noise["label sums"],
            noise["feature products"] / 2,
            noise["cross products"],
            noise["label products"] / 2,
        )

    @property
    def sizes(self) -> Array:
        """Each site's number of subjects."""
        return self.gram[:, 0, 0]

    @cached_property
    def means(self) -> Array:
        """Each site's means."""
        return np.asarray(self.gram[:, 0] / self.sizes[:, None])

    @cached_property
    def trust(self) -> Array:
        """Each site's weight in a total, which is less than 1 as far as it has more noise than most."""
        share = self.sizes / (self.sizes + self.gram_noise)
        return np.asarray(np.minimum(share / np.median(share), 1))

    def total(self, weights: Array, bias_penalty: float = np.inf) -> Array:
        """The weighted sum of the sites' products, once each has a bias with this ridge penalty."""
        sums, total = self.gram[:, 0], np.tensordot(weights, self.gram, 1)
        return np.asarray(total - sums.T @ (sums * (weights / (self.sizes + bias_penalty))[:, None]))

    @cached_property
    def mean(self) -> Array:
        """The pooled means."""
        return np.asarray(self.trust @ self.gram[:, 0] / (self.trust @ self.sizes))

    @cached_property
    def covariance(self) -> Array:
        """The pooled covariance."""
        return np.asarray(self.total(self.trust) / (self.trust @ self.sizes) - np.outer(self.mean, self.mean))

    def pooled_noise(self, noise: Array) -> float:
        """The variance of the noise in a pooled mean."""
        return float(np.square(self.trust) @ noise / (self.trust @ self.sizes) ** 2)

    @property
    def targets(self) -> slice:
        """The targets' place."""
        return slice(self.plan.width, self.plan.width + self.plan.targets)

    @property
    def least_label_variance(self) -> float:
        """A smaller variance of the targets could not be told from the noise."""
        return max(float(np.sqrt(self.pooled_noise(self.label_gram_noise))), TINY)

    @cached_property
    def label_variance(self) -> float:
        """The targets' total variance."""
        return max(float(self.covariance[self.targets, self.targets].trace()), self.least_label_variance)

    def penalty(self, linear: float, curved: float) -> Array:
        """The penalties under which the linear features, and the others, are expected to explain so much."""
        cut, width = self.plan.linear.stop, self.plan.width
        variances = self.covariance.diagonal()[:width]
        first, second = (max(part.sum(), 1) for part in (variances[1:cut], variances[cut:]))
        return np.repeat([1e-3, first / linear, second / curved], [1, cut - 1, width - cut])

    def pool(self, weights: Array, bias_penalty: float) -> "Pool":
        """Some sites' rows as one regression."""
        total, width = self.total(weights, bias_penalty), self.plan.width
        gram_noise, cross_noise = (
            float(np.square(weights) @ each) for each in (self.gram_noise, self.cross_noise)
        )
        gram = total[:width, :width]
        gram[1:, 1:] = repaired(gram[1:, 1:], gram_noise)
        return Pool(
            gram,
            total[:width, self.targets],
            float(total[self.targets, self.targets].trace()),
            float(weights @ self.sizes),
            float(weights @ (self.sizes / (self.sizes + bias_penalty))),
            self.plan.targets * cross_noise + gram_noise * self.label_variance,
            self.label_variance,
        )

    def tuned(self, pools: Sequence["Pool"]) -> Array:
        """The penalties that generalised cross-validation prefers, for a model of each pool.

        Under noise that is too unsteady, and the likeliest are taken.
        """

        def loss(penalty: Array) -> float:
            return (
                sum(pool.surprise(penalty) for pool in pools)
                if pools[0].noise
                else cross_validated(pools, penalty)
            )

        curved = min(_CURVED, key=lambda each: loss(self.penalty(1, each)))
        return min((self.penalty(each, curved) for each in _LINEAR), key=loss)

    @cached_property
    def within(self) -> tuple["Pool", Array]:
        """The regression in which each site has its own bias, and its penalties."""
        pool = self.pool(self.trust, _FREE)
        return pool, self.tuned([pool])


@dataclass(frozen=True)
class Pool:
    """φ'φ, φ'y and y'y of `size` subjects, whose sites' biases have used up `freedom`.

    `noise` is the variance that the noise adds to each feature's products with the residuals, and
    `variance` is the label's.
    """

    gram: Array
    cross: Array
    squares: float
    size: float
    freedom: float
    noise: float
    variance: float

    @cached_property
    def _trusted(self) -> tuple[Array, Array, Array]:
        """The share of `cross` that is no noise, as a matrix; and `gram` and `cross`, weighted by that."""
        if not self.noise:
            return np.eye(len(self.gram)), self.gram, self.cross
        # The noise is the same in all directions, so it hides most where the features vary least.
        as_rows = self.noise / self.variance
        share = self.gram @ inverted(self.gram + as_rows * np.eye(len(self.gram)))
        return share, share @ self.gram, share @ self.cross

    def inverse(self, penalty: Array) -> Array:
        """The covariance of the coefficients' errors, over the variance of a residual."""
        return inverted(self._trusted[1] + np.diag(penalty))

    def fit(self, penalty: Array) -> tuple[Array, float, float]:
        """The coefficients, their sum of squared errors, and the degrees of freedom that they use."""
        inverse, (share, _, cross) = self.inverse(penalty), self._trusted
        coefficients = inverse @ cross
        saved = np.vdot(coefficients, 2 * self.cross - self.gram @ coefficients)
        # Fitting the noise saves nothing.
        errors = self.squares - saved + 2 * self.noise * np.vdot(inverse[1:], share[1:])
        return coefficients, float(errors), float(len(penalty) - penalty @ inverse.diagonal() + self.freedom)

    def surprise(self, penalty: Array) -> float:
        """Minus twice the log of the marginal likelihood, but for a constant."""
        inverse, cross = self.inverse(penalty), self._trusted[2]
        targets, fit = cross.shape[1], np.vdot(cross, inverse @ cross) / self.variance
        return float(-targets * (fit + np.linalg.slogdet(inverse * penalty)[1]))

    def lost(self, penalty: Array) -> float:
        """The mean squared error that the noise is expected to add."""
        more = self.inverse(penalty) - inverted(self.gram + np.diag(penalty))
        return float(self.variance * np.vdot(self.gram, more) / self.size)


def cross_validated(pools: Sequence[Pool], penalty: Array, freedom: float = 0) -> float:
    """The mean squared error on new rows (Golub, Heath and Wahba 1979), with so much more `freedom` used."""
    _, errors, used = zip(*(pool.fit(penalty) for pool in pools), strict=True)
    size = sum(pool.size for pool in pools)
    return float(max(sum(errors), TINY) / size / max(1 - (sum(used) + freedom) / size, 1e-3) ** 2)
