"""IDX files, as MNIST comes in."""

import gzip
import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fedskew.core.arrays import Array
from fedskew.core.errors import FedSkewError
from fedskew.core.files import reading
from fedskew.core.locations import on_disk
from fedskew.core.text import listed
from fedskew.data.adapters.arrays import Late, labelled
from fedskew.io.formats.base import Content, Files, Format
from fedskew.io.formats.parts import part_named

_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def _header(file: Any) -> tuple[np.dtype[Any], list[int]]:
    magic = file.read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _TYPES or not magic[3]:
        raise ValueError("it does not start like one")
    return np.dtype(_TYPES[magic[2]]), np.frombuffer(file.read(4 * magic[3]), ">u4", magic[3]).tolist()


def _open(path: Path) -> Any:
    return gzip.open(on_disk(path)) if path.suffix.lower() == ".gz" else on_disk(path).open("rb")


def _array(path: Path) -> Array:
    with reading(path, "IDX"), _open(path) as file:
        dtype, shape = _header(file)
        values = np.frombuffer(file.read(), dtype)
        if len(values) != math.prod(shape):
            raise ValueError(f"it should hold {math.prod(shape):,} values, but has {len(values):,}")
        return values.astype(dtype.newbyteorder("="), copy=False).reshape(shape)


def _joined(paths: Sequence[Path]) -> Array:
    with reading(paths[0].parent, "IDX files of one shape"):
        return _array(paths[0]) if len(paths) == 1 else np.concatenate(list(map(_array, paths)))


def _late(paths: Sequence[Path]) -> Late:
    rows = 0
    for path in paths:
        with reading(path, "IDX"), _open(path) as file:
            dtype, shape = _header(file)
            rows, like = rows + shape[0], np.empty((0, *shape[1:]), dtype)
    return Late(rows, like, partial(_joined, paths))


def _read(files: Files) -> Content:
    def of(word: str) -> list[Path]:
        # A file that lies there both packed and unpacked counts once.
        found = {
            p.parent / p.name.lower().removesuffix(".gz"): p for p in files.paths if word in p.name.lower()
        }
        if len({part_named(path.name) for path in found}) < len(found):
            raise FedSkewError(
                f"There are several data sets here: {listed(map(str, found.values()), 4)}. Choose one by its "
                "folder, or with a pattern."
            )
        return list(found.values())

    labels, images = of("labels"), of("images")
    if not labels:
        raise FedSkewError(
            f"There is no IDX file of labels beside {files.paths[0]}, such as train-labels-idx1-ubyte.gz. "
            "Give the folder that has both."
        )
    return Content(labelled(_late(images) if images else None, _joined(labels)))


FORMAT = Format("idx", "IDX", r"idx\d-\w+(\.gz)?", 0, _read)
