"""Arrow tables, and dictionaries of columns."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from fedskew.core.arrays import Array, Cells, Rows, runs_within
from fedskew.data.arrow_types import as_type, carrying, row_bytes, without_views
from fedskew.data.cells import is_sparse, take, to_arrow
from fedskew.data.metadata import declared_columns
from fedskew.data.schema import Column
from fedskew.data.table import BATCH_BYTES, HEAD_ROWS, Records, Table


class ArrowTable(Table):
    """An Arrow table in memory, or mapped from disk."""

    def __init__(self, table: Any, *, label: str | None = None, gives_arrays: bool = True) -> None:
        self.arrow, self.schema, self.names = table, table.schema, table.column_names
        self.label, self.gives_arrays = label, gives_arrays
        self._columns: dict[str, Cells] = {}

    def __len__(self) -> int:
        return len(self.arrow)

    def column(self, name: str) -> Cells:
        if name not in self._columns:
            self._columns[name] = without_views(self.arrow[name])
        return self._columns[name]

    @cached_property
    def _declared(self) -> dict[str, Column]:
        return declared_columns(self.schema)

    def declared(self, name: str) -> Column:
        return self._declared[name]

    def take(self, rows: Rows, names: Sequence[str]) -> dict[str, Cells]:
        taken = {}
        for name in names:
            with carrying(name, self.arrow[name].type):
                taken[name] = take(ArrowTable.column(self, name), rows)
        return taken

    def head(self, names: Sequence[str]) -> dict[str, Cells]:
        return {name: self.column(name)[:HEAD_ROWS] for name in names}

    def frame(self, rows: Rows, names: Sequence[str], changed: Mapping[str, Cells]) -> Any:
        return typed_like(super().frame(rows, names, changed), self.schema)

    def row_sizes(self) -> Array:
        """About how much memory each row takes."""
        return np.asarray(np.zeros(len(self.arrow)) + sum(map(row_bytes, self.arrow.columns)))

    def records(self) -> Records:
        sizes = self.row_sizes()
        runs = runs_within(sizes, BATCH_BYTES)
        # A slice would be pickled with all the rows around it.
        parts = (np.arange(run.start, run.stop) for run in runs)
        stretches = ((len(rows), [self.frame(rows, self.names, {})]) for rows in parts)
        return Records(self.schema, float(sizes.mean()), stretches)


def typed_like(table: Any, schema: Any) -> Any:
    """A table with the types and metadata that its columns have in `schema`."""
    wanted = pa.schema([schema.field(name) for name in table.column_names], schema.metadata)
    columns = [as_type(cells, kind) for cells, kind in zip(table.columns, wanted.types, strict=True)]
    return pa.Table.from_arrays(columns, schema=wanted)


def adapt(container: Any) -> Table:
    """An Arrow table, a record batch, or a dictionary of columns."""
    if isinstance(container, Mapping):
        container = {str(name): _as_arrow(cells) for name, cells in container.items()}
    return ArrowTable(pa.table(container), gives_arrays=False)


def _as_arrow(cells: Any) -> Cells:
    return to_arrow(cells) if isinstance(cells, np.ndarray) or is_sparse(cells) else cells
