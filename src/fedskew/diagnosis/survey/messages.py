"""What goes between the coordinator and the sites. The names of these fields are the file format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from fedskew.core.arrays import Array
from fedskew.core.errors import FedSkewError
from fedskew.diagnosis.diagnosis import Diagnosis
from fedskew.diagnosis.model.plan import RowPlan
from fedskew.diagnosis.model.release import Statistic

ROUNDS = 3
# All parties must compute the same numbers. Raise this with any change to what a site makes of a request.
METHOD = 2
Name: TypeAlias = str | int
Value: TypeAlias = str | bool | int | float
ColumnKind: TypeAlias = Literal["number", "date", "category", "findings", "image", "vector", "text"]
# The kinds that are compared by their components.
BLOCKS = ("image", "vector", "text")


class TooFewSites(FedSkewError):
    """Fewer than two sites are left. `cause` is the message without the advice to whoever gives summaries."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.cause} Give all of a round's summaries together."


@dataclass(frozen=True)
class Description:
    """A column as a site or a codebook describes it, which settles what round 1 counts.

    Attributes
    ----------
    values, cuts
        The categories or numbers that are counted one by one, and the points at which the rest is cut.
    form, width, low, high
        Of an image, vector or text: how it is stored, its number of components, and their usual ranges.
    """

    name: str
    kind: ColumnKind
    values: Sequence[Value] = ()
    cuts: Sequence[float] = ()
    form: str = ""
    width: int = 1
    low: Sequence[float] = ()
    high: Sequence[float] = ()

    @property
    def is_blank(self) -> bool:
        """Whether it tells nothing of the column's values."""
        return not (self.values or self.cuts or self.low)


@dataclass(frozen=True)
class Census:
    """All columns of a site or a codebook. The values of the `ids` are kept back."""

    columns: Sequence[Description]
    label: Description | None = None
    time: Description | None = None
    ids: Sequence[str] = ()

    @property
    def all(self) -> list[Description]:
        """The label, the time and the features."""
        return [each for each in (self.label, self.time, *self.columns) if each]


@dataclass(frozen=True)
class Settings:
    """What a survey was started with."""

    label: str | None
    ignore: Sequence[str]
    subject: str | None
    numeric: bool | None
    seed: int
    time: str | None = None
    codebook: Census | None = None
    method: int = METHOD


@dataclass(frozen=True)
class Limits:
    """What a site has chosen for a whole survey. Without `epsilon` there is no `delta`."""

    min_rows: int
    epsilon: float | None = None
    delta: float | None = None


@dataclass(frozen=True)
class AgreedColumn:
    """A column of the study.

    Attributes
    ----------
    values
        The categories in the order of their codes, with None for one that a single site has named.
    strict
        The categories that match no other spelling, since a site tells two spellings apart.
    components, any_name
        Of an image, vector or text: those that are compared, and whether sites have other names for it.
    """

    name: str
    kind: ColumnKind
    values: Sequence[Value | None] = ()
    strict: Sequence[Value] = ()
    form: str = ""
    components: Sequence[int] = ()
    any_name: bool = False


@dataclass(frozen=True)
class Member:
    """A site that takes part.

    Attributes
    ----------
    own_codes
        For the label and then each column, the codes of the categories that only this site has named.
    other_class
        The code of any label that has none otherwise.
    """

    client: Name
    limits: Limits
    own_codes: Sequence[Sequence[int]]
    other_class: int


@dataclass(frozen=True)
class Inquiry:
    """A request. From round 2 on it has the study's members and columns, and a `plan`."""

    survey: str
    id: str
    settings: Settings
    members: Sequence[Member] = ()
    excused: Sequence[Name] = ()
    columns: Sequence[AgreedColumn] = ()
    label: AgreedColumn | None = None
    plan: RowPlan | None = field(default=None, metadata={"arrays": True})

    @property
    def round(self) -> int:
        """1, 2 or 3."""
        return 1 if self.plan is None else self.plan.round


@dataclass(frozen=True)
class Reply:
    """A summary. That of a site which the survey has left out has no `statistics`.

    Attributes
    ----------
    budget
        The noise in a statistic has the deviation bound / sqrt(budget * share).
    census, ignored, rows_each
        In round 1: the site's columns, unless a codebook gives them; those that the request leaves out and
        the site has; and roughly how many rows each counted row or subject stands for.
    first_size
        In later rounds, the noised size of round 1 again. Other data would give another.
    """

    survey: str
    request: str
    round: int
    client: Name
    limits: Limits
    by_subject: bool = False
    budget: float = 1.0
    census: Census | None = None
    ignored: Sequence[str] = ()
    rows_each: float = 1.0
    first_size: float | None = None
    statistics: Sequence[Statistic] = ()
    sums: Mapping[str, Array] = field(default_factory=dict, metadata={"arrays": True})


@dataclass(frozen=True)
class Round:
    """A request, and the summaries that answered it."""

    question: Inquiry
    answers: Sequence[Reply] = ()


@dataclass(frozen=True)
class Study:
    """All that the coordinator keeps. The last round is open until there is a `diagnosis`."""

    rounds: Sequence[Round]
    diagnosis: Diagnosis | None = None

    @property
    def question(self) -> Inquiry:
        """The latest request."""
        return self.rounds[-1].question

    @property
    def round(self) -> int:
        """The round of the latest request."""
        return self.question.round

    @property
    def done(self) -> bool:
        """Whether the last round is closed."""
        return self.diagnosis is not None
