"""Source: data that was opened from disk."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fedskew.core.errors import FedSkewError
from fedskew.core.types import Array
from fedskew.inputs.arrays import as_column
from fedskew.inputs.data import Data
from fedskew.inputs.features import ArrayRows, Features
from fedskew.inputs.tables import Table
from fedskew.inputs.tensors import from_tensor
from fedskew.partitions.binding import read_as_split
from fedskew.partitions.partition import Partition


@dataclass(frozen=True)
class Source:
    """A table, and beside it the features if they are arrays.

    `label` is the label column, if the format says which. `client` gives each row's client, if the rows
    came in a file or an entry for each.
    """

    table: Table
    x: Features | None = None
    label: str | None = None
    client: Callable[[], Array] | None = None

    def data_for(self, part: Partition, label: str | None) -> Data:
        """The data, checked against the partition."""
        state = part._state
        label = label or self.label or state.label
        if label is None and state.target.fingerprint is not None:
            raise FedSkewError("The split does not say which column is the label. Name it with --label.")
        data = read_as_split(state, self.table, label, self.x)
        state.target.check(data.labels, data.rows)
        return data


class ArrayTable(Table):
    """Named arrays of equal length."""

    def __init__(self, arrays: Mapping[str, Array], rows: int) -> None:
        self._arrays, self._rows, self.names = arrays, rows, list(arrays)

    def __len__(self) -> int:
        return self._rows

    def raw(self, name: str) -> Any:
        return from_tensor(self.column(name))

    def holds_arrays(self, name: str) -> bool:
        return self._arrays[name].ndim > 1

    def arrays(self, rows: Array, name: str) -> Array:
        return np.asarray(self._arrays[name][rows])

    def column(self, name: Any) -> Any:
        return as_column(self._arrays[self.find(name)], f"values of {name!r}")


class LateRows(Features):
    """An array that is read from disk only if its rows are asked for."""

    def __init__(self, rows: int, read: Callable[[], Array]) -> None:
        self._rows, self._read = rows, read

    def __len__(self) -> int:
        return self._rows

    @cached_property
    def _array(self) -> ArrayRows:
        array = self._read()
        if len(array) != self._rows:
            raise FedSkewError(f"There are {self._rows:,} labels, but {len(array):,} rows of features.")
        return ArrayRows(array)

    def take(self, rows: Array) -> Any:
        return self._array.take(rows)


def labelled(x: Features | None, y: Array, client: Callable[[], Array] | None = None) -> Source:
    """A source of arrays, whose one column is `label`."""
    return Source(ArrayTable({"label": y}, len(y)), x, "label", client)


def repeated(names: Sequence[Any], lengths: Sequence[int]) -> Callable[[], Array]:
    """Each row's client, for clients whose rows follow one another."""
    return lambda: np.repeat(np.array(names), lengths)
