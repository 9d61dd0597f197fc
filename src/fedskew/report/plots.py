"""The public plots. Each returns a Matplotlib figure, and leaves pyplot's state alone."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fedskew.core.checks import check_whole
from fedskew.core.errors import FedSkewError
from fedskew.core.text import printable, short
from fedskew.federation.views import Federation, Partition, binding_of, state_of
from fedskew.metrics.measure import label_counts

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from fedskew.report.counts import ShownCounts


def _counts(split: Partition | Federation) -> "ShownCounts":
    from fedskew.report.counts import arrange

    table, part = label_counts(split), split.partition if isinstance(split, Federation) else split
    return arrange(table, part.names.tolist(), part.class_names)


def _title(axes: "Axes", title: str | None, split: Partition | Federation, width: int) -> None:
    if title is None:
        recipe = (split.partition if isinstance(split, Federation) else split).recipe
        title = ", ".join(repr(value) for value in (recipe.scheme, recipe.sizes) if value) if recipe else ""
    lines = [textwrap.fill(printable(line), width, max_lines=2) for line in str(title).split("\n")]
    axes.set_title("\n".join(lines), fontsize=10, parse_math=False, usetex=False)


def plot_bars(split: Partition | Federation, *, shares: bool = False, title: str | None = None) -> "Figure":
    """Stacked bars of each client's labels, as rows or as `shares`. A federation's count after its shifts.

    Past 40 clients, they are sorted by their commonest label. Past 300, evenly spaced ones are shown.
    """
    from fedskew.report.canvas import class_colours, new_figure
    from fedskew.report.counts import draw_bars, draw_key

    counts, figure = _counts(split), new_figure(9, 4.2)
    axes = figure.subplots()
    draw_bars(axes, counts, class_colours(len(counts.classes)), shares)
    _title(axes, title, split, 90)
    draw_key(figure, counts.classes, counts.in_bands)
    return figure


def plot_heatmap(
    split: Partition | Federation, *, shares: bool = False, title: str | None = None
) -> "Figure":
    """A heatmap of clients and labels, arranged as in `plot_bars`."""
    from fedskew.report.canvas import new_figure
    from fedskew.report.counts import draw_heatmap

    counts, figure = _counts(split), new_figure(9, 4.8)
    axes = figure.subplots()
    draw_heatmap(figure, axes, counts, shares)
    _title(axes, title, split, 90)
    return figure


def plot_compare(
    splits: Mapping[str, Partition | Federation] | Sequence[Partition | Federation], *, shares: bool = False
) -> "Figure":
    """Stacked bars of several splits side by side, with one colour a label. A mapping gives the titles."""
    from fedskew.report.canvas import class_colours, new_figure
    from fedskew.report.counts import draw_bars, draw_key

    if isinstance(splits, Partition | Federation) or not 1 <= len(splits) <= 24:
        raise FedSkewError("plot_compare takes a list or a dictionary of 1 to 24 splits.")
    titled = list(splits.items()) if isinstance(splits, Mapping) else [(None, split) for split in splits]
    tables = [_counts(split) for _, split in titled]
    classes = list(dict.fromkeys(name for counts in tables for name in counts.classes))
    colour = dict(zip(classes, class_colours(len(classes)), strict=True))
    across = 2 if len(titled) == 4 else min(len(titled), 3)
    down = -(-len(titled) // across)
    figure = new_figure(3.6 * across + 1.2, max(2.7 * down, 3.4))
    for place, ((title, split), counts) in enumerate(zip(titled, tables, strict=True)):
        axes = figure.add_subplot(down, across, place + 1)
        draw_bars(axes, counts, np.array([colour[name] for name in counts.classes]), shares, ticks=10)
        _title(axes, title, split, 42)
        if place % across:
            axes.set_ylabel("")
    draw_key(figure, classes, tables[0].in_bands)
    return figure


def plot_samples(
    fed: Federation, *, clients: int = 6, rows: int = 12, labels: Sequence[Any] | None = None, title: str = ""
) -> "Figure":
    """A grid of images, a line for each of some evenly spaced clients, with the label that it records.

    A line samples the client's `rows` evenly, in order of their true label. With `labels`, only those.
    """
    from fedskew.core.encode import locate
    from fedskew.report.canvas import spread
    from fedskew.report.images import image_grid

    if not isinstance(fed, Federation):
        raise FedSkewError("plot_samples needs the images. Pass part.bind(x, y).")
    part, state = fed.partition, state_of(fed)
    target, codes = state.target, state.shifted_codes()
    names = ("",) * target.unlabelled + part.class_names
    wanted = None if labels is None else locate(labels, target.coded.values, "plot_samples", target.names)
    lines = {}
    for k in spread(len(part), check_whole("clients", clients)).tolist():
        mine = part[k] if wanted is None else part[k][np.isin(target.coded.codes[part[k]], wanted)]
        mine = mine[np.argsort(target.coded.codes[mine], kind="stable")][
            spread(len(mine), check_whole("rows", rows))
        ]
        images = binding_of(fed).x(np.sort(mine))
        if not isinstance(images, np.ndarray):
            raise FedSkewError("plot_samples needs images, but x is a table.")
        captions = [short(names[c], 9) * (target.kind != "none") for c in codes[mine]]
        name = f"client {part.names[k]}" if state.names is None else short(part.names[k], 14)
        lines[name] = list(zip(images[np.argsort(np.argsort(mine))], captions, strict=True))
    return image_grid(lines, printable(title))
