"""Take rows out before the scheme runs: those that `keep` leaves out, and the server's `public` ones."""

from dataclasses import dataclass

import numpy as np

from fedskew.core.arrays import Array, Mask, Rows, tally
from fedskew.core.encode import Coded, encode
from fedskew.core.errors import FedSkewError, Notes
from fedskew.core.streams import stream
from fedskew.core.text import listed, option, plural
from fedskew.data.data import Data
from fedskew.splitting.allocation.deal import draw_quota
from fedskew.splitting.allocation.fit import apportion
from fedskew.splitting.allocation.subjects import whole_subjects
from fedskew.splitting.parts import read_order, read_parts
from fedskew.splitting.recipe import Recipe
from fedskew.splitting.request import read_groups
from fedskew.splitting.schemes.sizes import LongTail
from fedskew.splitting.target import Target

_TRUTHS = dict.fromkeys(("true", "yes", "1", "1.0"), True) | dict.fromkeys(("false", "no", "0", "0.0"), False)


@dataclass(frozen=True)
class Pools:
    """The rows for the `clients`, unless they get all, and the `public` ones, if any."""

    clients: Rows | None = None
    public: Rows | None = None


def set_aside(data: Data, recipe: Recipe, target: Target, subject: Coded | None, notes: Notes) -> Pools:
    """Keep some rows, and take the public ones from those."""
    if recipe.keep is None and not recipe.public:
        return Pools()
    kept = (
        _long_tail(recipe.keep, target, recipe.seed, notes)
        if isinstance(recipe.keep, LongTail)
        else data.kept
    )
    rows = np.arange(data.rows) if kept is None else np.flatnonzero(kept)
    if not recipe.public:
        return Pools(rows)
    count = int(recipe.public if recipe.public >= 1 else max(round(recipe.public * len(rows)), 1))
    every, rows = rows, _may_be_public(data, recipe, rows, subject, notes)
    if count >= len(rows):
        raise FedSkewError(
            f"{option('public', recipe.public)} leaves none of the {len(rows):,} rows that it may take."
        )
    codes, rng = target.coded.codes[rows], stream(recipe.seed, "public")
    public = draw_quota(codes, apportion(tally(codes, len(target.coded.values)), count), rng)
    if subject is not None:
        public = whole_subjects(public.astype(np.int32), codes, subject.codes[rows], np.ones(2), rng) == 1
        if public.all() or not public.any():
            raise FedSkewError(
                "There are too few subjects to give some to the server and some to the clients."
            )
        if public.sum() != count:
            notes.keep(f"With whole subjects, the server has {plural(public.sum(), 'row')}, not {count:,}.")
    return Pools(np.setdiff1d(every, rows[public], assume_unique=True), rows[public])


def _may_be_public(data: Data, recipe: Recipe, rows: Rows, subject: Coded | None, notes: Notes) -> Rows:
    """The rows that can be trained on, as far as that is known before the split."""
    barred, by = {}, recipe.scheme._group_column()
    if recipe.parts is not None:
        barred["marked as held out"] = np.asarray(read_parts(data, recipe, rows).codes) != 0
    if recipe.order is not None:
        time = read_order(data, recipe)[rows]
        barred["among the latest of all rows"] = time > np.quantile(
            time, 1 - recipe.test - recipe.val, method="higher"
        )
    if isinstance(recipe.unseen, tuple) and (by is not None or recipe.scheme._keeps_strata_whole()):
        origin = read_groups(data, by) or recipe.scheme._own_strata(data)
        assert origin is not None
        named = np.isin(origin.values.astype(str), [one for one in recipe.unseen if isinstance(one, str)])
        barred["of an unseen name"] = named[origin.codes[rows]]
    if not (barred := {why: mask for why, mask in barred.items() if mask.any()}):
        return rows
    notes.keep(f"No public row is {' or '.join(barred)}.")
    out = np.any(list(barred.values()), axis=0)
    return np.asarray(
        rows[~(out if subject is None else np.isin(subject.codes[rows], subject.codes[rows[out]]))]
    )


def _long_tail(tail: LongTail, target: Target, seed: int, notes: Notes) -> Mask:
    if target.kind != "classes":
        raise FedSkewError(f"LongTail needs one class label a row. Give {option('keep')} a mask instead.")
    quota, first = target.coded.totals.copy(), int(target.unlabelled)
    quota[first:] = tail._quota(quota[first:], notes)
    return draw_quota(target.coded.codes, quota, stream(seed, "keep"))


def kept_rows(data: Data, recipe: Recipe) -> Mask | None:
    """The rows that `keep` names, unless they are still to be drawn."""
    if isinstance(recipe.keep, LongTail):
        return None
    if not (kept := _named_rows(data, recipe)).any():
        raise FedSkewError(f"{option('keep')} leaves no rows.")
    return kept


def _named_rows(data: Data, recipe: Recipe) -> Mask:
    if isinstance(recipe.keep, str):
        marks = encode(data.values(recipe.keep, "keep"), f"values in column {recipe.keep!r}")
        meant = [_TRUTHS.get(str(mark).strip().lower()) for mark in marks.values[:100].tolist()]
        if None in meant:
            raise FedSkewError(
                f"To choose rows, column {recipe.keep!r} must hold true and false, "
                f"not {listed(marks.values, 4)}."
            )
        return np.asarray(np.array(meant)[marks.codes])
    given = np.asarray(recipe.keep)
    return np.asarray(data.values(given, "keep")) if given.dtype == bool else _mask_of(given, data.rows)


def _mask_of(rows: Array, length: int) -> Mask:
    if rows.dtype.kind not in "iuf" or (rows % 1).any():
        raise FedSkewError(f"keep takes LongTail, a mask or row numbers, not {listed(rows, 3)}.")
    if len(outside := rows[(rows < 0) | (rows >= length)]):
        raise FedSkewError(f"keep names row {outside[0]:,}, but the data has the rows 0 to {length - 1:,}.")
    times = tally(rows.astype(np.int64), length)
    if times.max() > 1:
        raise FedSkewError(
            f"keep names row {times.argmax():,} twice. If it is a mask, make it one of booleans."
        )
    return times > 0
