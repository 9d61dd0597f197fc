"""Columns as numbers: a matrix for an image, vector or text column, and variables for single values."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedskew.core.arrays import BLOCK_VALUES, Array, Cells, Rng, Rows, chunks
from fedskew.core.encode import encode
from fedskew.core.errors import FedSkewError, Notes
from fedskew.core.text import UNSPACED, option
from fedskew.data.cells import decoded, holds_arrays, to_arrow
from fedskew.data.data import Data
from fedskew.data.schema import Column
from fedskew.data.sparse import is_sparse

# Larger images are averaged down to this many values.
MOST_VALUES = 4096
# Each letter of a script without spaces is a token. Otherwise a word is.
TOKEN = rf"[{UNSPACED}]|[^\W{UNSPACED}]+"


def read_numbers(data: Data, column: Column, rows: Rows) -> Cells:
    """Some images or vectors, decoded."""
    return decoded(data.take(rows, [column])[column.name], column)


def read_texts(data: Data, column: Column, rows: Rows) -> Array:
    """Some texts. A list of strings counts as one, and so does a chat."""
    import pyarrow as pa
    import pyarrow.compute as pc

    from fedskew.data.arrow_types import is_list, message_field, one_array, plain_values

    cells = plain_values(to_arrow(data.take(rows, [column])[column.name]))
    if (field := message_field(cells.type)) is not None:
        ends = np.append(0, np.cumsum(pc.list_value_length(cells).fill_null(0)))
        texts = one_array(pc.struct_field(pc.list_flatten(cells), field)).fill_null("")
        cells = pa.LargeListArray.from_arrays(ends.astype(np.int64), texts)
    cells = (
        pc.binary_join(cells.cast(pa.list_(pa.string())), " ")
        if is_list(cells.type)
        else cells.cast("large_string")
    )
    return np.asarray(cells.fill_null("").to_numpy(zero_copy_only=False))


def in_one_shape(data: Data, column: Column, rows: Rows) -> Callable[[Rows], Array]:
    """A function that reads dense images or vectors, all in the shape and type of the first of `rows`."""
    like = read_numbers(data, column, rows[:1])[0]
    if column.encoded and np.ndim(like) == 2:
        # A grey image among photographs must not cost them their colours.
        like = max(read_numbers(data, column, rows[:: -(-len(rows) // 16)]), key=np.ndim)

    def alike(some: Rows) -> Array:
        block = read_numbers(data, column, some)
        if block.dtype == object and any(cell is None for cell in block):
            raise FedSkewError(f"Some rows have nothing in column {column.name!r}. Drop those rows.")
        if (block.shape[1:], block.dtype) == (np.shape(like), getattr(like, "dtype", None)):
            return np.asarray(block)
        from fedskew.data.resize import resized

        return np.stack([resized(np.asarray(cell), np.asarray(like)) for cell in block])

    return alike


def flatten(block: Array) -> Array:
    """Rows as vectors. Large images are averaged down."""
    if block.dtype.kind not in "biuf":
        raise FedSkewError(f"A wide matrix x must hold numbers, not {block.dtype}. Pass it as a table.")
    while block.ndim > 2 and block[0].size > MOST_VALUES:
        pairs = np.moveaxis(block, 1 + int(np.argmax(block.shape[1:])), -1)
        even = pairs.shape[-1] // 2 * 2
        block = (pairs[..., 0:even:2].astype(np.float32) + pairs[..., 1:even:2]) / 2
    return block.reshape(len(block), -1)


def as_matrix(data: Data, column: Column, rows: Rows, rng: Rng) -> Any:
    """A dense or sparse matrix of at most `MOST_VALUES` columns, each row of which depends on itself alone.

    Words, and the entries of longer vectors, are hashed into that many columns. Dense gaps stay NaN.
    """
    from scipy.sparse import csr_array
    from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer

    if column.kind == "text":
        words = HashingVectorizer(
            token_pattern=TOKEN, n_features=MOST_VALUES, alternate_sign=False, norm=None
        )
        counts = words.transform(read_texts(data, column, rows))
        return csr_array(
            TfidfTransformer(use_idf=False, sublinear_tf=True).fit_transform(counts), dtype=np.float32
        )
    if is_sparse(read_numbers(data, column, rows[:1])):
        matrix = csr_array(read_numbers(data, column, rows), dtype=np.float32, copy=True)
        np.nan_to_num(matrix.data, copy=False, posinf=0, neginf=0)
        return matrix if matrix.shape[1] <= MOST_VALUES else matrix @ _hashing(matrix.shape[1], rng)
    take = in_one_shape(data, column, rows)
    first = take(rows[:1])
    width = flatten(first).shape[1]
    hashing = _hashing(width, rng) if width > MOST_VALUES else None

    def read(some: Rows) -> Array:
        block = flatten(take(some))
        if block.dtype.kind == "f":
            block = np.where(np.isfinite(block), block, np.nan if hashing is None else 0).astype(np.float32)
        return block if hashing is None else np.asarray(block.astype(np.float32) @ hashing)

    return np.concatenate(
        [read(rows[part]) for part in chunks(len(rows), max(1, 8 * BLOCK_VALUES // max(first.size, 1)))]
    )


def _hashing(width: int, rng: Rng) -> Any:
    """A matrix that adds each column, with a random sign, to one of `MOST_VALUES`."""
    from scipy.sparse import csr_array

    signs = rng.choice(np.array([-1, 1], np.float32), width)
    return csr_array(
        (signs, rng.integers(MOST_VALUES, size=width), np.arange(width + 1)), (width, MOST_VALUES)
    )


# A category is told apart from this many others. Rarer ones count as one.
_MOST_CATEGORIES = 30
# A vector of up to this many values is a few measurements, each with a unit of its own.
_NARROW = 50
_TICKS = {"day": 1} | {unit: 86_400 * 1000**power for power, unit in enumerate(["s", "ms", "us", "ns"])}


@dataclass(frozen=True)
class Variable:
    """One value a row. `values` is float64 with NaN for gaps; a category's values are its codes.

    A date's values count ticks, of which a day has `ticks`.
    """

    name: str
    values: Array
    categories: Array | None = None
    ticks: int | None = None


def sort_features(data: Data, rows: Rows, who: str) -> tuple[list[Variable], list[Column]]:
    """The features that are single values, read for these rows; and the images, embeddings and texts."""
    features, variables, wide = data.features(who), [], []
    single = [column for column in features if not column.is_array and column.kind != "text"]
    cells = data.take(rows, single)
    for column in features:
        if column.name in cells:
            if column.reading is not None:
                column.reading.say(data.notes)
            variables.append(_variable(column, column.typed(to_arrow(cells[column.name]))))
        elif column.kind == "vector" and _is_narrow(read_numbers(data, column, rows[:1])):
            prefix = "x" if len(features) == 1 else column.name
            variables += _spread(prefix, read_numbers(data, column, rows), data.notes)
        else:
            wide.append(column)
    return variables, wide


def _is_narrow(first: Cells) -> bool:
    row = first[0] if not is_sparse(first) and holds_arrays(first) else first
    return math.prod(row.shape) <= _NARROW


def _spread(prefix: str, block: Cells, notes: Notes) -> list[Variable]:
    """A variable for each column of a narrow matrix."""
    from fedskew.data.spelling import read_text

    block = block.toarray() if is_sparse(block) else block
    if holds_arrays(block):
        raise FedSkewError(
            f"The vectors in {prefix!r} differ in length or are missing. Pad or drop those rows."
        )
    variables = []
    for j, cells in enumerate(block.reshape(len(block), -1).T):
        name = f"{prefix}{j}"
        if cells.dtype.kind in "biuf":
            variables.append(Variable(name, _finite(cells)))
            continue
        text = to_arrow(cells.astype(object)).cast("string")
        reading = read_text(text, name)
        reading.say(notes)
        variables.append(_variable(Column(name, kind=reading.kind or "category"), reading.typed(text)))
    return variables


def _finite(column: Array) -> Array:
    values = column.astype(np.float64)
    return np.where(np.isfinite(values), values, np.nan)


def _variable(column: Column, cells: Cells) -> Variable:
    import pyarrow as pa

    from fedskew.data.arrow_types import plain_values

    if column.kind == "other":
        raise FedSkewError(
            f"Column {column.name!r} holds {cells.type}, which is no number, category, date, text, image or "
            f"vector. Name the features without it, with {option('x')}."
        )
    cells, ticks = plain_values(cells), None
    if column.kind == "date":
        ticks = _TICKS[getattr(cells.type, "unit", "day" if cells.type.bit_width == 32 else "ms")]
        cells = cells.cast(pa.int32() if cells.type.bit_width == 32 else pa.int64())
    if column.kind != "category":
        return Variable(column.name, _finite(cells.to_numpy(zero_copy_only=False)), ticks=ticks)
    values, known = np.full(len(cells), np.nan), ~np.asarray(cells.is_null(nan_is_null=True))
    if not known.any():
        return Variable(column.name, values)
    coded = encode(cells.filter(known), f"values in column {column.name!r}")
    values[known] = coded.codes
    names = dict(enumerate(column.class_names or ()))
    categories = (
        np.array([names.get(code, code) for code in coded.values.tolist()]) if names else coded.values
    )
    return Variable(column.name, values, categories)


def _z_scores(values: Array) -> Array:
    """Standardised values, cut off at five deviations. Gaps become 0."""
    known = values[~np.isnan(values)]
    if not len(known) or known.min() == known.max():
        return np.zeros(len(values))
    return np.asarray(np.nan_to_num(np.clip((values - known.mean()) / known.std(), -5, 5)))


def expand(variable: Variable) -> Array:
    """A column as numbers: scaled values or indicators of its commonest categories, and its gaps."""
    gaps = np.isnan(variable.values)
    if variable.categories is None:
        parts = [_z_scores(variable.values)[:, None]]
    else:
        totals = np.bincount(variable.values[~gaps].astype(np.int64))
        common = np.argsort(-totals, kind="stable")[:_MOST_CATEGORIES]
        parts = [(variable.values[:, None] == common) * math.sqrt(2)]
    if gaps.any():
        parts.append(gaps[:, None] * math.sqrt(2))
    return np.hstack(parts).astype(np.float32)
