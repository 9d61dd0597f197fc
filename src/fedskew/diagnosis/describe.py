"""x as a few numbers a row, made without a look at labels or clients."""

from dataclasses import dataclass

import numpy as np

from fedskew.core.types import Array, Rng
from fedskew.diagnosis.sample import Sample
from fedskew.numerics.embedding import embed_features
from fedskew.numerics.scores import normal_scores

_LANDMARKS = 256
_KERNEL_FEATURES = 128


@dataclass(frozen=True)
class Description:
    """`points` keep the geometry of x. `linear` and `kernel` are features of about unit variance."""

    points: Array
    linear: Array
    kernel: Array


def describe(sample: Sample, rng: Rng) -> Description:
    """Principal components, and whitened Gaussian-kernel features of those, which see more than means."""
    width = 32 if len(sample.wide) == 1 and not sample.columns else 64
    found = embed_features(sample.data, sample.rows, (sample.columns, sample.wide), width, normal_scores, rng)
    points, rest = found.points, found.rest
    linear = whiten(points, 64)
    if rest.sum() > 1e-6 * (points**2).sum():
        # Noise and blur live in what the components leave out.
        share = rest / (rest + (points**2).sum(axis=1) + 1e-300)
        linear = np.column_stack([linear, 2 * normal_scores(rest), 2 * normal_scores(share)])
    landmarks = points[rng.choice(len(points), min(_LANDMARKS, len(points)), replace=False)]
    squared = points @ (-2 * landmarks.T)
    squared += (points**2).sum(axis=1)[:, None]
    squared += (landmarks**2).sum(axis=1)
    squared /= -max(float(squared.mean()), 1e-300) / 2
    kernel = whiten(np.exp(squared, out=squared), int(np.clip(len(points) // 15, 2, _KERNEL_FEATURES)))
    return Description(points, linear.astype(np.float32), kernel.astype(np.float32))


def whiten(matrix: Array, most: int) -> Array:
    """The leading directions at unit variance. Those with next to no variance stay small."""
    centred = matrix - matrix.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    if variances[-1] <= 1e-20 * float(np.abs(matrix).max()) ** 2:
        return np.zeros((len(matrix), 1))
    variances, axes = np.maximum(variances[::-1][:most], 0), axes[:, ::-1][:, :most]
    return np.asarray(centred @ (axes / np.sqrt(variances + 1e-5 * variances[0])))
