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
from fedskew.diagnosis.model.moments import TINY, inverted, repaired, stacked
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

    def __init__(self, evidence: Evidence, reliable: Mask, weights: Counts) -> None:
        self._moments = moments = evidence.moments
        self._evidence, self._sizes, width = evidence, moments.sizes, evidence.plan.width
        self._trust = moments.trust * reliable
        self._weights = weights * reliable / max((weights * reliable).sum(), TINY)
        self._start = evidence.model.predict[:width]
        self._gram = self._site_grams()
        residuals = evidence.values["residuals"]
        self._pull = np.concatenate([residuals.sums[:, None], residuals.products[:, : width - 1]], axis=1)
        self._noise = np.column_stack([residuals.noise, residuals.products_noise[:, : width - 1]])
        self._noise *= evidence.plan.targets
        self._errors, self._errors_noise = stacked(evidence.sums, "errors")
        mean = self._weights @ moments.means[:, moments.targets]
        self._to_mean = np.broadcast_to(np.outer(np.eye(width)[0], mean) - self._start, self._pull.shape)
        squares = np.trace(moments.gram[:, moments.targets, moments.targets], axis1=1, axis2=2)
        self.variance = max(
            float(self._weights @ (squares / self._sizes) - mean @ mean), 1e-3 * moments.label_variance
        )

    @cached_property
    def _hidden(self) -> tuple[Array, Array, Array]:
        """A shared model; the part of each site's pull that all have in common and it leaves; and its share.

        Noise keeps that model from using this part, so a site's own model must not be credited with it.
        """
        share = (
            np.minimum(self._sizes / (self._trust @ self._sizes), 1)[:, None] * self._evidence.plan.bounded
        )
        left = np.tensordot(self._trust, self._pull - self._gram @ self._own_bias.change, 1)
        return self._own_bias.change, share[:, :, None] * left, share

    @cached_property
    def _own_bias(self) -> Trial:
        return self.pooled(np.zeros(len(self._sizes), np.int64), self.bias_penalty)

    def _site_grams(self) -> Array:
        """Each site's products of the features. Under noise, its scatter is taken to be the pooled one."""
        moments, width = self._moments, self._evidence.plan.width
        gram = moments.gram[:, :width, :width]
        if not moments.gram_noise.any():
            return gram
        within, means, sizes = moments.within[0], moments.means[:, :width], self._sizes[:, None, None]
        between = sizes * means[:, :, None] * means[:, None, :]
        own = np.array(
            [repaired(each, noise) for each, noise in zip(gram - between, moments.gram_noise, strict=True)]
        )
        belief = sizes / (sizes + width * moments.gram_noise[:, None, None])
        # A variance that the noise has made too small would flatter a site's own model.
        usual = within.gram / within.size + np.sqrt(
            width * moments.pooled_noise(moments.gram_noise)
        ) * np.eye(width)
        scatter = belief * own + (1 - belief) * sizes * usual
        scatter[:, 0] = scatter[:, :, 0] = 0
        return np.asarray(scatter + between)

    def _length(self, change: Array) -> Array:
        """Each site's sum of the squared changes in its predictions."""
        return np.asarray(np.sum(change * (self._gram @ change), axis=(1, 2)))

    def _errors_after(self, change: Array) -> Array:
        return np.asarray(
            self._errors[:, 0] - 2 * np.sum(change * self._pull, axis=(1, 2)) + self._length(change)
        )

    @cached_property
    def bias_penalty(self) -> float:
        """The variance of the noise over that of the sites' biases, by the method of moments."""
        sizes, trust, totals = self._sizes, self._trust, self._pull[:, 0]
        squares = (
            np.square(totals - np.outer(sizes, trust @ totals / (trust @ sizes))).sum(axis=1)
            - self._noise[:, 0]
        )
        noise = max(trust @ (self._errors[:, 0] - squares / sizes) / max(trust @ (sizes - 1), 1), TINY)
        noise *= self._evidence.independence
        spread = (trust @ (squares / sizes) - (trust.sum() - 1) * noise) / (trust @ sizes)
        return float(np.clip(noise / max(spread, TINY), _LEAST_PENALTY, 1 / TINY))

    def pooled(self, group: Codes, bias_penalty: float) -> Trial:
        """A model for each group of sites, with a bias for each site. It is scored as if without noise."""
        members = [group == g for g in range(group.max() + 1)]
        penalty = self._moments.tuned(
            [self._moments.pool(self._trust * each, bias_penalty) for each in members]
        )
        sums, share = self._gram[:, 0], 1 / (self._sizes + bias_penalty)
        pull = self._pull - (sums * share[:, None])[:, :, None] * self._pull[:, None, 0]
        change, freedom, fitted = np.zeros(self._pull.shape), self._sizes * share, self._noise[:, 0] * share
        for each in members:
            trust = self._trust * each
            gram = np.tensordot(trust, self._gram, 1) - sums.T @ (sums * (trust * share)[:, None])
            inverse = inverted(gram + np.diag(penalty))
            change[each] = inverse @ (np.tensordot(trust, pull, 1) - penalty[:, None] * self._start)
            # A bias takes this much of a site's mean away from the shared coefficients.
            taken = share * (2 - self._sizes * share) * np.sum(sums @ inverse * sums, axis=1)
            freedom = freedom + trust * (np.tensordot(self._gram, inverse, 2) - taken)
            saved = 2 * inverse.diagonal() - np.sum(inverse @ gram * inverse, axis=1)
            fitted = fitted + trust * (self._noise[:, 1:] @ saved[1:])
        change[:, 0] += (self._pull[:, 0] - np.einsum("kd,kdt->kt", sums, change)) * share[:, None]
        return Trial(change, self._errors_after(change) + fitted, freedom)

    @cached_property
    def _spectra(self) -> tuple[Array, Array]:
        """The principal axes of each site's features, scaled so that a prior of strength 1 is round."""
        scale = self._moments.penalty(0.6, 0.4)[1:] ** -0.5
        variances, axes = (
            np.empty(self._noise[:, 1:].shape),
            np.empty(self._gram[:, 1:, 1:].shape, np.float32),
        )
        for k, gram in enumerate(self._gram):
            scatter = gram[1:, 1:] - np.outer(gram[0, 1:], gram[0, 1:]) / (gram[0, 0] + _LEAST_PENALTY)
            variances[k], axes[k] = np.linalg.eigh(scale[:, None] * scatter * scale)
        axes *= scale[:, None]
        return variances.clip(0), axes

    def own(self, start: Array, freedom_before: Array, noise_before: Array) -> Trial:
        """Each site fits a model of its own to what `start` has left. That is scored as if without noise.

        `start` has used some of the site's freedom, and has fitted some of its noise.
        """
        (variances, axes), sums = self._spectra, self._gram[:, 0, 1:]
        anchor, hidden, common = self._hidden
        left, share = self._pull - hidden - self._gram @ start, 1 / (self._sizes + _LEAST_PENALTY)
        along = axes.transpose(0, 2, 1) @ (
            left[:, 1:] - (sums * share[:, None])[:, :, None] * left[:, None, 0]
        ).astype(np.float32)
        noise = self._noise[:, -1:] * (1 - common) * np.einsum("kdi,kdi->ki", axes, axes)

        def trial(strength: float) -> Trial:
            gain = 1 / (variances + 1 / strength)
            slopes = axes @ (gain[:, :, None] * along).astype(np.float32)
            bias = (left[:, 0] - np.einsum("kd,kdt->kt", sums, slopes)) * share[:, None]
            change = start + np.concatenate([bias[:, None], slopes], axis=1)
            fitted = np.sum(noise * gain * (2 - gain * variances), axis=1) + self._noise[:, 0] * share
            fitted += 2 * np.sum((change - anchor) * hidden, axis=(1, 2))
            freedom = np.sum(gain * variances, axis=1) + self._sizes * share
            # What the site has fitted itself, it no longer takes from the others.
            kept = (1 - freedom / np.minimum(self._sizes, len(self._start))).clip(0)
            return Trial(
                change,
                self._errors_after(change) + fitted + noise_before,
                freedom + kept * freedom_before,
            )

        return min(map(trial, _STRAYING), key=lambda each: self._weights @ self.losses(each))

    def losses(self, trial: Trial) -> Array:
        """Each site's mean squared error on new rows, as a share of the label's variance."""
        left = np.maximum(1 - trial.freedom * self._evidence.independence / self._sizes, 1e-3)
        return np.asarray(trial.errors.clip(0) / self._sizes / np.square(left) / self.variance)

    def ways(self, group: Codes) -> dict[Way, Trial]:
        """All the ways. Choosing its group costs a site some freedom."""
        together, none = np.zeros_like(group), np.zeros(len(group))
        own_bias = groups = self._own_bias
        if group.any():
            groups = self.pooled(group, self.bias_penalty)
            groups = replace(
                groups,
                freedom=np.minimum(groups.freedom + choosing(group), (groups.freedom + self._sizes) / 2),
            )
        shared = self.pooled(together, np.inf)
        without_biases = own_bias.change.copy()
        without_biases[:, 0] = self._weights @ own_bias.change[:, 0]
        flattered = own_bias.errors - self._errors_after(own_bias.change)
        freedom = own_bias.freedom - self._sizes / (self._sizes + self.bias_penalty)
        return {
            "shared": shared,
            "own-bias": own_bias,
            "groups": groups,
            "alone": self.own(self._to_mean, none, none),
            "personalised": self.own(without_biases, freedom, flattered),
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
        # The noise moves both the coefficients and their errors, which can add up to twice as much.
        noise = 3 * np.sum(self._noise * np.square(change).mean(axis=2), axis=1)
        variance = 4 * (residual * self._length(change) + noise)
        if over is None:
            variance += self._errors_noise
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
        gram, pull = (np.tensordot(weights, each, 1) for each in (self._gram, self._pull))

        def errors(change: Array) -> Array:
            return np.asarray(np.sum(change * (gram @ change - 2 * pull), axis=(1, 2)) / self.variance)

        def flattery(each: Trial) -> Array:
            """How much better a site's rows look than new ones would."""
            return np.asarray(
                self._weights
                * (self.losses(each) - self._errors_after(each.change) / self._sizes / self.variance)
            )

        worse = errors(trial.change) - errors(shared.change) + flattery(trial) - flattery(shared)
        return float(self.gain(shared).value - self._weights @ worse)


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
        # Training alone is the noisiest way, so doubt is no reason to leave the federation.
        return min(gain.value, scores[other].value) > NEGLIGIBLE and (way == "alone" or gain.interval[0] > 0)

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
        joining.interval,
        np.where(reliable, joining.by_site, np.nan),
        named(joining, 1, 2),
        named(joining, -1, sure) if own_slopes else [],
        named(probe.gain(trials["shared"], trials["alone"]), -1, sure) if advice != "shared" else [],
    )
