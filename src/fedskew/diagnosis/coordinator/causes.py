"""The fewest causes that explain the four answers."""

from collections.abc import Mapping

import numpy as np

from fedskew.core.types import Codes, Mask
from fedskew.diagnosis.coordinator.compare import NAMING_LEVEL, Odd, Test, any_of, single_out
from fedskew.diagnosis.coordinator.evidence import Evidence
from fedskew.diagnosis.result import Answer, CauseName

# Label skew alone moves P(y|x), so it takes a slope this far beyond doubt to overrule an equal P(x|y).
_BEYOND_DOUBT = 1e-5


def find_causes(evidence: Evidence, answers: Mapping[str, Answer]) -> dict[CauseName, tuple[float, Odd]]:
    """Each cause with its size and its sites. Labelling comes first, since it can pass for the other two."""
    differs = {question for question, answer in answers.items() if answer.status == "differs"}
    everyone = sound = evidence.sites.everyone
    causes: dict[CauseName, tuple[float, Odd]] = {}

    def add(name: CauseName, test: Test, among: Mask) -> None:
        causes[name] = test(among).effect, single_out(test, among)

    if relabelled := evidence.models is not None and _labelling_differs(evidence, differs):
        assert evidence.models is not None
        odd = _mislabelling(evidence)
        causes["labelling"], sound = (
            (evidence.relation(everyone).effect, odd),
            _sound(odd, evidence.models.group),
        )
    if "P(y)" not in differs:
        if "P(x)" in differs:
            add("features", evidence.tests["P(x)"], everyone)
    elif {"P(x)", "P(x|y)"} <= differs and (not relabelled or _features_too(evidence, sound)):
        add("features", evidence.within_labels if relabelled else evidence.tests["P(x|y)"], sound)
        # Selection on x moves the label shares too, so the base rates have to differ beyond it.
        if evidence.models and (_base_rates_differ(evidence, sound) if relabelled else "P(y|x)" in differs):
            add("label-mix", evidence.base_rates, sound)
    elif not relabelled or "P(x)" in differs or _differ(evidence.tests["P(y)"], sound):
        add("label-mix", evidence.tests["P(y)"], everyone)
    if set(causes) == {"labelling"}:
        # It is then behind the base rates too, as where a rare label is inverted.
        causes["labelling"] = answers["P(y|x)"].effect or 0, causes["labelling"][1]
    return causes


def _differ(test: Test, among: Mask) -> bool:
    return test(among).p_value <= NAMING_LEVEL


def _labelling_differs(evidence: Evidence, differs: set[str]) -> bool:
    everyone = evidence.sites.everyone
    if "P(y|x)" not in differs:
        return False
    if "P(y)" in differs and "P(x|y)" not in differs:
        return evidence.weak_slopes(everyone).p_value < _BEYOND_DOUBT
    # With equal features and equal label shares, nothing else is left.
    return not differs & {"P(x)", "P(y)"} or _differ(evidence.relation, everyone)


def _mislabelling(evidence: Evidence) -> Odd:
    everyone = evidence.sites.everyone
    traders = sorted({site for trade in evidence.trades for site in trade.sites})
    rest = ~np.isin(np.arange(len(everyone)), traders)
    # Where many sites swap, the others' model is as often against a site as for it.
    test = any_of([evidence.interactions, evidence.weak_slopes]) if traders else evidence.relation
    odd = single_out(test, rest if rest.sum() > 1 else everyone)
    return Odd(list(dict.fromkeys(traders + odd.sites)), odd.widespread and (bool(odd.sites) or not traders))


def _sound(odd: Odd, group: Codes) -> Mask:
    """The sites that are not named, nor in a group that mostly is; or all, if that leaves too few."""
    named = np.isin(np.arange(len(group)), odd.sites)
    sound = ~named & (np.bincount(group, named) <= np.bincount(group) / 2)[group]
    return np.asarray(sound | (sound.sum() < 2))


def _features_too(evidence: Evidence, sound: Mask) -> bool:
    """Whether labelling and a label mix are not enough to explain how the features differ."""
    return evidence.beyond_labels or (
        _differ(evidence.within_labels, sound) and not _base_rates_differ(evidence, sound)
    )


def _base_rates_differ(evidence: Evidence, among: Mask) -> bool:
    return _differ(evidence.base_rates, among) and _differ(evidence.tests["P(y)"], among)
