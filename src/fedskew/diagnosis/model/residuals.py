"""What the pooled model leaves at each site, as the probe needs it: without a survey's noise.

A site's own model cannot be scored on noised sums, since it would be fitted to the noise. So a survey's sums
give way to those of a federation like it, in which the sites differ as far as stands out of the noise.
"""

from dataclasses import dataclass

import numpy as np

from fedskew.core.arrays import Array, Rng
from fedskew.diagnosis.model.evidence import Evidence
from fedskew.diagnosis.model.fitting import LEAST_VARIANCE
from fedskew.diagnosis.model.moments import TINY, Moments, stacked


@dataclass(frozen=True)
class Residuals:
    """Each site's `moments`, its sum of squared `errors`, and their `pull`: the products with each feature.

    Attributes
    ----------
    noise, errors_noise
        The variance of the noise behind each row of a site's pull, and behind its errors.
    lost
        The mean squared error that the noise has added to the pooled model.
    """

    moments: Moments
    pull: Array
    errors: Array
    noise: Array
    errors_noise: Array
    lost: float = 0


def residuals_of(evidence: Evidence, rng: Rng) -> Residuals:
    """Those that were measured, or a survey's as they would be without its noise."""
    plan, found = evidence.plan, evidence.values["residuals"]
    errors, errors_noise = stacked(evidence.sums, "errors")
    noise = np.column_stack([found.noise, *[evidence.values["slopes"].noise] * (plan.width - 1)])
    if not plan.bounded:
        pull = np.concatenate([found.sums[:, None], found.products[:, : plan.width - 1]], axis=1)
        return Residuals(evidence.moments, pull, errors[:, 0], noise, errors_noise)
    moments, sizes = evidence.moments, evidence.moments.sizes
    error = max(moments.trust @ errors[:, 0] / (moments.trust @ sizes), LEAST_VARIANCE * evidence.model.error)
    # The variance of a site's sum of residuals, for one target.
    sampling = sizes * error * evidence.independence / plan.targets
    errors = _less_noise(errors, sizes, 2 * sampling * error, errors_noise)[:, 0].clip(0)
    totals = _less_noise(found.sums, sizes, sampling, found.noise)
    sums = _less_noise(moments.gram[:, 0, 1 : plan.width], sizes, sizes, moments.sums_noise)
    means = np.column_stack([sizes, sums]) / sizes[:, None]
    # Every site is given the pooled scatter, and the sampling error that goes with it.
    within, penalty = moments.within
    scatter = within.gram[1:, 1:] / within.size
    gram = means[:, :, None] * means[:, None] + np.pad(scatter, (1, 0))
    gram *= sizes[:, None, None]
    pull = means[:, :, None] * totals[:, None]
    draws = rng.standard_normal(pull[:, 1:].shape) * np.sqrt(sampling)[:, None, None]
    pull[:, 1:] += np.linalg.cholesky(scatter) @ draws + _own_slopes(evidence, scatter, means, totals)
    # A site that has left since the pooled model was fitted takes its slopes with it.
    outdated = within.fit(penalty)[0][1:] - evidence.model.predict[1 : plan.width]
    pull[:, 1:] += sizes[:, None, None] * (scatter @ outdated)
    like = _moments(evidence, gram, pull, errors)
    return Residuals(like, pull, errors, noise * plan.targets, errors_noise, within.lost(penalty))


def _own_slopes(evidence: Evidence, scatter: Array, means: Array, totals: Array) -> Array:
    """The part of each site's pull that comes from slopes of its own, as the tests of slopes saw them."""
    model, sizes = evidence.model, evidence.moments.sizes
    maps = {"slopes": model.to_columns, "confusion": model.to_prediction}
    maps = {name: each[: means.shape[1]] for name, each in maps.items() if name in evidence.values}
    bias, points, scales = totals @ model.watched, [], []
    for name, to_values in maps.items():
        values = evidence.values[name]
        by_bias = bias[:, :, None] * (means @ to_values)[:, None]
        products = values.sums - by_bias.reshape(len(sizes), -1)
        variance = sizes * max(values.squares.mean(axis=1).sum() / sizes.sum(), TINY) + values.noise
        points.append((products - _common(products, sizes, variance)).reshape(by_bias.shape))
        scales.append(np.broadcast_to(np.sqrt(variance)[:, None, None], by_bias.shape))
    # The tests see the same differences between the sites, so those are looked for in all at once.
    seen, scale = np.dstack(points), np.dstack(scales)
    sites, lengths, turn, real = _spectrum((seen / scale).reshape(len(sizes), -1))
    apart = scale * (sites * lengths * np.sqrt(real) @ turn).reshape(seen.shape)
    to_values = np.hstack(list(maps.values()))[1:]
    covariance = to_values.T @ scatter @ to_values
    back = scatter @ to_values @ np.linalg.inv(covariance + LEAST_VARIANCE * np.eye(len(covariance)))
    return np.asarray(back @ apart.transpose(0, 2, 1) @ model.watched.T)


def _common(totals: Array, sizes: Array, variance: Array) -> Array:
    """Each site's sums, if all sites had the same means."""
    weights = sizes / variance
    return np.outer(sizes, weights @ totals / (weights @ sizes))


def _spectrum(points: Array) -> tuple[Array, Array, Array, Array]:
    """The singular values and vectors of a table with errors of variance 1; and the real share of each.

    That share is 0 up to the largest value that errors alone give (Gavish and Donoho 2017).
    """
    sites, lengths, turn = np.linalg.svd(points, full_matrices=False)
    rows, columns = points.shape
    excess = np.maximum(np.square(lengths) - rows - columns, 0)
    real = np.sqrt(np.maximum(np.square(excess) - 4 * rows * columns, 0)) / (np.square(lengths) + TINY)
    return sites, lengths, turn, real


def _less_noise(totals: Array, sizes: Array, sampling: Array, noise: Array) -> Array:
    """The sites' sums, drawn together until they differ as much as they would without the noise."""
    variance = sampling + noise
    common, scale = _common(totals, sizes, variance), np.sqrt(variance)[:, None]
    sites, lengths, turn, real = _spectrum((totals - common) / scale)
    kept = real + np.outer(sampling / variance, 1 - real)
    return np.asarray(common + scale * (sites * lengths * np.sqrt(kept) @ turn))


def _moments(evidence: Evidence, gram: Array, pull: Array, errors: Array) -> Moments:
    """The products of the features and the targets, which follow from those of the residuals."""
    plan, start = evidence.plan, evidence.model.predict[: evidence.plan.width]
    cross = pull + gram @ start
    squares = errors + np.sum(start * (pull + cross), axis=(1, 2))
    of_targets = squares[:, None, None] * np.eye(plan.targets) / plan.targets
    whole = np.block([[gram, cross], [cross.transpose(0, 2, 1), of_targets]])
    return Moments(plan, whole, *np.zeros((5, len(gram))))
