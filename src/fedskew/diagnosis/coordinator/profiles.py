"""The sites' first summaries, put together."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedskew.core.arrays import Array, Counts, Mask
from fedskew.diagnosis.site import Profile, Runs, Sketch

# Values so many times larger or smaller suggest another unit: if they lie apart from the rest, and always.
_UNIT_IF_APART, _UNIT = 1.8, 5


@dataclass(frozen=True)
class Numbers:
    """Columns of numbers as the sites described them. Most arrays are sites x columns."""

    runs: Sequence[Runs]

    @cached_property
    def known(self) -> Counts:
        """The rows whose value is not missing."""
        return np.array([runs.counts.sum(axis=0) for runs in self.runs])

    def site_means(self, values: Iterable[Array]) -> Array:
        """The sites' means, given a value for each of their runs."""
        sums = [(each * runs.counts).sum(axis=0) for each, runs in zip(values, self.runs, strict=True)]
        return np.asarray(np.array(sums) / np.maximum(self.known, 1))

    def pooled(self, by_site: Array) -> Array:
        """The mean over all rows, given the sites' means."""
        return np.asarray((by_site * self.known).sum(axis=0) / np.maximum(self.known.sum(axis=0), 1))

    @cached_property
    def means(self) -> Array:
        """The sites' means."""
        return self.site_means(runs.means for runs in self.runs)

    @cached_property
    def variances(self) -> Array:
        """The sites' variances."""
        return np.array([runs.variance for runs in self.runs])

    @cached_property
    def deviation(self) -> Array:
        """Each column's standard deviation over all rows."""
        return np.sqrt(self.pooled(self.variances + np.square(self.means - self.pooled(self.means))))

    @cached_property
    def ends(self) -> Array:
        """Sites x 2 x columns: the lowest and the highest value, where several rows have it."""
        return np.array([runs.ends for runs in self.runs])

    @cached_property
    def distinct(self) -> Counts:
        """For each column, the most distinct values that a site has."""
        return np.asarray(np.max([runs.distinct for runs in self.runs], axis=0))

    @cached_property
    def _stacked(self) -> tuple[Array, Array, Array]:
        site = np.repeat(np.arange(len(self.runs)), [len(runs.means) for runs in self.runs])
        return np.vstack([r.means for r in self.runs]), np.vstack([r.counts for r in self.runs]), site

    def distribution(self, column: int, sites: Mask | None = None) -> tuple[Array, Array]:
        """A column's distinct run means at some sites, or at all; and the rows that each stands for."""
        means, counts, site = self._stacked
        kept = (counts[:, column] > 0) & (True if sites is None else sites[site])
        values, codes = np.unique(means[kept, column], return_inverse=True)
        return values, np.bincount(codes, counts[kept, column], len(values))

    def deciles(self, column: int, sites: Mask) -> Array:
        """A column's first, fifth and ninth decile at some sites."""
        return quantiles(*self.distribution(column, sites), (0.1, 0.5, 0.9))

    def unit_factor(self, column: int, site: int, usual: Array) -> float:
        """The factor that turns the usual deciles into a site's, if there is a large one; or else 0."""
        means, counts = self.runs[site].means[:, column], self.runs[site].counts[:, column]
        here = quantiles(means[counts > 0], counts[counts > 0], (0.1, 0.5, 0.9))
        if np.ptp(usual) == 0 or np.ptp(here) == 0:
            return 0
        factor = float(np.linalg.norm(here) / np.linalg.norm(usual))
        apart = here[0] > usual[2] or here[2] < usual[0]
        fits = np.abs(here / factor - usual).max() < 0.25 * np.ptp(usual)
        return factor if fits and max(factor, 1 / factor) >= (_UNIT_IF_APART if apart else _UNIT) else 0


def quantiles(values: Array, counts: Array, shares: Array | Sequence[float]) -> Array:
    """Quantiles of what `Numbers.distribution` gives. Tied rows have the middle of their ranks."""
    if not len(values):
        return np.zeros(len(shares))
    return np.asarray(np.interp(shares, (np.cumsum(counts) - counts / 2) / counts.sum(), values))


@dataclass(frozen=True)
class Profiles:
    """All sites' profiles. `sketches` are about the pooled mean, and `block_means` are sites x width."""

    rows: Counts
    subjects: Counts
    numbers: Numbers
    categories: Sequence[Sequence[tuple[Array, Array]]]
    sketches: Sequence[Sketch]
    block_means: Sequence[Array]
    label: Numbers | Counts | None


def gather(profiles: Iterable[Profile], directions: Sequence[Array]) -> Profiles:
    """Put profiles together. The sketches are large, so they are added up as they come."""
    kept, totals = [], list[Sketch]()
    means: list[list[Array]] = [[] for _ in directions]
    for profile in profiles:
        kept.append(replace(profile, sketches=()))
        totals = list(map(added, totals, profile.sketches)) or list(profile.sketches)
        for block, sketch in zip(means, profile.sketches, strict=True):
            block.append(sketch.mean)
    rows, block_means = np.array([p.rows for p in kept]), [np.array(block) for block in means]
    labels = [p.label for p in kept if p.label is not None]
    runs = [label for label in labels if isinstance(label, Runs)]
    label: Numbers | Counts | None = None
    if labels:
        label = Numbers(runs) if runs else np.array(labels)
    return Profiles(
        rows,
        np.array([p.subjects for p in kept]),
        Numbers([p.numbers for p in kept]),
        list(zip(*(p.categories for p in kept), strict=True)),
        [recentred(*each, rows) for each in zip(totals, block_means, directions, strict=True)],
        block_means,
        label,
    )


def added(a: Sketch, b: Sketch) -> Sketch:
    """The sum of two sketches, each about its own mean."""
    used = None if a.used is None else a.used + b.used
    return Sketch(a.mean, a.scatter + b.scatter, a.spread + b.spread, used)


def recentred(within: Sketch, means: Array, directions: Array, rows: Counts) -> Sketch:
    """A sum of sketches about the pooled mean, given the sites' `means`."""
    mean = rows @ means / rows.sum()
    between = (means - mean) * np.sqrt(rows)[:, None]
    scatter = within.scatter + between.T @ (between @ directions)
    return Sketch(mean, scatter, within.spread + np.square(between).sum(axis=0), within.used)
