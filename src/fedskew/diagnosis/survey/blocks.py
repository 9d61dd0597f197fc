"""An image, text or long vector as a few dozen components, by maps that do not depend on the data."""

from typing import Any

import numpy as np

from fedskew.core.arrays import BLOCK_VALUES, Array, Rows, chunks
from fedskew.core.streams import key, normal_at, stream
from fedskew.core.text import plural
from fedskew.data.cells import is_sparse
from fedskew.data.data import Data
from fedskew.data.matrices import as_matrix, in_one_shape, read_numbers
from fedskew.data.schema import Column
from fedskew.diagnosis.model.rows import Field
from fedskew.diagnosis.survey.messages import AgreedColumn, ColumnKind

# Images are averaged to this side. Along it, so many of the lowest frequencies of brightness and of colour
# are kept: enough to tell digits or clothes apart, and few enough for a site of some hundred rows.
_SIDE, _BRIGHTNESS, _COLOUR = 32, 7, 2
_IMAGE_COMPONENTS = _BRIGHTNESS**2 + 2 * _COLOUR**2
# The energy of one pixel that is off by one of 255 steps. It keeps the logarithm of a flat image finite.
_LEAST_ENERGY = 255.0**-2
# A vector of more entries than the first is projected to as many components as the second.
MOST_ENTRIES, _PROJECTED = 256, 48


@np.errstate(over="ignore", invalid="ignore")
def components(data: Data, column: Column, rows: Rows) -> tuple[ColumnKind, str, Array]:
    """A column's kind, how it is stored, and its rows' components. Those that overflow add to no sum."""
    if column.kind == "text":
        return "text", "words", _projected(as_matrix(data, column, rows, stream(0, "hashing")))
    first = read_numbers(data, column, rows[:1])
    if column.kind == "image" and _is_picture(np.asarray(first[0])):
        take = in_one_shape(data, column, rows)
        first = take(rows[:1])
        parts = chunks(len(rows), max(1, 8 * BLOCK_VALUES // first.size))
        form = "bytes" if first.dtype.kind == "u" else "plain numbers"
        return "image", form, np.concatenate([_frequencies(take(rows[part])) for part in parts])
    form = plural(first.shape[1] if is_sparse(first) else np.size(first[0]), "value")
    matrix = as_matrix(data, column, rows, stream(0, "hashing"))
    if matrix.shape[1] > MOST_ENTRIES:
        return "vector", form, _projected(matrix)
    return "vector", form, (matrix.toarray() if is_sparse(matrix) else matrix).astype(np.float32)


def fields_of(column: AgreedColumn) -> list[Field]:
    """The model's fields for the components that are compared."""
    fields = []
    for place in column.components:
        block = column.name
        if column.kind == "image" and place >= _IMAGE_COMPONENTS:
            block += " rest"
        fields.append(Field(f"{block} component {place + 1}", block=block))
    return fields


def _is_picture(image: Array) -> bool:
    """Whether an array is one plane, or up to four channels of one. Volumes and spectra are not."""
    return image.ndim == 2 or (image.ndim == 3 and min(image.shape[0], image.shape[2]) <= 4)


def _projected(matrix: Any) -> Array:
    directions = normal_at(key(0, "projection"), np.arange(matrix.shape[1]), _PROJECTED).astype(np.float32)
    return np.asarray((matrix if is_sparse(matrix) else np.nan_to_num(matrix)) @ directions, np.float32)


def _frequencies(images: Array) -> Array:
    """The lowest cosine coefficients, and the logarithms of the energy in the middle and the highest ones."""
    if images.ndim == 3:
        images = images[:, None]
    elif not images.shape[1] <= 4 < images.shape[3]:
        images = np.moveaxis(images, 3, 1)
    white = np.iinfo(images.dtype).max if images.dtype.kind == "u" else 1
    planes = images[:, : 3 if images.shape[1] > 2 else 1].astype(np.float32)
    np.nan_to_num(planes, copy=False, posinf=0, neginf=0)
    down, across = _cosines(planes.shape[2]) / white, _cosines(planes.shape[3])
    brightness = down @ planes.mean(axis=1) @ across.T
    green = planes[:, [planes.shape[1] // 2]]
    colour = down[:_COLOUR] @ (planes[:, [0, -1]] - green) @ across[:_COLOUR].T
    frequency = np.maximum.outer(np.arange(_SIDE), np.arange(_SIDE))
    high = frequency >= _SIDE // 2
    bands = (frequency >= _BRIGHTNESS) & ~high, high
    energies = [np.log(np.square(brightness[:, band]).sum(axis=1) + _LEAST_ENERGY) for band in bands]
    low = [each.reshape(len(images), -1) for each in (brightness[:, :_BRIGHTNESS, :_BRIGHTNESS], colour)]
    return np.column_stack([*low, *energies])


def _cosines(length: int) -> Array:
    """Frequencies x pixels: the cosine transform of a line that is first averaged to the common side."""
    from scipy.fft import dct

    edges = np.linspace(0, length, _SIDE + 1)[:, None]
    covered = np.diff((edges - np.arange(length)).clip(0, 1), axis=0) * _SIDE / length
    return np.asarray(dct(covered, norm="ortho", axis=0), np.float32)
