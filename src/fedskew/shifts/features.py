"""Shifts of any numeric features."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from fedskew.core.checks import check_number
from fedskew.core.errors import FedSkewError
from fedskew.core.streams import key, normal_at
from fedskew.core.text import listed
from fedskew.core.types import Array
from fedskew.core.values import value
from fedskew.shifts.base import Batch, Setting, Shift, as_list, check_levels, levels


def _chosen(wanted: Sequence[Any] | None, names: tuple[str, ...] | None, who: str) -> Array:
    """1 for each numeric column that a shift touches, else 0."""
    if wanted is None:
        return np.ones(1 if names is None else len(names))
    if names is None:
        raise FedSkewError(
            f"{who} names columns, but x is neither a table nor a matrix. Leave `columns` out."
        )
    folded = [name.strip().casefold() for name in names]
    mask = np.zeros(len(names))
    for column in wanted:
        spellings = [s for s in (str(column).casefold(), f"x{column}") if s in folded]
        if not spellings:
            raise FedSkewError(
                f"{who} names {column!r}, but the numeric feature columns are {listed(names, 20)}."
            )
        mask[names.index(column) if column in names else folded.index(spellings[0])] = 1
    return mask


@value
class Noise(Shift):
    """Gaussian noise. Client k of K gets the deviation sigma * k / (K - 1), as in NIID-Bench.

    Parameters
    ----------
    sigma : float or list
        In the data's own units: 25 on bytes is 0.1 on pixels from 0 to 1. A list's values go to the
        clients in turn.
    columns : list, optional
        The names or positions of the columns to touch. By default all numeric ones.
    """

    sigma: float | Sequence[float]
    columns: Sequence[str | int] | None = None

    def _check(self) -> None:
        self._set("sigma", check_levels("sigma", self.sigma, 0))
        self._set("columns", None if self.columns is None else as_list(self.columns))

    def draw(self, setting: Setting) -> Mapping[str, Array]:
        """Each client's `sigma`."""
        if setting.columns is not None:
            _chosen(self.columns, setting.columns, "Noise")
        return {"sigma": levels(self.sigma, setting.clients)}

    def change_x(self, x: Array, batch: Batch) -> Array:
        """Add the noise."""
        if not batch.params["sigma"]:
            return x
        noise = batch.normal(*x.shape[1:])
        noise *= batch.params["sigma"] * (
            1 if self.columns is None else _chosen(self.columns, batch.columns, "Noise")
        )
        noise += x
        return noise


@value
class Rescale(Shift):
    """A gain and an offset for each client and numeric column, like differently calibrated instruments.

    An image gets one gain and one offset for all its values.

    Parameters
    ----------
    gain : float
        The deviation of the gains' logarithms: 0.2 is about 20% up or down.
    offset : float
        The deviation of the offsets, in the data's own units.
    columns : list, optional
        The names or positions of the columns to touch. By default all numeric ones.
    """

    gain: float = 0.2
    offset: float = 0.5
    columns: Sequence[str | int] | None = None

    def _check(self) -> None:
        check_number("gain", self.gain, 0, 10)
        check_number("offset", self.offset, 0)
        self._set("columns", None if self.columns is None else as_list(self.columns))

    def draw(self, setting: Setting) -> Mapping[str, Array]:
        """Each client's `key`, and the `gain` and `offset` that follow from it if the columns are known."""
        keys = setting.rng.integers(2**62, size=setting.clients)
        if setting.columns is None:
            return {"key": keys}
        gain, offset = self._calibration(keys, setting.columns)
        return {"key": keys, "gain": gain, "offset": offset}

    def _calibration(self, keys: Array, names: tuple[str, ...] | None) -> tuple[Array, Array]:
        """Gains and offsets, clients x columns. They follow a column's name, not its place."""
        cells = keys.astype(np.uint64)[:, None] ^ _name_keys(names or ("",))
        draws = (
            normal_at(0, cells.ravel(), 2).reshape(*cells.shape, 2)
            * _chosen(self.columns, names, "Rescale")[:, None]
        )
        return np.exp(self.gain * draws[..., 0]), self.offset * draws[..., 1]

    def change_x(self, x: Array, batch: Batch) -> Array:
        """x * gain + offset."""
        gain, offset = self._calibration(np.array([batch.params["key"]]), batch.columns)
        kind = np.result_type(x.dtype, np.float32)
        scaled: Array = x * gain[0].astype(kind)
        scaled += offset[0].astype(kind)
        return scaled


@lru_cache(maxsize=8)
def _name_keys(names: tuple[str, ...]) -> Array:
    return np.array([key(0, name) for name in names], np.uint64)
