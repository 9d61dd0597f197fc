"""What a scheme is asked, and what it answers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fedskew.core.arrays import Array, Counts, Owner, Rng, Rows
from fedskew.core.checks import check_table, fits_table
from fedskew.core.encode import Coded
from fedskew.core.errors import FedSkewError, Notes
from fedskew.core.text import either, listed, plural
from fedskew.data.data import Data
from fedskew.splitting.allocation.fit import apportion
from fedskew.splitting.values import Value


@dataclass(frozen=True)
class Request:
    """The rows to spread. `sizes` is None unless the user asked for them. `groups` are Nested's."""

    strata: Coded
    names: tuple[str, ...] | None
    clients: int
    sizes: Array | None
    min_size: int
    groups: Coded | None = None

    def only(self, rows: Rows, *, compact: bool) -> "Request":
        """The request for some rows. With `compact`, strata and groups that they lack are forgotten."""

        def some(coded: Coded) -> Coded:
            return coded.only(rows) if compact else Coded(coded.values, coded.codes[rows])

        strata, names = some(self.strata), self.names
        if names is not None and compact:
            names = tuple(names[code] for code in np.searchsorted(self.strata.values, strata.values).tolist())
        return replace(self, strata=strata, names=names, groups=self.groups and some(self.groups))

    def check_room(self) -> None:
        """Fail unless every client can have `min_size` rows."""
        rows, clients, least = len(self.strata.codes), self.clients, self.min_size
        if clients * least > rows:
            lower = f", or lower {either('min_size', '--min-size')}" if least > 1 else ""
            raise FedSkewError(
                f"{clients:,} clients with at least {plural(least, 'row')} each need {clients * least:,} "
                f"rows, but there are {rows:,}. Use fewer clients{lower}."
            )

    @property
    def fits_table(self) -> bool:
        """Whether a scheme may make a whole table of strata and clients."""
        return fits_table(self.clients, len(self.strata.values))

    def check_table(self, who: str, classes: int | None = None) -> None:
        """Fail unless it may."""
        check_table(
            self.clients,
            classes or len(self.strata.values),
            who,
            f"Dirichlet with {either('sampled=True', 'sampled=true')}, ClassesPerClient, Shards, IID, "
            "Natural and Sorted need none. Check too that the label is not a row id.",
        )

    def sizes_or_equal(self) -> Array:
        """The sizes asked for, or equal ones."""
        if self.sizes is not None:
            return self.sizes
        return apportion(np.ones(self.clients), len(self.strata.codes))


@dataclass(frozen=True, kw_only=True)
class _Proposal:
    """`truth` has an entry for each client, and so has `names`, if the clients have ids.

    `inner_truth` is that of a scheme inside this one. `lifted` counts the clients raised to `min_size`.
    """

    truth: Mapping[str, Array] = field(default_factory=dict)
    inner_truth: Mapping[str, Mapping[str, Array]] = field(default_factory=dict)
    names: Array | None = None
    lifted: int = 0


@dataclass(frozen=True)
class WeightPlan(_Proposal):
    """Strata x clients log `weights`, still to be made exact.

    `pools` replaces the strata, and `sizes` are the scheme's own. With `one_each`, every cell that has a
    weight gets a row.
    """

    weights: Array
    pools: Coded | None = None
    sizes: Counts | None = None
    one_each: bool = False


@dataclass(frozen=True)
class CountPlan(_Proposal):
    """Exact strata x clients `counts`, still to be dealt. `pools` replaces the strata."""

    counts: Counts
    pools: Coded | None = None


@dataclass(frozen=True)
class ListPlan(_Proposal):
    """The `owners` of the first stratum's rows, then of the second's and so on, still to be dealt."""

    owners: Owner


@dataclass(frozen=True)
class OwnerPlan(_Proposal):
    """Each row's client."""

    owner: Owner


Plan: TypeAlias = WeightPlan | CountPlan | ListPlan | OwnerPlan


class Scheme(Value):
    """The base class of all schemes. A scheme says how the labels are spread over the clients.

    To write your own, derive a frozen dataclass from this class and define `weights`. fedskew then turns the
    weights into exact counts, meets `sizes` and `min_size`, and deals the rows. If `partition` is given
    `over`, every scheme spreads those groups, called strata, in place of the labels.

    Examples
    --------
    Here each client favours the class that has its own number:

    >>> import numpy as np
    >>> import fedskew as fs
    >>> from dataclasses import dataclass
    >>> @dataclass(frozen=True)
    ... class Favourite(fs.Scheme):
    ...     boost: float = 3.0
    ...     def weights(self, totals, clients, rng):
    ...         return 1 + self.boost * np.eye(clients, len(totals))
    >>> fs.partition([0] * 50 + [1] * 50, Favourite(), clients=2).counts.tolist()
    [[40, 10], [10, 40]]
    """

    def weights(self, totals: Counts, clients: int, rng: Rng) -> ArrayLike:
        """Say how much of each class each client should get. Define this method in your own scheme.

        The weights must be finite and not negative, and every class needs a weight above 0 at some client.

        Parameters
        ----------
        totals : numpy.ndarray
            The number of rows of each class, with the classes in sorted order.
        clients : int
            The number of clients.
        rng : numpy.random.Generator
            The generator for any random choices, so that the split follows from its seed.

        Returns
        -------
        array-like
            A table with a row for each client and a column for each class. Each class is shared out in
            proportion to its column, and a client with a weight of 0 gets none of it.

        Raises
        ------
        NotImplementedError
            If the subclass does not define it. Of the built-in schemes, only `Weights` does.
        """
        raise NotImplementedError(f"{type(self).__name__} must define weights(self, totals, clients, rng).")

    # The pipeline knows a scheme only by the hooks from here on.

    def _places_rows(self) -> bool:
        """Whether it places each row by `_own_strata`, so that `over` and `within` have no say."""
        return False

    def _own_strata(self, data: Data) -> Coded | None:
        """What it spreads in place of the labels."""
        return None

    def _columns(self) -> tuple[str, ...]:
        """The table's columns that it reads."""
        return ()

    def _id_column(self) -> str | None:
        """The column that names each row's client, and so is no feature."""
        return None

    def _group_column(self) -> str | Array | None:
        """The column or the values that sort the rows into the request's `groups`."""
        return None

    def _keeps_strata_whole(self) -> bool:
        """Whether a stratum's rows must all go to one client."""
        return False

    def _limits_labels(self) -> bool:
        """Whether it promises which labels, or how many, a client has."""
        return False

    def _goes_by_position(self) -> bool:
        """Whether a stratum's place among all of them has a meaning, so that a group must see them all."""
        return type(self)._plan is Scheme._plan

    def _needs_strata(self) -> bool:
        """Whether it makes no sense without labels or `over`."""
        return True

    def _fixes_sizes(self) -> str | None:
        """The option of its own that contradicts `sizes`, if one is set."""
        return None

    def _pins(self) -> str:
        """What it ties to clients, if it cannot meet the sizes."""
        return "labels"

    def _prepared(self, request: Request, score: Callable[["Scheme"], float], notes: Notes) -> "Scheme":
        """The scheme to run. `score` gives the mean Hellinger distance that any scheme would reach."""
        return self

    def _own_clients(self, request: Request) -> int | None:
        """The number of clients, if the scheme implies one."""
        return None

    def _quota(self, request: Request) -> tuple[Array, Array] | None:
        """To leave rows out: each row's pool, and how many rows of each pool to use."""
        return None

    def _plan(self, request: Request, rng: Rng) -> Plan:
        strata, who = request.strata, type(self).__name__
        request.check_table(who)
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
            return WeightPlan(np.log(table.T, order="C"))
