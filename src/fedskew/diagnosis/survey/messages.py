"""What goes between the coordinator and the sites. `glossary.py` says what every field holds.

The names of these fields, and of those in the records that they hold, are the file format. So are the
names of the records, except for those in `storage._SAVED_AS`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from fedskew.core.arrays import Array, Counts
from fedskew.core.errors import FedSkewError
from fedskew.diagnosis.features import ClassMap, FeatureMap, NumberMap
from fedskew.diagnosis.probe import Trial
from fedskew.diagnosis.site import Deviations, Model, PooledMeans, Runs, Sketch, Sums

ROUNDS = 3
# All parties must compute the same features. Raise this with any change to what a site makes of a request.
METHOD = 1
Name: TypeAlias = str | int
Value: TypeAlias = str | bool | int | float
ColumnKind: TypeAlias = Literal["number", "date", "category", "image", "vector", "text"]


class TooFewSites(FedSkewError):
    """Fewer than two sites are left. `cause` is the message without the advice to whoever gives summaries."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.cause} Give all of a round's summaries together."


def key_of(name: str) -> str:
    """What two sites' names of one column have in common."""
    return "".join(letter for letter in name.casefold() if letter not in " _-.")


@dataclass(frozen=True)
class Settings:
    """What a survey was started with."""

    survey: str
    label: str | None
    ignore: Sequence[str]
    subject: str | None
    numeric: bool | None
    seed: int
    method: int = METHOD


@dataclass(frozen=True)
class Member:
    """A site that takes part."""

    client: Name
    mark: str
    min_rows: int
    group: int = 0


@dataclass(frozen=True)
class AgreedColumn:
    """A column of the study. Each of its `values` is a category, as all the ways in which sites spell it."""

    name: str
    kind: ColumnKind
    values: Sequence[Sequence[Value]] = ()
    width: int = 1
    as_fields: bool = False
    as_block: bool = False
    any_name: bool = False


@dataclass(frozen=True)
class Maps:
    """How all sites turn their rows into the same numbers."""

    columns: Sequence[AgreedColumn]
    label: AgreedColumn | None
    features: FeatureMap
    labels: ClassMap | NumberMap


@dataclass(frozen=True)
class Pooled:
    """What the sites compare their rows with."""

    means: PooledMeans
    label_means: Sequence[Array]
    covariance: Array
    model: Model | None
    trial: Trial | None


@dataclass(frozen=True)
class Question:
    """A request. The second adds the `maps`, and the third what is `pooled` too."""

    settings: Settings
    id: str
    members: Sequence[Member] = ()
    maps: Maps | None = None
    pooled: Pooled | None = None
    excused: Sequence[Name] = ()

    @property
    def round(self) -> int:
        """1, 2 or 3."""
        return 1 + (self.maps is not None) + (self.pooled is not None)


@dataclass(frozen=True)
class Tally:
    """A column of categories at a site."""

    values: Sequence[Value]
    counts: Counts
    unnamed: int


@dataclass(frozen=True)
class Matrix:
    """An image, vector or text column at a site."""

    kind: ColumnKind
    form: str
    width: int
    sparse: bool
    sketch: Sketch | None
    entries: Runs | None


@dataclass(frozen=True)
class Census:
    """A site's first summary, in its own names."""

    size: int
    rows: int
    subjects: int
    dropped: int
    number_names: Sequence[str]
    dates: Sequence[str]
    numbers: Runs
    categories: Mapping[str, Tally]
    matrices: Mapping[str, Matrix]
    label: Runs | Tally | None
    ignored: Sequence[str]
    ids: Sequence[str]


@dataclass(frozen=True)
class Totals:
    """A site's second summary. The Gram matrix in its `sums` may cover only the first features."""

    sums: Sums
    feature_sums: Array
    feature_squares: Array


@dataclass(frozen=True)
class Reply:
    """A summary. That of a site that is too small, or is excused, has no `body`."""

    survey: str
    request: str
    round: int
    client: Name
    min_rows: int
    mark: str
    body: Census | Totals | Deviations | None


@dataclass(frozen=True)
class Round:
    """A request, and the summaries that answered it."""

    question: Question
    answers: Sequence[Reply] = ()


@dataclass(frozen=True)
class Study:
    """All that the coordinator keeps. The last round is open, unless it has its answers."""

    rounds: Sequence[Round]

    @property
    def question(self) -> Question:
        """The latest request."""
        return self.rounds[-1].question

    @property
    def done(self) -> bool:
        """Whether the last round is closed."""
        return bool(self.rounds[-1].answers)
