"""Find the alpha at which a split has a given level of skew."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from fedskew.core.errors import FedSkewError

TOLERANCE = 0.01
_CLOSE = 0.002


def find_alpha(score: Callable[[float], float], level: float) -> float:
    """The alpha whose score is nearest to `level`, in a bounded number of tries."""
    tried: dict[float, float] = {}

    def miss(power: float) -> float:
        alpha = float(f"{10.0**power:.5g}")
        if alpha not in tried:
            tried[alpha] = score(alpha)
        return tried[alpha] - level

    # Scores fall with alpha, but rounding and caps make them jump, so a finer search follows a miss.
    for points in (2, 13, 97):
        grid = np.linspace(-5, 7, points).tolist()
        for low, high in [pair for pair in pairwise(grid) if miss(pair[0]) * miss(pair[1]) < 0][:8]:
            for _ in range(16):
                middle = (low + high) / 2
                if abs(miss(middle)) <= _CLOSE:
                    break
                low, high = (middle, high) if miss(middle) * miss(low) > 0 else (low, middle)
        best = min(tried, key=lambda alpha: abs(tried[alpha] - level))
        if abs(tried[best] - level) <= TOLERANCE:
            return best
        if points > 2 and not min(tried.values()) < level < max(tried.values()):
            raise FedSkewError(
                f"hellinger={level:g} is out of reach: with these labels, clients and sizes the score runs "
                f"from {min(tried.values()):.3f} to {max(tried.values()):.3f}. Choose a level in that range."
            )
    raise FedSkewError(
        f"hellinger={level:g} is out of reach: with so few rows or clients the score moves in jumps from "
        f"{min(tried.values()):.3f} to {max(tried.values()):.3f}, and the nearest is {tried[best]:.3f}. "
        "Choose that level, or another seed."
    )
