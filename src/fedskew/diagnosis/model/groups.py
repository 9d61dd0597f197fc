"""Groups of sites that should share a model, found from how their slopes differ."""

import numpy as np
from sklearn.cluster import KMeans

from fedskew.core.arrays import Array, Codes, Mask, Rng
from fedskew.diagnosis.model.evidence import Evidence
from fedskew.diagnosis.model.moments import Moments, cross_validated
from fedskew.diagnosis.model.probe import choosing

MOST_GROUPS = 12


def find_groups(evidence: Evidence, moments: Moments, reliable: Mask, bias_penalty: float, rng: Rng) -> Codes:
    """Each site's group. There is one, unless more stand clear of the noise and pay for themselves."""
    group = np.zeros(len(reliable), np.int64)
    points, weights = _pulls(evidence, reliable)
    most = min(points.shape[1] + 2, MOST_GROUPS, len(np.unique(points, axis=0)))
    # Where groups disagree, the shared model finds little, and its penalty is too strong for theirs.
    penalty, seed = moments.penalty(1, 0.3), int(rng.integers(2**31))

    def spread_out(codes: Codes) -> Codes:
        """An unreliable site goes with the largest group."""
        whole = np.full(len(reliable), np.bincount(codes).argmax())
        whole[reliable] = codes
        return whole

    def error(group: Codes) -> float:
        pools = [moments.pool(1.0 * reliable * (group == g), bias_penalty) for g in np.unique(group)]
        return cross_validated(pools, penalty, choosing(group) * reliable.sum())

    counts = range(2, most + 1) if points.size else ()
    found = (
        KMeans(n, n_init=5, random_state=seed).fit_predict(points, sample_weight=weights) for n in counts
    )
    best = min([group, *map(spread_out, found)], key=error)
    _, first, codes = np.unique(best, return_index=True, return_inverse=True)
    return np.asarray(np.argsort(np.argsort(first))[codes])


def _pulls(evidence: Evidence, reliable: Mask) -> tuple[Array, Array]:
    """Each site's slopes, in the directions in which sites differ beyond chance; and their precision."""
    values, sizes = evidence.values["slopes"], evidence.moments.sizes[reliable]
    totals, count = values.sums[reliable], values.sums.shape[1]
    totals = totals - np.outer(sizes, totals.sum(axis=0) / sizes.sum())
    squares = values.squares[reliable].mean(axis=1)
    noise = np.maximum(squares, sizes * squares.sum() / sizes.sum()).clip(1e-9) + values.noise[reliable]
    _, lengths, turn = np.linalg.svd(totals / np.sqrt(noise)[:, None], full_matrices=False)
    crowding = 1 if values.crowding is None else float(np.median(values.crowding))
    # Noise alone gives a largest singular value near this edge (Marchenko and Pastur 1967).
    edge = np.sqrt(count) + np.sqrt(crowding) * (np.sqrt(len(sizes)) + 1)
    return totals @ turn[lengths > edge][: MOST_GROUPS - 1].T / sizes[:, None], np.square(sizes) / noise
