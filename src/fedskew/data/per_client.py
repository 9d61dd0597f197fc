"""Data that a user holds as a list or a dictionary of clients."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from fedskew.core.encode import Coded
from fedskew.core.errors import FedSkewError
from fedskew.data.adapters.datasets import is_dataset
from fedskew.data.arguments import open_data, open_pair, unwrapped
from fedskew.data.data import Data


def by_client(given: Any) -> dict[Any, Any]:
    """Each client's entry, under its name or number."""
    if not len(given):
        raise FedSkewError("There are no clients.")
    return dict(given if isinstance(given, Mapping) else enumerate(given))


def holds_clients(given: Any) -> bool:
    """Whether this is a list or dictionary of pairs (x, y), of tables, of datasets or of matrices."""
    if not isinstance(given, Mapping | list | tuple) or not len(given):
        return False
    first = next(iter(given.values() if isinstance(given, Mapping) else given))
    return (
        is_pair(first) or len(getattr(first, "shape", ())) > 1 or is_dataset(first) or bool(unwrapped(first))
    )


def is_pair(entry: Any) -> bool:
    """Whether an entry is (x, y), and not two labels or two counts."""
    return isinstance(entry, tuple | list) and len(entry) == 2 and not np.isscalar(entry[0])


@contextmanager
def at_client(name: Any) -> Iterator[None]:
    """Say whose data a mistake is in."""
    try:
        yield
    except FedSkewError as error:
        raise FedSkewError(f"At client {name}: {error}") from None


def open_clients(entries: Mapping[Any, Any], label: str | None) -> tuple[list[Data], Coded]:
    """Each client's data, and the client of each row when they stand one below the other."""
    sets = []
    for name, entry in entries.items():
        with at_client(name):
            sets.append(open_pair(*entry) if is_pair(entry) else open_data(entry, label))
    names = np.array(list(entries) if len(set(map(type, entries))) == 1 else list(map(str, entries)))
    names = names if names.ndim == 1 else np.array(list(map(str, entries)))
    return sets, Coded(names, np.repeat(np.arange(len(sets), dtype=np.int32), [data.rows for data in sets]))
