"""Data: a table with its schema. Nothing downstream asks what container the table came from."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fedskew.core.arrays import Array, Cells, Mask, Rows, as_objects
from fedskew.core.encode import distinct_values
from fedskew.core.errors import FedSkewError, Notes
from fedskew.core.locations import Stamp, stamps
from fedskew.core.text import either, listed, option
from fedskew.data.cells import holds_arrays, is_arrow, is_sparse, to_arrow
from fedskew.data.columns import (
    as_column,
    as_numbers,
    as_numpy,
    decoded,
    encode_with_missing,
    flat_column,
    missing_in,
    values_in,
)
from fedskew.data.infer import settle
from fedskew.data.labels import fingerprint, marked_unlabelled
from fedskew.data.schema import Column, Schema
from fedskew.data.table import Table

if TYPE_CHECKING:
    from fedskew.data.spelling import Reading


@dataclass(frozen=True)
class Origin:
    """The source's `format`, and each file's size and time when it was opened.

    `clients` gives each row's client, if the rows came in a file or an entry for each. `parts` are those
    of the source that were read, if it has several. The rest is known of an export, whose `recipe`
    is text. `invented` rows are those of a twin, or of its export.
    """

    format: str | None = None
    stamps: Mapping[Path, Stamp | None] = field(default_factory=dict)
    clients: Callable[[], Array] | None = None
    parts: tuple[str, ...] = ()
    part_of_rows: Callable[[], Array] | None = None
    unseen: Sequence[Any] = ()
    subjects: Callable[[], Array] | None = None
    recipe: str | None = None
    invented: bool = False

    @classmethod
    def of(cls, paths: Iterable[Path], format: str | None = None) -> "Origin":
        """These files as they are now."""
        return cls(format, stamps([path.absolute() for path in paths]))

    def check_unchanged(self) -> None:
        """Fail if a file has been written since it was opened."""
        for path, now in stamps(list(self.stamps)).items():
            if now != self.stamps[path]:
                raise FedSkewError(f"{path} changed while it was in use. Open it again once it is at rest.")


INVENTED = "These rows are invented. They are a twin of a real federation, and none is a real record."
# The name for the clients that a source has, unless it is a column's.
CLIENT = "client"


def _is_client(name: str) -> bool:
    return name.strip().casefold() == CLIENT


@dataclass(frozen=True, eq=False)
class Data:
    """`known` is what the user or a saved split says of the columns. The rest is settled on first need.

    Only the rows that are `kept` must have values in the columns that decide a split.
    """

    table: Table
    known: Schema = field(default_factory=Schema)
    notes: Notes = field(default_factory=Notes)
    origin: Origin = field(default_factory=Origin)
    settled: bool = False
    kept: Mask | None = None

    @property
    def rows(self) -> int:
        """The number of rows."""
        return len(self.table)

    @cached_property
    def schema(self) -> Schema:
        """Every column's role, and every feature's kind."""
        return self.known if self.settled else settle(self.table, self.known, self.notes)

    @property
    def schema_so_far(self) -> Schema:
        """The schema if anything has needed it, or else what was said."""
        return self.schema if "schema" in vars(self) else self.known

    @cached_property
    def label(self) -> Column | None:
        """The label column."""
        if (name := self.known.label) is None:
            return None
        self.table.will_read([name])
        reading = self.reading(name) if self.table.untyped else None
        said, declared = self.known.by_name[name], self.table.declared(name)
        names = declared.class_names or said.class_names
        return replace(declared, role="label", unlabelled=said.unlabelled, class_names=names, reading=reading)

    def labels(self) -> Cells | None:
        """Every row's label, as NumPy or Arrow values."""
        if self.label is None:
            return None
        labels = self.values(self.label.name, "label")
        return marked_unlabelled(labels) if self.label.unlabelled else labels

    def reading(self, name: str) -> "Reading | None":
        """How a column spells its values, if it holds text. A declared category's codes are never merged."""
        from fedskew.data.arrow_types import is_text
        from fedskew.data.spelling import Reading

        if not is_text(to_arrow(self.table.head([name])[name]).type):
            return None
        reading = self.table.reading(name)
        as_codes = self.known.by_name.get(name, Column(name)).kind in ("category", "text")
        return Reading() if as_codes and (reading.merged or reading.problem) else reading

    def values(self, by: str | Array, who: str) -> Cells:
        """The values that a recipe names or carries, one a row."""
        if not isinstance(by, str):
            if len(by) != self.rows:
                raise FedSkewError(f"{who} has {len(by):,} values, but the data has {self.rows:,} rows.")
            return by
        if (clients := self._own_clients(by)) is not None:
            return clients
        name = self._find(by, who)
        self.table.will_read([name])
        if self.table.untyped and (reading := self.reading(name)) is not None and reading.merged:
            self.notes.warn(
                f"Column {name!r} has {listed(reading.merged)}, which count as one number. If they are "
                f"different codes, say with {option('kinds')} that it is a category."
            )
        return self._read(name, typed=self.table.untyped)

    def numbers(self, by: str | Array, who: str) -> Array:
        """`values` that must be numbers or dates, even if they are held as text."""
        values = self._read(self._find(by, who), typed=True) if isinstance(by, str) else self.values(by, who)
        return as_numbers(values, values_in(by, who))

    def has(self, name: str) -> bool:
        """Whether `values` knows this name."""
        return self.table.lookup(name) is not None or (_is_client(name) and self.origin.clients is not None)

    def find(self, name: str) -> str:
        """The data's own spelling of a name that `values` must know."""
        return CLIENT if self.has(name) and self.table.lookup(name) is None else self.table.find(name)

    def _own_clients(self, name: str) -> Array | None:
        """Each row's file or LEAF user, if the name stands for those."""
        if self.origin.clients is None or self.table.lookup(name) is not None or not _is_client(name):
            return None
        return self.origin.clients()

    def _find(self, name: str, who: str) -> str:
        if self.table.lookup(name) is None and not self.table.named:
            raise FedSkewError(
                f"{who} names the column {name!r}, but the data is not a table. Pass a table, or the "
                "values themselves in place of the name."
            )
        return self.table.find(name)

    def _read(self, name: str, typed: bool) -> Cells:
        cells = self.table.column(name)
        if typed and (reading := self.reading(name)) is not None:
            reading.say(self.notes)
            cells = reading.typed(to_arrow(cells))
        elif self.origin.format is not None and is_arrow(cells):
            from fedskew.data.arrow_types import is_text
            from fedskew.data.spelling import lookalikes

            if is_text(cells.type) and (remark := lookalikes(cells.unique(), name)):
                self.notes.warn(remark)
        if (
            self.kept is not None
            and name != self.known.label
            and (out := missing_in(cells) & ~self.kept).any()
        ):
            # Kept rows stand in for the missing values.
            rows = np.arange(self.rows)
            rows[out] = np.resize(rows[self.kept], int(out.sum()))
            cells = to_arrow(cells).take(rows)
        return as_column(cells, f"values of column {name!r}")

    def fingerprint(self, name: str) -> str:
        """A mark of which rows share a value and how the values rank, whatever holds or spells them."""
        if (clients := self._own_clients(name)) is not None:
            return fingerprint(encode_with_missing(clients))
        cells, what = self.table.column(name), f"values of column {name!r}"
        if (reading := self.reading(name)) is None:
            return fingerprint(encode_with_missing(flat_column(cells, what)))
        # Each spelling is read once, however many rows have it.
        spellings, places = distinct_values(to_arrow(cells))
        ranked = encode_with_missing(flat_column(reading.typed(spellings), what))
        return fingerprint(replace(ranked, codes=ranked.codes[places]))

    def features(self, who: str) -> tuple[Column, ...]:
        """The feature columns, which `who` needs."""
        if not self.schema.features:
            advice = either("Pass them as x=, or pass a table or a dataset.", "The source has only labels.")
            if (
                any(column.role in ("id", "index", "ignored") for column in self.schema.columns)
                and self.table.named
            ):
                advice = "No feature column is left. Ignore fewer columns."
            raise FedSkewError(f"{who} needs the features. {advice}")
        return self.schema.features

    def take(self, rows: Rows, columns: Sequence[Column]) -> dict[str, Cells]:
        """Some cells. Those of a table that holds only text get their types."""
        cells = self.table.take(rows, [column.name for column in columns])
        if self.table.untyped:
            cells |= {c.name: c.typed(to_arrow(cells[c.name])) for c in columns if c.reading}
        return cells

    def warn_of_readings(self, columns: Iterable[Column]) -> None:
        """Warn where a text table's cells are handed out as something that they do not plainly spell."""
        for reading in (column.reading for column in columns if column.reading and self.table.untyped):
            if reading.problem:
                self.notes.warn(f"{reading.problem} It is left as text.")
            elif reading.kind and reading.remark:
                self.notes.warn(reading.remark)

    @cached_property
    def lone_column(self) -> Column | None:
        """The column that is handed back as x, if x is an array and not a table."""
        features = self.schema.features
        as_array = len(features) == 1 and (
            not self.table.named or (features[0].is_array and self.table.gives_arrays)
        )
        return features[0] if as_array else None

    @cached_property
    def shown(self) -> list[Column]:
        """The columns of x as a table. What only a guess kept from the features is carried along."""
        columns = (self.schema.by_name[name] for name in self.table.names)
        return [c for c in columns if c.role == "feature" or (c.guessed and c.role != "index")]

    def as_x(self, rows: Rows, changed: Mapping[str, Cells]) -> Any:
        """The features of ascending rows as the user gets them, with the changed cells put in."""
        if (column := self.lone_column) is not None:
            cells = (changed or self.take(rows, [column]))[column.name]
            x = decoded(cells, column) if column.is_array else as_numpy(cells)
            if not is_sparse(x) and holds_arrays(x):
                return as_objects([None if cell is None else cell.copy() for cell in x])
            return x if is_sparse(x) else np.ascontiguousarray(x)
        if not self.table.untyped:
            return self.table.frame(rows, [column.name for column in self.shown], changed)
        import pyarrow as pa

        self.warn_of_readings(self.shown)
        return pa.table({**self.take(rows, self.shown), **changed})
