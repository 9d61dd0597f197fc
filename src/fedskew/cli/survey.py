"""fedskew survey."""

import glob
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from fedskew.cli import source as options
from fedskew.cli.diagnose import say_diagnosis
from fedskew.cli.summary import say, say_json
from fedskew.core.errors import LOG, FedSkewError
from fedskew.core.files import check_not_input, check_target
from fedskew.core.text import joined
from fedskew.diagnosis.survey.survey import SURVEY_FILE, Summary, Survey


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
    if html is not None:
        check_target(html, force)
    if folder.is_file():
        raise FedSkewError(f"{folder} is a file. The survey's folder comes first, and then the summaries.")
    files = [name for given in summaries or () for name in _expanded(given)]
    check_not_input(html, [folder / SURVEY_FILE, *files])
    names = [name.strip() for entry in ignore or () for name in entry.split(",")]
    fresh = Survey(label, ignore=names, subject=subject, numeric=numeric, seed=seed or 0)
    described = any(each is not None for each in (label, ignore, subject, numeric, seed))
    before = Survey.load(folder) if (folder / SURVEY_FILE).exists() else None
    if before is None and files:
        raise FedSkewError(f"{folder} holds no survey. Give the folder that it was started in.")
    now = before or fresh
    if described and not _same_settings(now, fresh):
        if files or not force:
            raise FedSkewError(
                f"{folder} holds a survey with other settings. Leave them out to go on with it. To start "
                "again, choose another folder, or give --force and no summaries."
            )
        now = fresh
    now = _with_summaries(now, files, redo) if files else now
    if now is not before:
        now.save(folder / SURVEY_FILE, overwrite=True)
    _write_requests(now, folder)
    if now.done:
        say_diagnosis(now.result, as_json, html, folder.resolve().name, force)
        LOG.info("The survey is finished, and nothing more is needed from the sites.")
    else:
        _say_next(now, folder, as_json)
        if html is not None:
            LOG.info(f"{html} was not written, since the report comes after round 3.")


def _expanded(given: str) -> list[str]:
    """Not every shell expands a pattern."""
    return [given] if Path(given).exists() else sorted(glob.glob(given)) or [given]


def _same_settings(a: Survey, b: Survey) -> bool:
    first, second = (replace(each._study.rounds[0].question.settings, survey="") for each in (a, b))
    return first == second


def _with_summaries(survey: Survey, files: list[str], redo: bool) -> Survey:
    """The next survey. A closed round's summaries change nothing if they are the same."""
    from fedskew.diagnosis.survey.rounds import has_taken, reopened

    first = Summary.load(files[0])._answer
    late = survey.done or first.round < survey.request.round
    if redo:
        survey = Survey._of(reopened(survey._study, first.request))
    elif late and has_taken(survey._study, (Summary.load(file)._answer for file in files)):
        LOG.info(f"The survey has these summaries of round {first.round} already.")
        return survey
    return survey.receive(map(Summary.load, files))


def _write_requests(survey: Survey, folder: Path) -> None:
    """Write the open request. One of a later round is from before a round was redone, and goes."""
    if not survey.done:
        survey.request.save(_request_file(folder, survey.request.round), overwrite=True)
        for later in range(survey.request.round + 1, 4):
            _request_file(folder, later).unlink(missing_ok=True)


def _request_file(folder: Path, number: int) -> Path:
    return folder / f"request-{number}.npz"


def _say_next(survey: Survey, folder: Path, as_json: bool) -> None:
    number, sites = survey.request.round, [member.client for member in survey.request._question.members]
    file = _request_file(folder, number)
    if as_json:
        say_json({"round": number, "request": file, "sites": sites})
        return
    say(f"Round {number} of 3. Send {file} to {joined(sites, 12) or 'every site'}. Each site runs:")
    say(f"  fedskew summarize {file.name} DATA --name NAME")
    say("When all have sent their summaries back, give those together:")
    say(f"  fedskew survey {shlex.quote(str(folder))} *-{number}.npz{' --html report.html' * (number == 3)}")
