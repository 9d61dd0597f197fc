"""Hugging Face datasets."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fedskew.core.arrays import Array, Cells, Rows
from fedskew.core.errors import FedSkewError
from fedskew.data.adapters.arrow import ArrowTable
from fedskew.data.cells import take
from fedskew.data.table import Table


class HubTable(ArrowTable):
    """A `datasets.Dataset`, read through Arrow so that no image is decoded."""

    def __init__(self, dataset: Any) -> None:
        super().__init__(dataset.data.table)
        self.schema = dataset.features.arrow_schema
        # The public `dataset[name]` gathers a shuffled or filtered dataset one row at a time.
        indices = dataset._indices  # noqa: SLF001
        self._rows = None if indices is None else indices.column(0).to_numpy().astype(np.int64)
        if self._rows is not None:
            self.order = hashlib.sha256(self._rows.astype("<i8").data).hexdigest()

    def __len__(self) -> int:
        return len(self.arrow if self._rows is None else self._rows)

    def stored_rows(self, rows: Rows) -> Rows:
        """Where these rows lie in the Arrow table behind the dataset."""
        return rows if self._rows is None else self._rows[rows]

    def column(self, name: str) -> Cells:
        return super().column(name) if self._rows is None else take(super().column(name), self._rows)

    def take(self, rows: Rows, names: Sequence[str]) -> dict[str, Cells]:
        return super().take(self.stored_rows(rows), names)

    def head(self, names: Sequence[str]) -> dict[str, Cells]:
        return super().head(names) if self._rows is None else Table.head(self, names)

    def row_sizes(self) -> Array:
        return np.asarray(super().row_sizes()[self.stored_rows(np.arange(len(self)))])


def adapt(container: Any) -> Table:
    """One `Dataset`."""
    if isinstance(container, Mapping):
        raise FedSkewError(f"This holds the splits {list(container)}. Pass one, such as dataset['train'].")
    if not hasattr(container, "data"):
        raise FedSkewError("A streamed dataset has no row numbers. Load it first.")
    return HubTable(container)
