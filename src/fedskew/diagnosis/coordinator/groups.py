"""Groups of sites that pull a shared model in the same direction."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from sklearn.cluster import KMeans
from sklearn.utils.extmath import randomized_svd

from fedskew.core.arrays import Array, Codes, Mask, Rng
from fedskew.diagnosis.coordinator.overlap import squared_distances
from fedskew.diagnosis.coordinator.ridge import Sites, solve
from fedskew.diagnosis.site.probe import Ridge
from fedskew.diagnosis.site.sums import Moments

MOST_GROUPS = 12
# Noise alone gives a largest singular value near its edge by Marchenko and Pastur. This is a margin.
_MARGIN = 1.1
# Groups that differ by less than this share of the label's variance do not contradict each other.
_CLEAR = 0.04


def find_groups(sites: Sites, pool: Ridge, rng: Rng) -> Codes:
    """Each site's group. There is one, unless more stand clear of the noise and pay for themselves."""
    seed, alone = int(rng.integers(2**31)), np.zeros(len(sites.rows), np.int64)
    points, weights = _pulls(sites, pool, seed)
    if not points.shape[1]:
        return alone
    # Where groups disagree, the shared model finds little, and its penalty is too strong for theirs.
    penalty = np.minimum(pool.penalty, sites.penalty(1, 0.3))

    def error(group: Codes) -> float:
        groups = [sites.moments(group == g, pool.bias_penalty) for g in np.unique(group)]
        # The groups were chosen to fit these rows, so their coefficients cost more.
        return sites.cross_validated(groups, penalty, pool.bias_penalty, cost=1.25)

    most = min(
        points.shape[1] + 2, MOST_GROUPS, len(np.unique((points / np.abs(points).max()).round(3), axis=0))
    )
    candidates = [alone] + [
        KMeans(count, n_init=5, random_state=seed).fit_predict(points, sample_weight=weights)
        for count in range(2, most + 1)
    ]
    errors = np.array([error(group) for group in candidates])
    # One more group has to save a little more than chance would.
    best = candidates[int(np.argmax(errors <= errors.min() * 1.002))]
    _, first, codes = np.unique(best, return_index=True, return_inverse=True)
    return np.asarray(np.argsort(np.argsort(first))[codes])


def contradicting(sites: Sites, group: Codes, pools: Sequence[Ridge], width: int) -> Mask:
    """The sites of groups whose model differs from a larger group's by more than their features explain.

    Two groups whose features are Δ apart can differ in about Δ² / 8 of the variance by a model's errors.
    """
    merged = sites.merged([group == g for g in range(len(pools))])
    fits, odd = [solve(pool.moments, pool.penalty) for pool in pools], np.zeros(len(pools), bool)
    for g, h in combinations(np.argsort(-np.bincount(group), kind="stable"), 2):
        pair, (a, b) = (
            merged.merged([np.arange(len(pools)) == each for each in (g, h)]),
            (pools[g].moments, pools[h].moments),
        )
        both = solve(Moments(a.gram + b.gram, a.cross + b.cross, a.squares + b.squares), pools[g].penalty)
        apart, freedom = fits[g].squares + fits[h].squares, fits[g].freedom + fits[h].freedom - both.freedom
        saved = both.squares - apart * (1 + 2 * freedom / pair.subjects.sum())
        # As if the two were of one size.
        effect = saved / (4 * pair.rows.prod() / pair.rows.sum()) / sites.label_variance
        odd[h] |= effect > _CLEAR + squared_distances(pair, width).min() / 8
    return np.asarray(odd[group])


def _pulls(sites: Sites, pool: Ridge, seed: int) -> tuple[Array, Array]:
    """Each site's gradient, in the directions in which sites differ beyond chance; and its precision."""
    linear, rows = slice(1, 1 + sites.linear), sites.rows
    products, squares = sites.residuals(solve(pool.moments, pool.penalty).coefficients)
    means = sites.gram[:, 0, linear] / rows[:, None]
    pulls = products[:, linear] - means[:, :, None] * products[:, None, 0]
    variances, axes = np.linalg.eigh(sites.centred.gram[linear, linear])
    kept = variances > 0.01
    whitening = axes[:, kept] / np.sqrt(variances[kept])
    pulls = (whitening.T @ pulls).reshape(len(rows), -1)
    scatter = sites.gram[:, linear, linear] - rows[:, None, None] * means[:, :, None] * means[:, None, :]
    spread = np.einsum("kij,ij->k", scatter, whitening @ whitening.T)
    left = np.maximum(squares - np.square(products[:, 0]).sum(axis=1) / rows, 0) / np.maximum(rows - 1, 1)
    noise = np.maximum(spread * np.maximum(left, left.mean() / 2), 1e-9) * rows / sites.subjects
    if not kept.any():
        return np.empty((len(rows), 0)), rows
    # Unequal variances of the targets leave the noise fewer dimensions, and so a further edge.
    dimensions = max(kept.sum() * sites.label_dimensions, 1)
    count = min(MOST_GROUPS - 1, len(rows) - 1, pulls.shape[1])
    _, lengths, turn = randomized_svd(pulls / np.sqrt(noise)[:, None], count, random_state=seed)
    clear = lengths > _MARGIN * (1 + np.sqrt(len(rows) / dimensions)) + 1 / np.sqrt(dimensions)
    return pulls @ turn[clear].T / rows[:, None], rows**2 / noise
