"""A diagnosis's first line, for a reader who knows sites, cases and outcomes, and none of our terms."""

from collections.abc import Sequence

from fedskew.core.text import joined
from fedskew.diagnosis.result import Cause, CauseName, ColumnFinding, Details, LeftOut, OddSlope, Result, Swap
from fedskew.diagnosis.wording import named, quoted

# The question that each cause answers most directly.
_QUESTION: dict[CauseName, str] = {"label-mix": "P(y)", "features": "P(x)", "labelling": "P(y|x)"}
_OUTCOMES = {"number": "the outcome's usual values", "time": "how soon the event happens"}
READINGS = {
    "feature-skew": "the cases differ, but similar cases have the same outcome",
    "label-skew": "the same kinds of case come in other shares",
    "same-features-different-label": "similar cases have other outcomes",
    "same-label-different-features": "cases with the same outcome look different",
    "mixed": "more than one thing differs",
}
# So many columns fit in a first line.
_MOST_COLUMNS = 3


def explaining_slopes(result: Result) -> list[ColumnFinding]:
    """The columns whose slopes account for a difference in labelling, unless the label as a whole is odd."""
    findings = result.standouts.findings
    if "labelling" not in result.causes or any(isinstance(each, Swap | OddSlope) for each in findings):
        return []
    return [each for each in findings if isinstance(each, ColumnFinding) and each.how == "slope"]


def headline_of(result: Result, shift: bool) -> str:
    """What differs, what could not be told, and who is missing. With `shift`, the sites are two sets."""
    who = "the training and test sets" if shift else "the sites"
    topics = _topics(result.details)
    status = {question: answer.status for question, answer in result.tests.items()}
    differing = [question for question in status if status[question] == "differs"]
    said = []
    if result.causes:
        ways = [_of_cause(name, cause, result, shift) for name, cause in result.causes.items()]
        said.append(f"{who.capitalize()} differ {_listed(ways, 'and')}.")
    elif differing:
        ways = [f"in {topics[question]}" for question in differing]
        said.append(f"{who.capitalize()} differ {_listed(ways, 'and')}, for a reason that is unclear.")
    elif "undetermined" not in status.values():
        said.append(f"No difference was found between {who} in their cases or outcomes.")
        said.append("A small one may have been missed.")
    elif alike := [f"in {topics[question]}" for question in status if status[question] == "same"]:
        said.append(f"{who.capitalize()} look alike {_listed(alike, 'and')}.")
    if result.causes and "label-mix" not in result.causes and "P(y)" in differing:
        said.append(f"They also differ in {topics['P(y)']}, which may follow from that.")
    answered = {_QUESTION[name] for name in result.causes}
    open_ = [
        question for question in status if status[question] == "undetermined" and question not in answered
    ]
    if result.also_fits and not open_:
        readings = [READINGS[kind] for kind in sorted(result.also_fits)]
        said.append(f"It may {'also ' if result.causes else ''}be that {', or that '.join(readings)}.")
    if len(open_) == len(status):
        said.append(f"There was too little to tell whether {who} differ in their cases or outcomes.")
    elif open_ and result.details.label == "none":
        said.append("No outcome was given, so there was too little to tell whether outcomes differ.")
    elif open_:
        ways = [f"in {topics[question]}" for question in open_]
        said.append(f"There was too little to tell whether they differ {_listed(ways, 'or')}.")
    if "quantity-skew" in result.kinds and not shift:
        said.append("Some sites are much larger than others.")
    if result.unreliable:
        said.append(f"The outcomes recorded at {named(result.unreliable, noun='site')} look unreliable.")
    findings = result.standouts.findings
    if left_out := [client for each in findings if isinstance(each, LeftOut) for client in each.clients]:
        said.append(f"This leaves out {named(list(dict.fromkeys(left_out)), 20, 'site')}.")
    return " ".join(said)


def _topics(details: Details) -> dict[str, str]:
    """Each of the four questions, as something in which sites can differ."""
    return {
        "P(y)": _OUTCOMES.get(details.label, "how common each outcome is"),
        "P(x)": "how their images look" if details.has_images else "their cases or how they record them",
        "P(x|y)": "what cases with the same outcome look like",
        "P(y|x)": "the outcome of similar cases",
    }


def _of_cause(name: CauseName, cause: Cause, result: Result, shift: bool) -> str:
    topic, clients = _topics(result.details)[_QUESTION[name]], list(cause.clients)
    if name == "labelling" and (slopes := explaining_slopes(result)):
        verb = "go" if len(slopes) > 1 else "goes"
        topic = f"how {quoted([each.column for each in slopes], _MOST_COLUMNS)} {verb} with the outcome"
        clients = list(slopes[0].clients)
    elif name == "labelling" and (swaps := result.standouts.swaps):
        topic = f"which cases they call {joined(swaps[0][:1])} and which {joined(swaps[0][1:])}"
    said = f"slightly in {topic}" if cause.grade == "negligible" else f"in {topic}"
    if shift or not clients:
        return said
    if cause.widespread:
        return f"{said} (most at {named(clients[:1], noun='site')})"
    return f"{said} (at {named(clients, noun='site')})"


def _listed(phrases: Sequence[str], word: str) -> str:
    if len(phrases) == 1:
        return phrases[0]
    return f"{', '.join(phrases[:-1])}, {word} {phrases[-1]}"
