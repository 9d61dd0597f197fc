"""The table columns behind a difference, and columns that should not be there."""

import numpy as np
from scipy.special import chdtrc

from fedskew.core.errors import warn
from fedskew.core.text import short
from fedskew.core.types import Array
from fedskew.diagnosis.permutation import centred, sum_by_code
from fedskew.diagnosis.sample import Sample
from fedskew.diagnosis.standouts import Standouts, client_words
from fedskew.inputs.matrix import Variable, expand
from fedskew.numerics.scores import normal_scores

_CHANCE = 1e-3
_MOST_COLUMNS = 5


def warn_of_row_ids(columns: list[Variable]) -> None:
    """Warn of text or whole numbers that never repeat, and that count up or fill their range."""
    for column in columns:
        values = column.values
        if len(values) < 20 or (values % 1 != 0).any() or len(np.unique(values)) < len(values):
            continue
        named = column.name.strip().lower().replace(" ", "_").rpartition("_")[2] in ("id", "index", "key")
        if named or (np.diff(values) > 0).all() or np.ptp(values) < 2 * len(values):
            warn(
                f"Column {column.name!r} looks like a row id or a time stamp: no value repeats. It can give "
                "the client away without being a feature. Leave it out with --ignore (ignore=)."
            )


def _value(column: Variable, value: float) -> str:
    return f"{value:.4g}" if column.categories is None else short(column.categories[int(value)], 40)


def find_dead_columns(found: Standouts, sample: Sample) -> None:
    """Call out columns that are constant or missing at a client, where chance does not explain it."""
    assert sample.columns is not None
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
            extent = (
                "every row"
                if not have[missing].any()
                else f"{np.floor(100 * gaps[missing].min()):.0f}% or more of the rows"
            )
            _tell(
                found,
                sample,
                column,
                missing,
                f"is missing in {extent}",
                f"{1 - have[~missing].sum() / sizes[~missing].sum():.0%}",
            )
        low, high = np.full(clients, np.inf), np.full(clients, -np.inf)
        np.minimum.at(low, sample.client[known], column.values[known])
        np.maximum.at(high, sample.client[known], column.values[known])
        values, totals = np.unique(column.values[known], return_counts=True)
        share = totals[np.minimum(np.searchsorted(values, low), len(values) - 1)] / known.sum()
        constant = (low == high) & (have * np.log(share) < bar) & (have >= 5) & ~missing
        if constant.any():
            one = np.ptp(low[constant]) == 0
            state = f"is constant, always {_value(column, low[constant][0])}," if one else "is constant"
            _tell(found, sample, column, constant, state, None)


def _tell(
    found: Standouts, sample: Sample, column: Variable, where: Array, state: str, elsewhere: str | None
) -> None:
    found.columns.append(column.name)
    found.clients += [sample.clients[k] for k in np.flatnonzero(where)]
    rest = f", against {elsewhere} elsewhere" if elsewhere else ""
    found.findings.append(
        f"Column {column.name!r} {state} at {client_words(sample, np.flatnonzero(where))}{rest}."
    )


def find_shifted_columns(found: Standouts, sample: Sample, strata: Array) -> dict[str, float]:
    """Name the columns that differ most, and give each one's share of variance that the client explains.

    What the strata explain is taken out first, so that label skew does not show up in every column.
    """
    assert sample.columns is not None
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
            found.findings.append(
                f"Column {column.name!r} differs most at {client_words(sample, [k])}: "
                f"{_contrast(column, sample.client == k)} elsewhere."
            )
    return shares


def _contrast(column: Variable, here: Array) -> str:
    gaps = np.isnan(column.values)
    inside, outside = column.values[here & ~gaps], column.values[~here & ~gaps]
    if abs(gaps[here].mean() - gaps[~here].mean()) > 0.25 or not (len(inside) and len(outside)):
        return f"{gaps[here].mean():.0%} missing, against {gaps[~here].mean():.0%}"
    if column.categories is None:
        return f"a mean of {inside.mean():.4g}, against {outside.mean():.4g}"
    a, b = (
        np.bincount(v.astype(np.int64), minlength=len(column.categories)) / len(v) for v in (inside, outside)
    )
    top = int((a - b).argmax())
    return f"{a[top]:.0%} are {_value(column, top)}, against {b[top]:.0%}"
