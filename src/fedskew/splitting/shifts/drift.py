"""A shift that sets in over the rounds."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from fedskew.core.arrays import Array, Mask
from fedskew.core.checks import check_number, check_whole
from fedskew.core.errors import FedSkewError
from fedskew.splitting.shifts.base import Shift, clause_of
from fedskew.splitting.values import Unknown, value


@value
class Drift(Shift):
    """Make another shift set in during training, at once or gradually.

    Read the clients in a given round with `fed.at(round)`. Without that, you read round 0.

    The partition's `truth["drift"]` has what the inner shift drew, and each client's `start` and `end`, which
    are -1 if it never drifts. Its `share` says how much of each client has drifted by the round that is read.

    Parameters
    ----------
    shift : Shift
        The shift that sets in. A row that has drifted has the same value that this shift alone would give it.
    start : int
        The round in which the shift sets in.
    end : int, optional
        If given, the drift is gradual: the share of rows that have drifted grows evenly from 0 at `start` to
        1 at `end`. A row that has drifted stays so.
    stagger : float
        How many rounds each client lags behind the one before. With 5, client 2 starts 10 rounds after client
        0.
    labels : list, optional
        Change only the rows that have one of these labels, after any earlier shifts.
    clients : list, optional
        Change only these clients, given by number, by name or by their `Nested` group.
    on : str or list of str, optional
        Change only these parts, out of "train", "val" and "test".

    Raises
    ------
    FedSkewError
        If `shift` is not a shift or is another `Drift`, if `start` or `stagger` is negative, or if `end`
        comes before `start`. Also if `labels`, `clients` or `on` is given both here and to the inner shift.

    Examples
    --------
    In round 20, the first client has drifted fully, the second by half, and the third not yet:

    >>> import fedskew as fs
    >>> drift = fs.Drift(fs.Rotate([90]), start=10, end=20, stagger=5)
    >>> part = fs.partition([0] * 9, clients=3, shifts=[drift])
    >>> part.at(20).truth["drift"]["share"].tolist()
    [1.0, 0.5, 0.0]
    """

    shift: Shift
    start: int
    end: int | None = None
    stagger: float = 0

    def _check(self) -> None:
        if not isinstance(self.shift, Shift | Unknown) or isinstance(self.shift, Drift):
            raise FedSkewError(f"Drift takes one other shift, such as Rotate([90]), not {self.shift!r}.")
        check_whole("start", self.start, 0)
        if self.end is not None:
            check_whole("end", self.end, self.start)
        check_number("stagger", self.stagger, 0)
        given = {name: getattr(self, name) for name in ("labels", "clients", "on")}
        scope = {name: item for name, item in given.items() if item is not None}
        is_dataclass = "__dataclass_fields__" in vars(type(self.shift))
        for name in scope:
            if getattr(self.shift, name, None) is not None or not is_dataclass:
                raise FedSkewError(f"Give {name} to the shift inside Drift, and only there.")
            self._set(name, None)
        if scope:
            self._set("shift", dataclasses.replace(self.shift, **scope))

    def describe(self, drawn: Mapping[str, Array]) -> str:
        when = f"from round {self.start} on"
        if self.end not in (None, self.start):
            when = f"for a share of the rows that grows linearly from round {self.start} to round {self.end}"
        if self.stagger:
            when += f", with client k delayed by {self.stagger:g} k"
        return f"{when}, {clause_of(self.shift, drawn)}"


def plain(shift: Shift) -> Shift:
    """A shift, or the one inside a drift."""
    return shift.shift if isinstance(shift, Drift) else shift


def is_known(shift: Shift) -> bool:
    """Whether this process has imported a saved shift's class."""
    return isinstance(plain(shift), Shift)


def timetable_of(drift: Drift, active: Mask) -> dict[str, Array]:
    """Each client's `start` and `end`, which are -1 where the shift is not active."""
    late = float(drift.stagger) * np.arange(len(active))
    rounds = {"start": drift.start, "end": drift.start if drift.end is None else drift.end}
    return {name: np.where(active, first + late, -1) for name, first in rounds.items()}


def drifted(timetable: Mapping[str, Array], number: int) -> Array:
    """The share of the rows that have drifted by a round, for one client or for each."""
    start, end = timetable["start"], timetable["end"]
    share = np.where(number >= end - 1e-9, 1, np.maximum(number - start, 0) / np.maximum(end - start, 1e-9))
    return np.asarray(share * (start >= 0))
