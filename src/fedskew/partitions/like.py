"""Spread other rows over the clients of a partition."""

import contextlib
from dataclasses import replace
from typing import Any

import numpy as np

from fedskew.core.deal import deal
from fedskew.core.encode import encode
from fedskew.core.errors import FedSkewError
from fedskew.core.fit import fit
from fedskew.core.streams import key, stream
from fedskew.core.text import listed, plural
from fedskew.core.types import Array
from fedskew.partitions.binding import read_as_split
from fedskew.partitions.state import State
from fedskew.partitions.target import Target
from fedskew.schemes.by_column import ByColumn
from fedskew.schemes.natural import Natural


def like_state(state: State, counts: Array, other: Any) -> State:
    """The partition of `other` that follows this one. `counts` is this one's clients x classes table."""
    data, recipe = read_as_split(state, other), state.recipe
    target = state.target.for_other(data.labels)
    by = recipe.scheme.by if recipe and isinstance(recipe.scheme, Natural) else None
    if isinstance(by, str) and data.table is not None and state.names is not None:
        ids = encode(data.column(by, "Natural"), f"values in column {by!r}")
        if not (known := np.isin(ids.values, state.names)).all():
            raise FedSkewError(
                f"The split has no client for the ids {listed(ids.values[~known])}. Drop those rows."
            )
        owner = np.searchsorted(state.names, ids.values).astype(np.int32)[ids.codes]
        notes = [f"Spread like another split, by the ids in {by!r}."]
    else:
        owner, notes = (
            _by_labels(counts, target, state.shift_seed),
            ["Spread like another split, by its label mixes."],
        )
        if recipe and (recipe.over is not None or recipe.within or isinstance(recipe.scheme, ByColumn)):
            notes.append("Skew made by choosing rows on their features does not carry over. test= keeps it.")
    if empty := state.clients - len(encode(owner, "clients").values):
        notes.append(f"{plural(empty, 'client')} got no rows.")
    return replace(
        state,
        owner=owner,
        target=target,
        held=None,
        shift_seed=key(state.shift_seed, "like"),
        notes=tuple(notes),
    )


def _by_labels(counts: Array, target: Target, seed: int) -> Array:
    totals, rng = target.coded.totals, stream(seed, "like")
    held = counts.sum(axis=0) > 0
    if totals[~held].any():
        raise FedSkewError(f"No client has the labels {listed(target.coded.values[~held & (totals > 0)])}.")
    with np.errstate(divide="ignore"):
        weights = np.log(counts.T, order="C")
    table = fit(weights, totals, rng).counts
    if not table.any(axis=0).all() and totals.sum() >= len(counts):
        # Every client gets a row where its labels allow it.
        with contextlib.suppress(FedSkewError):
            table = fit(weights, totals, rng, min_size=1).counts
    return deal(target.coded.codes, table, rng)
