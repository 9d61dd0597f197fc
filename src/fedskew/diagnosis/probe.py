"""The ways to train, tried at a site with ridge regression, which has a closed form.

The site takes its own moments out of the pooled ones. What the others know is then a Gaussian prior, and each
way is a choice of that prior. The site's rows update it, one fold left out at a time.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedskew.core.arrays import Array

FOLDS = 4
# How far a site's own coefficients may stray, as variances over that of the noise. The best is chosen for all
# sites together.
_ALONE = (0.3, 3.0, 100.0)
_PERSONAL = (0.03, 0.3, 3.0)
# The probes in the order in which they are scored. The first predicts the pooled mean.
PROBES = (
    "mean",
    "shared",
    "own-bias",
    "groups",
    *["alone"] * len(_ALONE),
    *["personalised"] * len(_PERSONAL),
)


@dataclass(frozen=True)
class Moments:
    """φ'φ, φ'y and y'y. The first feature is 1, so the first rows hold plain sums."""

    gram: Array
    cross: Array
    squares: Array

    def absorbing(self, bias_penalty: float) -> "Moments":
        """What is left once the site has a bias of its own, with this ridge penalty."""
        share = 1 / (self.gram[0, 0] + bias_penalty)
        x, y = self.gram[0], self.cross[0]
        return Moments(
            self.gram - share * np.outer(x, x),
            self.cross - share * np.outer(x, y),
            self.squares - share * np.outer(y, y),
        )


def moments_of(phi: Array, targets: Array) -> Moments:
    """The moments of some rows."""
    return Moments(phi.T @ phi, phi.T @ targets, targets.T @ targets)


@dataclass(frozen=True)
class Ridge:
    """The moments of some sites, once each has a bias with `bias_penalty`; and the ridge penalties."""

    moments: Moments
    penalty: Array
    bias_penalty: float

    def without(self, own: Moments | None) -> tuple[Array, Array]:
        """The coefficients that the other sites give, and their covariance, with a new site's bias."""
        gram, cross = self.moments.gram, self.moments.cross
        if own is not None:
            own = own.absorbing(self.bias_penalty)
            gram, cross = gram - own.gram, cross - own.cross
        covariance = np.linalg.inv(gram + np.diag(self.penalty))
        coefficients = covariance @ cross
        # The site trains on all folds but one, and must keep the weight that it has with all its rows.
        covariance *= FOLDS / (FOLDS - 1)
        covariance[0, 0] += 1 / self.bias_penalty
        return coefficients, covariance

    @cached_property
    def for_outsider(self) -> tuple[Array, Array]:
        """`without`, for a site that is not in the pool."""
        return self.without(None)


@dataclass(frozen=True)
class Trial:
    """What a site needs to try the ways.

    Its moments are in `groups[group]`. `shape` is a prior under which a prediction has variance 1.
    """

    shared: Ridge
    own_bias: Ridge
    groups: Sequence[Ridge]
    group: int
    shape: Array
    mean: Array


@dataclass(frozen=True)
class Predictions:
    """Each probe's held-out predictions; and those of two models that saw none of the site's rows."""

    held_out: list[Array]
    by_others: Mapping[str, Array]


def predict(phi: Array, targets: Array, fold: Array, own: Moments, trial: Trial) -> Predictions:
    """Try all of `PROBES`."""
    rows = _Folds(phi, targets, fold)
    shared, own_bias = trial.shared.without(own), trial.own_bias.without(own)
    held_out = [np.broadcast_to(trial.mean, targets.shape), *rows.fit(*shared), *rows.fit(*own_bias)]
    priors = [
        pool.without(own) if g == trial.group else pool.for_outsider for g, pool in enumerate(trial.groups)
    ]
    held_out.append(rows.fit_best(priors) if priors else held_out[-1])
    mean, vague = np.zeros_like(shared[0]), np.zeros_like(shared[1])
    mean[0], vague[0, 0] = trial.mean, 100
    held_out += rows.fit(mean, vague, trial.shape, _ALONE)
    held_out += rows.fit(*own_bias, trial.shape, _PERSONAL)
    return Predictions(held_out, {"shared": phi @ shared[0], "own-bias": phi @ own_bias[0]})


class _Folds:
    """Solves for rows where they are few, and for coefficients where those are fewer."""

    def __init__(self, phi: Array, targets: Array, fold: Array) -> None:
        self._phi, self._targets = phi, targets
        self._folds = [np.flatnonzero(fold == number) for number in np.unique(fold)]
        self._few = len(phi) <= 2 * phi.shape[1]
        self._grams = [] if self._few else [phi[rows].T @ phi[rows] for rows in self._folds]

    def fit(
        self, mean: Array, covariance: Array, shape: Array | None = None, strengths: tuple[float, ...] = (0,)
    ) -> list[Array]:
        """Held-out predictions under the prior (mean, covariance + strength * shape), for each strength."""
        phi, residuals = self._phi, self._targets - self._phi @ mean
        if self._few:
            base = phi @ covariance @ phi.T + np.eye(len(phi))
            extra = 0 if shape is None else phi @ shape @ phi.T
            return [self._targets - self._by_rows(base + s * extra, residuals) for s in strengths]
        extra = 0 if shape is None else shape
        return [self._targets - self._by_features(covariance + s * extra, residuals) for s in strengths]

    def fit_best(self, priors: Sequence[tuple[Array, Array]]) -> Array:
        """For each fold, `fit` under the prior that suits the other folds best.

        The coordinator saw all rows when it formed the groups. Taking its word would flatter them.
        """
        errors = np.array([self._targets - self._phi @ mean for mean, _ in priors])
        predicted, fits = np.empty_like(self._targets), dict[int, Array]()
        for rows in self._folds:
            seen = np.delete(errors, rows, axis=1)
            best = int(seen.var(axis=1).sum(axis=1).argmin()) if seen.shape[1] else 0
            if best not in fits:
                (fits[best],) = self.fit(*priors[best])
            predicted[rows] = fits[best][rows]
        return predicted

    def _by_rows(self, kernel: Array, residuals: Array) -> Array:
        inverse = np.linalg.inv(kernel)
        errors = inverse @ residuals
        for rows in self._folds:
            errors[rows] = np.linalg.solve(inverse[rows[:, None], rows], errors[rows])
        return np.asarray(errors)

    def _by_features(self, covariance: Array, residuals: Array) -> Array:
        phi, errors = self._phi, residuals.copy()
        whole, cross = np.linalg.inv(covariance) + sum(self._grams), phi.T @ residuals
        for rows, gram in zip(self._folds, self._grams, strict=True):
            errors[rows] -= phi[rows] @ np.linalg.solve(whole - gram, cross - phi[rows].T @ residuals[rows])
        return errors
