"""A fixed number of labels for each client."""

from bisect import bisect_right
from dataclasses import replace

import numpy as np

from fedskew.core.checks import check_positive, check_whole
from fedskew.core.errors import FedSkewError
from fedskew.core.occupied import Occupied
from fedskew.core.sparse_fit import fit_cells
from fedskew.core.streams import log_gamma
from fedskew.core.types import Array, Counts, Rng
from fedskew.core.values import value
from fedskew.schemes.base import ListPlan, Plan, Request, Scheme, WeightPlan

# After so many rounds of trades, about one pair of labels in a thousand is still together as at first.
_TRADES = 10


@value
class ClassesPerClient(Scheme):
    """Give each client exactly `k` different labels.

    Every label goes to at least one client, and all labels go to about the same number of clients.

    Parameters
    ----------
    k : int
        The number of labels that each client has.
    alpha : float, optional
        If given, a label's rows are divided among its clients by a draw from Dir(alpha), so that a smaller
        alpha gives more unequal shares. Each of them still gets at least one row. By default the rows are
        divided evenly.

    Raises
    ------
    FedSkewError
        If `k` is less than 1 or `alpha` is not above 0. `partition` raises it if the data has fewer than `k`
        labels, or if there are too few clients to hold all labels.

    References
    ----------
    Li et al. (2022). "Federated Learning on Non-IID Data Silos: An Experimental Study". ICDE.

    Examples
    --------
    >>> import numpy as np
    >>> import fedskew as fs
    >>> part = fs.partition(np.arange(600) % 6, fs.ClassesPerClient(3), clients=4)
    >>> (part.counts > 0).sum(axis=1).tolist()
    [3, 3, 3, 3]
    """

    k: int
    alpha: float | None = None

    def _check(self) -> None:
        check_whole("k", self.k)
        if self.alpha is not None:
            check_positive("alpha", self.alpha)

    def _limits_labels(self) -> bool:
        return True

    def _plan(self, request: Request, rng: Rng) -> Plan:
        holders = self._holders(request.strata.totals, request.clients, rng)
        if not request.fits_table:
            return self._without_table(request, holders, rng)
        holds = np.zeros((len(holders), request.clients), bool)
        free = np.full(request.clients, self.k)
        # Taking the clients with the most free places never runs into a dead end (Ryser 1957).
        for label in rng.permutation(len(holders)):
            order = np.argpartition(-(free + rng.random(request.clients)), holders[label] - 1)
            holds[label, order[: holders[label]]] = True
            free -= holds[label]
        weights = np.full(holds.shape, -np.inf)
        weights[holds] = 0 if self.alpha is None else log_gamma(self.alpha, (1, int(holders.sum())), rng)[0]
        return WeightPlan(weights, one_each=True)

    def _without_table(self, request: Request, holders: Counts, rng: Rng) -> ListPlan:
        clients, order = request.clients, rng.permutation(len(holders))
        # No label has more holders than there are clients, so none comes twice in a line.
        labels = np.repeat(order, holders[order]).reshape(self.k, clients).T.copy()
        for _ in range(_TRADES):
            _trade(labels, rng)
        cells = Occupied.count(labels.ravel(), len(holders), np.repeat(np.arange(clients), self.k), clients)
        cells = replace(
            cells, line=(np.cumsum(holders > 0) - 1)[cells.line], shape=(int((holders > 0).sum()), clients)
        )
        weights = (
            np.zeros(labels.size) if self.alpha is None else log_gamma(self.alpha, (1, labels.size), rng)[0]
        )
        fitted = fit_cells(
            cells, weights, request.strata.totals[holders > 0], rng, request.sizes, request.min_size
        )
        return ListPlan(np.repeat(cells.column.astype(np.int32), fitted.counts), lifted=fitted.lifted)

    def _holders(self, totals: Array, clients: int, rng: Rng) -> Array:
        places, classes = clients * self.k, len(totals)
        if self.k > classes:
            raise FedSkewError(f"A client cannot hold {self.k:,} labels: the data has {classes:,}. Lower k.")
        if places < classes:
            raise FedSkewError(
                f"{clients:,} clients with {self.k:,} labels each have {places:,} places for {classes:,} "
                f"classes, so rows would be lost. Use k={-(-classes // clients)} or more, or at least "
                f"{-(-classes // self.k):,} clients."
            )
        most = np.minimum(totals, clients)
        if most.sum() < places:
            raise FedSkewError(
                f"{clients:,} clients with {self.k:,} labels each have {places:,} places, but the classes "
                f"have rows to fill only {most.sum():,}. Lower k, or use fewer clients."
            )
        level = bisect_right(range(clients + 1), places, key=lambda n: np.minimum(most, n).sum()) - 1
        holders: Array = np.minimum(most, level)
        holders[rng.permutation(np.flatnonzero(most > level))[: places - holders.sum()]] += 1
        return holders


def _trade(labels: Array, rng: Rng) -> None:
    """Random pairs of clients share out anew the labels that only one of them has (Strona et al. 2014)."""
    pairs, k = rng.permutation(len(labels))[: len(labels) // 2 * 2].reshape(-1, 2), labels.shape[1]
    pooled = np.sort(labels[pairs].reshape(len(pairs), 2 * k), axis=1)
    turn, twice = rng.random(pooled.shape), pooled[:, 1:] == pooled[:, :-1]
    turn[:, :-1][twice], turn[:, 1:][twice] = -1, 2
    labels[pairs] = np.take_along_axis(pooled, turn.argsort(axis=1), axis=1).reshape(len(pairs), 2, k)
