"""From the five tests to the four answers, the fewest causes that explain them, and the names of kinds."""

from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtri, ndtri

from fedskew.core.arrays import Array, Mask
from fedskew.diagnosis.model.compare import Comparison, Odd, Test, any_of, single_out
from fedskew.diagnosis.model.evidence import Evidence
from fedskew.diagnosis.model.labelling import Labelling
from fedskew.diagnosis.result import (
    ALPHA,
    LARGE,
    LEVEL,
    QUESTIONS,
    Answer,
    CauseName,
    Status,
    grade_of,
)

FEATURE_SKEW, LABEL_SKEW = "feature-skew", "label-skew"
LOOKS, CONCEPT = "same-label-different-features", "same-features-different-label"
# The tails of the tests are approximate below this.
_SMALLEST_P = 0.001
# The variance of the noise in a logistic model, and in one of proportional hazards.
_LATENT = {"classes": np.pi**2 / 3, "time": np.pi**2 / 6}


def causes_of(labels: bool, features: bool, within_labels: bool, base_rate: bool) -> set[CauseName]:
    """The one table: the causes, given which of P(y), P(x), P(x|y) and the base rate differ.

    A label mix moves P(x) too, and selection on the features moves P(y). So each is named only for what the
    other cannot explain.
    """
    causes: set[CauseName] = set()
    if features and (within_labels or not labels):
        causes.add("features")
    if labels and (base_rate or not causes):
        causes.add("label-mix")
    return causes


def rate_scale(evidence: Evidence) -> Callable[[float], float]:
    """What a share of the label's variance is on the scale of odds or hazards, where a rare event counts."""
    latent = _LATENT.get(evidence.plan.label) if evidence.plan.targets == 1 else None
    if latent is None:
        return lambda effect: effect
    noise = latent * evidence.moments.label_variance
    return lambda effect: max(effect, effect / (effect + noise))


def comparisons(evidence: Evidence) -> dict[str, Comparison]:
    """The evidence of all sites on each test that the data allows, and on P(y|x)."""
    found, scale = (
        {name: test(evidence.everyone) for name, test in evidence.tests.items()},
        rate_scale(evidence),
    )
    for name in found.keys() & {"P(y)", "base rate"}:
        each = found[name]
        error = (scale(each.effect + 2 * each.error) - scale(each.effect)) / 2
        found[name] = replace(each, effect=scale(each.effect), error=error, detectable=scale(each.detectable))
    if "slopes" in found:
        base, slopes = found["base rate"], found["slopes"]
        found["P(y|x)"] = replace(
            any_of([lambda _: base, lambda _: slopes])(evidence.everyone),
            effect=min(base.effect + slopes.effect, 1),
            error=float(np.hypot(base.error, slopes.error)),
            detectable=max(base.detectable, slopes.detectable),
        )
    elif "P(y)" in found and "P(x)" in found:
        # There is nothing to model: the features or the label are the same in all rows.
        found["P(y|x)"] = found["P(y)"]
    return found


def decide(found: Mapping[str, Comparison], doubts: Mapping[str, str], too_little: str) -> dict[str, Answer]:
    """Each question's answer, with the chance of any false alarm held at LEVEL (Holm 1979).

    A question stays open if it is among the `doubts`, or if a large effect is seen or could be missed.
    """
    ranked, differing = sorted((found[name].p_value, name) for name in QUESTIONS if name in found), set()
    for place, (p_value, name) in enumerate(ranked):
        if p_value > LEVEL / (len(ranked) - place):
            break
        differing.add(name)
    answers = {}
    for name in QUESTIONS:
        if (each := found.get(name)) is None:
            answers[name] = Answer("undetermined", None, None, doubts[name])
            continue
        reason = None
        if name not in differing:
            reason = doubts.get(name, too_little if max(each.detectable, each.effect) > LARGE else None)
        status: Status = "differs" if name in differing else "undetermined" if reason else "same"
        interval = max(each.effect - 2 * each.error, 0), min(each.effect + 2 * each.error, 1)
        parts = [part for part in ("base rate", "slopes") if part in found and name == "P(y|x)"]
        p_values = {part: max(float(found[part].p_value), _SMALLEST_P) for part in [name, *parts]}
        p_value, grade = p_values.pop(name), grade_of(each.effect)
        answers[name] = Answer(
            status, each.effect, p_value, reason, interval, grade, each.detectable, p_values
        )
    return answers


@dataclass(frozen=True)
class Culprit:
    """A cause's size, its sites, and the effect at the furthest of those."""

    size: float
    odd: Odd
    furthest: float

    @classmethod
    def of(cls, found: Comparison, odd: Odd, scale: Callable[[float], float] = float) -> "Culprit":
        """From a test's result."""
        return cls(scale(found.effect), odd, scale(found.site_effect[odd.sites].max(initial=0)))


@dataclass(frozen=True)
class Verdict:
    """The causes. `unsure` if slopes differ, but a new look may explain that."""

    causes: Mapping[CauseName, Culprit]
    unsure: bool


def find_causes(evidence: Evidence, labelling: Labelling, differing: Set[str], faulty: bool) -> Verdict:
    """The causes. `faulty` if a site keeps a column in its own way, which no label explains."""
    tests, everyone = evidence.tests, evidence.everyone
    labels, features, within, given_x = (name in differing for name in QUESTIONS)

    def differs(test: Test, among: Mask = everyone) -> bool:
        return test(among).p_value <= ALPHA

    def culprit(test: Test, among: Mask, scale: Callable[[float], float] = float) -> Culprit:
        return Culprit.of(test(among), single_out(test, among), scale)

    causes: dict[CauseName, Culprit] = {}
    of_features, base_rate, rest = "P(x|y)" if labels else "P(x)", given_x, everyone
    slopes = given_x and "slopes" in tests and differs(tests["slopes"])
    if slopes:
        # Other labels move P(y) and P(x|y) too, so the rest is judged on the sites that do not have them.
        others = labelling.others
        mixed = "label-mix" in causes_of(
            labels and differs(tests["P(y)"], others), features, within, differs(tests["base rate"], others)
        )
        new_look = features and (not mixed or faulty or differs(labelling.beyond_labels))
        base_rate = differs(tests["base rate"])
        if not new_look or labelling.swaps or labelling.noisy.any() or differs(labelling.beyond_looks):
            causes["labelling"] = Culprit.of(tests["slopes"](everyone), labelling.odd)
            # Where no rest agrees, only features that move with the labels show a label mix.
            labels = base_rate = mixed and (features or not labelling.odd.widespread)
            features = within = new_look and (
                not mixed or faulty or differs(labelling.beyond_labelling, others)
            )
            rest, of_features = others, "P(x)"
    names = causes_of(labels, features, within, base_rate)
    if "features" in names:
        beside_both = "labelling" in causes and "label-mix" in names and not faulty
        causes["features"] = culprit(
            labelling.beyond_labelling if beside_both else tests[of_features], everyone
        )
    if "label-mix" in names:
        test = tests.get("base rate", tests["P(y)"]) if "features" in names else tests["P(y)"]
        causes["label-mix"] = culprit(test, rest, rate_scale(evidence))
    if set(causes) == {"labelling"}:
        # It is then behind the base rates too, as where a rare label is inverted.
        size = min(causes["labelling"].size + tests["base rate"](everyone).effect, 1)
        causes["labelling"] = replace(causes["labelling"], size=size)
    return Verdict(causes, slopes and "labelling" not in causes)


def name_kinds(answers: Mapping[str, Answer], causes: Set[CauseName]) -> tuple[set[str], set[str]]:
    """The kinds whose definition fits, and those that the data cannot tell from them."""
    y, x, x_given_y, y_given_x = (answers[q].status == "differs" for q in QUESTIONS)
    open_ = {q for q in QUESTIONS if answers[q].status == "undetermined"}
    if len(causes) > 1:
        return {"mixed"}, set() if y else {LOOKS}
    if "labelling" in causes:
        return {CONCEPT}, set()
    if "label-mix" in causes:
        if x_given_y:
            # With equal P(x), other label shares can only come from another P(y|x).
            return ({CONCEPT}, set()) if y_given_x else (set(), {CONCEPT, FEATURE_SKEW})
        also = {CONCEPT} if not x else set()
        also |= {FEATURE_SKEW} if not y_given_x and (x or "P(x)" in open_) else set()
        return {LABEL_SKEW}, also | ({"mixed"} if "P(x|y)" in open_ else set())
    if "features" in causes:
        if answers["P(y)"].p_value is None:
            return {FEATURE_SKEW}, {LABEL_SKEW, LOOKS}
        # A new style fits both definitions.
        kinds = {FEATURE_SKEW} | ({LOOKS} if not y and (x_given_y or y_given_x) else set())
        also = ({LOOKS} if not y else set()) | ({"mixed"} if open_ & {"P(y)", "P(y|x)"} else set())
        return kinds, also - kinds
    # Equal P(x) and P(y|x) imply equal P(x|y), so one of the first two was missed.
    return set(), {FEATURE_SKEW, LOOKS, CONCEPT} if (x_given_y or y_given_x) and not (x or y) else set()


def sizes_matter(sizes: Array, noise: float = 0) -> bool:
    """Whether sizes differ by enough to matter, after allowing for chance and for `noise` of this variance.

    That is so if the largest is twice the smallest, or if the coefficient of variation reaches 0.3.
    """
    mean, count = sizes.mean(), len(sizes)
    chance = mean + noise
    # The square root of a count varies by 1/2.
    margin = -ndtri(ALPHA / 2 / count) / 2 * np.sqrt(chance / mean)
    doubled = np.sqrt(sizes.max()) - margin >= np.sqrt(2) * (np.sqrt(sizes.min()) + margin)
    beyond_chance = sizes.var() * count / chance > chdtri(count - 1, ALPHA / 2)
    return bool(doubled or (beyond_chance and sizes.var() - chance >= (0.3 * mean) ** 2))
