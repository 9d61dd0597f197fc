"""Clients as Hugging Face datasets."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from fedskew.core.errors import FedSkewError, missing_extra
from fedskew.core.streams import stream
from fedskew.core.types import Rows
from fedskew.data.adapters.arrow import typed_like
from fedskew.data.adapters.huggingface import HubTable
from fedskew.federation.reader import Reader
from fedskew.federation.views import Partition, state_of
from fedskew.partitions.matching import matched

try:
    import datasets
    from datasets.fingerprint import Hasher
    from datasets.table import InMemoryTable
except ImportError as error:
    raise missing_extra("hf", "datasets") from error

__all__ = ["client_datasets"]


class _Clients(Mapping[int, Any]):
    """Builds a client's dataset when it is asked for."""

    def __init__(self, dataset: Any, part: Partition, label: str | None, shuffle: bool) -> None:
        self._dataset, self._part, self._shuffle = dataset, part, shuffle
        self._state, self._table = state_of(part), HubTable(dataset)
        data = matched(self._state, self._table, label)
        self._reader = Reader.of(self._state, data, lambda: self._table.column(str(data.known.label)))

    def __len__(self) -> int:
        return len(self._part)

    def __iter__(self) -> Iterator[int]:
        return iter(self._part)

    def __contains__(self, client: object) -> bool:
        return client in self._part

    def __getitem__(self, client: int) -> Any:
        rows, state = self._part[client], self._state
        if self._shuffle:
            number = client if state.numbers is None else state.numbers[client]
            rows = stream(state.shift_seed, "order", number).permutation(rows)
        if not state.shifter.shifts or not len(rows):
            return self._view(rows)
        stored = pa.table(self._table.take(rows, self._table.names))
        table = self._reader.records(client, rows, state.target.coded.codes[rows], stored)
        table = typed_like(table, self._dataset.data.table.schema)
        return self._formatted(InMemoryTable(table), None, Hasher.hash(table))

    def _view(self, rows: Rows) -> Any:
        """What `Dataset.select` gives, without its Python loop over the rows."""
        indices = pa.array(self._table.stored_rows(rows).astype(np.uint64))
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
    dataset: Any,
    part: Partition,
    *,
    label: str | None = None,
    shuffle: bool = False,
    round: int | None = None,
) -> Mapping[int, Any]:
    """A `datasets.Dataset` for each client, with the same features and format, built when asked for.

    Without shifts a client is a view that copies no data. With shifts its rows are shifted and held in
    memory, so that a later `with_transform` or `map` sees them.

    Parameters
    ----------
    dataset : datasets.Dataset
        The dataset that was split.
    part : Partition
        The split, or one of its parts. `dataset.select(part.public)` has the server's rows.
    label : str, optional
        The label column, if the split was not made from this dataset itself.
    shuffle : bool
        Give a client's rows in a random order that the split decides, not in ascending order.
    round : int, optional
        Read the rows as they are in this round of a `Drift`. By default the partition's own, which is 0.
    """
    if not isinstance(dataset, datasets.Dataset):
        raise FedSkewError(
            f"This takes one datasets.Dataset, such as dataset['train'], not a {type(dataset).__name__}."
        )
    return _Clients(dataset, part if round is None else part.at(round), label, shuffle)
