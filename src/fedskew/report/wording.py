"""What each question asks, and the findings as sentences."""

from collections.abc import Sequence
from typing import Any

from fedskew.core.text import joined, short
from fedskew.diagnosis.findings import (
    AbsentLabels,
    ChangedLabels,
    ColumnFinding,
    Finding,
    LabelShare,
    OddSlope,
    Swap,
    UnequalSizes,
)

ASKS = {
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
    return text if isinstance(clients[0], str) else f"client{'s' * (len(clients) > 1)} {text}"


def _labels(labels: Sequence[Any]) -> str:
    return f"the label{'s' * (len(labels) > 1)} {joined(labels)}"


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


def _of_column(finding: ColumnFinding) -> str:
    clients, here, elsewhere, value = finding.clients, finding.here, finding.elsewhere, finding.value
    where, first = named(clients), f" at {named(clients[:1])}" * (len(clients) > 1)
    shares, (a, b) = (
        f"{_share(here)} of the rows{first}, against {_share(elsewhere)}",
        _numbers(here, elsewhere),
    )
    match finding.how:
        case "constant":
            always = "" if value is None or finding.is_date else f", always {value:.6g},"
            return f"is constant{always} at {where}"
        case "gaps":
            return f"is missing more at {where}: {_share(here)} missing{first}, against {_share(elsewhere)}"
        case "sentinel":
            return f"holds {value:.6g}, which may stand for a gap, at {where}: {shares} elsewhere"
        case "unit":
            rounded = float(f"{max(here, 1 / here):.2g}")
            factor = f"{rounded:,g} times" if here > 1 else f"1/{rounded:,g} of"
            return f"may have another unit at {where}: its values{first} are about {factor} those elsewhere"
        case "categories" if not here:
            return (
                f"is never {short(value, 40)} at {where}, against {_share(elsewhere)} of the rows elsewhere"
            )
        case "categories" if not elsewhere:
            return f"is {short(value, 40)} only at {where}: {_share(here)} of the rows{first}"
        case "categories":
            return f"differs in its categories at {where}: {short(value, 40)} in {shares} elsewhere"
        case "level" if finding.is_date:
            return f"has other dates at {where}: {'later' if here > elsewhere else 'earlier'}{first}"
        case "level":
            return f"differs in level at {where}: a mean of {a}{first}, against {b} elsewhere"
        case "spread":
            return f"differs in spread at {where}: a standard deviation of {a}{first}, against {b} elsewhere"


def sentence(finding: Finding) -> str:
    """A finding in words."""
    match finding:
        case ColumnFinding(column):
            return f"Column {column!r} {_of_column(finding)}."
        case LabelShare(_, True, client, here, elsewhere):
            return "The label's mean is {} at {where}, and {} elsewhere.".format(
                *_numbers(here, elsewhere), where=named([client])
            )
        case LabelShare(label, _, client, here, elsewhere):
            return (
                f"Label {short(label, 40)} is {_share(here)} of the rows at {named([client])}, and "
                f"{_share(elsewhere)} elsewhere."
            )
        case AbsentLabels(client, labels):
            return f"At {named([client])}, no row has {_labels(labels)}."
        case ChangedLabels(labels):
            return f"The features differ most for {_labels(labels)}."
        case Swap(labels, clients):
            return (
                f"The labels {joined(labels)} trade places: for the same features, {named(clients)} "
                f"record{'s' * (len(clients) == 1)} one where the rest record the other."
            )
        case OddSlope(clients, True):
            return f"At {named(clients)}, the label runs against what the other clients' model predicts."
        case OddSlope(clients):
            return f"At {named(clients)}, the label follows the features less, as noisy labels do."
        case UnequalSizes(smallest, largest):
            return f"Client sizes run from {smallest:,} to {largest:,} rows."
