"""A site's data with the roles that a request, the site itself and its policy give to the columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fedskew.core.errors import FedSkewError
from fedskew.core.text import either, listed, option
from fedskew.data.arguments import open_data, open_pair, unwrapped, with_label, with_role
from fedskew.data.data import Data
from fedskew.diagnosis.survey.messages import Settings
from fedskew.diagnosis.survey.spelling import key_of


@dataclass(frozen=True)
class SiteData:
    """The data, its `subject` as a column's name or its values, and the name of its `time` column.

    Attributes
    ----------
    ignored
        The request's columns to leave out that the site has.
    cleared
        The columns that the site itself has chosen to send: in its policy, by a kind, or as its label.
    """

    data: Data
    subject: Any
    time: str | None
    ignored: Sequence[str]
    cleared: frozenset[str]


def own_name(data: Data, name: str) -> str | None:
    """The site's name for a column."""
    own = {key_of(each): each for each in data.table.own_names}
    return name if name in data.table.own_names else own.get(key_of(name))


def open_site(x: Any, y: Any, settings: Settings, subject: Any, allowed: Sequence[str] | None) -> SiteData:
    """Only the columns' names are looked at. A policy may give the only ones that are `allowed`."""
    data, is_own_label = _with_label(x, y, settings.label)
    label, time = data.known.label, None
    if settings.time is not None:
        time = own_name(data, settings.time) or data.table.find(settings.time)
        _check_not_ignored(data, time, "time")
        if label is None:
            raise FedSkewError(f"With {option('time')}, a label must say whether the event was seen.")
    ignored = [name for name in settings.ignore if own_name(data, name)]
    data = with_role(data, [own_name(data, name) for name in ignored], "ignored")
    if isinstance(subject, str):
        subject = own_name(data, subject) or data.table.find(subject)
    data = with_role(data, [each for each in (time, subject) if isinstance(each, str)], "id")
    cleared = {column.name for column in data.known.columns if column.kind_stated}
    if label is not None and is_own_label:
        cleared.add(label)
    if allowed is not None:
        keys = set(map(key_of, allowed))
        cleared = {name for name in data.table.names if key_of(name) in keys}
        if needed := [name for name in (label, time) if name in data.table.own_names and name not in cleared]:
            raise FedSkewError(f"The survey needs {listed(needed)}, which this site's policy does not allow.")
        data = with_role(data, [name for name in data.table.names if name not in cleared], "ignored")
        cleared.add(label or "")
    return SiteData(data, subject, time, ignored, frozenset(cleared))


def tell_of_absent(data: Data, ignore: Sequence[str]) -> None:
    """A column that should stay out may have another name here, and would be sent."""
    for name in (name for name in ignore if not own_name(data, name)):
        alike = [own for own in data.table.own_names if key_of(name) in key_of(own) and len(name) > 2]
        say, such_as = data.notes.tell, ""
        if alike:
            say, such_as = data.notes.warn, f", such as {listed(alike, 3)}"
        say(
            f"The request leaves out {name!r}, which this site does not have. If it has another name here"
            f"{such_as}, leave it out with {option('ignore')}."
        )


def _check_not_ignored(data: Data, name: str, role: str) -> None:
    if (said := data.known.by_name.get(name)) is not None and said.role == "ignored":
        raise FedSkewError(f"The request names {name!r} as the {role}, which this site leaves out.")


def _with_label(x: Any, y: Any, asked: str | None) -> tuple[Data, bool]:
    """The data, and whether the site chose its label. Its word comes first, then the request's."""
    is_own = True
    if y is not None or (data := unwrapped(x)) is None:
        data = open_pair(x, y)
        if y is not None and asked is not None and own_name(data, asked):
            # The column that other sites use as their label must not become a feature here.
            data = with_role(data, [own_name(data, asked)], "ignored")
    elif asked is not None and (own := own_name(data, asked)) and own != data.known.label:
        if data.known.label in (None, data.table.label):
            _check_not_ignored(data, own, "label")
            data, is_own = with_label(data, own), False
        else:
            data = with_role(data, [own], "ignored")
    if asked is not None and data.known.label is None:
        cause = data.table.no_column(asked) if data.table.named else "This data has none."
        raise FedSkewError(
            f"The survey's label is {asked!r}. {cause} Give this site's own with {either('y=', '--label')}."
        )
    return open_data(data), is_own
