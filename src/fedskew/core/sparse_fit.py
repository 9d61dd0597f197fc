"""`fit` for a table that is given as its allowed cells."""

import numpy as np

from fedskew.core.errors import FedSkewError
from fedskew.core.fit import Fitted, apportion, flow_between
from fedskew.core.occupied import Occupied
from fedskew.core.types import Array, Counts, Rng
from fedskew.core.wording import option

_STEPS = 50


def fit_cells(
    least: Occupied, weights: Array, totals: Counts, rng: Rng, sizes: Counts | None, min_size: int
) -> Fitted:
    """The rows of each cell, which are no fewer than in the strata x clients table `least`.

    They follow the log `weights`, and meet `sizes` as far as the cells allow.
    """
    starts, spare = least.starts[:-1], totals - least.sizes
    shares = np.exp(np.maximum(weights - np.maximum.reduceat(weights, starts)[least.line], -200))

    def by_client(counts: Array) -> Array:
        return np.bincount(least.column, counts, least.shape[1])

    def scaled(target: Counts | None) -> Counts:
        factor = np.ones(least.shape[1]) if target is None else np.maximum(target - least.totals, 1e-9)
        for _ in range(1 if target is None else _STEPS):
            real = shares * factor[least.column]
            real *= (spare / least.by_line(real))[least.line]
            if target is not None:
                factor *= np.maximum(target - least.totals, 1e-9) / (by_client(real) + 1e-100)
                factor = (factor / factor.max()).clip(1e-60, 1)
        edges = np.cumsum(real)
        edges += (rng.uniform(1e-4, 1 - 1e-4, len(spare)) + np.cumsum(spare) - edges[least.starts[1:] - 1])[
            least.line
        ]
        return np.diff(edges.astype(np.int64), prepend=0)

    def settled(counts: Counts, low: Counts | int) -> Counts:
        surplus = by_client(counts).astype(np.int64) + least.totals - low
        cells = least.line.astype(np.int64) * least.shape[1] + least.column
        if surplus.min() < 0:
            most = int(-surplus[surplus < 0].sum())
            moved = flow_between(least.shape, surplus, cells, np.minimum(counts, most), cells, most)
            counts[np.searchsorted(cells, moved.row.astype(np.int64) * least.shape[1] + moved.col)] += (
                moved.data
            )
        return counts

    counts = scaled(None) if sizes is None else settled(scaled(sizes), sizes)
    got = by_client(counts).astype(np.int64) + least.totals
    if short := int((got < min_size).sum()):
        counts = settled(scaled(apportion(got, int(got.sum()), min_size)), min_size)
        if (got := by_client(counts) + least.totals).min() < min_size:
            raise FedSkewError(
                f"{option('min_size', min_size)} is impossible here: the labels that client {got.argmin()} "
                "may hold have too few rows to go round. Lower it, or use fewer clients."
            )
    return Fitted(counts + least.rows, short)
