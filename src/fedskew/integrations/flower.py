"""A Flower Datasets partitioner with all five kinds."""

import inspect
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from fedskew.core.errors import FedSkewError, missing_extra
from fedskew.core.files import PathLike
from fedskew.partitions.binding import bind_data
from fedskew.partitions.partition import Partition, load
from fedskew.partitions.pipeline import partition
from fedskew.partitions.recipe import Recipe
from fedskew.schemes.base import Scheme
from fedskew.schemes.iid import IID

try:
    from flwr_datasets.partitioner import Partitioner as FlowerPartitioner
except ImportError as error:
    raise missing_extra("flower", "flwr-datasets") from error

from fedskew.integrations.huggingface import client_datasets

__all__ = ["Partitioner"]


class Partitioner(FlowerPartitioner):  # type: ignore[misc]
    """Takes the arguments of `fedskew.partition`, and splits the dataset that Flower assigns to it.

    Nothing is computed before the first client is loaded, and every process gets the same answer. Rows
    come shuffled. With a `test` share, `load_partition` gives a client's training rows, and
    `load_test_partition` the others.

    Name columns wherever `partition` would also take values: `FederatedDataset` shuffles its rows
    before it partitions them.
    """

    def __init__(self, scheme: Scheme | Recipe = IID(), **options: Any) -> None:  # noqa: B008 - frozen
        super().__init__()
        inspect.signature(partition).bind(None, scheme, **options)
        self._scheme, self._options = scheme, options
        self._saved: Partition | None = None

    @classmethod
    def from_saved(cls, split: Partition | PathLike, *, label: str | None = None) -> "Partitioner":
        """Serve a split that exists already. The dataset's labels must match its fingerprint."""
        partitioner = cls(label=label)
        partitioner._saved = split if isinstance(split, Partition) else load(split)
        return partitioner

    @cached_property
    def partition(self) -> Partition:
        """The split of the assigned dataset, to measure, plot or save."""
        if self._saved is None:
            return partition(self.dataset, self._scheme, **self._options)
        state, advice = (
            self._saved._state,
            "FederatedDataset shuffles before it partitions: pass it shuffle=False.",
        )
        if state.target.fingerprint is None and self.dataset._indices is not None:
            raise FedSkewError(f"This split has no labels to check the order of the rows against. {advice}")
        try:
            bind_data(state, self.dataset, self._options["label"])
        except FedSkewError as mismatch:
            raise FedSkewError(f"{mismatch} {advice}") from None
        return self._saved

    def _clients(self, part: Partition) -> Mapping[int, Any]:
        return client_datasets(self.dataset, part, label=self._options.get("label"), shuffle=True)

    @cached_property
    def _train(self) -> Mapping[int, Any]:
        return self._clients(self.partition.train)

    @cached_property
    def _test(self) -> Mapping[int, Any]:
        if self.partition._state.held is None:
            raise FedSkewError(
                "This split has no test parts. Give the partitioner a share, such as test=0.2."
            )
        return self._clients(self.partition.test)

    def _known(self, partition_id: int) -> int:
        if partition_id not in self.partition:
            raise FedSkewError(
                f"There is no partition {partition_id!r}: they run from 0 to {self.num_partitions - 1}."
            )
        return partition_id

    def load_partition(self, partition_id: int) -> Any:
        """One client's `Dataset`, with its shifts applied."""
        return self._train[self._known(partition_id)]

    def load_test_partition(self, partition_id: int) -> Any:
        """The rows that `test` held out of that client."""
        return self._test[self._known(partition_id)]

    @property
    def num_partitions(self) -> int:
        """The number of clients."""
        return self._options.get("clients") or len(self.partition)
