"""Drawings of a clients x classes table, and of a grid of sample images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize, PowerNorm
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from fedskew.core.arrays import Array
from fedskew.core.errors import FedSkewError
from fedskew.core.text import short
from fedskew.data.resize import channels_last
from fedskew.metrics.canvas import (
    LEGEND_CLASSES,
    axes_for,
    class_colours,
    figure_of,
    label_ticks,
    set_title,
    spread,
)
from fedskew.splitting.allocation.counts import Occupied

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
        caption = f"{f'{len(shown)} of ' * (len(shown) < count)}{count:,} clients, by commonest label"
    cells = counts.sparse()[shown].tocoo()
    table = np.zeros((len(shown), len(classes[::band])), counts.rows.dtype)
    np.add.at(table, (cells.row, cells.col // band), cells.data)
    bands = f"; {band:,} neighbouring labels are drawn as one" * (band > 1)
    return ShownCounts(
        table, clients if count <= _NAMED_CLIENTS else None, classes[::band], caption + bands, band > 1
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
