"""Spread other rows over the clients of a partition."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from fedskew.core.arrays import crosstab, tally
from fedskew.core.deal import deal, draw_quota
from fedskew.core.distances import total_variation
from fedskew.core.encode import Coded, encode
from fedskew.core.errors import FedSkewError
from fedskew.core.fit import fit
from fedskew.core.limits import check_size
from fedskew.core.notes import Notes
from fedskew.core.streams import key, stream
from fedskew.core.text import listed, plural
from fedskew.core.types import Array, Codes, Counts, Owner, Rows
from fedskew.data.arguments import open_data
from fedskew.data.columns import values_in
from fedskew.data.data import Data
from fedskew.partitions.matching import as_split
from fedskew.partitions.state import State
from fedskew.partitions.target import Target
from fedskew.schemes.base import Scheme

# Mixes whose total variation is within this of what chance gives count as the same.
_ALIKE = 0.1


def like_state(state: State, other: Any, exact: bool) -> State:
    """The partition of `other` that follows this one."""
    data, notes = as_split(state, open_data(other)), Notes()
    target, recipe = state.target.for_other(data.labels()), state.recipe
    scheme = recipe.scheme if recipe and isinstance(recipe.scheme, Scheme) else Scheme()
    ids, over = scheme._id_column(), recipe.over if recipe else None
    strata = None
    if ids is not None and data.table.named and state.names is not None:
        owner, read = _by_ids(state.names, data, ids), [ids]
        notes.keep(f"Spread like another split, by the ids in {ids!r}.")
    else:
        read = [over] if isinstance(over, str) and state.strata and data.table.lookup(over) else []
        strata = encode(data.values(read[0], "over"), values_in(read[0], "over")) if read else None
        if strata and state.strata and (new := ~np.isin(strata.values, state.strata.values)).any():
            notes.warn(
                f"No client has {listed(strata.values[new])} in {read[0]!r}, so those "
                f"{strata.totals[new].sum():,} rows follow only the label mixes."
            )
        also = f" and its mixes of {read[0]!r}" if read else ""
        notes.keep(f"Spread like another split, by its label mixes{also}.")
        if recipe and ((over is not None and not read) or recipe.within or scheme._places_rows()):
            notes.keep("Skew made by choosing rows on their features does not carry over. test= keeps it.")
        owner = _by_mixes(state, target, strata, _rows_to_use(state, target, exact, notes))
    if empty := int((tally(owner + np.int32(1), state.clients + 1)[1:] == 0).sum()):
        notes.keep(f"{plural(empty, 'client')} got no rows.")
    return replace(
        state,
        owner=owner,
        target=target,
        part=None,
        fingerprints={data.table.find(name): data.fingerprint(data.table.find(name)) for name in read},
        feature_marks={},
        order=data.table.order,
        strata=strata,
        shift_seed=key(state.shift_seed, "like"),
        notes=tuple(notes),
    )


def _by_ids(names: Array, data: Data, column: str) -> Owner:
    ids = encode(data.values(column, "Natural"), values_in(column, "Natural"))
    if not (known := np.isin(ids.values, names)).all():
        raise FedSkewError(
            f"The split has no client for the ids {listed(ids.values[~known])}. Drop those rows."
        )
    return np.searchsorted(names, ids.values).astype(np.int32)[ids.codes]


def _rows_to_use(state: State, target: Target, exact: bool, notes: Notes) -> Rows:
    """All rows, or with `exact` as many as have the same mix of labels as the clients together."""
    totals, first = target.coded.totals, int(target.unlabelled)
    ours = tally(state.target.coded.codes[state.owner >= 0], len(totals))
    if totals[ours == 0].any() and not exact:
        raise FedSkewError(
            f"No client has the labels {listed(target.coded.values[(ours == 0) & (totals > 0)])}."
        )
    ours[:first] = 0
    if exact:
        if not (scale := (totals[ours > 0] / ours[ours > 0]).min()):
            lacking = listed(target.coded.values[(ours > 0) & (totals == 0)])
            raise FedSkewError(
                f"exact=True cannot match the mixes, since these rows lack the labels {lacking}."
            )
        quota = np.minimum(np.rint(scale * ours).astype(np.int64), totals)
        return np.flatnonzero(
            draw_quota(target.coded.codes, quota, stream(state.shift_seed, "like", "exact"))
        )
    rows = max(totals[first:].sum(), 1)
    distance = float(total_variation(ours[first:] / ours.sum(), totals[first:] / rows))
    if distance > _ALIKE + np.sqrt(np.count_nonzero(ours) / rows) / 2:
        notes.warn(
            f"These rows have another mix of labels than the split's (total variation {distance:.2f}), so no "
            "client's mix can match. exact=True leaves rows out to match them."
        )
    return np.arange(len(target.coded.codes))


def _by_mixes(state: State, target: Target, strata: Coded | None, rows: Rows) -> Owner:
    """Deal each label, or each label and stratum, in proportion to what the clients have of it."""
    old, classes = state.target.coded.codes, len(target.coded.values)
    cells, counts = target.coded.codes[rows], crosstab(state.owner, state.clients, old, classes)
    if strata is not None and state.strata is not None:
        cells, counts = _with_strata(state, state.strata, counts, cells, strata.only(rows))
    with np.errstate(divide="ignore"):
        weights = np.log(counts.T, order="C")
    totals, rng = tally(cells, len(weights)), stream(state.shift_seed, "like")
    table = fit(weights, totals, rng).counts
    if not table.any(axis=0).all() and totals.sum() >= state.clients:
        # Every client gets a row where its labels allow it.
        with suppress(FedSkewError):
            table = fit(weights, totals, rng, min_size=1).counts
    owner = np.full(len(target.coded.codes), -1, np.int32)
    owner[rows] = deal(cells, table, rng)
    return owner


def _with_strata(
    state: State, old: Coded, by_label: Counts, labels: Codes, new: Coded
) -> tuple[Codes, Counts]:
    """Each row's cell of label and stratum, and the clients' counts in each.

    A cell that no client has follows its stratum, and a stratum that none has follows the label.
    """
    width, known = len(old.values) + 1, np.isin(new.values, old.values)
    stratum = np.full(len(known), width - 1)
    stratum[known] = np.searchsorted(old.values, new.values[known])
    cells = encode(labels.astype(np.int64) * width + stratum[new.codes], "cells")
    check_size(len(labels), state.clients, len(cells.values) + 1)
    before = state.target.coded.codes.astype(np.int64) * width + old.codes.astype(np.int64)
    place = np.where(np.isin(before, cells.values), np.searchsorted(cells.values, before), len(cells.values))
    counts = crosstab(state.owner, state.clients, place, len(cells.values) + 1)[:, :-1]
    by_stratum = crosstab(state.owner, state.clients, old.codes, width)
    for coarser in (by_stratum[:, cells.values % width], by_label[:, cells.values // width]):
        counts = np.where(counts.any(axis=0), counts, coarser)
    return cells.codes, counts
