"""The labels that a partition was made from, as the classes that it counts."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from fedskew.core.arrays import code_type
from fedskew.core.encode import Coded
from fedskew.core.errors import FedSkewError
from fedskew.core.text import listed
from fedskew.core.types import Array
from fedskew.inputs.data import Data
from fedskew.inputs.labels import LabelSets, fingerprint, is_continuous, need_single, read_labels
from fedskew.numerics.bins import bin_edges
from fedskew.schemes.strata import rarest

Kind = Literal["classes", "numbers", "sets", "none"]


@dataclass(frozen=True)
class Target:
    """Each row's class. Numbers count by their bin, sets by their rarest label, and no labels by stratum."""

    kind: Kind
    coded: Coded
    fingerprint: str | None = None
    names: tuple[str, ...] | None = None
    edges: Array | None = None

    @property
    def classes(self) -> Array | None:
        """The classes, if every row really has one."""
        return self.coded.values if self.kind == "classes" else None

    def check(self, labels: Any, rows: int) -> None:
        """Fail unless these are the labels that the partition was made from, in the same order."""
        if rows != len(self.coded.codes):
            raise FedSkewError(
                f"The split was made from {len(self.coded.codes):,} rows, but this data has {rows:,}. For a "
                "separate test set use part.like(labels)."
            )
        if self.fingerprint is None:
            return
        if labels is None:
            raise FedSkewError(
                "The split was made from labels, so pass them too: y, or the label column's name."
            )
        given = read_labels(labels)
        if fingerprint(given) != self.fingerprint or not self._same_classes(given):
            raise FedSkewError(
                "These are not the labels that the split was made from, or not in the same order: their "
                "fingerprint differs. Pass the same data, unshuffled, or make a new split."
            )

    def _same_classes(self, given: Coded | LabelSets) -> bool:
        """Text labels also match their ranks, which is how ImageFolder numbers its folders."""
        if self.kind != "classes" or not isinstance(given, Coded):
            return True
        present = self.coded.values[self.coded.totals > 0]
        pair = sorted([given.values, present], key=lambda values: values.dtype.kind == "U")
        if pair[0].dtype.kind != "U" and pair[1].dtype.kind == "U":
            ranks = np.array_equal(pair[0], np.arange(len(pair[0])))
            return ranks or np.array_equal(pair[0].astype(str), pair[1])
        return bool(np.array_equal(pair[0], pair[1]))

    def for_other(self, labels: Any) -> "Target":
        """Other rows' labels, coded in these classes."""
        if self.kind == "none" or labels is None:
            raise FedSkewError(
                "like() matches label mixes, so both data sets need labels. Use test= instead."
            )
        given, classes = read_labels(labels), self.coded.values
        if isinstance(given, LabelSets) and self.kind == "sets":
            frequency = dict(zip(classes.tolist(), self.coded.totals.tolist(), strict=True))
            other = rarest(given, np.array([frequency.get(v, np.inf) for v in given.labels.values.tolist()]))
        else:
            other = need_single(given, "like()")
        values = other.values if self.edges is None else np.searchsorted(self.edges, other.values)
        if not (known := np.isin(values, classes)).all():
            raise FedSkewError(
                f"No client has the labels {listed(values[~known])}, so there is nothing to match. The "
                f"split's labels are {listed(classes)}. Drop those rows."
            )
        codes = np.searchsorted(classes, values).astype(code_type(len(classes)))[other.codes]
        return replace(self, coded=Coded(classes, codes), fingerprint=fingerprint(given))


def read_target(data: Data, bins: int | None = None, strata: Coded | None = None) -> Target:
    """The target of the data. `bins` says that it is a number, and `strata` stand in for missing labels."""
    if data.labels is None:
        return Target("none", strata or Coded(np.zeros(1, np.int64), np.zeros(data.rows, np.uint8)))
    labels = read_labels(data.labels)
    mark = fingerprint(labels)
    if isinstance(labels, LabelSets):
        coded = rarest(labels)
        return Target("sets", coded, mark, _names(coded.values, data))
    if bins is None and not is_continuous(labels):
        return Target("classes", labels, mark, _names(labels.values, data))
    edges = bin_edges(labels.values[labels.codes], bins or 10)
    place = np.searchsorted(edges, labels.values).astype(code_type(len(edges) + 1))
    firsts = np.searchsorted(place, np.arange(len(edges) + 1))
    lasts = np.append(firsts[1:], len(place)) - 1
    names = tuple(
        f"{a:.4g} to {b:.4g}" for a, b in zip(labels.values[firsts], labels.values[lasts], strict=True)
    )
    return Target("numbers", Coded(np.arange(len(names)), place[labels.codes]), mark, names, edges)


def _names(values: Array, data: Data) -> tuple[str, ...] | None:
    if data.class_names is None:
        return None
    known = dict(enumerate(data.class_names))
    return tuple(known.get(value, str(value)) for value in values.tolist())
