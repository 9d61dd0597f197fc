"""The table of text files. Opening parses them once, and holds their narrowest columns in memory."""

import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any

import pyarrow as pa

from fedskew.core.arrays import Cells, Rows, chunks
from fedskew.data.adapters.arrow import ArrowTable
from fedskew.data.arrow_types import columns_of
from fedskew.data.cells import concat, take
from fedskew.data.table import BATCH_BYTES, HEAD_ROWS, Records
from fedskew.data.witnesses import together, witnesses_of
from fedskew.io.formats.streamed import Done, Group, GroupColumns, Item, StreamedTable, records_of, runs_of
from fedskew.io.formats.text_blocks import TextPiece
from fedskew.io.workers import on_threads

# The columns that are held from the start take at most this much memory.
HELD_BYTES = 128 << 20
# An export's task reads text of about this many batches.
_BATCHES_A_TASK = 2


class Holder:
    """Holds the columns of the blocks of a scan. Beyond `HELD_BYTES`, it lets go of the largest."""

    def __init__(self) -> None:
        self.dropped: set[str] = set()
        self._blocks: list[dict[str, Cells]] = []
        self._sizes = Counter[str]()

    def hold(self, table: Any) -> dict[str, Cells]:
        """A block's columns, of which some may be gone later."""
        held = {name: cells for name, cells in columns_of(table).items() if name not in self.dropped}
        self._blocks.append(held)
        self._sizes.update({name: cells.get_total_buffer_size() for name, cells in held.items()})
        excess = self._sizes.total() - HELD_BYTES
        for name, size in self._sizes.most_common() if excess > 0 else ():
            self.dropped.add(name)
            del self._sizes[name]
            for block in self._blocks:
                block.pop(name, None)
            if (excess := excess - size) <= 0:
                break
        return held


class ScannedTable(StreamedTable):
    """`files` has a piece with all blocks of each file, and the columns that are held of each block.

    A column that is asked for whole is held from then on, since reading it means parsing all the others.
    """

    _kept_bytes = 2 * BATCH_BYTES

    def __init__(self, schema: Any, files: Sequence[tuple[TextPiece, Sequence[Mapping[str, Cells]]]]) -> None:
        super().__init__(schema, (group for piece, _ in files for group in _groups(piece)))
        self._on_disk: dict[GroupColumns, list[Any] | None] = {}
        self.lengths = [sum(block.rows for block in piece.parts) for piece, _ in files]
        blocks = [(piece, *pair) for piece, held in files for pair in zip(piece.parts, held, strict=True)]
        self.held = {
            name: concat([piece.conformed(name, held.get(name), block.rows) for piece, block, held in blocks])
            for name in self.names
            if all(name in held or name in piece.constants for piece, _, held in blocks)
        }

    def _each(self, work: Callable[[Item], Done], items: Sequence[Item]) -> Iterator[Done]:
        return on_threads(work, items)

    def unheld(self, names: Sequence[str]) -> list[str]:
        """Those of some columns that must be read from the files."""
        return [name for name in names if name not in self.held]

    def chunks_of(self, name: str) -> Iterable[Cells]:
        """A column in parts, which need not be in memory together."""
        return [self.held[name]] if name in self.held else (table[0] for table in self.tables([name]))

    def will_read(self, names: Sequence[str]) -> None:
        if unheld := self.unheld(names):
            self.held |= self._columns(unheld)

    def column(self, name: str) -> Cells:
        self.will_read([name])
        return self.held[name]

    def find_witnesses(self, names: Sequence[str]) -> None:
        for name in [name for name in names if name in self.held and name not in self._witnesses]:
            cells = self.held[name]
            parts = [witnesses_of(cells[rows]) for rows in chunks(len(cells))]
            self._witnesses[name] = together(parts) if parts else witnesses_of(cells)
        super().find_witnesses(names)

    def head(self, names: Sequence[str]) -> dict[str, Cells]:
        return {name: (self.held if name in self.held else self._head)[name][:HEAD_ROWS] for name in names}

    @cached_property
    def _head(self) -> dict[str, Cells]:
        return super().head(self.unheld(self.names))

    def take(self, rows: Rows, names: Sequence[str]) -> dict[str, Cells]:
        read = super().take(rows, self.unheld(names))
        return {name: read[name] if name in read else take(self.held[name], rows) for name in names}

    def _tables_of(self, wanted: GroupColumns) -> Iterable[Any]:
        """Parsing is slow. So a group that must be parsed a third time goes to a temporary file."""
        read_twice = self._rows_read[wanted] >= 2 * self.groups[wanted.group].rows
        if read_twice and wanted not in self._kept and wanted not in self._on_disk:
            self._on_disk[wanted] = _spilled(self._read(wanted))
        return self._on_disk.get(wanted) or super()._tables_of(wanted)

    def records(self) -> Records:
        if self.unheld(self.names):
            return self._records(self.schema)
        return ArrowTable(pa.table({name: self.held[name] for name in self.names})).records()

    def _records(self, schema: Any) -> Records:
        """An export cuts every table into its buckets, so blocks would make too many small parts."""
        return records_of(runs_of(self.groups, _BATCHES_A_TASK * BATCH_BYTES), schema, BATCH_BYTES * 5 // 8)


def _groups(piece: TextPiece) -> Iterator[Group]:
    """A packed or transcoded file can be read only from its start."""
    blocks = [block for block in piece.parts if block.rows]
    for parts in ([block] for block in blocks) if piece.file.is_plain else [blocks]:
        size = sum(block.stop - block.start for block in parts)
        yield Group(replace(piece, parts=parts), sum(block.rows for block in parts), size)


def _spilled(tables: Iterator[Any]) -> list[Any] | None:
    """The tables, mapped from a temporary file. None if the disk has no room."""
    first = next(tables)
    # The mapped pages outlast the file's name.
    with (
        suppress(OSError),
        tempfile.TemporaryDirectory(prefix="fedskew-", ignore_cleanup_errors=True) as folder,
    ):
        path = os.path.join(folder, "rows.arrows")
        with pa.OSFile(path, "wb") as sink, pa.ipc.new_stream(sink, first.schema) as writer:
            for table in chain([first], tables):
                writer.write_table(table)
        with pa.memory_map(path) as source:
            return [pa.table(batch) for batch in pa.ipc.open_stream(source)]
    return None
