"""Shifts of any numeric features."""

import re
from collections.abc import Mapping, Sequence
from copy import copy
from functools import lru_cache
from typing import Any

import numpy as np

from fedskew.core.checks import check_number
from fedskew.core.errors import FedSkewError
from fedskew.core.streams import key, normal_at
from fedskew.core.text import listed
from fedskew.core.types import Array
from fedskew.core.values import value
from fedskew.shifts.base import Batch, Block, Setting, Shift, as_list, check_levels, levels


@lru_cache(maxsize=8)
def _places(wanted: tuple[Any, ...], names: tuple[str, ...] | None, who: str) -> list[int]:
    """The places of the columns that a shift names, by name in any letter case or by position."""
    if names is None:
        raise FedSkewError(
            f"{who} names columns, but x is neither a table nor a matrix. Leave `columns` out."
        )
    known = {name.strip().casefold(): place for place, name in reversed(list(enumerate(names))) if name}
    known |= {name: place for place, name in enumerate(names) if name}
    # Among columns called x1, x2 and so on, 1 means x1.
    places, numbered = [], any(re.fullmatch(r"x?\d+", name) for name in names)
    for column in wanted:
        spellings = [known[s] for s in (str(column), str(column).casefold(), f"x{column}") if s in known]
        by_position = isinstance(column, int) and not numbered and 0 <= column < len(names) and names[column]
        if not spellings and not by_position:
            raise FedSkewError(
                f"{who} names {column!r}, but the numeric feature columns are "
                f"{listed(filter(None, names), 20)}."
            )
        places.append(spellings[0] if spellings else column)
    return places


class _ByColumn(Shift):
    """A shift that `columns` can keep to some of the numbers, and to some image or vector columns."""

    columns: Sequence[str | int] | None

    def _chosen(self, names: tuple[str, ...] | None) -> Array:
        """1 for each numeric column that it touches, else 0."""
        mask = np.full(1 if names is None else len(names), float(self.columns is None))
        if self.columns is not None:
            mask[_places(tuple(self.columns), names, type(self).__name__)] = 1
        return mask

    def _aim(self, blocks: Sequence[Block]) -> list[tuple[Block, Shift]]:
        if self.columns is None:
            return super()._aim(blocks)
        arrays = {block.name.casefold(): block for block in blocks if block.name is not None}
        whole = [arrays[str(name).casefold()] for name in self.columns if str(name).casefold() in arrays]
        aimed = [(block, self._on(None)) for block in blocks if block in whole]
        rest = tuple(name for name in self.columns if str(name).casefold() not in arrays)
        for block in sorted(blocks, key=lambda block: block.kind != "numbers")[: bool(rest)]:
            if block.columns is not None:
                rest = tuple(
                    block.columns[place] for place in _places(rest, block.columns, type(self).__name__)
                )
            aimed += [] if block in whole else [(block, self._on(rest))]
        return sorted(aimed, key=lambda entry: blocks.index(entry[0]))

    def _on(self, columns: tuple[str | int, ...] | None) -> Shift:
        narrowed = copy(self)
        narrowed._set("columns", columns)
        return narrowed

    def _touches(self, block: Block) -> Sequence[str]:
        return super()._touches(block) if self.columns is None else list(map(str, self.columns))


@value
class Noise(_ByColumn):
    """Gaussian noise. Client k of K gets the deviation sigma * k / (K - 1), as in NIID-Bench.

    Parameters
    ----------
    sigma : float or list
        In the data's own units: 25 on bytes is 0.1 on pixels from 0 to 1. A list's values go to the
        clients in turn.
    columns : list, optional
        The columns to touch, by name or by position among the numeric ones. By default all numeric, image
        and vector features.
    """

    sigma: float | Sequence[float]
    columns: Sequence[str | int] | None = None

    def _check(self) -> None:
        self._set("sigma", check_levels("sigma", self.sigma, 0))
        self._set("columns", None if self.columns is None else as_list(self.columns))

    def draw(self, setting: Setting) -> Mapping[str, Array]:
        """Each client's `sigma`."""
        if setting.columns is not None:
            self._chosen(setting.columns)
        return {"sigma": levels(self.sigma, setting)}

    def _changes_at(self, drawn: Mapping[str, Array]) -> Array:
        return np.asarray(drawn["sigma"] > 0)

    def change_x(self, x: Array, batch: Batch) -> Array:
        """Add the noise."""
        if not batch.params["sigma"]:
            return x
        noise = batch.normal(*x.shape[1:])
        noise *= batch.params["sigma"] * (1 if self.columns is None else self._chosen(batch.columns))
        noise += x
        return noise


@value
class Rescale(_ByColumn):
    """A gain and an offset for each client and numeric column, like differently calibrated instruments.

    An image gets one gain and one offset for all its values.

    Parameters
    ----------
    gain : float
        The deviation of the gains' logarithms: 0.2 is about 20% up or down.
    offset : float
        The deviation of the offsets, in the data's own units.
    columns : list, optional
        The columns to touch, by name or by position among the numeric ones. By default all numeric, image
        and vector features.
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
        gain[~setting.is_chosen], offset[~setting.is_chosen] = 1, 0
        return {"key": keys, "gain": gain, "offset": offset}

    def _calibration(self, keys: Array, names: tuple[str, ...] | None) -> tuple[Array, Array]:
        """Gains and offsets, clients x columns. They follow a column's name, not its place."""
        cells = keys.astype(np.uint64)[:, None] ^ _name_keys(names or ("",))
        draws = normal_at(0, cells.ravel(), 2).reshape(*cells.shape, 2) * self._chosen(names)[:, None]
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
