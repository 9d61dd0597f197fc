"""Any features as a numeric matrix, for clustering and for diagnosis."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedskew.core.arrays import chunks
from fedskew.core.encode import encode
from fedskew.core.errors import FedSkewError
from fedskew.core.types import Array, Rng
from fedskew.inputs.arrays import is_number
from fedskew.inputs.features import ArrayRows, Columns, Features, as_features

MOST_CATEGORIES = 30
_MOST_VALUES = 4096
_BLOCK_VALUES = 1 << 19
_SAMPLE = 10_000
_NARROW = 50


@dataclass(frozen=True)
class Variable:
    """One table column. `values` is float64 with NaN for gaps; a category's values are its codes."""

    name: str
    values: Array
    categories: Array | None = None


def variables(x: Features, rows: Array) -> list[Variable] | None:
    """The columns of a table or of a narrow matrix, or None for images and embeddings."""
    if isinstance(x, Columns):
        return [_variable(name, x.table.feature(name), rows) for name in x.names]
    first = x.take(rows[:1])
    if first.ndim > 2 or first.size > _NARROW:
        return None
    block = x.take(rows).reshape(len(rows), -1)
    if block.dtype.kind in "biuf":
        return [Variable(f"x{j}", _finite(column)) for j, column in enumerate(block.T)]
    import pyarrow as pa

    cells = block.astype(object).T
    gaps = (cells != cells) | np.equal(cells, np.array(None))
    text = {f"x{j}": pa.array(column.astype(str), mask=gaps[j]) for j, column in enumerate(cells)}
    return variables(as_features(text), np.arange(len(rows)))


def _finite(column: Array) -> Array:
    values = column.astype(np.float64)
    return np.where(np.isfinite(values), values, np.nan)


def _variable(name: str, column: Any, rows: Array) -> Variable:
    import pyarrow as pa

    column = column.take(rows)
    if pa.types.is_nested(column.type) or isinstance(column.type, pa.BaseExtensionType):
        raise FedSkewError(
            f"Column {name!r} holds {column.type}, not one value a row. Ignore it, or pass it alone as an "
            "array."
        )
    if pa.types.is_temporal(column.type):
        column = column.cast(pa.int32() if column.type.bit_width == 32 else pa.int64())
    if is_number(column):
        return Variable(name, _finite(column.to_numpy(zero_copy_only=False)))
    values = np.full(len(column), np.nan)
    if column.null_count == len(column):
        return Variable(name, values)
    coded = encode(column.drop_null(), f"values in column {name!r}")
    values[np.asarray(column.is_valid())] = coded.codes
    return Variable(name, values, coded.values)


def expand(variable: Variable, scale: Callable[[Array], Array]) -> Array:
    """A column as numbers: scaled values or indicators of its commonest categories, and its gaps."""
    gaps = np.isnan(variable.values)
    if variable.categories is None:
        parts = [scale(variable.values)[:, None]]
    else:
        totals = np.bincount(variable.values[~gaps].astype(np.int64))
        common = np.argsort(-totals, kind="stable")[:MOST_CATEGORIES]
        parts = [(variable.values[:, None] == common) * math.sqrt(2)]
    if gaps.any():
        parts.append(gaps[:, None] * math.sqrt(2))
    return np.hstack(parts).astype(np.float32)


def table_rows(columns: list[Variable], scale: Callable[[Array], Array]) -> Features:
    """A table's columns side by side, as a matrix."""
    return ArrayRows(np.hstack([expand(column, scale) for column in columns]))


def embed(x: Features, rows: Array, width: int, rng: Rng) -> tuple[Array, Array]:
    """The rows' first principal components, and the squared length that those leave out.

    The axes are learnt on a sample, and the rows pass through in blocks. Gaps count as the mean.
    """
    from sklearn.decomposition import PCA

    step = max(1, _BLOCK_VALUES // x.take(rows[:1]).size)
    chosen = np.sort(rng.choice(rows, min(len(rows), _SAMPLE), replace=False))
    blocks = [_flatten(x.take(chosen[part])) for part in chunks(len(chosen), step)]
    if len({block.shape[1] for block in blocks}) > 1:
        raise FedSkewError("The rows of x differ in shape. Resize the images, or pass embeddings.")
    sample = np.concatenate(blocks)
    known = np.isfinite(sample)
    centre = sample.sum(axis=0, where=known) / np.maximum(known.sum(axis=0), 1)
    gappy = x.take(rows[:1]).dtype.kind == "f"

    def centred(block: Array) -> Array:
        block -= centre
        if gappy:
            block[~np.isfinite(block)] = 0
        return block

    axes = np.eye(sample.shape[1], min(width, sample.shape[1]))
    if sample.shape[1] > width and centred(sample).any():
        pca = PCA(min(width, len(sample)), random_state=int(rng.integers(2**32)), copy=False)
        axes = pca.fit(sample).components_.T
    scores, rest = np.empty((len(rows), axes.shape[1])), np.empty(len(rows))
    for part in chunks(len(rows), step):
        block = centred(_flatten(x.take(rows[part])))
        scores[part] = block @ axes
        rest[part] = np.einsum("ij,ij->i", block, block)
    return scores, np.maximum(rest - np.einsum("ij,ij->i", scores, scores), 0)


def _flatten(block: Array) -> Array:
    """Rows as float64 vectors. Large images are averaged down."""
    if block.dtype.kind not in "biuf":
        raise FedSkewError(
            "x must be numbers of one shape, or a table. Resize images to one size, and pass text as "
            "embeddings."
        )
    while block.ndim > 2 and block[0].size > _MOST_VALUES:
        pairs = np.moveaxis(block, 1 + int(np.argmax(block.shape[1:])), -1)
        even = pairs.shape[-1] // 2 * 2
        block = (pairs[..., 0:even:2].astype(np.float32) + pairs[..., 1:even:2]) / 2
    return block.reshape(len(block), -1).astype(np.float64)
