"""A split that is known only by its table of counts."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fedskew.core.arrays import code_type
from fedskew.core.encode import Coded, encode
from fedskew.core.errors import FedSkewError
from fedskew.core.types import Array
from fedskew.data.cells import is_a
from fedskew.data.columns import flat_column
from fedskew.data.infer import ID_NAME
from fedskew.data.sparse import is_sparse
from fedskew.partitions.state import State
from fedskew.partitions.target import Target

# The IID baseline deals the rows, so each of them takes memory.
_MOST_ROWS = 500_000_000
_NO_CLASSES = ("client", "site", "partition", "all", "total", "sum")


def state_from_counts(table: Any, notes: tuple[str, ...] = ()) -> State:
    """From clients x classes as an array, a sparse matrix, a data frame, or {client: {label: rows}}."""
    from scipy.sparse import coo_array

    names = classes = None
    if isinstance(table, Mapping):
        labels = encode(flat_column([label for each in table.values() for label in each], "labels"), "labels")
        client = np.repeat(np.arange(len(table)), list(map(len, table.values())))
        rows = _counts([count for each in table.values() for count in each.values()])
        cells = coo_array((rows, (client, labels.codes)), (len(table), len(labels.values)))
        names, classes = np.array(list(table)), labels.values
    else:
        if is_a(table, "pandas", "DataFrame"):
            names, classes = np.array(table.index.tolist()), np.array(table.columns.tolist())
            if odd := [
                c for c in table.columns if ID_NAME.fullmatch(str(c)) or str(c).lower() in _NO_CLASSES
            ]:
                raise FedSkewError(
                    f"A table of counts has a column for each class, and {odd[0]!r} looks like none. Make "
                    "the clients' names its index, and leave totals out."
                )
        if np.ndim(table := table if is_sparse(table) else _counts(table)) != 2:
            raise FedSkewError(
                "A table of counts has a row for each client and a column for each class. To measure a "
                "split of labels, pass the partition, or a list with each client's labels."
            )
        cells = coo_array(table)
    rows, (clients, width) = _counts(cells.data), cells.shape
    if not 0 < rows.sum(dtype=float) <= _MOST_ROWS:
        raise FedSkewError(
            f"The counts add up to {rows.sum(dtype=float):,.0f}, and not to 1 to {_MOST_ROWS:,}."
        )
    coded = Coded(np.arange(width), np.repeat(cells.col.astype(code_type(width)), rows))
    target = Target("classes", coded, names=None if classes is None else tuple(map(str, classes.tolist())))
    numbered = names is None or np.array_equal(names, np.arange(clients))
    owner = np.repeat(cells.row.astype(np.int32), rows)
    return State(owner, clients, target, names=None if numbered else names, notes=notes)


def _counts(given: Any) -> Array:
    try:
        counts = np.asarray(given, np.float64)
    except (TypeError, ValueError):
        raise FedSkewError(
            "A table of counts must hold only numbers. Make a column of the clients' names its index."
        ) from None
    if np.isnan(counts).any():
        raise FedSkewError("Some counts are missing. If those are 0, fill them in, as with fillna(0).")
    if not ((counts >= 0) & (counts <= _MOST_ROWS) & (counts == np.rint(counts))).all():
        raise FedSkewError(
            f"Counts are whole numbers of rows from 0 to {_MOST_ROWS:,}. Multiply shares by "
            "the clients' sizes."
        )
    return counts.astype(np.int64)
