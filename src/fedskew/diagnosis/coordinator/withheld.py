"""An allowance for the counts that sites withheld.

A site reports 0 for a value that few of its subjects have. Where a value is about that rare, equal sites then
look different. So each such 0 is given the count that is to be expected under equality, and whatever that
takes away from a test's statistic is not held against the sites.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import pdtr

from fedskew.core.arrays import Array, Counts
from fedskew.diagnosis.coordinator.maps import TESTED_CATEGORIES
from fedskew.diagnosis.coordinator.profiles import Numbers, Profiles
from fedskew.diagnosis.features import ColumnStatistics, RowLayout, Statistic, to_scores

# A column with so few values is a scale, each of whose values can be missed. Of others, only the ends can.
_SHORT_SCALE = 16


@dataclass(frozen=True)
class Hidden:
    """Sites x `values`: the rows that are likely hidden. `slack` is what that adds to a chi-square."""

    values: Array
    rows: Array
    slack: Array


@dataclass(frozen=True)
class Withheld:
    """Each site reports only what `fewest` of its subjects share, and has `dropped` rows for a rare label.

    Its Gram matrix lacks the share `cut` of the features.
    """

    fewest: Counts
    dropped: Counts
    cut: Array
    layout: RowLayout
    profiles: Profiles

    @cached_property
    def _unit(self) -> Array:
        """Each site's rows a subject."""
        return np.asarray(self.profiles.rows / self.profiles.subjects)

    def _hidden(self, values: Array, table: Array, pool: Counts) -> Hidden:
        """Estimate the counts behind a table's zeros. A site's hidden rows are its `pool`, or else few."""
        rows, unit, most = self.profiles.rows[:, None], self._unit[:, None], self.fewest[:, None] - 1
        room, hidden = np.maximum(pool[:, None], most * unit), np.zeros(table.shape)
        for _ in range(20):
            expected = rows * (table + hidden).sum(axis=0) / rows.sum()
            rate = np.minimum(expected / unit, 200)
            # The mean of a Poisson count that is known to be small, and that of its pairs.
            below = [np.nan_to_num(pdtr(most - fewer, rate)) for fewer in range(3)]
            hidden = (table == 0) * unit * rate * below[1] / below[0]
            share = np.minimum(room / np.maximum(hidden.sum(axis=1, keepdims=True), 1e-9), 1)
            hidden *= share
        pairs = (table == 0) * np.square(share * unit * rate) * below[2] / below[0]
        seen = _excess(table, table * (table - unit), rows)
        full = _excess(table + hidden, table * (table - unit) + pairs, rows)
        slack = np.sum((seen - full) * hidden.any(axis=0), axis=1)
        return Hidden(values, hidden, np.maximum(slack, 0))

    def _of_numbers(self, numbers: Numbers, column: int) -> Hidden:
        values = numbers.distribution(column)[0]
        if len(values) > _SHORT_SCALE:
            repeated = numbers.ends[:, :, column][~np.isnan(numbers.ends[:, :, column])]
            values = np.unique([repeated.min(), repeated.max()]) if len(repeated) else repeated
        table = np.array([r.counts[:, column] @ (r.means[:, column, None] == values) for r in numbers.runs])
        return self._hidden(values, table, np.zeros_like(self.fewest))

    def _of_categories(self, column: int, named: int) -> Hidden:
        tallies = self.profiles.categories[column]
        table = np.array([np.bincount(codes.astype(np.int64), rows, named + 1) for codes, rows in tallies])
        common = np.argsort(-table[:, :-1].sum(axis=0), kind="stable")[:TESTED_CATEGORIES]
        hidden, pool = self._hidden(common, table[:, common], table[:, -1]), table[:, -1:]
        # The unnamed rows are a value too, which the hidden rows have made larger.
        more = _excess(pool, pool * (pool - self._unit[:, None]), self.profiles.rows[:, None])[:, 0]
        return replace(hidden, slack=np.maximum(hidden.slack + more * hidden.rows.any(), 0))

    @cached_property
    def _fields(self) -> list[tuple[Hidden, Hidden]]:
        """For each field, its hidden values; and its hidden missing and known rows."""
        numbers, categories, found = self.profiles.numbers, self.profiles.categories, []
        is_number = self.layout.is_number
        places = np.where(is_number, np.cumsum(is_number), np.cumsum(~is_number)) - 1
        for field, j in zip(self.layout.fields, places.tolist(), strict=True):
            if field.categories is None:
                values, known = self._of_numbers(numbers, j), numbers.known[:, j]
            else:
                values = self._of_categories(j, field.named)
                known = np.array([rows.sum() for _, rows in categories[j]])
            missing = np.column_stack([self.profiles.rows - known, known])
            found.append((values, self._hidden(np.array([1, 0]), missing, np.zeros_like(known))))
        return found

    @cached_property
    def label_slack(self) -> Array:
        """What withholding adds to each site's chi-square of the label's strata."""
        label = self.profiles.label
        if isinstance(label, Numbers):
            # A run of labels falls to one side of a range's edge as a whole: each of eight ranges gains the
            # variance of two roundings.
            rounding = 8 * 8 * np.square(self.fewest * self._unit) / 6 / self.profiles.rows
            return np.asarray(self._of_numbers(label, 0).slack + rounding * (self.fewest > 1))
        if label is None:
            return np.zeros(len(self.fewest))
        return self._hidden(np.arange(label.shape[1]), label, self.dropped).slack

    @cached_property
    def _feature_slack(self) -> Array:
        fields = zip(self.layout.fields, self._fields, strict=True)
        slacks = [values.slack + missing.slack for field, (values, missing) in fields if field.modelled]
        return np.asarray(np.sum([np.zeros_like(self.fewest), *slacks], axis=0))

    @property
    def thins_classes(self) -> bool:
        """Whether so many rows of rare classes may be missing that what is left has a skew of its own."""
        return self.layout.classes is not None and bool(self.label_slack.sum() > np.sqrt(len(self.fewest)))

    def overfit(self, freedom: float) -> float:
        """The share of the noise that a model of so much freedom fits only where the matrices are whole."""
        whole = self.cut <= (self.cut.min() + self.cut.max()) / 2
        return float(freedom * np.ptp(self.cut) / self.profiles.subjects[whole].sum())

    def slack(self, question: str, name: str) -> Array:
        """What withholding can add to each site's statistic in one of `Deviations.cells`."""
        classes = self.layout.classes is not None
        slack = np.zeros(len(self.fewest))
        if question in ("P(x)", "P(x|y)") and not name.startswith("rest"):
            slack += self._feature_slack
        # A number's first cell is its level, which coarse values keep.
        if (question == "P(x)" and classes) or (question == "P(y)" and (classes or name != "0")):
            slack += self.label_slack
        return slack

    def statistic_sums(self, statistics: ColumnStatistics, means: Array) -> Array:
        """Sites x statistics: what the hidden rows would add to the sums, in place of rows at the `means`."""
        return np.column_stack(
            [
                hidden.rows @ values - hidden.rows.sum(axis=1) * mean
                for (hidden, values), mean in zip(self._by_statistic(statistics), means.T, strict=True)
            ]
        )

    def _by_statistic(self, statistics: ColumnStatistics) -> Iterator[tuple[Hidden, Array]]:
        """For each statistic, what is hidden of its field, and what the statistic makes of those values."""
        for j, (field, kind) in enumerate(zip(statistics.field, statistics.aspect, strict=True)):
            values, missing = self._fields[field]
            if kind == Statistic.MISSING:
                yield missing, missing.values
            elif kind == Statistic.VALUE:
                yield values, values.values == statistics.value[j]
            else:
                knots = statistics.knots[:, [j % statistics.knots.shape[1]]]
                scores = to_scores(values.values[:, None], knots)[:, 0]
                yield values, scores if kind == Statistic.LEVEL else np.abs(scores)


def _excess(counts: Array, pairs: Array, rows: Array) -> Array:
    """Each cell's term of Pearson's chi-square, from its `pairs` of rows of different subjects."""
    expected = rows * counts.sum(axis=0) / rows.sum()
    return np.asarray((pairs - 2 * expected * counts + expected**2) / np.maximum(expected, 1e-9))
