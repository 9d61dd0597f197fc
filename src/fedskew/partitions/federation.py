"""Federation: a partition with its data."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from fedskew.core.arrays import chunks
from fedskew.core.errors import FedSkewError
from fedskew.core.types import Array
from fedskew.inputs.data import Data
from fedskew.inputs.features import ArrayRows, Columns
from fedskew.partitions.partition import Partition
from fedskew.partitions.reader import Reader
from fedskew.shifts.shifter import BLOCK_VALUES


class Federation(Mapping[int, tuple[Any, Any]]):
    """A mapping from each client to its (x, y), with the shifts applied. Make one with `Partition.bind`.

    Reading a client touches only its rows, and gives new arrays: your data is never changed. x is a
    NumPy array, or your kind of table. y is a NumPy array, or None for unlabelled data.

    Examples
    --------
    >>> x, y = np.arange(12.0).reshape(6, 2), np.array([0, 0, 0, 1, 1, 1])
    >>> x0, y0 = fs.partition(y, fs.LabelGroups(2), clients=2).bind(x, y)[0]
    >>> x0.shape, y0.tolist()
    ((3, 2), [0, 0, 0])
    """

    def __init__(self, partition: Partition, data: Data) -> None:
        if data.x is None:
            raise FedSkewError("bind needs the features too: part.bind(x, y), or a table or a dataset.")
        self._partition, self._data, self._x = partition, data, data.x
        self._reader = Reader(partition._state, data)

    @property
    def partition(self) -> Partition:
        """Which rows each client has."""
        return self._partition

    @cached_property
    def train(self) -> "Federation":
        """The same clients without their test rows."""
        return Federation(self._partition.train, self._data)

    @cached_property
    def test(self) -> "Federation":
        """The same clients with only their test rows."""
        return Federation(self._partition.test, self._data)

    def __getitem__(self, client: int) -> tuple[Any, Any]:
        rows = self._partition[client]
        x = self._reader.shift_x(client, rows, self._x.take(rows))
        return np.ascontiguousarray(x) if isinstance(x, np.ndarray) else x, self._reader.y(client, rows)

    def __iter__(self) -> Iterator[int]:
        return iter(self._partition)

    def __len__(self) -> int:
        return len(self._partition)

    def __contains__(self, client: object) -> bool:
        return client in self._partition

    def __eq__(self, other: object) -> bool:
        return self is other

    def arrays(self) -> tuple[Any, Any, Array]:
        """(x, y, client) for every row that a client has, in the original order."""
        rows = np.flatnonzero(self._partition.owner >= 0)
        return self._read_x(rows), self._read_y(rows), self._partition.owner[rows].astype(np.int64)

    def _read_y(self, rows: Array) -> Any:
        """The labels of rows of any clients."""
        y = self._reader.stored_y(rows)
        if self._reader.shifter.changes_y:
            for client, places in self._reader.by_client(rows):
                y[places] = self._reader.y(client, rows[places])
        return y

    def _read_x(self, rows: Array) -> Any:
        """The features of ascending rows of any clients."""
        if not self._reader.shifter.changes_x or not len(rows):
            return self._x.take(rows)
        if isinstance(self._x, Columns):
            return self._read_table(rows)
        lazy = isinstance(self._x, ArrayRows)
        x = self._x.take(rows[:1] if lazy else rows)
        out = np.empty((len(rows), *x.shape[1:]), x.dtype) if lazy else x
        # Clients that are treated alike go together, since rows that lie close are copied faster.
        for client, places in self._reader.by_client(rows, self._reader.shifter.alike_clients):
            for part in chunks(len(places), max(1, BLOCK_VALUES // max(np.size(x[0]), 1))):
                some = places[part]
                block = self._x.take(rows[some]) if lazy else x[some]
                block = self._reader.shift_x(client, rows[some], block)
                if some[-1] - some[0] == len(some) - 1:
                    out[some[0] : some[-1] + 1] = block
                else:
                    out[some] = np.ascontiguousarray(block)
        return out

    def _read_table(self, rows: Array) -> Any:
        import narwhals as nw

        whole = nw.from_native(self._x.take(rows), eager_only=True)
        groups = list(self._reader.by_client(rows))
        parts = [
            self._reader.shift_x(client, rows[places], whole[places].to_native()) for client, places in groups
        ]
        order = np.argsort(np.concatenate([places for _, places in groups]))
        return nw.concat([nw.from_native(part, eager_only=True) for part in parts])[order].to_native()

    def __repr__(self) -> str:
        return repr(self._partition).replace("<Partition", "<Federation", 1)

    def _repr_html_(self) -> str:
        return self._partition._repr_html_().replace("Partition", "Federation", 1)
