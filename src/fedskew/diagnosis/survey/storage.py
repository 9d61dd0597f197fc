"""Requests, summaries and surveys as .npz files, whose sizes are checked before anything is computed.

docs/survey-files.md describes the format.
"""

import io
import json
import math
import re
import shlex
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from types import UnionType
from typing import IO, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from fedskew.core.arrays import Array
from fedskew.core.errors import FedSkewError
from fedskew.core.files import PathLike, atomic, reading
from fedskew.core.text import either
from fedskew.core.version import __version__
from fedskew.diagnosis.features import ColumnStatistics, FourierFeatures, NumberMap
from fedskew.diagnosis.site import Deviations
from fedskew.diagnosis.survey.glossary import GLOSSARY, parts_of
from fedskew.diagnosis.survey.gram import directions_for
from fedskew.diagnosis.survey.messages import METHOD, Census, Maps, Matrix, Question, Reply, Study, Totals

FORMAT_VERSION = 1
Record = TypeVar("Record", Question, Reply, Study)
_HOLDS: dict[type, str] = {Question: "request", Reply: "summary", Study: "survey"}
# Unpacked. A survey is the coordinator's own file, and grows with the sites.
_MOST_BYTES = {"request": 256 << 20, "summary": 256 << 20, "survey": 16 << 30}
_WRITER = re.compile(r"fedskew [\w.+]{1,30}")
# The names that some records have in the files.
_SAVED_AS: dict[Any, str] = {
    Reply: "Answer",
    Deviations: "Scores",
    ColumnStatistics: "Aspects",
    FourierFeatures: "Waves",
}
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
        lock = path.with_name(f".{path.name[:100]}.lock")
        lock.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.touch(exist_ok=False)
        except FileExistsError:
            raise FedSkewError(
                f"Another process is writing {path}, so nothing was saved. Try again when it has finished. "
                f"If none is running, delete {lock}."
            ) from None
        try:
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
        finally:
            lock.unlink(missing_ok=True)


def _checksums(path: Path) -> list[int] | None:
    """Those of an archive's entries. A file that is missing or damaged has none, and nothing to lose."""
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return [entry.CRC for entry in archive.infolist()]
    return None


def to_bytes(record: Record) -> bytes:
    """The content of the record's file."""
    write(record, buffer := io.BytesIO())
    return buffer.getvalue()


def in_full(record: Question | Reply) -> Any:
    """All that a file holds, with its arrays as lists, for JSON."""
    return _plain(record, "", lambda _, array: np.ma.masked_invalid(array).tolist())


def _plain(item: Any, path: str, store: Callable[[str, Array], Any]) -> Any:
    if isinstance(item, np.ndarray):
        return store(path[1:], item)
    if is_dataclass(item):
        parts = {f.name: _plain(getattr(item, f.name), f"{path}.{f.name}", store) for f in fields(item)}
        return {"is": _tag(type(item)), **parts}
    if isinstance(item, Mapping):
        return [[key, _plain(part, f"{path}.{n}", store)] for n, (key, part) in enumerate(item.items())]
    if isinstance(item, list | tuple):
        return [_plain(part, f"{path}.{n}", store) for n, part in enumerate(item)]
    return item.item() if isinstance(item, np.generic) else item


def _tag(hint: Any) -> str | None:
    """The name by which a file says which type a value has."""
    return _SAVED_AS.get(hint, getattr(hint, "__name__", None))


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
        options = [each for each in inner if _tag(each) == tag]
        return _built(plain, (options or inner)[0], arrays)
    if hint == Array:
        if (array := arrays.pop(plain["entry"])).dtype.kind not in "biuf":
            raise ValueError(f"{plain['entry']} holds no numbers")
        return array
    if isinstance(hint, type) and is_dataclass(hint) and plain.pop("is") == _tag(hint):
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


# Each is above what the coordinator ever asks of a table of 10,000 columns.
_MOST = {
    "Statistics": 30_000,
    "Bases": 1_001,
    "Features": 1_000,
    "Inputs": 30_000,
    "Targets": 101,
    "blocks": 16,
    "components": 64,
    "directions": 20,
    "edges": 16,
    "fields": 10_000,
    "groups": 12,
    "indicators": 128,
    "watched": 20,
    "width": 4_096,
}
# NaN marks the end of a column that is not sent.
_MAY_BE_NAN = "ends"


def check_shapes(record: Question | Reply | Study) -> None:
    """Raise a ValueError unless the arrays fit each other, and are within the limits."""
    if isinstance(record, Study):
        for number, each in enumerate(record.rounds, 1):
            _need(each.question.round == number, "its rounds are out of order")
            check_shapes(each.question)
            for answer in each.answers:
                check_shapes(answer)
        _need(bool(record.rounds), "it has no request")
    elif isinstance(record, Question):
        _need(record.maps is not None or record.pooled is None, "it has models but no features")
        groups = record.pooled.trial.groups if record.pooled and record.pooled.trial else ()
        _limit("groups", len(groups))
        _walk(record, _lengths(record.maps) if record.maps else {})
        if record.maps and record.pooled:
            for name, place in record.maps.features.blind.items():
                square = record.pooled.means.whitening[name].shape
                _need(square == (place.stop - place.start,) * 2, "its weights do not fit its features")
    else:
        _walk(record, {})


def check_method(question: Question) -> None:
    """Refuse to go on with a survey whose sums this release would compute in another way."""
    if (method := question.settings.method) != METHOD:
        advice = "Upgrade fedskew" if method > METHOD else "Use the release that it was started with"
        raise FedSkewError(
            f"This survey uses method {method}, and this fedskew has method {METHOD}. {advice}."
        )


def check_answer(answer: Reply, question: Question) -> None:
    """Raise a ValueError unless a summary has what its request asks for."""
    body, maps = answer.body, question.maps
    _need(
        isinstance(body, (Census | None, Totals, Deviations)[question.round - 1]),
        "it has another round's content",
    )
    _walk(answer, _lengths(maps) if maps else {})
    if isinstance(body, Census):
        counts = [len(body.number_names), *(len(tally.values) for tally in body.categories.values())]
        sizes = [body.numbers.means.shape[1], *(len(tally.counts) for tally in body.categories.values())]
        _need(counts == sizes and 0 < body.subjects <= body.rows <= body.size, "its counts do not add up")
        for matrix in body.matrices.values():
            _check_matrix(matrix, question.settings.seed)
    if isinstance(body, Deviations) and question.pooled:
        _need((body.fit is None) == (question.pooled.model is None), "it lacks the models' scores")


def _check_matrix(matrix: Matrix, seed: int) -> None:
    _limit("width", matrix.width)
    width, directions = matrix.sketch.scatter.shape if matrix.sketch else (None, 0)
    _need(
        width == matrix.width and directions <= directions_for(matrix.width, seed).shape[1],
        "a sketch has the wrong size",
    )


def _lengths(maps: Maps) -> dict[str, int]:
    """The lengths that the maps call for. A site makes arrays of its rows times these."""
    _walk(maps, {})
    features, labels = maps.features, maps.labels
    blocks = [column.width for column in maps.columns if column.as_block]
    _need(blocks == [len(each.mean) for each in features.components], "its columns do not fit its features")
    _need(all(column.width > 0 for column in maps.columns), "a column has no width")
    _limit("blocks", len(blocks))
    _limit("fields", sum(column.width if column.as_fields else 1 for column in maps.columns))
    _limit("Inputs", len(features.modelled) + sum(each.axes.shape[1] for each in features.components))
    lengths = {
        "Statistics": len(features.aspects.field),
        "Bases": labels.width,
        "Features": features.width,
        "Strata": labels.count,
        "Targets": 1 if isinstance(labels, NumberMap) else int(labels.target.max()) + 1,
        "Tested": features.blind_width + 2 * len(features.aspects.field),
    }
    for name, length in lengths.items():
        _limit(name, length)
    return lengths


def _walk(record: Any, shared: dict[str, int]) -> None:
    own: dict[str, int] = {}
    for name, entry in GLOSSARY[type(record)].items():
        for _, item in parts_of(getattr(record, name)):
            if is_dataclass(item):
                _walk(item, shared)
            elif isinstance(item, np.ndarray):
                axes = (entry.shape or "").split()
                _need(item.ndim == len(axes), f"its field {name} has the wrong shape")
                for axis, length in zip(axes, item.shape, strict=True):
                    _limit(axis, length)
                    known = shared if axis[0].isupper() else {} if axis == "any" else own
                    wanted = int(axis) if axis.isdigit() else known.setdefault(axis, length)
                    _need(length == wanted, f"its field {name} has the wrong shape")
                _need(
                    name == _MAY_BE_NAN or bool(np.isfinite(item).all()),
                    f"its field {name} is not all numbers",
                )


def _limit(name: str, length: int) -> None:
    most = _MOST.get(name, length)
    _need(length <= most, f"it has {length:,} {name.lower()}, and the limit is {most:,}")


def _need(holds: bool, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)
