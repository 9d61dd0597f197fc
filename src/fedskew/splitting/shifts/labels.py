"""Same features, different label. x stays bit for bit the same."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from fedskew.core.arrays import Array
from fedskew.core.checks import check_choice, check_number, check_table, check_whole
from fedskew.core.encode import locate
from fedskew.core.errors import FedSkewError
from fedskew.core.text import plural
from fedskew.splitting.shifts.base import (
    Batch,
    Setting,
    Shift,
    ShiftTraits,
    as_list,
    check_levels,
    levels_in_words,
    scope_argument,
)
from fedskew.splitting.values import value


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

    def change_y(self, y: Array, batch: Batch) -> Array:
        assert batch.classes is not None
        return np.asarray(batch.params["label_map"][np.searchsorted(batch.classes, y)])


class _Default(float):
    """A number that the caller did not give."""


@value
class SwapLabels(_Relabel):
    """Make some of the clients swap pairs of labels, so that they call a 3 an 8 and an 8 a 3.

    The features stay as they are.

    Parameters
    ----------
    pairs : list of pairs
        The labels to swap, such as `[(3, 8), (1, 7)]`. A label may be in only one pair.
    share : float
        The share of the clients that swap, from 0 to 1. They are chosen at random, and there is at least one
        unless the share is 0. If you name `clients`, it is a share of those, and by default all of them swap.
    labels : list, optional
        Change only the rows that have one of these labels, after any earlier shifts.
    clients : list, optional
        Change only these clients, given by number, by name or by their `Nested` group.
    on : str or list of str, optional
        Change only these parts, out of "train", "val" and "test".

    Raises
    ------
    FedSkewError
        If `pairs` does not hold pairs, or if `share` is out of range. `partition` raises it if a label does
        not exist or is in two pairs.

    Notes
    -----
    The partition's `truth` has each client's `label_map`, which lists the label that it records for each of
    the sorted classes, and its `group`, which is 1 if it swaps and otherwise 0.

    Examples
    --------
    >>> import numpy as np
    >>> import fedskew as fs
    >>> x, y = np.zeros((6, 1)), [0, 1, 2, 0, 1, 2]
    >>> swap = fs.SwapLabels([(0, 2)], clients=[1])
    >>> fed = fs.partition(y, fs.Natural(list("aaabbb")), shifts=[swap]).bind(x, y)
    >>> fed[0][1].tolist(), fed[1][1].tolist()
    ([0, 1, 2], [2, 1, 0])
    """

    pairs: Sequence[Sequence[Any]]
    share: float = _Default(0.5)

    def _changed(self) -> dict[str, Any]:
        changed = super()._changed()
        if scope_argument(self, "clients") is not None:
            changed["share"] = self.share
        return changed

    def _check(self) -> None:
        if isinstance(self.share, _Default) and scope_argument(self, "clients") is not None:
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
        count = math.floor(self.share * len(among) + 0.5)
        if self.share > 0:
            count = max(count, 1)
        group[among] = setting.rng.permutation(len(among)) < count
        return {"label_map": np.stack([classes, swapped])[group], "group": group}

    def traits(self) -> ShiftTraits:
        return ShiftTraits(changes=lambda drawn: drawn["group"] > 0)

    def describe(self, drawn: Mapping[str, Array]) -> str:
        pairs = "; ".join(f"{a} and {b}" for a, b in self.pairs)
        return f"at {plural(int(np.count_nonzero(drawn['group'])), 'client')}, labels were swapped ({pairs})"


@value
class PermuteLabels(_Relabel):
    """Put the clients into groups that each use the labels in a different order.

    The groups are random and about equal in size. Group 0 keeps the true labels, and no two groups have the
    same order. The features stay as they are.

    Parameters
    ----------
    groups : int
        The number of groups, including group 0.
    labels : list, optional
        Reorder only these labels, among themselves.
    clients : list, optional
        Change only these clients, given by number, by name or by their `Nested` group. They are put into the
        groups from 1 onwards in turn, and all other clients form group 0.
    on : str or list of str, optional
        Change only these parts, out of "train", "val" and "test".

    Raises
    ------
    FedSkewError
        If `groups` is less than 1. `partition` raises it if there are more groups than clients, or than
        orders of the labels.

    Notes
    -----
    The partition's `truth` has each client's `label_map`, which lists the label that it records for each of
    the sorted classes, and its `group`.

    References
    ----------
    Sattler, Müller and Samek (2021). "Clustered Federated Learning: Model-Agnostic Distributed Multitask
    Optimization Under Privacy Constraints". IEEE Transactions on Neural Networks and Learning Systems.

    Examples
    --------
    >>> import fedskew as fs
    >>> part = fs.partition([0, 1] * 4, clients=4, shifts=[fs.PermuteLabels(groups=2)])
    >>> sorted(part.truth["permute-labels"]["label_map"].tolist())
    [[0, 1], [0, 1], [1, 0], [1, 0]]
    """

    groups: int = 2

    def _check(self) -> None:
        check_whole("groups", self.groups)

    def draw(self, setting: Setting) -> Mapping[str, Array]:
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
            group = setting.levels(range(1, self.groups)).astype(np.int64)
        return {"label_map": maps[group], "group": group}

    def traits(self) -> ShiftTraits:
        return ShiftTraits(changes=lambda drawn: drawn["group"] > 0)

    def describe(self, drawn: Mapping[str, Array]) -> str:
        groups = np.unique(drawn["group"])
        which = "all but one" if 0 in groups else "each"
        return f"the clients formed {plural(len(groups), 'group')}, of which {which} permuted the labels"


def _nth_order(rank: int, length: int) -> Array:
    """The permutation with this number in the factorial number system. Number 0 changes nothing."""
    left, order = list(range(length)), []
    for base in range(length, 0, -1):
        rank, place = divmod(rank, base)
        order.append(left.pop(place))
    return np.array(order)


@value
class LabelNoise(Shift):
    """Make some labels wrong at random, at a different rate for each client.

    The features stay as they are.

    Parameters
    ----------
    rate : float or list
        The chance that a label is wrong, from 0 to 1. A list's values go to the clients in turn, so a list of
        one value treats all clients alike. A single number rises evenly from 0 at the first client to that
        number at the last. If you name `clients`, each of them gets the whole number.
    to : str
        What a wrong label becomes. With "any", all other classes are equally likely. With "next", it is
        always the next class in sorted order, and the last class becomes the first.
    labels : list, optional
        Change only the rows that have one of these labels, after any earlier shifts.
    clients : list, optional
        Change only these clients, given by number, by name or by their `Nested` group.
    on : str or list of str, optional
        Change only these parts, out of "train", "val" and "test".

    Raises
    ------
    FedSkewError
        If `rate` is out of range or `to` is unknown. `partition` raises it unless the labels are classes, and
        there are at least two.

    Notes
    -----
    The partition's `truth` has each client's `rate`.

    Examples
    --------
    >>> import fedskew as fs
    >>> part = fs.partition([0, 1] * 30, clients=3, shifts=[fs.LabelNoise(0.4)])
    >>> part.truth["label-noise"]["rate"].tolist()
    [0.0, 0.2, 0.4]
    """

    rate: float | Sequence[float]
    to: Literal["any", "next"] = "any"

    def _check(self) -> None:
        self._set("rate", check_levels("rate", self.rate, 0, 1))
        check_choice("to", self.to, ("any", "next"))

    def draw(self, setting: Setting) -> Mapping[str, Array]:
        _classes(self, setting)
        return {"rate": setting.levels(self.rate)}

    def traits(self) -> ShiftTraits:
        return ShiftTraits(changes=lambda drawn: drawn["rate"] > 0)

    def describe(self, drawn: Mapping[str, Array]) -> str:
        to = "the next class" if self.to == "next" else "any other class"
        return f"labels were replaced by {to} (rate: {levels_in_words(drawn['rate'])})"

    def change_y(self, y: Array, batch: Batch) -> Array:
        assert batch.classes is not None
        count, draws = len(batch.classes), batch.uniform(2)
        step = 1 if self.to == "next" else 1 + (draws[:, 1] * (count - 1)).astype(np.int64)
        codes = np.searchsorted(batch.classes, y) + np.where(draws[:, 0] < batch.params["rate"], step, 0)
        return np.asarray(batch.classes[codes % count])
