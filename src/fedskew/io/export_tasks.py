"""The two kinds of task in an export. Each can run anywhere, and any number of times.

`scatter` reads a stretch of the source and writes its rows to one scratch file, grouped into buckets of
clients. `gather` reads one bucket from all scratch files and writes those clients. So a task holds one
batch or one bucket in memory, and two files open, however many clients there are.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fedskew.core.arrays import group
from fedskew.core.errors import FedSkewError
from fedskew.core.files import sibling
from fedskew.core.types import Array
from fedskew.io.writers import Writer
from fedskew.partitions.records import RecordShifter

# Scratch files have these columns in front of the source's own. A slot is a client's train or test part.
_OWN = ("slot", "row", "code")


@dataclass(frozen=True)
class Scatter:
    """`slots` and `codes` belong to the rows from `start` on. Slot -1 is left out."""

    tables: Iterable[Any]
    start: int
    slots: Array
    codes: Array
    bucket_starts: Array
    path: Path


def scatter(task: Scatter) -> list[int]:
    """Write the scratch file, and give the bucket of each of its batches."""
    draft, buckets, done = sibling(task.path, "partial"), [], 0
    with pa.OSFile(str(draft), "wb") as sink:
        writer = None
        for table in task.tables:
            slots = task.slots[done : done + len(table)]
            order = group(slots)[np.count_nonzero(slots < 0) :]
            own = [slots[order], task.start + done + order, task.codes[done + order]]
            done += len(table)
            columns = [*own, *_undictionaried(table).take(order).combine_chunks().columns]
            ordered = pa.table(columns, names=[*_OWN, *map(str, range(table.num_columns))])
            writer = writer or pa.ipc.new_file(sink, ordered.schema)
            cuts = np.append(np.searchsorted(own[0], task.bucket_starts), len(order))
            for bucket in np.flatnonzero(np.diff(cuts)).tolist():
                for batch in ordered[cuts[bucket] : cuts[bucket + 1]].to_batches():
                    writer.write_batch(batch)
                    buckets.append(bucket)
        if writer is not None:
            writer.close()
    if done != len(task.slots):
        raise FedSkewError("The source changed while it was being exported.")
    os.replace(draft, task.path)
    return buckets


def _undictionaried(table: Any) -> Any:
    """An Arrow file allows one dictionary a column, and every batch here may have its own."""
    kinds = [f.with_type(f.type.value_type) if pa.types.is_dictionary(f.type) else f for f in table.schema]
    return table.cast(pa.schema(kinds))


@dataclass(frozen=True)
class Output:
    """One file to write."""

    slot: int
    client: int
    name: str
    path: Path


@dataclass(frozen=True)
class Gather:
    """`batches` lists each scratch file with the numbers of this bucket's batches in it."""

    outputs: Sequence[Output]
    batches: Sequence[tuple[Path, Sequence[int]]]
    schema: Any
    shifter: RecordShifter
    writer: Writer
    scratch: Path


def gather(task: Gather) -> int:
    """Write the bucket's files, and give the number of rows written."""
    written = 0

    def finished(output: Output, pieces: Iterable[Any]) -> Iterator[Any]:
        nonlocal written
        for piece in pieces:
            written += len(piece)
            table = pa.table(piece.columns[len(_OWN) :], names=task.schema.names)
            table = task.shifter(output.client, piece["row"].to_numpy(), piece["code"].to_numpy(), table)
            yield table.select(task.writer.schema.names).cast(task.writer.schema)

    for output, pieces in zip(task.outputs, _by_slot(task), strict=True):
        draft = sibling(task.scratch / str(output.slot), "partial")
        task.writer(draft, output.name, finished(output, pieces))
        output.path.parent.mkdir(exist_ok=True)
        os.replace(draft, output.path)
    return written


def _read(task: Gather) -> Iterator[Any]:
    for path, numbers in task.batches:
        with pa.OSFile(str(path)) as source:
            reader = pa.ipc.open_file(source)
            yield from (pa.Table.from_batches([reader.get_batch(number)]) for number in numbers)


def _by_slot(task: Gather) -> Iterator[Iterable[Any]]:
    """Each output's rows, in the source's order. A part that fills a bucket alone is streamed."""
    if len(task.outputs) == 1 or not task.batches:
        yield from (_read(task) for _ in task.outputs)
        return
    whole = pa.concat_tables(_read(task)).combine_chunks()
    slots = whole["slot"].to_numpy()
    order = group(slots)
    cuts = np.searchsorted(slots[order], [output.slot for output in task.outputs][1:])
    yield from ([whole.take(rows)] for rows in np.split(order, cuts))
