"""The sites' second summaries, put together: pooled means, and the models for round 3."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fedskew.core.arrays import Array, Codes, Counts, Rng
from fedskew.diagnosis.coordinator.groups import find_groups
from fedskew.diagnosis.coordinator.ridge import FREE_BIAS, NO_BIAS, Sites, solve
from fedskew.diagnosis.features import FeatureMap, LabelMap
from fedskew.diagnosis.site.probe import Ridge, Trial
from fedskew.diagnosis.site.scores import Model, PooledMeans
from fedskew.diagnosis.site.sums import Sums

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
