"""The HTML report."""

import base64
from typing import Any

import numpy as np

from fedskew.core.files import PathLike, atomic
from fedskew.core.text import printable, short
from fedskew.core.version import __version__
from fedskew.diagnosis.diagnosis import Diagnosis
from fedskew.diagnosis.report.summary import CAUSES, PROBE
from fedskew.diagnosis.report.wording import named
from fedskew.diagnosis.result import LEVEL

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


def save_report(diagnosis: Diagnosis, path: PathLike, *, title: str = "", overwrite: bool = False) -> None:
    """Write a diagnosis as one HTML file, with plots and a table of the clients.

    The page needs no network and runs no script.

    Parameters
    ----------
    diagnosis : Diagnosis
        The result of `diagnose`, `diagnose_shift` or a `Survey`.
    path : str or path
        The file to write. Missing folders are created.
    title : str
        A title for the page, such as the name of the data set.
    overwrite : bool
        Whether to replace a file that already exists.

    Raises
    ------
    FedSkewError
        If `path` is a folder, or if the file exists and `overwrite` is False.

    Examples
    --------
    >>> import tempfile
    >>> import numpy as np
    >>> import fedskew as fs
    >>> from pathlib import Path
    >>> x = np.random.default_rng(0).normal(size=(600, 4))
    >>> site = np.repeat(["north", "south", "west"], 200)
    >>> x[site == "west"] += 1
    >>> result = fs.diagnose(x, client=site)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fs.save_report(result, f"{folder}/report.html", title="Three sites")
    ...     "Three sites" in Path(folder, "report.html").read_text("utf-8")
    True
    """
    from jinja2 import Environment, PackageLoader, StrictUndefined

    from fedskew.diagnosis.report.plots import figures
    from fedskew.metrics.canvas import png

    templates = Environment(
        loader=PackageLoader("fedskew.diagnosis.report", "."), autoescape=True, undefined=StrictUndefined
    )
    page = templates.get_template("page.html").render(
        title=printable(title),
        verdict=diagnosis._verdict(),
        scope=diagnosis._scope,
        opening=diagnosis._opening(),
        questions=diagnosis._questions(),
        ways=diagnosis._ways(),
        advice=diagnosis.advice,
        probe=PROBE,
        groups=[named(group, 30) for group in diagnosis.groups] if len(diagnosis.groups) > 1 else [],
        findings=diagnosis.findings[:_OPEN_FINDINGS],
        more_findings=diagnosis.findings[_OPEN_FINDINGS:],
        notes=diagnosis.notes,
        plots={name: base64.b64encode(png(figure)).decode() for name, figure in figures(diagnosis).items()},
        table=_client_table(diagnosis),
        client_count=len(diagnosis.by_client),
        level=f"{LEVEL:.0%}",
        version=__version__,
    )
    with atomic(path, overwrite) as draft:
        draft.write_text(page, "utf-8")


def _client_table(diagnosis: Diagnosis) -> dict[str, Any]:
    """The headings, and each client's cells and ranks. Those that stand out come first."""
    place = {client: n for n, client in enumerate(diagnosis.clients)}
    rows = sorted(diagnosis.by_client, key=lambda row: place.get(row["client"], len(place)))[:_MOST_CLIENTS]
    keys = [key for key in _COLUMNS if any(row[key] not in (None, []) for row in rows)]
    keys = [key for key in keys if key != "group" or len(diagnosis.groups) > 1]

    def text(key: str, value: Any) -> str:
        if key == "causes":
            return ", ".join(CAUSES[cause] for cause in value)
        if key in ("observed", "expected") and not diagnosis._details.numeric:
            return f"{value:.0%}"
        if key in ("observed", "expected") and 1000 <= abs(value) < 1e15:
            return f"{value:,.0f}"
        return (
            "" if value is None else format(value, _COLUMNS[key][1]) if _COLUMNS[key][1] else short(value, 60)
        )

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
