"""An image, text or long vector column as a few numbers a row: its principal components, and the rest."""

from typing import Any

import numpy as np

from fedskew.core.arrays import BLOCK_VALUES, Array, Rng, chunks
from fedskew.data.cells import is_sparse
from fedskew.diagnosis.model.rows import Field

# Enough for a linear model of digits or topics, and few enough for a client of some hundred rows.
_COMPONENTS = 32
# The axes are fitted to so many values at most, which take 64 MB.
_FITTED_VALUES = 1 << 24
# A smaller share of the whole variance is the rounding error of a float32.
_ROUNDING = 1e-6
# What a row leaves out is measured against this share of the usual, so that its logarithm stays finite.
_FLOOR = 0.05


def principal_components(name: str, matrix: Any, rng: Rng) -> tuple[list[Field], Array]:
    """Fields and their values, given a column as a dense or sparse matrix without missing values.

    After the components come two measures of what they leave out, where noise and blur live: how much that
    is, and which share of the row. A column that never varies has no fields.
    """
    scores, whole = _project_sparse(matrix, rng) if is_sparse(matrix) else _project_dense(matrix, rng)
    rounding = _ROUNDING * whole.mean()
    scores = scores[:, scores.var(axis=0) > rounding]
    fields = [Field(f"{name} component {j + 1}", block=name) for j in range(scores.shape[1])]
    rest = np.maximum(whole - np.square(scores).sum(axis=1), 0)
    if len(fields) < _COMPONENTS or rest.mean() <= rounding:
        return fields, scores
    amount, of_all = (np.log1p(each / (_FLOOR * rest.mean())) for each in (rest, whole))
    fields += [Field(f"{name} rest {measure}", block=f"{name} rest") for measure in ("amount", "share")]
    return fields, np.hstack([scores, amount[:, None], (amount - of_all)[:, None]], dtype=np.float32)


def _axes(matrix: Any, count: int, rng: Rng) -> Array:
    """Columns x `count`: the leading right singular vectors (Halko, Martinsson and Tropp 2011)."""
    from sklearn.utils.extmath import randomized_svd

    seed = int(rng.integers(np.iinfo(np.int32).max))
    return np.asarray(randomized_svd(matrix, count, n_iter=2, random_state=seed)[2].T)


def _project_dense(matrix: Array, rng: Rng) -> tuple[Array, Array]:
    """The rows' scores, and their squared distances from the mean."""
    rows, width = matrix.shape
    mean = matrix.mean(axis=0, dtype=np.float64).astype(np.float32)
    fitted = matrix[np.sort(rng.permutation(rows)[: _FITTED_VALUES // width])].astype(np.float32, copy=False)
    fitted -= mean
    axes = _axes(fitted, _COMPONENTS, rng)
    scores, whole = np.empty((rows, axes.shape[1]), np.float32), np.empty(rows)
    for part in chunks(rows, BLOCK_VALUES // width):
        centred = np.subtract(matrix[part], mean, dtype=np.float32)
        scores[part], whole[part] = centred @ axes, np.einsum("ij,ij->i", centred, centred)
    return scores, whole


def _project_sparse(matrix: Any, rng: Rng) -> tuple[Array, Array]:
    """The same for words, which count by their rarity."""
    rarity = 1 + np.log((1 + matrix.shape[0]) / (1 + (matrix != 0).sum(axis=0)))
    weighted = matrix.multiply(rarity.astype(np.float32)).tocsr()
    mean = weighted.astype(np.float64).mean(axis=0)
    # Centring would fill the matrix. So the mean takes one more axis, and the centred scores are turned.
    axes = _axes(weighted, _COMPONENTS + 1, rng)
    scores = weighted @ axes
    scores = scores - scores.mean(axis=0, dtype=np.float64)
    turn = np.linalg.svd(scores, full_matrices=False)[2][:_COMPONENTS]
    whole = weighted.astype(np.float64).power(2).sum(axis=1) - 2 * (weighted @ mean) + mean @ mean
    return (scores @ turn.T).astype(np.float32), np.maximum(whole, 0)
