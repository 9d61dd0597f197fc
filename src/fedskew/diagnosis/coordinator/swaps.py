"""Labels that trade places, so that some sites reverse the difference between their means."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import chdtrc, ndtr

from fedskew.core.arrays import Array, Mask
from fedskew.diagnosis.coordinator.compare import Contrast

_LEVEL = 1e-3
_MOST_LABELS = 20


@dataclass(frozen=True)
class Trade:
    """Two labels that these sites record the other way round."""

    labels: tuple[int, int]
    sites: list[int]
    p_value: float


@dataclass(frozen=True)
class _Reversal:
    """A difference of about `length` along `direction`, which the `odd` sites reverse, some for `sure`."""

    direction: Array
    length: float
    odd: Mask
    sure: Mask
    p_value: float


def find_trades(by_label: Contrast, pooled: Array, effects: Array) -> list[Trade]:
    """Look among the labels with the largest `effects`. `pooled` has each label's mean over all sites."""
    cells, labels = by_label.cells, np.sort(np.argsort(-effects, kind="stable")[:_MOST_LABELS])
    kept = np.isin(cells.stratum, labels)
    places = by_label.site[kept], np.searchsorted(labels, cells.stratum[kept])
    rows = np.zeros((by_label.sites, len(labels)))
    residuals = np.zeros((*rows.shape, pooled.shape[1]))
    rows[places], residuals[places] = (cells.rows**2 / cells.crowding)[kept], by_label.means[kept]
    pairs = [[a, b] for a, b in combinations(range(len(labels)), 2) if effects[labels[[a, b]]].any()]
    trades = []
    for a, b in pairs:
        difference = residuals[:, a] - residuals[:, b] + pooled[labels[a]] - pooled[labels[b]]
        found = _reversal(difference, _harmonic(rows[:, a], rows[:, b]), _LEVEL / len(pairs))
        if (
            found
            and _only_the_pair_moves(residuals, rows, [a, b], found)
            and _they_meet(residuals, rows, [a, b], found)
        ):
            sites = np.flatnonzero(found.sure).tolist()
            trades.append(Trade((int(labels[a]), int(labels[b])), sites, found.p_value * len(pairs)))
    return trades


def _harmonic(a: Array, b: Array) -> Array:
    """The precision of a difference between means of so many rows."""
    return np.asarray(a * b / np.maximum(a + b, 1e-12))


def _reversal(difference: Array, weight: Array, level: float) -> _Reversal | None:
    """Two clear camps with opposite differences. Within a class, a feature's variance is at most 1."""
    count, scaled = np.count_nonzero(weight), difference * np.sqrt(weight)[:, None]
    if count < 2:
        return None
    direction = np.linalg.svd(scaled, full_matrices=False)[2][0]
    # Each site is judged along the direction that the other sites give.
    along = scaled @ direction
    others = along @ scaled - along[:, None] * scaled
    z = np.sum(scaled * others, axis=1) / np.maximum(np.linalg.norm(others, axis=1), 1e-12)
    camps = [z > 0, z < 0]
    p_value = max(min(ndtr(-np.abs(z[c]).max(initial=0)) * count, chdtrc(count, z[c] @ z[c])) for c in camps)
    if p_value > level:
        return None
    means = np.array([weight[camp] @ difference[camp] / weight[camp].sum() for camp in camps])
    steps, noise = means @ direction, [len(direction) / weight[camp].sum() for camp in camps]
    lengths, length = (
        np.sqrt(np.maximum(np.square(means).sum(axis=1) - noise, steps**2)),
        np.sqrt(abs(steps.prod())),
    )
    opposite = means[0] @ means[1] < -0.6 * lengths.prod() and lengths.max() < 3 * lengths.min()
    scatter = (weight @ np.square(difference @ direction - np.where(camps[0], *steps)) - count) / weight.sum()
    if not opposite or scatter > 0.2 * length**2:
        return None
    # Of two equal camps, the first site's is the norm.
    odd = min(camps, key=lambda camp: (camp.sum(), camp[np.flatnonzero(z)[0]]))
    # A site is named where a swap makes its rows at least twenty times as likely.
    sure = odd & (2 * np.abs(z) * length * np.sqrt(weight) > np.log(20))
    return _Reversal(direction, float(length), odd, sure, float(p_value))


def _only_the_pair_moves(residuals: Array, rows: Array, pair: list[int], found: _Reversal) -> bool:
    """Sub-populations can reverse a difference too, but they move the other classes along it as well."""
    along = residuals @ found.direction
    # What a site adds to all its classes alike is a matter of features.
    along -= (np.sum(rows * along, axis=1) / np.maximum(rows.sum(axis=1), 1))[:, None]
    moves, others = np.sum(rows * along**2, axis=0), np.delete(rows, pair, axis=1)
    moved = (moves.sum() - moves[pair].sum() - np.count_nonzero(others)) / max(others.sum(), 1)
    return bool(moved < 0.2 * min(found.length**2 / 4, moves[pair].sum() / rows[:, pair].sum()))


def _they_meet(residuals: Array, rows: Array, pair: list[int], found: _Reversal) -> bool:
    """Whether each label lands where the other was. Turned images can reverse a difference elsewhere."""
    sizes = [rows[camp].sum(axis=0) for camp in (found.odd, ~found.odd)]
    here, there = (
        np.einsum("kc,kcd->cd", rows[camp], residuals[camp]) / np.maximum(size, 1e-12)[:, None]
        for camp, size in zip((found.odd, ~found.odd), sizes, strict=True)
    )
    precision = _harmonic(*sizes)
    # The pair's mean move less that of all classes, which no exchange of labels changes.
    contrast = np.isin(np.arange(len(precision)), pair) / 2 - (precision > 0) / np.count_nonzero(precision)
    noise = len(found.direction) * np.sum(contrast**2 / np.where(precision > 0, precision, np.inf))
    return bool(np.square(contrast @ (here - there)).sum() - noise < 0.15 * found.length**2)
