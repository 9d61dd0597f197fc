"""The synthetic federation of Li et al. 2020, "Federated Optimization in Heterogeneous Networks"."""

import re
from dataclasses import dataclass

import numpy as np

from fedskew.core.arrays import pieces
from fedskew.core.checks import check_number, check_whole
from fedskew.core.errors import FedSkewError
from fedskew.core.streams import stream
from fedskew.core.types import Array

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
