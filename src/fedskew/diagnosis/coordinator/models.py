"""The sites' second summaries, put together: pooled means, ridge regressions, and groups of sites."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product

import numpy as np
from scipy.special import ndtr
from sklearn.cluster import KMeans
from sklearn.utils.extmath import randomized_svd

from fedskew.core.arrays import Array, Codes, Counts, Mask, Rng
from fedskew.diagnosis.features import FeatureMap, LabelMap
from fedskew.diagnosis.probe import Moments, Ridge, Trial
from fedskew.diagnosis.site import Model, PooledMeans, Sums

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


# Fewer rows than this are not modelled.
_FEWEST_ROWS = 60
_WATCHED = 20


@dataclass(frozen=True)
class Models:
    """The shared model, each site's group, and for each group what its sites need to try the ways."""

    shared: Model
    group: Codes
    trials: list[Trial]


def combine(
    summaries: Iterable[Sums], subjects: Counts, features: FeatureMap, labels: LabelMap, lumped: bool
) -> tuple[Sites, PooledMeans, Counts]:
    """The sites' moments, the pooled means, and the sites' rows in each stratum of the label."""
    width = features.blind_width + 2 * len(features.aspects.field)
    mass, by_label = np.zeros((labels.width, labels.width)), np.zeros((labels.width, width))
    strata, stacks = np.zeros((len(subjects), labels.count), np.int64), list[Array]()
    for k, summary in enumerate(summaries):
        parts = summary.moments.gram, summary.moments.cross, summary.moments.squares
        stacks = stacks or [np.empty((len(subjects), *part.shape)) for part in parts]
        for stack, part in zip(stacks, parts, strict=True):
            stack[k] = part
        mass[np.ix_(summary.present, summary.present)] += summary.mass
        by_label[summary.present] += summary.by_label
        strata[k] = summary.strata
    gram, cross, squares = stacks
    sites = Sites(gram, cross, squares, subjects, features.to_linear.shape[1])
    whitening = {name: _whitening(sites.centred.gram[at, at]) for name, at in features.blind.items()}
    regression = np.linalg.solve(mass + 1e-6 * np.eye(len(mass)), by_label).astype(np.float32)
    # The functions of the label add up to 1.
    mean = by_label.sum(axis=0) / strata.sum()
    return sites, PooledMeans(mean, regression, whitening, labels.count - lumped), strata


def _whitening(covariance: Array) -> Array:
    """Directions with next to no variance stay small, and rounding errors become nothing."""
    variances, axes = np.linalg.eigh(covariance)
    return np.asarray(axes * (variances > 1e-7) / np.sqrt(np.abs(variances) + 1e-4 * variances[-1] + 1e-12))


def fit_models(sites: Sites, weights: Counts, rng: Rng) -> Models | None:
    """Fit the shared model, judge how far the sites' biases spread, and look for groups, if the rows allow.

    Scores are set against the mean label, in which each site counts by its weight.
    """
    everyone, rows = sites.everyone, sites.rows
    if (
        not sites.linear
        or sites.label_variance <= 1e-9
        or rows.sum() < _FEWEST_ROWS
        or sites.too_few_subjects
    ):
        return None
    (shared,) = sites.tuned([everyone], NO_BIAS)
    bias_penalty = _bias_penalty(sites, shared)
    (own_bias,) = sites.tuned([everyone], bias_penalty)
    group = find_groups(sites, own_bias, rng)
    pools = sites.tuned([group == g for g in range(group.max() + 1)], bias_penalty) if group.any() else []
    # A site's own coefficients act on centred features, so that they do not stand in for its bias.
    centring = np.eye(len(sites.mean))
    centring[0] -= sites.mean
    shape = centring / sites.penalty(0.6, 0.4) @ centring.T
    mean = np.average(sites.cross[:, 0] / rows[:, None], axis=0, weights=weights)
    trials = [Trial(shared, own_bias, pools, g, shape, mean) for g in range(group.max() + 1)]
    return Models(_model(sites, shared), group, trials)


def _bias_penalty(sites: Sites, shared: Ridge) -> float:
    """The variance of the noise over that of the sites' biases, by the method of moments."""
    rows, free = sites.rows, solve(sites.moments(sites.everyone, FREE_BIAS), shared.penalty)
    noise = max(free.squares / max(rows.sum() - len(rows) - free.freedom, 1), 1e-9)
    saved = solve(shared.moments, shared.penalty).penalised - free.penalised - (len(rows) - 1) * noise
    spread = saved / (rows.sum() - rows @ rows / rows.sum())
    return float(np.clip(noise / max(spread, 1e-12), 0.1, 1e4) * rows.sum() / sites.subjects.sum())


def _model(sites: Sites, shared: Ridge) -> Model:
    fit = solve(shared.moments, shared.penalty)
    covariance = fit.coefficients.T @ sites.centred.gram @ fit.coefficients
    variances, axes = np.linalg.eigh(covariance)
    kept = np.flatnonzero(variances > max(1e-6 * variances[-1], 1e-14))[-_WATCHED:]
    directions = fit.coefficients @ (axes[:, kept] / np.sqrt(variances[kept]))
    directions[0] -= sites.mean @ directions
    watched = np.argsort(-sites.centred.squares.diagonal(), kind="stable")[:_WATCHED]
    deviation = np.sqrt(np.maximum(covariance.diagonal(), 1e-14))
    return Model(
        fit.coefficients,
        fit.squares / sites.rows.sum(),
        sites.mean @ fit.coefficients,
        deviation,
        directions,
        watched,
    )


MOST_GROUPS = 12
# Noise alone gives a largest singular value near its edge by Marchenko and Pastur. This is a margin.
_MARGIN = 1.1
# Groups that differ by less than this share of the label's variance do not contradict each other.
_CLEAR = 0.04


def find_groups(sites: Sites, pool: Ridge, rng: Rng) -> Codes:
    """Each site's group. There is one, unless more stand clear of the noise and pay for themselves."""
    seed, alone = int(rng.integers(2**31)), np.zeros(len(sites.rows), np.int64)
    points, weights = _pulls(sites, pool, seed)
    if not points.shape[1]:
        return alone
    # Where groups disagree, the shared model finds little, and its penalty is too strong for theirs.
    penalty = np.minimum(pool.penalty, sites.penalty(1, 0.3))

    def error(group: Codes) -> float:
        groups = [sites.moments(group == g, pool.bias_penalty) for g in np.unique(group)]
        # The groups were chosen to fit these rows, so their coefficients cost more.
        return sites.cross_validated(groups, penalty, pool.bias_penalty, cost=1.25)

    most = min(
        points.shape[1] + 2, MOST_GROUPS, len(np.unique((points / np.abs(points).max()).round(3), axis=0))
    )
    candidates = [alone] + [
        KMeans(count, n_init=5, random_state=seed).fit_predict(points, sample_weight=weights)
        for count in range(2, most + 1)
    ]
    errors = np.array([error(group) for group in candidates])
    # One more group has to save a little more than chance would.
    best = candidates[int(np.argmax(errors <= errors.min() * 1.002))]
    _, first, codes = np.unique(best, return_index=True, return_inverse=True)
    return np.asarray(np.argsort(np.argsort(first))[codes])


def contradicting(sites: Sites, group: Codes, pools: Sequence[Ridge], width: int) -> Mask:
    """The sites of groups whose model differs from a larger group's by more than their features explain.

    Two groups whose features are Δ apart can differ in about Δ² / 8 of the variance by a model's errors.
    """
    merged = sites.merged([group == g for g in range(len(pools))])
    fits, odd = [solve(pool.moments, pool.penalty) for pool in pools], np.zeros(len(pools), bool)
    for g, h in combinations(np.argsort(-np.bincount(group), kind="stable"), 2):
        pair = merged.merged([np.arange(len(pools)) == each for each in (g, h)])
        a, b = pools[g].moments, pools[h].moments
        both = solve(Moments(a.gram + b.gram, a.cross + b.cross, a.squares + b.squares), pools[g].penalty)
        apart, freedom = fits[g].squares + fits[h].squares, fits[g].freedom + fits[h].freedom - both.freedom
        saved = both.squares - apart * (1 + 2 * freedom / pair.subjects.sum())
        # As if the two were of one size.
        effect = saved / (4 * pair.rows.prod() / pair.rows.sum()) / sites.label_variance
        odd[h] |= effect > _CLEAR + squared_distances(pair, width).min() / 8
    return np.asarray(odd[group])


def _pulls(sites: Sites, pool: Ridge, seed: int) -> tuple[Array, Array]:
    """Each site's gradient, in the directions in which sites differ beyond chance; and its precision."""
    linear, rows = slice(1, 1 + sites.linear), sites.rows
    products, squares = sites.residuals(solve(pool.moments, pool.penalty).coefficients)
    means = sites.gram[:, 0, linear] / rows[:, None]
    pulls = products[:, linear] - means[:, :, None] * products[:, None, 0]
    variances, axes = np.linalg.eigh(sites.centred.gram[linear, linear])
    kept = variances > 0.01
    whitening = axes[:, kept] / np.sqrt(variances[kept])
    pulls = (whitening.T @ pulls).reshape(len(rows), -1)
    scatter = sites.gram[:, linear, linear] - rows[:, None, None] * means[:, :, None] * means[:, None, :]
    spread = np.einsum("kij,ij->k", scatter, whitening @ whitening.T)
    left = np.maximum(squares - np.square(products[:, 0]).sum(axis=1) / rows, 0) / np.maximum(rows - 1, 1)
    noise = np.maximum(spread * np.maximum(left, left.mean() / 2), 1e-9) * rows / sites.subjects
    if not kept.any():
        return np.empty((len(rows), 0)), rows
    # Unequal variances of the targets leave the noise fewer dimensions, and so a further edge.
    dimensions = max(kept.sum() * sites.label_dimensions, 1)
    count = min(MOST_GROUPS - 1, len(rows) - 1, pulls.shape[1])
    _, lengths, turn = randomized_svd(pulls / np.sqrt(noise)[:, None], count, random_state=seed)
    clear = lengths > _MARGIN * (1 + np.sqrt(len(rows) / dimensions)) + 1 / np.sqrt(dimensions)
    return pulls @ turn[clear].T / rows[:, None], rows**2 / noise


def overlaps(sites: Sites, width: int) -> Array:
    """From 0 to 1: the overlap of two normal curves that are as far apart as `squared_distances` says."""
    return np.asarray(2 * ndtr(-np.sqrt(squared_distances(sites, width)) / 2))


def squared_distances(sites: Sites, width: int) -> Array:
    """Mahalanobis's, from each site's mean of the first `width` features to the others', beyond chance."""
    at, rows, subjects = slice(1, width), sites.rows, sites.subjects
    whole, freedom = sites.centred.gram[at, at], max(rows.sum() - len(rows), 1)
    within = sites.moments(sites.everyone, FREE_BIAS).gram[at, at] / freedom
    floor = 1e-3 * max(whole.trace(), 1e-9) / max(len(whole), 1)
    precision = np.linalg.inv(within + 0.02 * whole + floor * np.eye(len(whole)))
    means = sites.gram[:, 0, at] / rows[:, None]
    apart = (means - sites.mean[at]) * (rows.sum() / (rows.sum() - rows))[:, None]
    dimensions = float(np.vdot(precision, within))
    own = np.einsum("kij,ij->k", sites.gram[:, at, at], precision) / rows
    own -= np.sum(means @ precision * means, 1)
    own = np.maximum(own * rows / np.maximum(rows - 1, 1), dimensions)
    noise = own / subjects + dimensions / (subjects.sum() - subjects)
    # An inverse from few rows is too large.
    distance = np.sum(apart @ precision * apart, axis=1) * max(1 - dimensions / subjects.sum(), 0)
    distance -= noise * (1 + 2 * np.sqrt(2 / max(dimensions, 1)))
    return np.asarray(np.maximum(distance, 0))
