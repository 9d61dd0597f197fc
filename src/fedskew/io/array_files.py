"""NumPy, IDX and CIFAR files."""

import gzip
import math
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from fedskew.core.errors import FedSkewError
from fedskew.core.text import listed
from fedskew.core.types import Array
from fedskew.inputs.data import read_data
from fedskew.inputs.features import ArrayRows
from fedskew.inputs.tables import as_table
from fedskew.io.source import ArrayTable, LateRows, Source, labelled, repeated

_LABEL_KEYS = ("y", "labels", "label", "targets", "target")
_FEATURE_KEYS = ("x", "images", "data", "features")
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except FedSkewError:
        raise
    except (
        ValueError,
        KeyError,
        IndexError,
        EOFError,
        gzip.BadGzipFile,
        zipfile.BadZipFile,
        zlib.error,
        tarfile.TarError,
    ) as error:
        cause = (
            "it holds pickled objects, which fedskew never loads"
            if "pickle" in str(error) or "objects" in str(error)
            else error
        )
        raise FedSkewError(f"{path} cannot be read as {kind}: {cause}") from None


def read_npy(path: Path) -> Source:
    """Labels, or a structured array, or features without labels."""
    with _reading(path, "a NumPy array"):
        array = np.lib.format.open_memmap(path, "r")
    if (table := as_table(array)) is not None:
        return Source(table)
    data = read_data(array)
    return Source(ArrayTable({}, data.rows), data.x) if data.labels is None else labelled(None, array)


def _npz_entry(path: Path, key: str) -> Array:
    with _reading(path, "NumPy arrays"), np.load(path, allow_pickle=False) as arrays:
        return np.asarray(arrays[key])


def read_npz(paths: Sequence[Path], part: str, names: Sequence[str]) -> Source:
    """x and y under their usual keys, with or without a prefix or suffix such as _train."""
    with _reading(paths[0], "NumPy arrays"), zipfile.ZipFile(paths[0]) as archive:
        keys = [name.removesuffix(".npy") for name in archive.namelist()]
    if "format_version" in keys and "owner" in keys:
        raise FedSkewError(f"{paths[0]} is a saved split, not data. Give the data that it was made from.")

    def usual(stems: Sequence[str]) -> str | None:
        spelled = {key.lower(): key for key in keys}
        forms = [form for stem in stems for form in (f"{stem}_{part}", f"{part}_{stem}", stem)]
        return next((spelled[form] for form in forms if form in spelled), None)

    def read(key: str) -> Array:
        with _reading(paths[0].parent, "files of one shape"):
            return np.concatenate([np.atleast_1d(_npz_entry(path, key)) for path in paths])

    x, label = usual(_FEATURE_KEYS), usual(_LABEL_KEYS)
    if not keys:
        raise FedSkewError(f"{paths[0]} holds no arrays.")
    lengths = [len(np.atleast_1d(_npz_entry(path, label or x or keys[0]))) for path in paths]
    others = {
        key: read(key)
        for key in keys
        if key != x and (key == label or not key.lower().startswith(("x_", "y_")))
    }
    columns = {key: array for key, array in others.items() if len(array) == sum(lengths)}
    client = repeated(names, lengths) if len(paths) > 1 else None
    if x is not None and _is_structured(paths[0], x):
        rows = read(x)
        columns = {name: rows[name] for name in rows.dtype.names or ()} | (
            {label: columns[label]} if label else {}
        )
        x = None
    return Source(
        ArrayTable(columns, sum(lengths)),
        LateRows(sum(lengths), lambda: read(x)) if x else None,
        label,
        client,
    )


def _is_structured(path: Path, key: str) -> bool:
    with zipfile.ZipFile(path) as archive, archive.open(f"{key}.npy") as file:
        return b"'descr': [" in file.read(64)


def read_idx(path: Path) -> Array:
    """One IDX file, gzipped or not."""
    with _reading(path, "IDX"):
        content = path.read_bytes()
        content = gzip.decompress(content) if path.suffix.lower() == ".gz" else content
        if content[:2] != b"\0\0" or content[2] not in _IDX_TYPES:
            raise ValueError("it does not start like one")
        shape = np.frombuffer(content, ">u4", content[3], 4).tolist()
        values = np.frombuffer(content, _IDX_TYPES[content[2]], offset=4 + 4 * len(shape))
        if len(values) != math.prod(shape):
            raise ValueError(f"it should hold {math.prod(shape):,} values, but has {len(values):,}")
        return values.astype(values.dtype.newbyteorder("="), copy=False).reshape(shape)


def read_idx_files(paths: Sequence[Path], part: str) -> Source:
    """The training or the test pair among files such as train-labels-idx1-ubyte.gz."""
    tests = [path for path in paths if "t10k" in path.name.lower() or "test" in path.name.lower()]
    mine = tests if part == "test" else [path for path in paths if path not in tests] or tests

    def one(word: str) -> Path | None:
        # A file that lies there both packed and unpacked counts once.
        found = {
            path.name.lower().removesuffix(".gz"): path
            for path in reversed(mine)
            if word in path.name.lower()
        }
        if len(found) > 1:
            raise FedSkewError(
                f"{paths[0].parent} holds several sets: {listed(sorted(found))}. Put one in a folder of its "
                "own."
            )
        return next(iter(found.values()), None)

    labels, images = one("labels"), one("images")
    if labels is None:
        raise FedSkewError(
            f"{paths[0].parent} has no IDX file of {part} labels, such as train-labels-idx1-ubyte.gz."
        )
    y = read_idx(labels)
    return labelled(LateRows(len(y), lambda: read_idx(images)) if images else None, y)


def read_cifar(path: Path, part: str) -> Source:
    """CIFAR-10's binary edition, as its archive or unpacked. The Python edition is a pickle."""
    wanted = ["test_batch.bin"] if part == "test" else [f"data_batch_{n}.bin" for n in range(1, 6)]
    with _reading(path, "CIFAR-10's binary edition"):
        if path.is_dir():
            content = {name: (path / name).read_bytes() for name in wanted}
        else:
            with tarfile.open(path) as archive:
                members = (
                    (Path(m.name).name, archive.extractfile(m))
                    for m in archive
                    if Path(m.name).name in wanted
                )
                content = {name: file.read() for name, file in members if file}
        records = np.frombuffer(b"".join(content[name] for name in wanted), np.uint8).reshape(-1, 3073)
    return labelled(
        ArrayRows(records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)), records[:, 0].copy()
    )
