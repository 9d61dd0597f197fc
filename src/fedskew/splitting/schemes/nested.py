"""Domains, each with several clients."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from fedskew.core.arrays import Array, Rng
from fedskew.core.checks import check_whole
from fedskew.core.encode import Coded
from fedskew.core.errors import FedSkewError, Notes
from fedskew.core.streams import key
from fedskew.core.text import option
from fedskew.data.columns import name_or_values
from fedskew.data.data import Data
from fedskew.splitting.schemes.assign import check_inner, inside_each
from fedskew.splitting.schemes.base import Plan, Request, Scheme
from fedskew.splitting.values import Unknown, spelling, value


@value
class Nested(Scheme):
    """Give each group of rows, such as a domain, its own clients, and run another scheme inside it.

    The groups come in sorted order, and their clients have names such as "sketch/0". The partition's
    `truth["nested"]["group"]` has each client's group.

    Parameters
    ----------
    by : str or array-like
        The name of the column of groups, or each row's group.
    scheme : Scheme
        How a group's rows are spread over its clients.
    each : int
        The number of clients in each group.

    Raises
    ------
    FedSkewError
        If `each` is less than 1, or if `scheme` is another `Nested` or has `drop_remainder`. `partition`
        raises it if `clients` is given and is not the number of groups times `each`.

    Examples
    --------
    >>> import numpy as np
    >>> import fedskew as fs
    >>> domain = ["photo"] * 60 + ["sketch"] * 40
    >>> part = fs.partition(np.arange(100) % 5, fs.Nested(domain, fs.IID(), each=2))
    >>> part.names.tolist(), part.sizes.tolist()
    (['photo/0', 'photo/1', 'sketch/0', 'sketch/1'], [30, 30, 20, 20])
    """

    by: str | ArrayLike
    scheme: Scheme
    each: int

    def __post_init__(self) -> None:
        self._set("by", name_or_values(self.by, "Nested"))
        self._set("each", check_whole("each", self.each))
        if not isinstance(self.scheme, Unknown):
            check_inner(self.scheme, "Nested")

    def _inner(self) -> Scheme:
        if isinstance(self.scheme, Unknown):
            raise self.scheme.error()
        return self.scheme

    def _group_column(self) -> str | Array:
        return self.by if isinstance(self.by, str) else np.asarray(self.by)

    def _places_rows(self) -> bool:
        return isinstance(self.scheme, Scheme) and self.scheme._places_rows()

    def _own_strata(self, data: Data) -> Coded | None:
        return self._inner()._own_strata(data)

    def _columns(self) -> tuple[str, ...]:
        return (*([self.by] if isinstance(self.by, str) else []), *self._inner()._columns())

    def _id_column(self) -> str | None:
        return self._inner()._id_column()

    def _keeps_strata_whole(self) -> bool:
        return self._inner()._keeps_strata_whole()

    def _limits_labels(self) -> bool:
        return self._inner()._limits_labels()

    def _needs_strata(self) -> bool:
        return self._inner()._needs_strata()

    def _pins(self) -> str:
        return "groups"

    def _own_clients(self, request: Request) -> int:
        assert request.groups is not None
        return len(request.groups.values) * self.each

    def _prepared(self, request: Request, score: Callable[[Scheme], float], notes: Notes) -> Scheme:
        if request.clients != (clients := self._own_clients(request)):
            raise FedSkewError(
                f"{clients // self.each:,} groups with each={self.each:,} make {clients:,} clients, not "
                f"{request.clients:,}. Leave {option('clients')} out."
            )
        inner = self._inner()._prepared(request, lambda inner: score(replace(self, scheme=inner)), notes)
        return replace(self, scheme=inner)

    def _plan(self, request: Request, rng: Rng) -> Plan:
        groups = request.groups
        assert groups is not None
        seed = int(rng.integers(2**62))
        plan = inside_each(
            groups, self.scheme, request, partial(key, seed), lambda g: f"the group {groups.values[g]}"
        )
        group = np.repeat(groups.values, self.each)
        places = np.strings.zfill(np.arange(self.each).astype(str), len(str(self.each - 1)))
        names = np.strings.add(np.strings.add(group.astype(str), "/"), np.tile(places, len(groups.values)))
        inner = {spelling(type(self.scheme).__name__): plan.truth}
        return replace(plan, truth={"group": group}, inner_truth=inner, names=names)
