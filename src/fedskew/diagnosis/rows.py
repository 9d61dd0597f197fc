"""A site's rows, and the layout that all sites share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fedskew.core.arrays import Array, Mask
from fedskew.data.schema import Kind


@dataclass(frozen=True)
class Field:
    """A column of single values. An entry of a long vector is tested on its own, but not `modelled`.

    A code past the last of the `categories` stands for all that have no name.
    """

    name: str
    categories: Array | None = None
    is_date: bool = False
    modelled: bool = True

    @property
    def named(self) -> int:
        """The number of categories."""
        return 0 if self.categories is None else len(self.categories)


@dataclass(frozen=True)
class Block:
    """An image, vector or text column, as `width` numbers a row."""

    width: int
    kind: Kind | None


@dataclass(frozen=True)
class Layout:
    """What the sites' rows hold. With `lumped`, the last class stands for all the rare ones."""

    fields: Sequence[Field]
    blocks: Sequence[Block]
    classes: Sequence[Any] | None = None
    numeric: bool = False
    lumped: bool = False

    @property
    def labelled(self) -> bool:
        """Whether there is a label."""
        return self.numeric or self.classes is not None

    @property
    def has_features(self) -> bool:
        """Whether there is anything besides the label."""
        return bool(self.fields or self.blocks)

    @cached_property
    def is_number(self) -> Mask:
        """Which fields are no categories."""
        return np.array([field.categories is None for field in self.fields], bool)


@dataclass(frozen=True)
class SiteRows:
    """One site's rows.

    Attributes
    ----------
    values
        Rows x fields, with NaN for gaps and codes for categories.
    blocks
        A dense or sparse matrix for each block.
    y
        Codes of classes, or numbers.
    subject
        A code that dependent rows share. None if all rows are independent.
    fewest
        No sum may rest on fewer subjects than this. It is 1 where the rows are pooled anyway.
    """

    values: Array
    blocks: Sequence[Any]
    y: Array | None
    subject: Array | None
    fewest: int = 1

    def __len__(self) -> int:
        return len(self.values)
