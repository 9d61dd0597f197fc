"""Tables of counts, with a row for each client and a column for each class, as users bring them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import singledispatch
from typing import Any

import numpy as np

from fedskew.core.arrays import Array, Counts
from fedskew.core.encode import encode
from fedskew.core.errors import FedSkewError, warn
from fedskew.core.locations import is_path
from fedskew.core.text import either, listed
from fedskew.data.arguments import unwrapped
from fedskew.data.cells import is_a, is_sparse, to_arrow
from fedskew.data.columns import as_numpy, flat_column
from fedskew.data.data import Data
from fedskew.data.infer import ID_NAME, is_unnamed

# To measure a table, its rows are dealt again, so each of them takes memory.
_MOST_ROWS = 500_000_000
_NO_CLASSES = ("client", "site", "partition", "all", "total", "sum")
# So many counts hardly rise from each client to the next by chance.
_LONG_RISE = 10


@dataclass(frozen=True)
class CountTable:
    """`cells` is a SciPy array of compressed rows. `sizes` are the clients' rows, if some are not counted."""

    cells: Any
    clients: Array | None = None
    classes: tuple[str, ...] | None = None
    sizes: Counts | None = None


@singledispatch
def count_table(table: Any) -> CountTable:
    """From an array, a sparse matrix, a table, or {client: {label: rows}}.

    A type of fedskew's that has such counts registers itself here.
    """
    from scipy.sparse import coo_array

    names = classes = None
    if table is None or is_path(table):
        raise FedSkewError(
            f"A partition, a diagnosis or a table of counts is needed, not {table!r}. Open a file with "
            "fs.load, fs.Diagnosis.load or fs.read."
        )
    if isinstance(table, Mapping) and all(isinstance(each, Mapping) for each in table.values()):
        labels = encode(flat_column([label for each in table.values() for label in each], "labels"), "labels")
        client = np.repeat(np.arange(len(table)), list(map(len, table.values())))
        rows = _counts([count for each in table.values() for count in each.values()])
        names, classes = np.array(list(table)), labels.values.tolist()
        table = coo_array((rows, (client, labels.codes)), (len(table), len(labels.values)))
    elif is_a(table, "pandas", "DataFrame"):
        names, classes = np.array(table.index.tolist()), _class_columns(table.columns.tolist())
        if len(classes) and _rises(table.iloc[:, 0].to_numpy()):
            warn(
                f"Column {classes[0]!r} rises like ids, but counts as a class. If it names the "
                "clients, make it the index."
            )
    elif (data := unwrapped(table)) is not None:
        names, classes, table = _from_columns(data)
    if np.ndim(table := table if is_sparse(table) else _counts(table)) != 2:
        raise FedSkewError(
            "A table of counts has a row for each client and a column for each class. For a split of "
            "labels, pass the partition."
        )
    cells = coo_array(table).tocsr()
    cells.data = _counts(cells.data)
    if not 0 < (total := cells.data.sum(dtype=float)) <= _MOST_ROWS:
        raise FedSkewError(f"The counts add up to {total:,.0f}, and not to 1 to {_MOST_ROWS:,}.")
    return CountTable(cells, names, None if classes is None else tuple(map(str, classes)))


def _is_no_class(name: object) -> bool:
    return bool(ID_NAME.fullmatch(str(name))) or str(name).strip().lower() in _NO_CLASSES


def _class_columns(names: Sequence[Any]) -> Sequence[Any]:
    if odd := list(filter(_is_no_class, names)):
        raise FedSkewError(
            f"A table of counts has a column for each class, and {odd[0]!r} looks like none. "
            f"{_name_them()}, and leave totals out."
        )
    return names


def _name_them() -> str:
    return either("Make the clients' names its index", "Put the clients' names first")


def _rises(column: Array) -> bool:
    return column.dtype.kind in "iuf" and len(column) >= _LONG_RISE and bool((column[1:] > column[:-1]).all())


def _from_columns(data: Data) -> tuple[Array | None, Sequence[str], Array]:
    """A table may have the clients' names as its one column of text, its first column or its saved index."""
    table, columns, clients = data.table, {}, None
    for name in table.names:
        cells, reading = to_arrow(table.column(name)), data.reading(name)
        if not (is_unnamed(name, table) and set(cells.unique().to_pylist()) <= {None, ""}):
            columns[name] = as_numpy(cells if reading is None else reading.typed(cells))
    has_header = not all(is_unnamed(name, table) for name in columns)
    for name in list(columns):
        if len(columns) > 1 and (
            table.declared(name).role == "index" or (has_header and is_unnamed(name, table))
        ):
            clients = columns.pop(name)
    if not columns:
        raise FedSkewError("The table of counts is empty.")
    first, texts = next(iter(columns)), [name for name in columns if columns[name].dtype.kind not in "iuf"]
    if len(texts) > 1:
        raise FedSkewError(
            f"A table of counts has only numbers and the clients' names, but {listed(texts)} have text."
        )
    if len(columns) > 1 and (texts or _is_no_class(first)):
        clients = columns.pop(texts[0] if texts else first)
    elif len(columns) > 1 and _rises(columns[first]):
        warn(
            f"Column {first!r} rises like ids, and was taken for the clients' names. If it is a class, "
            "put it last."
        )
        clients = columns.pop(first)
    if clients is not None and len(np.unique(clients.astype(str))) < len(clients):
        raise FedSkewError(
            "A table of counts has one row for each client, but their names are missing or repeat. "
            "If these are the data's rows, split them by client with Natural, and pass the split."
        )
    if clients is not None and (last := str(clients[-1])).strip().lower() in _NO_CLASSES:
        raise FedSkewError(f"The last row of the counts, {last!r}, looks like a total. Leave it out.")
    return clients, _class_columns(list(columns)), np.column_stack(list(columns.values()))


def _counts(given: Any) -> Array:
    try:
        counts = np.asarray(given, np.float64)
    except (TypeError, ValueError):
        raise FedSkewError(f"A table of counts must hold only numbers. {_name_them()}.") from None
    if np.isnan(counts).any():
        raise FedSkewError(
            f"Some counts are missing. If those are 0, fill them in{either(', as with fillna(0)', '')}."
        )
    if not ((counts >= 0) & (counts <= _MOST_ROWS) & (counts == np.rint(counts))).all():
        raise FedSkewError(
            f"Counts are whole numbers of rows from 0 to {_MOST_ROWS:,}. Multiply shares by "
            "the clients' sizes."
        )
    return counts.astype(np.int64)
