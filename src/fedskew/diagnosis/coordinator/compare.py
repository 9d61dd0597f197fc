"""One test for everything: do the sites' means of some vectors differ?

A site's squared distance from the others, less what its noise gives, is a U-statistic (Chen and Qin 2010).
Its variance and skewness come from pairs and triples of subjects, and its tail is a scaled chi-square's.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from scipy.sparse import csr_array
from scipy.special import chdtrc, ndtr, rel_entr

from fedskew.core.arrays import Array, Mask
from fedskew.diagnosis.features import Statistic
from fedskew.diagnosis.site import Cells

# The chance that one question names an innocent client.
NAMING_LEVEL = 0.005
_PEELS = 8


@dataclass(frozen=True)
class Comparison:
    """Whether some sites differ among themselves, and how far each site is from the others of those.

    `effect` is a share of variance, and `error` its standard error. A site's effect is its squared distance
    in units of that variance, whatever its size. `headroom` is a further effect that cannot be ruled out.
    """

    p_value: float
    effect: float
    error: float
    site_p: Array
    site_effect: Array
    headroom: float = 0

    @classmethod
    def of_sites(cls, site_p: Array, site_effect: Array, among: Mask) -> "Comparison":
        """Evidence that is about single sites alone."""
        return cls(min(1, float(site_p[among].min() * among.sum())), 0, 0, site_p, site_effect)


# A test, as a function of which sites count as the norm.
Test: TypeAlias = Callable[[Mask], Comparison]


def any_of(tests: Iterable[Test]) -> Test:
    """Several tests as one, by Bonferroni's correction. The effect is the largest."""
    tests = list(tests)

    def test(among: Mask) -> Comparison:
        found = [each(among) for each in tests]
        if not found:
            return Comparison(1, 0, 0, np.ones(len(among)), np.zeros(len(among)))
        site_p = np.minimum(np.array([each.site_p for each in found]) * len(found), 1)
        effects = np.array([each.site_effect for each in found])
        clear = site_p <= np.maximum(site_p.min(axis=0), NAMING_LEVEL / len(among))
        return replace(
            max(found, key=lambda each: each.effect),
            p_value=min(1, min(each.p_value for each in found) * len(found)),
            site_p=site_p.min(axis=0),
            site_effect=(effects * clear).max(axis=0),
        )

    return test


def naming(sites: Sequence[int], p_value: float) -> Test:
    """A test whose evidence was found on all sites, and lies with these."""

    def test(among: Mask) -> Comparison:
        named = np.isin(np.arange(len(among)), sites)
        return Comparison(p_value if (named & among).any() else 1, 0, 0, 1.0 - named, named * 1e-6)

    return test


def tail(excess: Array | float, variance: Array | float, third: Array | float) -> Array:
    """The chance of so large an excess over its mean, given its second and third cumulants (Pearson III)."""
    deviation = np.sqrt(np.maximum(variance, 1e-40))
    freedom = 8 / np.clip(third / deviation**3, 0.01, np.sqrt(8)) ** 2
    chance = chdtrc(freedom, np.maximum(freedom + excess / deviation * np.sqrt(2 * freedom), 0))
    return np.where(deviation > 1e-9, chance, 1)


def overall(p_value: float, site_p: Array, among: Mask) -> float:
    """The evidence of all sites together, or that of the most extreme one."""
    return min(1, 2 * min(p_value, float(site_p[among].min() * among.sum())))


class Contrast:
    """The sites' cells for one kind of vector. Effects are shares of `variance`, by default its own.

    So much of a site's excess as its `slack` does not count, since withholding may have caused it.
    """

    def __init__(
        self, by_site: Sequence[Cells], variance: float | None = None, slack: Array | None = None
    ) -> None:
        self.cells = cells = Cells.stacked(by_site)
        self.site = np.repeat(np.arange(len(by_site)), [len(each.rows) for each in by_site])
        self.sites, rows = len(by_site), cells.rows
        self._slack = 0 if slack is None else slack[self.site] * rows / self._by_site(rows)[self.site]
        self.means = cells.sums / rows[:, None].astype(np.float32)
        # The share of a cell's pairs of rows that are of different subjects.
        self.pairs = pairs = 1 - cells.crowding / rows**2
        length = np.square(self.means).sum(axis=1)
        # The variance of each mean. A lone subject's is its distance from the pooled mean.
        centred = np.maximum(cells.own - length * cells.crowding, 0) / np.maximum(pairs, 1e-12)
        self.noise = np.where(pairs > 0, centred, cells.own) / rows**2
        self.variance = variance or max(float(cells.spread.sum() / max(rows.sum(), 1)), 1e-12)
        self._second = cells.second / rows**2
        usual = self._in_stratum(self._second) / np.maximum(self._in_stratum(pairs), 1e-12)
        triples = self._in_stratum(pairs * np.maximum(2 * pairs - 1, 0)) * usual**1.5
        skew = self._in_stratum(cells.third / rows**3) / np.maximum(triples, 1e-30)
        self._usual, self._skew = usual * pairs, np.where(triples > 0, skew.clip(0, 1), 1)

    def _in_stratum(self, values: Array) -> Array:
        return np.asarray(np.bincount(self.cells.stratum, values)[self.cells.stratum])

    def _by_site(self, values: Array) -> Array:
        return np.bincount(self.site, values, self.sites)

    def excess(self, among: Mask) -> tuple[Array, Array]:
        """For each cell, its rows times its squared distance beyond chance; and the others' share of rows."""
        stratum, rows, inside = self.cells.stratum, self.cells.rows, among[self.site]
        counted = rows * inside
        others = self._in_stratum(counted) - counted
        adder = csr_array((inside.astype(np.float32), (stratum, np.arange(len(rows)))))
        size = np.maximum(others, 1)
        rest = ((adder @ self.cells.sums)[stratum] - self.cells.sums * inside[:, None]) / size[:, None]
        noise = self.noise + (self._in_stratum(counted**2 * self.noise) - counted**2 * self.noise) / size**2
        distance = np.square(self.means - rest).sum(axis=1) - noise
        share = others / (others + rows)
        # The slack is of a distance from the pooled mean, which the cell's own rows pull towards it.
        excess = self.pairs * rows * distance - self._slack / np.maximum(share, 1e-6) ** 2
        return excess * (others > 0), share

    def __call__(self, among: Mask, allowance: Array | None = None) -> Comparison:
        """Compare the sites. A site's effect up to its `allowance` is put down to other causes."""
        if not len(self.site):
            return any_of([])(among)
        (excess, share), rows, pairs = self.excess(among), self.cells.rows, self.pairs
        inside, weight = among[self.site], pairs * rows * (share > 0) * self.variance
        beyond = excess if allowance is None else excess - allowance[self.site] * weight
        # A site with one odd pair of rows has a large variance of its own, which guards against rare values.
        second = np.maximum(self._second, self._usual) * (share > 0)
        third = 8 * self._skew * second**1.5 / np.sqrt(np.maximum(pairs, 1e-12))
        site_p = tail(self._by_site(beyond * share), self._by_site(2 * second), self._by_site(third))
        # The pooled mean uses up one site's worth of freedom in each stratum.
        total = np.maximum(self._in_stratum(rows * inside), 1)
        used = 2 * self._in_stratum(rows * inside * pairs**2) / total
        used -= np.square(self._in_stratum(rows * inside * pairs) / total)
        free = np.clip(1 - used / np.maximum(self._in_stratum(pairs * inside), 1e-12), 0, 1) * inside
        variance = float(2 * free @ self._second)
        p_value = float(tail((beyond * share**2) @ inside, variance, free @ third))
        between, whole = max(float((excess * share**2) @ inside), 0), max(float(weight @ inside), 1e-12)
        typical = self._second.sum() / max(float(pairs * rows @ self.noise), 1e-12)
        return Comparison(
            overall(p_value, site_p, among),
            min(between / whole, 1),
            float(np.sqrt(variance + 4 * between * typical)) / whole,
            site_p,
            np.maximum(self._by_site(excess), 0) / np.maximum(self._by_site(weight), 1e-12),
        )


@dataclass(frozen=True)
class Odd:
    """The sites that differ from the rest, furthest first. `widespread` if the rest do not agree either."""

    sites: list[int]
    widespread: bool


def single_out(test: Test, among: Mask) -> Odd:
    """Take out the furthest sites and compare again, since an odd site makes the others look odd too."""
    named, among, count = list[int](), among.copy(), int(among.sum())
    for step in range(_PEELS):
        found = test(among)
        effect = (found.site_effect + 1e-12) * among * (found.site_p * count <= NAMING_LEVEL)
        order = np.argsort(-effect, kind="stable")[: np.count_nonzero(effect)]
        if not len(order):
            # A site that went with the furthest may only have looked odd beside them.
            named = named[:1] + [k for k in named[1:] if found.site_p[k] * count <= NAMING_LEVEL]
            return Odd(named, not named or found.p_value <= NAMING_LEVEL)
        furthest = order[effect[order] >= 0.7 * effect.max()]
        if step == _PEELS - 1 or len(named) + len(furthest) > count / 2:
            return Odd(named + order.tolist(), True)
        named += furthest.tolist()
        among[furthest] = False
    raise AssertionError("The last step returns.")


@dataclass(frozen=True)
class Differences:
    """Sites x statistics: how far each mean is from the others, in standard deviations and as a z-score.

    Each statistic also has a p-value, and a share of variance that the site explains.
    """

    distance: Array
    z: Array
    p_value: Array
    share: Array


class StatisticTests:
    """The sites' sums of the statistics: five tables of sites x statistics, as in `Deviations.aspects`.

    A sixth has what withheld rows are likely to add to the sums.
    """

    def __init__(self, tables: Array, field: Array, kind: Array) -> None:
        self.known, self.totals, sums, self._squares, self._own, hidden = self._tables = tables
        self._sums, self._counts = sums + hidden, self.totals + hidden
        self._field, self.kind, self._counted = field, kind, kind >= Statistic.MISSING

    def only(self, places: Array) -> "StatisticTests":
        """The tests of some of the statistics."""
        return StatisticTests(self._tables[:, :, places], self._field[places], self.kind[places])

    def differences(self, among: Mask) -> Differences:
        """Compare each site with the others among these."""
        inside, rows = among[:, None], np.maximum(self.known, 1)
        known, sums = self.known * inside, self._sums * inside
        whole, others = np.maximum(known.sum(axis=0), 1), known.sum(axis=0) - known
        rest = (sums.sum(axis=0) - sums) / np.maximum(others, 1)
        apart = (self._sums / rows - rest) * (self.known > 0) * (others > 0)
        share, usual = others / (others + rows), self._own[among].sum(axis=0) / whole
        # The larger of two variances keeps a few odd rows at a small site from raising an alarm.
        variance = np.maximum(self._own / rows, usual) / rows + usual / np.maximum(others, 1)
        z = apart / np.sqrt(variance + 1e-9)
        spread = np.maximum(self._squares.sum(axis=0) / np.maximum(self.known.sum(axis=0), 1), 1e-4)
        z[:, self._counted] = (
            self._of_counts(apart, others) / np.sqrt(np.maximum(usual / spread, 1))[self._counted]
        )
        count = np.count_nonzero(known, axis=0)
        together = chdtrc(np.maximum(count - 1, 1), np.sum(z**2 * share * inside, axis=0, dtype=np.float64))
        furthest = 2 * ndtr(-np.abs(z[among]).max(axis=0).astype(np.float64)) * count
        between = np.sum(known * np.square(apart * share), axis=0) - (count - 1) * usual
        p_value = np.minimum(2 * np.minimum(together, np.where(count > 1, furthest, 1)), 1)
        return Differences(apart / np.sqrt(spread), z, p_value, np.clip(between / (whole * spread), 0, 1))

    def _of_counts(self, apart: Array, others: Array) -> Array:
        """The likelihood ratio of two shares, as a z-score. It holds for rare values too."""
        rows, apart, others = (each[:, self._counted] for each in (np.maximum(self.known, 1), apart, others))
        here = np.clip(self._counts[:, self._counted].astype(np.float64) / rows, 0, 1)
        there = np.clip(here - apart, 0, 1)
        # Half a row less, since counts are whole.
        here -= np.clip(here - there, -0.5 / rows, 0.5 / rows)
        both = np.clip((rows * here + others * there) / (rows + others), 1e-12, 1 - 1e-12)
        ratio = sum(
            n * (rel_entr(p, both) + rel_entr(1 - p, 1 - both)) for n, p in ((rows, here), (others, there))
        )
        return np.asarray(np.sign(apart) * np.sqrt(2 * np.maximum(ratio, 0)))

    def __call__(self, among: Mask) -> Comparison:
        """The evidence of the statistic that differs most."""
        found, count = self.differences(among), self.known.shape[1]
        best, clear = np.abs(found.z).argmax(axis=1)[:, None], found.p_value * count <= NAMING_LEVEL
        z, distance = (
            np.take_along_axis(each, best, 1)[:, 0].astype(np.float64) for each in (found.z, found.distance)
        )
        # As for the other tests, the effect is a share of all columns' variance together.
        shares = np.zeros(self._field.max() + 1)
        np.maximum.at(shares, self._field, found.share * clear)
        effect = float(shares.mean())
        error = 2 * np.sqrt(effect / len(shares) / max(self.known[among].sum(axis=0).max(), 1))
        p_value = min(float(found.p_value.min() * count), 1)
        return Comparison(p_value, effect, error, np.minimum(2 * ndtr(-np.abs(z)) * count, 1), distance**2)


@dataclass(frozen=True)
class ColumnTests:
    """With `given_label`, a statistic must differ both in all rows and among the rows of one label.

    Label skew moves every column that predicts the label, and a swap does so inside each label.
    """

    marginal: StatisticTests
    given_label: StatisticTests | None

    def only(self, places: Array) -> "ColumnTests":
        """The tests of some of the statistics."""
        given_label = None if self.given_label is None else self.given_label.only(places)
        return ColumnTests(self.marginal.only(places), given_label)

    def differences(self, among: Mask) -> Differences:
        """Compare each site with the others among these."""
        found = self.marginal.differences(among)
        if self.given_label is None:
            return found
        other = self.given_label.differences(among)
        z = np.sign(found.z) * np.minimum(np.abs(found.z), np.abs(other.z)) * (found.z * other.z > 0)
        return Differences(found.distance, z, np.maximum(found.p_value, other.p_value), found.share)
