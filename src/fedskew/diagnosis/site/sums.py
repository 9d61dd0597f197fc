"""Round 2: the sums from which the coordinator fits its models."""

from dataclasses import dataclass

import numpy as np

from fedskew.core.arrays import Array
from fedskew.diagnosis.features import FeatureMap, LabelMap
from fedskew.diagnosis.rows import SiteRows


@dataclass(frozen=True)
class Moments:
    """φ'φ, φ'y and y'y. The first feature is 1, so the first rows hold plain sums."""

    gram: Array
    cross: Array
    squares: Array

    def absorbing(self, bias_penalty: float) -> "Moments":
        """What is left once the site has a bias of its own, with this ridge penalty."""
        share = 1 / (self.gram[0, 0] + bias_penalty)
        x, y = self.gram[0], self.cross[0]
        return Moments(
            self.gram - share * np.outer(x, x),
            self.cross - share * np.outer(x, y),
            self.squares - share * np.outer(y, y),
        )


@dataclass(frozen=True)
class Sums:
    """A site's second summary.

    Attributes
    ----------
    present, mass
        The functions of the label that are not 0 here, and their Gram matrix.
    by_label
        Their products with `tested`.
    strata
        The rows in each stratum of the label.
    """

    moments: Moments
    present: Array
    mass: Array
    by_label: Array
    strata: Array


def tested(features: FeatureMap, phi: Array, aspects: Array) -> Array:
    """The blind features, the aspects with 0 for gaps, and where the aspects are known."""
    parts = [phi[:, : features.blind_width], np.nan_to_num(aspects), aspects == aspects]
    return np.hstack(parts, dtype=np.float32)


def moments_of(phi: Array, targets: Array) -> Moments:
    """The moments of some rows."""
    return Moments(phi.T @ phi, phi.T @ targets, targets.T @ targets)


def sums(site: SiteRows, features: FeatureMap, labels: LabelMap) -> Sums:
    """Summarise a site. Rows without a label all have the class 0."""
    phi, aspects = features(site)
    y = np.zeros(len(site), np.int64) if site.y is None else site.y
    present, basis = labels.basis(y)
    return Sums(
        moments_of(phi, labels.targets(y)),
        present,
        basis.T @ basis,
        basis.T @ tested(features, phi, aspects),
        np.bincount(labels.strata(y), minlength=labels.count),
    )
