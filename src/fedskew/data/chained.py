"""One data set below another, such as a training set and a test set."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fedskew.core.errors import FedSkewError
from fedskew.core.notes import Notes
from fedskew.core.text import listed
from fedskew.core.types import Array, Cells, Rows
from fedskew.data.adapters.arrays import ArrayTable
from fedskew.data.arguments import with_features
from fedskew.data.cells import concat, decoded, take, to_arrow
from fedskew.data.columns import as_numpy
from fedskew.data.combined import Joined
from fedskew.data.data import Data
from fedskew.data.schema import Column, Schema, check_class_names
from fedskew.data.table import Table


def chained(first: Data, second: Data) -> Data:
    """The first one's features in both, and the labels if both have them."""
    features = first.features("diagnose_shift")
    by_name = first.table.named and second.table.named
    if by_name:
        second = with_features(second, [column.name for column in features])
    others = second.features("diagnose_shift")
    if len(others) != len(features) or not (by_name or (first.lone_column and second.lone_column)):
        raise FedSkewError("One set is a table and the other is not. Pass both in the same form.")
    table = _ChainedTable((first, second), {a.name: (a, b) for a, b in zip(features, others, strict=True)})
    said = first.known.by_name
    known = Schema(tuple(Column(c.name, "feature", said.get(c.name, Column("")).kind) for c in features))
    data = Data(table, known, Notes([*first.notes, *second.notes]))
    if first.label is None or second.label is None:
        return data
    check_class_names(first.label, second.label, "The two sets")
    labels = ArrayTable(
        {"label": _joined_labels(first.labels(), second.labels())}, label="label", named=False
    )
    joined = Joined(table, labels)
    label = replace(first.label, name=str(joined.label), reading=None)
    return replace(data, table=joined, known=Schema((*known.columns, label)))


def _joined_labels(first: Cells, second: Cells) -> Array:
    a, b = as_numpy(first), as_numpy(second)
    if a.shape[1:] != b.shape[1:] or (a.dtype.kind in "biuf") != (b.dtype.kind in "biuf"):
        raise FedSkewError(
            f"The two sets write labels differently: {listed(a[:1])} and {listed(b[:1])}. Make them alike."
        )
    return np.concatenate([a, b])


class _ChainedTable(Table):
    """`columns` has each column as each of the two sets has it."""

    def __init__(self, sets: tuple[Data, Data], columns: Mapping[str, tuple[Column, Column]]) -> None:
        self._sets, self._columns = sets, columns
        self._merged: dict[str, Cells] = {}
        self.names, self.named = list(columns), sets[0].table.named
        for a, b in columns.values():
            if a.is_array != b.is_array:
                raise FedSkewError(
                    f"{a.name!r} is of the kind {a.kind} in one set, and {b.kind} in the other."
                )
            if a.is_array and not (a.encoded or b.encoded):
                shapes = [self._arrays(side, a.name, np.arange(1)).shape[1:] for side in (0, 1)]
                if shapes[0] != shapes[1]:
                    raise FedSkewError(
                        f"A training row has the shape {shapes[0]}, but a test row {shapes[1]}. Make them "
                        "alike."
                    )

    def __len__(self) -> int:
        return sum(data.rows for data in self._sets)

    def _arrays(self, side: int, name: str, rows: Rows) -> Cells:
        column = self._columns[name][side]
        return decoded(self._sets[side].take(rows, [column])[column.name], column)

    def column(self, name: str) -> Cells:
        """A column that is text in one set and numbers in the other is read as text."""
        import pyarrow as pa

        from fedskew.data.arrow_types import plain_values

        if name not in self._merged:
            parts = []
            for data, column in zip(self._sets, self._columns[name], strict=True):
                cells = (
                    data.values(column.name, "diagnose_shift")
                    if data.table.untyped
                    else data.table.column(column.name)
                )
                parts.append(pa.table({"": plain_values(to_arrow(cells))}))
            try:
                self._merged[name] = pa.concat_tables(parts, promote_options="permissive")[0]
            except (pa.ArrowTypeError, pa.ArrowInvalid):
                self._merged[name] = pa.concat_tables(
                    [part.cast(pa.schema({"": pa.string()})) for part in parts]
                )[0]
        return self._merged[name]

    def declared(self, name: str) -> Column:
        from fedskew.data.metadata import column_of_type

        first = self._columns[name][0]
        if first.is_array or (first.kind == "category" and first.reading is None):
            return replace(first, shape=None)
        return column_of_type(name, self.column(name).type)

    def take(self, rows: Rows, names: Sequence[str]) -> dict[str, Cells]:
        cut = self._sets[0].rows
        sides = [
            (side, some) for side, some in enumerate((rows[rows < cut], rows[rows >= cut] - cut)) if len(some)
        ]
        return {
            name: concat([self._arrays(side, name, some) for side, some in sides])
            if self._columns[name][0].is_array
            else take(self.column(name), rows)
            for name in names
        }
