"""Short names for array types."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# Row numbers.
Rows: TypeAlias = Array
# For each row, its place among some sorted values, such as the classes.
Codes: TypeAlias = Array
# For each row, its client, or -1 for none.
Owner: TypeAlias = Array
# For each row, true or false.
Mask: TypeAlias = Array
# Numbers of rows, by client, by class, or by both.
Counts: TypeAlias = Array
# A column's values for some rows: a NumPy array, an Arrow array, or a SciPy sparse matrix.
Cells: TypeAlias = Any
Rng: TypeAlias = "np.random.Generator"
