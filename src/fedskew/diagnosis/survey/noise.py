"""The default noise, which needs no set-up and makes no formal promise."""

import hashlib
import math

import numpy as np

from fedskew.core.arrays import Array
from fedskew.diagnosis.model.release import ROUND_SHARES, Noise, Statistic, Sum

# All of a survey's sums tell no more about one row than its columns would, if each were sent once under
# noise as wide as the column. That is a budget of 1 for each.
BUDGET_A_COLUMN = 1.0
# Further columns add no budget, since they mostly say the same about a row again.
_MOST_COUNTED = 64
DEFAULT_MIN_ROWS = 5


def default_budget(columns: int, min_rows: int) -> float:
    """The budget of a site with so many columns and components. No `min_rows` raises it."""
    counted = min(max(columns, 1), _MOST_COUNTED)
    return BUDGET_A_COLUMN * counted * DEFAULT_MIN_ROWS / max(min_rows, DEFAULT_MIN_ROWS)


def deviation(statistic: Statistic, budget: float) -> float:
    """That of the noise in each of a statistic's values, with or without epsilon."""
    return statistic.bound / math.sqrt(budget * statistic.share)


def count_deviation(min_rows: int) -> float:
    """About that of a count in round 1. It also blurs the choice of names and cut points."""
    return 1 / math.sqrt(default_budget(1, min_rows) * ROUND_SHARES[0])


def normal(secret: str, name: str, shape: tuple[int, ...]) -> Array:
    """All default noise is drawn here."""
    seed = hashlib.blake2b(f"{secret}/{name}".encode()).digest()
    return np.random.default_rng(int.from_bytes(seed)).standard_normal(shape)


def default_noise(secret: str, budget: float) -> Noise:
    """Noise that follows from `secret`: a hash of the site's data, and what is asked. It never leaves."""
    secret = hashlib.blake2b(secret.encode()).hexdigest()

    def noised(total: Array, statistic: Statistic) -> Sum:
        scale = deviation(statistic, budget)
        return Sum(total + scale * normal(secret, statistic.name, total.shape), scale**2)

    return noised
