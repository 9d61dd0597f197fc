"""Take rows out before the scheme runs: those that `keep` leaves out, and the server's `public` ones."""

from dataclasses import dataclass

import numpy as np

from fedskew.core.arrays import tally
from fedskew.core.deal import draw_quota
from fedskew.core.encode import Coded, encode
from fedskew.core.errors import FedSkewError
from fedskew.core.fit import apportion
from fedskew.core.notes import Notes
from fedskew.core.streams import stream
from fedskew.core.subjects import whole_subjects
from fedskew.core.text import listed, plural
from fedskew.core.types import Array, Mask, Rows
from fedskew.core.wording import option
from fedskew.data.data import Data
from fedskew.partitions.recipe import Recipe
from fedskew.partitions.target import Target
from fedskew.schemes.long_tail import LongTail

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
    rows = np.arange(data.rows) if recipe.keep is None else np.flatnonzero(_kept(data, recipe, target, notes))
    if not len(rows):
        raise FedSkewError(f"{option('keep')} leaves no rows.")
    if not recipe.public:
        return Pools(rows)
    count = int(recipe.public if recipe.public >= 1 else max(round(recipe.public * len(rows)), 1))
    if count >= len(rows):
        raise FedSkewError(
            f"{option('public', recipe.public)} leaves none of the {len(rows):,} rows to the clients."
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
    return Pools(rows[~public], rows[public])


def _kept(data: Data, recipe: Recipe, target: Target, notes: Notes) -> Mask:
    if isinstance(recipe.keep, LongTail):
        if target.kind != "classes":
            raise FedSkewError(f"LongTail needs one class label a row. Give {option('keep')} a mask instead.")
        quota, first = target.coded.totals.copy(), int(target.unlabelled)
        quota[first:] = recipe.keep._quota(quota[first:], notes)
        return draw_quota(target.coded.codes, quota, stream(recipe.seed, "keep"))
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
