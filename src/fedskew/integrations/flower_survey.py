"""A survey over Flower's Message API: one call in a ServerApp, and one handler in a ClientApp."""

import logging
import numbers
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from fedskew.core.checks import check_positive, check_whole
from fedskew.core.errors import FedSkewError, missing_extra, warn
from fedskew.core.locations import PathLike, is_path
from fedskew.core.text import listed, printable, short
from fedskew.diagnosis.diagnosis import Diagnosis
from fedskew.diagnosis.survey import storage
from fedskew.diagnosis.survey.messages import Inquiry, Reply, TooFewSites
from fedskew.diagnosis.survey.survey import Request, Summary, Survey, record_of, summarize_when_allowed
from fedskew.io.read import read

try:
    from flwr.app import Array, ArrayRecord, Error, Message, RecordDict
    from flwr.common.constant import ErrorCode
    from flwr.serverapp import Grid
except ImportError as error:
    raise missing_extra("flower", "flwr") from error

__all__ = ["answer_survey", "run_survey"]

_MESSAGE_TYPE = "query.survey"
_RECORD, _ENTRY = "fedskew", "npz"
_POLL_SECONDS = 0.5
# A request outlives the wait for its reply by so long, since the machines' clocks may differ.
_SPARE_SECONDS = 12 * 3600
# The code of answer_survey's errors, which say no more than the site's name. Flower's own codes are small.
_SITE_FAILED = 1000
_GONE = "It is no longer connected to the SuperLink."
_log = logging.getLogger(__name__)


def run_survey(grid: Grid, survey: Survey, *, nodes: int = 2, timeout: float = 600) -> Diagnosis:
    """Run all rounds of a survey from a Flower ServerApp.

    Each site's ClientApp must call `answer_survey` in a handler marked `@app.query("survey")`.

    Parameters
    ----------
    grid : flwr.serverapp.Grid
        The grid that Flower passes to the ServerApp's main function.
    survey : Survey
        The survey to run, which names the label and the columns to ignore.
    nodes : int
        The number of sites that you expect, at least 2. The survey starts as soon as that many nodes are
        connected, with all that are connected at that moment.
    timeout : float
        How many seconds to wait for the nodes to connect, and again for the replies of each round.

    Returns
    -------
    Diagnosis
        What was found. Its `findings` or `notes` name any nodes that were left out.

    Raises
    ------
    FedSkewError
        If `survey` is not a `Survey`, if too few nodes connect in time, or if fewer than two sites are left.

    Warns
    -----
    FedSkewWarning
        For each node that fails, leaves, is silent, or sends a reply that cannot be used. The others go on.

    Examples
    --------
    This ServerApp prints the diagnosis of three sites when you start it with `flwr run`:

    >>> import fedskew as fs
    >>> from flwr.serverapp import ServerApp
    >>> from fedskew.integrations.flower_survey import run_survey
    >>> app = ServerApp()
    >>> @app.main()
    ... def main(grid, context):
    ...     print(run_survey(grid, fs.Survey(label="sick"), nodes=3))
    """
    if not isinstance(survey, Survey):
        raise FedSkewError(f"run_survey takes the grid, and then a Survey, not {listed([survey])}.")
    nodes, timeout = check_whole("nodes", nodes, 2), check_positive("timeout", timeout)
    roster = _Roster([] if survey.done else _connected(grid, nodes, timeout))
    while not survey.done:
        request, summaries = survey.request, {}
        replies = _replies(grid, request, roster.nodes, timeout)
        for node in list(roster.nodes):
            try:
                summaries[node] = _summary(replies.pop(node))
                roster.names.setdefault(node, summaries[node].client)
            except FedSkewError as error:
                roster.leave_out(node, request.round, error)
        survey = _received(survey, summaries, roster)
    return replace(survey.result, notes=(*roster.notes, *survey.result.notes))


def answer_survey(
    message: Message,
    x: Any,
    y: Any = None,
    *,
    client: str | int,
    min_rows: int = 5,
    subject: Any = None,
    epsilon: float | None = None,
    delta: float = 1e-6,
    policy: PathLike | None = None,
) -> Message:
    """Answer `run_survey` from a Flower ClientApp, in a handler marked `@app.query("survey")`.

    An error's message can quote the site's values. So errors are logged at the site and not raised, and the
    reply says only that this site has failed. Warnings stay at the site too.

    The reply is what `summarize` gives. Flower's secure aggregation and its privacy mods do not cover it.
    Take the limits from the node's own configuration, and never from the run's, which the server sets.

    Parameters
    ----------
    message : flwr.app.Message
        The message that Flower passes to the handler.
    x : path, callable, array-like, table or Source
        A path for `read`, a function without arguments that loads the site's data, or the data itself. Prefer
        a path or a function to loading the data in the handler, because Flower sends the server the text of
        any exception that a handler raises. They are read only if the policy allows the request.
    y : array-like or str, optional
        The labels, or the name of their column if it is not the one that the survey names.
    client : str or int
        The site's name. Use the same one in every round.
    min_rows : int
        The fewest rows or subjects whose value is named, as in `summarize`. Above 5, it also raises the
        default noise. The coordinator cannot lower it.
    subject : array-like or str, optional
        Each row's patient or device, or the name of that column if it is not the one that the survey names.
    epsilon : float, optional
        The privacy loss of all three rounds together, as in `summarize`. Every answer draws new noise, and
        the server can ask as often as it likes, so give a policy with a budget too.
    delta : float
        The delta that goes with `epsilon`.
    policy : str or path, optional
        The site's policy, a TOML file as in `summarize`, which the server cannot loosen.

    Returns
    -------
    flwr.app.Message
        The reply for the handler to return. It holds the site's summary, or an error without its cause.

    Examples
    --------
    This ClientApp takes the site's file, name and policy from its SuperNode's `--node-config`:

    >>> from flwr.clientapp import ClientApp
    >>> from fedskew.integrations.flower_survey import answer_survey
    >>> app = ClientApp()
    >>> @app.query("survey")
    ... def survey(message, context):
    ...     config = context.node_config
    ...     return answer_survey(message, config["data"], client=config["name"], policy=config.get("policy"))
    """

    def load() -> Any:
        data = x() if callable(x) else x
        return read(data) if is_path(data) else data

    try:
        request = Request(storage.read(Inquiry, _unpacked(message), "The request"))
        summary = summarize_when_allowed(request, load, y, client, min_rows, subject, epsilon, delta, policy)
        return Message(_packed(storage.to_bytes(record_of(summary))), reply_to=message)
    except Exception:
        # A column that is passed as the name by mistake must not be sent.
        name = client if isinstance(client, str | numbers.Integral) else "A site"
        _log.exception("%s could not answer the survey. The server is not told why.", name)
        reason = f"{name} could not answer the survey. Look at that site's log for the cause."
        return Message(Error(_SITE_FAILED, reason), reply_to=message)


@dataclass
class _Roster:
    """The nodes that still take part, and the names that they have given.

    `absences` say why the others were left out, and `notes` are those of the nodes that never answered.
    """

    nodes: list[int]
    names: dict[int, str | int] = field(default_factory=dict)
    absences: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def leave_out(self, node: int, number: int, cause: FedSkewError) -> None:
        name = f" ({short(self.names[node], 40)})" if node in self.names else ""
        text = f"Node {node}{name} is left out of the survey in round {number}. {printable(cause)}"
        self.nodes.remove(node)
        self.absences.append(text)
        # The survey's own findings cover the sites that it has heard from.
        if number == 1:
            self.notes.append(text)
        warn(text)


def _packed(content: bytes) -> RecordDict:
    """Flower sends an array in chunks, whatever its size."""
    array = Array(dtype="uint8", shape=(len(content),), stype="fedskew.npz", data=content)
    return RecordDict({_RECORD: ArrayRecord({_ENTRY: array})})


def _unpacked(message: Message) -> bytes:
    record = message.content.array_records.get(_RECORD)
    if record is None or _ENTRY not in record:
        raise FedSkewError("The message is not from run_survey or answer_survey.")
    return bytes(record[_ENTRY].data)


def _connected(grid: Grid, fewest: int, timeout: float) -> list[int]:
    end = time.monotonic() + timeout
    while len(nodes := sorted(grid.get_node_ids())) < fewest:
        if not _paused(end):
            raise FedSkewError(
                f"The survey needs {fewest} nodes, and has {len(nodes)} after {timeout:g} seconds. Start the "
                "other SuperNodes, or raise the timeout."
            )
    return nodes


def _replies(grid: Grid, request: Request, nodes: Sequence[int], timeout: float) -> dict[int, Message | str]:
    """Each node's reply, or why there is none.

    Replies are matched by message, since the SuperLink sends one in its own name for a lost node.
    """
    content, ttl = _packed(storage.to_bytes(record_of(request))), timeout + _SPARE_SECONDS
    sent = list(grid.push_messages([Message(content, node, _MESSAGE_TYPE, ttl=ttl) for node in nodes]))
    if len(sent) != len(nodes):
        raise FedSkewError(f"The SuperLink did not take the requests of round {request.round}. See its log.")
    waiting = {key: node for key, node in zip(sent, nodes, strict=True) if key}
    # The SuperLink takes no message for a node that has left.
    replies: dict[int, Message | str] = dict.fromkeys(nodes, _GONE)
    end = time.monotonic() + timeout
    while waiting and _paused(end):
        for reply in grid.pull_messages(list(waiting)):
            if (key := reply.metadata.reply_to_message_id) in waiting:
                replies[waiting.pop(key)] = reply
    return replies | dict.fromkeys(waiting.values(), f"It sent no reply within {timeout:g} seconds.")


def _paused(end: float) -> bool:
    """Sleep a little, unless the time is up."""
    left = end - time.monotonic()
    time.sleep(min(max(left, 0), _POLL_SECONDS))
    return left > 0


def _summary(reply: Message | str) -> Summary:
    if isinstance(reply, str):
        raise FedSkewError(reply)
    if not reply.has_error():
        return Summary(storage.read(Reply, _unpacked(reply), "Its reply"))
    if (code := reply.error.code) == _SITE_FAILED:
        raise FedSkewError(short(reply.error.reason, 200))
    # No request expires while it is waited for, so the SuperLink has only dropped one if its node has left.
    if code in (ErrorCode.NODE_UNAVAILABLE, ErrorCode.MESSAGE_UNAVAILABLE):
        raise FedSkewError(_GONE)
    # The reason may be the text of an exception in the handler, and is not repeated.
    raise FedSkewError(
        f'Flower reports error {code}: the ClientApp has failed, or has no @app.query("survey"). Look at '
        "that site's log for the cause."
    )


def _received(survey: Survey, summaries: dict[int, Summary], roster: _Roster) -> Survey:
    """The next survey. `receive` stops at a summary that it refuses, so it is tried again without that."""
    in_hand: list[int] = []

    def one_at_a_time() -> Iterator[Summary]:
        for node in roster.nodes:
            in_hand.append(node)
            yield summaries[node]
            in_hand.pop()

    while True:
        try:
            return survey.receive(one_at_a_time())
        except TooFewSites as error:
            raise FedSkewError(" ".join([error.cause, *roster.absences])) from None
        except FedSkewError as error:
            if not in_hand:
                raise
            roster.leave_out(in_hand.pop(), survey.request.round, error)
