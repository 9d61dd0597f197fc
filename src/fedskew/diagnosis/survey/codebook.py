"""A codebook, from a mapping of columns or from example rows. It is public, and goes to every site."""

import math
import numbers
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np

from fedskew.core.errors import FedSkewError
from fedskew.core.files import read_json, reading
from fedskew.core.locations import is_path
from fedskew.core.text import either, listed, option
from fedskew.diagnosis.sample import MOST_CLASSES, censored_and_event
from fedskew.diagnosis.survey.messages import BLOCKS, Census, Description, Settings
from fedskew.diagnosis.survey.opening import open_site, own_name
from fedskew.diagnosis.survey.spelling import key_of, plain
from fedskew.diagnosis.survey.view import SiteColumn, check_keys, sampled_rows, view_of

# Under epsilon every bin adds much noise, so there are fewer than a site makes of its own accord.
_BINS = 16
# Example numbers are all that a column can hold if they come so many times each, on average.
_REPEATS = 3


def read_mapping(path: Path) -> Mapping[str, Any] | None:
    """The mapping in a TOML or JSON file, or None if the file may be a table."""
    if path.suffix.lower() == ".toml":
        with reading(path, "a codebook"):
            return tomllib.loads(path.read_text("utf-8-sig"))
    content = read_json(path) if path.suffix.lower() == ".json" else None
    return content if isinstance(content, dict) else None


def codebook_of(given: Any, settings: Settings) -> Census:
    """`given` is a mapping, a table of example rows, or a pair of features and labels."""
    if is_path(given):
        raise FedSkewError("codebook is a mapping or example rows, not a file's name. Use fs.read(file).")
    if isinstance(given, Mapping):
        census = _of_mapping(given, settings)
    else:
        x, y = given if isinstance(given, tuple) and len(given) == 2 else (given, None)
        census = _of_examples(x, y, settings)
    for each in census.all:
        if each.is_blank or len(each.values) > MOST_CLASSES:
            raise FedSkewError(
                f"The codebook has {len(each.values):,} values for {each.name!r}. A column needs a range, or "
                f"from 1 to {MOST_CLASSES:,} categories. Leave it out with {option('ignore')}."
            )
    if not census.all:
        raise FedSkewError("The codebook has no columns.")
    if census.label and census.label.kind == "category" and len(census.label.values) < 2:
        raise FedSkewError(f"The codebook has one class, {listed(census.label.values)}. Give all of them.")
    if census.time and census.label:
        censored_and_event(census.label.values)
    return census


def _of_mapping(mapping: Mapping[str, Any], settings: Settings) -> Census:
    check_keys(list(map(str, mapping)))
    entries = {key_of(str(name)): (str(name), entry) for name, entry in mapping.items()}

    def taken(name: str | None, role: str, numeric: bool | None) -> Description | None:
        if name is not None and key_of(name) not in entries:
            raise FedSkewError(f"The codebook lacks the {role} {name!r}. It has {listed(mapping)}.")
        return None if name is None else _of_entry(*entries.pop(key_of(name)), numeric)

    label = taken(settings.label, "label", False if settings.time else settings.numeric)
    time = taken(settings.time, "time", True)
    if time and not label:
        raise FedSkewError(f"With {option('time')}, a label must say whether the event was seen.")
    left_out = {key_of(name) for name in (*settings.ignore, settings.subject or "")}
    return Census([_of_entry(*entries[key], None) for key in sorted(entries.keys() - left_out)], label, time)


def _of_entry(name: str, entry: Any, numeric: bool | None) -> Description:
    """Two numbers are a range, unless they are a list of neighbouring whole ones, such as [0, 1]."""
    if not isinstance(entry, tuple | list | range | np.ndarray) or np.ndim(np.array(entry, object)) != 1:
        raise FedSkewError(
            f"The codebook has {listed([entry])} for {name!r}. Give {either('(low, high)', '[low, high]')}, "
            "or a list of categories."
        )
    values: list[Any] = [each.item() if isinstance(each, np.generic) else each for each in entry]
    is_date = all(isinstance(each, date) for each in values)
    is_range = len(values) == 2 and (is_date or all(isinstance(each, numbers.Real) for each in values))
    if is_range and numeric is None and not isinstance(entry, tuple) and isinstance(values[0], int):
        is_range = abs(values[1] - values[0]) != 1
    if numeric and not is_range:
        raise FedSkewError(f"{name!r} is a number, so the codebook needs its lowest and its highest value.")
    if not is_range or numeric is False:
        return Description(name, "category", list(dict.fromkeys(map(plain, values))))
    if is_date:
        values = [each.toordinal() - date(1970, 1, 1).toordinal() for each in values]
    if not -math.inf < values[0] < values[1] < math.inf:
        raise FedSkewError(f"The codebook's range of {name!r} must go from a low to a higher, finite value.")
    cuts = np.linspace(values[0], values[1], _BINS + 1)[1:-1]
    return Description(name, "date" if is_date else "number", cuts=cuts.tolist())


def _of_examples(x: Any, y: Any, settings: Settings) -> Census:
    site = open_site(x, y, settings, None, None)
    if settings.subject and own_name(site.data, settings.subject):
        site = open_site(x, y, settings, settings.subject, None)
    view = view_of(site.data, sampled_rows(site.data.rows), None, site.time, settings.numeric)
    label, time = (_of_column(each) if each else None for each in (view.label, view.time))
    return Census(list(map(_of_column, view.columns)), label, time)


def _of_column(column: SiteColumn) -> Description:
    described, values = Description(column.name, column.kind, column.names), column.values
    shares = np.arange(1, _BINS) / _BINS
    if column.kind in BLOCKS:
        low, high = np.quantile(np.nan_to_num(values), shares[[0, -1]], axis=0).tolist()
        return replace(described, form=column.form, width=values.shape[1], low=low, high=high)
    if column.kind in ("category", "findings"):
        return described
    distinct = np.unique(known := values[~np.isnan(values)])
    if len(distinct) <= min(_BINS, len(known) / _REPEATS):
        return replace(described, values=distinct.tolist())
    return replace(described, cuts=np.unique(np.quantile(known, shares)).tolist())
