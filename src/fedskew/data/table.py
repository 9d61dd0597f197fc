"""The one interface behind which every container and file format stands."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fedskew.core.arrays import Cells, Mask, Rows, chunks
from fedskew.core.errors import FedSkewError
from fedskew.core.text import listed, suggest
from fedskew.data.cells import take, to_arrow
from fedskew.data.missing import with_nulls
from fedskew.data.schema import Column

if TYPE_CHECKING:
    from fedskew.data.spelling import Reading

# Rows are read and written in batches of about this much memory.
BATCH_BYTES = 32 << 20
# A column's kind is guessed from its first rows: at most this many.
HEAD_ROWS = 10_000


@dataclass(frozen=True)
class Records:
    """A table as Arrow tables of one `schema`, in order. Each stretch can be read in another process.

    With `heavy`, reading a stretch takes several times the memory of a batch.
    """

    schema: Any
    row_bytes: float
    stretches: Iterable[tuple[int, Iterable[Any]]]
    heavy: bool = False


class Table(ABC):
    """Named columns, each read only when asked for. A container needs the three abstract methods.

    Attributes
    ----------
    label
        The label column, if the container says which that is.
    named
        False if fedskew made up the names, for plain arrays. Such names are not saved.
    untyped
        True if every cell is text, as in a CSV file, whatever it spells.
    decimal_commas
        Whether its text is known to mark decimals with commas, and so thousands with points.
    lengths
        The rows of each file, if it was read from some.
    gives_arrays
        Whether a lone image or vector column is handed back as an array. A data frame stays a frame.
    order
        A mark of the rows' order, if they are a shuffled or filtered view of other data.
    """

    names: Sequence[str]
    label: str | None = None
    named = True
    untyped = False
    decimal_commas = False
    lengths: Sequence[int] = ()
    gives_arrays = True
    order: str | None = None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def column(self, name: str) -> Cells:
        """All cells of the column of exactly this name."""

    @abstractmethod
    def declared(self, name: str) -> Column:
        """What the container's own types and metadata say of a column."""

    @property
    def own_names(self) -> Sequence[str]:
        """The names that the user's container has, as opposed to those that fedskew made up."""
        return self.names if self.named else ()

    def take(self, rows: Rows, names: Sequence[str]) -> dict[str, Cells]:
        """Copies of some columns' cells, in ascending rows."""
        return {name: take(self.column(name), rows) for name in names}

    def head(self, names: Sequence[str]) -> dict[str, Cells]:
        """The first rows of some columns."""
        return self.take(np.arange(min(len(self), HEAD_ROWS)), names)

    def frame(self, rows: Rows, names: Sequence[str], changed: Mapping[str, Cells]) -> Any:
        """Some rows and columns as the kind of table that the user brought, with changed cells put in."""
        import pyarrow as pa

        cells = {**self.take(rows, [name for name in names if name not in changed]), **changed}
        return pa.table({name: to_arrow(cells[name]) for name in names})

    def with_missing(self, frame: Any, missing: Mapping[str, Mask]) -> Any:
        """What `frame` gave, with missing values in some rows of some columns."""
        for name, rows in missing.items():
            place = frame.column_names.index(name)
            frame = frame.set_column(
                place, frame.field(place).with_nullable(True), with_nulls(frame[name], rows)
            )
        return frame

    def records(self) -> Records:
        """All rows and columns, for an export."""
        first = self.frame(np.arange(min(len(self), 16)), self.names, {})
        size = max(first.nbytes / len(first), 1)
        parts = (np.arange(p.start, p.stop) for p in chunks(len(self), max(1, int(BATCH_BYTES / size))))
        return Records(
            first.schema, size, ((len(rows), [self.frame(rows, self.names, {})]) for rows in parts)
        )

    def for_export(self) -> "Table":
        """The table whose records an export writes."""
        return self

    def originals(self, names: Sequence[str]) -> Records | None:
        """Records of some columns, and last each row as the JSON text that it was read from, if it was."""
        return None

    def will_read(self, names: Sequence[str]) -> None:
        """Say that these whole columns will be asked for, so that one pass over a file can fetch them all."""
        return None

    def stored_labels(self) -> Cells | None:
        """Labels that the container keeps beside those that it hands out, if they differ."""
        return None

    @cached_property
    def _readings(self) -> dict[str, "Reading"]:
        return {}

    def find_witnesses(self, names: Sequence[str]) -> None:
        """Say that these columns' `witnesses` will be asked for, so that one pass can find them all."""
        return None

    def witnesses(self, name: str) -> Cells:
        """A text column's distinct `values` and their `counts`, or enough of them to tell how it is read."""
        import pyarrow.compute as pc

        from fedskew.data.arrow_types import without_views

        return pc.value_counts(without_views(to_arrow(self.column(name))))

    def reading(self, name: str) -> "Reading":
        """How a column of text spells its values."""
        from fedskew.data.spelling import read_counted

        if name not in self._readings:
            self._readings[name] = read_counted(self.witnesses(name), name, self.decimal_commas)
        return self._readings[name]

    @cached_property
    def _spellings(self) -> dict[str, str]:
        folded = Counter(name.strip().casefold() for name in self.names)
        loose = {key: name for name in self.names if folded[key := name.strip().casefold()] == 1}
        return loose | {name: name for name in self.names}

    def lookup(self, name: Any) -> str | None:
        """The column that a user means, whatever its letter case and outer spaces, or None."""
        return self._spellings.get(str(name), self._spellings.get(str(name).strip().casefold()))

    def find(self, name: Any) -> str:
        """`lookup`, for a column that must be there."""
        if (found := self.lookup(name)) is None:
            raise FedSkewError(self.no_column(str(name)))
        return found

    def no_column(self, name: str) -> str:
        """The message for a column that the table lacks."""
        return f"The table has no column {name!r}.{suggest(name, self.names)}"


def check_names(names: Sequence[str], where: object, advice: str = "") -> None:
    """Fail if two columns have one name."""
    if twice := sorted(name for name, count in Counter(names).items() if count > 1):
        raise FedSkewError(
            f"{where} names {listed(twice)} twice. Give every column a name of its own.{advice}"
        )
