"""From a site's own columns to those of the study."""

from collections.abc import Sequence

import numpy as np

from fedskew.core.arrays import Array
from fedskew.core.errors import FedSkewError
from fedskew.diagnosis.model.rows import SiteRows
from fedskew.diagnosis.survey.messages import (
    BLOCKS,
    AgreedColumn,
    Census,
    Description,
    Inquiry,
    Member,
    Value,
)
from fedskew.diagnosis.survey.spelling import as_numbers, key_of, shared_codes
from fedskew.diagnosis.survey.view import SiteColumn, View


def fits(own: Description, wanted: AgreedColumn) -> bool:
    """Whether a site's column can be read as one of the study. A site and the coordinator both ask this."""
    if own.kind in BLOCKS or wanted.kind in BLOCKS:
        return own.kind == wanted.kind and (own.kind == "image" or own.form == wanted.form)
    if own.kind == wanted.kind or (own.kind, wanted.kind) == ("category", "findings"):
        return True
    if {own.kind, wanted.kind} != {"number", "category"}:
        return own.is_blank and "findings" not in (own.kind, wanted.kind)
    numbers = as_numbers(own.values)
    if own.kind == "number":
        return not own.cuts and bool((numbers % 1 == 0).all())
    return bool(np.isfinite(numbers).all()) and len(set(numbers)) == len(numbers)


def site_rows(view: View, census: Census, question: Inquiry, member: Member) -> SiteRows:
    """The rows in the study's columns. One that the site lacks, or holds as something else, is missing."""
    own = {key_of(pair[0].name): pair for pair in zip(census.columns, view.columns, strict=True)}
    blocks = [pair for pair in own.values() if pair[0].kind in BLOCKS]
    values = [np.empty((view.rows, 0))]
    for wanted, codes in zip(question.columns, member.own_codes[1:], strict=True):
        pair = blocks[0] if wanted.any_name and len(blocks) == 1 else own.get(key_of(wanted.name))
        if pair is None or not fits(pair[0], wanted):
            values.append(np.full((view.rows, len(wanted.components) or 1), np.nan))
        else:
            values.append(_recoded(*pair, wanted, codes, len(wanted.values)))
    if question.label is None:
        return SiteRows(np.column_stack(values), None, view.subject)
    if census.label is None or view.label is None or not fits(census.label, question.label):
        raise _changed()
    y = _recoded(census.label, view.label, question.label, member.own_codes[0], member.other_class)
    if y.ndim == 1 and np.isnan(y).any():
        # A rare label may spell no number. To refuse it would tell of its row.
        return site_rows(view.only(~np.isnan(y)), census, question, member)
    if view.time is not None:
        y = np.column_stack([y, view.time.values])
    elif question.label.kind == "category":
        y = y.astype(np.int64)
    return SiteRows(np.column_stack(values), y, view.subject)


def _recoded(
    own: Description, column: SiteColumn, wanted: AgreedColumn, codes: Sequence[int], other: int
) -> Array:
    values, names = column.values, column.names
    if wanted.kind in BLOCKS:
        return values[:, list(wanted.components)]
    if column.kind == "findings":
        return np.asarray(
            values @ (_codes(names, own, wanted, codes, -1)[:, None] == np.arange(len(wanted.values)))
        )
    known, recoded = ~np.isnan(values), np.full(len(values), np.nan)
    if column.kind == "category":
        places = values[known].astype(np.int64)
    elif wanted.kind == "category":
        distinct, places = np.unique(values[known], return_inverse=True)
        names = distinct.tolist()
    else:
        return values if column.kind == wanted.kind else recoded
    if wanted.kind in ("category", "findings"):
        other = -1 if wanted.kind == "findings" else other
        recoded[known] = np.append(_codes(names, own, wanted, codes, other), other)[places]
    elif wanted.kind == "number":
        recoded[known] = np.append(as_numbers(names), np.nan)[places]
    return recoded[:, None] == np.arange(len(wanted.values)) if wanted.kind == "findings" else recoded


def _codes(
    names: Sequence[Value], own: Description, wanted: AgreedColumn, codes: Sequence[int], other: int
) -> Array:
    """The study's code for each name. The request has `codes`, but no names, for those of this site alone."""
    alone = [
        name for name, code in zip(own.values, shared_codes(own.values, wanted), strict=True) if code < 0
    ]
    if len(alone) != len(codes):
        raise _changed()
    code_of, shared = dict(zip(alone, codes, strict=True)), shared_codes(names, wanted)
    return np.where(shared >= 0, shared, np.array([code_of.get(name, other) for name in names], np.int64))


def _changed() -> FedSkewError:
    return FedSkewError(
        "This site's data is not the same as in round 1: its rows or the way that they are read have "
        "changed. Use the same file and options, or have the coordinator redo round 1."
    )
