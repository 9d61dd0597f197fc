"""Warnings about pooled input: row ids among the features, and rows that are not independent."""

import numpy as np

from fedskew.core.arrays import Array, Codes
from fedskew.core.errors import Notes
from fedskew.core.text import option
from fedskew.data.cells import to_arrow
from fedskew.data.columns import encode_with_missing
from fedskew.data.data import Data
from fedskew.diagnosis.sample import Sample

_QUERIES = 300
# The neighbours by whose distances the data's dimension is judged.
_NEAR, _FAR = 10, 30


def _named_like_an_id(name: str) -> bool:
    return name.strip().lower().replace(" ", "_").rpartition("_")[2] in ("id", "index", "key")


def looks_like_row_ids(name: str, values: Array) -> bool:
    """Whether codes or whole numbers never repeat, and count up or fill their range."""
    if len(values) < 15 or (values % 1 != 0).any() or len(np.unique(values)) < len(values):
        return False
    return bool(_named_like_an_id(name) or (np.diff(values) > 0).all() or np.ptp(values) < 2 * len(values))


def warn_of_row_ids(sample: Sample, notes: Notes) -> None:
    """Warn of features that look like row ids."""
    for field, values in zip(sample.layout.fields, sample.pooled.values.T, strict=True):
        if field.modelled and looks_like_row_ids(field.name, values):
            notes.warn(
                f"Column {field.name!r} looks like a row id or a time stamp: no value repeats. It can give "
                f"the client away without being a feature. Leave it out with {option('ignore')}."
            )


def warn_of_dependence(sample: Sample, data: Data) -> None:
    """Warn where a column repeats as a subject's id does, or where rows nearly repeat within a client."""
    advice = f"Rows of one patient or device look like skew, unless you name them with {option('subject')}."
    fields = zip(sample.layout.fields, sample.pooled.values.T, strict=True)
    aside = [c for c in data.schema.columns if c.role in ("id", "ignored") and c.name in data.table.names]
    columns = {}
    for name, cells in data.table.take(sample.rows, [column.name for column in aside]).items():
        if getattr(cells, "ndim", 1) == 1 and not (arrow := to_arrow(cells)).type.num_fields:
            columns[name] = (
                np.where(np.asarray(arrow.is_valid()), encode_with_missing(arrow).codes, np.nan),
                True,
            )
    columns |= {
        field.name: (values, _named_like_an_id(field.name)) for field, values in fields if field.modelled
    }
    for name, (values, is_id) in columns.items():
        if _nested(values, sample.client, is_id):
            data.notes.warn(f"The values of column {name!r} repeat, each within one client. {advice}")
            return
    if _nearly_repeated(sample):
        data.notes.warn(f"Many rows nearly repeat within a client. {advice}")


def _nested(values: Array, client: Codes, is_id: bool) -> bool:
    """Whether many values repeat, and stay within a client as they do."""
    known = values == values
    order = np.lexsort((client[known], values[known]))
    values, client, count = values[known][order], client[known][order], client.max() + 1
    _, first, totals = np.unique(values, return_index=True, return_counts=True)
    spanning = client[first] != client[first + totals - 1]
    if np.count_nonzero(totals > 1) < max(10, 2 * count) or len(first) > 0.8 * len(values):
        return False
    # Clients that each hold a stretch of a measurement are no subjects.
    interleaved = is_id or np.mean(np.diff(client[first]) != 0) > 0.3
    return bool(interleaved and spanning[totals > 1].mean() < 0.05)


def _nearly_repeated(sample: Sample) -> bool:
    """Whether most rows have a twin at their client, nearer than chance would put one."""
    from scipy.stats import rankdata
    from sklearn.metrics.pairwise import euclidean_distances

    pooled, layout = sample.pooled, sample.layout
    numbers = pooled.values[:, layout.is_number & np.array([field.modelled for field in layout.fields], bool)]
    # Missing values, and columns with few values, make unrelated rows equal.
    varied = (np.diff(np.sort(numbers, axis=0), axis=0) > 0).sum(axis=0) >= _FAR
    numbers = numbers[:, varied & (np.isnan(numbers).mean(axis=0) < 0.2)]
    points = numbers
    if points.shape[1] < 3 or len(pooled) < 2 * _FAR:
        return False
    points = (rankdata(np.nan_to_num(numbers, nan=np.inf), axis=0) if points is numbers else points).astype(
        np.float32
    )
    rows = np.unique(np.linspace(0, len(pooled) - 1, _QUERIES).astype(np.int64))
    distances = euclidean_distances(points[rows], points) + 1e-9
    distances[np.arange(len(rows)), rows] = np.inf
    own = sample.client[rows, None] == sample.client
    twin, stranger = (distances.min(axis=1, where=some, initial=np.inf) for some in (own, ~own))
    near, far = np.partition(distances, [_NEAR - 1, _FAR - 1], axis=1)[:, [_NEAR - 1, _FAR - 1]].T
    # The rows within a distance grow as that distance to the power of the data's own dimension.
    dimension = np.log(_FAR / _NEAR) / max(float(np.median(np.log(far / near))), 0.05)
    chance = _FAR * np.minimum(twin / far, 1) ** dimension
    return bool(np.mean((chance < 0.1) & (twin < 0.7 * stranger)) > 0.4)
