"""A diagnosis as an HTML page with plots."""

import base64
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from fedskew.core.arrays import Counts
from fedskew.core.text import printable, short
from fedskew.core.version import __version__
from fedskew.diagnosis.diagnosis import Diagnosis, account_of
from fedskew.diagnosis.result import LEVEL, Details
from fedskew.diagnosis.wording import CAUSES, PROBE, named
from fedskew.metrics.drawings import arrange, class_colours, draw_bars, draw_key, label_ticks, new_figure, png
from fedskew.splitting.allocation.counts import Occupied

_MOST_CLIENTS = 1_000
_OPEN_FINDINGS = 12
# The table of clients: each column's key in `by_client`, its heading, and the format of its numbers.
_COLUMNS = {
    "client": ("Client", ""),
    "rows": ("Rows", ","),
    "causes": ("Differs in", ""),
    "label": ("Label", ""),
    "observed": ("Observed", ".3g"),
    "expected": ("Expected", ".3g"),
    "slope": ("Slope", "z.2f"),
    "overlap": ("Overlap", ".2f"),
    "gain": ("Gain", "+z.2f"),
    "group": ("Group", "d"),
}


def html_report(diagnosis: Diagnosis, title: str) -> str:
    """The page, with its plots inside it."""
    account = account_of(diagnosis)
    templates = Environment(
        loader=PackageLoader("fedskew.diagnosis", "."), autoescape=True, undefined=StrictUndefined
    )
    return templates.get_template("report.html").render(
        title=printable(title),
        verdict=account.verdict,
        scope=account.scope,
        opening=account.opening,
        questions=account.questions,
        ways=account.ways,
        advice=diagnosis.advice,
        probe=PROBE,
        groups=[named(group, 30) for group in diagnosis.groups] if len(diagnosis.groups) > 1 else [],
        findings=diagnosis.findings[:_OPEN_FINDINGS],
        more_findings=diagnosis.findings[_OPEN_FINDINGS:],
        notes=diagnosis.notes,
        plots={name: base64.b64encode(png(figure)).decode() for name, figure in _figures(diagnosis).items()},
        table=_client_table(diagnosis),
        client_count=len(diagnosis.by_client),
        level=f"{LEVEL:.0%}",
        version=__version__,
    )


def _client_table(diagnosis: Diagnosis) -> dict[str, Any]:
    """The headings, and each client's cells and ranks. Those that stand out come first."""
    place = {client: n for n, client in enumerate(diagnosis.clients)}
    rows = sorted(diagnosis.by_client, key=lambda row: place.get(row["client"], len(place)))[:_MOST_CLIENTS]
    keys = [key for key in _COLUMNS if any(row[key] not in (None, []) for row in rows)]
    keys = [key for key in keys if key != "group" or len(diagnosis.groups) > 1]

    def text(key: str, value: Any) -> str:
        if key == "causes":
            return ", ".join(CAUSES[cause] for cause in value)
        if key in ("observed", "expected") and not account_of(diagnosis).details.numeric:
            return f"{value:.0%}"
        if key in ("observed", "expected") and 1000 <= abs(value) < 1e15:
            return f"{value:,.0f}"
        if value is None:
            return ""
        return format(value, _COLUMNS[key][1]) if _COLUMNS[key][1] else short(value, 60)

    def ranks(key: str) -> list[int]:
        order = sorted(range(len(rows)), key=lambda n: (rows[n][key] is None, _sortable(rows[n][key])))
        return [int(rank) for rank in np.argsort(order)]

    cells = [[text(key, row[key]) for key in keys] for row in rows]
    return {
        "columns": [(_COLUMNS[key][0], bool(_COLUMNS[key][1])) for key in keys],
        "rows": list(zip(cells, zip(*map(ranks, keys), strict=True), strict=True)),
    }


def _sortable(value: Any) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (0, str(value).casefold())


_MOST_COLUMNS = 30
_MOST_MAPPED_CLIENTS = 40
_ADVISED, _OTHER = "#b3431e", "#3b6ea5"


def _figures(diagnosis: Diagnosis) -> dict[str, Figure]:
    """Those of "ways", "map" and "labels" that there is something to draw for."""
    details, found = account_of(diagnosis).details, {}
    if diagnosis.training:
        found["ways"] = _ways(diagnosis)
    if details.differences:
        found["map"] = _map(details)
    if details.counts is not None:
        found["labels"] = _labels(details, details.counts)
    return found


def _ways(diagnosis: Diagnosis) -> Figure:
    ways = [way for way in diagnosis.training if way in {row[0] for row in account_of(diagnosis).ways}]
    figure = new_figure(9, 0.8 + 0.34 * len(ways))
    axes = figure.subplots()
    for place, way in enumerate(ways):
        training, colour = diagnosis.training[way], _ADVISED if way == diagnosis.advice else _OTHER
        axes.plot(training.interval, [place, place], color=colour, linewidth=2)
        axes.plot(training.score, place, "o", color=colour)
    axes.set_yticks(
        range(len(ways)), [f"{way} (advised)" if way == diagnosis.advice else way for way in ways]
    )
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
    furthest = np.argsort(-np.square(distances).sum(axis=0), kind="stable")[:_MOST_MAPPED_CLIENTS]
    shown = furthest if len(furthest) < len(details.clients) else np.sort(furthest)
    figure = new_figure(min(9, 4.2 + 0.6 * len(shown)), 1.7 + 0.25 * max(len(names), 2))
    axes = figure.subplots()
    image = axes.imshow(distances[:, shown], cmap="YlOrRd", vmin=0, vmax=2, aspect="auto")
    axes.set_yticks(range(len(names)), [short(name, 30) for name in names], parse_math=False, fontsize=9)
    label_ticks(axes.xaxis, [details.clients[k] for k in shown], _MOST_MAPPED_CLIENTS)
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
