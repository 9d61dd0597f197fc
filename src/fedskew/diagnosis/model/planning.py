"""From the sites' profiles to the plan of round 2."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any, get_args

import numpy as np
from scipy.special import ndtr

from fedskew.core.arrays import Array, Mask, Rng, lumping
from fedskew.diagnosis.model.faults import sentinels, set_aside
from fedskew.diagnosis.model.plan import BELLS, SCORES, Aspect, RowPlan, to_scores
from fedskew.diagnosis.model.profiles import Numbers, Profiles, quantiles
from fedskew.diagnosis.model.rows import LabelKind

# Limits of time and memory. No table of the sites' sums has many more cells than the first.
CELLS = 4_000_000
_MOST_CODES, _MOST_LINEAR, _MOST_WAVES, _MOST_CURVED, _MOST_PAIRED = 100, 256, 128, 12, 20
# There is always room for a block's components.
_LEAST_ROOM = 54
# A feature beyond the linear ones needs so many rows, and a hat function or an interval of time so many.
_ROWS_A_FEATURE, _ROWS_A_HAT, _MOST_HATS = 8, 150, 16
# Under noise there are `_AFFORDABLE` * (rows / deviation of the noise in a pooled count)^(2/3) features. The
# noise in their covariance then stays below about a third of their variance.
_AFFORDABLE = 0.2
# A rare value is scaled as if it had this variance, so that it does not become a huge feature.
_LEAST_VARIANCE = 0.02
# A label is extreme so many times the width of its middle 90% beyond that: 11 deviations, if it is normal.
_FENCE = 3


@dataclass(frozen=True)
class _Statistics:
    """The columns' statistics, and their means at each site, which are NaN where the column is missing."""

    column: Array
    aspect: Array
    value: Array
    by_site: Array


def make_plan(profiles: Profiles, rng: Rng) -> RowPlan:
    """The plan, with as many features as the rows, the noise and the memory allow."""
    layout, rows = profiles.layout, profiles.rows
    budgets = np.array([site.budget for site in profiles.sites])
    bounded = bool(np.isfinite(budgets).any())
    width = room = max(int(np.sqrt(CELLS / len(rows))), _LEAST_ROOM)
    if bounded:
        # A site whose noise swamps its sums is given little weight, so it adds little noise to the totals.
        precision = np.square(rows) @ np.minimum(budgets, np.median(budgets))
        width = min(width, int(_AFFORDABLE * precision ** (1 / 3)))
    knots = _knots(
        profiles.numbers,
        np.array([field.block is not None or not field.modelled for field in layout.fields], bool)[
            layout.is_number
        ],
    )
    statistics = _column_statistics(profiles, knots, most=width if bounded else _MOST_CODES)
    centre, scale, apart = _standardised(statistics, profiles, knots)
    modelled = _modelled(statistics, profiles)
    weights = _wave_weights(statistics, scale, profiles)[modelled]
    to_linear: Array = np.eye(len(modelled), dtype=np.float32)
    if len(modelled) > (most := min(_MOST_LINEAR, room * 2 // 3)):
        to_linear = weights[:, None] * rng.standard_normal((len(modelled), most))
    spare = (
        min(max(width - to_linear.shape[1], 0), int(rows.sum()) // _ROWS_A_FEATURE) if len(modelled) else 0
    )
    # Blocks have no single columns to bend along.
    single = np.array([layout.fields[j].block is None for j in statistics.column[modelled]], bool)
    levels = np.flatnonzero(single & (statistics.aspect[modelled] == Aspect.LEVEL))
    levels = levels[profiles.numbers.distinct[modelled[levels]] > 1]
    shift = np.square(apart).sum(axis=0)
    levels = levels[
        np.argsort(-shift[modelled[levels]] - shift[modelled[levels] + knots.shape[1]], kind="stable")
    ]
    varied = levels[profiles.numbers.distinct[modelled[levels]] > 2]
    # A column's distance from the middle is the cheapest curve, so each gets that before any gets more.
    bends = modelled[varied[: min(spare, _MOST_WAVES // 2)]] + knots.shape[1]
    spare -= len(bends)
    curved = varied[: min(_MOST_CURVED, spare // (2 * len(BELLS) + 2))]
    site_axes = _site_axes(apart[:, modelled], min(3, len(rows) - 1, spare // (6 * len(BELLS))))
    axes = np.hstack([np.eye(len(modelled))[:, curved], site_axes])
    waves = min(spare - axes.shape[1] * len(BELLS) - len(curved), _MOST_WAVES)
    # A few waves would only thin out the budget.
    waves = waves if waves >= len(BELLS) or not bounded else 0
    frequencies = (
        weights[:, None] * rng.standard_normal((len(modelled), waves)) * np.geomspace(0.8, 2.2, waves)
    )
    phases = rng.uniform(0, 2 * np.pi, waves)
    numbers, raw = profiles.numbers, modelled[curved]
    paired = np.sort(levels[: _MOST_PAIRED if to_linear.shape[0] == to_linear.shape[1] else 0])
    hats = int(np.clip(min(rows.sum() // _ROWS_A_HAT, width // 6), 3, _MOST_HATS))
    most_classes = max(min(_MOST_CODES, CELLS // (len(rows) * max(len(scale), width, 1))), _MOST_HATS)
    return RowPlan(
        bounded=np.array(bounded),
        column=statistics.column,
        aspect=statistics.aspect,
        value=statistics.value,
        centre=centre.astype(np.float32),
        scale=scale.astype(np.float32),
        knots=knots,
        modelled=modelled,
        to_linear=to_linear.astype(np.float32),
        bends=bends,
        axes=axes.astype(np.float32),
        raw=np.column_stack(
            [statistics.column[raw], numbers.pooled(numbers.means)[raw], numbers.deviation[raw]]
        ),
        frequencies=frequencies.astype(np.float32),
        phases=np.array(
            [phases, np.exp(-np.square(frequencies).sum(axis=0) / 2) * np.cos(phases)], np.float32
        ),
        pairs=np.array(list(combinations(paired, 2)), np.int64).reshape(-1, 2),
        **_label_plan(profiles, hats, most_classes, bounded),
    )


def _knots(numbers: Numbers, straight: Mask) -> Array:
    """The quantiles of each column. Those that are `straight` are only standardised."""
    knots = numbers.pooled(numbers.means) + np.outer(SCORES, numbers.deviation)
    for j in np.flatnonzero(~straight).tolist():
        knots[:, j] = quantiles(*numbers.distribution(j), ndtr(SCORES))
    return np.asarray(knots)


def _column_statistics(profiles: Profiles, knots: Array, most: int) -> _Statistics:
    """Each number's level and spread, missing values, sentinels, and the `most` commonest categories."""
    layout, numbers, known, rows = profiles.layout, profiles.numbers, profiles.known, profiles.rows[:, None]
    numeric = np.flatnonzero(layout.is_number)
    values: list[tuple[int, float, Array]] = []
    for field in np.flatnonzero(~layout.is_number).tolist():
        site, codes, counts = profiles.tallies(field)
        totals = np.bincount(codes, counts, layout.fields[field].named + 1)
        # The categories without a name are one more. Of two, the commoner tells all.
        used = np.count_nonzero(totals)
        common = np.argsort(-totals, kind="stable")[
            : 1 if used == 2 else min(max(most, 2), _MOST_CODES, used)
        ]
        table = np.zeros((len(rows), len(common) + 1))
        np.add.at(table, (site, lumping(common, len(totals))[codes]), counts)
        values += [(field, code, table[:, place]) for place, code in enumerate(common.tolist())]
    for number, field in enumerate(numeric.tolist()):
        if layout.fields[field].block is None and layout.fields[field].modelled:
            values += [(field, each, numbers.count_of(number, each)) for each in sentinels(numbers, number)]
    # Noise alone leaves a few rows unaccounted for.
    incomplete = np.flatnonzero((rows - known > 0.5 + 3 * np.sqrt(profiles.noise)[:, None]).any(axis=0))
    scores = [to_scores(runs.means, knots) for runs in numbers.runs]
    column = np.concatenate([numeric, numeric, incomplete, [each[0] for each in values]]).astype(np.int64)
    aspect = np.repeat(list(Aspect), [len(numeric), len(numeric), len(incomplete), len(values)])
    by_site = np.column_stack(
        [
            numbers.site_means(scores),
            numbers.site_means(map(np.abs, scores)),
            (1 - known[:, incomplete] / rows).clip(0),
            *(counts / np.maximum(known[:, field], 1) for field, _, counts in values),
        ]
    )
    by_site[(known[:, column] == 0) & (aspect != Aspect.MISSING)] = np.nan
    value = np.pad([each[1] for each in values], (len(column) - len(values), 0)).astype(np.float64)
    return _Statistics(column, aspect, value, by_site)


def _standardised(statistics: _Statistics, profiles: Profiles, knots: Array) -> tuple[Array, Array, Array]:
    """Each statistic's mean and deviation, and the sites' differences, scaled to their variance."""
    aspect, by_site, numbers = statistics.aspect, statistics.by_site, profiles.numbers
    weights = np.where(aspect == Aspect.MISSING, profiles.rows[:, None], profiles.known[:, statistics.column])
    centre = np.nansum(by_site * weights, axis=0) / np.maximum(weights.sum(axis=0), 1)
    squares = numbers.pooled(
        numbers.site_means(np.square(to_scores(runs.means, knots)) for runs in numbers.runs)
    )
    variance = np.concatenate([squares, squares, centre[aspect >= Aspect.MISSING]]) - np.square(centre)
    # A component's runs may be too few to show its spread, which is that of a standardised number.
    is_block = np.array([field.block is not None for field in profiles.layout.fields], bool)[
        statistics.column
    ]
    variance[is_block & (aspect == Aspect.LEVEL)] = 1
    variance[is_block & (aspect == Aspect.SPREAD)] = 1 - 2 / np.pi
    scale = np.sqrt(np.maximum(variance, _LEAST_VARIANCE))
    shares = np.sqrt(profiles.rows / profiles.rows.sum())[:, None]
    return centre, scale, np.nan_to_num(by_site - centre) / scale * shares


def _modelled(statistics: _Statistics, profiles: Profiles) -> Array:
    """The statistics that the model uses: none that gives a site away by how it keeps its records."""
    layout, aspect = profiles.layout, statistics.aspect
    usable = np.array([field.modelled for field in layout.fields], bool) & ~set_aside(profiles)
    is_sentinel = (aspect == Aspect.VALUE) & layout.is_number[statistics.column]
    one_site_only = np.nanmax(statistics.by_site, axis=0, initial=0) > 0.9
    gives_away = (is_sentinel | (aspect == Aspect.MISSING)) & one_site_only
    return np.flatnonzero(usable[statistics.column] & (aspect != Aspect.SPREAD) & ~gives_away)


def _wave_weights(statistics: _Statistics, scale: Array, profiles: Profiles) -> Array:
    """Weights under which the modelled statistics have a total variance of about 1.

    A column of categories weighs as much as a number, and so does a block's first component.
    """
    layout = profiles.layout
    by_field = np.ones(len(layout.fields))
    deviation, blocks = by_field.copy(), np.array([field.block or "" for field in layout.fields], str)
    deviation[layout.is_number] = profiles.numbers.deviation
    for block in np.unique(blocks[blocks != ""]):
        by_field[blocks == block] = deviation[blocks == block] / (deviation[blocks == block].max() or 1)
    weights = by_field[statistics.column] * np.where(
        statistics.aspect >= Aspect.MISSING, np.sqrt(2) * scale, 1
    )
    return np.asarray(weights / (np.linalg.norm(weights[_modelled(statistics, profiles)]) or 1))


def _site_axes(apart: Array, most: int) -> Array:
    """The directions in which the sites' means differ most. A model's errors would matter there."""
    if not apart.size or not most:
        return np.zeros((apart.shape[1], 0))
    _, lengths, turn = np.linalg.svd(apart, full_matrices=False)
    return np.asarray(turn[:most].T / np.sqrt(1 + np.square(lengths[:most])))


def _label_plan(profiles: Profiles, hats: int, most_classes: int, bounded: bool) -> dict[str, Any]:
    layout, kind = profiles.layout, profiles.layout.label
    target, mixed, targets = np.zeros(0, np.int64), -1, int(kind != "none")
    knots, scale, hazard = np.zeros(len(SCORES)), np.zeros(4), np.zeros((2, 0))
    if kind in ("classes", "findings"):
        totals = profiles.label_counts.sum(axis=0)
        named = len(totals) - layout.lumped
        target = np.sort(np.argsort(-totals[:named], kind="stable")[:most_classes])
        targets, hats = len(target), 0
        if kind == "classes":
            mixed = len(target) if len(target) < len(totals) else -1
            target = lumping(target, len(totals))
            targets = 1 if target.max() < 2 else int(target.max()) + 1
    elif kind == "number":
        values, counts = profiles.label_numbers.distribution(0)
        knots, (low, high) = quantiles(values, counts, ndtr(SCORES)), quantiles(values, counts, (0.05, 0.95))
        margin = _FENCE * (high - low) or np.finfo(np.float32).max
        inner, weights = np.append(values, low).clip(low - margin, high + margin), np.append(counts, 1e-9)
        mean = np.average(inner, weights=weights)
        deviation = np.sqrt(np.average(np.square(inner - mean), weights=weights)) or 1.0
        scale = np.array([mean, deviation, low - margin, high + margin])
    elif kind == "time":
        knots, hazard = _times(profiles.label_numbers, hats if bounded else _MOST_HATS)
        censored, events = (profiles.label_numbers.distribution(each)[1].sum() for each in (0, 1))
        scale[1] = events / max(censored + events, 1)
    counts_events = targets == 1 and kind in ("classes", "time")
    risk_groups = (6 if bounded else 24) if counts_events else 0
    settings = [len(layout.fields), targets, hats if kind != "none" else 0, risk_groups]
    return {
        "settings": np.array([*settings, get_args(LabelKind).index(kind)]),
        "target": target,
        "mixed": np.array(mixed),
        "label_knots": knots[:, None],
        "label_scale": scale,
        "hazard": hazard,
    }


def _times(runs: Numbers, intervals: int) -> tuple[Array, Array]:
    """The quantiles of all times, and a hazard that is constant on intervals with equally many events."""
    censored, events = runs.distribution(0), runs.distribution(1)
    times, counts = (np.concatenate(pair) for pair in zip(censored, events, strict=True))
    order = np.argsort(times)
    starts = np.unique(np.append(0, quantiles(*events, np.arange(1, intervals) / intervals)))
    # An event at the very end of an interval belongs to it.
    seen = np.bincount((np.searchsorted(starts, events[0]) - 1).clip(0), events[1], len(starts))
    at_risk = counts @ (times[:, None] - starts).clip(0, np.diff(starts, append=np.inf))
    rates = np.divide(seen, at_risk, out=np.zeros(len(starts)), where=at_risk > 0)
    return quantiles(times[order], counts[order], ndtr(SCORES)), np.array([starts, rates])
