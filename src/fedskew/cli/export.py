"""fedskew export."""

from pathlib import Path
from typing import Annotated

import typer

from fedskew.cli import source as options
from fedskew.cli.source import SourceFlags, open_split, viewed
from fedskew.cli.spec import parse_sizes
from fedskew.cli.summary import say
from fedskew.io.export import export as write_export
from fedskew.splitting.views import state_of


def export(
    split: Annotated[
        Path, typer.Argument(help="A saved split, or a {client: rows} .json file.", show_default=False)
    ],
    source: Annotated[str, typer.Argument(help="The data that was split.", show_default=False)],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="The folder to make.")],
    form: Annotated[
        str,
        typer.Option(
            "--format",
            metavar="FORMAT",
            help="parquet, csv, npz, jsonl, leaf, imagefolder, pfllib, flbench or nvflare.",
        ),
    ] = "parquet",
    shape: Annotated[
        str | None, typer.Option(metavar="C,H,W", help="For pfllib: convert the images, as to 3,32,32.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    select: options.Select = None,
    number: options.Round = None,
    force: options.Force = False,
    *,
    flags: SourceFlags,
) -> None:
    """Write each client's parts to files, with its shifts applied.

    Parquet, CSV and JSON Lines are streamed, so they may be larger than memory. The folder appears only
    once it is complete. In a store such as s3://, it is complete once it has its manifest.json.

    \b
    Examples:
      fedskew export split.npz data.csv --format csv -o clients
      fedskew export split.npz mnist --format npz -o clients
      fedskew export split.npz photos --format pfllib --shape 3,32,32 -o PFLlib/dataset/Cifar10-photos
      fedskew export split.npz 'logs/*.parquet' -o clients --scheduler tcp://head:8786
    """
    from fedskew.io.export_folder import check_folder

    # Opening the source may take long, so this is not left to the export.
    check_folder(output, force)
    sides = None if shape is None else parse_sizes(shape.lower().replace("x", ","))
    part, data = open_split(split, source, flags)
    part = viewed(part, select, number)
    write_export(part, data, output, form, overwrite=force, scheduler=scheduler, shape=sides)
    say(f"Wrote {output}: {state_of(part).headline()}.")
