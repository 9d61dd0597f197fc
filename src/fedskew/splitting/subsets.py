"""Splits made of a split: some of its clients, or each client's rows cut into stages."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fedskew.core.arrays import Owner, tally
from fedskew.core.encode import Coded
from fedskew.core.errors import FedSkewError, Notes
from fedskew.core.streams import key
from fedskew.core.text import either, plural
from fedskew.data.adapters.arrays import ArrayTable
from fedskew.data.data import Data
from fedskew.splitting.schemes.assign import assign, check_inner, inside_each
from fedskew.splitting.schemes.base import Request, Scheme
from fedskew.splitting.state import State


def selected(state: State, clients: Sequence[Any]) -> State:
    """These clients, numbered in the order given. Each remembers the number that its shifts know it by."""
    unseen = np.zeros(state.clients, bool) if state.unseen is None else state.unseen
    sure = any(list(clients) == np.flatnonzero(side).tolist() for side in (unseen, ~unseen))
    chosen = state.roster.find(clients, "select", sure=sure)
    renumbered = np.full(state.clients + 1, -1, np.int32)
    renumbered[chosen] = np.arange(len(chosen))
    return replace(
        state,
        owner=renumbered[state.owner],
        clients=len(chosen),
        derived=True,
        names=None if state.names is None else state.names[chosen],
        numbers=chosen if state.numbers is None else state.numbers[chosen],
        unseen=None if state.unseen is None else state.unseen[chosen],
        truth={name: {label: a[chosen] for label, a in drawn.items()} for name, drawn in state.truth.items()},
        notes=(*state.notes, f"Selected {len(chosen):,} of {plural(state.clients, 'client')}."),
    )


def staged(state: State, count: int, scheme: Scheme, data: Data | None) -> list[State]:
    """A split for each stage. `data` is needed if the scheme names a column."""
    check_inner(scheme, "stages")
    if data is None and scheme._columns():
        raise FedSkewError(
            f"{type(scheme).__name__} names a column, and a partition holds none. Pass the table as data=, "
            "or call stages on part.bind(table)."
        )
    target, rows = state.target, np.flatnonzero(state.owner >= 0)
    own = scheme._own_strata(data or Data(ArrayTable({"label": target.coded.codes}, named=False)))
    if own is None and scheme._needs_strata() and target.kind == "none" and len(target.values) < 2:
        raise FedSkewError(
            f"{type(scheme).__name__} spreads labels over the stages, and this split has none."
        )
    request = Request(own or target.coded, None if own else target.names, state.clients * count, None, 0)
    request, notes = request.only(rows, compact=True), Notes(state.notes)
    scheme = scheme._prepared(request, _no_score, Notes())
    stage = np.full(len(state.owner), -1, np.int32)
    stage[rows] = _stage_of(Coded(state.client_names, state.owner[rows]), scheme, request, state) % count
    places = (state.owner[rows].astype(np.int64) * count + stage[rows]) * len(state.parts)
    places += 0 if state.part is None else state.part[rows]
    table = tally(places, request.clients * len(state.parts)).reshape(state.clients, count, -1)
    of = f"of {plural(state.clients, 'client')} have a stage without"
    if empty := int((table.sum(axis=2) == 0).any(axis=1).sum()):
        notes.warn(f"{empty:,} {of} rows.")
    for name, each in zip(state.parts, np.moveaxis(table, 2, 0), strict=True):
        if empty := int(((each == 0) & table.any(axis=2)).any(axis=1).sum()):
            notes.warn(f"{empty:,} {of} {name} rows, since every row keeps the part that it had.")
    return [
        replace(
            state,
            owner=np.where(stage == number, state.owner, np.int32(-1)),
            derived=True,
            notes=(*notes, f"Stage {number} of the stages 0 to {count - 1}, cut by {scheme!r}."),
        )
        for number in range(count)
    ]


def _stage_of(clients: Coded, scheme: Scheme, request: Request, state: State) -> Owner:
    seed, count = key(state.shift_seed, "stages"), request.clients // state.clients
    try:
        if scheme._keeps_strata_whole():
            # An id is in the same stage at every client.
            return assign(scheme, replace(request, clients=count), 0, seed).owner()
        numbers = range(state.clients) if state.numbers is None else state.numbers.tolist()
        return inside_each(
            clients, scheme, request, lambda k: key(seed, numbers[k]), "client {}".format
        ).owner
    except FedSkewError as error:
        raise FedSkewError(f"{error} Here the stages are in the place of clients.") from None


def _no_score(scheme: Scheme) -> float:
    raise FedSkewError(
        f"Stages cannot aim at a level of skew. Give Dirichlet {either('an alpha', 'alpha=')}."
    )
