"""fedskew survey at the coordinator, and fedskew summarize at a site."""

import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedskew.cli import source as options
from fedskew.cli.diagnose import say_diagnosis
from fedskew.cli.source import SourceFlags
from fedskew.cli.summary import say, say_json
from fedskew.core.errors import LOG, FedSkewError
from fedskew.core.files import check_not_input, check_target
from fedskew.core.locations import location, matching
from fedskew.core.text import joined
from fedskew.data.data import Data
from fedskew.diagnosis.diagnosis import Diagnosis
from fedskew.diagnosis.survey.survey import (
    SURVEY_FILE,
    Request,
    Summary,
    Survey,
    record_of,
    summarize_when_allowed,
)
from fedskew.io.read import read

if TYPE_CHECKING:
    from fedskew.diagnosis.survey.messages import Inquiry, Reply, Study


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
    time: Annotated[
        str | None,
        typer.Option(metavar="COL", help="The follow-up time. The label then says if the event was seen."),
    ] = None,
    codebook: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Public example rows, or a JSON or TOML file with each column's range or categories.",
        ),
    ] = None,
    numeric: options.Numeric = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Decides the random features.")] = None,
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
      fedskew survey study --label num --codebook codebook.toml
      fedskew survey study zurich-1.npz basel-1.npz
      fedskew survey study zurich-3.npz basel-3.npz --html report.html
    """
    from fedskew.diagnosis.survey import storage
    from fedskew.diagnosis.survey.rounds import started
    from fedskew.diagnosis.survey.storage import Revisions

    if html is not None:
        check_target(html, force)
    if folder.is_file():
        raise FedSkewError(f"{folder} is a file. The survey's folder comes first, and then the summaries.")
    files = [name for given in summaries or () for name in _expanded(location(given))]
    check_not_input(html, [folder / SURVEY_FILE, codebook, *files])
    saved, revisions = folder / SURVEY_FILE, Revisions()
    revisions.note(saved)
    if files and not saved.exists():
        raise FedSkewError(f"{folder} holds no survey. Give the folder that it was started in.")
    described = any(each is not None for each in (label, ignore, subject, time, codebook, numeric, seed))
    names = [name.strip() for entry in ignore or () for name in entry.split(",")]
    book = None if codebook is None else _codebook(codebook)
    fresh = Survey(
        label, ignore=names, subject=subject, numeric=numeric, seed=seed or 0, time=time, codebook=book
    )
    now, before = storage.current(record_of(fresh)), None
    # With --html or with summaries, --force is about the report.
    again = force and not files and html is None
    if not saved.exists():
        for number in (1, 2, 3):
            check_target(_request_file(folder, number), force)
    elif not (again and described):
        held = Survey.load(saved)
        if held.done and not (files or again or described):
            _say_result(held.result, folder, as_json, html, force)
            return
        before = storage.current(record_of(held))
        if not described or before.question.settings == now.question.settings:
            now = started(before.question.settings) if again else before
        elif files or not force:
            raise FedSkewError(
                f"{folder} holds a survey with other settings. Leave them out to go on with it. To start "
                "again, choose another folder, or give --force and no summaries."
            )
    now = _with_summaries(now, files, redo) if files else now
    if now is not before or not now.done:
        with revisions.updating(saved):
            if now is not before:
                storage.save(now, saved, overwrite=True)
            if not now.done:
                _write_request(now.question, folder)
    if now.diagnosis is not None:
        _say_result(now.diagnosis, folder, as_json, html, force)
    else:
        _say_next(now.question, folder, as_json)
        if html is not None:
            LOG.info(f"{html} was not written, since the report comes after round 3.")


def _codebook(file: Path) -> Any:
    from fedskew.diagnosis.survey.codebook import read_mapping

    if not file.exists():
        raise FedSkewError(f"The codebook {file} is missing.")
    mapping = read_mapping(file)
    return read(file) if mapping is None else mapping


def _say_result(result: Diagnosis, folder: Path, as_json: bool, html: Path | None, force: bool) -> None:
    say_diagnosis(result, as_json, html, folder.resolve().name, force)
    LOG.info("The survey is finished, and nothing more is needed from the sites.")


def _expanded(given: Path) -> list[Path]:
    """Not every shell expands a pattern."""
    return [given] if given.exists() else matching(given) or [given]


def _with_summaries(study: "Study", files: list[Path], redo: bool) -> "Study":
    """The study after these summaries. Those of a closed round change nothing if they are the same."""
    from fedskew.diagnosis.survey.rounds import advanced, has_taken, reopened

    first = _read_summary(files[0])
    late = study.done or first.round < study.question.round
    if redo:
        study = reopened(study, first.request)
    elif late and has_taken(study, map(_read_summary, files)):
        LOG.info(f"The survey has these summaries of round {first.round} already.")
        return study
    return advanced(study, ((str(file), _read_summary(file)) for file in files))


def _read_summary(file: Path) -> "Reply":
    from fedskew.diagnosis.survey.storage import current

    return current(record_of(Summary.load(file)))


def _write_request(question: "Inquiry", folder: Path) -> None:
    """Write the open request. One of a later round is from before a round was redone, and goes."""
    Request(question).save(_request_file(folder, question.round), overwrite=True)
    for later in range(question.round + 1, 4):
        _request_file(folder, later).unlink(missing_ok=True)


def _request_file(folder: Path, number: int) -> Path:
    return folder / f"request-{number}.npz"


def _say_next(question: "Inquiry", folder: Path, as_json: bool) -> None:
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
        int, typer.Option(metavar="N", help="Name no value that fewer rows share. Above 5, add more noise.")
    ] = 5,
    subject: options.Subject = None,
    epsilon: Annotated[
        float | None, typer.Option(metavar="E", help="Differential privacy for all three rounds together.")
    ] = None,
    delta: Annotated[float, typer.Option(metavar="D", help="The delta that goes with --epsilon.")] = 1e-6,
    policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The site's policy, which no flag can loosen.")
    ] = None,
    force: options.Force = False,
    *,
    flags: SourceFlags,
) -> None:
    """Answer a survey's request at a site.

    Every sum in the summary has noise, which by default makes no formal promise. With --epsilon it gives
    differential privacy, and answering a round again spends again.

    The request names the label and the columns to leave out. --label, --ignore and --subject are for where
    this site's differ.

    \b
    Examples:
      fedskew summarize request-1.npz patients.csv --name Zurich
      fedskew summarize request-1.npz scans/ --name Basel --min-rows 10 -o basel-1.npz
      fedskew summarize request-1.npz patients.csv --name Bern --epsilon 4 --policy policy.toml
    """
    asked, name = Request.load(request), name.strip()
    stem = re.sub(r"\W+", "-", name).strip("-").lower() or "site"
    out = check_target(out or Path(f"{stem}-{asked.round}.npz"), force)

    def load() -> Data:
        data = flags.open(source)
        check_not_input(out, [request, policy, *data.origin.stamps])
        return data

    summary = summarize_when_allowed(asked, load, None, name, min_rows, subject, epsilon, delta, policy)
    summary.save(out, overwrite=force)
    say(f"Wrote {out}, of {out.stat().st_size / 1000:,.0f} kB. To read all that it holds:")
    say(f"  fedskew show {shlex.quote(str(out))}")
    after = "That was the last round." if asked.round == 3 else "Keep the data as it is for the next round."
    say(f"Send it to the survey's coordinator. {after}")
