"""A request or a summary in plain words, for whoever has to approve it."""

import textwrap
from collections.abc import Iterator, Sequence

from fedskew.core.arrays import Array
from fedskew.core.text import joined, plural, printable
from fedskew.diagnosis.model.plan import MEANINGS
from fedskew.diagnosis.model.release import Statistic
from fedskew.diagnosis.model.statistics import declared
from fedskew.diagnosis.sample import MOST_PER_CLIENT
from fedskew.diagnosis.survey.describing import MOST_BINS
from fedskew.diagnosis.survey.histograms import first_statistics
from fedskew.diagnosis.survey.messages import ROUNDS, AgreedColumn, Census, Inquiry, Reply
from fedskew.diagnosis.survey.noise import deviation

_WIDTH, _MOST_SHOWN = 110, 40
_FLOWER = "Flower's secure aggregation and its privacy mods do not cover these messages."
_IN_FULL = "fedskew show FILE --json prints every number."


def in_plain_words(record: Inquiry | Reply) -> str:
    """Paragraphs, and indented lists."""
    parts = _of_request(record) if isinstance(record, Inquiry) else _of_summary(record)
    return "\n".join(_filled(part) for part in [*parts, "", f"{_FLOWER} {_IN_FULL}"])


def _filled(text: str) -> str:
    indent = "    " if text.startswith(" ") else ""
    return textwrap.fill(printable(text), _WIDTH, subsequent_indent=indent, break_on_hyphens=False)


def _all(values: Sequence[object]) -> str:
    return ", ".join(f"{each:.6g}" if isinstance(each, float) else repr(each) for each in values)


def _size(shape: Sequence[int]) -> str:
    return (
        f"{' x '.join(f'{length:,}' for length in shape)} numbers"
        if any(n != 1 for n in shape)
        else "1 number"
    )


def _shown(array: Array) -> str:
    return _size(array.shape) if array.ndim > 1 or array.size > _MOST_SHOWN else _all(array.ravel().tolist())


def _of_statistic(each: Statistic) -> str:
    return f"  {each.name}: {each.meaning}. One row or subject moves it by at most {each.bound:.3g}."


def _of_census(census: Census) -> Iterator[str]:
    for each in census.all:
        role = ", the label" if each is census.label else ", the time" if each is census.time else ""
        facts = [f"  {each.name} ({each.kind}{role}):"]
        if each.values:
            facts.append(f"the values {_all(each.values)}.")
        if each.cuts:
            facts.append(f"the cut points {_all(each.cuts)}.")
        if each.form:
            facts.append(f"{each.form}, as {plural(each.width, 'component')}.")
        if each.low:
            facts.append("A low and a high cut point for each.")
        if each.is_blank:
            facts.append(
                "kept back, since it could name people." if each.name in census.ids else "no values."
            )
        yield " ".join(facts)


def _of_column(column: AgreedColumn) -> str:
    named = [value for value in column.values if value is not None]
    facts = [_all(named)] if named else []
    if len(named) < len(column.values):
        facts.append(f"{plural(len(column.values) - len(named), 'code')} without a name")
    if column.components:
        facts.append(f"{plural(len(column.components), 'component')} of {column.form}")
    return f"  {column.name} ({column.kind}){': ' if facts else ''}{'; '.join(facts)}"


def _of_request(question: Inquiry) -> Iterator[str]:
    settings, plan = question.settings, question.plan
    yield f"This is the request for round {question.round} of {ROUNDS} of survey {question.survey}."
    given = [f"{name}={value!r}" for name, value in vars(settings).items() if name != "codebook"]
    yield from [f"It holds no code. Its settings are {', '.join(given)}.", ""]
    statistics = declared(plan) if plan else []
    if settings.codebook:
        yield "Its codebook, by which alone a site reads its values:"
        yield from [*_of_census(settings.codebook), ""]
        statistics = statistics or first_statistics(settings.codebook)
    if statistics:
        yield "It asks each site for these sums, to which the site adds noise:"
        yield from (f"{_of_statistic(each)} It has {_size(each.shape)}." for each in statistics)
    else:
        yield (
            "It asks each site for the names and kinds of its columns, its common values and categories, "
            "some rounded cut points, and with noise its size and a histogram of each column. There is no "
            "codebook, so no site can answer with epsilon."
        )
    if plan is None:
        return
    sites = [each.client for each in question.members]
    yield ""
    yield (
        f"It names the sites {joined(sites, len(sites))}, each with its min_rows and epsilon, and with codes "
        "for the categories that it alone has named."
    )
    if question.excused:
        yield f"It asks nothing of {joined(question.excused, len(question.excused))}."
    yield from ["", "The columns:", *map(_of_column, filter(None, [question.label, *question.columns])), ""]
    yield "What the coordinator has made of all sites' noised sums. Of two sites, each learns of the other:"
    yield from (f"  {name}: {MEANINGS[name]} ({_size(each.shape)})" for name, each in plan.arrays().items())


def _promise(reply: Reply) -> str:
    unit, limits = "subject" if reply.by_subject else "row", reply.limits
    if limits.epsilon is not None:
        return (
            f"Promised: differential privacy for each {unit}, with epsilon {limits.epsilon:g} and delta "
            f"{limits.delta:g} for all three rounds together. The noise is OpenDP's. Each round must be "
            "answered once: answering one again, or another survey, spends again, and the epsilons and "
            "deltas add up. The promise is for tables of one schema: the same columns, each of one type. "
            f"Not promised: that epsilon for a person who is more than one {unit}, or secrecy for facts "
            "about the site as a whole."
        )
    return (
        "Not promised: differential privacy, or any formal guarantee. The noise is meant to keep a "
        f"{unit} from being rebuilt from the sums. It follows from the request, the rows and a random key "
        "that stays at the site, so asking again gives nothing new, but many different requests can wear it "
        f"down. Facts about the site as a whole do show. At most {MOST_PER_CLIENT:,} rows are used."
    )


def _without_noise(reply: Reply) -> str:
    facts = ["its number of columns and, to within a factor of 4, of rows, which set the size of the noise"]
    if reply.round == 1:
        facts.append("its rows for each one that it counts, to two digits")
    if reply.census:
        facts += [
            "each column's name and kind, and whether it is kept back",
            f"the number of cut points, which follows the number of values up to {MOST_BINS - 1} cut points",
            "whether all of a column's numbers are whole, as its cut points then end in .5",
            f"whether a column has more than {MOST_BINS} distinct numbers, and then whether a named one is "
            f"in at least 1 of {MOST_BINS} rows",
        ]
    return f"These facts of the site have no noise, and one row can tip them: {'; '.join(facts)}."


def _of_summary(reply: Reply) -> Iterator[str]:
    yield f"This is the summary of {reply.client} for round {reply.round} of {ROUNDS}."
    if not reply.statistics:
        yield f"It has no content, since survey {reply.survey} has left the site out."
        return
    yield from [f"It answers request {reply.request} of survey {reply.survey}.", "", _promise(reply), ""]
    if reply.census:
        yield (
            f"It describes these columns. A value is named only if at least {reply.limits.min_rows} rows or "
            "subjects have it, and its noised count is higher still. Cut points are quantiles at noised "
            "ranks, no nearer to either end than that many, and are then rounded."
        )
        yield from [*_of_census(reply.census), ""]
    if reply.limits.epsilon is None:
        yield from [_without_noise(reply), ""]
    if reply.ignored:
        yield f"It says that the site has {_all(reply.ignored)}, which the request leaves out."
    if reply.rows_each != 1:
        yield f"It says that the site has about {reply.rows_each:g} rows for each one that it counts."
    if reply.first_size is not None:
        yield f"It repeats the noised size of round 1, {reply.first_size:.6g}, as a sign of the same rows."
    yield f"It holds these sums over {'subjects, each the mean of its rows' if reply.by_subject else 'rows'}:"
    for each in reply.statistics:
        noise = f"The noise has a standard deviation of {deviation(each, reply.budget):.3g}."
        yield f"{_of_statistic(each)} {noise} Sent: {_shown(reply.sums[each.name])}."
