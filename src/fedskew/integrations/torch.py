"""Clients as PyTorch datasets."""

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from fedskew.core.errors import FedSkewError, missing_extra
from fedskew.core.types import Array
from fedskew.inputs.arrays import as_column, is_a
from fedskew.inputs.datasets import is_dataset, split_item
from fedskew.inputs.tables import as_table
from fedskew.partitions.binding import bind_data
from fedskew.partitions.partition import Partition
from fedskew.partitions.reader import Reader
from fedskew.shifts.shifter import Shifter

try:
    import torch
    from torch.utils.data import Dataset
except ImportError as error:
    raise missing_extra("torch", "torch") from error

__all__ = ["ClientDataset", "client_datasets"]


class ClientDataset(Dataset[Any]):
    """One client's items, with its shifts applied. `indices` are their rows in the whole dataset.

    An item keeps its form: a tensor stays a tensor, and a PIL image a PIL image.
    """

    def __init__(
        self, whole: Any, client: int, indices: Array, shifter: Shifter, before: Array, after: Any
    ) -> None:
        self._whole, self._shifter, self._before = whole, shifter, before
        self.client, self.indices, self._after = client, indices, after

    @property
    def targets(self) -> Any:
        """The labels after the shifts, or None for unlabelled data."""
        return self._after

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Any:
        place = range(len(self))[operator.index(index)]
        item = self._whole[int(self.indices[place])]
        if not self._shifter.shifts:
            return item
        if self._after is None:
            return (
                (self._shift(item[0], place), *item[1:])
                if isinstance(item, tuple | list)
                else self._shift(item, place)
            )
        x, y = split_item(item)
        if self._shifter.changes_y:
            label = self._after[place]
            y = (
                torch.tensor(label, dtype=y.dtype).reshape(y.shape)
                if isinstance(y, torch.Tensor)
                else _like(y, label)
            )
        return (self._shift(x, place), y, *item[2:])

    def _shift(self, x: Any, place: int) -> Any:
        if not self._shifter.changes_x:
            return x
        one = slice(place, place + 1)
        values = np.array(as_column(x, "features") if isinstance(x, torch.Tensor) else x)
        shifted = self._shifter.features(self.client, self.indices[one], values[None], self._before[one])[
            0
        ].copy()
        if isinstance(x, torch.Tensor):
            return torch.as_tensor(shifted).to(x.device, x.dtype)
        if is_a(x, "PIL.Image", "Image"):
            from PIL import Image

            return Image.fromarray(shifted)
        return shifted


def _like(old: Any, label: Any) -> Any:
    return label.item() if isinstance(label, np.generic) and not isinstance(old, np.generic) else label


class _Pairs:
    """Arrays as a dataset."""

    def __init__(self, x: Any, y: Any) -> None:
        self._x, self.targets = x, y

    def __len__(self) -> int:
        return len(self._x)

    def __getitem__(self, row: int) -> Any:
        return torch.tensor(np.asarray(self._x[row])), self.targets[row]


def client_datasets(dataset: Any, part: Partition) -> Mapping[int, ClientDataset]:
    """A map-style dataset for each client, with the same values as `part.bind(dataset)`.

    Items are read and shifted one at a time, after the dataset's own transform. The datasets can be
    pickled whenever `dataset` can, so they work with spawned DataLoader workers.

    Parameters
    ----------
    dataset
        The dataset of (x, y) items that was split, or a pair of arrays (x, y).
    part : Partition
        The split, or its `train` or `test` part.
    """
    if isinstance(dataset, tuple) and len(dataset) == 2:
        data = bind_data(part._state, *dataset)
        dataset = _Pairs(dataset[0], np.asarray(data.labels))
    elif as_table(dataset) is not None or not is_dataset(dataset):
        raise FedSkewError(
            "client_datasets takes a PyTorch-style dataset, or a pair of arrays (x, y). For a Hugging Face "
            "dataset, use fedskew.integrations.huggingface."
        )
    else:
        data = bind_data(part._state, dataset, None)
    reader = Reader(part._state, data)
    return {
        k: ClientDataset(dataset, k, rows, reader.shifter, reader.plain_y(rows), reader.y(k, rows))
        for k, rows in part.items()
    }
