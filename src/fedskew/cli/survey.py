"""fedskew survey at the coordinator, and fedskew summarize at a site."""

import glob
import re
import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedskew.cli import source as options
from fedskew.cli.diagnose import say_diagnosis
from fedskew.cli.source import SourceFlags
from fedskew.cli.summary import say, say_json
from fedskew.core.errors import LOG, FedSkewError
from fedskew.core.files import check_not_input, check_target
from fedskew.core.text import joined
from fedskew.diagnosis.survey.survey import SURVEY_FILE, Request, Summary, Survey, record_of
from fedskew.diagnosis.survey.survey import summarize as summarize_site

if TYPE_CHECKING:
    from fedskew.diagnosis.survey.messages import Question, Reply, Study


def survey(
    folder: Annotated[Path, typer.Argument(help="Where the survey and its requests are kept.")],
    summaries: Annotated[
        list[str] | None, typer.Argument(help="One round's summaries, from all sites.", show_default=False)
    ] = None,
    label: Annotated[str | None, typer.Option(metavar="COL", help="The sites' label column.")] = None,
    ignore: Annotated[
        list[str] | None,
        typer.Option(metavar="COL", help="A column that is no feature. Repeat it, or use commas."),
    ] = None,
    subject: options.Subject = None,
    numeric: options.Numeric = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="Decides the random features and folds.")
    ] = None,
    as_json: options.Json = False,
    html: options.Html = None,
    redo: Annotated[
        bool, typer.Option("--redo", help="Close an earlier round again, with these summaries.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace the report, or start again.")] = False,
) -> None:
    """Diagnose sites whose rows cannot be pooled, in three rounds of files.

    Each call says what to send next. With only the folder, it says where the survey stands.

    \b
    Examples:
      fedskew survey study --label num --ignore id
      fedskew survey study zurich-1.npz basel-1.npz
      fedskew survey study zurich-3.npz basel-3.npz --html report.html
    """
    from fedskew.diagnosis.survey import storage

    if html is not None:
        check_target(html, force)
    if folder.is_file():
        raise FedSkewError(f"{folder} is a file. The survey's folder comes first, and then the summaries.")
    files = [name for given in summaries or () for name in _expanded(given)]
    check_not_input(html, [folder / SURVEY_FILE, *files])
    names = [name.strip() for entry in ignore or () for name in entry.split(",")]
    fresh = record_of(Survey(label, ignore=names, subject=subject, numeric=numeric, seed=seed or 0))
    described = any(each is not None for each in (label, ignore, subject, numeric, seed))
    saved, revisions = folder / SURVEY_FILE, storage.Revisions()
    revisions.note(saved)
    before = record_of(Survey.load(saved)) if saved.exists() else None
    if before is None and files:
        raise FedSkewError(f"{folder} holds no survey. Give the folder that it was started in.")
    if before is None:
        for number in (1, 2, 3):
            check_target(_request_file(folder, number), force)
    now = before or fresh
    if described and not _same_settings(now, fresh):
        if files or not force:
            raise FedSkewError(
                f"{folder} holds a survey with other settings. Leave them out to go on with it. To start "
                "again, choose another folder, or give --force and no summaries."
            )
        now = fresh
    now = _with_summaries(now, files, redo) if files else now
    if now is not before or not now.done:
        with revisions.updating(saved):
            if now is not before:
                storage.save(now, saved, overwrite=True)
            if not now.done:
                _write_request(now.question, folder)
    if now.done:
        from fedskew.diagnosis.survey.finish import finish

        say_diagnosis(finish(now), as_json, html, folder.resolve().name, force)
        LOG.info("The survey is finished, and nothing more is needed from the sites.")
    else:
        _say_next(now.question, folder, as_json)
        if html is not None:
            LOG.info(f"{html} was not written, since the report comes after round 3.")


def _expanded(given: str) -> list[str]:
    """Not every shell expands a pattern."""
    return [given] if Path(given).exists() else sorted(glob.glob(given)) or [given]


def _same_settings(a: "Study", b: "Study") -> bool:
    return replace(a.question.settings, survey="") == replace(b.question.settings, survey="")


def _with_summaries(study: "Study", files: list[str], redo: bool) -> "Study":
    """The study after these summaries. Those of a closed round change nothing if they are the same."""
    from fedskew.diagnosis.survey.rounds import advanced, has_taken, reopened

    first = _read_summary(files[0])
    late = study.done or first.round < study.question.round
    if redo:
        study = reopened(study, first.request)
    elif late and has_taken(study, map(_read_summary, files)):
        LOG.info(f"The survey has these summaries of round {first.round} already.")
        return study
    return advanced(study, ((file, _read_summary(file)) for file in files))


def _read_summary(file: str) -> "Reply":
    return record_of(Summary.load(file))


def _write_request(question: "Question", folder: Path) -> None:
    """Write the open request. One of a later round is from before a round was redone, and goes."""
    Request(question).save(_request_file(folder, question.round), overwrite=True)
    for later in range(question.round + 1, 4):
        _request_file(folder, later).unlink(missing_ok=True)


def _request_file(folder: Path, number: int) -> Path:
    return folder / f"request-{number}.npz"


def _say_next(question: "Question", folder: Path, as_json: bool) -> None:
    number, sites = question.round, [member.client for member in question.members]
    file = _request_file(folder, number)
    if as_json:
        say_json({"round": number, "request": file, "sites": sites})
        return
    say(f"Round {number} of 3. Send {file} to {joined(sites, 12) or 'every site'}. Each site runs:")
    say(f"  fedskew summarize {file.name} DATA --name NAME")
    say("When all have sent their summaries back, give those together:")
    report = " --html report.html" if number == 3 else ""
    say(f"  fedskew survey {shlex.quote(str(folder))} *-{number}.npz{report}")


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
    """Answer a survey's request at a site.

    The summary holds exact sums, from which rows can be rebuilt. Send it only to those who may see the rows.

    The request names the label and the columns to leave out. --label, --ignore and --subject are for where
    this site's differ.

    \b
    Examples:
      fedskew summarize request-1.npz patients.csv --name Zurich
      fedskew summarize request-1.npz scans/ --name Basel --min-rows 10 -o basel-1.npz
    """
    asked, name = Request.load(request), name.strip()
    stem = re.sub(r"\W+", "-", name).strip("-").lower() or "site"
    out = check_target(out or Path(f"{stem}-{asked.round}.npz"), force)
    data = flags.open(source)
    check_not_input(out, [request, *data.origin.stamps])
    summary = summarize_site(asked, data, client=name, min_rows=min_rows, subject=subject)
    summary.save(out, overwrite=force)
    say(f"Wrote {out}, of {out.stat().st_size / 1000:,.0f} kB. To read all that it holds:")
    say(f"  fedskew show {shlex.quote(str(out))}")
    after = "That was the last round." if asked.round == 3 else "Keep the data as it is for the next round."
    say(f"Send it to the survey's coordinator. {after}")
