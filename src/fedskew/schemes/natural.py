"""The clients that the data already has."""

import heapq

import numpy as np

from fedskew.core.encode import Coded, encode
from fedskew.core.errors import FedSkewError
from fedskew.core.text import listed
from fedskew.core.types import Array, Rng
from fedskew.core.values import value
from fedskew.inputs.data import Data, describe
from fedskew.schemes.base import Plan, Request
from fedskew.schemes.by_column import ByColumn


@value
class Natural(ByColumn):
    """One client for each id, in sorted order. The ids are kept as the partition's `names`.

    With fewer `clients` than ids, whole ids are packed into that many clients, largest first, each to
    the client that is furthest from its size.

    Parameters
    ----------
    by : str or array-like
        The column of ids, or the ids themselves.

    Examples
    --------
    >>> part = fs.partition([0, 1, 1], fs.Natural(["Zurich", "Basel", "Zurich"]))
    >>> part.names.tolist(), part[1].tolist()
    (['Basel', 'Zurich'], [0, 2])
    """

    def _strata(self, data: Data) -> Coded:
        return encode(data.column(self.by, "Natural"), describe(self.by, "Natural"))

    def _own_clients(self, strata: Coded) -> int:
        return len(strata.values)

    def _plan(self, request: Request, rng: Rng) -> Plan:
        ids, clients = request.strata, request.clients
        if clients > len(ids.values):
            raise FedSkewError(
                f"{len(ids.values):,} ids cannot fill {clients:,} clients, since an id is never split. "
                "Leave `clients` out for one client an id."
            )
        packed = clients < len(ids.values)
        client = _pack(ids.totals, request, rng) if packed else np.arange(clients, dtype=np.int32)
        sizes = np.bincount(client, ids.totals, clients).astype(np.int64)
        if sizes.min() < request.min_size:
            few = sizes < request.min_size
            raise FedSkewError(
                f"min_size={request.min_size:,} cannot be met with whole ids: {few.sum():,} clients have "
                f"fewer rows, down to {sizes.min():,} (ids {listed(ids.values[few[client]], 5)}). Lower "
                "min_size, or pack the ids into fewer clients."
            )
        return Plan(owner=client[ids.codes], truth={} if packed else {"id": ids.values})


def _pack(totals: Array, request: Request, rng: Rng) -> Array:
    shuffled = rng.permutation(len(totals))
    order = shuffled[np.argsort(-totals[shuffled], kind="stable")]
    # Clients still below min_size come first, then those with the most room.
    heap = [(False, -room, k, 0) for k, room in enumerate(request.sizes_or_equal().tolist())]
    heapq.heapify(heap)
    client = np.empty(len(totals), np.int32)
    for place, size in zip(order.tolist(), totals[order].tolist(), strict=True):
        _, over, k, held = heap[0]
        client[place] = k
        heapq.heapreplace(heap, (held + size >= max(request.min_size, 1), over + size, k, held + size))
    return client
