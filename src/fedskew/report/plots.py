"""The public plots. Each returns a Matplotlib figure, and leaves pyplot's state alone."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fedskew.core.checks import check_whole
from fedskew.core.errors import FedSkewError
from fedskew.core.text import short
from fedskew.federation.measurable import Measurable, measurable
from fedskew.federation.views import Federation, Partition, binding_of, state_of
from fedskew.metrics.measure import label_counts
from fedskew.schemes.long_tail import LongTail

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from fedskew.report.counts import ShownCounts


def _counts(split: Measurable) -> "ShownCounts":
    from fedskew.report.counts import arrange

    part = Partition(split.state)
    return arrange(label_counts(split), part.names.tolist(), part.class_names)


def _title(axes: "Axes", title: str | None, split: Measurable, width: int) -> None:
    from fedskew.report.canvas import set_title

    recipe = split.state.recipe
    values = (
        (recipe.scheme, recipe.sizes, isinstance(recipe.keep, LongTail) and recipe.keep) if recipe else ()
    )
    own = ", ".join(repr(value) for value in values if value)
    set_title(axes, own if title is None else title, width, by_caller=title is not None)


def plot_bars(
    split: Any,
    *,
    shares: bool = False,
    title: str | None = None,
    ax: "Axes | None" = None,
    figsize: tuple[float, float] | None = None,
) -> "Figure":
    r"""Stacked bars of each client's labels.

    Past 40 clients, they are sorted by their commonest label. Past 300, evenly spaced ones are shown.

    Parameters
    ----------
    split
        A partition, or anything else that `measure` takes. A federation's labels count after its shifts.
    shares : bool
        Draw shares of each client's rows, and not counts.
    title : str, optional
        By default the scheme. It may hold mathematics between dollar signs.
    ax : matplotlib.axes.Axes, optional
        Draw here, and not in a new figure.
    figsize : (width, height), optional
        The size of the new figure, in inches.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> part = fs.partition(np.arange(1000) % 10, fs.Dirichlet(0.5), clients=5)
    >>> fs.plot_bars(part, title=r"$\alpha = 0.5$", figsize=(3.3, 2.4)).get_figwidth().item()
    3.3
    """
    from fedskew.report.canvas import axes_for, class_colours, figure_of
    from fedskew.report.counts import draw_bars, draw_key

    given = measurable(split)
    counts, (axes,) = _counts(given), axes_for(ax, figsize, (9, 4.2))
    draw_bars(axes, counts, class_colours(len(counts.classes)), shares, ticks=_fitting(axes, 3.2, 25))
    _title(axes, title, given, _fitting(axes, 12, 90))
    draw_key([axes], counts.classes, counts.in_bands, own_figure=ax is None)
    return figure_of(axes)


def _fitting(axes: "Axes", an_inch: float, most: int) -> int:
    """How many ticks or letters have room along the axes."""
    return int(np.clip(axes.bbox.width / axes.figure.dpi * an_inch * 1.15, 5, most))


def plot_heatmap(
    split: Any,
    *,
    shares: bool = False,
    title: str | None = None,
    ax: "Axes | None" = None,
    figsize: tuple[float, float] | None = None,
) -> "Figure":
    """A heatmap of clients and labels, arranged as in `plot_bars`.

    Parameters
    ----------
    split
        A partition, or anything else that `measure` takes.
    shares : bool
        Draw shares of each client's rows, and not counts.
    title : str, optional
        By default the scheme. It may hold mathematics between dollar signs.
    ax : matplotlib.axes.Axes, optional
        Draw here, and not in a new figure.
    figsize : (width, height), optional
        The size of the new figure, in inches.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> fs.plot_heatmap(np.array([[30, 10], [0, 25]]), title="Two sites").axes[0].get_title()
    'Two sites'
    """
    from fedskew.report.canvas import axes_for, figure_of
    from fedskew.report.counts import draw_heatmap

    given = measurable(split)
    counts, (axes,) = _counts(given), axes_for(ax, figsize, (9, 4.8))
    draw_heatmap(axes, counts, shares, _fitting(axes, 3.2, 25))
    _title(axes, title, given, _fitting(axes, 12, 90))
    return figure_of(axes)


def plot_compare(
    splits: Mapping[str, Any] | Sequence[Any],
    *,
    shares: bool = False,
    columns: int | None = None,
    ax: "Sequence[Axes] | None" = None,
    figsize: tuple[float, float] | None = None,
) -> "Figure":
    """Stacked bars of several splits side by side, on one scale and with one colour a label.

    Parameters
    ----------
    splits : list or dict
        1 to 24 partitions, or anything else that `measure` takes. A dictionary's keys are the titles, and may
        hold mathematics between dollar signs.
    shares : bool
        Draw shares of each client's rows, and not counts.
    columns : int, optional
        The panels in a row. By default up to three.
    ax : list of matplotlib.axes.Axes, optional
        One for each split. Draw there, and not in a new figure.
    figsize : (width, height), optional
        The size of the new figure, in inches.

    Returns
    -------
    matplotlib.figure.Figure

    Raises
    ------
    FedSkewError
        If there are no splits or too many, or not as many axes as splits.

    Examples
    --------
    >>> y = np.arange(1000) % 10
    >>> splits = [fs.partition(y, fs.Dirichlet(alpha), clients=5) for alpha in (0.1, 0.3, 1, 3)]
    >>> len({panel.get_ylim() for panel in fs.plot_compare(splits, columns=4).axes})
    1
    """
    from fedskew.report.canvas import axes_for, class_colours, figure_of
    from fedskew.report.counts import draw_bars, draw_key

    if isinstance(splits, Partition | Federation) or not 1 <= len(splits) <= 24:
        raise FedSkewError("plot_compare takes a list or a dictionary of 1 to 24 splits.")
    titles = list(splits) if isinstance(splits, Mapping) else [None] * len(splits)
    given = list(map(measurable, splits.values() if isinstance(splits, Mapping) else splits))
    tables = list(map(_counts, given))
    classes = list(dict.fromkeys(name for counts in tables for name in counts.classes))
    colour = dict(zip(classes, class_colours(len(classes)), strict=True))
    across = (2 if len(given) == 4 else 3) if columns is None else check_whole("columns", columns)
    across = min(across, len(given))
    size = 3.6 * across + 1.2, max(2.7 * -(-len(given) // across), 3.4)
    panels = axes_for(ax, figsize, size, len(given), across)
    for axes, title, split, counts in zip(panels, titles, given, tables, strict=True):
        colours = np.array([colour[name] for name in counts.classes])
        draw_bars(axes, counts, colours, shares, ticks=_fitting(axes, 3.2, 10))
        _title(axes, title, split, _fitting(axes, 13, 42))
    top = max(axes.get_ylim()[1] for axes in panels)
    for place, axes in enumerate(panels):
        axes.set_ylim(0, top)
        if place % across if ax is None else place:
            axes.set_ylabel("")
            axes.tick_params(labelleft=ax is not None)
    draw_key(panels, classes, tables[0].in_bands, own_figure=ax is None)
    return figure_of(panels[0])


def plot_samples(
    fed: Federation,
    *,
    clients: int = 6,
    rows: int = 12,
    labels: Sequence[Any] | None = None,
    title: str = "",
    ax: "Axes | None" = None,
    figsize: tuple[float, float] | None = None,
) -> "Figure":
    """A grid of images, with a line for each of some clients. Below each image is the label that it records.

    Parameters
    ----------
    fed : Federation
        Clients whose features are images.
    clients : int
        The most clients to show. They are evenly spaced.
    rows : int
        The most images in a line. They are evenly spaced among the client's, in order of their true label.
    labels : list, optional
        Show only images with these true labels.
    title : str
        It may hold mathematics between dollar signs.
    ax : matplotlib.axes.Axes, optional
        Draw here, and not in a new figure.
    figsize : (width, height), optional
        The size of the new figure, in inches.

    Returns
    -------
    matplotlib.figure.Figure

    Raises
    ------
    FedSkewError
        If the features are no images, or there are none to show.

    Examples
    --------
    >>> digits = fs.read("digits")
    >>> fed = fs.partition(digits, clients=2, shifts=[fs.Rotate([0, 90])]).bind(digits)
    >>> len(fs.plot_samples(fed, rows=5).axes[0].images)
    10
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
    return image_grid(lines, title, ax, figsize)
