"""Shifts of images."""

import dataclasses
import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from fedskew.core.checks import check_choice, check_number, check_whole
from fedskew.core.errors import FedSkewError
from fedskew.core.types import Array
from fedskew.core.values import value
from fedskew.shifts.base import Batch, Block, Setting, Shift, as_list, check_levels, levels


def channel_axis(shape: tuple[int, ...], layout: str | None, who: str) -> int | None:
    """Where the channels are in a batch of images of this shape: 1, 3, or None for grey images."""
    if len(shape) == 2:
        return None
    if len(shape) != 3:
        raise FedSkewError(
            f"{who} needs images, but a row of x has the shape {shape}. For flattened images give their "
            "shape, as in shape=[28, 28]."
        )
    if layout is not None:
        return 1 if layout == "channels-first" else 3
    first, last = shape[0] <= 4, shape[2] <= 4
    if first == last:
        raise FedSkewError(
            f"{who} cannot tell where the channels are in images of the shape {shape}. "
            "Give layout='channels-first' or layout='channels-last'."
        )
    return 1 if first else 3


@value
class ImageShift(Shift):
    """A shift that sees every batch as rows x channels x height x width."""

    layout: Literal["channels-first", "channels-last"] | None = dataclasses.field(default=None, kw_only=True)
    shape: Sequence[int] | None = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.layout is not None:
            check_choice("layout", self.layout, ("channels-first", "channels-last"))
        if self.shape is not None:
            self._set("shape", tuple(check_whole("shape", side) for side in as_list(self.shape)))
        super().__post_init__()

    def _aim(self, blocks: Sequence[Block]) -> list[tuple[Block, Shift]]:
        # Failing images, flat rows of pixels will do, in a vector or in a column each.
        by_kind = (
            [block for block in blocks if block.kind == kind] for kind in ("image", "vector", "numbers")
        )
        return super()._aim(next(filter(None, by_kind), []))

    def change_x(self, x: Array, batch: Batch) -> Array:
        """The shifted images."""
        who, shape = type(self).__name__, tuple(self.shape or x.shape[1:])
        if math.prod(shape) != math.prod(x.shape[1:]):
            raise FedSkewError(f"{who} has shape={list(shape)}, but a row of x has {x[0].size:,} values.")
        axis = channel_axis(shape, self.layout, who)
        images = x.reshape(len(x), *shape)
        planes = images[:, None] if axis is None else np.moveaxis(images, axis, 1)
        changed = self._change(planes, batch.params)
        if changed is planes:
            return x
        return (changed[:, 0] if axis is None else np.moveaxis(changed, 1, axis)).reshape(x.shape)

    @abstractmethod
    def _change(self, images: Array, params: Mapping[str, Any]) -> Array: ...


def _floats(images: Array) -> Array:
    return images.astype(np.result_type(images.dtype, np.float32), copy=False)


@value
class Rotate(ImageShift):
    """Turn each client's images anticlockwise. Right angles are exact; others are bilinear.

    The frame keeps its size: corners are cut off, and what is uncovered is 0.

    Parameters
    ----------
    angles : list or float
        Degrees, given to the clients in turn. One number rises from 0 at client 0 to that angle.
    layout : "channels-first" or "channels-last", optional
        Needed only where the shape does not tell.
    shape : list, optional
        The shape of one image, if the rows are flat.

    Examples
    --------
    >>> part = fs.partition([0] * 8, clients=4, shifts=[fs.Rotate([0, 90])])
    >>> part.truth["rotate"]["angle"].tolist()
    [0.0, 90.0, 0.0, 90.0]
    """

    angles: float | Sequence[float]

    def _check(self) -> None:
        self._set("angles", check_levels("angles", self.angles))

    def draw(self, setting: Setting) -> Mapping[str, Array]:
        """Each client's `angle`, and its `group` of clients with the same angle."""
        angle = levels(self.angles, setting)
        return {"angle": angle, "group": np.unique(angle % 360, return_inverse=True)[1]}

    def _changes_at(self, drawn: Mapping[str, Array]) -> Array:
        return np.asarray(drawn["angle"] % 360 != 0)

    def _change(self, images: Array, params: Mapping[str, Any]) -> Array:
        turns, rest = divmod(float(params["angle"]) % 360, 90)
        if rest:
            flat = _floats(images).reshape(-1, math.prod(images.shape[2:]))
            warp = _rotation(float(params["angle"]), *images.shape[2:], flat.dtype)
            return np.asarray(warp @ flat.T).T.reshape(images.shape)
        if not turns:
            return images
        turned = np.rot90(images, int(turns), (2, 3))
        if turned.shape == images.shape:
            return turned
        side = min(images.shape[2:])
        tall, wide = (slice((n - side) // 2, (n + side) // 2) for n in images.shape[2:])
        framed = np.zeros_like(images)
        framed[:, :, tall, wide] = turned[:, :, wide, tall]
        return framed


@lru_cache(maxsize=16)
def _rotation(angle: float, height: int, width: int, dtype: np.dtype[Any]) -> Any:
    """Bilinear rotation as a sparse matrix on the pixels, worked out once for all images."""
    from scipy.sparse import csr_array

    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    centre = np.array([[height - 1], [width - 1]]) / 2
    down, across = np.indices((height, width)).reshape(2, -1) - centre
    origin = np.array([cos * down + sin * across, cos * across - sin * down]) + centre
    corners = np.floor(origin).astype(np.int64) + np.array([[0, 0], [0, 1], [1, 0], [1, 1]])[:, :, None]
    weights = (1 - np.abs(corners - origin)).prod(axis=1)
    used = (weights > 0) & ((corners >= 0) & (corners <= 2 * centre)).all(axis=1)
    cells = np.nonzero(used)[1], (corners[:, 0] * width + corners[:, 1])[used]
    return csr_array((weights[used].astype(dtype), cells), shape=(height * width,) * 2)


@value
class Blur(ImageShift):
    """Gaussian blur. Client k of K gets the radius sigma * k / (K - 1), in pixels.

    Parameters
    ----------
    sigma : float or list
        A list's values go to the clients in turn.
    layout, shape
        As for `Rotate`.
    """

    sigma: float | Sequence[float] = 1.5

    def _check(self) -> None:
        self._set("sigma", check_levels("sigma", self.sigma, 0, 1000))

    def draw(self, setting: Setting) -> Mapping[str, Array]:
        """Each client's `sigma`."""
        return {"sigma": levels(self.sigma, setting)}

    def _changes_at(self, drawn: Mapping[str, Array]) -> Array:
        return np.asarray(drawn["sigma"] > 0)

    def _change(self, images: Array, params: Mapping[str, Any]) -> Array:
        from scipy.ndimage import gaussian_filter

        sigma = params["sigma"]
        return np.asarray(gaussian_filter(_floats(images), sigma, axes=(2, 3))) if sigma else images


@value
class Color(ImageShift):
    """A camera for each client: factors on brightness, on contrast, and on each colour channel.

    Each factor is drawn uniformly from 1 - amount to 1 + amount. Contrast turns about the image's own
    mean. Grey images have no tint, and an alpha channel is left alone.

    Parameters
    ----------
    brightness, contrast, tint : float
        Amounts from 0 to 1.
    layout, shape
        As for `Rotate`.
    """

    brightness: float = 0.4
    contrast: float = 0.4
    tint: float = 0.2

    def _check(self) -> None:
        for name in ("brightness", "contrast", "tint"):
            check_number(name, getattr(self, name), 0, 1)

    def draw(self, setting: Setting) -> Mapping[str, Array]:
        """Each client's `brightness`, `contrast` and three `tint` factors."""
        draws = setting.rng.uniform(-1, 1, (setting.clients, 5)) * setting.is_chosen[:, None]
        return {
            "brightness": 1 + self.brightness * draws[:, 0],
            "contrast": 1 + self.contrast * draws[:, 1],
            "tint": 1 + self.tint * draws[:, 2:],
        }

    def _change(self, images: Array, params: Mapping[str, Any]) -> Array:
        result = images.astype(np.result_type(images.dtype, np.float32), order="C")
        colours = result[:, :3] if images.shape[1] == 4 else result
        tint = params["tint"][:, None, None] if colours.shape[1] == 3 else 1
        gain = np.asarray(params["brightness"] * tint, result.dtype)
        contrast = float(params["contrast"])
        mean = colours.reshape(len(images), -1).mean(axis=1)[:, None, None, None]
        colours *= gain * contrast
        colours += gain * (1 - contrast) * mean
        return result
