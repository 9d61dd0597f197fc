"""Ridge regression from the sites' moments."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from fedskew.core.arrays import Array, Counts, Mask
from fedskew.diagnosis.site.probe import Ridge
from fedskew.diagnosis.site.sums import Moments

# The penalty of a bias that a site does not have, and of one that is free.
NO_BIAS, FREE_BIAS = 1e12, 1e-6
# What the linear features and the others may explain, as variances over that of the noise.
_STRENGTHS = list(product((0.03, 1.0, 100.0), (0.01, 0.1, 1.0, 10.0, 100.0)))
# So many subjects, beyond one for each site, show how much subjects vary.
_FEWEST_SUBJECTS = 20


@dataclass(frozen=True)
class Solution:
    """A fit. `squares` is its residual sum of squares, `penalised` that with the penalty's cost."""

    coefficients: Array
    covariance: Array
    squares: float
    penalised: float
    freedom: float


def solve(moments: Moments, penalty: Array) -> Solution:
    """Fit one model."""
    covariance = np.linalg.inv(moments.gram + np.diag(penalty))
    coefficients = covariance @ moments.cross
    penalised = max(float(moments.squares.trace() - np.vdot(coefficients, moments.cross)), 0)
    squares = max(penalised - float(penalty @ np.square(coefficients).sum(axis=1)), 0)
    return Solution(
        coefficients, covariance, squares, penalised, len(penalty) - penalty @ covariance.diagonal()
    )


@dataclass(frozen=True)
class Sites:
    """All sites' moments, stacked. φ has `linear` linear features after its 1."""

    gram: Array
    cross: Array
    squares: Array
    subjects: Counts
    linear: int

    @property
    def rows(self) -> Array:
        """Each site's number of rows."""
        return self.gram[:, 0, 0]

    @property
    def everyone(self) -> Mask:
        """A mask of all sites."""
        return np.ones(len(self.gram), bool)

    @property
    def too_few_subjects(self) -> bool:
        """Whether the rows are of so few subjects that how much those vary cannot be told."""
        return bool(self.subjects.sum() < min(self.rows.sum(), len(self.subjects) + _FEWEST_SUBJECTS))

    def moments(self, among: Mask, bias_penalty: float = NO_BIAS) -> Moments:
        """The moments of some sites together, once each has absorbed its bias."""
        x, y = self.gram[among, 0], self.cross[among, 0]
        share = 1 / (self.rows[among, None] + bias_penalty)
        gram, cross, squares = (
            (whole if among.all() else whole[among]).sum(axis=0)
            for whole in (self.gram, self.cross, self.squares)
        )
        return Moments(gram - x.T @ (share * x), cross - x.T @ (share * y), squares - y.T @ (share * y))

    def merged(self, groups: Sequence[Mask]) -> "Sites":
        """Each group of sites as one site."""
        parts = self.gram, self.cross, self.squares, self.subjects
        gram, cross, squares, subjects = (
            np.array([part[among].sum(axis=0) for among in groups]) for part in parts
        )
        return Sites(gram, cross, squares, subjects, self.linear)

    @cached_property
    def centred(self) -> Moments:
        """The covariances over all rows."""
        whole, rows = self.moments(self.everyone).absorbing(0), self.rows.sum()
        return Moments(whole.gram / rows, whole.cross / rows, whole.squares / rows)

    @cached_property
    def mean(self) -> Array:
        """The mean of φ."""
        return np.asarray(self.gram[:, 0].sum(axis=0) / self.rows.sum())

    @property
    def label_variance(self) -> float:
        """The targets' total variance."""
        return max(float(self.centred.squares.trace()), 1e-12)

    @cached_property
    def label_dimensions(self) -> float:
        """How many independent targets of equal variance the label is worth."""
        variances = np.linalg.eigvalsh(self.centred.squares)
        return float(variances.sum() ** 2 / max(np.square(variances).sum(), 1e-24))

    def penalty(self, linear: float, curved: float) -> Array:
        """The penalties under which the linear features, and the others, are expected to explain so much."""
        variances, cut = self.centred.gram.diagonal(), 1 + self.linear
        first, second = (max(part.sum(), 1) for part in (variances[1:cut], variances[cut:]))
        return np.repeat([1e-3, first / linear, second / curved], [1, self.linear, len(variances) - cut])

    def tuned(self, groups: Sequence[Mask], bias_penalty: float) -> list[Ridge]:
        """A ridge for each group of sites, with the penalties that generalised cross-validation prefers."""
        moments = [self.moments(among, bias_penalty) for among in groups]
        penalties = (self.penalty(*strengths) for strengths in _STRENGTHS)
        penalty = min(penalties, key=lambda each: self.cross_validated(moments, each, bias_penalty))
        return [Ridge(each, penalty, bias_penalty) for each in moments]

    def cross_validated(
        self, groups: Sequence[Moments], penalty: Array, bias_penalty: float, cost: float = 1
    ) -> float:
        """Generalised cross-validation of a model for each group. A coefficient counts `cost` times."""
        fits = [solve(moments, penalty) for moments in groups]
        freedom = cost * sum(fit.freedom for fit in fits) + np.sum(self.rows / (self.rows + bias_penalty))
        return float(sum(fit.squares for fit in fits) / max(1 - freedom / self.subjects.sum(), 1e-3) ** 2)

    def residuals(self, coefficients: Array) -> tuple[Array, Array]:
        """Each site's products of φ with a model's residuals, and its sum of their squares."""
        products = self.cross - self.gram @ coefficients
        explained = np.einsum("kdt,dt->k", products + self.cross, coefficients)
        return products, np.maximum(np.trace(self.squares, axis1=1, axis2=2) - explained, 0)
