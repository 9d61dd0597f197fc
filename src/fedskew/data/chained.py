"""Data sets one below the other: a training set and a test set, or a list or dictionary of clients."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from fedskew.core.arrays import Array, Cells, Rows
from fedskew.core.encode import Coded
from fedskew.core.errors import FedSkewError, Notes
from fedskew.core.text import listed
from fedskew.data.adapters.arrays import ArrayTable
from fedskew.data.adapters.datasets import is_dataset
from fedskew.data.arguments import open_data, open_pair, unwrapped, with_features
from fedskew.data.cells import concat, take, to_arrow
from fedskew.data.columns import as_numpy, decoded
from fedskew.data.combined import Joined
from fedskew.data.data import Data
from fedskew.data.schema import Column, Schema, check_class_names
from fedskew.data.table import Table


def chained(sets: Sequence[Data], titles: Sequence[str], who: str, lead: int | None = None) -> Data:
    """The features of the `lead` set, by default the largest, and the labels if all sets have them.

    `titles` are what messages call the sets, such as "client 3" or "the test set".
    """
    lead = int(np.argmax([data.rows for data in sets])) if lead is None else lead
    first, sets = sets[lead], list(sets)
    features, columns, lacking = first.features(who), [], set[str]()
    for place, (title, data) in enumerate(zip(titles, sets, strict=True)):
        by_name = first.table.named and data.table.named
        try:
            if by_name and place != lead:
                lacking.update(each for each in data.table.names if not first.table.lookup(each))
                sets[place] = data = with_features(data, [column.name for column in features])
            columns.append(data.features(who))
        except FedSkewError as error:
            raise FedSkewError(f"In {title}: {error}") from None
        if len(columns[-1]) != len(features) or not (by_name or (first.lone_column and data.lone_column)):
            raise FedSkewError("One set is a table and another is not. Pass all in the same form.")
    for data, own in zip(sets, columns, strict=True):
        data.table.will_read([column.name for column in own if not column.is_array])
    table = _ChainedTable(sets, titles, {each[lead].name: each for each in zip(*columns, strict=True)}, lead)
    said = (first.known.by_name.get(column.name, Column(column.name)) for column in features)
    known = Schema(tuple(Column(c.name, "feature", c.kind, kind_stated=c.kind_stated) for c in said))
    data = Data(table, known, Notes(note for each in sets for note in each.notes))
    if lacking := lacking - {str(each.known.label) for each in sets}:
        data.notes.tell(f"Left out {listed(sorted(lacking))}, since {titles[lead]} has no such column.")
    if first.label is None or any(each.label is None for each in sets):
        return data
    joined = Joined(table, ArrayTable({"label": joined_labels(sets, titles)}, label="label", named=False))
    label = replace(first.label, name=str(joined.label), reading=None)
    return replace(data, table=joined, known=Schema((*known.columns, label)))


def client_titles(clients: Coded) -> list[str]:
    """What messages call each client."""
    return [f"client {name}" for name in clients.values]


def joined_labels(sets: Sequence[Data], titles: Sequence[str]) -> Array:
    """All sets' labels, which must be written alike."""
    columns = []
    for title, data in zip(titles, sets, strict=True):
        if data.label is None or sets[0].label is None:
            raise FedSkewError(f"There are no labels at {title}. Give labels for all, or for none.")
        both = f"{titles[0]} and {title}"
        check_class_names(sets[0].label, data.label, both[0].upper() + both[1:])
        columns.append(as_numpy(data.labels()))
        a, b = columns[0], columns[-1]
        if a.shape[1:] != b.shape[1:] or (a.dtype.kind in "biuf") != (b.dtype.kind in "biuf"):
            raise FedSkewError(
                f"In {both}, the sets write labels differently: {listed(a[:1])} and {listed(b[:1])}. Make "
                "them alike."
            )
    return np.concatenate(columns)


class _ChainedTable(Table):
    """`columns` has each column as each of the sets has it."""

    def __init__(
        self,
        sets: Sequence[Data],
        titles: Sequence[str],
        columns: Mapping[str, Sequence[Column]],
        lead: int,
    ) -> None:
        self._sets, self._columns, self._lead = sets, columns, lead
        self._merged: dict[str, Cells] = {}
        self.names, self.named = list(columns), sets[lead].table.named
        for name, each in columns.items():
            for side, (a, b) in enumerate((each[lead], column) for column in each):
                if a.is_array != b.is_array:
                    raise FedSkewError(
                        f"{name!r} is of the kind {a.kind} in one set, and {b.kind} in another."
                    )
                if a.is_array and not (a.encoded or b.encoded):
                    shapes = [self._arrays(place, name, np.arange(1)).shape[1:] for place in (lead, side)]
                    if shapes[0] != shapes[1]:
                        raise FedSkewError(
                            f"A row of {titles[lead]} has the shape {shapes[0]}, but one of "
                            f"{titles[side]} {shapes[1]}. Make them alike."
                        )

    def __len__(self) -> int:
        return sum(data.rows for data in self._sets)

    def _arrays(self, side: int, name: str, rows: Rows) -> Cells:
        column = self._columns[name][side]
        return decoded(self._sets[side].take(rows, [column])[column.name], column)

    def column(self, name: str) -> Cells:
        """Each set's text is read as what it spells. If their types still differ, all count as text."""
        import pyarrow as pa

        from fedskew.data.arrow_types import concat_alike, plain_values

        if name not in self._merged:
            pairs = zip(self._sets, self._columns[name], strict=True)
            parts = [pa.table({"": plain_values(_typed(data, column))}) for data, column in pairs]
            try:
                self._merged[name] = concat_alike(parts)[0]
            except (pa.ArrowTypeError, pa.ArrowInvalid):
                self._merged[name] = concat([part[0].cast(pa.string()) for part in parts])
        return self._merged[name]

    def declared(self, name: str) -> Column:
        from fedskew.data.metadata import column_of_type

        first = self._columns[name][self._lead]
        if first.is_array or (first.kind == "category" and first.reading is None):
            return replace(first, shape=None)
        return column_of_type(name, self.column(name).type)

    def take(self, rows: Rows, names: Sequence[str]) -> dict[str, Cells]:
        starts = np.cumsum([0, *(data.rows for data in self._sets[:-1])])
        each = enumerate(np.split(rows, np.searchsorted(rows, starts[1:])))
        sides = [(side, some - starts[side]) for side, some in each if len(some)]
        return {
            name: concat([self._arrays(side, name, some) for side, some in sides])
            if self._columns[name][0].is_array
            else take(self.column(name), rows)
            for name in names
        }


def _typed(data: Data, column: Column) -> Cells:
    """One set's column in Arrow, with the values that its text spells."""
    if data.table.untyped:
        return to_arrow(data.values(column.name, "A comparison"))
    cells = to_arrow(data.table.column(column.name))
    if column.reading is None or column.reading.kind is None:
        return cells
    column.reading.say(data.notes)
    return column.typed(cells)


def by_client(given: Any) -> dict[Any, Any]:
    """Each client's entry, under its name or number."""
    if not len(given):
        raise FedSkewError("There are no clients.")
    return dict(given if isinstance(given, Mapping) else enumerate(given))


def holds_clients(given: Any) -> bool:
    """Whether this is a list or dictionary of pairs (x, y), of tables, of datasets or of matrices."""
    if not isinstance(given, Mapping | list | tuple) or not len(given):
        return False
    first = next(iter(given.values() if isinstance(given, Mapping) else given))
    return (
        is_pair(first) or len(getattr(first, "shape", ())) > 1 or is_dataset(first) or bool(unwrapped(first))
    )


def is_pair(entry: Any) -> bool:
    """Whether an entry is (x, y), and not two labels or two counts."""
    return isinstance(entry, tuple | list) and len(entry) == 2 and not np.isscalar(entry[0])


@contextmanager
def at_client(name: Any) -> Iterator[None]:
    """Say whose data a mistake is in."""
    try:
        yield
    except FedSkewError as error:
        raise FedSkewError(f"At client {name}: {error}") from None


def open_clients(entries: Mapping[Any, Any], label: str | None) -> tuple[list[Data], Coded]:
    """Each client's data, and the client of each row when they stand one below the other."""
    sets = []
    for name, entry in entries.items():
        with at_client(name):
            sets.append(open_pair(*entry) if is_pair(entry) else open_data(entry, label))
    names = np.array(list(entries) if len(set(map(type, entries))) == 1 else list(map(str, entries)))
    names = names if names.ndim == 1 else np.array(list(map(str, entries)))
    return sets, Coded(names, np.repeat(np.arange(len(sets), dtype=np.int32), [data.rows for data in sets]))
