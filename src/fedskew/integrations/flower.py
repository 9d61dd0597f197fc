"""A Flower Datasets partitioner with all five kinds."""

import inspect
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, TypedDict, Unpack

from numpy.typing import ArrayLike

from fedskew.core.errors import FedSkewError, missing_extra
from fedskew.core.locations import PathLike
from fedskew.splitting.matching import SHUFFLED, matched
from fedskew.splitting.partition import load, partition
from fedskew.splitting.recipe import Recipe
from fedskew.splitting.schemes.base import Scheme
from fedskew.splitting.schemes.mixes import IID
from fedskew.splitting.schemes.sizes import LongTail, Sizes
from fedskew.splitting.schemes.strata import StrataLike, Subclasses
from fedskew.splitting.shifts.base import Shift
from fedskew.splitting.views import Partition, state_of

try:
    from flwr_datasets.partitioner import Partitioner as FlowerPartitioner
except ImportError as error:
    raise missing_extra("flower", "flwr-datasets") from error

from fedskew.data.adapters.huggingface import HubTable
from fedskew.integrations.huggingface import client_datasets

__all__ = ["Partitioner"]


class _Options(TypedDict, total=False):
    """The keyword arguments of `partition`."""

    clients: int | None
    label: str | None
    x: Any
    sizes: Sizes | None
    min_size: int
    iid_share: float
    over: StrataLike | None
    within: Subclasses | None
    shifts: Sequence[Shift]
    test: float
    seed: int
    val: float
    min_train: int
    order: str | ArrayLike | None
    parts: str | ArrayLike | None
    subject: str | ArrayLike | None
    keep: LongTail | str | ArrayLike | None
    public: float
    unseen: float | Sequence[int | str]
    legacy: bool


class Partitioner(FlowerPartitioner):  # type: ignore[misc]
    """A partitioner for Flower Datasets that splits with `fedskew.partition`.

    Pass it to Flower as `FederatedDataset(dataset=..., partitioners={"train": partitioner})`. Nothing is
    computed until the first client is loaded, and every process gets the same split. A client's rows come in
    a shuffled order.

    `FederatedDataset` shuffles its rows before it partitions them. So give the names of columns, as in
    `Natural("site")`, and not arrays with a value for each row.

    Parameters
    ----------
    scheme : Scheme or Recipe
        How the labels are spread over the clients, or a whole recipe.
    **options
        The keyword arguments of `fedskew.partition`, such as `clients`, `label`, `shifts` and `test`. Their
        values are checked when the split is first needed.

    Raises
    ------
    TypeError
        If an option is not an argument of `fedskew.partition`.

    Examples
    --------
    `FederatedDataset` assigns the dataset for you. Here it is done by hand:

    >>> import fedskew as fs
    >>> from datasets import Dataset
    >>> from fedskew.integrations.flower import Partitioner
    >>> dataset = Dataset.from_dict({"size": [0.5, 1.5] * 20, "label": [0, 1] * 20})
    >>> partitioner = Partitioner(fs.Shards(1), clients=4, label="label", test=0.2)
    >>> partitioner.dataset = dataset
    >>> len(partitioner.load_partition(0)), len(partitioner.load_test_partition(0))
    (8, 2)
    """

    def __init__(self, scheme: Scheme | Recipe = IID(), **options: Unpack[_Options]) -> None:  # noqa: B008 - frozen
        super().__init__()
        inspect.signature(partition).bind(None, scheme, **options)
        self._scheme, self._options = scheme, options
        self._saved: Partition | None = None
        self._opened: dict[str, tuple[int | None, Mapping[int, Any]]] = {}

    @classmethod
    def from_saved(cls, split: Partition | PathLike, *, label: str | None = None) -> "Partitioner":
        """Make a partitioner that serves a split that you already have.

        The dataset must have the rows in the order in which they were split, which is checked when the first
        client is loaded. If the split was made from the data in its own order, give `FederatedDataset` the
        argument `shuffle=False`.

        Parameters
        ----------
        split : Partition, str or path
            The split, or the file that it was saved to.
        label : str, optional
            The name of the dataset's label column, if the split was made from the labels alone.

        Returns
        -------
        Partitioner
            A partitioner with the split's clients, parts and shifts.

        Raises
        ------
        FedSkewError
            If the file is missing or damaged.

        Examples
        --------
        >>> import fedskew as fs
        >>> from datasets import Dataset
        >>> from fedskew.integrations.flower import Partitioner
        >>> dataset = Dataset.from_dict({"size": [0.5, 1.5] * 20, "label": [0, 1] * 20})
        >>> partitioner = Partitioner.from_saved(fs.partition(dataset, clients=4, label="label"))
        >>> partitioner.dataset = dataset
        >>> partitioner.num_partitions
        4
        """
        partitioner = cls(label=label)
        partitioner._saved = split if isinstance(split, Partition) else load(split)
        return partitioner

    @cached_property
    def partition(self) -> Partition:
        """The split of the dataset, which you can measure, plot or save.

        It raises a `FedSkewError` until Flower has assigned the dataset, which `FederatedDataset` does at its
        first `load_partition` or `load_split`.
        """
        if not self.is_dataset_assigned():
            raise FedSkewError(
                "This partitioner has no dataset yet. FederatedDataset assigns it on first use, so call "
                "fds.load_partition(0) or fds.load_split(name) first."
            )
        if self._saved is None:
            return partition(self.dataset, self._scheme, **self._options)
        state, table = state_of(self._saved), HubTable(self.dataset)
        advice = (
            SHUFFLED
            if state.shuffle_mark
            else "FederatedDataset shuffles before it partitions: pass it shuffle=False."
        )
        if state.target.fingerprint is None and not state.fingerprints and table.order != state.shuffle_mark:
            raise FedSkewError(f"This split has no labels to check the order of the rows against. {advice}")
        try:
            matched(state, table, self._options.get("label"))
        except FedSkewError as mismatch:
            if state.shuffle_mark:
                raise
            raise FedSkewError(f"{mismatch} {advice}") from None
        return self._saved

    def _load(self, part: str, partition_id: int, number: int | None) -> Any:
        if partition_id not in self.partition:
            raise FedSkewError(
                f"There is no partition {partition_id!r}: they run from 0 to {self.num_partitions - 1}."
            )
        if part not in state_of(self.partition).parts:
            raise FedSkewError(
                f"This split has no {part} parts. Give the partitioner a share, such as {part}=0.2."
            )
        if part not in self._opened or self._opened[part][0] != number:
            some, label = getattr(self.partition, part), self._options.get("label")
            self._opened[part] = (
                number,
                client_datasets(self.dataset, some, label=label, shuffle=True, round=number),
            )
        return self._opened[part][1][partition_id]

    def load_partition(self, partition_id: int, *, round: int | None = None) -> Any:
        """Load one client's training rows, which are all its rows if none were held out.

        Parameters
        ----------
        partition_id : int
            The client's number, counted from 0.
        round : int, optional
            The round of training to read the rows in, which matters only with a `Drift`. By default it is
            round 0.

        Returns
        -------
        datasets.Dataset
            The rows in a shuffled order, with the client's shifts applied.

        Raises
        ------
        FedSkewError
            If there is no such client, if no dataset is assigned yet, or if the dataset cannot be split as
            asked.

        Examples
        --------
        >>> import fedskew as fs
        >>> from datasets import Dataset
        >>> from fedskew.integrations.flower import Partitioner
        >>> dataset = Dataset.from_dict({"size": [0.5, 1.5] * 20, "label": [0, 1] * 20})
        >>> partitioner = Partitioner(fs.LabelGroups(2), clients=2, label="label")
        >>> partitioner.dataset = dataset
        >>> partitioner.load_partition(1)[0]
        {'size': 1.5, 'label': 1}
        """
        return self._load("train", partition_id, round)

    def load_val_partition(self, partition_id: int, *, round: int | None = None) -> Any:
        """Load one client's validation rows.

        Parameters
        ----------
        partition_id : int
            The client's number, counted from 0.
        round : int, optional
            The round of training to read the rows in, which matters only with a `Drift`. By default it is
            round 0.

        Returns
        -------
        datasets.Dataset
            The rows in a shuffled order, with the client's shifts applied.

        Raises
        ------
        FedSkewError
            If there is no such client, if no dataset is assigned yet, or if the split has no validation rows.
        """
        return self._load("val", partition_id, round)

    def load_test_partition(self, partition_id: int, *, round: int | None = None) -> Any:
        """Load one client's test rows.

        Parameters
        ----------
        partition_id : int
            The client's number, counted from 0.
        round : int, optional
            The round of training to read the rows in, which matters only with a `Drift`. By default it is
            round 0.

        Returns
        -------
        datasets.Dataset
            The rows in a shuffled order, with the client's shifts applied.

        Raises
        ------
        FedSkewError
            If there is no such client, if no dataset is assigned yet, or if the split has no test rows.
        """
        return self._load("test", partition_id, round)

    def load_public(self) -> Any:
        """Load the rows that the option `public` set aside for the server.

        Returns
        -------
        datasets.Dataset
            The rows, without any shift. It is empty if none were set aside.

        Raises
        ------
        FedSkewError
            If no dataset is assigned yet.
        """
        rows = self.partition.public
        return self.dataset.select(rows)

    @property
    def num_partitions(self) -> int:
        """The number of clients."""
        return self._options.get("clients") or len(self.partition)
