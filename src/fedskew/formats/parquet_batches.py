"""Read Parquet in batches of bounded memory, however uneven the rows."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fedskew.core.files import reading
from fedskew.core.types import Cells
from fedskew.data.arrow_types import as_type, field_names, without_views
from fedskew.data.origin import Origin
from fedskew.data.table import BATCH_BYTES

# A footer gives only a row group's total, and all of that may lie in a few rows. So a group with much
# text, binary or nested data is read this many rows at a time, and those are put together by their bytes.
_CAUTIOUS_ROWS = 32


@dataclass(frozen=True)
class Stretch:
    """Consecutive row groups of one file. Iterating reads them as small tables of `schema`."""

    path: Path
    groups: Sequence[int]
    schema: Any
    constants: Mapping[str, Any]
    origin: Origin

    def __iter__(self) -> Iterator[Any]:
        return self.read(self.schema.names)

    def read(self, names: Sequence[str], footer: Any = None) -> Iterator[Any]:
        """Tables of these columns, in the types that all files share. Views come as plain strings."""
        self.origin.check_unchanged()
        stored = [name for name in names if name not in self.constants]
        kinds = [self.schema.field(name).type for name in names]
        with reading(self.path, "Parquet"), self._open(footer) as file:
            for group in self.groups:
                batches = file.iter_batches(self._batch_rows(file, group, set(stored)), [group], stored)
                for table in _by_bytes(batches):
                    found = dict(zip(table.column_names, table.columns, strict=True))
                    cells = (
                        found[n] if n in found else pa.repeat(self.constants[n], len(table)) for n in names
                    )
                    yield pa.table(
                        [without_views(as_type(*pair)) for pair in zip(cells, kinds, strict=True)],
                        names=names,
                    )

    def _open(self, footer: Any, **options: Any) -> Any:
        return pq.ParquetFile(
            self.path,
            metadata=footer,
            buffer_size=1 << 18,
            pre_buffer=False,
            page_checksum_verification=True,
            **options,
        )

    def _batch_rows(self, file: Any, group: int, names: Collection[str]) -> int:
        entry = file.metadata.row_group(group)
        paths = file.reader.column_paths
        chunks = [entry.column(j) for j, path in enumerate(paths) if path[0] in names]
        uneven = [c for c in chunks if c.physical_type == "BYTE_ARRAY" or c.num_values > entry.num_rows]
        coded = [c for c in uneven if c.physical_type == "BYTE_ARRAY" and c.has_dictionary_page]
        most = sum(map(chunk_bytes, uneven))
        if most <= 2 * BATCH_BYTES < sum(c.total_uncompressed_size * c.num_values for c in coded):
            # A dictionary stores a long value once, however many rows repeat it.
            leaves = [c.path_in_schema for c in coded]
            with self._open(file.metadata, read_dictionary=leaves) as again:
                first = next(again.iter_batches(1, [group], leaves))
            most += max(map(_longest, first.columns)) * max(c.num_values for c in coded)
        rows = max(1, int(BATCH_BYTES * entry.num_rows / max(sum(map(chunk_bytes, chunks)), 1)))
        return rows if most <= 2 * BATCH_BYTES else min(rows, _CAUTIOUS_ROWS)


def chunk_bytes(chunk: Any) -> int:
    """About how much memory a column takes for one row group."""
    return int(max(chunk.total_uncompressed_size, 8 * chunk.num_values))


def _longest(cells: Cells) -> int:
    """The longest value in any dictionary inside these cells."""
    cells = getattr(cells, "storage", cells)
    if pa.types.is_dictionary(cells.type):
        return int(pc.max(pc.binary_length(without_views(cells.dictionary))).as_py() or 0)
    inner = cells.flatten() if field_names(cells.type) else [cells.values] if cells.type.num_fields else []
    return max(map(_longest, inner), default=0)


def _by_bytes(batches: Iterable[Any]) -> Iterator[Any]:
    """Tables of at least half of BATCH_BYTES, where there are that many rows."""
    waiting, size = [], 0
    for batch in batches:
        waiting.append(batch)
        # Thousands of small batches cost memory of their own.
        size += batch.get_total_buffer_size() + 1000 * batch.num_columns
        if size >= BATCH_BYTES / 2:
            yield pa.Table.from_batches(waiting)
            if len(batch) <= _CAUTIOUS_ROWS:
                # Large rows come in large pages, whose memory Arrow would keep for a while.
                pa.default_memory_pool().release_unused()
            waiting, size = [], 0
    if waiting:
        yield pa.Table.from_batches(waiting)
