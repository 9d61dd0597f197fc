"""How a column differs, and where."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.special import ndtri

from fedskew.core.types import Array, Mask
from fedskew.diagnosis.coordinator.aspects import ColumnTests
from fedskew.diagnosis.coordinator.compare import NAMING_LEVEL
from fedskew.diagnosis.coordinator.profiles import Numbers, quantiles
from fedskew.diagnosis.features import Aspect
from fedskew.diagnosis.findings import ColumnFinding, How
from fedskew.diagnosis.rows import Field

# Values so many times larger or smaller suggest another unit: if they lie apart from the rest, and always.
_UNIT_IF_APART, _UNIT = 1.8, 5
_DECILES = (0.1, 0.5, 0.9)
_MOST_CATEGORIES = 2


class OddColumn:
    """A column that differs in the aspects whose p-value is below `bar`. `values` are those that they count.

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
        """A site is named for its gaps, and for the first of the other ways that fits it."""
        for aspect in self._clear(Aspect.GAP):
            yield from self._share("gaps", aspect, self._sites(aspect, above=True))
        if self._field.categories is not None:
            yield from self._categories(self._field.categories)
            return
        yield from self._constant()
        for aspect in self._clear(Aspect.VALUE):
            sites = self._sites(aspect, above=True)
            yield from self._share("sentinel", aspect, sites, float(self._values[aspect]))
            self._set_aside(sites)
        yield from self._scale()

    def _clear(self, *aspects: Aspect) -> Array:
        return np.flatnonzero(
            np.isin(self._tests.marginal.aspect, aspects) & (self._found.p_value < self._bar)
        )

    def _set_aside(self, sites: Array) -> None:
        """Compare the other sites again, since these made them look odd."""
        self._left[sites] = False
        self._found = self._tests.differences(
            self._left if self._left.any() else np.arange(len(self._left)) == 0
        )

    def _sites(self, aspect: int, above: bool = False) -> Array:
        """The sites that are clearly off, furthest first; or the clearest, if only all together differ."""
        z, distance = self._found.z[:, aspect], self._found.distance[:, aspect]
        eligible = self._left & ((z > 0) if above else (z != 0))
        if eligible.sum() == 2 and not above:
            # Of two, speak of the second.
            return np.flatnonzero(eligible)[1:]
        clear = eligible & (np.abs(z) > self._sure)
        if clear.any() and not above:
            # An odd site pulls the mean, and not the median.
            off = distance - np.median(distance[eligible])
            clear &= (off * distance > 0) & (np.abs(z * off) > self._sure * np.abs(distance))
        if not clear.any():
            clear = eligible & (np.abs(z) == np.abs(z[eligible]).max(initial=0))
        return np.asarray(np.flatnonzero(clear)[np.argsort(-np.abs(distance[clear]), kind="stable")])

    def _rest(self, sites: Array) -> Mask:
        """The sites that these are set against."""
        everyone = np.arange(len(self._left))
        rest = self._left & ~np.isin(everyone, sites)
        return np.asarray(rest if rest.any() else everyone != sites[0])

    def _finding(
        self, how: How, sites: Array, here: float, elsewhere: float, value: Any = None
    ) -> ColumnFinding:
        clients, field = [self._clients[k] for k in sites], self._field
        return ColumnFinding(field.name, how, clients, float(here), float(elsewhere), value, field.is_date)

    def _share(
        self, how: How, aspect: int, sites: Array, value: Any = None, rest: Mask | None = None
    ) -> Iterator[ColumnFinding]:
        if len(sites):
            hits, known = self._hits[:, aspect], self._known[:, aspect]
            rest = self._rest(sites) if rest is None else rest
            elsewhere = hits[rest].sum() / max(known[rest].sum(), 1)
            yield self._finding(how, sites, hits[sites[0]] / known[sites[0]], elsewhere, value)

    def _categories(self, names: Array) -> Iterator[ColumnFinding]:
        """Categories that few sites have or that few lack, or else the one that differs most."""
        aspects, z = self._clear(Aspect.VALUE), self._found.z
        aspects = aspects[np.argsort(-np.abs(z[:, aspects]).max(axis=0, initial=0), kind="stable")]
        findings: list[ColumnFinding] = []
        for aspect in aspects:
            has, sure = self._hits[:, aspect] > 0, np.abs(z[:, aspect]) > self._sure
            lacks = ~has & (self._known[:, aspect] > 0)
            # Of two sites, speak of the second.
            only = lacks.any() and (has[1] if len(has) == 2 else has.sum() <= lacks.sum())
            odd = has if only else lacks & sure
            if (odd & sure).any():
                sites = np.flatnonzero(odd)[np.argsort(-np.abs(z[odd, aspect]), kind="stable")]
                findings += self._share("categories", aspect, sites, names[int(self._values[aspect])], ~odd)
        if len(aspects) and not findings:
            findings += self._share(
                "categories", aspects[0], self._sites(aspects[0]), names[int(self._values[aspects[0]])]
            )
        yield from findings[:_MOST_CATEGORIES]

    def _constant(self) -> Iterator[ColumnFinding]:
        numbers, j = self._numbers, self._place
        (low, high), (values, counts) = numbers.ends[:, :, j].T, numbers.distribution(j)
        if len(values) < 2:
            return
        share = counts[np.minimum(np.searchsorted(values, low), len(values) - 1)] / counts.sum()
        unlikely = numbers.known[:, j] * np.log(share) < np.log(min(self._bar, 1e-3) / len(low))
        if len(sites := np.flatnonzero((low == high) & unlikely & (numbers.known[:, j] >= 5))):
            yield self._finding(
                "constant", sites, 1, 0, float(low[sites[0]]) if np.ptp(low[sites]) == 0 else None
            )
            self._set_aside(sites)

    def _scale(self) -> Iterator[ColumnFinding]:
        """Another unit; and among the other sites, another level or spread."""
        numbers, j = self._numbers, self._place
        means, deviations = numbers.means[:, j], np.sqrt(numbers.variances[:, j])
        if len(sites := self._moved()) and not self._field.is_date:
            usual = quantiles(*numbers.distribution(j, self._rest(sites)), _DECILES)
            factors = np.array([_unit_factor(_deciles(numbers, j, k), usual) for k in sites])
            if len(scaled := sites[factors > 0]):
                yield self._finding("unit", scaled, factors[factors > 0][0], 1)
                self._set_aside(scaled)
        if not len(sites := self._moved()) or not (weights := numbers.known[:, j] * self._rest(sites)).any():
            return
        mean, deviation = np.average(means, weights=weights), np.average(deviations, weights=weights)
        # A mean that moves also changes how far the values lie from the middle.
        wider = np.abs(deviations - deviation) > np.abs(means - mean)
        wider &= bool(len(self._clear(Aspect.SPREAD)))
        if len(some := sites[~wider[sites]]):
            yield self._finding("level", some, means[some[0]], mean)
        if len(some := sites[wider[sites]]):
            yield self._finding("spread", some, deviations[some[0]], deviation)

    def _moved(self) -> Array:
        named = [k for aspect in self._clear(Aspect.LEVEL, Aspect.SPREAD) for k in self._sites(aspect)]
        return np.array(list(dict.fromkeys(named)), np.int64)


def _deciles(numbers: Numbers, column: int, site: int) -> Array:
    means, counts = numbers.runs[site].means[:, column], numbers.runs[site].counts[:, column]
    return quantiles(means[counts > 0], counts[counts > 0], _DECILES)


def _unit_factor(here: Array, usual: Array) -> float:
    """The factor that turns the usual deciles into a site's, if there is one and it is large; or else 0."""
    if np.ptp(usual) == 0 or np.ptp(here) == 0:
        return 0
    factor = float(np.linalg.norm(here) / np.linalg.norm(usual))
    apart = here[0] > usual[2] or here[2] < usual[0]
    fits = np.abs(here / factor - usual).max() < 0.25 * np.ptp(usual)
    return factor if fits and max(factor, 1 / factor) >= (_UNIT_IF_APART if apart else _UNIT) else 0
