"""Columns of codes, with the labels that a statistics package keeps for them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fedskew.core.arrays import Cells
from fedskew.core.errors import Notes
from fedskew.core.text import listed


@dataclass(frozen=True)
class LabelledFile:
    """A file's Arrow table, and {code: label} for some of its columns."""

    table: Any
    labels: Mapping[str, Mapping[Any, str]]


def with_value_labels(files: Sequence[LabelledFile], notes: Notes) -> list[Any]:
    """The files' tables. A column becomes categories if each of its values has a label, in every file."""
    tables, partly, at_odds = [file.table for file in files], [], []
    for name in dict.fromkeys(name for file in files for name in file.labels):
        labels = [file.labels.get(name, {}) for file in files]
        present = [file.table[name].drop_null().unique().to_pylist() for file in files]
        pairs = list(zip(labels, present, strict=True))
        used = {(code, known[code]) for known, codes in pairs for code in known.keys() & codes}
        if not used:
            continue
        if all(known.keys() >= set(codes) for known, codes in pairs):
            for place, (known, codes) in enumerate(pairs):
                table = tables[place]
                cells = _categories(table[name], sorted(codes), _distinct(known))
                tables[place] = table.set_column(table.column_names.index(name), name, cells)
            continue
        partly.append((name, *max(used, key=str)))
        if len(dict(used)) < len(used):
            at_odds.append(name)
    if partly:
        name, code, label = partly[0]
        notes.tell(
            f"Only some values of {listed(column for column, *_ in partly)} have labels, so the codes are "
            f"kept and count as values. In {name!r}, {_spelled(code)} is {label!r}."
        )
    if at_odds:
        notes.warn(f"The files give different labels to the same codes of {listed(at_odds)}. Recode them.")
    return tables


def _spelled(code: Any) -> str:
    return str(int(code) if isinstance(code, float) and code.is_integer() else code)


def _distinct(labels: Mapping[Any, str]) -> dict[Any, str]:
    """The labels, each followed by its code if another code has it too. A blank one is its code."""
    names = {code: label.strip() or _spelled(code) for code, label in labels.items()}
    while shared := {name for name, count in Counter(names.values()).items() if count > 1}:
        names |= {code: f"{name} ({_spelled(code)})" for code, name in names.items() if name in shared}
    return names


def _categories(cells: Cells, codes: list[Any], names: Mapping[Any, str]) -> Cells:
    places = pc.index_in(cells, value_set=pa.array(codes, cells.type)).combine_chunks()
    return pa.DictionaryArray.from_arrays(places, pa.array([names[code] for code in codes], pa.string()))
