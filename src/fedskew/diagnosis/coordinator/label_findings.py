"""What is odd about the labels that the sites hold, before any feature is looked at."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.special import pdtr

from fedskew.core.types import Counts, Mask
from fedskew.diagnosis.coordinator.evidence import Evidence
from fedskew.diagnosis.coordinator.profiles import Numbers
from fedskew.diagnosis.findings import AbsentLabels, LabelFault, LabelShare, LabelUnit, OwnLabels

# Where more sites lack a label or have one of their own, that is plain label skew.
_FEW_SITES = 3
_MOST_SHARES = 2


def label_faults(evidence: Evidence, clients: Sequence[Any]) -> Iterator[LabelFault]:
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
        return sites[-1:] if len(clients) == 2 else sites * (len(sites) <= min(_FEW_SITES, len(clients) / 2))

    # The products are how many subjects would have a label by chance: at the other sites, and at this one.
    unseen = evidence.withheld.fewest - 1 if evidence.withheld else 0 * rows
    elsewhere = np.outer((1 - rows / rows.sum()) * subjects / rows, totals)
    own = (counts == totals) & (pdtr((unseen.sum() - unseen)[:, None], elsewhere) < unlikely)
    for k in (owners := few(own)):
        yield OwnLabels(clients[k], [names[c] for c in np.flatnonzero(own[k]).tolist()])
    here = np.outer(subjects, totals) / rows.sum()
    absent = (counts == 0) & (pdtr(unseen[:, None], here) < unlikely) & ~own[owners].any(axis=0)
    for k in few(absent):
        yield AbsentLabels(clients[k], [names[c] for c in np.flatnonzero(absent[k]).tolist()])


def label_shares(evidence: Evidence, clients: Sequence[Any], sites: Sequence[int]) -> Iterator[LabelShare]:
    """The most surprising label of the first of these sites, or of any; for a number, its mean."""
    counts, label = evidence.strata, evidence.profiles.label
    sizes = counts.sum(axis=1)
    expected = np.outer(sizes, counts.sum(axis=0)) / sizes.sum()
    surprise = np.abs(counts - expected) / np.sqrt(expected + 1)
    for k in [1] if len(clients) == 2 else sites[:_MOST_SHARES] or [int(surprise.max(axis=1).argmax())]:
        if isinstance(label, Numbers):
            yield LabelShare(None, clients[k], *_here_and_elsewhere(label.means[:, 0] * sizes, sizes, k))
        else:
            c = 1 if counts.shape[1] == 2 else int(surprise[k].argmax())
            name = (evidence.layout.classes or ())[c]
            yield LabelShare(name, clients[k], *_here_and_elsewhere(counts[:, c], sizes, k))


def _here_and_elsewhere(sums: Counts, sizes: Counts, k: int) -> tuple[float, float]:
    return float(sums[k] / sizes[k]), float((sums.sum() - sums[k]) / (sizes.sum() - sizes[k]))
