"""diagnose() and diagnose_shift(): sort out the arguments, and hand the data to the engine."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fedskew.core.checks import check_whole
from fedskew.core.encode import Coded, encode
from fedskew.core.errors import FedSkewError
from fedskew.data.arguments import open_data, open_pair, unwrapped, with_role
from fedskew.data.chained import chained
from fedskew.data.columns import flat_column
from fedskew.data.data import Data
from fedskew.federation.views import Federation, Partition, binding_of
from fedskew.report.diagnosis import Diagnosis, put_into_words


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
        Images, embeddings, texts, sparse rows, a table of any of these, or what `read` gave. Or a
        `Federation`, alone.
    y
        Class labels or a numeric target, or the name of x's label column. With None, only P(x) is tested.
    client
        Each row's client, or the name of x's client column. A source with a file for each client
        needs none.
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
    if isinstance(x, Federation):
        if y is not None or client is not None:
            raise FedSkewError("A federation brings its own labels and clients. Pass it alone.")
        data, clients = binding_of(x).pooled()
    else:
        data, clients = _with_clients(x, y, client)
    if 1 < len(clients.values) == data.rows:
        raise FedSkewError(
            f"Each of the {data.rows:,} rows has a client of its own. Is that a row id, not a client?"
        )
    return _diagnosis(_without(data, ignore), clients, numeric, seed, progress, shift=False)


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
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in (train, test)):
        raise FedSkewError("Pass two pairs: diagnose_shift((x_train, y_train), (x_test, y_test)).")
    first, second = _without(_open(*train), ignore), _open(*test)
    sides = np.repeat(np.arange(2, dtype=np.uint8), [first.rows, second.rows])
    clients = Coded(np.array(["the training set", "the test set"]), sides)
    return _diagnosis(chained(first, second), clients, numeric, seed, progress, shift=True)


def _open(x: Any, y: Any) -> Data:
    return open_data(x) if y is None and unwrapped(x) else open_pair(x, y)


def _without(data: Data, ignore: Sequence[str]) -> Data:
    return with_role(data, [ignore] if isinstance(ignore, str) else ignore, "ignored")


def _with_clients(x: Any, y: Any, client: Any) -> tuple[Data, Coded]:
    if isinstance(x, Partition):
        raise FedSkewError("A partition holds no features. Pass part.bind(x, y).")
    data = _open(x, y)
    if isinstance(client, str):
        data, client = with_role(data, [client], "id"), data.values(client, "client")
    elif client is None and data.origin.clients is not None:
        client = data.origin.clients()
    elif client is None:
        raise FedSkewError("Say which client each row belongs to: diagnose(x, y, client).")
    if len(ids := flat_column(client, "clients")) != data.rows:
        raise FedSkewError(f"client has {len(ids):,} entries, but x has {data.rows:,} rows.")
    return data, encode(ids, "clients")


def _diagnosis(
    data: Data, clients: Coded, numeric: bool | None, seed: int, progress: bool | None, *, shift: bool
) -> Diagnosis:
    from fedskew.diagnosis.engine import examine

    result = examine(data, clients, numeric, check_whole("seed", seed, 0), progress)
    return put_into_words(result, data.notes, shift=shift)
