"""The tests of P(y|x)."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.special import chdtrc, ndtr, ndtri

from fedskew.core.arrays import Array, Mask
from fedskew.diagnosis.coordinator import calibration, swaps
from fedskew.diagnosis.coordinator.compare import (
    NAMING_LEVEL,
    Comparison,
    Contrast,
    Test,
    any_of,
    naming,
    overall,
)
from fedskew.diagnosis.coordinator.evidence import Evidence
from fedskew.diagnosis.coordinator.groups import contradicting
from fedskew.diagnosis.coordinator.pooling import Models
from fedskew.diagnosis.coordinator.ridge import FREE_BIAS, Sites, solve
from fedskew.diagnosis.coordinator.training import Gain
from fedskew.diagnosis.result import NEGLIGIBLE, Way

# Where P(x) differs, the curve's errors pass for an effect. These shares of what the curve leaves unexplained
# are put down to them: in all, and at one site.
ALLOWANCE, SITE_ALLOWANCE = 0.009, 0.06


class BaseRates:
    """A bias for each site, fitted together with one flexible curve. `residuals` are the shared model's.

    `slack` is what withheld labels may add to each site's chi-square.
    """

    def __init__(
        self, sites: Sites, penalty: Array, residuals: Contrast, shifted: bool, slack: Array | int = 0
    ) -> None:
        self._sites, self._shifted = sites, shifted
        # A curve that is held back would leave its part to the biases.
        self._penalty = np.minimum(penalty / 10, sites.penalty(1, 1))
        pairs, rows = residuals.pairs, sites.rows
        usual = max(float(pairs * rows @ residuals.noise / max(pairs.sum(), 1e-12)), 1e-12)
        # Each site's variance of a sum of residuals, over its rows.
        self._noise = np.where(sites.subjects > 20, np.maximum(rows * residuals.noise, usual / 2), usual)
        self._noise /= max(
            1 - solve(sites.moments(sites.everyone), penalty).freedom / sites.subjects.sum(), 0.2
        )
        self._usual = float(self._noise.mean())
        self._dimensions = max(sites.label_dimensions, 1)
        self._slack = slack * np.maximum(self._noise, self._usual) / self._dimensions

    def __call__(self, among: Mask) -> Comparison:
        """Compare the sites."""
        sites, variance, count = self._sites, self._sites.label_variance, int(among.sum())
        shared, free = (
            solve(sites.moments(among), self._penalty),
            solve(sites.moments(among, FREE_BIAS), self._penalty),
        )
        noise, whole = self._noise[among], sites.rows[among].sum() * variance
        chance = max(float(noise.mean()) * (count - 1), 1e-12)
        freedom = self._dimensions * max(count - 1, 1) * noise.mean() ** 2 / np.square(noise).mean()
        saved = shared.penalised - free.penalised - self._slack[among].sum()
        p_value = float(
            chdtrc(freedom, max(saved - self._shifted * ALLOWANCE * free.squares, 0) / chance * freedom)
        )
        sums = sites.gram[:, 0]
        # The more a site's features give it away, the less its residuals can tell.
        leverage = np.sum(sums @ shared.covariance * sums, axis=1) / sites.rows
        excess = np.square(sites.cross[:, 0] - sums @ shared.coefficients).sum(axis=1) / sites.rows
        telling = np.where(among, np.maximum(1 - leverage, 0.02), 1 / (1 + leverage))
        excess *= np.where(among, 1 / telling, telling)
        excess -= self._slack
        own, left = np.maximum(self._noise, self._usual), free.squares / sites.rows[among].sum()
        beyond = np.maximum(excess - self._shifted * SITE_ALLOWANCE * sites.rows * left, 0)
        site_p = chdtrc(self._dimensions, beyond / own * self._dimensions)
        between = max(saved - chance, 0)
        return Comparison(
            overall(p_value, site_p, among),
            min(between / whole, 1),
            float(np.sqrt((2 * chance + 4 * between) * chance / freedom) / whole),
            site_p,
            np.maximum(excess - own, 0) / (sites.rows * telling * variance),
        )


# One flexible curve does not fit a site that gains this much from a model of its own.
_MISFIT = 0.03
_OWN_MODELS: tuple[Way, ...] = ("personalised", "alone", "groups")


@dataclass(frozen=True)
class Concept:
    """How the label follows from the features at each site: its `base_rates`, and its `relation` to them."""

    evidence: Evidence
    models: Models

    @cached_property
    def base_rates(self) -> Test:
        """The test of the sites' biases."""
        evidence, penalty = self.evidence, self.models.trials[0].own_bias.penalty
        residuals, withheld = evidence.contrast("P(y|x)", "residual"), evidence.withheld
        slack = withheld.label_slack if withheld and not evidence.layout.numeric else 0
        return BaseRates(evidence.sites, penalty, residuals, evidence.shifted, slack)

    @cached_property
    def relation(self) -> Test:
        """The test of whether the label follows the features in one way, whatever its base rate."""
        traders = [site for trade in self.trades for site in trade.sites]
        traded = naming(traders, min((trade.p_value for trade in self.trades), default=1))
        return any_of([self.interactions, self.reversal, self.weak_slopes, traded, self.conflicts])

    @property
    def relation_effect(self) -> float:
        """The share of the label's variance that the relation's differences explain.

        Where P(x) differs, the test's own effect takes in the base rates, so the held-out gain stands for it.
        """
        if self.evidence.shifted:
            return max(0, *(gain.value for gain in self.own_gains))
        return self.relation(self.evidence.sites.everyone).effect

    @cached_property
    def interactions(self) -> Test:
        """The test of residuals times features, which a model's errors also move where P(x) differs."""
        variance, everyone = self.evidence.sites.label_variance, self.evidence.sites.everyone
        allowance = np.zeros(len(everyone))
        if self.evidence.shifted:
            allowance += 0.02 + 2 * (1 - self.evidence.overlap) + 2 * self.evidence.found["P(x)"].site_effect
        if not self.evidence.layout.numeric:
            # Shares cannot pass 0 or 1, so another base rate also changes the slopes.
            allowance += 0.5 * self.base_rates(everyone).site_effect
        # Where a model has fitted some noise, residuals go with its predictions less than where it has not.
        model, overfit = self.models.shared, self._overfit
        explained = max(float(model.deviation @ model.deviation), 1e-12)
        uneven = (
            (overfit * model.noise) ** 2 / explained / variance * (3 + self.evidence.sites.label_dimensions)
        )
        allowances = {
            "by feature": allowance,
            "by prediction": allowance + uneven,
            "slope": allowance + uneven,
        }
        tests: list[Test] = [
            partial(self.evidence.contrast("P(y|x)", name, variance), allowance=each)
            for name, each in allowances.items()
        ]
        if self.evidence.layout.numeric and not self.evidence.shifted:
            noise = self.evidence.contrast("P(y|x)", "noise")
            tests.append(partial(noise, allowance=np.full(len(everyone), 2 * overfit**2)))
        return any_of(tests)

    @property
    def _overfit(self) -> float:
        shared, withheld = self.models.trials[0].shared, self.evidence.withheld
        return withheld.overfit(solve(shared.moments, shared.penalty).freedom) if withheld else 0

    @cached_property
    def reversal(self) -> Test:
        """The test for labels that run against the others' model."""
        sites, group = self.evidence.sites, self.models.group
        test = calibration.reversal(self.evidence.fits, sites.rows, sites.label_variance, self._misfit)
        if group.any() and np.mean(test(sites.everyone).site_p < 0.01) > 0.5:
            # A site with most of the rows turns the others' model against everyone else.
            odd = self._misfit & (group != np.bincount(group).argmax())
            test = calibration.reversal(self.evidence.fits, sites.rows, sites.label_variance, odd)
        return test

    @cached_property
    def weak_slopes(self) -> Test:
        """The test for labels that follow the shared model weakly."""
        evidence = self.evidence
        run = evidence.withheld.fewest - 1 if evidence.withheld else 0
        return calibration.weak_slopes(evidence.fits, evidence.sites, evidence.overlap, run)

    @cached_property
    def trades(self) -> list[swaps.Trade]:
        """The pairs of classes that trade places."""
        if self.evidence.layout.numeric:
            return []
        trades = swaps.find_trades(*self.evidence.by_label("linear"), self.evidence.label_effects)
        # Where sites do not overlap, a curve that turns between them reverses the difference too.
        plausible = self._misfit | (self.evidence.overlap >= 2 * calibration.LEAST_OVERLAP)
        return [trade for trade in trades if plausible[trade.sites].any()]

    @cached_property
    def conflicts(self) -> Test:
        """The test for groups with much the same features and other labels, for where P(x) differs."""
        gain, pools = self.evidence.board.gain("groups", "own-bias"), self.models.trials[0].groups
        if not (self.evidence.shifted and gain.clear and gain.value > NEGLIGIBLE):
            return naming([], 1)
        odd = contradicting(self.evidence.sites, self.models.group, pools, self.evidence.features.blind_width)
        return naming(np.flatnonzero(odd).tolist(), float(ndtr(-gain.value / max(gain.error, 1e-12))))

    @cached_property
    def own_gains(self) -> list[Gain]:
        """What each way with several models gains over one model with a bias for each site."""
        return [self.evidence.board.gain(way, "own-bias") for way in _OWN_MODELS]

    @property
    def unexplained(self) -> Mask:
        """The sites that a model of their own serves clearly better than one curve with a bias."""
        gains = self.own_gains
        sure = -ndtri(NAMING_LEVEL / len(self.evidence.scores))
        clear = [gain.by_site > np.maximum(sure * gain.site_error, _MISFIT) for gain in gains]
        return np.asarray(
            np.any(clear, axis=0)
            | (not np.any(clear) and any(gain.clear and gain.value > _MISFIT for gain in gains))
        )

    @cached_property
    def _misfit(self) -> Mask:
        """The sites whose labels cannot be put down to one curve seen in another place."""
        gains = [gain.by_site for gain in self.own_gains]
        return np.asarray((np.max(gains, axis=0) > _MISFIT) | (not self.evidence.shifted))
