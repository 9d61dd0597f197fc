"""What counts as the same name of a column, and as the same category, at two sites."""

import math
import unicodedata
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import lru_cache

import numpy as np

from fedskew.core.arrays import Array
from fedskew.diagnosis.survey.messages import AgreedColumn, Value

_TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


def key_of(name: str) -> str:
    """What two sites' names of one column have in common."""
    return "".join(letter for letter in name.casefold() if letter not in " _-.")


def plain(value: object) -> Value:
    """A category as JSON can hold it."""
    return value if isinstance(value, str | bool | int | float) else str(value)


@lru_cache(1 << 14)
def folded(value: Value) -> str | float:
    """A category whatever its letter case and spaces, and however a number or a truth value is written."""
    if not isinstance(value, str):
        return float(value)
    text = " ".join(unicodedata.normalize("NFKC", value).casefold().replace("_", " ").rstrip(". ").split())
    with suppress(ValueError):
        # float() also reads "nan" and "inf", which are words here.
        if math.isfinite(number := float(text)):
            return number
    return _TRUTHS.get(text, text)


def as_numbers(values: Sequence[Value]) -> Array:
    """Categories as numbers, with NaN for those that spell neither a number nor a truth value."""
    return np.array([each if isinstance(each, float) else np.nan for each in map(folded, values)])


def told_apart(values: Sequence[Value]) -> list[Value]:
    """Those that differ from another only in their spelling, as the letters a and A do."""
    first = {folded(value): value for value in values}
    twice = {folded(value) for value in values if first[folded(value)] != value}
    return [value for value in values if folded(value) in twice]


def keys_of(values: Sequence[Value], strict: Sequence[Value]) -> list[Hashable]:
    """What matching categories have in common. Those that fold like a `strict` one must be spelled alike."""
    apart = set(map(folded, strict))
    return [(value,) if (key := folded(value)) in apart else key for value in values]


def shared_codes(values: Sequence[Value], column: AgreedColumn) -> Array:
    """The code of each category among those that a request names, or -1."""
    named = {code: value for code, value in enumerate(column.values) if value is not None}
    code_of = dict(zip(keys_of(list(named.values()), column.strict), named, strict=True))
    return np.array([code_of.get(key, -1) for key in keys_of(values, column.strict)], np.int64)
