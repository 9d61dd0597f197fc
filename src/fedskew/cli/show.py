"""fedskew show."""

from pathlib import Path
from typing import Annotated

import typer

from fedskew.cli import source as options
from fedskew.cli.diagnose import say_diagnosis
from fedskew.cli.source import SourceFlags, open_split, over_columns, own_clients, survey_holds, viewed
from fedskew.cli.spec import parse_strata
from fedskew.cli.summary import as_dict, say, say_json, say_summary, scores_of
from fedskew.core.completeness import check_complete
from fedskew.core.errors import FedSkewError
from fedskew.core.files import check_not_input, check_target
from fedskew.core.locations import location
from fedskew.data.data import Data
from fedskew.diagnosis.diagnosis import Diagnosis
from fedskew.diagnosis.records import is_diagnosis
from fedskew.diagnosis.survey.survey import Request, Summary, record_of
from fedskew.metrics.plots import plot_bars, plot_heatmap
from fedskew.splitting.imported import state_from_counts
from fedskew.splitting.matching import matched
from fedskew.splitting.partition import load
from fedskew.splitting.site_files import has_site_files
from fedskew.splitting.views import Partition, state_of


def show(
    split: Annotated[
        Path,
        typer.Argument(
            help="A saved split, a {client: rows} or LEAF .json file, an export, a folder of PFLlib, "
            "FL-bench or NVFlare, a saved diagnosis, or a survey's file."
        ),
    ],
    source: Annotated[
        str | None,
        typer.Argument(help="The data: for the features' scores, --over, or a {client: rows} file's labels."),
    ] = None,
    as_json: options.Json = False,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save stacked bars as .png, .svg or .pdf.")
    ] = None,
    heatmap: Annotated[bool, typer.Option("--heatmap", help="Make the plot a heatmap.")] = False,
    over: Annotated[
        str | None, typer.Option(metavar="SPEC", help="Also score a column or strata, as in split's --over.")
    ] = None,
    describe: Annotated[
        bool, typer.Option("--describe", help="Print a paragraph for a paper's methods.")
    ] = False,
    html: options.Html = None,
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
      fedskew show split.npz data.csv --over region
      fedskew show split.npz --describe
      fedskew show PFLlib/dataset/MNIST --plot split.pdf
      fedskew show found.json --html report.html
      fedskew show zurich-1.npz
    """
    if html is not None or is_diagnosis(split):
        if source is not None or plot is not None or describe or over:
            raise FedSkewError("A saved diagnosis is shown without data, and only with --json or --html.")
        check_not_input(html, [split])
        if html is not None:
            check_target(html, force)
        say_diagnosis(Diagnosis.load(split), as_json, html, split.stem, force)
        return
    if (holds := survey_holds(split)) is not None:
        if source is not None or plot is not None:
            raise FedSkewError(f"{split} is a {holds}, which is shown without data and has no plot.")
        _show_message(split, holds, as_json)
        return
    if plot is not None:
        from fedskew.metrics.drawings import image_format

        image_format(check_target(plot, force))
    if describe and (as_json or over):
        raise FedSkewError("--describe goes with neither --json nor --over.")
    part, data = _open(split, source, flags)
    check_not_input(plot, [split, *(data.origin.stamps if data else ())])
    part, strata = viewed(part, select, number), over and over_columns(parse_strata(over), data)
    if describe:
        for line in part.describe().split("\n"):
            say(line)
    elif as_json:
        say_json(as_dict(part, scores_of(part, data, strata)))
    else:
        say_summary(part, scores_of(part, data, strata))
        if part.recipe is None and state_of(part).target.kind == "none":
            say("For label counts, name the data and its labels: fedskew show SPLIT SOURCE --label COL")
    if plot is not None:
        from fedskew.metrics.drawings import save

        save((plot_heatmap if heatmap else plot_bars)(part), plot, force)
        if not (as_json or describe):
            say(f"Wrote {plot}.")


def _show_message(path: Path, holds: str, as_json: bool) -> None:
    from fedskew.diagnosis.survey.storage import in_full

    if holds == "survey":
        folder = path if path.is_dir() else path.parent
        raise FedSkewError(f"{path} is a whole survey. To see where it stands: fedskew survey {folder}")
    message = Request.load(path) if holds == "request" else Summary.load(path)
    if as_json:
        say_json(in_full(record_of(message)))
    else:
        print(message)


def _open(split: Path, source: str | None, flags: SourceFlags) -> tuple[Partition, Data | None]:
    if source is None and split.suffix.lower() == ".npz" and split.is_file():
        return load(split), None
    from fedskew.io.formats.flbench import read_label_counts
    from fedskew.io.formats.leaf import is_leaf
    from fedskew.io.formats.parts import split_off_part

    check_complete(split)
    if (found := read_label_counts(split)) is not None:
        if source is not None:
            raise FedSkewError(f"{found[1]} lists only label counts, which cannot be joined with {source}.")
        note = f"These are the label counts that {found[1]} lists, for all of a client's parts together."
        return Partition(state_from_counts(found[0], (note,))), None
    if split.suffix.lower() in (".pkl", ".pickle"):
        raise FedSkewError(
            f"{split} is a pickle, which could run code, so fedskew never reads one. If you trust it, load "
            "it in Python, and pass its rows to fs.Partition.from_indices."
        )
    path = location(split_off_part(str(split))[0])
    if (path.is_dir() and not has_site_files(path)) or (path.suffix.lower() == ".json" and is_leaf(path)):
        own = flags.open(str(split))
        return own_clients(own, split), own
    part, data = open_split(split, source, flags)
    return part, data and matched(state_of(part), data)
