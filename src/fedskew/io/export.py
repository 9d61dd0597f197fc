"""Write every client's rows to files, at any size."""

import os
import shutil
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from fedskew.core.errors import FedSkewError
from fedskew.core.files import sibling
from fedskew.core.types import Array
from fedskew.inputs.data import Data
from fedskew.io.export_input import Records, open_records
from fedskew.io.export_tasks import Gather, Output, Scatter, gather, scatter
from fedskew.io.manifest import MANIFEST, build_manifest, read_manifest, write_manifest
from fedskew.partitions.partition import Partition

BUCKET_BYTES = 64 << 20
_BUCKET_FILES = 200

Task = TypeVar("Task")
Result = TypeVar("Result")
# An executor, and how many tasks to keep it busy with.
Workers = AbstractContextManager[tuple[Executor, int]]


@contextmanager
def local_workers() -> Iterator[tuple[Executor, int]]:
    """A few threads. More would need more memory than they save time."""
    threads = min(os.cpu_count() or 1, 3)
    with ThreadPoolExecutor(threads) as executor:
        yield executor, threads + 1


def check_folder(folder: Path, overwrite: bool) -> None:
    """Fail unless the folder is new, empty, or nothing but an export that may be replaced."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    manifest = read_manifest(folder) if folder.is_dir() else None
    if manifest is None:
        raise FedSkewError(
            f"{folder} already exists and is not an export, so even --force leaves it alone. Choose a new "
            "folder."
        )
    if not overwrite:
        raise FedSkewError(
            f"{folder} already exists. Choose another name, or replace the export with --force."
        )
    ours = {
        MANIFEST,
        ".DS_Store",
        *(file for client in manifest["clients"] for file in client["files"].values()),
    }
    found = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir())
    if other := next((name for name in found if name not in ours), None):
        raise FedSkewError(
            f"{folder} holds {other}, which is not part of the export and would be lost. Move it away first."
        )


@contextmanager
def _staged(folder: Path) -> Iterator[Path]:
    """A hidden folder to fill. It takes the place of `folder` only if the block succeeds."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft, old = sibling(folder, "partial"), sibling(folder, "old")
    draft.mkdir()
    try:
        yield draft
        if folder.exists():
            folder.rename(old)
        draft.rename(folder)
    finally:
        if old.exists() and not folder.exists():
            old.rename(folder)
        for leftover in (draft, old):
            shutil.rmtree(leftover, ignore_errors=True)


def export(
    part: Partition,
    data: Data,
    form: str,
    folder: Path,
    overwrite: bool,
    workers: Workers,
    advance: Callable[[float], None],
) -> None:
    """Export with shifts applied. `advance` is told each share of the work as it is done."""
    check_folder(folder, overwrite)
    records, manifest = open_records(part._state, data, form), build_manifest(part, form, data.label)
    sizes = np.array([rows for client in manifest["clients"] for rows in client["rows"].values()])
    starts = _bucket_starts(sizes * records.row_bytes)
    with _staged(folder.resolve()) as draft:
        files = [
            (c["client"], str(c["name"]), draft / file)
            for c in manifest["clients"]
            for file in c["files"].values()
        ]
        outputs = [Output(slot, *file) for slot, file in enumerate(files)]
        scratch = draft / "scratch"
        scratch.mkdir()
        with workers as (executor, window):
            batches: list[dict[Path, list[int]]] = [defaultdict(list) for _ in starts]
            for task, buckets in _run(executor, window, scatter, _scatters(part, records, starts, scratch)):
                if not task.path.exists():
                    raise FedSkewError(
                        f"The workers do not share {folder.parent} with this machine. Export to a shared "
                        "disk."
                    )
                for number, bucket in enumerate(buckets):
                    batches[bucket][task.path].append(number)
                advance(len(task.slots) / data.rows / 2)
            gathers = (
                Gather(
                    outputs[low:high],
                    list(found.items()),
                    records.schema,
                    records.shifter,
                    records.writer,
                    scratch,
                )
                for low, high, found in zip(starts, [*starts[1:], len(outputs)], batches, strict=True)
            )
            for bucket_task, written in _run(executor, window, gather, gathers):
                if written != sum(sizes[output.slot] for output in bucket_task.outputs):
                    raise RuntimeError("A task wrote another number of rows than its clients have.")
                advance(len(bucket_task.outputs) / len(outputs) / 2)
        shutil.rmtree(scratch)
        write_manifest(draft, manifest)


def _bucket_starts(weights: Array) -> Array:
    """The first slot of each bucket: runs of slots that fit in memory together, or one that does not."""
    starts, load = [0], 0.0
    for slot, weight in enumerate(weights.tolist()):
        if slot > starts[-1] and (load + weight > BUCKET_BYTES or slot - starts[-1] >= _BUCKET_FILES):
            starts.append(slot)
            load = 0
        load += weight
    return np.array(starts)


def _scatters(part: Partition, records: Records, starts: Array, scratch: Path) -> Iterator[Scatter]:
    state, start = part._state, 0
    for number, (length, tables) in enumerate(records.stretches):
        rows = slice(start, start + length)
        slots = state.owner[rows]
        if state.held is not None:
            slots = np.where(slots < 0, -1, 2 * slots + state.held[rows])
        yield Scatter(
            tables, start, slots, state.target.coded.codes[rows], starts, scratch / f"{number}.arrow"
        )
        start += length


def _run(
    executor: Executor, window: int, work: Callable[[Task], Result], tasks: Iterable[Task]
) -> Iterator[tuple[Task, Result]]:
    """Each task with its result, in order, with at most `window` tasks under way."""
    pending: deque[tuple[Task, Future[Any]]] = deque()
    try:
        for task in tasks:
            pending.append((task, executor.submit(work, task)))
            if len(pending) >= window:
                yield pending[0][0], pending.popleft()[1].result()
        while pending:
            yield pending[0][0], pending.popleft()[1].result()
    finally:
        for _, future in pending:
            future.cancel()
