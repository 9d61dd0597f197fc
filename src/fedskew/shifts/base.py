"""What a shift is, and what it is given."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fedskew.core.checks import check_number
from fedskew.core.errors import FedSkewError
from fedskew.core.streams import normal_at, uniform_at
from fedskew.core.types import Array, Rng
from fedskew.core.values import Value, value


@dataclass(frozen=True)
class Setting:
    """What a shift may draw its parameters from.

    `classes` is None unless every row has one class. `columns` names the numeric columns of a table or
    matrix, and is None for images or if x was not given.
    """

    clients: int
    classes: Array | None
    class_names: tuple[str, ...] | None
    columns: tuple[str, ...] | None
    rng: Rng


@dataclass(frozen=True)
class Batch:
    """Some rows of one client. `params` holds this client's entry of everything that the shift drew."""

    client: int
    rows: Array
    params: Mapping[str, Any]
    classes: Array | None
    columns: tuple[str, ...] | None
    _address: int

    def uniform(self, *shape: int) -> Array:
        """Uniforms of the shape (rows, *shape). A row gets the same ones in any batch and process."""
        return uniform_at(self._address, self.rows, math.prod(shape)).reshape(len(self.rows), *shape)

    def normal(self, *shape: int) -> Array:
        """Standard normals, like `uniform`."""
        return normal_at(self._address, self.rows, math.prod(shape)).reshape(len(self.rows), *shape)


@value
class Shift(Value):
    """Something that happens to a client's rows when they are read.

    For a shift of your own, derive a frozen dataclass from this and write `change_x` or `change_y`, and
    `draw` if clients get random parameters. Treat each row on its own, and take random numbers from
    the batch, so that a row's value does not depend on what it is read with.

    Parameters
    ----------
    labels : list, optional
        Touch only the rows that have these labels when the shift's turn comes.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> @dataclass(frozen=True)
    ... class Negate(fs.Shift):
    ...     def change_x(self, x, batch):
    ...         return -x if batch.client % 2 else x
    >>> fs.partition([0, 1], clients=2, shifts=[Negate()]).bind(np.ones((2, 1)), [0, 1])[1][0].tolist()
    [[-1.0]]
    """

    labels: Sequence[Any] | None = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.labels is not None:
            self._set("labels", as_list(self.labels))
        super().__post_init__()

    def draw(self, setting: Setting) -> Mapping[str, ArrayLike]:
        """Named arrays with an entry for each client. They are saved, and are the partition's `truth`."""
        return {}

    def change_x(self, x: Array, batch: Batch) -> Array:
        """The shifted features, in the same shape. fedskew rounds and clips them back to x's type.

        Of a table, x holds the numeric columns, as float64 with NaN for gaps.
        """
        return x

    def change_y(self, y: Array, batch: Batch) -> Array:
        """The shifted labels. Class labels must stay among `batch.classes`."""
        return y


def as_list(given: Any) -> tuple[Any, ...]:
    """One value or several, as a tuple."""
    if hasattr(given, "tolist"):
        given = given.tolist()
    if isinstance(given, set | frozenset):
        given = sorted(given)
    return tuple(given) if isinstance(given, list | tuple | range) else (given,)


def check_levels(name: str, given: Any, low: float = -math.inf, high: float = math.inf) -> Any:
    """Check a level, or a list of levels."""
    levels = as_list(given)
    if not levels:
        raise FedSkewError(f"{name} needs at least one value.")
    for level in levels:
        check_number(name, level, low, high)
    return given if np.ndim(given) == 0 else levels


def levels(given: float | Sequence[float], clients: int) -> Array:
    """Each client's level: rising from 0 at client 0 to one number, or a list's values in turn."""
    if isinstance(given, Sequence):
        return np.resize(np.array(given, np.float64), clients)
    return given * np.arange(clients) / max(clients - 1, 1)
