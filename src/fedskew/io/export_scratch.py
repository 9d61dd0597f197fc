"""The scratch files between an export's two kinds of task.

A section is one file of Arrow streams, ordered by bucket. So a bucket's rows in it are one range of bytes,
which a store hands over in one request.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fedskew.core.arrays import Array, runs_within
from fedskew.core.locations import for_each, read_range
from fedskew.io.export_draft import SCRATCH, Draft


class Span(NamedTuple):
    """Some bytes of a section."""

    section: str
    start: int
    stop: int


@dataclass(frozen=True)
class Section:
    """A section's name in the draft, and where each bucket starts in it. The last offset is its size."""

    name: str
    offsets: Array


class SectionWriter:
    """Collects batches by bucket, and writes a section whenever it holds `most_bytes`."""

    def __init__(self, draft: Draft, task: int, buckets: int, most_bytes: float) -> None:
        self.sections: list[Section] = []
        self._draft, self._task, self._buckets, self._most_bytes = draft, task, buckets, most_bytes
        self._held: dict[int, list[Any]] = defaultdict(list)
        self._bytes = 0

    def add(self, batch: Any, cuts: Array) -> None:
        """Take a batch in which bucket k has the rows from `cuts[k]` to `cuts[k + 1]`."""
        for bucket in np.flatnonzero(np.diff(cuts)).tolist():
            self._held[bucket].append(batch[cuts[bucket] : cuts[bucket + 1]])
        self._bytes += batch.get_total_buffer_size()
        if self._bytes >= self._most_bytes:
            self.flush()

    def flush(self) -> None:
        """Write what is held."""
        if not self._held:
            return
        name, ends = f"{SCRATCH}/{self._task}-{len(self.sections)}.arrows", np.zeros(self._buckets + 1, int)
        with self._draft.unused_path() as path:
            with pa.output_stream(path, compression=None, buffer_size=1 << 16) as sink:
                for bucket, batches in sorted(self._held.items()):
                    with pa.ipc.new_stream(sink, batches[0].schema) as stream:
                        for batch in batches:
                            stream.write_batch(batch)
                    ends[bucket + 1] = sink.tell()
            self._draft.place(path, name)
        self.sections.append(Section(name, np.maximum.accumulate(ends)))
        self._held.clear()
        self._bytes = 0


def spans_of(bucket: int, sections: Sequence[Section]) -> list[Span]:
    """Where a bucket's rows are."""
    spans = (Span(each.name, *each.offsets[bucket : bucket + 2].tolist()) for each in sections)
    return [span for span in spans if span.stop > span.start]


def read_spans(folder: Path, spans: Sequence[Span], most_bytes: float) -> Iterator[list[Any]]:
    """The spans' batches in order, about `most_bytes` of them at a time."""

    def fetch(span: Span) -> bytes:
        return read_range(folder / span.section, span.start, span.stop)

    for run in runs_within(np.array([span.stop - span.start for span in spans]), most_bytes):
        yield [
            batch for content in for_each(fetch, spans[run], folder) for batch in pa.ipc.open_stream(content)
        ]
