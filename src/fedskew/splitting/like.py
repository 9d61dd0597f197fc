"""Spread other rows over the clients of a partition."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fedskew.core.arrays import Array, Codes, Counts, Owner, Rng, Rows, crosstab, places_within, tally
from fedskew.core.checks import fits_table
from fedskew.core.encode import Coded, encode
from fedskew.core.errors import FedSkewError, Notes
from fedskew.core.streams import key, stream
from fedskew.core.text import listed, plural
from fedskew.data.arguments import open_data
from fedskew.data.columns import values_in
from fedskew.data.data import Data
from fedskew.splitting.allocation.counts import total_variation
from fedskew.splitting.allocation.deal import deal, deal_listed, draw_quota
from fedskew.splitting.allocation.fit import fit
from fedskew.splitting.allocation.subjects import whole_subjects
from fedskew.splitting.by_subject import joint, read_subjects
from fedskew.splitting.matching import as_split
from fedskew.splitting.schemes.base import Scheme
from fedskew.splitting.state import State
from fedskew.splitting.target import Target

_LIFTS = 8


class Kinds(NamedTuple):
    """The `old` rows and the `new` ones, in the same codes, of which there are `size`."""

    old: Codes
    new: Codes
    size: int


def in_proportion(owner: Owner, clients: int, kinds: Sequence[Kinds], rng: Rng) -> Owner:
    """The new rows' clients. Each row follows the first of the `kinds` of which any client has its own.

    A kind's new rows take the clients of evenly spaced old ones, so every cell is right to one row.
    """
    found, rest = np.empty(len(kinds[0].new), np.int32), np.arange(len(kinds[0].new))
    shuffled = np.append(rng.permutation(clients), 0).astype(np.int32)
    unshuffled, bits = np.empty(clients, np.int32), clients.bit_length()
    unshuffled[shuffled[:-1]] = np.arange(clients)
    for old, new, count in kinds:
        keys: Array = old.astype(np.int32 if count.bit_length() + bits < 32 else np.int64)
        keys <<= bits
        keys |= shuffled[owner]
        keys = keys[owner >= 0] if owner.min() < 0 else keys
        keys.sort()
        starts = np.searchsorted(keys, np.arange(count + 1, dtype=keys.dtype) << bits)
        held = np.diff(starts)[new[rest]] > 0
        rows, rest = rest[held], rest[~held]
        totals = tally(codes := new[rows], count)
        step = np.diff(starts) / np.maximum(totals, 1)
        first = starts[:-1] + step * rng.uniform(0, 1 - 1e-6, count)
        picks = (np.repeat(first, totals) + places_within(totals) * np.repeat(step, totals)).astype(np.int64)
        owners = unshuffled[keys[picks] & ((1 << bits) - 1)]
        if not len(rest) and len(rows) == len(found) >= clients:
            _lift(owners, totals, owner, old, clients, rng)
        found[rows] = deal_listed(codes, totals, owners, rng)
        if not len(rest):
            break
    return found


def _lift(owners: Owner, totals: Counts, owner: Owner, old: Codes, clients: int, rng: Rng) -> None:
    """Empty clients take a row of a kind that they have, from a client with several. Changes `owners`."""
    sizes, starts = tally(owners, clients), np.cumsum(totals) - totals
    rows = np.flatnonzero(np.append(sizes == 0, False)[owner])
    rows = rows[totals[old[rows]] > 0]
    for _ in range(_LIFTS):
        one = np.full(clients, -1)
        one[owner[rows]] = rows
        takers = np.flatnonzero((one >= 0) & (sizes == 0))
        kind = old[one[takers]]
        slots = starts[kind] + rng.integers(totals[kind])
        givers, turn = owners[slots], np.arange(len(slots))
        one[givers] = turn
        moves = (one[givers] == turn) & (sizes[givers] > 1)
        owners[slots[moves]], sizes[takers[moves]] = takers[moves], 1
        sizes[givers[moves]] -= 1
        rows = rng.permutation(rows[sizes[owner[rows]] == 0])


# Mixes whose total variation is within this of what chance gives count as the same.
_ALIKE = 0.1


def like_state(state: State, other: Any, exact: bool, sparse: bool) -> State:
    """The partition of `other` that follows this one."""
    data, notes = as_split(state, open_data(other)), Notes()
    target, recipe = state.target.for_other(data.labels()), state.recipe
    scheme = recipe.scheme if recipe and isinstance(recipe.scheme, Scheme) else Scheme()
    groups, strata = scheme._group_column(), None
    ids, over = scheme._id_column(), groups if groups is not None else recipe.over if recipe else None
    state = state if groups is None else replace(state, strata=state.groups)
    if ids is not None and groups is None and data.table.named and state.names is not None:
        owner, read = _by_ids(state, state.names, data, ids), [ids]
        notes.keep(f"Spread like another split, by the ids in {ids!r}.")
    else:
        read = [over] if isinstance(over, str) and state.strata and data.table.lookup(over) else []
        strata = encode(data.values(read[0], "over"), values_in(read[0], "over")) if read else None
        rows = _rows_to_use(state, target, exact, notes)
        if strata and state.strata:
            rows = _with_known_strata(state, state.strata, strata, rows, read[0], notes)
        also = f" and its mixes of {read[0]!r}" if read else ""
        notes.keep(f"Spread like another split, by its label mixes{also}.")
        if groups is not None and not read:
            notes.warn("These rows do not say which group of Nested they are in, so the groups are mixed.")
        elif recipe and ((over is not None and not read) or recipe.within or scheme._places_rows()):
            notes.keep("Skew made by choosing rows on their features does not carry over. test= keeps it.")
        owner = np.full(data.rows, -1, np.int32)
        owner[rows] = _by_mixes(state, target, strata, rows, sparse)
        if recipe and isinstance(recipe.subject, str) and data.table.lookup(recipe.subject):
            owner[rows] = _whole(owner, rows, state, target, strata, read_subjects(data, recipe))
            notes.keep("Each subject has one client. One that the split has too may have another there.")
        elif recipe and recipe.subject is not None:
            notes.warn(
                "These rows do not name their subjects, so a subject's rows may go to several clients."
            )
    if empty := int((tally(owner + np.int32(1), state.clients + 1)[1:] == 0).sum()):
        notes.keep(f"{plural(empty, 'client')} got no rows.")
    return replace(
        state,
        owner=owner,
        target=target,
        part=None,
        parts=("train",),
        taken_as="test",
        public=None,
        derived=True,
        fingerprints={data.table.find(name): data.fingerprint(data.table.find(name)) for name in read},
        feature_marks={},
        order=data.table.order,
        strata=strata if groups is None else None,
        groups=None if groups is None else strata,
        shift_seed=key(state.shift_seed, "like"),
        notes=tuple(notes),
    )


def _by_ids(state: State, names: Array, data: Data, column: str) -> Owner:
    """The rows of clients that were not selected are left out."""
    ids, order = encode(data.values(column, "Natural"), values_in(column, "Natural")), np.argsort(names)
    if not (known := np.isin(ids.values, names)).all() and (state.numbers is None or not known.any()):
        raise FedSkewError(
            f"The split has no client for the ids {listed(ids.values[~known])}. Drop those rows."
        )
    client = np.full(len(known), -1, np.int32)
    client[known] = order[np.searchsorted(names[order], ids.values[known])]
    return client[ids.codes]


def _with_known_strata(state: State, old: Coded, new: Coded, rows: Rows, column: str, notes: Notes) -> Rows:
    """Without the rows of groups that the data had, and that no client of this split is in."""
    if (unknown := ~np.isin(new.values, old.values)).any():
        notes.warn(
            f"No client has {listed(new.values[unknown])} in {column!r}, so those "
            f"{new.totals[unknown].sum():,} rows follow only the label mixes."
        )
    if "nested" not in state.truth:
        return rows
    gone = old.values[tally(old.codes[state.owner >= 0], len(old.values)) == 0]
    if (out := np.isin(new.values, gone)).any():
        notes.keep(f"Left out the rows of {listed(new.values[out])}, since no client is in that group.")
    return np.asarray(rows[~out[new.codes[rows]]])


def _whole(
    owner: Owner, rows: Rows, state: State, target: Target, strata: Coded | None, subject: Coded | None
) -> Owner:
    assert subject is not None
    cells = joint([each.codes[rows] for each in (target.coded, strata) if each])
    least, rng = np.ones(state.clients), stream(state.shift_seed, "like", "subjects")
    return whole_subjects(owner[rows], cells, subject.codes[rows], least, rng)


def _rows_to_use(state: State, target: Target, exact: bool, notes: Notes) -> Rows:
    """All rows, or with `exact` as many as have the same mix of labels as the clients together."""
    totals, first = target.coded.totals, int(target.unlabelled)
    ours = tally(state.target.coded.codes[state.owner >= 0], len(totals))
    if totals[ours == 0].any() and not exact:
        raise FedSkewError(
            f"No client has the labels {listed(target.coded.values[(ours == 0) & (totals > 0)])}. Drop those "
            "rows, or let exact=True leave them out."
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


def _by_mixes(state: State, target: Target, strata: Coded | None, rows: Rows, sparse: bool) -> Owner:
    """Deal each label, or each label and stratum, in proportion to what the clients have of it.

    A cell that no client has follows its stratum, and a stratum that none has follows the label.
    """
    kinds = [Kinds(state.target.coded.codes, target.coded.codes[rows], len(target.coded.values))]
    if strata is not None and state.strata is not None:
        by_stratum = _in_common(state.strata, strata.only(rows))
        old, new = (
            labels.astype(np.int64) * by_stratum.size + codes.astype(np.int64)
            for labels, codes in zip(kinds[0][:2], by_stratum[:2], strict=True)
        )
        cells = _in_common(encode(new, "cells"), encode(old, "cells"))
        kinds = [Kinds(cells.new, cells.old, cells.size), by_stratum, *kinds]
    rng = stream(state.shift_seed, "like")
    if sparse or not fits_table(state.clients, max(kinds[0].size, kinds[-1].size)):
        return in_proportion(state.owner, state.clients, kinds, rng)
    counts = crosstab(state.owner, state.clients, kinds[0].old, kinds[0].size)
    if len(kinds) > 1:
        counts, example = counts[:, :-1], np.empty(kinds[0].size - 1, np.int64)
        example[kinds[0].new] = np.arange(len(rows))
        for coarser in kinds[1:]:
            table = crosstab(state.owner, state.clients, coarser.old, coarser.size)
            counts = np.where(counts.any(axis=0), counts, table[:, coarser.new[example]])
    with np.errstate(divide="ignore"):
        weights = np.log(counts.T, order="C")
    totals = tally(kinds[0].new, len(weights))
    table = fit(weights, totals, rng).counts
    if not table.any(axis=0).all() and totals.sum() >= state.clients:
        # Every client gets a row where its labels allow it.
        with suppress(FedSkewError):
            table = fit(weights, totals, rng, min_size=1).counts
    return deal(kinds[0].new, table, rng)


def _in_common(first: Coded, second: Coded) -> Kinds:
    """Both columns in the codes of the first, with one more code for the values that it lacks."""
    place, known = np.full(len(second.values), len(first.values)), np.isin(second.values, first.values)
    place[known] = np.searchsorted(first.values, second.values[known])
    return Kinds(first.codes, place[second.codes], len(first.values) + 1)
