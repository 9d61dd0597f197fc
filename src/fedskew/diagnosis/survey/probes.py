"""The directions in which a block's covariance is sketched, which every site can work out for itself."""

from functools import lru_cache

import numpy as np

from fedskew.core.arrays import Array
from fedskew.core.streams import key, normal_at
from fedskew.diagnosis.coordinator.choose_maps import PROBES

# A wider block gets two thirds of the probes, which keeps its sketch to about a megabyte.
_WIDE = 2048


@lru_cache(maxsize=4)
def probes_for(width: int, seed: int) -> Array:
    """Width x probes, of length 1 and at right angles. Any first few of them are as good as any others."""
    count = min(width, PROBES if width <= _WIDE else 2 * PROBES // 3)
    probes, signs = np.linalg.qr(normal_at(key(seed, "probes"), np.arange(width), count))
    return np.asarray(probes * np.sign(signs.diagonal()), np.float32)
