"""The base of schemes that place each row by a column of their own, not by its label."""

from abc import abstractmethod
from typing import Any

from fedskew.core.encode import Coded
from fedskew.core.values import value
from fedskew.inputs.data import Data, name_or_values
from fedskew.schemes.base import Scheme


@value
class ByColumn(Scheme):
    """Its strata are the values of `by`."""

    by: Any

    def __post_init__(self) -> None:
        self._set("by", name_or_values(self.by, type(self).__name__))
        super().__post_init__()

    @abstractmethod
    def _strata(self, data: Data) -> Coded: ...
