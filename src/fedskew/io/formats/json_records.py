"""A JSON array of records, or JSON Lines in a file named .json."""

import json
import re
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from fedskew.core.errors import FedSkewError
from fedskew.core.files import reading
from fedskew.io.formats.base import Content, Files, Format
from fedskew.io.formats.json_lines import as_records, lines_of, parse_lines, records_table
from fedskew.io.formats.parts import Steps

# What Hugging Face's save_to_disk and the like put beside the data.
_SETTINGS = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json", "config.json")


def _select(folder: Path, files: list[Steps]) -> list[Steps]:
    return [steps for steps in files if steps[-1] not in _SETTINGS] or files


def _is_lines(content: bytes) -> bool:
    return bool(re.match(rb"\s*\{[^\n]*\}\s*\n\s*\{", content))


def _table(path: Path, content: bytes) -> Any:
    if _is_lines(content):
        return parse_lines(content, path)
    with reading(path, "a JSON array of records, with one type a key"):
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


def _texts(content: bytes) -> Any:
    if _is_lines(content):
        return lines_of(content)
    return pa.array([json.dumps(each, ensure_ascii=False) for each in json.loads(content)], pa.large_string())


def _read(files: Files) -> Content:
    tables = [_table(path, files.text(path)) for path in files.paths]
    return as_records(tables, lambda: [_texts(files.text(path)) for path in files.paths], "JSON")


FORMAT = Format("json", "JSON records", r"\.json(\.gz)?", 6, _read, select=_select, options=("encoding",))
