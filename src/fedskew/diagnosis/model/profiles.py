"""Round 1: how each column is distributed at each site."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from fedskew.core.arrays import Array, Mask
from fedskew.diagnosis.model.rows import RowLayout, SiteRows

RUNS = 32
_DECILES = (0.1, 0.5, 0.9)
# Values so many times larger or smaller suggest another unit: if they lie apart from the rest, and always.
_UNIT_IF_APART, _UNIT = 1.8, 5
# Two distributions have one shape if their deciles agree to within this share of their range.
_SAME_SHAPE = 0.25


@dataclass(frozen=True)
class Runs:
    """Columns of numbers, each sorted and cut into runs. The arrays have a column for each.

    Attributes
    ----------
    means, counts
        Those of each run. A run can be empty, and no count is negative.
    variance, distinct
        The whole column's variance, and its number of distinct values.
    ends, end_counts
        The lowest and the highest value, or NaN where a single row has it; and the rows that have them.
    """

    means: Array
    counts: Array
    variance: Array
    distinct: Array
    ends: Array
    end_counts: Array

    @classmethod
    def of_rows(cls, numbers: Array, most: int = RUNS) -> "Runs":
        """Up to `most` runs of equal length, from rows x columns with NaN for missing values."""
        ordered, columns = np.sort(numbers, axis=0), np.arange(numbers.shape[1])
        known = (ordered == ordered).sum(axis=0)
        count = min(most, len(numbers))
        cuts = np.arange(count + 1)[:, None] * known // count
        # Sums are taken about the median, or those of time stamps would lose their last digits.
        centre = np.nan_to_num(ordered[np.maximum(known - 1, 0) // 2, columns])
        offsets = np.nan_to_num(ordered - centre)
        totals = np.vstack([np.zeros(len(columns)), np.cumsum(offsets, axis=0)])[cuts, columns]
        counts = np.diff(cuts, axis=0)
        first = ordered[np.minimum(cuts[:-1], len(numbers) - 1), columns]
        tied = first == ordered[cuts[1:] - 1, columns]
        means = np.where(tied, first, np.diff(totals, axis=0) / np.maximum(counts, 1) + centre)
        rows = np.maximum(known, 1)
        variance = np.square(offsets).sum(axis=0) / rows - np.square(totals[-1] / rows)
        ends = np.stack([ordered[0], ordered[known - 1, columns]])
        end_counts = (ordered == ends[:, None]).sum(axis=1)
        ends[end_counts < 2] = np.nan
        distinct = (ordered[1:] > ordered[:-1]).sum(axis=0) + (known > 0)
        return cls(
            np.nan_to_num(means).astype(numbers.dtype),
            counts.astype(np.int16),
            variance.clip(0),
            distinct,
            ends,
            end_counts,
        )

    @classmethod
    def of_values(cls, values: Array, counts: Array, exact: Mask | None = None) -> "Runs":
        """One column, with a run for each of its sorted values. Those that are not `exact` are of a range."""
        used = counts > 0
        if not used.any():
            return cls.of_rows(np.full((1, 1), np.nan))
        exact = used[used] if exact is None else exact[used]
        values, counts = values[used], counts[used]
        variance = np.average(np.square(values - np.average(values, weights=counts)), weights=counts)
        distinct = np.array([len(values) if exact.all() else max(len(values), RUNS)])
        ends = np.where(exact, values, np.nan)[[0, -1], None]
        return cls(values[:, None], counts[:, None], variance[None], distinct, ends, counts[[0, -1], None])

    @classmethod
    def side_by_side(cls, parts: Sequence["Runs"]) -> "Runs":
        """The columns of several."""
        parts = parts or [cls.of_rows(np.empty((1, 0)))]
        longest = max(len(part.means) for part in parts)

        def joined(name: str) -> Array:
            arrays = [getattr(part, name) for part in parts]
            if name in ("means", "counts"):
                arrays = [np.pad(each, [(0, longest - len(each)), (0, 0)]) for each in arrays]
            return np.hstack(arrays)

        return cls(*(joined(field.name) for field in fields(cls)))


@dataclass(frozen=True)
class Profile:
    """A site in round 1. Its counts add up to `rows`, less the missing values.

    Attributes
    ----------
    numbers, categories
        The fields that are numbers; and for each of the others, the codes that it has and their counts.
    label
        The count of each class or finding; the runs of a number; or for "time", a column of runs for the
        censored rows' times and one for the events'.
    noise
        The variance of the noise in each count.
    budget
        For the whole survey: the sum over its statistics of (bound / deviation of the noise)².
    """

    rows: float
    numbers: Runs
    categories: Sequence[tuple[Array, Array]]
    label: Runs | Array | None
    noise: float = 0.0
    budget: float = np.inf


def profile(site: SiteRows, layout: RowLayout) -> Profile:
    """The profile of rows that are pooled anyway. Each of a label's values is a run."""
    label: Runs | Array | None = None
    if site.y is not None:
        match layout.label:
            case "classes":
                label = np.bincount(site.y, minlength=len(layout.classes))
            case "findings":
                label = site.y.sum(axis=0)
            case "time":
                label = Runs.of_rows(np.where(site.y[:, :1] == [0, 1], site.y[:, 1:], np.nan), len(site))
            case _:
                label = Runs.of_rows(site.y[:, None], len(site))
    codes = site.values.T[~layout.is_number]
    categories = [np.unique(each[each == each].astype(np.int64), return_counts=True) for each in codes]
    return Profile(
        len(site),
        Runs.of_rows(site.values[:, layout.is_number], int(np.clip(len(site) // 4, RUNS // 4, RUNS))),
        categories,
        label,
    )


def quantiles(values: Array, counts: Array, shares: Array | Sequence[float]) -> Array:
    """Quantiles of what `Numbers.distribution` gives. Tied rows have the middle of their ranks."""
    if not len(values):
        return np.zeros(len(shares))
    return np.asarray(np.interp(shares, (np.cumsum(counts) - counts / 2) / counts.sum(), values))


@dataclass(frozen=True)
class Numbers:
    """Columns of numbers as the sites described them. Most arrays are sites x columns."""

    runs: Sequence[Runs]

    @cached_property
    def known(self) -> Array:
        """The rows whose value is not missing."""
        return np.array([runs.counts.sum(axis=0, dtype=np.float64) for runs in self.runs])

    def site_means(self, values: Iterable[Array]) -> Array:
        """The sites' means, given a value for each of their runs."""
        sums = [(each * runs.counts).sum(axis=0) for each, runs in zip(values, self.runs, strict=True)]
        return np.asarray(np.array(sums) / np.where(self.known > 0, self.known, 1))

    def pooled(self, by_site: Array) -> Array:
        """The mean over all rows, given the sites' means."""
        return np.asarray((by_site * self.known).sum(axis=0) / np.maximum(self.known.sum(axis=0), 1))

    @cached_property
    def means(self) -> Array:
        """The sites' means."""
        return self.site_means(runs.means for runs in self.runs)

    @cached_property
    def variances(self) -> Array:
        """The sites' variances."""
        return np.array([runs.variance for runs in self.runs])

    @cached_property
    def deviation(self) -> Array:
        """Each column's standard deviation over all rows."""
        return np.sqrt(self.pooled(self.variances + np.square(self.means - self.pooled(self.means))))

    @cached_property
    def ends(self) -> Array:
        """Sites x 2 x columns: the lowest and the highest value, where several rows have it."""
        return np.array([runs.ends for runs in self.runs])

    @cached_property
    def end_counts(self) -> Array:
        """The rows that have the `ends`."""
        return np.array([runs.end_counts for runs in self.runs])

    @cached_property
    def distinct(self) -> Array:
        """For each column, the most distinct values that a site has."""
        return np.asarray(np.max([runs.distinct for runs in self.runs], axis=0))

    @cached_property
    def _stacked(self) -> tuple[Array, Array, Array]:
        site = np.repeat(np.arange(len(self.runs)), [len(runs.means) for runs in self.runs])
        return np.vstack([r.means for r in self.runs]), np.vstack([r.counts for r in self.runs]), site

    def distribution(self, column: int, sites: Mask | None = None) -> tuple[Array, Array]:
        """A column's distinct run means at some sites, or at all; and the rows that each stands for."""
        means, counts, site = self._stacked
        kept = (counts[:, column] > 0) & (True if sites is None else sites[site])
        values, codes = np.unique(means[kept, column], return_inverse=True)
        return values, np.bincount(codes, counts[kept, column], len(values))

    def beyond(self, column: int, low: float, high: float) -> Array:
        """Each site's rows in runs that lie outside a range."""
        means, counts, site = self._stacked
        return np.bincount(site, counts[:, column] * (means[:, column] != means[:, column].clip(low, high)))

    def count_of(self, column: int, value: float) -> Array:
        """Each site's rows that have a value, if it is their lowest or highest."""
        return np.asarray((self.end_counts[:, :, column] * (self.ends[:, :, column] == value)).max(axis=1))

    @cached_property
    def deciles(self) -> Array:
        """Sites x 3 x columns: the run that holds the first, the fifth and the ninth decile."""

        def of_site(runs: Runs) -> Array:
            passed = np.cumsum(runs.counts, axis=0)
            places = [np.argmax(passed >= share * passed[-1], axis=0) for share in _DECILES]
            return np.take_along_axis(runs.means, np.array(places), 0)

        return np.array([of_site(runs) for runs in self.runs])

    def _usual(self, column: int) -> tuple[Array, Array, Mask]:
        """The sites' deciles, those of a site of middle scale, and the sites that have the values to tell."""
        here = self.deciles[:, :, column]
        telling = (self.known[:, column] >= RUNS / 2) & (np.ptp(here, axis=1) > 0)
        sites = np.flatnonzero(telling)
        # Of two, the first sets the unit.
        if len(sites) > 2:
            sites = sites[np.argsort(np.linalg.norm(here[sites], axis=1))][len(sites) // 2 :]
        return here, here[sites[0]] if len(sites) else np.arange(3), telling

    def unit_factors(self, column: int) -> Array:
        """For each site, the factor that turns the usual values into its own, if that is large; or else 0."""
        here, usual, telling = self._usual(column)
        factor = np.where(telling, np.linalg.norm(here, axis=1) / np.linalg.norm(usual), 1)
        apart = (here[:, 0] > usual[2]) | (here[:, 2] < usual[0])
        fits = np.abs(here / factor[:, None] - usual).max(axis=1) < _SAME_SHAPE * np.ptp(usual)
        large = np.maximum(factor, 1 / factor) >= np.where(apart, _UNIT_IF_APART, _UNIT)
        return np.asarray(factor * (fits & large))

    def on_another_scale(self, column: int) -> Mask:
        """The sites that have another unit, or lie apart with another spread, where most sites agree."""
        here, usual, telling = self._usual(column)
        apart = telling & ((here[:, 0] > usual[2]) | (here[:, 2] < usual[0]))
        spread = np.ptp(here, axis=1) / np.ptp(usual)
        found = (self.unit_factors(column) > 0) | (apart & ((spread >= _UNIT) | (spread <= 1 / _UNIT)))
        # Where more lie apart, they are stretches of the column.
        return np.asarray(found & (apart.sum() <= telling.sum() / 2))


@dataclass(frozen=True)
class Profiles:
    """All sites' profiles."""

    sites: Sequence[Profile]
    layout: RowLayout

    @cached_property
    def rows(self) -> Array:
        """Each site's rows."""
        return np.array([max(site.rows, 1) for site in self.sites], np.float64)

    @cached_property
    def noise(self) -> Array:
        """The variance of the noise in each site's counts."""
        return np.array([site.noise for site in self.sites])

    @cached_property
    def numbers(self) -> Numbers:
        """The fields that are numbers."""
        return Numbers([site.numbers for site in self.sites])

    @cached_property
    def label_numbers(self) -> Numbers:
        """A numeric label, or the times."""
        return Numbers([site.label for site in self.sites if isinstance(site.label, Runs)])

    @cached_property
    def label_counts(self) -> Array:
        """Sites x classes, or x findings. For "time", the censored rows and the events."""
        if self.layout.label == "time":
            return self.label_numbers.known
        return np.array([site.label for site in self.sites], np.float64)

    def tallies(self, field: int) -> tuple[Array, Array, Array]:
        """A field of categories, as a site, a code and a count for each category that a site has."""
        place = int(np.count_nonzero(~self.layout.is_number[:field]))
        parts = [site.categories[place] for site in self.sites]
        site = np.repeat(np.arange(len(parts)), [len(codes) for codes, _ in parts])
        codes, counts = (np.concatenate(each) for each in zip(*parts, strict=True))
        return site, codes.astype(np.int64), counts

    @cached_property
    def known(self) -> Array:
        """Sites x fields: the rows whose value is not missing."""
        known = np.zeros((len(self.sites), len(self.layout.fields)))
        known[:, self.layout.is_number] = self.numbers.known
        known[:, ~self.layout.is_number] = [[c.sum() for _, c in site.categories] for site in self.sites]
        return known
