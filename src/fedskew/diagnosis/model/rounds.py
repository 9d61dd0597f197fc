"""The one driver of the rounds, for pooled rows and for a survey."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fedskew.core.arrays import Counts
from fedskew.core.streams import stream
from fedskew.diagnosis.model.conclude import conclude
from fedskew.diagnosis.model.evidence import Evidence
from fedskew.diagnosis.model.fitting import fit_model
from fedskew.diagnosis.model.moments import Moments
from fedskew.diagnosis.model.plan import RowPlan
from fedskew.diagnosis.model.planning import make_plan
from fedskew.diagnosis.model.profiles import Profile, Profiles
from fedskew.diagnosis.model.release import Noise, Sums, release
from fedskew.diagnosis.model.rows import RowLayout, SiteRows
from fedskew.diagnosis.model.statistics import declared, terms_of
from fedskew.diagnosis.result import Result


def answer(plan: RowPlan, batches: Iterable[SiteRows], noise: Noise) -> Sums:
    """A site's sums for round 2 or 3. No subject may be in two of the `batches`."""
    return release(declared(plan), (terms_of(plan, rows) for rows in batches), noise)


@dataclass(frozen=True)
class Rounds:
    """All that the coordinator knows: the `plan` of the latest round, and each site's `sums` so far."""

    profiles: Profiles
    seed: int
    plan: RowPlan
    sums: Sequence[Sums]
    done: bool = False

    @classmethod
    def after_profiles(cls, layout: RowLayout, sites: Sequence[Profile], seed: int) -> "Rounds":
        """Close round 1."""
        profiles = Profiles(sites, layout)
        return cls(profiles, seed, make_plan(profiles, stream(seed, "plan")), [{} for _ in sites])

    def after(self, answers: Iterable[Sums]) -> "Rounds":
        """Close round 2 or 3, given each site's answer."""
        sums = [{**before, **new} for before, new in zip(self.sums, answers, strict=True)]
        if self.plan.model is not None:
            return replace(self, sums=sums, done=True)
        model = fit_model(self.plan, Moments.of(self.plan, sums), stream(self.seed, "model"))
        return replace(self, plan=replace(self.plan, model=model), sums=sums)

    def result(self, clients: Sequence[Any], sizes: Counts, all_sizes: Counts, weights: Counts) -> Result:
        """The diagnosis, once the rounds are `done`.

        `sizes` are the rows of these clients before any subsample, and `all_sizes` those of every client.
        Each client counts in a score by its weight.
        """
        evidence = Evidence(self.profiles, self.plan, self.sums)
        return conclude(evidence, clients, sizes, all_sizes, weights, stream(self.seed, "groups"))
