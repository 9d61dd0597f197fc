"""Any features as points, for clustering and for diagnosis."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedskew.core.arrays import BLOCK_VALUES, chunks
from fedskew.core.errors import FedSkewError
from fedskew.core.text import UNSPACED
from fedskew.core.types import Array, Cells, Rng, Rows
from fedskew.data.cells import decoded, to_arrow
from fedskew.data.data import Data
from fedskew.data.schema import Column
from fedskew.data.sparse import is_sparse
from fedskew.numerics.scores import z_scores
from fedskew.numerics.variables import Variable, expand, sort_features

# Principal axes are learnt on this many rows, and a vocabulary on this many texts.
_SAMPLE = 10_000
# Larger images are averaged down to this many values.
_MOST_VALUES = 4096
# A sparse matrix whose sample has no more cells than this is treated as the dense one that it equals.
_SMALL_SPARSE = 10_000_000
_MOST_WORDS = 50_000
# Each letter of a script without spaces is a token. Otherwise a word is.
_TOKEN = rf"[{UNSPACED}]|[^\W{UNSPACED}]+"
# The components that an image, embedding or text column brings to a table.
_SHARE_OF_WIDTH = 32


@dataclass(frozen=True)
class Embedding:
    """Each row's first principal components, and the squared length that those leave out."""

    points: Array
    rest: Array


def embed_features(
    data: Data,
    rows: Rows,
    sorted_features: tuple[list[Variable], list[Column]],
    width: int,
    scale: Callable[[Array], Array],
    rng: Rng,
) -> Embedding:
    """All features together, as `sort_features` gave them. `scale` puts numbers on a common scale.

    Beside other features, a wide column's first component weighs as much as one number.
    """
    variables, wide = sorted_features
    if not variables and len(wide) == 1:
        return _embed_column(data, wide[0], rows, width, rng)
    parts, rest = [expand(variable, scale) for variable in variables], np.zeros(len(rows))
    for column in wide:
        found = _embed_column(data, column, rows, _SHARE_OF_WIDTH, rng)
        spread = float(found.points.std(axis=0).max()) or 1.0
        parts.append(found.points / spread)
        rest += found.rest / spread**2
    matrix = np.hstack(parts)
    together = _principal(lambda some: matrix[some], np.arange(len(rows)), width, rng)
    return Embedding(together.points, together.rest + rest)


def principal_components(data: Data, width: int, rng: Rng, who: str) -> Array:
    """All rows as points. A table's columns are standardised first."""
    rows = np.arange(data.rows)
    return embed_features(data, rows, sort_features(data, rows, who), width, z_scores, rng).points


def _embed_column(data: Data, column: Column, rows: Rows, width: int, rng: Rng) -> Embedding:
    def cells(some: Rows) -> Cells:
        return data.take(some, [column])[column.name]

    def numbers(some: Rows) -> Cells:
        return decoded(cells(some), column)

    if column.kind == "text":
        return _sparse(_tf_idf(to_arrow(cells(rows)), rng), width, rng)
    first = numbers(rows[:1])
    if is_sparse(first):
        if min(len(rows), _SAMPLE) * first.shape[1] > _SMALL_SPARSE:
            return _sparse(numbers(rows), width, rng)
        return _principal(lambda some: np.asarray(numbers(some).toarray()), rows, width, rng)
    like = first[0]
    if column.encoded and np.ndim(like) == 2:
        # A grey image among photographs must not cost them their colours.
        like = max(numbers(rows[:: -(-len(rows) // 16)]), key=np.ndim)

    def alike(some: Rows) -> Array:
        block = numbers(some)
        if block.dtype == object and any(cell is None for cell in block):
            raise FedSkewError(f"Some rows have nothing in column {column.name!r}. Drop those rows.")
        if (block.shape[1:], block.dtype) == (np.shape(like), getattr(like, "dtype", None)):
            return np.asarray(block)
        from fedskew.numerics.resize import resized

        return np.stack([resized(np.asarray(cell), np.asarray(like)) for cell in block])

    return _principal(alike, rows, width, rng)


def _sample_of(rows: Rows, rng: Rng) -> Rows:
    return np.sort(rng.choice(rows, min(len(rows), _SAMPLE), replace=False))


def _tf_idf(cells: Cells, rng: Rng) -> Any:
    """A sparse matrix of words' weights. A list of strings counts as one text."""
    import pyarrow as pa
    import pyarrow.compute as pc
    from scipy.sparse import csr_array
    from sklearn.feature_extraction.text import TfidfVectorizer

    from fedskew.data.arrow_types import is_list, plain_values

    cells = plain_values(cells)
    cells = (
        pc.binary_join(cells.cast(pa.list_(pa.string())), " ")
        if is_list(cells.type)
        else cells.cast("large_string")
    )
    texts = cells.fill_null("").to_numpy(zero_copy_only=False)
    words = TfidfVectorizer(
        token_pattern=_TOKEN, max_features=_MOST_WORDS, sublinear_tf=True, dtype=np.float32
    )
    try:
        return words.fit(texts[_sample_of(np.arange(len(texts)), rng)]).transform(texts)
    except ValueError:
        # No text has a word.
        return csr_array((len(texts), 1))


def _sparse(matrix: Any, width: int, rng: Rng) -> Embedding:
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
    rest = np.maximum(matrix.power(2).sum(axis=1) - np.square(scores).sum(axis=1), 0)
    found = _principal(lambda some: scores[some], np.arange(len(scores)), width, rng)
    return Embedding(found.points, found.rest + rest)


def _principal(take: Callable[[Rows], Array], rows: Rows, width: int, rng: Rng) -> Embedding:
    """The axes are learnt on a sample, and the rows pass through in blocks. Gaps count as the mean."""
    from sklearn.decomposition import PCA

    first = take(rows[:1])
    step, chosen = max(1, BLOCK_VALUES // max(first.size, 1)), _sample_of(rows, rng)
    sample = np.concatenate([_flatten(take(chosen[part])) for part in chunks(len(chosen), step)])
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
    scores, rest = np.empty((len(rows), axes.shape[1])), np.empty(len(rows))
    for part in chunks(len(rows), step):
        block = centred(_flatten(take(rows[part])))
        scores[part] = block @ axes
        rest[part] = np.einsum("ij,ij->i", block, block)
    return Embedding(scores, np.maximum(rest - np.einsum("ij,ij->i", scores, scores), 0))


def _flatten(block: Array) -> Array:
    """Rows as float64 vectors. Large images are averaged down."""
    if block.dtype.kind not in "biuf":
        raise FedSkewError(f"A wide matrix x must hold numbers, not {block.dtype}. Pass it as a table.")
    while block.ndim > 2 and block[0].size > _MOST_VALUES:
        pairs = np.moveaxis(block, 1 + int(np.argmax(block.shape[1:])), -1)
        even = pairs.shape[-1] // 2 * 2
        block = (pairs[..., 0:even:2].astype(np.float32) + pairs[..., 1:even:2]) / 2
    return block.reshape(len(block), -1).astype(np.float64)
