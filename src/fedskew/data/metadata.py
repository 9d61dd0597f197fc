"""What an Arrow schema says of its columns: their types, and what pandas and Hugging Face add."""

import json
import re
from dataclasses import replace
from functools import reduce
from typing import Any

import pyarrow as pa

from fedskew.core.files import reading
from fedskew.data.arrow_types import innermost, is_number, is_tensor, is_text, message_field, storage
from fedskew.data.cells import is_sparse_type
from fedskew.data.images import may_hold_images
from fedskew.data.schema import Column, Kind

_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


def declared_columns(schema: Any) -> dict[str, Column]:
    """Each column as its metadata describes it. No row is read."""
    features = _entry(schema, b"huggingface", "info", "features") or {}
    index = _entry(schema, b"pandas", "index_columns") or ()
    columns = {}
    for entry in schema:
        column = _with_feature(column_of_type(entry.name, entry.type), features.get(entry.name))
        is_index = entry.name in index or _PANDAS_INDEX.fullmatch(entry.name)
        columns[entry.name] = replace(column, role="index") if is_index else column
    return columns


def _entry(schema: Any, key: bytes, *path: str) -> Any:
    if key not in (schema.metadata or {}):
        return None
    with reading(f"The table's {key.decode()} metadata", "JSON"):
        return reduce(lambda entry, step: (entry or {}).get(step), path, json.loads(schema.metadata[key]))


def _with_feature(column: Column, feature: Any) -> Column:
    """Add what a Hugging Face feature says."""
    feature = feature[0] if isinstance(feature, list) and feature else feature
    if not isinstance(feature, dict):
        return column
    if feature.get("_type") == "Image":
        return replace(column, kind="image", encoded=True, shifted=True, mode=feature.get("mode"))
    inner = feature.get("feature", feature)
    if isinstance(inner, dict) and inner.get("_type") == "ClassLabel" and "names" in inner:
        kind: Kind = "category" if inner is feature else "other"
        return replace(column, kind=kind, shifted=False, class_names=tuple(inner["names"]))
    return column


def column_of_type(name: str, kind: Any) -> Column:
    """What a type alone says. Strings, bytes and lists that may differ in length need a look at the rows."""
    if is_number(kind):
        return Column(name, kind="number", shifted=True, whole=False if pa.types.is_floating(kind) else None)
    if pa.types.is_decimal(kind):
        return Column(name, kind="number", shifted=False)
    if pa.types.is_temporal(kind):
        return Column(name, kind="date")
    inner, depth = innermost(kind)
    if is_sparse_type(kind) or (is_tensor(kind) and (depth > 1 or hasattr(storage(kind), "list_size"))):
        return Column(
            name, kind="image" if depth > 1 else "vector", shifted=True, whole=pa.types.is_integer(inner)
        )
    if (
        (is_text(inner) and storage(kind) == kind)
        or is_tensor(kind)
        or may_hold_images(kind)
        or message_field(kind)
    ):
        return Column(name)
    return Column(name, kind="other" if pa.types.is_nested(storage(kind)) else "category")
