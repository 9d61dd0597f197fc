"""JSON Lines tables, and LEAF's JSON."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from fedskew.core.errors import FedSkewError
from fedskew.inputs.tables import Table
from fedskew.inputs.tensors import tensor_type
from fedskew.io.source import Source, repeated
from fedskew.partitions.indices import read_json


class ArrowTable(Table):
    """An Arrow table in memory, whose columns may hold tensors."""

    def __init__(self, table: Any) -> None:
        self._table, self.names = table, table.column_names

    def __len__(self) -> int:
        return len(self._table)

    def raw(self, name: str) -> Any:
        return self._table[name]

    def holds_arrays(self, name: str) -> bool:
        return tensor_type(self._table[name].type) is not None


def read_json_lines(paths: Sequence[Path]) -> tuple[Table, list[int]]:
    """The files' rows one after another, and how many each has."""
    tables = [_read_lines(path) for path in paths]
    try:
        return ArrowTable(pa.concat_tables(tables, promote_options="permissive")), list(map(len, tables))
    except pa.ArrowException as error:
        raise FedSkewError(f"The JSON Lines files differ in their column types: {error}") from None


def _read_lines(path: Path) -> Any:
    blocks = pyarrow.json.ReadOptions(block_size=1 << 26)
    try:
        table = pyarrow.json.read_json(path, blocks)
        # Arrow turns text that looks like a date into one, and it should stay as it is written.
        dates = pa.schema(
            {field.name: pa.string() for field in table.schema if pa.types.is_temporal(field.type)}
        )
        if dates.names:
            table = pyarrow.json.read_json(path, blocks, pyarrow.json.ParseOptions(dates)).select(
                table.column_names
            )
    except pa.ArrowException as error:
        raise FedSkewError(
            f"{path} cannot be read as JSON Lines, which is UTF-8 text with one object a line and one type a "
            f"key: {error}"
        ) from None
    return table


def is_leaf(content: Any) -> bool:
    """Whether JSON content is in LEAF's layout."""
    return isinstance(content, dict) and "user_data" in content


def read_leaf(paths: Sequence[Path]) -> Source:
    """All users of the files. A user who is in several, such as train and test, is one client."""
    users, lengths, xs, ys = [], [], [], []
    for path in paths:
        content = read_json(path)
        if not is_leaf(content):
            raise FedSkewError(
                f"{path} is not in LEAF's layout, with `users` and `user_data`. For JSON Lines, name it "
                ".jsonl."
            )
        try:
            for place, user in enumerate(content["users"]):
                entry = content["user_data"][str(user)]
                stated = content["num_samples"][place] if "num_samples" in content else len(entry["y"])
                if not len(entry["x"]) == len(entry["y"]) == stated:
                    raise FedSkewError(
                        f"In {path}, user {user!r} has {len(entry['x']):,} x and {len(entry['y']):,} y, and "
                        f"num_samples says {stated}. They must agree."
                    )
                users.append(str(user))
                lengths.append(stated)
                xs += entry["x"]
                ys += entry["y"]
        except (KeyError, IndexError, TypeError) as error:
            raise FedSkewError(f"{path} is not whole LEAF data: it lacks or misplaces {error}.") from None
    if not ys:
        raise FedSkewError(f"{paths[0]} has no rows.")
    return Source(_leaf_table(xs, ys, paths[0]), None, "label", repeated(users, lengths))


def _leaf_table(xs: list[Any], ys: list[Any], path: Path) -> Table:
    try:
        columns = {"x": pa.array(xs)}
    except pa.ArrowException:
        # Rows that mix text and numbers.
        cells = np.array(xs, object)
        if cells.ndim != 2:
            raise FedSkewError(f"The x in {path} differ in shape and in type.") from None
        columns = {
            f"x{j}": pa.array(c.astype(str), mask=np.equal(c, np.array(None))) for j, c in enumerate(cells.T)
        }
    try:
        return ArrowTable(pa.table(columns | {"label": pa.array(ys)}))
    except pa.ArrowException as error:
        raise FedSkewError(f"The y in {path} are not all of one type: {error}") from None
