"""Dates in Stata, SPSS and SAS: numbers since a first day, which only their display format tells apart.

pyreadstat knows only some widths of each format, drops parts of a second, and wraps durations at 24 hours.
"""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedskew.core.arrays import Cells

_DAY = 86_400


@dataclass(frozen=True)
class _Clock:
    """The display formats of numbers that count steps of so many `seconds` from the start of `first_day`."""

    formats: str
    first_day: str
    seconds: float
    has_time: bool


_SAS_DAYS = (
    "DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|(WEEK|WORD)DAT[EX]|MONYY|YYMON|JULIAN|"
    "(E|B|IS)8601DA|NLDATE[A-Z]*"
)
_SAS_MOMENTS = "DATETIME|DATEAMPM|MDYAMPM|DTDATE|DTMONYY|(E|B|IS)8601D[TNZ]|NLDATM[A-Z]*"
_CLOCKS = {
    "Stata": (_Clock("%-?t?d.*", "1960-01-01", _DAY, False), _Clock("%-?tc.*", "1960-01-01", 0.001, True)),
    "SPSS": (
        _Clock("[AEJS]?DATE|MOYR|QYR|WKYR", "1582-10-14", 1, False),
        _Clock("DATETIME|YMDHMS", "1582-10-14", 1, True),
    ),
    "SAS": (_Clock(_SAS_DAYS, "1960-01-01", _DAY, False), _Clock(_SAS_MOMENTS, "1960-01-01", 1, True)),
}


def as_dates(numbers: Cells, package: str, shown_as: str) -> Cells | None:
    """The dates or timestamps of a column, if its display format says that it holds some."""
    clock = next((c for c in _CLOCKS[package] if re.fullmatch(f"(?:{c.formats})[0-9.]*", shown_as)), None)
    if clock is None:
        return None
    days_before_1970 = -int(np.datetime64(clock.first_day).astype(np.int64))
    steps = pc.subtract(numbers.cast(pa.float64()), days_before_1970 * _DAY / clock.seconds)
    if clock.has_time:
        return pc.round(pc.multiply(steps, clock.seconds * 1e6)).cast(pa.int64()).cast(pa.timestamp("us"))
    return pc.floor(pc.divide(steps, _DAY / clock.seconds)).cast(pa.int32()).cast(pa.date32())
