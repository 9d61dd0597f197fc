"""fedskew show."""

from pathlib import Path
from typing import Annotated

import typer

from fedskew.cli import options
from fedskew.cli.source import SourceFlags
from fedskew.cli.splits import open_split, own_clients, viewed
from fedskew.cli.summary import as_dict, say, say_json, say_summary
from fedskew.core.errors import FedSkewError
from fedskew.core.files import check_target
from fedskew.entry.partition import load
from fedskew.entry.survey import SURVEY_FILE, Request, Summary
from fedskew.federation.views import Partition, state_of
from fedskew.partitions.matching import matched
from fedskew.report.plots import plot_bars, plot_heatmap


def show(
    split: Annotated[
        Path,
        typer.Argument(
            help="A saved split, a {client: rows} or LEAF .json file, an export, or a survey's file."
        ),
    ],
    source: Annotated[
        str | None, typer.Argument(help="The data, for the labels of a {client: rows} file.")
    ] = None,
    as_json: options.Json = False,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save stacked bars as .png, .svg or .pdf.")
    ] = None,
    heatmap: Annotated[bool, typer.Option("--heatmap", help="Make the plot a heatmap.")] = False,
    select: options.Select = None,
    number: options.Round = None,
    force: options.Force = False,
    *,
    flags: SourceFlags,
) -> None:
    """Show a split's recipe, sizes, label counts and measures of skew.

    Of a survey's request or summary, show every field in plain words, and with --json every number.

    \b
    Examples:
      fedskew show split.npz --plot split.png
      fedskew show split.npz --json
      fedskew show dict_users.json data.csv --label y
      fedskew show zurich-1.npz
    """
    if (holds := _survey_file(split)) is not None:
        if source is not None or plot is not None:
            raise FedSkewError(f"{split} is a {holds}, which is shown without data and has no plot.")
        _show_message(split, holds, as_json)
        return
    if plot is not None:
        from fedskew.report.canvas import image_format

        image_format(check_target(plot, force))
    part = viewed(_open(split, source, flags), select, number)
    if as_json:
        say_json(as_dict(part))
    else:
        say_summary(part)
        if part.recipe is None and state_of(part).target.kind == "none":
            say("For label counts, name the data and its labels: fedskew show SPLIT SOURCE --label COL")
    if plot is not None:
        from fedskew.report.canvas import save

        save((plot_heatmap if heatmap else plot_bars)(part), plot, force)
        if not as_json:
            say(f"Wrote {plot}.")


def _survey_file(path: Path) -> str | None:
    from fedskew.survey.storage import held_in

    path = path / SURVEY_FILE if path.is_dir() else path
    return held_in(path) if path.is_file() else None


def _show_message(path: Path, holds: str, as_json: bool) -> None:
    from fedskew.survey.storage import in_full

    if holds == "survey":
        folder = path if path.is_dir() else path.parent
        raise FedSkewError(f"{path} is a whole survey. To see where it stands: fedskew survey {folder}")
    message = Request.load(path) if holds == "request" else Summary.load(path)
    if as_json:
        say_json(in_full(message._question if isinstance(message, Request) else message._answer))
    else:
        print(message)


def _open(split: Path, source: str | None, flags: SourceFlags) -> Partition:
    if source is None and split.suffix.lower() == ".npz" and split.is_file():
        return load(split)
    from fedskew.formats.leaf import is_leaf
    from fedskew.formats.parts import split_off_part

    path = Path(split_off_part(str(split))[0])
    if path.is_dir() or (path.suffix.lower() == ".json" and is_leaf(path)):
        return own_clients(flags.open(str(split)), split)
    part, data = open_split(split, source, flags)
    if data is not None:
        matched(state_of(part), data)
    return part
