"""Files as one table that is read a piece at a time: Parquet, JSON Lines and CSV."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import pyarrow as pa

from fedskew.core.arrays import Cells, Rows, runs_within
from fedskew.core.errors import FedSkewError
from fedskew.core.files import reading
from fedskew.core.locations import REQUESTS_AT_ONCE, is_remote
from fedskew.data.adapters.arrow import typed_like
from fedskew.data.arrow_types import as_type, columns_of, without_views
from fedskew.data.cells import take
from fedskew.data.data import Origin
from fedskew.data.metadata import declared_columns
from fedskew.data.schema import Column
from fedskew.data.table import BATCH_BYTES, HEAD_ROWS, Records, Table
from fedskew.data.witnesses import together, witnesses_of
from fedskew.io.workers import on_threads

Item = TypeVar("Item")
Done = TypeVar("Done")

# The witnesses of so many tables are put together at once.
_WAITING_WITNESSES = 16


@dataclass(frozen=True)
class Piece(ABC):
    """Consecutive `parts` of one file, which any process can read.

    `schema` has the types that all files share. `constants` are the columns that the file does not store.
    """

    path: Path
    parts: Sequence[Any]
    schema: Any
    constants: Mapping[str, Any]
    origin: Origin

    @abstractmethod
    def stored(self, names: Sequence[str]) -> Iterator[Any]:
        """Small tables with these of the file's own columns."""

    def read(self, names: Sequence[str]) -> Iterator[Any]:
        """Small tables of these columns. Views come as plain strings."""
        self.origin.check_unchanged()
        for table in self.stored([name for name in names if name not in self.constants]):
            found = columns_of(table)
            cells = (self.conformed(name, found.get(name), len(table)) for name in names)
            yield pa.table(list(cells), names=names)

    def conformed(self, name: str, cells: Cells | None, rows: int) -> Cells:
        """A column's stored cells, or else its constant, in the type that all files share."""
        kind, constant = self.schema.field(name).type, self.constants.get(name)
        if cells is None:
            cells = pa.nulls(rows, kind) if constant is None else pa.repeat(constant, rows)
        with reading(self.path, f"one table with the other files, where {name!r} is of the type {kind}"):
            return without_views(as_type(cells, kind))

    def joined(self, later: Sequence[Self]) -> Self:
        """This piece and the next ones of its file as one, for an export's task."""
        return replace(self, parts=[part for piece in (self, *later) for part in piece.parts])


class Group(NamedTuple):
    """The least that can be read alone, with its rows and about how much memory they take."""

    piece: Piece
    rows: int
    size: int


class GroupColumns(NamedTuple):
    """Some columns of the group with this number."""

    group: int
    names: tuple[str, ...]


@dataclass(frozen=True)
class Stretch:
    """What one task of an export reads. Tables are put together until they have `least_bytes`."""

    pieces: Sequence[Piece]
    names: Sequence[str]
    least_bytes: int

    def __iter__(self) -> Iterator[Any]:
        waiting, size = [], 0
        for table in (table for piece in self.pieces for table in piece.read(self.names)):
            waiting.append(table)
            if (size := size + table.get_total_buffer_size()) >= self.least_bytes:
                yield pa.concat_tables(waiting)
                waiting, size = [], 0
        if waiting:
            yield pa.concat_tables(waiting)


def runs_of(groups: Sequence[Group], most_bytes: float) -> list[Sequence[Group]]:
    """Consecutive groups of about this much memory."""
    return [groups[run] for run in runs_within(np.array([group.size for group in groups]), most_bytes)]


def records_of(runs: Sequence[Sequence[Group]], schema: Any, least_bytes: int = 0) -> Records:
    """These columns, with a stretch for each run of groups."""
    stretches = []
    for run in runs:
        files = (list(each) for _, each in groupby((g.piece for g in run), lambda piece: piece.path))
        pieces = [first.joined(later) for first, *later in files]
        stretches.append((sum(group.rows for group in run), Stretch(pieces, schema.names, least_bytes)))
    size = sum(group.size for run in runs for group in run)
    return Records(schema, size / sum(rows for rows, _ in stretches), stretches)


class StreamedTable(Table):
    """The rows of these groups, which stay in their files."""

    # Groups that are read again and again, as for clustering, are kept in this much memory.
    _kept_bytes = 1 << 30
    # Whether a column is read without the others, so that waiting for a store takes most of the time.
    _by_column = False

    def __init__(self, schema: Any, groups: Iterable[Group]) -> None:
        self.schema, self.names = schema, schema.names
        self.groups = [group for group in groups if group.rows]
        self._starts = np.cumsum([0, *(group.rows for group in self.groups)])
        self._witnesses: dict[str, Cells] = {}
        self._rows_read = Counter[GroupColumns]()
        self._kept: dict[GroupColumns, list[Any]] = {}

    def __len__(self) -> int:
        return int(self._starts[-1])

    @cached_property
    def _declared(self) -> dict[str, Column]:
        return declared_columns(self.schema)

    def declared(self, name: str) -> Column:
        return self._declared[name]

    def _each(self, work: Callable[[Item], Done], items: Sequence[Item]) -> Iterator[Done]:
        """The outcome of work on each of some groups, in order."""
        return map(work, items)

    def _each_group(self, work: Callable[[Group], Done]) -> Iterator[Done]:
        """The outcome of work on a few columns of every group, in order."""
        in_store = any(is_remote(group.piece.path) for group in self.groups[:1])
        return on_threads(work, self.groups, REQUESTS_AT_ONCE if in_store and self._by_column else None)

    def tables(self, names: Sequence[str]) -> Iterator[Any]:
        """All rows of some columns, a few at a time."""
        return (table for group in self.groups for table in group.piece.read(names))

    def _cells(self, tables: Iterable[Any], names: Sequence[str]) -> dict[str, Cells]:
        empty = [without_views(pa.nulls(0, self.schema.field(name).type)) for name in names]
        return columns_of(pa.concat_tables([pa.table(empty, names=names), *tables]))

    def _columns(self, names: Sequence[str]) -> dict[str, Cells]:
        each = self._each_group(lambda group: list(group.piece.read(names)))
        return self._cells((table for tables in each for table in tables), names)

    def column(self, name: str) -> Cells:
        cells = self._columns([name])[name]
        if len(cells) != len(self):
            raise FedSkewError(
                f"Column {name!r} is damaged: it has {len(cells):,} of the {len(self):,} rows."
            )
        return cells

    def witnesses(self, name: str) -> Cells:
        self.find_witnesses([name])
        return self._witnesses[name]

    def find_witnesses(self, names: Sequence[str]) -> None:
        if not (names := [name for name in names if name not in self._witnesses]):
            return

        def of_group(group: Group) -> list[Cells]:
            return _gathered(list(map(witnesses_of, table.columns)) for table in group.piece.read(names))

        found = _gathered(self._each_group(of_group)) or [witnesses_of(pa.nulls(0))] * len(names)
        self._witnesses |= dict(zip(names, found, strict=True))

    def head(self, names: Sequence[str]) -> dict[str, Cells]:
        if not names:
            return {}
        tables: list[Any] = []
        for table in self.tables(names):
            tables.append(table)
            if (
                sum(map(len, tables)) >= HEAD_ROWS
                or sum(t.get_total_buffer_size() for t in tables) >= BATCH_BYTES
            ):
                break
        return {name: cells[:HEAD_ROWS] for name, cells in self._cells(tables, names).items()}

    def take(self, rows: Rows, names: Sequence[str]) -> dict[str, Cells]:
        if not names:
            return {}
        each = np.split(rows, np.searchsorted(rows, self._starts[1:-1]))
        asked = [(number, some - self._starts[number]) for number, some in enumerate(each) if len(some)]
        found = self._each(lambda pair: list(self._take(*pair, names)), asked)
        return self._cells((table for tables in found for table in tables), names)

    def _take(self, number: int, rows: Rows, names: Sequence[str]) -> Iterator[Any]:
        start = 0
        for table in self._tables_of(GroupColumns(number, tuple(names))):
            low, high = np.searchsorted(rows, [start, start + len(table)])
            if high > low:
                yield pa.table([take(cells, rows[low:high] - start) for cells in table.columns], names=names)
            if (start := start + len(table)) > rows[-1]:
                return

    def _tables_of(self, wanted: GroupColumns) -> Iterable[Any]:
        """A group that is read a second time is kept, in place of the oldest."""
        if (kept := self._kept.get(wanted)) is not None:
            return kept
        size = self.groups[wanted.group].size
        if not self._rows_read[wanted] or size > self._kept_bytes:
            return self._read(wanted)
        others = list(self._kept)
        while size + sum(self.groups[other.group].size for other in others) > self._kept_bytes:
            self._kept.pop(others.pop(0), None)
        kept = self._kept[wanted] = list(self._read(wanted))
        return kept

    def _read(self, wanted: GroupColumns) -> Iterator[Any]:
        for table in self.groups[wanted.group].piece.read(list(wanted.names)):
            self._rows_read[wanted] += len(table)
            yield table

    def frame(self, rows: Rows, names: Sequence[str], changed: Mapping[str, Cells]) -> Any:
        return typed_like(super().frame(rows, names, changed), self.schema)


def _gathered(parts: Iterable[list[Cells]]) -> list[Cells]:
    """Some columns' witnesses, from those that each part has for them."""
    waiting: list[list[Cells]] = []
    for part in parts:
        waiting.append(part)
        if len(waiting) > _WAITING_WITNESSES:
            waiting = [_gathered_at_once(waiting)]
    return _gathered_at_once(waiting)


def _gathered_at_once(parts: Sequence[list[Cells]]) -> list[Cells]:
    return parts[0] if len(parts) == 1 else [together(column) for column in zip(*parts, strict=True)]
