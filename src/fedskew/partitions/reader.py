"""Shifted values of some rows, in the form that the user's labels have."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from fedskew.core.arrays import group, pieces
from fedskew.core.encode import encode
from fedskew.core.types import Array
from fedskew.inputs.arrays import as_numpy
from fedskew.inputs.data import Data
from fedskew.partitions.state import State


class Reader:
    """Shifts see the partition's classes. The user may hold them as one-hot rows or as ranks."""

    def __init__(self, state: State, data: Data) -> None:
        self.shifter = state.shifter
        self._state = state
        self._labels: Any = None if data.labels is None else as_numpy(data.labels)

    def by_client(self, rows: Array, alike_clients: Array | None = None) -> Iterator[tuple[int, Array]]:
        """Each client among the owners of `rows`, with its places in `rows`."""
        owner = self._state.owner[rows]
        owners = encode(owner if alike_clients is None else alike_clients[owner], "clients")
        return zip(owners.values.tolist(), pieces(group(owners.codes), owners.totals), strict=True)

    def stored_y(self, rows: Array) -> Any:
        """The labels as the user has them."""
        return None if self._labels is None else self._labels[rows]

    def plain_y(self, rows: Array) -> Array:
        """The labels as shifts see them."""
        target = self._state.target
        if target.kind in ("classes", "none"):
            return np.asarray(target.coded.values[target.coded.codes[rows]])
        return np.asarray(self._labels[rows])

    def shift_x(self, client: int, rows: Array, x: Any) -> Any:
        """The shifted features, from a copy `x` of the rows' features."""
        return self.shifter.features(client, rows, x, self.plain_y(rows)) if self.shifter.changes_x else x

    def y(self, client: int, rows: Array) -> Any:
        """The shifted labels."""
        if not self.shifter.changes_y or self._labels is None:
            return self.stored_y(rows)
        y, classes = self.shifter.labels(client, rows, self.plain_y(rows)), self._state.target.classes
        return y if classes is None else self._spellings[np.searchsorted(classes, y)]

    @cached_property
    def _spellings(self) -> Array:
        """Each class as the user writes it."""
        coded = self._state.target.coded
        example = np.zeros(len(coded.values), np.int64)
        example[coded.codes] = np.arange(len(coded.codes))
        spellings: Array = self._labels[example]
        absent = coded.totals == 0
        if absent.any():
            # A separate test set may lack a class that a shift turns labels into.
            spellings = spellings.astype(
                np.result_type(spellings, coded.values) if spellings.ndim == 1 else spellings.dtype
            )
            hot = spellings.ndim > 1 and spellings.shape[1] > 1
            wanted = coded.values[absent]
            spellings[absent] = (
                np.eye(spellings.shape[1])[wanted] if hot else wanted.reshape(-1, *spellings.shape[1:])
            )
        return spellings


def shifted_codes(state: State, rows_of: Mapping[int, Array]) -> Array:
    """Each row's class after the label shifts. Needs no data."""
    coded = state.target.coded
    if not state.shifter.changes_y or state.target.kind != "classes":
        return coded.codes
    codes = coded.codes.copy()
    for client, rows in rows_of.items():
        codes[rows] = np.searchsorted(
            coded.values, state.shifter.labels(client, rows, coded.values[codes[rows]])
        )
    return codes
