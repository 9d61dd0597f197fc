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
    """

    column: str
    how: How
    clients: Sequence[Any]
    here: float
    elsewhere: float
    value: Any = None
    is_date: bool = False

    @property
    def is_fault(self) -> bool:
        """Whether it looks like a matter of record keeping, rather than a difference between people."""
        return self.how in ("constant", "sentinel", "unit") or (
            self.how == "gaps" and self.here - self.elsewhere > 0.1
        )


@dataclass(frozen=True)
class LabelShare:
    """A label of which a client has far more or less than the others. For a number, its mean."""

    label: Any
    is_mean: bool
    client: Any
    here: float
    elsewhere: float


@dataclass(frozen=True)
class AbsentLabels:
    """Labels that a client lacks, though chance would give it some."""

    client: Any
    labels: Sequence[Any]


@dataclass(frozen=True)
class ChangedLabels:
    """The labels whose features differ between clients."""

    labels: Sequence[Any]


@dataclass(frozen=True)
class Swap:
    """Two labels that these clients record the other way round."""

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


Finding: TypeAlias = (
    ColumnFinding | LabelShare | AbsentLabels | ChangedLabels | Swap | OddSlope | UnequalSizes
)
