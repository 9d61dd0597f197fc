"""From a survey's last round to its diagnosis, with notes on what was matched and on the noise."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from fedskew.core.text import either, listed, option, plural
from fedskew.diagnosis.diagnosis import Diagnosis, put_into_words
from fedskew.diagnosis.model.rounds import Rounds
from fedskew.diagnosis.result import ColumnFinding, Finding, LeftOut, Mismatch
from fedskew.diagnosis.sample import MOST_PER_CLIENT
from fedskew.diagnosis.survey.agreement import OTHER, Agreement, rows_of
from fedskew.diagnosis.survey.messages import Name, Reply, Settings
from fedskew.diagnosis.survey.noise import deviation
from fedskew.diagnosis.survey.spelling import key_of
from fedskew.diagnosis.wording import named


def diagnosis_of(
    rounds: Rounds,
    agreement: Agreement,
    sites: Sequence[Name],
    absences: Sequence[LeftOut],
    settings: Settings,
) -> Diagnosis:
    """Diagnose the `sites` that answered all rounds."""
    first = [agreement.replies[site] for site in sites]
    # A site with epsilon tells only its number of subjects, so then the others count theirs too.
    in_subjects = any(each.by_subject and each.limits.epsilon for each in first)
    rows_each = [1 if in_subjects and each.by_subject else each.rows_each for each in first]
    sizes = np.round(np.multiply([rows_of(each) for each in first], rows_each)).astype(np.int64)
    # Only a site without epsilon takes a sample.
    sampled = [each.limits.epsilon is None and each.rows_each > 1 for each in first]
    result = rounds.result(sites, sizes, sizes, sizes)
    result = replace(result, sampled=np.where(sampled, np.minimum(sizes, MOST_PER_CLIENT), sizes))
    odd, found = agreement.mismatches(sites), result.standouts.findings
    found[:] = [*absences, *odd, *(each for each in found if not _explained(each, odd))]
    notes = [_of_label(agreement, settings), *_of_columns(agreement), *_of_noise(first, settings)]
    if in_subjects:
        notes.append("Sizes count subjects in place of rows, since a site with epsilon tells no more.")
    if result.causes and not any(each.by_subject for each in first):
        notes.append(
            "Rows are taken to be independent. Several of one patient look like skew without "
            f"{option('subject')}."
        )
    return put_into_words(result, notes, shift=False, exact=False)


def _explained(finding: Finding, odd: Sequence[Mismatch]) -> bool:
    """Whether a finding only says again that a column is missing where it did not match."""
    if not isinstance(finding, ColumnFinding) or finding.how != "gaps":
        return False
    return set(finding.clients) <= {c for each in odd if each.column == finding.column for c in each.clients}


def _of_label(agreement: Agreement, settings: Settings) -> str:
    kind, classes = agreement.layout.label, agreement.classes
    guessed = settings.numeric is None and settings.codebook is None
    if kind == "none":
        return "The sites sent no label, so only the features are compared."
    if kind == "findings":
        return f"The label is read as {plural(len(classes), 'finding')}, of which a row can have any number."
    if kind == "number":
        said = "The label is read as a number."
        if guessed:
            said += f" If it is classes, start again with {either('numeric=False', '--classes')}."
        return said
    said = f"The label is read as {plural(len(classes) - agreement.lumped, 'class')}."
    if kind == "time":
        said = f"The label {classes[1]!r} is read as the event, and rows with {classes[0]!r} as censored."
    elif guessed and len(classes) > 2 and not isinstance(classes[0], str):
        said += f" If it is a number, start again with {either('numeric=True', '--numeric')}."
    if OTHER in classes:
        said += f" {OTHER!r} stands for labels that are too rare to be named."
    return said


def _of_columns(agreement: Agreement) -> Iterator[str]:
    """The values that were matched although sites spell them differently, and those that were kept back."""
    for each in filter(None, [agreement.label, *agreement.columns]):
        if pairs := [pair for spellings in each.spellings for pair in pairwise(spellings)]:
            where = "the label" if each is agreement.label else f"column {each.column.name!r}"
            shown = [f"{listed([a])} with {listed([b])}" for a, b in pairs[:3]]
            if len(pairs) > 3:
                shown.append(f"and {len(pairs) - 3:,} more")
            yield f"In {where}, the sites' spellings were matched: {', '.join(shown)}."
    names = {key_of(name): name for census in agreement.censuses.values() for name in census.ids}
    if ids := [names[key] for key in agreement.ids]:
        yield f"The sites kept back {listed(ids, 5)}, whose values could name people. They are not compared."


def _span(values: Sequence[float], form: str) -> str:
    low, high = format(min(values), form), format(max(values), form)
    return low if low == high else f"{low} to {high}"


def _of_noise(first: Sequence[Reply], settings: Settings) -> Iterator[str]:
    off = _span([deviation(each.statistics[0], each.budget) for each in first], ",.0f")
    yield f"The sites added noise to every sum, so even a count of rows may be off by about {off}."
    if private := {each.client: each.limits.epsilon for each in first if each.limits.epsilon}:
        who = "Every site" if len(private) == len(first) else f"Of the sites, {named(list(private), 5)}"
        yield f"{who} used differential privacy, with an epsilon of {_span(list(private.values()), 'g')}."
    if settings.codebook is None:
        fewest = min(each.limits.min_rows for each in first)
        yield (
            f"No site named a label or category that fewer than {fewest} of its rows or subjects have. Those "
            "that no site named are not told apart, and a few such labels count with another class."
        )
