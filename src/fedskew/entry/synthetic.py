"""synthetic()."""

from dataclasses import replace
from typing import Any

from fedskew.entry.partition import partition
from fedskew.federation.views import Federation, Partition, state_of
from fedskew.schemes.natural import Natural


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
    from fedskew.formats.synthetic import ALPHA_NOTE, draw

    drawn = draw(alpha, beta, clients, seed)
    state = state_of(partition(drawn.y, Natural(drawn.client), x=drawn.x, seed=seed, **options))
    own = state.client_names
    truth = {**state.truth, "synthetic": {name: each[own] for name, each in drawn.truth.items()}}
    notes = (f"Synthetic(alpha={alpha:g}, beta={beta:g}). {ALPHA_NOTE}", *state.notes)
    return Partition(replace(state, truth=truth, notes=notes)).bind(drawn.x, drawn.y)
