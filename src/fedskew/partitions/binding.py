"""Match data to a partition."""

from typing import Any

from fedskew.inputs.data import Data, read_data
from fedskew.inputs.tables import as_table
from fedskew.partitions.state import State


def read_as_split(state: State, data: Any) -> Data:
    """Read labels, a dataset or a table, with the label column that the partition remembers."""
    table = as_table(data)
    if table is None:
        return read_data(data)
    return read_data(table, state.label, state.recipe.x if state.recipe and state.columns is None else None)


def bind_data(state: State, x: Any, y: Any) -> Data:
    """The data, once it is known to be what the partition was made from."""
    if isinstance(y, str):
        data = read_data(x, y)
    elif y is not None:
        data = read_data(y, None, x)
    elif state.target.kind == "none" and as_table(x) is None:
        data = read_data(None, None, x)
    else:
        data = read_as_split(state, x)
    state.target.check(data.labels, data.rows)
    return data
