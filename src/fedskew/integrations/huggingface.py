"""Clients as Hugging Face datasets."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from fedskew.core.arrays import chunks
from fedskew.core.errors import FedSkewError, missing_extra
from fedskew.core.streams import stream
from fedskew.core.types import Array
from fedskew.inputs.features import CellRows, Columns
from fedskew.inputs.tables import Hub
from fedskew.partitions.binding import bind_data
from fedskew.partitions.partition import Partition
from fedskew.partitions.records import RecordShifter, class_spellings, put

try:
    import datasets
    from datasets.fingerprint import Hasher
    from datasets.table import InMemoryTable
except ImportError as error:
    raise missing_extra("hf", "datasets") from error

__all__ = ["client_datasets"]

_IMAGES_AT_ONCE = 256


class _Clients(Mapping[int, Any]):
    """Builds a client's dataset when it is asked for."""

    def __init__(self, dataset: Any, part: Partition, label: str | None, shuffle: bool) -> None:
        self._dataset, self._part, self._shuffle = dataset, part, shuffle
        state, self._hub = part._state, Hub(dataset)
        data = bind_data(state, dataset, label)
        spellings, classes, x = None, state.target.classes, data.x
        if state.shifter.changes_y and data.label is not None and classes is not None:
            spellings = class_spellings(self._hub.raw(data.label), state.target.coded.codes, classes)
        numbers = (
            {name: name for name in x.names if self._hub.is_numeric(name)} if isinstance(x, Columns) else {}
        )
        tensor = x.name if isinstance(x, CellRows) else None
        self._shifter = RecordShifter(state.shifter, data.label, spellings, tensor, numbers)

    def __len__(self) -> int:
        return len(self._part)

    def __iter__(self) -> Iterator[int]:
        return iter(self._part)

    def __contains__(self, client: object) -> bool:
        return client in self._part

    def __getitem__(self, client: int) -> Any:
        rows, state = self._part[client], self._part._state
        if self._shuffle:
            rows = stream(state.shift_seed, "order", client).permutation(rows)
        if not state.shifter.shifts or not len(rows):
            return self._view(rows)
        table = self._dataset.with_format("arrow")[rows.tolist()]
        codes, name = state.target.coded.codes[rows], self._shifter.tensor
        if name is not None and state.shifter.changes_x and self._hub.holds_images(name):
            y = self._shifter.plain_y(table, codes)
            table = self._shifter.relabel(
                client, rows, y, put(table, name, self._images(client, rows, y, name))
            )
        else:
            table = self._shifter(client, rows, codes, table)
        return self._formatted(InMemoryTable(table), None, Hasher.hash(table))

    def _images(self, client: int, rows: Array, y: Array, name: str) -> Any:
        """The shifted images, encoded without loss."""
        from PIL import Image

        feature, encoded = self._dataset.features[name], []
        for part in chunks(len(rows), _IMAGES_AT_ONCE):
            images = self._shifter.shifter.features(
                client, rows[part], self._hub.arrays(rows[part], name), y[part]
            )
            encoded += [feature.encode_example(Image.fromarray(image)) for image in images]
        return pa.array(encoded, feature.pa_type)

    def _view(self, rows: Array) -> Any:
        """What `Dataset.select` gives, without its Python loop over the rows."""
        own = self._dataset._indices
        indices = pa.array(rows.astype(np.uint64)) if own is None else own.column(0).take(rows)
        mark = Hasher.hash_bytes([self._dataset._fingerprint.encode(), rows.tobytes()])
        return self._formatted(self._dataset.data, InMemoryTable(pa.table({"indices": indices})), mark)

    def _formatted(self, table: Any, indices: Any, mark: str) -> Any:
        whole = self._dataset
        result = datasets.Dataset(table, whole.info, whole.split, indices, mark)
        form = whole.format
        if form["type"] is not None or form["columns"] != whole.column_names:
            result.set_format(
                form["type"], form["columns"], form["output_all_columns"], **form["format_kwargs"]
            )
        return result


def client_datasets(
    dataset: Any, part: Partition, *, label: str | None = None, shuffle: bool = False
) -> Mapping[int, Any]:
    """A `datasets.Dataset` for each client, with the same features and format, built when asked for.

    Without shifts a client is a view that copies no data. With shifts its rows are shifted and held in
    memory, so that a later `with_transform` or `map` sees them.

    Parameters
    ----------
    dataset : datasets.Dataset
        The dataset that was split.
    part : Partition
        The split, or its `train` or `test` part.
    label : str, optional
        The label column, if the split was not made from this dataset itself.
    shuffle : bool
        Give a client's rows in a random order that the split decides, not in ascending order.
    """
    if not isinstance(dataset, datasets.Dataset):
        raise FedSkewError(
            f"This takes one datasets.Dataset, such as dataset['train'], not a {type(dataset).__name__}."
        )
    return _Clients(dataset, part, label, shuffle)
