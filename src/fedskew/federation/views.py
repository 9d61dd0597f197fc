"""The two public views of a split: `Partition` for its rows, and `Federation` for their values."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fedskew.core.arrays import frozen
from fedskew.core.checks import check_flag, check_whole
from fedskew.core.errors import FedSkewError, warn
from fedskew.core.files import PathLike, atomic
from fedskew.core.text import html_card, short
from fedskew.core.types import Array
from fedskew.data.data import Data
from fedskew.federation.binding import Binding
from fedskew.partitions.indices import state_from_indices
from fedskew.partitions.like import like_state
from fedskew.partitions.matching import matched
from fedskew.partitions.recipe import Recipe
from fedskew.partitions.state import State
from fedskew.partitions.storage import write_split
from fedskew.partitions.subsets import selected, staged
from fedskew.schemes.base import Scheme
from fedskew.schemes.iid import IID
from fedskew.shifts.base import as_list

Clients: TypeAlias = Sequence[int | str] | Array | int | str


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

        A client's rows may come in parts, as {"train": rows, "val": rows, "test": rows}.
        `labels` is anything that `partition` takes as data, or None. Keys other than 0 to K - 1 are kept
        as `names`.

        >>> fs.Partition.from_indices({0: [2, 0], 1: {1}}, ["a", "b", "b"]).counts.tolist()
        [[1, 1], [0, 1]]
        """
        return cls(state_from_indices(mapping, labels, label))

    def __getitem__(self, client: int) -> NDArray[np.int64]:
        if not isinstance(client, int | np.integer) or not 0 <= client < len(self):
            raise KeyError(f"There is no client {client!r}: the clients are 0 to {len(self) - 1}.")
        return self._state.rows[client]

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
        return self._state.sizes

    @property
    def left_out(self) -> int:
        """The number of rows that neither a client nor the server has."""
        return self._state.left_out

    @property
    def classes(self) -> Array:
        """Your own label values, sorted. For a numeric target, the numbers of its bins."""
        return frozen(self._state.target.values)

    @property
    def class_names(self) -> tuple[str, ...]:
        """The classes as text: a `ClassLabel`'s names, the ranges of bins, or the values themselves."""
        return self._state.target.class_names or tuple(map(str, self.classes))

    @property
    def counts(self) -> NDArray[np.int64]:
        """Rows by client and class, before any label shift. Unlabelled rows are in no class."""
        return self._state.counts

    @property
    def sparse_counts(self) -> Any:
        """`counts` as a SciPy sparse array, also past 100 million clients x classes."""
        return self._state.occupied.sparse()

    @cached_property
    def strata(self) -> Array | None:
        """Each row's stratum by `over`, or else its subclass by `within`. None if the split used neither."""
        strata, recipe = self._state.strata, self.recipe
        if strata is None and recipe and (recipe.over is not None or recipe.within):
            raise FedSkewError(
                "This split was saved without its strata, or made by like. Run its recipe again."
            )
        return None if strata is None else frozen(strata.values[strata.codes])

    @property
    def names(self) -> Array:
        """Each client's id if the data had ids, or else its number."""
        return self._state.client_names

    @property
    def recipe(self) -> Recipe | None:
        """How the split was made. None for one that was made elsewhere."""
        return self._state.recipe

    @property
    def truth(self) -> Mapping[str, Mapping[str, Array]]:
        """What each client got, as in `truth["rotate"]["angle"][client]`."""
        truth = self._state.truth_now.items()
        return {name: {key: frozen(a) for key, a in drawn.items()} for name, drawn in truth}

    @property
    def notes(self) -> tuple[str, ...]:
        """What was done to meet the request, such as lifting clients to `min_size`."""
        return self._state.notes

    @cached_property
    def train(self) -> "Partition":
        """The same clients with only their training rows."""
        return Partition(self._state.only("train"))

    @cached_property
    def val(self) -> "Partition":
        """The same clients with only their validation rows. They are empty without a `val` share."""
        return Partition(self._state.only("val"))

    @cached_property
    def test(self) -> "Partition":
        """The same clients with only their test rows. They are empty without a `test` share."""
        return Partition(self._state.only("test"))

    @property
    def public(self) -> NDArray[np.int64]:
        """The server's rows, in ascending order. They have no owner, and get no shift."""
        return frozen(np.empty(0, np.int64) if self._state.public is None else self._state.public)

    @property
    def unseen(self) -> NDArray[np.int64]:
        """The numbers of the clients that are kept out of training. They have their parts like any other."""
        return frozen(np.flatnonzero([] if self._state.unseen is None else self._state.unseen))

    @property
    def seen(self) -> NDArray[np.int64]:
        """The numbers of all other clients."""
        return frozen(np.delete(np.arange(len(self)), self.unseen))

    def select(self, clients: Clients) -> "Partition":
        """Some clients, numbered from 0 in the order given, with their parts, shifts and truth.

        Their rows have the same values as before, and `names` says who they were.

        Parameters
        ----------
        clients
            Numbers, a mask, or as text the clients' names or groups of `Nested`.

        Examples
        --------
        >>> part = fs.partition([0, 1] * 10, clients=5, unseen=[1, 4])
        >>> part.select(part.seen).names.tolist()
        [0, 2, 3]
        """
        return Partition(selected(self._state, as_list(clients)))

    def at(self, round: int) -> "Partition":
        """The same rows, to be read in this round. Only a `Drift` makes one round differ from another."""
        return Partition(self._state.at(check_whole("round", round, 0)))

    def stages(self, n: int, scheme: Scheme = IID(), *, data: Any = None) -> tuple["Partition", ...]:  # noqa: B008 - frozen
        """Cut every client's rows into n stages. Each is a partition with the same clients, parts and shifts.

        Parameters
        ----------
        n : int
            The number of stages.
        scheme : Scheme
            It runs inside each client, with the stages in place of clients. `LabelGroups` gives
            class-incremental tasks, `Dirichlet` a drifting mix of labels, and `Sorted` windows of time.
        data : optional
            The table that was split, if the scheme names a column.

        Examples
        --------
        >>> part = fs.partition(np.arange(80) % 4, fs.IID(stratified=True), clients=2)
        >>> [task.counts[0].tolist() for task in part.stages(2, fs.LabelGroups(2))]
        [[10, 10, 0, 0], [0, 0, 10, 10]]
        """
        opened = None if data is None else matched(self._state, data)
        return tuple(map(Partition, staged(self._state, check_whole("n", n), scheme, opened)))

    def like(self, other_labels: Any, *, exact: bool = False, sparse: bool = False) -> "Partition":
        """Spread a separate test set over the same clients, with the same shifts.

        Each class goes to the clients in proportion to what they hold of it. If the split was made by
        `Natural("site")`, `Nested("site", ...)` or `over="site"`, a table with that column follows it too.

        Parameters
        ----------
        other_labels
            The other rows, as anything that `partition` takes as data.
        exact : bool
            Leave rows out, so that the label mixes match even if the two data sets' overall mixes differ.
        sparse : bool
            Work without the table of clients and classes, as always happens past 100 million cells. With
            very many clients that is much faster. The mixes are the same, but the rows are others.
        """
        check_flag("exact", exact)
        check_flag("sparse", sparse)
        return Partition(like_state(self._state, other_labels, exact, sparse))

    def bind(self, x: Any, y: Any = None) -> "Federation":
        """Join the partition with its data. No features are copied.

        Pass features and labels, or just the table or dataset that was split. Other labels than the
        partition was made from are an error.
        """
        return Federation(self, matched(self._state, x, y))

    def describe(self) -> str:
        """A paragraph for a paper's methods, with the defaults spelled out, and the references that it cites.

        Returns
        -------
        str

        Examples
        --------
        >>> "(McMahan et al., 2017)" in fs.partition([0, 1] * 50, fs.Shards(2), clients=5).describe()
        True
        """
        from fedskew.partitions.methods import describe

        return describe(self._state)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the whole partition as .npz, or only {client: rows} if the name ends in .json."""
        plain = Path(path).suffix.lower() == ".json"
        if plain and (self._state.part is not None or (self.recipe and self.recipe.shifts)):
            raise FedSkewError(
                "A .json split holds only rows, and would lose the shifts and test parts. Use .npz."
            )
        if plain and (len(self.public) or len(self.unseen)):
            warn(
                "A .json split holds only the clients' rows, and not which rows are public or clients unseen."
            )
        with atomic(path, overwrite) as draft:
            if plain:
                draft.write_text(json.dumps({k: rows.tolist() for k, rows in self.items()}), "utf-8")
            else:
                write_split(self._state, draft)

    def __repr__(self) -> str:
        return f"<Partition of {self._state.headline()}{f': {self.recipe}' if self.recipe else ''}>"

    def _repr_html_(self) -> str:
        shown = 12
        counts = self.sparse_counts[:shown, :shown].toarray()
        rows = ([self.names[k], self.sizes[k], *line] for k, line in enumerate(counts))
        cut = max(len(self), len(self.classes)) > shown
        notes = [*([repr(self.recipe)] if self.recipe else []), *self.notes]
        notes += [f"At most {shown} clients and classes are shown; `counts` has all."] * cut
        head = ["client", "rows", *map(short, self.class_names[:shown])]
        return html_card(f"Partition of {self._state.headline()}", head, rows, notes)


class Federation(Mapping[int, tuple[Any, Any]]):
    """A mapping from each client to its (x, y), with the shifts applied. Make one with `Partition.bind`.

    Reading a client touches only its rows, and gives new arrays: your data is never changed. x is a
    NumPy array, a sparse matrix, or your kind of table. y is a NumPy array, or None for unlabelled data.

    Examples
    --------
    >>> x, y = np.arange(12.0).reshape(6, 2), np.array([0, 0, 0, 1, 1, 1])
    >>> x0, y0 = fs.partition(y, fs.LabelGroups(2), clients=2).bind(x, y)[0]
    >>> x0.shape, y0.tolist()
    ((3, 2), [0, 0, 0])
    """

    def __init__(self, partition: Partition, data: Data) -> None:
        if list(data.table.names) == [data.known.label] and not data.table.named:
            raise FedSkewError("bind needs the features too: part.bind(x, y), or a table or a dataset.")
        self._partition, self._binding = partition, Binding(partition._state, data)

    @property
    def partition(self) -> Partition:
        """Which rows each client has."""
        return self._partition

    def _with(self, partition: Partition) -> "Federation":
        return Federation(partition, self._binding.data)

    @cached_property
    def train(self) -> "Federation":
        """The same clients with only their training rows."""
        return self._with(self._partition.train)

    @cached_property
    def val(self) -> "Federation":
        """The same clients with only their validation rows."""
        return self._with(self._partition.val)

    @cached_property
    def test(self) -> "Federation":
        """The same clients with only their test rows."""
        return self._with(self._partition.test)

    @property
    def public(self) -> tuple[Any, Any]:
        """The server's (x, y), without any shift."""
        unshifted = Binding(replace(self._binding.state, recipe=None), self._binding.data)
        return unshifted.x(self._partition.public), unshifted.y(self._partition.public)

    def select(self, clients: Clients) -> "Federation":
        """Some clients, as in `Partition.select`."""
        return self._with(self._partition.select(clients))

    def at(self, round: int) -> "Federation":
        """The same clients as they are in this round, with the `Drift` that has set in by then."""
        return self._with(self._partition.at(round))

    def stages(self, n: int, scheme: Scheme = IID()) -> tuple["Federation", ...]:  # noqa: B008 - frozen
        """Every client's rows in n stages, as in `Partition.stages`."""
        states = staged(self._binding.state, check_whole("n", n), scheme, self._binding.data)
        return tuple(self._with(Partition(state)) for state in states)

    def __getitem__(self, client: int) -> tuple[Any, Any]:
        rows = self._partition[client]
        return self._binding.x(rows), self._binding.y(rows)

    def __iter__(self) -> Iterator[int]:
        return iter(self._partition)

    def __len__(self) -> int:
        return len(self._partition)

    def __contains__(self, client: object) -> bool:
        return client in self._partition

    def __eq__(self, other: object) -> bool:
        return self is other

    def arrays(self) -> tuple[Any, Any, Array]:
        """(x, y, client) for every row that a client has, in the original order."""
        rows = np.flatnonzero(self._partition.owner >= 0)
        return self._binding.x(rows), self._binding.y(rows), self._partition.owner[rows].astype(np.int64)

    def __repr__(self) -> str:
        return repr(self._partition).replace("<Partition", "<Federation", 1)

    def _repr_html_(self) -> str:
        return self._partition._repr_html_().replace("Partition", "Federation", 1)


def state_of(split: Partition | Federation) -> State:
    """What lies behind a view. A public function asks once, and passes the state on."""
    if not isinstance(split, Partition | Federation):
        raise FedSkewError(
            f"This needs a Partition or a Federation, not a {type(split).__name__}. For a split made "
            "elsewhere, use fs.Partition.from_indices(mapping, labels)."
        )
    return (split.partition if isinstance(split, Federation) else split)._state


def binding_of(fed: Federation) -> Binding:
    """What lies behind a federation."""
    return fed._binding
