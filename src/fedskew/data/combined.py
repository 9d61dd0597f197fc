"""Tables side by side."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fedskew.core.arrays import Cells, Mask, Rows
from fedskew.data.adapters.arrays import common_length
from fedskew.data.cells import is_a, take, to_arrow
from fedskew.data.schema import Column
from fedskew.data.table import Records, Table


class Joined(Table):
    """The columns of `main`, which holds the features, and of `other`. Names that clash get underscores."""

    def __init__(self, main: Table, other: Table) -> None:
        self._main, self._other = main, other
        self._rows = common_length([len(main), len(other)])
        self.named, self.untyped, self.order = main.named, main.untyped, main.order
        self.gives_arrays, self.decimal_commas = main.gives_arrays, main.decimal_commas
        self.lengths = main.lengths
        # The names that the user knows win.
        first, second = (other, main) if other.named and not main.named else (main, other)
        self._homes = {name: (first, name) for name in first.names}
        for own in second.names:
            name = own
            while name in self._homes:
                name += "_"
            self._homes[name] = second, own
        self.names = sorted(self._homes, key=lambda name: self._homes[name][0] is other)
        self.label = None if other.label is None else self.name_of(other, other.label)

    def name_of(self, table: Table, own: str) -> str:
        """What a column of one of the two tables is called here."""
        return next(name for name, home in self._homes.items() if home == (table, own))

    @property
    def own_names(self) -> Sequence[str]:
        return [name for name, (table, _) in self._homes.items() if table.named]

    def __len__(self) -> int:
        return self._rows

    def column(self, name: str) -> Cells:
        table, own = self._homes[name]
        return table.column(own)

    def witnesses(self, name: str) -> Cells:
        table, own = self._homes[name]
        return table.witnesses(own)

    def _of_main(self, names: Sequence[str]) -> list[str]:
        return [own for table, own in map(self._homes.__getitem__, names) if table is self._main]

    def find_witnesses(self, names: Sequence[str]) -> None:
        self._main.find_witnesses(self._of_main(names))

    def will_read(self, names: Sequence[str]) -> None:
        self._main.will_read(self._of_main(names))

    def declared(self, name: str) -> Column:
        table, own = self._homes[name]
        column = replace(table.declared(own), name=name)
        return column if table is self._main else replace(column, role="ignored")

    def take(self, rows: Rows, names: Sequence[str]) -> dict[str, Cells]:
        homes = {name: self._homes[name] for name in names}
        taken = {
            table: table.take(rows, [own for home, own in homes.values() if home is table])
            for table in {home for home, _ in homes.values()}
        }
        return {name: taken[table][own] for name, (table, own) in homes.items()}

    def frame(self, rows: Rows, names: Sequence[str], changed: Mapping[str, Cells]) -> Any:
        if all(self._homes[name] == (self._main, name) for name in names):
            return self._main.frame(rows, names, changed)
        return super().frame(rows, names, changed)

    def with_missing(self, frame: Any, missing: Mapping[str, Mask]) -> Any:
        if is_a(frame, "pyarrow", "Table"):
            return super().with_missing(frame, missing)
        return self._main.with_missing(frame, missing)

    def records(self) -> Records:
        if not self._main.named:
            return super().records()
        import pyarrow as pa

        main = self._main.records()
        added = {
            name: to_arrow(self.column(name)) for name, home in self._homes.items() if home[0] is self._other
        }
        schema = pa.schema([*main.schema, *pa.table(added).schema], main.schema.metadata)

        def stretches() -> Iterator[tuple[int, list[Any]]]:
            start = 0
            for table in (table for _, tables in main.stretches for table in tables):
                rows = np.arange(start, start := start + len(table))
                columns = [*table.columns, *(take(cells, rows) for cells in added.values())]
                yield len(rows), [pa.table(columns, names=schema.names)]

        return Records(schema, main.row_bytes, stretches())

    def for_export(self) -> Table:
        return Joined(self._main.for_export(), self._other)

    def stored_labels(self) -> Cells | None:
        return self._other.stored_labels()
