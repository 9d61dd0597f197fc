"""Numbers, dates and truth values in columns that were read as text."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fedskew.core.errors import FedSkewError
from fedskew.core.text import listed

_GAPS = ["na", "n/a", "n.a.", "#n/a", "nan", "null", "none", "?", "-", "--", ".", "missing", "\\n"]
_POINT = r"^[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|[Ii]nf(inity)?)$"
_COMMA = r"^[-+]?(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?$"
_GROUPED = r"^[-+]?(\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?$"
_DAYS = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d-%b-%Y"]
_DAYS += ["%d %b %Y", "%b %d, %Y"]


@dataclass(frozen=True)
class Reading:
    """A text column as the values that it spells, and what a user should know about that."""

    column: Any
    remark: str | None = None


def read_text(raw: Any, name: str) -> Reading:
    """Type a text column. Codes with leading zeros, and true text, stay text without outer spaces."""
    text = pc.utf8_trim_whitespace(raw.cast(pa.string()))
    text = _blank(text, pc.equal(text, ""))
    lower = pc.utf8_lower(text)
    gaps = pc.is_in(lower, pa.array(_GAPS))
    rest = _blank(text, gaps)
    distinct = pc.unique(rest).drop_null()
    if not len(distinct):
        return Reading(text)
    if _all(distinct, r"(?i)^(true|false)$"):
        reading = Reading(pc.equal(pc.utf8_lower(rest), "true"))
    elif (
        found := _numbers(pc.replace_substring(rest, "\N{MINUS SIGN}", "-"), name)
        or _dates(rest, distinct, name)
    ) is not None:
        reading = found
    else:
        return Reading(text, _doubt(text, distinct, name))
    count = pc.sum(gaps).as_py()
    if not count:
        return reading
    words = listed(pc.unique(text.filter(gaps)).to_pylist())
    remark = f"Column {name!r} has {words} in {count:,} of its rows, which were read as missing."
    return Reading(reading.column, " ".join(filter(None, [reading.remark, remark])))


def _blank(column: Any, mask: Any) -> Any:
    return pc.if_else(mask, pa.scalar(None, column.type), column)


def _all(distinct: Any, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(distinct, pattern)).as_py())


def _numbers(text: Any, name: str) -> Reading | None:
    distinct = pc.unique(text).drop_null()
    if pc.any(pc.match_substring_regex(distinct, r"^(0\d+|\d{19,})$")).as_py():
        return None
    if _all(distinct, r"^[-+]?\d{1,18}$"):
        return Reading(pc.utf8_ltrim(text, "+").cast(pa.int64()))
    if _all(distinct, _POINT):
        return Reading(text.cast(pa.float64()))
    comma, grouped = _all(distinct, _COMMA), _all(distinct, _GROUPED)
    if comma and grouped:
        example = distinct.filter(pc.match_substring(distinct, ","))[0].as_py()
        raise FedSkewError(
            f"Column {name!r} has numbers such as {example!r}, where the comma may mark decimals or "
            "thousands. Save them with a decimal point and no thousands separator, or ignore the column."
        )
    if comma:
        plain = pc.replace_substring(pc.replace_substring(text, ".", ""), ",", ".")
        return Reading(plain.cast(pa.float64()), f"Column {name!r} was read as numbers with decimal commas.")
    if grouped:
        plain = pc.replace_substring(text, ",", "")
        return Reading(
            plain.cast(pa.float64()), f"Column {name!r} was read as numbers with thousands commas."
        )
    return None


def _dates(text: Any, distinct: Any, name: str) -> Reading | None:
    if not _all(distinct, r"^(\d{4}[-/]\d\d?[-/]\d|[\w]{1,9}[-/. ]\w{1,9},?[-/. ]\d{4})"):
        return None
    for zone in (None, "UTC"):
        try:
            return Reading(text.cast(pa.timestamp("us", zone)))
        except pa.ArrowInvalid:
            continue
    forms = [day + time for day in _DAYS for time in ("", " %H:%M", " %H:%M:%S")]
    fits = [f for f in forms if not pc.strptime(distinct, f, "us", error_is_null=True).null_count]
    if len(fits) > 1:
        raise FedSkewError(
            f"Column {name!r} has dates such as {distinct[0].as_py()!r}, where the day or the month may come "
            "first. Save them as year-month-day, or ignore the column."
        )
    return Reading(pc.strptime(text, fits[0], "us")) if fits else None


def _doubt(text: Any, distinct: Any, name: str) -> str | None:
    """Why a column that stays text may not be meant as one."""
    numeric = pc.match_substring_regex(text, r"^\W{0,2}\d[\d.,'\s\x{a0}\x{202f}]*\W{0,2}$")
    if (pc.mean(numeric).as_py() or 0) > 0.5:
        odd = pc.unique(text.filter(pc.invert(numeric))).to_pylist()
        cause = (
            f"it also holds {listed(odd, 3)}"
            if odd
            else f"of values such as {listed(distinct[:3].to_pylist())}"
        )
        return (
            f"Column {name!r} looks like numbers but is read as categories, because {cause}. "
            "If it is a measurement, write plain numbers and leave gaps empty."
        )
    folded = pc.value_counts(pc.utf8_lower(distinct))
    twins = folded.field("values").filter(pc.greater(folded.field("counts"), 1))
    if len(twins) and len(distinct) <= 1000 and pc.max(pc.utf8_length(twins)).as_py() > 1:
        both = distinct.filter(pc.equal(pc.utf8_lower(distinct), twins[0])).to_pylist()
        return f"Column {name!r} has {listed(both)}, which differ only in letter case and count as different."
    return None
