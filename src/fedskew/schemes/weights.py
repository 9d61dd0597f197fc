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
    """Share out each class by a table of weights that you give.

    Parameters
    ----------
    matrix : array-like
        A row for each client, and a column for each class in sorted order. Each class is shared out in
        proportion to its column, and a client with a weight of 0 gets none of it.

    Raises
    ------
    FedSkewError
        If `matrix` is not a table of numbers. `partition` raises it if the shape does not fit the data, a
        weight is negative, or a class has no weight at any client.

    Examples
    --------
    Client 0 gets three quarters of the cats, and no dogs:

    >>> import fedskew as fs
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
        """Return `matrix`, whatever the arguments are.

        Parameters
        ----------
        totals : numpy.ndarray
            The number of rows of each class, with the classes in sorted order.
        clients : int
            The number of clients.
        rng : numpy.random.Generator
            The generator for any random choices, so that the split follows from its seed.

        Returns
        -------
        array-like
            A table with a row for each client and a column for each class. Each class is shared out in
            proportion to its column, and a client with a weight of 0 gets none of it.
        """
        return self.matrix
