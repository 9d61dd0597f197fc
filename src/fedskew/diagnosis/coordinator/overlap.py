"""How far each site's features overlap with the other sites'."""

import numpy as np
from scipy.special import ndtr

from fedskew.core.arrays import Array
from fedskew.diagnosis.coordinator.ridge import FREE_BIAS, Sites


def overlaps(sites: Sites, width: int) -> Array:
    """From 0 to 1: the overlap of two normal curves that are as far apart as `squared_distances` says."""
    return np.asarray(2 * ndtr(-np.sqrt(squared_distances(sites, width)) / 2))


def squared_distances(sites: Sites, width: int) -> Array:
    """Mahalanobis's, from each site's mean of the first `width` features to the others', beyond chance."""
    at, rows, subjects = slice(1, width), sites.rows, sites.subjects
    whole, freedom = sites.centred.gram[at, at], max(rows.sum() - len(rows), 1)
    within = sites.moments(sites.everyone, FREE_BIAS).gram[at, at] / freedom
    floor = 1e-3 * max(whole.trace(), 1e-9) / max(len(whole), 1)
    precision = np.linalg.inv(within + 0.02 * whole + floor * np.eye(len(whole)))
    means = sites.gram[:, 0, at] / rows[:, None]
    apart = (means - sites.mean[at]) * (rows.sum() / (rows.sum() - rows))[:, None]
    dimensions = float(np.vdot(precision, within))
    own = np.einsum("kij,ij->k", sites.gram[:, at, at], precision) / rows - np.sum(
        means @ precision * means, 1
    )
    own = np.maximum(own * rows / np.maximum(rows - 1, 1), dimensions)
    noise = own / subjects + dimensions / (subjects.sum() - subjects)
    # An inverse from few rows is too large.
    distance = np.sum(apart @ precision * apart, axis=1) * max(1 - dimensions / subjects.sum(), 0)
    distance -= noise * (1 + 2 * np.sqrt(2 / max(dimensions, 1)))
    return np.asarray(np.maximum(distance, 0))
