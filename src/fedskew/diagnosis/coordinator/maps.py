"""From the sites' profiles to the maps of features and labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import ndtr

from fedskew.core.arrays import Array, Counts, Rng, lumping
from fedskew.diagnosis.coordinator.profiles import Numbers, Profiles, quantiles
from fedskew.diagnosis.features import (
    BELLS,
    SCORES,
    ClassMap,
    ColumnStatistics,
    Components,
    FeatureBlock,
    FeatureMap,
    FourierFeatures,
    LabelMap,
    NumberMap,
    RowLayout,
    Statistic,
    to_scores,
)
from fedskew.diagnosis.site import Sketch

_COMPONENTS = 32
# Three directions a component recover the leading ones well from one pass (Tropp et al. 2017).
SKETCH_WIDTH = 3 * _COMPONENTS
# More categories than these are neither modelled nor tested.
TESTED_CATEGORIES = 100
_MODELLED_CATEGORIES = 30
_MODELLED_CLASSES = 100
_MOST_INDICATORS = 128
# The sites' Gram matrices together hold at most this many numbers.
_GRAM_CELLS = 36_000_000
# A label is extreme so many times the width of its middle 90% beyond that: 11 deviations, if it is normal.
_FENCE = 3
_USUAL_CODES = (-9999, -999, -99, -9, -1, 99, 999, 9999, 99999)


def draw_directions(blocks: Sequence[FeatureBlock], rng: Rng) -> list[Array]:
    """The directions in which sites sketch each block's covariance."""
    return [
        np.eye(width, dtype=np.float32)
        if width <= SKETCH_WIDTH
        else rng.standard_normal((width, SKETCH_WIDTH), np.float32)
        for width in (block.width for block in blocks)
    ]


def _knots(numbers: Numbers) -> Array:
    columns = [quantiles(*numbers.distribution(j), ndtr(SCORES)) for j in range(numbers.known.shape[1])]
    return np.reshape(columns, (-1, len(SCORES))).T


def map_labels(profiles: Profiles, rng: Rng) -> LabelMap:
    """The map of the labels."""
    label, rows = profiles.label, int(profiles.rows.sum())
    if isinstance(label, Numbers):
        values, counts = label.distribution(0)
        ranges = int(np.clip(rows // 50, 2, 8))
        edges = values[np.searchsorted(np.cumsum(counts), np.arange(1, ranges) * rows / ranges)]
        edges = np.unique(edges[edges < values[-1]])
        low, high = quantiles(values, counts, (0.05, 0.95))
        reach = _FENCE * (high - low) or np.inf
        inner = values.clip(low - reach, high + reach)
        mean = float(counts @ inner / rows)
        deviation = float(np.sqrt(counts @ np.square(inner - mean) / rows)) or 1.0
        hats = int(np.clip(rows // 150, 3, 16))
        return NumberMap(mean, deviation, _knots(label), edges, (low - reach, high + reach), hats)
    totals = np.array([rows]) if label is None else label.sum(axis=0)
    common = np.sort(np.argsort(-totals, kind="stable")[:_MODELLED_CLASSES])
    few = len(totals) <= _MOST_INDICATORS
    indicators = np.eye(len(totals)) if few else rng.standard_normal((len(totals), _MOST_INDICATORS))
    # Scaled so, the sum of squares is Pearson's chi-square, a little damped for very rare labels.
    indicators *= np.sqrt(rows / (totals + 5))[:, None]
    return ClassMap(lumping(common, len(totals)), indicators)


def label_means(profiles: Profiles, labels: LabelMap) -> list[Array]:
    """The pooled means of what `labels.compared` gives."""
    label, rows = profiles.label, profiles.rows.sum()
    if isinstance(label, Numbers):
        values, counts = label.distribution(0)
    else:
        counts = np.array([rows]) if label is None else label.sum(axis=0)
        values = np.arange(len(counts))
    return [counts @ each / rows for each in labels.compared(values)]


def _sentinel(numbers: Numbers, column: int, end: int) -> float | None:
    """The lowest or highest repeated value, if it may be a code for "not measured"."""
    repeated = numbers.ends[:, end, column]
    if np.isnan(repeated).all() or numbers.distinct[column] < 3:
        return None
    value = float((np.nanmin, np.nanmax)[end](repeated))
    values, counts = numbers.distribution(column)
    inner = values < value if end else values > value
    if inner.sum() < 3 or counts[inner].sum() < 0.99 * counts[values != value].sum():
        return None
    low, middle, high = quantiles(values[inner], counts[inner], [0.25, 0.5, 0.75])
    is_code = value in _USUAL_CODES and (low >= 0 if value == -1 else abs(value - middle) > high - low)
    # A rare grade of a short scale is no code.
    is_far = numbers.distinct[column] > 7 and abs(value - middle) > 2.5 * (high - low) > 0
    return value if is_code or is_far else None


def _column_statistics(profiles: Profiles, layout: RowLayout) -> tuple[ColumnStatistics, Array, Array]:
    """The statistics; each one's mean at each site, or NaN if it is unknown; and its rank in its field."""
    numbers, rows = profiles.numbers, profiles.rows[:, None]
    numeric, knots = np.flatnonzero(layout.is_number), _knots(numbers)
    known = np.zeros((len(rows), len(layout.fields)))
    known[:, numeric] = numbers.known
    values: list[tuple[Any, float, int, Array]] = []
    for field, tallies in zip(np.flatnonzero(~layout.is_number), profiles.categories, strict=True):
        known[:, field] = [counts.sum() for _, counts in tallies]
        codes, shares = _common_categories(tallies, layout.fields[int(field)].named)
        values += [(field, code, rank, shares[:, rank]) for rank, code in enumerate(codes)]
    for column, field in enumerate(numeric):
        found = (_sentinel(numbers, column, end) for end in (0, 1))
        values += [(field, v, TESTED_CATEGORIES, np.full(len(rows), np.nan)) for v in found if v is not None]
    incomplete = np.flatnonzero((known < rows).any(axis=0))
    scores = [to_scores(runs.means, knots) for runs in numbers.runs]
    means = [
        numbers.site_means(scores),
        numbers.site_means(map(np.abs, scores)),
        1 - known[:, incomplete] / rows,
    ]
    fields = np.concatenate([numeric, numeric, incomplete, [each[0] for each in values]]).astype(np.int64)
    kind = np.repeat(list(Statistic), [len(numeric), len(numeric), len(incomplete), len(values)])
    before = np.zeros(len(fields) - len(values))
    value, rank = (np.concatenate([before, [each[j] for each in values]]) for j in (1, 2))
    by_site = np.column_stack([*means, *(each[3] for each in values)])
    by_site[(known[:, fields] == 0) & (kind != Statistic.MISSING)] = np.nan
    return ColumnStatistics(fields, kind, value, knots), by_site, rank


def _common_categories(by_site: Sequence[tuple[Array, Array]], named: int) -> tuple[Array, Array]:
    """The commonest of the `named` codes, and each site's shares of them."""
    site = np.repeat(np.arange(len(by_site)), [len(codes) for codes, _ in by_site])
    codes, counts = (np.concatenate(part) for part in zip(*by_site, strict=True))
    totals = np.bincount(codes.astype(np.int64), counts)
    totals[named:] = 0
    common = np.argsort(-totals, kind="stable")[: min(TESTED_CATEGORIES, np.count_nonzero(totals))]
    table = np.zeros((len(by_site), len(common) + 1))
    np.add.at(table, (site, lumping(common, len(totals))[codes.astype(np.int64)]), counts)
    return common, table[:, :-1] / np.maximum(table.sum(axis=1, keepdims=True), 1)


def _components(sketch: Sketch, directions: Array, rows: int) -> tuple[Components, Array]:
    """Principal axes by Nyström's method, and the variance along each. Words count by their rarity."""
    weights = np.ones(len(sketch.mean)) if sketch.used is None else 1 + np.log((1 + rows) / (1 + sketch.used))
    scatter = sketch.scatter.astype(np.float64) / rows
    core, turn = np.linalg.eigh(directions.T @ scatter)
    clear = core > max(1e-6 * core[-1], 1e-12 * np.square(sketch.mean).max())
    root = weights[:, None] * scatter @ (turn[:, clear] / np.sqrt(core[clear]))
    axes, deviations, _ = np.linalg.svd(root, full_matrices=False)
    variances, whole = np.square(deviations[:_COMPONENTS]), weights**2 @ sketch.spread / rows
    rest = float(whole - variances.sum()) if len(deviations) > _COMPONENTS else 0.0
    mean, axes = sketch.mean.astype(np.float32), axes[:, :_COMPONENTS].astype(np.float32)
    return Components(mean, weights, axes, max(rest, 0)), variances


def _between(by_site: Array, rows: Counts) -> tuple[Array, Array]:
    """The pooled means, and the sites' differences from those, scaled to give the variance between sites."""
    weights = rows[:, None] * ~np.isnan(by_site)
    centre = np.nansum(by_site * weights, axis=0) / np.maximum(weights.sum(axis=0), 1)
    return centre, np.nan_to_num(by_site - centre) * np.sqrt(rows / rows.sum())[:, None]


def _fourier_features(inputs: Array, count: int, rng: Rng) -> FourierFeatures:
    """Fourier features of several wavelengths, over inputs that have a total variance of about 1."""
    frequencies = inputs @ rng.standard_normal((inputs.shape[1], count)) * np.geomspace(0.8, 2.2, count)
    return FourierFeatures(
        frequencies.astype(np.float32), rng.uniform(0, 2 * np.pi, count).astype(np.float32)
    )


def map_features(
    profiles: Profiles, layout: RowLayout, directions: Sequence[Array], rng: Rng, widest: int | None = None
) -> FeatureMap:
    """The map of the features. With many sites it is narrower, since each sends a Gram matrix.

    It has about `widest` features at most, of which the linear ones come first.
    """
    rows, room = int(profiles.rows.sum()), int(np.sqrt(_GRAM_CELLS / len(profiles.rows)))
    statistics, by_site, rank = _column_statistics(profiles, layout)
    in_model = np.array([field.modelled for field in layout.fields], bool)[statistics.field]
    most = min(256 if len(profiles.rows) <= 30 else 96, room // 2)
    if widest is not None:
        most, room = min(most, max(3 * widest // 4, 1)), min(room, widest)
    usable = in_model & (statistics.aspect != Statistic.SPREAD) & (rank < TESTED_CATEGORIES)
    spreads = in_model & (statistics.aspect == Statistic.SPREAD)
    if widest is not None and 16 * spreads.sum() > room - usable.sum() and (usable | spreads).sum() <= most:
        # There is no room for a curve along each column. Its distance from the middle is the cheapest bend.
        usable |= spreads
    modelled = np.flatnonzero(usable if usable.sum() <= most else usable & (rank < _MODELLED_CATEGORIES))
    centre, apart = _between(by_site, profiles.rows)
    is_level, share = statistics.aspect[modelled] == Statistic.LEVEL, centre[modelled]
    is_spread = statistics.aspect[modelled] == Statistic.SPREAD
    # An indicator weighs as much as a number, and so does a block's first component.
    weights = [np.select([is_level, is_spread], [1, 0.5], np.sqrt(2))]
    variances = [np.select([is_level, is_spread], [1, 1 - 2 / np.pi], share * (1 - share) + 0.01)]
    components, differences = [], [apart[:, modelled]]
    for sketch, sketched_along, means in zip(
        profiles.sketches, directions, profiles.block_means, strict=True
    ):
        reduce, along = _components(sketch, sketched_along, rows)
        components.append(reduce)
        variances.append(along)
        weights.append(np.repeat(along[:1] ** -0.5, len(along)))
        differences.append(_between(means * reduce.weights @ reduce.axes, profiles.rows)[1])
    weight, variance = np.concatenate(weights), np.concatenate(variances)
    whole = np.diag(weight) / np.sqrt(weight**2 @ variance or 1)
    linear = np.diag(variance**-0.5)
    if len(linear) > most:
        linear = whole @ rng.standard_normal((len(linear), most))
    spare = min(max(room - linear.shape[1], 0), max(rows // 8, 16)) if len(linear) else 0
    levels = np.flatnonzero(statistics.aspect == Statistic.LEVEL)
    in_level, in_spread = (np.square(apart[:, at]).sum(axis=0) for at in (levels, levels + len(levels)))
    shift = in_level + 3 * in_spread
    varied = in_model[levels] & (np.ptp(statistics.knots, axis=0) > 0) & (profiles.numbers.deviation > 0)
    curved = np.flatnonzero(varied)[np.argsort(-shift[varied], kind="stable")][: min(12, spare // 16)]
    site_axes, shares = _site_directions(np.hstack(differences), weight, variance, min(3, -(-spare // 48)))
    axes = np.hstack([np.eye(len(weight))[:, np.searchsorted(modelled, curved)], site_axes])
    shares = np.concatenate([shift[curved], shares]) + 1e-9
    local = min(24, spare // 8) if len(shares) else 0
    fourier_count = np.clip(spare - len(shares) * len(BELLS) - len(curved) - local, spare // 3, 128)
    numbers = profiles.numbers
    return FeatureMap(
        statistics,
        components,
        modelled,
        np.pad(share, (0, len(weight) - len(share))).astype(np.float32),
        linear.astype(np.float32),
        _fourier_features(whole, fourier_count, rng),
        axes.astype(np.float32),
        _fourier_features(axes * np.sqrt(shares / shares.sum()), local, rng),
        statistics.field[curved],
        numbers.pooled(numbers.means)[curved],
        numbers.deviation[curved],
    )


def _site_directions(differences: Array, weight: Array, variance: Array, most: int) -> tuple[Array, Array]:
    """The standardised directions in which the sites' means differ most, and the sites' share of each."""
    _, lengths, turn = np.linalg.svd(differences * weight, full_matrices=False)
    count = min(most, len(differences) - 1)
    directions, between = turn[:count].T * weight[:, None], np.square(lengths[:count])
    whole = np.maximum(variance @ np.square(directions), 1.3 * between)
    return directions / np.sqrt(whole), between / whole
