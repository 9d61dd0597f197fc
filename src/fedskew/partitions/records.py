"""Shifts applied to whole records: an Arrow table with features, label and other columns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedskew.core.types import Array
from fedskew.inputs.tensors import from_tensor, to_tensor
from fedskew.shifts.shifter import Shifter


@dataclass(frozen=True)
class RecordShifter:
    """Changes only the cells that a shift touches. Small, so that it can travel to workers.

    The features are the column `tensor`, or else the columns in `numbers`, each of which maps to the
    column that holds it as numbers. `spellings` holds each class as the label column writes it.
    """

    shifter: Shifter
    label: str | None
    spellings: Any
    tensor: str | None
    numbers: Mapping[str, str]

    def plain_y(self, table: Any, codes: Array) -> Array:
        """The labels as shifts see them."""
        if self.shifter.classes is not None:
            return np.asarray(self.shifter.classes[codes])
        return codes if self.label is None else np.asarray(table[self.label].to_numpy())

    def __call__(self, client: int, rows: Array, codes: Array, table: Any) -> Any:
        if not len(rows) or not self.shifter.shifts:
            return table
        y = self.plain_y(table, codes)
        if self.shifter.changes_x and self.tensor is not None:
            x = self.shifter.features(client, rows, to_tensor(table[self.tensor], self.tensor), y)
            table = put(table, self.tensor, from_tensor(x, table[self.tensor].type))
        elif self.shifter.changes_x:
            before = table.select(list(self.numbers.values())).rename_columns(list(self.numbers))
            after = self.shifter.features(client, rows, before, y)
            for name, holder in self.numbers.items():
                column = after[name]
                if holder != name:
                    column = _merge(table[name], column, pc.not_equal(before[name], column).fill_null(False))
                table = put(table, name, column)
        return self.relabel(client, rows, y, table)

    def relabel(self, client: int, rows: Array, y: Array, table: Any) -> Any:
        """The table with the label shifts applied."""
        if not self.shifter.changes_y or self.label is None:
            return table
        shifted, classes = self.shifter.labels(client, rows, y), self.shifter.classes
        column = (
            pa.array(shifted) if classes is None else self.spellings.take(np.searchsorted(classes, shifted))
        )
        return put(table, self.label, _merge(table[self.label], column, pa.array(shifted != y)))


def _merge(old: Any, new: Any, changed: Any) -> Any:
    return pc.if_else(changed, new.cast(old.type), old)


def put(table: Any, name: str, column: Any) -> Any:
    """The table with one column's values replaced."""
    place = table.schema.get_field_index(name)
    return table.set_column(place, table.field(place), column.cast(table.field(place).type))


def class_spellings(column: Any, codes: Array, classes: Array) -> Any:
    """Each class as `column` writes it: as in one of its rows, or as its value if no row has it."""
    example = np.full(len(classes), -1)
    example[codes] = np.arange(len(codes))
    written = column.take(np.maximum(example, 0))
    return written if example.min() >= 0 else _merge(written, pa.array(classes), pa.array(example < 0))
