"""From the evidence to the four answers, the names of kinds, and the fewest causes that explain them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtri, ndtri

from fedskew.core.arrays import Array, Codes, Mask
from fedskew.diagnosis.coordinator.compare import NAMING_LEVEL, Comparison, Odd, Test, any_of, single_out
from fedskew.diagnosis.coordinator.concept import LEAST_OVERLAP, Concept, slopes_on_others
from fedskew.diagnosis.coordinator.evidence import Evidence
from fedskew.diagnosis.result import LEVEL, NEGLIGIBLE, QUESTIONS, Answer, CauseName, Status, grade_of

# Label skew alone moves P(y|x), so it takes a slope this far beyond doubt to overrule an equal P(x|y).
_BEYOND_DOUBT = 1e-5


def find_causes(
    evidence: Evidence, concept: Concept | None, answers: Mapping[str, Answer]
) -> dict[CauseName, tuple[float, Odd]]:
    """Each cause with its size and its sites. Labelling comes first, since it can pass for the other two."""
    differs = {question for question, answer in answers.items() if answer.status == "differs"}
    everyone = reliable = evidence.sites.everyone
    causes: dict[CauseName, tuple[float, Odd]] = {}

    def add(name: CauseName, test: Test, among: Mask) -> None:
        causes[name] = test(among).effect, single_out(test, among)

    if concept and _labelling_differs(concept, differs):
        odd = _mislabelling(concept)
        causes["labelling"] = concept.relation_effect, odd
        reliable = _reliable(odd, concept.models.group)
    relabelled = "labelling" in causes
    if "P(y)" not in differs:
        if "P(x)" in differs:
            add("features", evidence.tests["P(x)"], everyone)
    elif {"P(x)", "P(x|y)"} <= differs and not (
        concept and relabelled and _labels_explain_x(concept, reliable)
    ):
        add("features", evidence.within_labels if relabelled else evidence.tests["P(x|y)"], reliable)
        # Selection on x moves the label shares too, so the base rates have to differ beyond it.
        if concept and (_base_rates_differ(concept, reliable) if relabelled else "P(y|x)" in differs):
            add("label-mix", concept.base_rates, reliable)
    elif not relabelled or "P(x)" in differs or _differ(evidence.tests["P(y)"], reliable):
        add("label-mix", evidence.tests["P(y)"], everyone)
    if set(causes) == {"labelling"}:
        # It is then behind the base rates too, as where a rare label is inverted.
        causes["labelling"] = answers["P(y|x)"].effect or 0, causes["labelling"][1]
    return causes


def _differ(test: Test, among: Mask) -> bool:
    return test(among).p_value <= NAMING_LEVEL


def _labelling_differs(concept: Concept, differs: set[str]) -> bool:
    everyone = concept.evidence.sites.everyone
    if "P(y|x)" not in differs:
        return False
    if "P(y)" in differs and "P(x|y)" not in differs:
        return concept.weak_slopes(everyone).p_value < _BEYOND_DOUBT
    # With equal features and equal label shares, nothing else is left.
    return not differs & {"P(x)", "P(y)"} or _differ(concept.relation, everyone)


def _mislabelling(concept: Concept) -> Odd:
    everyone = concept.evidence.sites.everyone
    swappers = sorted({site for swap in concept.swaps for site in swap.sites})
    rest = ~np.isin(np.arange(len(everyone)), swappers)
    # Where many sites swap, the others' model is as often against a site as for it.
    test = any_of([concept.interactions, concept.weak_slopes]) if swappers else concept.relation
    odd = single_out(test, rest if rest.sum() > 1 else everyone)
    return Odd(
        list(dict.fromkeys(swappers + odd.sites)), odd.widespread and (bool(odd.sites) or not swappers)
    )


def _reliable(odd: Odd, group: Codes) -> Mask:
    """The sites that are not named, nor in a group that mostly is; or all, if that leaves too few."""
    named = np.isin(np.arange(len(group)), odd.sites)
    reliable = ~named & (np.bincount(group, named) <= np.bincount(group) / 2)[group]
    return np.asarray(reliable | (reliable.sum() < 2))


def _labels_explain_x(concept: Concept, reliable: Mask) -> bool:
    """Whether labelling and a label mix are enough to explain how the features differ."""
    if concept.evidence.beyond_labels:
        return False
    within = concept.evidence.within_labels(reliable)
    # Other labels can move the features of a label by no more than the labels' features differ.
    small = within.effect < concept.evidence.label_share + NEGLIGIBLE
    return within.p_value > NAMING_LEVEL or (small and _base_rates_differ(concept, reliable))


def _base_rates_differ(concept: Concept, among: Mask) -> bool:
    return _differ(concept.base_rates, among) and _differ(concept.evidence.tests["P(y)"], among)


FEATURE_SKEW, LABEL_SKEW = "feature-skew", "label-skew"
LOOKS, CONCEPT = "same-label-different-features", "same-features-different-label"
_FEWEST_MOVABLE = 20
_SMALLEST_P = 0.001
_NO_OVERLAP = "the clients do not overlap: x all but gives the client away"
_OWN_MODELS = "other features and other labelling would both explain why a separate model does better"


@dataclass(frozen=True)
class Doubt:
    """Why finding no difference would prove little, and at which sites if it is only some."""

    reason: str
    sites: tuple[int, ...] = ()


def _movable(counts: Array) -> int:
    """How many rows lie outside the largest site of their stratum. Only those give a comparison."""
    return int(counts.sum() - counts.max(axis=0).sum())


def doubts(evidence: Evidence, concept: Concept | None) -> dict[str, Doubt]:
    """The doubts about each question."""
    layout, subjects, found = evidence.layout, evidence.sites.subjects, dict[str, Doubt]()
    if min(_movable(subjects), subjects.sum() - len(subjects)) < _FEWEST_MOVABLE:
        unit = "rows" if subjects.sum() == evidence.strata.sum() else "subjects"
        found = dict.fromkeys(QUESTIONS, Doubt(f"too few {unit} to compare the clients"))
    elif _movable(evidence.strata) < _FEWEST_MOVABLE:
        found["P(x|y)"] = Doubt("the clients do not overlap: they have too few rows with a label in common")
    if not layout.labelled:
        found |= dict.fromkeys(("P(y)", "P(x|y)", "P(y|x)"), Doubt("labels are missing"))
    elif not layout.has_features:
        found |= dict.fromkeys(("P(x)", "P(x|y)", "P(y|x)"), Doubt("there are no features"))
    elif concept is None:
        if np.count_nonzero(evidence.strata.sum(axis=0)) > 1 and "linear" in evidence.features.blind:
            found.setdefault("P(y|x)", Doubt("too few rows to model the label"))
    elif evidence.shifted:
        slope, error = slopes_on_others(evidence.fits)
        # Where the others' model holds at a site all the same, no overlap is needed to see that.
        unseen = (evidence.overlap < LEAST_OVERLAP) & ~((slope > 0.5) & (slope > 3 * error))
        # A curve that bends between the clients explains a gain from own models as well as labelling does.
        for reason, where in {_NO_OVERLAP: unseen, _OWN_MODELS: concept.unexplained}.items():
            if where.any():
                found.setdefault(
                    "P(y|x)",
                    Doubt(reason, () if where.mean() > 0.5 else tuple(np.flatnonzero(where).tolist())),
                )
    return found


def comparisons(evidence: Evidence, concept: Concept | None) -> dict[str, Comparison]:
    """The evidence on each question that can be tested."""
    if evidence.sites.too_few_subjects:
        return {}
    found, everyone = dict(evidence.found), evidence.sites.everyone
    if concept is not None:
        base, relation = concept.base_rates(everyone), concept.relation(everyone)
        # Where P(x) differs, slopes that differ may be the model's errors, until a test says otherwise.
        effect, error, headroom = concept.relation_effect, relation.error, 0.0
        if evidence.shifted and relation.p_value > NAMING_LEVEL:
            effect, error, headroom = 0, 0, effect
        found["P(y|x)"] = replace(
            any_of([lambda _: base, lambda _: relation])(everyone),
            effect=min(base.effect + effect, 1),
            error=float(np.hypot(base.error, error)),
            headroom=headroom,
        )
    elif "P(x|y)" in found and "linear" not in evidence.features.blind:
        found["P(y|x)"] = found["P(y)"]
    if evidence.withheld and evidence.withheld.thins_classes and "P(x|y)" in found:
        # Leaving out rare classes moves these two. They cannot truly differ unless P(y) or P(x|y) does.
        floor = min(found["P(y)"].p_value, found["P(x|y)"].p_value)
        for question in found.keys() & {"P(x)", "P(y|x)"}:
            found[question] = replace(found[question], p_value=max(found[question].p_value, floor))
    return found


def decide(found: Mapping[str, Comparison], reasons: Mapping[str, str]) -> dict[str, Answer]:
    """Each question's status, with the chance of any false alarm held at LEVEL (Holm 1979)."""
    ranked, differing = sorted((each.p_value, name) for name, each in found.items()), set()
    for place, (p_value, name) in enumerate(ranked):
        if p_value > LEVEL / (len(ranked) - place):
            break
        differing.add(name)
    answers = {}
    for name in QUESTIONS:
        reason = None if name in differing else reasons.get(name)
        status: Status = "differs" if name in differing else "undetermined" if reason else "same"
        if (each := found.get(name)) is None:
            answers[name] = (
                Answer(status, None, None, reason)
                if reason
                else Answer(status, 0, 1, None, (0, 0), grade_of(0))
            )
            continue
        effect, margin = float(each.effect), 2 * float(each.error)
        interval = max(effect - margin, 0), min(effect + margin + each.headroom, 1)
        answers[name] = Answer(
            status, effect, max(float(each.p_value), _SMALLEST_P), reason, interval, grade_of(effect)
        )
    return answers


def name_kinds(answers: Mapping[str, Answer], causes: set[CauseName]) -> tuple[set[str], set[str]]:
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
        if "P(y)" in open_:
            return {FEATURE_SKEW}, {LABEL_SKEW, LOOKS}
        # A new style fits both definitions.
        kinds = ({FEATURE_SKEW} if not y_given_x else set()) | (
            {LOOKS} if not y and (x_given_y or y_given_x) else set()
        )
        also = ({LOOKS} if not y else set()) | ({"mixed"} if "P(y|x)" in open_ else set())
        return kinds or {"mixed"}, also - kinds
    # Equal P(x) and P(y|x) imply equal P(x|y), so one of the first two was missed.
    return set(), {FEATURE_SKEW, LOOKS, CONCEPT} if x_given_y or y_given_x else set()


def sizes_matter(sizes: Array) -> bool:
    """Whether sizes differ by enough to matter, after allowing for what chance gives equal clients.

    That is so if the largest is twice the smallest, or if the coefficient of variation reaches 0.3.
    """
    mean, count = sizes.mean(), len(sizes)
    # The square root of a count varies by 1/2.
    margin = -ndtri(LEVEL / 10 / count) / 2
    doubled = np.sqrt(sizes.max()) - margin >= np.sqrt(2) * (np.sqrt(sizes.min()) + margin)
    beyond_chance = sizes.var() * count / mean > chdtri(count - 1, LEVEL / 10)
    return bool(doubled or (beyond_chance and sizes.var() - mean >= (0.3 * mean) ** 2))
