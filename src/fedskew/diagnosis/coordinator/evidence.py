"""The tests of the four questions, from all three rounds of sums."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.special import ndtr, ndtri

from fedskew.core.types import Array, Counts, Mask
from fedskew.diagnosis.coordinator import calibration, class_means, swaps
from fedskew.diagnosis.coordinator.aspects import AspectTests
from fedskew.diagnosis.coordinator.base_rate import BaseRates
from fedskew.diagnosis.coordinator.compare import NAMING_LEVEL, Comparison, Contrast, Test, any_of, naming
from fedskew.diagnosis.coordinator.groups import contradicting
from fedskew.diagnosis.coordinator.overlap import overlaps
from fedskew.diagnosis.coordinator.pooling import Models
from fedskew.diagnosis.coordinator.profiles import Profiles
from fedskew.diagnosis.coordinator.ridge import Sites
from fedskew.diagnosis.coordinator.training import Gain, Scoreboard
from fedskew.diagnosis.features import FeatureMap, LabelMap
from fedskew.diagnosis.result import NEGLIGIBLE, Way
from fedskew.diagnosis.rows import Layout
from fedskew.diagnosis.site.scores import Fit, PooledMeans, Scores

# Below this p-value, P(x) is not relied on to be the same.
_DOUBT = 0.005
# One flexible curve does not fit a site that gains this much from a model of its own.
_MISFIT = 0.03
_OWN_MODELS: tuple[Way, ...] = ("personalised", "alone", "groups")


@dataclass(frozen=True)
class Evidence:
    """What the coordinator has after the last round.

    `strata` are the sites' counts of the label, and `weights` how much each site counts in a score.
    """

    layout: Layout
    profiles: Profiles
    features: FeatureMap
    labels: LabelMap
    sites: Sites
    pooled: PooledMeans
    models: Models | None
    scores: Sequence[Scores]
    strata: Counts
    weights: Counts

    def contrast(self, question: str, name: str, variance: float | None = None) -> Contrast:
        """The sites' cells of one name."""
        if name.startswith("rest"):
            # What the components leave out counts as a few more components, or its effect would seem large.
            variance = self.sites.linear
        return Contrast([each.cells[question, name] for each in self.scores], variance)

    def aspects(self, question: str) -> AspectTests:
        """The columns' sums for "P(x)" or "P(x|y)"."""
        tables = np.stack([each.aspects[question] for each in self.scores], axis=1)
        return AspectTests(tables, self.features.aspects.field, self.features.aspects.aspect)

    def _test_of_means(self, question: str) -> Test:
        tests: list[Test] = [self.contrast(*key) for key in self.scores[0].cells if key[0] == question]
        if question != "P(y)" and len(self.features.aspects.field):
            tests.append(self.aspects(question))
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
        """Those tests, on all sites."""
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
        return [each.fit for each in self.scores if each.fit is not None]

    @cached_property
    def board(self) -> Scoreboard:
        """The scores of the ways to train."""
        return Scoreboard(self.fits, self.weights)

    @cached_property
    def own_gains(self) -> list[Gain]:
        """What each way with several models gains over one model with a bias for each site."""
        return [self.board.gain(way, "own-bias") for way in _OWN_MODELS]

    @cached_property
    def base_rates(self) -> Test:
        """The test of the sites' biases."""
        assert self.models is not None
        penalty = self.models.trials[0].own_bias.penalty
        return BaseRates(self.sites, penalty, self.contrast("P(y|x)", "residual"), self.shifted)

    def _by_label(self, name: str) -> tuple[Contrast, Array]:
        """A group of features by site and stratum of the label, and each stratum's pooled mean of them."""
        place = self.features.blind[name]
        means = (self.pooled.by_label[:, place] - self.pooled.mean[place]) @ self.pooled.whitening[name]
        strata = np.linspace(0, len(means) - 1, self.labels.count).round().astype(np.int64)
        return self.contrast("P(x|y)", f"{name} by label"), means[strata]

    @cached_property
    def label_effects(self) -> Array:
        """For each stratum of the label, how far its features differ between sites."""
        names = (f"{name} by label" for name in self.features.blind)
        effects = [
            class_means.label_effects(self.contrast("P(x|y)", name), self.strata.shape[1]) for name in names
        ]
        return np.asarray(np.max([np.zeros(self.strata.shape[1]), *effects], axis=0))

    @cached_property
    def trades(self) -> list[swaps.Trade]:
        """The pairs of classes that trade places."""
        if self.layout.numeric or self.models is None:
            return []
        trades = swaps.find_trades(*self._by_label("linear"), self.label_effects)
        # Where sites do not overlap, a curve that turns between them reverses the difference too.
        plausible = self._misfit | (self.overlap >= 2 * calibration.LEAST_OVERLAP)
        return [trade for trade in trades if plausible[trade.sites].any()]

    @property
    def beyond_labels(self) -> bool:
        """Whether the features differ in a way that no mixing of the classes gives."""
        rank = self.labels.count - 1
        return any(
            class_means.outside_the_classes(*self._by_label(n), rank) < 1e-3 for n in self.features.blind
        )

    @cached_property
    def reversal(self) -> Test:
        """The test for labels that run against the others' model."""
        assert self.models is not None
        sites, group = self.sites, self.models.group
        test = calibration.reversal(self.fits, sites.rows, sites.label_variance, self._misfit)
        if group.any() and np.mean(test(sites.everyone).site_p < 0.01) > 0.5:
            # A site with most of the rows turns the others' model against everyone else.
            odd = self._misfit & (group != np.bincount(group).argmax())
            test = calibration.reversal(self.fits, sites.rows, sites.label_variance, odd)
        return test

    @property
    def unexplained(self) -> Mask:
        """The sites that a model of their own serves clearly better than one curve with a bias."""
        gains = self.own_gains
        sure = -ndtri(NAMING_LEVEL / len(self.scores))
        clear = [gain.by_site > np.maximum(sure * gain.site_error, _MISFIT) for gain in gains]
        return np.asarray(
            np.any(clear, axis=0)
            | (not np.any(clear) and any(gain.clear and gain.value > _MISFIT for gain in gains))
        )

    @cached_property
    def _misfit(self) -> Mask:
        """The sites whose labels cannot be put down to one curve seen in another place."""
        gains = [gain.by_site for gain in self.own_gains]
        return np.asarray((np.max(gains, axis=0) > _MISFIT) | (not self.shifted))

    @cached_property
    def weak_slopes(self) -> Test:
        """The test for labels that follow the shared model weakly."""
        return calibration.weak_slopes(self.fits, self.sites, self.overlap)

    @cached_property
    def interactions(self) -> Test:
        """The test of residuals times features, which a model's errors also move where P(x) differs."""
        variance, everyone = self.sites.label_variance, self.sites.everyone
        allowance = np.zeros(len(everyone))
        if self.shifted:
            allowance += 0.02 + 2 * (1 - self.overlap) + 2 * self.found["P(x)"].site_effect
        if not self.layout.numeric:
            # Shares cannot pass 0 or 1, so another base rate also changes the slopes.
            allowance += 0.5 * self.base_rates(everyone).site_effect
        names = ("by feature", "by prediction", "slope")
        tests = [partial(self.contrast("P(y|x)", name, variance), allowance=allowance) for name in names]
        if self.layout.numeric and not self.shifted:
            tests.append(partial(self.contrast("P(y|x)", "noise")))
        return any_of(tests)

    @cached_property
    def conflicts(self) -> Test:
        """The test for groups with much the same features and other labels, for where P(x) differs."""
        assert self.models is not None
        gain, pools = self.board.gain("groups", "own-bias"), self.models.trials[0].groups
        if not (self.shifted and gain.clear and gain.value > NEGLIGIBLE):
            return naming([], 1)
        odd = contradicting(self.sites, self.models.group, pools, self.features.blind_width)
        return naming(np.flatnonzero(odd).tolist(), float(ndtr(-gain.value / max(gain.error, 1e-12))))

    @cached_property
    def relation(self) -> Test:
        """The test of whether the label follows the features in one way, whatever its base rate."""
        traders = [site for trade in self.trades for site in trade.sites]
        traded = naming(traders, min((trade.p_value for trade in self.trades), default=1))
        return any_of([self.interactions, self.reversal, self.weak_slopes, traded, self.conflicts])
