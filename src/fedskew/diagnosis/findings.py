"""What a diagnosis can find, as facts. `report/wording.py` puts them into words."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

How: TypeAlias = Literal["constant", "gaps", "sentinel", "unit", "categories", "level", "spread"]


@dataclass(frozen=True)
class ColumnFinding:
    """A way in which a column differs at some clients. `here` is a figure of the first of those.

    The figures are shares of the rows for gaps, and for the `value` of a sentinel or a category. They are
    means for a level, and standard deviations for a spread. For a unit, `here` is the factor.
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
class UnequalSizes:
    """The rows of the smallest and the largest client."""

    smallest: int
    largest: int


@dataclass(frozen=True)
class Mismatch:
    """A column of a survey that these clients lack, or hold in a form `here` where the rest hold another.

    It counts as gaps where it is "absent" or of another "kind", and is used as it is in another "form" or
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


@dataclass(frozen=True)
class Respelled:
    """Pairs of values that a survey took for the same, in a column or, with None, in the label."""

    column: str | None
    pairs: Sequence[tuple[Any, Any]]


LabelFault: TypeAlias = AbsentLabels | OwnLabels | LabelUnit
Finding: TypeAlias = (
    ColumnFinding
    | LabelFault
    | LabelShare
    | ExtremeLabels
    | ChangedLabels
    | Swap
    | OddSlope
    | UnequalSizes
    | Mismatch
    | LeftOut
)
