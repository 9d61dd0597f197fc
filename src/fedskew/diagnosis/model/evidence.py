"""All three rounds of sums, and the five tests."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from fedskew.core.arrays import Array, Mask
from fedskew.diagnosis.model.bias import Biases, estimate_biases
from fedskew.diagnosis.model.compare import Basis, Contrast, Test, Values, any_of, test_of
from fedskew.diagnosis.model.moments import TINY, Moments, repaired, stacked
from fedskew.diagnosis.model.plan import Model, Plan
from fedskew.diagnosis.model.profiles import Profiles
from fedskew.diagnosis.model.release import Sums
from fedskew.diagnosis.model.statistics import Question, questions

# What is left of a model's errors after allowing for B is a product of two errors, and grows with a site's
# distance from the others. At a distance of one deviation or more, so much of the label's variance is put
# down to it.
MODEL_ERROR = 0.01
# The label's functions are few and vary little, so their coefficients are hardly held back.
_LABEL_SCALE = 10
import os

LOOSER = float(os.environ.get("LOOSER", 10))
BT = float(os.environ.get("BT", 0.2))
_OF_RESIDUALS = ("residuals", "slopes", "confusion", "fit")


@dataclass(frozen=True)
class Evidence:
    """What the coordinator has after the last round."""

    profiles: Profiles
    plan: Plan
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

    def _both_shifts(self, name: str, width: int, among: Mask) -> tuple[Array, Array]:
        """The product of each site's shifts in the residuals and in the features of a label, and its noise.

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
        moved = (means - means[:, label] @ np.linalg.solve(of_label, within)) @ to_weights
        products = (bias[:, :, None] * moved[:, None]).reshape(len(bias), -1)
        if name == "fit":
            products = np.sum(bias * moved, axis=1, keepdims=True) / np.sqrt(bias.shape[1]) * np.eye(1, width)
        noise = (
            np.square(bias).mean(axis=1) * moments.sums_noise * np.square(to_weights[1:]).sum(axis=0).mean()
        )
        return products * sizes[:, None], noise + np.square(moved).mean(axis=1) * totals_noise

    def _values(self, question: Question) -> Values:
        name, sums = question.name, self.sums
        totals, noise = stacked(sums, name)
        squares, squares_noise = stacked(sums, f"{name}: squares")
        products, products_noise = np.zeros((len(sums), 0, question.width)), np.zeros(len(sums))
        if f"{name}: products" in sums[0]:
            products, products_noise = stacked(sums, f"{name}: products", np.float32)
        crowding = self._crowding(name, squares.sum(axis=1)) if f"{name}: sketch" in sums[0] else None
        unit = self.moments.label_variance if name in _OF_RESIDUALS else None
        return Values(
            totals, noise, squares, squares_noise, products, products_noise, crowding, unit, self.independence
        )

    def _crowding(self, name: str, squares: Array) -> Array:
        """From the sum of (a·b)² over pairs of a site's subjects, which is Chen and Qin's variance."""
        (sketch, noise), (fourth, more) = (
            stacked(self.sums, f"{name}: {part}") for part in ("sketch", "fourth")
        )
        _, width, sketched = sketch.shape
        scale = width**2 / sketched / np.maximum(np.square(squares), TINY)
        found = scale * (np.square(sketch).sum(axis=(1, 2)) - fourth[:, 0] - noise * width * sketched)
        belief = 1 / (1 + np.square(scale) * (2 * width * sketched * np.square(noise) + more))
        return np.asarray((belief * found + (1 - belief) * 2).clip(1, width))

    def _moved_products(self, among: Mask) -> tuple[Array, Array]:
        """What a site's means and spreads add to its products of two columns, and the noise in that."""
        moments, (first, second) = self.moments, self.plan.pairs.T + 1
        spread, means = self.spreads, moments.means
        usual = np.average(self.site_correlations, axis=0, weights=moments.sizes * moments.trust * among)
        moved = means[:, first] * means[:, second] + usual * spread[:, first] * spread[:, second]
        noise = 2 * moments.sums_noise * np.square(means[:, first]).mean(axis=1) + np.minimum(
            moments.gram_noise, moments.sizes
        )
        return moved * moments.sizes[:, None], noise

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
        noise = moments.label_noise, moments.label_gram_noise

        def of_label(places: Array) -> Basis:
            gram = moments.gram[:, places[:, None], places]
            return Basis(gram, np.arange(len(places)), *noise, np.full(len(places) - 1, _LABEL_SCALE))

        def of_features(places: Array, scale: Array) -> Basis:
            return Basis(moments.gram, places, moments.sums_noise, moments.gram_noise, scale[places[1:]])

        # A base rate is judged under the pooled model's own penalties, loosened, as its bias is.
        as_fitted = np.ones(size)
        if "residuals" in self.values:
            as_fitted[: plan.width] = np.minimum(np.sqrt(LOOSER / moments.within[1]), 1)
        return {
            (): of_label(np.arange(1)),
            ("label",): of_label(np.r_[0, plan.width : end]),
            ("features",): of_features(np.r_[: plan.width, end:size], as_fitted),
            ("features", "label"): of_features(np.arange(size), np.ones(size)),
        }

    def given(self, name: str, *allowed_for: str) -> tuple[Values, Basis]:
        """A question's values, and B: a 1 and any of "features" and "label"."""
        values, basis = self.values[name], self._bases[allowed_for]
        if len(basis.places) <= values.products.shape[1]:
            values = replace(values, products=values.products[:, basis.places[1:] - 1])
        return values, basis

    def _tests(self, names: Sequence[str], *allowed_for: str, tolerance: Array | float = 0) -> list[Test]:
        return [test_of(*self.given(name, *allowed_for), tolerance) for name in names if name in self.values]

    @cached_property
    def tests(self) -> dict[str, Test]:
        """Those of "P(y)", "P(x)", "P(x|y)", "base rate" and "slopes" that the data allows."""
        found = {"P(y)": self._tests(["label"]), "P(x)": self._tests(["features", "columns", "pairs"])}
        if self.plan.targets:
            found["P(x|y)"] = self._tests(["within", "columns"], "label")
        if "residuals" in self.values:
            found["base rate"] = [test_of(*self._base_rates, BT * MODEL_ERROR * self.base_rates.remoteness)]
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
        """Each site's difference from the average one at the same features, if the label is a single value."""
        if self.plan.targets != 1 or self.plan.label == "findings" or self.moments.label_variance <= 1e-9:
            return None
        return estimate_biases(self.plan, self.moments, self.sums, self.independence)

    @property
    def overlap(self) -> Array:
        """The share of each site's information that is left once the features are allowed for."""
        if "residuals" in self.values:
            return self.base_rates.overlap
        moments, nothing = self.moments, np.zeros(len(self.sums))
        ones = Values(
            nothing[:, None],
            nothing,
            moments.sizes[:, None],
            nothing,
            0 * moments.gram[:, 1 : self.plan.width, :1],
            nothing,
            None,
        )
        basis = self._bases["features",]
        return Contrast(ones, basis, self.everyone).overlap
