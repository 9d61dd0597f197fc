"""What the engine gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from fedskew.core.arrays import Array, Counts
from fedskew.diagnosis.findings import Finding

QUESTIONS = ("P(y)", "P(x)", "P(x|y)", "P(y|x)")
# The chance of any false alarm among the four questions.
LEVEL = 0.01
# Shares of variance: below the first a difference is negligible, and from the second on it is large.
NEGLIGIBLE, LARGE = 0.01, 0.06

Status: TypeAlias = Literal["differs", "same", "undetermined"]
Grade: TypeAlias = Literal["negligible", "small", "large"]
Way: TypeAlias = Literal["alone", "shared", "own-bias", "personalised", "groups"]
CauseName: TypeAlias = Literal["label-mix", "features", "labelling"]


def grade_of(effect: float) -> Grade:
    """A word for a share of variance."""
    return "negligible" if effect < NEGLIGIBLE else "small" if effect < LARGE else "large"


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
        Before the correction for four tests. The smallest that is given is 0.001.
    reason : str or None
        Why the question is undetermined.
    interval : pair of float, or None
        The effect's range, at about 95% confidence.
    grade : "negligible", "small", "large" or None
        The effect in a word: below 0.01, below 0.06, or more.
    """

    status: Status
    effect: float | None
    p_value: float | None
    reason: str | None = None
    interval: tuple[float, float] | None = None
    grade: Grade | None = None


@dataclass(frozen=True)
class Cause:
    """One of the things that differ.

    Attributes
    ----------
    size, grade
        The share of variance that it accounts for, and that in a word.
    clients : tuple
        Those that differ from the rest, furthest first, whatever their number of rows.
    widespread : bool
        Whether the other clients differ among themselves too.
    """

    size: float
    grade: Grade
    clients: tuple[Any, ...]
    widespread: bool


@dataclass(frozen=True)
class Training:
    """How well one way to train does with the probe.

    Attributes
    ----------
    score : float
        1 - held-out squared error / the label's variance, with every client tested on its own rows.
    interval : pair of float
        The score's range, at about 95% confidence.
    by_client : mapping
        Each client's score: the squared error saved against the federation's mean label, in the same unit.
    """

    score: float
    interval: tuple[float, float]
    by_client: Mapping[Any, float]


@dataclass(frozen=True)
class Outlook:
    """The ways to train, and what follows from them.

    Attributes
    ----------
    gain, gains
        What joining in the advised way gives over training alone: in all, and at each client.
    gainers, losers, losers_if_shared
        The clients that clearly gain or lose by that, and those that would lose with one shared model.
    """

    training: Mapping[Way, Training]
    advice: Way
    groups: tuple[tuple[Any, ...], ...]
    gain: float
    gains: Array
    gainers: Sequence[Any]
    losers: Sequence[Any]
    losers_if_shared: Sequence[Any]


@dataclass(frozen=True)
class Details:
    """The numbers behind the report, for the clients and rows that were looked at.

    `differences` has, for each column that differs, each client's distance from the rest in deviations.
    """

    clients: list[Any]
    sizes: Counts
    labels: list[Any]
    counts: Counts | None
    differences: Mapping[str, Array]
    numeric: bool
    has_images: bool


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
    """A diagnosis before it is put into words. `sizes` are all clients', and `sampled` the sample's."""

    kinds: frozenset[str]
    also_fits: frozenset[str]
    causes: Mapping[CauseName, Cause]
    tests: Mapping[str, Answer]
    outlook: Outlook | None
    standouts: Standouts
    by_client: Sequence[dict[str, Any]]
    by_column: Sequence[dict[str, Any]]
    sizes: Counts
    sampled: Counts
    details: Details
