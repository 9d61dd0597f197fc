"""fedskew export."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import Progress

from fedskew.cli import options
from fedskew.cli.splits import open_split
from fedskew.cli.summary import say
from fedskew.core.checks import check_choice


def export(
    split: Annotated[
        Path, typer.Argument(help="A saved split, or a {client: rows} .json file.", show_default=False)
    ],
    source: Annotated[str, typer.Argument(help="The data that was split.", show_default=False)],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="The folder to make.")],
    form: Annotated[
        str, typer.Option("--format", metavar="FORMAT", help="parquet, csv, npz or leaf.")
    ] = "parquet",
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    label: options.Label = None,
    skip_rows: options.SkipRows = None,
    force: options.Force = False,
) -> None:
    """Write each client's train and test rows to files, with its shifts applied.

    Parquet is streamed, so it may be larger than memory. The folder appears only once it is complete.

    \b
    Examples:
      fedskew export split.npz data.csv --format csv -o clients
      fedskew export split.npz mnist --format npz -o clients
      fedskew export split.npz 'logs/*.parquet' -o clients --scheduler tcp://head:8786
    """
    from fedskew.io import export as exporting
    from fedskew.io.open import open_source
    from fedskew.io.writers import FORMATS

    check_choice("--format", form.lower(), FORMATS)
    exporting.check_folder(output, force)
    if scheduler is None:
        workers = exporting.local_workers()
    else:
        from fedskew.integrations.dask import cluster_workers

        workers = cluster_workers(scheduler)
    opened = open_source(source, skip_rows, resize=False)
    part = open_split(split, opened, label)
    data = replace(opened.data_for(part, label), labels=None)
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Exporting", total=1)
        exporting.export(
            part, data, form.lower(), output, force, workers, lambda share: bar.advance(task, share)
        )
    say(f"Wrote {output}: {part._headline()}.")
