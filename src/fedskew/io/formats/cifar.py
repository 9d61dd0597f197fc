"""CIFAR-10's binary edition, as its archive or unpacked. The Python edition is a pickle."""

import tarfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedskew.core.errors import FedSkewError
from fedskew.core.files import reading
from fedskew.core.locations import on_disk
from fedskew.data.adapters.arrays import labelled
from fedskew.io.formats.base import Content, Files, Format
from fedskew.io.formats.parts import Steps, part_named

_BATCHES = {"train": [f"data_batch_{n}.bin" for n in range(1, 6)], "test": ["test_batch.bin"]}
# A record is a label, and 32 x 32 pixels of red, then of green, then of blue.
_RECORD = 1 + 3 * 32 * 32


def _is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _select(folder: Path, files: list[Steps]) -> list[Steps]:
    """The archive is a copy of the batches that were unpacked from it."""
    kept = [steps for steps in files if not _is_archive(Path(steps[-1]))] or files
    if len({steps[:-1] for steps in kept}) > 1:
        raise FedSkewError(f"{folder} holds CIFAR batches in several folders. Choose one of them.")
    return kept


def _parts(files: Sequence[Path]) -> set[str]:
    return set(_BATCHES) if _is_archive(files[0]) else set(map(_part, files))


def _part(path: Path) -> str:
    return part_named(path.name) or "train"


def _read(files: Files) -> Content:
    first = files.paths[0]
    with reading(first, "CIFAR-10's binary edition"):
        if _is_archive(first):
            wanted = [name for part in files.parts for name in _BATCHES[part]]
            with tarfile.open(on_disk(first)) as archive:
                members = (
                    (Path(m.name).name, archive.extractfile(m))
                    for m in archive
                    if Path(m.name).name in wanted
                )
                found = {name: file.read() for name, file in members if file}
            batches = [found[name] for name in wanted]
        else:
            batches = [
                path.read_bytes() for part in files.parts for path in files.paths if _part(path) == part
            ]
        if any(not batch or len(batch) % _RECORD for batch in batches):
            raise ValueError(f"a batch does not hold whole records of {_RECORD:,} bytes")
        records = np.frombuffer(b"".join(batches), np.uint8).reshape(-1, _RECORD)
    images = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return Content(labelled(images, records[:, 0].copy()))


FORMAT = Format(
    "cifar",
    "CIFAR-10",
    r"_batch(_\d)?\.bin|cifar-10-binary\.tar\.gz",
    0,
    _read,
    select=_select,
    parts_inside=_parts,
)
