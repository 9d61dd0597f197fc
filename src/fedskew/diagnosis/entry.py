"""diagnose() and diagnose_shift(): sort out the arguments, and hand a sample to the engine."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fedskew.core.checks import check_whole
from fedskew.core.encode import Coded, encode
from fedskew.core.errors import FedSkewError
from fedskew.core.streams import stream
from fedskew.core.text import listed
from fedskew.core.types import Array
from fedskew.diagnosis.result import Diagnosis
from fedskew.diagnosis.sample import Labels, Sample, choose_rows, make_sample, read_labels_of
from fedskew.inputs.arrays import as_numpy, flat_column
from fedskew.inputs.data import Data, read_data
from fedskew.inputs.features import Columns, Features, Picked, Stacked
from fedskew.inputs.tables import Chained, Table, as_table
from fedskew.partitions.federation import Federation
from fedskew.partitions.partition import Partition


def diagnose(
    x: Any,
    y: Any = None,
    client: Any = None,
    seed: int = 0,
    *,
    ignore: Sequence[str] = (),
    numeric: bool | None = None,
    progress: bool | None = None,
) -> Diagnosis:
    """Find which kinds of non-IID data a federation has.

    Large federations are subsampled, and the result's `notes` say so.

    Parameters
    ----------
    x
        Images, embeddings, or a table with categories and gaps. Or a `Federation`, alone.
    y
        Class labels or a numeric target, or the name of x's label column. With None, only P(x) is tested.
    client
        Each row's client, or the name of x's client column.
    seed : int
        Decides the subsample and the permutations.
    ignore : list of str
        Columns that are no features, such as a row id.
    numeric : bool, optional
        Whether y is a number rather than a class. By default its values decide.
    progress : bool, optional
        Show a progress bar. By default only in a terminal.

    Examples
    --------
    >>> y = np.arange(600) % 3
    >>> x = y[:, None] + np.random.default_rng(0).normal(size=(600, 4))
    >>> fed = fs.partition(y, fs.Dirichlet(0.5, variant="per-client"), clients=5).bind(x, y)
    >>> fs.diagnose(fed).kinds
    frozenset({'label-skew'})
    """
    from fedskew.diagnosis.engine import noted, run

    rng = stream(check_whole("seed", seed, 0), "sample")
    ignore = [ignore] if isinstance(ignore, str) else list(ignore)
    with noted() as notes:
        if isinstance(x, Federation):
            if y is not None or client is not None:
                raise FedSkewError("A federation brings its own labels and clients. Pass it alone.")
            data, clients = _of_federation(x, ignore)
        else:
            data, clients = _of_arrays(x, y, client, ignore)
        if len(clients.values) < 2:
            raise FedSkewError(
                f"A diagnosis compares clients, but all rows belong to {listed(clients.values)}."
            )
        if len(clients.values) == data.rows:
            raise FedSkewError(
                f"Each of the {data.rows:,} rows has a client of its own. Is that a row id, not a client?"
            )
        sample = _sample(data, clients, choose_rows(clients, rng), numeric)
    return run(sample, clients, notes, seed, progress)


def diagnose_shift(
    train: tuple[Any, Any],
    test: tuple[Any, Any],
    seed: int = 0,
    *,
    ignore: Sequence[str] = (),
    numeric: bool | None = None,
    progress: bool | None = None,
) -> Diagnosis:
    """Find the dataset shift between (x_train, y_train) and (x_test, y_test).

    `kinds` holds "covariate", "prior", "concept", "concept-features" or "mixed". With None for the test
    labels, only P(x) is tested. The other arguments are those of `diagnose`.
    """
    from fedskew.diagnosis.engine import noted, run

    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in (train, test)):
        raise FedSkewError("Pass two pairs: diagnose_shift((x_train, y_train), (x_test, y_test)).")
    ignore = [ignore] if isinstance(ignore, str) else list(ignore)
    with noted() as notes:
        first = _read(*train, ignore)
        second = _read(*test, [])
        labels = None
        if first.labels is not None and second.labels is not None:
            labels = _joined_labels(first.labels, second.labels)
        x = _joined_features(first.features("diagnose_shift"), second.features("diagnose_shift"))
        sizes = [first.rows, second.rows]
        clients = Coded(
            np.array(["the training set", "the test set"]), np.repeat(np.arange(2, dtype=np.uint8), sizes)
        )
        rows = choose_rows(clients, stream(check_whole("seed", seed, 0), "sample"))
        sample = _sample(Data(sum(sizes), labels, x, None, first.class_names), clients, rows, numeric)
    return run(sample, clients, notes, seed, progress, shift=True)


def _read(x: Any, y: Any, skip: Sequence[str]) -> Data:
    if skip and as_table(x) is None:
        raise FedSkewError(f"{listed(skip)} names a column, but x is not a table.")
    return read_data(x, y, None, skip) if isinstance(y, str) else read_data(y, None, x, skip)


def _of_arrays(x: Any, y: Any, client: Any, ignore: list[str]) -> tuple[Data, Coded]:
    if isinstance(x, Partition):
        raise FedSkewError("A partition holds no features. Pass part.bind(x, y).")
    if client is None:
        raise FedSkewError("Say which client each row belongs to: diagnose(x, y, client).")
    named = isinstance(client, str)
    data = _read(x, y, [*ignore, client] if named else ignore)
    ids = data.column(client, "client") if named else flat_column(client, "clients")
    if len(ids) != data.rows:
        raise FedSkewError(f"client has {len(ids):,} entries, but x has {data.rows:,} rows.")
    return data, encode(ids, "clients")


def _of_federation(fed: Federation, ignore: list[str]) -> tuple[Data, Coded]:
    part, x = fed.partition, fed._data.x
    rows = np.flatnonzero(part.owner >= 0)
    if not len(rows):
        raise FedSkewError("This federation has no rows.")
    names = None
    if isinstance(x, Columns):
        apart = set(map(x.table.find, ignore))
        names = [name for name in x.names if name not in apart]
    elif ignore:
        raise FedSkewError(f"{listed(ignore)} names a column, but x is not a table.")
    clients = Coded(part.names, part.owner[rows]).only(np.arange(len(rows)))
    features = Picked(len(rows), lambda some: fed._read_x(rows[some]), names)
    return Data(len(rows), fed._read_y(rows), features, None, fed._data.class_names), clients


def _joined_labels(first: Any, second: Any) -> Array:
    a, b = as_numpy(first), as_numpy(second)
    if a.shape[1:] != b.shape[1:] or (a.dtype.kind in "biuf") != (b.dtype.kind in "biuf"):
        raise FedSkewError(
            f"The two sets write labels differently: {listed(a[:1])} and {listed(b[:1])}. Make them alike."
        )
    return np.concatenate([a, b])


def _joined_features(first: Features, second: Features) -> Features:
    if isinstance(first, Columns) != isinstance(second, Columns):
        raise FedSkewError("One set is a table and the other is not. Pass both in the same form.")
    if isinstance(first, Columns) and isinstance(second, Columns):
        return Columns(Chained([first.table, second.table], first.names), first.names)
    shapes = [part.take(np.zeros(1, np.int64)).shape[1:] for part in (first, second)]
    if shapes[0] != shapes[1]:
        raise FedSkewError(
            f"A training row has the shape {shapes[0]}, but a test row {shapes[1]}. Make them alike."
        )
    return Stacked(first, second)


def _sample(data: Data, clients: Coded, rows: Array, numeric: bool | None) -> Sample:
    from fedskew.diagnosis.columns import warn_of_row_ids

    labels: Labels | None = None
    if data.labels is not None:
        known = dict(enumerate(data.class_names or ()))
        labels = read_labels_of(data.labels, rows, numeric, lambda value: known.get(value, value))
    x, chosen = data.features("diagnose"), clients.only(rows)
    if isinstance(x, Picked) and x.columns is not None:
        table = as_table(x.take(rows))
        assert isinstance(table, Table)
        x, rows = Columns(table, x.columns), np.arange(len(rows))
    sample = make_sample(x, rows, chosen, labels)
    if isinstance(x, Columns):
        if not x.names:
            raise FedSkewError("No feature column is left. Ignore fewer columns.")
        warn_of_row_ids(sample.columns or [])
    return sample
