"""From the evidence to the result: the causes, and the clients, labels and columns behind them."""

from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np
from scipy.special import ndtri

from fedskew.core.arrays import Array, Counts, Mask, Rng
from fedskew.core.text import joined
from fedskew.diagnosis.model import verdict
from fedskew.diagnosis.model.columns import ColumnResult, add_slopes, examine_columns, urgency
from fedskew.diagnosis.model.compare import LEAST_OVERLAP, Contrast, Odd
from fedskew.diagnosis.model.evidence import Evidence
from fedskew.diagnosis.model.groups import find_groups
from fedskew.diagnosis.model.labelling import Labelling
from fedskew.diagnosis.model.labels import changed_labels, label_findings, label_table, target_names
from fedskew.diagnosis.model.probe import Probe, outlook
from fedskew.diagnosis.model.residuals import residuals_of
from fedskew.diagnosis.result import (
    NEGLIGIBLE,
    QUESTIONS,
    Cause,
    CauseName,
    ChangedLabels,
    Details,
    OddSlope,
    Outlook,
    Result,
    SetAside,
    Standouts,
    Swap,
    UnequalSizes,
    grade_of,
)

# A cause that explains less than this share of the variance is not named, unless one site is far off.
_NOTHING = NEGLIGIBLE / 10
# No way to train is scored on fewer subjects than this, beyond one for each client.
_FEWEST_SUBJECTS = 50
# So many faults of columns come before the labels, which must not be crowded out.
_FIRST_FAULTS = 4


def conclude(
    evidence: Evidence, clients: Sequence[Any], sizes: Counts, all_sizes: Counts, weights: Counts, rng: Rng
) -> Result:
    """The diagnosis. `sizes` are the rows of these clients before any subsample, `all_sizes` of every one."""
    layout, labelling, found = evidence.profiles.layout, Labelling(evidence), verdict.comparisons(evidence)
    too_little = _too_little(evidence)
    answers = verdict.decide(found, _doubts(evidence, clients), too_little)
    differing = {question for question, answer in answers.items() if answer.status == "differs"}
    columns = examine_columns(evidence, clients, "P(x)" in differing, "P(y)" in differing)
    used = {layout.fields[j].name for j in evidence.plan.column[evidence.plan.modelled].tolist()}
    aside = [
        field.name
        for j, field in enumerate(layout.fields)
        if field.modelled and j in evidence.plan.column and field.name not in used
    ]
    reached = verdict.find_causes(evidence, labelling, differing, bool(aside))
    causes = _causes(reached, columns, clients)
    kinds, also_fits = verdict.name_kinds(answers, causes.keys())
    if reached.unsure:
        also_fits |= {"mixed", verdict.CONCEPT} - kinds
    reliable = ~labelling.noisy if "labelling" in causes else evidence.everyone
    if "labelling" in causes or reached.unsure:
        swappers = [site for swap in labelling.swaps for site in swap.sites]
        add_slopes(evidence, columns, clients, reliable & ~np.isin(np.arange(len(clients)), swappers))
    ordered = sorted(
        columns.values(), key=lambda each: (min(map(urgency, each.findings), default=np.inf), -each.effect)
    )
    odd = {name: reached.causes[name].odd for name in causes}
    standouts = _what_stands_out(evidence, labelling, clients, odd, ordered, "P(y)" in differing)
    if aside and "slopes" in found and "P(x)" in differing:
        standouts.findings.append(SetAside(aside))
    if verdict.sizes_matter(
        all_sizes, float(np.mean(evidence.profiles.noise * np.square(sizes / evidence.profiles.rows)))
    ):
        kinds.add("quantity-skew")
        standouts.findings.append(UnequalSizes(int(all_sizes.min()), int(all_sizes.max())))
    # Of two sets of rows, the second must be scored, however noisy.
    scored = reliable | (weights @ reliable == 0) | (reliable.sum() < 2)
    ways = _ways(
        evidence, scored, clients, weights, causes.keys(), "labelling" in causes or reached.unsure, rng
    )
    labels, counts = label_table(evidence)
    distances = {
        column.name: column.distances for column in ordered if column.distances.any() and column.findings
    }
    return Result(
        frozenset(kinds),
        frozenset(also_fits),
        causes,
        answers,
        ways,
        standouts,
        _by_client(evidence, labelling, clients, sizes, causes, ways),
        list(map(_column_row, ordered)),
        all_sizes,
        np.minimum(evidence.profiles.rows.round().astype(np.int64), sizes),
        Details(list(clients), sizes, labels, counts, distances, layout.label, layout.has_images),
        evidence.biases.spread if evidence.biases else None,
        tuple(clients[k] for k in np.flatnonzero(~reliable).tolist()),
    )


def _too_little(evidence: Evidence) -> str:
    """Why a large effect could have been missed."""
    unit = "rows" if evidence.moments.sizes.sum() > evidence.profiles.rows.sum() - 1 else "subjects"
    if evidence.plan.bounded:
        return "too few rows to compare the clients through the noise"
    if verdict.rate_scale(evidence)(NEGLIGIBLE) > 2 * NEGLIGIBLE:
        return f"too few {unit} with the rarer outcome to compare the clients"
    return f"too few {unit} to compare the clients"


def _doubts(evidence: Evidence, clients: Sequence[Any]) -> dict[str, str]:
    """Why a question was not tested, or why finding no difference would prove little."""
    if evidence.is_drowned:
        return dict.fromkeys(QUESTIONS, _too_little(evidence))
    missing = dict.fromkeys(QUESTIONS[1:], "there are no features") if "P(x)" not in evidence.tests else {}
    if "P(y)" not in evidence.tests:
        missing |= dict.fromkeys(("P(y)", "P(x|y)", "P(y|x)"), "labels are missing")
    if missing:
        return missing
    values, basis = evidence.given("columns", "label")
    by_label = Contrast(values.only(slice(1)), basis, evidence.everyone)
    apart = {"P(x|y)": ("they have too few labels in common", by_label)}
    if "slopes" in evidence.tests:
        apart["P(y|x)"] = "the features or the labels all but give the client away", evidence.fit
    doubts = {}
    for question, (why, contrast) in apart.items():
        sites = np.flatnonzero((contrast.overlap < LEAST_OVERLAP) & (contrast.remoteness > 0.5)).tolist()
        if sites:
            where = f", at {joined([clients[k] for k in sites])}" if len(sites) <= len(clients) / 2 else ""
            doubts[question] = f"the clients do not overlap: {why}{where}"
    return doubts


def _causes(
    reached: verdict.Verdict, columns: Mapping[int, ColumnResult], clients: Sequence[Any]
) -> dict[CauseName, Cause]:
    """The causes that amount to something, largest first."""
    causes = {}
    for name, culprit in reached.causes.items():
        size, furthest, odd = culprit.size, culprit.furthest, culprit.odd
        if name == "features" and columns:
            # A column's own test sees what the features together may hide.
            effects = [column.effect * bool(column.findings) for column in columns.values()]
            size, furthest = max(size, float(np.mean(effects))), max(furthest, *effects)
        if size >= _NOTHING or furthest >= NEGLIGIBLE:
            # Of two clients, neither is the odd one.
            named = tuple(clients[k] for k in odd.sites if len(clients) > 2)
            causes[name] = Cause(float(size), grade_of(size), named, odd.widespread)
    return dict(sorted(causes.items(), key=lambda entry: -entry[1].size))


def _ways(
    evidence: Evidence,
    reliable: Mask,
    clients: Sequence[Any],
    weights: Counts,
    causes: Set[CauseName],
    slopes_differ: bool,
    rng: Rng,
) -> Outlook | None:
    """The ways to train. A site's own slopes are advised only if a difference calls for them."""
    plan = evidence.plan
    if "slopes" not in evidence.tests or evidence.moments.sizes.sum() - len(clients) < _FEWEST_SUBJECTS:
        return None
    # What a bias or a longer follow-up does to the slopes of one target is the probe's scale, and no more.
    by_features = "features" in causes and not plan.bounded and plan.label != "time"
    own_slopes = slopes_differ or by_features or (plan.targets > 1 and bool(causes))
    residuals = residuals_of(evidence, rng)
    probe, group = Probe(evidence, residuals, reliable, weights), np.zeros(len(clients), np.int64)
    if own_slopes and causes - {"label-mix"}:
        group = find_groups(evidence, residuals.moments, reliable, probe.bias_penalty, rng)
    # Once the test has found other base rates, it only matters how much a bias gains.
    bias_scale = verdict.rate_scale(evidence) if "label-mix" in causes else None
    ways = outlook(probe, group, reliable, clients, own_slopes, bias_scale)
    # A score that could be anything from 0 to 1 is none.
    shared = ways.training["shared"]
    return ways if shared.score - shared.interval[0] < 1 / 2 else None


def _column_row(column: ColumnResult) -> dict[str, Any]:
    where: dict[str, list[Any]] = {}
    for finding in column.findings:
        where[finding.how] = list(dict.fromkeys([*where.get(finding.how, []), *finding.clients]))
    return {"column": column.name, "differs": where, "effect": column.effect, "p_value": column.p_value}


def _by_client(
    evidence: Evidence,
    labelling: Labelling,
    clients: Sequence[Any],
    sizes: Counts,
    causes: Mapping[CauseName, Cause],
    ways: Outlook | None,
) -> list[dict[str, Any]]:
    blank, biases = np.full(len(clients), np.nan), evidence.biases
    labels, observed, expected = _observed_and_expected(evidence)
    figures = {
        "observed": observed,
        "expected": expected,
        "slope": labelling.slopes if ways else blank,
        "overlap": evidence.overlap if evidence.plan.width > 1 else blank,
        "gain": ways.gains if ways else blank,
        "bias": biases.bias if biases else blank,
    }
    intervals: list[tuple[float, ...] | None] = [None] * len(clients)
    if biases:
        intervals = list(
            map(tuple, (biases.bias[:, None] + np.outer(biases.error, [-1, 1]) * ndtri(0.975)).tolist())
        )
    named = {name: set(cause.clients) for name, cause in causes.items()}
    group = {client: g for g, members in enumerate(ways.groups if ways else ()) for client in members}
    return [
        {"client": client, "rows": int(sizes[k]), "label": labels[k]}
        | {name: float(values[k]) if np.isfinite(values[k]) else None for name, values in figures.items()}
        | {"bias_interval": intervals[k]}
        | {"causes": [name for name in named if client in named[name]], "group": group.get(client, 0)}
        for k, client in enumerate(clients)
    ]


def _observed_and_expected(evidence: Evidence) -> tuple[list[Any], Array, Array]:
    """Each site's mean label, or its share of one class; and what the pooled model makes of its features."""
    plan, moments, everyone = evidence.plan, evidence.moments, np.arange(len(evidence.sums))
    if not plan.targets or evidence.is_drowned:
        return [None] * len(everyone), np.full(len(everyone), np.nan), np.full(len(everyone), np.nan)
    observed = moments.means[:, moments.targets]
    expected = moments.means[:, : len(evidence.model.predict)] @ evidence.model.predict
    # Each site is set against the others.
    missed = (observed - expected) * moments.sizes[:, None]
    expected += (missed.sum(axis=0) - missed) / (moments.sizes.sum() - moments.sizes)[:, None]
    if plan.label == "number":
        mean, deviation = plan.label_scale[:2]
        return [None] * len(everyone), observed[:, 0] * deviation + mean, expected[:, 0] * deviation + mean
    if plan.label == "time" and evidence.biases:
        observed = moments.means[:, moments.targets.stop :][:, : plan.hats].sum(axis=1, keepdims=True)
        expected = observed - (evidence.biases.surplus[0] / moments.sizes)[:, None]
    target, names = np.abs(observed - expected).argmax(axis=1), target_names(evidence)
    return (
        [names[t] for t in target],
        observed[everyone, target].clip(0, 1),
        expected[everyone, target].clip(0, 1),
    )


def _what_stands_out(
    evidence: Evidence,
    labelling: Labelling,
    clients: Sequence[Any],
    causes: Mapping[CauseName, Odd],
    columns: Sequence[ColumnResult],
    labels_differ: bool,
) -> Standouts:
    """Look only into causes: what one moves as a side effect is left out."""
    found = Standouts()
    if "labelling" in causes:
        _of_labelling(found, labelling, clients)
    by_column = sorted((finding for column in columns for finding in column.findings), key=urgency)
    mistakes = [finding for finding in by_column if finding.is_fault or finding.how == "slope"]
    found.findings += mistakes[:_FIRST_FAULTS]
    label_findings(
        found, evidence, clients, causes.get("label-mix") or causes.get("labelling"), labels_differ
    )
    found.findings += mistakes[_FIRST_FAULTS:]
    if "features" in causes and "labelling" not in causes and (changed := changed_labels(evidence)):
        found.labels += changed
        found.findings.append(ChangedLabels(changed))
    found.findings += [finding for finding in by_column if finding not in mistakes]
    found.columns += [column.name for column in columns if column.findings]
    if len(clients) > 2:
        order: tuple[CauseName, ...] = ("labelling", "features", "label-mix")
        found.clients += [clients[k] for name in order if name in causes for k in causes[name].sites]
        found.clients += [client for finding in mistakes if finding.is_fault for client in finding.clients]
    return found


def _of_labelling(found: Standouts, labelling: Labelling, clients: Sequence[Any]) -> None:
    names = target_names(labelling.evidence, both=True)
    for swap in labelling.swaps:
        where = [clients[k] for k in swap.sites]
        if swap.classes is None:
            found.findings.append(OddSlope(where, reversed=True))
            continue
        a, b = (names[c] for c in swap.classes)
        found.swaps.append((a, b))
        found.labels += [a, b]
        found.findings.append(Swap((a, b), where if len(clients) > 2 else []))
    if labelling.noisy.any():
        found.findings.append(
            OddSlope([clients[k] for k in np.flatnonzero(labelling.noisy).tolist()], reversed=False)
        )
