"""One exact test: do features differ between clients, among rows of the same stratum?"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csc_array

from fedskew.core.arrays import group
from fedskew.core.encode import encode
from fedskew.core.types import Array, Rng

PERMUTATIONS = 999
_FIRST_LOOK = 99
_FEWEST_MOVABLE = 20


@dataclass(frozen=True)
class Outcome:
    """A test's result. `doubt` says why a large p-value would prove little.

    `by_client` and `by_cell` hold the effect of each client and each cell, or 0 where it may be chance.
    """

    p_value: float | None
    effect: float | None
    doubt: str | None = None
    by_client: Array | None = None
    by_cell: Array | None = None


def sum_by_code(codes: Array, count: int) -> csc_array:
    """The sparse matrix that adds up rows by their code."""
    ones = np.ones(len(codes), np.float32)
    return csc_array(
        (ones, codes.astype(np.int32), np.arange(len(codes) + 1, dtype=np.int32)), shape=(count, len(codes))
    )


def centred(features: Array, codes: Array) -> Array:
    """Features less their mean among the rows of the same code."""
    count = int(codes.max()) + 1
    means = (
        sum_by_code(codes, count) @ features.astype(np.float64) / np.maximum(np.bincount(codes), 1)[:, None]
    )
    return np.asarray(features - means[codes], np.float32)


def movable(strata: Array, client: Array) -> int:
    """How many rows lie outside the largest client of their stratum. Only those give a comparison."""
    clients = int(client.max()) + 1
    cells = encode(strata * clients + client, "cells")
    largest = np.zeros(int(strata.max()) + 1, np.int64)
    np.maximum.at(largest, cells.values // clients, cells.totals)
    return int(len(client) - largest.sum())


def between_clients(
    blocks: list[Array], client: Array, rng: Rng, strata: Array | None = None, cells: Array | None = None
) -> Outcome:
    """Test the between-client sum of squares against client ids permuted inside each stratum.

    Sums are taken for each block of features, by client and by client and cell, over all clients and
    for the most extreme one. The largest standardised sum is the statistic, so the test stays exact.
    A cell is a union of strata, by default one.
    """
    strata = np.zeros(len(client), np.int64) if strata is None else strata.astype(np.int64)
    cells = strata if cells is None else cells.astype(np.int64)
    clients, free = int(client.max()) + 1, movable(strata, client)
    doubt = None
    if min(movable(strata * 0, client), len(client) - clients) < _FEWEST_MOVABLE:
        doubt = "too few rows to compare the clients"
    elif free < _FEWEST_MOVABLE:
        doubt = "the clients do not overlap: they have too few rows with a label in common"
    if not free:
        return Outcome(None, None, doubt)
    sums = _Sums(blocks, client, strata, cells)
    draws = [sums(sums.group)] + [sums(sums.shuffled(rng)) for _ in range(_FIRST_LOOK)]
    # Stopping early when nothing shows can only lower the rate of false alarms.
    if (p_value := _p_value(np.stack([draw[0] for draw in draws]))) <= 0.1:
        draws += [sums(sums.shuffled(rng)) for _ in range(PERMUTATIONS - _FIRST_LOOK)]
        p_value = _p_value(np.stack([draw[0] for draw in draws]))
    by_client, by_cell = (np.stack(part) for part in zip(*draws, strict=True))
    chance = by_client[1:, : len(blocks)].sum(axis=2).mean(axis=0)
    shares = (by_client[0, : len(blocks)].sum(axis=1) - chance) / np.maximum(sums.total - chance, 1e-3)
    scale = len(client) / np.maximum(np.resize(sums.total, by_client.shape[1]), 1e-3)[:, None]
    return Outcome(
        p_value,
        float(np.clip(shares.max(), 0, 1)),
        doubt,
        (_beyond_chance(by_client) * scale).max(axis=0) / np.bincount(client),
        (_beyond_chance(by_cell) * scale[: len(blocks)]).max(axis=0) / np.maximum(np.bincount(cells), 1),
    )


class _Sums:
    """Sums of squares for any assignment of the rows to the groups (cell, client)."""

    def __init__(self, blocks: list[Array], client: Array, strata: Array, cells: Array) -> None:
        order, clients = group(strata), int(client.max()) + 1
        self._strata = strata[order]
        self._blocks = [centred(block[order], self._strata) for block in blocks]
        self.total = np.array([np.square(block, dtype=np.float64).sum() for block in self._blocks])
        groups = encode((cells * clients + client)[order], "groups")
        self.group, self._sizes = groups.codes.astype(np.int32), groups.totals
        self._adder = sum_by_code(self.group, len(self._sizes))
        self._by_client = sum_by_code(groups.values % clients, clients)
        self._by_cell = sum_by_code(groups.values // clients, int(cells.max()) + 1)
        self._client_sizes = np.bincount(client)

    def shuffled(self, rng: Rng) -> Array:
        mixed = rng.permutation(len(self.group))
        return np.asarray(self.group[mixed[group(self._strata[mixed])] if self._strata[-1] else mixed])

    def __call__(self, groups: Array) -> tuple[Array, Array]:
        self._adder.indices = groups
        sums = [self._adder @ block for block in self._blocks]
        squares = np.stack([np.einsum("gd,gd->g", part, part) / self._sizes for part in sums], axis=1)
        by_client = list((self._by_client @ squares).T)
        if self._by_cell.shape[0] > 1:
            pooled = [self._by_client @ part for part in sums]
            by_client += [np.einsum("kd,kd->k", part, part) / self._client_sizes for part in pooled]
        return np.array(by_client, np.float32), (self._by_cell @ squares).T.astype(np.float32)


def _standardised(draws: Array) -> Array:
    """z-scores over the draws, the observed one among them. What never varies scores 0."""
    mean, spread = draws.mean(axis=0, dtype=np.float64), draws.std(axis=0, dtype=np.float64)
    steady = spread <= 1e-5 * np.abs(mean) + 1e-4
    return np.asarray((draws - mean.astype(np.float32)) / np.where(steady, np.inf, spread).astype(np.float32))


def _p_value(by_client: Array) -> float:
    # Cube roots make sums of squares nearly normal, so that no one sum has the longest tail.
    overall = _standardised(np.cbrt(by_client.sum(axis=2, dtype=np.float64)))
    extreme = _standardised(_standardised(np.cbrt(by_client)).max(axis=2))
    statistic = np.maximum(overall.max(axis=1), extreme.max(axis=1) - 1)
    return float((statistic >= statistic[0] - 1e-3).mean())


def _beyond_chance(draws: Array) -> Array:
    excess = draws[0] - draws[1:].mean(axis=0)
    return np.where(excess > 4 * draws[1:].std(axis=0) + 1e-3, excess, 0)
