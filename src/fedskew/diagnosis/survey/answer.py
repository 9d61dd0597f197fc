"""A site's answer to a request."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fedskew.core.arrays import Array
from fedskew.core.errors import FedSkewError
from fedskew.core.files import reading
from fedskew.core.streams import key, stream
from fedskew.core.text import joined, option
from fedskew.data.cells import is_sparse
from fedskew.diagnosis.coarse import spread_out
from fedskew.diagnosis.features import SiteRows
from fedskew.diagnosis.probe import Moments
from fedskew.diagnosis.site import RUNS, Deviations, Runs, deviations, sketch_of, subject_sizes, sums
from fedskew.diagnosis.survey.gram import allowed, completed, directions_for, priority, shortened
from fedskew.diagnosis.survey.matching import as_numbers
from fedskew.diagnosis.survey.messages import (
    AgreedColumn,
    Census,
    Maps,
    Matrix,
    Member,
    Name,
    Pooled,
    Question,
    Reply,
    Tally,
    Totals,
    key_of,
)
from fedskew.diagnosis.survey.view import Categories, Levels, View, Wide


def census(view: View, ignored: Sequence[str], seed: int) -> Census:
    """The first summary. `ignored` are the request's columns to leave out that this site has."""
    columns, label = view.columns.items(), view.label
    numbers = {name: column for name, column in columns if isinstance(column, Levels)}
    return Census(
        view.size,
        view.rows,
        len(subject_sizes(view.rows, view.subject)),
        view.dropped,
        list(numbers),
        [name for name, column in numbers.items() if column.is_date],
        _runs(list(numbers.values())),
        {name: _tally(column) for name, column in columns if isinstance(column, Categories)},
        {name: _matrix(column, view, seed) for name, column in columns if isinstance(column, Wide)},
        None if label is None else _runs([label]) if isinstance(label, Levels) else _tally(label),
        ignored,
        view.ids,
    )


def _tally(column: Categories) -> Tally:
    codes = column.values[~np.isnan(column.values)].astype(np.int64)
    counts = np.bincount(codes, minlength=len(column.names) + 1)
    return Tally(column.names, counts[:-1], int(counts[-1]))


def _runs(columns: Sequence[Levels]) -> Runs:
    return Runs.side_by_side([_runs_of(column) for column in columns])


def _runs_of(column: Levels) -> Runs:
    """Runs made of whole levels. A large level, and an exact one at either end, is a run by itself."""
    levels, counts = np.unique(column.values[~np.isnan(column.values)], return_counts=True)
    if not len(levels):
        return Runs.of_values(levels, counts)
    ends: Array = np.where(np.isin(levels[[0, -1]], column.exact), levels[[0, -1]], np.nan)
    alone = (counts * RUNS >= counts.sum()) | np.isin(levels, ends) | (len(levels) <= RUNS)
    stretch = (np.cumsum(counts) - counts) * RUNS // counts.sum()
    run = np.cumsum(np.append(False, alone[1:] | alone[:-1] | (np.diff(stretch) > 0)))
    rows, first = np.bincount(run, counts), levels[np.unique(run, return_index=True)[1]]
    means = first + np.bincount(run, (levels - first[run]) * counts) / rows
    whole = Runs.of_values(levels, counts)
    return replace(whole, means=means[:, None], counts=rows[:, None].astype(np.int32), ends=ends[:, None])


def _matrix(column: Wide, view: View, seed: int) -> Matrix:
    matrix, width = column.matrix, column.matrix.shape[1]
    sketch = sketch_of(matrix, directions_for(width, seed)[:, : allowed(view.rows)], column.kind == "text")
    if sketch.used is not None:
        nearly_all = view.rows - sketch.used < view.fewest * subject_sizes(view.rows, view.subject).max()
        sketch = replace(sketch, used=np.where(nearly_all, view.rows, sketch.used))
    entries = _runs(column.entries) if column.entries else None
    return Matrix(column.kind, column.form, width, is_sparse(matrix), sketch, entries)


# A column is tested by its level, spread and missing values, and by up to 100 of its values.
_STATISTICS_A_COLUMN = 106
# Room for the columns that only other sites have.
_SPARE_CELLS = 20_000_000


def answer(question: Question, view: View | None, client: Name, fewest: int, ignored: Sequence[str]) -> Reply:
    """The summary of a view. A later round is only answered from the view that answered the first."""
    settings, maps = question.settings, question.maps
    mark, body = view.mark(settings.survey) if view else "", None
    head = settings.survey, question.id, question.round, client, fewest, mark
    if maps is None:
        return Reply(*head, census(view, ignored, settings.seed) if view else body)
    if client in question.excused:
        return Reply(*head, None)
    member = _member(question, client, fewest)
    if view is None or mark != member.mark:
        raise FedSkewError(
            f"The data of {client} is not the same as in round 1: its rows, their order or the way that it "
            "is read have changed. Use the same file and options, or have the coordinator redo round 1."
        )
    with reading("The request", "one that fits this site"), np.errstate(all="ignore"):
        _check_width(view, maps)
        site = _site_rows(view, maps)
        if question.pooled is None:
            return Reply(*head, _totals(site, maps))
        return Reply(*head, _deviations(site, maps, question.pooled, member, settings.seed))


def _member(question: Question, client: Name, fewest: int) -> Member:
    members = {member.client: member for member in question.members}
    if client not in members:
        raise FedSkewError(
            f"{client} is not among the sites of round {question.round}, which are "
            f"{joined(list(members), 8)}. Use the name that this site gave in round 1, or ask the "
            "coordinator whether the site has been left out."
        )
    if (before := members[client].min_rows) != fewest:
        raise FedSkewError(f"{client} answered round 1 with {option('min_rows', before)}. Keep to that.")
    return members[client]


def _check_width(view: View, maps: Maps) -> None:
    """The site makes an array of its rows times these, so they must be in proportion to its own columns."""
    own = sum(len(column.entries) if isinstance(column, Wide) else 1 for column in view.columns.values())
    asked = len(maps.features.aspects.field) + sum(c.width if c.as_fields else 1 for c in maps.columns)
    if asked * view.rows > _SPARE_CELLS + _STATISTICS_A_COLUMN * own * view.rows:
        raise ValueError(f"it asks for {asked:,} numbers a row, from {own:,} columns")


def _totals(site: SiteRows, maps: Maps) -> Totals:
    found = sums(site, maps.features, maps.labels)
    short, feature_sums, feature_squares = shortened(found.moments, priority(maps.features))
    return Totals(replace(found, moments=short), feature_sums, feature_squares)


def _deviations(site: SiteRows, maps: Maps, pooled: Pooled, member: Member, seed: int) -> Deviations:
    order = priority(maps.features)

    def in_pool(own: Moments) -> Moments:
        return completed(*shortened(own, order), order, pooled.covariance)

    models = (
        (pooled.model, replace(pooled.trial, group=member.group)) if pooled.model and pooled.trial else None
    )
    rng = stream(seed, "folds", member.client)
    found = deviations(
        site, maps.features, maps.labels, pooled.means, models, pooled.label_means, rng, in_pool
    )
    if found.fit and len(found.fit.losses) - 1 > allowed(len(site)):
        return replace(found, fit=replace(found.fit, loss_products=None))
    return found


def _site_rows(view: View, maps: Maps) -> SiteRows:
    """The view in the study's columns. One that the site lacks, or holds as something else, is all NaN."""
    own, rows = {key_of(name): column for name, column in view.columns.items()}, view.rows
    wide = [column for column in own.values() if isinstance(column, Wide)]
    values: list[Array] = [np.empty((rows, 0))]
    blocks: list[Any] = []
    for wanted in maps.columns:
        column = own.get(key_of(wanted.name))
        if not (wanted.as_fields or wanted.as_block):
            if isinstance(column, Levels) and wanted.kind != "category":
                column = replace(column, values=_spread(column, view, key_of(wanted.name)))
            values.append(_values(column, wanted, rows))
            continue
        column = wide[0] if wanted.any_name and len(wide) == 1 else column
        form = wanted.kind, wanted.width
        if not isinstance(column, Wide) or (column.kind, column.matrix.shape[1]) != form:
            column = None
        if wanted.as_fields:
            entries = [_spread(each, view, j) for j, each in enumerate(column.entries)] if column else []
            values += entries or [np.full((rows, wanted.width), np.nan)]
        if wanted.as_block:
            mean = maps.features.components[len(blocks)].mean
            blocks.append(column.matrix if column else np.broadcast_to(mean, (rows, wanted.width)))
    y = None
    if maps.label is not None:
        y = _values(view.label, maps.label, rows)
        if np.isnan(y).any():
            raise ValueError("it asks for another kind of label")
        # Only the commonest classes of the study are listed. The others share the last code.
        y = y if maps.label.kind == "number" else y.astype(np.int64)
    return SiteRows(np.column_stack(values), blocks, y, view.subject, view.fewest)


def _spread(column: Levels, view: View, name: str | int) -> Array:
    return spread_out(column.values, column.exact, view.subject, key(0, "spread", name))


def _values(column: Levels | Categories | Wide | None, wanted: AgreedColumn, rows: int) -> Array:
    """A column as the study's numbers or codes, where it can be read that way."""
    converted = np.full(rows, np.nan)
    if isinstance(column, Levels) and wanted.kind in ("number", "date"):
        return column.values if column.is_date == (wanted.kind == "date") else converted
    if column is None or isinstance(column, Wide):
        return converted
    known = ~np.isnan(column.values)
    if isinstance(column, Categories):
        names, codes = column.names, column.values[known].astype(np.int64)
    else:
        levels, codes = np.unique(column.values[known], return_inverse=True)
        names = levels.tolist()
    if wanted.kind == "category":
        code_of = {spelling: code for code, spellings in enumerate(wanted.values) for spelling in spellings}
        if isinstance(column, Categories) or all(name in code_of for name in names):
            other = len(wanted.values)
            converted[known] = np.array([*(code_of.get(name, other) for name in names), other])[codes]
    elif wanted.kind == "number" and (numbers := as_numbers(names)) is not None:
        converted[known] = np.append(numbers, np.nan)[codes]
    return converted
