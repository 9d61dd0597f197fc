"""Figures that need no pyplot and no screen, and text that is never read as mathematics."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from fedskew.core.errors import FedSkewError
from fedskew.core.files import PathLike, atomic
from fedskew.core.text import listed, short
from fedskew.core.types import Array

LEGEND_CLASSES = 20


class Picture(Figure):
    """A figure that shows itself in a notebook, whether or not pyplot was ever imported."""

    def _repr_png_(self) -> bytes:
        return png(self)


def new_figure(width: float, height: float) -> Figure:
    """An empty figure, in inches."""
    return Picture(figsize=(width, height), dpi=110, layout="constrained")


def png(figure: Figure) -> bytes:
    """The figure as a PNG file."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", metadata={"Software": None})
    return buffer.getvalue()


def image_format(path: PathLike) -> str:
    """The format that a file's ending asks for."""
    ending, known = Path(path).suffix.lower()[1:], ("png", "svg", "pdf", "jpg", "jpeg", "webp")
    if ending not in known:
        raise FedSkewError(f"The name of a plot must end in one of {listed(known)}, unlike {path}.")
    return ending


def save(figure: Figure, path: PathLike, overwrite: bool) -> None:
    """Write the figure whole or not at all."""
    with atomic(path, overwrite) as draft:
        figure.savefig(draft, format=image_format(path))


def class_colours(count: int) -> Array:
    """Distinct colours for a legend, or a scale for more classes than a legend holds."""
    if count <= 10:
        return np.asarray(colormaps["tab10"](np.arange(count)))
    if count <= LEGEND_CLASSES:
        return np.asarray(colormaps["tab20"](np.r_[0:20:2, 1:20:2][:count]))
    return np.asarray(colormaps["turbo"](np.linspace(0, 1, count)))


def spread(count: int, most: int) -> Array:
    """All of the places 0 to count - 1, or `most` evenly spaced ones."""
    return np.arange(count) if count <= most else np.linspace(0, count - 1, most).round().astype(int)


def label_ticks(axis: Axis, names: Sequence[Any], most: int, upright: bool = False) -> None:
    """Name at most `most` of the places 0, 1, 2 and so on."""
    places = range(0, len(names), -(-len(names) // most))
    texts = [short(names[place], 18) for place in places]
    crowded = not upright and sum(len(text) + 1 for text in texts) > 3.5 * most
    turn: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    axis.set_ticks(places, texts, parse_math=False, usetex=False, fontsize=9, **turn)
