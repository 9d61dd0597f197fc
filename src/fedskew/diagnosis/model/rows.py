"""What a site's rows hold. The model knows only tables: an image or a text comes as a few components."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from fedskew.core.arrays import Array, Mask

LabelKind: TypeAlias = Literal["none", "classes", "number", "time", "findings"]


@dataclass(frozen=True)
class Field:
    """A column of single values.

    Attributes
    ----------
    categories
        Their names. A code past the last stands for all that have no name.
    modelled
        False for an entry of a long vector, which is tested, but enters the model through components.
    block
        For a component, the image, vector or text column that it is of. No finding names a component.
    """

    name: str
    categories: Array | None = None
    is_date: bool = False
    modelled: bool = True
    block: str | None = None

    @property
    def named(self) -> int:
        """The number of categories."""
        return 0 if self.categories is None else len(self.categories)


@dataclass(frozen=True)
class RowLayout:
    """What the sites' rows hold.

    Attributes
    ----------
    classes
        The names of the classes or of the findings. For "time", those of a censored row and of an event.
    lumped
        Whether the last class stands for all that have no name.
    """

    fields: Sequence[Field]
    label: LabelKind = "none"
    classes: Sequence[Any] = ()
    lumped: bool = False
    has_images: bool = False
    has_subjects: bool = False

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
        Rows x fields, with NaN for missing values and codes for categories.
    y
        Codes of classes; numbers; for "time" a column of events and one of times; or a column of 0 and 1 for
        each finding. None without a label.
    subject
        A code that dependent rows share. None if all rows are independent.
    """

    values: Array
    y: Array | None
    subject: Array | None

    def __len__(self) -> int:
        return len(self.values)
