"""From a scheme's plan to each row's client."""

from dataclasses import dataclass, replace

import numpy as np

from fedskew.core.arrays import crosstab, tally
from fedskew.core.deal import deal, draw_quota
from fedskew.core.encode import Coded
from fedskew.core.fit import fit
from fedskew.core.streams import stream
from fedskew.core.types import Array, Rng
from fedskew.schemes.base import Plan, Request, Scheme


@dataclass(frozen=True)
class Assignment:
    """A scheme, run on a request. `lifted` counts the clients that were raised to `min_size`."""

    request: Request
    plan: Plan
    lifted: int
    iid_share: float
    seed: int

    def owner(self) -> Array:
        """Deal the rows."""
        owner = self.plan.owner
        if owner is None:
            assert self.plan.counts is not None
            owner = deal(
                (self.plan.pools or self.request.strata).codes, self.plan.counts, stream(self.seed, "deal")
            )
        if self.iid_share:
            _blend(owner, self.request.clients, self.iid_share, stream(self.seed, "iid-share"))
        return owner

    def counts(self) -> Array:
        """The clients x strata table, without dealing where that can be avoided."""
        if self.plan.counts is not None and self.plan.pools is None and not self.iid_share:
            return self.plan.counts.T
        strata = self.request.strata
        return crosstab(self.owner(), self.request.clients, strata.codes, len(strata.values))


def assign(scheme: Scheme, request: Request, iid_share: float, seed: int) -> Assignment:
    """Ask the scheme for its plan, and make the counts exact."""
    plan, lifted = scheme._plan(request, stream(seed, "scheme")), 0
    if plan.weights is not None:
        fitted = fit(
            plan.weights,
            (plan.pools or request.strata).totals,
            stream(seed, "fit"),
            sizes=request.sizes if plan.sizes is None else plan.sizes,
            min_size=request.min_size,
            hold=plan.hold,
        )
        plan, lifted = replace(plan, weights=None, counts=fitted.counts), fitted.lifted
    return Assignment(request, plan, lifted, iid_share, seed)


def _blend(owner: Array, clients: int, share: float, rng: Rng) -> None:
    """Every client puts that share of its rows in one pool, and draws as many back."""
    pooled = draw_quota(owner, np.rint(share * tally(owner, clients)).astype(np.int64), rng)
    owner[pooled] = rng.permutation(owner[pooled])


def hold_out(owner: Array, clients: int, labels: Coded, share: float, rng: Rng) -> Array:
    """A mask of test rows: that share of every client, stratified by label.

    A client's only row of a label trains. A client of two rows or more has both parts.
    """
    classes = len(labels.values)
    counts = crosstab(owner, clients, labels.codes, classes)
    sizes = counts.sum(axis=1)
    most = np.maximum(counts - 1, 0)
    all_single = ~most.any(axis=1)
    most[all_single] = counts[all_single]
    wanted = np.minimum(np.maximum(np.rint(share * sizes), 1), np.maximum(sizes - 1, 0))
    real = share * counts
    quota = np.minimum(np.floor(real + 1e-9).astype(np.int64), most)
    # An exponential race: the larger a cell's remainder, the likelier it is to be rounded up.
    race = np.where(
        quota < most, rng.standard_exponential(counts.shape) / (np.abs(real - quota) + 1e-9), np.inf
    )
    place = np.argsort(np.argsort(race, axis=1, kind="stable"), axis=1, kind="stable")
    quota += (place < (wanted - quota.sum(axis=1))[:, None]) & (quota < most)
    cells = (owner + 1) * np.int32(classes) + labels.codes.astype(np.int32)
    return draw_quota(cells, np.concatenate([np.zeros(classes, np.int64), quota.ravel()]), rng)
