"""From a finished study to its diagnosis, with notes on what was matched and what withholding has cost."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedskew.core.arrays import Counts
from fedskew.core.errors import warn
from fedskew.core.text import either, joined, listed, option, plural
from fedskew.diagnosis.coordinator.conclude import conclude
from fedskew.diagnosis.coordinator.evidence import Evidence
from fedskew.diagnosis.coordinator.models import Models
from fedskew.diagnosis.coordinator.withheld import Withheld
from fedskew.diagnosis.diagnosis import Diagnosis, put_into_words
from fedskew.diagnosis.result import ColumnFinding, Finding, Mismatch, Respelled, Result
from fedskew.diagnosis.site import Deviations
from fedskew.diagnosis.survey.gram import allowed
from fedskew.diagnosis.survey.matching import left_out, mismatches, respelled
from fedskew.diagnosis.survey.messages import Name, Study
from fedskew.diagnosis.survey.rounds import Gathered
from fedskew.diagnosis.wording import named, sentence


@dataclass(frozen=True)
class Cost:
    """What withholding has cost a study. The arrays have an entry for each of the `clients`.

    Attributes
    ----------
    dropped, unnamed
        The rows that were left out for a rare label; and for each column, those whose category has no name.
    width, held_back, cut
        The number of features; whether the rule for Gram matrices has set that; and the clients whose own
        matrix is much smaller still.
    """

    clients: Sequence[Name]
    min_rows: Counts
    rows: Counts
    dropped: Counts
    unnamed: dict[str, int]
    ids: Sequence[str]
    width: int
    held_back: bool
    cut: Sequence[Name]


@dataclass(frozen=True)
class Outcome:
    """A survey's result, and what to know of its input. With `guessed`, nobody said what the label is."""

    result: Result
    cost: Cost
    respelled: Sequence[Respelled]
    guessed: bool
    by_subject: bool


def finish(study: Study) -> Outcome:
    """Diagnose the sites that answered all rounds."""
    rounds, question = study.rounds, study.rounds[-1].question
    maps, pooled, answers = question.maps, question.pooled, rounds[-1].answers
    assert maps is not None
    assert pooled is not None
    gathered = Gathered.of(rounds, maps)
    clients, layout, profiles, sizes = gathered.members, gathered.layout, gathered.profiles, gathered.sizes
    sites, _, strata = gathered.combined(rounds[1], maps, pooled.covariance)
    models = None
    if pooled.model and pooled.trial:
        # A group is gone if all its sites dropped out.
        group_of = {member.client: member.group for member in question.members}
        left, group = np.unique([group_of[client] for client in clients], return_inverse=True)
        trial = replace(pooled.trial, groups=[pooled.trial.groups[g] for g in left if pooled.trial.groups])
        models = Models(pooled.model, group, [trial])
    own = [gathered.sites[client] for client in clients]
    fewest, dropped = np.array([a.min_rows for a in answers]), np.array([census.dropped for census in own])
    width, room = maps.features.width, np.array([allowed(rows) for rows in profiles.rows])
    deviations = [answer.body for answer in answers if isinstance(answer.body, Deviations)]
    evidence = Evidence(
        layout,
        profiles,
        maps.features,
        maps.labels,
        sites,
        pooled.means,
        models,
        deviations,
        strata,
        sizes,
        Withheld(fewest, dropped, np.maximum(1 - room / width, 0), layout, profiles),
    )
    result = replace(conclude(evidence, clients, sizes, sizes), sampled=profiles.rows + dropped)
    odd = list(mismatches(gathered.sites, clients, maps))
    found = result.standouts.findings
    found[:] = [*left_out(rounds, maps), *odd, *(each for each in found if not _explained(each, odd))]
    fields = (field for field in layout.fields if field.named)
    unnamed = {
        field.name: sum(int(rows[codes == field.named].sum()) for codes, rows in tallies)
        for field, tallies in zip(fields, profiles.categories, strict=True)
    }
    cost = Cost(
        clients,
        fewest,
        profiles.rows,
        dropped,
        {name: rows for name, rows in unnamed.items() if rows},
        sorted({name for census in own for name in census.ids}),
        width,
        models is not None and bool(np.mean(room < 1.2 * width) > 0.3),
        [client for client, most in zip(clients, room, strict=True) if models and most < 0.75 * width],
    )
    by_subject = question.settings.subject is not None or bool((profiles.subjects < profiles.rows).any())
    return Outcome(result, cost, list(respelled(maps)), question.settings.numeric is None, by_subject)


def _explained(finding: Finding, odd: Sequence[Mismatch]) -> bool:
    """Whether a finding only says again that a column is missing where it did not match."""
    if not isinstance(finding, ColumnFinding) or finding.how != "gaps":
        return False
    return set(finding.clients) <= {c for each in odd if each.column == finding.column for c in each.clients}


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
