"""A Flower Datasets partitioner with all five kinds."""

import inspect
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, TypedDict, Unpack

from numpy.typing import ArrayLike

from fedskew.core.errors import FedSkewError, missing_extra
from fedskew.core.files import PathLike
from fedskew.entry.partition import load, partition
from fedskew.federation.views import Partition, state_of
from fedskew.partitions.matching import SHUFFLED, matched
from fedskew.partitions.recipe import Recipe
from fedskew.schemes.base import Scheme
from fedskew.schemes.iid import IID
from fedskew.schemes.long_tail import LongTail
from fedskew.schemes.sizes import Sizes
from fedskew.schemes.strata import StrataLike
from fedskew.schemes.subclasses import Subclasses
from fedskew.shifts.base import Shift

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


class Partitioner(FlowerPartitioner):  # type: ignore[misc]
    """Takes the arguments of `fedskew.partition`, and splits the dataset that Flower assigns to it.

    Nothing is computed before the first client is loaded, and every process gets the same answer. Rows
    come shuffled. `load_partition` gives a client's training rows, and `load_val_partition` and
    `load_test_partition` its other parts. Each takes the `round` of a `Drift`.

    Name columns wherever `partition` would also take values: `FederatedDataset` shuffles its rows
    before it partitions them.
    """

    def __init__(self, scheme: Scheme | Recipe = IID(), **options: Unpack[_Options]) -> None:  # noqa: B008 - frozen
        super().__init__()
        inspect.signature(partition).bind(None, scheme, **options)
        self._scheme, self._options = scheme, options
        self._saved: Partition | None = None
        self._opened: dict[str, tuple[int | None, Mapping[int, Any]]] = {}

    @classmethod
    def from_saved(cls, split: Partition | PathLike, *, label: str | None = None) -> "Partitioner":
        """Serve a split that exists already. The dataset's labels must match its fingerprint."""
        partitioner = cls(label=label)
        partitioner._saved = split if isinstance(split, Partition) else load(split)
        return partitioner

    @cached_property
    def partition(self) -> Partition:
        """The split of the assigned dataset, to measure, plot or save."""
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
            if state.order
            else "FederatedDataset shuffles before it partitions: pass it shuffle=False."
        )
        if state.target.fingerprint is None and not state.fingerprints and table.order != state.order:
            raise FedSkewError(f"This split has no labels to check the order of the rows against. {advice}")
        try:
            matched(state, table, self._options.get("label"))
        except FedSkewError as mismatch:
            if state.order:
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
        """One client's training rows as a `Dataset`, with its shifts applied."""
        return self._load("train", partition_id, round)

    def load_val_partition(self, partition_id: int, *, round: int | None = None) -> Any:
        """The rows that `val` held out of that client."""
        return self._load("val", partition_id, round)

    def load_test_partition(self, partition_id: int, *, round: int | None = None) -> Any:
        """The rows that `test` held out of that client."""
        return self._load("test", partition_id, round)

    def load_public(self) -> Any:
        """The rows that `public` set aside for the server."""
        return self.dataset.select(self.partition.public)

    @property
    def num_partitions(self) -> int:
        """The number of clients."""
        return self._options.get("clients") or len(self.partition)
