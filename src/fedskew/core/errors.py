"""What users are told: the error, the warning, and the notes that a result keeps."""

import logging
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator


class FedSkewError(ValueError):
    """The error that fedskew raises when something is wrong with the data or the arguments.

    It is a `ValueError`. Its message says what is wrong, and usually what to do about it.

    Examples
    --------
    >>> import fedskew as fs
    >>> try:
    ...     fs.partition([0, 1, 0], clients=5)
    ... except fs.FedSkewError as error:
    ...     print(error)
    5 clients with at least 1 row each need 5 rows, but there are 3. Use fewer clients.
    """


class FedSkewWarning(UserWarning):
    """The warning that fedskew gives when a call worked, but not quite as you asked.

    It is a `UserWarning`. To stop at every such case, call
    `warnings.simplefilter("error", fs.FedSkewWarning)`.

    Examples
    --------
    Ten rows of a class cannot be thinned out by a factor of 100:

    >>> import fedskew as fs
    >>> import warnings
    >>> with warnings.catch_warnings(record=True) as caught:
    ...     warnings.simplefilter("always", fs.FedSkewWarning)
    ...     part = fs.partition([0, 1] * 10, clients=1, keep=fs.LongTail(100))
    >>> print(caught[0].message)
    LongTail(ratio=100) would empty the last classes. They keep a row, for a ratio of 10.
    """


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


LOG = logging.getLogger("fedskew")


class Notes:
    """Sentences for the user, in the order in which they came up."""

    def __init__(self, earlier: Iterable[str] = ()) -> None:
        self._said = dict.fromkeys(earlier)

    def __iter__(self) -> Iterator[str]:
        return iter(self._said)

    def keep(self, sentence: str) -> None:
        """Keep a sentence for the result to show."""
        self._said[sentence] = None

    def tell(self, sentence: str) -> None:
        """Keep a sentence and log it. The command line prints the log."""
        self._say_once(sentence, LOG.info)

    def warn(self, sentence: str) -> None:
        """Keep a sentence, and raise it as a `FedSkewWarning`."""
        self._say_once(sentence, warn)

    def _say_once(self, sentence: str, say: Callable[[str], None]) -> None:
        if sentence not in self._said:
            self.keep(sentence)
            say(sentence)
