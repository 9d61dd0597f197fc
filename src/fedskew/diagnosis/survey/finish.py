"""From a finished study to its diagnosis, with notes on what was matched and what withholding has cost."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from threadpoolctl import threadpool_limits

from fedskew.core.arrays import Counts
from fedskew.core.text import either, joined, listed, option, plural
from fedskew.diagnosis.coordinator.conclude import conclude
from fedskew.diagnosis.coordinator.evidence import Evidence
from fedskew.diagnosis.coordinator.models import Models
from fedskew.diagnosis.coordinator.withheld import Withheld
from fedskew.diagnosis.diagnosis import Diagnosis, put_into_words
from fedskew.diagnosis.result import ColumnFinding, Details, Finding, Mismatch
from fedskew.diagnosis.site import Deviations
from fedskew.diagnosis.survey.gram import allowed
from fedskew.diagnosis.survey.matching import left_out, mismatches
from fedskew.diagnosis.survey.messages import Maps, Name, Study
from fedskew.diagnosis.survey.rounds import Gathered
from fedskew.diagnosis.wording import named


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


def finish(study: Study) -> Diagnosis:
    """Diagnose the sites that answered all rounds."""
    with threadpool_limits(1):
        return _diagnosis(study)


def _diagnosis(study: Study) -> Diagnosis:
    rounds, question = study.rounds, study.question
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
    found[:] = [*left_out(study), *odd, *(each for each in found if not _explained(each, odd))]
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
    notes = [_of_label(result.details, guessed=question.settings.numeric is None), *_of_spellings(maps)]
    if result.causes and not by_subject:
        notes.append(
            "Rows are taken to be independent. Several of one patient look like skew without "
            f"{option('subject')}."
        )
    notes.append(" ".join(_of_cost(cost)))
    return put_into_words(result, notes, shift=False, exact=bool(fewest.max() == 1))


def _explained(finding: Finding, odd: Sequence[Mismatch]) -> bool:
    """Whether a finding only says again that a column is missing where it did not match."""
    if not isinstance(finding, ColumnFinding) or finding.how != "gaps":
        return False
    return set(finding.clients) <= {c for each in odd if each.column == finding.column for c in each.clients}


# Below so many rows a site, the survey agrees less often with a pooled diagnosis.
_SMALL_SITES = 200
_MANY_DROPPED = 0.03


def _of_label(details: Details, guessed: bool) -> str:
    if details.counts is None:
        return "The sites sent no label, so only the features are compared."
    if details.numeric:
        said = "The label is read as a number."
        if guessed:
            said += f" If it is classes, start again with {either('numeric=False', '--classes')}."
        return said
    said = f"The label is read as {plural(len(details.labels), 'class')}."
    if guessed and len(details.labels) > 2 and not isinstance(details.labels[0], str):
        said += f" If it is a number, start again with {either('numeric=True', '--numeric')}."
    return said


def _of_spellings(maps: Maps) -> Iterator[str]:
    """The values that were matched although sites spell them differently."""
    for column in filter(None, [maps.label, *maps.columns]):
        if pairs := [pair for spellings in column.values for pair in pairwise(spellings)]:
            where = "the label" if column is maps.label else f"column {column.name!r}"
            shown = [f"{listed([a])} with {listed([b])}" for a, b in pairs[:3]]
            if len(pairs) > 3:
                shown.append(f"and {len(pairs) - 3:,} more")
            yield f"In {where}, the sites' spellings were matched: {', '.join(shown)}."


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
