"""Each finding of a diagnosis as a sentence."""

import math
from collections.abc import Sequence
from typing import Any

from fedskew.core.text import joined, plural, short
from fedskew.diagnosis.model.rows import LabelKind
from fedskew.diagnosis.result import (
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
    SetAside,
    Swap,
    UnequalSizes,
)

# What a bias or a slope is called, by the kind of label. Those of a ratio are logarithms.
RATIOS: dict[LabelKind, str] = {"classes": "odds ratio", "time": "hazard ratio"}
# Beyond this factor, a ratio only says that the data sets no limit.
LARGEST_RATIO = 1_000


def named(clients: Sequence[Any], most: int = 5, noun: str = "client") -> str:
    """'client 3', 'clients 3 and 8', or the clients' own names."""
    text = joined(clients, most)
    if isinstance(clients[0], str):
        return text
    return f"{noun}s {text}" if len(clients) > 1 else f"{noun} {text}"


def quoted(columns: Sequence[str], most: int = 5) -> str:
    """The names of some columns."""
    return joined([repr(column) for column in columns], most)


def figure(value: float) -> str:
    """A number with three digits, or all those before its point."""
    return f"{value:,.0f}" if 999 <= abs(value) < 1e15 else f"{value:z.3g}"


def ratio(logarithm: float) -> str:
    """An odds ratio or a hazard ratio as papers print it."""
    if logarithm > math.log(LARGEST_RATIO):
        return f">{LARGEST_RATIO:,}"
    if logarithm < -math.log(LARGEST_RATIO):
        return f"<{1 / LARGEST_RATIO}"
    value = math.exp(logarithm)
    if value < 0.1:
        return f"{value:.3f}"
    return f"{value:.2f}" if value < 10 else figure(value)


def _labels(labels: Sequence[Any]) -> str:
    return f"the {'labels' if len(labels) > 1 else 'label'} {joined(labels)}"


def _share(share: float, exact: bool) -> str:
    """A percentage that is 0% or 100% only if the share is known to be."""
    if not exact and share < 0.005:
        return "few or none"
    if not exact and share >= 0.995:
        return "all or nearly all"
    if 0 < share < 0.005:
        return "under 1%"
    if 0.995 <= share < 1:
        return "over 99%"
    return _about(f"{share:.0%}", exact)


def _about(text: str, exact: bool) -> str:
    return text if exact else f"about {text}"


def _numbers(a: float, b: float, exact: bool) -> tuple[str, str]:
    """Two numbers, with the digits that it takes to tell them apart."""
    digits = next((n for n in range(3, 9) if abs(a - b) > 10 ** (1 - n) * 3 * max(abs(a), abs(b))), 8)
    first, second = (
        f"{value:,.0f}" if 10**digits <= abs(value) < 1e15 else f"{value:,.{digits}g}" for value in (a, b)
    )
    return _about(first, exact), _about(second, exact)


def _factor(factor: float) -> str:
    rounded = float(f"{max(factor, 1 / factor):.2g}")
    return (
        f"about {rounded:,g} times those elsewhere"
        if factor > 1
        else f"about 1/{rounded:,g} of those elsewhere"
    )


def _of_slope(finding: ColumnFinding, exact: bool, label: LabelKind) -> str:
    said = f"goes with the label in another way at {named(finding.clients)}"
    if math.isnan(finding.here):
        return said
    step = f"for {short(finding.value, 40)}"
    if finding.value is None:
        step = "for one standard deviation, or for yes against no"
    if label in RATIOS:
        a, b = (_about(ratio(slope), exact) for slope in (finding.here, finding.elsewhere))
        change = f"its {RATIOS[label]} is {a}"
    else:
        a, b = _numbers(finding.here, finding.elsewhere, exact)
        change = f"it changes the label by {a}"
    return f"{said}: {change}{_at_first(finding)}, against {b} elsewhere ({step})"


def _at_first(finding: ColumnFinding) -> str:
    """Whose figure `here` is, if that is not plain."""
    return f" at {named(finding.clients[:1])}" if len(finding.clients) > 1 else ""


def _of_column(finding: ColumnFinding, exact: bool, label: LabelKind) -> str:
    clients, here, elsewhere, value = finding.clients, finding.here, finding.elsewhere, finding.value
    where, first = named(clients), _at_first(finding)
    shares = f"{_share(here, exact)} of its values{first}, against {_share(elsewhere, exact)}"
    a, b = _numbers(here, elsewhere, exact)
    match finding.how:
        case "slope":
            return _of_slope(finding, exact, label)
        case "correlation":
            a, b = (_about(f"{each:+z.2f}", exact) for each in (here, elsewhere))
            return (
                f"goes with {value!r} in another way at {where}: a correlation of {a}{first}, against {b} "
                "elsewhere"
            )
        case "constant":
            always = "" if value is None or finding.is_date else f", always {value:.6g},"
            return f"is {'constant' if exact else 'constant or nearly so'}{always} at {where}"
        case "gaps":
            more = "more" if here > elsewhere else "less"
            a, b = _share(here, exact), _share(elsewhere, exact)
            return f"is missing {more} at {where}: {a} missing{first}, against {b}"
        case "sentinel":
            code = "one far-off date" if finding.is_date else f"{value:.6g}"
            at = "at" if here > elsewhere else "less often at"
            return f"holds {code}, which may stand for a missing value, {at} {where}: {shares} elsewhere"
        case "unit":
            return f"may have another unit at {where}: its values{first} are {_factor(here)}"
        case "categories" if not here:
            never = "never" if exact else "seldom or never"
            there = f"{_share(elsewhere, exact)} of its values elsewhere"
            return f"is {never} {short(value, 40)} at {where}, against {there}"
        case "categories" if not elsewhere:
            only = "only" if exact else "almost only"
            return f"is {short(value, 40)} {only} at {where}: {_share(here, exact)} of its values{first}"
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


def sentence(finding: Finding, exact: bool = True, kind: LabelKind = "none") -> str:
    """A finding in words, for this `kind` of label. Unless figures are `exact`, they carry noise."""
    match finding:
        case Mismatch(column):
            return f"Column {column!r} {_of_mismatch(finding)}."
        case LeftOut(clients, why, number):
            return f"The survey leaves out {named(clients, 20)}: {_LEFT_OUT[why].format(number)}."
        case ColumnFinding(column):
            return f"Column {column!r} {_of_column(finding, exact, kind)}."
        case LabelShare(None, client, here, elsewhere):
            a, b = _numbers(here, elsewhere, exact)
            return f"The label's mean is {a} at {named([client])}, and {b} elsewhere."
        case LabelShare(label, client, here, elsewhere):
            return (
                f"Label {short(label, 40)} is {_share(here, exact)} of the rows at {named([client])}, and "
                f"{_share(elsewhere, exact)} elsewhere."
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
                f"The label is extreme in {_about(plural(count, 'row'), exact)}, at {named(clients)}. "
                f"For models it is cut off at {' and '.join(_numbers(low, high, exact))}."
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
            return f"At {named(clients)}, the label runs against what a model of the others predicts."
        case OddSlope(clients):
            return f"At {named(clients)}, the label follows the features less, as noisy labels do."
        case SetAside(columns):
            return (
                f"The comparison of labels for the same features does not allow for {quoted(columns)}: how "
                f"{'they are' if len(columns) > 1 else 'it is'} recorded gives away where a row is from."
            )
        case UnequalSizes(smallest, largest):
            return f"Client sizes run from {_about(f'{smallest:,} to {largest:,}', exact)} rows."
