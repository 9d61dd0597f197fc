"""The ways to train, scored; and the advice that follows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
from scipy.special import ndtri

from fedskew.core.arrays import Array, Codes, Counts
from fedskew.diagnosis.probe import PROBES
from fedskew.diagnosis.result import NEGLIGIBLE, Outlook, Training, Way
from fedskew.diagnosis.site import Fit

# From the fewest models to keep, to the most.
BY_SIMPLICITY: tuple[Way, ...] = ("shared", "own-bias", "groups", "alone", "personalised")


@dataclass(frozen=True)
class Gain:
    """How much more of the label's variance one probe explains than another: in all, and at each site."""

    value: float
    error: float
    by_site: Array
    site_error: Array

    @property
    def clear(self) -> bool:
        """Whether it is more than noise."""
        return self.value > 2 * self.error


class Scoreboard:
    """The sites' held-out losses. Each site counts by its weight."""

    def __init__(self, fits: Sequence[Fit], weights: Counts) -> None:
        losses = np.array([fit.losses for fit in fits])
        self._products, self._rows = _loss_products(fits, losses), losses[:, -1]
        self._means, self._weights = losses / self._rows[:, None], weights / weights.sum()
        pooled = self._weights @ self._means
        self._variance = max(float(pooled[0]), 1e-12)
        names = np.array([*PROBES, ""])
        self._best = {name: int(np.where(names == name, pooled, np.inf).argmin()) for name in PROBES}

    def gain(self, way: Way, over: str = "mean") -> Gain:
        """A way's gain over another. That over the mean is its score."""
        contrast = np.zeros(self._means.shape[1])
        contrast[self._best[over]] += 1
        contrast[self._best[way]] -= 1
        by_site = self._means @ contrast / self._variance
        value = float(self._weights @ by_site)
        own = np.tile(contrast, (len(by_site), 1))
        own[:, -1] = -by_site * self._variance
        # The label's variance is an estimate too.
        contrast[0] -= value
        errors = [
            np.sqrt(np.maximum(np.einsum("ki,kij,kj->k", each, self._products, each), 0)) / self._rows
            for each in (np.broadcast_to(contrast, own.shape), own)
        ]
        error = float(np.linalg.norm(self._weights * errors[0])) / self._variance
        # A few rows can agree by luck, so no site is taken to vary less than the rows of all do.
        usual = np.sqrt(np.square(errors[1] * self._rows).sum() / self._rows.sum() / self._rows)
        return Gain(value, error, by_site, np.maximum(errors[1], usual) / self._variance)

    def best(self, ways: Iterable[Way]) -> Way:
        """The one with the highest score."""
        return max(ways, key=lambda way: self.gain(way).value)


def _loss_products(fits: Sequence[Fit], losses: Array) -> Array:
    """Where a site withheld them, its rows are taken to vary as those of the others do, or as sites do."""
    rows, sent = losses[:, -1], np.array([fit.loss_products is not None for fit in fits])
    of_means = losses[:, :, None] * losses[:, None, :] / rows[:, None, None]
    products = np.array(
        [of_means[k] if fit.loss_products is None else fit.loss_products for k, fit in enumerate(fits)]
    )
    if sent.any():
        usual = (products - of_means).sum(axis=0) / rows[sent].sum()
    else:
        usual = (of_means.sum(axis=0) - np.outer(losses.sum(axis=0), losses.sum(axis=0)) / rows.sum()) / (
            len(rows) - 1
        )
    return np.asarray(products + (~sent * rows)[:, None, None] * usual)


def outlook(board: Scoreboard, group: Codes, clients: Sequence[Any]) -> Outlook:
    """Score the ways, and advise the simplest that is within noise, or a negligible amount, of the best."""
    # A group for every client is training alone.
    ways = [way for way in BY_SIMPLICITY if way != "groups" or 0 < group.max() < len(group) - 1]
    best = board.best(ways)
    losses = {way: board.gain(best, way) for way in ways}
    # Training alone is the noisiest way, so doubt is no reason to leave the federation.
    advice = next(
        way for way, loss in losses.items() if loss.value <= NEGLIGIBLE or (way != "alone" and not loss.clear)
    )
    if advice != "groups" and not board.gain("groups", "own-bias").clear:
        group = np.zeros_like(group)
    joining = board.gain(board.best(set(ways) - {"alone"}) if advice == "alone" else advice, "alone")
    sure = -ndtri(0.025 / len(clients))

    def named(gain: Gain, sign: int, errors: float) -> list[Any]:
        value = sign * gain.by_site
        order = np.argsort(-value, kind="stable")
        return [clients[k] for k in order[(value > np.maximum(errors * gain.site_error, NEGLIGIBLE))[order]]]

    training = {}
    for way in get_args(Way):
        gain = board.gain(way)
        interval = gain.value - 2 * gain.error, min(gain.value + 2 * gain.error, 1)
        training[way] = Training(gain.value, interval, dict(zip(clients, gain.by_site.tolist(), strict=True)))
    return Outlook(
        training,
        advice,
        tuple(tuple(clients[k] for k in np.flatnonzero(group == g).tolist()) for g in range(group.max() + 1)),
        joining.value,
        joining.by_site,
        named(joining, 1, 2),
        named(joining, -1, sure),
        named(board.gain("shared", "alone"), -1, sure),
    )
