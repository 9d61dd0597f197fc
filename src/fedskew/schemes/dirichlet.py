"""The four samplers that go by the name Dirichlet."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from fedskew.core.checks import check_choice, check_flag, check_number, check_positive
from fedskew.core.errors import FedSkewError
from fedskew.core.notes import Notes
from fedskew.core.streams import log_gamma
from fedskew.core.types import Array, Counts, Rng
from fedskew.core.values import value
from fedskew.core.wording import either
from fedskew.schemes.aim import find_alpha
from fedskew.schemes.base import Plan, Request, Scheme, WeightPlan
from fedskew.schemes.urn import draw_for_classes, draw_for_clients

# Above this alpha, whoever asks for a Dirichlet split expects it to be close to IID.
_MEANT_AS_SKEW = 10


def check_alpha(alpha: Any) -> None:
    """Refuse a concentration that no Dirichlet distribution has."""
    if isinstance(alpha, int | float) and alpha == 0:
        raise FedSkewError(
            "alpha must be above 0. For one label a client, which alpha=0 stands for in papers, use "
            + either("ClassesPerClient(1).", "classes-per-client:k=1.")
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
    sampled : bool
        Draw each row's label or client from the shares, as Hsu and Acar do. By default the counts are the
        rounded shares, as in Flower. The two differ where a client has few rows for each class. Only this
        works past 100 million clients x classes.

    Examples
    --------
    >>> part = fs.partition(np.arange(5000) % 10, fs.Dirichlet(hellinger=0.5), clients=10)
    >>> round(fs.measure(part).hellinger, 1), part.recipe.scheme.alpha < 1
    (0.5, True)
    """

    alpha: float | None = None
    variant: Literal["per-class", "capped", "per-client", "prior"] = "per-class"
    hellinger: float | None = None
    sampled: bool = False

    def _check(self) -> None:
        check_choice("variant", self.variant, ("per-class", "capped", "per-client", "prior"))
        check_flag("sampled", self.sampled)
        if (self.alpha is None) == (self.hellinger is None):
            raise FedSkewError("Dirichlet needs either alpha, such as alpha=0.5, or hellinger, but not both.")
        if self.alpha is None:
            check_number("hellinger", self.hellinger, 0, 1)
        else:
            check_alpha(self.alpha)

    def _prepared(self, request: Request, score: Callable[[Scheme], float], notes: Notes) -> Scheme:
        if self.sampled and not request.fits_table:
            notes.keep(
                "Drew from a Pólya urn, since a table of clients and classes would be too large. With "
                "uneven classes, per-client then acts as prior at alpha x classes, and meeting sizes or a "
                "minimum softens the skew a little."
            )
        if self.hellinger is None:
            self._say_if_milder_than_chance(request, notes)
            return self
        alpha = find_alpha(lambda alpha: score(replace(self, alpha=alpha, hellinger=None)), self.hellinger)
        notes.keep(f"Aimed at hellinger={self.hellinger:g}, and found alpha={alpha:g}.")
        return replace(self, alpha=alpha, hellinger=None)

    def _say_if_milder_than_chance(self, request: Request, notes: Notes) -> None:
        """A cell of m rows on average varies by m * m / alpha between clients, and by m if they are IID."""
        assert self.alpha is not None
        classes = len(request.strata.values)
        alpha = self.alpha / classes if self.variant == "prior" else self.alpha
        cell = len(request.strata.codes) / request.clients / classes
        if not self.sampled and min(classes, request.clients) > 1 and cell <= alpha <= _MEANT_AS_SKEW:
            # The papers behind these two variants draw rows. Those behind the others round, as this does.
            (notes.warn if self._equal_sizes else notes.keep)(
                f"With {cell:.2g} rows for each client and class, rounding the shares at "
                f"alpha={self.alpha:g} leaves the clients no more skewed than IID ones. To draw each row "
                f"from the shares, give Dirichlet {either('sampled=True', 'sampled=true')}."
            )

    @property
    def _equal_sizes(self) -> bool:
        return self.variant in ("per-client", "prior")

    def _plan(self, request: Request, rng: Rng) -> Plan:
        assert self.alpha is not None, "_prepared turns hellinger into alpha"
        totals = request.strata.totals
        if self.sampled and not request.fits_table:
            if self._equal_sizes:
                classes = 1 if self.variant == "prior" else np.count_nonzero(totals)
                return draw_for_clients(request, self.alpha * classes, rng)
            return draw_for_classes(request, self.alpha, self.variant == "capped", rng)
        request.check_table("Dirichlet with rounded shares")
        alpha = self.alpha * (totals / totals.sum())[:, None] if self.variant == "prior" else self.alpha
        weights = log_gamma(alpha, (len(totals), request.clients), rng)
        if self.variant == "capped":
            _cap(weights, totals)
        sizes = request.sizes_or_equal() if self._equal_sizes else None
        if self.sampled:
            weights = _sampled(weights, totals, rng) if sizes is None else _sampled(weights.T, sizes, rng).T
        return WeightPlan(np.ascontiguousarray(weights), sizes=sizes)


def _sampled(weights: Array, draws: Counts, rng: Rng) -> Array:
    """The logarithms of a multinomial draw from each line's shares.

    A trace of the shares stays, so that the fit can still meet the sizes and the class totals.
    """
    logs = weights - weights.max(axis=1, keepdims=True)
    shares = np.exp(np.maximum(logs, -200))
    counts = rng.multinomial(draws, shares / shares.sum(axis=1, keepdims=True))
    return np.where(counts > 0, np.log(np.maximum(counts, 1)), logs - 14)


def _cap(weights: Array, totals: Array) -> None:
    """Class by class, push the weights of full clients far below all others.

    They stay finite, so that `sizes` and `min_size` can always be met.
    """
    filled = np.zeros(weights.shape[1])
    for row, total in zip(weights, totals, strict=True):
        full = filled >= totals.sum() / len(filled) - 1e-6
        if not full.all():
            row[full] = np.minimum(row[full], row[~full].max() - 40)
        shares = np.exp(np.maximum(row - row.max(), -200))
        filled += shares * (total / shares.sum())
