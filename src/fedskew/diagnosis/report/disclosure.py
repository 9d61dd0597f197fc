"""A request or a summary in plain words, for whoever has to approve it."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import is_dataclass
from typing import Any

import numpy as np

from fedskew.core.text import listed, plural, printable
from fedskew.diagnosis.site.profile import Runs
from fedskew.diagnosis.site.scores import Scores
from fedskew.diagnosis.survey.checks import parts_of
from fedskew.diagnosis.survey.glossary import GLOSSARY
from fedskew.diagnosis.survey.messages import ROUNDS, Answer, Census, Question, Tally, Totals

_WIDTH = 110
# Longer arrays are given by their size. --json has them in full.
_MOST_SHOWN = 12
_ASKS = {
    1: "each column's name and kind, the counts of its common categories, and the means of its sorted runs",
    2: "sums of features over all rows and over each label's rows, and a Gram matrix of the features",
    3: "sums of the deviations from the pooled means, and of the errors of some ridge regressions",
}
_LIMITS = (
    "These are aggregates, and not differential privacy. A sum over one label's rows, or of the product of "
    "two features, is a count where the features are categories: it can show that a combination is rare, "
    "though each of its parts is common."
)


def in_plain_words(record: Question | Answer) -> str:
    """What the file is, what was withheld, and every one of its fields."""
    opening = _of_request(record) if isinstance(record, Question) else _of_summary(record)
    paragraphs = [textwrap.fill(printable(text), _WIDTH, subsequent_indent="  ") for text in opening]
    return "\n\n".join([*paragraphs, "\n".join(["Every field:", *_lines(record, 1, ())])])


def _of_request(question: Question) -> Iterator[str]:
    yield f"This is the request of round {question.round} of {ROUNDS}. It is data, and runs nothing."
    yield f"It asks each site for {_ASKS[question.round]}."
    yield (
        "It cannot lower the site's own limit, min_rows, or get a column that the site leaves out. Check "
        "its label and its subject. The site's summary can be shown in the same way before it is sent."
    )


def _of_summary(answer: Answer) -> Iterator[str]:
    body, fewest = answer.body, answer.min_rows
    yield f"This is the summary of {answer.client} for round {answer.round} of {ROUNDS}."
    if body is None:
        yield "It has no content: the site has too few rows, or the survey has left it out."
        return
    yield f"It holds {_ASKS[answer.round]}. It holds no row."
    yield (
        f"Withheld: whatever fewer than {fewest} rows share, or subjects where those are named. Rows with "
        "so rare a label are left out, and such categories are not named. A rarer number is replaced by the "
        f"mean of at least {fewest}, once extremes are cut off. Where all that is rare in a column is itself "
        f"fewer than {fewest}, it is counted with a common value, and the file does not show that it exists."
        if fewest > 1
        else "Withheld: next to nothing. With min_rows at 1, single values and small counts are sent."
    )
    yield from _of_census(body) if isinstance(body, Census) else ()
    if isinstance(body, Totals):
        gram = body.sums.moments.gram
        yield (
            f"The Gram matrix covers {len(gram):,} of the {len(body.feature_sums):,} features. The limit is "
            f"a third of the {plural(round(gram[0, 0]), 'row')}."
        )
    if isinstance(body, Scores) and body.fit and body.fit.loss_products is None:
        yield "The products of the models' errors are withheld, since they are a Gram matrix of few rows."
    yield _LIMITS


def _of_census(census: Census) -> Iterator[str]:
    facts = [f"{plural(census.dropped, 'row')} with a rare label"] * bool(census.dropped)
    facts += [
        f"the category of {plural(tally.unnamed, 'row')} in {name!r}"
        for name, tally in census.categories.items()
        if tally.unnamed
    ]
    facts += [f"the column {name!r}, which looks like an id" for name in census.ids]
    if census.rows + census.dropped < census.size:
        facts.append(f"all but a sample of {census.rows:,} of the {census.size:,} rows")
    if facts:
        yield f"The file admits to withholding {'; '.join(facts)}."


def _lines(record: Any, depth: int, columns: Sequence[str]) -> Iterator[str]:
    for name, entry in GLOSSARY[type(record)].items():
        value = getattr(record, name)
        parts = [
            (key, item) for key, item in parts_of(value) if is_dataclass(item) or isinstance(item, np.ndarray)
        ]
        for key, item in parts or [(None, value)]:
            title = (
                name if key is None else f"{name} {', '.join(key) if isinstance(key, tuple) else repr(key)}"
            )
            yield _line(depth, f"{title}: {entry.words}{'' if is_dataclass(item) else ' = ' + _shown(item)}")
            if is_dataclass(item):
                names = {"numbers": getattr(record, "number_names", ()), "label": ["the label"]}
                yield from _lines(item, depth + 1, names.get(name, ()))
    if isinstance(record, Runs):
        for name, means, counts in zip(columns, record.means.T, record.counts.T, strict=False):
            runs = [f"{mean:.6g} ({count:,})" for mean, count in zip(means, counts, strict=True) if count]
            yield _line(depth, f"{name}, as mean (rows): {', '.join(runs) or 'all missing'}")
    if isinstance(record, Tally) and len(record.values) > _MOST_SHOWN:
        yield _line(depth, f"in full: {listed(record.counts, len(record.counts))}")


def _line(depth: int, text: str) -> str:
    return textwrap.fill(
        printable(text),
        _WIDTH,
        initial_indent="  " * depth,
        subsequent_indent="  " * (depth + 2),
        break_on_hyphens=False,
    )


def _shown(value: Any) -> str:
    if isinstance(value, list | tuple | dict):
        return ", ".join(map(repr, value)) or "none"
    if not isinstance(value, np.ndarray):
        return "none" if value is None else repr(value.item() if isinstance(value, np.generic) else value)
    if value.ndim > 1 or len(value) > _MOST_SHOWN:
        return f"{' x '.join(f'{length:,}' for length in value.shape)} numbers"
    return ", ".join(f"{number:.6g}" for number in value.tolist()) or "none"
