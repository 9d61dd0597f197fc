"""Figures that need no pyplot and no screen, and text from data that is never read as mathematics."""

import io
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.mathtext import MathTextParser

from fedskew.core.arrays import Array
from fedskew.core.checks import check_number
from fedskew.core.errors import FedSkewError
from fedskew.core.files import PathLike, atomic
from fedskew.core.text import listed, printable, short

LEGEND_CLASSES = 20


class Picture(Figure):
    """A figure that shows itself in a notebook, whether or not pyplot was ever imported."""

    def savefig(self, fname: Any, *args: Any, **kwargs: Any) -> None:
        """Save with TrueType fonts, since publishers refuse Matplotlib's usual Type 3."""
        # PdfPages embeds its fonts later, by the settings of then.
        fonts = {} if type(fname).__name__ == "PdfPages" else {"pdf.fonttype": 42, "ps.fonttype": 42}
        with rc_context(fonts):  # type: ignore[arg-type]
            super().savefig(fname, *args, **kwargs)

    def _repr_png_(self) -> bytes:
        return png(self)


def new_figure(width: float, height: float) -> Figure:
    """An empty figure, in inches."""
    return Picture(figsize=(width, height), dpi=110, layout="constrained")


def axes_for(
    given: Any, figsize: Any, usual: tuple[float, float], count: int = 1, across: int = 1
) -> list[Axes]:
    """The caller's axes, or as many in a new figure of the caller's size or the usual one."""
    if given is not None:
        found = list(np.ravel(given))
        if figsize is not None:
            raise FedSkewError("figsize is the size of a new figure, so leave it out with ax.")
        if len(found) != count or not all(isinstance(each, Axes) for each in found):
            raise FedSkewError(f"ax must hold one of Matplotlib's Axes for each plot, which is {count} here.")
        return found
    if figsize is not None and np.shape(figsize) != (2,):
        raise FedSkewError(f"figsize is a width and a height in inches, such as (6, 3), not {figsize!r}.")
    figure = new_figure(
        *(check_number("figsize", side, 0.5, 100) for side in (usual if figsize is None else figsize))
    )
    return [figure.add_subplot(-(-count // across), across, place + 1) for place in range(count)]


def figure_of(axes: Axes) -> Figure:
    """The whole figure, also of axes in a subfigure."""
    return axes.figure.figure


def set_title(axes: Axes, title: object, width: int, *, by_caller: bool) -> None:
    """A title of lines that are `width` long. Only the caller's own may hold mathematics."""
    lines = list(map(printable, str(title).split("\n")))
    if by_caller and any(line.count("$") > 1 for line in lines):
        with suppress(ValueError):
            for line in lines:
                MathTextParser("path").parse(line)
            axes.set_title("\n".join(lines), fontsize=10, parse_math=True)
            return
    wrapped = (textwrap.fill(line, width, max_lines=3) for line in lines)
    axes.set_title("\n".join(wrapped), fontsize=10, parse_math=False, usetex=False)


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
