"""What a difference in slopes is: classes that trade places, noisy labels, or only a new look.

These describe a difference that the test has found. They raise no alarm.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.special import ndtr

from fedskew.core.arrays import Array, Mask
from fedskew.diagnosis.model.compare import Contrast, Odd, Test, contrasting, single_out
from fedskew.diagnosis.model.evidence import Evidence
from fedskew.diagnosis.model.fitting import whitening
from fedskew.diagnosis.model.moments import TINY, repaired
from fedskew.diagnosis.model.plan import Aspect
from fedskew.diagnosis.model.regression import Basis, Values
from fedskew.diagnosis.result import ALPHA

# Under a swap, two classes' difference at some sites has a cosine of -1 with that at the others. Turned
# images and sub-populations of images reach -0.87. Columns cannot turn, so for a table the cosine need only
# be clearly negative.
_OPPOSITE, _OPPOSITE_COLUMNS = -0.9, -0.6
# Labels are noisy where the classes lie less than this share as far apart as is usual: a quarter are random.
_BLURRED = 0.75
_MOST_CLASSES = 20


@dataclass(frozen=True)
class SwappedPair:
    """Two classes that these sites record the other way round. A number or a finding has no `classes`."""

    classes: tuple[int, int] | None
    sites: list[int]


@dataclass(frozen=True)
class Labelling:
    """How the label goes with the features at each site."""

    evidence: Evidence

    @cached_property
    def _by_label(self) -> tuple[Array, Array, Array]:
        """Each site's covariance of the targets with the uncorrelated linear features, and with themselves.

        Last comes the variance of each entry of the first that noise adds.
        """
        moments, linear = self.evidence.moments, self.evidence.plan.linear
        white = whitening(
            repaired(moments.covariance[linear, linear], moments.pooled_noise(moments.gram_noise))
        )
        targets, means, sizes = moments.targets, moments.means, moments.sizes[:, None, None]
        with_x, with_y = (
            moments.gram[:, targets, place] / sizes - means[:, targets, None] * means[:, None, place]
            for place in (linear, targets)
        )
        return (
            with_x @ white,
            with_y,
            moments.cross_noise * np.square(white).sum(axis=0).mean() / np.square(moments.sizes),
        )

    @cached_property
    def swaps(self) -> list[SwappedPair]:
        """The pairs of classes that trade places; or the sites at which a number or a finding is reversed."""
        evidence, (with_x, with_y, noise) = self.evidence, self._by_label
        sizes, plan = evidence.moments.sizes, evidence.plan
        contrasts: dict[tuple[int, int] | int, tuple[Array, Array]] = {}
        if plan.label == "classes" and plan.targets > 1:
            shares = evidence.moments.means[:, evidence.moments.targets].clip(TINY)
            means = with_x / shares[:, :, None]
            variance = 1 / (shares * sizes[:, None]) + noise[:, None] / np.square(shares)
            pooled = np.sum(means / variance[:, :, None], axis=0) / np.sum(1 / variance, axis=0)[:, None]
            scatter = np.sum(np.square(means - pooled).sum(axis=2) / variance, axis=0)
            classes = np.sort(np.argsort(-scatter, kind="stable")[:_MOST_CLASSES]).tolist()
            for a, b in combinations((c for c in classes if c != plan.mixed), 2):
                contrasts[a, b] = means[:, a] - means[:, b], variance[:, a] + variance[:, b]
        else:
            for target in range(plan.targets):
                spread = with_y[:, target, target].clip(TINY)
                pair = (0, 1) if plan.label == "classes" else target
                contrasts[pair] = (
                    with_x[:, target] / spread[:, None],
                    1 / (spread * sizes) + noise / np.square(spread),
                )
        has_blocks = any(field.block for field in evidence.profiles.layout.fields)
        cosine = _OPPOSITE if has_blocks else _OPPOSITE_COLUMNS
        found = {pair: _reversed(*each, ALPHA / len(contrasts), cosine) for pair, each in contrasts.items()}
        return [
            SwappedPair(pair if isinstance(pair, tuple) else None, sites)
            for pair, sites in found.items()
            if sites
        ]

    @property
    def slopes(self) -> Array:
        """The slope of each site's labels on the other sites' linear model: 1 where they follow it."""
        moments, with_x = self.evidence.moments, self._by_label[0]
        weights = (moments.sizes * moments.trust)[:, None, None]
        others = (np.sum(weights * with_x, axis=0) - weights * with_x) / (weights.sum() - weights)
        return np.asarray(np.sum(with_x * others, axis=(1, 2)) / (np.square(others).sum(axis=(1, 2)) + TINY))

    @cached_property
    def _separation(self) -> Array:
        """How far apart each site's labels lie in the features, against what is usual for its mix."""
        (with_x, with_y, noise), moments = self._by_label, self.evidence.moments
        weights = moments.sizes * moments.trust
        means = np.linalg.pinv(np.tensordot(weights, with_y, 1), 1e-6) @ np.tensordot(weights, with_x, 1)
        chance = (
            np.trace(with_y, axis1=1, axis2=2) / moments.sizes + noise * with_x.shape[1]
        ) * with_x.shape[2]
        own, expected = (
            np.square(with_x).sum(axis=(1, 2)) - chance,
            np.square(with_y @ means).sum(axis=(1, 2)),
        )
        return np.asarray(np.sqrt(own.clip(0) / (expected + TINY)))

    @cached_property
    def odd(self) -> Odd:
        """The sites that swap labels, then those with noisy labels, then any whose slopes still differ."""
        named = sorted({site for swap in self.swaps for site in swap.sites})
        named += [site for site in np.argsort(self._separation).tolist() if self.noisy[site]]
        rest = ~np.isin(np.arange(len(self.noisy)), named)
        if rest.sum() < 2:
            return Odd(named, False)
        looks_differ = self.beyond_labels(self.evidence.everyone).p_value <= ALPHA
        test = self.beyond_looks if looks_differ else self.evidence.tests["slopes"]
        odd = single_out(test, rest)
        agree = not odd.sites and bool(named) and test(rest).p_value > ALPHA
        return Odd(named + odd.sites, odd.widespread and not agree)

    @cached_property
    def noisy(self) -> Mask:
        """The sites whose labels follow the model less, and that no model of their own would fit either."""
        evidence, separation = self.evidence, self._separation
        blurred = separation < min(_BLURRED * float(np.quantile(separation, 0.75)), 1)
        blurred[[site for swap in self.swaps for site in swap.sites]] = False
        if not blurred.any():
            return blurred
        fit = Contrast(*evidence.given("fit", "features", "label"), ~blurred)
        # For a number, the second value is the squared residual.
        z = np.min(fit.z * [1, -1][: fit.z.shape[1]], axis=1)
        return np.asarray(blurred & (ndtr(z) * len(z) <= ALPHA))

    @cached_property
    def others(self) -> Mask:
        """The sites that are not odd; or all, if that leaves too few."""
        others = ~np.isin(np.arange(len(self.noisy)), self.odd.sites)
        return np.asarray(others | (others.sum() < 2))

    @cached_property
    def beyond_labels(self) -> Test:
        """P(x), outside the space that the classes' means span, which no mixing or relabelling leaves."""
        return contrasting(*self._outside_the_classes)

    @cached_property
    def beyond_labelling(self) -> Test:
        """The same, beyond the product of a site's other mix of labels and of the largest change in slopes.

        A site with few rows of a label may have such slopes unseen, and its mix then moves its features.
        """
        tests, everyone = self.evidence.tests, self.evidence.everyone
        (values, basis), slopes = self._outside_the_classes, tests["slopes"](everyone).site_effect.max()
        return contrasting(values, basis, tests["P(y)"](everyone).site_effect * slopes / values.sums.shape[1])

    @cached_property
    def _outside_the_classes(self) -> tuple[Values, Basis]:
        """The features, less their part in the classes' space.

        The space is fitted to the sites' own class means, since a swap collapses the pooled ones.
        """
        evidence, moments = self.evidence, self.evidence.moments
        values, basis = evidence.given("features")
        targets, to_features = moments.targets, evidence.model.to_features
        means = moments.means[:, : len(to_features)] @ to_features
        with_label = (
            moments.gram[:, targets, : len(to_features)] @ to_features
            - moments.gram[:, targets, :1] * means[:, None]
        )
        scaled = (with_label / np.sqrt(moments.sizes)[:, None, None]).reshape(-1, means.shape[1])
        variances, axes = np.linalg.eigh(scaled.T @ scaled)
        # Noise alone stays below this (Marchenko and Pastur 1967).
        noise = np.mean(moments.cross_noise / moments.sizes) * np.square(to_features[1:]).sum(axis=0).mean()
        noise += np.linalg.eigvalsh(moments.covariance[targets, targets])[-1]
        edge = noise * np.square(np.sqrt(len(scaled)) + np.sqrt(len(axes)) + 1)
        rank = max(
            evidence.plan.targets - (evidence.plan.targets > 1), int(np.count_nonzero(variances > edge))
        )
        outside = axes[:, : max(len(axes) - rank - (evidence.plan.hats > 0), 0)]
        projection = outside @ outside.T
        squares = values.squares * projection.diagonal()
        return replace(values, sums=values.sums @ projection, squares=squares), basis

    @cached_property
    def beyond_looks(self) -> Test:
        """The test of slopes, beyond what each site's features may have done to them by looking different.

        A column that reads higher changes a slope as far as the model bends, and one that is stretched
        changes it in proportion. Any change in an image or a text may mix its components, as a stretch does.
        """
        evidence, moments, plan = self.evidence, self.evidence.moments, self.evidence.plan
        fields, among = evidence.profiles.layout.fields, evidence.everyone
        used = np.flatnonzero(np.isin(plan.column, plan.column[plan.modelled]))
        pairs = (evidence.given("columns", *allowed_for) for allowed_for in ((), ("label",)))
        marginal, given = (Contrast(values.only(used), basis, among) for values, basis in pairs)
        chance = marginal.variance / np.square(moments.sizes)[:, None]
        moved = (np.minimum(np.square(marginal.distance), np.square(given.distance)) - chance).clip(0)
        is_block = np.array([field.block is not None for field in fields], bool)[plan.column]
        stretches = (is_block | (plan.aspect == Aspect.SPREAD))[used]
        predict, x = evidence.model.predict[: plan.width], slice(plan.width)
        covariance, linear = moments.covariance[x, x], plan.linear
        explained = float(np.trace(predict.T @ covariance @ predict))
        straight = whitening(covariance[linear, linear]).T @ covariance[linear] @ predict
        bent = max(explained - float(np.square(straight).sum()), 0)
        look = explained * moved[:, stretches].sum(axis=1) + 2 * bent * moved.sum(axis=1)
        return evidence.slopes(look / moments.label_variance)


def _reversed(difference: Array, variance: Array, level: float, cosine: float) -> list[int]:
    """The smaller of two clear camps of sites whose differences are opposite, if there are such camps."""
    weight = 1 / variance
    scaled = difference * np.sqrt(weight)[:, None]
    direction = np.linalg.eigh(scaled.T @ scaled)[1][:, -1]
    # Each site is judged along the direction that the other sites give.
    along = scaled @ direction
    others = along @ scaled - along[:, None] * scaled
    z = np.sum(scaled * others, axis=1) / np.maximum(np.linalg.norm(others, axis=1), TINY)
    camps = [along > 0, along < 0]
    if any(ndtr(-np.abs(z[camp]).max(initial=0)) * len(z) > level for camp in camps):
        return []
    means = np.array([weight[camp] @ difference[camp] / weight[camp].sum() for camp in camps])
    steps, noise = means @ direction, [len(direction) / weight[camp].sum() for camp in camps]
    lengths = np.sqrt(np.maximum(np.square(means).sum(axis=1) - noise, np.square(steps)))
    scatter = (
        weight @ np.square(difference @ direction - np.where(camps[0], *steps)) - len(z)
    ) / weight.sum()
    # The camps must be opposite, alike in length, and each of one mind.
    unlike = np.square(lengths[0] - lengths[1]) / 4 + max(scatter, 0)
    if means[0] @ means[1] > cosine * lengths.prod() or unlike > (1 - cosine**2) * lengths.prod():
        return []
    # Of two equal camps, the first site's is the norm. A site is named where a swap is 20 times as likely.
    odd = min(camps, key=lambda camp: (camp.sum(), camp[0]))
    sure = 2 * np.abs(along) * np.sqrt(lengths.prod() * weight) > np.log(20)
    sites: list[int] = np.flatnonzero(odd & sure).tolist()
    return sites
