"""A survey's result in words: the diagnosis, with what was matched and what withholding has cost."""

from collections.abc import Iterator

import numpy as np

from fedskew.core.errors import warn
from fedskew.core.text import either, joined, listed, option, plural
from fedskew.diagnosis.diagnosis import Diagnosis, put_into_words
from fedskew.diagnosis.report.wording import named, sentence
from fedskew.diagnosis.survey.coordinator.finish import Cost, Outcome
from fedskew.diagnosis.survey.coordinator.mismatches import left_out
from fedskew.diagnosis.survey.messages import Study

# Below so many rows a site, the survey agrees less often with a pooled diagnosis.
_SMALL_SITES = 200
_MANY_DROPPED = 0.03


def warn_of_new_absences(before: Study, study: Study) -> None:
    """Name the sites that the round that has just closed leaves out."""
    known, now = (
        [*left_out(s.rounds, m)] if (m := s.rounds[-1].question.maps) else [] for s in (before, study)
    )
    again = len(before.rounds) == len(study.rounds) and not study.rounds[-1].answers
    why = " The models of round 3 rested on those sums, so the others are asked to answer that round again."
    for finding in now:
        if finding not in known:
            warn(sentence(finding) + why * again)


def survey_in_words(outcome: Outcome) -> Diagnosis:
    """The diagnosis that users get."""
    notes = [*_of_label(outcome)]
    for each in outcome.respelled:
        where = "the label" if each.column is None else f"column {each.column!r}"
        pairs = [f"{listed([a])} with {listed([b])}" for a, b in each.pairs[:3]]
        more = f", and {len(each.pairs) - 3:,} more" * (len(each.pairs) > 3)
        notes.append(f"In {where}, the sites' spellings were matched: {', '.join(pairs)}{more}.")
    if outcome.result.causes and not outcome.by_subject:
        notes.append(
            "Rows are taken to be independent. Several of one patient look like skew without "
            f"{option('subject')}."
        )
    notes.append(" ".join(_of_cost(outcome.cost)))
    return put_into_words(outcome.result, notes, shift=False, exact=bool(outcome.cost.min_rows.max() == 1))


def _of_label(outcome: Outcome) -> Iterator[str]:
    details = outcome.result.details
    if details.counts is None:
        yield "The sites sent no label, so only the features are compared."
    elif details.numeric:
        say = f" If it is classes, start again with {either('numeric=False', '--classes')}."
        yield f"The label is read as a number.{say * outcome.guessed}"
    else:
        doubt = outcome.guessed and len(details.labels) > 2 and not isinstance(details.labels[0], str)
        say = f" If it is a number, start again with {either('numeric=True', '--numeric')}."
        yield f"The label is read as {plural(len(details.labels), 'class')}.{say * doubt}"


def _of_cost(cost: Cost) -> Iterator[str]:
    low, high = int(cost.min_rows.min()), int(cost.min_rows.max())
    yield (
        f"Sites withheld what fewer than {low if low == high else f'{low} to {high}'} rows or subjects "
        "share, so such a label, category or extreme value is not seen."
    )
    if cost.dropped.any():
        where = [
            cost.clients[k]
            for k in np.argsort(-cost.dropped, kind="stable")[: np.count_nonzero(cost.dropped)]
        ]
        share = cost.dropped.sum() / (cost.dropped + cost.rows).sum()
        rows = plural(int(cost.dropped.sum()), "row")
        yield f"Rare labels cost {rows} ({share:.1%}), at {named(where, 3)}."
        if share > _MANY_DROPPED:
            yield "So much can hide a difference, and can also make one."
    if cost.unnamed:
        parts = [
            f"{rows:,} in {name!r}" for name, rows in sorted(cost.unnamed.items(), key=lambda pair: -pair[1])
        ]
        yield f"Some rows have a category that was too rare to name: {joined(parts, 3)}."
    if cost.ids:
        yield f"They left out {listed(cost.ids, 3)} as {'an id' if len(cost.ids) == 1 else 'ids'}."
    if cost.held_back:
        yield (
            f"A Gram matrix may cover a third of a site's rows, which keeps the probe to {cost.width} "
            "features: its scores may be lower, and a weak difference missed."
        )
    if cost.cut:
        yield f"The matrices of {named(cost.cut, 3)} are smaller still, and were completed from the others'."
    if np.median(cost.rows) < _SMALL_SITES:
        yield f"With most sites under {_SMALL_SITES} rows, a pooled diagnosis could well find more."
