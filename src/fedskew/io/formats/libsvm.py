"""LIBSVM and SVMlight files: a label and index:value pairs on each line."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fedskew.core.arrays import Array, Cells
from fedskew.core.errors import FedSkewError
from fedskew.core.files import reading
from fedskew.core.locations import files_below
from fedskew.core.text import either
from fedskew.data.adapters.arrays import ArrayTable
from fedskew.io.formats.base import Content, Files, Format
from fedskew.io.formats.text_blocks import TextFile
from fedskew.io.formats.text_table import header_hint

_QUERY = re.compile(rb"^[ \t]*(?:[^\s#]+[ \t]+)?qid:(-?[0-9]+)(?![^\s#])", re.MULTILINE)
_FIRST_LINE = re.compile(rb"(?:#.*\n)*[-+.,\de]+(?:[ \t]+qid:-?\d+)?(?:[ \t]+\d+:[-+.\de]+)+[ \t]*[\r\n#]")


def refuse_as_table(paths: Sequence[Path], encoding: str | None) -> None:
    """Fail if a table's header would be a line of LIBSVM, whose files often have no ending or `.txt`."""
    for path in paths:
        if _FIRST_LINE.match(next(TextFile(path, encoding).chunks(), b"")):
            stated = either('format="libsvm"', "--source-format libsvm")
            raise FedSkewError(
                f"{path} starts like a LIBSVM file. If it is one, say {stated}. {header_hint()}"
            )


@dataclass(frozen=True)
class _Lines:
    """One file. Column j of `x` is index j, and `counts` says how many of the `labels` each row has."""

    x: Any
    labels: Array
    counts: Array
    queries: Array


def _lines(path: Path, files: Files) -> _Lines:
    from sklearn.datasets import load_svmlight_file

    text = files.text(path)
    with reading(path, "LIBSVM"):
        x, sets = load_svmlight_file(io.BytesIO(text), zero_based=True, multilabel=True)
        # The library's own reading of these takes a time that grows with the square of the rows.
        queries = np.array(list(map(int, _QUERY.findall(text))) if b"qid:" in text else [], np.int64)
    counts = np.fromiter(map(len, sets), np.int64)
    return _Lines(x, np.fromiter(chain.from_iterable(sets), float), counts, queries)


def _other_parts(files: Files) -> list[Path]:
    """The files of the source's parts that are not being read."""
    if files.root is None or not files.unread:
        return []
    names = {steps[-1] for steps in files.unread}
    found = (files.root.joinpath(*steps) for steps in files_below(files.root) if steps[-1] in names)
    return sorted(set(found) - set(files.paths))


def _features(read: list[_Lines], files: Files) -> Any:
    """The rows as one matrix. All files and parts share its width, and the index of its first column."""
    from scipy.sparse import csr_array, vstack

    every = [*read, *(_lines(path, files) for path in _other_parts(files))]
    used = [lines.x.indices for lines in every if lines.x.nnz]
    if not used:
        raise FedSkewError(f"{files.paths[0]} has no index:value pairs, so it is empty or not a LIBSVM file.")
    first = int(all(indices.min() > 0 for indices in used))
    last = max(int(indices.max()) for indices in used)
    files.notes.tell(f"The columns of x are the LIBSVM indices {first} to {last}.")
    blocks = [
        csr_array((x.data, x.indices - first, x.indptr), shape=(x.shape[0], last + 1 - first))
        for x in (lines.x for lines in read)
    ]
    x = vstack(blocks, format="csr")
    if x.nnz < 2**31:
        # Many of scikit-learn's models take no wider indices.
        x.indices, x.indptr = x.indices.astype(np.int32), x.indptr.astype(np.int32)
    return x


def _labels(read: list[_Lines], files: Files) -> Cells:
    labels = np.concatenate([lines.labels for lines in read])
    counts = np.concatenate([lines.counts for lines in read])
    if (np.abs(labels) < 2**53).all() and not (labels % 1).any():
        labels = labels.astype(np.int64)
    if (counts == 1).all():
        return labels
    files.notes.tell(
        f"The rows have from {counts.min()} to {counts.max()} labels, so each has a set of them."
    )
    return pa.ListArray.from_arrays(np.append(0, counts.cumsum()), labels)


def _read(files: Files) -> Content:
    read = [_lines(path, files) for path in files.paths]
    columns = {"x": _features(read, files)}
    if any(lines.labels.size for lines in read):
        columns["label"] = _labels(read, files)
    if any(lines.queries.size for lines in read):
        for path, lines in zip(files.paths, read, strict=True):
            if len(lines.queries) != len(lines.counts):
                raise FedSkewError(f"Some rows have a qid, but not all of those in {path}.")
        columns["qid"] = np.concatenate([lines.queries for lines in read])
    table = ArrayTable(columns, features=["x"], label="label" if "label" in columns else None)
    return Content(table, [len(lines.counts) for lines in read])


FORMAT = Format("libsvm", "LIBSVM", r"\.(libsvm|svm)(\.gz|\.bz2)?", 4, _read, options=("encoding",))
