"""A site's rows as a codebook reads them: each value by itself, so that no row changes another's.

What cannot be read is missing. Warnings of that stay at the site.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from fedskew.core.arrays import Array, Cells, Codes, Rows, chunks, group
from fedskew.core.errors import FedSkewError
from fedskew.core.text import either, joined, listed, option
from fedskew.data.arrow_types import as_lines, is_number, plain_values
from fedskew.data.cells import is_a, is_arrow, is_sparse, to_arrow
from fedskew.data.columns import encode_with_missing, flat_column
from fedskew.data.schema import Column
from fedskew.data.spelling import MISSING_WORDS, Reading, blank
from fedskew.data.table import Table
from fedskew.diagnosis.sample import MOST_PER_CLIENT
from fedskew.diagnosis.survey.blocks import components
from fedskew.diagnosis.survey.describing import could_name_people, looks_like_codes
from fedskew.diagnosis.survey.messages import BLOCKS, AgreedColumn, Census, ColumnKind, Description
from fedskew.diagnosis.survey.opening import SiteData
from fedskew.diagnosis.survey.spelling import key_of, plain, shared_codes, told_apart
from fedskew.diagnosis.survey.view import SiteColumn, View

_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
# A comma before exactly three digits may mark thousands, and is not read.
_DECIMAL_COMMA = r"^([-+]?\d+),(\d\d?|\d{4,})$"
_ENTRY = re.compile(r"(.*?)(0|[1-9]\d*)")


class CodedSite:
    """A site under a codebook. If it is `private`, no value has a say in how another is read."""

    def __init__(self, site: SiteData, codebook: Census, private: bool) -> None:
        self._site, self._codebook, self._private = site, codebook, private
        self._unread = Counter[str]()
        data, label = site.data, site.data.known.label
        if (label is None) != (codebook.label is None):
            has = "no label, but this site has one" if label else "a label, but this site has none"
            raise FedSkewError(f"The survey's codebook has {has}.")
        roles = {name: data.known.by_name.get(name, Column(name)).role for name in data.table.names}
        usable = [
            name
            for name, role in roles.items()
            if (role or data.table.declared(name).role) in (None, "feature")
        ]
        self._own = {key_of(name): name for name in usable}
        self._sources = {each.name: self._source(each) for each in codebook.columns}
        if private:
            names = [label, site.time, *(source[0] for source in self._sources.values() if source)]
            if isinstance(site.subject, str):
                names.append(site.subject)
            _check_types(data.table, sorted(set(filter(None, names))))
        self._subjects = self._read_subjects()

    def width(self, view: View) -> int:
        """The columns and components that the site really has, whatever the codebook says of them."""
        count, schema = len(view.all) - len(view.columns), self._site.data.schema
        for column in view.columns:
            if source := self._sources[column.name]:
                is_block = column.kind in BLOCKS and schema.by_name[source[0]].kind in BLOCKS
                count += column.values.shape[1] if is_block else 1
        return count

    def check_ids(self, rows: Rows) -> None:
        """Fail if the codebook asks for a column that could name people, by the site's own values."""
        site, label = self._site, self._site.data.known.label
        asked = {
            source[0]: each.kind
            for each in self._codebook.columns
            if (source := self._sources[each.name]) and source[1] is None
        }
        if label and self._codebook.label and self._codebook.label.kind == "category":
            asked[label] = "category"
        names = [name for name in asked if asked[name] in ("category", "number") and name not in site.cleared]
        for name, cells in site.data.table.take(rows, names).items():
            if getattr(cells, "ndim", 1) > 1:
                continue
            column = _as_it_is(name, asked[name], Reading().typed(plain_values(to_arrow(cells))))
            is_id = name == label or could_name_people(column, by_subject=site.subject is not None)
            # A label has many values by right, and so has a number.
            if is_id and (looks_like_codes(column) or (name != label and column.kind == "category")):
                raise FedSkewError(
                    f"The codebook asks for {name!r}, whose values could name people. Leave it out with "
                    f"{option('ignore')}, or send it all the same by giving it a kind with {option('kinds')}."
                )

    def batches(self) -> Iterator[View]:
        """All rows, in batches of whole subjects. A request must fail on an empty one as on any other."""
        total, subjects = self._site.data.rows, self._subjects
        if subjects is None:
            parts: Any = (np.arange(part.start, part.stop) for part in chunks(total, MOST_PER_CLIENT))
        else:
            ends = np.cumsum(np.bincount(subjects))
            cuts = np.unique(ends[np.searchsorted(ends, np.arange(MOST_PER_CLIENT, total, MOST_PER_CLIENT))])
            parts = (np.sort(part) for part in np.split(group(subjects), cuts) if len(part))
        return map(self.view, parts)

    def view(self, rows: Rows) -> View:
        """Those of these rows that have a label and a time, if the codebook has them."""
        site, codebook = self._site, self._codebook
        sources = {
            source[0]
            for each in codebook.columns
            if each.kind not in BLOCKS and (source := self._sources[each.name])
        }
        cells = site.data.table.take(
            rows, sorted(sources | set(filter(None, [site.data.known.label, site.time])))
        )
        columns = [self._feature(each, cells, rows) for each in codebook.columns]
        kept, label, time = np.ones(len(rows), bool), None, None
        if codebook.label and (name := site.data.known.label):
            label = self._single(codebook.label, cells[name], name)
            if label.kind != "findings":
                kept &= label.values < (len(label.names) or np.inf)
        if codebook.time and site.time:
            time = self._single(codebook.time, cells[site.time], site.time)
            kept &= time.values >= 0
        self._unread[""] += int((~kept).sum())
        subject = None if self._subjects is None else self._subjects[rows]
        return View(len(rows), columns, label, time, subject).only(kept)

    def warn(self) -> None:
        """Tell the site what the codebook could not read."""
        notes, dropped = self._site.data.notes, self._unread.pop("", 0)
        if absent := [name for name, source in self._sources.items() if source is None]:
            notes.warn(f"This site has no {listed(absent)} to send, so all those values count as missing.")
        if unread := [f"{count:,} in {name!r}" for name, count in self._unread.items() if count]:
            notes.warn(
                f"Some values do not fit the codebook: {joined(unread, 8)}. They count as missing, or as one "
                "more category. Numbers need no thousands marks, and dates the form 2024-05-31."
            )
        if dropped:
            notes.warn(f"Left out {dropped:,} of the rows, whose label or time does not fit the codebook.")

    def _read_subjects(self) -> Codes | None:
        """Rows without a subject count as one subject."""
        data, given = self._site.data, self._site.subject
        if given is None:
            return None
        cells = flat_column(data.table.column(given) if isinstance(given, str) else given, "subjects")
        if len(cells) != data.rows:
            raise FedSkewError(f"subject has {len(cells):,} entries, but x has {data.rows:,} rows.")
        if self._private:
            _check_objects(cells, "The subjects")
        if not isinstance(cells, np.ndarray) or cells.dtype.kind not in "iu":
            cells = Reading().typed(to_arrow(cells))
            if self._private and pa.types.is_floating(cells.type) and _are_rounded(cells):
                raise _mixed("The subjects", "fractions or missing values beside ids too long for a float")
        codes = encode_with_missing(cells).codes
        pa.default_memory_pool().release_unused()
        return codes

    def _source(self, wanted: Description) -> tuple[str, int | None] | None:
        """The site's column, and the place in it if it is a matrix whose entries the codebook numbers."""
        if key_of(wanted.name) in self._own:
            return self._own[key_of(wanted.name)], None
        if (entry := _ENTRY.fullmatch(wanted.name)) and (name := self._own.get(key_of(entry[1]))):
            shape = getattr(self._site.data.table.take(np.arange(1), [name])[name], "shape", ())[1:]
            if shape and int(entry[2]) < np.prod(shape):
                return name, int(entry[2])
        return None

    def _feature(self, wanted: Description, cells: dict[str, Cells], rows: Rows) -> SiteColumn:
        if (source := self._sources[wanted.name]) is None:
            shape = (len(rows), wanted.width) if wanted.kind in BLOCKS else len(rows)
            return SiteColumn(wanted.name, wanted.kind, np.full(shape, np.nan), wanted.values, wanted.form)
        name, place = source
        if wanted.kind in BLOCKS:
            return self._block(wanted, name, rows)
        if place is None:
            return self._single(wanted, cells[name], name)
        matrix = cells[name].toarray() if is_sparse(cells[name]) else cells[name]
        return self._single(wanted, np.reshape(matrix, (len(rows), -1))[:, place], name)

    def _block(self, wanted: Description, name: str, rows: Rows) -> SiteColumn:
        data = self._site.data
        column = Column(name, kind="text") if wanted.kind == "text" else data.table.declared(name)
        if not self._private and wanted.kind != "text":
            column = data.schema.by_name[name]
        elif wanted.kind != "text" and (column.shape is None or column.encoded):
            raise FedSkewError(
                f"With {either('epsilon=', '--epsilon')}, the {wanted.kind}s in {name!r} must be one array "
                "of a fixed shape. Files and lists may differ in size, and one row would decide for the rest."
            )
        kind, form, values = components(data, column, rows)
        if (kind, form) != (wanted.kind, wanted.form):
            raise FedSkewError(
                f"Column {name!r} holds {kind}s of {form}, but the codebook has {wanted.kind}s of "
                f"{wanted.form}."
            )
        return SiteColumn(wanted.name, kind, values, form=form)

    def _single(self, wanted: Description, cells: Cells, name: str) -> SiteColumn:
        if isinstance(cells, np.ndarray) and cells.ndim == 2 and wanted.kind == "findings":
            places = np.array(wanted.values, np.int64)
            return SiteColumn(wanted.name, wanted.kind, cells[:, places] == 1, wanted.values)
        if isinstance(cells, np.ndarray) and cells.ndim == 2:
            one_hot = np.where((cells == 1).sum(axis=1) == 1, (cells == 1).argmax(axis=1), np.nan)
            cells = cells[:, 0] if cells.shape[1] == 1 else one_hot
        cells = Reading().typed(plain_values(to_arrow(cells)))
        if wanted.kind == "findings" or pa.types.is_nested(cells.type):
            raise FedSkewError(
                f"A codebook cannot read column {name!r}. It takes one value a row, or findings as a matrix "
                "of 0 and 1."
            )
        if wanted.kind == "category":
            values = _codes(cells, wanted, self._site.data.table.declared(name).class_names or ())
            self._unread[name] += int((values == len(wanted.values)).sum())
            return SiteColumn(wanted.name, wanted.kind, values, wanted.values)
        values = _days(cells) if wanted.kind == "date" else _numbers(cells)
        unread = pc.utf8_lower(cells.filter(~np.isfinite(values)).drop_null().cast(pa.string()))
        self._unread[name] += len(unread) - (pc.sum(pc.is_in(unread, pa.array(MISSING_WORDS))).as_py() or 0)
        return SiteColumn(wanted.name, wanted.kind, np.where(np.isfinite(values), values, np.nan))


def _as_it_is(name: str, kind: ColumnKind, cells: Cells) -> SiteColumn:
    """A column's own numbers or categories."""
    if kind == "number":
        return SiteColumn(name, kind, _numbers(cells))
    distinct = pc.unique(cells).drop_null()
    return SiteColumn(
        name, kind, _floats(pc.index_in(cells, distinct)), list(map(plain, distinct.to_pylist()))
    )


def _mixed(what: str, cause: str) -> FedSkewError:
    return FedSkewError(
        f"{what} must be of one type with {either('epsilon=', '--epsilon')}, or one row would decide how the "
        f"others are read. Found: {cause.rstrip('.')}."
    )


def _check_types(table: Table, names: Sequence[str]) -> None:
    """Fail if the type of one of these columns was found from cells of several types."""
    for name in names:
        first = table.take(np.arange(1), [name])[name]
        what = f"The values of column {name!r}"
        if isinstance(first, np.ndarray) and first.dtype == object:
            _check_objects(table.column(name), what)
        elif is_arrow(first) and is_a(table.frame(np.arange(1), [name], {}), "pandas", "DataFrame"):
            series = table.frame(np.arange(len(table)), [name], {}).iloc[:, 0]
            if series.dtype == object:
                _check_objects(series.to_numpy(), what)
    if (records := table.originals([])) is not None:
        schema = pa.schema({name: to_arrow(cells).type for name, cells in table.head(names).items()})
        for lines in (lines for _, tables in records.stretches for lines in tables):
            _check_lines(as_lines(lines[0]), schema)


def _check_lines(content: Any, schema: Any) -> None:
    try:
        pyarrow.json.read_json(
            pa.BufferReader(content),
            pyarrow.json.ReadOptions(block_size=len(content) + 1),
            pyarrow.json.ParseOptions(schema, unexpected_field_behavior="ignore"),
        )
    except pa.ArrowInvalid as error:
        raise _mixed("The values of a key", str(error)) from None


def _check_objects(cells: Cells, what: str) -> None:
    """Text may stand beside numbers, since a number is read as its text is."""
    if isinstance(cells, np.ndarray) and cells.dtype == object:
        present = cells.ravel()[np.asarray(to_arrow(cells.ravel()).is_valid())]
        types = set(map(type, present))
        if len(types) > 1 and not all(issubclass(each, str | Real | np.bool_) for each in types):
            raise _mixed(what, joined(sorted(each.__name__ for each in types)))


def _are_rounded(cells: Cells) -> bool:
    """Whether floats are so large that whole numbers which differ may have become equal."""
    return bool((np.abs(np.spacing(np.asarray(cells))) > 1).any())


def _floats(cells: Cells) -> Array:
    return np.asarray(cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _numbers(cells: Cells) -> Array:
    if pa.types.is_duration(cells.type):
        return np.asarray(cells.to_numpy(zero_copy_only=False) / np.timedelta64(1, "D"))
    if is_number(cells.type) or pa.types.is_boolean(cells.type):
        return _floats(cells)
    text = pc.replace_substring(pc.utf8_lower(cells.cast(pa.string())), "\N{MINUS SIGN}", "-")
    for pattern, instead in ((_DECIMAL_COMMA, r"\1.\2"), ("^(true|yes)$", "1"), ("^(false|no)$", "0")):
        text = pc.replace_substring_regex(text, pattern, instead)
    return _floats(blank(text, pc.invert(pc.match_substring_regex(text, _NUMBER))))


def _days(cells: Cells) -> Array:
    day = pc.utf8_slice_codeunits(cells.cast(pa.string()), 0, len("2024-05-31"))
    return _floats(pc.strptime(day, "%Y-%m-%d", "s", error_is_null=True).cast(pa.date32()).cast(pa.int32()))


def _codes(cells: Cells, wanted: Description, class_names: Sequence[str]) -> Array:
    """A category that the codebook lacks has the code past its last."""
    distinct, name_of = pc.unique(cells).drop_null(), dict(enumerate(class_names))
    names = [plain(name_of.get(value, value)) for value in distinct.to_pylist()]
    column = AgreedColumn(wanted.name, "category", wanted.values, told_apart(wanted.values))
    codes = shared_codes(names, column).astype(np.float64)
    missing = np.array([str(name).lower() in MISSING_WORDS for name in names], bool)
    codes = np.where(codes >= 0, codes, np.where(missing, np.nan, len(wanted.values)))
    places = pc.index_in(cells, distinct).fill_null(len(distinct))
    return np.asarray(np.append(codes, np.nan)[np.asarray(places)])
