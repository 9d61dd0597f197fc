"""What stands out in the labels: a site's own codes or unit, its shares, and classes that look different."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.special import pdtr

from fedskew.core.arrays import Array, Mask
from fedskew.diagnosis.model.compare import Odd
from fedskew.diagnosis.model.evidence import Evidence
from fedskew.diagnosis.model.moments import TINY
from fedskew.diagnosis.model.profiles import quantiles
from fedskew.diagnosis.result import (
    ALPHA,
    AbsentLabels,
    ExtremeLabels,
    LabelFault,
    LabelShare,
    LabelUnit,
    OwnLabels,
    Standouts,
)

# Where more sites lack a label or have one of their own, that is a plain label mix.
_FEW_SITES = 3
# The report shows a number as its values, or if it has more, as so many ranges.
_RANGES = 8


def target_names(evidence: Evidence, both: bool = False) -> list[Any]:
    """The class or finding that each target stands for. With `both`, the first of two classes too."""
    plan, names = evidence.plan, evidence.profiles.layout.classes
    if plan.label == "findings":
        return [names[c] for c in plan.target.tolist()]
    if plan.label == "classes":
        members = [np.flatnonzero(plan.target == code) for code in range(plan.target.max() + 1)]
        names = [names[each[0]] if len(each) == 1 else "(other)" for each in members]
    return list(names if both or plan.targets > 1 else names[-1:])


def label_table(evidence: Evidence) -> tuple[list[Any], Array | None]:
    """The classes, findings, or values or ranges of a number; and each site's rows of each."""
    profiles = evidence.profiles
    if profiles.layout.label != "number":
        return list(profiles.layout.classes), profiles.label_counts if evidence.plan.targets else None
    numbers = profiles.label_numbers
    values, counts = numbers.distribution(0)
    if 0 < len(values) <= _RANGES:
        edges, names = (values[1:] + values[:-1]) / 2, [f"{value:g}" for value in values]
    else:
        edges = np.unique(
            [float(f"{edge:.3g}") for edge in quantiles(values, counts, np.arange(1, _RANGES) / _RANGES)]
        )
        names = [*(f"up to {edge:g}" for edge in edges), f"over {edges[-1]:g}"]
    table = [
        np.bincount(np.searchsorted(edges, runs.means[:, 0]), runs.counts[:, 0], len(names))
        for runs in numbers.runs
    ]
    return names, np.array(table)


def label_findings(
    found: Standouts, evidence: Evidence, clients: Sequence[Any], odd: Odd | None, labels_differ: bool
) -> None:
    """Add what is odd about the labels, at the `odd` sites or at any."""
    faults = list(_faults(evidence, clients)) if labels_differ else []
    found.findings += faults
    found.labels += [label for fault in faults if not isinstance(fault, LabelUnit) for label in fault.labels]
    for share in _shares(evidence, clients, odd.sites) if odd and labels_differ else ():
        if all(share.client != fault.client for fault in faults):
            found.findings.append(share)
            found.labels += [] if share.label is None else [share.label]
    if evidence.plan.label == "number" and not evidence.plan.bounded:
        low, high = evidence.plan.label_scale[2:].tolist()
        extreme = evidence.profiles.label_numbers.beyond(0, low, high)
        if extreme.any():
            where = [clients[k] for k in np.argsort(-extreme, kind="stable")[: np.count_nonzero(extreme)]]
            found.findings.append(ExtremeLabels(int(extreme.sum()), where, (low, high)))


def _faults(evidence: Evidence, clients: Sequence[Any]) -> Iterator[LabelFault]:
    """Signs that a site records the label in its own way."""
    profiles = evidence.profiles
    if profiles.layout.label == "number":
        factors = profiles.label_numbers.unit_factors(0)
        yield from (LabelUnit(clients[k], float(factors[k])) for k in np.flatnonzero(factors).tolist())
    if profiles.layout.label not in ("classes", "findings"):
        return
    counts, names, rows, subjects = (
        profiles.label_counts,
        profiles.layout.classes,
        profiles.rows,
        evidence.moments.sizes,
    )
    totals, unseen = counts.sum(axis=0), 3 * np.sqrt(profiles.noise)[:, None]

    def few(cells: Mask) -> list[int]:
        sites: list[int] = np.flatnonzero(cells.any(axis=1)).tolist()
        if len(clients) == 2:
            return sites[-1:]
        return sites if len(sites) <= min(_FEW_SITES, len(clients) / 2) else []

    # The products are how many subjects would have a label by chance: at the other sites, and at this one.
    elsewhere = np.outer((1 - rows / rows.sum()) * subjects / rows, totals)
    own = (counts == totals) & (pdtr(np.linalg.norm(unseen), elsewhere) * counts.size < ALPHA)
    for k in (owners := few(own)):
        yield OwnLabels(clients[k], [names[c] for c in np.flatnonzero(own[k]).tolist()])
    absent = (counts <= unseen) & (
        pdtr(unseen, np.outer(subjects, totals) / rows.sum()) * counts.size < ALPHA
    )
    absent &= ~own[owners].any(axis=0)
    for k in few(absent):
        yield AbsentLabels(clients[k], [names[c] for c in np.flatnonzero(absent[k]).tolist()])


def _shares(evidence: Evidence, clients: Sequence[Any], sites: Sequence[int]) -> Iterator[LabelShare]:
    """The most surprising label of the first two of these sites, or of any; for a number, its mean."""
    profiles, rows = evidence.profiles, evidence.profiles.rows
    if profiles.layout.label == "time":
        # A share of events says nothing without the follow-up.
        return
    is_number = profiles.layout.label == "number"
    totals = profiles.label_numbers.means * rows[:, None] if is_number else profiles.label_counts
    expected = np.outer(rows, totals.sum(axis=0)) / rows.sum()
    surprise = np.abs(totals - expected) / np.sqrt(rows[:, None] if is_number else expected + 1)
    for k in [1] if len(clients) == 2 else sites[:2] or [int(surprise.max(axis=1).argmax())]:
        c = 1 if profiles.layout.label == "classes" and totals.shape[1] == 2 else int(surprise[k].argmax())
        elsewhere = (totals[:, c].sum() - totals[k, c]) / (rows.sum() - rows[k])
        yield LabelShare(
            None if is_number else profiles.layout.classes[c],
            clients[k],
            float(totals[k, c] / rows[k]),
            float(elsewhere),
        )


def changed_labels(evidence: Evidence) -> list[Any]:
    """The classes whose features differ most between the sites, if those are fewer than half."""
    if evidence.plan.label != "classes" or evidence.plan.targets < 3 or "within" not in evidence.values:
        return []
    values, counts = evidence.values["within"], evidence.moments.gram[:, 0, evidence.moments.targets].clip(1)
    width, variance = values.sums.shape[1], values.squares.sum() / evidence.moments.sizes.sum()
    noise = values.products_noise * width
    excess = (np.square(values.products).sum(axis=2) - noise) / counts - variance
    effects = excess.sum(axis=0) / counts.sum(axis=0)
    changed = np.argsort(-effects, kind="stable")[: np.count_nonzero(effects >= max(effects.max() / 3, TINY))]
    names = target_names(evidence)
    return [names[c] for c in changed.tolist()] if len(changed) < len(names) / 2 else []
