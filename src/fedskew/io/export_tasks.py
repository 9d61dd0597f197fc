"""The two kinds of task in an export. Each can run anywhere, and any number of times.

`scatter` reads a stretch of the source and writes its rows to scratch files, grouped into buckets of
slots. A slot is one part of one client. `gather` reads some slots of one bucket from all scratch files, and
writes their files. So a task holds one scratch file or those slots in memory, and two files open, however
many clients there are.
"""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedskew.core.arrays import Array, Cells, Codes, Rows, group
from fedskew.core.errors import FedSkewError
from fedskew.data.arrow_types import (
    as_type,
    carrying,
    is_text,
    one_array,
    row_bytes,
    without_dictionaries,
    without_views,
)
from fedskew.io.export_draft import Draft
from fedskew.io.export_scratch import Section, SectionWriter, Span, read_spans
from fedskew.io.formats.base import RANK, ROW, ExportPlan, Writer
from fedskew.splitting.reader import Reader

# Scratch files have these columns in front of the source's own.
_OWN = ("slot", "row", "code")
_HEAVY = threading.Lock()
_FORMULA = r"^\s*([=@]|[-+].*[(|!])"


@dataclass(frozen=True)
class Scatter:
    """`slots` and `codes` belong to the rows from `start` on. Slot -1 is left out.

    The last of the `bucket_starts` is the number of slots.
    """

    tables: Iterable[Any]
    schema: Any
    start: int
    slots: Array
    codes: Codes
    bucket_starts: Array
    draft: Draft
    number: int
    section_bytes: float
    find_formulas: bool
    heavy: bool


@dataclass
class Scattered:
    """The scratch files that were written, each slot's bytes, and what was seen in the columns."""

    slot_bytes: Array
    sections: list[Section] = field(default_factory=list)
    categories: dict[str, Cells] = field(default_factory=dict)
    formulas: set[str] = field(default_factory=set)


def add_categories(known: dict[str, Cells], name: str, more: Cells) -> None:
    """Add to a column's categories, in the order in which they come."""
    known[name] = pc.unique(pa.concat_arrays([known.get(name, more[:0]), more]))


def scatter(task: Scatter) -> Scattered:
    """Write the scratch files. A process runs one heavy task at a time, and gives its memory back."""
    if not task.heavy:
        return _scatter(task)
    with _HEAVY:
        found = _scatter(task)
        pa.default_memory_pool().release_unused()
    return found


def _scatter(task: Scatter) -> Scattered:
    found, done = Scattered(np.zeros(task.bucket_starts[-1])), 0
    writer = SectionWriter(task.draft, task.number, len(task.bucket_starts) - 1, task.section_bytes)
    for table in task.tables:
        slots = task.slots[done : done + len(table)]
        order = group(slots)[np.count_nonzero(slots < 0) :]
        own = [slots[order], task.start + done + order, task.codes[done + order]]
        done += len(table)
        columns = [
            _ordered(entry, cells, order, task, found)
            for entry, cells in zip(task.schema, table.columns, strict=True)
        ]
        ordered = pa.record_batch([*own, *columns], names=[*_OWN, *map(str, range(len(columns)))])
        sizes = np.zeros(len(order)) + sum(map(row_bytes, columns))
        found.slot_bytes += np.bincount(own[0], sizes, len(found.slot_bytes))
        writer.add(ordered, np.searchsorted(own[0], task.bucket_starts))
    if done != len(task.slots):
        raise FedSkewError("The source changed while it was being exported.")
    writer.flush()
    found.sections = writer.sections
    task.draft.withdraw_if_abandoned([section.name for section in found.sections])
    return found


def _ordered(entry: Any, cells: Cells, order: Rows, task: Scatter, found: Scattered) -> Cells:
    """A column's rows by slot. A scratch file allows one dictionary, and each batch may have its own."""
    name = entry.name
    with carrying(name, entry.type):
        if pa.types.is_dictionary(cells.type):
            for chunk in cells.chunks:
                add_categories(found.categories, name, without_views(chunk.dictionary))
        if pa.types.is_nested(cells.type) and cells.type != entry.type:
            # A dataset's later items may have another shape than its first.
            cells = as_type(cells, without_dictionaries(pa.nulls(0, entry.type)).type)
        cells = one_array(without_dictionaries(cells)).take(order)
    if task.find_formulas and is_text(cells.type) and _has_formula(cells):
        found.formulas.add(name)
    return cells


def _has_formula(text: Cells) -> bool:
    """Most columns have none of a formula's signs at all, which is far quicker to see."""
    content = bytes(text.buffers()[2] or b"")
    has_signs = any(sign in content for sign in b"=@(|!")
    return has_signs and bool(pc.any(pc.match_substring_regex(text, _FORMULA)).as_py())


@dataclass(frozen=True)
class Output:
    """One file to write."""

    slot: int
    client: int
    name: str
    part: str
    file: str


@dataclass(frozen=True)
class Gather:
    """`spans` may hold these outputs' rows, and are fetched `bytes_at_once`.

    `readers` has one for each part that gets the shifts. `first_class` is 1 if the code 0 means no label.
    """

    outputs: Sequence[Output]
    spans: Sequence[Span]
    bytes_at_once: float
    categories: Mapping[str, Cells]
    readers: Mapping[str, Reader]
    first_class: int
    plan: ExportPlan
    writer: Writer
    draft: Draft


@dataclass
class Gathered:
    """The number of rows written, the names of the files, and the writer's warnings."""

    rows: int = 0
    files: list[str] = field(default_factory=list)
    warnings: set[str] = field(default_factory=set)


def gather(task: Gather) -> Gathered:
    """Write the files."""
    done, schema = Gathered(), task.plan.schema
    assert task.writer.write is not None

    def finished(output: Output, pieces: Iterable[Any]) -> Iterator[Any]:
        for piece in pieces:
            done.rows += len(piece)
            table = pa.table(piece.columns[len(_OWN) :], names=schema.names)
            rows, codes = piece["row"].to_numpy(), piece["code"].to_numpy()
            if reader := task.readers.get(output.part):
                table = reader.records(output.client, rows, codes, table)
            columns = [
                _restored(entry, cells, task.categories)
                for entry, cells in zip(schema, table.columns, strict=True)
            ]
            table = pa.Table.from_arrays(columns, schema=schema)
            if not task.writer.numbered:
                yield table
            elif len(rows):
                if reader:
                    labels = reader.shifter.labels(output.client, rows, reader.values[codes])
                    codes = np.searchsorted(reader.values, labels)
                ranks = codes.astype(np.int64) - task.first_class
                yield table.append_column(ROW, [rows]).append_column(RANK, [ranks])

    for output, pieces in zip(task.outputs, _by_slot(task), strict=True):
        with task.draft.unused_path() as path:
            try:
                warnings = task.writer.write(path, output.name, finished(output, pieces), task.plan)
            except (pa.ArrowNotImplementedError, pa.ArrowInvalid, pa.ArrowTypeError) as error:
                raise FedSkewError(f"This format cannot hold one of the columns' types: {error}") from None
            done.warnings.update(warnings or ())
            done.files += task.draft.place(path, output.file)
    task.draft.withdraw_if_abandoned(done.files)
    return done


def _restored(entry: Any, cells: Cells, categories: Mapping[str, Cells]) -> Cells:
    """A column in the source's type. Every client gets all the categories, in the source's order."""
    if cells.type == entry.type:
        return cells
    with carrying(entry.name, entry.type):
        if entry.name not in categories:
            return cells.cast(entry.type)
        codes = pc.index_in(one_array(cells), categories[entry.name]).cast(entry.type.index_type)
        values = categories[entry.name].cast(entry.type.value_type)
        return pa.DictionaryArray.from_arrays(codes, values, ordered=entry.type.ordered)


def _read(task: Gather) -> Iterator[Any]:
    """The outputs' rows, in tables of up to a bucket's size."""
    bounds = [task.outputs[0].slot, task.outputs[-1].slot + 1]

    def own(batch: Any) -> Any:
        low, high = np.searchsorted(batch["slot"], bounds)
        # A slice would keep the whole batch in memory.
        return batch if high - low == len(batch) else batch.take(np.arange(low, high))

    for batches in read_spans(task.draft.folder, task.spans, task.bytes_at_once):
        table = pa.Table.from_batches(list(map(own, batches)))
        batches.clear()
        if len(table):
            yield table


def _by_slot(task: Gather) -> Iterator[Iterable[Any]]:
    """Each output's rows, in the source's order. A slot that fills a task alone is streamed."""
    if len(task.outputs) == 1:
        yield (table.combine_chunks() for table in _read(task))
        return
    if not (tables := list(_read(task))):
        yield from ([] for _ in task.outputs)
        return
    whole = pa.concat_tables(tables).combine_chunks()
    del tables
    slots = whole["slot"].to_numpy()
    order = group(slots)
    cuts = np.searchsorted(slots[order], [output.slot for output in task.outputs][1:])
    yield from ([whole.take(rows)] for rows in np.split(order, cuts))
