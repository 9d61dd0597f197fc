"""What a diagnosis finds, as facts. `wording.py` puts them into words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from fedskew.core.arrays import Array, Counts
from fedskew.diagnosis.model.rows import LabelKind

How: TypeAlias = Literal[
    "constant", "gaps", "sentinel", "unit", "slope", "categories", "correlation", "level", "spread"
]


@dataclass(frozen=True)
class ColumnFinding:
    """A way in which a column differs at some clients. `here` is a figure of the first of those.

    The figures are shares of the rows for missing values, and for the `value` of a sentinel or a category.
    They are means for a level, and standard deviations for a spread. For a unit, `here` is the factor.
    For a correlation they are correlations with the column `value`. For a slope they are the label's change
    for one standard deviation of the column, for its category `value`, or from 0 to 1 of a yes-or-no column,
    in the unit of the bias; with more than two classes they are NaN.
    `is_fault` if it looks like a matter of record keeping, rather than a difference between people.
    """

    column: str
    how: How
    clients: Sequence[Any]
    here: float
    elsewhere: float
    value: Any = None
    is_date: bool = False
    is_fault: bool = False


@dataclass(frozen=True)
class LabelShare:
    """A label of which a client has far more or less than the others. With None, the mean of a number."""

    label: Any
    client: Any
    here: float
    elsewhere: float


@dataclass(frozen=True)
class AbsentLabels:
    """Labels that a client lacks, though chance would give it some."""

    client: Any
    labels: Sequence[Any]


@dataclass(frozen=True)
class OwnLabels:
    """Labels that one client alone has, though chance would give the others some."""

    client: Any
    labels: Sequence[Any]


@dataclass(frozen=True)
class LabelUnit:
    """A numeric label that is larger or smaller by a factor at one client."""

    client: Any
    factor: float


@dataclass(frozen=True)
class ExtremeLabels:
    """So many numeric labels, at these clients, lie so far out that the models saw them cut off."""

    count: int
    clients: Sequence[Any]
    fences: tuple[float, float]


@dataclass(frozen=True)
class ChangedLabels:
    """The labels whose features differ between clients."""

    labels: Sequence[Any]


@dataclass(frozen=True)
class Swap:
    """Two labels that these clients record the other way round. Of two clients, none is named."""

    labels: Sequence[Any]
    clients: Sequence[Any]


@dataclass(frozen=True)
class OddSlope:
    """Clients whose labels run against the other clients' model, or follow a shared one only weakly."""

    clients: Sequence[Any]
    reversed: bool


@dataclass(frozen=True)
class SetAside:
    """Columns that give a client away by how it records them. P(y|x) and the biases do not allow for them."""

    columns: Sequence[str]


@dataclass(frozen=True)
class UnequalSizes:
    """The rows of the smallest and the largest client."""

    smallest: int
    largest: int


@dataclass(frozen=True)
class Mismatch:
    """A column of a survey that these clients lack, or hold in a form `here` where the rest hold another.

    It counts as missing where it is "absent" or of another "kind", and is used as it is in another "form" or
    under another "name". The whole column is left out if it is "rare" (only these clients have it), if the
    kinds "clash", if it only names the "site", or if all its categories are "unnamed".
    """

    column: str
    how: Literal["absent", "kind", "form", "name", "rare", "clash", "site", "unnamed"]
    clients: Sequence[Any]
    here: str = ""
    elsewhere: str = ""


@dataclass(frozen=True)
class LeftOut:
    """Clients that a survey left out in this round: too small, without its label or features, or silent."""

    clients: Sequence[Any]
    why: Literal["small", "label", "features", "silent"]
    round: int = 1


LabelFault: TypeAlias = AbsentLabels | OwnLabels | LabelUnit
Finding: TypeAlias = (
    ColumnFinding
    | LabelFault
    | LabelShare
    | ExtremeLabels
    | ChangedLabels
    | Swap
    | OddSlope
    | SetAside
    | UnequalSizes
    | Mismatch
    | LeftOut
)


QUESTIONS = ("P(y)", "P(x)", "P(x|y)", "P(y|x)")
# The chance of any false alarm among the four questions.
LEVEL = 0.01
# The level of any one test, and the chance that it names an innocent client.
ALPHA = LEVEL / len(QUESTIONS)
# An effect is detectable if it would be found this often.
POWER = 0.8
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
        The share of variance that the client explains beyond chance, from 0 to 1. For the rate of one of two
        classes, or of an event, it is that on the scale of log odds or log hazards.
    p_value : float or None
        Before the correction for four tests. The smallest that is given is 0.001.
    reason : str or None
        Why the question is undetermined.
    interval : pair of float, or None
        The effect's range, at about 95% confidence.
    grade : "negligible", "small", "large" or None
        The effect in a word: below 0.01, below 0.06, or more.
    detectable : float or None
        The smallest effect that would have been found in four cases of five.
    parts : mapping
        For P(y|x), the p-values of its two tests: "base rate" and "slopes".
    """

    status: Status
    effect: float | None
    p_value: float | None
    reason: str | None = None
    interval: tuple[float, float] | None = None
    grade: Grade | None = None
    detectable: float | None = None
    parts: Mapping[str, float] = field(default_factory=dict)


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
        Each client's score: 1 - its own mean squared error / that same variance.
    global_score : float or None
        The score of a client's model on everyone's rows, averaged over the clients. A survey of format
        version 1 has none.
    gain_interval : pair of float
        The range of this way's score less that of "shared", at about 95% confidence.
    """

    score: float
    interval: tuple[float, float]
    by_client: Mapping[Any, float]
    global_score: float | None
    gain_interval: tuple[float, float]


@dataclass(frozen=True)
class Outlook:
    """The ways to train, and what follows from them.

    Attributes
    ----------
    advice, global_advice
        The way for a model for one's own site, and for a model for everyone.
    gain, gain_interval, gains
        What joining in the advised way gives over training alone: in all, and at each client. For a client
        that was left out as unreliable, it is NaN.
    gainers, losers, losers_if_shared
        The clients that clearly gain or lose by that, and those that would lose with one shared model.
    """

    training: Mapping[Way, Training]
    advice: Way
    global_advice: Way | None
    groups: tuple[tuple[Any, ...], ...]
    gain: float
    gain_interval: tuple[float, float]
    gains: Array
    gainers: Sequence[Any]
    losers: Sequence[Any]
    losers_if_shared: Sequence[Any]


@dataclass(frozen=True)
class Details:
    """The numbers behind the report, for the clients and rows that were looked at.

    `counts` are clients x `labels`, which are classes, findings, or the values or ranges of a number.
    `differences` has, for each column that differs, each client's distance from the rest in deviations.
    """

    clients: list[Any]
    sizes: Counts
    labels: list[Any]
    counts: Counts | None
    differences: Mapping[str, Array]
    label: LabelKind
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
    """A diagnosis before it is put into words. `sizes` are all clients', and `sampled` the sample's.

    Each row of `by_client` has a `bias` and a `bias_interval`, which are None unless the label is a number, a
    time to an event, or one of two classes. They are then of the second class.
    """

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
    bias_spread: float | None
    unreliable: tuple[Any, ...]
