"""The clients that the data already has."""

import heapq

import numpy as np

from fedskew.core.encode import Coded, encode
from fedskew.core.errors import FedSkewError
from fedskew.core.text import listed
from fedskew.core.types import Array, Rng
from fedskew.core.values import value
from fedskew.core.wording import option
from fedskew.data.columns import values_in
from fedskew.data.data import Data
from fedskew.schemes.base import OwnerPlan, Plan, Request
from fedskew.schemes.by_column import ByColumn


@value
class Natural(ByColumn):
    """Use the clients that the data already has, such as hospitals or writers.

    Each id becomes one client, in sorted order, and the partition's `names` are the ids. If you ask
    `partition` for fewer `clients` than there are ids, several ids share a client. They are placed largest
    first, each at the client that has the most room left. An id is never divided.

    Parameters
    ----------
    by : str or array-like
        The name of the column of ids, or each row's id.

    Raises
    ------
    FedSkewError
        From `partition`, if the column does not exist, if there are more clients than ids, or if a client
        would have fewer rows than `min_size`.

    Examples
    --------
    >>> import fedskew as fs
    >>> part = fs.partition([0, 1, 1], fs.Natural(["Zurich", "Basel", "Zurich"]))
    >>> part.names.tolist(), part[1].tolist()
    (['Basel', 'Zurich'], [0, 2])
    """

    def _own_strata(self, data: Data) -> Coded:
        return encode(data.values(self._by, "Natural"), values_in(self._by, "Natural"))

    def _id_column(self) -> str | None:
        return next(iter(self._columns()), None)

    def _pins(self) -> str:
        return "ids"

    def _keeps_strata_whole(self) -> bool:
        return True

    def _own_clients(self, request: Request) -> int:
        return len(request.strata.values)

    def _plan(self, request: Request, rng: Rng) -> Plan:
        ids, clients = request.strata, request.clients
        if clients > len(ids.values):
            raise FedSkewError(
                f"{len(ids.values):,} ids cannot fill {clients:,} clients, since an id is never split. "
                f"Leave {option('clients')} out for one client an id."
            )
        packed = clients < len(ids.values)
        client = _pack(ids.totals, request, rng) if packed else np.arange(clients, dtype=np.int32)
        sizes = np.bincount(client, ids.totals, clients).astype(np.int64)
        if sizes.min() < request.min_size:
            few = sizes < request.min_size
            raise FedSkewError(
                f"{option('min_size', request.min_size)} cannot be met with whole ids: {few.sum():,} "
                f"clients have fewer rows, down to {sizes.min():,} (ids "
                f"{listed(ids.values[few[client]], 5)}). Lower it, or pack the ids into fewer clients."
            )
        if packed:
            return OwnerPlan(client[ids.codes])
        return OwnerPlan(client[ids.codes], truth={"id": ids.values}, names=ids.values)


def _pack(totals: Array, request: Request, rng: Rng) -> Array:
    shuffled = rng.permutation(len(totals))
    order = shuffled[np.argsort(-totals[shuffled], kind="stable")]
    # Clients still below min_size come first, then those with the most room.
    heap = [(False, -room, k, 0) for k, room in enumerate(request.sizes_or_equal().tolist())]
    heapq.heapify(heap)
    client = np.empty(len(totals), np.int32)
    for place, size in zip(order.tolist(), totals[order].tolist(), strict=True):
        _, over, k, rows = heap[0]
        client[place] = k
        heapq.heapreplace(heap, (rows + size >= max(request.min_size, 1), over + size, k, rows + size))
    return client
