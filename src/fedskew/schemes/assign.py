"""From a scheme's plan to each row's client."""

from dataclasses import dataclass

import numpy as np

from fedskew.core.arrays import group, tally
from fedskew.core.deal import deal, deal_listed, draw_quota
from fedskew.core.fit import fit
from fedskew.core.occupied import Occupied
from fedskew.core.streams import stream
from fedskew.core.types import Counts, Owner
from fedskew.schemes.base import CountPlan, ListPlan, OwnerPlan, Request, Scheme, WeightPlan


@dataclass(frozen=True)
class Assignment:
    """A scheme, run on a request."""

    request: Request
    plan: CountPlan | ListPlan | OwnerPlan
    iid_share: float
    seed: int

    def owner(self) -> Owner:
        """Deal the rows."""
        if isinstance(self.plan, OwnerPlan):
            owner = self.plan.owner
        elif isinstance(self.plan, ListPlan):
            strata = self.request.strata
            owner = deal_listed(strata.codes, strata.totals, self.plan.owners, stream(self.seed, "deal"))
        else:
            strata = self.plan.pools or self.request.strata
            owner = deal(strata.codes, self.plan.counts, stream(self.seed, "deal"))
        if self.iid_share:
            # Every client puts that share of its rows in one pool, and draws as many back.
            rng = stream(self.seed, "iid-share")
            pooled = draw_quota(owner, pooled_rows(tally(owner, self.request.clients), self.iid_share), rng)
            drawn = rng.permutation(owner[pooled])
            if (groups := self.request.groups) is not None:
                # Each group of Nested has a pool of its own.
                each = self.request.clients // len(groups.values)
                drawn[group(groups.codes[pooled])] = drawn[group(drawn // each)]
            owner[pooled] = drawn
        return owner

    def counts(self) -> Occupied:
        """The clients x strata table, without dealing where that can be avoided."""
        if isinstance(self.plan, CountPlan) and self.plan.pools is None and not self.iid_share:
            return Occupied.of_table(self.plan.counts.T)
        strata = self.request.strata
        return Occupied.count(self.owner(), self.request.clients, strata.codes, len(strata.values))


def assign(scheme: Scheme, request: Request, iid_share: float, seed: int) -> Assignment:
    """Ask the scheme for its plan, and make the counts exact."""
    plan = scheme._plan(request, stream(seed, "scheme"))
    if not isinstance(plan, WeightPlan):
        return Assignment(request, plan, iid_share, seed)
    fitted = fit(
        plan.weights,
        (plan.pools or request.strata).totals,
        stream(seed, "fit"),
        sizes=request.sizes if plan.sizes is None else plan.sizes,
        min_size=request.min_size,
        one_each=plan.one_each,
    )
    exact = CountPlan(fitted.counts, plan.pools, truth=plan.truth, names=plan.names, lifted=fitted.lifted)
    return Assignment(request, exact, iid_share, seed)


def pooled_rows(sizes: Counts, iid_share: float) -> Counts:
    """How many of each client's rows are dealt IID."""
    return np.asarray(np.rint(iid_share * sizes), np.int64)
