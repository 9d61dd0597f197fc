"""k-means clustering."""

import warnings

import numpy as np

from fedskew.core.types import Array, Rng


def k_means(points: Array, count: int, rng: Rng) -> Array:
    """Each point's cluster. The centres are learnt on a sample."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    sample = points[rng.choice(len(points), min(len(points), max(10_000, 50 * count)), replace=False)]
    model = KMeans(min(count, len(sample)), n_init=1, random_state=int(rng.integers(2**32)))
    with warnings.catch_warnings():
        # Fewer distinct points than clusters: fewer clusters are the right answer.
        warnings.simplefilter("ignore", ConvergenceWarning)
        return np.asarray(model.fit(sample).predict(points))
