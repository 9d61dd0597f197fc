"""No skew."""

import numpy as np

from fedskew.core.arrays import group, places_within
from fedskew.core.checks import check_flag
from fedskew.core.encode import Coded
from fedskew.core.types import Counts, Rng
from fedskew.core.values import value
from fedskew.schemes.base import ListPlan, Plan, Request, Scheme, WeightPlan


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

    def _needs_strata(self) -> bool:
        return self.stratified

    def _plan(self, request: Request, rng: Rng) -> Plan:
        pools = request.strata
        if self.stratified and not request.fits_table:
            return _evenly_spaced(request.sizes_or_equal(), rng)
        if not self.stratified:
            pools = Coded(np.zeros(1), np.zeros(len(pools.codes), np.uint8))
        weights = np.zeros((len(pools.values), request.clients))
        return WeightPlan(weights, pools=pools, sizes=request.sizes_or_equal())


def _evenly_spaced(sizes: Counts, rng: Rng) -> ListPlan:
    """Each client takes evenly spaced ones of the rows, which stand in the order of their labels."""
    owners = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    along = (places_within(sizes) + rng.random(len(sizes))[owners]) / sizes[owners]
    return ListPlan(owners[group((along * (2**31 - 1)).astype(np.int32))])
