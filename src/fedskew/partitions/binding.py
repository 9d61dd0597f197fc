"""Match data to a partition."""

from typing import Any

from fedskew.inputs.data import Data, read_data
from fedskew.inputs.tables import as_table
from fedskew.partitions.state import State


def read_as_split(state: State, data: Any, label: str | None = None, x: Any = None) -> Data:
    """Read labels, a dataset or a table, with the label and feature columns that the partition remembers."""
    table = as_table(data)
    holder = table if x is None else as_table(x)
    skip = [] if holder is None else [name for name in state.apart if name in holder.names]
    return read_data(data, label or (state.label if table is not None else None), x, skip)


def bind_data(state: State, x: Any, y: Any) -> Data:
    """The data, once it is known to be what the partition was made from."""
    if y is None and (state.target.kind != "none" or as_table(x) is not None):
        data = read_as_split(state, x)
    else:
        data = read_as_split(state, x, y) if isinstance(y, str) else read_as_split(state, y, None, x)
    state.target.check(data.labels, data.rows)
    return data
