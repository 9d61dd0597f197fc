"""From the evidence to the result: the causes, and the clients, labels and columns behind them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import pdtr

from fedskew.core.arrays import Array, Counts, Mask
from fedskew.core.text import joined
from fedskew.diagnosis.coordinator import verdict
from fedskew.diagnosis.coordinator.columns import ColumnResult, examine_columns, urgency
from fedskew.diagnosis.coordinator.compare import NAMING_LEVEL, Odd
from fedskew.diagnosis.coordinator.concept import Concept, slopes_on_others
from fedskew.diagnosis.coordinator.evidence import Evidence
from fedskew.diagnosis.coordinator.profiles import Numbers
from fedskew.diagnosis.coordinator.training import outlook
from fedskew.diagnosis.features import ClassMap, NumberMap
from fedskew.diagnosis.result import (
    AbsentLabels,
    Cause,
    CauseName,
    ChangedLabels,
    Details,
    ExtremeLabels,
    LabelFault,
    LabelShare,
    LabelUnit,
    OddSlope,
    Outlook,
    OwnLabels,
    Result,
    Standouts,
    Swap,
    UnequalSizes,
    grade_of,
)


def conclude(evidence: Evidence, clients: Sequence[Any], sizes: Counts, all_sizes: Counts) -> Result:
    """The diagnosis. `sizes` are the rows of these clients before any subsample, `all_sizes` of every one."""
    concept = Concept(evidence, evidence.models) if evidence.models else None
    reasons = {
        question: doubt.reason + (f", at {joined([clients[k] for k in doubt.sites])}" if doubt.sites else "")
        for question, doubt in verdict.doubts(evidence, concept).items()
    }
    answers = verdict.decide(verdict.comparisons(evidence, concept), reasons)
    found = verdict.find_causes(evidence, concept, answers)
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
    x_differs, y_differs = (answers[question].status == "differs" for question in ("P(x)", "P(y)"))
    columns = examine_columns(evidence, clients, x_differs, y_differs)
    odd_sites = {name: odd for name, (_, odd) in found.items()}
    standouts = _what_stands_out(evidence, concept, clients, odd_sites, columns, y_differs)
    if verdict.sizes_matter(all_sizes):
        kinds.add("quantity-skew")
        standouts.findings.append(UnequalSizes(int(all_sizes.min()), int(all_sizes.max())))
    ways = outlook(evidence.board, evidence.models.group, clients) if evidence.models else None
    layout = evidence.layout
    details = Details(
        list(clients),
        sizes,
        _label_names(evidence),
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
        return [None] * len(everyone), np.full(len(everyone), np.nan), np.full(len(everyone), np.nan)
    # Of two classes the second; of more, the one that is furthest off.
    target = np.ones_like(everyone) if len(classes) == 2 else np.abs(observed - expected).argmax(axis=1)
    members = [np.flatnonzero(labels.target == t) for t in range(observed.shape[1])]
    names = [classes[each[0]] if len(each) == 1 else "(other)" for each in members]
    return [names[t] for t in target], observed[everyone, target], expected[everyone, target]


# Where more sites lack a label or have one of their own, that is plain label skew.
_FEW_SITES = 3
_MOST_SHARES = 2


def _label_faults(evidence: Evidence, clients: Sequence[Any]) -> Iterator[LabelFault]:
    """Signs that a site records the label in its own way."""
    label, everyone = evidence.profiles.label, np.arange(len(clients))
    if isinstance(label, Numbers):
        deciles = [label.deciles(0, everyone == k) for k in everyone[:200]]
        usual = deciles[0] if len(clients) == 2 else np.median(deciles, axis=0)
        for k in np.flatnonzero(evidence.sites.subjects >= 20).tolist():
            if factor := label.unit_factor(0, k, usual):
                yield LabelUnit(clients[k], factor)
        return
    counts, names, subjects = evidence.strata, evidence.layout.classes or (), evidence.sites.subjects
    totals, rows = counts.sum(axis=0), counts.sum(axis=1)
    unlikely = np.exp(-7) / np.sqrt(counts.size)

    def few(cells: Mask) -> list[int]:
        sites: list[int] = np.flatnonzero(cells.any(axis=1)).tolist()
        if len(clients) == 2:
            return sites[-1:]
        return sites if len(sites) <= min(_FEW_SITES, len(clients) / 2) else []

    # The products are how many subjects would have a label by chance: at the other sites, and at this one.
    unseen = evidence.withheld.fewest - 1 if evidence.withheld else np.zeros_like(rows)
    elsewhere = np.outer((1 - rows / rows.sum()) * subjects / rows, totals)
    own = (counts == totals) & (pdtr((unseen.sum() - unseen)[:, None], elsewhere) < unlikely)
    for k in (owners := few(own)):
        yield OwnLabels(clients[k], [names[c] for c in np.flatnonzero(own[k]).tolist()])
    here = np.outer(subjects, totals) / rows.sum()
    absent = (counts == 0) & (pdtr(unseen[:, None], here) < unlikely) & ~own[owners].any(axis=0)
    for k in few(absent):
        yield AbsentLabels(clients[k], [names[c] for c in np.flatnonzero(absent[k]).tolist()])


def _label_shares(evidence: Evidence, clients: Sequence[Any], sites: Sequence[int]) -> Iterator[LabelShare]:
    """The most surprising label of the first of these sites, or of any; for a number, its mean."""
    counts, label = evidence.strata, evidence.profiles.label
    sizes = counts.sum(axis=1)
    expected = np.outer(sizes, counts.sum(axis=0)) / sizes.sum()
    surprise = np.abs(counts - expected) / np.sqrt(expected + 1)
    if len(clients) == 2:
        sites = [1]
    for k in sites[:_MOST_SHARES] or [int(surprise.max(axis=1).argmax())]:
        if isinstance(label, Numbers):
            yield LabelShare(None, clients[k], *_here_and_elsewhere(label.means[:, 0] * sizes, sizes, k))
        else:
            c = 1 if counts.shape[1] == 2 else int(surprise[k].argmax())
            name = (evidence.layout.classes or ())[c]
            yield LabelShare(name, clients[k], *_here_and_elsewhere(counts[:, c], sizes, k))


def _here_and_elsewhere(sums: Counts, sizes: Counts, k: int) -> tuple[float, float]:
    return float(sums[k] / sizes[k]), float((sums.sum() - sums[k]) / (sizes.sum() - sizes[k]))


# So many faults of columns come before the labels, which must not be crowded out.
_FIRST_FAULTS = 4


def _label_names(evidence: Evidence) -> list[Any]:
    """The classes, or the ranges of a number."""
    if not isinstance(evidence.labels, NumberMap):
        return list(evidence.layout.classes or ())
    edges = [f"{edge:.4g}" for edge in evidence.labels.edges]
    return [f"up to {edge}" for edge in edges] + [f"over {edges[-1]}" if edges else "all"]


def _what_stands_out(
    evidence: Evidence,
    concept: Concept | None,
    clients: Sequence[Any],
    causes: Mapping[CauseName, Odd],
    columns: Sequence[ColumnResult],
    labels_differ: bool,
) -> Standouts:
    """Look only into causes: what one moves as a side effect is left out."""
    found, labels = Standouts(), _label_names(evidence)
    if concept and "labelling" in causes:
        _labelling(found, concept, clients, causes["labelling"])
    by_column = sorted((finding for column in columns for finding in column.findings), key=urgency)
    mistakes = [finding for finding in by_column if finding.is_fault]
    found.findings += mistakes[:_FIRST_FAULTS]
    if labels_differ:
        _labels(found, evidence, clients, causes)
    extreme = np.array([fit.extreme for fit in evidence.fits])
    if extreme.any() and isinstance(evidence.labels, NumberMap):
        where = [clients[k] for k in np.argsort(-extreme, kind="stable")[: np.count_nonzero(extreme)]]
        found.findings.append(ExtremeLabels(int(extreme.sum()), where, evidence.labels.fences))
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


def _labels(
    found: Standouts, evidence: Evidence, clients: Sequence[Any], causes: Mapping[CauseName, Odd]
) -> None:
    faults = list(_label_faults(evidence, clients))
    found.findings += faults
    found.labels += [label for fault in faults if not isinstance(fault, LabelUnit) for label in fault.labels]
    if odd := causes.get("label-mix") or causes.get("labelling"):
        for share in _label_shares(evidence, clients, odd.sites):
            if all(share.client != fault.client for fault in faults):
                found.findings.append(share)
                if share.label is not None:
                    found.labels.append(share.label)


def _labelling(found: Standouts, concept: Concept, clients: Sequence[Any], odd: Odd) -> None:
    labels, left = _label_names(concept.evidence), list(odd.sites)
    for swap in concept.swaps:
        a, b = (labels[c] for c in swap.labels)
        found.swaps.append((a, b))
        found.labels += [a, b]
        found.findings.append(Swap((a, b), [clients[k] for k in swap.sites] if len(clients) > 2 else []))
        left = [k for k in left if k not in swap.sites and len(clients) > 2]
    for test in (concept.reversal, concept.weak_slopes):
        clear = test(concept.evidence.sites.everyone).site_p * len(clients) <= NAMING_LEVEL
        if sites := [k for k in left if clear[k]]:
            found.findings.append(OddSlope([clients[k] for k in sites], test is concept.reversal))
        left = [k for k in left if not clear[k]]
