"""Which columns differ, how and where, with the false discovery rate held (Benjamini and Hochberg 1995)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
from scipy.special import ndtri
from scipy.stats import false_discovery_control

from fedskew.core.arrays import Array, Mask, group, lumping, pieces
from fedskew.diagnosis.model.compare import Contrast
from fedskew.diagnosis.model.evidence import Evidence
from fedskew.diagnosis.model.faults import constant_sites
from fedskew.diagnosis.model.moments import TINY
from fedskew.diagnosis.model.plan import Aspect
from fedskew.diagnosis.result import ALPHA, ColumnFinding, How

FALSE_DISCOVERIES = 0.02
# A difference is taken for a fault of record keeping from so many more missing values, from such a share in a
# category that no other site has, and from a mean that is so many deviations away.
_MORE_MISSING, _OWN_CATEGORY, _FAR_MEAN = 0.1, 0.3, 5
# A column's findings name so many categories, or other columns.
_MOST_NAMED = 2


@dataclass(frozen=True)
class Differences:
    """Sites x values: how far each mean is from the others', and that as a z-score.

    Each value also has a p-value, and a share of its variance that the sites explain.
    """

    distance: Array
    z: Array
    p_value: Array
    share: Array

    def sites(self, value: int, among: Mask) -> Array:
        """The sites that are clearly off, furthest first; or the clearest, if only all together differ."""
        z, distance = self.z[:, value] * among, self.distance[:, value]
        if among.sum() <= 2:
            # Of two, speak of the second.
            return np.flatnonzero(among)[-1:]
        # An odd site pulls the mean, and not the median.
        off = distance - np.median(distance[among])
        beyond = np.abs(z) * np.minimum(np.abs(off), np.abs(distance)) / (np.abs(distance) + TINY)
        clear = (off * distance > 0) & (beyond > -ndtri(ALPHA / 2 / len(z)))
        sites = np.flatnonzero(clear) if clear.any() else np.argsort(-beyond, kind="stable")[:1]
        return np.asarray(sites[np.argsort(-np.abs(distance[sites]), kind="stable")])


def differences(
    evidence: Evidence, name: str, places: Array | None, among: Mask, given_label: bool
) -> Differences:
    """With `given_label`, a value must differ both in all rows and among the rows of one label.

    A label mix moves every column that predicts the label, and a swap does so inside each label.
    """

    def compared(*allowed_for: str) -> list[Array]:
        values, basis = evidence.given(name, *allowed_for)
        parts = values.in_parts() if places is None else [values.only(places)]
        contrasts = (Contrast(part, basis, among) for part in parts)
        found = [(each.distance, each.z, each.value_p, each.value_share) for each in contrasts]
        return [np.hstack(each) for each in zip(*found, strict=True)]

    distance, z, p_value, share = compared()
    if given_label:
        _, other, other_p, _ = compared("label")
        z = np.sign(z) * np.minimum(np.abs(z), np.abs(other)) * (z * other > 0)
        p_value = np.maximum(p_value, other_p)
    return Differences(distance, z, p_value, share)


class OddColumn:
    """A column whose statistics, at these `places`, differ if their p-value is below the `bar`."""

    def __init__(
        self, evidence: Evidence, places: Array, bar: float, given_label: bool, clients: Sequence[Any]
    ) -> None:
        self._evidence, self._places, self._bar, self._clients = evidence, places, bar, clients
        self._given_label, self._profiles = given_label, evidence.profiles
        self._place = int(evidence.plan.column[places[0]])
        self._field = self._profiles.layout.fields[self._place]
        self._number = int(np.count_nonzero(self._profiles.layout.is_number[: self._place]))
        self._aspect, self._values = evidence.plan.aspect[places], evidence.plan.value[places]
        self._known, self._left = self._profiles.known[:, self._place], evidence.everyone
        self._set_aside(np.zeros(0, np.int64))

    def findings(self) -> Iterator[ColumnFinding]:
        """A site is named for its missing values, and for the first of the other ways that fits it."""
        rows, numbers, j = self._profiles.rows, self._profiles.numbers, self._number
        for statistic in self._clear(Aspect.MISSING):
            yield self._share("gaps", self._sites(statistic), (rows - self._known).clip(0), rows)
        if self._field.categories is not None:
            yield from self._categories(self._field.categories)
            return
        if len(sites := np.flatnonzero(constant_sites(numbers, j))):
            values = numbers.ends[sites, 0, j]
            yield self._finding(
                "constant", sites, 1, 0, float(values[0]) if np.ptp(values) == 0 else None, True
            )
            self._set_aside(sites)
        for statistic in self._clear(Aspect.VALUE):
            sites, value = self._sites(statistic), float(self._values[statistic])
            yield (finding := self._share("sentinel", sites, numbers.count_of(j, value), self._known, value))
            if finding.here < finding.elsewhere:
                # Most sites have it, which spoils their level and spread.
                return
            self._set_aside(sites)
        factors = numbers.unit_factors(j) * self._left
        if factors.any() and len(self._clear(Aspect.LEVEL, Aspect.SPREAD)) and not self._field.is_date:
            sites = np.flatnonzero(factors)
            yield self._finding("unit", sites, factors[sites[0]], 1, None, True)
            self._set_aside(sites)
        yield from self._level_and_spread()

    def _clear(self, *aspects: Aspect) -> Array:
        return np.flatnonzero(
            np.isin(self._aspect, aspects) & (self._found.p_value < self._bar) & (self._left.sum() > 1)
        )

    def _set_aside(self, sites: Array) -> None:
        """Compare the other sites again, since these made them look odd."""
        self._left[sites] = False
        if self._left.sum() > 1:
            self._found = differences(self._evidence, "columns", self._places, self._left, self._given_label)

    def _sites(self, statistic: int) -> Array:
        seen = self._left & ((self._known > 0) | (self._aspect[statistic] == Aspect.MISSING))
        return self._found.sites(statistic, seen if seen.any() else self._left)

    def _elsewhere(self, totals: Array, rows: Array, sites: Array) -> float:
        rest = self._left & ~np.isin(np.arange(len(rows)), sites)
        rest = rest if rest.any() else np.arange(len(rows)) != sites[0]
        return float(totals[rest].sum() / max(rows[rest].sum(), 1))

    def _finding(
        self, how: How, sites: Array, here: float, elsewhere: float, value: Any = None, is_fault: Any = False
    ) -> ColumnFinding:
        clients, field = [self._clients[k] for k in sites], self._field
        return ColumnFinding(
            field.name, how, clients, float(here), float(elsewhere), value, field.is_date, bool(is_fault)
        )

    def _share(self, how: How, sites: Array, counts: Array, rows: Array, value: Any = None) -> ColumnFinding:
        shares = counts / np.maximum(rows, 1)
        if len(rows) == 2 and how != "categories":
            sites = np.array([shares.argmax()])
        # Those that are off in the other direction are another matter.
        above = shares[sites] > np.median(shares)
        sites = sites[above == above[0]]
        here, elsewhere = shares[sites[0]], self._elsewhere(counts, rows, sites)
        if how == "categories" and here and elsewhere:
            elsewhere = self._elsewhere(counts, rows, sites[:1])
        respelled = len(sites) == 1 and elsewhere == 0 and here > _OWN_CATEGORY
        is_fault = {"sentinel": True, "gaps": abs(here - elsewhere) > _MORE_MISSING}.get(how, respelled)
        return self._finding(how, sites, here, elsewhere, value, is_fault)

    def _categories(self, names: Array) -> Iterator[ColumnFinding]:
        """Categories that some sites alone have or lack, or else the one that differs most."""
        statistics, (site, codes, counts) = self._clear(Aspect.VALUE), self._profiles.tallies(self._place)
        statistics = statistics[
            np.argsort(-np.abs(self._found.z[:, statistics]).max(axis=0, initial=0), kind="stable")
        ]
        wanted, findings = self._values[statistics].astype(np.int64), []
        table = np.zeros((len(self._known), len(wanted) + 1))
        np.add.at(table, (site, lumping(wanted, len(names) + 1)[codes]), counts)
        for statistic, code, tally in zip(statistics, wanted, table.T, strict=False):
            name = names[code] if code < len(names) else "(other)"
            findings.append(self._share("categories", self._sites(statistic), tally, self._known, name))
        # A site that spells the categories in its own way also lacks the usual ones.
        faults = [each for each in findings if each.is_fault]
        absences = [each for each in findings if 0 in (each.here, each.elsewhere)]
        yield from (faults or absences)[:_MOST_NAMED] or findings[:1]

    def _level_and_spread(self) -> Iterator[ColumnFinding]:
        numbers, j, known = self._profiles.numbers, self._number, self._known
        means, deviations = numbers.means[:, j], np.sqrt(numbers.variances[:, j])
        for statistic in self._clear(Aspect.LEVEL):
            sites = self._sites(statistic)
            mean, deviation = (
                self._elsewhere(each * known, known, sites[:1]) for each in (means, deviations)
            )
            yield self._finding(
                "level",
                sites,
                means[sites[0]],
                mean,
                None,
                abs(means[sites[0]] - mean) > _FAR_MEAN * deviation,
            )
        for statistic in self._clear(Aspect.SPREAD) if numbers.distinct[j] > 2 else ():
            sites = self._sites(statistic)
            mean, deviation = (
                self._elsewhere(each * known, known, sites[:1]) for each in (means, deviations)
            )
            # A mean that moves also changes how far the values lie from the middle.
            if len(
                sites := sites[
                    np.abs(deviations[sites] - deviation) > np.abs(means[sites] - mean) / np.sqrt(2)
                ]
            ):
                yield self._finding("spread", sites, deviations[sites[0]], deviation)


@dataclass
class ColumnResult:
    """A column's adjusted p-value, its share of variance, its findings, and each site's distance."""

    name: str
    p_value: float
    effect: float
    findings: list[ColumnFinding]
    distances: Array


def examine_columns(
    evidence: Evidence, clients: Sequence[Any], x_differs: bool, y_differs: bool
) -> dict[int, ColumnResult]:
    """The columns by their fields' places. None has findings unless the features are known to differ."""
    fields, column = evidence.profiles.layout.fields, evidence.plan.column
    counts = np.bincount(column, minlength=len(fields))
    members = {j: places for j, places in enumerate(pieces(group(column), counts)) if fields[j].block is None}
    if not members or not len(column):
        return {}
    found = differences(evidence, "columns", None, evidence.everyone, y_differs)
    adjusted = false_discovery_control(
        [min(found.p_value[at].min(initial=1) * max(len(at), 1), 1.0) for at in members.values()]
    )
    # Within a column, a statistic has to pass the bar that the columns that were found have passed.
    bar, results = FALSE_DISCOVERIES * np.mean(adjusted <= FALSE_DISCOVERIES) * x_differs, {}
    for (j, places), p_value in zip(members.items(), adjusted.tolist(), strict=True):
        clear, findings = places[found.p_value[places] * len(places) < bar], []
        if len(clear):
            findings = list(OddColumn(evidence, places, bar / len(places), y_differs, clients).findings())
        beyond_chance = found.distance[:, clear] * (np.abs(found.z[:, clear]) > -ndtri(ALPHA))
        effect = float(found.share[places].max(initial=0))
        results[j] = ColumnResult(
            fields[j].name, p_value, effect, findings, np.abs(beyond_chance).max(axis=1, initial=0)
        )
    if x_differs and "pairs" in evidence.values:
        _add_correlations(evidence, results, clients, y_differs)
    return results


def _add_correlations(
    evidence: Evidence, results: dict[int, ColumnResult], clients: Sequence[Any], y_differs: bool
) -> None:
    """Name both columns of a pair that goes together in another way at some sites."""
    plan, among = evidence.plan, evidence.everyone
    found = differences(evidence, "pairs", None, among, y_differs)
    for pair in np.argsort(found.p_value, kind="stable")[
        : np.count_nonzero(found.p_value * len(plan.pairs) <= ALPHA)
    ]:
        both = [results[int(j)] for j in plan.column[plan.modelled[plan.pairs[pair]]]]
        # A fault in one column changes all its correlations.
        if any(finding.is_fault for each in both for finding in each.findings):
            continue
        sites, correlations = found.sites(pair, among), evidence.site_correlations[:, pair]
        rest = np.arange(len(among)) != sites[0]
        here, elsewhere = float(correlations[sites[0]]), float(np.median(correlations[rest]))
        for one, other in (both, both[::-1]):
            one.effect = max(one.effect, float(found.share[pair]))
            one.p_value = min(one.p_value, float(found.p_value[pair]) * len(plan.pairs))
            if sum(finding.how == "correlation" for finding in one.findings) < _MOST_NAMED:
                one.findings.append(
                    ColumnFinding(
                        one.name, "correlation", [clients[k] for k in sites], here, elsewhere, other.name
                    )
                )


def add_slopes(
    evidence: Evidence, results: dict[int, ColumnResult], clients: Sequence[Any], among: Mask
) -> None:
    """Name the columns that go with the label in another way at some of the sites `among`."""
    plan, model, fields = evidence.plan, evidence.model, evidence.profiles.layout.fields
    count = model.to_columns.shape[1]
    if among.sum() < 2 or not count == len(plan.modelled) == plan.to_linear.shape[1]:
        return
    found = Contrast(*evidence.given("slopes", "features", "label"), among, evidence.model_error)
    slopes = Differences(found.distance, found.z, found.value_p, found.value_share)
    for value in np.argsort(found.value_p, kind="stable")[
        : np.count_nonzero(found.value_p * len(found.value_p) <= ALPHA)
    ]:
        statistic = plan.modelled[value % count]
        field, result = fields[plan.column[statistic]], results.get(int(plan.column[statistic]))
        if (
            result is None
            or plan.aspect[statistic] == Aspect.MISSING
            or any(each.how == "slope" for each in result.findings)
        ):
            continue
        sites, name = slopes.sites(value, among), None
        if field.categories is not None:
            name = field.categories[code] if (code := int(plan.value[statistic])) < field.named else "(other)"
        here, elsewhere = _slopes(evidence, value % count, sites, among)
        result.findings.append(
            ColumnFinding(field.name, "slope", [clients[k] for k in sites], here, elsewhere, name)
        )


def _slopes(evidence: Evidence, feature: int, sites: Array, among: Mask) -> tuple[float, float]:
    """A linear feature's slope at the first of these sites and at the others, in the unit of the bias."""
    plan, moments = evidence.plan, evidence.moments
    if evidence.biases is None:
        return np.nan, np.nan
    everyone, statistic, linear = np.arange(len(among)), plan.modelled[feature], plan.linear
    rest = among & ~np.isin(everyone, sites)
    found, step = [], 1.0
    if plan.aspect[statistic] == Aspect.VALUE:
        step = 1 / plan.scale[statistic]
    elif evidence.profiles.numbers.distinct[statistic] <= 2:
        ends = np.zeros((2, plan.fields))
        ends[:, plan.column[statistic]] = plan.knots[[0, -1], statistic]
        step = np.ptp(plan.statistics(ends)[:, statistic])
    for some in (everyone == sites[0], rest if rest.any() else everyone != sites[0]):
        pool = moments.pool(some * 1.0, 0)
        # Where noise hides how much the feature varies, it hides the slope too.
        if pool.gram[feature + 1, feature + 1] ** 2 < 4 * plan.width * (some @ moments.gram_noise):
            return np.nan, np.nan
        coefficients = np.linalg.solve(
            pool.gram[linear, linear] + np.eye(linear.stop - 1), pool.cross[linear, 0]
        )
        # Log odds are a linear model's slopes over its error (Efron 1975), and log hazards nearly so.
        error = max(pool.squares - coefficients @ pool.cross[linear, 0], pool.squares / 20, TINY) / pool.size
        found.append(
            float(
                coefficients[feature] * step * (plan.label_scale[1] if plan.label == "number" else 1 / error)
            )
        )
    return found[0], found[1]


def urgency(finding: ColumnFinding) -> int:
    """Faults come first, then slopes, then categories that some sites lack or alone have, then the rest."""
    ways = get_args(How)
    if finding.is_fault or finding.how == "slope":
        return ways.index(finding.how)
    return len(ways) + (finding.how != "categories" or 0 not in (finding.here, finding.elsewhere))
