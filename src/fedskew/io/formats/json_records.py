"""A JSON array of records, or JSON Lines in a file named .json."""

import json
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from fedskew.core.errors import FedSkewError
from fedskew.core.files import reading
from fedskew.data.adapters.arrow import ArrowTable
from fedskew.data.table import Records
from fedskew.io.formats.base import ORIGINAL, Content, Files, Format, stacked
from fedskew.io.formats.json_blocks import (
    are_lines,
    parse_lines,
    read_lines,
    records_table,
    texts_of,
    with_plain_text,
)
from fedskew.io.formats.parts import Steps
from fedskew.io.formats.text_blocks import TextFile

# What Hugging Face's save_to_disk and the like put beside the data.
_SETTINGS = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json", "config.json")


def _select(folder: Path, files: list[Steps]) -> list[Steps]:
    return [steps for steps in files if steps[-1] not in _SETTINGS] or files


def _table(path: Path, content: bytes) -> Any:
    with reading(path, "JSON records, with one type a key"):
        if are_lines(content):
            return parse_lines(content)
        records = json.loads(content)
        if not isinstance(records, list) or set(map(type, records)) != {dict}:
            raise FedSkewError(
                f'{path} is neither an array of records, as in [{{"x": 1, "y": 0}}], nor in '
                "LEAF's layout, with `users` and `user_data`."
            )
        try:
            # Some versions of Arrow sort the keys.
            keys = list(dict.fromkeys(chain.from_iterable(records)))
            return pa.Table.from_struct_array(pa.array(records)).select(keys)
        except (pa.ArrowInvalid, pa.ArrowTypeError):
            return records_table(records)


def _texts(content: bytes, rows: int) -> Any:
    if are_lines(content):
        return texts_of(content, rows)
    return pa.array([json.dumps(each, ensure_ascii=False) for each in json.loads(content)], pa.large_string())


class _InMemory(ArrowTable):
    """An array is parsed whole. Its records' text is made when it is asked for."""

    def __init__(self, table: Any, files: Files) -> None:
        super().__init__(table)
        self._files = files

    def originals(self, names: Sequence[str]) -> Records:
        contents = map(self._files.text, self._files.paths)
        texts = pa.chunked_array(list(map(_texts, contents, self.lengths)))
        return ArrowTable(self.arrow.select(names).append_column(ORIGINAL, texts)).records()


def _read(files: Files) -> Content:
    if all(are_lines(TextFile(path, files.options.encoding).opening()[1]) for path in files.paths):
        return read_lines(files)
    tables = (_table(path, files.text(path)) for path in files.paths)
    content = stacked([table.cast(with_plain_text(table.schema)) for table in tables], "JSON")
    assert isinstance(content.table, ArrowTable)
    return Content(_InMemory(content.table.arrow, files), content.lengths)


FORMAT = Format("json", "JSON records", r"\.json(\.gz)?", 6, _read, select=_select, options=("encoding",))
