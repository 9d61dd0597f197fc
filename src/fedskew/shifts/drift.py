"""A shift that sets in over the rounds."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from fedskew.core.checks import check_number, check_whole
from fedskew.core.errors import FedSkewError
from fedskew.core.types import Array, Mask
from fedskew.core.values import Unknown, value
from fedskew.shifts.base import Shift


@value
class Drift(Shift):
    """A shift that sets in at round `start`. Read a round with `fed.at(round)`; a plain read is round 0.

    `truth["drift"]` has what the shift drew; each client's `start` and `end`, which are -1 if it never
    drifts; and the `share` of its rows that have drifted by the round that is read.

    Parameters
    ----------
    shift : Shift
        Any shift. A row that has drifted has the very value that this shift alone would give it.
    start : int
        The first round with the shift.
    end : int, optional
        Makes the drift gradual: the share of the rows that it reaches grows linearly from 0 at `start` to
        1 at `end`. A row that has drifted stays so.
    stagger : float
        Client k is k * stagger rounds late.

    Examples
    --------
    >>> drift = fs.Drift(fs.Rotate([90]), start=10, end=20, stagger=5)
    >>> fs.partition([0] * 9, clients=3, shifts=[drift]).at(20).truth["drift"]["share"].tolist()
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
        scope = {
            name: item for name in ("labels", "clients", "on") if (item := getattr(self, name)) is not None
        }
        for name in scope:
            if getattr(self.shift, name, None) is not None or "__dataclass_fields__" not in vars(
                type(self.shift)
            ):
                raise FedSkewError(f"Give {name} to the shift inside Drift, and only there.")
            self._set(name, None)
        if scope:
            self._set("shift", dataclasses.replace(self.shift, **scope))

    def _plain(self) -> Shift:
        return self.shift

    def _timetable(self, drifts: Mask) -> dict[str, Array]:
        late = float(self.stagger) * np.arange(len(drifts))
        rounds = {"start": self.start, "end": self.start if self.end is None else self.end}
        return {name: np.where(drifts, first + late, -1) for name, first in rounds.items()}


def drifted(timetable: Mapping[str, Array], number: int) -> Array:
    """The share of the rows that have drifted by a round, for one client or for each."""
    start, end = timetable["start"], timetable["end"]
    share = np.where(number >= end - 1e-9, 1, np.maximum(number - start, 0) / np.maximum(end - start, 1e-9))
    return np.asarray(share * (start >= 0))
