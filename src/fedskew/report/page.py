"""The HTML report."""

import base64
from typing import TYPE_CHECKING

import numpy as np

from fedskew.core.files import PathLike, atomic
from fedskew.core.text import printable, short
from fedskew.core.version import __version__
from fedskew.diagnosis.result import LEVEL, Details
from fedskew.report.diagnosis import Diagnosis

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_CLIENTS = 200
_MOST_BARS = 15


def save_report(diagnosis: Diagnosis, path: PathLike, *, title: str = "", overwrite: bool = False) -> None:
    """Write a diagnosis as one HTML file that needs no network and runs no script."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    from fedskew.report.canvas import png

    details = diagnosis._details
    templates = Environment(
        loader=PackageLoader("fedskew.report", "."), autoescape=True, undefined=StrictUndefined
    )
    page = templates.get_template("page.html").render(
        title=printable(title),
        verdict=diagnosis._verdict(),
        scope=diagnosis._scope,
        kinds=diagnosis._kinds(),
        caveats=diagnosis._caveats(),
        tests=diagnosis._table(),
        findings=diagnosis.findings,
        notes=diagnosis.notes,
        plots={
            caption: base64.b64encode(png(figure)).decode() for caption, figure in _figures(details).items()
        },
        questions=list(details.by_client),
        clients=_client_rows(diagnosis),
        client_count=len(details.clients),
        level=f"{LEVEL:.0%}",
        version=__version__,
    )
    with atomic(path, overwrite) as draft:
        draft.write_text(page, "utf-8")


def _figures(details: Details) -> dict[str, "Figure"]:
    from fedskew.report.canvas import class_colours, new_figure
    from fedskew.report.counts import arrange, draw_bars, draw_key

    figures = {}
    if details.counts is not None:
        # The counts are those of a sample, so they are scaled up to the clients' sizes.
        table = details.counts * (details.sizes / details.counts.sum(axis=1))[:, None]
        counts = arrange(table, details.clients, list(map(str, details.labels)))
        figure = figures["Each client's labels, as rows and as shares"] = new_figure(9, 3.6)
        for axes, shares in zip(figure.subplots(1, 2), (False, True), strict=True):
            draw_bars(axes, counts, class_colours(len(counts.classes)), shares, ticks=10)
        draw_key(figure, counts.classes)
    if columns := sorted(details.by_column.items(), key=lambda entry: -entry[1])[:_MOST_BARS]:
        figure = figures["The columns that differ most between clients"] = new_figure(
            9, 0.9 + 0.24 * len(columns)
        )
        axes = figure.subplots()
        axes.barh(range(len(columns)), [share for _, share in columns], color="#3b6ea5")
        axes.set_yticks(range(len(columns)), [short(name, 30) for name, _ in columns], parse_math=False)
        axes.set(
            xlabel="share of the column's variance that the client explains", ylim=(len(columns) - 0.5, -0.5)
        )
        axes.spines[["top", "right"]].set_visible(False)
    return figures


def _client_rows(diagnosis: Diagnosis) -> list[dict[str, object]]:
    """Those that stand out come first."""
    details = diagnosis._details
    rank = {name: place for place, name in enumerate(diagnosis.clients)}
    rows: list[dict[str, object]] = []
    for k in np.argsort([rank.get(name, len(rank)) for name in details.clients], kind="stable")[
        :_MOST_CLIENTS
    ]:
        labels = ""
        if details.counts is not None:
            shares = details.counts[k] / details.counts[k].sum()
            top = np.argsort(-shares, kind="stable")[:3]
            labels = ", ".join(f"{short(details.labels[c])} ({shares[c]:.0%})" for c in top if shares[c])
        bars = [round(100 * effect[k] / (effect.max() or 1)) for effect in details.by_client.values()]
        rows.append(
            {
                "name": short(details.clients[k], 60),
                "rows": f"{details.sizes[k]:,}",
                "labels": labels,
                "bars": bars,
            }
        )
    return rows
