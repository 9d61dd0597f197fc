"""The error and the warning that users see."""

import sys
import warnings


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


def missing_extra(extra: str, library: str) -> ImportError:
    """The error for an integration whose library is not installed."""
    return ImportError(
        f"This needs {library}, which is not installed. Install it with: pip install {library} "
        f'(or, in a clone of fedskew: pip install ".[{extra}]")'
    )
