"""Survey and summarize(): a diagnosis of sites whose rows stay where they are."""

import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedskew.core.checks import check_flag, check_whole
from fedskew.core.errors import FedSkewError
from fedskew.core.files import PathLike, reading
from fedskew.core.text import listed
from fedskew.core.wording import either, option
from fedskew.data.arguments import open_data, open_pair, unwrapped, with_label, with_role
from fedskew.data.data import Data
from fedskew.report.diagnosis import Diagnosis

if TYPE_CHECKING:
    from fedskew.survey.messages import Answer, Question, Study

# The coordinator's file in a survey's folder.
SURVEY_FILE = "survey.npz"


@dataclass(frozen=True, eq=False, repr=False)
class Request:
    """What the coordinator asks of every site in one round. It is data, and runs nothing.

    Print it for every field in plain words. `Survey.request` and `Request.load` make one.
    """

    _question: "Question"

    @property
    def round(self) -> int:
        """1, 2 or 3."""
        return self._question.round

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the request as an .npz file, to be sent to the sites."""
        from fedskew.survey.storage import save

        save(self._question, path, overwrite)

    @classmethod
    def load(cls, path: PathLike) -> "Request":
        """Read a request. Its sizes are checked before anything is allocated."""
        from fedskew.survey.messages import Question
        from fedskew.survey.storage import read

        return cls(read(Question, path))

    def __repr__(self) -> str:
        return f"<Request of round {self.round}>"

    def __str__(self) -> str:
        from fedskew.report.disclosure import in_plain_words

        return in_plain_words(self._question)


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """All that leaves a site in one round.

    Print it for every field in plain words, with what was withheld. `summarize` and `Summary.load` make one.
    """

    _answer: "Answer"
    _file: str | None = None

    @property
    def client(self) -> str | int:
        """The site's name."""
        return self._answer.client

    @property
    def round(self) -> int:
        """1, 2 or 3."""
        return self._answer.round

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the summary as an .npz file, to be sent to the coordinator."""
        from fedskew.survey.storage import save

        save(self._answer, path, overwrite)

    @classmethod
    def load(cls, path: PathLike) -> "Summary":
        """Read a summary."""
        from fedskew.survey.messages import Answer
        from fedskew.survey.storage import read

        return cls(read(Answer, path), str(path))

    def __repr__(self) -> str:
        return f"<Summary of {self.client!r} in round {self.round}>"

    def __str__(self) -> str:
        from fedskew.report.disclosure import in_plain_words

        return in_plain_words(self._answer)


class Survey:
    """The coordinator's side of a diagnosis without pooling. It needs no data, and takes three rounds.

    A survey never changes: `receive` gives the next one. So a round that fails loses nothing.

    Parameters
    ----------
    label : str, optional
        The label's column at the sites. Leave it out if they pass y themselves, or have no label.
    ignore : list of str
        Columns that are no features, such as a row id. A site need not have them all.
    subject : str, optional
        The column of each row's patient or device, where rows are not independent.
    numeric : bool, optional
        Whether the label is a number rather than a class. By default its values decide.
    seed : int
        Decides the random features and the folds.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> sites = {name: rng.normal(mean, size=(300, 4)) for name, mean in [("a", 0), ("b", 0), ("c", 1)]}
    >>> survey = fs.Survey()
    >>> while not survey.done:
    ...     survey = survey.receive(fs.summarize(survey.request, x, client=n) for n, x in sites.items())
    >>> survey.result.clients
    ('c',)
    """

    def __init__(
        self,
        label: str | None = None,
        *,
        ignore: Sequence[str] = (),
        subject: str | None = None,
        numeric: bool | None = None,
        seed: int = 0,
    ) -> None:
        from fedskew.survey.coordinator.rounds import new_id, started
        from fedskew.survey.messages import Settings

        ignore = [ignore] if isinstance(ignore, str) else list(ignore)
        if odd := [name for name in (label, subject, *ignore) if not isinstance(name, str | None)]:
            raise FedSkewError(f"A survey names columns, since it has no data. {listed(odd, 1)} is no name.")
        if numeric is not None:
            check_flag("numeric", numeric)
        numeric = None if numeric is None else bool(numeric)
        self._study = started(
            Settings(new_id(), label, ignore, subject, numeric, check_whole("seed", seed, 0))
        )

    @classmethod
    def _of(cls, study: "Study") -> "Survey":
        survey = cls.__new__(cls)
        survey._study = study
        return survey

    @property
    def done(self) -> bool:
        """Whether the last round is in, and there is a `result`."""
        return bool(self._study.rounds[-1].answers)

    @property
    def request(self) -> Request:
        """What to send to every site now."""
        if self.done:
            raise FedSkewError("The survey is finished, and asks for nothing more. Look at its result.")
        return Request(self._study.rounds[-1].question)

    def receive(self, summaries: Iterable[Summary]) -> "Survey":
        """Close this round.

        Parameters
        ----------
        summaries
            One from each site. They are taken one at a time, so a generator saves memory. A site of the
            round before that sends none is named in a warning, and left out.

        Returns
        -------
        Survey
            With the next `request`, or `done`. If a site that has shaped the models leaves in the last round,
            that round is asked for again.

        Raises
        ------
        FedSkewError
            If a summary is of another survey or round, or a site has sent two.
        """
        from threadpoolctl import threadpool_limits

        from fedskew.report.survey_notes import warn_of_new_absences
        from fedskew.survey.coordinator.rounds import advanced

        def named(summary: Summary) -> tuple[str, "Answer"]:
            if not isinstance(summary, Summary):
                raise FedSkewError(
                    f"receive takes what summarize or Summary.load gives, not {listed([summary])}."
                )
            return summary._file or f"The summary of {summary.client}", summary._answer

        with threadpool_limits(1):
            study = advanced(
                self._study, map(named, [summaries] if isinstance(summaries, Summary) else summaries)
            )
        warn_of_new_absences(self._study, study)
        return self._of(study)

    @cached_property
    def result(self) -> Diagnosis:
        """The diagnosis, once the survey is `done`. Its `notes` say what withholding has cost."""
        from threadpoolctl import threadpool_limits

        from fedskew.report.survey_notes import survey_in_words
        from fedskew.survey.coordinator.finish import finish

        if not self.done:
            raise FedSkewError(
                f"The survey has no result yet. It is waiting for round {self.request.round} of 3."
            )
        with threadpool_limits(1):
            return survey_in_words(finish(self._study))

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the survey as an .npz file, which holds the summaries so far. It is not for the sites."""
        from fedskew.survey.storage import save

        save(self._study, path, overwrite)

    @classmethod
    def load(cls, path: PathLike) -> "Survey":
        """Resume a survey from its file, or from the folder that `fedskew survey` keeps it in."""
        from fedskew.survey.messages import Study
        from fedskew.survey.storage import read

        return cls._of(read(Study, Path(path) / SURVEY_FILE if Path(path).is_dir() else path))

    def __repr__(self) -> str:
        return "<Survey, done>" if self.done else f"<Survey, waiting for round {self.request.round} of 3>"


def summarize(
    request: Request, x: Any, y: Any = None, *, client: str | int, min_rows: int = 5, subject: Any = None
) -> Summary:
    """Answer a survey's request at a site. No row leaves it, and no value that few rows share.

    Parameters
    ----------
    request : Request
    x
        The site's table, images, embeddings or texts, or what `read` gave. Use the same in every round.
    y : optional
        The labels, or their column if that is not the one that the request names.
    client : str or int
        The site's name, the same in every round.
    min_rows : int
        Labels, categories and values that fewer rows or subjects share are withheld, though a rare
        combination of common ones can show. No request can lower it.
    subject : optional
        Each row's patient or device, or their column if that is not the one that the request names.

    Returns
    -------
    Summary

    Raises
    ------
    FedSkewError
        If the data is not what answered round 1, or the request is past the limits.
    """
    from threadpoolctl import threadpool_limits

    from fedskew.survey.checks import check_method, check_shapes
    from fedskew.survey.site.answer import answer
    from fedskew.survey.site.view import SMALLEST, view_of

    if not isinstance(request, Request):
        raise FedSkewError("summarize takes a survey's request first: survey.request, or Request.load(file).")
    if isinstance(client, bool) or not isinstance(client, str | numbers.Integral) or not str(client).strip():
        raise FedSkewError(f"client is the site's name or number, not {listed([client])}.")
    question, fewest = request._question, check_whole("min_rows", min_rows)
    check_method(question)
    with reading("The request", "one within the limits"):
        check_shapes(question)
    settings, data = question.settings, _with_label(x, y, question.settings.label)
    ignored = [name for name in settings.ignore if _own_name(data, name)]
    if question.round == 1:
        _tell_of_absent(data, settings.ignore)
    if fewest == 1:
        data.notes.tell(f"With {option('min_rows', 1)}, nothing is withheld: single values are sent.")
    data = with_role(data, (_own_name(data, name) for name in ignored), "ignored")
    subject = settings.subject if subject is None else subject
    if isinstance(subject, str):
        data = with_role(data, [subject := _own_name(data, subject) or subject], "id")
    with threadpool_limits(1):
        view = view_of(data, subject, settings.numeric, fewest)
        if view is None and question.round == 1:
            data.notes.warn(
                f"The summary of {client} is empty: a site needs {SMALLEST * fewest} rows or subjects with a "
                "common label. Send it all the same, so that the site is named as left out."
            )
        return Summary(
            answer(question, view, str(client) if isinstance(client, str) else int(client), fewest, ignored)
        )


def _own_name(data: Data, name: str) -> str | None:
    from fedskew.survey.messages import key_of

    own = {key_of(each): each for each in data.table.own_names}
    return name if name in data.table.own_names else own.get(key_of(name))


def _check_may_send(data: Data, label: str) -> None:
    """A request must not get, as its label, a column that the site would keep to itself."""
    from fedskew.survey.site.view import names_people

    said = data.known.by_name.get(label)
    if data.known.label not in (None, data.table.label) or data.known.label == label:
        return
    if (ignored := said is not None and said.role == "ignored") or names_people(label):
        why = "this site leaves out" if ignored else "looks like an id"
        raise FedSkewError(
            f"The request names {label!r} as the label, which {why}. To send it all the same, name it "
            f"yourself with {either('y=', '--label')}."
        )


def _tell_of_absent(data: Data, ignore: Sequence[str]) -> None:
    """A column that should stay out may have another name here, and would be sent."""
    from fedskew.survey.messages import key_of

    for name in (name for name in ignore if not _own_name(data, name)):
        alike = [own for own in data.table.own_names if key_of(name) in key_of(own) and len(name) > 2]
        (data.notes.warn if alike else data.notes.tell)(
            f"The request leaves out {name!r}, which this site does not have. If it has another name here"
            f"{f', such as {listed(alike, 3)}' * bool(alike)}, leave it out with {option('ignore')}."
        )


def _with_label(x: Any, y: Any, asked: str | None) -> Data:
    """The site's own word comes first, then the request's, then that of the data."""
    if y is not None or (data := unwrapped(x)) is None:
        data = open_pair(x, y)
        if y is not None and asked is not None and _own_name(data, asked):
            # The column that other sites use as their label must not become a feature here.
            data = with_role(data, [_own_name(data, asked)], "ignored")
    elif asked is not None and (own := _own_name(data, asked)):
        _check_may_send(data, own)
        data = (
            with_label(data, own)
            if data.known.label in (None, data.table.label)
            else with_role(data, [own], "ignored")
        )
    if asked is not None and data.label is None:
        cause = data.table.no_column(asked) if data.table.named else "This data has none."
        raise FedSkewError(
            f"The survey's label is {asked!r}. {cause} Give this site's own with {either('y=', '--label')}."
        )
    return open_data(data)
