"""From pooled data to the rows that each site looks at, with the label as classes or as a number."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fedskew.core.arrays import Array, Codes, Counts, Mask, Rng, Rows, group, lumping, pieces
from fedskew.core.encode import Coded
from fedskew.core.errors import FedSkewError, Notes
from fedskew.core.text import either, listed, plural
from fedskew.data.cells import is_sparse
from fedskew.data.data import Data
from fedskew.data.labels import has_unlabelled, is_continuous, need_single, read_labels
from fedskew.data.matrices import as_matrix
from fedskew.data.schema import Column
from fedskew.data.variables import Variable, comparable_features, sort_features
from fedskew.diagnosis.components import principal_components
from fedskew.diagnosis.model.rows import Field, RowLayout, SiteRows
from fedskew.splitting.allocation.deal import draw_quota

MOST_CLASSES = 1_000
# So few distinct numbers are classes, unless the user says otherwise.
_FEW = 10


@dataclass(frozen=True)
class Labels:
    """Some rows' labels: codes of `classes`, or numbers. `notes` say how they were read.

    With `lumped`, the last class holds all the rare ones.
    """

    y: Array
    notes: list[str]
    classes: list[Any] | None = None
    lumped: bool = False


def looks_numeric(labels: Coded) -> bool:
    """Whether numbers are measurements. Classes are few, or counted from 0 or 1, or about equally common."""
    values, totals = labels.values, labels.totals
    if values.dtype.kind not in "iuf" or len(values) <= _FEW:
        return is_continuous(labels)
    rare = len(values) > 50 and np.median(totals) < min(totals.max() / 4, 20)
    if (values % 1 != 0).any() or rare or len(values) > max(50, len(labels.codes) / 4):
        return True
    counted = values[0] in (0, 1) and values[-1] - values[0] < 1.1 * len(values)
    ends, middle = max(1, len(totals) // 8), np.median(totals)
    thin = [part.mean() < middle / 2 for part in (totals[:ends], totals[-ends:])]
    # A measurement's frequencies change smoothly from value to value, and thin out towards the ends.
    smooth = totals.std() > 0 and np.diff(np.sqrt(totals)).var() < np.sqrt(totals).var()
    # Counts pile up at 0 instead, and their long tail has holes.
    piled = not counted and totals[:ends].mean() > 4 * middle >= 2 * totals[-ends:].mean()
    return bool(piled or (smooth and (all(thin) if counted else any(thin))))


def check_numbers(labels: Coded) -> None:
    """Fail unless the labels are finite numbers."""
    if labels.values.dtype.kind not in "iuf":
        raise FedSkewError(f"A numeric target must be numbers, not values such as {labels.values[0]!s}.")
    if not np.isfinite(labels.values).all():
        raise FedSkewError("Some labels are infinite. Drop those rows.")


def read_labels_of(every: Coded, rows: Rows, numeric: bool | None, column: Column, notes: Notes) -> Labels:
    """The labels of some rows."""
    names, is_number = dict(enumerate(column.class_names or ())), every.values.dtype.kind in "iuf"
    guessed = numeric is None and is_number and not names
    if numeric is None:
        numeric = guessed and looks_numeric(every)
    if numeric:
        check_numbers(every)
        said = f"The label is read as a number, with {plural(len(every.values), 'distinct value')}."
        if guessed and (every.values % 1 == 0).all() and len(every.values) <= max(50, len(every.codes) / 4):
            said += f" If they are classes, say so with {either('numeric=False', '--classes')}."
            notes.warn(said)
        return Labels(every.values[every.codes[rows]].astype(np.float64), [said])
    said = f"The label is read as {plural(len(every.values), 'class')}."
    if is_number and not names and len(every.values) > 2:
        said += f" If it is a number, say so with {either('numeric=True', '--numeric')}."
    coded = every.only(rows)
    classes = [names.get(value, value) for value in coded.values.tolist()]
    if len(classes) <= MOST_CLASSES:
        return Labels(coded.codes.astype(np.int64), [said], classes)
    common = np.sort(np.argsort(-coded.totals, kind="stable")[:MOST_CLASSES])
    notice = f"Only the {MOST_CLASSES:,} commonest classes are told apart."
    y = lumping(common, len(classes))[coded.codes]
    return Labels(y, [said, notice], [*(classes[c] for c in common), "(other)"], lumped=True)


def at_one_client(subject: Codes, client: Codes, y: Array | None, notes: Notes, rng: Rng) -> Mask:
    """The rows to keep, so that no client's model has seen another client's held-out subjects.

    Sites often number their own subjects from 1. So an id counts as one subject only if labels agree on it.
    """
    clients = int(client.max()) + 1
    cells, first, cell = np.unique(
        subject.astype(np.int64) * clients + client, return_index=True, return_inverse=True
    )
    owner = cells // clients
    again = np.flatnonzero(np.diff(owner) == 0)
    if not len(again):
        return np.ones(len(subject), bool)
    spanning = plural(len(np.unique(owner[again])), "id")
    if y is None or not _agree(y[first[again]], y[first[again + 1]]):
        notes.keep(
            f"{spanning} of subjects turn up at several clients, and are taken for different subjects."
        )
        return np.ones(len(subject), bool)
    # Each subject stays with a random one of its clients, and no client is left without any.
    order = rng.permutation(len(cells))
    kept = np.zeros(len(cells), bool)
    kept[order[np.unique(owner[order], return_index=True)[1]]] = True
    bare = ~np.isin(cells % clients, cells[kept] % clients)
    rows: Mask = (kept | bare)[cell]
    notes.warn(
        f"{spanning} of subjects turn up at several clients, which would flatter a shared model. "
        f"Each is kept at one, and {plural(int((~rows).sum()), 'row')} are left out."
    )
    return rows


def _agree(a: Array, b: Array) -> bool:
    """Whether pairs of labels are more alike than chance makes them. Codes of classes are whole numbers."""
    from scipy.stats import rankdata

    if a.dtype.kind == "f":
        ranks = [rankdata(each) - (len(each) + 1) / 2 for each in (a, b)]
        return bool(ranks[0] @ ranks[1] > 3 * np.linalg.norm(ranks[0] * ranks[1]))
    count = max(a.max(), b.max()) + 1
    chance = np.bincount(a, minlength=count) @ np.bincount(b, minlength=count) / len(a) ** 2
    return bool(np.mean(a == b) - chance > 3 * np.sqrt(chance * (1 - chance) / len(a)))


# The rows that are looked at: of images, texts and wide tables; and at most, of a narrow table.
ROWS, TABLE_ROWS = 20_000, 200_000
_TABLE_CELLS = 2_000_000
# Each client's rows: no more than the first, and with many clients the second on average.
MOST_PER_CLIENT, FEWEST_PER_CLIENT = 10_000, 15
MOST_CLIENTS = 5_000
# Each entry of a vector is tested as a column, if it has no more than this.
MOST_ENTRIES = 1_000
# A value that more than one in so many rows has is no id.
_FEWEST_IDS = 100


@dataclass(frozen=True)
class Sample:
    """Some `rows` of a federation, all in `pooled`, and the `client` of each.

    `sizes` are the rows that those `clients` have in all, and `all_sizes` those of every client.
    """

    layout: RowLayout
    rows: Rows
    pooled: SiteRows
    client: Codes
    clients: list[Any]
    sizes: Counts
    all_sizes: Counts
    notes: list[str]

    def sites(self) -> Iterator[SiteRows]:
        """Each client's rows."""
        pooled = self.pooled
        for rows in pieces(group(self.client), np.bincount(self.client)):
            y, subject = (None if each is None else each[rows] for each in (pooled.y, pooled.subject))
            yield SiteRows(pooled.values[rows], y, subject)


def choose_rows(clients: Coded, budget: int, rng: Rng) -> Array:
    """All rows of a small federation. Of a large one, up to the same number from each client."""
    sizes = clients.totals.copy()
    if len(sizes) > MOST_CLIENTS:
        sizes[rng.permutation(len(sizes))[MOST_CLIENTS:]] = 0
    if sizes.sum() > ROWS:
        sizes = np.minimum(sizes, MOST_PER_CLIENT)
    budget, ordered = max(budget, FEWEST_PER_CLIENT * int(np.count_nonzero(sizes))), np.sort(sizes)
    caps = (budget - (np.cumsum(ordered) - ordered)) // np.arange(len(sizes), 0, -1)
    quota = np.minimum(sizes, caps[(ordered > caps).argmax()]) if sizes.sum() > budget else sizes
    if quota.sum() == len(clients.codes):
        return np.arange(len(clients.codes))
    return np.flatnonzero(draw_quota(clients.codes, quota, rng))


def make_sample(data: Data, clients: Coded, subjects: Coded | None, numeric: bool | None, rng: Rng) -> Sample:
    """Gather what the sites need. Unlabelled rows do not count."""
    counted, every = np.arange(data.rows), None
    if data.label is not None:
        every = need_single(read_labels(data.labels()), "diagnose")
        if not numeric and has_unlabelled(every, data.label, data.notes):
            counted = np.flatnonzero(every.codes) if len(every.values) > 1 else counted
            every, clients = every.only(counted) if len(every.values) > 1 else None, clients.only(counted)
    if len(clients.values) < 2:
        raise FedSkewError(f"A diagnosis compares clients, but all rows belong to {listed(clients.values)}.")
    places = choose_rows(clients, _budget(data), rng)

    def labels_of(places: Rows) -> Labels | None:
        return (
            read_labels_of(every, places, numeric, data.label, data.notes) if every and data.label else None
        )

    if subjects is not None:
        y = labels.y if (labels := labels_of(places)) else None
        places = places[
            at_one_client(subjects.codes[counted[places]], clients.codes[places], y, data.notes, rng)
        ]
    rows, chosen = counted[places], clients.only(places)
    fields, values, has_images = _features(data, rows, chosen.codes, rng, needed=every is None)
    labels = labels_of(places)
    return Sample(
        _layout(fields, has_images, labels),
        rows,
        SiteRows(values, labels.y if labels else None, subjects.codes[rows] if subjects else None),
        chosen.codes.astype(np.int64),
        chosen.values.tolist(),
        clients.totals[np.unique(clients.codes[places])],
        clients.totals,
        labels.notes if labels else [],
    )


def _budget(data: Data) -> int:
    if data.rows <= ROWS or not data.schema.features:
        return TABLE_ROWS
    variables, wide = sort_features(data, np.arange(1), "diagnose")
    return ROWS if wide else int(np.clip(_TABLE_CELLS // len(variables), ROWS, TABLE_ROWS))


def _layout(fields: list[Field], has_images: bool, labels: Labels | None) -> RowLayout:
    if labels is None:
        return RowLayout(fields, has_images=has_images)
    if labels.classes is None:
        return RowLayout(fields, "number", has_images=has_images)
    return RowLayout(fields, "classes", labels.classes, labels.lumped, has_images)


def _features(
    data: Data, rows: Rows, client: Codes, rng: Rng, needed: bool
) -> tuple[list[Field], Array, bool]:
    needed = needed or bool(data.schema.features)
    variables, wide = comparable_features(data, rows, "diagnose") if needed else ([], [])
    variables = [_without_ids(variable, client, data.notes) for variable in variables]
    # The random features follow the columns' order, which must not be the file's.
    variables.sort(key=lambda each: each.name.casefold())
    wide.sort(key=lambda each: each.name.casefold())
    fields = [Field(each.name, each.categories, each.ticks is not None) for each in variables]
    values = [np.empty((len(rows), 0), np.float32), *(each.values for each in variables)]
    for column in wide:
        matrix = as_matrix(data, column, rows, rng)
        filled = matrix if is_sparse(matrix) else mean_imputed(matrix)
        if not is_sparse(matrix) and column.kind == "vector" and matrix.shape[1] <= MOST_ENTRIES:
            prefix = "x" if len(data.schema.features) == 1 else column.name
            is_table = has_units(filled[:: -(-len(filled) // 2000)].std(axis=0, dtype=np.float64))
            fields += [Field(f"{prefix}{j}", modelled=is_table) for j in range(matrix.shape[1])]
            values.append(matrix)
            if is_table:
                continue
        components, scores = principal_components(column.name, filled, rng)
        fields += components
        values.append(scores)
    return fields, np.column_stack(values), any(column.kind == "image" for column in wide)


def _without_ids(variable: Variable, client: Codes, notes: Notes) -> Variable:
    """A column of categories that is mostly ids keeps only those that some client has twice.

    The others become one category without a name, as the rare ones do at the sites of a survey.
    """
    if variable.categories is None:
        return variable
    known, count = ~np.isnan(variable.values), len(variable.categories)
    codes = variable.values[known].astype(np.int64)
    pairs, rows = np.unique(client[known].astype(np.int64) * count + codes, return_counts=True)
    repeats = np.isin(np.arange(count), pairs[rows > 1] % count)
    # Where clients are tiny, nothing repeats within them, and common categories are no ids.
    repeats |= np.bincount(codes, minlength=count) > max(len(codes) / _FEWEST_IDS, 1)
    if repeats[codes].mean() >= 0.5:
        return variable
    notes.tell(f"Column {variable.name!r} looks like a row id, so only its values that repeat are compared.")
    values = variable.values.copy()
    values[known] = np.where(repeats, np.cumsum(repeats) - 1, repeats.sum())[codes]
    return replace(variable, values=values, categories=variable.categories[repeats])


def has_units(deviations: Array) -> bool:
    """Whether a vector's entries are on scales of their own, so that principal components would miss most."""
    return bool(deviations.any() and deviations.max() > 5 * np.median(deviations[deviations > 0]))


def mean_imputed(matrix: Array) -> Array:
    """The matrix with each missing value replaced by its column's mean."""
    if matrix.dtype.kind != "f" or (known := matrix == matrix).all():
        return matrix
    means = matrix.sum(axis=0, where=known) / np.maximum(known.sum(axis=0), 1)
    return np.where(known, matrix, means.astype(matrix.dtype))
