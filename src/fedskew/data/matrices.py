"""An image, vector or text column as a matrix of numbers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fedskew.core.arrays import BLOCK_VALUES, Array, Cells, Rng, Rows, chunks
from fedskew.core.errors import FedSkewError
from fedskew.core.text import UNSPACED
from fedskew.data.cells import is_sparse, to_arrow
from fedskew.data.columns import decoded
from fedskew.data.data import Data
from fedskew.data.schema import Column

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
        from fedskew.data.images import resized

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

    Words, and the entries of longer vectors, are hashed into that many columns. Dense rows keep NaN.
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
