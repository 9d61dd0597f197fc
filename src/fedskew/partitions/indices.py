"""Splits made elsewhere, as {client: rows}."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fedskew.core.encode import encode
from fedskew.core.errors import FedSkewError
from fedskew.core.limits import MAX_ROWS, check_size
from fedskew.core.types import Array
from fedskew.inputs.arrays import flat_column
from fedskew.inputs.data import Data, read_data
from fedskew.partitions.state import State
from fedskew.partitions.target import read_target


def state_from_indices(mapping: Mapping[Any, Any] | Sequence[Any], labels: Any, label: str | None) -> State:
    """Check the rows, and number the clients in the sorted order of their keys."""
    given = dict(mapping if isinstance(mapping, Mapping) else enumerate(mapping))
    if not given:
        raise FedSkewError("The split has no clients.")
    keys = list(given)
    # JSON turns the keys 0, 1, 10 into text, which would sort as 0, 1, 10, 2.
    counted = all(isinstance(key, str) and re.fullmatch(r"0|[1-9][0-9]{0,17}", key) for key in keys)
    names = encode(flat_column(list(map(int, keys)) if counted else keys, "client names"), "client names")
    lists = [_rows(key, given[key]) for key in keys]
    rows = np.concatenate(lists)
    clients = np.repeat(names.codes.astype(np.int32), [len(part) for part in lists])
    data = Data(int(rows.max(initial=0)) + 1) if labels is None else read_data(labels, label)
    check_size(data.rows, len(keys), 1)
    if (outside := (rows < 0) | (rows >= data.rows)).any():
        first = int(outside.argmax())
        raise FedSkewError(
            f"{int(outside.sum()):,} rows are out of range: client {names.values[clients[first]]} has row "
            f"{rows[first]:,}, but the data has the rows 0 to {data.rows - 1:,}."
        )
    if (twice := np.bincount(rows) > 1).any():
        first = int(twice.argmax())
        a, b = names.values[clients[rows == first][:2]]
        raise FedSkewError(
            f"{int(twice.sum()):,} rows are given out more than once, so the clients overlap: row {first:,} "
            f"goes to client {a} and to client {b}. Each row can have one client."
        )
    owner = np.full(data.rows, -1, np.int32)
    owner[rows] = clients
    target = read_target(data)
    check_size(data.rows, len(keys), len(target.coded.values))
    numbered = np.array_equal(names.values, np.arange(len(keys)))
    return State(owner, len(keys), target, names=None if numbered else names.values, label=label)


def _rows(client: Any, given: Any) -> Array:
    """One client's rows. Pasted splitting functions give sets, and arrays of floats."""
    rows = np.asarray(
        flat_column(list(given) if isinstance(given, set | frozenset) else given, f"rows of client {client}")
    )
    if rows.size and (
        rows.dtype.kind not in "iuf" or not (np.abs(rows) <= MAX_ROWS).all() or (rows % 1).any()
    ):
        raise FedSkewError(f"The rows of client {client} must be whole numbers from 0 to {MAX_ROWS:,}.")
    return rows.astype(np.int64)


def read_json(path: Path) -> Any:
    """The content of a JSON file."""
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise FedSkewError(f"{path} is not JSON: {error}") from None


def read_indices(path: Path) -> Any:
    """A plain {client: rows} file."""
    content = read_json(path)
    lists = content.values() if isinstance(content, dict) else content
    if not isinstance(content, dict | list) or not all(isinstance(rows, list) for rows in lists):
        raise FedSkewError(f'{path} is not a split. It should look like {{"0": [4, 7], "1": [0, 2]}}.')
    return content
