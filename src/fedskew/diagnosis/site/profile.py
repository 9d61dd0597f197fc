"""Round 1: each column's profile, from which the coordinator fixes the features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedskew.core.arrays import Array
from fedskew.data.sparse import is_sparse
from fedskew.diagnosis.rows import Layout, SiteRows
from fedskew.diagnosis.site.cells import subject_sizes

RUNS = 32
# A column's lowest or highest value may be a code for "not measured" if this many rows share it.
_FEWEST_AT_END = 3


@dataclass(frozen=True)
class Runs:
    """Columns of numbers, each sorted and cut into runs of equal length. Arrays have a column for each.

    Attributes
    ----------
    means, counts
        Those of each run. A run can be empty.
    variance, distinct
        The whole column's variance, and its number of distinct values.
    ends
        The lowest and the highest value, or NaN where few rows have it.
    """

    means: Array
    counts: Array
    variance: Array
    distinct: Array
    ends: Array

    @classmethod
    def of_values(cls, values: Array, counts: Array) -> "Runs":
        """One column, with a run for each of its sorted values."""
        if not len(values):
            return cls(
                np.zeros((1, 1)),
                np.zeros((1, 1), np.int32),
                np.zeros(1),
                np.zeros(1, np.int64),
                np.full((2, 1), np.nan),
            )
        variance = np.average(np.square(values - np.average(values, weights=counts)), weights=counts)
        rows = counts[:, None].astype(np.int32)
        return cls(
            values[:, None], rows, np.array([variance]), np.array([len(values)]), values[[0, -1], None]
        )

    @classmethod
    def side_by_side(cls, parts: Sequence["Runs"]) -> "Runs":
        """The columns of several."""
        parts = parts or [cls.of_values(np.empty(0), np.empty(0)).only([])]
        longest = max(len(part.means) for part in parts)

        def padded(runs: Array) -> Array:
            return np.concatenate([runs, np.zeros((longest - len(runs), runs.shape[1]), runs.dtype)])

        arrays = ((padded(p.means), padded(p.counts), p.variance, p.distinct, p.ends) for p in parts)
        return cls(*map(np.hstack, zip(*arrays, strict=True)))

    def only(self, columns: Sequence[int]) -> "Runs":
        """Some of the columns."""
        arrays = self.means, self.counts, self.variance, self.distinct, self.ends
        return Runs(*(array[..., list(columns)] for array in arrays))


@dataclass(frozen=True)
class Sketch:
    """A block's mean, its scatter about that mean times the probes, and how often each entry is not 0."""

    mean: Array
    scatter: Array
    spread: Array
    used: Array | None


@dataclass(frozen=True)
class Profile:
    """A site's first summary. `categories` has the codes and counts of each category column."""

    rows: int
    subjects: int
    numbers: Runs
    categories: Sequence[tuple[Array, Array]]
    sketches: Sequence[Sketch]
    label: Runs | Array | None


def profile(site: SiteRows, layout: Layout, probes: Sequence[Array]) -> Profile:
    """Summarise a site. `probes` has some random directions for each block."""
    label: Runs | Array | None = None
    if site.y is not None:
        classes = layout.classes
        label = _runs(site.y[:, None]) if classes is None else np.bincount(site.y, minlength=len(classes))
    return Profile(
        len(site),
        len(subject_sizes(len(site), site.subject)),
        _runs(site.values[:, layout.is_number]),
        [np.unique(codes[codes == codes], return_counts=True) for codes in site.values.T[~layout.is_number]],
        [
            sketch_of(*three)
            for three in zip(site.blocks, probes, (b.kind == "text" for b in layout.blocks), strict=True)
        ],
        label,
    )


def _runs(numbers: Array) -> Runs:
    ordered, columns = np.sort(numbers, axis=0), np.arange(numbers.shape[1])
    known = (ordered == ordered).sum(axis=0)
    count = min(RUNS, len(numbers))
    cuts = np.arange(count + 1)[:, None] * known // count
    # Sums are taken about the median, or those of time stamps would lose their last digits.
    centre = np.nan_to_num(ordered[np.maximum(known - 1, 0) // 2, columns])
    offsets = np.nan_to_num(ordered - centre)
    totals = np.vstack([np.zeros(len(columns)), np.cumsum(offsets, axis=0)])[cuts, columns]
    counts = np.diff(cuts, axis=0)
    first = ordered[np.minimum(cuts[:-1], len(numbers) - 1), columns]
    tied = first == ordered[cuts[1:] - 1, columns]
    means = np.where(tied, first, np.diff(totals, axis=0) / np.maximum(counts, 1) + centre)
    rows = np.maximum(known, 1)
    variance = np.square(offsets).sum(axis=0) / rows - np.square(totals[-1] / rows)
    ends = np.stack([ordered[0], ordered[known - 1, columns]])
    ends[(ordered == ends[:, None]).sum(axis=1) < _FEWEST_AT_END] = np.nan
    distinct = (ordered[1:] > ordered[:-1]).sum(axis=0) + (known > 0)
    return Runs(np.nan_to_num(means), counts.astype(np.int32), np.maximum(variance, 0), distinct, ends)


def sketch_of(block: Any, probes: Array, is_text: bool) -> Sketch:
    """Sketch a dense or sparse matrix."""
    if not is_sparse(block):
        mean = block.mean(axis=0, dtype=np.float64)
        centred = block - mean.astype(np.float32)
        return Sketch(mean, centred.T @ (centred @ probes), np.square(centred).sum(axis=0), None)
    rows, mean = block.shape[0], np.asarray(block.mean(axis=0), np.float64)
    scores = block @ probes
    scatter = block.T @ (scores - scores.mean(axis=0))
    used = np.bincount(block.indices, minlength=len(mean)) if is_text else None
    return Sketch(mean, scatter, block.power(2).sum(axis=0) - rows * mean**2, used)
