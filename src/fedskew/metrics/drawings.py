"""Drawings of a clients x classes table, and of sample images.

The figures need no pyplot and no screen, and text from data is never read as mathematics.
"""

import io
import textwrap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize, PowerNorm
from matplotlib.figure import Figure
from matplotlib.mathtext import MathTextParser
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from fedskew.core.arrays import Array
from fedskew.core.checks import check_number
from fedskew.core.errors import FedSkewError
from fedskew.core.files import atomic
from fedskew.core.locations import PathLike
from fedskew.core.text import listed, printable, short
from fedskew.data.images import channels_last
from fedskew.splitting.allocation.counts import Occupied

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
    ending, known = Path(str(path)).suffix.lower()[1:], ("png", "svg", "pdf", "jpg", "jpeg", "webp")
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


_NAMED_CLIENTS = 40
_MOST_CLIENTS = 300
_MOST_CLASSES, _BANDS = 1000, 250


@dataclass(frozen=True)
class ShownCounts:
    """The clients to draw. `clients` is None where there are too many to name."""

    table: Array
    clients: Sequence[Any] | None
    classes: Sequence[str]
    caption: str
    in_bands: bool = False


def arrange(counts: Occupied, clients: Sequence[Any], classes: Sequence[str]) -> ShownCounts:
    """Few clients stay in order. Many are sorted by their commonest label, and thinned out evenly.

    Of very many classes, neighbours are drawn as one, under the name of the first.
    """
    band = -(-len(classes) // _BANDS) if len(classes) > _MOST_CLASSES else 1
    shown, caption, (count, _) = np.arange(len(clients)), "client", counts.shape
    if count > _NAMED_CLIENTS:
        most, commonest = np.zeros(count, counts.rows.dtype), np.full(count, len(classes))
        np.maximum.at(most, counts.line, counts.rows)
        top = counts.rows == most[counts.line]
        np.minimum.at(commonest, counts.line[top], counts.column[top])
        order = np.lexsort((-most / np.maximum(counts.sizes, 1), commonest % max(len(classes), 1)))
        shown = order[spread(count, _MOST_CLIENTS)]
        caption = f"{count:,} clients, by commonest label"
        if len(shown) < count:
            caption = f"{len(shown)} of {caption}"
    cells = counts.sparse()[shown].tocoo()
    table = np.zeros((len(shown), len(classes[::band])), counts.rows.dtype)
    np.add.at(table, (cells.row, cells.col // band), cells.data)
    if band > 1:
        caption += f"; {band:,} neighbouring labels are drawn as one"
    return ShownCounts(
        table, clients if count <= _NAMED_CLIENTS else None, classes[::band], caption, band > 1
    )


def _client_axis(axes: Axes, counts: ShownCounts, most: int) -> None:
    axes.set_xlabel(counts.caption)
    axes.set_xlim(-0.5, len(counts.table) - 0.5)
    if counts.clients is None:
        axes.set_xticks([])
    else:
        label_ticks(axes.xaxis, counts.clients, most)


def _shares(table: Array) -> Array:
    return np.asarray(table / np.maximum(table.sum(axis=1, keepdims=True), 1))


def draw_bars(axes: Axes, counts: ShownCounts, colours: Array, shares: bool, ticks: int = 25) -> None:
    """One stacked bar a client, drawn as one shape a class."""
    table = _shares(counts.table) if shares else counts.table
    half = 0.5 if counts.clients is None else 0.42
    edges = (np.arange(len(table))[:, None] + np.array([-half, -half, half, half])).ravel()
    tops = np.cumsum(table, axis=1)
    solid = np.tile([False, True, True, False], len(table))
    for c in np.flatnonzero(table.any(axis=0)):
        low = np.repeat(tops[:, c] - table[:, c], 4)
        high = np.where(solid, np.repeat(tops[:, c], 4), low)
        axes.fill_between(edges, low, high, color=colours[c], linewidth=0, antialiased=False)
    axes.set_ylim(0, max(tops[:, -1].max(), 1) * (1 if shares else 1.03))
    axes.set_ylabel("share of the client's rows" if shares else "rows")
    axes.yaxis.set_major_formatter(PercentFormatter(1) if shares else "{x:,.10g}")
    axes.spines[["top", "right"]].set_visible(False)
    _client_axis(axes, counts, ticks)


def draw_key(
    panels: Sequence[Axes], classes: Sequence[str], in_bands: bool = False, own_figure: bool = True
) -> None:
    """A legend, or a colour scale for many classes. In a caller's figure, it belongs to the last axes."""
    colours, figure = class_colours(len(classes)), figure_of(panels[0])
    if len(classes) <= LEGEND_CLASSES:
        height = figure.get_figheight() if own_figure else panels[-1].bbox.height / figure.dpi
        beside: dict[str, Any] = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}
        legend = (figure if own_figure else panels[-1]).legend(
            [Patch(color=colour) for colour in colours],
            ["."] * len(classes),
            title="label",
            frameon=False,
            fontsize=9,
            handlelength=2 if figure.get_figwidth() > 7 else 1,
            columnspacing=0.8,
            ncols=-(-len(classes) // max(int(5.2 * (height - 0.35)), 3)),
            reverse=True,
            **({"loc": "outside right center"} if own_figure else beside),
        )
        for text, name in zip(legend.get_texts(), reversed(classes), strict=True):
            text.set(text=short(name, 18), parse_math=False, usetex=False)
    else:
        scale = ScalarMappable(Normalize(-0.5, len(classes) - 0.5), ListedColormap(colours))
        bar = figure.colorbar(
            scale,
            ax=list(panels),
            label="label" if in_bands else f"{len(classes):,} labels",
            fraction=0.03,
            pad=0.02,
        )
        label_ticks(bar.ax.yaxis, classes, 10, upright=True)


def draw_heatmap(axes: Axes, counts: ShownCounts, shares: bool, ticks: int) -> None:
    """Clients across, classes up."""
    table = (_shares(counts.table) if shares else counts.table).T
    norm = PowerNorm(0.5, 0, max(table.max(), 1e-9))
    image = axes.imshow(
        table,
        cmap="Blues",
        norm=norm,
        aspect="auto",
        origin="lower",
        interpolation="nearest" if len(table) <= 300 else "antialiased",
    )
    label = "share of the client's rows" if shares else "rows"
    axes.figure.colorbar(
        image,
        ax=axes,
        label=label,
        format=PercentFormatter(1, 0) if shares else None,
        fraction=0.03,
        pad=0.02,
    )
    if table.shape[0] <= 15 and table.shape[1] <= min(ticks, 20):
        for c, k in np.argwhere(table > 0):
            text, dark = f"{table[c, k]:.0%}" if shares else f"{table[c, k]}", table[c, k] > 0.4 * table.max()
            axes.text(k, c, text, ha="center", va="center", fontsize=7, color="white" if dark else "black")
    axes.set_ylabel("label")
    label_ticks(axes.yaxis, counts.classes, 20, upright=True)
    _client_axis(axes, counts, ticks)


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
    (axes,) = axes_for(ax, figsize, (0.62 * across + 1.1, 0.78 * len(lines) + (0.4 if title else 0)))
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
