"""The error and the warning that users see, and checks of single arguments."""

import difflib
import math
import numbers
import sys
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np


class FedSkewError(ValueError):
    """Something in the data or the arguments is wrong. The message names the way out."""


class FedSkewWarning(UserWarning):
    """The call worked, but not quite as asked."""


def warn(message: str) -> None:
    """Warn, pointing at the first caller outside fedskew."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("fedskew."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, FedSkewWarning, stacklevel=level)


def whole(name: str, value: Any, low: int = 1) -> int:
    """Check that an argument is a whole number of at least `low`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < low:
        raise FedSkewError(f"{name} must be a whole number of at least {low}, not {value!r}.")
    return int(value)


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """Check that an argument is a finite number from `low` to `high`."""
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not real or not math.isfinite(value) or not low <= value <= high:
        span = f" from {low:g} to {high:g}" if high < math.inf else f" of at least {low:g}"
        raise FedSkewError(f"{name} must be a finite number{span if low > -math.inf else ''}, not {value!r}.")
    return float(value)


def positive(name: str, value: Any) -> float:
    """Check that an argument is a finite number above zero."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise FedSkewError(f"{name} must be a finite number above 0, not {value!r}.")
    return float(value)


def flag(name: str, value: Any) -> None:
    """Check that an argument is True or False."""
    if not isinstance(value, bool | np.bool_):
        raise FedSkewError(f"{name} must be True or False, not {value!r}.")


def choice(name: str, value: Any, options: Sequence[Any]) -> None:
    """Check that an argument is one of `options`."""
    if value not in options:
        raise FedSkewError(f"{name} cannot be {value!r}.{suggest(value, options)}")


def suggest(word: Any, options: Sequence[Any]) -> str:
    """The end of a message about an unknown name: the nearest option, and the others."""
    near = difflib.get_close_matches(str(word), [str(option) for option in options], n=1)
    return (f" Did you mean {near[0]!r}?" if near else "") + f" Choose from {listed(options, 20)}."


def listed(values: Iterable[Any], most: int = 8) -> str:
    """The first few values, quoted, for a message."""
    items = values.tolist() if isinstance(values, np.ndarray) else list(values)
    shown = ", ".join(repr(v.item() if isinstance(v, np.generic) else v)[:60] for v in items[:most])
    return shown + (f" and {len(items) - most:,} more" if len(items) > most else "")


def missing_extra(extra: str, library: str) -> ImportError:
    """The error for an integration whose library is not installed."""
    return ImportError(
        f"This needs {library}, which is not installed. Install it with: pip install {library} "
        f'(or, in a clone of fedskew: pip install ".[{extra}]")'
    )
