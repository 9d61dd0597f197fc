"""NumPy's archives: x and y under their usual keys, and other arrays as columns."""

import zipfile
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedskew.core.arrays import Array, Cells
from fedskew.core.errors import FedSkewError
from fedskew.core.files import reading
from fedskew.core.locations import on_disk
from fedskew.core.text import listed, option
from fedskew.data.adapters.arrays import ArrayTable, Late
from fedskew.data.arrow_types import is_text
from fedskew.data.cells import concat, is_sparse
from fedskew.data.missing import with_unlabelled
from fedskew.io.formats.base import (
    Content,
    ExportPlan,
    Files,
    Format,
    Writer,
    cannot_hold,
    prepare_x,
    single_values,
)
from fedskew.io.formats.npy import read_header, refuse_pickles
from fedskew.io.formats.parts import part_named

_LABEL_KEYS = ("y", "labels", "label", "targets", "target")
_FEATURE_KEYS = ("x", "images", "data", "features")
# What scipy.sparse.save_npz writes for any sort of matrix, and for some.
_SPARSE_KEYS = {"format", "shape", "data"}
_SPARSE_EXTRAS = {"indices", "indptr", "row", "col", "coords", "offsets", "_is_array"}

Header: TypeAlias = tuple[tuple[int, ...], np.dtype[Any]]


def _headers(path: Path) -> dict[str, Header]:
    with reading(path, "NumPy arrays"), zipfile.ZipFile(on_disk(path)) as archive:
        found = {name.removesuffix(".npy"): read_header(archive.open(name)) for name in archive.namelist()}
    if "format_version" in found and "owner" in found:
        raise FedSkewError(f"{path} is a saved split, not data. Give the data that it was made from.")
    if not found:
        raise FedSkewError(f"{path} holds no arrays.")
    return found


def _stem(key: str) -> str:
    """A key without the word that names its part."""
    return "_".join(word for word in key.lower().split("_") if not part_named(word))


def _parts(paths: Sequence[Path]) -> set[str]:
    keys = (key for key in _headers(paths[0]) if _stem(key) in _LABEL_KEYS + _FEATURE_KEYS)
    return {part for key in keys if (part := part_named(key))}


def _entry(path: Path, key: str) -> Array:
    with reading(path, "NumPy arrays"), np.load(on_disk(path), allow_pickle=False) as arrays:
        refuse_pickles(_headers(path)[key][1])
        return np.asarray(arrays[key])


def _joined(entries: Sequence[tuple[Path, str]]) -> Array:
    with reading(entries[0][0], "arrays of one shape in all files"):
        arrays = [_entry(*entry) for entry in entries]
        arrays = [array for array in arrays if len(array)] or arrays
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _sparse(paths: Sequence[Path]) -> Cells:
    from scipy.sparse import load_npz

    with reading(paths[0], "a sparse matrix"):
        matrix = concat([load_npz(on_disk(path)).tocsr() for path in paths])
        matrix.check_format()
    return matrix


def _unused(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _read(files: Files) -> Content:
    headers = {path: _headers(path) for path in files.paths}
    first, parted = headers[files.paths[0]], bool(_parts(files.paths))
    sparse = first.keys() >= _SPARSE_KEYS
    keys = [
        key
        for key, (shape, _) in first.items()
        if shape and not (sparse and key in _SPARSE_KEYS | _SPARSE_EXTRAS)
    ]
    # Each column, under its key in the first part, with its key in every part.
    spelled = {(_stem(key), part_named(key)): key for key in keys}
    columns = {key: [key] for key in keys if not (parted and part_named(key))}
    for (stem, part), key in spelled.items():
        if parted and part == files.parts[0] and all((stem, other) in spelled for other in files.parts):
            columns[key] = [spelled[stem, other] for other in files.parts]

    def usual(stems: Sequence[str]) -> str | None:
        return next((key for stem in stems for key in reversed(columns) if _stem(key) == stem), None)

    def lengths_of(name: str) -> list[int]:
        with reading(files.paths[0], "files with the same arrays"):
            return [sum(headers[path][key][0][0] for key in columns[name]) for path in files.paths]

    def entries(name: str) -> list[tuple[Path, str]]:
        return [(path, key) for path in files.paths for key in columns[name]]

    x, label = usual(_FEATURE_KEYS), usual(_LABEL_KEYS)
    if not sparse and not columns:
        raise FedSkewError(f"{files.paths[0]} holds no arrays with rows.")
    lengths = (
        [int(_entry(path, "shape")[0]) for path in files.paths]
        if sparse
        else lengths_of(label or x or next(iter(columns)))
    )
    arrays: dict[str, Any] = {"x": _sparse(files.paths)} if sparse else {}
    features = ["x"] if sparse else []
    plain = {"x" if name == x else name for name in columns if not first[name][1].names}
    for name in sorted(columns, key=lambda name: name != x):
        shape, dtype = max(
            (headers[path].get(key, first[name]) for path, key in entries(name)), key=lambda h: h[0]
        )
        if name not in (x, label) and (lengths_of(name) != lengths or dtype.hasobject):
            continue
        if dtype.names:
            rows = _joined(entries(name))
            # A table's own columns may be called x and y too.
            own: dict[str, Any] = {_unused(column, {*plain, *arrays}): rows[column] for column in dtype.names}
        else:
            like = np.empty((0, *shape[1:]), dtype)
            late = Late(sum(lengths_of(name)), like, partial(_joined, entries(name)))
            own = {"x" if name == x else name: late}
        arrays |= own
        if name == x and not sparse:
            features = list(own)
    if features and (others := [name for name in arrays if name not in (*features, label)]):
        files.notes.tell(
            f"Took x for the features, and left out {listed(others)}. {option('x')} overrules that."
        )
    return Content(ArrayTable(arrays, features=features, label=label), lengths)


def _write(path: Path, client: str, tables: Iterable[Any], plan: ExportPlan) -> None:
    table = plan.whole(tables)
    arrays: dict[str, Any] = {}
    if beside := {name: _to_numpy(table[name], name, plan) for name in plan.beside_x}:
        arrays["columns"] = _structured(beside, len(table))
    if plan.label is not None:
        arrays["y"] = _labels(table[plan.label], plan.label, plan)
    if plan.lone_array is not None:
        arrays |= _named(plan.array(table[plan.lone_array], plan.lone_array, ".npz"))
    elif columns := {name: _to_numpy(table[name], name, plan) for name in plan.features}:
        floats = all(a.ndim == 1 and a.dtype.kind == "f" for a in columns.values())
        if floats and len({plan.schema.field(name).type for name in columns}) == 1:
            arrays["x"] = np.column_stack(list(columns.values()))
        else:
            arrays["x"] = _structured(columns, len(table))
    with path.open("wb") as file:
        np.savez(file, **arrays)


def _labels(cells: Cells, name: str, plan: ExportPlan) -> Array:
    """Hidden labels get the mark that they have in memory. Text has none but the empty one."""
    if plan.hidden_labels is None:
        return _to_numpy(cells, name, plan)
    shown, hidden = _to_numpy(cells.drop_null(), name, plan), np.asarray(cells.is_null())
    y = np.zeros((len(hidden), *shown.shape[1:]), shown.dtype)
    y[~hidden] = shown
    return (
        with_unlabelled(y, hidden, numeric=plan.hidden_labels == "numbers") if y.dtype.kind in "biuf" else y
    )


def _structured(columns: Mapping[str, Array], rows: int) -> Array:
    records = np.empty(rows, [(name, a.dtype, a.shape[1:]) for name, a in columns.items()])
    for name, array in zip(records.dtype.names or (), columns.values(), strict=True):
        records[name] = array
    return records


def _named(x: Cells) -> dict[str, Any]:
    """x, or a sparse x as scipy.sparse.load_npz reads it."""
    if not is_sparse(x):
        return {"x": x}
    return {"format": b"csr", "shape": x.shape, "data": x.data, "indices": x.indices, "indptr": x.indptr}


def _to_numpy(cells: Cells, name: str, plan: ExportPlan) -> Array:
    """No objects, so no pickle. Missing values become NaN or empty text."""
    if (array := plan.array(cells, name, ".npz")) is not None:
        if is_sparse(array):
            raise cannot_hold(".npz", name, "which is sparse, beside other arrays")
        return np.asarray(array)
    cells = single_values(cells, name, ".npz")
    if cells.null_count and pa.types.is_boolean(cells.type):
        cells = cells.cast(pa.float64())
    inexact = (
        cells.null_count and pa.types.is_integer(cells.type) and (pc.max(pc.abs(cells)).as_py() or 0) > 2**53
    )
    values = None if is_text(cells.type) or pa.types.is_time(cells.type) or inexact else cells.to_numpy()
    if values is None or values.dtype == object:
        values = cells.cast(pa.string()).fill_null("").to_numpy().astype(str)
    return np.asarray(values)


_WRITER = Writer(_write, "{client}/{part}.npz", prepare=prepare_x)
FORMAT = Format("npz", ".npz", r"\.npz", 1, _read, _WRITER, parts_inside=_parts)
