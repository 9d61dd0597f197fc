"""A diagnosis as an HTML page with plots."""

import base64
from typing import Any

import numpy as np

from fedskew.core.files import atomic
from fedskew.core.locations import PathLike
from fedskew.core.text import printable, short
from fedskew.core.version import __version__
from fedskew.diagnosis.account import CAUSES, bias_name, with_interval
from fedskew.diagnosis.diagnosis import Diagnosis, account_of
from fedskew.diagnosis.result import LEVEL
from fedskew.diagnosis.wording import figure, named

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
    "bias": ("Bias", "g"),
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
    page = _page(diagnosis, title)
    with atomic(path, overwrite) as draft:
        draft.write_text(page, "utf-8")


def _page(diagnosis: Diagnosis, title: str) -> str:
    """The page, with its plots inside it."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    from fedskew.diagnosis.figures import plots_of

    account = account_of(diagnosis)
    differing = [question for question, answer in diagnosis.tests.items() if answer.status == "differs"]
    templates = Environment(
        loader=PackageLoader("fedskew.diagnosis", "."), autoescape=True, undefined=StrictUndefined
    )
    return templates.get_template("report.html").render(
        title=printable(title),
        headline=diagnosis.headline,
        account=account,
        label=account.details.label,
        bias=bias_name(account.details.label),
        advice=diagnosis.advice,
        marked=[diagnosis.advice, diagnosis.global_advice, *differing],
        unreliable=named(diagnosis.unreliable, 30) if diagnosis.unreliable else "",
        groups=[named(group, 30) for group in diagnosis.groups] if len(diagnosis.groups) > 1 else [],
        findings=diagnosis.findings[:_OPEN_FINDINGS],
        more_findings=diagnosis.findings[_OPEN_FINDINGS:],
        notes=diagnosis.notes,
        plots={name: base64.b64encode(png).decode() for name, png in plots_of(diagnosis).items()},
        table=_client_table(diagnosis),
        client_count=len(diagnosis.by_client),
        level=f"{LEVEL:.0%}",
        version=__version__,
    )


def _client_table(diagnosis: Diagnosis) -> dict[str, Any]:
    """The headings, and each client's cells and ranks. Those that stand out come first."""
    place = {client: n for n, client in enumerate(diagnosis.clients)}
    rows = sorted(diagnosis.by_client, key=lambda row: place.get(row["client"], len(place)))[:_MOST_CLIENTS]
    keys = [key for key in _COLUMNS if any(row.get(key) not in (None, []) for row in rows)]
    keys = [key for key in keys if key != "group" or len(diagnosis.groups) > 1]

    label = account_of(diagnosis).details.label
    columns = _COLUMNS | {"bias": (f"Adjusted {bias_name(label)}", "g")}

    def text(key: str, row: dict[str, Any]) -> str:
        value = row[key]
        if value is None:
            return ""
        if key == "causes":
            return ", ".join(CAUSES[cause] for cause in value)
        if key == "bias":
            return with_interval(row, label)
        if key in ("observed", "expected"):
            return figure(value) if label == "number" else f"{value:.1%}"
        return format(value, _COLUMNS[key][1]) if _COLUMNS[key][1] else short(value, 60)

    def ranks(key: str) -> list[int]:
        order = sorted(range(len(rows)), key=lambda n: (rows[n][key] is None, _sortable(rows[n][key])))
        return [int(rank) for rank in np.argsort(order)]

    cells = [[text(key, row) for key in keys] for row in rows]
    return {
        "shown": keys,
        "columns": [(columns[key][0], bool(columns[key][1])) for key in keys],
        "rows": list(zip(cells, zip(*map(ranks, keys), strict=True), strict=True)),
    }


def _sortable(value: Any) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (0, str(value).casefold())
