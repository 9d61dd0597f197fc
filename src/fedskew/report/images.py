"""A grid of sample images."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from fedskew.core.errors import FedSkewError
from fedskew.core.types import Array
from fedskew.numerics.resize import channels_last
from fedskew.report.canvas import axes_for, figure_of, set_title


def _grey_or_rgb(image: Array) -> Array:
    if image.ndim not in (2, 3):
        raise FedSkewError(
            f"plot_samples needs images, but a row of x has the shape {image.shape}. Reshape x."
        )
    image = channels_last(image)
    return image[..., :3] if image.shape[2] >= 3 else image[..., 0]


def image_grid(lines: Mapping[str, Sequence[tuple[Array, str]]], title: str, ax: Any, figsize: Any) -> Figure:
    """Lines of captioned images. All share one scale of brightness, so that they can be compared."""
    images = [image for line in lines.values() for image, _ in line]
    if not images:
        raise FedSkewError("These clients have no rows to show.")
    low, high = min(float(np.nanmin(i)) for i in images), max(float(np.nanmax(i)) for i in images)
    across = max(map(len, lines.values()))
    (axes,) = axes_for(ax, figsize, (0.62 * across + 1.1, 0.78 * len(lines) + 0.4 * bool(title)))
    for down, line in enumerate(lines.values()):
        for place, (image, caption) in enumerate(line):
            pixels = (_grey_or_rgb(image) - np.float64(low)) / ((high - low) or 1)
            box = (place, place + 0.92, 1.25 * down + 0.92, 1.25 * down)
            axes.imshow(pixels, cmap="gray", vmin=0, vmax=1, extent=box, interpolation="nearest")
            axes.text(
                place + 0.46, box[2] + 0.04, caption, ha="center", va="top", fontsize=8, parse_math=False
            )
    axes.set(xlim=(0, across), ylim=(1.25 * len(lines), 0), xticks=[])
    axes.set_yticks(1.25 * np.arange(len(lines)) + 0.46, list(lines), parse_math=False, fontsize=9)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    set_title(axes, title, 200, by_caller=True)
    return figure_of(axes)
