"""Short names for array types."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Rng: TypeAlias = "np.random.Generator"


def frozen(array: Array) -> Array:
    """Make an array that fedskew owns read-only, and return it."""
    array.flags.writeable = False
    return array
