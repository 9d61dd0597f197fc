"""Labels out of PyTorch-style datasets, without touching the features where that can be done."""

from typing import Any

import numpy as np

from fedskew.core.errors import FedSkewError, warn
from fedskew.inputs.arrays import as_column, as_numpy, is_a

_LABEL_ATTRIBUTES = ("targets", "labels", "train_labels", "test_labels", "_labels")


def is_dataset(data: Any) -> bool:
    """Whether `data` gives (features, label) items, as opposed to being labels."""
    if isinstance(data, list) and data and isinstance(data[0], tuple) and len(data[0]) == 2:
        return not np.isscalar(data[0][0])
    if hasattr(data, "__array__") or isinstance(data, list | tuple | range | str | bytes | set):
        return False
    if is_a(data, "datasets", "Column") or hasattr(data, "typecode"):
        return False
    return hasattr(data, "__getitem__") or any(hasattr(data, name) for name in _LABEL_ATTRIBUTES)


def dataset_labels(dataset: Any) -> Any:
    """The label of every item, in the order of the object that was passed in."""
    if hasattr(dataset, "dataset") and hasattr(dataset, "indices"):
        return dataset_labels(dataset.dataset).take(np.asarray(dataset.indices, np.int64), axis=0)
    if isinstance(getattr(dataset, "datasets", None), list | tuple):
        return np.concatenate([dataset_labels(part) for part in dataset.datasets])
    if not hasattr(dataset, "__len__") and is_a(dataset, "torch.utils.data", "IterableDataset"):
        raise FedSkewError("An iterable dataset has no row numbers. Pass a map-style dataset, or its labels.")
    labels = _stored_labels(dataset)
    if labels is None:
        labels = [split_item(dataset[row])[1] for row in range(len(dataset))]
    column = as_column(labels, "labels")
    if hasattr(dataset, "__len__") and len(column) != len(dataset):
        raise FedSkewError(
            f"The dataset has {len(dataset):,} items but stores {len(column):,} labels. Pass the labels "
            "of its items instead."
        )
    return as_numpy(column)


def _stored_labels(dataset: Any) -> Any:
    if hasattr(dataset, "tensors"):
        if len(dataset.tensors) < 2:
            raise FedSkewError("This TensorDataset holds one tensor, so it has no labels.")
        return dataset.tensors[1]
    for name in _LABEL_ATTRIBUTES:
        labels = getattr(dataset, name, None)
        if labels is not None and not callable(labels):
            if getattr(dataset, "target_transform", None) is not None:
                warn(
                    f"The split uses the dataset's stored `{name}`, before its target_transform. "
                    "To split by the transformed labels, pass those."
                )
            return labels
    return None


def split_item(item: Any) -> tuple[Any, Any]:
    """The features and the label of one item."""
    if not isinstance(item, tuple | list) or len(item) < 2:
        raise FedSkewError(
            f"The dataset stores no `targets` or `labels`, and its items are {type(item).__name__} objects, "
            "not (features, label) pairs. Pass the labels themselves."
        )
    return item[0], item[1]
