"""NumPy arrays, SciPy matrices and what is indexed like them."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fedskew.core.arrays import Array, Cells
from fedskew.core.errors import FedSkewError
from fedskew.core.text import listed
from fedskew.data.cells import count_rows, holds_arrays, is_arrow, to_arrow
from fedskew.data.schema import Column, Kind, Role
from fedskew.data.table import Table


class Late:
    """An array that is read from disk only when it is needed. `like` has its type and its rows' shape."""

    def __init__(self, rows: int, like: Array, read: Callable[[], Cells]) -> None:
        self._rows, self.like, self._read = rows, like, read

    def __len__(self) -> int:
        return self._rows

    @cached_property
    def array(self) -> Cells:
        """The array itself."""
        array = self._read()
        if count_rows(array) != self._rows:
            raise FedSkewError(
                f"There are {self._rows:,} labels, but {count_rows(array):,} rows of features."
            )
        return array


class ArrayTable(Table):
    """Named arrays of one length. If `features` names some, no others are."""

    def __init__(
        self,
        arrays: Mapping[str, Any],
        *,
        features: Collection[str] = (),
        label: str | None = None,
        named: bool = True,
    ) -> None:
        self._arrays, self._features, self.names = arrays, set(features), list(arrays)
        self.label, self.named = label, named
        self._rows = common_length(map(count_rows, arrays.values()))

    def __len__(self) -> int:
        return self._rows

    def column(self, name: str) -> Cells:
        array = self._arrays[name]
        return array.array if isinstance(array, Late) else array

    def declared(self, name: str) -> Column:
        array = self._arrays[name]
        role: Role | None = None
        if self._features:
            role = "feature" if name in self._features else "ignored"
        like: Any = array.like if isinstance(array, Late) else array
        if is_arrow(like):
            from fedskew.data.metadata import column_of_type

            return replace(column_of_type(name, like.type), role=role)
        if like.dtype == object and holds_arrays(like):
            return Column(name, role, "image" if np.ndim(like[0]) > 1 else "vector", shifted=True)
        numeric = like.dtype.kind in "biuf"
        if len(like.shape) > 1 or (numeric and self._features == {name} == {"x"}):
            shape = None if isinstance(array, Late) else tuple(like.shape[1:])
            return Column(name, role, "image" if len(like.shape) > 2 else "vector", shifted=True, shape=shape)
        kinds: dict[str, Kind] = {"b": "category", "S": "category", "M": "date", "m": "date"}
        if like.dtype.kind in "iuf":
            return Column(name, role, "number", shifted=True)
        return Column(name, role, kinds.get(like.dtype.kind))

    def for_export(self) -> Table:
        # Arrays of different shapes must all go out as one type.
        ragged = [n for n, a in self._arrays.items() if isinstance(a, np.ndarray) and a.dtype == object]
        arrays = {**self._arrays, **{name: to_arrow(self._arrays[name]) for name in ragged}}
        return ArrayTable(arrays, features=self._features, label=self.label)


def common_length(lengths: Iterable[int]) -> int:
    """The number of rows, which all parts of the data must have."""
    if len(found := sorted(set(lengths))) > 1:
        raise FedSkewError(f"The labels and x differ in length: {listed(found)} rows.")
    return sum(found)


def labelled(x: Any, y: Any) -> ArrayTable:
    """The table of a source that has features, labels or both."""
    arrays = {name: array for name, array in (("x", x), ("label", y)) if array is not None}
    return ArrayTable(arrays, features=["x"], label=None if y is None else "label")
