"""fedskew summarize."""

import re
import shlex
from pathlib import Path
from typing import Annotated

import typer

from fedskew.cli import source as options
from fedskew.cli.source import SourceFlags
from fedskew.cli.summary import say
from fedskew.core.files import check_not_input, check_target
from fedskew.diagnosis.survey import survey


def summarize(
    request: Annotated[Path, typer.Argument(help="The file that the coordinator sent.", show_default=False)],
    source: Annotated[str, typer.Argument(help="This site's data; see below.", show_default=False)],
    name: Annotated[str, typer.Option("--name", metavar="NAME", help="This site's name, in every round.")],
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="FILE", help="By default NAME-ROUND.npz.")
    ] = None,
    min_rows: Annotated[
        int, typer.Option(metavar="N", help="Withhold values that fewer rows, or subjects, share.")
    ] = 5,
    subject: options.Subject = None,
    force: options.Force = False,
    *,
    flags: SourceFlags,
) -> None:
    """Answer a survey's request at a site. No row leaves it.

    The request names the label and the columns to leave out. --label, --ignore and --subject are for where
    this site's differ.

    \b
    Examples:
      fedskew summarize request-1.npz patients.csv --name Zurich
      fedskew summarize request-1.npz scans/ --name Basel --min-rows 10 -o basel-1.npz
    """
    asked, name = survey.Request.load(request), name.strip()
    stem = re.sub(r"\W+", "-", name).strip("-").lower() or "site"
    out = check_target(out or Path(f"{stem}-{asked.round}.npz"), force)
    data = flags.open(source)
    check_not_input(out, [request, *data.origin.stamps])
    summary = survey.summarize(asked, data, client=name, min_rows=min_rows, subject=subject)
    summary.save(out, overwrite=force)
    say(f"Wrote {out}, of {out.stat().st_size / 1000:,.0f} kB. To read all that it holds:")
    say(f"  fedskew show {shlex.quote(str(out))}")
    after = "That was the last round." if asked.round == 3 else "Keep the data as it is for the next round."
    say(f"Send it to the survey's coordinator. {after}")
