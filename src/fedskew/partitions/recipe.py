"""Everything that decides a split, apart from the data."""

import json
from collections.abc import Sequence
from typing import Any

from fedskew.core.checks import check_number, check_whole
from fedskew.core.errors import FedSkewError
from fedskew.core.values import Unknown, Value, from_plain, to_plain, value
from fedskew.core.wording import either, option
from fedskew.data.arguments import is_text_list
from fedskew.schemes.base import Scheme
from fedskew.schemes.iid import IID
from fedskew.schemes.sizes import Sizes, as_sizes
from fedskew.schemes.strata import StrataLike, as_strata
from fedskew.schemes.subclasses import Subclasses
from fedskew.shifts.base import Shift

RECIPE_VERSION = 1


@value
class Recipe(Value):
    """The arguments of `partition`, as one value that goes to JSON and back.

    `x` is kept only where it names columns. Pass a recipe in place of the scheme to run it.

    Examples
    --------
    >>> recipe = fs.Recipe(fs.Dirichlet(0.5), clients=4, seed=1)
    >>> fs.Recipe.from_json(recipe.to_json())
    Recipe(scheme=Dirichlet(alpha=0.5), clients=4, seed=1)
    >>> len(fs.partition(np.arange(100) % 5, recipe))
    4
    """

    scheme: Scheme = IID()
    clients: int | None = None
    label: str | None = None
    x: str | Sequence[str] | None = None
    sizes: Sizes | None = None
    min_size: int = 1
    iid_share: float = 0.0
    over: StrataLike | None = None
    within: Subclasses | None = None
    shifts: Sequence[Shift] = ()
    test: float = 0.0
    seed: int = 0

    def __post_init__(self) -> None:
        self._set("sizes", as_sizes(self.sizes))
        self._set("over", None if self.over is None else as_strata(self.over, "over"))
        self._set(
            "shifts",
            (self.shifts,) if isinstance(self.shifts, Value | type | str) else tuple(self.shifts or ()),
        )
        self._set("label", None if self.label is None else str(self.label))
        super().__post_init__()

    def _check(self) -> None:
        _need("scheme", self.scheme, Scheme, "fs.Dirichlet(alpha=0.5)")
        for shift in self.shifts:
            _need("shifts", shift, Shift, "[fs.Rotate([0, 90])]")
        if self.within is not None:
            _need("within", self.within, Subclasses, "fs.Subclasses(fs.Clusters(4), alpha=0.2)")
        if self.clients is not None:
            check_whole("clients", self.clients)
        check_whole("min_size", self.min_size, 0)
        check_whole("seed", self.seed, 0)
        check_number("iid_share", self.iid_share, 0, 1)
        if check_number("test", self.test, 0, 1) == 1:
            raise FedSkewError(
                f"{option('test', 1)} would leave nothing to train on. Give a share below 1, such as 0.2."
            )
        if self.x is not None and not is_text_list(self.x):
            raise FedSkewError("A recipe's x names columns. Pass the features themselves to partition().")
        if isinstance(self.scheme, Unknown):
            return
        if self.over is not None and self.scheme._places_rows():
            raise FedSkewError(
                f"{type(self.scheme).__name__} places rows by its own column, so leave "
                f"{either('`over`', '--over')} out."
            )
        if self.sizes is not None and (rival := self.scheme._fixes_sizes()):
            raise FedSkewError(
                f"{rival} makes shares equal, which contradicts {option('sizes')}. Leave one out."
            )

    def to_json(self) -> str:
        """The recipe as JSON. Arrays in it are written out in full."""
        return json.dumps({"fedskew_recipe": RECIPE_VERSION, **to_plain(self)["with"]})

    @classmethod
    def from_json(cls, text: str | bytes) -> "Recipe":
        """Read what `to_json` wrote. Nothing in the text is run or imported."""
        try:
            given = json.loads(text)
            if given.pop("fedskew_recipe", RECIPE_VERSION) > RECIPE_VERSION:
                raise FedSkewError("This recipe was written by a newer fedskew. Upgrade fedskew to read it.")
            return cls(**{name: from_plain(item) for name, item in given.items()})
        except FedSkewError:
            raise
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise FedSkewError(f"This is not a fedskew recipe: {error}") from None


def _need(slot: str, given: Any, kind: type, example: str) -> None:
    if not isinstance(given, kind | Unknown):
        hint = f" Call it: {given.__name__}(...)." if isinstance(given, type) else ""
        raise FedSkewError(f"{slot} must be a value such as {example}, not {given!r}.{hint}")
