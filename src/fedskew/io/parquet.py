"""Parquet files as one table, read a column or a batch at a time."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fedskew.core.errors import FedSkewError
from fedskew.core.types import Array
from fedskew.inputs.arrays import is_number
from fedskew.inputs.tables import Table
from fedskew.inputs.tensors import tensor_type, to_tensor
from fedskew.inputs.text import read_text
from fedskew.io.delimited import check_same_columns

BATCH_BYTES = 32 << 20
_KEPT_BYTES = 256 << 20


@dataclass(frozen=True)
class Stretch:
    """Consecutive row groups of one file. Iterating reads them as small tables."""

    path: Path
    groups: Sequence[int]
    rows: int
    schema: Any
    constants: Mapping[str, Any]
    batch_rows: int

    def read(self, names: Sequence[str], batch_rows: int) -> Iterator[Any]:
        """Tables of these columns, in the types that all files share."""
        schema = pa.schema([self.schema.field(name) for name in names], self.schema.metadata)
        stored = [name for name in names if name not in self.constants]
        with pq.ParquetFile(self.path, buffer_size=1 << 18, pre_buffer=False) as file:
            for batch in file.iter_batches(batch_rows, self.groups, stored):
                columns = [
                    batch[n] if n in stored else pa.repeat(self.constants[n], len(batch)) for n in names
                ]
                yield pa.table(columns, names=list(names)).cast(schema)

    def __iter__(self) -> Iterator[Any]:
        return self.read(self.schema.names, self.batch_rows)


class ParquetTable(Table):
    """Opening reads only the files' footers. Folders named key=value become columns."""

    def __init__(self, paths: Sequence[Path]) -> None:
        footers = [_footer(path) for path in paths]
        schemas = [footer.schema.to_arrow_schema() for footer in footers]
        for path, schema in zip(paths, schemas, strict=True):
            check_same_columns(paths[0], schemas[0].names, path, schema.names)
        try:
            self.schema = pa.unify_schemas(schemas, promote_options="permissive")
        except pa.ArrowException as error:
            raise FedSkewError(f"The Parquet files differ in their column types: {error}") from None
        keys = {name: column for name, column in _folder_keys(paths).items() if name not in self.schema.names}
        for name, column in keys.items():
            self.schema = self.schema.append(pa.field(name, column.type))
        self.names, self.lengths = self.schema.names, [footer.num_rows for footer in footers]
        self._tensors: dict[str, Array] = {}
        self._files = [
            (path.absolute(), footer, {name: column[place] for name, column in keys.items()})
            for place, (path, footer) in enumerate(zip(paths, footers, strict=True))
        ]

    def __len__(self) -> int:
        return sum(self.lengths)

    def stretches(self, row_bytes: float = 1.0) -> Iterator[Stretch]:
        """The table in order, in stretches of a few batches each."""
        batch_rows = max(1, int(BATCH_BYTES / row_bytes))
        for path, footer, constants in self._files:
            groups, rows = [], 0
            for group in range(footer.num_row_groups):
                groups.append(group)
                rows += footer.row_group(group).num_rows
                if rows and (rows >= 8 * batch_rows or group == footer.num_row_groups - 1):
                    yield Stretch(path, groups, rows, self.schema, constants, batch_rows)
                    groups, rows = [], 0

    def row_bytes(self) -> float:
        """About how much memory a row takes: by the footers, or by the first rows if that is more."""
        stored = sum(
            f.row_group(g).total_byte_size for _, f, _ in self._files for g in range(f.num_row_groups)
        )
        head = next(next(self.stretches()).read(self.names, 256))
        return float(max(stored / len(self), head.nbytes / len(head), 1))

    def raw(self, name: str) -> Any:
        parts = [table[0] for stretch in self.stretches() for table in stretch.read([name], 1 << 20)]
        return pa.chunked_array(
            [chunk for part in parts for chunk in part.chunks], self.schema.field(name).type
        )

    def column(self, name: Any) -> Any:
        column = super().column(name)
        # Arrow would keep the memory of the chunks that have just become one NumPy array.
        pa.default_memory_pool().release_unused()
        return column

    def take(self, rows: Array, names: Sequence[str]) -> Any:
        parts, start = [self.schema.empty_table().select(names)], 0
        for stretch in self.stretches(self.row_bytes()):
            end = start + stretch.rows
            if np.ptp(np.searchsorted(rows, [start, end])):
                for table in stretch.read(names, stretch.batch_rows):
                    low, high = np.searchsorted(rows, [start, start + len(table)])
                    parts.append(table.take(rows[low:high] - start))
                    start += len(table)
            start = end
        return pa.concat_tables(parts)

    def arrays(self, rows: Array, name: str) -> Array:
        """A column that fits in memory is read once, since its rows are asked for in many small blocks."""
        if name not in self._tensors and self.row_bytes() * len(self) < _KEPT_BYTES:
            self._tensors[name] = to_tensor(self.raw(name), name)
        return np.asarray(self._tensors[name][rows]) if name in self._tensors else super().arrays(rows, name)

    def is_numeric(self, name: str) -> bool:
        return is_number(self.schema.field(name))

    def holds_arrays(self, name: str) -> bool:
        return tensor_type(self.schema.field(name).type) is not None


def _footer(path: Path) -> Any:
    try:
        return pq.read_metadata(path)
    except pa.ArrowException as error:
        raise FedSkewError(f"{path} is not a whole Parquet file: {error}") from None


def _folder_keys(paths: Sequence[Path]) -> dict[str, Any]:
    """For each key that all files have in a key=value folder below their common one, its values."""
    root = os.path.commonpath([path.absolute().parent for path in paths])
    found = [
        dict(p.split("=", 1) for p in path.absolute().parent.relative_to(root).parts if "=" in p)
        for path in paths
    ]
    keys = {}
    for name in found[0]:
        if all(name in entry for entry in found):
            text = pa.array(
                [None if (v := e[name]) == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for e in found],
                pa.string(),
            )
            typed = read_text(text, name).column
            keys[name] = typed if pa.types.is_integer(typed.type) else text
    return keys
