"""Which columns differ, with the false discovery rate controlled (Benjamini and Hochberg 1995)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
from scipy.special import ndtri
from scipy.stats import false_discovery_control

from fedskew.core.arrays import Array, Mask, group, pieces
from fedskew.diagnosis.coordinator.compare import NAMING_LEVEL, ColumnTests
from fedskew.diagnosis.coordinator.evidence import Evidence
from fedskew.diagnosis.coordinator.profiles import Numbers
from fedskew.diagnosis.features import Field, Statistic
from fedskew.diagnosis.result import ColumnFinding, How

_MOST_CATEGORIES = 2


class OddColumn:
    """A column that differs in the statistics whose p-value is below `bar`. Those count the `values`.

    `profile` has the profiles of the numbers, and this column's place among them.
    """

    def __init__(
        self,
        field: Field,
        profile: tuple[Numbers, int],
        tests: ColumnTests,
        values: Array,
        bar: float,
        clients: Sequence[Any],
    ) -> None:
        self._field, (self._numbers, self._place), self._tests = field, profile, tests
        self._values, self._bar, self._clients = values, bar, clients
        self._hits, self._known = tests.marginal.totals, tests.marginal.known
        self._sure = -ndtri(NAMING_LEVEL / len(clients))
        self._left = np.ones(len(clients), bool)
        self._found = tests.differences(self._left)

    def findings(self) -> Iterator[ColumnFinding]:
        """A site is named for its missing values, and for the first of the other ways that fits it."""
        for statistic in self._clear(Statistic.MISSING):
            yield from self._share("gaps", statistic, self._sites_of_count(statistic))
        if self._field.categories is not None:
            yield from self._categories(self._field.categories)
            return
        yield from self._constant()
        for statistic in self._clear(Statistic.VALUE):
            sites = self._sites_of_count(statistic)
            yield from self._share("sentinel", statistic, sites, float(self._values[statistic]))
            if (self._found.z[sites, statistic] < 0).any():
                # Most sites have it, which spoils their level and spread.
                return
            self._set_aside(sites)
        yield from self._unit()
        yield from self._level_and_spread()

    def _clear(self, *statistics: Statistic) -> Array:
        return np.flatnonzero(
            np.isin(self._tests.marginal.kind, statistics) & (self._found.p_value < self._bar)
        )

    def _set_aside(self, sites: Array) -> None:
        """Compare the other sites again, since these made them look odd."""
        self._left[sites] = False
        self._found = self._tests.differences(
            self._left if self._left.any() else np.arange(len(self._left)) == 0
        )

    def _sites(self, statistic: int) -> Array:
        """The sites that are clearly off; or the clearest, if only all together differ."""
        z, distance = self._found.z[:, statistic], self._found.distance[:, statistic]
        eligible = self._left & (z != 0)
        if eligible.sum() <= 2:
            # Of two, speak of the second.
            return np.flatnonzero(eligible)[-1:]
        # An odd site pulls the mean, and not the median.
        off = distance - np.median(distance[eligible])
        clear = (
            eligible
            & (off * distance > 0)
            & (np.abs(z) * np.minimum(np.abs(off), np.abs(distance)) > self._sure * np.abs(distance))
        )
        return self._furthest_first(statistic, clear)

    def _sites_of_count(self, statistic: int) -> Array:
        """The sites with clearly more missing values or sentinels; or with fewer, if they are exceptions."""
        z = self._found.z[:, statistic] * self._left
        above, below = z > self._sure, z < -self._sure
        if len(z) == 2:
            return np.flatnonzero(z > 0)
        return self._furthest_first(
            statistic, below if not above.any() or above.sum() > 3 * below.sum() > 0 else above
        )

    def _furthest_first(self, statistic: int, clear: Mask) -> Array:
        z, distance = (
            np.abs(self._found.z[:, statistic]) * self._left,
            np.abs(self._found.distance[:, statistic]),
        )
        sites = np.flatnonzero(clear if clear.any() else (z == z.max()) & (z > 0))
        return np.asarray(sites[np.argsort(-distance[sites], kind="stable")])

    def _rest(self, sites: Array) -> Mask:
        """The sites that these are set against."""
        everyone = np.arange(len(self._left))
        rest = self._left & ~np.isin(everyone, sites)
        return np.asarray(rest if rest.any() else everyone != sites[0])

    def _finding(
        self,
        how: How,
        sites: Array,
        here: float,
        elsewhere: float,
        value: Any = None,
        *,
        is_fault: Any = False,
    ) -> ColumnFinding:
        clients, field = [self._clients[k] for k in sites], self._field
        return ColumnFinding(
            field.name, how, clients, float(here), float(elsewhere), value, field.is_date, bool(is_fault)
        )

    def _share(
        self, how: How, statistic: int, sites: Array, value: Any = None, rest: Mask | None = None
    ) -> Iterator[ColumnFinding]:
        if len(sites):
            hits, known = self._hits[:, statistic], self._known[:, statistic]
            rest = self._rest(sites) if rest is None else rest
            here, elsewhere = hits[sites[0]] / known[sites[0]], hits[rest].sum() / max(known[rest].sum(), 1)
            # Much of one site's column in a category that no other has is most likely another spelling.
            respelled = len(sites) == 1 and elsewhere == 0 and here > 0.3
            is_fault = {"sentinel": True, "gaps": here - elsewhere > 0.1}.get(how, respelled)
            yield self._finding(how, sites, here, elsewhere, value, is_fault=is_fault)

    def _categories(self, names: Array) -> Iterator[ColumnFinding]:
        """Categories that few sites have or that few lack, or else the one that differs most."""
        statistics, z = self._clear(Statistic.VALUE), self._found.z
        statistics = statistics[np.argsort(-np.abs(z[:, statistics]).max(axis=0, initial=0), kind="stable")]
        findings: list[ColumnFinding] = []
        for statistic in statistics:
            has, sure = self._hits[:, statistic] > 0, np.abs(z[:, statistic]) > self._sure
            lacks = ~has & (self._known[:, statistic] > 0)
            # Of two sites, speak of the second.
            only = lacks.any() and (has[1] if len(has) == 2 else has.sum() <= lacks.sum())
            odd = has if only else lacks & sure
            if (odd & sure).any():
                sites = np.flatnonzero(odd)[np.argsort(-np.abs(z[odd, statistic]), kind="stable")]
                findings += self._share(
                    "categories", statistic, sites, names[int(self._values[statistic])], ~odd
                )
        if len(statistics) and not findings and len(sites := self._sites(statistics[0])):
            name = names[int(self._values[statistics[0]])]
            findings += self._share("categories", statistics[0], sites, name, self._rest(sites[:1]))
        # A site that spells the categories in its own way also lacks the usual ones.
        findings = [finding for finding in findings if finding.is_fault] or findings
        yield from findings[:_MOST_CATEGORIES]

    def _constant(self) -> Iterator[ColumnFinding]:
        numbers, j = self._numbers, self._place
        (low, high), (values, counts) = numbers.ends[:, :, j].T, numbers.distribution(j)
        if len(values) < 2:
            return
        share = counts[np.minimum(np.searchsorted(values, low), len(values) - 1)] / counts.sum()
        unlikely = numbers.known[:, j] * np.log(share) < np.log(min(self._bar, 1e-3) / len(low))
        if len(sites := np.flatnonzero((low == high) & unlikely & (numbers.known[:, j] >= 5))):
            value = float(low[sites[0]]) if np.ptp(low[sites]) == 0 else None
            yield self._finding("constant", sites, 1, 0, value, is_fault=True)
            self._set_aside(sites)

    def _unit(self) -> Iterator[ColumnFinding]:
        moved = [
            k for statistic in self._clear(Statistic.LEVEL, Statistic.SPREAD) for k in self._sites(statistic)
        ]
        if len(sites := np.array(list(dict.fromkeys(moved)), np.int64)) and not self._field.is_date:
            usual = self._numbers.deciles(self._place, self._rest(sites))
            factors = np.array([self._numbers.unit_factor(self._place, k, usual) for k in sites])
            if len(scaled := sites[factors > 0]):
                yield self._finding("unit", scaled, factors[factors > 0][0], 1, is_fault=True)
                self._set_aside(scaled)

    def _level_and_spread(self) -> Iterator[ColumnFinding]:
        numbers, j = self._numbers, self._place
        means, deviations = numbers.means[:, j], np.sqrt(numbers.variances[:, j])

        def elsewhere(values: Array, sites: Array) -> float:
            weights = numbers.known[:, j] * self._rest(sites[:1])
            return float(values @ weights / max(weights.sum(), 1))

        for statistic in self._clear(Statistic.LEVEL):
            if len(sites := self._sites(statistic)):
                sites = sites[np.argsort(-np.abs(means[sites] - elsewhere(means, sites)), kind="stable")]
                here, there = means[sites[0]], elsewhere(means, sites)
                yield self._finding(
                    "level", sites, here, there, is_fault=abs(here - there) > 5 * elsewhere(deviations, sites)
                )
        for statistic in self._clear(Statistic.SPREAD) if numbers.distinct[j] > 2 else ():
            if len(sites := self._sites(statistic)):
                # A mean that moves also changes how far the values lie from the middle.
                change = np.abs(deviations[sites] - elsewhere(deviations, sites))
                if len(sites := sites[change > 0.7 * np.abs(means[sites] - elsewhere(means, sites))]):
                    yield self._finding("spread", sites, deviations[sites[0]], elsewhere(deviations, sites))


FALSE_DISCOVERIES = 0.02


@dataclass(frozen=True)
class ColumnResult:
    """A column's adjusted p-value, its share of variance, its findings, and each site's distance."""

    name: str
    p_value: float
    effect: float
    findings: Sequence[ColumnFinding]
    distances: Array


def examine_columns(
    evidence: Evidence, clients: Sequence[Any], x_differs: bool, y_differs: bool
) -> list[ColumnResult]:
    """All columns, those to mend first. None has findings unless the features are known to differ."""
    fields, statistics = evidence.layout.fields, evidence.features.aspects
    if not len(statistics.field):
        return []
    tests = ColumnTests(
        evidence.statistic_tests("P(x)"), evidence.statistic_tests("P(x|y)") if y_differs else None
    )
    found = tests.differences(evidence.sites.everyone)
    counts = np.bincount(statistics.field, minlength=len(fields))
    members = pieces(group(statistics.field), counts)
    adjusted = false_discovery_control(
        [min(found.p_value[at].min(initial=1) * max(len(at), 1), 1.0) for at in members]
    )
    # Within a column, a statistic has to pass the bar that the columns that were found have passed.
    share_found = np.mean(adjusted <= FALSE_DISCOVERIES) if x_differs else 0
    bars = FALSE_DISCOVERIES * share_found / np.maximum(counts, 1)
    numbers, results = np.cumsum(evidence.layout.is_number) - 1, []
    for j, (field, places) in enumerate(zip(fields, members, strict=True)):
        clear, findings = places[found.p_value[places] < bars[j]], []
        if len(clear):
            profile = evidence.profiles.numbers, int(numbers[j])
            column = OddColumn(field, profile, tests.only(places), statistics.value[places], bars[j], clients)
            findings = list(column.findings())
        beyond_chance = found.distance[:, clear] * (np.abs(found.z[:, clear]) > 2.5)
        distances = np.abs(beyond_chance).max(axis=1, initial=0)
        effect = float(found.share[places].max(initial=0))
        results.append(ColumnResult(field.name, float(adjusted[j]), effect, findings, distances))
    return sorted(results, key=lambda result: (min(map(urgency, result.findings), default=9), -result.effect))


def urgency(finding: ColumnFinding) -> int:
    """Faults come first, then categories that some sites lack or alone have, then the rest."""
    if finding.is_fault:
        return get_args(How).index(finding.how)
    return 7 if finding.how == "categories" and 0 in (finding.here, finding.elsewhere) else 8
