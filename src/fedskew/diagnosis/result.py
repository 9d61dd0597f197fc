"""What the engine gives."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from fedskew.core.types import Array, Counts
from fedskew.diagnosis.findings import Finding

LEVEL = 0.01
Status = Literal["differs", "same", "undetermined"]


@dataclass(frozen=True)
class Answer:
    """The answer to one of the four questions.

    Attributes
    ----------
    status : "differs", "same" or "undetermined"
        "same" means that no difference was detected.
    effect : float or None
        The share of variance that the client explains beyond chance, from 0 to 1.
    p_value : float or None
        Before the correction for four tests. The smallest possible is 0.001.
    reason : str or None
        Why the question is undetermined.
    """

    status: Status
    effect: float | None
    p_value: float | None
    reason: str | None = None


@dataclass(frozen=True)
class Details:
    """The numbers behind the report, for the clients and rows that were looked at."""

    clients: list[Any]
    sizes: Array
    labels: list[Any]
    counts: Array | None
    by_client: Mapping[str, Array]
    by_column: Mapping[str, float]


@dataclass
class Standouts:
    """What stands out, most notable first."""

    clients: list[Any] = field(default_factory=list)
    labels: list[Any] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)
    swaps: list[tuple[Any, Any]] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


@dataclass(frozen=True)
class Result:
    """A diagnosis before it is put into words. `sampled` are the clients' sizes in the sample."""

    kinds: frozenset[str]
    tests: Mapping[str, Answer]
    standouts: Standouts
    sizes: Counts
    sampled: Counts
    details: Details
