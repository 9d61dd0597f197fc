"""Does P(y|x) differ? Compare the clients' label residuals inside small cells of x."""

from dataclasses import dataclass

import numpy as np

from fedskew.core.arrays import chunks, group, pieces
from fedskew.core.types import Array, Rng
from fedskew.diagnosis.describe import Description
from fedskew.diagnosis.models import class_residuals, less_neighbours, number_residuals, one_hot
from fedskew.diagnosis.permutation import PERMUTATIONS, Outcome, between_clients
from fedskew.diagnosis.sample import Labels
from fedskew.numerics.kmeans import k_means

FEWEST_ROWS = 60
MOST_LABELS = 100
MOST_MODELLED_CLIENTS = 50
# Where P(x) differs, errors of the two models pass for an effect. Up to this much is put down to them.
ALLOWANCE = 0.005
_LEAST_OVERLAP = 0.15
_LARGEST_CELL = 2_000


@dataclass(frozen=True)
class Residuals:
    """Each row's label residual and cell of x. Column j of a class residual is the label `labels[j]`."""

    values: Array
    cells: Array
    labels: Array
    variance: float


def label_residuals(x: Description, labels: Labels, rng: Rng) -> Residuals:
    """Fit one model of y on all clients together."""
    features = np.hstack([x.linear, x.kernel])
    cells = k_means(x.points, int(np.clip(len(features) // 150, 2, 40)), rng).astype(np.int64)
    if labels.scores is not None:
        return Residuals(
            number_residuals(features, labels.scores, rng), cells, np.empty(0), float(labels.scores.var())
        )
    common = np.sort(np.argsort(-np.bincount(labels.codes), kind="stable")[:MOST_LABELS])
    codes = np.where(np.isin(labels.codes, common), np.searchsorted(common, labels.codes), len(common))
    variance = float(1 - ((np.bincount(codes) / len(codes)) ** 2).sum())
    return Residuals(class_residuals(features, codes, rng), cells, common, variance)


def exact_test(residuals: Residuals, client: Array, rng: Rng) -> Outcome:
    """For clients with the same P(x), whose ids can be permuted inside the cells."""
    surprise = np.square(residuals.values).sum(axis=1, keepdims=True)
    return between_clients([residuals.values, surprise], client, rng, residuals.cells)


def covariance_test(x: Description, residuals: Residuals, client: Array, rng: Rng) -> Outcome:
    """For clients that differ in P(x): the covariance of the label's and the client's residuals.

    It is zero if either model is right (Shah and Peters 2020). Its square is summed over the cells from
    pairs of different rows, and tested by flipping the rows' signs at random.
    """
    sizes = np.bincount(client)
    modelled = np.sort(np.argsort(-sizes, kind="stable")[:MOST_MODELLED_CLIENTS])
    rows = np.flatnonzero(np.isin(client, modelled))
    codes = np.searchsorted(modelled, client[rows])
    if len(rows) < FEWEST_ROWS:
        return Outcome(None, None, "too few rows at each client to compare them where P(x) differs")
    who = class_residuals(np.hstack([x.linear, x.kernel])[rows], codes, rng)
    guess = one_hot(codes, len(modelled))
    overlap = float(np.square(who).sum() / np.square(guess - guess.mean(axis=0)).sum())
    what, cells = less_neighbours(residuals.values[rows], x.points[rows]), residuals.cells[rows]
    draws, each = np.zeros(1 + PERMUTATIONS), np.zeros(len(modelled))
    for cell in pieces(group(cells), np.bincount(cells)):
        for part in chunks(len(cell), _LARGEST_CELL):
            k, y = who[cell[part]], what[cell[part]]
            k /= np.sqrt(np.square(k).sum(axis=0) + 2)
            pairs = (k @ k.T) * (y @ y.T)
            np.fill_diagonal(pairs, 0)
            signs = rng.choice(np.array([-1, 1], np.float32), (len(k), len(draws)))
            signs[:, 0] = 1
            draws += np.einsum("ib,ib->b", signs, pairs @ signs)
            each += np.square(k.T @ y).sum(axis=1) - np.square(k).T @ np.square(y).sum(axis=1)
    total = len(rows) * residuals.variance
    p_value = float((1 + (draws[1:] >= draws[0] - ALLOWANCE * total).sum()) / len(draws))
    by_client = np.zeros(len(sizes))
    by_client[modelled] = np.maximum(each, 0) / sizes[modelled] / residuals.variance
    doubt = (
        "the clients do not overlap: x all but gives the client away" if overlap < _LEAST_OVERLAP else None
    )
    return Outcome(p_value, float(np.clip(draws[0] / total, 0, 1)), doubt, by_client)
