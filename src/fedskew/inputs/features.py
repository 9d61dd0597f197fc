"""The features x, read a few rows at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fedskew.core.errors import FedSkewError
from fedskew.core.types import Array
from fedskew.inputs.arrays import as_column, is_a
from fedskew.inputs.datasets import is_dataset
from fedskew.inputs.tables import Table, as_table
from fedskew.inputs.tensors import stack


class Features(ABC):
    """Rows of features. Taking some touches no others."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, rows: Array) -> Any:
        """A new array or table of the rows, which ascend."""


class ArrayRows(Features):
    """An array in memory or mapped from disk, or anything that is indexed like one."""

    def __init__(self, array: Any) -> None:
        self.array = array

    def __len__(self) -> int:
        return int(self.array.shape[0])

    def take(self, rows: Array) -> Any:
        plain = type(self.array) is np.ndarray and self.array.flags.c_contiguous
        block = self.array.take(rows, axis=0) if plain else self.array[rows]
        return block.toarray() if hasattr(block, "toarray") else np.asarray(block)


class ItemRows(Features):
    """A dataset, which gives one item at a time."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def take(self, rows: Array) -> Any:
        items = (self.dataset[row] for row in rows.tolist())
        return stack([np.asarray(item[0] if isinstance(item, tuple | list) else item) for item in items])


class Columns(Features):
    """The feature columns of a table."""

    def __init__(self, table: Table, names: Sequence[str]) -> None:
        self.table, self.names = table, list(names)

    def __len__(self) -> int:
        return len(self.table)

    def take(self, rows: Array) -> Any:
        return self.table.take(rows, self.names)


class CellRows(Features):
    """A column of images or tensors."""

    def __init__(self, table: Table, name: str) -> None:
        self.table, self.name = table, name

    def __len__(self) -> int:
        return len(self.table)

    def take(self, rows: Array) -> Any:
        return self.table.arrays(rows, self.name)


class Picked(Features):
    """Rows that a function gives on demand. `columns` names the features if it gives tables."""

    def __init__(self, length: int, read: Callable[[Array], Any], columns: Sequence[str] | None) -> None:
        self._length, self._read, self.columns = length, read, columns

    def __len__(self) -> int:
        return self._length

    def take(self, rows: Array) -> Any:
        return self._read(rows)


class Stacked(Features):
    """One array's rows, and then another's."""

    def __init__(self, first: Features, second: Features) -> None:
        self._first, self._second = first, second

    def __len__(self) -> int:
        return len(self._first) + len(self._second)

    def take(self, rows: Array) -> Any:
        cut = len(self._first)
        parts = (self._first, rows[rows < cut]), (self._second, rows[rows >= cut] - cut)
        return np.concatenate([part.take(some) for part, some in parts if len(some)])


def table_features(table: Table, names: Sequence[str]) -> Features:
    """The features in these columns. If just one holds images or tensors, it is the features alone."""
    arrays = list(filter(table.holds_arrays, names))
    return CellRows(table, arrays[0]) if len(arrays) == 1 else Columns(table, names)


def as_features(x: Any) -> Features:
    """Wrap what a user passed as `x`, without reading it."""
    if isinstance(x, Features):
        return x
    if (table := as_table(x)) is not None:
        return table_features(table, table.names)
    if hasattr(x, "tocsr"):
        return ArrayRows(x.tocsr())
    if isinstance(x, np.ndarray) or is_a(x, "h5py", "Dataset") or is_a(x, "zarr", "Array"):
        if not x.shape:
            raise FedSkewError("x must have one entry a row, not be a single value.")
        return ArrayRows(x)
    if hasattr(x, "tensors"):
        return as_features(x.tensors[0])
    if is_dataset(x):
        return ItemRows(x)
    if isinstance(x, list) and len(x) and np.ndim(x[0]) > 1:
        return ItemRows(x)
    return ArrayRows(np.asarray(as_column(x, "features x")))
