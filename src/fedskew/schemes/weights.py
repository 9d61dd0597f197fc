"""The user's own table."""

import numpy as np
from numpy.typing import ArrayLike

from fedskew.core.arrays import frozen
from fedskew.core.errors import FedSkewError
from fedskew.core.types import Array, Rng
from fedskew.core.values import value
from fedskew.schemes.base import Request, Scheme


@value
class Weights(Scheme):
    """Your own clients x classes weights. Each class is shared out in proportion to its column.

    Parameters
    ----------
    matrix : array-like
        A row for each client, and a column for each class in sorted order. Zero means never.

    Examples
    --------
    >>> fs.partition(["cat"] * 8 + ["dog"] * 4, fs.Weights([[3, 0], [1, 1]])).counts.tolist()
    [[6, 0], [2, 4]]
    """

    matrix: ArrayLike

    def _check(self) -> None:
        try:
            matrix = np.array(self.matrix, np.float64)
        except (TypeError, ValueError):
            matrix = np.empty(0)
        if matrix.ndim != 2 or not matrix.size:
            raise FedSkewError(
                "Weights needs a table of numbers: a row for each client, a column for each class."
            )
        self._set("matrix", frozen(matrix))

    def _own_clients(self, request: Request) -> int:
        return len(np.asarray(self.matrix))

    def weights(self, totals: Array, clients: int, rng: Rng) -> ArrayLike:
        """The matrix."""
        return self.matrix
