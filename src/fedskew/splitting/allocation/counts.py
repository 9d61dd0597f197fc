"""Tables of counts: their occupied cells, the distances between label mixes, and inequality of sizes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fedskew.core.arrays import Array, Codes, Counts, Owner, tally


@dataclass(frozen=True)
class Occupied:
    """The `rows` in each cell that has any, in order of its `line` (such as a client) and `column`."""

    line: Codes
    column: Codes
    rows: Counts
    shape: tuple[int, int]

    @classmethod
    def count(cls, line: Owner, lines: int, column: Codes, columns: int) -> "Occupied":
        """Count the rows by line and column. Those whose line is -1 are not counted."""
        keys = cell_keys(line, lines, column, columns)
        if (lines + 1) * columns <= max(len(keys), 1 << 16):
            table = tally(keys, (lines + 1) * columns)[columns:]
            cells = np.flatnonzero(table)
            return cls(*np.divmod(cells, columns), table[cells], (lines, columns))
        keys.sort()
        keys = keys[np.searchsorted(keys, columns) :]
        starts = np.flatnonzero(np.diff(keys, prepend=keys.dtype.type(-1)))
        cells = keys[starts] - columns
        lines_of = cells // columns
        return cls(lines_of, cells - lines_of * columns, np.diff(starts, append=len(keys)), (lines, columns))

    @classmethod
    def of_table(cls, table: Counts) -> "Occupied":
        """The cells of a dense table."""
        line, column = np.nonzero(table)
        return cls(line, column, table[line, column], (table.shape[0], table.shape[1]))

    @classmethod
    def of_listed(cls, line: Owner, lines: int, totals: Counts) -> "Occupied":
        """Count rows that stand in the order of their columns, which have these totals, run by run."""
        ends = np.cumsum(totals)
        is_last = np.append(line[1:] != line[:-1], True)
        is_last[ends[ends > 0] - 1] = True
        stops = np.flatnonzero(is_last) + 1
        keys = line[stops - 1].astype(np.int64) * len(totals) + np.searchsorted(ends, stops)
        cells, cell = np.unique(keys, return_inverse=True)
        rows = np.bincount(cell, np.diff(stops, prepend=0)).astype(np.int64)
        return cls(*np.divmod(cells, len(totals)), rows, (lines, len(totals)))

    def by_line(self, values: Array) -> Array:
        """The sum over each line's cells, as floats."""
        return np.bincount(self.line, values, self.shape[0])

    @cached_property
    def sizes(self) -> Counts:
        """The rows in each line."""
        return self.by_line(self.rows).astype(np.int64)

    @cached_property
    def totals(self) -> Counts:
        """The rows in each column."""
        return np.bincount(self.column, self.rows, self.shape[1]).astype(np.int64)

    @cached_property
    def starts(self) -> Array:
        """Where each line's cells begin, and where the last end."""
        return np.append(0, np.cumsum(np.bincount(self.line, minlength=self.shape[0])))

    def from_column(self, first: int) -> "Occupied":
        """The table without its first columns."""
        if not first:
            return self
        kept, shape = self.column >= first, (self.shape[0], self.shape[1] - first)
        return Occupied(self.line[kept], self.column[kept] - first, self.rows[kept], shape)

    def pairs(self) -> list[list[list[int]]]:
        """Each line's cells, as [column, rows]."""
        return [
            each.tolist() for each in np.split(np.column_stack([self.column, self.rows]), self.starts[1:-1])
        ]

    def sparse(self) -> Any:
        """The table as a SciPy array of compressed rows."""
        from scipy.sparse import csr_array

        return csr_array((self.rows, self.column, self.starts), self.shape, copy=True)


def cell_keys(line: Owner, lines: int, column: Codes, columns: int) -> Codes:
    """Each row's place in a table that has one more line on top, for -1."""
    keys: Codes = line.astype(np.int32 if (lines + 1) * columns < 2**31 else np.int64)
    keys += 1
    keys *= columns
    np.add(keys, column, out=keys, casting="unsafe")
    return keys


def total_variation(p: Array, q: Array) -> Array:
    """Half the summed absolute difference along the last axis."""
    return np.asarray(np.abs(p - q).sum(axis=-1) / 2)


def from_global_mix(counts: Occupied) -> dict[str, Array]:
    """Each client's distances from the mix of all. An empty client's are 0."""
    rows = max(int(counts.totals.sum()), 1)
    p, held = counts.rows / counts.sizes[counts.line], counts.totals[counts.column]
    q = held / rows
    # The global share of the classes that a client lacks, which is exactly 0 if it has them all.
    lacking = (rows - counts.by_line(held)) / rows * (counts.sizes > 0)
    bits = p * np.log2(2 * p / (p + q)) + q * np.log2(2 * q / (p + q))
    return {
        "hellinger": np.sqrt((counts.by_line(np.square(np.sqrt(p) - np.sqrt(q))) + lacking) / 2),
        "total_variation": (counts.by_line(np.abs(p - q)) + lacking) / 2,
        "jensen_shannon": np.maximum(counts.by_line(bits) + lacking, 0) / 2,
    }


def by_size(values: Array, sizes: Array) -> float:
    """The size-weighted mean over clients."""
    return float((values * sizes).sum() / max(sizes.sum(), 1))


def mean_hellinger(counts: Occupied) -> float:
    """The size-weighted mean distance of the clients' mixes from the mix of all."""
    return by_size(from_global_mix(counts)["hellinger"], counts.sizes)


def gini(sizes: Array) -> float:
    """0 for equal sizes, and towards 1 when one client holds everything."""
    count = len(sizes)
    ranks = 2.0 * np.arange(1, count + 1) - count - 1
    return float((ranks * np.sort(sizes)).sum() / (count * max(sizes.sum(), 1)))
