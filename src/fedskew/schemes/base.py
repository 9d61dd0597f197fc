"""What a scheme is asked, and what it answers."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from fedskew.core.encode import Coded
from fedskew.core.errors import FedSkewError
from fedskew.core.fit import apportion
from fedskew.core.text import listed
from fedskew.core.types import Array, Rng
from fedskew.core.values import Value


@dataclass(frozen=True)
class Request:
    """The rows to spread. `sizes` is None unless the user asked for sizes."""

    strata: Coded
    names: tuple[str, ...] | None
    clients: int
    sizes: Array | None
    min_size: int

    def sizes_or_equal(self) -> Array:
        """The sizes asked for, or equal ones."""
        if self.sizes is not None:
            return self.sizes
        return apportion(np.ones(self.clients), len(self.strata.codes))


@dataclass(frozen=True)
class Plan:
    """A scheme's proposal: strata x clients log `weights` or exact `counts`, or else each row's `owner`.

    `pools` merges strata before dealing. `sizes` are the scheme's own. With `hold`, every cell that has
    a weight gets a row.
    """

    weights: Array | None = None
    counts: Array | None = None
    owner: Array | None = None
    pools: Coded | None = None
    sizes: Array | None = None
    hold: bool = False
    truth: Mapping[str, Array] = field(default_factory=dict)


class Scheme(Value):
    """How the strata, by default the labels, are spread over clients.

    For a scheme of your own, derive a frozen dataclass from this and write `weights`. fedskew makes the
    counts exact, meets `sizes` and `min_size`, and deals the rows.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> @dataclass(frozen=True)
    ... class Favourite(fs.Scheme):
    ...     boost: float = 3.0
    ...     def weights(self, totals, clients, rng):
    ...         return 1 + self.boost * np.eye(clients, len(totals))
    >>> fs.partition([0] * 50 + [1] * 50, Favourite(), clients=2).counts.tolist()
    [[40, 10], [10, 40]]
    """

    def weights(self, totals: Array, clients: int, rng: Rng) -> ArrayLike:
        """A clients x strata table of weights. Each stratum is shared out in proportion to its column.

        `totals` holds the rows of each stratum, in sorted order. A weight of zero forbids the cell.
        """
        raise NotImplementedError(f"{type(self).__name__} must define weights(self, totals, clients, rng).")

    def _own_clients(self, strata: Coded) -> int | None:
        """The number of clients, if the scheme implies one."""
        return None

    def _quota(self, request: Request) -> tuple[Array, Array] | None:
        """To leave rows out: each row's pool, and how many rows of each pool to use."""
        return None

    def _plan(self, request: Request, rng: Rng) -> Plan:
        strata, who = request.strata, type(self).__name__
        table = np.asarray(self.weights(strata.totals.copy(), request.clients, rng), np.float64)
        if table.shape != (request.clients, len(strata.values)):
            raise FedSkewError(
                f"{who} gives a table of shape {table.shape}, but there are {request.clients:,} clients and "
                f"{len(strata.values):,} classes. It needs a row for each client and a column for each class."
            )
        if not (np.isfinite(table) & (table >= 0)).all():
            raise FedSkewError(f"The weights of {who} must be finite and not negative.")
        if not table.any(axis=0).all():
            raise FedSkewError(
                f"{who} gives no client any weight for {listed(strata.values[~table.any(axis=0)])}, so those "
                "rows would be lost. Give them a weight, or drop them from the data."
            )
        with np.errstate(divide="ignore"):
            return Plan(weights=np.log(table.T, order="C"))
