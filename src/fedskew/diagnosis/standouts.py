"""The clients and labels behind a difference."""

from collections.abc import Mapping

import numpy as np

from fedskew.core.encode import encode
from fedskew.core.types import Array
from fedskew.diagnosis.concept import Residuals
from fedskew.diagnosis.findings import AbsentLabels, ChangedLabels, DifferingClients, LabelShare, Swap
from fedskew.diagnosis.permutation import Outcome, centred, sum_by_code
from fedskew.diagnosis.result import Standouts
from fedskew.diagnosis.sample import Sample


def _leaders(effects: Array | None) -> list[int]:
    """The places whose effect is at least 40% of the largest, largest first."""
    if effects is None or effects.max() <= 0:
        return []
    order: list[int] = np.argsort(-effects, kind="stable").tolist()
    return order[: int((effects >= 0.4 * effects.max()).sum())]


def find_clients(found: Standouts, sample: Sample, differing: Mapping[str, Outcome]) -> None:
    """Name the clients that are furthest from the rest, question by question."""
    for question, outcome in differing.items():
        leaders = _leaders(outcome.by_client)
        if not leaders or len(sample.clients) == 2:
            continue
        found.clients += [sample.clients[k] for k in leaders]
        widespread = len(leaders) > len(sample.clients) / 2
        found.findings.append(DifferingClients(question, sample.names(leaders), widespread))


def find_label_shares(found: Standouts, sample: Sample, counts: Array) -> None:
    """Name the labels that a client has far more or far less of than the others."""
    assert sample.labels is not None
    sizes, totals = counts.sum(axis=1, keepdims=True), counts.sum(axis=0)
    expected = sizes * totals / totals.sum()
    surprise = np.abs(counts - expected) / np.sqrt((expected + 1) * (1 - sizes / totals.sum()))
    label = surprise.argmax(axis=1)
    is_range = sample.labels.scores is not None
    for k in np.argsort(-surprise.max(axis=1), kind="stable")[: min(3, len(counts) - 1)]:
        c, size = label[k], sizes[k, 0]
        if surprise[k, c] > 3:
            found.labels.append(sample.labels.values[c])
            here, elsewhere = counts[k, c] / size, (totals[c] - counts[k, c]) / (totals.sum() - size)
            found.findings.append(
                LabelShare(sample.labels.values[c], is_range, sample.clients[k], here, elsewhere)
            )
    absent = (counts == 0) & (expected > 7 + np.log(counts.size) / 2)
    lacking = np.flatnonzero(absent.any(axis=1))
    if len(lacking) <= 3:
        for k in lacking:
            values = [sample.labels.values[c] for c in np.flatnonzero(absent[k])]
            found.labels += values
            found.findings.append(AbsentLabels(sample.clients[k], values))


def find_changed_labels(found: Standouts, sample: Sample, outcome: Outcome) -> None:
    """Name the labels whose features differ, if those are only some."""
    assert sample.labels is not None
    leaders = [sample.labels.values[c] for c in _leaders(outcome.by_cell)]
    if 0 < len(leaders) <= len(sample.labels.values) / 2:
        found.labels += leaders
        found.findings.append(ChangedLabels(leaders))


def find_swaps(found: Standouts, sample: Sample, residuals: Residuals) -> None:
    """Name pairs of labels where, for the same x, one client's excess of one is its lack of the other."""
    assert sample.labels is not None
    clients, width = len(sample.clients), len(residuals.labels)
    if width < 2:
        return
    values = centred(residuals.values[:, :width], residuals.cells)
    groups = encode(residuals.cells * clients + sample.client, "groups")
    sums = sum_by_code(groups.codes, len(groups.values)) @ values / np.sqrt(groups.totals)[:, None]
    together = sums.T @ sums - values.T @ (values / groups.totals[groups.codes][:, None])
    own = np.diag(together)
    spread = sum_by_code(groups.codes, len(groups.values)) @ np.square(values) / groups.totals[:, None]
    chance = np.sqrt(2 * spread.T @ spread)
    # A swap accounts for most of the disagreement about both labels. Noise spreads over all pairs.
    traded = np.triu(-together, 1) * (-together >= np.maximum(0.75 * np.maximum.outer(own, own), 5 * chance))
    for a, b in np.argwhere((traded > 0) & (traded >= 0.2 * own.max()))[:10]:
        lean = np.zeros((int(residuals.cells.max()) + 1, clients))
        lean[np.divmod(groups.values, clients)] = sums[:, a] - sums[:, b]
        side = np.linalg.svd(lean, full_matrices=False)[2][0] / np.sqrt(sample.sizes)
        camp = side > (side.min() + side.max()) / 2
        camp = ~camp if camp.mean() > 0.5 or (camp.mean() == 0.5 and camp[0]) else camp
        pair = tuple(sample.labels.values[c] for c in residuals.labels[[a, b]])
        found.swaps.append((pair[0], pair[1]))
        found.labels += pair
        if camp.any():
            found.clients += [sample.clients[k] for k in np.flatnonzero(camp)]
            found.findings.append(Swap(pair, sample.names(np.flatnonzero(camp))))
