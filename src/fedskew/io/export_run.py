"""An export, from start to finish."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np

from fedskew.core.arrays import Array, runs_within
from fedskew.core.errors import FedSkewError, Notes
from fedskew.data.data import Data
from fedskew.data.table import Records
from fedskew.io.export_folder import staged
from fedskew.io.export_records import Exportable, for_writer, open_records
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
from fedskew.io.manifest import build_manifest, listed_files, subjects_file, write_manifest
from fedskew.io.workers import Workers
from fedskew.splitting.state import State

# A task that writes clients holds about this much of their rows, and writes at most this many files.
BUCKET_BYTES = 64 << 20
_BUCKET_FILES = 200


def run_export(
    state: State,
    data: Data,
    form: str,
    shape: tuple[int, ...] | None,
    folder: Path,
    overwrite: bool,
    pool: AbstractContextManager[Workers],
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
    with staged(folder.resolve(), overwrite) as draft:
        if rows is not None:
            _write_rows(state, data, manifest, rows, draft, pool, advance)
        for name, content in side_files.items():
            (draft / name).write_bytes(content)
        write_manifest(draft, manifest)


def _write_rows(
    state: State,
    data: Data,
    manifest: dict[str, Any],
    exportable: Exportable,
    draft: Path,
    pool: AbstractContextManager[Workers],
    advance: Callable[[float], None],
) -> None:
    records, reader = exportable.records, exportable.reader
    writer = WRITERS[manifest["format"]]
    slots = [(c["client"], str(c["name"]), *each) for c in manifest["clients"] for each in c["rows"].items()]
    slots += [(-1, "server", "public", manifest["public"]["rows"])] if "public" in manifest else []
    sizes = np.array([rows for *_, rows in slots])
    readers = {
        part: reader.for_part(part if state.part is not None else state.taken_as) for part in state.parts
    }
    # Buckets are planned on the mean row. Those that turn out heavier are written in several tasks.
    buckets = runs_within(sizes * records.row_bytes, BUCKET_BYTES, _BUCKET_FILES)
    starts = np.array([*(bucket.start for bucket in buckets), len(sizes)])
    files = zip(slots, listed_files(manifest), strict=True)
    outputs = [
        Output(number, int(client), name, part, draft / file)
        for number, ((client, name, part, _), file) in enumerate(files)
    ]
    scratch = draft / "scratch"
    scratch.mkdir()
    batches: list[dict[Path, list[int]]] = [defaultdict(list) for _ in buckets]
    seen = Scattered(np.zeros(len(sizes)))
    with pool as workers:
        try:
            for task, found in workers.run(scatter, _scatters(state, records, starts, scratch, writer)):
                if not task.path.exists():
                    raise FedSkewError(
                        f"The workers do not share {draft.parent} with this machine. Export to a shared disk."
                    )
                for number, bucket in enumerate(found.buckets):
                    batches[bucket][task.path].append(number)
                _add_up(seen, found, data.notes)
                advance(len(task.slots) / data.rows / 2)
        except FedSkewError:
            # A file that is being rewritten looks damaged.
            data.origin.check_unchanged()
            raise
        data.origin.check_unchanged()
        gathers = (
            Gather(
                outputs[bucket][run],
                list(where.items()),
                seen.categories,
                readers,
                int(state.target.unlabelled),
                exportable.plan,
                writer,
                scratch,
            )
            for bucket, where in zip(buckets, batches, strict=True)
            for run in runs_within(seen.slot_bytes[bucket], 1.5 * BUCKET_BYTES)
        )
        for done, (written, warnings) in workers.run(gather, gathers):
            if written != sum(sizes[output.slot] for output in done.outputs):
                raise RuntimeError("A task wrote another number of rows than its clients have.")
            for warning in sorted(warnings):
                data.notes.warn(warning)
            advance(len(done.outputs) / len(outputs) / 2)
    shutil.rmtree(scratch)


def _add_up(seen: Scattered, found: Scattered, notes: Notes) -> None:
    seen.slot_bytes += found.slot_bytes
    for name, categories in found.categories.items():
        add_categories(seen.categories, name, categories)
    for name in sorted(found.formulas):
        notes.warn(
            f"Column {name!r} has text that a spreadsheet would run as a formula. It is exported unchanged, "
            "so import that column as text."
        )


def _scatters(
    state: State, records: Records, starts: Array, scratch: Path, writer: Writer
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
            scratch / f"{number}.arrow",
            writer.is_text,
            records.heavy,
        )
