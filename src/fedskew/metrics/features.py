"""How far each client's features are from everyone's: the maximum mean discrepancy (Gretton et al. 2012)."""

from dataclasses import replace

import numpy as np

from fedskew.core.streams import stream
from fedskew.core.types import Array, Codes
from fedskew.federation.binding import Binding
from fedskew.numerics.embedding import principal_components

# The kernel of the sample is held whole.
_MOST_ROWS, _MOST_CLIENTS = 4000, 100
_WIDTH, _SHUFFLES = 32, 20


def feature_distances(binding: Binding) -> tuple[float, float]:
    """The size-weighted mean over the clients, and the same with the rows dealt at random."""
    from scipy.spatial.distance import pdist, squareform

    state, rng = binding.state, stream(0, "feature-distance")
    clients = rng.permutation(np.flatnonzero(state.sizes))[:_MOST_CLIENTS]
    rows = np.flatnonzero(np.isin(state.owner, clients))
    rows = rng.choice(rows, min(len(rows), _MOST_ROWS), replace=False)
    owner = np.full(len(state.owner), -1, np.int32)
    owner[rows] = state.owner[rows]
    data, of_rows = Binding(replace(state, owner=owner), binding.data).pooled()
    squares = pdist(principal_components(data, _WIDTH, rng, "The feature distance"), "sqeuclidean")
    if not squares.any():
        return 0.0, 0.0
    # A Gaussian kernel, whose width is the median distance between two rows.
    kernel = squareform(np.exp(squares / -np.median(squares[squares > 0])))
    np.fill_diagonal(kernel, 1)
    shuffled = [_mean_distance(kernel, rng.permutation(of_rows.codes)) for _ in range(_SHUFFLES)]
    return _mean_distance(kernel, of_rows.codes), float(np.mean(shuffled))


def _mean_distance(kernel: Array, client: Codes) -> float:
    sizes = np.bincount(client)
    weights = (client == np.arange(len(sizes))[:, None]) / sizes[:, None] - 1 / len(client)
    squares = np.maximum((weights @ kernel * weights).sum(axis=1), 0)
    return float(np.average(np.sqrt(squares / 2), weights=sizes))
