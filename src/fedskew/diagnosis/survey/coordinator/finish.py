"""From a finished study to its result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedskew.core.arrays import Counts
from fedskew.diagnosis.coordinator.conclude import conclude
from fedskew.diagnosis.coordinator.evidence import Evidence
from fedskew.diagnosis.coordinator.pooling import Models
from fedskew.diagnosis.coordinator.withheld import Withheld
from fedskew.diagnosis.findings import ColumnFinding, Finding, Mismatch, Respelled
from fedskew.diagnosis.result import Result
from fedskew.diagnosis.site.scores import Scores
from fedskew.diagnosis.survey.coordinator.mismatches import left_out, mismatches, respelled
from fedskew.diagnosis.survey.coordinator.rounds import Gathered
from fedskew.diagnosis.survey.gram import allowed
from fedskew.diagnosis.survey.messages import Name, Study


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
    scores = [answer.body for answer in answers if isinstance(answer.body, Scores)]
    evidence = Evidence(
        layout,
        profiles,
        maps.features,
        maps.labels,
        sites,
        pooled.means,
        models,
        scores,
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
