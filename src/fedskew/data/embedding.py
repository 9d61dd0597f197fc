"""Any features as points, and points or numbers as groups: k-means and quantile bins."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from fedskew.core.arrays import BLOCK_VALUES, Array, Rng, Rows, chunks
from fedskew.data.cells import is_sparse
from fedskew.data.data import Data
from fedskew.data.matrices import (
    TOKEN,
    flatten,
    in_one_shape,
    read_numbers,
    read_texts,
)
from fedskew.data.schema import Column
from fedskew.data.variables import expand, sort_features


def bin_edges(numbers: Array, count: int) -> Array:
    """The inclusive upper edges of all bins but the last. No bin is empty."""
    below_top = numbers[numbers < numbers.max()]
    if not len(below_top):
        return np.empty(0)
    count = min(count, len(numbers))
    edges = np.sort(numbers)[(np.arange(1, count) * len(numbers) - 1) // count]
    return np.unique(np.minimum(edges, below_top.max()))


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


# Principal axes are learnt on this many rows, and a vocabulary on this many texts.
_SAMPLE = 10_000
# A sparse matrix whose sample has no more cells than this is treated as the dense one that it equals.
_SMALL_SPARSE = 10_000_000
_MOST_WORDS = 50_000
# The components that an image, embedding or text column brings to a table.
_SHARE_OF_WIDTH = 32


def principal_components(data: Data, width: int, rng: Rng, who: str) -> Array:
    """All rows as points. Numbers are standardised, and a wide column's first component weighs as one."""
    rows = np.arange(data.rows)
    variables, wide = sort_features(data, rows, who)
    if not variables and len(wide) == 1:
        return _embed_column(data, wide[0], rows, width, rng)
    parts = list(map(expand, variables))
    for column in wide:
        points = _embed_column(data, column, rows, _SHARE_OF_WIDTH, rng)
        parts.append(points / (float(points.std(axis=0).max()) or 1.0))
    matrix = np.hstack(parts)
    return _principal(lambda some: matrix[some], rows, width, rng)


def _embed_column(data: Data, column: Column, rows: Rows, width: int, rng: Rng) -> Array:
    if column.kind == "text":
        return _sparse(_tf_idf(read_texts(data, column, rows), rng), width, rng)
    first = read_numbers(data, column, rows[:1])
    if not is_sparse(first):
        return _principal(in_one_shape(data, column, rows), rows, width, rng)
    if min(len(rows), _SAMPLE) * first.shape[1] > _SMALL_SPARSE:
        return _sparse(read_numbers(data, column, rows), width, rng)
    return _principal(lambda some: np.asarray(read_numbers(data, column, some).toarray()), rows, width, rng)


def _sample_of(rows: Rows, rng: Rng) -> Rows:
    return np.sort(rng.choice(rows, min(len(rows), _SAMPLE), replace=False))


def _tf_idf(texts: Array, rng: Rng) -> Any:
    """A sparse matrix of words' weights."""
    from scipy.sparse import csr_array
    from sklearn.feature_extraction.text import TfidfVectorizer

    words = TfidfVectorizer(
        token_pattern=TOKEN, max_features=_MOST_WORDS, sublinear_tf=True, dtype=np.float32
    )
    try:
        return words.fit(texts[_sample_of(np.arange(len(texts)), rng)]).transform(texts)
    except ValueError:
        # No text has a word.
        return csr_array((len(texts), 1))


def _sparse(matrix: Any, width: int, rng: Rng) -> Array:
    """Principal components without a dense copy. Gaps count as 0."""
    from scipy.sparse import csr_array
    from sklearn.utils.extmath import randomized_svd

    matrix = csr_array(matrix, dtype=np.float64, copy=True)
    np.nan_to_num(matrix.data, copy=False, posinf=0, neginf=0)
    sample = matrix[_sample_of(np.arange(matrix.shape[0]), rng)]
    common = np.sort(np.argsort(-np.bincount(sample.indices, minlength=1), kind="stable")[:_MOST_WORDS])
    # The first direction of a matrix that is not centred is mostly its mean.
    axes = randomized_svd(sample[:, common], width + 1, random_state=int(rng.integers(2**32)))[2]
    scores = matrix[:, common] @ axes.T
    return _principal(lambda some: scores[some], np.arange(len(scores)), width, rng)


def _principal(take: Callable[[Rows], Array], rows: Rows, width: int, rng: Rng) -> Array:
    """The axes are learnt on a sample, and the rows pass through in blocks. Gaps count as the mean."""
    from sklearn.decomposition import PCA

    def vectors(some: Rows) -> Array:
        return flatten(take(some)).astype(np.float64)

    first = take(rows[:1])
    step, chosen = max(1, BLOCK_VALUES // max(first.size, 1)), _sample_of(rows, rng)
    sample = np.concatenate([vectors(chosen[part]) for part in chunks(len(chosen), step)])
    known = np.isfinite(sample)
    centre = sample.sum(axis=0, where=known) / np.maximum(known.sum(axis=0), 1)

    def centred(block: Array) -> Array:
        block -= centre
        if first.dtype.kind == "f":
            block[~np.isfinite(block)] = 0
        return block

    axes = np.eye(sample.shape[1], min(width, sample.shape[1]))
    if sample.shape[1] > width and centred(sample).any():
        pca = PCA(min(width, len(sample)), random_state=int(rng.integers(2**32)), copy=False)
        axes = pca.fit(sample).components_.T
    scores = np.empty((len(rows), axes.shape[1]))
    for part in chunks(len(rows), step):
        scores[part] = centred(vectors(rows[part])) @ axes
    return scores
