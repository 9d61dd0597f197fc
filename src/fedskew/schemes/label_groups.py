"""Groups of labels for blocks of clients."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fedskew.core.arrays import code_type
from fedskew.core.checks import check_flag, check_whole
from fedskew.core.encode import Coded, locate
from fedskew.core.errors import FedSkewError
from fedskew.core.fit import apportion
from fedskew.core.text import listed
from fedskew.core.types import Array, Rng
from fedskew.core.values import value
from fedskew.schemes.base import Plan, Request, Scheme, WeightPlan


@value
class LabelGroups(Scheme):
    """Give each group of labels to its own block of clients.

    With two groups and ten clients, the clients 0 to 4 share the rows of the first group, and the clients 5
    to 9 those of the second. Inside a block, the rows are dealt evenly and at random.

    Parameters
    ----------
    groups : str, int or list of lists
        With "odd-even", the odd labels form the first group and the even labels the second. A number cuts the
        sorted labels into that many groups. Lists such as `[[0, 1], [2, 3]]` name each group's labels.
    drop_remainder : bool
        Whether to leave out a few rows, so that the clients of a block have exactly equal sizes. This cannot
        be combined with `sizes`.

    Raises
    ------
    FedSkewError
        If `groups` has none of these forms. `partition` raises it if a label is in no group or in two, or if
        there are more groups than clients.

    Examples
    --------
    >>> import fedskew as fs
    >>> fs.partition([0, 1, 2, 3] * 5, fs.LabelGroups("odd-even"), clients=2).counts.tolist()
    [[0, 5, 0, 5], [5, 0, 5, 0]]
    """

    groups: str | int | Sequence[Sequence[Any]] = "odd-even"
    drop_remainder: bool = False

    def _check(self) -> None:
        check_flag("drop_remainder", self.drop_remainder)
        if isinstance(self.groups, int):
            check_whole("groups", self.groups)
        elif isinstance(self.groups, np.ndarray):
            self._set("groups", tuple(map(tuple, self.groups.reshape(len(self.groups), -1).tolist())))
        elif self.groups != "odd-even" and not (
            isinstance(self.groups, tuple) and all(isinstance(g, tuple) and g for g in self.groups)
        ):
            raise FedSkewError(
                "groups must be 'odd-even', a number of groups, or lists of labels such as [[0, 1], [2, 3]], "
                f"not {self.groups!r}."
            )

    def _group_of_label(self, request: Request) -> Array:
        values = request.strata.values
        if isinstance(self.groups, str):
            if values.dtype.kind not in "biuf" or (values % 1 != 0).any():
                raise FedSkewError(
                    f"'odd-even' needs whole-number labels, not {listed(values, 3)}. Give a number of "
                    "groups, or lists of labels."
                )
            if len(np.unique(values % 2)) < 2:
                raise FedSkewError(
                    f"'odd-even' needs odd and even labels, but there are only {listed(values)}."
                )
            return np.asarray(1 - values % 2, np.int64)
        if isinstance(self.groups, int):
            if self.groups > len(values):
                raise FedSkewError(
                    f"{len(values):,} labels cannot form {self.groups:,} groups. Ask for fewer."
                )
            return _runs(len(values), self.groups)
        named = locate(
            [label for group in self.groups for label in group], values, "LabelGroups", request.names
        )
        times = np.bincount(named, minlength=len(values))
        if (times > 1).any():
            raise FedSkewError(f"LabelGroups names {listed(values[times > 1])} twice. A label has one group.")
        if not times.all():
            raise FedSkewError(
                f"LabelGroups puts {listed(values[times == 0])} in no group, so those rows would be lost. "
                "Add them to a group, or drop them from the data."
            )
        return np.repeat(np.arange(len(self.groups)), [len(g) for g in self.groups])[np.argsort(named)]

    def _layout(self, request: Request) -> tuple[Coded, Array]:
        """Each row's group, and each client's."""
        group = self._group_of_label(request)
        count = int(group.max()) + 1
        if count > request.clients:
            raise FedSkewError(
                f"{count:,} label groups need at least {count:,} clients, not {request.clients:,}."
            )
        pools = Coded(np.arange(count), group.astype(code_type(count))[request.strata.codes])
        return pools, _runs(request.clients, count)

    def _goes_by_position(self) -> bool:
        return True

    def _fixes_sizes(self) -> str | None:
        return "drop_remainder" if self.drop_remainder else None

    def _quota(self, request: Request) -> tuple[Array, Array] | None:
        if not self.drop_remainder:
            return None
        pools, block = self._layout(request)
        return pools.codes, pools.totals - pools.totals % np.bincount(block)

    def _limits_labels(self) -> bool:
        return True

    def _plan(self, request: Request, rng: Rng) -> Plan:
        pools, block = self._layout(request)
        request.check_table("LabelGroups", len(pools.values))
        weights = np.where(pools.values[:, None] == block, 0.0, -np.inf)
        return WeightPlan(weights, pools=pools, truth={"group": block})


def _runs(length: int, count: int) -> Array:
    return np.repeat(np.arange(count), apportion(np.ones(count), length))
