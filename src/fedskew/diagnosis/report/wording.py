"""What each question asks, and the findings as sentences."""

from collections.abc import Sequence
from typing import Any

from fedskew.core.text import joined, plural, short
from fedskew.diagnosis.findings import (
    AbsentLabels,
    ChangedLabels,
    ColumnFinding,
    ExtremeLabels,
    Finding,
    LabelShare,
    LabelUnit,
    LeftOut,
    Mismatch,
    OddSlope,
    OwnLabels,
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
    where, first = named(clients), f" at {named(clients[:1])}" * (len(clients) > 1)
    shares, (a, b) = (
        f"{_share(here)} of its values{first}, against {_share(elsewhere)}",
        _numbers(here, elsewhere),
    )
    match finding.how:
        case "constant":
            always = "" if value is None or finding.is_date else f", always {value:.6g},"
            return f"is {'constant' if exact else 'constant or nearly so'}{always} at {where}"
        case "gaps":
            more = "more" if here > elsewhere else "less"
            a, b = (_share(s) if exact else _NEARLY.get(s, _share(s)) for s in (here, elsewhere))
            return f"is missing {more} at {where}: {a} missing{first}, against {b}"
        case "sentinel":
            code, at = (
                "one far-off date" if finding.is_date else f"{value:.6g}",
                "at" if here > elsewhere else "less often at",
            )
            return f"holds {code}, which may stand for a gap, {at} {where}: {shares} elsewhere"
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
                f"record{'s' * (len(clients) == 1)} one where the rest record the other."
            )
        case OddSlope(clients, True):
            return f"At {named(clients)}, the label runs against what the other clients' model predicts."
        case OddSlope(clients):
            return f"At {named(clients)}, the label follows the features less, as noisy labels do."
        case UnequalSizes(smallest, largest):
            return f"Client sizes run from {smallest:,} to {largest:,} rows."
