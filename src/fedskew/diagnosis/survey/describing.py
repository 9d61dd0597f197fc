"""How a site describes its columns without a codebook: by common names and coarse cut points, but no ids."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedskew.core.arrays import Array, Mask
from fedskew.data.infer import ID_NAME
from fedskew.diagnosis.repeats import looks_like_row_ids
from fedskew.diagnosis.sample import MOST_CLASSES
from fedskew.diagnosis.survey import noise
from fedskew.diagnosis.survey.messages import BLOCKS, Census, Description
from fedskew.diagnosis.survey.view import SiteColumn, View

# The noise in a histogram grows with its bins, and more would hardly sharpen the pooled quantiles.
MOST_BINS = 24
# A cut point is rounded to a power of two, of which at least so many fit between the quartiles.
_STEPS = 8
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


@dataclass(frozen=True)
class Describer:
    """`secret` is the site's key and the hash of its data, from which its noise follows."""

    view: View
    min_rows: int
    secret: str

    def census(self, ids: Collection[str]) -> Census:
        """The site's columns. Of the `ids` it gives only the names."""
        view = self.view
        columns = [Description(c.name, c.kind) if c.name in ids else self._of(c) for c in view.columns]
        label, time = (self._of(each) if each else None for each in (view.label, view.time))
        return Census(columns, label, time, list(ids))

    def _of(self, column: SiteColumn) -> Description:
        name, kind, values = column.name, column.kind, column.values
        if kind in BLOCKS:
            ranges = [self._range(each, f"{name} {j}") for j, each in enumerate(values.T.astype(np.float64))]
            low, high = np.transpose(ranges).tolist() if self.view.subjects >= 3 * self._fewest else ([], [])
            return Description(name, kind, form=column.form, width=values.shape[1], low=low, high=high)
        if kind in ("category", "findings"):
            rows = np.nonzero(values if kind == "findings" else ~np.isnan(values))
            codes = rows[1] if kind == "findings" else values[rows].astype(np.int64)
            named = self._common(self._holders(rows[0], codes, len(column.names)), name)
            return Description(name, kind, [column.names[code] for code in np.flatnonzero(named).tolist()])
        known = np.flatnonzero(~np.isnan(values))
        distinct, codes = np.unique(values[known], return_inverse=True)
        holders = self._holders(known, codes, len(distinct))
        exact = self._common(holders, name)
        if len(distinct) > MOST_BINS:
            exact &= holders * MOST_BINS >= holders.sum()
        cuts = self._cuts(values, known[~exact[codes]], name)
        if (distinct % 1 == 0).all():
            # Cut between whole numbers, the middle of a range is that of the numbers in it.
            cuts = np.floor(cuts) + 0.5
        return Description(name, kind, distinct[exact].tolist(), np.unique(cuts).tolist())

    @property
    def _fewest(self) -> int:
        """What one subject alone has is never named."""
        return max(self.min_rows, 2)

    @cached_property
    def _weights(self) -> Array:
        """Each row's share of its subject."""
        subject = self.view.subject
        return np.ones(self.view.rows) if subject is None else 1 / np.bincount(subject)[subject]

    def _holders(self, rows: Array, codes: Array, count: int) -> Array:
        """The subjects that have each code, given pairs of a row and a code."""
        if self.view.subject is not None:
            codes = np.unique(self.view.subject[rows].astype(np.int64) * count + codes) % max(count, 1)
        return np.bincount(codes, minlength=count)

    def _jitter(self, name: str, count: int) -> Array:
        return noise.count_deviation(self.min_rows) * noise.normal(self.secret, name, (count,))

    def _common(self, holders: Array, name: str) -> Mask:
        """Which values may be named. The noise keeps one subject from deciding that."""
        noised = holders + self._jitter(f"names of {name}", len(holders))
        noised[holders < self._fewest] = 0
        noised[np.argsort(-noised, kind="stable")[MOST_CLASSES:]] = 0
        return np.asarray(noised >= self._fewest + noise.count_deviation(self.min_rows))

    def _cuts(self, values: Array, rows: Array, name: str) -> Array:
        """Quantiles of some rows at noised ranks, rounded. At least `min_rows` subjects lie beyond each."""
        order = rows[np.argsort(values[rows], kind="stable")]
        ordered, ranks = values[order], np.cumsum(self._weights[order])
        total, fewest = self._weights[order].sum(), self._fewest
        if total < 3 * fewest:
            return np.empty(0)
        bins = int(np.clip(total // (2 * fewest), 3, MOST_BINS))
        wanted = np.arange(1, bins) * total / bins + self._jitter(f"cuts of {name}", bins - 1)
        cuts = ordered[np.searchsorted(ranks, np.sort(wanted).clip(fewest + 0.5, total - fewest - 0.5))]
        spread = np.ptp(np.quantile(cuts, [0.25, 0.75])) or np.ptp(cuts) or abs(cuts[0])
        step = 2 ** np.floor(np.log2(spread / _STEPS)) if spread else 0
        return np.round(cuts / step) * step if step else cuts

    def _range(self, values: Array, name: str) -> Array:
        cuts = self._cuts(values, np.flatnonzero(~np.isnan(values)), name)
        return cuts[[0, -1]] if len(cuts) else np.zeros(2)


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
