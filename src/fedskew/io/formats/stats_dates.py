"""Dates in Stata, SPSS and SAS: numbers since a first day, which only their display format tells apart.

pyreadstat knows only some widths of each format, drops parts of a second, and wraps durations at 24 hours.
"""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fedskew.core.arrays import Cells


@dataclass(frozen=True)
class _Clock:
    """The display formats of numbers that count from `start`, and grow by `tick` in one NumPy `unit`."""

    formats: str
    start: str
    unit: str
    tick: float


_SAS_DAYS = (
    "DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|(WEEK|WORD)DAT[EX]|MONYY|YYMON|JULIAN|"
    "(JUL|WEEK)?DAY|(DOW|MON)NAME|MONTH|QTRR?|YEAR|(YY)?WEEK[UVW]|(E|B|IS)8601DA|NLDATE[A-Z]*"
)
_SAS_MOMENTS = "DATETIME|(DATE|MDY)AMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|(E|B|IS)8601(D[TNXZ]|LX)|NLDATM[A-Z]*"
_CLOCKS = {
    "Stata": (
        _Clock("%-?tc.*", "1960", "us", 1e-3),
        _Clock("%-?t?d.*", "1960", "D", 1),
        _Clock("%-?tm.*", "1960", "M", 1),
        _Clock("%-?tq.*", "1960", "M", 1 / 3),
        _Clock("%-?th.*", "1960", "M", 1 / 6),
    ),
    "SPSS": (
        _Clock("DATETIME|YMDHMS", "1582-10-14", "us", 1e-6),
        _Clock("[AEJS]?DATE|MOYR|QYR|WKYR", "1582-10-14", "D", 86_400),
    ),
    "SAS": (_Clock(_SAS_MOMENTS, "1960", "us", 1e-6), _Clock(_SAS_DAYS, "1960", "D", 1)),
}
# They matter because 31 December 9999 often marks an open end.
_DAYS_THAT_SAS_LACKS = ("4000-02-29", "8000-02-29")


def as_dates(numbers: Cells, package: str, shown_as: str) -> Cells | None:
    """A column's dates or timestamps, if its display format says so and all lie in the years 1 to 9999."""
    # Only Stata tells formats apart by their case.
    shown_as = shown_as if package == "Stata" else shown_as.upper()
    clock = next((c for c in _CLOCKS[package] if re.fullmatch(f"(?:{c.formats})[0-9.]*", shown_as)), None)
    if clock is None:
        return None
    has_time = clock.unit == "us"
    ticks = np.asarray(numbers, float) / clock.tick
    ticks = (np.round(ticks) if has_time else np.floor(ticks)).clip(-(2.0**62), 2.0**62)
    moments = np.datetime64(clock.start) + ticks.astype(f"timedelta64[{clock.unit}]")
    for day in _DAYS_THAT_SAS_LACKS if package == "SAS" else ():
        moments[moments >= np.datetime64(day)] += np.timedelta64(1, "D")
    if ((moments < np.datetime64("0001")) | (moments >= np.datetime64("10000"))).any():
        return None
    return pa.array(moments if has_time else moments.astype("datetime64[D]"))
