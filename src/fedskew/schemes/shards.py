"""The shards of McMahan et al. 2017."""

import numpy as np

from fedskew.core.checks import check_flag, check_whole
from fedskew.core.errors import FedSkewError
from fedskew.core.types import Array, Rng
from fedskew.core.values import value
from fedskew.schemes.base import ListPlan, Plan, Request, Scheme


@value
class Shards(Scheme):
    """Sort the rows by label, cut them into shards, and give each client a few shards at random.

    A shard can span two labels, and a client can draw two shards of one label. For an exact number of labels,
    use `ClassesPerClient`. The rows of one label are shuffled first, so the order of your data adds no skew.
    With `sizes`, a client's shards are as long as its size requires.

    Parameters
    ----------
    per_client : int
        The number of shards that each client gets.
    drop_remainder : bool
        Whether to leave out a few random rows, so that all shards are exactly equal. This cannot be combined
        with `sizes`.

    Raises
    ------
    FedSkewError
        If `per_client` is less than 1. `partition` raises it if there are more shards than rows.

    References
    ----------
    McMahan et al. (2017). "Communication-Efficient Learning of Deep Networks from Decentralized Data".
    AISTATS.

    Examples
    --------
    >>> import numpy as np
    >>> import fedskew as fs
    >>> part = fs.partition(np.arange(100) % 10, fs.Shards(2), clients=5)
    >>> (part.counts > 0).sum(axis=1).tolist()
    [2, 2, 2, 2, 2]
    """

    per_client: int = 2
    drop_remainder: bool = False

    def _check(self) -> None:
        check_whole("per_client", self.per_client)
        check_flag("drop_remainder", self.drop_remainder)

    def _shards(self, request: Request) -> int:
        shards, rows = request.clients * self.per_client, len(request.strata.codes)
        if shards > rows:
            raise FedSkewError(
                f"{request.clients:,} clients x {self.per_client:,} shards are {shards:,} shards, but there "
                f"are only {rows:,} rows. Use fewer clients or fewer shards."
            )
        return shards

    def _fixes_sizes(self) -> str | None:
        return "drop_remainder" if self.drop_remainder else None

    def _quota(self, request: Request) -> tuple[Array, Array] | None:
        if not self.drop_remainder:
            return None
        rows = len(request.strata.codes)
        return np.zeros(rows, np.uint8), np.array([rows - rows % self._shards(request)])

    def _plan(self, request: Request, rng: Rng) -> Plan:
        client, nth = np.divmod(rng.permutation(self._shards(request)), self.per_client)
        shard_ends = np.cumsum((request.sizes_or_equal()[client] + nth) // self.per_client)
        label_ends = np.cumsum(request.strata.totals)
        # Between two neighbouring cuts lies one label of one shard.
        cuts = np.union1d(shard_ends, label_ends)
        label, owner = np.searchsorted(label_ends, cuts), client[np.searchsorted(shard_ends, cuts)]
        order = np.lexsort((owner, label))
        return ListPlan(np.repeat(owner[order].astype(np.int32), np.diff(cuts, prepend=0)[order]))
