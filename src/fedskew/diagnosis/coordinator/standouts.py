"""The clients, labels and columns behind the causes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fedskew.core.types import Array
from fedskew.diagnosis.coordinator.columns import ColumnResult, urgency
from fedskew.diagnosis.coordinator.compare import NAMING_LEVEL, Odd
from fedskew.diagnosis.coordinator.evidence import Evidence
from fedskew.diagnosis.coordinator.profiles import Numbers
from fedskew.diagnosis.features import NumberMap
from fedskew.diagnosis.findings import AbsentLabels, ChangedLabels, LabelShare, OddSlope, Swap
from fedskew.diagnosis.result import CauseName, Standouts

_MOST_SHARES = 2
# So many faults of columns come before the labels, which must not be crowded out.
_FIRST_FAULTS = 4


def label_names(evidence: Evidence) -> list[Any]:
    """The classes, or the ranges of a number."""
    if not isinstance(evidence.labels, NumberMap):
        return list(evidence.layout.classes or ())
    edges = [f"{edge:.4g}" for edge in evidence.labels.edges]
    return [f"up to {edge}" for edge in edges] + [f"over {edges[-1]}" if edges else "all"]


def what_stands_out(
    evidence: Evidence,
    clients: Sequence[Any],
    causes: Mapping[CauseName, Odd],
    columns: Sequence[ColumnResult],
) -> Standouts:
    """Look only into causes: what one moves as a side effect is left out."""
    found, labels = Standouts(), label_names(evidence)
    if "labelling" in causes:
        _labelling(found, evidence, clients, causes["labelling"])
    by_column = sorted((finding for column in columns for finding in column.findings), key=urgency)
    mistakes = [finding for finding in by_column if finding.is_fault]
    found.findings += mistakes[:_FIRST_FAULTS]
    lacking = (
        _absent_labels(found, evidence, clients)
        if evidence.layout.classes and "labelling" not in causes
        else []
    )
    if "label-mix" in causes:
        _label_mix(found, evidence, clients, causes["label-mix"], lacking)
    found.findings += mistakes[_FIRST_FAULTS:]
    if "features" in causes and "labelling" not in causes and evidence.layout.classes:
        effects = evidence.label_effects
        changed = [labels[c] for c in np.argsort(-effects) if effects[c] >= 0.4 * effects.max() > 0]
        if 0 < len(changed) <= (len(labels) - 1) / 2:
            found.labels += changed
            found.findings.append(ChangedLabels(changed))
    found.findings += [finding for finding in by_column if finding not in mistakes]
    found.columns += [column.name for column in columns if column.findings]
    if len(clients) > 2:
        order: tuple[CauseName, ...] = ("labelling", "features", "label-mix")
        found.clients += [clients[k] for name in order if name in causes for k in causes[name].sites]
        found.clients += [client for finding in mistakes for client in finding.clients]
    return found


def _labelling(found: Standouts, evidence: Evidence, clients: Sequence[Any], odd: Odd) -> None:
    labels, left = label_names(evidence), list(odd.sites)
    for trade in evidence.trades:
        a, b = (labels[c] for c in trade.labels)
        found.swaps.append((a, b))
        found.labels += [a, b]
        found.findings.append(Swap((a, b), [clients[k] for k in trade.sites]))
        left = [k for k in left if k not in trade.sites]
    for test in (evidence.reversal, evidence.weak_slopes):
        clear = test(evidence.sites.everyone).site_p * len(clients) <= NAMING_LEVEL
        if sites := [k for k in left if clear[k]]:
            found.findings.append(OddSlope([clients[k] for k in sites], test is evidence.reversal))
        left = [k for k in left if not clear[k]]


def _absent_labels(found: Standouts, evidence: Evidence, clients: Sequence[Any]) -> list[int]:
    """Name the labels that a few sites lack, though chance would give them some, and give those sites."""
    counts, labels = evidence.strata, label_names(evidence)
    expected = np.outer(evidence.sites.subjects, counts.sum(axis=0)) / counts.sum()
    absent = (counts == 0) & (expected > 7 + np.log(counts.size) / 2)
    lacking: list[int] = np.flatnonzero(absent.any(axis=1)).tolist()
    if len(lacking) > 3:
        return []
    for k in lacking:
        found.labels += (values := [labels[c] for c in np.flatnonzero(absent[k])])
        found.findings.append(AbsentLabels(clients[k], values))
    return lacking


def _label_mix(
    found: Standouts, evidence: Evidence, clients: Sequence[Any], odd: Odd, lacking: list[int]
) -> None:
    counts, labels, label = evidence.strata, label_names(evidence), evidence.profiles.label
    sizes, totals = counts.sum(axis=1), counts.sum(axis=0)
    expected = np.outer(sizes, totals) / totals.sum()
    surprise = np.abs(counts - expected) / np.sqrt(expected + 1)
    sites = [1] if len(clients) == 2 else odd.sites[:_MOST_SHARES] or [int(surprise.max(axis=1).argmax())]

    def share(k: int, sums: Array, name: Any) -> None:
        elsewhere = (sums.sum() - sums[k]) / (sizes.sum() - sizes[k])
        found.findings.append(LabelShare(name, name is None, clients[k], sums[k] / sizes[k], elsewhere))

    if isinstance(label, Numbers):
        for k in sites:
            share(k, label.means[:, 0] * sizes, None)
        return
    for k in (k for k in sites if k not in lacking):
        c = 1 if len(labels) == 2 else int(surprise[k].argmax())
        found.labels.append(labels[c])
        share(k, counts[:, c], labels[c])
