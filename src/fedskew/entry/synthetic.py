"""synthetic()."""

from dataclasses import replace
from typing import Any

from fedskew.entry.partition import partition
from fedskew.federation.views import Federation, Partition, state_of
from fedskew.schemes.natural import Natural


def synthetic(alpha: float, beta: float, clients: int = 30, seed: int = 0, **options: Any) -> Federation:
    """The federation Synthetic(alpha, beta) of Li et al. 2020 (FedProx), with 60 features and 10 classes.

    Client k has x ~ N(v, S) with S[j, j] = j ** -1.2, and y = argmax(W x + b). The entries of v are N(B, 1)
    with B ~ N(0, beta), and those of W and b are N(u, 1) with u ~ N(0, alpha). A client has 50 rows and a
    log-normal(4, 2) number more.

    Parameters
    ----------
    alpha : float
        The variance of u. It adds the same number to all of a row's logits, and so changes no label: the
        clients' models differ just as much at 0.
    beta : float
        The variance of B, which is how much the clients' features differ. The paper's own code takes it
        as a standard deviation, so give its square to draw as that does.
    clients : int
        The number of clients.
    seed : int
        Decides every draw.
    **options
        More arguments of `partition`, such as `test` and `shifts`.

    Returns
    -------
    Federation
        `partition.truth["synthetic"]` has each client's `weights`, `bias` and `mean`.

    Examples
    --------
    >>> fed = fs.synthetic(1, 1, clients=5, test=0.2)
    >>> len(fed), fed.train[0][0].shape[1]
    (5, 60)
    """
    from fedskew.formats.synthetic import ALPHA_NOTE, draw

    drawn = draw(alpha, beta, clients, seed)
    state = state_of(partition(drawn.y, Natural(drawn.client), x=drawn.x, seed=seed, **options))
    own = state.client_names
    truth = {**state.truth, "synthetic": {name: each[own] for name, each in drawn.truth.items()}}
    notes = (f"Synthetic(alpha={alpha:g}, beta={beta:g}). {ALPHA_NOTE}", *state.notes)
    return Partition(replace(state, truth=truth, notes=notes)).bind(drawn.x, drawn.y)
