"""How the label is read: as classes, or as a number."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fedskew.core.arrays import Array, Rows, lumping
from fedskew.core.encode import Coded
from fedskew.core.errors import FedSkewError, Notes
from fedskew.core.text import either, plural
from fedskew.data.labels import is_continuous
from fedskew.data.schema import Column

MOST_CLASSES = 1_000
# So few distinct numbers are classes, unless the user says otherwise.
_FEW = 10


@dataclass(frozen=True)
class Labels:
    """Some rows' labels: codes of `classes`, or numbers. `notes` say how they were read.

    With `lumped`, the last class holds all the rare ones.
    """

    y: Array
    notes: list[str]
    classes: list[Any] | None = None
    lumped: bool = False


def looks_numeric(labels: Coded) -> bool:
    """Whether numbers are measurements. Classes are few, or counted from 0 or 1, or about equally common."""
    values, totals = labels.values, labels.totals
    if values.dtype.kind not in "iuf" or len(values) <= _FEW:
        return is_continuous(labels)
    rare = len(values) > 50 and np.median(totals) < min(totals.max() / 4, 20)
    if (values % 1 != 0).any() or rare or len(values) > max(50, len(labels.codes) / 4):
        return True
    counted = values[0] in (0, 1) and values[-1] - values[0] < 1.1 * len(values)
    ends, middle = max(1, len(totals) // 8), np.median(totals)
    thin = [part.mean() < middle / 2 for part in (totals[:ends], totals[-ends:])]
    # A measurement's frequencies change smoothly from value to value, and thin out towards the ends.
    smooth = totals.std() > 0 and np.diff(np.sqrt(totals)).var() < np.sqrt(totals).var()
    # Counts pile up at 0 instead, and their long tail has holes.
    piled = not counted and totals[:ends].mean() > 4 * middle >= 2 * totals[-ends:].mean()
    return bool(piled or (smooth and (all(thin) if counted else any(thin))))


def check_numbers(labels: Coded) -> None:
    """Fail unless the labels are finite numbers."""
    if labels.values.dtype.kind not in "iuf":
        raise FedSkewError(f"A numeric target must be numbers, not values such as {labels.values[0]!s}.")
    if not np.isfinite(labels.values).all():
        raise FedSkewError("Some labels are infinite. Drop those rows.")


def read_labels_of(every: Coded, rows: Rows, numeric: bool | None, column: Column, notes: Notes) -> Labels:
    """The labels of some rows."""
    names, is_number = dict(enumerate(column.class_names or ())), every.values.dtype.kind in "iuf"
    guessed = numeric is None and is_number and not names
    if numeric is None:
        numeric = guessed and looks_numeric(every)
    if numeric:
        check_numbers(every)
        said = f"The label is read as a number, with {plural(len(every.values), 'distinct value')}."
        if guessed and (every.values % 1 == 0).all() and len(every.values) <= max(50, len(every.codes) / 4):
            said += f" If they are classes, say so with {either('numeric=False', '--classes')}."
            notes.warn(said)
        return Labels(every.values[every.codes[rows]].astype(np.float64), [said])
    said = f"The label is read as {plural(len(every.values), 'class')}."
    if is_number and not names and len(every.values) > 2:
        said += f" If it is a number, say so with {either('numeric=True', '--numeric')}."
    coded = every.only(rows)
    classes = [names.get(value, value) for value in coded.values.tolist()]
    if len(classes) <= MOST_CLASSES:
        return Labels(coded.codes.astype(np.int64), [said], classes)
    common = np.sort(np.argsort(-coded.totals, kind="stable")[:MOST_CLASSES])
    notice = f"Only the {MOST_CLASSES:,} commonest classes are told apart."
    y = lumping(common, len(classes))[coded.codes]
    return Labels(y, [said, notice], [*(classes[c] for c in common), "(other)"], lumped=True)
