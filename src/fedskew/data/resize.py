"""Images of mixed sizes, channels and depths, made alike so that they can be compared."""

import numpy as np
from PIL import Image

from fedskew.core.arrays import Array, cast_back
from fedskew.core.errors import FedSkewError


def channels_last(image: Array) -> Array:
    """An image as height x width x channels."""
    if image.ndim == 2:
        return image[:, :, None]
    return np.moveaxis(image, 0, 2) if image.shape[0] <= 4 < image.shape[2] else image


def resized(image: Array, like: Array) -> Array:
    """An image in the shape and on the scale of another."""
    if (image.shape, image.dtype) == (like.shape, like.dtype):
        return image
    if {image.ndim, like.ndim} - {2, 3}:
        raise FedSkewError(f"Rows of x have the shapes {like.shape} and {image.shape}. Give them one shape.")
    own, wanted = channels_last(image), channels_last(like)
    if own.shape[2] != wanted.shape[2]:
        colours = own[:, :, : 3 if own.shape[2] > 2 else 1]
        grey = colours.mean(axis=2, keepdims=True).astype(own.dtype)
        own = np.broadcast_to(
            colours if wanted.shape[2] > 2 else grey, (*own.shape[:2], 3 if wanted.shape[2] > 2 else 1)
        )
        if wanted.shape[2] in (2, 4):
            own = np.dstack([own, np.full(own.shape[:2], _white(image), own.dtype)])
    planes = np.moveaxis(own if own.dtype == np.uint8 else own.astype(np.float32), 2, 0)
    result = np.dstack([np.asarray(Image.fromarray(plane).resize(wanted.shape[1::-1])) for plane in planes])
    result = cast_back(result * (_white(like) / _white(image)), like.dtype)
    return (
        result.reshape(like.shape)
        if like.ndim == 2 or wanted.shape == like.shape
        else np.moveaxis(result, 2, 0)
    )


def _white(image: Array) -> float:
    return float(np.iinfo(image.dtype).max) if image.dtype.kind == "u" else 1.0
