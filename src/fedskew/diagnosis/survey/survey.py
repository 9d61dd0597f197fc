"""Survey and summarize(): a diagnosis from summaries that the sites send."""

import numbers
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, overload

from fedskew.core.checks import check_flag, check_whole
from fedskew.core.errors import FedSkewError
from fedskew.core.files import check_target
from fedskew.core.locations import PathLike, location
from fedskew.core.text import listed, option
from fedskew.diagnosis.diagnosis import Diagnosis

if TYPE_CHECKING:
    from fedskew.diagnosis.survey.messages import Inquiry, Reply, Study
    from fedskew.diagnosis.survey.storage import Outdated, Revisions

# The coordinator's file in a survey's folder.
SURVEY_FILE = "survey.npz"


@dataclass(frozen=True, eq=False, repr=False)
class Request:
    """What the coordinator of a `Survey` asks of every site in one round.

    You get one from `Survey.request` or `Request.load`, and a site answers it with `summarize`. It holds only
    data, and no code. Print it to see what it holds and what it asks for.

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

    _record: "Inquiry | Outdated"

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
        from fedskew.diagnosis.survey.messages import Inquiry
        from fedskew.diagnosis.survey.storage import read

        return cls(read(Inquiry, path))

    def __repr__(self) -> str:
        return f"<Request of round {self.round}>"

    def __str__(self) -> str:
        return _in_plain_words(self._record)


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """A site's answer in one round of a `Survey`. It is all that leaves the site.

    You get one from `summarize` or `Summary.load`. Print it before you send it, to see each sum with its
    meaning and its noise, and what is promised.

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

    _record: "Reply | Outdated"
    _file: str | None = None

    @property
    def client(self) -> str | int:
        """The site's name."""
        return self._record.client

    @property
    def epsilon(self) -> float | None:
        """The site's epsilon for the whole survey, or None if it makes no formal promise."""
        return self._record.limits.epsilon

    @property
    def delta(self) -> float | None:
        """The delta that goes with `epsilon`, or None without one."""
        return self._record.limits.delta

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
        return _in_plain_words(self._record)


class Survey:
    """The coordinator's side of a diagnosis from summaries that the sites send.

    Every sum in a summary has noise, which is meant to keep rows from being rebuilt. With a `codebook`, each
    site can also choose differential privacy: see `summarize`.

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
        The seed of the method's random choices, such as its random features. The sites' noise has its own.
    time : str, optional
        The name of the column with each row's follow-up time. The label then says whether the event was seen.
    codebook : mapping, table or pair, optional
        The columns that are compared, with the label and the time. Either a mapping from each name to its
        `(low, high)` or its list of categories, or public or invented example rows, as a table or a pair
        `(x, y)`. It goes to every site, so it must not be made from a site's rows. The sites then read each
        value by it alone, and leave out rows whose label it lacks. A site needs one to use `epsilon`.

    Raises
    ------
    FedSkewError
        If `label`, `ignore`, `subject` or `time` holds anything but names of columns, if `seed` is negative,
        or if the codebook lacks the label or has an entry that is no range and no list of categories.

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
        time: str | None = None,
        codebook: Any = None,
    ) -> None:
        from fedskew.diagnosis.survey.codebook import codebook_of
        from fedskew.diagnosis.survey.messages import Settings
        from fedskew.diagnosis.survey.rounds import started
        from fedskew.diagnosis.survey.storage import Revisions

        ignore = [ignore] if isinstance(ignore, str) else list(ignore)
        if odd := [name for name in (label, subject, time, *ignore) if not isinstance(name, str | None)]:
            raise FedSkewError(f"A survey names columns, since it has no data. {listed(odd, 1)} is no name.")
        if numeric is not None:
            check_flag("numeric", numeric)
        if numeric and time is not None:
            raise FedSkewError(
                f"With {option('time')}, the label says whether the event was seen, and is no number."
            )
        numeric = None if numeric is None else bool(numeric)
        settings = Settings(label, ignore, subject, numeric, check_whole("seed", seed, 0), time)
        if codebook is not None:
            settings = replace(settings, codebook=codebook_of(codebook, settings))
        self._record: Study | Outdated = started(settings)
        # The surveys that follow from this one share these, so any of them may replace another's file.
        self._revisions = Revisions()

    @classmethod
    def _of(cls, study: "Study | Outdated", revisions: "Revisions") -> "Survey":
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
        from fedskew.diagnosis.survey.storage import current

        if self.done:
            raise FedSkewError("The survey is finished, and asks for nothing more. Look at its result.")
        return Request(current(self._record).question)

    def receive(self, summaries: Iterable[Summary]) -> "Survey":
        """Take the sites' summaries, and finish this round.

        Parameters
        ----------
        summaries : iterable of Summary
            One summary from each site.

        Returns
        -------
        Survey
            A new survey that has the next `request`, or is `done`.

        Raises
        ------
        FedSkewError
            If a summary belongs to another survey or round, if a site has sent two, if fewer than two sites
            are left, or if the survey is already done. Without `epsilon`, also if two sites have the same
            rows, or if a site's rows have changed since round 1. With it, neither can be noticed.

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
        from fedskew.diagnosis.survey.storage import current

        given = [summaries] if isinstance(summaries, Summary) else summaries
        return self._of(advanced(current(self._record), map(_named, given)), self._revisions)

    @cached_property
    def result(self) -> Diagnosis:
        """The diagnosis. It raises a `FedSkewError` until the survey is `done`.

        Its `notes` say how much noise the sites added. Its counts of rows have that noise too.
        """
        from fedskew.diagnosis.survey.rounds import with_blueprint
        from fedskew.diagnosis.survey.storage import Outdated

        if isinstance(self._record, Outdated):
            if not self.done:
                raise self._record.start_again()
            return self._record.file.result()
        if self._record.diagnosis is None:
            raise FedSkewError(
                f"The survey has no result yet. It is waiting for round {self._record.round} of 3."
            )
        return with_blueprint(self._record, self._record.diagnosis)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the survey to a file, so that you can go on with it later.

        The file holds the summaries of all sites so far, so do not send it to the sites. That of a finished
        survey also holds its result.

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

        file, revisions = location(path), Revisions()
        if file.is_dir():
            file /= SURVEY_FILE
        revisions.note(file)
        return cls._of(read(Study, file), revisions)

    def __repr__(self) -> str:
        return "<Survey, done>" if self.done else f"<Survey, waiting for round {self._record.round} of 3>"


@overload
def record_of(held: Request) -> "Inquiry | Outdated": ...
@overload
def record_of(held: Summary) -> "Reply | Outdated": ...
@overload
def record_of(held: Survey) -> "Study | Outdated": ...
def record_of(held: Request | Summary | Survey) -> "Inquiry | Reply | Study | Outdated":
    """What lies behind a request, a summary or a survey: the content of its file."""
    return held._record  # noqa: SLF001


def _in_plain_words(record: "Inquiry | Reply | Outdated") -> str:
    from fedskew.diagnosis.survey.storage import Outdated
    from fedskew.diagnosis.survey.words import in_plain_words

    return record.file.in_plain_words() if isinstance(record, Outdated) else in_plain_words(record)


def _named(summary: Summary) -> tuple[str, "Reply"]:
    """The name by which messages speak of a summary, and its record."""
    from fedskew.diagnosis.survey.storage import current

    if not isinstance(summary, Summary):
        raise FedSkewError(f"receive takes what summarize or Summary.load gives, not {listed([summary])}.")
    return summary._file or f"The summary of {summary.client}", current(record_of(summary))  # noqa: SLF001


def summarize(
    request: Request,
    x: Any,
    y: Any = None,
    *,
    client: str | int,
    min_rows: int = 5,
    subject: Any = None,
    epsilon: float | None = None,
    delta: float = 1e-6,
    policy: PathLike | None = None,
) -> Summary:
    """Answer a survey's request with a summary of one site's data.

    The summary holds sums of clipped values, each with noise. By default that noise is meant to keep rows
    from being rebuilt, and makes no formal promise. With `epsilon`, the survey is differentially private.

    The default noise depends on a secret key, which is made on first use as `fedskew/site.key` in the user's
    data folder. The environment variable `FEDSKEW_KEY_FILE` names another file. Keep it for all rounds.

    Parameters
    ----------
    request : Request
        The coordinator's request for this round.
    x : array-like, table or Source
        The site's table, images, embeddings or texts, or what `read` returned. Use the same data in every
        round. Without `epsilon`, a sample of 10,000 rows is used if there are more.
    y : array-like or str, optional
        The labels, or the name of their column if it is not the one that the survey names.
    client : str or int
        The site's name. Use the same one in every round.
    min_rows : int
        Without a codebook, the site names only labels, categories and values that at least so many rows
        share, or subjects if there are any. Above 5, it also raises the default noise. No value turns the
        noise off, and the coordinator cannot lower it.
    subject : array-like or str, optional
        Each row's patient or device, or the name of that column if it is not the one that the survey names.
        Each subject then counts once, and the noise hides all of its rows together.
    epsilon : float, optional
        The privacy loss of all three rounds together, for each row or each subject. Give the same in every
        round. The survey needs a codebook, and the site the extra `private`, which is OpenDP. Each call draws
        new noise, so answering a round again spends again.
    delta : float
        The delta that goes with `epsilon`.
    policy : str or path, optional
        A TOML file that neither the request nor these arguments can loosen. Its keys, all optional, are
        `columns` (the only ones that may be used), `subject`, `min_rows`, `epsilon` (the most for one survey,
        and the default), `budget` (the most for all surveys together) and `log` (a file with a line for
        each summary, of which a copy is kept beside it).

    Returns
    -------
    Summary
        What to send to the coordinator. Print it to see all that it holds.

    Raises
    ------
    FedSkewError
        If `request` is not a `Request`, if the data lacks the label that it names, if `min_rows` or `epsilon`
        is not that of round 1, if `epsilon` is given and the survey has no codebook, or if the policy forbids
        the answer.

    Warns
    -----
    FedSkewWarning
        If a column repeats as a subject's id would, or if values do not fit the codebook. Warnings are not
        part of the summary.

    Notes
    -----
    Without a codebook, the site keeps back the values of columns that could name people: those with many
    categories, with rows in blocks, or with names or values like those of ids. To send such a column, give
    it a kind in `read`, or list it in the policy.

    Examples
    --------
    >>> import numpy as np
    >>> import fedskew as fs
    >>> x = np.random.default_rng(0).normal(size=(100, 3))
    >>> fs.summarize(fs.Survey().request, x, x[:, 0] > 0, client="north")
    <Summary of 'north' in round 1>
    """
    return summarize_when_allowed(request, lambda: x, y, client, min_rows, subject, epsilon, delta, policy)


def summarize_when_allowed(
    request: Request,
    load: Callable[[], Any],
    y: Any,
    client: str | int,
    min_rows: int,
    subject: Any,
    epsilon: float | None,
    delta: float,
    policy: PathLike | None,
) -> Summary:
    """`summarize` for data that is loaded only once the request has passed the policy."""
    from threadpoolctl import threadpool_limits

    from fedskew.diagnosis.survey.answer import answer, check_request
    from fedskew.diagnosis.survey.opening import open_site
    from fedskew.diagnosis.survey.policy import Policy
    from fedskew.diagnosis.survey.storage import current, save

    if not isinstance(request, Request):
        raise FedSkewError("summarize takes a survey's request first: survey.request, or Request.load(file).")
    if isinstance(client, bool) or not isinstance(client, str | numbers.Integral) or not str(client).strip():
        raise FedSkewError(f"client is the site's name or number, not {listed([client])}.")
    question, rules = current(record_of(request)), Policy.load(policy)
    client, limits = (
        str(client) if isinstance(client, str) else int(client),
        rules.limits(min_rows, epsilon, delta),
    )
    subject = rules.subject_for(subject, question.settings.subject)
    check_request(question, client, limits)
    with rules.spending(question, limits), threadpool_limits(1):
        site = open_site(load(), y, question.settings, subject, rules.columns)
        copy = rules.charge(question, client, limits, by_subject=site.subject is not None)
        reply = answer(question, site, client, limits)
        if copy:
            save(reply, copy, overwrite=False)
    return Summary(reply)
