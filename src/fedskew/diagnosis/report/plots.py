"""The pictures in a diagnosis's report."""

import numpy as np
from matplotlib.figure import Figure

from fedskew.core.arrays import Counts
from fedskew.core.text import short
from fedskew.diagnosis.diagnosis import Diagnosis
from fedskew.diagnosis.result import Details
from fedskew.metrics.canvas import class_colours, label_ticks, new_figure
from fedskew.metrics.drawings import arrange, draw_bars, draw_key
from fedskew.splitting.allocation.counts import Occupied

_MOST_COLUMNS = 30
_MOST_CLIENTS = 40
_ADVISED, _OTHER = "#b3431e", "#3b6ea5"


def figures(diagnosis: Diagnosis) -> dict[str, Figure]:
    """Those of "ways", "map" and "labels" that there is something to draw for."""
    details, found = diagnosis._details, {}
    if diagnosis.training:
        found["ways"] = _ways(diagnosis)
    if details.differences:
        found["map"] = _map(details)
    if details.counts is not None:
        found["labels"] = _labels(details, details.counts)
    return found


def _ways(diagnosis: Diagnosis) -> Figure:
    ways = [way for way in diagnosis.training if way in {row[0] for row in diagnosis._ways()}]
    figure = new_figure(9, 0.8 + 0.34 * len(ways))
    axes = figure.subplots()
    for place, way in enumerate(ways):
        training, colour = diagnosis.training[way], _ADVISED if way == diagnosis.advice else _OTHER
        axes.plot(training.interval, [place, place], color=colour, linewidth=2)
        axes.plot(training.score, place, "o", color=colour)
    axes.set_yticks(range(len(ways)), [way + " (advised)" * (way == diagnosis.advice) for way in ways])
    low, high = axes.get_xlim()
    # A narrow axis would make much of differences that do not matter.
    margin = max(0.1 - (high - low), 0) / 2
    axes.set(xlim=(low - margin, high + margin), ylim=(len(ways) - 0.5, -0.5), xlabel="the probe's score")
    axes.grid(axis="x", color="#e6e9ee")
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def _map(details: Details) -> Figure:
    names = list(details.differences)[:_MOST_COLUMNS]
    distances = np.array([details.differences[name] for name in names])
    furthest = np.argsort(-np.square(distances).sum(axis=0), kind="stable")[:_MOST_CLIENTS]
    shown = furthest if len(furthest) < len(details.clients) else np.sort(furthest)
    figure = new_figure(min(9, 4.2 + 0.6 * len(shown)), 1.7 + 0.25 * max(len(names), 2))
    axes = figure.subplots()
    image = axes.imshow(distances[:, shown], cmap="YlOrRd", vmin=0, vmax=2, aspect="auto")
    axes.set_yticks(range(len(names)), [short(name, 30) for name in names], parse_math=False, fontsize=9)
    label_ticks(axes.xaxis, [details.clients[k] for k in shown], _MOST_CLIENTS)
    axes.tick_params("x", labelrotation=90 if len(shown) > 6 else 20)
    some = len(shown) < len(details.clients)
    axes.set_xlabel(f"the {len(shown)} furthest of {len(details.clients):,} clients" if some else "client")
    figure.colorbar(image, label="deviations", extend="max")
    return figure


def _labels(details: Details, counts: Counts) -> Figure:
    # The counts are those of a sample, so they are scaled up to the clients' sizes.
    table = counts * (details.sizes / counts.sum(axis=1))[:, None]
    arranged = arrange(
        Occupied.of_table(table), details.clients, [short(label, 60) for label in details.labels]
    )
    figure = new_figure(9, 3.6)
    for axes, shares in zip(figure.subplots(1, 2), (False, True), strict=True):
        draw_bars(axes, arranged, class_colours(len(arranged.classes)), shares, ticks=10)
    draw_key(figure.axes, arranged.classes)
    return figure
