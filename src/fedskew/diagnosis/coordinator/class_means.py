"""What the sites' means of each class tell: labels that trade places, and features that differ."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import chdtrc, ndtr

from fedskew.core.types import Array
from fedskew.diagnosis.coordinator.compare import Contrast, tail

_SWAP_LEVEL = 1e-3
_MOST_LABELS = 20


@dataclass(frozen=True)
class Trade:
    """Two labels that these sites record the other way round."""

    labels: tuple[int, int]
    sites: list[int]
    p_value: float


def label_effects(by_label: Contrast, count: int) -> Array:
    """For each label, how far its features differ between sites, or 0 where that may be chance."""
    (excess, share), cells = by_label.excess(np.ones(by_label.sites, bool)), by_label.cells
    between, rows, second = (
        np.bincount(cells.stratum, each, count)
        for each in (excess * share**2, cells.rows, cells.second / cells.rows**2)
    )
    return np.asarray(between * (between > 4 * np.sqrt(2 * second)) / np.maximum(rows, 1) / by_label.variance)


def outside_the_classes(by_label: Contrast, pooled: Array, rank: int) -> float:
    """The p-value of cell means that leave the space that the classes span.

    Other label shares, swaps and label noise only mix the classes, so all means stay in one space, whose
    `rank` is C - 1. It is fitted to the cells, since a swap collapses the `pooled` means of its two classes.
    """
    cells, noise = by_label.cells, by_label.noise * by_label.cells.rows
    means, root = by_label.means + pooled[cells.stratum], np.sqrt(cells.rows)[:, None]
    scaled = (means - cells.rows @ means / cells.rows.sum()) * root
    width, several = means.shape[1], cells.crowding < cells.rows**2
    if not several.any() or min(len(means) - 1, width) <= rank:
        return 1
    left = np.linalg.eigvalsh(scaled.T.astype(np.float64) @ scaled)[: width - rank].sum()
    each = np.where(several, noise, cells.own / cells.rows)
    excess = left - each.sum() * (1 - (rank + 1) / len(means))
    variance = 2 * np.sum(cells.second[several] / (cells.rows**2 - cells.crowding)[several]) / several.mean()
    return float(tail(excess, variance, 2 * variance**2 / max(each.sum(), 1e-12)))


def find_trades(by_label: Contrast, pooled: Array, effects: Array) -> list[Trade]:
    """Pairs of labels whose difference in the features points one way at some sites, and back at others."""
    cells, labels = by_label.cells, np.sort(np.argsort(-effects, kind="stable")[:_MOST_LABELS])
    kept = np.isin(cells.stratum, labels)
    places = by_label.site[kept], np.searchsorted(labels, cells.stratum[kept])
    # What a site adds to all its classes alike is a matter of features.
    offsets = np.zeros((by_label.sites, by_label.means.shape[1]))
    np.add.at(offsets, by_label.site, cells.sums)
    offsets /= np.maximum(np.bincount(by_label.site, cells.rows, by_label.sites), 1)[:, None]
    weights, residuals = (
        np.zeros((by_label.sites, len(labels))),
        np.zeros((by_label.sites, len(labels), pooled.shape[1])),
    )
    weights[places], residuals[places] = (cells.rows**2 / cells.crowding)[kept], by_label.means[kept]
    pairs = [(a, b) for a, b in combinations(range(len(labels)), 2) if effects[labels[[a, b]]].any()]
    trades = []
    for a, b in pairs:
        difference = residuals[:, a] - residuals[:, b] + pooled[labels[a]] - pooled[labels[b]]
        weight = weights[:, a] * weights[:, b] / np.maximum(weights[:, a] + weights[:, b], 1e-12)
        if (found := _reversed(difference, weight, _SWAP_LEVEL / len(pairs))) is None:
            continue
        direction, gap, sites, p_value = found
        # Sub-populations can reverse a difference too, but they move the other classes along it as well.
        along = np.delete((residuals - offsets[:, None]) @ direction, [a, b], axis=1)
        rows = np.delete(weights, [a, b], axis=1)
        moved = (np.sum(rows * along**2) - np.count_nonzero(rows)) / max(rows.sum(), 1)
        pair = np.sum(weights[:, [a, b]] * ((residuals[:, [a, b]] - offsets[:, None]) @ direction) ** 2)
        if moved < 0.2 * min(gap**2 / 4, pair / weights[:, [a, b]].sum()):
            trades.append(Trade((int(labels[a]), int(labels[b])), sites, p_value * len(pairs)))
    return trades


def _reversed(difference: Array, weight: Array, level: float) -> tuple[Array, float, list[int], float] | None:
    """The direction and the length of a difference that some sites reverse; those sites; and the p-value.

    The features have variance 1 over all rows, and so at most that within a class.
    """
    count, scaled = np.count_nonzero(weight), difference * np.sqrt(weight)[:, None]
    if count < 2:
        return None
    direction = np.linalg.svd(scaled, full_matrices=False)[2][0]
    # Each site is judged along the direction that the other sites give.
    along = scaled @ direction
    others = along @ scaled - along[:, None] * scaled
    z = np.sum(scaled * others, axis=1) / np.maximum(np.linalg.norm(others, axis=1), 1e-12)
    camps = [z > 0, z < 0]
    p_values = [min(ndtr(-np.abs(z[c]).max(initial=0)) * count, chdtrc(count, z[c] @ z[c])) for c in camps]
    if max(p_values) > level:
        return None
    means = [weight[camp] @ difference[camp] / weight[camp].sum() for camp in camps]
    lengths = [
        np.sqrt(max(mean @ mean - len(mean) / weight[camp].sum(), np.square(mean @ direction)))
        for mean, camp in zip(means, camps, strict=True)
    ]
    steps, middle = difference @ direction, [mean @ direction for mean in means]
    scatter = (weight @ np.square(steps - np.where(camps[0], *middle)) - count) / weight.sum()
    gap = float(np.sqrt(abs(middle[0] * middle[1])))
    if (
        means[0] @ means[1] > -0.6 * lengths[0] * lengths[1]
        or max(lengths) > 3 * min(lengths)
        or scatter > 0.2 * gap**2
    ):
        return None
    first = int(np.flatnonzero(z)[0])
    odd = min(camps, key=lambda camp: (camp.sum(), camp[first]))
    # A site is named where a swap makes its rows at least twenty times as likely.
    sure = odd & (2 * np.abs(z) * gap * np.sqrt(weight) > 3)
    return direction, gap, np.flatnonzero(sure).tolist(), float(max(p_values))
