"""Checks of single arguments."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from fedskew.core.errors import FedSkewError
from fedskew.core.text import suggest


def check_whole(name: str, value: Any, low: int = 1) -> int:
    """Check that an argument is a whole number of at least `low`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < low:
        raise FedSkewError(f"{name} must be a whole number of at least {low}, not {value!r}.")
    return int(value)


def check_number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """Check that an argument is a finite number from `low` to `high`."""
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not real or not math.isfinite(value) or not low <= value <= high:
        span = f" from {low:g} to {high:g}" if high < math.inf else f" of at least {low:g}"
        raise FedSkewError(f"{name} must be a finite number{span if low > -math.inf else ''}, not {value!r}.")
    return float(value)


def check_positive(name: str, value: Any) -> float:
    """Check that an argument is a finite number above zero."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise FedSkewError(f"{name} must be a finite number above 0, not {value!r}.")
    return float(value)


def check_flag(name: str, value: Any) -> None:
    """Check that an argument is True or False."""
    if not isinstance(value, bool | np.bool_):
        raise FedSkewError(f"{name} must be True or False, not {value!r}.")


def check_choice(name: str, value: Any, options: Sequence[Any]) -> None:
    """Check that an argument is one of `options`."""
    if value not in options:
        raise FedSkewError(f"{name} cannot be {value!r}.{suggest(value, options)}")
