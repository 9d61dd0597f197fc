"""Subjects whose rows lie at several clients."""

import numpy as np

from fedskew.core.notes import Notes
from fedskew.core.text import plural
from fedskew.core.types import Array, Codes, Mask, Rng


def at_one_client(subject: Codes, client: Codes, y: Array | None, notes: Notes, rng: Rng) -> Mask:
    """The rows to keep, so that no client's model has seen another client's held-out subjects.

    Sites often number their own subjects from 1. So an id counts as one subject only if labels agree on it.
    """
    clients = int(client.max()) + 1
    cells, first, cell = np.unique(
        subject.astype(np.int64) * clients + client, return_index=True, return_inverse=True
    )
    owner = cells // clients
    again = np.flatnonzero(np.diff(owner) == 0)
    if not len(again):
        return np.ones(len(subject), bool)
    spanning = plural(len(np.unique(owner[again])), "id")
    if y is None or not _agree(y[first[again]], y[first[again + 1]]):
        notes.keep(
            f"{spanning} of subjects turn up at several clients, and are taken for different subjects."
        )
        return np.ones(len(subject), bool)
    # Each subject stays with a random one of its clients, and no client is left without any.
    order = rng.permutation(len(cells))
    kept = np.zeros(len(cells), bool)
    kept[order[np.unique(owner[order], return_index=True)[1]]] = True
    bare = ~np.isin(cells % clients, cells[kept] % clients)
    rows: Mask = (kept | bare)[cell]
    notes.warn(
        f"{spanning} of subjects turn up at several clients, which would flatter a shared model. "
        f"Each is kept at one, and {plural(int((~rows).sum()), 'row')} are left out."
    )
    return rows


def _agree(a: Array, b: Array) -> bool:
    """Whether pairs of labels are more alike than chance makes them. Codes of classes are whole numbers."""
    from scipy.stats import rankdata

    if a.dtype.kind == "f":
        ranks = [rankdata(each) - (len(each) + 1) / 2 for each in (a, b)]
        return bool(ranks[0] @ ranks[1] > 3 * np.linalg.norm(ranks[0] * ranks[1]))
    count = max(a.max(), b.max()) + 1
    chance = np.bincount(a, minlength=count) @ np.bincount(b, minlength=count) / len(a) ** 2
    return bool(np.mean(a == b) - chance > 3 * np.sqrt(chance * (1 - chance) / len(a)))
