"""The synthetic federation of Li et al. 2020, "Federated Optimization in Heterogeneous Networks"."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fedskew.core.arrays import Array, pieces
from fedskew.core.checks import check_number, check_whole
from fedskew.core.errors import FedSkewError, Note
from fedskew.core.streams import stream
from fedskew.splitting.partition import partition
from fedskew.splitting.schemes.by_column import Natural
from fedskew.splitting.shifts.scope import free_key
from fedskew.splitting.views import Federation, Partition, state_of

_FEATURES, _CLASSES = 60, 10
# A client has 450 rows on average, and a row takes 240 bytes.
_MOST_CLIENTS = 100_000
ALPHA_NOTE = "alpha adds the same number to all of a row's logits, so it changes no row and no label."


@dataclass(frozen=True)
class Drawn:
    """The rows, client by client, and each client's parameters."""

    x: Array
    y: Array
    client: Array
    truth: dict[str, Array]


def draw(alpha: float, beta: float, clients: int = 30, seed: int = 0) -> Drawn:
    """Draw the federation. alpha and beta are variances."""
    alpha, beta = check_number("alpha", alpha, 0, 1e6), check_number("beta", beta, 0, 1e6)
    if check_whole("clients", clients) > _MOST_CLIENTS:
        raise FedSkewError(f"synthetic makes up to {_MOST_CLIENTS:,} clients, whose rows take 11 GB.")
    rng = stream(check_whole("seed", seed, 0), "synthetic")
    sizes = rng.lognormal(4, 2, clients).astype(np.int64) + 50
    u, centre = np.sqrt([[alpha], [beta]]) * rng.standard_normal((2, clients))
    weights, bias = (
        rng.standard_normal((clients, _CLASSES, _FEATURES)),
        rng.standard_normal((clients, _CLASSES)),
    )
    mean = centre[:, None] + rng.standard_normal((clients, _FEATURES))
    x, y = rng.standard_normal((sizes.sum(), _FEATURES), np.float32), np.empty(sizes.sum(), np.int64)
    x *= (np.arange(1, _FEATURES + 1) ** -0.6).astype(np.float32)
    for k, (own, labels) in enumerate(zip(pieces(x, sizes), pieces(y, sizes), strict=True)):
        own += mean[k].astype(np.float32)
        # u is left out of the logits, where it could only add rounding errors.
        labels[:] = np.argmax(own @ weights[k].T + bias[k], axis=1)
    truth = {"weights": weights + u[:, None, None], "bias": bias + u[:, None], "mean": mean}
    return Drawn(x, y, np.repeat(np.arange(clients), sizes), truth)


def named(name: str) -> Drawn | None:
    """The federation that a source's name such as synthetic:alpha=1,beta=1,clients=30 stands for."""
    head, _, rest = name.lower().partition(":")
    if head != "synthetic":
        return None
    pairs = [
        re.fullmatch(r"\s*(alpha|beta|clients|seed)=(\d+)(\.\d+)?\s*", piece) for piece in rest.split(",")
    ]
    given = {pair[1]: float(pair[2] + pair[3]) if pair[3] else int(pair[2]) for pair in pairs if pair}
    if len(given) < len(pairs) or not {"alpha", "beta"} <= set(given):
        raise FedSkewError(f"{name} should look like synthetic:alpha=0.5,beta=0.5,clients=30,seed=0.")
    return draw(**given)  # type: ignore[arg-type]


def synthetic(alpha: float, beta: float, clients: int = 30, seed: int = 0, **options: Any) -> Federation:
    """Generate the Synthetic(alpha, beta) federation of the FedProx paper.

    Every client has its own distribution of 60 features, and its own linear model that gives each row one of
    10 classes. The clients' sizes are very unequal.

    Parameters
    ----------
    alpha : float
        The variance of the mean u of a client's model weights. Since u adds the same number to the scores of
        all classes, it changes no label: the clients' models differ just as much at 0.
    beta : float
        The variance of B, which says how much the clients' features differ. The paper's own code takes it as
        a standard deviation, so give its square to draw as that code does.
    clients : int
        The number of clients.
    seed : int
        The seed of all random choices. The same seed gives the same result.
    **options
        More arguments of `partition`, such as `test` and `shifts`.

    Returns
    -------
    Federation
        The clients with their data. Its `partition.truth["synthetic"]` has each client's `weights`, `bias`
        and `mean`.

    Raises
    ------
    FedSkewError
        If `alpha` or `beta` is negative, or if `clients` is less than 1.

    Notes
    -----
    A client has `x ~ N(v, S)` with the diagonal `S[j, j] = j ** -1.2`, and `y = argmax(W x + b)`. The entries
    of v are drawn from `N(B, 1)` with `B ~ N(0, beta)`, and those of W and b from `N(u, 1)` with
    `u ~ N(0, alpha)`. A client has 50 rows, plus a number drawn from a log-normal(4, 2) distribution.

    References
    ----------
    Li et al. (2020). "Federated Optimization in Heterogeneous Networks". MLSys.

    Examples
    --------
    >>> import fedskew as fs
    >>> fed = fs.synthetic(alpha=1, beta=1, clients=5, test=0.2)
    >>> x, y = fed.train[0]
    >>> len(fed), x.shape[1]
    (5, 60)
    """
    drawn = draw(alpha, beta, clients, seed)
    state = state_of(partition(drawn.y, Natural(drawn.client), x=drawn.x, seed=seed, **options))
    own = state.client_names
    models = {name: each[own] for name, each in drawn.truth.items()}
    truth = {**state.truth, free_key("synthetic", state.truth): models}
    name = f"Synthetic(alpha={alpha:g}, beta={beta:g})"
    origin = Note(f"{name}. {ALPHA_NOTE}", about="data", methods=f"the data is {name} (Li et al., 2020)")
    notes = (origin, *state.notes)
    return Partition(replace(state, truth=truth, notes=notes)).bind(drawn.x, drawn.y)
