"""Numbers, dates and truth values in columns that are held as text."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedskew.core.arrays import Array, Cells
from fedskew.core.errors import FedSkewError, Notes
from fedskew.core.text import listed, option
from fedskew.data.arrow_types import is_text, without_views

MISSING_WORDS = ["na", "n/a", "n.a.", "#n/a", "nan", "null", "none", "?", "-", "--", ".", "missing", "\\n"]
# `traits` must ask every question that is put to a column's values.
_CODE = r"^(0\d+|\d{19,})$"
_WHOLE = r"^[-+]?\d{1,18}$"
_POINT = r"^[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|[Ii]nf(inity)?)$"
_COMMA = r"^[-+]?(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?$"
_GROUPED = r"^[-+]?(\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?$"
# A mark that is not followed by three digits is no thousands mark.
_DECIMAL_MARKS = [rf"\{mark}(\d\d?|\d{{4,}})$" for mark in ".,"]
_LIKE_A_NUMBER = r"^\W{0,2}\d[\d.,'\s\x{a0}\x{202f}]*\W{0,2}$"
_LIKE_A_DATE = r"^(\d{4}[-/]\d\d?[-/]\d|[\w]{1,9}[-/. ]\w{1,9},?[-/. ]\d{4})"
_DAYS = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d-%b-%Y"]
_DAYS += ["%d %b %Y", "%b %d, %Y"]
_DATE_PATTERNS = [day + time for day in _DAYS for time in ("", " %H:%M", " %H:%M:%S")]
_ZONES = (None, "UTC")

_INVISIBLE = re.compile("[\\u00ad\\u200b-\\u200f\\ufeff]")
# A column with more values than this holds names or ids, where lookalikes are no mistake.
MOST_COMPARED = 1000
_NUMBER_FORMS = ("whole", "point", "comma", "either", "grouped")


@dataclass(frozen=True)
class Reading:
    """How a whole column spells its values, so that any of its cells can be read alone.

    `form` is "text", "truth", a form of numbers, or "date" with its `pattern`: strptime's, or a time zone
    for ISO 8601. `remark` is what a user should know, and `problem` why the values cannot be read.
    `merged` are spellings of one number, which as codes would differ: 401.1 and 401.10. Where dates come in
    several shapes, as from several sites, `by_shape` has a reading for each.
    """

    form: str = "text"
    pattern: str | None = None
    remark: str | None = None
    problem: str | None = None
    merged: tuple[str, ...] = ()
    by_shape: tuple[tuple[str, "Reading"], ...] = ()

    @property
    def kind(self) -> Literal["number", "category", "date"] | None:
        """The kind of column, unless it stays text."""
        if self.form in _NUMBER_FORMS:
            return "number"
        if self.form == "truth":
            return "category"
        return "date" if self.form == "date" else None

    def say(self, notes: Notes) -> None:
        """Tell a user who is about to rely on the values."""
        if self.problem:
            raise FedSkewError(self.problem)
        if self.remark:
            notes.warn(self.remark)

    def typed(self, cells: Cells) -> Cells:
        """The values that Arrow cells spell. Text loses its outer spaces, and other cells stay."""
        if not is_text(cells.type):
            return cells
        if self.form == "text":
            return trimmed(cells)
        text = present(cells)
        if self.form == "truth":
            return pc.match_substring_regex(text, "(?i)true|1")
        if self.by_shape:
            shapes = date_shapes(text)
            each = (one.typed(blank(text, pc.not_equal(shapes, shape))) for shape, one in self.by_shape)
            return pc.coalesce(*(dates.cast(pa.timestamp("us")) for dates in each))
        if self.form == "date" and "%" in (self.pattern or ""):
            return pc.strptime(text, self.pattern, "us")
        if self.form == "date":
            return text.cast(pa.timestamp("us", self.pattern))
        text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
        if self.form == "whole":
            return pc.utf8_ltrim(text, "+").cast(pa.int64())
        if self.form == "comma":
            text = pc.replace_substring(text, ".", "")
        if self.form in ("comma", "either"):
            text = pc.replace_substring(text, ",", ".")
        return (pc.replace_substring(text, ",", "") if self.form == "grouped" else text).cast(pa.float64())

    def spelled(self, numbers: Array) -> Cells:
        """Numbers as this column would write them."""
        text = pa.array(numbers).cast(pa.string())
        return pc.replace_substring(text, ".", ",") if self.form == "comma" else text


def read_text(cells: Cells, name: str, decimal_commas: bool = False) -> Reading:
    """Find how a column of text is to be read. Codes with leading zeros, and true text, stay text."""
    return read_counted(pc.value_counts(without_views(cells)), name, decimal_commas)


def read_counted(counted: Cells, name: str, decimal_commas: bool) -> Reading:
    """`read_text`, given a column's distinct values and their counts, or witnesses for them."""
    text, rows = trimmed(counted.field("values")), counted.field("counts")
    missing = _spells_missing(text)
    distinct = pc.unique(blank(text, missing)).drop_null()
    if not len(distinct):
        return Reading()
    plain = pc.replace_substring(distinct, "\N{MINUS SIGN}", "-")
    found = _numbers(plain, name, decimal_commas) or _truth(distinct) or _dates(distinct, name)
    if found is None:
        return Reading(remark=_doubt(text, rows, distinct, name))
    if found.kind == "number" and len(distinct) <= MOST_COMPARED:
        numbers = np.asarray(found.typed(distinct))
        values, counts = np.unique(numbers, return_counts=True)
        twins = distinct.filter(numbers == values[counts.argmax()]).to_pylist()
        found = replace(found, merged=tuple(twins) if len(twins) > 1 else ())
    if not (count := pc.sum(rows.filter(missing)).as_py()):
        return found
    words = listed(pc.unique(text.filter(missing)).to_pylist())
    remark = f"Column {name!r} has {words} in {count:,} of its rows, which were read as missing."
    return replace(found, remark=" ".join(filter(None, [found.remark, remark])))


def traits(cells: Cells) -> list[Cells]:
    """The answers on which the reading of a column depends, for each cell. Dates also have `date_tests`."""
    text = trimmed(cells)
    plain = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
    of_numbers = [_CODE, _WHOLE, _POINT, _COMMA, _GROUPED, *_DECIMAL_MARKS, r"\.", ","]
    return [
        text.is_null(),
        _spells_missing(text),
        pc.starts_with(cells, "+"),
        pc.match_substring_regex(pc.replace_substring(plain, ",", "."), _POINT),
        *(pc.match_substring_regex(plain, pattern) for pattern in of_numbers),
        *(pc.match_substring_regex(text, pattern) for pattern in (_LIKE_A_NUMBER, _LIKE_A_DATE)),
    ]


def present(cells: Cells) -> Cells:
    """The cells without their outer spaces, and without the words for a missing value."""
    text = trimmed(cells)
    return blank(text, _spells_missing(text))


def trimmed(cells: Cells) -> Cells:
    """The cells without their outer spaces. Those that have nothing else are missing."""
    text = pc.utf8_trim_whitespace(cells.cast(pa.string()))
    return blank(text, pc.equal(text, ""))


def _spells_missing(text: Cells) -> Cells:
    return pc.is_in(pc.utf8_lower(text), pa.array(MISSING_WORDS))


def blank(column: Cells, mask: Cells) -> Cells:
    """The column with missing values where the mask is true."""
    return pc.if_else(mask, pa.scalar(None, column.type), column)


def _all(distinct: Cells, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(distinct, pattern)).as_py())


def _any(distinct: Cells, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(distinct, pattern)).as_py())


def _truth(distinct: Cells) -> Reading | None:
    """Of the files of several sites, some may write 0 and 1."""
    return Reading("truth") if _all(distinct, r"(?i)^(true|false|0|1)$") else None


def _numbers(distinct: Cells, name: str, decimal_commas: bool) -> Reading | None:
    if _any(distinct, _CODE):
        return None
    if _all(distinct, _WHOLE):
        return Reading("whole")
    if decimal_commas and _all(distinct, _COMMA):
        remark = f"Column {name!r} was read as numbers with decimal commas."
        if len(dotted := distinct.filter(pc.match_substring(distinct, "."))):
            remark += f" The point in {dotted[0].as_py()!r} was taken to mark thousands."
        return Reading("comma", remark=remark)
    if _all(distinct, _POINT):
        return Reading("point")
    comma, grouped = _all(distinct, _COMMA), _all(distinct, _GROUPED)
    if comma and grouped:
        example = distinct.filter(pc.match_substring(distinct, ","))[0].as_py()
        return Reading(
            problem=f"Column {name!r} has numbers such as {example!r}, where the comma may mark decimals or "
            "thousands. Save them with a decimal point and no thousands separator, or ignore the column."
        )
    if comma:
        return Reading("comma", remark=f"Column {name!r} was read as numbers with decimal commas.")
    if grouped:
        return Reading("grouped", remark=f"Column {name!r} was read as numbers with thousands commas.")
    # Files of several sites, read as one.
    pointed = pc.replace_substring(distinct, ",", ".")
    if _all(pointed, _POINT) and all(_any(distinct, mark) for mark in _DECIMAL_MARKS):
        return Reading(
            "either", remark=f"Column {name!r} was read as numbers with decimal points and commas."
        )
    return None


def _are_iso(text: Cells, zone: str | None) -> bool:
    try:
        text.cast(pa.timestamp("us", zone))
    except pa.ArrowInvalid:
        return False
    return True


def _follow(text: Cells, pattern: str) -> bool:
    return not pc.strptime(text, pattern, "us", error_is_null=True).null_count


def date_tests(text: Cells) -> list[Callable[[Cells], bool]]:
    """A test for each way to write dates, which all values must pass. None if these are plainly no dates."""
    tests: list[Callable[[Cells], bool]] = [partial(_are_iso, zone=zone) for zone in _ZONES]
    tests += [partial(_follow, pattern=pattern) for pattern in _DATE_PATTERNS]
    return tests if _dates(text[:1], "") and _all(text, _LIKE_A_DATE) else []


def _dates(distinct: Cells, name: str) -> Reading | None:
    if not _all(distinct, _LIKE_A_DATE):
        return None
    for zone in _ZONES:
        if _are_iso(distinct, zone):
            return Reading("date", zone)
    fits = [pattern for pattern in _DATE_PATTERNS if _follow(distinct, pattern)]
    if len(fits) > 1:
        return Reading(
            problem=f"Column {name!r} has dates such as {distinct[0].as_py()!r}, where the day or the "
            "month may come first. Save them as year-month-day, or ignore the column."
        )
    return Reading("date", fits[0]) if fits else _mixed_dates(distinct, name)


def date_shapes(text: Cells) -> Cells:
    """How dates are written, whichever they are: 2024-05-06 is y-n-n, and 6.5.2024 is n.n.y."""
    for pattern, mark in ((r"\pL+", "a"), (r"\d{4,}", "y"), (r"\d+", "n")):
        text = pc.replace_substring_regex(text, pattern, mark)
    return text


def _mixed_dates(distinct: Cells, name: str) -> Reading | None:
    shapes, readings = date_shapes(distinct), {}
    if len(different := pc.unique(shapes).to_pylist()) == 1:
        return None
    for shape in different:
        reading = _dates(distinct.filter(pc.equal(shapes, shape)), name)
        if reading is None or reading.problem:
            return reading
        readings[shape] = reading
    return Reading("date", by_shape=tuple(readings.items()))


def _doubt(text: Cells, rows: Cells, distinct: Cells, name: str) -> str | None:
    """Why a column that stays text may not be meant as one."""
    numeric = pc.match_substring_regex(text, _LIKE_A_NUMBER)
    if (pc.sum(rows.filter(numeric)).as_py() or 0) > pc.sum(rows.filter(text.is_valid())).as_py() / 2:
        odd = pc.unique(text.filter(pc.invert(numeric))).to_pylist()
        others = listed(odd, 3) if len(odd) <= MOST_COMPARED else f"{listed(odd[:3])} and many more"
        cause = f"it also holds {others}" if odd else f"of values such as {listed(distinct[:3].to_pylist())}"
        return (
            f"Column {name!r} looks like numbers but is read as categories, because {cause}. If it is a "
            f"measurement, write plain numbers and leave missing ones empty. If not, say so with "
            f"{option('kinds')}."
        )
    return lookalikes(distinct, name)


def lookalikes(distinct: Cells, name: str) -> str | None:
    """A remark on values that a reader would take for one, if a column of categories has any."""
    if len(distinct) > MOST_COMPARED:
        return None
    alike = defaultdict(list)
    for value in distinct.drop_null().to_pylist():
        alike[_INVISIBLE.sub("", unicodedata.normalize("NFKC", value)).strip().rstrip(".").casefold()].append(
            value
        )
    # Single letters are often classes in both cases.
    if twins := next((values for key, values in alike.items() if len(values) > 1 and len(key) > 1), None):
        return (
            f"Column {name!r} has {listed(twins)}, which differ only in letter case, spaces, a full stop or "
            "how a letter is coded, and count as different."
        )
    return None
