"""What a shift is, and what it is given."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from fedskew.core.checks import check_choice, check_number
from fedskew.core.errors import FedSkewError
from fedskew.core.part_names import PARTS
from fedskew.core.streams import normal_at, uniform_at
from fedskew.core.types import Array, Rng, Rows
from fedskew.core.values import ADDED, Value, value
from fedskew.shifts.own_fields import SCOPE, OwnFieldsInOrder, is_inherited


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
    """What `Shift.draw` may draw its parameters from.

    Attributes
    ----------
    clients : int
        The number of clients.
    classes, class_names : array and tuple of str, or None
        The sorted classes, unless the labels are numbers or sets; and their names, if they have any.
    columns : tuple of str or None
        The numeric columns of a table or matrix. None for images, or if x was not given.
    rng : numpy.random.Generator
        This shift's own generator.
    chosen : array of int or None
        The clients that the shift's `clients` names, in that order. No others are touched.
    """

    clients: int
    classes: Array | None
    class_names: tuple[str, ...] | None
    columns: tuple[str, ...] | None
    rng: Rng
    chosen: Array | None = None

    @property
    def is_chosen(self) -> Array:
        """For each client, whether the shift may touch it."""
        everyone = np.arange(self.clients)
        return np.isin(everyone, everyone if self.chosen is None else self.chosen)


@dataclass(frozen=True)
class Batch:
    """Some rows of one client, as `Shift.change_x` and `Shift.change_y` get them.

    Attributes
    ----------
    client : int
        The client's number in the split as it was made, before any `select`.
    rows : array of int
        The rows' numbers in the whole data.
    params : mapping
        This client's entry of everything that the shift drew.
    classes, columns
        As in `Setting`.
    """

    client: int
    rows: Rows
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
class Shift(Value, metaclass=OwnFieldsInOrder):
    """Something that happens to a client's rows when they are read.

    For a shift of your own, derive a frozen dataclass from this and write `change_x` or `change_y`, and
    `draw` if clients get random parameters. Treat each row on its own, and take random numbers from
    the batch, so that a row's value does not depend on what it is read with.

    Parameters
    ----------
    labels : list, optional
        Touch only the rows that have these labels when the shift's turn comes.
    clients : list, optional
        Touch only these clients, given by number, by name or by their `Nested` group. One level, such as
        a rate of noise, then holds for each of them, and a list's levels go to them in turn.
    on : "train", "val", "test" or a list of those, optional
        Touch only these parts. What `like` spreads counts as a test part.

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
            if hasattr(type(self), name) and name in self._added() and vars(self).get(name) is None:
                vars(self).pop(name, None)
        super().__post_init__()

    def _scope(self, name: str) -> tuple[Any, ...] | None:
        """`clients` or `on`, unless it is not set, or is something of the subclass's own."""
        given = getattr(self, name, None) if is_inherited(self, name) else None
        return None if given is None else as_list(given)

    def _arguments(self) -> dict[str, Any]:
        given = super()._arguments()
        own = [name for name in self._added() if hasattr(type(self), name) and name not in vars(self)]
        return {name: item for name, item in given.items() if name not in own}

    def _plain(self) -> "Shift":
        """The shift that does the work, if this one only says when."""
        return self

    def _changes_at(self, drawn: Mapping[str, Array]) -> Array | bool:
        """For each client, whether what was drawn changes anything."""
        return True

    def draw(self, setting: Setting) -> Mapping[str, ArrayLike]:
        """Named arrays with an entry for each client. They are saved, and are the partition's `truth`."""
        return {}

    def change_x(self, x: Array, batch: Batch) -> Array:
        """The shifted features, in the same shape. fedskew rounds and clips them back to x's type.

        A table's numeric columns come as one matrix of float64, with NaN for gaps. Each of its image or
        vector columns comes in a call of its own.
        """
        return x

    def change_y(self, y: Array, batch: Batch) -> Array:
        """The shifted labels. Class labels must stay among `batch.classes`."""
        return y

    def _aim(self, blocks: Sequence[Block]) -> list[tuple[Block, "Shift"]]:
        """The blocks that this shift touches, each with the shift as it applies there."""
        return [(block, self) for block in blocks]

    def _touches(self, block: Block) -> Sequence[str]:
        """The columns of a table's numbers that it may change."""
        return block.columns or ()


# A subclass's own field of either name must not inherit a default.
del Shift.clients, Shift.on


def plain(shift: Shift) -> Shift:
    """A shift, or the one inside a drift."""
    return shift._plain() if isinstance(shift, Shift) else shift


def is_known(shift: Shift) -> bool:
    """Whether this process has imported a saved shift's class."""
    return isinstance(plain(shift), Shift)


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
