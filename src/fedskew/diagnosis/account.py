"""A diagnosis in words: what differs, how much it matters, what to do, and the tables behind that."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedskew.core.arrays import Counts
from fedskew.core.text import joined, plural, short
from fedskew.diagnosis.headline import READINGS, explaining_slopes
from fedskew.diagnosis.model.rows import LabelKind
from fedskew.diagnosis.result import (
    LARGE,
    NEGLIGIBLE,
    Answer,
    Cause,
    CauseName,
    ColumnFinding,
    Details,
    LabelFault,
    Mismatch,
    OddSlope,
    Outlook,
    Result,
    SetAside,
    Swap,
    Training,
    Way,
)
from fedskew.diagnosis.wording import RATIOS, figure, named, quoted, ratio

SHIFT_WORDS = {
    "feature-skew": "covariate",
    "label-skew": "prior",
    "same-features-different-label": "concept",
    "same-label-different-features": "concept-features",
    "mixed": "mixed",
}
_READINGS = READINGS | {SHIFT_WORDS[kind]: reading for kind, reading in READINGS.items()}
_ASKS = {
    "P(y)": "the mix of labels",
    "P(x)": "the features",
    "P(x|y)": "the features of each label",
    "P(y|x)": "the label, given features",
}
CAUSES: dict[CauseName, str] = {"label-mix": "label mix", "features": "features", "labelling": "labelling"}
_DIFFERS: dict[CauseName, str] = {
    "label-mix": "The label mix, or base rate, differs",
    "features": "The features differ",
    "labelling": "The labelling, or how the label follows from the features, differs",
}
_WAYS: dict[Way, str] = {
    "alone": "each client on its own rows",
    "shared": "one model for all",
    "own-bias": "one model, a bias for each",
    "personalised": "one model, adjusted by each",
    "groups": "a model for each group",
}
_SHIFT_WAYS: dict[Way, str] = {
    "alone": "on rows like the test set's only",
    "shared": "on both sets together",
    "own-bias": "on both, a bias for the test set",
    "personalised": "on both, adjusted to the test set",
}
_SHIFT_ADVICE: dict[Way, str] = {
    "shared": "One model can serve both sets.",
    "own-bias": "Keep the model, and fit its bias again on labelled rows like the test set's.",
    "alone": "Train on rows like the test set's: the training set adds nothing clear.",
    "personalised": "Fine-tune the model on labelled rows like the test set's.",
}
_PROBE = (
    "A score is the share of the label's variance that a probe, ridge regression, would explain on new rows. "
    "A larger model will score higher, and may gain less from the advised way."
)
_THINNED = "These scores are of a subsample. With all their rows, clients would gain less by sharing a model."
# So many rows are as good as all, for a probe that a client trains alone.
_ENOUGH = 5_000
# So many clients fit in a sentence, or in a table on a screen with the rest.
_FEW_CLIENTS = 4
# A smaller size would be printed as 0.000, as if there were nothing.
_LEAST_SHOWN = 0.001


@dataclass(frozen=True)
class ShownTable:
    """Cells of text. The first so many columns hold `words`, and the others numbers."""

    title: str
    head: list[str]
    rows: list[list[str]]
    words: int
    note: str = ""


@dataclass(frozen=True)
class Account:
    """What the terminal, a notebook and the report show of a diagnosis, besides its public attributes.

    Attributes
    ----------
    verdict, scope
        What was found, and in how much data.
    opening
        The headings and paragraphs that come first.
    tables
        Those of "questions", "biases" and "ways" that there are figures for.
    bias_caption
        What the biases are, and their spread.
    both_aims
        Whether the ways are also scored for a model for everyone.
    sampled
        Each client's rows that were looked at.
    """

    verdict: str
    scope: str
    opening: list[tuple[str, str]]
    tables: dict[str, ShownTable]
    bias_caption: str
    both_aims: bool
    details: Details
    sampled: Counts


def give_account(result: Result, shift: bool, exact: bool) -> Account:
    """A result in words. With `shift`, the two clients are a training set and a test set."""
    sizes, noun = result.sizes, "set" if shift else "client"
    scope = f"{plural(len(sizes), 'client')} with {plural(int(sizes.sum()), 'row')}"
    if not exact:
        scope = f"{plural(len(sizes), 'client')} with about {plural(int(sizes.sum()), 'row')}"
    if shift:
        scope = f"{sizes[0]:,} training rows and {sizes[1]:,} test rows"
    tables, caption = {"questions": _table_of_questions(result.tests)}, ""
    if rows := with_biases(result.by_client):
        caption = _of_biases(result, noun)
        tables["biases"] = _table_of_biases(rows, result.details.label, caption, noun)
    matters, to_do, both_aims = [], _to_mend(result), False
    if outlook := result.outlook:
        both_aims = not shift and all(each.global_score is not None for each in outlook.training.values())
        matters = _how_much_it_matters(result, outlook, shift, both_aims)
        to_do += [_SHIFT_ADVICE[outlook.advice]] if shift else _advice(result, outlook, both_aims)
        tables["ways"] = _table_of_ways(outlook, _SHIFT_WAYS if shift else _WAYS, both_aims)
    parts = {"What differs": _what_differs(result, noun), "How much it matters": matters, "What to do": to_do}
    opening = [(heading, " ".join(dict.fromkeys(said))) for heading, said in parts.items() if said]
    return Account(
        _verdict(result), scope, opening, tables, caption, both_aims, result.details, result.sampled
    )


def _verdict(result: Result) -> str:
    causes = joined([CAUSES[name] for name in result.causes])
    kinds = sorted(result.kinds, key=lambda kind: (kind == "quantity-skew", kind))
    kinds = [f"mixed ({causes})" if kind == "mixed" and causes else kind for kind in kinds]
    if result.also_fits and not result.kinds - {"quantity-skew"}:
        kinds.insert(0, "a difference of unclear kind")
    if kinds:
        return f"Found: {' and '.join(filter(None, [', '.join(kinds[:-1]), kinds[-1]]))}"
    open_ = sum(answer.status == "undetermined" for answer in result.tests.values())
    if open_ == len(result.tests):
        return "Skew undetermined"
    if open_:
        return f"Skew undetermined for {plural(open_, 'question')}, and otherwise not detected"
    return "Skew not detected"


def _table_of_questions(tests: Mapping[str, Answer]) -> ShownTable:
    rows = []
    for question, answer in tests.items():
        row = [question, _ASKS[question], "not detected" if answer.status == "same" else answer.status]
        row += [_size(answer.effect), _sizes(answer.interval), _size(answer.p_value, "<")]
        rows.append([*row, _size(answer.detectable)])
    head = ["", "compares", "answer", "effect", "95% interval", "p-value", "detectable"]
    return ShownTable("The four questions", head, rows, words=3)


def _size(value: float | None, under: str = "under ") -> str:
    if value is None:
        return "-"
    return f"{value:.3f}" if value >= _LEAST_SHOWN else f"{under}{_LEAST_SHOWN}"


def _sizes(interval: tuple[float, float] | None) -> str:
    if interval is None:
        return "-"
    low, high = interval
    if high < _LEAST_SHOWN:
        return _size(high)
    return f"{_size(low) if low >= _LEAST_SHOWN else 0} to {_size(high)}"


def _range(interval: tuple[float, float], decimals: int) -> str:
    return " to ".join(f"{end:z.{decimals}f}" for end in interval)


def bias_name(label: LabelKind) -> str:
    """What a study calls a client's bias, for this kind of label."""
    return RATIOS.get(label, "difference")


def with_biases(by_client: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """The rows of the clients whose bias is known."""
    known = [row for row in by_client if row.get("bias") is not None and row["bias_interval"] is not None]
    return [row for row in known if math.isfinite(row["bias"])]


def with_interval(row: Mapping[str, Any], label: LabelKind) -> str:
    """A client's bias as a study reports it: '1.52 (1.10 to 2.09)'."""
    as_text = ratio if label in RATIOS else figure
    if row["bias_interval"] is None:
        return as_text(row["bias"])
    low, high = map(as_text, row["bias_interval"])
    return f"{as_text(row['bias'])} ({low} to {high})"


def _of_biases(result: Result, noun: str) -> str:
    label, labels = result.details.label, result.details.labels
    compared = "the mean label"
    if label == "time":
        compared = "the hazard of the event"
    elif label == "classes":
        compared = f"the odds of the label {short(labels[-1], 40)}"
    said = f"This compares {compared} with the average {noun}'s, at the same features."
    for finding in result.standouts.findings:
        if isinstance(finding, SetAside):
            said += f" It does not allow for {quoted(finding.columns, 3)}."
    if result.bias_spread is None:
        return said
    spread = f"{result.bias_spread:.2f} on the log scale" if label in RATIOS else figure(result.bias_spread)
    return f"{said} The {noun}s' true values have a standard deviation, tau, of {spread}."


def _table_of_biases(rows: list[dict[str, Any]], label: LabelKind, caption: str, noun: str) -> ShownTable:
    def clearness(row: dict[str, Any]) -> float:
        low, high = row["bias_interval"]
        return float(abs(row["bias"]) / (high - low)) if high > low else math.inf

    who = noun
    if len(rows) > _FEW_CLIENTS + 1:
        who = f"the {_FEW_CLIENTS} clearest of {len(rows):,} clients"
        rows = sorted(rows, key=clearness, reverse=True)[:_FEW_CLIENTS]
    rows = sorted(rows, key=lambda row: -row["bias"])
    cells = [[short(row["client"], 40), f"{row['rows']:,}", with_interval(row, label)] for row in rows]
    head = [who, "rows", f"adjusted {bias_name(label)} (95% interval)"]
    return ShownTable(f"Each {noun}'s adjusted {bias_name(label)}", head, cells, words=1, note=caption)


def _table_of_ways(outlook: Outlook, words: Mapping[Way, str], both_aims: bool) -> ShownTable:
    head = ["", "trains", "", "score", "gain over shared"]
    advised: dict[Way, str] = {outlook.advice: "advised"}
    if both_aims and outlook.global_advice:
        head = ["", "trains", "advised", "own site", "everyone", "own-site gain over shared"]
        advised = {outlook.advice: "own site", outlook.global_advice: "everyone"}
        if outlook.advice == outlook.global_advice:
            advised = {outlook.advice: "both"}
    rows, shared = [], outlook.training["shared"]
    for way, each in outlook.training.items():
        # With one group, that way only repeats another.
        if way in words and (way != "groups" or len(outlook.groups) > 1):
            row = [way, words[way], advised.get(way, ""), f"{each.score:z.3f}"]
            if both_aims:
                row.append(f"{each.global_score:z.3f}")
            rows.append([*row, "" if way == "shared" else _gain_over(each, shared, 3)])
    return ShownTable("Ways to train", head, rows, words=3, note=_PROBE)


def _gain_over(way: Training, shared: Training, decimals: int) -> str:
    return _gain(way.score - shared.score, way.gain_interval, decimals)


def _gain(gain: float, interval: tuple[float, float] | None, decimals: int = 2) -> str:
    text = f"{gain:z.{decimals}f}"
    return text if interval is None else f"{text} ({_range(interval, decimals)})"


def _what_differs(result: Result, noun: str) -> list[str]:
    tests, said = result.tests, [_of_cause(name, cause, noun) for name, cause in result.causes.items()]
    if slopes := explaining_slopes(result):
        said.append(f"What differs is how the label goes with {quoted([each.column for each in slopes], 3)}.")
    if not result.causes and all(answer.status == "same" for answer in tests.values()):
        said.append("No difference was detected in labels or features. A weak one may be there.")
    if tests["P(y)"].status == "differs" and "label-mix" not in result.causes and result.causes:
        said.append("The mix of labels differs too, which may follow from that.")
    if result.also_fits:
        fits = "also fits" if result.kinds - {"quantity-skew"} else "fits"
        readings = [f"{_READINGS[kind]} ({kind})" for kind in sorted(result.also_fits)]
        these = "these readings" if len(readings) > 1 else "this reading"
        said.append(f"The data {fits} {these}: {'; or '.join(readings)}.")
    for reason in dict.fromkeys(answer.reason for answer in tests.values() if answer.reason):
        open_ = {question: answer for question, answer in tests.items() if answer.reason == reason}
        said.append(f"{joined(list(open_))} {'are' if len(open_) > 1 else 'is'} undetermined: {reason}.")
        if least := [each.detectable for each in open_.values() if each.detectable is not None]:
            said.append(_of_detectable(least))
    return said


def _of_detectable(effects: Sequence[float]) -> str:
    if min(effects) >= 1:
        return "No effect could have been found, however large."
    ends = dict.fromkeys(
        f"{end:.2g}" if end >= _LEAST_SHOWN else _size(end) for end in (min(effects), max(effects))
    )
    return f"The smallest effect that could have been found is {' to '.join(ends)} of the variance."


def _of_cause(name: CauseName, cause: Cause, noun: str) -> str:
    where = ""
    if cause.clients and cause.widespread:
        where = f" across the {noun}s, furthest at {named(cause.clients[:3])}"
    elif cause.clients:
        where = f" at {named(cause.clients)}"
    return f"{_DIFFERS[name]}{where} ({cause.grade}, {_size(cause.size)} of the variance)."


def _how_much_it_matters(result: Result, outlook: Outlook, shift: bool, both_aims: bool) -> list[str]:
    training, shared = outlook.training, outlook.training["shared"]
    if outlook.advice == "shared" and max(each.score for each in training.values()) < NEGLIGIBLE:
        return ["The probe cannot predict the label in any way, so nothing speaks against one shared model."]
    scores = f"{'Training on both sets' if shift else 'One shared model'} scores {shared.score:z.2f}"
    if outlook.advice == "shared":
        said = [f"{scores}, and no other way does clearly better."]
    else:
        said = [f"{scores}, and '{outlook.advice}' adds {_gain_over(training[outlook.advice], shared, 2)}."]
    if shift:
        return said
    # With most rows left out, a client alone does worse than it would, and joining looks better than it is.
    if np.mean(result.sampled < result.details.sizes / 2) > 0.5 and np.median(result.sampled) < _ENOUGH:
        said.append(_THINNED)
    else:
        said += _of_joining(outlook, len(result.sampled))
    if both_aims and outlook.global_advice:
        alone, best = training["alone"], training[outlook.global_advice]
        everyone = f"On everyone's rows, a model trained alone scores {alone.global_score:z.2f}"
        if outlook.global_advice == "alone":
            said.append(f"{everyone}, and 'shared' {shared.global_score:z.2f}.")
        else:
            said.append(f"{everyone}, and '{outlook.global_advice}' {best.global_score:z.2f}.")
    return said


def _of_joining(outlook: Outlook, clients: int) -> list[str]:
    def who(some: Sequence[object]) -> str:
        if len(some) == clients:
            return "all clients"
        return named(some) if len(some) <= _FEW_CLIENTS else plural(len(some), "client")

    said = []
    if outlook.advice != "alone":
        gain = _gain(outlook.gain, outlook.gain_interval)
        joining = f"Against training alone, joining changes a client's own score by {gain}"
        sides = {"gain": outlook.gainers, "loss": outlook.losers}
        clear = [f"a clear {side} for {who(some)}" for side, some in sides.items() if some]
        said.append(f"{joining}: {', and '.join(clear)}." if clear else f"{joining}.")
    if outlook.advice != "shared" and outlook.losers_if_shared:
        said.append(f"One shared model would be a loss for {who(outlook.losers_if_shared)}.")
    return said


def _to_mend(result: Result) -> list[str]:
    findings, cause = result.standouts.findings, result.causes.get("labelling")
    slopes, things, said = explaining_slopes(result), [], []
    # A difference that is large, or at a few clients only, is more often a matter of records than of cases.
    suspect = cause is not None and (cause.size >= LARGE or 0 < len(cause.clients) < _FEW_CLIENTS)
    if (suspect and not slopes) or any(isinstance(each, LabelFault | Swap | OddSlope) for each in findings):
        things.append("the label")
    odd = [f for f in findings if isinstance(f, Mismatch) and f.how in ("absent", "kind", "form", "clash")]
    faults = [f for f in findings if isinstance(f, ColumnFinding) and f.is_fault]
    things += map(repr, dict.fromkeys([f.column for f in odd] + [f.column for f in faults]))
    if things:
        said.append(f"First check how {joined(things, 4)} {'is' if len(things) == 1 else 'are'} recorded.")
    if slopes:
        where = named(slopes[0].clients, 3)
        said.append(f"Ask why {slopes[0].column!r} goes with the label in another way at {where}.")
    if result.unreliable:
        whom = "them" if len(result.unreliable) > 1 else "it"
        said.append(
            f"The labels of {named(result.unreliable)} look unreliable: give {whom} no separate model, and "
            f"train without {whom} until they are checked. The advice is scored without {whom}."
        )
    return said


def _advice(result: Result, outlook: Outlook, both_aims: bool) -> list[str]:
    own = _how_to_train(outlook.advice, result, outlook)
    if both_aims and outlook.advice == outlook.global_advice:
        return [f"For one's own site and for everyone alike, {own}."]
    said = [f"For one's own site, {own}."]
    if both_aims and outlook.global_advice:
        said.append(f"For a model for everyone, {_how_to_train(outlook.global_advice, result, outlook)}.")
    return said


def _how_to_train(way: Way, result: Result, outlook: Outlook) -> str:
    """A way to train, with methods only where they are that way and suit the data."""
    match way:
        case "shared":
            return "train one shared model, as FedAvg does"
        case "own-bias":
            bias = "intercept" if result.details.label == "number" else "base rate"
            return f"share one model and let each client keep its own {bias}, as a mixed model does"
        case "groups":
            sizes = joined([len(group) for group in outlook.groups], 12)
            return f"train a model for each group, as IFCA and CFL do; the groups have {sizes} clients"
        case "alone":
            return "let each client train alone"
        case "personalised":
            methods = ["fine-tuning", "Ditto"]
            if result.details.has_images and "features" in result.causes:
                methods.append("FedBN")
            if result.details.has_images and "labelling" in result.causes:
                methods.append("FedPer")
            return f"share one model and let each client adjust it, as {joined(methods)} do"
