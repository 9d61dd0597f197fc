"""The features x, read a few rows at a time."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from fedskew.core.errors import FedSkewError
from fedskew.core.types import Array
from fedskew.inputs.arrays import as_column, is_a
from fedskew.inputs.datasets import is_dataset
from fedskew.inputs.tables import Hub, Table, as_table, stack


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
        block = self.array[rows]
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
    """A Hugging Face column of images or tensors."""

    def __init__(self, table: Hub, name: str) -> None:
        self.table, self.name = table, name

    def __len__(self) -> int:
        return len(self.table)

    def take(self, rows: Array) -> Any:
        return self.table.arrays(rows, self.name)


def table_features(table: Table, names: Sequence[str]) -> Features:
    """The features in these columns. A Hugging Face dataset's one image or tensor column stands alone."""
    if isinstance(table, Hub):
        arrays = [name for name in names if table.holds_arrays(name)]
        if len(arrays) == 1:
            return CellRows(table, arrays[0])
    return Columns(table, names)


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
