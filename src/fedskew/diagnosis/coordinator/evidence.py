"""All three rounds of sums, and the tests of P(y), P(x) and P(x|y)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedskew.core.arrays import Array, Counts
from fedskew.diagnosis.coordinator.compare import Comparison, Contrast, StatisticTests, Test, any_of, tail
from fedskew.diagnosis.coordinator.models import Models, Sites, overlaps
from fedskew.diagnosis.coordinator.profiles import Profiles
from fedskew.diagnosis.coordinator.training import Scoreboard
from fedskew.diagnosis.coordinator.withheld import Withheld
from fedskew.diagnosis.features import FeatureMap, LabelMap, RowLayout
from fedskew.diagnosis.site import Deviations, Fit, PooledMeans


def _effects_by_label(by_label: Contrast, count: int) -> Array:
    """For each label, how far its features differ between sites, or 0 where that may be chance."""
    (excess, share), cells = by_label.excess(np.ones(by_label.sites, bool)), by_label.cells
    between, rows, second = (
        np.bincount(cells.stratum, each, count)
        for each in (excess * share**2, cells.rows, cells.second / cells.rows**2)
    )
    return np.asarray(between * (between > 4 * np.sqrt(2 * second)) / np.maximum(rows, 1) / by_label.variance)


def _outside_the_classes(by_label: Contrast, pooled: Array, rank: int) -> float:
    """The p-value of cell means that leave the space that the classes span.

    Other label shares, swaps and label noise only mix the classes, so all means stay in one space, whose
    `rank` is C - 1. It is fitted to the cells, since a swap collapses the `pooled` means of its two classes.
    """
    cells, noise = by_label.cells, by_label.noise * by_label.cells.rows
    means, root = by_label.means + pooled[cells.stratum], np.sqrt(cells.rows)[:, None]
    scaled = (means - cells.rows @ means / cells.rows.sum()) * root
    width, several = means.shape[1], cells.crowding < cells.rows**2
    if not several.any() or min(len(means) - 1, width) <= rank:
        return 1
    left = np.linalg.eigvalsh(scaled.T.astype(np.float64) @ scaled)[: width - rank].sum()
    each = np.where(several, noise, cells.own / cells.rows)
    excess = left - each.sum() * (1 - (rank + 1) / len(means))
    variance = 2 * np.sum(cells.second[several] / (cells.rows**2 - cells.crowding)[several]) / several.mean()
    return float(tail(excess, variance, 2 * variance**2 / max(each.sum(), 1e-12)))


# Below this p-value, P(x) is not relied on to be the same.
_DOUBT = 0.005


@dataclass(frozen=True)
class Evidence:
    """What the coordinator has after the last round.

    `strata` are the sites' counts of the label, and `weights` how much each site counts in a score.
    """

    layout: RowLayout
    profiles: Profiles
    features: FeatureMap
    labels: LabelMap
    sites: Sites
    pooled: PooledMeans
    models: Models | None
    deviations: Sequence[Deviations]
    strata: Counts
    weights: Counts
    withheld: Withheld | None = None

    def contrast(self, question: str, name: str, variance: float | None = None) -> Contrast:
        """The sites' cells of one name."""
        if name.startswith("rest"):
            # What the components leave out counts as a few more components, or its effect would seem large.
            variance = self.sites.linear
        slack = self.withheld.slack(question, name) if self.withheld else None
        return Contrast([each.cells[question, name] for each in self.deviations], variance, slack)

    def statistic_tests(self, question: str) -> StatisticTests:
        """The columns' sums for "P(x)" or "P(x|y)"."""
        tables = np.stack([each.aspects[question] for each in self.deviations], axis=1)
        statistics, (known, totals) = self.features.aspects, tables[:2]
        hidden = np.zeros_like(known)
        if self.withheld:
            hidden = self.withheld.statistic_sums(statistics, totals / np.maximum(known, 1))
        return StatisticTests(
            np.concatenate([tables, [hidden]], dtype=tables.dtype), statistics.field, statistics.aspect
        )

    def _test_of_means(self, question: str) -> Test:
        tests: list[Test] = [self.contrast(*key) for key in self.deviations[0].cells if key[0] == question]
        if question != "P(y)" and len(self.features.aspects.field):
            tests.append(self.statistic_tests(question))
        return any_of(tests)

    @cached_property
    def tests(self) -> dict[str, Test]:
        """The tests of means that the data allows: all but that of P(y|x)."""
        labelled, has_features = self.layout.labelled, self.layout.has_features
        possible = {"P(y)": labelled, "P(x)": has_features, "P(x|y)": labelled and has_features}
        return {question: self._test_of_means(question) for question in possible if possible[question]}

    @cached_property
    def within_labels(self) -> Test:
        """P(x|y) label by label, which holds even where other sites' labels spoil the pooled means."""
        return any_of(self.contrast("P(x|y)", f"{name} by label") for name in self.features.blind)

    @cached_property
    def found(self) -> dict[str, Comparison]:
        """`tests`, on all sites."""
        return {question: test(self.sites.everyone) for question, test in self.tests.items()}

    @property
    def shifted(self) -> bool:
        """Whether P(x) may differ, so that a model's errors may differ too."""
        return self.found["P(x)"].p_value <= _DOUBT

    @cached_property
    def overlap(self) -> Array:
        """Each site's overlap with the others."""
        return overlaps(self.sites, self.features.blind_width)

    @cached_property
    def fits(self) -> list[Fit]:
        """How the models fared at each site."""
        return [each.fit for each in self.deviations if each.fit is not None]

    @cached_property
    def board(self) -> Scoreboard:
        """The scores of the ways to train."""
        return Scoreboard(self.fits, self.weights)

    def by_label(self, name: str) -> tuple[Contrast, Array]:
        """A group of features by site and stratum of the label, and each stratum's pooled mean of them."""
        place = self.features.blind[name]
        means = (self.pooled.by_label[:, place] - self.pooled.mean[place]) @ self.pooled.whitening[name]
        strata = np.linspace(0, len(means) - 1, self.labels.count).round().astype(np.int64)
        return self.contrast("P(x|y)", f"{name} by label"), means[strata]

    @cached_property
    def label_effects(self) -> Array:
        """For each stratum of the label, how far its features differ between sites."""
        names = (f"{name} by label" for name in self.features.blind)
        effects = [_effects_by_label(self.contrast("P(x|y)", name), self.strata.shape[1]) for name in names]
        return np.asarray(np.max([np.zeros(self.strata.shape[1]), *effects], axis=0))

    @property
    def label_share(self) -> float:
        """The share of the linear features' variance that the label explains."""
        return 1 - self.contrast("P(x|y)", "linear").variance / self.contrast("P(x)", "linear").variance

    @property
    def beyond_labels(self) -> bool:
        """Whether the features differ in a way that no mixing of the classes gives."""
        rank = self.labels.count - 1
        return any(_outside_the_classes(*self.by_label(n), rank) < 1e-3 for n in self.features.blind)
