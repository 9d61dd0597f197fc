"""Which of the sites' categories are the same."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress

from fedskew.diagnosis.survey.messages import Tally, Value

_TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


def _folded(value: Value) -> str | float:
    if not isinstance(value, str):
        return float(value)
    text = " ".join(unicodedata.normalize("NFKC", value).casefold().replace("_", " ").rstrip(". ").split())
    with suppress(ValueError):
        # float() also reads "nan" and "inf", which are words here.
        return _TRUTHS[text] if text in _TRUTHS else text if text.isalpha() else float(text)
    return text


def as_numbers(values: Sequence[Value]) -> list[float] | None:
    """Categories as distinct numbers, if each is a number or a truth value, however it is spelled."""
    numbers = [number for number in map(_folded, values) if isinstance(number, float)]
    return numbers if len(set(numbers)) == len(values) > 0 else None


def matched_values(tallies: Sequence[Tally], most: int) -> list[list[Value]]:
    """The `most` commonest categories in sorted order, each as its spellings with the usual one first.

    Letter case, spaces and the way to write a number or a truth value make no difference, unless one site
    has both spellings: then they are told apart, as the letters a and A are.
    """
    apart = {key for each in tallies for key, n in Counter(map(_folded, each.values)).items() if n > 1}
    groups: dict[object, Counter[Value]] = defaultdict(Counter)
    for tally in tallies:
        for value, count in zip(tally.values, tally.counts.tolist(), strict=True):
            groups[(value,) if (key := _folded(value)) in apart else key][value] += count
    common = sorted(groups.values(), key=Counter.total, reverse=True)[:most]
    spellings = [[value for value, _ in group.most_common()] for group in common]
    return sorted(spellings, key=lambda each: (isinstance(each[0], str), each[0]))
