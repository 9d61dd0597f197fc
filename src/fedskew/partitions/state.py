"""Everything that a partition holds. This is what is saved."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from fedskew.core.types import Array
from fedskew.partitions.recipe import Recipe
from fedskew.partitions.target import Target
from fedskew.shifts.shifter import Shifter


@dataclass(frozen=True)
class State:
    """`held` marks the test rows. `label` is a table's label column, and `apart` its non-features."""

    owner: Array
    clients: int
    target: Target
    recipe: Recipe | None = None
    held: Array | None = None
    names: Array | None = None
    truth: Mapping[str, Mapping[str, Array]] = field(default_factory=dict)
    label: str | None = None
    apart: tuple[str, ...] = ()
    shift_seed: int = 0
    notes: tuple[str, ...] = ()

    @cached_property
    def shifter(self) -> Shifter:
        """The shifts, ready to apply."""
        shifts = self.recipe.shifts if self.recipe else ()
        return Shifter(shifts, self.truth, self.target.classes, self.target.names, self.shift_seed)
