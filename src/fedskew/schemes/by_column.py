"""The base of schemes that place each row by a column of their own, not by its label."""

from abc import abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from fedskew.core.encode import Coded
from fedskew.core.types import Array
from fedskew.core.values import value
from fedskew.data.columns import name_or_values
from fedskew.data.data import Data
from fedskew.schemes.base import Scheme


@value
class ByColumn(Scheme):
    """Its strata are the values of `by`."""

    by: str | ArrayLike

    @property
    def _by(self) -> str | Array:
        return self.by if isinstance(self.by, str) else np.asarray(self.by)

    def __post_init__(self) -> None:
        self._set("by", name_or_values(self.by, type(self).__name__))
        super().__post_init__()

    def _places_rows(self) -> bool:
        return True

    def _columns(self) -> tuple[str, ...]:
        return (self.by,) if isinstance(self.by, str) else ()

    @abstractmethod
    def _own_strata(self, data: Data) -> Coded: ...
