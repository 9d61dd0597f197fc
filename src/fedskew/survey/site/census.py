"""Round 1 at a site: its view, column by column."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedskew.core.types import Array
from fedskew.data.sparse import is_sparse
from fedskew.diagnosis.site.profile import RUNS, Runs, sketch_of
from fedskew.diagnosis.site.subjects import subject_sizes
from fedskew.survey.gram import allowed
from fedskew.survey.messages import Census, Matrix, Tally
from fedskew.survey.probes import probes_for
from fedskew.survey.site.view import Categories, Levels, View, Wide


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
    sketch = sketch_of(matrix, probes_for(width, seed)[:, : allowed(view.rows)], column.kind == "text")
    if sketch.used is not None:
        nearly_all = view.rows - sketch.used < view.fewest * subject_sizes(view.rows, view.subject).max()
        sketch = replace(sketch, used=np.where(nearly_all, view.rows, sketch.used))
    entries = _runs(column.entries) if column.entries else None
    return Matrix(column.kind, column.form, width, is_sparse(matrix), sketch, entries)
