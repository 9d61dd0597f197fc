"""The four samplers that go by the name Dirichlet."""

from typing import Any, Literal

import numpy as np

from fedskew.core.checks import check_choice, check_number, check_positive
from fedskew.core.errors import FedSkewError
from fedskew.core.streams import log_gamma
from fedskew.core.types import Array, Rng
from fedskew.core.values import value
from fedskew.schemes.base import Plan, Request, Scheme


def check_alpha(alpha: Any) -> None:
    """Refuse a concentration that no Dirichlet distribution has."""
    if isinstance(alpha, int | float) and alpha == 0:
        raise FedSkewError(
            "alpha must be above 0. For one label a client, which alpha=0 stands for in papers, use "
            "ClassesPerClient(1) (classes-per-client:k=1)."
        )
    check_positive("alpha", alpha)


@value
class Dirichlet(Scheme):
    """Label shares drawn from a Dirichlet distribution. The smaller alpha, the stronger the skew.

    Parameters
    ----------
    alpha : float
        The concentration, above 0.
    variant : str
        "per-class": each class is spread by Dir(alpha) over the clients (Yurochkin et al. 2019, Flower).
        "capped": the same, class by class, but a client that holds its even share of the rows gets no
        more (NIID-Bench, FedLab, PFLlib). "per-client": each client's mix is Dir(alpha) over the
        classes, with equal sizes (Acar et al. 2021). "prior": each client's mix is Dir(alpha * p) for
        the global mix p, with equal sizes (Hsu et al. 2019).
    hellinger : float
        In place of alpha: find the alpha at which this very split has this mean Hellinger distance,
        within 0.01. The partition's recipe records the alpha.

    Examples
    --------
    >>> part = fs.partition(np.arange(5000) % 10, fs.Dirichlet(hellinger=0.5), clients=10)
    >>> round(fs.measure(part).hellinger, 1), part.recipe.scheme.alpha < 1
    (0.5, True)
    """

    alpha: float | None = None
    variant: Literal["per-class", "capped", "per-client", "prior"] = "per-class"
    hellinger: float | None = None

    def _check(self) -> None:
        check_choice("variant", self.variant, ("per-class", "capped", "per-client", "prior"))
        if (self.alpha is None) == (self.hellinger is None):
            raise FedSkewError("Dirichlet needs either alpha, such as alpha=0.5, or hellinger, but not both.")
        if self.alpha is None:
            check_number("hellinger", self.hellinger, 0, 1)
        else:
            check_alpha(self.alpha)

    def _plan(self, request: Request, rng: Rng) -> Plan:
        assert self.alpha is not None, "partition() turns hellinger into alpha first"
        totals = request.strata.totals
        alpha = self.alpha * (totals / totals.sum())[:, None] if self.variant == "prior" else self.alpha
        weights = log_gamma(alpha, (len(totals), request.clients), rng)
        if self.variant == "capped":
            _cap(weights, totals)
        equal = self.variant in ("per-client", "prior")
        return Plan(weights=weights, sizes=request.sizes_or_equal() if equal else None)


def _cap(weights: Array, totals: Array) -> None:
    """Class by class, push the weights of full clients far below all others.

    They stay finite, so that `sizes` and `min_size` can always be met.
    """
    held = np.zeros(weights.shape[1])
    for row, total in zip(weights, totals, strict=True):
        full = held >= totals.sum() / len(held) - 1e-6
        if not full.all():
            row[full] = np.minimum(row[full], row[~full].max() - 40)
        shares = np.exp(np.maximum(row - row.max(), -200))
        held += shares * (total / shares.sum())
