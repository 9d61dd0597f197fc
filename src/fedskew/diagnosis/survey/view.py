"""A site's rows without whatever is rare. Every summary is made from this view, and none from the rows.

The view does not depend on the round, nor on any number in a request. So what it lacks cannot be had by
subtracting one summary from another.
"""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fedskew.core.arrays import BLOCK_VALUES, Array, Codes, Rows, chunks
from fedskew.core.encode import Coded, encode
from fedskew.core.errors import FedSkewError
from fedskew.core.streams import stream, uniform_at
from fedskew.core.text import listed, option, plural
from fedskew.data.cells import is_sparse
from fedskew.data.columns import as_column, flat_column
from fedskew.data.data import Data
from fedskew.data.infer import ID_NAME
from fedskew.data.labels import has_unlabelled, need_single, read_labels
from fedskew.data.matrices import as_matrix, in_one_shape, read_numbers
from fedskew.data.schema import Column
from fedskew.data.variables import Variable, comparable_features
from fedskew.diagnosis.coarse import coarsened, fenced, holders
from fedskew.diagnosis.diagnose import one_a_row
from fedskew.diagnosis.repeats import looks_like_row_ids
from fedskew.diagnosis.sample import (
    MOST_CLASSES,
    MOST_ENTRIES,
    MOST_PER_CLIENT,
    check_numbers,
    looks_numeric,
    mean_imputed,
)
from fedskew.diagnosis.survey.messages import ColumnKind, Value, key_of

_SIDE = 32


def is_picture(image: Array) -> bool:
    """Whether an array is one plane, or up to four channels of one. Volumes and spectra are not."""
    return image.ndim == 2 or (image.ndim == 3 and min(image.shape[0], image.shape[2]) <= 4)


def common_form(data: Data, column: Column, rows: Rows) -> tuple[Array, str]:
    """Each image as 32 x 32 brightnesses and two planes of 16 x 16 colour differences; and their type."""
    take = in_one_shape(data, column, rows)
    first = take(rows[:1])
    parts = chunks(len(rows), max(1, 8 * BLOCK_VALUES // first.size))
    kind = "bytes" if first.dtype.kind == "u" else "plain numbers"
    return np.concatenate([_reduced(take(rows[part])) for part in parts]), kind


def _reduced(images: Array) -> Array:
    if images.ndim == 3:
        images = images[:, None]
    elif not images.shape[1] <= 4 < images.shape[3]:
        images = np.moveaxis(images, 3, 1)
    white = np.iinfo(images.dtype).max if images.dtype.kind == "u" else 1
    planes: Array = np.nan_to_num(
        images[:, : 3 if images.shape[1] > 2 else 1].astype(np.float32), posinf=0, neginf=0
    )
    planes = _averaging(planes.shape[2], _SIDE) @ planes @ _averaging(planes.shape[3], _SIDE).T / white
    light, half = planes.mean(axis=1, keepdims=True), _averaging(_SIDE, _SIDE // 2)
    # Doubled, a pixel of half the resolution weighs as much as the four that it stands for.
    colour = 2 * half @ (planes[:, [0, -1]] - light) @ half.T
    return np.hstack([each.reshape(len(images), -1) for each in (light, colour)], dtype=np.float32)


def _averaging(length: int, side: int) -> Array:
    """Side x length: the share of each new pixel that each old one covers."""
    edges = np.linspace(0, length, side + 1)[:, None]
    return np.asarray(np.diff((edges - np.arange(length)).clip(0, 1), axis=0) * side / length, np.float32)


# A site needs so many times `min_rows`, or a column would be cut into fewer than three runs.
SMALLEST = 3
# Whole numbers that lie this close together are classes, even where each is rare.
_CLASS_RANGE = 30
_PERSONAL = re.compile(
    rf"{ID_NAME.pattern}|(?i:(patient|subject|person|user|customer|case)([_ .-]?(id|no|nr|num|number|code))?"
    r"|(.*[_ .-])?(mrn|ssn|e-?mail|(tele)?phone)|(first|last|full|sur|patient|user)?[_ .-]?name)"
)


@dataclass(frozen=True)
class Levels:
    """Numbers as coarse `values`, with NaN where missing. The `exact` ones are no means."""

    values: Array
    exact: Array
    is_date: bool = False


@dataclass(frozen=True)
class Categories:
    """Codes of `names`, with NaN where missing. One more code stands for all that are too rare to name."""

    values: Array
    names: Sequence[Value]


@dataclass(frozen=True)
class Wide:
    """An image, vector or text column as a `matrix`; and a vector's `entries`, if they are few enough."""

    kind: ColumnKind
    form: str
    matrix: Any
    entries: Sequence[Levels] = ()


@dataclass(frozen=True)
class View:
    """What is left of a site's `size` rows. Some were `dropped` for a rare label, and `ids` are left out."""

    size: int
    rows: int
    dropped: int
    fewest: int
    subject: Codes | None
    label: Levels | Categories | None
    columns: Mapping[str, Levels | Categories | Wide]
    ids: Sequence[str]

    def mark(self, survey: str) -> str:
        """A hash, by which a site can tell that it answers a later round from the same rows."""
        digest = hashlib.blake2b(survey.encode(), digest_size=16)
        for name, column in [("", self.label), *self.columns.items()]:
            if column is None:
                continue
            held: Any = column.matrix if isinstance(column, Wide) else column.values
            for array in (held.data, held.indices, held.indptr) if is_sparse(held) else (held,):
                digest.update(np.ascontiguousarray(array).data)
            names = column.names if isinstance(column, Categories) else None
            digest.update(repr((key_of(name), names, getattr(column, "is_date", None))).encode())
        digest.update(b"" if self.subject is None else self.subject.astype(np.int64).data)
        return digest.hexdigest()


def view_of(data: Data, subjects: Any, numeric: bool | None, fewest: int) -> View | None:
    """The view, or None if the site is too small for one. `subjects` is a column's name, or its values."""
    rows = _sample(data.rows, MOST_PER_CLIENT + fewest - 1)
    subject, label, kept, dropped = _subjects(data, subjects, rows), None, np.arange(len(rows)), 0
    if data.label is not None:
        label, kept, dropped = _label(data, data.label, rows, subject, numeric, fewest)
    whole, rows = len(rows) == data.rows, rows[kept]
    subject = None if subject is None else np.unique(subject[kept], return_inverse=True)[1]
    if _count(np.ones(len(rows), bool), subject) < SMALLEST * fewest:
        return None
    columns, ids = _columns(data, rows, subject, fewest)
    size = len(rows) + dropped if whole else data.rows
    return View(size, len(rows), dropped, fewest, subject, label, columns, ids)


def _sample(rows: int, most: int) -> Rows:
    """One random row from each of `most` stretches. No request has a say in which."""
    if rows <= most:
        return np.arange(rows)
    cuts = np.arange(most + 1) * rows // most
    return np.asarray(cuts[:-1] + (uniform_at(0, np.arange(most), 1)[:, 0] * np.diff(cuts)).astype(np.int64))


def _cells(data: Data, name: str, rows: Rows, what: str) -> Any:
    """A column as `Data.values` gives it. Of a large table, only these rows are read."""
    if len(rows) == data.rows:
        return data.values(name, what)
    column = Column(name, reading=data.reading(name) if data.table.untyped else None)
    return as_column(data.take(rows, [column])[name], f"values of column {name!r}")


def _subjects(data: Data, subjects: Any, rows: Rows) -> Codes | None:
    if subjects is None:
        return None
    if isinstance(subjects, str):
        return encode(flat_column(_cells(data, subjects, rows, "subject"), "subjects"), "subjects").codes
    return one_a_row(subjects, "subject", data.rows).codes[rows]


def _count(among: Array, subject: Codes | None) -> int:
    return int(holders(among.astype(np.int64), subject, 2)[1])


def _label(
    data: Data, column: Column, rows: Rows, subject: Codes | None, numeric: bool | None, fewest: int
) -> tuple[Levels | Categories, Rows, int]:
    """The labels of the rows that stay, the places of those, and how many are admitted to have gone."""
    every = need_single(read_labels(_cells(data, column.name, rows, "label")), "A survey")
    common = _common(every.codes, subject, len(every.values), fewest)
    rare = ~common
    if not numeric and has_unlabelled(every, column, data.notes):
        common[0] = rare[0] = False
    if numeric or (numeric is None and not column.class_names and _is_number(every, common)):
        check_numbers(every)
        values = every.values[every.codes].astype(np.float64)
        return _levels(values, subject, fewest), np.arange(len(rows)), 0
    kept = common[every.codes]
    gone = int(every.totals[rare].sum())
    if gone:
        names = listed(every.values[rare], 5)
        data.notes.tell(f"Left out {plural(gone, 'row')} with a label that is too rare to send: {names}.")
    if _count(rare[every.codes], subject) < fewest:
        gone = 0
        if len(rows) < data.rows:
            # A sample always has the same size, or what it lacks would count those rows.
            spare = np.flatnonzero(every.codes == every.totals.argmax())
            kept[spare[: max(int(kept.sum()) - MOST_PER_CLIENT, 0)]] = False
    name_of = dict(enumerate(column.class_names or ()))
    classes = [_plain(name_of.get(value, value)) for value in every.values[common].tolist()]
    return Categories((np.cumsum(common) - 1.0)[every.codes[kept]], classes), np.flatnonzero(kept), gone


def _common(codes: Codes, subject: Codes | None, count: int, fewest: int) -> Array:
    """Which codes are shared by enough subjects to be named."""
    held = holders(codes, subject, count)
    held[np.argsort(-held, kind="stable")[MOST_CLASSES:]] = 0
    return held >= fewest


def _is_number(labels: Coded, common: Array) -> bool:
    """A small site has few distinct values of anything. Those of a measurement are far apart, and rare."""
    if labels.values.dtype.kind not in "iuf":
        return False
    rare = labels.totals[~common].sum() > len(labels.codes) / 2
    fine = (labels.values % 1 != 0).any() or labels.values[0] > _CLASS_RANGE
    return looks_numeric(labels) or bool(rare and fine)


def _plain(value: Any) -> Value:
    return value if isinstance(value, str | bool | int | float) else str(value)


def _columns(
    data: Data, rows: Rows, subject: Codes | None, fewest: int
) -> tuple[dict[str, Levels | Categories | Wide], list[str]]:
    needed = data.label is None or data.schema.features
    variables, wide = comparable_features(data, rows, "A survey") if needed else ([], [])
    ids = [each.name for each in variables if data.table.named and _is_id(each, data, subject is None)]
    columns: dict[str, Levels | Categories | Wide] = {
        each.name: _single(each, subject, fewest) for each in variables if each.name not in ids
    }
    columns |= {column.name: _wide(data, column, rows, subject, fewest) for column in wide}
    keys = {key_of(name): name for name in columns}
    if twice := next((name for name in columns if keys[key_of(name)] != name), None):
        raise FedSkewError(
            f"The columns {twice!r} and {keys[key_of(twice)]!r} differ only in letter case or punctuation, "
            "which sites may spell as they like. Rename or ignore one."
        )
    return {keys[key]: columns[keys[key]] for key in sorted(keys)}, sorted(ids)


def names_people(column: str) -> bool:
    """Whether a column's name says that it holds ids."""
    return bool(_PERSONAL.fullmatch(column.strip()))


def _is_id(variable: Variable, data: Data, may_be_subject: bool) -> bool:
    """An id with many rows would pass for a common value, so its name counts too, unless a kind is given."""
    name, known = variable.name, variable.values[~np.isnan(variable.values)]
    if variable.ticks is not None or (known % 1).any() or data.known.by_name.get(name, Column(name)).kind:
        return False
    distinct = len(np.unique(known))
    if not (looks_like_row_ids(name, variable.values) or (distinct > 2 and names_people(name))):
        return False
    data.notes.tell(
        f"Left out {name!r}, which looks like an id. To send it, give it a kind with {option('kinds')}."
    )
    if may_be_subject and distinct < 0.9 * len(known):
        data.notes.warn(
            f"The values of column {name!r} repeat. If they are patients or devices, name it with "
            f"{option('subject')}: the limits then count those, and their rows do not look like skew."
        )
    return True


def _single(variable: Variable, subject: Codes | None, fewest: int) -> Levels | Categories:
    if variable.categories is not None:
        return _categories(variable.values, variable.categories, subject, fewest)
    levels = _levels(variable.values / (variable.ticks or 1), subject, fewest)
    return replace(levels, is_date=variable.ticks is not None)


def _levels(values: Array, subject: Codes | None, fewest: int) -> Levels:
    """A few known values count as missing, and a few missing ones get the middle value."""
    known, coarse = ~np.isnan(values), np.full(len(values), np.nan)
    if _count(known, subject) < fewest:
        return Levels(coarse, np.empty(0))
    coarse[known], exact = coarsened(values[known], None if subject is None else subject[known], fewest)
    if _count(~known, subject) < fewest:
        coarse[~known] = np.quantile(coarse[known], 0.5, method="lower")
    return Levels(coarse, exact)


def _categories(values: Array, names: Array, subject: Codes | None, fewest: int) -> Categories:
    """Rare categories lose their names.

    If they are few even together, they join the commonest. So do a few missing values.
    """
    count = len(names)
    codes = np.nan_to_num(values, nan=count + 1).astype(np.int64)
    named = _common(codes, subject, count + 2, fewest)[:count]
    codes = np.append(np.where(named, np.arange(count), count), [count, count + 1])[codes]
    held = holders(codes, subject, count + 2)
    codes[held[codes] < fewest] = held.argmax()
    renumbered = np.append(np.cumsum(named) - 1.0, [named.sum(), np.nan])
    return Categories(renumbered[codes], [_plain(name) for name in names[named].tolist()])


def _wide(data: Data, column: Column, rows: Rows, subject: Codes | None, fewest: int) -> Wide:
    """A pixel, word or extreme that few rows have would carry those rows into the sums, and is cut off."""
    if column.kind == "text":
        words = as_matrix(data, column, rows, stream(0, "hashing"))
        return Wide("text", "words", _fenced_sparse(words, subject, fewest))
    first = read_numbers(data, column, rows[:1])
    if column.kind == "image" and is_picture(np.asarray(first[0])):
        matrix, form = common_form(data, column, rows)
        return Wide("image", form, fenced(matrix, subject, fewest))
    matrix = as_matrix(data, column, rows, stream(0, "hashing"))
    form = plural(first.shape[1] if is_sparse(first) else np.size(first[0]), "value")
    if is_sparse(matrix):
        return Wide("vector", form, _fenced_sparse(matrix, subject, fewest))
    if matrix.shape[1] > MOST_ENTRIES:
        return Wide("vector", form, fenced(mean_imputed(matrix).astype(np.float32), subject, fewest))
    entries = [_levels(values, subject, fewest) for values in matrix.T.astype(np.float64)]
    coarse = np.column_stack([each.values for each in entries])
    return Wide("vector", form, mean_imputed(coarse).astype(np.float32), entries)


def _fenced_sparse(matrix: Any, subject: Codes | None, fewest: int) -> Any:
    from scipy.sparse import csc_array, hstack

    columns = csc_array(matrix)
    blocks = (columns[:, part].toarray() for part in chunks(matrix.shape[1], 256))
    return hstack([csc_array(fenced(block, subject, fewest)) for block in blocks]).tocsr()
