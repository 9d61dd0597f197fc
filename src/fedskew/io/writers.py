"""One client's part, written in each export format."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from fedskew.core.errors import FedSkewError
from fedskew.core.types import Array
from fedskew.inputs.arrays import is_text, plain_arrow
from fedskew.inputs.tensors import tensor_type, to_tensor

FORMATS = ("parquet", "csv", "npz", "leaf")


def file_name(form: str, client: int, clients: int, side: str) -> str:
    """A part's path in the export. It holds the client's number, never its name."""
    stem = f"client_{client:0{len(str(clients - 1))}d}"
    return f"{side}/{stem}.json" if form == "leaf" else f"{stem}/{side}.{form}"


@dataclass(frozen=True)
class Writer:
    """Writes tables of one schema. `tensor` is the column that is x alone, if there is one."""

    form: str
    schema: Any
    label: str | None
    tensor: str | None

    def __call__(self, path: Path, name: str, tables: Iterable[Any]) -> None:
        if self.form == "parquet":
            with pq.ParquetWriter(path, self.schema, use_dictionary=self._repetitive()) as writer:
                for table in tables:
                    writer.write_table(table)
        elif self.form == "csv":
            self._write_csv(path, tables)
        else:
            whole = pa.concat_tables([self.schema.empty_table(), *tables])
            (self._write_npz if self.form == "npz" else self._write_leaf)(path, name, whole)

    def _repetitive(self) -> list[str]:
        """Floats seldom repeat, and trying a dictionary on them in every small file is slow."""
        return [field.name for field in self.schema if not pa.types.is_floating(field.type)]

    def _write_csv(self, path: Path, tables: Iterable[Any]) -> None:
        with path.open("wb") as file:
            header = True
            for table in tables:
                pyarrow.csv.write_csv(
                    pa.table(dict(_flat_columns(table))),
                    file,
                    pyarrow.csv.WriteOptions(include_header=header),
                )
                header = False
            if header:
                pyarrow.csv.write_csv(pa.table(dict(_flat_columns(self.schema.empty_table()))), file)

    def _others(self, table: Any) -> list[str]:
        return [name for name in table.column_names if name not in (self.label, self.tensor)]

    def _write_npz(self, path: Path, name: str, table: Any) -> None:
        columns = {column: _to_numpy(table[column], column) for column in self._others(table)}
        arrays: dict[str, Any] = {} if self.label is None else {"y": _to_numpy(table[self.label], self.label)}
        records = np.empty(len(table), [(column, a.dtype, a.shape[1:]) for column, a in columns.items()])
        for column, array in columns.items():
            records[column] = array
        if self.tensor is not None:
            arrays |= {"x": to_tensor(table[self.tensor], self.tensor)} | (
                {"columns": records} if columns else {}
            )
        elif len({self.schema.field(column).type for column in columns}) == 1 and all(
            a.ndim == 1 and a.dtype.kind == "f" for a in columns.values()
        ):
            arrays["x"] = np.column_stack(list(columns.values()))
        elif columns:
            arrays["x"] = records
        with path.open("wb") as file:
            np.savez(file, **arrays)

    def _write_leaf(self, path: Path, name: str, table: Any) -> None:
        others = {column: _to_json(table[column]) for column in self._others(table)}
        entry: dict[str, Any] = {
            "y": [None] * len(table) if self.label is None else _to_json(table[self.label])
        }
        if self.tensor is None:
            entry["x"] = list(zip(*others.values(), strict=True)) if others else [()] * len(table)
        else:
            entry["x"] = (
                to_tensor(table[self.tensor], self.tensor).reshape(len(table), -1).tolist()
                if len(table)
                else []
            )
            entry |= {"columns": others} if others else {}
        content = {"users": [name], "num_samples": [len(table)], "user_data": {name: entry}}
        path.write_text(json.dumps(content, default=str), "utf-8")


def _flat_columns(table: Any) -> Iterator[tuple[str, Any]]:
    """Tensors spread over a column for each value."""
    for name in table.column_names:
        column = table[name]
        if tensor_type(column.type) is not None:
            values = to_tensor(column, name)
            flat = values.reshape(len(values), _width(column.type, values))
            yield from ((f"{name}{j}", pa.array(part)) for j, part in enumerate(np.ascontiguousarray(flat.T)))
        else:
            _need_plain(column, name, "CSV")
            yield name, column


def _width(kind: Any, values: Array) -> int:
    if len(values):
        return int(values[0].size)
    return kind.list_size * _width(kind.value_type, values) if hasattr(kind, "list_size") else 1


def _need_plain(column: Any, name: str, form: str) -> None:
    if (
        pa.types.is_nested(column.type)
        or pa.types.is_binary(column.type)
        or pa.types.is_large_binary(column.type)
    ):
        raise FedSkewError(
            f"{form} cannot hold column {name!r}, of the type {column.type}. Use --format parquet."
        )


def _to_numpy(column: Any, name: str) -> Array:
    """No objects, so no pickle. Gaps become NaN or empty text."""
    if tensor_type(column.type) is not None:
        return to_tensor(column, name)
    _need_plain(column, name, ".npz")
    column = column if pa.types.is_decimal(column.type) else plain_arrow(column)
    if column.null_count and pa.types.is_boolean(column.type):
        column = column.cast(pa.float64())
    inexact = (
        column.null_count
        and pa.types.is_integer(column.type)
        and (pc.max(pc.abs(column)).as_py() or 0) > 2**53
    )
    values = None if is_text(column) or inexact else column.to_numpy()
    if values is None or values.dtype == object:
        values = column.cast(pa.string()).fill_null("").to_numpy().astype(str)
    return np.asarray(values)


def _to_json(column: Any) -> list[Any]:
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_finite(column), column, None)
    return list(column.to_pylist())
