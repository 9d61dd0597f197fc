"""Every aspect of every column, tested on its own."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, ndtr, rel_entr

from fedskew.core.arrays import Array, Mask
from fedskew.diagnosis.coordinator.compare import NAMING_LEVEL, Comparison
from fedskew.diagnosis.features import Aspect


@dataclass(frozen=True)
class Differences:
    """Sites x aspects: how far each mean is from the other sites', in standard deviations and as a z-score.

    Each aspect also has a p-value, and a share of variance that the site explains.
    """

    distance: Array
    z: Array
    p_value: Array
    share: Array


class AspectTests:
    """The sites' sums of the aspects: five tables of sites x aspects, as in `Scores.aspects`.

    A sixth has what withheld rows are likely to add to the sums.
    """

    def __init__(self, tables: Array, field: Array, aspect: Array) -> None:
        self.known, self.totals, sums, self._squares, self._own, hidden = self._tables = tables
        self._sums, self._counts = sums + hidden, self.totals + hidden
        self._field, self.aspect, self._counted = field, aspect, aspect >= Aspect.GAP

    def only(self, places: Array) -> "AspectTests":
        """The tests of some of the aspects."""
        return AspectTests(self._tables[:, :, places], self._field[places], self.aspect[places])

    def differences(self, among: Mask) -> Differences:
        """Compare each site with the others among these."""
        inside, rows = among[:, None], np.maximum(self.known, 1)
        known, sums = self.known * inside, self._sums * inside
        whole, others = np.maximum(known.sum(axis=0), 1), known.sum(axis=0) - known
        rest = (sums.sum(axis=0) - sums) / np.maximum(others, 1)
        apart = (self._sums / rows - rest) * (self.known > 0) * (others > 0)
        share, usual = others / (others + rows), self._own[among].sum(axis=0) / whole
        # The larger of two variances keeps a few odd rows at a small site from raising an alarm.
        variance = np.maximum(self._own / rows, usual) / rows + usual / np.maximum(others, 1)
        z = apart / np.sqrt(variance + 1e-9)
        spread = np.maximum(self._squares.sum(axis=0) / np.maximum(self.known.sum(axis=0), 1), 1e-4)
        z[:, self._counted] = (
            self._of_counts(apart, others) / np.sqrt(np.maximum(usual / spread, 1))[self._counted]
        )
        count = np.count_nonzero(known, axis=0)
        together = chdtrc(np.maximum(count - 1, 1), np.sum(z**2 * share * inside, axis=0, dtype=np.float64))
        furthest = 2 * ndtr(-np.abs(z[among]).max(axis=0).astype(np.float64)) * count
        between = np.sum(known * np.square(apart * share), axis=0) - (count - 1) * usual
        p_value = np.minimum(2 * np.minimum(together, np.where(count > 1, furthest, 1)), 1)
        return Differences(apart / np.sqrt(spread), z, p_value, np.clip(between / (whole * spread), 0, 1))

    def _of_counts(self, apart: Array, others: Array) -> Array:
        """The likelihood ratio of two shares, as a z-score. It holds for rare values too."""
        rows, apart, others = (each[:, self._counted] for each in (np.maximum(self.known, 1), apart, others))
        here = np.clip(self._counts[:, self._counted].astype(np.float64) / rows, 0, 1)
        there = np.clip(here - apart, 0, 1)
        # Half a row less, since counts are whole.
        here -= np.clip(here - there, -0.5 / rows, 0.5 / rows)
        both = np.clip((rows * here + others * there) / (rows + others), 1e-12, 1 - 1e-12)
        ratio = sum(
            n * (rel_entr(p, both) + rel_entr(1 - p, 1 - both)) for n, p in ((rows, here), (others, there))
        )
        return np.asarray(np.sign(apart) * np.sqrt(2 * np.maximum(ratio, 0)))

    def __call__(self, among: Mask) -> Comparison:
        """The evidence of the aspect that differs most."""
        found, count = self.differences(among), self.known.shape[1]
        best, clear = np.abs(found.z).argmax(axis=1)[:, None], found.p_value * count <= NAMING_LEVEL
        z, distance = (
            np.take_along_axis(each, best, 1)[:, 0].astype(np.float64) for each in (found.z, found.distance)
        )
        # As for the other tests, the effect is a share of all columns' variance together.
        shares = np.zeros(self._field.max() + 1)
        np.maximum.at(shares, self._field, found.share * clear)
        effect = float(shares.mean())
        error = 2 * np.sqrt(effect / len(shares) / max(self.known[among].sum(axis=0).max(), 1))
        p_value = min(float(found.p_value.min() * count), 1)
        return Comparison(p_value, effect, error, np.minimum(2 * ndtr(-np.abs(z)) * count, 1), distance**2)


@dataclass(frozen=True)
class ColumnTests:
    """With `given_label`, an aspect must differ both in all rows and among the rows of one label.

    Label skew moves every column that predicts the label, and a swap does so inside each label.
    """

    marginal: AspectTests
    given_label: AspectTests | None

    def only(self, places: Array) -> "ColumnTests":
        """The tests of some of the aspects."""
        return ColumnTests(self.marginal.only(places), self.given_label and self.given_label.only(places))

    def differences(self, among: Mask) -> Differences:
        """Compare each site with the others among these."""
        found = self.marginal.differences(among)
        if self.given_label is None:
            return found
        other = self.given_label.differences(among)
        z = np.sign(found.z) * np.minimum(np.abs(found.z), np.abs(other.z)) * (found.z * other.z > 0)
        return Differences(found.distance, z, np.maximum(found.p_value, other.p_value), found.share)
