"""How much of a covariance a site sends, as a sketch or a Gram matrix, and how that is completed."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from fedskew.core.arrays import Array, Counts
from fedskew.core.streams import key, normal_at
from fedskew.diagnosis.coordinator.maps import SKETCH_WIDTH
from fedskew.diagnosis.features import FeatureMap
from fedskew.diagnosis.probe import Moments

# A wider block gets two thirds of the directions, which keeps its sketch to about a megabyte.
_WIDE = 2048


@lru_cache(maxsize=4)
def directions_for(width: int, seed: int) -> Array:
    """Width x directions, of length 1 and at right angles. Any first few are as good as any others."""
    count = min(width, SKETCH_WIDTH if width <= _WIDE else 2 * SKETCH_WIDTH // 3)
    directions, signs = np.linalg.qr(normal_at(key(seed, "probes"), np.arange(width), count))
    return np.asarray(directions * np.sign(signs.diagonal()), np.float32)


# So many rows for each feature tell how the features go together.
_ROWS_A_FEATURE = 20


def allowed(rows: int) -> int:
    """The features that a site's Gram matrix may cover. With the label, they are a third of its rows."""
    return max(rows // 3 - 1, 1)


def supported(widths: Counts, rows: Counts) -> int:
    """The largest width that the sites with half the rows reach, or sites with plenty of rows."""
    order = np.argsort(-widths, kind="stable")
    enough = np.cumsum(rows[order]) >= np.minimum(rows.sum() / 2, _ROWS_A_FEATURE * widths[order])
    return int(widths[order][enough.argmax()])


def priority(features: FeatureMap) -> Array:
    """The places in φ in the order in which they enter a Gram matrix: Fourier features come last."""
    fourier = features.blind.get("waves", slice(0, 0))
    places = np.arange(features.width)
    # Those matter least to a model.
    return np.concatenate([np.delete(places, fourier), places[fourier]])


def shortened(own: Moments, order: Array) -> tuple[Moments, Array, Array]:
    """The moments of the features that may be sent, in their `order`; and all features' sums and squares.

    The Gram matrix is symmetric, so only its upper half is kept.
    """
    first = order[: allowed(round(own.gram[0, 0]))]
    short = Moments(np.triu(own.gram[np.ix_(first, first)]), own.cross[first], own.squares)
    return short, own.gram[0].copy(), own.gram.diagonal().copy()


def _scatter(short: Moments) -> Array:
    """The products of the targets and the features, in that order, about the site's means."""
    within = Moments(short.gram + np.triu(short.gram, 1).T, short.cross, short.squares).absorbing(0)
    return np.block([[within.squares, within.cross.T], [within.cross, within.gram]])


def within_sites(shorts: Sequence[Moments], width: int) -> Array:
    """The covariance of the targets and all `width` features, as far as the larger sites tell it."""
    widths, rows = np.array([(len(short.gram), round(short.gram[0, 0])) for short in shorts]).T
    targets, reach = len(shorts[0].squares), supported(widths, rows)
    known, covariance = slice(targets + reach), np.zeros((targets + width, targets + width))
    for k in np.flatnonzero(widths >= reach).tolist():
        covariance[known, known] += _scatter(shorts[k])[known, known]
    return np.asarray(covariance / rows[widths >= reach].sum())


def completed(short: Moments, sums: Array, squares: Array, order: Array, covariance: Array) -> Moments:
    """A site's moments of all features. Those that it did not send follow the others as at the larger sites.

    That is the expectation step for a normal law, with the site's own means and no less than its variances.
    """
    rows, targets, scatter = short.gram[0, 0], len(short.squares), _scatter(short)
    sent, rest = slice(len(scatter)), slice(len(scatter), None)
    if len(short.gram) < len(order):
        # The ridge keeps a direction in which the larger sites hardly vary from being blown up.
        slopes = np.linalg.solve(covariance[sent, sent] + 1e-3 * np.eye(len(scatter)), covariance[sent, rest])
        mixed = scatter @ slopes
        last = slopes.T @ mixed + rows * (covariance[rest, rest] - covariance[rest, sent] @ slopes)
        own = (squares - sums**2 / rows)[order[len(short.gram) :]]
        last += np.diag(np.maximum(own - last.diagonal(), 0))
        scatter = np.block([[scatter, mixed], [mixed.T, last]])
    totals = np.concatenate([short.cross[0], sums[order]])
    whole, back = scatter + np.outer(totals, totals) / rows, targets + np.argsort(order)
    gram = whole[np.ix_(back, back)]
    gram[0] = gram[:, 0] = sums
    return Moments(gram, whole[back, :targets], short.squares)
