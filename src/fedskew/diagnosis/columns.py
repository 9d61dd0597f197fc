"""The table columns behind a difference, and columns that should not be there."""

from typing import Any

import numpy as np
from scipy.special import chdtrc

from fedskew.core.notes import Notes
from fedskew.core.types import Array, Mask
from fedskew.core.wording import option
from fedskew.diagnosis.findings import ConstantColumn, MissingColumn, ShiftedColumn
from fedskew.diagnosis.permutation import centred, sum_by_code
from fedskew.diagnosis.result import Standouts
from fedskew.diagnosis.sample import Sample
from fedskew.numerics.scores import normal_scores
from fedskew.numerics.variables import Variable, expand

_CHANCE = 1e-3
_MOST_COLUMNS = 5


def warn_of_row_ids(columns: list[Variable], notes: Notes) -> None:
    """Warn of text or whole numbers that never repeat, and that count up or fill their range."""
    for column in columns:
        values = column.values
        if len(values) < 20 or (values % 1 != 0).any() or len(np.unique(values)) < len(values):
            continue
        named = column.name.strip().lower().replace(" ", "_").rpartition("_")[2] in ("id", "index", "key")
        if named or (np.diff(values) > 0).all() or np.ptp(values) < 2 * len(values):
            notes.warn(
                f"Column {column.name!r} looks like a row id or a time stamp: no value repeats. It can give "
                f"the client away without being a feature. Leave it out with {option('ignore')}."
            )


def find_dead_columns(found: Standouts, sample: Sample) -> None:
    """Call out columns that are constant or missing at a client, where chance does not explain it."""
    sizes, clients = sample.sizes, len(sample.clients)
    bar = np.log(_CHANCE / clients / len(sample.columns))
    for column in sample.columns:
        known = ~np.isnan(column.values)
        if not known.any():
            continue
        have = np.bincount(sample.client[known], minlength=clients)
        gaps, rate = 1 - have / sizes, 1 - known.mean()
        # Hoeffding's bound on the chance of so many gaps.
        missing = (gaps >= 0.9) & (-2 * sizes * np.maximum(gaps - rate, 0) ** 2 < bar / 2)
        missing |= (have == 0) & (sizes * np.log(max(rate, 1e-300)) < bar)
        if missing.any():
            where, elsewhere = (
                sample.names(np.flatnonzero(missing)),
                1 - have[~missing].sum() / sizes[~missing].sum(),
            )
            _add(found, MissingColumn(column.name, where, gaps[missing].min(), elsewhere))
        low, high = np.full(clients, np.inf), np.full(clients, -np.inf)
        np.minimum.at(low, sample.client[known], column.values[known])
        np.maximum.at(high, sample.client[known], column.values[known])
        values, totals = np.unique(column.values[known], return_counts=True)
        share = totals[np.minimum(np.searchsorted(values, low), len(values) - 1)] / known.sum()
        constant = (low == high) & (have * np.log(share) < bar) & (have >= 5) & ~missing
        if constant.any():
            value = _value(column, low[constant][0]) if np.ptp(low[constant]) == 0 else None
            _add(found, ConstantColumn(column.name, sample.names(np.flatnonzero(constant)), value))


def _add(found: Standouts, finding: MissingColumn | ConstantColumn) -> None:
    found.columns.append(finding.column)
    found.clients += finding.clients
    found.findings.append(finding)


def _value(column: Variable, value: float) -> float | str:
    return float(value) if column.categories is None else str(column.categories[int(value)])


def find_shifted_columns(found: Standouts, sample: Sample, strata: Array) -> dict[str, float]:
    """Name the columns that differ most, and give each one's share of variance that the client explains.

    What the strata explain is taken out first, so that label skew does not show up in every column.
    """
    sizes, adder = sample.sizes, sum_by_code(sample.client, len(sample.clients))
    shares, clear = {}, []
    for column in sample.columns:
        values = centred(expand(column, normal_scores), strata).astype(np.float64)
        each = np.square(adder @ values).sum(axis=1) / sizes
        explained = each.sum() / max(np.square(values).sum(), 1e-9)
        shares[column.name] = max(float(explained - (len(sizes) - 1) / len(values)), 0)
        if chdtrc(len(sizes) - 1, explained * len(values)) < _CHANCE / len(sample.columns):
            # With two clients, speak of the second.
            clear.append((shares[column.name], column, 1 if len(sizes) == 2 else int(each.argmax())))
    clear.sort(key=lambda entry: -entry[0])
    for share, column, k in clear[:_MOST_COLUMNS]:
        if share >= 0.2 * clear[0][0] and column.name not in found.columns:
            found.columns.append(column.name)
            found.findings.append(_contrast(column, sample.clients[k], sample.client == k))
    return shares


def _contrast(column: Variable, client: Any, here: Mask) -> ShiftedColumn:
    gaps = np.isnan(column.values)
    inside, outside = column.values[here & ~gaps], column.values[~here & ~gaps]
    if abs(gaps[here].mean() - gaps[~here].mean()) > 0.25 or not (len(inside) and len(outside)):
        return ShiftedColumn(column.name, client, "gaps", gaps[here].mean(), gaps[~here].mean())
    if column.categories is None:
        return ShiftedColumn(column.name, client, "mean", inside.mean(), outside.mean())
    a, b = (
        np.bincount(v.astype(np.int64), minlength=len(column.categories)) / len(v) for v in (inside, outside)
    )
    top = int((a - b).argmax())
    return ShiftedColumn(column.name, client, "category", a[top], b[top], _value(column, top))
