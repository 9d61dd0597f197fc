"""What a request or a summary must be like. Each check raises a ValueError that says what is wrong."""

import math
from collections.abc import Sequence

import numpy as np

from fedskew.core.errors import FedSkewError
from fedskew.diagnosis.model.plan import LIMITS
from fedskew.diagnosis.model.release import Statistic
from fedskew.diagnosis.model.statistics import declared
from fedskew.diagnosis.sample import MOST_CLASSES
from fedskew.diagnosis.survey.blocks import MOST_ENTRIES
from fedskew.diagnosis.survey.describing import MOST_BINS
from fedskew.diagnosis.survey.histograms import first_statistics
from fedskew.diagnosis.survey.messages import BLOCKS, METHOD, Census, Inquiry, Reply
from fedskew.diagnosis.survey.spelling import key_of


def need(holds: object, otherwise: str) -> None:
    """Fail unless something holds."""
    if not holds:
        raise ValueError(otherwise)


def check_method(question: Inquiry) -> None:
    """Refuse to go on with a survey whose sums this release would compute in another way."""
    if (method := question.settings.method) != METHOD:
        advice = "Upgrade fedskew" if method > METHOD else "Use the release that it was started with"
        raise FedSkewError(
            f"This survey uses method {method}, and this fedskew has method {METHOD}. {advice}."
        )


def _check_fields(count: int) -> None:
    need(count <= LIMITS["fields"], f"it has {count:,} columns, and the limit is {LIMITS['fields']:,}")


def _check_census(census: Census) -> None:
    _check_fields(sum(each.width for each in census.columns))
    need(len({key_of(each.name) for each in census.columns}) == len(census.columns), "it has a column twice")
    need(all(each.kind != "findings" for each in census.columns), "it has findings among its features")
    need(
        census.label is None or census.label.kind in ("number", "category", "findings"),
        "its label is a feature",
    )
    need(census.time is None or (census.time.kind == "number" and census.label), "its times have no label")
    for each in census.all:
        wrong, is_number = (
            f"its column {each.name!r} is not described as it must be",
            each.kind in ("number", "date"),
        )
        need(len(each.values) <= MOST_CLASSES and len(each.cuts) <= (MOST_BINS if is_number else 0), wrong)
        need(0 < each.width <= (MOST_ENTRIES if each.kind in BLOCKS else 1), wrong)
        need(len(each.low) == len(each.high) in (0, each.width), wrong)
        for numbers in (each.cuts, each.values if is_number else ()):
            need(np.isfinite(np.array(numbers)).all() and (np.diff(numbers) > 0).all(), wrong)
        need(np.isfinite([*each.low, *each.high]).all(), wrong)


def check_question(question: Inquiry) -> None:
    """A site makes arrays of its rows times these sizes."""
    if question.settings.codebook:
        _check_census(question.settings.codebook)
    if (plan := question.plan) is None:
        return
    columns, label = question.columns, question.label
    _check_fields(fields := sum(len(each.components) or 1 for each in columns))
    need(fields == plan.fields, "its columns do not fit its plan")
    kind = "none" if label is None else "classes" if label.kind == "category" else label.kind
    need(plan.label == ("time" if question.settings.time else kind), "its label does not fit its plan")
    need(label is None or len(label.values) <= MOST_CLASSES, "it has too many classes")
    # Only some rows would come upon a wrong code, so a failure there would tell of them.
    for member in question.members:
        need(len(member.own_codes) == 1 + len(columns), "its codes do not fit its columns")
        if label and plan.label == "classes":
            codes = [*range(len(label.values)), *member.own_codes[0], member.other_class]
            need(all(0 <= code < len(plan.target) for code in codes), "its classes do not fit its plan")
    if label and plan.label == "findings":
        need((plan.target < len(label.values)).all(), "its findings do not fit its plan")


def check_reply(reply: Reply) -> None:
    """A summary holds the sums that it declares, and no others."""
    need(
        [each.name for each in reply.statistics] == list(reply.sums),
        "its sums are not those that it declares",
    )
    for each in reply.statistics:
        values = reply.sums[each.name]
        need(values.shape == each.shape, f"its sum {each.name!r} has the wrong shape")
        need(
            values.dtype == np.float32 and np.isfinite(values).all(),
            f"its sum {each.name!r} is not all numbers",
        )
    scales = [
        reply.budget,
        reply.rows_each,
        *(s for each in reply.statistics for s in (each.bound, each.share)),
    ]
    need(all(0 < each < math.inf for each in scales), "it does not say what noise it has")
    need(reply.limits.min_rows > 0, "its min_rows is not positive")
    if reply.census:
        _check_census(reply.census)


def check_answer(reply: Reply, question: Inquiry, first: Reply | None) -> None:
    """A summary has what its request asks for. A later one is from the site and rows of the `first`."""
    check_reply(reply)
    if question.plan is None:
        census = question.settings.codebook or reply.census
        need(census and (census.time is None) == (question.settings.time is None), "it lacks its columns")
        need(census and _alike(reply.statistics, first_statistics(census)), "it has other sums")
        return
    if first is None:
        raise ValueError(f"{reply.client} did not answer round 1")
    size = None if first.limits.epsilon else float(first.sums["size"][0])
    need(
        (reply.limits, reply.by_subject, reply.first_size) == (first.limits, first.by_subject, size),
        f"it is not from the rows and the options that {reply.client} had in round 1, or its key file is new",
    )
    need(_alike(reply.statistics, declared(question.plan)), "it has other sums")


def _alike(sent: Sequence[Statistic], wanted: Sequence[Statistic]) -> bool:
    """Machines differ in the last digits of a bound."""
    return len(sent) == len(wanted) and all(
        (a.name, a.shape) == (b.name, b.shape) and np.allclose([a.bound, a.share], [b.bound, b.share], atol=0)
        for a, b in zip(sent, wanted, strict=True)
    )
