"""An export, from start to finish."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fedskew.core.arrays import Array, runs_within
from fedskew.core.errors import FedSkewError, Notes
from fedskew.core.locations import is_remote
from fedskew.data.data import Data
from fedskew.data.table import Records
from fedskew.io.export_disk import staged_on_disk
from fedskew.io.export_draft import Draft
from fedskew.io.export_records import Exportable, for_writer, open_records
from fedskew.io.export_scratch import spans_of
from fedskew.io.export_sharing import check_shared, within_reach
from fedskew.io.export_store import staged_in_store
from fedskew.io.export_tasks import (
    Gather,
    Output,
    Scatter,
    Scattered,
    add_categories,
    gather,
    scatter,
)
from fedskew.io.formats.base import Writer
from fedskew.io.formats.registry import WRITERS
from fedskew.io.manifest import build_manifest, listed_files, manifest_file, subjects_file
from fedskew.io.workers import Workers, cluster_workers, local_workers
from fedskew.splitting.state import State

# A task that writes clients holds about this much of their rows, and writes at most this many files.
BUCKET_BYTES = 32 << 20
_BUCKET_FILES = 200
# Every bucket is asked of every scratch file, so both may be this many times as large.
_MOST_GROWTH = 8


def run_export(
    state: State,
    data: Data,
    form: str,
    shape: tuple[int, ...] | None,
    folder: Path,
    overwrite: bool,
    scheduler: str | None,
    advance: Callable[[float], None],
) -> None:
    """Export matched data. `advance` is told each share of the work as it is done."""
    writer = WRITERS[form]
    rows = None
    if writer.write is not None:
        data = for_writer(data, writer)
        rows = open_records(state, data, writer, folder.resolve().name, shape)
    side_files = dict(writer.side_files(state, data)) if writer.side_files else {}
    if writer.read_as != "":
        side_files |= subjects_file(state, data)
    manifest = build_manifest(state, form, data, list(side_files))
    on_store = is_remote(folder)
    stage = (
        staged_in_store(folder, overwrite, scheduler is not None)
        if on_store
        else staged_on_disk(folder.resolve(), overwrite)
    )
    with stage as (draft, files):
        if rows is not None:
            with local_workers() if scheduler is None else cluster_workers(scheduler) as workers:
                files += _write_rows(state, data, manifest, rows, draft, workers, advance)
        for name, content in (side_files | manifest_file(manifest)).items():
            files += draft.write(name, content)


def _write_rows(
    state: State,
    data: Data,
    manifest: dict[str, Any],
    exportable: Exportable,
    draft: Draft,
    workers: Workers,
    advance: Callable[[float], None],
) -> list[str]:
    """Write the clients' files, and give their names."""
    check_shared(draft, workers)
    records, writer = within_reach(exportable.records, data, workers), WRITERS[manifest["format"]]
    slots = [(c["client"], str(c["name"]), *each) for c in manifest["clients"] for each in c["rows"].items()]
    slots += [(-1, "server", "public", manifest["public"]["rows"])] if "public" in manifest else []
    sizes = np.array([rows for *_, rows in slots])
    outputs = [
        Output(number, int(client), name, part, file)
        for number, ((client, name, part, _), file) in enumerate(
            zip(slots, listed_files(manifest), strict=True)
        )
    ]
    bucket_bytes = _bucket_bytes(data.rows, draft)
    # Buckets are planned on the mean row. Those that turn out heavier are written in several tasks.
    buckets = runs_within(sizes * records.row_bytes, bucket_bytes, _BUCKET_FILES)
    starts = np.array([*(bucket.start for bucket in buckets), len(sizes)])
    seen = Scattered(np.zeros(len(sizes)))
    scatters = _scatters(state, records, starts, draft, bucket_bytes, writer)
    try:
        for task, found in workers.run(scatter, scatters):
            _add_up(seen, found, data.notes)
            advance(len(task.slots) / data.rows / 2)
    except FedSkewError:
        # A file that is being rewritten looks damaged.
        data.origin.check_unchanged()
        raise
    data.origin.check_unchanged()
    readers = {
        part: exportable.reader.for_part(part if state.part is not None else state.taken_as)
        for part in state.parts
    }
    gathers = (
        Gather(
            outputs[bucket][run],
            spans_of(number, seen.sections),
            bucket_bytes,
            seen.categories,
            readers,
            int(state.target.unlabelled),
            exportable.plan,
            writer,
            draft,
        )
        for number, bucket in enumerate(buckets)
        for run in runs_within(seen.slot_bytes[bucket], 1.5 * bucket_bytes)
    )
    files = []
    for asked, done in workers.run(gather, gathers):
        if done.rows != sum(sizes[output.slot] for output in asked.outputs):
            raise RuntimeError("A task wrote another number of rows than its clients have.")
        for warning in sorted(done.warnings):
            data.notes.warn(warning)
        files += done.files
        advance(len(asked.outputs) / len(outputs) / 2)
    return files


def _bucket_bytes(rows: int, draft: Draft) -> int:
    """A store charges by the request. On a disk, buckets grow only as the split's own memory does."""
    most = _MOST_GROWTH * BUCKET_BYTES
    return most if is_remote(draft.folder) else min(max(2 * rows, BUCKET_BYTES), most)


def _add_up(seen: Scattered, found: Scattered, notes: Notes) -> None:
    seen.slot_bytes += found.slot_bytes
    seen.sections += found.sections
    for name, categories in found.categories.items():
        add_categories(seen.categories, name, categories)
    for name in sorted(found.formulas):
        notes.warn(
            f"Column {name!r} has text that a spreadsheet would run as a formula. It is exported unchanged, "
            "so import that column as text."
        )


def _scatters(
    state: State, records: Records, starts: Array, draft: Draft, section_bytes: float, writer: Writer
) -> Iterator[Scatter]:
    start = 0
    for number, (length, tables) in enumerate(records.stretches):
        rows = slice(start, start := start + length)
        slots = state.owner[rows]
        if state.part is not None:
            slots = np.where(slots < 0, -1, len(state.parts) * slots + state.part[rows])
        if state.public is not None:
            public = state.public[slice(*np.searchsorted(state.public, [rows.start, rows.stop]))]
            slots = slots.copy()
            slots[public - rows.start] = starts[-1] - 1
        codes = state.target.coded.codes[rows]
        yield Scatter(
            tables,
            records.schema,
            rows.start,
            slots,
            codes,
            starts,
            draft,
            number,
            section_bytes,
            writer.is_text,
            records.heavy,
        )
