"""Images in one form, since a site cannot know the size or the channels of the others' images."""

import numpy as np

from fedskew.core.arrays import BLOCK_VALUES, chunks
from fedskew.core.types import Array, Rows
from fedskew.data.data import Data
from fedskew.data.schema import Column
from fedskew.numerics.matrices import in_one_shape

_SIDE = 32


def is_picture(image: Array) -> bool:
    """Whether an array is one plane, or up to four channels of one. Volumes and spectra are not."""
    return image.ndim == 2 or (image.ndim == 3 and min(image.shape[0], image.shape[2]) <= 4)


def common_form(data: Data, column: Column, rows: Rows) -> tuple[Array, str]:
    """Each image as 32 x 32 brightnesses and two planes of 16 x 16 colour differences; and their type."""
    take = in_one_shape(data, column, rows)
    first = take(rows[:1])
    parts = chunks(len(rows), max(1, 8 * BLOCK_VALUES // first.size))
    kind = "bytes" if first.dtype.kind == "u" else "plain numbers"
    return np.concatenate([_reduced(take(rows[part])) for part in parts]), kind


def _reduced(images: Array) -> Array:
    if images.ndim == 3:
        images = images[:, None]
    elif not images.shape[1] <= 4 < images.shape[3]:
        images = np.moveaxis(images, 3, 1)
    white = np.iinfo(images.dtype).max if images.dtype.kind == "u" else 1
    planes: Array = np.nan_to_num(
        images[:, : 3 if images.shape[1] > 2 else 1].astype(np.float32), posinf=0, neginf=0
    )
    planes = _averaging(planes.shape[2], _SIDE) @ planes @ _averaging(planes.shape[3], _SIDE).T / white
    light, half = planes.mean(axis=1, keepdims=True), _averaging(_SIDE, _SIDE // 2)
    # Doubled, a pixel of half the resolution weighs as much as the four that it stands for.
    colour = 2 * half @ (planes[:, [0, -1]] - light) @ half.T
    return np.hstack([each.reshape(len(images), -1) for each in (light, colour)], dtype=np.float32)


def _averaging(length: int, side: int) -> Array:
    """Side x length: the share of each new pixel that each old one covers."""
    edges = np.linspace(0, length, side + 1)[:, None]
    return np.asarray(np.diff((edges - np.arange(length)).clip(0, 1), axis=0) * side / length, np.float32)
