"""What a pooled model cannot explain, with each row predicted by a fit that did not see it."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import kneighbors_graph

from fedskew.core.types import Array, Rng

_FOLDS = 3
_NEIGHBOURS = 15
# scikit-learn 1.10 replaces C with its inverse, alpha.
_PENALTY = {"alpha": 10.0} if "alpha" in LogisticRegression().get_params() else {"C": 0.1}


def one_hot(codes: Array, count: int) -> Array:
    """A float32 indicator matrix."""
    return np.asarray(codes[:, None] == np.arange(count), np.float32)


def class_residuals(features: Array, codes: Array, rng: Rng) -> Array:
    """Indicators of the codes, less their probabilities under logistic regression."""
    residuals = one_hot(codes, int(codes.max()) + 1)
    fold = rng.permutation(len(codes)) % _FOLDS
    for held in (fold == n for n in range(_FOLDS)):
        seen = np.unique(codes[~held])
        if len(seen) == 1:
            residuals[held, seen[0]] -= 1
            continue
        with warnings.catch_warnings():
            # A rough fit is enough, and many small classes are no mistake here.
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.filterwarnings("ignore", "The number of unique classes")
            model = LogisticRegression(**_PENALTY, tol=1e-3, max_iter=60).fit(features[~held], codes[~held])
        residuals[np.ix_(held, seen)] -= model.predict_proba(features[held])
    return residuals


def number_residuals(features: Array, numbers: Array, rng: Rng) -> Array:
    """A column of numbers, less their prediction by ridge regression."""
    residuals = numbers.astype(np.float32)
    fold = rng.permutation(len(numbers)) % _FOLDS
    for held in (fold == n for n in range(_FOLDS)):
        model = Ridge(alpha=10).fit(features[~held].astype(np.float64), numbers[~held])
        residuals[held] -= model.predict(features[held])
    return residuals[:, None]


def less_neighbours(residuals: Array, points: Array) -> Array:
    """Residuals less the mean of their nearest neighbours', which takes out what the model missed locally."""
    nearby = kneighbors_graph(points.astype(np.float32), _NEIGHBOURS) @ residuals / _NEIGHBOURS
    return np.asarray(residuals - nearby, np.float32)
