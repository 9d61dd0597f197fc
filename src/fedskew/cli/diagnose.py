"""fedskew diagnose."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedskew.cli import options
from fedskew.cli.splits import open_split
from fedskew.cli.summary import say, say_json
from fedskew.core.errors import FedSkewError
from fedskew.core.files import check_target
from fedskew.core.text import listed
from fedskew.diagnosis import entry
from fedskew.partitions.federation import Federation
from fedskew.report.page import save_report

if TYPE_CHECKING:
    from fedskew.io.source import Source


def diagnose(
    source: Annotated[str, typer.Argument(help="The data; see below.", show_default=False)],
    label: options.Label = None,
    client: Annotated[
        str | None, typer.Option(metavar="COL", help="The column that names each row's client.")
    ] = None,
    split: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A split of the source, .npz or .json.")
    ] = None,
    against: Annotated[
        str | None, typer.Option(metavar="TEST", help="A test set, to diagnose dataset shift.")
    ] = None,
    ignore: options.Ignore = None,
    numeric: Annotated[
        bool | None,
        typer.Option(
            "--numeric/--classes", help="What the label is. By default its values decide.", show_default=False
        ),
    ] = None,
    as_json: options.Json = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a report as one offline page.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Decides the subsample and the permutations.")] = 0,
    skip_rows: options.SkipRows = None,
    force: options.Force = False,
) -> None:
    """Find which kinds of non-IID data a federation has.

    \b
    Examples:
      fedskew diagnose heart.csv --label num --client hospital --ignore id
      fedskew diagnose one-file-a-client/ --label y --html report.html
      fedskew diagnose mnist --split split.npz
      fedskew diagnose train.csv --against test.csv --label y
      fedskew diagnose mnist --against mnist:test
    """
    from fedskew.io.open import open_source

    if sum(option is not None for option in (client, split, against)) > 1:
        raise FedSkewError("Give only one of --client, --split and --against.")
    if html is not None:
        check_target(html, force)
    opened = open_source(source, skip_rows)
    apart = options.columns(ignore, opened.table.names) if opened.x is None else []
    settings: dict[str, Any] = {"seed": seed, "ignore": apart, "numeric": numeric}
    if split is not None:
        part = open_split(split, opened, label)
        result = entry.diagnose(Federation(part, opened.data_for(part, label)), **settings)
    elif against is not None:
        train, test = _pair(opened, label), open_source(against, skip_rows)
        has_labels = test.label or any(name.casefold() == str(label).casefold() for name in test.table.names)
        result = entry.diagnose_shift(
            train, _pair(test, label) if has_labels else (test.x or test.table, None), **settings
        )
    elif client is not None:
        ids = client if opened.x is None else opened.table.column(client)
        result = entry.diagnose(*_pair(opened, label), ids, **settings)
    elif opened.client is not None:
        result = entry.diagnose(*_pair(opened, label), opened.client(), **settings)
    else:
        raise FedSkewError(
            "Say who the clients are: --client COL, --split FILE, --against TEST, or a folder with a file "
            "for each."
        )
    if as_json:
        say_json(result.to_dict())
    else:
        print(result)
    if html is not None:
        save_report(result, html, title=Path(source).name, overwrite=force)
        if not as_json:
            print()
            say(f"Wrote {html}.")


def _pair(source: "Source", label: str | None) -> tuple[Any, Any]:
    """x and y, as `diagnose` takes them."""
    label = label or source.label
    if source.x is not None:
        return source.x, label and source.table.column(label)
    if label is None:
        raise FedSkewError(
            f"Name the label column with --label. The columns are {listed(source.table.names, 20)}."
        )
    return source.table, label
