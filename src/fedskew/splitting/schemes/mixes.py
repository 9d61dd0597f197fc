"""Schemes whose label mixes are given: the same for all clients, or the user's own table."""

import numpy as np
from numpy.typing import ArrayLike

from fedskew.core.arrays import Array, Counts, Rng, frozen, group, places_within
from fedskew.core.checks import check_flag
from fedskew.core.encode import Coded
from fedskew.core.errors import FedSkewError
from fedskew.splitting.schemes.base import (
    Plan,
    Scheme,
    SchemeTraits,
    SplitRequest,
)
from fedskew.splitting.values import typed, value


@value
class IID(Scheme):
    """Deal the rows at random, so that the clients differ only by chance.

    IID stands for independent and identically distributed. The clients get equal numbers of rows, unless
    `partition` is given `sizes`.

    Parameters
    ----------
    stratified : bool
        Whether to give every client the same mix of labels, to within one row of each.

    Raises
    ------
    FedSkewError
        If `stratified` is not True or False.

    Examples
    --------
    >>> import fedskew as fs
    >>> fs.partition([0] * 6 + [1] * 4, fs.IID(stratified=True), clients=2).counts.tolist()
    [[3, 2], [3, 2]]
    """

    stratified: bool = False

    def _check(self) -> None:
        check_flag("stratified", self.stratified)

    def traits(self) -> SchemeTraits:
        return SchemeTraits(needs_labels=self.stratified)

    def describe(self) -> str:
        if self.stratified:
            return "the rows were dealt at random, with the same mix of classes for all"
        return "the rows were dealt at random"

    def plan(self, request: SplitRequest, rng: Rng) -> Plan:
        pools = request.strata
        if self.stratified and not request.fits_table:
            return _evenly_spaced(request.sizes_or_equal, rng)
        if not self.stratified:
            pools = Coded(np.zeros(1), np.zeros(len(pools.codes), np.uint8))
        weights = np.zeros((len(pools.values), request.clients))
        return Plan(log_weights=weights.T, pools=pools, sizes=request.sizes_or_equal)


def _evenly_spaced(sizes: Counts, rng: Rng) -> Plan:
    """Each client takes evenly spaced ones of the rows, which stand in the order of their labels."""
    owners = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    along = (places_within(sizes) + rng.random(len(sizes))[owners]) / sizes[owners]
    return Plan(listed=owners[group((along * (2**31 - 1)).astype(np.int32))])


@value
class Weights(Scheme):
    """Share out each class by a table of weights that you give.

    Parameters
    ----------
    matrix : array-like
        A row for each client, and a column for each class in sorted order. Each class is shared out in
        proportion to its column, and a client with a weight of 0 gets none of it.

    Raises
    ------
    FedSkewError
        If `matrix` is not a table of numbers. `partition` raises it if the shape does not fit the data, a
        weight is negative, or a class has no weight at any client.

    Examples
    --------
    Client 0 gets three quarters of the cats, and no dogs:

    >>> import fedskew as fs
    >>> fs.partition(["cat"] * 8 + ["dog"] * 4, fs.Weights([[3, 0], [1, 1]])).counts.tolist()
    [[6, 0], [2, 4]]
    """

    matrix: ArrayLike

    def _check(self) -> None:
        try:
            matrix = np.array(self.matrix, np.float64)
        except (TypeError, ValueError):
            matrix = np.empty(0)
        if matrix.ndim != 2 or not matrix.size:
            raise FedSkewError(
                "Weights needs a table of numbers: a row for each client, a column for each class."
            )
        self._set("matrix", frozen(matrix))

    def traits(self) -> SchemeTraits:
        return SchemeTraits(clients=len(np.asarray(self.matrix)), by_position=True)

    def describe(self) -> str:
        return f"each class was shared out by the weights {typed(self.matrix)}"

    def weights(self, totals: Array, clients: int, rng: Rng) -> ArrayLike:
        return self.matrix
