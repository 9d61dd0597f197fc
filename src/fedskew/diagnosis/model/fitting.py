"""From the sums of round 2 to the pooled model that round 3 compares the rows with."""

import numpy as np

from fedskew.core.arrays import Array, Rng
from fedskew.diagnosis.model.moments import TINY, Moments, cross_validated, repaired
from fedskew.diagnosis.model.plan import Model, RowPlan
from fedskew.diagnosis.model.planning import CELLS

# Limits of time and memory: the waves that are tested, the label's directions whose slopes are, the slopes,
# and the discriminants.
_TESTED_WAVES, _WATCHED, _MOST_SLOPES, _MOST_DISCRIMINANTS = 32, 10, 320, 24
# A direction is not blown up as if it had less than this share of a feature's variance.
LEAST_VARIANCE = 0.05


def whitening(covariance: Array, most: int | None = None) -> Array:
    """The matrix that makes the `most` largest directions uncorrelated and of variance 1."""
    variances, axes = np.linalg.eigh(covariance)
    kept = np.flatnonzero(variances > 1e-4)[::-1][:most]
    return np.asarray(axes[:, kept] / np.sqrt(np.maximum(variances[kept], LEAST_VARIANCE / 10)))


def fit_model(plan: RowPlan, moments: Moments, rng: Rng) -> Model:
    """The model, and the maps that centre and standardise what is tested."""
    size, mean = len(moments.mean), moments.mean
    x, label, linear = slice(1, plan.width), slice(plan.width, size), plan.linear
    covariance = moments.covariance.copy()
    covariance[x, x] = repaired(covariance[x, x], moments.pooled_noise(moments.gram_noise))
    covariance[label, label] = repaired(
        covariance[label, label], moments.pooled_noise(moments.label_gram_noise)
    )

    def centred(matrix: Array, place: slice = slice(0, size)) -> Array:
        """A map of z from one of some of its entries, with a mean of 0."""
        whole = np.zeros((size, matrix.shape[1]))
        whole[place] = matrix
        whole[0] -= mean @ whole
        return whole

    to_linear = centred(whitening(covariance[linear, linear]), linear)
    waves = np.eye(size)[:, plan.waves]
    waves -= to_linear @ (to_linear.T @ covariance @ waves)
    tested = np.hstack([to_linear, waves @ whitening(waves.T @ covariance @ waves, _TESTED_WAVES)])
    by_label = np.linalg.pinv(covariance[label, label], 1e-9, hermitian=True) @ covariance[label] @ tested
    to_features = centred(tested)
    predict, error = np.zeros((size, plan.targets)), moments.label_variance
    watched, to_prediction = np.zeros((plan.targets, 0)), np.zeros((size, 0))
    if to_linear.size and moments.label_variance > 1e-9:
        # Each site has its own bias, so that no slope stands in for one.
        within, penalty = moments.within
        predict = centred(within.fit(penalty)[0][1:], x)
        between = np.square(
            moments.means[:, moments.targets] - mean[moments.targets] - moments.means @ predict
        )
        error = cross_validated([within], penalty) + np.average(between.sum(axis=1), weights=moments.sizes)
        error = float(np.clip(error, LEAST_VARIANCE * moments.label_variance, moments.label_variance))
        variances, axes = np.linalg.eigh(predict.T @ covariance @ predict)
        # The classes' indicators add up to 1, which leaves one direction fewer.
        count = min(plan.targets - (plan.label == "classes" and plan.targets > 1), _WATCHED)
        watched = axes[:, ::-1][:, :count] if plan.targets > 1 else np.ones((1, 1))
        to_prediction = predict @ watched / np.sqrt(np.maximum(variances[::-1][:count], TINY))
    predict[0] += mean[moments.targets]
    most = min(_MOST_SLOPES, CELLS // (len(moments.sizes) * size)) // max(watched.shape[1], 1)
    discriminants = _MOST_DISCRIMINANTS if not plan.bounded else (plan.width - plan.linear.stop) // 3
    discriminants = min(discriminants, _MOST_DISCRIMINANTS, size // 4) if watched.size else 0
    compared = plan.targets if plan.label == "time" else plan.functions
    to_label = centred(np.eye(compared), slice(plan.width, plan.width + compared))
    return Model(
        predict,
        to_label,
        to_features,
        to_features - centred(by_label, label),
        centred(_partial(covariance[linear, linear], max(most, 1)), linear),
        to_prediction,
        watched,
        _discriminants(moments, covariance, to_linear, discriminants, rng),
        covariance[plan.width] if plan.label == "number" else np.zeros(size),
        np.array(error),
    )


def _partial(covariance: Array, most: int) -> Array:
    """Each feature less what the others tell of it, so that a slope that differs shows in that one alone.

    Too many features give their largest principal components instead.
    """
    if len(covariance) > most:
        return whitening(covariance, most)
    dual = np.linalg.inv(covariance + LEAST_VARIANCE * np.eye(len(covariance)))
    return np.asarray(dual / np.sqrt(np.maximum(np.sum(dual * (covariance @ dual), axis=0), LEAST_VARIANCE)))


def _discriminants(moments: Moments, covariance: Array, to_points: Array, most: int, rng: Rng) -> Array:
    """The log odds that a row is from each of some sites, by linear discriminants.

    A survey's request must not hold a site's means, and many sites are too many. The sites are then made up:
    their means are drawn from the covariance between the real ones.
    """
    if most < 2:
        return np.zeros((len(to_points), 0))
    shares = moments.sizes / moments.sizes.sum()
    whole = to_points.T @ covariance @ to_points
    standard = to_points @ whitening(whole)
    means = moments.means @ standard
    noise = (1 / moments.sizes + moments.sums_noise / np.square(moments.sizes)) * standard.shape[1]
    means *= np.maximum(1 - noise / np.maximum(np.square(means).sum(axis=1), TINY), 0)[:, None]
    between = means.T @ (means * shares[:, None])
    variances, axes = np.linalg.eigh(between)
    if moments.plan.bounded or len(means) > most:
        means = rng.standard_normal((most, len(axes))) * np.sqrt(variances.clip(0)) @ axes.T
        shares = np.full(most, 1 / most)
    weights = axes / np.maximum(1 - variances, LEAST_VARIANCE) @ axes.T @ means.T
    log_odds = standard @ weights
    log_odds[0] += np.log(shares) - np.sum(means.T * weights, axis=0) / 2
    return np.asarray(log_odds)
