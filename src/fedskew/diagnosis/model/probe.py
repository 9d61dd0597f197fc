"""The ways to train, tried with ridge regression on the sums, and the advice that follows.

Each way changes the pooled model by some coefficients at each site. Its error on new rows is estimated by
generalised cross-validation, which comes close to leaving out one subject at a time.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, get_args

import numpy as np
from scipy.special import ndtri

from fedskew.core.arrays import Array, Codes, Counts, Mask
from fedskew.diagnosis.model.evidence import Evidence
from fedskew.diagnosis.model.moments import TINY, inverted
from fedskew.diagnosis.model.residuals import Residuals
from fedskew.diagnosis.result import NEGLIGIBLE, Outlook, Training, Way

# How far a site's own coefficients may stray, as variances over that of the noise. The best is chosen for all
# sites together.
_STRAYING = (0.03, 0.3, 3.0, 100.0)
# The penalty of a bias is no less than this, so that a single row cannot decide one.
_LEAST_PENALTY = 0.3
# From the fewest models to keep, to the most.
BY_SIMPLICITY: tuple[Way, ...] = ("shared", "own-bias", "groups", "alone", "personalised")


@dataclass(frozen=True)
class Trial:
    """A way to train. `change` is sites x features x targets, and is added to the pooled model.

    Each site has its sum of squared `errors` on its own rows, and the degrees of `freedom` that those gave.
    """

    change: Array
    errors: Array
    freedom: Array


@dataclass(frozen=True)
class Gain:
    """How much more of the label's variance one way explains than another: in all, and at each site."""

    value: float
    error: float
    by_site: Array
    site_error: Array

    @property
    def interval(self) -> tuple[float, float]:
        """Its range, at about 95% confidence."""
        return self.value - 2 * self.error, self.value + 2 * self.error


class Probe:
    """The ways to train, among the `reliable` sites. Each counts in a score by its weight."""

    def __init__(self, evidence: Evidence, residuals: Residuals, reliable: Mask, weights: Counts) -> None:
        self._evidence, self._residuals, self._moments = evidence, residuals, residuals.moments
        self._sizes, self._pull, width = self._moments.sizes, residuals.pull, evidence.plan.width
        self._reliable = reliable.astype(np.float64)
        if evidence.plan.bounded:
            # A site's sums are divided by its noised size, so its weight must have the same noise.
            weights = weights / evidence.profiles.rows * self._sizes
        self._weights = weights * reliable / max((weights * reliable).sum(), TINY)
        self._start = evidence.model.predict[:width]
        self._gram = self._moments.gram[:, :width, :width]
        measured, targets = evidence.moments, evidence.moments.targets
        mean = self._weights @ measured.means[:, targets]
        self._to_mean = np.broadcast_to(np.outer(np.eye(width)[0], mean) - self._start, self._pull.shape)
        squares = np.trace(measured.gram[:, targets, targets], axis1=1, axis2=2)
        variance = float(self._weights @ (squares / self._sizes) - mean @ mean)
        self.variance = max(variance, 1e-3 * measured.label_variance, measured.least_label_variance)
        # Sites that train together have no survey's noise, and so score up to this much more.
        self.lost = residuals.lost / self.variance

    def _length(self, change: Array) -> Array:
        """Each site's sum of the squared changes in its predictions."""
        return np.asarray(np.sum(change * (self._gram @ change), axis=(1, 2)))

    def _errors_after(self, change: Array) -> Array:
        return np.asarray(
            self._residuals.errors - 2 * np.sum(change * self._pull, axis=(1, 2)) + self._length(change)
        )

    @cached_property
    def bias_penalty(self) -> float:
        """The variance of the noise over that of the sites' biases, by the method of moments."""
        sizes, counted, totals = self._sizes, self._reliable, self._pull[:, 0]
        between = (
            np.square(totals - np.outer(sizes, counted @ totals / (counted @ sizes))).sum(axis=1) / sizes
        )
        noise = max(counted @ (self._residuals.errors - between) / max(counted @ (sizes - 1), 1), TINY)
        noise *= self._evidence.independence
        spread = (counted @ between - (counted.sum() - 1) * noise) / (counted @ sizes)
        return float(np.clip(noise / max(spread, TINY), _LEAST_PENALTY, 1 / TINY))

    def pooled(self, group: Codes, bias_penalty: float) -> Trial:
        """A model for each group of sites, with a bias for each site."""
        members = [group == g for g in range(group.max() + 1)]
        penalty = self._moments.tuned(
            [self._moments.pool(self._reliable * each, bias_penalty) for each in members]
        )
        sums, share = self._gram[:, 0], 1 / (self._sizes + bias_penalty)
        pull = self._pull - (sums * share[:, None])[:, :, None] * self._pull[:, None, 0]
        change, freedom = np.zeros(self._pull.shape), self._sizes * share
        for each in members:
            counted = self._reliable * each
            gram = _total(counted, self._gram) - sums.T @ (sums * (counted * share)[:, None])
            inverse = inverted(gram + np.diag(penalty))
            change[each] = inverse @ (_total(counted, pull) - penalty[:, None] * self._start)
            # A bias takes this much of a site's mean away from the shared coefficients.
            taken = share * (2 - self._sizes * share) * np.sum(sums @ inverse * sums, axis=1)
            freedom = freedom + counted * (np.einsum("kij,ij->k", self._gram, inverse) - taken)
        change[:, 0] += (self._pull[:, 0] - np.einsum("kd,kdt->kt", sums, change)) * share[:, None]
        return Trial(change, self._errors_after(change), freedom)

    @cached_property
    def _spectra(self) -> tuple[Array, Array]:
        """The principal axes of each site's features, scaled so that a prior of strength 1 is round."""
        scale = self._moments.penalty(0.6, 0.4)[1:] ** -0.5
        variances, axes = (
            np.empty(self._gram[:, 0, 1:].shape),
            np.empty(self._gram[:, 1:, 1:].shape, np.float32),
        )
        for k, gram in enumerate(self._gram):
            scatter = gram[1:, 1:] - np.outer(gram[0, 1:], gram[0, 1:]) / (gram[0, 0] + _LEAST_PENALTY)
            variances[k], axes[k] = np.linalg.eigh(scale[:, None] * scatter * scale)
        axes *= scale[:, None]
        return variances.clip(0), axes

    def own(self, start: Array, freedom_before: Array) -> Trial:
        """Each site fits a model of its own to what `start` has left, which has used some of its freedom."""
        (variances, axes), sums = self._spectra, self._gram[:, 0, 1:]
        left, share = self._pull - self._gram @ start, 1 / (self._sizes + _LEAST_PENALTY)
        along = axes.transpose(0, 2, 1) @ (
            left[:, 1:] - (sums * share[:, None])[:, :, None] * left[:, None, 0]
        ).astype(np.float32)

        def trial(strength: float) -> Trial:
            gain = 1 / (variances + 1 / strength)
            slopes = axes @ (gain[:, :, None] * along).astype(np.float32)
            bias = (left[:, 0] - np.einsum("kd,kdt->kt", sums, slopes)) * share[:, None]
            change = start + np.concatenate([bias[:, None], slopes], axis=1)
            freedom = np.sum(gain * variances, axis=1) + self._sizes * share
            # What the site has fitted itself, it no longer takes from the others.
            kept = (1 - freedom / np.minimum(self._sizes, len(self._start))).clip(0)
            return Trial(change, self._errors_after(change), freedom + kept * freedom_before)

        return min(map(trial, _STRAYING), key=lambda each: self._weights @ self.losses(each))

    def losses(self, trial: Trial) -> Array:
        """Each site's mean squared error on new rows, as a share of the label's variance."""
        left = np.maximum(1 - trial.freedom * self._evidence.independence / self._sizes, 1e-3)
        return np.asarray(trial.errors.clip(0) / self._sizes / np.square(left) / self.variance)

    def ways(self, group: Codes) -> dict[Way, Trial]:
        """All the ways. Choosing its group costs a site some freedom."""
        together = np.zeros_like(group)
        own_bias = groups = self.pooled(together, self.bias_penalty)
        if group.any():
            groups = self.pooled(group, self.bias_penalty)
            groups = replace(
                groups,
                freedom=np.minimum(groups.freedom + choosing(group), (groups.freedom + self._sizes) / 2),
            )
        shared = self.pooled(together, np.inf)
        without_biases = own_bias.change.copy()
        without_biases[:, 0] = self._weights @ own_bias.change[:, 0]
        freedom = own_bias.freedom - self._sizes / (self._sizes + self.bias_penalty)
        return {
            "shared": shared,
            "own-bias": own_bias,
            "groups": groups,
            "alone": self.own(self._to_mean, np.zeros(len(group))),
            "personalised": self.own(without_biases, freedom),
        }

    def gain(self, trial: Trial, over: Trial | None = None) -> Gain:
        """A way's gain over another, on the same rows. That over the mean label is its score."""
        losses, change = self.losses(trial), trial.change - (self._to_mean if over is None else over.change)
        by_site = (1 if over is None else self.losses(over)) - losses
        # Two squared errors differ by twice the residual times the difference of the predictions.
        usual = float(self._weights @ losses)
        residual = (
            np.maximum(losses, usual)
            * self.variance
            * self._evidence.independence
            / max(self._evidence.model.watched.shape[1], 1) ** 0.5
        )
        # A survey's noise leaves doubt about how a site differs from the others.
        apart = change - _total(self._weights, change)
        noise = np.sum(self._residuals.noise * np.square(apart).mean(axis=2), axis=1)
        variance = 4 * (residual * self._length(change) + noise)
        if over is None:
            variance += self._residuals.errors_noise
        site_error = np.sqrt(variance.clip(0)) / self._sizes / self.variance
        return Gain(
            float(self._weights @ by_site),
            float(np.linalg.norm(self._weights * site_error)),
            by_site,
            site_error,
        )

    def global_score(self, trial: Trial, shared: Trial) -> float:
        """The score of a site's model on everyone's rows, averaged over the sites."""
        weights = self._weights / self._sizes
        gram, pull = (_total(weights, each) for each in (self._gram, self._pull))

        def errors(change: Array) -> Array:
            return np.asarray(np.sum(change * (gram @ change - 2 * pull), axis=(1, 2)) / self.variance)

        def flattery(each: Trial) -> Array:
            """How much better a site's rows look than new ones would."""
            return np.asarray(self._weights * (self.losses(each) - each.errors / self._sizes / self.variance))

        worse = errors(trial.change) - errors(shared.change) + flattery(trial) - flattery(shared)
        return float(self.gain(shared).value - self._weights @ worse)


def _total(weights: Array, matrices: Array) -> Array:
    """The weighted sum of the sites' matrices. Unlike `tensordot`, this copies no slice."""
    return np.asarray(np.einsum("k,kij->ij", weights, matrices))


def choosing(group: Codes) -> float:
    """The degrees of freedom that a site uses up by picking the group that suits its rows best."""
    return float(np.log(group.max() + 1))


def outlook(
    probe: Probe,
    group: Codes,
    reliable: Mask,
    clients: Sequence[Any],
    own_slopes: bool,
    bias_scale: Callable[[float], float] | None,
) -> Outlook:
    """Score the ways, and advise the simplest that is within noise, or a negligible amount, of the best.

    With a `bias_scale`, on which a rare outcome counts, what a bias gains is judged on that alone. Without
    `own_slopes`, no way is advised that gives a site any.
    """
    trials = probe.ways(group)
    scores = {way: probe.gain(trial) for way, trial in trials.items()}
    # A group for every client is training alone.
    ways = [way for way in BY_SIMPLICITY if way != "groups" or 0 < group.max() < reliable.sum() - 1]

    joinable, ways = set(ways) - {"alone"}, ways if own_slopes else ways[:2]

    def beats(other: Way, way: Way) -> bool:
        gain = probe.gain(trials[other], trials[way])
        if (other, way) == ("own-bias", "shared") and bias_scale and gain.value > 0:
            return bias_scale(gain.value) > NEGLIGIBLE
        # Both comparisons with training alone allow for the noise, so no two ways can beat each other.
        fair = gain.value + probe.lost * ((way == "alone") - (other == "alone"))
        # That is the noisiest way, so doubt is no reason to leave the federation.
        is_clear = way == "alone" or gain.interval[0] > 0
        return min(fair, scores[other].value) > NEGLIGIBLE and is_clear

    advice = next(way for way in ways if not any(beats(other, way) for other in ways))
    if advice != "groups" and probe.gain(trials["groups"], trials["own-bias"]).interval[0] <= 0:
        group = np.zeros_like(group)
    joined = max(sorted(joinable), key=lambda way: scores[way].value) if advice == "alone" else advice
    joining = probe.gain(trials[joined], trials["alone"])
    sure = -ndtri(0.025 / len(clients))

    def named(gain: Gain, sign: int, errors: float) -> list[Any]:
        value = sign * gain.by_site
        order = np.argsort(-value, kind="stable")
        clear = reliable & (value > np.maximum(errors * gain.site_error, NEGLIGIBLE))
        return [clients[k] for k in order[clear[order]]]

    training, global_scores = {}, {way: probe.global_score(trials[way], trials["shared"]) for way in trials}
    for way in get_args(Way):
        low, high = scores[way].interval
        # An unreliable client gets no model of its own.
        by_site = np.where(reliable, scores[way].by_site, scores["shared"].by_site)
        training[way] = Training(
            scores[way].value,
            (low, min(high, 1)),
            dict(zip(clients, by_site.tolist(), strict=True)),
            global_scores[way],
            probe.gain(trials[way], trials["shared"]).interval,
        )
    for_everyone = max(global_scores.values()) - NEGLIGIBLE
    return Outlook(
        training,
        advice,
        next(way for way in BY_SIMPLICITY if global_scores[way] >= for_everyone),
        tuple(tuple(clients[k] for k in np.flatnonzero(group == g).tolist()) for g in range(group.max() + 1)),
        joining.value,
        (joining.interval[0], joining.interval[1] + probe.lost),
        np.where(reliable, joining.by_site, np.nan),
        named(joining, 1, 2),
        named(joining, -1, sure) if own_slopes else [],
        named(probe.gain(trials["shared"], trials["alone"]), -1, sure) if advice != "shared" else [],
    )
