"""fedskew show."""

from pathlib import Path
from typing import Annotated

import typer

from fedskew.cli import options
from fedskew.cli.splits import open_split, own_clients
from fedskew.cli.summary import as_dict, say, say_json, say_summary
from fedskew.core.files import check_target
from fedskew.partitions.indices import read_json
from fedskew.partitions.partition import Partition, load
from fedskew.report.plots import plot_bars, plot_heatmap


def show(
    split: Annotated[
        Path, typer.Argument(help="A saved split, a {client: rows} or LEAF .json file, or an export.")
    ],
    source: Annotated[
        str | None, typer.Argument(help="The data, for the labels of a {client: rows} file.")
    ] = None,
    as_json: options.Json = False,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save stacked bars as .png, .svg or .pdf.")
    ] = None,
    heatmap: Annotated[bool, typer.Option("--heatmap", help="Make the plot a heatmap.")] = False,
    label: options.Label = None,
    skip_rows: options.SkipRows = None,
    force: options.Force = False,
) -> None:
    """Show a split's recipe, sizes, label counts and measures of skew.

    \b
    Examples:
      fedskew show split.npz --plot split.png
      fedskew show split.npz --json
      fedskew show dict_users.json data.csv --label y
    """
    if plot is not None:
        from fedskew.report.canvas import image_format

        image_format(check_target(plot, force))
    part = _open(split, source, label, skip_rows)
    if as_json:
        say_json(as_dict(part))
    else:
        say_summary(part)
        if part.recipe is None and part._state.target.kind == "none":
            say("For label counts, name the data and its labels: fedskew show SPLIT SOURCE --label COL")
    if plot is not None:
        from fedskew.report.canvas import save

        save((plot_heatmap if heatmap else plot_bars)(part), plot, force)
        if not as_json:
            say(f"Wrote {plot}.")


def _open(split: Path, source: str | None, label: str | None, skip_rows: int | None) -> Partition:
    if source is None and split.suffix.lower() != ".json" and not split.is_dir():
        return load(split)
    from fedskew.io.json_files import is_leaf
    from fedskew.io.open import open_source

    if split.is_dir() or (split.suffix.lower() == ".json" and is_leaf(read_json(split))):
        return own_clients(open_source(str(split), skip_rows), label, split)
    opened = None if source is None else open_source(source, skip_rows)
    part = open_split(split, opened, label)
    if opened is not None:
        opened.data_for(part, label)
    return part
