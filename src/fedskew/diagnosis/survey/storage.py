"""Requests, summaries and surveys as .npz files. docs/survey-files.md describes them."""

import io
import json
import math
import re
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from types import UnionType
from typing import IO, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from fedskew.core.arrays import Array
from fedskew.core.errors import FedSkewError
from fedskew.core.files import PathLike, atomic, reading
from fedskew.core.version import __version__
from fedskew.diagnosis.survey.checks import check_shapes
from fedskew.diagnosis.survey.messages import Answer, Question, Study

FORMAT_VERSION = 1
Record = TypeVar("Record", Question, Answer, Study)
_HOLDS: dict[type, str] = {Question: "request", Answer: "summary", Study: "survey"}
# Unpacked. A survey is the coordinator's own file, and grows with the sites.
_MOST_BYTES = {"request": 256 << 20, "summary": 256 << 20, "survey": 16 << 30}
_WRITER = re.compile(r"fedskew [\w.+]{1,30}")
_hints = cache(get_type_hints)


def write(record: Record, file: IO[bytes]) -> None:
    """Write the arrays under their paths in the record, and the rest as JSON."""
    arrays: dict[str, Any] = {}

    def store(path: str, array: Array) -> dict[str, str]:
        arrays[path] = array
        return {"entry": path}

    meta = {"written_by": f"fedskew {__version__}", "record": _plain(record, "", store)}
    head: dict[str, Any] = {
        "holds": _HOLDS[type(record)],
        "format_version": FORMAT_VERSION,
        "meta": json.dumps(meta).encode(),
    }
    # A survey is not sent anywhere, and is written after every round.
    (np.savez if isinstance(record, Study) else np.savez_compressed)(file, **head, **arrays)


def save(record: Record, path: PathLike, overwrite: bool) -> None:
    """Write a file whole, or not at all."""
    with atomic(path, overwrite) as draft, draft.open("wb") as file:
        write(record, file)


def to_bytes(record: Record) -> bytes:
    """The content of the record's file."""
    write(record, buffer := io.BytesIO())
    return buffer.getvalue()


def in_full(record: Question | Answer) -> Any:
    """All that a file holds, with its arrays as lists, for JSON."""
    return _plain(record, "", lambda _, array: np.ma.masked_invalid(array).tolist())


def _plain(item: Any, path: str, store: Callable[[str, Array], Any]) -> Any:
    if isinstance(item, np.ndarray):
        return store(path[1:], item)
    if is_dataclass(item):
        parts = {f.name: _plain(getattr(item, f.name), f"{path}.{f.name}", store) for f in fields(item)}
        return {"is": type(item).__name__, **parts}
    if isinstance(item, Mapping):
        return [[key, _plain(part, f"{path}.{n}", store)] for n, (key, part) in enumerate(item.items())]
    if isinstance(item, list | tuple):
        return [_plain(part, f"{path}.{n}", store) for n, part in enumerate(item)]
    return item.item() if isinstance(item, np.generic) else item


def held_in(path: Path) -> str | None:
    """Whether the file says that it is a "request", a "summary" or a "survey"."""
    if not zipfile.is_zipfile(path):
        return None
    with reading(path, "an .npz file, since it is damaged"), zipfile.ZipFile(path) as archive:
        return str(_array(archive, "holds", 1000)) if "holds.npy" in archive.namelist() else None


def read(kind: type[Record], source: PathLike | bytes, name: str = "") -> Record:
    """Read a file or its content, and check its sizes. Only the records that `kind` names are ever made."""
    name, wanted = name or str(source), _HOLDS[kind]
    file = io.BytesIO(source) if isinstance(source, bytes) else Path(source)
    if isinstance(file, Path) and not file.is_file():
        raise FedSkewError(
            f"{name} is {'a folder' if file.is_dir() else 'missing'}. A {wanted}'s file is needed."
        )
    advice = "" if kind is Study else "Have it sent again."
    with (
        reading(name, f"a {wanted}, since it is damaged or something else", advice),
        zipfile.ZipFile(file) as archive,
    ):
        if "holds.npy" not in archive.namelist():
            raise FedSkewError(f"{name} holds arrays, but no {wanted}.")
        if (holds := str(_array(archive, "holds", 1000))) != wanted:
            raise FedSkewError(f"{name} is a {holds}, where a {wanted} is needed.")
        if (version := int(_array(archive, "format_version", 1000))) > FORMAT_VERSION:
            raise FedSkewError(
                f"{name} has format version {version}, and this fedskew reads up to {FORMAT_VERSION}. "
                "Upgrade fedskew."
            )
        if (size := sum(entry.file_size for entry in archive.infolist())) > (most := _MOST_BYTES[wanted]):
            raise FedSkewError(
                f"{name} would unpack to {size >> 20:,} MB. A {wanted} may have {most >> 20:,}."
            )
        arrays: dict[str, Array] = {
            entry[:-4]: _array(archive, entry[:-4], most) for entry in archive.namelist()
        }
        del arrays["holds"], arrays["format_version"]
        meta: dict[str, Any] = json.loads(arrays.pop("meta").item())
        record: Record = _built(meta.pop("record"), kind, arrays)
        if _WRITER.fullmatch(meta["written_by"]):
            del meta["written_by"]
        if unseen := [*arrays, *meta]:
            # Whoever approves a file must be shown all that is in it.
            raise ValueError(f"it has an entry {unseen[0]!r} that belongs to nothing")
        check_shapes(record)
        return record


def _array(archive: zipfile.ZipFile, name: str, most: int) -> Array:
    """NumPy would allocate whatever an entry's header claims."""
    entry = archive.getinfo(f"{name}.npy")
    with archive.open(entry) as file:
        if np.lib.format.read_magic(file) != (1, 0):
            raise ValueError(f"{name} is no plain array")
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        if entry.file_size > most or file.tell() + math.prod(shape) * dtype.itemsize != entry.file_size:
            raise ValueError(f"{name} is not of the size that it claims")
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)


def _built(plain: Any, hint: Any, arrays: dict[str, Array]) -> Any:
    """What `_plain` was given. The annotation decides what is made, and the file only chooses among those."""
    origin, inner = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        tag = plain.get("is") if isinstance(plain, dict) else type(plain).__name__
        options = [each for each in inner if getattr(each, "__name__", None) == tag]
        return _built(plain, (options or inner)[0], arrays)
    if hint == Array:
        if (array := arrays.pop(plain["entry"])).dtype.kind not in "biuf":
            raise ValueError(f"{plain['entry']} holds no numbers")
        return array
    if isinstance(hint, type) and is_dataclass(hint) and plain.pop("is") == hint.__name__:
        return hint(**{name: _built(part, _hints(hint)[name], arrays) for name, part in plain.items()})
    if origin is Mapping:
        return {_built(key, inner[0], arrays): _built(part, inner[1], arrays) for key, part in plain}
    if origin is Sequence and isinstance(plain, list):
        return [_built(part, inner[0], arrays) for part in plain]
    if origin is tuple:
        return tuple(_built(*pair, arrays) for pair in zip(plain, inner, strict=True))
    if type(plain) is hint or (hint, type(plain)) == (float, int) or (origin is Literal and plain in inner):
        return plain
    raise ValueError(f"it has {str(plain)[:40]} where that makes no sense")
