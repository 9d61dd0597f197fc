"""A diagnosis's values as JSON and back, with their types, and the file that holds them.

Text, whole and finite numbers, booleans, None and lists are written as they are. Any other value is an object
with one key, which names its type: {"date": "2024-05-01"}. Only the types that are listed here are ever made.
A field that a record gains needs a default, so that older files still open.
"""

import json
import math
import mmap
import re
import zlib
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from uuid import UUID

import numpy as np

from fedskew.core.errors import FedSkewError
from fedskew.core.files import atomic, reading
from fedskew.core.locations import PathLike, location, on_disk
from fedskew.core.version import __version__
from fedskew.diagnosis.account import Account, ShownTable
from fedskew.diagnosis.result import Answer, Cause, Details, Training
from fedskew.diagnosis.twin.blueprint import Blueprint, Factor, Form, Outcomes

FORMAT, FORMAT_VERSION = "fedskew diagnosis", 2
Kind = TypeVar("Kind")


class _Form(NamedTuple):
    """A type, how to turn it into simpler values, and how to make it from those."""

    kind: Any
    simplify: Callable[[Any], Any]
    make: Callable[[Any], Any]


_FORMS = {
    "float": _Form(float, repr, float),
    "tuple": _Form(tuple, list, tuple),
    "set": _Form(frozenset, sorted, frozenset),
    "mapping": _Form(Mapping, lambda items: [list(pair) for pair in items.items()], dict),
    "array": _Form(np.ndarray, np.ndarray.tolist, np.array),
    # Lists cannot tell the shape of an array without values.
    "empty": _Form((), list, np.zeros),
    # A datetime is a date too, so it comes first.
    "datetime": _Form(datetime, datetime.isoformat, datetime.fromisoformat),
    "date": _Form(date, date.isoformat, date.fromisoformat),
    "time": _Form(time, time.isoformat, time.fromisoformat),
    "duration": _Form(timedelta, lambda span: span // timedelta.resolution, timedelta.resolution.__mul__),
    "decimal": _Form(Decimal, str, Decimal),
    "bytes": _Form(bytes, bytes.hex, bytes.fromhex),
    "uuid": _Form(UUID, str, UUID),
}
_RECORDS = {
    "answer": Answer,
    "cause": Cause,
    "training": Training,
    "details": Details,
    "account": Account,
    "table": ShownTable,
    "blueprint": Blueprint,
    "factor": Factor,
    "outcomes": Outcomes,
    "form": Form,
}


def fields_of(record: Any) -> dict[str, Any]:
    """A dataclass's fields as values for JSON."""
    return {name: _plain(value) for name, value in vars(record).items()}


def from_fields(kind: Callable[..., Kind], fields: Mapping[str, Any]) -> Kind:
    """What `fields_of` was given."""
    return kind(**{name: _built(value) for name, value in fields.items()})


def _plain(item: Any) -> Any:
    if isinstance(item, np.generic):
        item = item.item()
    if item is None or isinstance(item, str | int) or (isinstance(item, float) and math.isfinite(item)):
        return item
    if isinstance(item, list):
        return [_plain(each) for each in item]
    if isinstance(item, np.ndarray) and not item.size and item.ndim > 1:
        return {"empty": list(item.shape)}
    for tag, form in _FORMS.items():
        if isinstance(item, form.kind):
            return {tag: _plain(form.simplify(item))}
    for tag, kind in _RECORDS.items():
        if isinstance(item, kind):
            return {tag: fields_of(item)}
    raise FedSkewError(
        f"A diagnosis with the client or label {item!r} cannot be saved. Name them by text, numbers or dates."
    )


def _built(plain: Any) -> Any:
    if isinstance(plain, list):
        return [_built(each) for each in plain]
    if not isinstance(plain, dict):
        return plain
    [(tag, content)] = plain.items()
    if tag in _RECORDS:
        return from_fields(_RECORDS[tag], content)
    if tag not in _FORMS:
        raise ValueError(f"it has a value of the unknown type {tag!r}")
    return _FORMS[tag].make(_built(content))


def _checksum(fields: Any) -> int:
    """Words are saved beside their figures, so a figure that has changed would contradict them."""
    return zlib.crc32(json.dumps(fields, sort_keys=True).encode())


def write(diagnosis: Any, path: PathLike, overwrite: bool) -> None:
    """Write a diagnosis's file, whole or not at all."""
    fields = fields_of(diagnosis)
    content = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "written_by": f"fedskew {__version__}",
        "checksum": _checksum(fields),
        "diagnosis": fields,
    }
    with atomic(path, overwrite) as draft:
        draft.write_text(json.dumps(content, allow_nan=False) + "\n", "utf-8")


def is_diagnosis(path: Path) -> bool:
    """Whether a file says that it is a saved diagnosis. Other JSON can be too large to parse for this."""
    if not path.is_file() or not path.stat().st_size:
        return False
    with on_disk(path).open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return re.search(rf'"format"\s*:\s*"{FORMAT}"'.encode(), content) is not None


def read(kind: Callable[..., Kind], path: PathLike) -> Kind:
    """Read a diagnosis's file."""
    path = location(path)
    if not path.is_file():
        raise FedSkewError(f"{path} is {'a folder' if path.is_dir() else 'missing'}. Name a saved diagnosis.")
    with reading(path, "a saved diagnosis, since it is damaged or something else"):
        content = json.loads(path.read_bytes())
        if not isinstance(content, dict) or content.get("format") != FORMAT:
            raise FedSkewError(
                f"{path} is no saved diagnosis. Diagnosis.save and fedskew diagnose --out write one; the "
                "output of to_dict or --json cannot be read back."
            )
        if (version := content["format_version"]) > FORMAT_VERSION:
            raise FedSkewError(
                f"{path} has format version {version}, and this fedskew reads up to {FORMAT_VERSION}. "
                "Upgrade fedskew."
            )
        if content["checksum"] != _checksum(content["diagnosis"]):
            raise FedSkewError(f"{path} is damaged, or was edited after it was saved. Save it again.")
        return from_fields(kind, content["diagnosis"])
