"""What a shift is, and what it is given."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from fedskew.core.arrays import Array, Rng, Rows
from fedskew.core.checks import check_choice, check_number
from fedskew.core.errors import FedSkewError
from fedskew.core.streams import normal_at, uniform_at
from fedskew.data.source import PARTS
from fedskew.splitting.shifts.own_fields import SCOPE, OwnFieldsInOrder, is_inherited
from fedskew.splitting.values import ADDED, Value, added_fields, value


@dataclass(frozen=True)
class Block:
    """Features that a shift gets as one array: an image or vector column, or a table's numbers together.

    The numbers have no `name`. Their `columns` are in the order of their places, with "" for those absent.
    """

    kind: Literal["numbers", "image", "vector"]
    name: str | None = None
    columns: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Setting:
    """What a shift knows about the split when it chooses each client's parameters.

    fedskew passes one to `Shift.draw`, so you need it only to write your own shift.

    Attributes
    ----------
    clients : int
        The number of clients.
    classes : numpy.ndarray or None
        The sorted classes. It is None unless the labels are classes, with one for each row.
    class_names : tuple of str or None
        The names of the classes, if they have any.
    columns : tuple of str or None
        The names of the numeric columns of a table or matrix. It is None for images, or if `partition` was
        not given the features.
    rng : numpy.random.Generator
        This shift's own random generator, which follows from the split's seed.
    chosen : numpy.ndarray or None
        The numbers of the clients that the shift's `clients` names, in that order. It is None if the shift
        applies to all.

    Examples
    --------
    >>> import fedskew as fs
    >>> from dataclasses import dataclass
    >>> @dataclass(frozen=True)
    ... class Offset(fs.Shift):
    ...     def draw(self, setting):
    ...         return {"amount": setting.rng.normal(size=setting.clients)}
    ...     def change_x(self, x, batch):
    ...         return x + batch.params["amount"]
    >>> part = fs.partition([0, 1] * 3, clients=3, shifts=[Offset()])
    >>> part.truth["offset"]["amount"].shape
    (3,)
    """

    clients: int
    classes: Array | None
    class_names: tuple[str, ...] | None
    columns: tuple[str, ...] | None
    rng: Rng
    chosen: Array | None = None

    @property
    def is_chosen(self) -> Array:
        """An array that says for each client whether the shift applies to it."""
        everyone = np.arange(self.clients)
        return np.isin(everyone, everyone if self.chosen is None else self.chosen)


@dataclass(frozen=True)
class Batch:
    """What a shift knows about the rows that it is changing, which all belong to one client.

    fedskew passes one to `Shift.change_x` and `Shift.change_y`, so you need it only to write your own shift.

    Attributes
    ----------
    client : int
        The client's number in the split as it was made, before any `select`.
    rows : numpy.ndarray
        The rows' numbers in the whole data.
    params : mapping
        This client's entry of each array that `Shift.draw` returned.
    classes : numpy.ndarray or None
        The sorted classes. It is None unless the labels are classes, with one for each row.
    columns : tuple of str or None
        In `change_x`, the names of the numeric columns of a table or matrix. It is None for images.

    Examples
    --------
    This shift sets about half of all values to 0, and the same ones at every reading:

    >>> import numpy as np
    >>> import fedskew as fs
    >>> from dataclasses import dataclass
    >>> @dataclass(frozen=True)
    ... class Dropout(fs.Shift):
    ...     def change_x(self, x, batch):
    ...         return x * (batch.uniform(*x.shape[1:]) < 0.5)
    >>> x, y = np.ones((100, 20)), [0, 1] * 50
    >>> fed = fs.partition(y, clients=2, shifts=[Dropout()]).bind(x, y)
    >>> round(float(fed[0][0].mean()), 1), np.array_equal(fed[0][0], fed[0][0])
    (0.5, True)
    """

    client: int
    rows: Rows
    params: Mapping[str, Any]
    classes: Array | None
    columns: tuple[str, ...] | None
    _address: int

    def uniform(self, *shape: int) -> Array:
        """Draw random numbers for each row, uniformly between 0 and 1.

        A row gets the same numbers at every call, in any batch and in any process. If you need two
        independent sets, draw them together with a larger shape.

        Parameters
        ----------
        *shape : int
            The shape of the numbers for one row. Leave it out to get one number for each row.

        Returns
        -------
        numpy.ndarray
            An array of the shape `(len(rows), *shape)`.
        """
        return uniform_at(self._address, self.rows, math.prod(shape)).reshape(len(self.rows), *shape)

    def normal(self, *shape: int) -> Array:
        """Draw random numbers for each row, from the standard normal distribution.

        A row gets the same numbers at every call, in any batch and in any process. If you need two
        independent sets, draw them together with a larger shape.

        Parameters
        ----------
        *shape : int
            The shape of the numbers for one row. Leave it out to get one number for each row.

        Returns
        -------
        numpy.ndarray
            An array of the shape `(len(rows), *shape)`.
        """
        return normal_at(self._address, self.rows, math.prod(shape)).reshape(len(self.rows), *shape)


@value
class Shift(Value, metaclass=OwnFieldsInOrder):
    """The base class of all shifts. A shift changes a client's features or labels when they are read.

    To write your own, derive a frozen dataclass from this class and define `change_x` or `change_y`. Define
    `draw` too if each client gets random parameters. Treat each row on its own, and take random numbers from
    `Batch.uniform` or `Batch.normal`. A row then has the same value whichever rows it is read with.

    Parameters
    ----------
    labels : list, optional
        Change only the rows that have one of these labels, after any earlier shifts.
    clients : list, optional
        Change only these clients, given by number, by name or by their `Nested` group.
    on : str or list of str, optional
        Change only these parts, out of "train", "val" and "test". The rows of `Partition.like` count as
        "test".

    Raises
    ------
    FedSkewError
        If `on` names an unknown part. `partition` raises it if `labels` or `clients` names one that does not
        exist, or if the shift defines neither `change_x` nor `change_y`.

    Examples
    --------
    >>> import numpy as np
    >>> import fedskew as fs
    >>> from dataclasses import dataclass
    >>> @dataclass(frozen=True)
    ... class Negate(fs.Shift):
    ...     def change_x(self, x, batch):
    ...         return -x
    >>> x, y = np.ones((2, 1)), [0, 1]
    >>> fed = fs.partition(y, clients=2, shifts=[Negate(clients=[1])]).bind(x, y)
    >>> fed[0][0].tolist(), fed[1][0].tolist()
    ([[1.0]], [[-1.0]])
    """

    labels: Sequence[Any] | None = dataclasses.field(default=None, kw_only=True)
    clients: Sequence[int | str] | None = dataclasses.field(default=None, kw_only=True, metadata=ADDED)
    on: str | Sequence[str] | None = dataclasses.field(default=None, kw_only=True, metadata=ADDED)

    def __post_init__(self) -> None:
        if self.labels is not None:
            self._set("labels", as_list(self.labels))
        if (clients := self._scope("clients")) is not None:
            self._set("clients", clients)
        if self._scope("on") == ():
            raise FedSkewError("on names no part. Leave it out to touch all.")
        for name in self._scope("on") or ():
            check_choice("on", name, PARTS)
        for name in SCOPE:
            # A method or a constant of that name must not be hidden.
            if hasattr(type(self), name) and name in added_fields(self) and vars(self).get(name) is None:
                vars(self).pop(name, None)
        super().__post_init__()

    def _scope(self, name: str) -> tuple[Any, ...] | None:
        """`clients` or `on`, unless it is not set, or is something of the subclass's own."""
        given = getattr(self, name, None) if is_inherited(self, name) else None
        return None if given is None else as_list(given)

    def _arguments(self) -> dict[str, Any]:
        given = super()._arguments()
        own = [name for name in added_fields(self) if hasattr(type(self), name) and name not in vars(self)]
        return {name: item for name, item in given.items() if name not in own}

    def _changes_at(self, drawn: Mapping[str, Array]) -> Array | bool:
        """For each client, whether what was drawn changes anything."""
        return True

    def draw(self, setting: Setting) -> Mapping[str, ArrayLike]:
        """Choose each client's parameters. `partition` calls this when it makes the split.

        Parameters
        ----------
        setting : Setting
            The clients, classes and columns of the split, and a random generator.

        Returns
        -------
        mapping
            Named arrays, each with one entry for each client. They are saved with the partition, appear in
            its `truth`, and come back in `Batch.params`. By default there are none.
        """
        return {}

    def change_x(self, x: Array, batch: Batch) -> Array:
        """Change the features of some rows. By default they stay as they are.

        A table's numeric columns come as one matrix of float64, with NaN for missing values. Each of its
        image or vector columns comes in a call of its own. fedskew converts the result back to the data's
        type, and rounds and clips it if that is an integer type.

        Parameters
        ----------
        x : numpy.ndarray
            The features of some rows of one client.
        batch : Batch
            Which client and rows these are, and what `draw` gave that client.

        Returns
        -------
        numpy.ndarray
            The changed features, in the same shape.
        """
        return x

    def change_y(self, y: Array, batch: Batch) -> Array:
        """Change the labels of some rows. By default they stay as they are.

        Class labels must stay among `batch.classes`.

        Parameters
        ----------
        y : numpy.ndarray
            The labels of some rows of one client.
        batch : Batch
            Which client and rows these are, and what `draw` gave that client.

        Returns
        -------
        numpy.ndarray
            The changed labels, in the same shape.
        """
        return y

    def _aim(self, blocks: Sequence[Block]) -> list[tuple[Block, "Shift"]]:
        """The blocks that this shift touches, each with the shift as it applies there."""
        return [(block, self) for block in blocks]

    def _touches(self, block: Block) -> Sequence[str]:
        """The columns of a table's numbers that it may change."""
        return block.columns or ()


# A subclass's own field of either name must not inherit a default.
del Shift.clients, Shift.on


def changes(shift: Shift, method: str) -> bool:
    """Whether a shift has a `change_x` or a `change_y` of its own."""
    return getattr(type(shift), method) is not getattr(Shift, method)


def check_methods(shift: Shift) -> None:
    """Refuse a shift whose method is misspelt, since it would quietly do nothing."""
    who, hooks = type(shift).__name__, ("change_x", "change_y")
    for name in dir(shift):
        meant = [hook for hook in hooks if name.lower().replace("_", "") == hook.replace("_", "")]
        if meant and not name.startswith("_") and name != meant[0] and not changes(shift, meant[0]):
            raise FedSkewError(f"{who} has a method {name}, which fedskew never calls. Name it {meant[0]}.")
    if not any(changes(shift, hook) for hook in hooks):
        raise FedSkewError(f"{who} changes nothing. A shift needs a method change_x or change_y.")


def as_list(given: Any) -> tuple[Any, ...]:
    """One value or several, as a tuple."""
    if hasattr(given, "tolist"):
        given = given.tolist()
    if isinstance(given, set | frozenset):
        given = sorted(given)
    several = given if isinstance(given, list | tuple | range) else (given,)
    return tuple(one.item() if isinstance(one, np.generic) else one for one in several)


def check_levels(name: str, given: Any, low: float = -math.inf, high: float = math.inf) -> Any:
    """Check a level, or a list of levels."""
    levels = as_list(given)
    if not levels:
        raise FedSkewError(f"{name} needs at least one value.")
    for level in levels:
        check_number(name, level, low, high)
    return given if np.ndim(given) == 0 else levels


def levels(given: float | Sequence[float], setting: Setting) -> Array:
    """Each client's level: rising from 0 at client 0 to one number, or a list's values in turn.

    Of clients that are named, each gets the one number, and all others get 0.
    """
    clients, chosen = setting.clients, setting.chosen
    if chosen is None and not isinstance(given, Sequence):
        return given * np.arange(clients) / max(clients - 1, 1)
    level, chosen = np.zeros(clients), np.arange(clients) if chosen is None else chosen
    level[chosen] = np.resize(np.array(given, np.float64), len(chosen))
    return level
