"""From the evidence to the result, with the clients' and the labels' own names."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fedskew.core.arrays import Array, Counts
from fedskew.core.text import joined
from fedskew.diagnosis.coordinator import verdict
from fedskew.diagnosis.coordinator.calibration import slopes_on_others
from fedskew.diagnosis.coordinator.columns import ColumnResult, examine_columns
from fedskew.diagnosis.coordinator.concept import Concept
from fedskew.diagnosis.coordinator.evidence import Evidence
from fedskew.diagnosis.coordinator.standouts import label_names, what_stands_out
from fedskew.diagnosis.coordinator.training import outlook
from fedskew.diagnosis.coordinator.verdict import find_causes
from fedskew.diagnosis.features import ClassMap
from fedskew.diagnosis.findings import UnequalSizes
from fedskew.diagnosis.result import Cause, CauseName, Details, Outlook, Result, grade_of


def conclude(evidence: Evidence, clients: Sequence[Any], sizes: Counts, all_sizes: Counts) -> Result:
    """The diagnosis. `sizes` are the rows of these clients before any subsample, `all_sizes` of every one."""
    concept = Concept(evidence, evidence.models) if evidence.models else None
    reasons = {
        question: doubt.reason + (f", at {joined([clients[k] for k in doubt.sites])}" if doubt.sites else "")
        for question, doubt in verdict.doubts(evidence, concept).items()
    }
    answers = verdict.decide(verdict.comparisons(evidence, concept), reasons)
    found = find_causes(evidence, concept, answers)
    kinds, also_fits = verdict.name_kinds(answers, set(found))
    # Of two clients, neither is the odd one.
    causes = {
        name: Cause(
            float(size),
            grade_of(size),
            tuple(clients[k] for k in odd.sites if len(clients) > 2),
            odd.widespread,
        )
        for name, (size, odd) in sorted(found.items(), key=lambda entry: -entry[1][0])
    }
    columns = examine_columns(
        evidence, clients, answers["P(x)"].status == "differs", answers["P(y)"].status == "differs"
    )
    standouts = what_stands_out(
        evidence,
        concept,
        clients,
        {name: odd for name, (_, odd) in found.items()},
        columns,
        answers["P(y)"].status == "differs",
    )
    if verdict.sizes_matter(all_sizes):
        kinds.add("quantity-skew")
        standouts.findings.append(UnequalSizes(int(all_sizes.min()), int(all_sizes.max())))
    ways = outlook(evidence.board, evidence.models.group, clients) if evidence.models else None
    layout = evidence.layout
    details = Details(
        list(clients),
        sizes,
        label_names(evidence),
        evidence.strata if layout.labelled else None,
        {column.name: column.distances for column in columns if column.findings},
        layout.numeric,
        any(block.kind == "image" for block in layout.blocks),
    )
    return Result(
        frozenset(kinds),
        frozenset(also_fits),
        causes,
        answers,
        ways,
        standouts,
        _by_client(evidence, clients, sizes, causes, ways),
        list(map(_column_row, columns)),
        all_sizes,
        evidence.profiles.rows,
        details,
    )


def _column_row(column: ColumnResult) -> dict[str, Any]:
    where: dict[str, list[Any]] = {}
    for finding in column.findings:
        where[finding.how] = list(dict.fromkeys([*where.get(finding.how, []), *finding.clients]))
    return {"column": column.name, "differs": where, "effect": column.effect, "p_value": column.p_value}


def _by_client(
    evidence: Evidence,
    clients: Sequence[Any],
    sizes: Counts,
    causes: Mapping[CauseName, Cause],
    ways: Outlook | None,
) -> list[dict[str, Any]]:
    blank = np.full(len(clients), np.nan)
    labels, observed, expected = _observed_and_expected(evidence)
    figures = {
        "observed": observed,
        "expected": expected,
        "slope": slopes_on_others(evidence.fits)[0] if ways else blank,
        "overlap": evidence.overlap if evidence.layout.has_features else blank,
        "gain": ways.gains if ways else blank,
    }
    named = {name: set(cause.clients) for name, cause in causes.items()}
    group = {client: g for g, members in enumerate(ways.groups if ways else ()) for client in members}
    return [
        {"client": client, "rows": int(sizes[k]), "label": labels[k]}
        | {name: float(values[k]) if np.isfinite(values[k]) else None for name, values in figures.items()}
        | {"causes": [name for name in named if client in named[name]], "group": group.get(client, 0)}
        for k, client in enumerate(clients)
    ]


def _observed_and_expected(evidence: Evidence) -> tuple[list[Any], Array, Array]:
    """Each site's mean label, or its share of one class; and what the others' model makes of its features."""
    sites, labels, classes = evidence.sites, evidence.labels, evidence.layout.classes
    totals, everyone = sites.cross[:, 0], np.arange(len(sites.rows))
    observed = totals / sites.rows[:, None]
    expected = (totals.sum(axis=0) - totals) / (sites.rows.sum() - sites.rows)[:, None]
    if evidence.fits:
        expected = np.array([fit.expected for fit in evidence.fits])
    if not isinstance(labels, ClassMap):
        observed, expected = (each[:, 0] * labels.deviation + labels.mean for each in (observed, expected))
        return [None] * len(everyone), observed, expected
    if classes is None:
        return [None] * len(everyone), everyone * np.nan, everyone * np.nan
    # Of two classes the second; of more, the one that is furthest off.
    target = everyone * 0 + 1 if len(classes) == 2 else np.abs(observed - expected).argmax(axis=1)
    members = [np.flatnonzero(labels.target == t) for t in range(observed.shape[1])]
    names = [classes[each[0]] if len(each) == 1 else "(other)" for each in members]
    return [names[t] for t in target], observed[everyone, target], expected[everyone, target]
