"""Consecutive stretches of one number."""

import numpy as np

from fedskew.core.checks import check_number
from fedskew.core.encode import Coded, encode
from fedskew.core.types import Rng
from fedskew.core.values import value
from fedskew.data.columns import values_in
from fedskew.data.data import Data
from fedskew.schemes.base import OwnerPlan, Plan, Request
from fedskew.schemes.by_column import ByColumn


@value
class Sorted(ByColumn):
    """Sort the rows by a number, such as age, and give each client one stretch of them.

    Client 0 gets the lowest values, and the last client the highest.

    Parameters
    ----------
    by : str or array-like
        The name of a column of numbers or dates, or each row's value. Ties are broken at random.
    strictness : float
        How strictly the rows are sorted, from 0 for a random order to 1 for an exact one. They are ranked by
        `strictness * z + (1 - strictness) * noise`, where z is the standardised value and the noise is
        standard normal.

    Raises
    ------
    FedSkewError
        If `strictness` is not from 0 to 1. `partition` raises it if the values are not numbers or dates.

    Examples
    --------
    The two youngest people go to client 0:

    >>> import fedskew as fs
    >>> age = [70, 20, 30, 60]
    >>> fs.partition([0, 1, 0, 1], fs.Sorted(age), clients=2).owner.tolist()
    [1, 0, 0, 1]
    """

    strictness: float = 1.0

    def _check(self) -> None:
        check_number("strictness", self.strictness, 0, 1)

    def _own_strata(self, data: Data) -> Coded:
        return encode(data.numbers(self._by, "Sorted"), values_in(self._by, "Sorted"))

    def _plan(self, request: Request, rng: Rng) -> Plan:
        shuffled = rng.permutation(len(request.strata.codes))
        score = request.strata.values[request.strata.codes[shuffled]]
        if self.strictness < 1:
            z = (score - score.mean()) / (score.std() or 1)
            score = self.strictness * z + (1 - self.strictness) * rng.standard_normal(len(z))
        owner = np.empty(len(score), np.int32)
        owner[shuffled[np.argsort(score, kind="stable")]] = np.repeat(
            np.arange(request.clients), request.sizes_or_equal()
        )
        return OwnerPlan(owner)
