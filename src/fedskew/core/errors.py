"""What users are told: the error, the warning, and the notes that a result keeps."""

import inspect
import logging
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass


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


class MinSizeError(FedSkewError):
    """The clients cannot all have their fewest rows."""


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
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_back and frame.f_globals.get("__name__", "").startswith("fedskew."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, FedSkewWarning, stacklevel=level)


def missing_extra(extra: str, library: str) -> ImportError:
    """The error for an integration whose library is not installed."""
    return ImportError(
        f"This needs {library}, which is not installed. Install it with: pip install {library} "
        f'(or, in a clone of fedskew: pip install ".[{extra}]")'
    )


LOG = logging.getLogger("fedskew")


@dataclass(frozen=True)
class Note:
    """Something that a result's user should know.

    Attributes
    ----------
    text
        The sentences for the user, with any advice.
    about
        The argument that it concerns, if any.
    methods
        The same fact as a clause for a paper's methods, if it belongs there.
    warning
        Whether it is grave enough for a `FedSkewWarning`.
    """

    text: str
    about: str = ""
    methods: str = ""
    warning: bool = False


class Notes:
    """Notes in the order in which they came up, each once. Iterating gives their texts."""

    def __init__(self, earlier: Iterable[str] = ()) -> None:
        self._said = {text: Note(text) for text in earlier}

    def __iter__(self) -> Iterator[str]:
        return iter(self._said)

    @property
    def all(self) -> tuple[Note, ...]:
        """The notes themselves."""
        return tuple(self._said.values())

    def add(self, note: Note) -> None:
        """Keep a note for the result to show, and raise it if it is a warning."""
        if note.text not in self._said:
            self._said[note.text] = note
            if note.warning:
                warn(note.text)

    def keep(self, sentence: str) -> None:
        """Keep a sentence for the result to show."""
        self.add(Note(sentence))

    def tell(self, sentence: str) -> None:
        """Keep a sentence and log it. The command line prints the log."""
        if sentence not in self._said:
            LOG.info(sentence)
        self.keep(sentence)

    def warn(self, sentence: str) -> None:
        """Keep a sentence, and raise it as a `FedSkewWarning`."""
        self.add(Note(sentence, warning=True))
