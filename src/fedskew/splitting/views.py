"""The two public views of a split: `Partition` for its rows, and `Federation` for their values."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fedskew.core.arrays import Array, frozen
from fedskew.core.checks import check_flag, check_whole
from fedskew.core.errors import FedSkewError, warn
from fedskew.core.files import atomic
from fedskew.core.locations import PathLike, location
from fedskew.core.text import html_card, short
from fedskew.data.data import Data
from fedskew.splitting.binding import Binding
from fedskew.splitting.count_tables import CountTable, count_table
from fedskew.splitting.describe import describe
from fedskew.splitting.folds import check_folds, folded
from fedskew.splitting.imported import state_from_indices
from fedskew.splitting.like import like_state
from fedskew.splitting.matching import matched
from fedskew.splitting.recipe import Recipe
from fedskew.splitting.schemes.base import Scheme
from fedskew.splitting.schemes.mixes import IID
from fedskew.splitting.state import State
from fedskew.splitting.storage import write_split
from fedskew.splitting.subsets import check_stages, selected, staged
from fedskew.splitting.values import as_list

Clients: TypeAlias = Sequence[int | str] | Array | int | str


class Partition(Mapping[int, NDArray[np.int64]]):
    """A split of a data set: a read-only mapping from each client to its row numbers.

    The clients are numbered from 0, and `part[3]` is an array of client 3's rows in ascending order. A
    partition holds no features, so call `bind` to read the clients' data. All its arrays are read-only: copy
    one before you shuffle it.

    You get a partition from `partition`, `load` or `Partition.from_indices`.

    Examples
    --------
    >>> import fedskew as fs
    >>> part = fs.partition(["cat", "dog", "cat", "dog"], fs.LabelGroups(2), clients=2)
    >>> {client: rows.tolist() for client, rows in part.items()}
    {0: [0, 2], 1: [1, 3]}
    >>> part.class_names, part.counts.tolist()
    (('cat', 'dog'), [[2, 0], [0, 2]])
    """

    def __init__(self, state: State) -> None:
        self._state = state

    @classmethod
    def from_indices(
        cls, mapping: Mapping[Any, Any] | Sequence[Any], labels: Any, *, label: str | None = None
    ) -> "Partition":
        """Make a partition from a split that was made elsewhere.

        Parameters
        ----------
        mapping : dict or list
            Each client's row numbers. They may come in parts, as
            `{"train": rows, "val": rows, "test": rows}`. Rows that no client has are left out. Keys other
            than 0, 1, 2 and so on are kept as `names`.
        labels : array-like, table, dataset or None
            The labels of all rows, in any form that `partition` takes as data, or None if there are none.
        label : str, optional
            The name of the label column, if `labels` is a table.

        Returns
        -------
        Partition
            The same split, ready to be measured, plotted, bound or saved.

        Raises
        ------
        FedSkewError
            If two clients have the same row, or if a row number is out of range.

        Examples
        --------
        >>> import fedskew as fs
        >>> part = fs.Partition.from_indices({0: [2, 0], 1: [1]}, ["a", "b", "b"])
        >>> part.counts.tolist()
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
        """The number of each row's client, or -1 for a row that no client has."""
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
        """The distinct labels, sorted. For a numeric target, these are the numbers of its bins."""
        return frozen(self._state.target.values)

    @property
    def class_names(self) -> tuple[str, ...]:
        """The classes as text: a `ClassLabel`'s names, the ranges of bins, or the values themselves."""
        return self._state.target.class_names or tuple(map(str, self.classes))

    @property
    def counts(self) -> NDArray[np.int64]:
        """How many rows each client has of each class, as an array with a row for each client.

        The labels are counted before any shift, and unlabelled rows are not counted. If the array would have
        more than 100 million cells, this raises a `FedSkewError`: use `sparse_counts` then.
        """
        return self._state.counts

    @property
    def sparse_counts(self) -> Any:
        """The same as `counts`, but as a SciPy sparse array, which works for any number of cells."""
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
        """The arguments that made the split, or None if it was made elsewhere."""
        return self._state.recipe

    @property
    def truth(self) -> Mapping[str, Mapping[str, Array]]:
        """What the scheme and the shifts gave each client, as in `truth["rotate"]["angle"][client]`."""
        truth = self._state.truth_now.items()
        return {name: {key: frozen(a) for key, a in drawn.items()} for name, drawn in truth}

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences on what was done to meet the request, such as raising clients to `min_size`."""
        return tuple(note.text for note in self._state.notes)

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
        """The row numbers that were set aside for the server, in ascending order. No client has them."""
        return frozen(np.empty(0, np.int64) if self._state.public is None else self._state.public)

    @property
    def unseen(self) -> NDArray[np.int64]:
        """The numbers of the clients that are marked as kept out of training.

        They are still in the partition, so train on `part.select(part.seen)`.
        """
        return frozen(np.flatnonzero([] if self._state.unseen is None else self._state.unseen))

    @property
    def seen(self) -> NDArray[np.int64]:
        """The numbers of the clients that take part in training, which are all that are not `unseen`."""
        return frozen(np.delete(np.arange(len(self)), self.unseen))

    def select(self, clients: Clients) -> "Partition":
        """Keep only some of the clients.

        The chosen clients are numbered from 0 in the order that you give. They keep their rows, parts and
        shifts, and the partition's `names` say who they were.

        Parameters
        ----------
        clients : int, str or list
            The clients' numbers, or a mask with True or False for each client. Text is a client's name, or a
            group of `Nested`.

        Returns
        -------
        Partition
            A new partition with those clients.

        Raises
        ------
        FedSkewError
            If a client does not exist, or if none is chosen.

        Examples
        --------
        >>> import fedskew as fs
        >>> part = fs.partition([0, 1] * 10, clients=5, unseen=[1, 4])
        >>> part.select(part.seen).names.tolist()
        [0, 2, 3]
        """
        return Partition(selected(self._state, as_list(clients)))

    def at(self, round: int) -> "Partition":
        """Get the partition as it is in one round of training.

        The rows stay the same. Only a `Drift` makes their values differ from round to round.

        Parameters
        ----------
        round : int
            The round of training, counted from 0.

        Returns
        -------
        Partition
            A partition whose rows are read as they are in that round.

        Raises
        ------
        FedSkewError
            If `round` is negative or not a whole number.

        Examples
        --------
        >>> import fedskew as fs
        >>> drift = fs.Drift(fs.LabelNoise([0.2]), start=10, end=20)
        >>> part = fs.partition([0, 1] * 10, clients=2, shifts=[drift])
        >>> part.at(15).truth["drift"]["share"].tolist()
        [0.5, 0.5]
        """
        return Partition(self._state.at(check_whole("round", round, 0)))

    def stages(self, n: int, scheme: Scheme = IID(), *, data: Any = None) -> tuple["Partition", ...]:  # noqa: B008 - frozen
        """Cut every client's rows into stages, for training in which the data arrives over time.

        Parameters
        ----------
        n : int
            The number of stages.
        scheme : Scheme
            How each client's rows are spread over the stages, as if the stages were clients. `LabelGroups`
            brings new classes in each stage, `Dirichlet` a changing mix of labels, and `Sorted` windows of
            time. If the split has a `subject`, each stays in one stage, unless the scheme goes by a column.
        data : table, optional
            The table that was split. It is needed if the scheme names a column.

        Returns
        -------
        tuple of Partition
            One partition for each stage, with the same clients and shifts. A test row stays a test row.

        Raises
        ------
        FedSkewError
            If `n` is not from 1 to 10,000, if the scheme cannot make that many stages, or if it names a
            column and `data` is not given.

        Warns
        -----
        FedSkewWarning
            If a client has a stage without rows, or without one of its parts.

        Examples
        --------
        Client 0 meets the classes 0 and 1 first, and then the classes 2 and 3:

        >>> import numpy as np
        >>> import fedskew as fs
        >>> part = fs.partition(np.arange(80) % 4, fs.IID(stratified=True), clients=2)
        >>> [stage.counts[0].tolist() for stage in part.stages(2, fs.LabelGroups(2))]
        [[10, 10, 0, 0], [0, 0, 10, 10]]
        """
        opened = None if data is None else matched(self._state, data)
        return tuple(map(Partition, staged(self._state, check_stages("n", n), scheme, opened)))

    def folds(self, k: int) -> tuple["Partition", ...]:
        """Cut every client's rows into folds, for cross-validation.

        Each row of a client is a test row in exactly one fold. The folds are stratified by label, and keep
        each `subject` whole. They replace any test part: to keep that out, call `part.train.folds(k)`. A
        client keeps as many validation rows as it had, drawn anew in each fold.

        Parameters
        ----------
        k : int
            The number of folds.

        Returns
        -------
        tuple of Partition
            One for each fold, with the same clients, rows and shifts. Its `test` has that fold's rows.

        Raises
        ------
        FedSkewError
            If `k` is not from 2 to 10,000.

        Warns
        -----
        FedSkewWarning
            If a client has fewer rows or subjects than folds, or if the split has an `order`.

        Examples
        --------
        >>> import fedskew as fs
        >>> part = fs.partition([0, 1] * 30, clients=2)
        >>> [fold.test.sizes.tolist() for fold in part.folds(3)]
        [[10, 10], [10, 10], [10, 10]]
        """
        return tuple(map(Partition, folded(self._state, check_folds("k", k))))

    def like(self, other_labels: Any, *, exact: bool = False, sparse: bool = False) -> "Partition":
        """Spread a separate test set over the same clients, with the same shifts.

        Each class goes to the clients in proportion to what they already have of it. If the split was made
        with `Natural("site")`, `Nested("site", ...)` or `over="site"`, pass a table with that column, and
        each site's rows go to that site's clients.

        Parameters
        ----------
        other_labels : array-like, table or dataset
            The labels of the other rows, in any form that `partition` takes as data.
        exact : bool
            Whether to leave rows out so that each client's mix of labels matches, even if the two data sets
            have different overall mixes.
        sparse : bool
            Whether to work without a full table of clients and classes, which is much faster with very many
            clients. The mixes are the same, but other rows are chosen. This always happens if the table would
            have more than 100 million cells.

        Returns
        -------
        Partition
            A partition of the other rows.

        Raises
        ------
        FedSkewError
            If the other rows have a label or an id that no client has. With `exact`, also if they lack a
            label that the clients have. But `exact` leaves out the rows of a label that was in the data and
            that no client got.

        Warns
        -----
        FedSkewWarning
            If the overall mixes of labels differ so much that the clients' mixes cannot match, or if ids or
            subjects keep `exact` from holding.

        Examples
        --------
        >>> import fedskew as fs
        >>> part = fs.partition([0, 1] * 40, fs.Weights([[3, 1], [1, 3]]))
        >>> part.counts.tolist()
        [[30, 10], [10, 30]]
        >>> part.like([0, 1] * 4).counts.tolist()
        [[3, 1], [1, 3]]
        """
        check_flag("exact", exact)
        check_flag("sparse", sparse)
        return Partition(like_state(self._state, other_labels, exact, sparse))

    def bind(self, x: Any, y: Any = None) -> "Federation":
        """Join the partition with its data, so that you can read each client's features and labels.

        The features are not copied.

        Parameters
        ----------
        x : array-like, table, dataset or Source
            The features of all rows, or the whole table or dataset that was split.
        y : array-like or str, optional
            The labels of all rows, or the name of their column. Leave it out if `x` is the table or dataset
            that was split, or if there are no labels.

        Returns
        -------
        Federation
            A mapping from each client to its `(x, y)`, with the shifts applied.

        Raises
        ------
        FedSkewError
            If the number of rows or the labels are not those that were split, or if there are no features.

        Examples
        --------
        >>> import numpy as np
        >>> import fedskew as fs
        >>> x, y = np.arange(12.0).reshape(6, 2), np.array([0, 0, 0, 1, 1, 1])
        >>> fed = fs.partition(y, fs.LabelGroups(2), clients=2).bind(x, y)
        >>> fed[1][1].tolist()
        [1, 1, 1]
        """
        return Federation(self, matched(self._state, x, y))

    def describe(self) -> str:
        """Describe the split in words, for the methods section of a paper.

        Returns
        -------
        str
            One paragraph that spells out the defaults too, followed by the references that it cites.

        Raises
        ------
        FedSkewError
            If this is a part, a selection or a stage of a split, or was made by `like`. Describe the whole.

        Examples
        --------
        >>> import fedskew as fs
        >>> part = fs.partition([0, 1] * 50, fs.Shards(2), clients=5)
        >>> "(McMahan et al., 2017)" in part.describe()
        True
        """
        return describe(self._state)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the partition to a file that `load` can read.

        Parameters
        ----------
        path : str, path or URL
            The file to write. If its name ends in .json, it holds only `{client: rows}`. Otherwise it holds
            the whole partition in NumPy's .npz format.
        overwrite : bool
            Whether to replace a file that already exists.

        Raises
        ------
        FedSkewError
            If `path` is a folder, or if the file exists and `overwrite` is False. Also if a .json file would
            lose the split's shifts or parts.

        Warns
        -----
        FedSkewWarning
            If a .json file loses which rows are public or which clients are unseen.

        Examples
        --------
        >>> import tempfile
        >>> import fedskew as fs
        >>> part = fs.partition([0, 1] * 10, clients=2, test=0.2)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     part.save(f"{folder}/split.npz")
        ...     fs.load(f"{folder}/split.npz").test.sizes.tolist()
        [2, 2]
        """
        plain = location(path).suffix.lower() == ".json"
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
        if cut:
            notes.append(f"At most {shown} clients and classes are shown; `counts` has all.")
        head = ["client", "rows", *map(short, self.class_names[:shown])]
        return html_card(f"Partition of {self._state.headline()}", head, rows, notes)


class Federation(Mapping[int, tuple[Any, Any]]):
    """The clients with their data: a mapping from each client to its `(x, y)`, with the shifts applied.

    You get one from `Partition.bind`. Reading a client touches only its rows and gives new arrays, so your
    data is never changed. `x` is a NumPy array, a sparse matrix, or the kind of table that you passed. `y` is
    a NumPy array, or None if there are no labels.

    Examples
    --------
    >>> import numpy as np
    >>> import fedskew as fs
    >>> x, y = np.arange(8.0).reshape(4, 2), np.array([0, 1, 0, 1])
    >>> fed = fs.partition(y, fs.LabelGroups(2), clients=2).bind(x, y)
    >>> for client, (features, labels) in fed.items():
    ...     print(client, features.shape, labels)
    0 (2, 2) [0 0]
    1 (2, 2) [1 1]
    """

    def __init__(self, partition: Partition, data: Data) -> None:
        if list(data.table.names) == [data.known.label] and not data.table.named:
            raise FedSkewError("bind needs the features too: part.bind(x, y), or a table or a dataset.")
        self._partition, self._binding = partition, Binding(state_of(partition), data)

    @property
    def partition(self) -> Partition:
        """The partition behind the federation, which says which rows each client has."""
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
        """The pair `(x, y)` of the rows that were set aside for the server, without any shift."""
        unshifted = Binding(replace(self._binding.state, recipe=None), self._binding.data)
        return unshifted.x(self._partition.public), unshifted.y(self._partition.public)

    def select(self, clients: Clients) -> "Federation":
        """Keep only some of the clients.

        The chosen clients are numbered from 0 in the order that you give. They keep their rows, parts and
        shifts, and the partition's `names` say who they were.

        Parameters
        ----------
        clients : int, str or list
            The clients' numbers, or a mask with True or False for each client. Text is a client's name, or a
            group of `Nested`.

        Returns
        -------
        Federation
            A new federation with those clients.

        Raises
        ------
        FedSkewError
            If a client does not exist, or if none is chosen.

        Examples
        --------
        >>> import numpy as np
        >>> import fedskew as fs
        >>> x, y = np.arange(8.0).reshape(4, 2), np.array([0, 1, 0, 1])
        >>> fed = fs.partition(y, clients=4).bind(x, y)
        >>> fed.select([3, 1]).partition.names.tolist()
        [3, 1]
        """
        return self._with(self._partition.select(clients))

    def at(self, round: int) -> "Federation":
        """Get the federation as it is in one round of training, with any `Drift` that has set in by then.

        Parameters
        ----------
        round : int
            The round of training, counted from 0.

        Returns
        -------
        Federation
            The same clients and rows, with the values that they have in that round.

        Raises
        ------
        FedSkewError
            If `round` is negative or not a whole number.

        Examples
        --------
        >>> import numpy as np
        >>> import fedskew as fs
        >>> x, y = np.arange(8.0).reshape(4, 2), np.array([0, 1, 0, 1])
        >>> drift = fs.Drift(fs.SwapLabels([(0, 1)], share=1), start=10)
        >>> fed = fs.partition(y, clients=1, shifts=[drift]).bind(x, y)
        >>> fed.at(9)[0][1].tolist(), fed.at(10)[0][1].tolist()
        ([0, 1, 0, 1], [1, 0, 1, 0])
        """
        return self._with(self._partition.at(round))

    def stages(self, n: int, scheme: Scheme = IID()) -> tuple["Federation", ...]:  # noqa: B008 - frozen
        """Cut every client's rows into stages, for training in which the data arrives over time.

        Parameters
        ----------
        n : int
            The number of stages.
        scheme : Scheme
            How each client's rows are spread over the stages, as if the stages were clients. `LabelGroups`
            brings new classes in each stage, `Dirichlet` a changing mix of labels, and `Sorted` windows of
            time. If the split has a `subject`, each stays in one stage, unless the scheme goes by a column.

        Returns
        -------
        tuple of Federation
            One federation for each stage, with the same clients and shifts. A test row stays a test row.

        Raises
        ------
        FedSkewError
            If `n` is not from 1 to 10,000, or if the scheme cannot make that many stages.

        Warns
        -----
        FedSkewWarning
            If a client has a stage without rows, or without one of its parts.

        Examples
        --------
        >>> import numpy as np
        >>> import fedskew as fs
        >>> x, y = np.arange(8.0).reshape(4, 2), np.array([0, 1, 0, 1])
        >>> fed = fs.partition(y, clients=1).bind(x, y)
        >>> [stage[0][1].tolist() for stage in fed.stages(2, fs.LabelGroups(2))]
        [[0, 0], [1, 1]]
        """
        states = staged(self._binding.state, check_stages("n", n), scheme, self._binding.data)
        return tuple(self._with(Partition(state)) for state in states)

    def folds(self, k: int) -> tuple["Federation", ...]:
        """Cut every client's rows into folds, for cross-validation.

        Each row of a client is a test row in exactly one fold. The folds are stratified by label, and keep
        each `subject` whole. They replace any test part: to keep that out, call `fed.train.folds(k)`. A
        client keeps as many validation rows as it had, drawn anew in each fold.

        Parameters
        ----------
        k : int
            The number of folds.

        Returns
        -------
        tuple of Federation
            One for each fold, with the same clients, rows and shifts. Its `test` has that fold's rows.

        Raises
        ------
        FedSkewError
            If `k` is not from 2 to 10,000.

        Warns
        -----
        FedSkewWarning
            If a client has fewer rows or subjects than folds, or if the split has an `order`.

        Examples
        --------
        >>> import numpy as np
        >>> import fedskew as fs
        >>> x, y = np.zeros((20, 3)), np.arange(20) % 2
        >>> [fold.train[0][0].shape for fold in fs.partition(y, clients=1).bind(x, y).folds(2)]
        [(10, 3), (10, 3)]
        """
        return tuple(map(self._with, self._partition.folds(k)))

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
        """Read the rows of all clients at once, in their original order and with the shifts applied.

        Returns
        -------
        x : array, sparse matrix or table
            The features of every row that a client has.
        y : numpy.ndarray or None
            Their labels, or None if there are none.
        client : numpy.ndarray
            The number of each row's client.

        Examples
        --------
        >>> import numpy as np
        >>> import fedskew as fs
        >>> x, y = np.arange(8.0).reshape(4, 2), np.array([0, 1, 0, 1])
        >>> x_all, y_all, client = fs.partition(y, fs.LabelGroups(2), clients=2).bind(x, y).arrays()
        >>> x_all.shape, client.tolist()
        ((4, 2), [0, 1, 0, 1])
        """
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
    return (split.partition if isinstance(split, Federation) else split)._state  # noqa: SLF001 - the one way in


def binding_of(fed: Federation) -> Binding:
    """What lies behind a federation."""
    return fed._binding  # noqa: SLF001 - the one way in


@count_table.register
def _counts_of(split: Partition | Federation) -> CountTable:
    state = state_of(split)
    part = Partition(state)
    # The names of bins are the values of real rows.
    names = None if state.target.kind == "numbers" else part.class_names
    return CountTable(part.sparse_counts, state.names, names, state.sizes)
