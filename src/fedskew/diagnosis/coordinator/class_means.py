"""What the sites' means of each class tell: which labels look different, and whether labels explain it."""

import numpy as np

from fedskew.core.types import Array
from fedskew.diagnosis.coordinator.compare import Contrast, tail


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
