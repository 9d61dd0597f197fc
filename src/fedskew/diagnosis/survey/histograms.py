"""Round 1: a site's size and a histogram of each column, as the site sends them and as they are read."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedskew.core.arrays import Array
from fedskew.diagnosis.model.release import ROUND_SHARES, Statistic, Terms
from fedskew.diagnosis.survey.messages import BLOCKS, Census, Description
from fedskew.diagnosis.survey.view import SiteColumn, View

# A count is clearly more than noise from so many of its deviations on.
CLEAR = 3


def bins_of(column: Description) -> int:
    """One for each value, one for each range of the rest, and one for missing values."""
    return len(column.values) + len(column.cuts) + 2


def statistic_of(column: Description) -> str:
    """The name of a feature's statistic."""
    return f"column {column.name}"


def first_statistics(census: Census) -> list[Statistic]:
    """The sums of round 1. Each column and component has one share, so all counts have the same noise."""
    wanted: list[tuple[str, str, tuple[int, ...], float, int]] = []
    wanted.append(("size", "the number of rows or subjects", (1,), 1.0, 1))
    named = [("label", census.label), *((statistic_of(each), each) for each in census.columns)]
    if census.label and census.time:
        shape = bins_of(census.label), bins_of(census.time)
        wanted.append(("times", "the count of each label in each range of time", shape, 1.0, 1))
    for name, column in named:
        if column is None or (column.kind in (*BLOCKS, "findings") and column.is_blank):
            continue
        if column.kind in BLOCKS:
            # Scaled to its range, a component and its square are mostly well below 1.
            meaning, width = (
                "the sums of its components and of their squares, scaled to their ranges",
                column.width,
            )
            wanted.append((name, meaning, (2, width), math.sqrt(width / 2), width))
        elif column.kind == "findings":
            width = len(column.values)
            wanted.append((name, "the count of each finding", (width,), math.sqrt(width), width))
        else:
            meaning = "the count of each of its values, of each range of the rest, and of missing values"
            wanted.append((name, meaning, (bins_of(column),), 1.0, 1))
    whole = sum(weight for *_, weight in wanted) / ROUND_SHARES[0]
    return [
        Statistic(name, meaning, shape, bound, weight / whole)
        for name, meaning, shape, bound, weight in wanted
    ]


class FirstTerms(Mapping[str, Terms]):
    """What each row adds to the sums of round 1. Each is made when it is needed, to spare memory."""

    def __init__(self, census: Census, view: View) -> None:
        self._census, self._view = census, view
        pairs = zip(census.columns, view.columns, strict=True)
        self._columns = {statistic_of(described): (described, column) for described, column in pairs}
        if census.label and view.label:
            self._columns["label"] = census.label, view.label

    def __iter__(self) -> Iterator[str]:
        return (each.name for each in first_statistics(self._census))

    def __len__(self) -> int:
        return len(first_statistics(self._census))

    def __getitem__(self, name: str) -> Terms:
        census, view = self._census, self._view
        if name == "size":
            return Terms(np.ones((view.rows, 1)), None, view.subject)
        if name == "times" and census.time and view.time:
            return Terms(_terms(*self._columns["label"]), _terms(census.time, view.time), view.subject)
        return Terms(_terms(*self._columns[name]), None, view.subject)


def _terms(described: Description, column: SiteColumn) -> Array:
    values, named = column.values, len(described.values)
    if described.kind in BLOCKS:
        middle, length = _scale(described)
        scaled = np.nan_to_num((values - middle) / np.where(length > 0, length, np.inf)).clip(-1, 1)
        return np.hstack([scaled, np.square(scaled)])
    if described.kind == "findings":
        return values[:, [column.names.index(name) for name in described.values]]
    missing = np.isnan(values)
    if described.kind == "category":
        code_of = {name: code for code, name in enumerate(described.values)}
        by_code = np.array([*(code_of.get(name, named) for name in column.names), named])
        bins = by_code[np.where(missing, -1, values).astype(np.int64)]
    else:
        exact = np.append(described.values, np.nan)
        place = np.searchsorted(exact[:-1], values)
        bins = np.where(
            exact[place] == values, place, named + np.searchsorted(described.cuts, values, "right")
        )
    return np.asarray(
        np.where(missing, -1, bins)[:, None] == np.append(np.arange(bins_of(described) - 1), -1)
    )


def _scale(column: Description) -> tuple[Array, Array]:
    return np.add(column.low, column.high) / 2, np.subtract(column.high, column.low)


def nearest_counts(noised: Array, total: float) -> Array:
    """The nearest counts that add up to `total`, none of them negative (Duchi et al. 2008).

    Merely cutting off the negative ones would fill the empty bins.
    """
    ordered = np.sort(noised.astype(np.float64))[::-1]
    level = np.max((np.cumsum(ordered) - total) / np.arange(1, len(ordered) + 1))
    return np.asarray(np.maximum(noised - level, 0))


@dataclass(frozen=True)
class Histogram:
    """A column of one site, as the coordinator has it: the `noised` sums of so many `rows` or subjects."""

    column: Description
    noised: Array
    rows: float
    deviation: float
    min_rows: int

    @cached_property
    def counts(self) -> Array:
        """Those of the values and of the ranges. Missing values count only where they are clearly there."""
        if self.column.kind == "findings":
            return np.append(self.noised.clip(0, self.rows), 0)
        if self.noised[-1] < CLEAR * self.deviation:
            return nearest_counts(self.noised[:-1], self.rows)
        return nearest_counts(self.noised, self.rows)[:-1]

    @property
    def moments(self) -> tuple[Array, Array]:
        """The mean and the standard deviation of each component."""
        middle, length = _scale(self.column)
        mean, square = (self.noised / self.rows).clip(-1, 1)
        # Noise can hide the variance. A range that the site has named holds at least this one.
        least = self.deviation / self.rows
        return middle + mean * length, np.sqrt(np.maximum(square - mean**2, min(least, 1 / 12))) * length


def middles(column: Description) -> Array:
    """Where the ranges of a number lie. The two outermost are as far out as their neighbours are wide."""
    cuts = np.asarray(column.cuts, np.float64)
    if len(cuts) < 2:
        return np.repeat(cuts, 2)
    return np.concatenate([[2 * cuts[0] - cuts[1]], (cuts[1:] + cuts[:-1]) / 2, [2 * cuts[-1] - cuts[-2]]])
