"""Survey and summarize(): a diagnosis from summaries that the sites send."""

import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from fedskew.core.checks import check_flag, check_whole
from fedskew.core.errors import FedSkewError
from fedskew.core.files import PathLike, check_target, reading
from fedskew.core.text import either, listed, option
from fedskew.data.arguments import open_data, open_pair, unwrapped, with_label, with_role
from fedskew.data.data import Data
from fedskew.diagnosis.diagnosis import Diagnosis

if TYPE_CHECKING:
    from fedskew.diagnosis.survey.messages import Question, Reply, Study
    from fedskew.diagnosis.survey.storage import Revisions

# The coordinator's file in a survey's folder.
SURVEY_FILE = "survey.npz"


@dataclass(frozen=True, eq=False, repr=False)
class Request:
    """What the coordinator of a `Survey` asks of every site in one round.

    You get one from `Survey.request` or `Request.load`, and a site answers it with `summarize`. It holds only
    data, and no code. Print it to see every field in plain words.

    Examples
    --------
    >>> import tempfile
    >>> import fedskew as fs
    >>> request = fs.Survey(label="sick").request
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     request.save(f"{folder}/request.npz")
    ...     fs.Request.load(f"{folder}/request.npz")
    <Request of round 1>
    """

    _record: "Question"

    @property
    def round(self) -> int:
        """The round of the survey that this belongs to: 1, 2 or 3."""
        return self._record.round

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the request to a file that you can send to the sites.

        Parameters
        ----------
        path : str or path
            The file to write, in NumPy's .npz format.
        overwrite : bool
            Whether to replace a file that already exists.

        Raises
        ------
        FedSkewError
            If `path` is a folder, or if the file exists and `overwrite` is False.
        """
        from fedskew.diagnosis.survey.storage import save

        save(self._record, path, overwrite)

    @classmethod
    def load(cls, path: PathLike) -> "Request":
        """Read a request from a file. Its sizes are checked first, so that it cannot fill the memory.

        Parameters
        ----------
        path : str or path
            A file that `Request.save` wrote.

        Returns
        -------
        Request
            The request, ready for `summarize`.

        Raises
        ------
        FedSkewError
            If the file is missing or damaged, or is not a request.
        """
        from fedskew.diagnosis.survey.messages import Question
        from fedskew.diagnosis.survey.storage import read

        return cls(read(Question, path))

    def __repr__(self) -> str:
        return f"<Request of round {self.round}>"

    def __str__(self) -> str:
        from fedskew.diagnosis.survey.glossary import in_plain_words

        return in_plain_words(self._record)


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """A site's answer in one round of a `Survey`. It is all that leaves the site.

    You get one from `summarize` or `Summary.load`. Print it before you send it, to see every field in plain
    words and what was withheld.

    Examples
    --------
    >>> import tempfile
    >>> import numpy as np
    >>> import fedskew as fs
    >>> x = np.random.default_rng(0).normal(size=(100, 3))
    >>> summary = fs.summarize(fs.Survey().request, x, client="north")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     summary.save(f"{folder}/north.npz")
    ...     fs.Summary.load(f"{folder}/north.npz")
    <Summary of 'north' in round 1>
    """

    _record: "Reply"
    _file: str | None = None

    @property
    def client(self) -> str | int:
        """The site's name."""
        return self._record.client

    @property
    def round(self) -> int:
        """The round of the survey that this belongs to: 1, 2 or 3."""
        return self._record.round

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the summary to a file that you can send to the coordinator.

        Parameters
        ----------
        path : str or path
            The file to write, in NumPy's .npz format.
        overwrite : bool
            Whether to replace a file that already exists.

        Raises
        ------
        FedSkewError
            If `path` is a folder, or if the file exists and `overwrite` is False.
        """
        from fedskew.diagnosis.survey.storage import save

        save(self._record, path, overwrite)

    @classmethod
    def load(cls, path: PathLike) -> "Summary":
        """Read a summary from a file.

        Parameters
        ----------
        path : str or path
            A file that `Summary.save` wrote.

        Returns
        -------
        Summary
            The summary, ready for `Survey.receive`.

        Raises
        ------
        FedSkewError
            If the file is missing or damaged, or is not a summary.
        """
        from fedskew.diagnosis.survey.messages import Reply
        from fedskew.diagnosis.survey.storage import read

        return cls(read(Reply, path), str(path))

    def __repr__(self) -> str:
        return f"<Summary of {self.client!r} in round {self.round}>"

    def __str__(self) -> str:
        from fedskew.diagnosis.survey.glossary import in_plain_words

        return in_plain_words(self._record)


class Survey:
    """The coordinator's side of a diagnosis from summaries that the sites send.

    The summaries hold exact sums, from which rows can be rebuilt. Share them only with those who may see the
    rows.

    A survey takes three rounds. In each, you send its `request` to every site, the sites answer with
    `summarize`, and you pass their summaries to `receive`. That returns a new survey and leaves the old one
    as it was, so you can repeat a round that fails. The coordinator needs no data of its own.

    Parameters
    ----------
    label : str, optional
        The name of the label column at the sites. Leave it out if the sites pass their labels themselves, or
        have none.
    ignore : list of str
        Columns that are not features, such as a row id. A site need not have all of them.
    subject : str, optional
        The name of the column with each row's patient or device. Give it if one subject has several rows.
    numeric : bool, optional
        Whether the label is a number, such as a price, rather than a class. By default its values decide.
    seed : int
        The seed of the method's random choices, such as which rows are held out.

    Raises
    ------
    FedSkewError
        If `label`, `ignore` or `subject` holds anything but names of columns, or if `seed` is negative.

    Examples
    --------
    Of three sites, "c" measures higher values than the others:

    >>> import numpy as np
    >>> import fedskew as fs
    >>> rng = np.random.default_rng(0)
    >>> means = {"a": 0, "b": 0, "c": 1}
    >>> sites = {name: rng.normal(mean, size=(300, 4)) for name, mean in means.items()}
    >>> survey = fs.Survey()
    >>> while not survey.done:
    ...     summaries = [fs.summarize(survey.request, x, client=name) for name, x in sites.items()]
    ...     survey = survey.receive(summaries)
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
        from fedskew.diagnosis.survey.messages import Settings
        from fedskew.diagnosis.survey.rounds import new_id, started
        from fedskew.diagnosis.survey.storage import Revisions

        ignore = [ignore] if isinstance(ignore, str) else list(ignore)
        if odd := [name for name in (label, subject, *ignore) if not isinstance(name, str | None)]:
            raise FedSkewError(f"A survey names columns, since it has no data. {listed(odd, 1)} is no name.")
        if numeric is not None:
            check_flag("numeric", numeric)
        numeric = None if numeric is None else bool(numeric)
        self._record = started(
            Settings(new_id(), label, ignore, subject, numeric, check_whole("seed", seed, 0))
        )
        # The surveys that follow from this one share these, so any of them may replace another's file.
        self._revisions = Revisions()

    @classmethod
    def _of(cls, study: "Study", revisions: "Revisions") -> "Survey":
        survey: Survey = cls.__new__(cls)
        survey._record, survey._revisions = study, revisions
        return survey

    @property
    def done(self) -> bool:
        """Whether the last round has been received, so that there is a `result`."""
        return self._record.done

    @property
    def request(self) -> Request:
        """The request to send to every site now. It raises a `FedSkewError` once the survey is `done`."""
        if self.done:
            raise FedSkewError("The survey is finished, and asks for nothing more. Look at its result.")
        return Request(self._record.question)

    def receive(self, summaries: Iterable[Summary]) -> "Survey":
        """Take the sites' summaries, and finish this round.

        Parameters
        ----------
        summaries : iterable of Summary
            One summary from each site. They are taken one at a time, so a generator saves memory.

        Returns
        -------
        Survey
            A new survey that has the next `request`, or is `done`. If a site that has shaped the models drops
            out in the last round, that round is asked for again.

        Raises
        ------
        FedSkewError
            If a summary belongs to another survey or round, if a site has sent two, if fewer than two sites
            are left, or if the survey is already done.

        Warns
        -----
        FedSkewWarning
            If a site that answered the round before sends nothing. It is then left out.

        Examples
        --------
        >>> import numpy as np
        >>> import fedskew as fs
        >>> rng = np.random.default_rng(0)
        >>> sites = {"north": rng.normal(size=(100, 3)), "south": rng.normal(size=(100, 3))}
        >>> survey = fs.Survey()
        >>> survey.receive(fs.summarize(survey.request, x, client=name) for name, x in sites.items())
        <Survey, waiting for round 2 of 3>
        """
        from fedskew.diagnosis.survey.rounds import advanced

        given = [summaries] if isinstance(summaries, Summary) else summaries
        return self._of(advanced(self._record, map(_named, given)), self._revisions)

    @cached_property
    def result(self) -> Diagnosis:
        """The diagnosis. It raises a `FedSkewError` until the survey is `done`.

        Its `notes` say how the values that the sites withheld limit it.
        """
        from fedskew.diagnosis.survey.finish import finish

        if not self.done:
            raise FedSkewError(
                f"The survey has no result yet. It is waiting for round {self.request.round} of 3."
            )
        return finish(self._record)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the survey to a file, so that you can go on with it later.

        The file holds the summaries of all sites so far, so do not send it to the sites.

        Parameters
        ----------
        path : str or path
            The file to write, in NumPy's .npz format.
        overwrite : bool
            Whether to replace a file that already exists.

        Raises
        ------
        FedSkewError
            If `path` is a folder, or if the file exists and `overwrite` is False. Also if this survey, or one
            that it follows from, was loaded from that file or saved to it, and the file has been changed from
            elsewhere since. That change would be lost, so load the file again or choose another name.

        Examples
        --------
        >>> import tempfile
        >>> import fedskew as fs
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     fs.Survey(label="sick").save(f"{folder}/survey.npz")
        ...     fs.Survey.load(f"{folder}/survey.npz")
        <Survey, waiting for round 1 of 3>
        """
        from fedskew.diagnosis.survey.storage import save

        with self._revisions.updating(check_target(path, overwrite)):
            save(self._record, path, overwrite)

    @classmethod
    def load(cls, path: PathLike) -> "Survey":
        """Read a saved survey, to go on with it.

        Parameters
        ----------
        path : str or path
            A file that `Survey.save` wrote, or the folder in which the command `fedskew survey` keeps a
            survey.

        Returns
        -------
        Survey
            The survey, in the round in which it was saved.

        Raises
        ------
        FedSkewError
            If the file is missing or damaged, or is not a survey.
        """
        from fedskew.diagnosis.survey.messages import Study
        from fedskew.diagnosis.survey.storage import Revisions, read

        file, revisions = Path(path), Revisions()
        if file.is_dir():
            file /= SURVEY_FILE
        revisions.note(file)
        return cls._of(read(Study, file), revisions)

    def __repr__(self) -> str:
        return "<Survey, done>" if self.done else f"<Survey, waiting for round {self.request.round} of 3>"


@overload
def record_of(held: Request) -> "Question": ...
@overload
def record_of(held: Summary) -> "Reply": ...
@overload
def record_of(held: Survey) -> "Study": ...
def record_of(held: Request | Summary | Survey) -> "Question | Reply | Study":
    """What lies behind a request, a summary or a survey: the content of its file."""
    return held._record  # noqa: SLF001


def _named(summary: Summary) -> tuple[str, "Reply"]:
    """The name by which messages speak of a summary, and its record."""
    if not isinstance(summary, Summary):
        raise FedSkewError(f"receive takes what summarize or Summary.load gives, not {listed([summary])}.")
    return summary._file or f"The summary of {summary.client}", record_of(summary)  # noqa: SLF001


def summarize(
    request: Request, x: Any, y: Any = None, *, client: str | int, min_rows: int = 5, subject: Any = None
) -> Summary:
    """Answer a survey's request with a summary of one site's data.

    The summary holds counts and sums rather than rows, and withholds values that few rows share. This is not
    differential privacy.

    Parameters
    ----------
    request : Request
        The coordinator's request for this round.
    x : array-like, table or Source
        The site's table, images, embeddings or texts, or what `read` returned. Use the same data in every
        round.
    y : array-like or str, optional
        The labels, or the name of their column if it is not the one that the survey names.
    client : str or int
        The site's name. Use the same one in every round.
    min_rows : int
        Labels, categories and values that fewer rows than this share are withheld, though a rare combination
        of common ones can still show. If there are subjects, they are counted in place of rows. The
        coordinator cannot lower this number.
    subject : array-like or str, optional
        Each row's patient or device, or the name of that column if it is not the one that the survey names.

    Returns
    -------
    Summary
        What to send to the coordinator. Print it to see all that it holds.

    Raises
    ------
    FedSkewError
        If `request` is not a `Request`, if the data lacks the label that it names, or if the data is not what
        answered round 1.

    Warns
    -----
    FedSkewWarning
        If the site has too few rows to take part. Send the empty summary all the same, so that the site is
        named as left out.

    Examples
    --------
    >>> import numpy as np
    >>> import fedskew as fs
    >>> x = np.random.default_rng(0).normal(size=(100, 3))
    >>> fs.summarize(fs.Survey().request, x, x[:, 0] > 0, client="north")
    <Summary of 'north' in round 1>
    """
    from threadpoolctl import threadpool_limits

    from fedskew.diagnosis.survey.answer import answer
    from fedskew.diagnosis.survey.storage import check_method, check_shapes
    from fedskew.diagnosis.survey.view import SMALLEST, view_of

    if not isinstance(request, Request):
        raise FedSkewError("summarize takes a survey's request first: survey.request, or Request.load(file).")
    if isinstance(client, bool) or not isinstance(client, str | numbers.Integral) or not str(client).strip():
        raise FedSkewError(f"client is the site's name or number, not {listed([client])}.")
    question, fewest = record_of(request), check_whole("min_rows", min_rows)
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
    from fedskew.diagnosis.survey.messages import key_of

    own = {key_of(each): each for each in data.table.own_names}
    return name if name in data.table.own_names else own.get(key_of(name))


def _check_may_send(data: Data, label: str) -> None:
    """A request must not get, as its label, a column that the site would keep to itself."""
    from fedskew.diagnosis.survey.view import names_people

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
    from fedskew.diagnosis.survey.messages import key_of

    for name in (name for name in ignore if not _own_name(data, name)):
        alike = [own for own in data.table.own_names if key_of(name) in key_of(own) and len(name) > 2]
        say, such_as = data.notes.tell, ""
        if alike:
            say, such_as = data.notes.warn, f", such as {listed(alike, 3)}"
        say(
            f"The request leaves out {name!r}, which this site does not have. If it has another name here"
            f"{such_as}, leave it out with {option('ignore')}."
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
