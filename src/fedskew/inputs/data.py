"""What a user handed over: labels, features, and a table whose columns a recipe may name."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedskew.core.errors import FedSkewError
from fedskew.core.text import listed
from fedskew.core.types import Array
from fedskew.inputs.arrays import as_column, as_numbers, own_copy
from fedskew.inputs.datasets import dataset_labels, is_dataset
from fedskew.inputs.features import ArrayRows, Columns, Features, as_features, table_features
from fedskew.inputs.tables import Frame, Table, as_table


@dataclass(frozen=True)
class Data:
    """`labels` is a NumPy or an Arrow array. `apart` are the columns that are no features."""

    rows: int
    labels: Any = None
    x: Features | None = None
    table: Table | None = None
    class_names: Sequence[str] | None = None
    apart: tuple[str, ...] = ()
    label: str | None = None

    def column(self, by: str | Array, who: str, numbers: bool = False) -> Any:
        """The values that a recipe names or carries, one a row."""
        if isinstance(by, str):
            table = self._table_with(by, who)
            column = as_column(table.feature(by), by) if numbers else table.column(by)
        elif len(by) != self.rows:
            raise FedSkewError(f"{who} has {len(by):,} values, but the data has {self.rows:,} rows.")
        else:
            column = by
        return as_numbers(column, describe(by, who)) if numbers else column

    def _table_with(self, name: str, who: str) -> Table:
        if self.table is None:
            raise FedSkewError(
                f"{who} names the column {name!r}, but the data is not a table. Pass a table, or the "
                "values themselves in place of the name."
            )
        return self.table

    def features(self, who: str) -> Features:
        """The features, which `who` needs."""
        if self.x is None or (isinstance(self.x, Columns) and not self.x.names):
            raise FedSkewError(f"{who} needs the features. Pass them as x=, or pass a table or a dataset.")
        return self.x


def describe(by: str | Array, who: str) -> str:
    """How messages speak of a column."""
    return f"values in column {by!r}" if isinstance(by, str) else f"values for {who}"


def name_or_values(by: Any, who: str) -> str | Array:
    """A column's name as it is, or a private copy of its values."""
    return by if isinstance(by, str) else own_copy(by, f"values for {who}")


def read_data(data: Any, label: str | None = None, x: Any = None, skip: Sequence[str] = ()) -> Data:
    """Sort out the arguments of `partition`. `skip` names columns that are no features."""
    table = as_table(data)
    labels = names = features = None
    if table is not None:
        if (
            label is None
            and isinstance(table, Frame)
            and len(table.names) == 1
            and x is not None
            and not names_columns(x)
        ):
            label = table.names[0]
        if label is not None:
            label = table.find(label)
            labels, names = table.column(label), table.class_names(label)
    elif label is not None:
        raise FedSkewError(f"label={label!r} names a column, but the data is not a table. Leave it out.")
    elif data is not None and is_dataset(data):
        labels = as_column(dataset_labels(data), "labels")
        features = as_features(data) if hasattr(data, "__getitem__") else None
    elif data is not None:
        labels = as_column(data, "labels")
        if x is None and _are_features(labels):
            labels, features = None, ArrayRows(labels)
    lengths = {len(part) for part in (labels, table) if part is not None}
    apart: tuple[str, ...] = ()
    own = table is not None and (x is None or names_columns(x))
    if (holder := table if own else x.table if isinstance(x, Columns) else as_table(x)) is not None:
        wanted = holder.names if not own or x is None else [x] if isinstance(x, str) else x
        left = {label if own else None, *map(holder.find, skip)}
        kept = [
            name
            for name in map(holder.find, x.names if isinstance(x, Columns) else wanted)
            if name not in left
        ]
        features, apart = table_features(holder, kept), tuple(sorted(set(holder.names) - set(kept)))
        table = table if own else holder
    elif isinstance(x, str):
        raise FedSkewError(f"x={x!r} names a column, but the data is not a table.")
    elif x is not None:
        features = as_features(x)
    lengths |= set() if features is None else {len(features)}
    if len(lengths) > 1:
        raise FedSkewError(f"The labels and x differ in length: {listed(sorted(lengths))} rows.")
    if not any(lengths):
        raise FedSkewError("The data has no rows.")
    return Data(lengths.pop(), labels, features, table, names, apart, label)


def names_columns(x: Any) -> bool:
    """Whether `x` is a column's name or a short list of names, as opposed to features."""
    return isinstance(x, str) or (isinstance(x, list | tuple) and len(x) > 0 and set(map(type, x)) == {str})


def _are_features(array: Any) -> bool:
    """Images, or a matrix of measurements, as opposed to one-hot rows or lists of labels."""
    if not isinstance(array, np.ndarray) or array.ndim < 2 or array.size == len(array):
        return False
    head = array[:1000]
    return array.ndim > 2 or (
        array.dtype.kind == "f" and bool(((head != 0) & (head != 1) & (head == head)).any())
    )
