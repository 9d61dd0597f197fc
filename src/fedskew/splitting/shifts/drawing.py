"""Check a recipe's shifts, and draw their parameters for each client."""

from collections.abc import Sequence

import numpy as np

from fedskew.core.arrays import Array
from fedskew.core.errors import FedSkewError, Notes
from fedskew.core.streams import stream
from fedskew.core.text import option
from fedskew.data.data import Data
from fedskew.splitting.clients import Roster
from fedskew.splitting.shifts.base import Setting, Shift, changes, check_methods
from fedskew.splitting.shifts.drift import Drift, plain
from fedskew.splitting.shifts.shifter import blocks_of, matrix_columns, truth_names
from fedskew.splitting.state import State
from fedskew.splitting.target import Target
from fedskew.splitting.values import Unknown


def check_reach(state: State, notes: Notes) -> None:
    """Hold the shifts against the rows of the finished split."""
    state.shifter.check()
    for shift in map(plain, state.shifter.shifts):
        if (on := shift._scope("on")) and set(on).isdisjoint(state.parts):
            lacks = f"{type(shift).__name__} is on the {on[0]} part, which this split lacks"
            if "test" not in on:
                raise FedSkewError(f"{lacks}. Ask for one with {option(on[0])}.")
            notes.warn(f"{lacks}. It only touches a separate test set that `like` spreads.")


def draw_shifts(
    data: Data, given_shifts: Sequence[Shift], seed: int, target: Target, roster: Roster, notes: Notes
) -> dict[str, dict[str, Array]]:
    truth, clients, shifts = {}, roster.count, list(map(plain, given_shifts))
    for given, shift, name, own in zip(
        given_shifts, shifts, truth_names(given_shifts), truth_names(shifts), strict=True
    ):
        (aimed, columns), who = _with_columns(shift, data), type(shift).__name__
        chosen = (
            None if (named := shift._scope("clients")) is None else roster.find(named, f"{who}'s clients")
        )
        rng = stream(seed, "shift", own)
        setting = Setting(clients, target.classes, target.class_names, columns, rng, chosen)
        truth[name] = drawn = {label: np.array(array) for label, array in aimed.draw(setting).items()}
        if any(array.shape[:1] != (clients,) for array in drawn.values()):
            raise FedSkewError(f"{who}.draw must give arrays with one entry for each client.")
        ours = ["chosen"] * (chosen is not None) + ["start", "end", "share"] * isinstance(given, Drift)
        if clash := [label for label in ours if label in drawn]:
            raise FedSkewError(f"{who}.draw gives {clash[0]!r}, a name that its truth needs here. Rename it.")
        if chosen is not None:
            drawn["chosen"] = setting.is_chosen
        if isinstance(given, Drift):
            drawn |= given._timetable(setting.is_chosen & shift._changes_at(drawn))
    return truth


def _with_columns(shift: Shift, data: Data) -> tuple[Shift, tuple[str, ...] | None]:
    """The numeric columns that a shift will see, if they are known, and its form for them."""
    if not changes(shift, "change_x"):
        return shift, None
    aimed = {block.name: form for block, form in shift._aim(blocks_of(data.schema))}
    if None in aimed:
        return aimed[None], tuple(c.name for c in data.schema.features if c.place is not None)
    for name, form in aimed.items():
        if (shape := data.schema.by_name[str(name)].shape) is not None:
            return form, matrix_columns(shape)
    return shift, None


def check_shifts(shifts: Sequence[Shift]) -> None:
    """Refuse a shift that cannot run."""
    for shift in map(plain, shifts):
        if isinstance(shift, Unknown):
            raise shift.error()
        check_methods(shift)
