"""Partition: which rows each client has."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fedskew.core.arrays import crosstab, frozen, group, pieces, tally
from fedskew.core.errors import FedSkewError
from fedskew.core.files import PathLike, atomic
from fedskew.core.text import html_card, plural, short
from fedskew.core.types import Array
from fedskew.partitions.binding import bind_data
from fedskew.partitions.indices import read_indices, state_from_indices
from fedskew.partitions.like import like_state
from fedskew.partitions.recipe import Recipe
from fedskew.partitions.state import State
from fedskew.partitions.storage import read_npz, write_npz

if TYPE_CHECKING:
    from fedskew.partitions.federation import Federation


class Partition(Mapping[int, NDArray[np.int64]]):
    """An immutable mapping from the clients 0 to K - 1 to their rows, in ascending order.

    Make one with `partition`, `load` or `Partition.from_indices`. The rows of all clients are worked
    out on first use, in one pass. All arrays are read-only.
    """

    def __init__(self, state: State) -> None:
        self._state = state

    @classmethod
    def from_indices(
        cls, mapping: Mapping[Any, Any] | Sequence[Any], labels: Any, *, label: str | None = None
    ) -> "Partition":
        """A split made elsewhere. Overlaps and rows out of range are errors; rows not named are left out.

        `labels` is anything that `partition` takes as data, or None. Keys other than 0 to K - 1 are kept
        as `names`.

        >>> fs.Partition.from_indices({0: [2, 0], 1: {1}}, ["a", "b", "b"]).counts.tolist()
        [[1, 1], [0, 1]]
        """
        return cls(state_from_indices(mapping, labels, label))

    @cached_property
    def _rows(self) -> list[Array]:
        order = frozen(group(self._state.owner).astype(np.int64, copy=False))
        return pieces(order[self.left_out :], self.sizes)

    def __getitem__(self, client: int) -> NDArray[np.int64]:
        if not isinstance(client, int | np.integer) or not 0 <= client < len(self):
            raise KeyError(f"There is no client {client!r}: the clients are 0 to {len(self) - 1}.")
        return self._rows[client]

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return self._state.clients

    def __eq__(self, other: object) -> bool:
        """Whether the same clients have the same rows."""
        if not isinstance(other, Mapping):
            return NotImplemented
        return self.keys() == other.keys() and all(np.array_equal(self[k], other[k]) for k in self)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._state,)

    @property
    def owner(self) -> NDArray[np.int32]:
        """Each row's client, or -1 for none."""
        return frozen(self._state.owner)

    @property
    def sizes(self) -> NDArray[np.int64]:
        """The number of rows of each client."""
        return self._sizes

    @cached_property
    def _sizes(self) -> Array:
        return frozen(tally(self.owner + np.int32(1), len(self) + 1)[1:])

    @property
    def left_out(self) -> int:
        """The number of rows that no client has."""
        return len(self.owner) - int(self.sizes.sum())

    @property
    def classes(self) -> Array:
        """Your own label values, sorted. For a numeric target, the numbers of its bins."""
        return frozen(self._state.target.coded.values)

    @property
    def class_names(self) -> tuple[str, ...]:
        """The classes as text: a `ClassLabel`'s names, the ranges of bins, or the values themselves."""
        return self._state.target.names or tuple(map(str, self.classes))

    @property
    def counts(self) -> NDArray[np.int64]:
        """Rows by client and class, before any label shift."""
        return self._counts

    @cached_property
    def _counts(self) -> Array:
        return frozen(crosstab(self.owner, len(self), self._state.target.coded.codes, len(self.classes)))

    @property
    def names(self) -> Array:
        """Each client's id if the data had ids, or else its number."""
        return frozen(np.arange(len(self)) if self._state.names is None else self._state.names)

    @property
    def recipe(self) -> Recipe | None:
        """How the split was made. None for one that was made elsewhere."""
        return self._state.recipe

    @property
    def truth(self) -> Mapping[str, Mapping[str, Array]]:
        """What each client got, as in `truth["rotate"]["angle"][client]`."""
        truth = self._state.truth.items()
        return MappingProxyType({name: {key: frozen(a) for key, a in drawn.items()} for name, drawn in truth})

    @property
    def notes(self) -> tuple[str, ...]:
        """What was done to meet the request, such as lifting clients to `min_size`."""
        return self._state.notes

    @property
    def train(self) -> "Partition":
        """The same clients without their test rows."""
        return self._parts[0]

    @property
    def test(self) -> "Partition":
        """The same clients with only their test rows. They are empty without a `test` share."""
        return self._parts[1]

    @cached_property
    def _parts(self) -> list["Partition"]:
        held = self._state.held
        masks = (False, True) if held is None else (held, ~held)
        return [Partition(replace(self._state, owner=np.where(m, -1, self.owner), held=None)) for m in masks]

    def like(self, other_labels: Any) -> "Partition":
        """Spread a separate test set over the same clients, with the same shifts.

        Each class goes to the clients in proportion to what they hold of it, so label mixes match as
        closely as the class totals allow. After `Natural` on a column, a table that has that column is
        split by its ids.
        """
        return Partition(like_state(self._state, self.counts, other_labels))

    def bind(self, x: Any, y: Any = None) -> "Federation":
        """Join the partition with its data. No features are read or copied.

        Pass features and labels, or just the table or dataset that was split. Other labels than the
        partition was made from are an error.
        """
        from fedskew.partitions.federation import Federation

        return Federation(self, bind_data(self._state, x, y))

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the whole partition as .npz, or only {client: rows} if the name ends in .json."""
        plain = Path(path).suffix.lower() == ".json"
        if plain and self.recipe and (self.recipe.shifts or self.recipe.test):
            raise FedSkewError(
                "A .json split holds only rows, and would lose the shifts and test parts. Use .npz."
            )
        with atomic(path, overwrite) as draft:
            if plain:
                draft.write_text(json.dumps({k: rows.tolist() for k, rows in self.items()}), "utf-8")
            else:
                write_npz(self._state, draft)

    def _headline(self) -> str:
        counted = [plural(len(self), "client"), plural(int(self.sizes.sum()), "row")]
        if self._state.target.kind != "none":
            counted.append(
                plural(len(self.classes), "bin" if self._state.target.kind == "numbers" else "class")
            )
        return ", ".join(counted + ([f"{plural(self.left_out, 'row')} left out"] if self.left_out else []))

    def __repr__(self) -> str:
        return f"<Partition of {self._headline()}{f': {self.recipe}' if self.recipe else ''}>"

    def _repr_html_(self) -> str:
        shown = 12
        rows = ([self.names[k], self.sizes[k], *self.counts[k, :shown]] for k in range(min(len(self), shown)))
        cut = max(self.counts.shape) > shown
        notes = [*([repr(self.recipe)] if self.recipe else []), *self.notes]
        notes += [f"At most {shown} clients and classes are shown; `counts` has all."] * cut
        head = ["client", "rows", *map(short, self.class_names[:shown])]
        return html_card(f"Partition of {self._headline()}", head, rows, notes)


def load(path: PathLike, labels: Any = None, *, label: str | None = None) -> Partition:
    """Read a saved partition, or a plain {client: rows} .json file.

    With `labels`, or the table or dataset that holds them, a split made from other labels is an error.
    """
    file = Path(path)
    if not file.is_file():
        raise FedSkewError(f"There is no file {file}.")
    if file.suffix.lower() == ".json":
        return Partition.from_indices(read_indices(file), labels, label=label)
    state = read_npz(file)
    if label is not None:
        state = replace(state, label=label)
    if labels is not None:
        bind_data(state, labels, None)
    return Partition(state)
