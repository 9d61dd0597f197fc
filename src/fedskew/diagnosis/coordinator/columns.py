"""Which columns differ, with the false discovery rate controlled (Benjamini and Hochberg 1995)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
from scipy.stats import false_discovery_control

from fedskew.core.arrays import group, pieces
from fedskew.core.types import Array
from fedskew.diagnosis.coordinator.aspects import ColumnTests
from fedskew.diagnosis.coordinator.evidence import Evidence
from fedskew.diagnosis.coordinator.odd_column import OddColumn
from fedskew.diagnosis.findings import ColumnFinding, How

FALSE_DISCOVERIES = 0.02


@dataclass(frozen=True)
class ColumnResult:
    """A column's adjusted p-value, its share of variance, its findings, and each site's distance."""

    name: str
    p_value: float
    effect: float
    findings: Sequence[ColumnFinding]
    distances: Array


def examine_columns(
    evidence: Evidence, clients: Sequence[Any], x_differs: bool, y_differs: bool
) -> list[ColumnResult]:
    """All columns, those to mend first. None has findings unless the features are known to differ."""
    fields, aspects = evidence.layout.fields, evidence.features.aspects
    if not len(aspects.field):
        return []
    tests = ColumnTests(evidence.aspects("P(x)"), evidence.aspects("P(x|y)") if y_differs else None)
    found, counts = (
        tests.differences(evidence.sites.everyone),
        np.bincount(aspects.field, minlength=len(fields)),
    )
    members = pieces(group(aspects.field), counts)
    adjusted = false_discovery_control(
        [min(found.p_value[at].min(initial=1) * max(len(at), 1), 1.0) for at in members]
    )
    # Within a column, an aspect has to pass the bar that the columns that were found have passed.
    bars = FALSE_DISCOVERIES * np.mean(adjusted <= FALSE_DISCOVERIES) * x_differs / np.maximum(counts, 1)
    numbers, results = np.cumsum(evidence.layout.is_number) - 1, []
    for j, (field, places) in enumerate(zip(fields, members, strict=True)):
        clear, findings = places[found.p_value[places] < bars[j]], []
        if len(clear):
            profile = evidence.profiles.numbers, int(numbers[j])
            column = OddColumn(field, profile, tests.only(places), aspects.value[places], bars[j], clients)
            findings = list(column.findings())
        distances = np.abs(found.distance[:, clear] * (np.abs(found.z[:, clear]) > 2.5)).max(
            axis=1, initial=0
        )
        effect = float(found.share[places].max(initial=0))
        results.append(ColumnResult(field.name, float(adjusted[j]), effect, findings, distances))
    return sorted(results, key=lambda result: (min(map(urgency, result.findings), default=9), -result.effect))


def urgency(finding: ColumnFinding) -> int:
    """Faults come first, then categories that some sites lack or alone have, then the rest."""
    if finding.is_fault:
        return get_args(How).index(finding.how)
    return 7 if finding.how == "categories" and 0 in (finding.here, finding.elsewhere) else 8
