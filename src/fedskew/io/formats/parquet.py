"""Parquet files as one table, read a column or a batch at a time."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fedskew.core.arrays import Cells
from fedskew.core.errors import FedSkewError
from fedskew.core.files import reading
from fedskew.core.locations import for_each, is_remote
from fedskew.data.arrow_types import (
    common_schema,
    field_names,
    is_number,
    mapped_type,
    schema_without_views,
    without_views,
)
from fedskew.data.data import Origin
from fedskew.data.images import has_bare_paths, with_images
from fedskew.data.spelling import read_text
from fedskew.data.table import BATCH_BYTES, Records
from fedskew.io.formats.base import (
    Content,
    ExportPlan,
    Files,
    Format,
    Writer,
    check_same_schemas,
    folder_keys,
)
from fedskew.io.formats.streamed import Group, Piece, StreamedTable, records_of, runs_of

# A footer gives only a row group's total, and all of that may lie in a few rows. So a group with much
# text, binary or nested data is read this many rows at a time, and those are put together by their bytes.
_CAUTIOUS_ROWS = 32
# Spark's and Hive's time stamps reach the year 9999. Counted in nanoseconds, they would wrap around at 2262.
_INT96_UNIT = "us"
# fsspec's drivers would fetch up to 50 MB beyond what is asked for.
_NO_READ_AHEAD: dict[str, Any] = {"cache_type": "none"}


@dataclass(frozen=True)
class _RowGroups(Piece):
    """Its parts are the numbers of row groups."""

    footer: Any

    def stored(self, names: Sequence[str]) -> Iterator[Any]:
        with _opened(self.path, self.footer) as file:
            for group in self.parts:
                rows = self._batch_rows(file, group, set(names))
                yield from _by_bytes(file.iter_batches(rows, [group], names))

    def joined(self, later: Sequence[Self]) -> Self:
        """A footer may be larger than a task should be."""
        return replace(super().joined(later), footer=None)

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
            with _opened(self.path, file.metadata, read_dictionary=leaves) as again:
                first = next(again.iter_batches(1, [group], leaves))
            most += max(map(_longest, first.columns)) * max(c.num_values for c in coded)
        rows = max(1, int(BATCH_BYTES * entry.num_rows / max(sum(map(chunk_bytes, chunks)), 1)))
        return rows if most <= 2 * BATCH_BYTES else min(rows, _CAUTIOUS_ROWS)


@contextmanager
def _opened(path: Path, footer: Any = None, **options: Any) -> Iterator[Any]:
    """A disk is read a little at a time. A store is asked for a row group's wanted columns at once."""
    remote = is_remote(path)
    with (
        reading(path, "Parquet"),
        path.open("rb", **_NO_READ_AHEAD) if remote else pa.OSFile(str(path)) as source,
        pq.ParquetFile(
            source,
            metadata=footer,
            buffer_size=0 if remote else 1 << 18,
            pre_buffer=remote,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit=_INT96_UNIT,
            **options,
        ) as file,
    ):
        yield file


def chunk_bytes(chunk: Any) -> int:
    """About how much memory a column takes for one row group."""
    return int(max(chunk.total_uncompressed_size, 8 * chunk.num_values))


def _longest(cells: Cells) -> int:
    """The longest value in any dictionary inside these cells."""
    cells = getattr(cells, "storage", cells)
    if pa.types.is_dictionary(cells.type):
        return int(pc.max(pc.binary_length(without_views(cells.dictionary))).as_py() or 0)
    if field_names(cells.type):
        return max(map(_longest, cells.flatten()))
    return _longest(cells.values) if cells.type.num_fields else 0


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


# An export's task reads row groups of about this many batches.
_BATCHES_A_TASK = 8
# PyArrow looks at a page's size only after this many rows.
_PAGE_ROWS = 1024


class ParquetTable(StreamedTable):
    """Opening reads only the files' footers. Folders named key=value become columns."""

    _by_column = True

    def __init__(self, paths: Sequence[Path], root: Path | None) -> None:
        origins, footers, schemas = zip(*for_each(_footer, paths, paths[0]), strict=True)
        check_same_schemas(paths, schemas)
        try:
            schema = common_schema(schemas)
        except pa.ArrowException as error:
            raise FedSkewError(f"The Parquet files differ in their column types: {error}") from None
        keys = {
            name: _whole_or_text(text, name) for name, text in folder_keys(paths, root, schema.names).items()
        }
        for name, column in keys.items():
            schema = schema.append(pa.field(name, column.type))
        groups = []
        for place, (path, origin, footer) in enumerate(zip(paths, origins, footers, strict=True)):
            constants = {name: column[place] for name, column in keys.items()}
            for number, entry in enumerate(map(footer.row_group, range(footer.num_row_groups))):
                piece = _RowGroups(path.absolute(), [number], schema, constants, origin, footer)
                size = max(entry.total_byte_size, 8 * entry.num_rows * entry.num_columns)
                groups.append(Group(piece, entry.num_rows, size))
        super().__init__(schema, groups)
        self.lengths = [footer.num_rows for footer in footers]
        if sum(self.lengths) != len(self):
            raise FedSkewError(
                f"{paths[0]}, or a file beside it, is damaged: its row groups do not add up to its rows."
            )

    def column(self, name: str) -> Cells:
        cells = super().column(name)
        if not is_number(cells.type) or cells.null_count:
            return cells
        # Arrow would keep the memory of the chunks that have just become one NumPy array.
        cells = np.asarray(cells)
        pa.default_memory_pool().release_unused()
        return cells

    def records(self) -> Records:
        files = (list(groups) for _, groups in groupby(self.groups, lambda group: group.piece.path))
        runs = [run for groups in files for run in runs_of(groups, _BATCHES_A_TASK * BATCH_BYTES)]
        # A page is unpacked whole, and may be as large as a row group of few rows.
        heavy = any(g.size * min(_PAGE_ROWS / g.rows, 1) > BATCH_BYTES for g in self.groups)
        return replace(records_of(runs, self.schema), heavy=heavy)


def _footer(path: Path) -> tuple[Origin, Any, Any]:
    origin = Origin.of([path])
    with _opened(path) as file:
        return origin, file.metadata, file.schema_arrow


def _whole_or_text(text: Any, name: str) -> Any:
    typed = read_text(text, name).typed(text)
    return typed if pa.types.is_integer(typed.type) else text


def _read(files: Files) -> Content:
    table = ParquetTable(files.paths, files.root)
    return Content(table, table.lengths)


@cache
def _writes_views() -> bool:
    """Whether this version of Arrow can write string views to Parquet."""
    try:
        pq.ParquetWriter(pa.BufferOutputStream(), pa.schema({"text": pa.string_view()})).close()
    except pa.ArrowNotImplementedError:
        return False
    return True


def _of_any_length(kind: Any) -> Any:
    """Most releases of Arrow can neither write nor read a null in place of a list of fixed length."""
    return pa.list_(kind.value_field) if pa.types.is_fixed_size_list(kind) else kind


def _recast(table: Any, schema: Any) -> Any:
    """A cast leaves the values under a null list, and taking the rows drops them."""
    return table.cast(schema).take(np.arange(len(table)))


def _write(path: Path, client: str, tables: Iterable[Any], plan: ExportPlan) -> set[str]:
    # Floats seldom repeat, and trying a dictionary on them in every small file is slow.
    repetitive = [entry.name for entry in plan.schema if not pa.types.is_floating(entry.type)]
    nested = [entry.name for entry in plan.schema if entry.type.num_fields]
    shifted = {name: c for name, c in plan.arrays.items() if c.encoded and name in plan.shifted}
    bare: set[str] = set()
    schema = plan.schema if _writes_views() else schema_without_views(plan.schema)
    for place in map(schema.get_field_index, plan.with_nulls):
        schema = schema.set(
            place, schema.field(place).with_type(mapped_type(schema.types[place], _of_any_length))
        )
    with pq.ParquetWriter(path, schema, use_dictionary=repetitive, write_page_checksum=True) as writer:
        for table in with_images(tables, shifted):
            writer.write_table(table if schema == plan.schema else _recast(table, schema))
            bare.update(name for name in nested if has_bare_paths(table[name]))
    return {f"Column {name!r} names files by their paths. The export does not hold them." for name in bare}


FORMAT = Format(
    "parquet",
    "Parquet",
    r"\.(parquet|pq)",
    1,
    _read,
    Writer(_write, "{client}/{part}.parquet", decodes=False),
)
