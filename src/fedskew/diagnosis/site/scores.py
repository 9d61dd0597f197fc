"""Round 3: a site compares its rows with the pooled means and models."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fedskew.core.arrays import Array, Rng
from fedskew.diagnosis.coarse import coarsened
from fedskew.diagnosis.features import ClassMap, FeatureMap, LabelMap
from fedskew.diagnosis.rows import SiteRows
from fedskew.diagnosis.site.cells import Cells, by_subject, cells_of
from fedskew.diagnosis.site.probe import FOLDS, Predictions, Trial, predict
from fedskew.diagnosis.site.sums import Moments, moments_of

# A calibration table cuts a class's predictions here, in standard deviations from their mean.
CUTS = np.array([-1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2.2])


@dataclass(frozen=True)
class PooledMeans:
    """The means of all sites' rows.

    Attributes
    ----------
    mean, by_label
        The mean of what `sums.tested` gives, and its regression on the functions of the label.
    whitening
        For each group of blind features, the matrix that makes them uncorrelated and of variance 1.
    compared_strata
        The number of strata whose features are compared. A last one of lumped classes is not.
    """

    mean: Array
    by_label: Array
    whitening: Mapping[str, Array]
    compared_strata: int


@dataclass(frozen=True)
class Model:
    """The shared model.

    Attributes
    ----------
    noise, mean, deviation
        Its mean squared error, and the mean and the standard deviation of its prediction of each target.
    directions
        Those in φ that give its predictions as uncorrelated numbers of variance 1.
    watched
        The targets whose relation to the features is compared in full.
    """

    coefficients: Array
    noise: float
    mean: Array
    deviation: Array
    directions: Array
    watched: Array


@dataclass(frozen=True)
class Fit:
    """How models fare at a site.

    Attributes
    ----------
    losses, loss_products
        Each probe's squared error; and the products of those, summed over subjects, unless withheld.
    extreme
        The number of labels that were cut off.
    expected
        The mean target by the other sites' shared model.
    slopes
        A row for the other sites' model and one for the held-out shared model: the sums of prediction times
        target and of squared predictions, both about the site's mean, and the chance variance of the first.
    calibration
        For each class and range of its predictions, the rows, and those that have the class.
    """

    losses: Array
    loss_products: Array | None
    extreme: int
    expected: Array
    slopes: Array
    calibration: Array | None


@dataclass(frozen=True)
class Scores:
    """A site's third summary. The keys of `cells` are a question and what is compared for it.

    For "P(x)" and "P(x|y)", `aspects` has five rows: each aspect's known rows and its sum; and its residuals'
    sum, sum of squares, and sum of squares over subjects.
    """

    cells: Mapping[tuple[str, str], Cells]
    aspects: Mapping[str, Array]
    fit: Fit | None


def scores(
    site: SiteRows,
    features: FeatureMap,
    labels: LabelMap,
    pooled: PooledMeans,
    models: tuple[Model, Trial] | None,
    label_means: Sequence[Array],
    rng: Rng,
    in_pool: Callable[[Moments], Moments] = lambda own: own,
) -> Scores:
    """Summarise a site. `label_means` centre what `labels.compared` gives.

    `in_pool` turns the site's moments into those that the coordinator has added to the others'.
    """
    (phi, aspects), subject = features(site), site.subject
    blind = features.blind_width
    white = {
        name: (phi[:, place] - pooled.mean[place]) @ pooled.whitening[name]
        for name, place in features.blind.items()
    }
    cells = {("P(x)", name): cells_of(z, subject) for name, z in white.items()}
    by_aspect = {"P(x)": _aspect_sums(aspects, pooled.mean[None, blind:], subject)}
    if site.y is None:
        return Scores(cells, by_aspect, None)
    for number, (values, mean) in enumerate(zip(labels.compared(site.y), label_means, strict=True)):
        cells["P(y)", str(number)] = cells_of(values - mean, subject)
    strata = labels.strata(site.y)
    rows = np.flatnonzero(strata < pooled.compared_strata)
    present, basis = labels.basis(site.y[rows])
    expected, who = basis @ pooled.by_label[present], None if subject is None else subject[rows]
    for name, place in features.blind.items():
        z = (phi[rows, place] - expected[:, place]) @ pooled.whitening[name]
        cells["P(x|y)", name] = cells_of(z, who, np.zeros_like(rows))
        cells["P(x|y)", f"{name} by label"] = cells_of(z, who, strata[rows])
    by_aspect["P(x|y)"] = _aspect_sums(aspects[rows], expected[:, blind:], who)
    if models is None:
        return Scores(cells, by_aspect, None)
    (model, trial), targets = models, labels.targets(site.y)
    for name, z in _relations(phi, white["linear"], targets, model).items():
        cells["P(y|x)", name] = cells_of(z, subject)
    codes = np.arange(len(site)) if subject is None else np.unique(subject, return_inverse=True)[1]
    fold = (rng.permutation(codes.max() + 1) % FOLDS)[codes]
    predictions = predict(phi, targets, fold, in_pool(moments_of(phi, targets)), trial)
    return Scores(cells, by_aspect, _fit(site.y, labels, predictions, model, site))


def _aspect_sums(aspects: Array, expected: Array, subject: Array | None) -> Array:
    total, share = np.hsplit(expected, 2)
    residuals = np.nan_to_num(aspects - (total / np.maximum(share, 1e-3)).clip(-3, 3).astype(np.float32))
    own = np.square(by_subject(residuals, subject)) if len(residuals) else residuals
    parts = [aspects == aspects, np.nan_to_num(aspects), residuals, np.square(residuals), own]
    return np.array([part.sum(axis=0, dtype=np.float64) for part in parts], np.float32)


def _relations(phi: Array, linear: Array, targets: Array, model: Model) -> dict[str, Array]:
    """Numbers made of residuals, whose means are the same wherever P(x) and P(y|x) are."""
    predicted = phi @ model.coefficients
    residuals = targets - predicted
    watched = residuals[:, model.watched].astype(np.float32)

    def products(weights: Array) -> Array:
        return np.reshape(watched[:, :, None] * weights[:, None, :].astype(np.float32), (len(phi), -1))

    found = {
        "residual": residuals,
        "by feature": products(linear),
        "by prediction": products(phi @ model.directions),
        "slope": np.sum(residuals * (predicted - model.mean), axis=1, keepdims=True)
        / np.linalg.norm(model.deviation),
    }
    if targets.shape[1] == 1:
        # A site's own mean is taken out, if it has the rows for one.
        about = (
            (residuals - residuals.mean()) * np.sqrt(len(phi) / (len(phi) - 1)) if len(phi) > 1 else residuals
        )
        found["noise"] = np.square(about) - model.noise
    return found


def _fit(y: Array, labels: LabelMap, found: Predictions, model: Model, site: SiteRows) -> Fit:
    targets, classes, subject = labels.targets(y), isinstance(labels, ClassMap), site.subject
    extreme = 0 if isinstance(labels, ClassMap) else int(np.count_nonzero(y != y.clip(*labels.fences)))

    def bounded(predicted: Array) -> Array:
        return np.asarray(predicted.clip(0, 1) if classes else predicted)

    errors = np.column_stack([np.square(targets - bounded(each)).sum(axis=1) for each in found.held_out])
    losses = by_subject(np.column_stack([errors, np.ones(len(errors))]), subject)
    mean, shared = model.mean, found.held_out[1]
    slopes = np.array([_slope(targets, each, subject) for each in (found.by_others["own-bias"], shared)])
    calibration = None
    if classes:
        standard = (shared - mean) / model.deviation
        ranges, width = np.searchsorted(CUTS, _in_runs(standard, targets, site)), len(CUTS) + 1
        places = (ranges + width * np.arange(len(mean))).ravel()
        counts = [np.bincount(places, weights, width * len(mean)) for weights in (None, targets.ravel())]
        calibration = np.reshape(counts, (2, len(mean), width)).astype(np.float32)
    expected = bounded(found.by_others["shared"]).mean(axis=0)
    return Fit(losses.sum(axis=0), losses.T @ losses, extreme, expected, slopes, calibration)


def _in_runs(predicted: Array, targets: Array, site: SiteRows) -> Array:
    """Predictions so coarse that no range holds only a few of the subjects with a class, or without it."""
    for column, has in zip(predicted.T, targets.T, strict=True) if site.fewest > 1 else ():
        for rows in filter(np.any, (has == 1, has == 0)):
            who = None if site.subject is None else site.subject[rows]
            column[rows] = coarsened(column[rows], who, site.fewest)[0]
    return predicted


def _slope(targets: Array, predicted: Array, subject: Array | None) -> list[float]:
    y, x = targets - targets.mean(axis=0), predicted - predicted.mean(axis=0)
    together, spread = float(np.vdot(x, y)), float(np.vdot(x, x))
    residuals = y - together / max(spread, 1e-12) * x
    left = by_subject(np.sum(x * residuals, axis=1), subject)
    # Few subjects can agree by luck, so the variance is never put below that of independent rows.
    plain = spread * np.square(residuals).mean()
    return [together, spread, max(float(left @ left), plain) * len(left) / max(len(left) - 2, 1e-3)]
