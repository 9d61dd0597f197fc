"""The opening of a diagnosis: what differs, how much it matters, and what to do."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedskew.core.text import joined, plural
from fedskew.diagnosis.findings import ColumnFinding, LabelFault, Mismatch, OddSlope, Swap
from fedskew.diagnosis.report.wording import named
from fedskew.diagnosis.result import LARGE, NEGLIGIBLE, Cause, CauseName, Outlook, Result, Way

CAUSES: dict[CauseName, str] = {"label-mix": "label mix", "features": "features", "labelling": "labelling"}
_DIFFERS: dict[CauseName, str] = {
    "label-mix": "The label mix, or base rate, differs",
    "features": "The features differ",
    "labelling": "The labelling, or how the label follows from the features, differs",
}
WAYS: dict[Way, str] = {
    "alone": "each client on its own rows",
    "shared": "one model for all",
    "own-bias": "one model, a bias for each client",
    "personalised": "one model that each client adjusts",
    "groups": "a model for each group of clients",
}
SHIFT_WAYS: dict[Way, str] = {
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
class Summary:
    """Sentences under three headings. Any can be empty."""

    differs: list[str]
    matters: list[str]
    to_do: list[str]


def summarise(result: Result, shift: bool) -> Summary:
    """The opening. With `shift`, the two clients are a training set and a test set."""
    differs = [_of_cause(name, cause) for name, cause in result.causes.items()]
    if result.tests["P(y)"].status == "differs" and "label-mix" not in result.causes and result.causes:
        differs.append("The label shares differ too, which may follow from that.")
    to_do = _to_mend(result)
    if (outlook := result.outlook) is None:
        return Summary(differs, [], to_do)
    # With most rows left out, a client alone does worse than it would, and joining looks better than it is.
    thinned = np.mean(result.sampled < result.details.sizes / 2) > 0.5 and np.median(result.sampled) < _ENOUGH
    matters = [_of_scores(outlook, shift)]
    if not shift:
        matters += [_THINNED] if thinned else _of_joining(outlook, len(result.sampled))
    advice = _SHIFT_ADVICE[outlook.advice] if shift else _advice(result, outlook)
    return Summary(differs, matters, [*to_do, advice])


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
    findings = (finding for finding in result.standouts.findings if isinstance(finding, ColumnFinding))
    odd = (
        f
        for f in result.standouts.findings
        if isinstance(f, Mismatch) and f.how in ("absent", "kind", "form", "clash")
    )
    columns = [*(repr(f.column) for f in odd), *(repr(f.column) for f in findings if f.is_fault)]
    cause = result.causes.get("labelling")
    label = any(isinstance(finding, LabelFault | Swap | OddSlope) for finding in result.standouts.findings)
    label |= bool(cause and (cause.size >= LARGE or 0 < len(cause.clients) <= 3))
    things = ["the label"] * label + list(dict.fromkeys(columns))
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
            if result.details.has_images:
                methods += ["FedBN"] * ("features" in result.causes) + ["FedPer"] * (
                    "labelling" in result.causes
                )
            return f"Share one model, and let each client adjust it, as {joined(methods)} do."


_SHIFT_ADVICE: dict[Way, str] = {
    "shared": "One model can serve both sets.",
    "own-bias": "Keep the model, and fit its bias again on labelled rows like the test set's.",
    "alone": "Train on rows like the test set's: the training set adds nothing clear.",
    "personalised": "Fine-tune the model on labelled rows like the test set's.",
}
