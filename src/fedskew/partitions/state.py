"""Everything that a partition holds. This is what is saved."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from fedskew.core.arrays import crosstab, frozen, group, pieces, tally
from fedskew.core.encode import Coded
from fedskew.core.text import plural
from fedskew.core.types import Array, Codes, Counts, Owner, Rows
from fedskew.data.data import Data
from fedskew.data.schema import Schema
from fedskew.partitions.parts import PARTS, TRAIN
from fedskew.partitions.recipe import Recipe
from fedskew.partitions.target import Target
from fedskew.shifts.shifter import Shifter


@dataclass(frozen=True)
class State:
    """A split.

    Attributes
    ----------
    part
        Each row's place in `PARTS`, or None if the clients have no parts.
    schema
        What was known of a table's columns.
    fingerprints
        A mark of each column that decided the split.
    feature_marks
        A mark of the first rows of some features, if those decided it.
    order
        A mark of the rows' order, if they were a shuffled or filtered view of other data.
    strata
        What the scheme spread, if that was a column.
    """

    owner: Owner
    clients: int
    target: Target
    recipe: Recipe | None = None
    part: Codes | None = None
    names: Array | None = None
    truth: Mapping[str, Mapping[str, Array]] = field(default_factory=dict)
    schema: Schema = field(default_factory=Schema)
    fingerprints: Mapping[str, str] = field(default_factory=dict)
    feature_marks: Mapping[str, str] = field(default_factory=dict)
    order: str | None = None
    strata: Coded | None = None
    shift_seed: int = 0
    notes: tuple[str, ...] = ()

    def __getstate__(self) -> dict[str, Any]:
        # What is cached would come back as arrays that can be written to.
        return {entry.name: getattr(self, entry.name) for entry in fields(self)}

    @cached_property
    def shifter(self) -> Shifter:
        """The shifts, ready to apply to labels."""
        shifts, target = self.recipe.shifts if self.recipe else (), self.target
        return Shifter(
            shifts, self.truth, target.classes, target.class_names, self.shift_seed, target.unlabelled
        )

    @cached_property
    def sizes(self) -> Counts:
        """The number of rows of each client."""
        return frozen(tally(self.owner + np.int32(1), self.clients + 1)[1:])

    @property
    def left_out(self) -> int:
        """The number of rows that no client has."""
        return len(self.owner) - int(self.sizes.sum())

    @cached_property
    def rows(self) -> list[Rows]:
        """Each client's rows, in ascending order."""
        order = frozen(group(self.owner).astype(np.int64, copy=False))
        return pieces(order[self.left_out :], self.sizes)

    @property
    def client_names(self) -> Array:
        """Each client's id if the data had ids, or else its number."""
        return frozen(np.arange(self.clients) if self.names is None else self.names)

    @cached_property
    def counts(self) -> Counts:
        """Rows by client and class, before any label shift."""
        return frozen(self.count(self.target.coded.codes))

    def count(self, codes: Codes) -> Counts:
        """Rows by client and class, for these labels of the rows. Unlabelled rows are in no class."""
        table = crosstab(self.owner, self.clients, codes, len(self.target.coded.values))
        return table[:, int(self.target.unlabelled) :]

    def shifted_codes(self) -> Codes:
        """Each row's class after the label shifts. Needs no data."""
        coded = self.target.coded
        if not self.shifter.changes_y or self.target.kind != "classes":
            return coded.codes
        codes = coded.codes.copy()
        for client, rows in enumerate(self.rows):
            codes[rows] = np.searchsorted(
                coded.values, self.shifter.labels(client, rows, coded.values[codes[rows]])
            )
        return codes

    @property
    def parts(self) -> tuple[str, ...]:
        """The names of the parts that the clients have."""
        return PARTS[:1] if self.part is None else PARTS

    def only(self, part: str) -> "State":
        """The same clients with the rows of one part."""
        mine = (TRAIN if self.part is None else self.part) == PARTS.index(part)
        return replace(self, owner=np.where(mine, self.owner, -1), part=None)

    def headline(self) -> str:
        """The clients, rows and classes, counted."""
        rows, target = int(self.sizes.sum()), self.target
        counted = [plural(self.clients, "client"), plural(rows, "row")]
        if target.kind != "none":
            counted.append(plural(len(target.values), "bin" if target.kind == "numbers" else "class"))
        if target.unlabelled:
            counted.append(f"{plural(rows - int(self.counts.sum()), 'row')} unlabelled")
        return ", ".join(counted + ([f"{plural(self.left_out, 'row')} left out"] if self.left_out else []))


def described_by(data: Data) -> Schema:
    """What a split keeps of the data's schema: nothing under a name that fedskew made up."""
    own, schema = set(data.table.own_names), data.schema_so_far
    kept = (c for c in schema.columns if c.name in own and (data.table.named or c.role == "label"))
    return Schema.from_plain(replace(schema, columns=tuple(kept)).to_plain())
