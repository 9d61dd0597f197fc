"""How many rows each client gets, and how many each class keeps."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Protocol, TypeAlias

import numpy as np

from fedskew.core.arrays import Array, Counts, Rng
from fedskew.core.checks import check_number, check_positive
from fedskew.core.errors import FedSkewError, MinSizeError
from fedskew.core.streams import log_gamma
from fedskew.core.text import option
from fedskew.splitting.allocation.fit import apportion
from fedskew.splitting.values import Value, value


class SizeLaw(Value):
    """The base class of the rules for how many rows each client gets.

    Pass one of `Equal`, `DirichletSizes`, `LogNormal` and `PowerLaw` to `partition` as `sizes`. For sizes of
    your own, pass a list of counts or shares instead.

    Examples
    --------
    >>> import fedskew as fs
    >>> isinstance(fs.LogNormal(), fs.SizeLaw)
    True
    """

    @abstractmethod
    def log_shares(self, clients: int, rng: Rng) -> Array:
        """Draw the clients' shares of the rows.

        Parameters
        ----------
        clients : int
            The number of clients.
        rng : numpy.random.Generator
            The generator for any random choices.

        Returns
        -------
        numpy.ndarray
            The logarithm of each client's share, up to a constant.
        """

    def describe(self) -> str:
        """Say how the sizes came about, for `Partition.describe`.

        Returns
        -------
        str
            A clause in the past tense, without a capital or a full stop.
        """
        return f"the clients' sizes were drawn by {self!r}"


@value
class Equal(SizeLaw):
    """Give all clients the same number of rows, to within one. Pass it to `partition` as `sizes`.

    Examples
    --------
    >>> import numpy as np
    >>> import fedskew as fs
    >>> part = fs.partition(np.arange(900) % 3, fs.Dirichlet(0.5), clients=3, sizes=fs.Equal())
    >>> part.sizes.tolist()
    [300, 300, 300]
    """

    def log_shares(self, clients: int, rng: Rng) -> Array:
        return np.zeros(clients)

    def describe(self) -> str:
        return "the clients' sizes were to be equal"


@value
class DirichletSizes(SizeLaw):
    """Draw the clients' shares of the rows from a Dirichlet distribution. Pass it as `sizes`.

    Parameters
    ----------
    alpha : float
        How even the sizes are. At 0.1 a few clients have most rows, and at 100 all have about as many.

    Raises
    ------
    FedSkewError
        If `alpha` is not above 0.

    References
    ----------
    Li et al. (2022). "Federated Learning on Non-IID Data Silos: An Experimental Study". ICDE.

    Examples
    --------
    >>> import fedskew as fs
    >>> part = fs.partition([0, 1] * 500, clients=10, sizes=fs.DirichletSizes(0.5))
    >>> int(part.sizes.sum()), fs.measure(part).size_gini > 0.3
    (1000, True)
    """

    alpha: float = 0.5

    def _check(self) -> None:
        check_positive("alpha", self.alpha)

    def log_shares(self, clients: int, rng: Rng) -> Array:
        return np.ravel(log_gamma(self.alpha, (1, clients), rng))

    def describe(self) -> str:
        return f"the clients' shares of the rows were drawn from Dir({self.alpha:g}) (Li et al., 2022)"


@value
class LogNormal(SizeLaw):
    """Draw the clients' sizes from a log-normal distribution. Pass it to `partition` as `sizes`.

    Parameters
    ----------
    sigma : float
        The standard deviation of the sizes' logarithms. At 0 the sizes are equal. At 1, about two thirds of
        the clients are within a factor of 2.7 of the median size.

    Raises
    ------
    FedSkewError
        If `sigma` is negative or above a million.

    Examples
    --------
    >>> import fedskew as fs
    >>> part = fs.partition([0, 1] * 500, clients=20, sizes=fs.LogNormal(1.0))
    >>> int(part.sizes.sum()), fs.measure(part).size_gini > 0.3
    (1000, True)
    """

    sigma: float = 1.0

    def _check(self) -> None:
        check_number("sigma", self.sigma, 0, 1e6)

    def log_shares(self, clients: int, rng: Rng) -> Array:
        return self.sigma * rng.standard_normal(clients)

    def describe(self) -> str:
        return f"the clients' sizes were drawn from a log-normal distribution with sigma = {self.sigma:g}"


@value
class PowerLaw(SizeLaw):
    """Make the clients' sizes fall with their rank. Pass it to `partition` as `sizes`.

    The client of rank r gets a share in proportion to `r ** -exponent`. The ranks are given out at random.

    Parameters
    ----------
    exponent : float
        How fast the sizes fall. At 0 they are equal. At 1, the second largest client has half as many rows as
        the largest, and the third a third as many.

    Raises
    ------
    FedSkewError
        If `exponent` is negative or above a million.

    Examples
    --------
    >>> import fedskew as fs
    >>> part = fs.partition([0, 1] * 55, clients=3, sizes=fs.PowerLaw(1.0))
    >>> sorted(part.sizes.tolist())
    [20, 30, 60]
    """

    exponent: float = 1.0

    def _check(self) -> None:
        check_number("exponent", self.exponent, 0, 1e6)

    def log_shares(self, clients: int, rng: Rng) -> Array:
        return -self.exponent * np.log(1 + rng.permutation(clients))

    def describe(self) -> str:
        return f"the clients' sizes follow a power law of their rank, with the exponent {self.exponent:g}"


class _HasArray(Protocol):
    def __array__(self) -> Array: ...


# A law, or a count or a share for each client.
Sizes: TypeAlias = SizeLaw | Sequence[float] | _HasArray


def as_sizes(sizes: object) -> SizeLaw | tuple[float, ...] | None:
    """Check the `sizes` argument. Whole numbers are counts, and anything else is shares."""
    if sizes is None or isinstance(sizes, SizeLaw):
        return sizes
    given = np.asarray(sizes if not isinstance(sizes, Value) else None)
    if given.ndim != 1 or not given.size or given.dtype.kind not in "iuf":
        raise FedSkewError(
            "sizes must be Equal(), DirichletSizes(alpha), LogNormal(sigma), PowerLaw(exponent) or a list of "
            f"counts or shares, not {sizes!r}."
        )
    if not (np.isfinite(given) & (given >= 0)).all() or not given.any():
        raise FedSkewError("sizes must be finite, not negative, and not all zero.")
    if (given % 1 == 0).all() and (given.dtype.kind != "f" or given.sum() > 1):
        return tuple(given.astype(np.int64).tolist())
    if abs(given.sum() - 1) > 0.02:
        raise FedSkewError(
            f"The shares in sizes add up to {given.sum():g}, not 1. Divide them by their sum, or give whole "
            "numbers of rows."
        )
    return tuple(given.astype(np.float64).tolist())


def are_counts(sizes: Sizes | None) -> bool:
    """Whether what `as_sizes` gave is numbers of rows, and not a law or shares."""
    return isinstance(sizes, tuple) and isinstance(sizes[0], int)


def draw_sizes(
    sizes: SizeLaw | Sequence[float], rows: int, clients: int, min_size: int, rng: Rng
) -> tuple[Array, int]:
    """Exact sizes, and how many of them were lifted to `min_size`."""
    if isinstance(sizes, SizeLaw):
        logs = sizes.log_shares(clients, rng)
        shares = np.exp(np.maximum(logs - logs.max(), -200))
    else:
        shares = np.asarray(sizes)
        if len(shares) != clients:
            raise FedSkewError(f"sizes has {len(shares):,} entries, but there are {clients:,} clients.")
    if shares.dtype.kind == "f":
        return apportion(shares, rows, min_size), int((apportion(shares, rows) < min_size).sum())
    if shares.sum() > rows:
        raise FedSkewError(
            f"sizes adds up to {shares.sum():,} rows, but the data has {rows:,}. Ask for fewer."
        )
    if shares.min() < min_size:
        raise MinSizeError(
            f"sizes gives a client {shares.min():,} rows, below {option('min_size', min_size)}. Change one."
        )
    return shares, 0


@value
class LongTail(Value):
    """Thin out the classes, so that each is rarer than the one before. Pass it to `partition` as `keep`.

    With C classes in sorted order, class i keeps `n * ratio ** (-i / (C - 1))` random rows, rounded down,
    where n is the size of the first class. Every class keeps at least one row, and all unlabelled rows stay.
    `partition` warns if a class has fewer rows than it should keep.

    Parameters
    ----------
    ratio : float
        How many times as many rows the first class has as the last.

    Raises
    ------
    FedSkewError
        If `ratio` is less than 1.

    References
    ----------
    Cui et al. (2019). "Class-Balanced Loss Based on Effective Number of Samples". CVPR.

    Examples
    --------
    >>> import numpy as np
    >>> import fedskew as fs
    >>> fs.partition(np.arange(300) % 3, clients=1, keep=fs.LongTail(100)).counts.tolist()
    [[100, 10, 1]]
    """

    ratio: float

    def _check(self) -> None:
        check_number("ratio", self.ratio, 1)


def tail_sizes(tail: LongTail, totals: Counts) -> Counts:
    """How many rows each class should keep, if it has as many."""
    real = totals[0] * float(tail.ratio) ** -np.linspace(0, 1, len(totals))
    return np.asarray(np.maximum(np.floor(real + 1e-9), 1), np.int64)
