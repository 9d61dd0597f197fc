"""A `Table` for each kind of container. To add one, write its module and name it here."""

from importlib import import_module
from typing import Any

import numpy as np

from fedskew.core.files import reading
from fedskew.data.cells import is_a
from fedskew.data.table import Table, check_names

# The class that marks a container, as (module, name), and the module here whose `adapt` makes it a table.
# An adapter is imported only once its container has been seen, so `import fedskew` stays light.
_ADAPTERS = {
    ("datasets", "Dataset"): "huggingface",
    ("datasets", "DatasetDict"): "huggingface",
    ("datasets", "IterableDataset"): "huggingface",
    ("pandas", "DataFrame"): "pandas",
    ("pyarrow", "Table"): "arrow",
    ("pyarrow", "RecordBatch"): "arrow",
    ("collections.abc", "Mapping"): "arrow",
    ("polars", "LazyFrame"): "frames",
    ("polars", "DataFrame"): "frames",
}


def as_table(container: Any) -> Table | None:
    """A container with named columns as a table, or None for anything else."""
    if isinstance(container, Table):
        return container
    if isinstance(container, np.ndarray) and container.dtype.names:
        container = {name: container[name] for name in container.dtype.names}
    module = next((module for mark, module in _ADAPTERS.items() if is_a(container, *mark)), None)
    if module is None and not (hasattr(container, "columns") and hasattr(container, "shape")):
        return None
    with reading("This", "a table"):
        table: Table = import_module(f"fedskew.data.adapters.{module or 'frames'}").adapt(container)
    check_names(table.names, "The table")
    return table
