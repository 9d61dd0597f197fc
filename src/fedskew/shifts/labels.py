"""Same features, different label. x stays bit for bit the same."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from fedskew.core.checks import check_choice, check_number, check_whole
from fedskew.core.encode import locate
from fedskew.core.errors import FedSkewError
from fedskew.core.limits import check_table
from fedskew.core.types import Array
from fedskew.core.values import value
from fedskew.shifts.base import Batch, Setting, Shift, as_list, check_levels, levels


def _classes(shift: Shift, setting: Setting) -> Array:
    if setting.classes is None or len(setting.classes) < 2:
        raise FedSkewError(f"{type(shift).__name__} needs class labels: one a row, and at least two classes.")
    return setting.classes


class _Relabel(Shift):
    """A shift that gives each client a map from true labels to recorded ones."""

    def _mapped_classes(self, setting: Setting) -> Array:
        classes = _classes(self, setting)
        check_table(setting.clients, len(classes), type(self).__name__, "LabelNoise needs none.")
        return classes

    def _changes_at(self, drawn: Mapping[str, Array]) -> Array:
        return np.asarray(drawn["group"] > 0)

    def change_y(self, y: Array, batch: Batch) -> Array:
        """The labels as this client records them."""
        assert batch.classes is not None
        return np.asarray(batch.params["label_map"][np.searchsorted(batch.classes, y)])


class _Default(float):
    """A number that the caller did not give."""


@value
class SwapLabels(_Relabel):
    """A random share of the clients swaps the labels of each pair.

    Parameters
    ----------
    pairs : list of pairs
        No label may stand in two pairs.
    share : float
        The share of the clients that swap, rounded, and at least one client unless it is 0. With
        `clients`, it is a share of those, and by default all of them swap.

    Examples
    --------
    >>> part = fs.partition([0, 1, 2] * 2, clients=2, shifts=[fs.SwapLabels([(0, 2)], share=0.5)])
    >>> sorted(part.truth["swap-labels"]["label_map"].tolist())
    [[0, 1, 2], [2, 1, 0]]
    """

    pairs: Sequence[Sequence[Any]]
    share: float = _Default(0.5)

    def _changed(self) -> dict[str, Any]:
        return super()._changed() | ({} if self._scope("clients") is None else {"share": self.share})

    def _check(self) -> None:
        if isinstance(self.share, _Default) and self._scope("clients") is not None:
            self._set("share", 1.0)
        check_number("share", self.share, 0, 1)
        pairs = tuple(map(as_list, as_list(self.pairs)))
        if [len(pair) for pair in pairs] == [1, 1]:
            pairs = (pairs[0] + pairs[1],)
        if {len(pair) for pair in pairs} != {2}:
            raise FedSkewError(
                f"pairs must be pairs of labels, such as [(3, 8), (1, 7)], not {self.pairs!r}."
            )
        self._set("pairs", pairs)

    def draw(self, setting: Setting) -> Mapping[str, Array]:
        """Each client's `label_map`, in the order of `classes`, and its `group`: 1 if it swaps."""
        classes = self._mapped_classes(setting)
        codes = locate(
            [label for pair in self.pairs for label in pair], classes, "SwapLabels", setting.class_names
        )
        if len(set(codes.tolist())) < len(codes):
            raise FedSkewError(
                f"A label stands twice in the pairs {list(self.pairs)}. Each can be swapped once."
            )
        swapped = classes.copy()
        swapped[codes] = classes[codes.reshape(-1, 2)[:, ::-1].ravel()]
        among, group = np.flatnonzero(setting.is_chosen), np.zeros(setting.clients, np.int64)
        count = max(math.floor(self.share * len(among) + 0.5), self.share > 0)
        group[among] = setting.rng.permutation(len(among)) < count
        return {"label_map": np.stack([classes, swapped])[group], "group": group}


@value
class PermuteLabels(_Relabel):
    """Clients form equal random groups, and each group names the classes in an order of its own.

    Group 0 keeps the true labels, and no two groups share an order (Sattler et al. 2020). With
    `labels`, only those are permuted, among themselves. With `clients`, those form the other groups
    in turn, and all the rest are group 0.

    Parameters
    ----------
    groups : int
        The number of groups.
    """

    groups: int = 2

    def _check(self) -> None:
        check_whole("groups", self.groups)

    def draw(self, setting: Setting) -> Mapping[str, Array]:
        """Each client's `label_map`, in the order of `classes`, and its `group`."""
        classes = self._mapped_classes(setting)
        codes = np.arange(len(classes))
        if self.labels is not None:
            codes = np.unique(locate(self.labels, classes, "PermuteLabels", setting.class_names))
        orders = math.factorial(min(len(codes), 20))
        if self.groups > min(orders, setting.clients):
            raise FedSkewError(
                f"PermuteLabels cannot make {self.groups:,} groups: there are {setting.clients:,} clients, "
                f"and {len(codes):,} labels have {orders:,} orders. Ask for fewer groups."
            )
        # Distinct numbers give distinct orders. Past 20 labels, random orders never meet in practice.
        ranks = 1 + setting.rng.choice(orders - 1, self.groups - 1, replace=False)
        maps = np.tile(classes, (self.groups, 1))
        for row, rank in zip(maps[1:], ranks.tolist(), strict=True):
            order = _nth_order(rank, len(codes)) if len(codes) <= 20 else setting.rng.permutation(len(codes))
            row[codes] = classes[codes[order]]
        group = setting.rng.permutation(setting.clients) % self.groups
        if setting.chosen is not None:
            if not 0 < self.groups - 1 <= len(setting.chosen):
                raise FedSkewError(
                    f"With {len(setting.chosen):,} clients named, PermuteLabels makes 2 to "
                    f"{len(setting.chosen) + 1:,} groups, of which the other clients are one."
                )
            group = levels(range(1, self.groups), setting).astype(np.int64)
        return {"label_map": maps[group], "group": group}


def _nth_order(rank: int, length: int) -> Array:
    """The permutation with this number in the factorial number system. Number 0 changes nothing."""
    left, order = list(range(length)), []
    for base in range(length, 0, -1):
        rank, place = divmod(rank, base)
        order.append(left.pop(place))
    return np.array(order)


@value
class LabelNoise(Shift):
    """Wrong labels. Client k of K gets each label wrong with the chance rate * k / (K - 1).

    Parameters
    ----------
    rate : float or list
        A list's values go to the clients in turn.
    to : "any" or "next"
        A wrong label is any other class with equal chance, or always the next class in sorted order.
    """

    rate: float | Sequence[float]
    to: Literal["any", "next"] = "any"

    def _check(self) -> None:
        self._set("rate", check_levels("rate", self.rate, 0, 1))
        check_choice("to", self.to, ("any", "next"))

    def draw(self, setting: Setting) -> Mapping[str, Array]:
        """Each client's `rate`."""
        _classes(self, setting)
        return {"rate": levels(self.rate, setting)}

    def _changes_at(self, drawn: Mapping[str, Array]) -> Array:
        return np.asarray(drawn["rate"] > 0)

    def change_y(self, y: Array, batch: Batch) -> Array:
        """The labels, some of them wrong."""
        assert batch.classes is not None
        count, draws = len(batch.classes), batch.uniform(2)
        step = 1 if self.to == "next" else 1 + (draws[:, 1] * (count - 1)).astype(np.int64)
        codes = np.searchsorted(batch.classes, y) + step * (draws[:, 0] < batch.params["rate"])
        return np.asarray(batch.classes[codes % count])
