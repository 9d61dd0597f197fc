"""Signs in the profiles that a site keeps a column in its own way: a sentinel, a constant, another unit."""

import numpy as np

from fedskew.core.arrays import Mask
from fedskew.diagnosis.model.profiles import Numbers, Profiles, quantiles
from fedskew.diagnosis.result import ALPHA

_USUAL_CODES = (-9999, -999, -99, -9, -1, 99, 999, 9999, 99999)
# Any other value may be a code if it lies so many interquartile ranges from the median: 3.4 deviations.
_FAR = 2.5
# A column with no more values than this is a scale, and a rare grade of it is no code.
GRADES = 7


def sentinels(numbers: Numbers, column: int) -> list[float]:
    """The lowest and the highest repeated value, where it may be a code for "not measured"."""
    values, counts = numbers.distribution(column)
    found = []
    for end, extreme in enumerate((np.fmin, np.fmax)):
        value = float(extreme.reduce(numbers.ends[:, end, column]))
        inner = values < value if end else values > value
        if inner.sum() < 3 or counts[inner].sum() < 0.99 * counts[values != value].sum():
            continue
        low, middle, high = quantiles(values[inner], counts[inner], [0.25, 0.5, 0.75])
        is_code = value in _USUAL_CODES and (low >= 0 if value == -1 else abs(value - middle) > high - low)
        if is_code or (numbers.distinct[column] > GRADES and abs(value - middle) > _FAR * (high - low) > 0):
            found.append(value)
    return found


def constant_sites(numbers: Numbers, column: int) -> Mask:
    """The sites that have a single value, in more rows than chance would give it."""
    low, high = numbers.ends[:, :, column].T
    constant = low == high
    # A site can well have only one of a few values.
    if not constant.any() or constant.all() or numbers.distinct[column] <= GRADES:
        return np.zeros(len(low), bool)
    values, counts = numbers.distribution(column)
    share = counts[np.minimum(np.searchsorted(values, low), len(values) - 1)] / counts.sum()
    return np.asarray(constant & (numbers.known[:, column] * np.log(share) < np.log(ALPHA**2 / len(low))))


def set_aside(profiles: Profiles) -> Mask:
    """The fields that give a site away by a unit, or by a constant that the other sites hardly have.

    A model would tell that site by the column, and could no longer compare its labels with the others'.
    """
    layout, numbers = profiles.layout, profiles.numbers
    found = np.zeros(len(layout.fields), bool)
    for column, place in enumerate(np.flatnonzero(layout.is_number).tolist()):
        field = layout.fields[place]
        if field.block is not None or field.is_date or not field.modelled:
            continue
        constant, rescaled = constant_sites(numbers, column), numbers.on_another_scale(column)
        if constant.any():
            values, counts = numbers.distribution(column, ~constant)
            constant &= counts @ (values[:, None] == numbers.ends[:, 0, column]) < counts.sum() / GRADES
        # Where most sites are like that, they are stretches of the column, which the model needs.
        found[place] = 0 < np.mean(constant | rescaled) <= 0.5
    return found
