"""What a site computes from its own rows. Each round gives sums, and no row.

1. `profile` describes each column, so that the coordinator can fix the features.
2. `sums` gives the moments from which the coordinator fits its models.
3. `deviations` compares the rows with the pooled means and models.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from fedskew.core.arrays import Array, Rng, group, pieces
from fedskew.data.cells import is_sparse
from fedskew.diagnosis.coarse import coarsened
from fedskew.diagnosis.features import ClassMap, FeatureMap, LabelMap, RowLayout, SiteRows
from fedskew.diagnosis.probe import FOLDS, Moments, Predictions, Trial, moments_of, predict

RUNS = 32
# A column's lowest or highest value may be a code for "not measured" if this many rows share it.
_FEWEST_AT_END = 3


@dataclass(frozen=True)
class Runs:
    """Columns of numbers, each sorted and cut into runs of equal length. Arrays have a column for each.

    Attributes
    ----------
    means, counts
        Those of each run. A run can be empty.
    variance, distinct
        The whole column's variance, and its number of distinct values.
    ends
        The lowest and the highest value, or NaN where few rows have it.
    """

    means: Array
    counts: Array
    variance: Array
    distinct: Array
    ends: Array

    @classmethod
    def of_values(cls, values: Array, counts: Array) -> "Runs":
        """One column, with a run for each of its sorted values."""
        if not len(values):
            return cls(
                np.zeros((1, 1)),
                np.zeros((1, 1), np.int32),
                np.zeros(1),
                np.zeros(1, np.int64),
                np.full((2, 1), np.nan),
            )
        variance = np.average(np.square(values - np.average(values, weights=counts)), weights=counts)
        rows = counts[:, None].astype(np.int32)
        return cls(
            values[:, None], rows, np.array([variance]), np.array([len(values)]), values[[0, -1], None]
        )

    @classmethod
    def side_by_side(cls, parts: Sequence["Runs"]) -> "Runs":
        """The columns of several."""
        parts = parts or [cls.of_values(np.empty(0), np.empty(0)).only([])]
        longest = max(len(part.means) for part in parts)

        def padded(runs: Array) -> Array:
            return np.concatenate([runs, np.zeros((longest - len(runs), runs.shape[1]), runs.dtype)])

        arrays = ((padded(p.means), padded(p.counts), p.variance, p.distinct, p.ends) for p in parts)
        return cls(*map(np.hstack, zip(*arrays, strict=True)))

    def only(self, columns: Sequence[int]) -> "Runs":
        """Some of the columns."""
        arrays = self.means, self.counts, self.variance, self.distinct, self.ends
        return Runs(*(array[..., list(columns)] for array in arrays))


@dataclass(frozen=True)
class Sketch:
    """A block's mean, its scatter about that mean times the directions, and how often each entry is not 0."""

    mean: Array
    scatter: Array
    spread: Array
    used: Array | None


@dataclass(frozen=True)
class Profile:
    """A site's first summary. `categories` has the codes and counts of each category column."""

    rows: int
    subjects: int
    numbers: Runs
    categories: Sequence[tuple[Array, Array]]
    sketches: Sequence[Sketch]
    label: Runs | Array | None


def profile(site: SiteRows, layout: RowLayout, directions: Sequence[Array]) -> Profile:
    """Summarise a site. `directions` has some random directions for each block."""
    label: Runs | Array | None = None
    if site.y is not None:
        classes = layout.classes
        label = _runs(site.y[:, None]) if classes is None else np.bincount(site.y, minlength=len(classes))
    return Profile(
        len(site),
        len(subject_sizes(len(site), site.subject)),
        _runs(site.values[:, layout.is_number]),
        [np.unique(codes[codes == codes], return_counts=True) for codes in site.values.T[~layout.is_number]],
        [
            sketch_of(*three)
            for three in zip(site.blocks, directions, (b.kind == "text" for b in layout.blocks), strict=True)
        ],
        label,
    )


def _runs(numbers: Array) -> Runs:
    ordered, columns = np.sort(numbers, axis=0), np.arange(numbers.shape[1])
    known = (ordered == ordered).sum(axis=0)
    count = min(RUNS, len(numbers))
    cuts = np.arange(count + 1)[:, None] * known // count
    # Sums are taken about the median, or those of time stamps would lose their last digits.
    centre = np.nan_to_num(ordered[np.maximum(known - 1, 0) // 2, columns])
    offsets = np.nan_to_num(ordered - centre)
    totals = np.vstack([np.zeros(len(columns)), np.cumsum(offsets, axis=0)])[cuts, columns]
    counts = np.diff(cuts, axis=0)
    first = ordered[np.minimum(cuts[:-1], len(numbers) - 1), columns]
    tied = first == ordered[cuts[1:] - 1, columns]
    means = np.where(tied, first, np.diff(totals, axis=0) / np.maximum(counts, 1) + centre)
    rows = np.maximum(known, 1)
    variance = np.square(offsets).sum(axis=0) / rows - np.square(totals[-1] / rows)
    ends = np.stack([ordered[0], ordered[known - 1, columns]])
    ends[(ordered == ends[:, None]).sum(axis=1) < _FEWEST_AT_END] = np.nan
    distinct = (ordered[1:] > ordered[:-1]).sum(axis=0) + (known > 0)
    return Runs(np.nan_to_num(means), counts.astype(np.int32), np.maximum(variance, 0), distinct, ends)


def sketch_of(block: Any, directions: Array, is_text: bool) -> Sketch:
    """Sketch a dense or sparse matrix."""
    if not is_sparse(block):
        mean = block.mean(axis=0, dtype=np.float64)
        centred = block - mean.astype(np.float32)
        return Sketch(mean, centred.T @ (centred @ directions), np.square(centred).sum(axis=0), None)
    rows, mean = block.shape[0], np.asarray(block.mean(axis=0), np.float64)
    scores = block @ directions
    scatter = block.T @ (scores - scores.mean(axis=0))
    used = np.bincount(block.indices, minlength=len(mean)) if is_text else None
    return Sketch(mean, scatter, block.power(2).sum(axis=0) - rows * mean**2, used)


@dataclass(frozen=True)
class Sums:
    """A site's second summary.

    Attributes
    ----------
    present, mass
        The functions of the label that are not 0 here, and their Gram matrix.
    by_label
        Their products with `tested`.
    strata
        The rows in each stratum of the label.
    """

    moments: Moments
    present: Array
    mass: Array
    by_label: Array
    strata: Array


def tested(features: FeatureMap, phi: Array, statistics: Array) -> Array:
    """The blind features, the statistics with 0 for missing values, and where those are known."""
    parts = [phi[:, : features.blind_width], np.nan_to_num(statistics), statistics == statistics]
    return np.hstack(parts, dtype=np.float32)


def sums(site: SiteRows, features: FeatureMap, labels: LabelMap) -> Sums:
    """Summarise a site. Rows without a label all have the class 0."""
    phi, statistics = features(site)
    y = np.zeros(len(site), np.int64) if site.y is None else site.y
    present, basis = labels.basis(y)
    return Sums(
        moments_of(phi, labels.targets(y)),
        present,
        basis.T @ basis,
        basis.T @ tested(features, phi, statistics),
        np.bincount(labels.strata(y), minlength=labels.count),
    )


def by_subject(values: Array, subject: Array | None) -> Array:
    """The sum of each subject's rows. Without subjects, every row is one."""
    if subject is None:
        return values
    codes = np.unique(subject, return_inverse=True)[1]
    return np.asarray(csr_array((np.ones(len(codes), values.dtype), (codes, np.arange(len(codes))))) @ values)


def subject_sizes(rows: int, subject: Array | None) -> Array:
    """The number of rows of each subject."""
    return by_subject(np.ones(rows), subject)


# How far a subject's strata move together is judged on this many subjects.
_SUBJECTS = 300


@dataclass(frozen=True)
class Cells:
    """Sums of centred vectors z, with a row for each stratum that a site has. u, v and w are subjects' sums.

    Attributes
    ----------
    rows, crowding
        The number of rows, and the sum of the squares of the subjects' numbers of rows.
    spread, own
        The sum of |z|², and that of |u|².
    second, third
        The sums of (u·v)² and of (u·v)(v·w)(w·u) over different subjects, which give the variance and the
        skewness of |Σu|² - Σ|u|².
    """

    stratum: Array
    sums: Array
    rows: Array
    crowding: Array
    spread: Array
    own: Array
    second: Array
    third: Array

    @classmethod
    def stacked(cls, parts: Sequence["Cells"]) -> "Cells":
        """All the rows of several sites' cells."""
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


def cells_of(z: Array, subject: Array | None, strata: Array | None = None) -> Cells:
    """Sum up rows of vectors, in each stratum or all together."""
    z = z.astype(np.float32, copy=False)
    present, members = np.zeros(1, np.int64), [np.arange(len(z))]
    if strata is not None:
        present, counts = np.unique(strata, return_counts=True)
        members = pieces(group(strata), counts)
    table = np.array([_scalars(z[rows], None if subject is None else subject[rows]) for rows in members])
    table = table.reshape(-1, 6)
    if subject is not None and len(members) > 1:
        # One subject's rows in several strata make those vary together.
        together = _dependence(z, subject, members)
        table[:, 4:] *= together, together**2
    return Cells(
        present,
        np.array([z[rows].sum(axis=0) for rows in members]).reshape(len(members), z.shape[1]),
        *table.T,
    )


def _scalars(z: Array, subject: Array | None) -> tuple[float, ...]:
    spread, crowding = float(np.vdot(z, z)), len(z)
    if subject is not None:
        z, crowding = by_subject(z, subject), np.square(subject_sizes(len(z), subject)).sum()
    head = (len(z) if subject is None else len(subject), crowding, spread)
    if len(z) == 1:
        return *head, float(np.vdot(z, z)), 0, 0
    if len(z) <= 2 * z.shape[1]:
        pairs = z @ z.T
        own = pairs.trace()
        np.fill_diagonal(pairs, 0)
        return *head, own, np.vdot(pairs, pairs), np.vdot(pairs @ pairs, pairs)
    z = z.astype(np.float64)
    gram, squares = z.T @ z, np.einsum("ij,ij->i", z, z)
    with_all = np.einsum("ij,ij->i", z @ gram, z)
    third = np.vdot(gram @ gram, gram) - 3 * squares @ with_all + 2 * np.sum(squares**3)
    return *head, squares.sum(), max(with_all.sum() - squares @ squares, 0), third


def _dependence(z: Array, subject: Array, members: Sequence[Array]) -> float:
    """The variance of the strata's statistics added up, over the sum of their variances."""
    codes = np.unique(subject, return_inverse=True)[1]
    whole, apart = np.zeros((_SUBJECTS, _SUBJECTS)), 0.0
    for rows in members:
        if len(some := rows[codes[rows] < _SUBJECTS]):
            sums, who = by_subject(z[some], codes[some]), np.unique(codes[some])
            pairs = sums @ sums.T / len(rows)
            np.fill_diagonal(pairs, 0)
            whole[np.ix_(who, who)] += pairs
            apart += float(np.vdot(pairs, pairs))
    return max(float(np.vdot(whole, whole)) / apart, 1) if apart else 1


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
class Deviations:
    """A site's third summary. The keys of `cells` are a question and what is compared for it.

    For "P(x)" and "P(x|y)", `aspects` has five rows: each statistic's known rows and its sum; and its
    residuals' sum, sum of squares, and sum of squares over subjects.
    """

    cells: Mapping[tuple[str, str], Cells]
    aspects: Mapping[str, Array]
    fit: Fit | None


def deviations(
    site: SiteRows,
    features: FeatureMap,
    labels: LabelMap,
    pooled: PooledMeans,
    models: tuple[Model, Trial] | None,
    label_means: Sequence[Array],
    rng: Rng,
    in_pool: Callable[[Moments], Moments] = lambda own: own,
) -> Deviations:
    """Summarise a site. `label_means` centre what `labels.compared` gives.

    `in_pool` turns the site's moments into those that the coordinator has added to the others'.
    """
    (phi, statistics), subject = features(site), site.subject
    blind = features.blind_width
    white = {
        name: (phi[:, place] - pooled.mean[place]) @ pooled.whitening[name]
        for name, place in features.blind.items()
    }
    cells = {("P(x)", name): cells_of(z, subject) for name, z in white.items()}
    by_statistic = {"P(x)": _statistic_sums(statistics, pooled.mean[None, blind:], subject)}
    if site.y is None:
        return Deviations(cells, by_statistic, None)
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
    by_statistic["P(x|y)"] = _statistic_sums(statistics[rows], expected[:, blind:], who)
    if models is None:
        return Deviations(cells, by_statistic, None)
    (model, trial), targets = models, labels.targets(site.y)
    for name, z in _relations(phi, white["linear"], targets, model).items():
        cells["P(y|x)", name] = cells_of(z, subject)
    codes = np.arange(len(site)) if subject is None else np.unique(subject, return_inverse=True)[1]
    fold = (rng.permutation(codes.max() + 1) % FOLDS)[codes]
    predictions = predict(phi, targets, fold, in_pool(moments_of(phi, targets)), trial)
    return Deviations(cells, by_statistic, _fit(site.y, labels, predictions, model, site))


def _statistic_sums(statistics: Array, expected: Array, subject: Array | None) -> Array:
    total, share = np.hsplit(expected, 2)
    residuals = np.nan_to_num(statistics - (total / np.maximum(share, 1e-3)).clip(-3, 3).astype(np.float32))
    own = np.square(by_subject(residuals, subject)) if len(residuals) else residuals
    parts = [statistics == statistics, np.nan_to_num(statistics), residuals, np.square(residuals), own]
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
    if site.fewest == 1:
        return predicted
    for column, has in zip(predicted.T, targets.T, strict=True):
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
