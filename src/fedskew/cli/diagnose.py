"""fedskew diagnose."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from fedskew.cli import source as options
from fedskew.cli.source import SourceFlags, open_split, viewed
from fedskew.cli.summary import say, say_json
from fedskew.core.errors import LOG, FedSkewError
from fedskew.core.files import check_not_input, check_target
from fedskew.core.locations import PathLike
from fedskew.data.arguments import with_label
from fedskew.diagnosis import diagnose as entry
from fedskew.diagnosis.diagnosis import Diagnosis, account_of
from fedskew.diagnosis.report import save_report


def diagnose(
    source: Annotated[str, typer.Argument(help="The data; see below.", show_default=False)],
    client: Annotated[
        str | None, typer.Option(metavar="COL", help="The column that names each row's client.")
    ] = None,
    split: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A split of the source, .npz or .json.")
    ] = None,
    against: Annotated[
        str | None, typer.Option(metavar="TEST", help="A test set, to diagnose dataset shift.")
    ] = None,
    numeric: options.Numeric = None,
    subject: options.Subject = None,
    time: Annotated[
        str | None,
        typer.Option(metavar="COL", help="The follow-up time. The label then says if the event was seen."),
    ] = None,
    as_json: options.Json = False,
    html: options.Html = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the diagnosis as JSON, for fedskew show.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Decides the subsample and other draws.")] = 0,
    select: options.Select = None,
    number: options.Round = None,
    force: options.Force = False,
    *,
    flags: SourceFlags,
) -> None:
    """Find which kinds of non-IID data a federation has, and how to train on it.

    \b
    Examples:
      fedskew diagnose heart.csv --label num --client hospital --ignore id
      fedskew diagnose one-file-a-client/ --label y --html report.html
      fedskew diagnose trial.csv --label died --time days --client site --out found.json
      fedskew diagnose mnist --split split.npz
      fedskew diagnose train.csv --against test.csv --label y
      fedskew diagnose mnist --against mnist:test
    """
    if sum(option is not None for option in (client, split, against)) > 1:
        raise FedSkewError("Give only one of --client, --split and --against.")
    if split is None and (select is not None or number is not None):
        raise FedSkewError("--select and --round need a --split.")
    outputs = [check_target(path, force) for path in (html, out) if path is not None]
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise FedSkewError("--html and --out name the same file.")

    def keep(inputs: Sequence[PathLike]) -> None:
        for output in outputs:
            check_not_input(output, inputs)

    if split is not None:
        # The shifts apply to all their columns, and only the diagnosis leaves some out.
        part, data = open_split(split, source, replace(flags, ignore=None, features=None))
        keep([split, *(data.origin.stamps if data else ())])
        fed = viewed(part, select, number).bind(data)
        said = flags.say(data or flags.open(source)).known.columns
        ignored = [column.name for column in said if column.role == "ignored"]
        result = entry.diagnose(fed, seed=seed, numeric=numeric, subject=subject, time=time, ignore=ignored)
    elif against is not None:
        train, test = flags.open(source), flags.files(against)
        keep([*train.origin.stamps, *test.origin.stamps])
        test = with_label(test, test.table.lookup(flags.label) if flags.label else None)
        result = entry.diagnose_shift(
            (train, None), (test, None), seed, numeric=numeric, subject=subject, time=time
        )
    else:
        data = flags.open(source)
        keep(list(data.origin.stamps))
        if client is None and data.origin.clients is None:
            raise FedSkewError(
                "Say who the clients are: --client COL, --split FILE, --against TEST, or a folder with a "
                "file for each."
            )
        result = entry.diagnose(data, None, client, seed, numeric=numeric, subject=subject, time=time)
    if split is None and flags.label is None and account_of(result).details.label == "none":
        LOG.info("No label was named with --label, so only the features are compared.")
    if out is not None:
        result.save(out, force)
    say_diagnosis(result, as_json, html, Path(source).name, force)
    if out is not None and not as_json:
        say(f"Wrote {out}.")


def say_diagnosis(result: Diagnosis, as_json: bool, html: Path | None, title: str, force: bool) -> None:
    """Print a diagnosis, and write its report if one is asked for."""
    if as_json:
        say_json(result.to_dict())
    else:
        print(result)
    if html is not None:
        save_report(result, html, title=title, overwrite=force)
        if not as_json:
            print()
            say(f"Wrote {html}.")
