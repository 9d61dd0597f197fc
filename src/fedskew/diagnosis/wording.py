"""A diagnosis in words: its findings, what differs, how much it matters, and what to do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedskew.core.text import joined, plural, short
from fedskew.diagnosis.result import (
    LARGE,
    NEGLIGIBLE,
    AbsentLabels,
    Cause,
    CauseName,
    ChangedLabels,
    ColumnFinding,
    Details,
    ExtremeLabels,
    Finding,
    LabelFault,
    LabelShare,
    LabelUnit,
    LeftOut,
    Mismatch,
    OddSlope,
    Outlook,
    OwnLabels,
    Result,
    Swap,
    UnequalSizes,
    Way,
)

_ASKS = {
    "P(y)": "the mix of labels",
    "P(x)": "the features",
    "P(x|y)": "the features of each label",
    "P(y|x)": "the label for the same features",
}

SHIFT_WORDS = {
    "feature-skew": "covariate",
    "label-skew": "prior",
    "same-features-different-label": "concept",
    "same-label-different-features": "concept-features",
    "mixed": "mixed",
}


def named(clients: Sequence[Any], most: int = 5) -> str:
    """'client 3', 'clients 3 and 8', or the clients' own names."""
    text = joined(clients, most)
    if isinstance(clients[0], str):
        return text
    return f"clients {text}" if len(clients) > 1 else f"client {text}"


def _labels(labels: Sequence[Any]) -> str:
    return f"the {'labels' if len(labels) > 1 else 'label'} {joined(labels)}"


_NEARLY = {0.0: "few or none", 1.0: "all or nearly all"}


def _share(share: float) -> str:
    """A percentage that is 0% or 100% only if the share is."""
    return "under 1%" if 0 < share < 0.005 else "over 99%" if 0.995 <= share < 1 else f"{share:.0%}"


def _numbers(a: float, b: float) -> tuple[str, str]:
    """Two numbers, with the digits that it takes to tell them apart."""
    digits = next((n for n in range(3, 9) if abs(a - b) > 10 ** (1 - n) * 3 * max(abs(a), abs(b))), 8)
    first, second = (
        f"{value:,.0f}" if 10**digits <= abs(value) < 1e15 else f"{value:,.{digits}g}" for value in (a, b)
    )
    return first, second


def _factor(factor: float) -> str:
    rounded = float(f"{max(factor, 1 / factor):.2g}")
    return (
        f"about {rounded:,g} times those elsewhere"
        if factor > 1
        else f"about 1/{rounded:,g} of those elsewhere"
    )


def _of_column(finding: ColumnFinding, exact: bool) -> str:
    clients, here, elsewhere, value = finding.clients, finding.here, finding.elsewhere, finding.value
    where = named(clients)
    first = f" at {named(clients[:1])}" if len(clients) > 1 else ""
    shares = f"{_share(here)} of its values{first}, against {_share(elsewhere)}"
    a, b = _numbers(here, elsewhere)
    match finding.how:
        case "constant":
            always = "" if value is None or finding.is_date else f", always {value:.6g},"
            return f"is {'constant' if exact else 'constant or nearly so'}{always} at {where}"
        case "gaps":
            more = "more" if here > elsewhere else "less"
            a, b = (_share(s) if exact else _NEARLY.get(s, _share(s)) for s in (here, elsewhere))
            return f"is missing {more} at {where}: {a} missing{first}, against {b}"
        case "sentinel":
            code = "one far-off date" if finding.is_date else f"{value:.6g}"
            at = "at" if here > elsewhere else "less often at"
            return f"holds {code}, which may stand for a missing value, {at} {where}: {shares} elsewhere"
        case "unit":
            return f"may have another unit at {where}: its values{first} are {_factor(here)}"
        case "categories" if not here:
            never = "never" if exact else "seldom or never"
            there = f"{_share(elsewhere)} of its values elsewhere"
            return f"is {never} {short(value, 40)} at {where}, against {there}"
        case "categories" if not elsewhere:
            only = "only" if exact else "almost only"
            return f"is {short(value, 40)} {only} at {where}: {_share(here)} of its values{first}"
        case "categories":
            return f"differs in its categories at {where}: {short(value, 40)} in {shares} at all others"
        case "level" if finding.is_date:
            return f"has other dates at {where}: {'later' if here > elsewhere else 'earlier'}{first}"
        case "level":
            return f"differs in level at {where}: a mean of {a}{first}, against {b} at all others"
        case "spread" if finding.is_date:
            return f"covers a {'longer' if here > elsewhere else 'shorter'} time at {where}"
        case "spread":
            return (
                f"differs in spread at {where}: a standard deviation of {a}{first}, against {b} at all others"
            )


def _of_mismatch(finding: Mismatch) -> str:
    where, here, elsewhere = named(finding.clients or ["all"]), finding.here, finding.elsewhere
    return {
        "absent": f"is absent at {where}, and counts as missing there",
        "kind": f"holds {here} at {where} but {elsewhere} elsewhere, and counts as missing there",
        "form": f"holds {here} at {where} but {elsewhere} elsewhere. They are compared as they are",
        "name": f"is compared with {here!r} at {where}, as each site has just one column of that sort",
        "rare": f"is only at {where}, and is left out",
        "clash": f"holds {here} at some sites and {elsewhere} at others, and is left out",
        "site": "has one value at each site, as a site's name would, and is left out",
        "unnamed": "has no category that is common enough to send, and is left out",
    }[finding.how]


_LEFT_OUT = {
    "small": "too few rows, or too few with a common label, to send anything",
    "label": "no label of the kind that the others have",
    "features": "none of the columns that the others have",
    "silent": "no summary in round {}",
}


def sentence(finding: Finding, exact: bool = True) -> str:
    """A finding in words. Unless counts are `exact`, a 0 can hide a few rows."""
    match finding:
        case Mismatch(column):
            return f"Column {column!r} {_of_mismatch(finding)}."
        case LeftOut(clients, why, number):
            return f"The survey leaves out {named(clients, 20)}: {_LEFT_OUT[why].format(number)}."
        case ColumnFinding(column):
            return f"Column {column!r} {_of_column(finding, exact)}."
        case LabelShare(None, client, here, elsewhere):
            a, b = _numbers(here, elsewhere)
            return f"The label's mean is {a} at {named([client])}, and {b} elsewhere."
        case LabelShare(label, client, here, elsewhere):
            return (
                f"Label {short(label, 40)} is {_share(here)} of the rows at {named([client])}, and "
                f"{_share(elsewhere)} elsewhere."
            )
        case AbsentLabels(client, labels):
            return (
                f"At {named([client])}, {'no row has' if exact else 'few or no rows have'} {_labels(labels)}."
            )
        case OwnLabels(client, labels):
            return (
                f"Only {named([client])} has {'' if exact else 'more than a few rows of '}{_labels(labels)}, "
                "which may be a spelling or a code of its own."
            )
        case LabelUnit(client, factor):
            return f"The label may have another unit at {named([client])}: its values are {_factor(factor)}."
        case ExtremeLabels(count, clients, (low, high)):
            return (
                f"The label is extreme in {plural(count, 'row')}, at {named(clients)}. For models it is "
                f"cut off at {' and '.join(_numbers(low, high))}."
            )
        case Swap(labels, []):
            return f"The labels {joined(labels)} trade places: the same features get one or the other."
        case ChangedLabels(labels):
            return f"The features differ most for {_labels(labels)}."
        case Swap(labels, clients):
            return (
                f"The labels {joined(labels)} trade places: for the same features, {named(clients)} "
                f"{'records' if len(clients) == 1 else 'record'} one where the rest record the other."
            )
        case OddSlope(clients, True):
            return f"At {named(clients)}, the label runs against what the other clients' model predicts."
        case OddSlope(clients):
            return f"At {named(clients)}, the label follows the features less, as noisy labels do."
        case UnequalSizes(smallest, largest):
            return f"Client sizes run from {smallest:,} to {largest:,} rows."


CAUSES: dict[CauseName, str] = {"label-mix": "label mix", "features": "features", "labelling": "labelling"}
_DIFFERS: dict[CauseName, str] = {
    "label-mix": "The label mix, or base rate, differs",
    "features": "The features differ",
    "labelling": "The labelling, or how the label follows from the features, differs",
}
_WAYS: dict[Way, str] = {
    "alone": "each client on its own rows",
    "shared": "one model for all",
    "own-bias": "one model, a bias for each client",
    "personalised": "one model that each client adjusts",
    "groups": "a model for each group of clients",
}
_SHIFT_WAYS: dict[Way, str] = {
    "alone": "on rows like the test set's only",
    "shared": "on both sets together",
    "own-bias": "on both, a bias for the test set",
    "personalised": "on both, adjusted to the test set",
}
PROBE = (
    "A score is the share of the label's variance that a probe, ridge regression, explains on held-out rows. "
    "A larger model will score higher, and may gain less from the advised way."
)
# So many rows are as good as all, for a probe that a client trains alone.
_ENOUGH = 5_000
_THINNED = "These scores are of a subsample. With all their rows, clients would gain less by sharing a model."


@dataclass(frozen=True)
class Account:
    """What the terminal, a notebook and the report show of a diagnosis, besides its public attributes.

    Attributes
    ----------
    verdict, scope
        What was found, and in how much data.
    opening
        The headings and paragraphs that come first.
    questions, ways
        The cells of the two tables.
    """

    verdict: str
    scope: str
    opening: list[tuple[str, str]]
    questions: list[list[str]]
    ways: list[list[str]]
    details: Details


def give_account(result: Result, shift: bool) -> Account:
    """A result in words. With `shift`, the two clients are a training set and a test set."""
    sizes = result.sizes
    scope = f"{plural(len(sizes), 'client')} with {plural(int(sizes.sum()), 'row')}"
    if shift:
        scope = f"{sizes[0]:,} training rows and {sizes[1]:,} test rows"
    matters, to_do, ways = [], _to_mend(result), []
    if outlook := result.outlook:
        matters = _how_much_it_matters(result, outlook, shift)
        to_do.append(_SHIFT_ADVICE[outlook.advice] if shift else _advice(result, outlook))
        ways = _table_of_ways(outlook, _SHIFT_WAYS if shift else _WAYS)
    parts = {"What differs": _what_differs(result), "How much it matters": matters, "What to do": to_do}
    opening = [(heading, " ".join(dict.fromkeys(said))) for heading, said in parts.items() if said]
    return Account(_verdict(result), scope, opening, _table_of_questions(result), ways, result.details)


def _verdict(result: Result) -> str:
    causes = joined([CAUSES[name] for name in result.causes])
    kinds = sorted(result.kinds, key=lambda kind: (kind == "quantity-skew", kind))
    kinds = [f"mixed ({causes})" if kind == "mixed" and causes else kind for kind in kinds]
    if result.also_fits and not result.kinds - {"quantity-skew"}:
        kinds.insert(0, "a difference of unclear kind")
    return f"Found: {' and '.join(kinds)}" if kinds else "Skew not detected"


def _table_of_questions(result: Result) -> list[list[str]]:
    rows = []
    for question, answer in result.tests.items():
        status = "not detected" if answer.status == "same" else answer.status
        figures = ["-", "", "-"]
        if answer.interval is not None:
            figures = [f"{answer.effect:.3f}", _range(*answer.interval), f"{answer.p_value:.3f}"]
        rows.append([question, _ASKS[question], status, *figures])
    return rows


def _table_of_ways(outlook: Outlook, words: Mapping[Way, str]) -> list[list[str]]:
    return [
        [
            way,
            words[way],
            "advised" if way == outlook.advice else "",
            f"{each.score:.3f}",
            _range(*each.interval),
        ]
        for way, each in outlook.training.items()
        if way in words
    ]


def _range(low: float, high: float) -> str:
    return f"{low:.3f} to {high:.3f}"


def _what_differs(result: Result) -> list[str]:
    tests, said = result.tests, [_of_cause(name, cause) for name, cause in result.causes.items()]
    if all(answer.status != "differs" for answer in tests.values()):
        said.insert(0, "No difference was detected in labels or features. A weak one may be there.")
    if tests["P(y)"].status == "differs" and "label-mix" not in result.causes and result.causes:
        said.append("The label shares differ too, which may follow from that.")
    if result.also_fits:
        fits = "also fits" if result.kinds - {"quantity-skew"} else "fits"
        said.append(f"The data {fits} {joined(sorted(result.also_fits))}.")
    for reason in dict.fromkeys(answer.reason for answer in tests.values() if answer.reason):
        open_ = [question for question, answer in tests.items() if answer.reason == reason]
        said.append(f"{joined(open_)} {'are' if len(open_) > 1 else 'is'} undetermined: {reason}.")
    return said


def _how_much_it_matters(result: Result, outlook: Outlook, shift: bool) -> list[str]:
    scores = _of_scores(outlook, shift)
    if shift:
        return [scores]
    # With most rows left out, a client alone does worse than it would, and joining looks better than it is.
    if np.mean(result.sampled < result.details.sizes / 2) > 0.5 and np.median(result.sampled) < _ENOUGH:
        return [scores, _THINNED]
    return [scores, *_of_joining(outlook, len(result.sampled))]


def _of_cause(name: CauseName, cause: Cause) -> str:
    where = ""
    if cause.clients:
        where = (
            f" across the clients, furthest at {named(cause.clients[:3])}"
            if cause.widespread
            else f" at {named(cause.clients)}"
        )
    return f"{_DIFFERS[name]}{where} ({cause.grade}, {cause.size:.3f} of the variance)."


def _of_scores(outlook: Outlook, shift: bool) -> str:
    scores = {way: training.score for way, training in outlook.training.items()}
    shared = "Training on both sets" if shift else "One shared model"
    if max(scores.values()) < NEGLIGIBLE:
        return "The probe cannot predict the label in any way, so its advice says little."
    if outlook.advice == "shared":
        return f"{shared} scores {scores['shared']:.2f}, and no other way does clearly better."
    gain = scores[outlook.advice] - scores["shared"]
    return f"{shared} scores {scores['shared']:.2f}, and the advised way {gain:.2f} more."


def _of_joining(outlook: Outlook, clients: int) -> list[str]:
    def who(some: Sequence[object]) -> str:
        if len(some) == clients:
            return "all clients"
        return "no client" if not some else named(some) if len(some) <= 4 else plural(len(some), "client")

    change = f"{'adds' if outlook.gain >= 0 else 'costs'} {abs(outlook.gain):.2f}"
    change = "changes little" if abs(outlook.gain) < NEGLIGIBLE else change
    sides = f"a clear gain for {who(outlook.gainers)}, and a clear loss for {who(outlook.losers)}"
    sides = sides if outlook.gainers or outlook.losers else "no single client clearly gains or loses"
    sentences = [f"Against training alone, joining {change} overall: {sides}."]
    if outlook.advice != "shared" and outlook.losers_if_shared:
        sentences.append(f"One shared model would be a loss for {who(outlook.losers_if_shared)}.")
    return sentences


def _to_mend(result: Result) -> list[str]:
    findings, cause, things = result.standouts.findings, result.causes.get("labelling"), []
    suspect = cause is not None and (cause.size >= LARGE or 0 < len(cause.clients) <= 3)
    if suspect or any(isinstance(finding, LabelFault | Swap | OddSlope) for finding in findings):
        things.append("the label")
    odd = [f for f in findings if isinstance(f, Mismatch) and f.how in ("absent", "kind", "form", "clash")]
    faults = [f for f in findings if isinstance(f, ColumnFinding) and f.is_fault]
    things += map(repr, dict.fromkeys([f.column for f in odd] + [f.column for f in faults]))
    verb = "is" if len(things) == 1 else "are"
    return [f"First check how {joined(things, 4)} {verb} recorded."] if things else []


def _advice(result: Result, outlook: Outlook) -> str:
    """The advised way, with methods only where they are that way and suit the data."""
    match outlook.advice:
        case "shared":
            return "Train one shared model, as FedAvg does."
        case "own-bias":
            bias = "intercept" if result.details.numeric else "bias for each class"
            return f"Share one model, and let each client keep its own {bias}, as a mixed model does."
        case "groups":
            sizes = joined([len(group) for group in outlook.groups], 12)
            return f"Train a model for each group, as IFCA and CFL do. The groups have {sizes} clients."
        case "alone":
            return "Let each client train alone: joining adds nothing clear."
        case "personalised":
            methods = ["fine-tuning", "Ditto"]
            if result.details.has_images and "features" in result.causes:
                methods.append("FedBN")
            if result.details.has_images and "labelling" in result.causes:
                methods.append("FedPer")
            return f"Share one model, and let each client adjust it, as {joined(methods)} do."


_SHIFT_ADVICE: dict[Way, str] = {
    "shared": "One model can serve both sets.",
    "own-bias": "Keep the model, and fit its bias again on labelled rows like the test set's.",
    "alone": "Train on rows like the test set's: the training set adds nothing clear.",
    "personalised": "Fine-tune the model on labelled rows like the test set's.",
}
