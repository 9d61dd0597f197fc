"""PyTorch-style datasets, which give one (features, label) item at a time."""

import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from fedskew.core.arrays import Array, Cells, Rows, stack
from fedskew.core.encode import encode
from fedskew.core.errors import FedSkewError
from fedskew.data.adapters.arrays import ArrayTable
from fedskew.data.cells import is_a, is_sparse
from fedskew.data.columns import as_column, as_numpy
from fedskew.data.schema import Column
from fedskew.data.table import Table

_LABEL_ATTRIBUTES = ("targets", "labels", "train_labels", "test_labels", "_labels")
# Stored labels are checked against this many items, each of another class.
_CHECKED_ITEMS = 16


def is_dataset(data: Any) -> bool:
    """Whether `data` gives (features, label) items, as opposed to being labels."""
    if isinstance(data, list) and data and isinstance(data[0], tuple) and len(data[0]) == 2:
        return not np.isscalar(data[0][0])
    if hasattr(data, "__array__") or isinstance(data, list | tuple | range | str | bytes | set):
        return False
    if is_a(data, "datasets", "Column") or hasattr(data, "typecode") or is_sparse(data):
        return False
    return hasattr(data, "__getitem__") or any(hasattr(data, name) for name in _LABEL_ATTRIBUTES)


def item_features(item: Any) -> Array:
    """The features of one item, as an array."""
    x = item[0] if isinstance(item, tuple | list) else item
    if is_a(x, "PIL.Image", "Image"):
        from fedskew.data.images import pixels

        return pixels(x)
    return as_column(x, "features") if is_a(x, "torch", "Tensor") else np.asarray(x)


class ItemTable(Table):
    """A dataset's features, as the column x."""

    names = ("x",)
    named = False

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def column(self, name: str) -> Cells:
        return self.take(np.arange(len(self)), [name])[name]

    def take(self, rows: Rows, names: Sequence[str]) -> dict[str, Cells]:
        return {name: stack([item_features(self._dataset[row]) for row in rows.tolist()]) for name in names}

    def declared(self, name: str) -> Column:
        first = _look_at(self._dataset, np.arange(1), item_features)
        if first and first[0].dtype.kind == "U" and not first[0].ndim:
            return Column(name, "feature")
        return Column(name, "feature", "vector" if first and first[0].ndim < 2 else "image", shifted=True)


class LabelTable(ArrayTable):
    """A dataset's labels, as its items yield them. They come from an attribute wherever that agrees."""

    def __init__(self, dataset: Any) -> None:
        if not hasattr(dataset, "__len__") and is_a(dataset, "torch.utils.data", "IterableDataset"):
            raise FedSkewError(
                "An iterable dataset has no row numbers. Pass a map-style dataset, or its labels."
            )
        self._dataset = dataset
        with _random_state_kept():
            labels = _stored(dataset, None, transformed=True)
            if labels is None or (labels := _confirmed(dataset, labels)) is None:
                labels = _as_array([item_label(dataset[row]) for row in range(len(dataset))])
        super().__init__({"label": labels}, label="label", named=False)

    def stored_labels(self) -> Cells | None:
        return _stored(self._dataset, None, transformed=False)


def _as_array(labels: Any) -> Array:
    return as_numpy(as_column(labels, "labels"))


def item_label(item: Any) -> Any:
    """The label of one item."""
    if not isinstance(item, tuple | list) or len(item) < 2:
        raise FedSkewError(
            f"The dataset stores no `targets` or `labels`, and its items are {type(item).__name__} objects, "
            "not (features, label) pairs. Pass the labels themselves."
        )
    return item[1]


def _stored(dataset: Any, rows: Rows | None, transformed: bool) -> Array | None:
    """The labels of some rows or of all, through subsets and concatenations. None if none are stored."""
    if hasattr(dataset, "dataset") and hasattr(dataset, "indices"):
        inner = np.asarray(dataset.indices, np.int64)
        return _stored(dataset.dataset, inner if rows is None else inner[rows], transformed)
    if isinstance(getattr(dataset, "datasets", None), list | tuple):
        return _concatenated(dataset.datasets, rows, transformed)
    if (labels := _attribute(dataset)) is None:
        return None
    labels = _as_array(labels)
    if hasattr(dataset, "__len__") and len(labels) != len(dataset):
        return None
    labels = labels if rows is None else labels[rows]
    transform = getattr(dataset, "target_transform", None)
    if not transformed or transform is None or labels.ndim > 1:
        return labels
    try:
        coded = encode(labels, "labels")
        return np.asarray(_as_array(list(map(transform, coded.values.tolist())))[coded.codes])
    except Exception:
        # It expects what the dataset gives it, such as a tensor.
        return None


def _concatenated(parts: Sequence[Any], rows: Rows | None, transformed: bool) -> Array | None:
    starts = np.cumsum([0, *map(len, parts)])
    wanted, places = np.unique(
        np.arange(starts[-1]) if rows is None else rows % starts[-1], return_inverse=True
    )
    found = []
    for part, start, some in zip(
        parts, starts, np.split(wanted, np.searchsorted(wanted, starts[1:-1])), strict=False
    ):
        if len(some):
            labels = _stored(part, some - start, transformed)
            read = (item_label(part[row]) for row in (some - start).tolist())
            found.append(_as_array(list(read)) if labels is None else labels)
    return np.concatenate(found)[places] if found else None


def _attribute(dataset: Any) -> Any:
    if hasattr(dataset, "tensors"):
        if len(dataset.tensors) < 2:
            raise FedSkewError("This TensorDataset holds one tensor, so it has no labels.")
        return dataset.tensors[1]
    found = (getattr(dataset, name, None) for name in _LABEL_ATTRIBUTES)
    return next((labels for labels in found if labels is not None and not callable(labels)), None)


def _confirmed(dataset: Any, labels: Array) -> Array | None:
    """The stored labels in the items' own type, or None if some item yields another label."""
    if not len(labels):
        return labels
    rows = np.arange(len(labels))
    if labels.ndim == 1 and labels.dtype != object:
        rows = np.unique(labels, return_index=True)[1]
    rows = np.unique([*rows[np.linspace(0, len(rows) - 1, _CHECKED_ITEMS).astype(int)], len(labels) - 1])
    if (yielded := _look_at(dataset, rows, item_label)) is None:
        return labels
    try:
        seen = _as_array(yielded)
    except FedSkewError:
        return labels
    if object in (seen.dtype, labels.dtype):
        # Masks and records have too many forms to be compared. Single values do not.
        single = all(map(np.isscalar, seen))
        # NumPy 2.0 can compare a number with text only inside arrays.
        same = (np.array_equal([item], [stored]) for item, stored in zip(seen, labels[rows], strict=True))
        return None if single and not all(same) else labels
    if not np.array_equal(seen, labels[rows]):
        return None
    same_sort = seen.dtype.kind in "iu" and np.can_cast(labels.dtype, seen.dtype)
    return labels.astype(seen.dtype) if same_sort else labels


def _look_at(dataset: Any, rows: Rows, part: Callable[[Any], Any]) -> list[Any] | None:
    """A part of a few items, or None if they cannot be read, as where only the labels are at hand."""
    try:
        with _random_state_kept():
            return [part(dataset[row]) for row in rows.tolist()]
    except Exception:
        return None


@contextmanager
def _random_state_kept() -> Iterator[None]:
    """A dataset's augmentations draw from the global generators, which fedskew promises to leave alone."""
    generators: list[tuple[Any, Any]] = [
        (random.getstate, random.setstate),
        (np.random.get_state, np.random.set_state),
    ]
    if torch := sys.modules.get("torch"):
        generators.append((torch.get_rng_state, torch.set_rng_state))
    states = [get() for get, _ in generators]
    try:
        yield
    finally:
        for (_, restore), state in zip(generators, states, strict=True):
            restore(state)
