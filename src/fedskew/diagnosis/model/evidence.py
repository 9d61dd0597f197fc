"""All three rounds of sums, and the five tests."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from fedskew.core.arrays import Array, Mask
from fedskew.diagnosis.model.bias import WEAKENED, Biases, estimate_biases
from fedskew.diagnosis.model.compare import Contrast, Test, any_of, contrasting
from fedskew.diagnosis.model.moments import TINY, Moments, repaired, stacked
from fedskew.diagnosis.model.plan import Model, RowPlan
from fedskew.diagnosis.model.profiles import Profiles
from fedskew.diagnosis.model.regression import Basis, Displacement, Values
from fedskew.diagnosis.model.release import Sums
from fedskew.diagnosis.model.statistics import Question, questions

# What is left of a model's errors after allowing for B is a product of two errors, and grows with a site's
# distance from the others. At a distance of one deviation or more, so much of the label's variance is put
# down to it.
MODEL_ERROR = 0.01
# Where noise hides it, B is expected to explain so much of values that go with the label, and of others.
_EXPLAINED, _EXPLAINED_OF_RESIDUALS = 0.4, 0.06
_OF_RESIDUALS = ("residuals", "slopes", "confusion", "fit")


@dataclass(frozen=True)
class Evidence:
    """What the coordinator has after the last round."""

    profiles: Profiles
    plan: RowPlan
    sums: Sequence[Sums]

    @property
    def model(self) -> Model:
        """The pooled model of round 3."""
        assert self.plan.model is not None
        return self.plan.model

    @cached_property
    def moments(self) -> Moments:
        """The sites' products."""
        return Moments.of(self.plan, self.sums)

    @property
    def everyone(self) -> Mask:
        """A mask of all sites."""
        return np.ones(len(self.sums), bool)

    @cached_property
    def is_drowned(self) -> bool:
        """Whether the noise is larger than the sites' sizes, which every mean and test takes as known.

        The clearest site does not count, since it takes two to compare.
        """
        noise = stacked(self.sums, "size")[1]
        return bool(np.sort(np.square(self.moments.sizes) / (noise + TINY) - 1)[:-1].mean() < 1)

    @cached_property
    def independence(self) -> float:
        """The share of the residuals' variance that is left in the subjects' means."""
        if "errors" not in self.sums[0]:
            return 1
        (squares, noise), (errors, more) = (stacked(self.sums, n) for n in ("residuals: squares", "errors"))
        trust = self.moments.trust
        doubt = 2 * np.sqrt(np.square(trust) @ (noise * squares.shape[1] + more))
        return float(np.clip((trust @ squares.sum(axis=1) + doubt) / max(trust @ errors[:, 0], TINY), 0, 1))

    @cached_property
    def values(self) -> dict[str, Values]:
        """The sums of each question."""
        found = {each.name: self._values(each) for each in questions(self.plan, self.model)}
        if "pairs" in found:
            found["pairs"] = replace(found["pairs"], shift=self._moved_products)
        for name in found.keys() & {"slopes", "confusion", "fit"}:
            found[name] = replace(
                found[name], shift=partial(self._both_shifts, name, found[name].sums.shape[1])
            )
        return found

    def _both_shifts(self, name: str, width: int, among: Mask) -> Displacement:
        """The product of each site's shifts in the residuals and in the features of a label.

        B allows for other labels and for other features. A site that has both at once has that product in its
        sums too, though its slopes are the same.
        """
        moments, model, trust = self.moments, self.model, self.moments.trust * among
        end, sizes = len(model.predict), moments.sizes
        label, sums = slice(self.plan.width, end), moments.gram[:, 0, :end]
        within = (
            np.tensordot(trust, moments.gram[:, label, :end], 1) - sums[:, label].T * (trust / sizes) @ sums
        )
        of_label = repaired(within[:, label], np.square(trust) @ moments.label_gram_noise) + np.eye(
            len(within)
        )
        to_weights = model.to_columns if name == "slopes" else model.to_prediction
        totals, totals_noise = stacked(self.sums, "residuals")
        means, bias = (
            each / sizes[:, None] - trust @ each / (trust @ sizes) for each in (sums, totals @ model.watched)
        )
        by_label = np.linalg.solve(of_label, means[:, label].T).T
        moved = (means - by_label @ within) @ to_weights
        products = (bias[:, :, None] * moved[:, None]).reshape(len(bias), -1)
        if name == "fit":
            products = np.sum(bias * moved, axis=1, keepdims=True) / np.sqrt(bias.shape[1]) * np.eye(1, width)
        noise = (
            moments.sums_noise
            + np.square(trust) @ moments.cross_noise * np.square(by_label).sum(axis=1) * sizes**2
        )
        noise *= np.square(bias).mean(axis=1) * np.square(to_weights[1:]).sum(axis=0).mean()
        # Where a site's labels are its own, the others cannot tell what features those should have.
        apart = sizes * np.sum(by_label * means[:, label], axis=1)
        shift = products * sizes[:, None]
        noise += np.square(shift).mean(axis=1) * np.square(apart / (1 + apart))
        if not self.plan.bounded:
            return Displacement(shift, noise)
        # Inside these products the residuals are clipped further, which changes their sum.
        by_clipping = np.square(bias).mean(axis=1) + WEAKENED * model.error / bias.shape[1]
        doubt = moved * np.sqrt(totals_noise + by_clipping * np.square(sizes))[:, None]
        if name == "fit":
            return Displacement(shift, noise, np.linalg.norm(doubt, axis=1)[:, None] * np.eye(1, width))
        return Displacement(shift, noise, doubt)

    def _values(self, question: Question) -> Values:
        name, sums = question.name, self.sums
        totals, noise = stacked(sums, name)
        squares, squares_noise = stacked(sums, f"{name}: squares")
        products, products_noise = self._products(name, question.width)
        crowding = self._crowding(name, squares.sum(axis=1)) if f"{name}: sketch" in sums[0] else None
        unit = self.moments.label_variance if name in _OF_RESIDUALS else None
        explained = _EXPLAINED if name in ("columns", "pairs", "fit") else _EXPLAINED_OF_RESIDUALS
        found = totals, noise, squares, squares_noise, products, products_noise, crowding
        return Values(*found, unit, self.profiles.layout.has_subjects, explained, question.bound)

    def _products(self, name: str, width: int) -> tuple[Array, Array]:
        """Each site's products with the entries of B, in their order; and the noise in each."""
        parts = [part for part in (f"{name}: by label", f"{name}: by feature") if part in self.sums[0]]
        count = sum(len(self.sums[0][part].values) for part in parts)
        products, noise = (
            np.empty((len(self.sums), count, width), np.float32),
            np.empty((len(self.sums), count)),
        )
        is_label = np.arange(count) < self.plan.functions
        if len(parts) > 1:
            is_label = np.roll(is_label, self.plan.width - 1)
        for k, site in enumerate(self.sums):
            for part, places in zip(parts, (is_label, ~is_label), strict=False):
                products[k, places], noise[k, places] = site[part].values, site[part].noise
        return products, noise

    def _crowding(self, name: str, squares: Array) -> Array:
        """From the sum of (a·b)² over pairs of a site's subjects, which is Chen and Qin's variance."""
        (sketch, noise), (fourth, more) = (
            stacked(self.sums, f"{name}: {part}", np.float32) for part in ("sketch", "fourth")
        )
        _, width, sketched = sketch.shape
        scale = width**2 / sketched / np.maximum(np.square(squares), TINY)
        found = scale * (np.square(sketch).sum(axis=(1, 2)) - fourth[:, 0] - noise * width * sketched)
        belief = 1 / (1 + np.square(scale) * (2 * width * sketched * np.square(noise) + more))
        return np.asarray((belief * found + (1 - belief) * 2).clip(1, width))

    def _moved_products(self, among: Mask) -> Displacement:
        """What a site's means and spreads add to its products of two columns."""
        moments, (first, second) = self.moments, self.plan.pairs.T + 1
        spread, means = self.spreads, moments.means
        usual = np.average(self.site_correlations, axis=0, weights=moments.sizes * moments.trust * among)
        moved = means[:, first] * means[:, second] + usual * spread[:, first] * spread[:, second]
        noise = 2 * moments.sums_noise * np.square(means[:, first]).mean(axis=1) + np.minimum(
            moments.gram_noise, moments.sizes
        )
        return Displacement(moved * moments.sizes[:, None], noise)

    @cached_property
    def spreads(self) -> Array:
        """Each site's standard deviation of each entry of z. Noise draws it towards the pooled one."""
        moments = self.moments
        own = np.diagonal(moments.gram, axis1=1, axis2=2) / moments.sizes[:, None] - np.square(moments.means)
        belief = (moments.sizes / (moments.sizes + moments.gram_noise))[:, None]
        return np.asarray(np.sqrt((belief * own + (1 - belief) * moments.covariance.diagonal()).clip(0)))

    @cached_property
    def site_correlations(self) -> Array:
        """Sites x pairs of columns."""
        moments, (first, second) = self.moments, self.plan.pairs.T + 1
        products = stacked(self.sums, "pairs")[0] / moments.sizes[:, None]
        covariance = products - moments.means[:, first] * moments.means[:, second]
        return np.asarray(
            (covariance / (self.spreads[:, first] * self.spreads[:, second] + 1e-6)).clip(-1, 1)
        )

    @cached_property
    def _bases(self) -> dict[tuple[str, ...], Basis]:
        moments, plan = self.moments, self.plan
        end, size = plan.width + plan.functions, moments.gram.shape[1]
        is_label = (np.arange(size) >= plan.width) & (np.arange(size) < end)
        sums_noise = np.where(is_label, moments.label_noise[:, None], moments.sums_noise[:, None])
        gram_noise = np.where(is_label, moments.label_gram_noise[:, None], moments.gram_noise[:, None])
        # The label's few functions may explain as much as all the features.
        plain = np.where(is_label, np.sqrt(max(plan.width / moments.label_variance, plan.functions**2)), 1)
        # A base rate is judged under the pooled model's own penalties, as its bias is.
        as_fitted = plain.copy()
        if "residuals" in self.values:
            as_fitted[: plan.width] = np.minimum(moments.within[1] ** -0.5, 1)

        def basis(places: Array, scale: Array) -> Basis:
            gram, rest = moments.gram, places[1:]
            if len(places) <= 1 + plan.functions:
                # A few entries are added up faster on their own.
                gram, places = gram[:, places[:, None], places], np.arange(len(places))
            return Basis(gram, places, sums_noise[:, rest], gram_noise[:, rest], scale[rest])

        return {
            (): basis(np.arange(1), plain),
            ("label",): basis(np.r_[0, plan.width : end], plain),
            ("features",): basis(np.r_[: plan.width, end:size], as_fitted),
            ("features", "label"): basis(np.arange(size), plain),
        }

    def given(self, name: str, *allowed_for: str) -> tuple[Values, Basis]:
        """A question's values, and B: a 1 and any of "features" and "label"."""
        values, basis = self.values[name], self._bases[allowed_for]
        if len(basis.places) <= values.products.shape[1]:
            places = np.r_[
                : self.plan.width - 1, self.plan.width - 1 + self.plan.functions : values.products.shape[1]
            ]
            places = places if allowed_for else places[:0]
            values = replace(
                values, products=values.products[:, places], products_noise=values.products_noise[:, places]
            )
        return values, basis

    def _tests(self, names: Sequence[str], *allowed_for: str, tolerance: Array | float = 0) -> list[Test]:
        return [
            contrasting(*self.given(name, *allowed_for), tolerance) for name in names if name in self.values
        ]

    @cached_property
    def tests(self) -> dict[str, Test]:
        """Those of "P(y)", "P(x)", "P(x|y)", "base rate" and "slopes" that the data allows."""
        if self.is_drowned:
            return {}
        found = {"P(y)": self._tests(["label"]), "P(x)": self._tests(["features", "columns", "pairs"])}
        if self.plan.targets:
            found["P(x|y)"] = self._tests(["within", "columns"], "label")
        if "residuals" in self.values:
            found["base rate"] = [contrasting(*self._base_rates, self._misfit)]
            found["slopes"] = [self.slopes()]
        return {name: any_of(tests) for name, tests in found.items() if tests}

    def slopes(self, tolerance: Array | float = 0) -> Test:
        """The test of slopes, beyond the model's errors and any further `tolerance`."""
        tolerance = tolerance + self.model_error
        return any_of(self._tests(["slopes", "confusion", "fit"], "features", "label", tolerance=tolerance))

    @cached_property
    def model_error(self) -> Array:
        """Each site's effect in the slopes that is put down to the model."""
        error = MODEL_ERROR * self.fit.remoteness
        if self.plan.label == "time" and self.biases:
            # A hazard ratio multiplies the time at risk, and with it the slopes of a martingale residual.
            explained = 1 - self.model.error / self.moments.label_variance
            error = error + max(explained, 0) * np.square(self.biases.bias)
        return np.asarray(error)

    @cached_property
    def _misfit(self) -> float:
        """The effect in the base rates that is put down to a model which noise has kept from fitting.

        A slope that is left in the residuals within the sites goes on between them, up to twice as steep.
        """
        if not self.plan.bounded:
            return 0
        slopes, residuals, moments = self.values["slopes"], self.values["residuals"], self.moments
        sizes, count, to_columns = moments.sizes[:, None], slopes.sums.shape[1], self.model.to_columns
        bias, means = residuals.sums @ self.model.watched, moments.means[:, : len(to_columns)] @ to_columns
        left = (slopes.sums - (bias[:, :, None] * means[:, None]).reshape(len(sizes), -1)) / sizes
        chance = slopes.squares.sum(axis=1).clip(0) + slopes.noise * count
        chance += residuals.noise * bias.shape[1] * np.square(means).sum(axis=1)
        chance /= np.square(moments.sizes)
        apart = moments.means[:, self.plan.linear] - moments.mean[self.plan.linear]
        blur = apart.shape[1] * (moments.sizes + moments.sums_noise) / np.square(moments.sizes)
        steepness, distance = (
            max(np.average(np.square(each).sum(axis=1) - error, weights=error**-2.0), 0)
            for each, error in ((left, chance), (apart, blur))
        )
        return float(4 * steepness * distance / moments.label_variance)

    @cached_property
    def fit(self) -> Contrast:
        """How much more closely than usual each site's labels follow the model, as its first value."""
        return Contrast(*self.given("fit", "features", "label"), self.everyone)

    @cached_property
    def _base_rates(self) -> tuple[Values, Basis]:
        if self.plan.label != "time" or self.biases is None:
            return self.given("residuals", "features")
        # A residual grows with follow-up, so only the table of events tells what a site should have seen.
        values, basis = self.given("residuals")
        surplus, variance, noise = self.biases.surplus
        squares = (variance * self.independence)[:, None]
        return replace(
            values, sums=surplus[:, None], squares=squares, noise=noise, squares_noise=0 * noise
        ), basis

    @cached_property
    def base_rates(self) -> Contrast:
        """The sites' residuals, given the features."""
        return Contrast(*self.given("residuals", "features"), self.everyone)

    @cached_property
    def biases(self) -> Biases | None:
        """Each site's difference from the average one at the same features, if there is one target."""
        if self.plan.targets != 1 or self.plan.label == "findings" or self.moments.label_variance <= 1e-9:
            return None
        if self.is_drowned:
            return None
        return estimate_biases(self.plan, self.moments, self.sums, self.independence)

    @property
    def overlap(self) -> Array:
        """The share of each site's information that is left once the features are allowed for."""
        if "residuals" in self.values:
            return np.asarray(self.base_rates.overlap)
        # Only the leverage is needed, which does not depend on the values.
        sizes, basis = self.moments.sizes, self._bases["features",]
        nothing, products = np.zeros(len(sizes)), np.zeros(basis.sums_noise.shape)
        values = Values(
            nothing[:, None], nothing, sizes[:, None], nothing, products[:, :, None], products, None
        )
        return np.asarray(Contrast(values, basis, self.everyone).overlap)
