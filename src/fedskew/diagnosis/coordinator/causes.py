"""The fewest causes that explain the four answers."""

from collections.abc import Mapping

import numpy as np

from fedskew.core.types import Codes, Mask
from fedskew.diagnosis.coordinator.compare import NAMING_LEVEL, Odd, Test, any_of, single_out
from fedskew.diagnosis.coordinator.concept import Concept
from fedskew.diagnosis.coordinator.evidence import Evidence
from fedskew.diagnosis.result import NEGLIGIBLE, Answer, CauseName

# Label skew alone moves P(y|x), so it takes a slope this far beyond doubt to overrule an equal P(x|y).
_BEYOND_DOUBT = 1e-5


def find_causes(
    evidence: Evidence, concept: Concept | None, answers: Mapping[str, Answer]
) -> dict[CauseName, tuple[float, Odd]]:
    """Each cause with its size and its sites. Labelling comes first, since it can pass for the other two."""
    differs = {question for question, answer in answers.items() if answer.status == "differs"}
    everyone = sound = evidence.sites.everyone
    causes: dict[CauseName, tuple[float, Odd]] = {}

    def add(name: CauseName, test: Test, among: Mask) -> None:
        causes[name] = test(among).effect, single_out(test, among)

    if concept and _labelling_differs(concept, differs):
        odd = _mislabelling(concept)
        causes["labelling"], sound = (
            (concept.relation_effect, odd),
            _sound(odd, concept.models.group),
        )
    relabelled = "labelling" in causes
    if "P(y)" not in differs:
        if "P(x)" in differs:
            add("features", evidence.tests["P(x)"], everyone)
    elif {"P(x)", "P(x|y)"} <= differs and not (concept and relabelled and _labels_explain_x(concept, sound)):
        add("features", evidence.within_labels if relabelled else evidence.tests["P(x|y)"], sound)
        # Selection on x moves the label shares too, so the base rates have to differ beyond it.
        if concept and (_base_rates_differ(concept, sound) if relabelled else "P(y|x)" in differs):
            add("label-mix", concept.base_rates, sound)
    elif not relabelled or "P(x)" in differs or _differ(evidence.tests["P(y)"], sound):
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
    traders = sorted({site for trade in concept.trades for site in trade.sites})
    rest = ~np.isin(np.arange(len(everyone)), traders)
    # Where many sites swap, the others' model is as often against a site as for it.
    test = any_of([concept.interactions, concept.weak_slopes]) if traders else concept.relation
    odd = single_out(test, rest if rest.sum() > 1 else everyone)
    return Odd(list(dict.fromkeys(traders + odd.sites)), odd.widespread and (bool(odd.sites) or not traders))


def _sound(odd: Odd, group: Codes) -> Mask:
    """The sites that are not named, nor in a group that mostly is; or all, if that leaves too few."""
    named = np.isin(np.arange(len(group)), odd.sites)
    sound = ~named & (np.bincount(group, named) <= np.bincount(group) / 2)[group]
    return np.asarray(sound | (sound.sum() < 2))


def _labels_explain_x(concept: Concept, sound: Mask) -> bool:
    """Whether labelling and a label mix are enough to explain how the features differ."""
    if concept.evidence.beyond_labels:
        return False
    within = concept.evidence.within_labels(sound)
    # Other labels can move the features of a label by no more than the labels' features differ.
    small = within.effect < concept.evidence.label_share + NEGLIGIBLE
    return within.p_value > NAMING_LEVEL or (small and _base_rates_differ(concept, sound))


def _base_rates_differ(concept: Concept, among: Mask) -> bool:
    return _differ(concept.base_rates, among) and _differ(concept.evidence.tests["P(y)"], among)
