"""What the strata are, if not the labels."""

from abc import abstractmethod
from typing import Any

import numpy as np

from fedskew.core.arrays import group, pieces
from fedskew.core.checks import check_whole
from fedskew.core.encode import Coded, encode
from fedskew.core.errors import FedSkewError
from fedskew.core.types import Array, Rng
from fedskew.core.values import Value, value
from fedskew.inputs.arrays import as_numbers, flat_column
from fedskew.inputs.data import Data, describe, name_or_values
from fedskew.inputs.features import Features
from fedskew.inputs.labels import LabelSets, is_continuous, read_labels
from fedskew.inputs.matrix import embed, table_rows, variables
from fedskew.numerics.bins import bin_edges
from fedskew.numerics.kmeans import k_means
from fedskew.numerics.scores import z_scores


class Strata(Value):
    """A way to sort rows into strata."""

    @abstractmethod
    def _find(self, data: Data, rng: Rng, inside: Coded | None) -> Coded:
        """Each row's stratum. With `inside`, strata need only be distinct among the rows of one code."""


def as_strata(given: Any, who: str) -> Strata | str | Array:
    """Check an argument that is strata, a column's name, or values."""
    if isinstance(given, Value) and not isinstance(given, Strata):
        raise FedSkewError(f"{who} takes a column, values, Bins, Clusters or RarestLabel, not {given!r}.")
    return given if isinstance(given, Strata) else name_or_values(given, who)


def find_strata(
    given: Strata | str | Array, data: Data, rng: Rng, who: str, inside: Coded | None = None
) -> Coded:
    """Each row's stratum."""
    if isinstance(given, Strata):
        return given._find(data, rng, inside)
    strata = encode(data.column(given, who), describe(given, who))
    if is_continuous(strata):
        raise FedSkewError(
            f"The {describe(given, who)} are continuous: {len(strata.values):,} distinct numbers in "
            f"{data.rows:,} rows. Cut them up with Bins(column, n) (bins:by=COLUMN,n=5)."
        )
    return strata


@value
class Bins(Strata):
    """Bins of a number, each with about as many rows. Equal values share a bin, so there may be fewer.

    Parameters
    ----------
    by : str or array-like, optional
        A column of numbers or dates, or the values themselves. By default the target.
    n : int
        The number of bins.

    Examples
    --------
    >>> price = np.linspace(0, 1, 100)
    >>> fs.partition(price, fs.Shards(1), clients=4, over=fs.Bins(price, 4)).counts.max(axis=1).tolist()
    [25, 25, 25, 25]
    """

    by: Any = None
    n: int = 10

    def __post_init__(self) -> None:
        if self.by is not None:
            self._set("by", name_or_values(self.by, "Bins"))
        self._set("n", check_whole("n", self.n))

    def _numbers(self, data: Data) -> Array:
        if self.by is not None:
            return np.asarray(data.column(self.by, "Bins", numbers=True))
        if data.labels is None:
            raise FedSkewError("Bins needs a column or values, since the data has no target.")
        return as_numbers(flat_column(data.labels, "targets"), "targets")

    def _cuts_target(self, data: Data) -> bool:
        labels = data.labels
        numeric = isinstance(labels, np.ndarray) and labels.dtype.kind in "iuf"
        return numeric and np.array_equal(labels.ravel(), self._numbers(data))

    def _find(self, data: Data, rng: Rng, inside: Coded | None) -> Coded:
        numbers = self._numbers(data)
        return encode(np.searchsorted(bin_edges(numbers, self.n), numbers), "bins")


@value
class Clusters(Strata):
    """k-means clusters of x, on its first 32 principal components. The label plays no part.

    x may be pixels, embeddings, or a table with categories and gaps. In `Subclasses`, n clusters are
    found inside each label.

    Parameters
    ----------
    n : int
        The number of clusters.
    """

    n: int

    def _check(self) -> None:
        check_whole("n", self.n)

    def _find(self, data: Data, rng: Rng, inside: Coded | None) -> Coded:
        if self.n > data.rows:
            raise FedSkewError(f"{data.rows:,} rows cannot form {self.n:,} clusters. Ask for fewer.")
        points = principal_components(data.features("Clusters"), 32, rng)
        if inside is None:
            return encode(k_means(points, self.n, rng), "clusters")
        clusters = np.empty(data.rows, np.int32)
        for rows in pieces(group(inside.codes), inside.totals):
            clusters[rows] = k_means(points[rows], self.n, rng)
        return encode(clusters, "clusters")


def principal_components(x: Features, width: int, rng: Rng) -> Array:
    """All rows of x as points. A table's columns are standardised first."""
    rows = np.arange(len(x))
    columns = variables(x, rows)
    return embed(x if columns is None else table_rows(columns, z_scores), rows, width, rng)[0]


@value
class RarestLabel(Strata):
    """For multi-label and detection data: a row counts under the rarest of its labels.

    The labels are a matrix of zeros and ones, or a list for each row. Rows without any form a stratum.

    Examples
    --------
    >>> tags = [["car", "bus"], ["car"], ["car", "dog"], ["car"]]
    >>> fs.partition(tags, clients=2, over=fs.RarestLabel()).classes.tolist()
    ['bus', 'car', 'dog']
    """

    def _find(self, data: Data, rng: Rng, inside: Coded | None) -> Coded:
        if data.labels is None:
            raise FedSkewError("RarestLabel needs labels, but the data has none.")
        labels = read_labels(data.labels)
        return rarest(labels) if isinstance(labels, LabelSets) else labels


def rarest(sets: LabelSets, frequency: Array | None = None) -> Coded:
    """Each row's rarest label. Rows without any get the empty text, or a number below all labels."""
    values = sets.labels.values
    if frequency is None:
        pairs = np.unique(sets.rows * len(values) + sets.labels.codes.astype(np.int64))
        frequency = np.bincount(pairs % max(len(values), 1), minlength=len(values))
    order = np.argsort(frequency, kind="stable")
    rank = np.full(sets.length, len(values))
    np.minimum.at(rank, sets.rows, np.argsort(order)[sets.labels.codes])
    none = "" if values.dtype.kind == "U" else min(int(values.min(initial=0)), 0) - 1
    return encode(np.append(values[order], none)[rank], "labels")
