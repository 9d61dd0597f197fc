"""Requests, summaries and surveys as .npz files: a header in JSON, and named arrays.

Sizes are checked before anything is computed, and two processes never write one file.
docs/survey-files.md describes the format.
"""

import io
import json
import math
import re
import shlex
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cache
from pathlib import Path
from types import UnionType
from typing import IO, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from fedskew.core.arrays import Array
from fedskew.core.errors import FedSkewError
from fedskew.core.files import atomic, reading
from fedskew.core.locations import PathLike, location, make_folder, on_disk
from fedskew.core.text import either
from fedskew.core.version import __version__
from fedskew.diagnosis.diagnosis import Diagnosis
from fedskew.diagnosis.model.plan import RowPlan
from fedskew.diagnosis.records import fields_of, from_fields
from fedskew.diagnosis.survey import version1
from fedskew.diagnosis.survey.checks import check_method, check_question, check_reply, need
from fedskew.diagnosis.survey.messages import Inquiry, Limits, Name, Reply, Round, Study

FORMAT_VERSION = 2
Record = TypeVar("Record", Inquiry, Reply, Study)
_HOLDS: dict[type, str] = {Inquiry: "request", Reply: "summary", Study: "survey"}
# Unpacked. A survey is the coordinator's own file, and grows with the sites.
_MOST_BYTES = {"request": 256 << 20, "summary": 256 << 20, "survey": 16 << 30}
_WRITER = re.compile(r"fedskew [\w.+]{1,30}")
_hints = cache(get_type_hints)


@dataclass(frozen=True)
class Outdated:
    """A `file` of format version 1, and all its `entries` as they were read."""

    file: version1.OldFile
    entries: Mapping[str, Array]

    # Version 1 had no epsilon.
    limits = Limits(1)

    @property
    def round(self) -> int:
        """The round that it belongs to, or is waiting for."""
        return self.file.round

    @property
    def client(self) -> Name:
        """A summary's site."""
        return self.file.client

    @property
    def done(self) -> bool:
        """Whether a survey is finished."""
        return self.file.done

    def start_again(self) -> FedSkewError:
        """The error for an attempt to go on with it."""
        return FedSkewError(
            f"This {self.file.holds} has format version 1, whose exact sums can give rows away, so its "
            "survey cannot go on. Start it again, with this release at the coordinator and at every site."
        )


def _parts(record: Inquiry | Reply | Study) -> tuple[Any, Mapping[str, Array]]:
    """A record's header, and its arrays. A survey has a folder for each of its requests and summaries."""
    if isinstance(record, Inquiry):
        return _plain(record), record.plan.arrays() if record.plan else {}
    if isinstance(record, Reply):
        return _plain(record), {f"sum {place}": each for place, each in enumerate(record.sums.values())}
    rounds, arrays = [], dict[str, Array]()
    for number, each in enumerate(record.rounds, 1):
        parts = [_parts(each.question), *map(_parts, each.answers)]
        rounds.append([header for header, _ in parts])
        for place, (_, own) in enumerate(parts):
            arrays |= {f"{number}/{place}/{name}": array for name, array in own.items()}
    found = record.diagnosis and {k: v for k, v in fields_of(record.diagnosis).items() if k != "_blueprint"}
    return {"rounds": rounds, "diagnosis": found}, arrays


def _write(record: Inquiry | Reply | Study | Outdated, file: IO[bytes]) -> None:
    entries: Mapping[str, Any]
    if isinstance(record, Outdated):
        entries = record.entries
    else:
        header, arrays = _parts(record)
        meta = json.dumps({"written_by": f"fedskew {__version__}", "record": header}).encode()
        entries = {"holds": _HOLDS[type(record)], "format_version": FORMAT_VERSION, "meta": meta, **arrays}
    (np.savez if isinstance(record, Study) else np.savez_compressed)(file, **entries)


def save(record: Inquiry | Reply | Study | Outdated, path: PathLike, overwrite: bool) -> None:
    """Write a file whole, or not at all."""
    with atomic(path, overwrite) as draft, draft.open("wb") as file:
        _write(record, file)


def to_bytes(record: Inquiry | Reply | Outdated) -> bytes:
    """The content of the record's file."""
    _write(record, buffer := io.BytesIO())
    return buffer.getvalue()


def in_full(record: Inquiry | Reply | Outdated) -> Any:
    """All that a file holds, with its arrays as lists, for JSON."""
    if isinstance(record, Outdated):
        return record.file.in_full()
    if isinstance(record, Reply):
        return _plain(record) | {"sums": {name: each.tolist() for name, each in record.sums.items()}}
    return _plain(record) | {"plan": {name: each.tolist() for name, each in _parts(record)[1].items()}}


def _plain(item: Any) -> Any:
    if is_dataclass(item):
        return {f.name: _plain(getattr(item, f.name)) for f in fields(item) if not f.metadata}
    if isinstance(item, list | tuple):
        return list(map(_plain, item))
    return item.item() if isinstance(item, np.generic) else item


def held_in(path: Path) -> str | None:
    """Whether the file says that it is a "request", a "summary" or a "survey"."""
    if not zipfile.is_zipfile(file := on_disk(path)):
        return None
    with reading(path, "an .npz file, since it is damaged"), zipfile.ZipFile(file) as archive:
        return str(_array(archive, "holds", 1000)) if "holds.npy" in archive.namelist() else None


def read(kind: type[Record], source: PathLike | bytes, name: str = "") -> Record | Outdated:
    """Read a file or its content, and check its sizes. Only the records that `kind` names are ever made."""
    name, wanted = name or str(source), _HOLDS[kind]
    file = io.BytesIO(source) if isinstance(source, bytes) else location(source)
    if not isinstance(file, io.BytesIO) and not file.is_file():
        raise FedSkewError(
            f"{name} is {'a folder' if file.is_dir() else 'missing'}. A {wanted}'s file is needed."
        )
    advice = "" if kind is Study else "Have it sent again."
    with (
        reading(name, f"a {wanted}, since it is damaged or something else", advice),
        zipfile.ZipFile(file if isinstance(file, io.BytesIO) else on_disk(file)) as archive,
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
        need(len(arrays) == len(archive.namelist()), "it has an entry twice")
        header = arrays.pop("meta")
        meta: dict[str, Any] = json.loads(header.item())
        if version < FORMAT_VERSION:
            return Outdated(version1.read(dict(arrays), meta), {**arrays, "meta": header})
        del arrays["holds"], arrays["format_version"]
        record: Record = _record(kind, meta.pop("record"), arrays)
        if _WRITER.fullmatch(meta["written_by"]):
            del meta["written_by"]
        if unseen := [*arrays, *meta]:
            # Whoever approves a file must be shown all that is in it.
            raise ValueError(f"it has an entry {unseen[0]!r} that belongs to nothing")
        return record


def current(record: Record | Outdated) -> Record:
    """A record that a survey can go on with."""
    if isinstance(record, Outdated):
        raise record.start_again()
    return record


def _record(kind: type, header: Any, arrays: dict[str, Array]) -> Any:
    """What `_parts` was given. The arrays that it uses are taken out."""
    if kind is Inquiry:
        question = _built(header, Inquiry)
        if question.members:
            check_method(question)
            question = replace(question, plan=RowPlan.from_arrays(arrays))
            arrays.clear()
        check_question(question)
        return question
    if kind is Reply:
        reply = _built(header, Reply)
        reply = replace(reply, sums={s.name: arrays.pop(f"sum {n}") for n, s in enumerate(reply.statistics)})
        check_reply(reply)
        return reply
    folders: dict[str, dict[str, Array]] = defaultdict(dict)
    for entry in list(arrays):
        folder, _, name = entry.rpartition("/")
        folders[folder][name] = arrays.pop(entry)
    rounds = []
    for number, (request, *summaries) in enumerate(header["rounds"], 1):
        question = _record(Inquiry, request, folders[f"{number}/0"])
        need(question.round == number, "its rounds are out of order")
        answers = [_record(Reply, each, folders[f"{number}/{k}"]) for k, each in enumerate(summaries, 1)]
        rounds.append(Round(question, answers))
    need(rounds, "it has no request")
    arrays |= {f"{folder}/{name}": each for folder, left in folders.items() for name, each in left.items()}
    return Study(rounds, header["diagnosis"] and from_fields(Diagnosis, header["diagnosis"]))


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


def _built(plain: Any, hint: Any) -> Any:
    """What `_plain` was given. The annotation alone decides what is made."""
    if type(plain) is hint or (hint, type(plain)) == (float, int):
        return plain
    origin, inner = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return plain if type(plain) in inner else _built(plain, inner[0])
    if origin in (Sequence, tuple) and isinstance(plain, list):
        return (tuple if origin is tuple else list)(_built(part, inner[0]) for part in plain)
    if origin is Literal and plain in inner:
        return plain
    if isinstance(hint, type) and is_dataclass(hint) and isinstance(plain, dict):
        if unknown := plain.keys() - {f.name for f in fields(hint) if not f.metadata}:
            raise ValueError(f"it has an entry {min(unknown)!r} that belongs to nothing")
        return hint(**{name: _built(part, _hints(hint)[name]) for name, part in plain.items()})
    raise ValueError(f"it has {str(plain)[:40]} where that makes no sense")


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other writers out of a file, or fail at once if one is at work."""
    lock = path.with_name(f".{path.name[:100]}.lock")
    make_folder(lock.parent)
    try:
        lock.touch(exist_ok=False)
    except FileExistsError:
        raise FedSkewError(
            f"Another process is writing {path}, so nothing was saved. Try again when it has finished. "
            f"If none is running, delete {lock}."
        ) from None
    try:
        yield
    finally:
        lock.unlink(missing_ok=True)


class Revisions:
    """What surveys' files held when they were last read or written, so that no other update is lost."""

    def __init__(self) -> None:
        self._seen: dict[Path, list[int] | None] = {}

    def note(self, path: Path) -> None:
        """Remember what a file holds now. Do so before it is read."""
        self._seen[path.resolve()] = _checksums(path)

    @contextmanager
    def updating(self, path: Path) -> Iterator[None]:
        """Keep other writers out of a file, and fail if one has changed it since it was noted."""
        with locked(path):
            now = _checksums(path)
            if now is not None and now != self._seen.get(path.resolve(), now):
                advice = either(
                    "Load it again, or save this survey under another name.",
                    f"To see where the survey stands: fedskew survey {shlex.quote(str(path.parent))}",
                )
                raise FedSkewError(
                    f"{path} was changed by another process meanwhile, so nothing was saved. {advice}"
                )
            yield
            self.note(path)


def _checksums(path: Path) -> list[int] | None:
    """Those of an archive's entries. A file that is missing or damaged has none, and nothing to lose."""
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(on_disk(path)) as archive:
        return [entry.CRC for entry in archive.infolist()]
    return None
