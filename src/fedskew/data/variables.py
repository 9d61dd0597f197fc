"""Features of one value a row, as numbers that do not depend on how they were stored."""

import math
import re
from dataclasses import dataclass, replace

import numpy as np

from fedskew.core.arrays import Array, Cells, Rows
from fedskew.core.encode import encode
from fedskew.core.errors import FedSkewError, Notes
from fedskew.core.text import joined, option, plural
from fedskew.data.cells import holds_arrays, is_sparse, to_arrow
from fedskew.data.data import Data
from fedskew.data.matrices import read_numbers
from fedskew.data.schema import Column

# A category is told apart from this many others. Rarer ones count as one.
_MOST_CATEGORIES = 30
# A vector of up to this many values is a few measurements, each with a unit of its own.
_NARROW = 50
# The codes for a missing value: -99, -99.9, 999 and so on. A -9 or a 99 is too often meant as it stands.
_MISSING_CODE = re.compile(r"(-9{2,}|9{3,})\.(0|9+)")
# A float32 keeps any decimal of this many digits.
_FLOAT32_DIGITS = 6
_TICKS = {"day": 1} | {unit: 86_400 * 1000**power for power, unit in enumerate(["s", "ms", "us", "ns"])}


@dataclass(frozen=True)
class Variable:
    """One value a row. `values` is float64 with NaN where it is missing; a category's values are its codes.

    A date's values count ticks, of which a day has `ticks`.
    """

    name: str
    values: Array
    categories: Array | None = None
    ticks: int | None = None


def sort_features(data: Data, rows: Rows, who: str) -> tuple[list[Variable], list[Column]]:
    """The features that are single values, read for these rows; and the images, embeddings and texts."""
    features, variables, wide = data.features(who), [], []
    single = [column for column in features if not column.is_array and column.kind != "text"]
    cells = data.take(rows, single)
    for column in features:
        if column.name in cells:
            if column.reading is not None:
                column.reading.say(data.notes)
            variables.append(_variable(column, column.typed(to_arrow(cells[column.name]))))
        elif column.kind == "vector" and _is_narrow(read_numbers(data, column, rows[:1])):
            prefix = "x" if len(features) == 1 else column.name
            variables += _spread(prefix, read_numbers(data, column, rows), data.notes)
        else:
            wide.append(column)
    return variables, wide


def comparable_features(data: Data, rows: Rows, who: str) -> tuple[list[Variable], list[Column]]:
    """`sort_features`, without what tells only how a site has stored its numbers."""
    variables, wide = sort_features(data, rows, who)
    stated = {column.name for column in data.schema.features if column.kind_stated}
    for place, variable in enumerate(variables):
        if variable.categories is None and variable.ticks is None:
            values = as_entered(variable.values)
            if variable.name not in stated and (codes := missing_codes(values)):
                coded = np.isin(values, codes)
                values[coded] = np.nan
                data.notes.warn(
                    f"Column {variable.name!r} has {joined(codes)} in {plural(int(coded.sum()), 'row')}, far "
                    "from its other values, which was read as missing. If it is a measurement, say with "
                    f"{option('kinds')} that the column is a number."
                )
            variables[place] = replace(variable, values=values)
    return variables, wide


def as_entered(values: Array) -> Array:
    """Numbers with the error of a float32 taken out, so that its 0.1 equals that of a float64."""
    with np.errstate(over="ignore"):
        places = np.flatnonzero((values.astype(np.float32) == values) & (np.rint(values) != values))
    stored = values[places]
    scale = 10 ** (_FLOAT32_DIGITS - 1 - np.floor(np.log10(np.abs(stored))))
    decimals = np.rint(stored * scale) / scale
    values = values.copy()
    values[places] = np.where(decimals.astype(np.float32) == stored, decimals, stored)
    return values


def missing_codes(values: Array) -> list[float]:
    """Outermost values such as -9999, if they lie well clear of the others on their side of 0.

    That is by twice the width of the others' middle 98%, and by its own distance from 0. The sites of a
    survey each decide alone and must agree, so no single row may tip this.
    """
    codes = []
    for sign in (-1, 1):
        outward, ends = sign * values, []
        end = np.fmax.reduce(outward, initial=0)
        while _MISSING_CODE.fullmatch(str(sign * end)):
            ends.append(end)
            end = outward.max(initial=0, where=outward < end)
        if ends:
            others = outward[outward < ends[-1]].clip(0)
            low, high = np.quantile(others, [0.01, 0.99]) if len(others) else (0, 0)
            codes += [float(sign * code) for code in ends if code - high > max(2 * (high - low), high)]
    return codes


def _is_narrow(first: Cells) -> bool:
    row = first[0] if not is_sparse(first) and holds_arrays(first) else first
    return math.prod(row.shape) <= _NARROW


def _spread(prefix: str, block: Cells, notes: Notes) -> list[Variable]:
    """A variable for each column of a narrow matrix."""
    from fedskew.data.spelling import read_text

    block = block.toarray() if is_sparse(block) else block
    if holds_arrays(block):
        raise FedSkewError(
            f"The vectors in {prefix!r} differ in length or are missing. Pad or drop those rows."
        )
    variables = []
    for j, cells in enumerate(block.reshape(len(block), -1).T):
        name = f"{prefix}{j}"
        if cells.dtype.kind in "biuf":
            variables.append(Variable(name, _finite(cells)))
            continue
        text = to_arrow(cells.astype(object)).cast("string")
        reading = read_text(text, name)
        reading.say(notes)
        variables.append(_variable(Column(name, kind=reading.kind or "category"), reading.typed(text)))
    return variables


def _finite(column: Array) -> Array:
    values = column.astype(np.float64)
    return np.where(np.isfinite(values), values, np.nan)


def _variable(column: Column, cells: Cells) -> Variable:
    import pyarrow as pa

    from fedskew.data.arrow_types import plain_values

    if column.kind == "other":
        raise FedSkewError(
            f"Column {column.name!r} holds {cells.type}, which is no number, category, date, text, image or "
            f"vector. Name the features without it, with {option('x')}."
        )
    cells, ticks = plain_values(cells), None
    if column.kind == "date":
        ticks = _TICKS[getattr(cells.type, "unit", "day" if cells.type.bit_width == 32 else "ms")]
        cells = cells.cast(pa.int32() if cells.type.bit_width == 32 else pa.int64())
    if column.kind != "category":
        return Variable(column.name, _finite(cells.to_numpy(zero_copy_only=False)), ticks=ticks)
    values, known = np.full(len(cells), np.nan), ~np.asarray(cells.is_null(nan_is_null=True))
    if not known.any():
        return Variable(column.name, values)
    coded = encode(cells.filter(known), f"values in column {column.name!r}")
    values[known] = coded.codes
    names = dict(enumerate(column.class_names or ()))
    categories = (
        np.array([names.get(code, code) for code in coded.values.tolist()]) if names else coded.values
    )
    return Variable(column.name, values, categories)


def _z_scores(values: Array) -> Array:
    """Standardised values, cut off at five deviations. Missing ones become 0."""
    known = values[~np.isnan(values)]
    if not len(known) or known.min() == known.max():
        return np.zeros(len(values))
    return np.asarray(np.nan_to_num(np.clip((values - known.mean()) / known.std(), -5, 5)))


def expand(variable: Variable) -> Array:
    """A column as numbers: scaled values or indicators of its commonest categories, and of missing values."""
    missing = np.isnan(variable.values)
    if variable.categories is None:
        parts = [_z_scores(variable.values)[:, None]]
    else:
        totals = np.bincount(variable.values[~missing].astype(np.int64))
        common = np.argsort(-totals, kind="stable")[:_MOST_CATEGORIES]
        parts = [(variable.values[:, None] == common) * math.sqrt(2)]
    if missing.any():
        parts.append(missing[:, None] * math.sqrt(2))
    return np.hstack(parts).astype(np.float32)
