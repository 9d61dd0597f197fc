"""What a diagnosis can find, as facts. `report/wording.py` puts them into words."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias


@dataclass(frozen=True)
class MissingColumn:
    """At these clients a share `least` of the column, or more, is missing."""

    column: str
    clients: Sequence[Any]
    least: float
    elsewhere: float


@dataclass(frozen=True)
class ConstantColumn:
    """The column never varies at these clients. `value` is None if each has another."""

    column: str
    clients: Sequence[Any]
    value: Any


@dataclass(frozen=True)
class ShiftedColumn:
    """The client at which a column differs most: in its gaps, its mean, or its share of a category."""

    column: str
    client: Any
    measure: Literal["gaps", "mean", "category"]
    here: float
    elsewhere: float
    category: Any = None


@dataclass(frozen=True)
class DifferingClients:
    """The clients that are furthest from the rest on a question. `widespread` if most clients are far."""

    question: str
    clients: Sequence[Any]
    widespread: bool


@dataclass(frozen=True)
class LabelShare:
    """A label, or a range of a numeric target, of which a client has far more or less than the others."""

    label: Any
    is_range: bool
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
class UnequalSizes:
    """The rows of the smallest and the largest client."""

    smallest: int
    largest: int


Finding: TypeAlias = (
    MissingColumn
    | ConstantColumn
    | ShiftedColumn
    | DifferingClients
    | LabelShare
    | AbsentLabels
    | ChangedLabels
    | Swap
    | UnequalSizes
)
