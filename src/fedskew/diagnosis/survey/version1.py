"""The files of format version 1."""

from collections.abc import Mapping
from typing import Any, Protocol

from fedskew.core.arrays import Array
from fedskew.core.errors import FedSkewError
from fedskew.diagnosis.diagnosis import Diagnosis


class OldFile(Protocol):
    """A request, a summary or a survey of format version 1."""

    holds: str
    round: int
    client: str | int
    done: bool

    def in_plain_words(self) -> str:
        """What the file holds, for whoever has to judge it."""

    def in_full(self) -> Any:
        """All that it holds, for JSON."""

    def result(self) -> Diagnosis:
        """The diagnosis of a finished survey."""


def read(arrays: Mapping[str, Array], meta: Mapping[str, Any]) -> OldFile:
    """`arrays` are all of a file's entries but its `meta`, with "holds" and "format_version"."""
    raise FedSkewError(f"This {arrays['holds']} has format version 1. Start the survey again.")
