"""The plots of a diagnosis's report."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter

from fedskew.core.arrays import Array, Counts
from fedskew.core.text import short
from fedskew.diagnosis.account import bias_name, with_biases, with_interval
from fedskew.diagnosis.diagnosis import Diagnosis, account_of
from fedskew.diagnosis.model.rows import LabelKind
from fedskew.diagnosis.result import Details
from fedskew.diagnosis.wording import LARGEST_RATIO, RATIOS
from fedskew.metrics.drawings import arrange, class_colours, draw_bars, draw_key, label_ticks, new_figure, png
from fedskew.splitting.allocation.counts import Occupied

# So many names can be read along an axis.
_MOST_COLUMNS, _MOST_NAMED_CLIENTS = 30, 40
# Narrower axes would make much of differences that do not matter.
_LEAST_SCORE_RANGE, _LEAST_RATIO = 0.1, 2
# An interval may reach so many times as far as the median one before it is cut, lest it squeeze the rest.
_FURTHEST_REACH = 3
# At so many deviations a client hardly overlaps with the rest, and the colours end.
_FAR = 2
_MARKED, _OTHER, _GRID = "#b3431e", "#3b6ea5", "#e6e9ee"


def plots_of(diagnosis: Diagnosis) -> dict[str, bytes]:
    """Those of "ways", "biases", "map" and "labels" that there is something to draw for, as PNG files."""
    details, found = account_of(diagnosis).details, {}
    if diagnosis.training:
        found["ways"] = _ways(diagnosis)
    if rows := with_biases(diagnosis.by_client):
        found["biases"] = forest_plot(rows, details.label)
    if details.differences:
        distances = np.array(list(details.differences.values()))
        found["map"] = _map(list(details.differences), distances, details.clients, "deviations", _FAR)
    if details.counts is not None and details.label == "findings":
        # A row has any number of findings, so they do not stack up to the rows.
        shares = 100 * details.counts.T / np.maximum(account_of(diagnosis).sampled, 1)
        found["labels"] = _map(details.labels, shares, details.clients, "% of the client's rows")
    elif details.counts is not None:
        found["labels"] = _labels(details, details.counts)
    return {name: png(figure) for name, figure in found.items()}


def _ways(diagnosis: Diagnosis) -> Figure:
    account = account_of(diagnosis)
    listed = {row[0] for row in account.tables["ways"].rows}
    ways = {way: training for way, training in diagnosis.training.items() if way in listed}
    figure = new_figure(9, 0.9 + 0.34 * len(ways))
    panels = figure.subplots(1, 2 if account.both_aims else 1, sharex=True, sharey=True, squeeze=False)[0]
    own, everyone = panels[0], panels[-1]
    own.set_xlabel("score")
    for place, (way, training) in enumerate(ways.items()):
        colour = _MARKED if way == diagnosis.advice else _OTHER
        own.plot(training.interval, [place, place], color=colour, linewidth=2)
        own.plot(training.score, place, "o", color=colour)
        if account.both_aims:
            colour = _MARKED if way == diagnosis.global_advice else _OTHER
            everyone.plot(training.global_score, place, "o", color=colour)
    if account.both_aims:
        own.set_xlabel("score on a client's own rows")
        everyone.set_xlabel("score on everyone's rows")
    own.set_yticks(range(len(ways)), list(ways))
    low, high = own.get_xlim()
    margin = max(_LEAST_SCORE_RANGE - (high - low), 0) / 2
    own.set(xlim=(low - margin, high + margin), ylim=(len(ways) - 0.5, -0.5))
    for axes in panels:
        axes.grid(axis="x", color=_GRID)
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def forest_plot(rows: Sequence[dict[str, Any]], label: LabelKind) -> Figure:
    """Each client's bias and its interval, largest first. An arrow marks what goes beyond the axis."""
    rows = sorted(rows, key=lambda row: -row["bias"])
    values = np.array([[row["bias"], *row["bias_interval"]] for row in rows])
    clear = (values[:, 1] > 0) | (values[:, 2] < 0)
    reach = _reach(values, clear, label)
    beyond = {"<": values[:, 1] < -reach, ">": values[:, 2] > reach}
    inside = np.abs(values[:, 0]) <= reach
    values, edges = np.clip(values, -reach, reach), np.array([-1.04, 0, 1.04]) * reach
    has_names = len(rows) <= _MOST_NAMED_CLIENTS
    figure = new_figure(9, 0.9 + 0.26 * len(rows) if has_names else 6)
    axes = figure.subplots()
    if label in RATIOS:
        values, edges = np.exp(values), np.exp(edges)
        _use_ratios(axes, edges[-1])
    bias, low, high = values.T
    places, colours = np.arange(len(rows)), np.where(clear, _MARKED, _OTHER)
    size = 30 if has_names else 5
    axes.axvline(edges[1], color="#1c2430", linewidth=1)
    axes.hlines(places, low, high, colours.tolist(), linewidth=min(1.8, 200 / len(rows)))
    axes.scatter(bias[inside], places[inside], size, colours[inside], marker="s", zorder=3)
    for (arrow, cut), ends in zip(beyond.items(), (low, high), strict=True):
        axes.scatter(ends[cut], places[cut], size, colours[cut], marker=arrow)
    axes.set(xlim=edges[::2], ylim=(len(rows) - 0.4, -0.6), xlabel=f"adjusted {bias_name(label)}")
    if has_names:
        names = [short(row["client"], 30) for row in rows]
        axes.set_yticks(places, names, parse_math=False, fontsize=9)
        numbers = axes.secondary_yaxis("right")
        numbers.set_ticks(places, [with_interval(row, label) for row in rows], fontsize=9)
        numbers.tick_params(length=0)
        numbers.spines["right"].set_visible(False)
    else:
        axes.set(yticks=[], ylabel=f"{len(rows):,} clients, in order")
    axes.set_axisbelow(True)
    axes.grid(axis="x", color=_GRID)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def _reach(values: Array, clear: Array, label: LabelKind) -> float:
    """How far the axis goes to each side of no difference. It holds the bias of each client that differs."""
    furthest = np.abs(values).max(axis=1)
    furthest = furthest[np.isfinite(furthest)]
    reach = np.abs(values[clear, 0]).max(initial=0) * 1.2
    if len(furthest):
        reach = max(reach, min(furthest.max(), _FURTHEST_REACH * np.median(furthest)))
    if label in RATIOS:
        return float(np.clip(reach, math.log(_LEAST_RATIO), math.log(LARGEST_RATIO)))
    return float(reach) if reach else 1.0


def _use_ratios(axes: Axes, largest: float) -> None:
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if largest < 50 else (1,), numticks=20))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.xaxis.set_minor_locator(NullLocator())


def _map(
    names: Sequence[Any], values: Array, clients: Sequence[Any], unit: str, most: float | None = None
) -> Figure:
    """Names x clients as colours, which end at `most`. Of many clients, those with the highest values."""
    names, values = names[:_MOST_COLUMNS], values[:_MOST_COLUMNS]
    highest = np.argsort(-np.square(values).sum(axis=0), kind="stable")[:_MOST_NAMED_CLIENTS]
    shown = highest if len(highest) < len(clients) else np.sort(highest)
    figure = new_figure(min(9, 4.2 + 0.6 * len(shown)), 1.7 + 0.25 * max(len(names), 2))
    axes = figure.subplots()
    image = axes.imshow(values[:, shown], cmap="YlOrRd", vmin=0, vmax=most, aspect="auto")
    axes.set_yticks(range(len(names)), [short(name, 30) for name in names], parse_math=False, fontsize=9)
    label_ticks(axes.xaxis, [clients[k] for k in shown], _MOST_NAMED_CLIENTS)
    axes.tick_params("x", labelrotation=90 if len(shown) > 6 else 20)
    some = len(shown) < len(clients)
    axes.set_xlabel(f"the {len(shown)} highest of {len(clients):,} clients" if some else "client")
    figure.colorbar(image, label=unit, extend="neither" if most is None else "max")
    return figure


def _labels(details: Details, counts: Counts) -> Figure:
    # The counts are those of a sample, so they are scaled up to the clients' sizes.
    table = counts * (details.sizes / np.maximum(counts.sum(axis=1), 1))[:, None]
    arranged = arrange(
        Occupied.of_table(table), details.clients, [short(label, 60) for label in details.labels]
    )
    figure = new_figure(9, 3.6)
    for axes, shares in zip(figure.subplots(1, 2), (False, True), strict=True):
        draw_bars(axes, arranged, class_colours(len(arranged.classes)), shares, ticks=10)
    draw_key(figure.axes, arranged.classes)
    return figure
