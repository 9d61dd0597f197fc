"""Shifts in words."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fedskew.core.arrays import Array
from fedskew.core.text import joined, plural
from fedskew.splitting.shifts.drift import Drift, is_known
from fedskew.splitting.shifts.features import Noise, Rescale
from fedskew.splitting.shifts.images import Blur, Color, Rotate
from fedskew.splitting.shifts.labels import LabelNoise, PermuteLabels, SwapLabels
from fedskew.splitting.shifts.shifter import truth_names
from fedskew.splitting.state import State


def _levels(levels: Any, drawn: Mapping[str, Array]) -> str:
    clients = int(drawn["chosen"].sum()) if "chosen" in drawn else len(next(iter(drawn.values())))
    if np.ndim(levels):
        each = [f"{level:g}" for level in levels[:clients]]
        return each[0] if len(each) == 1 else f"{joined(each, 20)} for the clients in turn"
    if "chosen" in drawn or clients == 1:
        return f"{levels * ('chosen' in drawn):g}"
    return f"from 0 at the first client, rising evenly to {levels:g} at the last"


def shift_sentence(shift: Any, drawn: Mapping[str, Array]) -> str:
    if isinstance(shift, Drift):
        when = f"from round {shift.start} on"
        if shift.end not in (None, shift.start):
            when = (
                f"for a share of the rows that grows linearly from round {shift.start} to round {shift.end}"
            )
        late = f", with client k delayed by {shift.stagger:g} k" * bool(shift.stagger)
        return f"{when}{late}, {shift_sentence(shift.shift, drawn)}"
    if not is_known(shift) or type(shift).__module__.partition(".")[0] != "fedskew":
        return f"the rows were changed by {shift!r}"
    scope = [
        f"{words} {joined(given, 10)}"
        for words, given in (("the clients", shift._scope("clients")), ("the labels", shift.labels))
        if given is not None
    ] + [f"the {joined(on)} rows" for on in [shift._scope("on")] if on]
    return _change(shift, drawn) + f", only for {', and for '.join(scope)}" * bool(scope)


def _change(shift: Any, drawn: Mapping[str, Array]) -> str:
    columns = f" in the columns {joined(shift.columns, 10)}" if getattr(shift, "columns", None) else ""
    match shift:
        case Rotate():
            return f"images were turned anticlockwise (degrees: {_levels(shift.angles, drawn)})"
        case Blur():
            return f"images got a Gaussian blur (sigma in pixels: {_levels(shift.sigma, drawn)})"
        case Color():
            return (
                f"each client's images got their own brightness, contrast and tint, by factors within "
                f"{shift.brightness:g}, {shift.contrast:g} and {shift.tint:g} of 1"
            )
        case Noise():
            return f"the features{columns} got Gaussian noise (sigma: {_levels(shift.sigma, drawn)})"
        case Rescale():
            return (
                f"each client's features{columns} got log-normal gains (sigma: {shift.gain:g}) and normal "
                f"offsets (sigma: {shift.offset:g})"
            )
        case SwapLabels():
            pairs = "; ".join(f"{a} and {b}" for a, b in shift.pairs)
            return f"at {plural(int((drawn['group'] > 0).sum()), 'client')}, labels were swapped ({pairs})"
        case PermuteLabels():
            return f"the clients formed {shift.groups} groups, of which all but one permuted the labels"
        case LabelNoise():
            to = "the next class" if shift.to == "next" else "any other class"
            return f"labels were replaced by {to} (rate: {_levels(shift.rate, drawn)})"
    return f"the rows were changed by {shift!r}"


def shift_sentences(state: State) -> list[str]:
    """A sentence for each shift of a split."""
    shifts, truth = state.recipe.shifts if state.recipe else (), state.truth
    named = zip(shifts, truth_names(shifts), strict=True)
    return [shift_sentence(shift, truth.get(name, {})) for shift, name in named]
