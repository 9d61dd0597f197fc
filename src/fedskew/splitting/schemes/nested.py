"""Domains, each with several clients."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from fedskew.core.arrays import Rng
from fedskew.core.checks import check_whole
from fedskew.core.errors import Note
from fedskew.core.streams import key
from fedskew.core.text import plural
from fedskew.data.columns import name_or_values
from fedskew.splitting.schemes.assign import check_inner, inside_each
from fedskew.splitting.schemes.base import (
    Plan,
    Scheme,
    SchemeTraits,
    SplitRequest,
    description_of,
    prepared,
    traits_of,
)
from fedskew.splitting.values import Unknown, in_words, spelling, value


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

    def traits(self) -> SchemeTraits:

        return replace(traits_of(self.scheme), groups=self.by, clients=self.each)

    def describe(self) -> str:
        inner = description_of(self.scheme)
        return (
            f"each group, by {in_words(self.by)}, got {plural(self.each, 'client')}. Inside a group, {inner}"
        )

    def prepare(
        self, request: SplitRequest, hellinger: Callable[[Scheme], float], note: Callable[[Note], None]
    ) -> Scheme:
        inner = prepared(self.scheme, request, lambda inner: hellinger(replace(self, scheme=inner)), note)
        return replace(self, scheme=inner)

    def plan(self, request: SplitRequest, rng: Rng) -> Plan:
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
