"""Columns whose values could name people."""

import re

import numpy as np

from fedskew.data.infer import ID_NAME
from fedskew.diagnosis.repeats import looks_like_row_ids
from fedskew.diagnosis.survey.view import SiteColumn

_PERSONAL = re.compile(
    rf"{ID_NAME.pattern}|(?i:(patient|subject|person|user|customer|case)([_ .-]?(id|no|nr|num|number|code))?"
    r"|(.*[_ .-])?(mrn|ssn|e-?mail|(tele)?phone)|(first|last|full|sur|patient|user)?[_ .-]?name)"
)
_SERIAL = re.compile(r"\d{3}")
# A scale or a list of wards seldom has more values than the first. A table may be sorted by a column that
# has fewer than the second, such as a grade.
_MANY, _SEVERAL = 24, 8
# Whole numbers that are so many steps apart would hardly repeat by chance.
_FAR_APART = 10


def looks_like_codes(column: SiteColumn) -> bool:
    """Whether a column's name says that it holds ids, or its values look like serial numbers."""
    distinct, rows = np.unique(column.values[~np.isnan(column.values)], return_counts=True)
    if len(distinct) <= 2:
        return False
    if _PERSONAL.fullmatch(column.name.strip()):
        return True
    if len(distinct) < _SEVERAL:
        return False
    if column.kind == "category":
        return sum(bool(_SERIAL.search(str(name))) for name in column.names) > len(column.names) / 2
    steps = np.diff(distinct).clip(max=2**62).astype(np.int64)
    return bool(np.median(rows) > 1 and np.median(steps) >= _FAR_APART * np.gcd.reduce(steps))


def could_name_people(column: SiteColumn, by_subject: bool) -> bool:
    """Whether a column's values must stay at the site.

    An id with several rows would pass for a common value. Where subjects are counted it cannot.
    """
    if column.kind not in ("category", "number"):
        return False
    known = column.values[~np.isnan(column.values)]
    if (known % 1).any():
        return False
    distinct, rows = np.unique(known, return_counts=True)
    if looks_like_row_ids(column.name, known) or (
        len(distinct) > 2 and _PERSONAL.fullmatch(column.name.strip())
    ):
        return True
    if by_subject:
        return False
    in_blocks = (
        len(distinct) >= _SEVERAL and np.count_nonzero(np.diff(known)) < len(distinct) < len(known) / 2
    )
    many = len(distinct) > _MANY and (column.kind == "category" or rows.min() == rows.max() > 1)
    return bool(in_blocks or many or looks_like_codes(column))
