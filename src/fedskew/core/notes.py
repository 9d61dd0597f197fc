"""What fedskew guessed or could not do, said once and kept."""

import logging
from collections.abc import Callable, Iterable, Iterator

from fedskew.core.errors import warn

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
