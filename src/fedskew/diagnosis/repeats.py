"""Warnings about pooled input: row ids among the features, copies, and rows that depend on each other.

Each check takes what chance allows from the same rows, so that neither skew nor coarse columns trip it.
"""

from collections.abc import Iterator

import numpy as np

from fedskew.core.arrays import Array, Codes, Mask, Rng, group
from fedskew.core.errors import Notes
from fedskew.core.text import option
from fedskew.data.cells import to_arrow
from fedskew.data.columns import encode_with_missing
from fedskew.data.data import Data
from fedskew.diagnosis.sample import ROWS, Sample

# How often independent rows may raise a warning.
_LEVEL = 1e-5
# Fewer values than this show no pattern.
_FEWEST = 15
# Dependence is worth a warning if it holds this share of a column's variance, or of the rows.
_MUCH = 1 / 4
# A row's nearest neighbour is compared with these later ones, which should lie beyond a subject's rows.
_NEAR, _FAR = 10, 30
# A twin is so close that chance gives one to this share of the rows, and so many rows are searched for one.
_TWIN, _QUERIES = 0.05, 300


def _named_like_an_id(name: str) -> bool:
    return name.strip().lower().replace(" ", "_").rpartition("_")[2] in ("id", "index", "key")


def looks_like_row_ids(name: str, values: Array) -> bool:
    """Whether codes or whole numbers never repeat, and count up or fill most of their range."""
    if len(values) < _FEWEST or (values % 1 != 0).any() or len(np.unique(values)) < len(values):
        return False
    return bool(_named_like_an_id(name) or (np.diff(values) > 0).all() or np.ptp(values) < 2 * len(values))


def _columns(sample: Sample) -> Iterator[tuple[str, Array, bool]]:
    """The name of each modelled field's column, its values, and whether those are categories."""
    for field, values in zip(sample.layout.fields, sample.pooled.values.T, strict=True):
        if field.modelled:
            yield field.block or field.name, values, field.categories is not None


def warn_of_row_ids(sample: Sample, notes: Notes) -> None:
    """Warn of features that look like row ids."""
    for name, values, _ in _columns(sample):
        if looks_like_row_ids(name, values):
            notes.warn(
                f"Column {name!r} looks like a row id or a time stamp: no value repeats. It can give "
                f"away where a row is from without being a feature. Leave it out with {option('ignore')}."
            )


def warn_of_copies(sample: Sample, notes: Notes) -> None:
    """Warn if two clients have more rows in common than chance allows.

    However two clients differ, two of their rows coincide no more often between them than within them, since
    2pq <= p² + q². So the pairs within them show what chance allows.
    """
    from scipy.special import bdtrc

    columns = list(_without_rounding_errors(sample))
    if not columns:
        return
    if sample.pooled.y is not None:
        columns.append(sample.pooled.y)
    clients = len(sample.clients)
    held, counts = np.unique(
        _row_codes(np.column_stack(columns)) * clients + sample.client, return_counts=True
    )
    row, client = np.divmod(held, clients)
    within = np.bincount(client[counts == 2], minlength=clients)
    shared = (row[1:] == row[:-1]) & (counts[1:] == 1) & (counts[:-1] == 1)
    pairs, between = np.unique((client[:-1] * clients + client[1:])[shared], return_counts=True)
    first, second = np.divmod(pairs, clients)
    chance = bdtrc(between - 1, between + within[first] + within[second], 1 / 2)
    copied = np.flatnonzero(chance * clients * (clients - 1) / 2 < _LEVEL)
    if len(copied):
        most = copied[between[copied].argmax()]
        others = " Other clients share rows too." if len(copied) > 1 else ""
        notes.warn(
            f"{between[most]:,} rows or more have copies at both {sample.clients[first[most]]!r} and "
            f"{sample.clients[second[most]]!r}.{others} Copies hide differences, and flatter a shared "
            "model's score. Keep each row in one place."
        )


def _without_rounding_errors(sample: Sample) -> Iterator[Array]:
    """The modelled fields. Equal rows have components whose last digits depend on the machine."""
    steps: dict[str, float] = {}
    for field, values in zip(sample.layout.fields, sample.pooled.values.T, strict=True):
        if field.modelled and field.block is not None:
            # A block's first component is its widest.
            yield np.round(values / steps.setdefault(field.block, np.nanstd(values) / 256 or 1))
        elif field.modelled:
            yield values


def _row_codes(rows: Array) -> Array:
    """A code that equal rows share."""
    import pyarrow as pa

    # A missing value and a zero each have several bit patterns.
    rows = np.ascontiguousarray(np.where(np.isnan(rows), np.nan, rows + 0))
    cells = pa.Array.from_buffers(pa.binary(rows[0].nbytes), len(rows), [None, pa.py_buffer(rows)])
    return np.asarray(cells.dictionary_encode().indices, np.int64)


def warn_of_dependence(sample: Sample, data: Data, rng: Rng, *, differs: bool) -> None:
    """Warn of rows that depend on each other. Subjects are sought only if a test `differs`."""
    advice = (
        "Rows that depend on each other look like skew, unless you name their patient, device or stretch of "
        f"time with {option('subject')}."
    )
    if differs and (name := _column_of_subjects(sample, data)) is not None:
        data.notes.warn(f"The values of column {name!r} repeat, each in one place only. {advice}")
    elif differs and _have_twins(sample, rng):
        data.notes.warn(f"Many rows nearly repeat, each in one place. {advice}")
    elif (column := _column_of_a_series(sample)) is not None:
        data.notes.warn(f"Rows that follow each other are alike in {column}, as in a series. {advice}")


def _column_of_subjects(sample: Sample, data: Data) -> str | None:
    """A column whose values repeat as subjects' ids do, be it a feature or set aside."""
    aside = [
        c.name for c in data.schema.columns if c.role in ("id", "ignored") and c.name in data.table.names
    ]
    for name, cells in data.table.take(sample.rows, aside).items():
        if getattr(cells, "ndim", 1) == 1 and not (arrow := to_arrow(cells)).type.num_fields:
            codes = np.where(np.asarray(arrow.is_valid()), encode_with_missing(arrow).codes, np.nan)
            if _nested(codes, sample.client, is_id=True):
                return name
    for name, values, _ in _columns(sample):
        if _nested(values, sample.client, is_id=_named_like_an_id(name)):
            return name
    return None


def _nested(values: Array, client: Codes, *, is_id: bool) -> bool:
    """Whether many values repeat, several for each client, and each stays within its client."""
    known = values == values
    _, first, code, totals = np.unique(
        values[known], return_index=True, return_inverse=True, return_counts=True
    )
    home = client[known][first]
    strays = np.unique(code[client[known] != home[code]])
    repeated = np.count_nonzero(totals > 1)
    if repeated < max(_FEWEST, 2 * (client.max() + 1)) or len(first) > (1 - _MUCH) * len(code):
        return False
    # Clients that each hold a stretch of a measurement are no subjects.
    interleaved = is_id or np.mean(np.diff(home) != 0) > _MUCH
    return bool(interleaved and len(strays) < repeated / _FEWEST)


def _have_twins(sample: Sample, rng: Rng) -> bool:
    """Whether many rows have a twin at their client, nearer than chance would put one."""
    from sklearn.neighbors import NearestNeighbors

    count = len(sample.rows)
    # Ranks with their ties broken at random have no ties by chance. Only fine columns keep twins together.
    order, ranks = rng.permutation(count), []
    for _, values, is_category in _columns(sample):
        if not is_category and np.unique(values, return_counts=True)[1].max() <= count / _NEAR:
            ranks.append(np.empty(count))
            ranks[-1][np.argsort(values[order])] = np.arange(count) + rng.random(count)
    if len(ranks) < 2 or count < 2 * _FAR:
        return False
    points, client = np.column_stack(ranks), sample.client[order]
    search = NearestNeighbors(n_neighbors=_FAR + 1, algorithm="brute").fit(points)
    distances, neighbours = search.kneighbors(points[:_QUERIES])
    twin, near, far = distances[:, [1, _NEAR, _FAR]].T
    # The rows within a distance grow as that distance to the power of the data's own dimension.
    dimension = np.log(_FAR / _NEAR) / np.median(np.log(far / near))
    is_close = _FAR * (twin / far) ** dimension < _TWIN
    is_own = client[neighbours] == client[:_QUERIES, None]
    # Where all rows around are of one client, as skew has it, a twin's client says nothing.
    has_twin = (is_close & is_own[:, 1])[~is_own[:, _NEAR]]
    return bool(len(has_twin) >= _FEWEST and has_twin.mean() > _TWIN + _MUCH)


def _column_of_a_series(sample: Sample) -> str | None:
    """A column, in words, in which a client's rows are nearer to the next row than to one a little later.

    In a sorted table both are equally near, but for the ends of its stretches and a slow drift.
    """
    from scipy.special import ndtr
    from scipy.stats import rankdata

    order = group(sample.client)
    sizes = np.bincount(sample.client)
    place = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    order = order[place < max(ROWS // len(sizes), _FAR)]
    columns = [(repr(name), values[order], is_category) for name, values, is_category in _columns(sample)]
    if (y := sample.pooled.y) is not None:
        is_class = sample.layout.label == "classes"
        columns += [("the label", each[order], is_class) for each in y.reshape(len(y), -1).T]
    stretch, unsorted = _stretches(sample.client[order], columns)
    rows = np.flatnonzero(stretch[:-_NEAR] == stretch[_NEAR:])
    if len(rows) < _FEWEST:
        return None
    # A column that follows the sorted one drifts by its whole variance in the course of a stretch.
    drift = np.mean(_NEAR / np.bincount(stretch)[stretch[rows]])
    for name, values in unsorted:
        ranks = rankdata(values)
        near, far = (np.square(ranks[rows + lag] - ranks[rows]) / 2 for lag in (1, _NEAR))
        excess = far - near
        steps = ranks[rows + 1] - ranks[rows]
        if excess.mean() > max(_MUCH * far.mean(), drift * ranks.var()) and not _go_one_way(steps):
            error = np.linalg.norm(excess) / len(rows)
            if ndtr(-excess.mean() / error) * len(unsorted) < _LEVEL:
                return name
    return None


def _go_one_way(steps: Array) -> bool:
    """A series rises about as often as it falls. A column that is sorted in stretches does not."""
    from scipy.special import bdtr

    rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    return bool(bdtr(min(rises, falls), rises + falls, 1 / 2) < _LEVEL)


def _stretches(
    client: Codes, columns: list[tuple[str, Array, bool]]
) -> tuple[Array, list[tuple[str, Array]]]:
    """Number the stretches of rows that share their client and the groups that the table is sorted by.

    Also give the columns that it is not sorted by, with missing values as the largest.
    """
    starts: Mask = np.diff(client) != 0
    left = [(name, np.nan_to_num(values, nan=np.inf), is_category) for name, values, is_category in columns]
    while True:
        stretch, unsorted = np.append(0, np.cumsum(starts)), []
        for column in left:
            _, values, is_category = column
            changes = (values[1:] != values[:-1]) & ~starts
            if not _is_grouped(values, stretch, changes):
                unsorted.append(column)
            elif is_category or changes.mean() < 1 / _NEAR or len(np.unique(values)) <= _NEAR:
                starts = starts | changes
                stretch = np.append(0, np.cumsum(starts))
        if len(unsorted) == len(left):
            return stretch, [(name, values) for name, values, _ in unsorted]
        left = unsorted


def _is_grouped(values: Array, stretch: Array, changes: Mask) -> bool:
    """Whether values only rise or only fall within the stretches, or come in blocks that never recur."""
    rises = (values[1:] > values[:-1])[changes]
    if rises.all() or not rises.any():
        return True
    if len(rises) > len(values) / 2:
        return False
    heads = np.append(True, changes | (stretch[1:] != stretch[:-1]))
    blocks = _row_codes(np.column_stack([stretch[heads], values[heads]]))
    return bool(blocks.max() + 1 == len(blocks))
