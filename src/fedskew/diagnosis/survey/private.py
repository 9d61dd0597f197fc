"""Noise for differential privacy. The sampler, the composition and the conversion are all OpenDP's.

Each sum is divided by its bound, so adding or removing a row or subject moves it by at most 1 in Euclidean
length. A budget is twice the rho of zero-concentrated differential privacy (Bun and Steinke 2016).
"""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np

from fedskew.core.arrays import Array
from fedskew.core.errors import FedSkewError, missing_extra
from fedskew.diagnosis.model.release import ROUND_SHARES, Noise, Statistic, Sum
from fedskew.diagnosis.survey.noise import deviation

try:
    import opendp.prelude as dp
except ImportError as error:
    raise missing_extra("private", "opendp") from error

# A round's shares add up to its own share only to within rounding, so this much is kept in hand.
_SLACK = 1e-6


def _gaussian(budget: float) -> Any:
    dp.enable_features("contrib")
    space = dp.vector_domain(dp.atom_domain(T=float, nan=False)), dp.l2_distance(T=float)
    return dp.m.make_gaussian(*space, scale=1 / math.sqrt(budget))


def _composed(budget: float, shares: Iterable[float]) -> Any:
    return dp.c.make_composition([_gaussian(budget * share) for share in shares])


@cache
def _most(epsilon: float, delta: float) -> float:
    def is_enough(scale: float) -> bool:
        profile = dp.c.make_zCDP_to_approxDP(_composed(scale**-2, ROUND_SHARES)).map(1.0)
        return bool(profile.epsilon(delta) <= epsilon)

    return float(dp.binary_search(is_enough, bounds=(1e-2, 1e6)) ** -2)


def private_budget(epsilon: float, delta: float) -> float:
    """The largest budget with which the three rounds together keep to epsilon and delta."""
    return _most(epsilon, delta) * (1 - _SLACK)


def private_noise(epsilon: float, delta: float, number: int, statistics: Sequence[Statistic]) -> Noise:
    """The noise for these statistics, unless they would spend more than round `number` may."""
    budget, allowed = (
        private_budget(epsilon, delta),
        _gaussian(_most(epsilon, delta) * ROUND_SHARES[number - 1]),
    )
    if not _composed(budget, (each.share for each in statistics)).check(1.0, allowed.map(1.0)):
        raise FedSkewError(f"The request asks for more than round {number} may spend of epsilon.")

    def noised(total: Array, statistic: Statistic) -> Sum:
        values = _gaussian(budget * statistic.share)((total / statistic.bound).ravel().tolist())
        return Sum(np.reshape(values, total.shape) * statistic.bound, deviation(statistic, budget) ** 2)

    return noised
