"""A partition's shifts with their drawn parameters, applied in order."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from fedskew.core.arrays import chunks
from fedskew.core.encode import locate
from fedskew.core.errors import FedSkewError
from fedskew.core.streams import key
from fedskew.core.types import Array
from fedskew.core.values import Unknown, spelling
from fedskew.shifts.base import Batch, Shift
from fedskew.shifts.images import Blur, Rotate

# Rows pass through in blocks of about this many values, which stay in the processor's cache.
BLOCK_VALUES = 1 << 19


def truth_names(shifts: Sequence[Shift | Unknown]) -> list[str]:
    """Each shift's key in `truth`: 'rotate', and 'rotate-2' for a second one."""
    names = [spelling(shift.name if isinstance(shift, Unknown) else type(shift).__name__) for shift in shifts]
    return [f"{name}-{n + 1}" if (n := names[:i].count(name)) else name for i, name in enumerate(names)]


@lru_cache(maxsize=8)
def matrix_columns(shape: tuple[int, ...]) -> tuple[str, ...] | None:
    """The names of a matrix's columns, given the shape of one row. Images have none."""
    return tuple(f"x{j}" for j in range(math.prod(shape))) if len(shape) <= 1 else None


def cast_back(values: Array, dtype: np.dtype[Any]) -> Array:
    """Values in the type that they came in. Integers round and clip, and never wrap."""
    if values.dtype == dtype or dtype.kind not in "biu":
        return values.astype(dtype, copy=False)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if values.dtype.kind == "f" and dtype.itemsize > 2:
        values = values.astype(np.float64, copy=False)
    # The largest 64-bit integers round up as floats, and would wrap.
    rounded = np.rint(values, dtype=np.result_type(values.dtype, np.float32))
    return np.asarray(np.clip(rounded, low, high - (high >> 53), out=rounded).astype(dtype))


@dataclass(frozen=True)
class Shifter:
    """Small and free of the data, so that it can travel to workers."""

    shifts: Sequence[Shift]
    truth: Mapping[str, Mapping[str, Array]]
    classes: Array | None
    class_names: tuple[str, ...] | None
    seed: int

    def __post_init__(self) -> None:
        for shift in self.shifts:
            if isinstance(shift, Unknown):
                raise shift.error()

    @cached_property
    def changes_x(self) -> bool:
        """Whether any shift touches the features."""
        return any(type(shift).change_x is not Shift.change_x for shift in self.shifts)

    @cached_property
    def changes_y(self) -> bool:
        """Whether any shift touches the labels."""
        return any(type(shift).change_y is not Shift.change_y for shift in self.shifts)

    @cached_property
    def alike_clients(self) -> Array | None:
        """For each client, the first one whose features get the very same shifts, if that is known."""
        if not all(type(shift) in (Rotate, Blur) for shift in self.shifts):
            return None
        drawn = np.column_stack([a for name in truth_names(self.shifts) for a in self.truth[name].values()])
        _, firsts, which = np.unique(drawn, axis=0, return_index=True, return_inverse=True)
        return np.asarray(firsts[which.ravel()], np.int32)

    def may_touch(self, column: str) -> bool:
        """Whether any shift may change a table's column."""
        lists = [getattr(s, "columns", None) for s in self.shifts if type(s).change_x is not Shift.change_x]
        return any(
            names is None or column.casefold() in (str(n).casefold() for n in names) for names in lists
        )

    @cached_property
    def _steps(self) -> list[tuple[Shift, str, Array | None]]:
        return [
            (shift, name, self._scope(shift))
            for shift, name in zip(self.shifts, truth_names(self.shifts), strict=True)
        ]

    def _scope(self, shift: Shift) -> Array | None:
        if shift.labels is None:
            return None
        who = type(shift).__name__
        if self.classes is None:
            raise FedSkewError(f"{who} has labels=, which needs one class label a row.")
        return self.classes[locate(shift.labels, self.classes, who, self.class_names)]

    def check(self) -> None:
        """Fail now if a shift names a label that the data lacks."""
        for shift in self.shifts:
            self._scope(shift)

    def _turns(
        self, client: int, rows: Array, y: Any, columns: tuple[str, ...] | None
    ) -> Iterator[tuple[Shift, Any, Batch]]:
        """Each shift with the rows that it touches. `y` is updated in place after each turn."""
        for shift, name, scope in self._steps:
            where = slice(None) if scope is None else np.flatnonzero(np.isin(y, scope))
            params = {label: drawn[client] for label, drawn in self.truth.get(name, {}).items()}
            batch = Batch(client, rows[where], params, self.classes, columns, key(self.seed, name, client))
            if len(batch.rows):
                yield shift, where, batch
                if type(shift).change_y is not Shift.change_y:
                    y[where] = self._checked(shift, np.asarray(shift.change_y(y[where], batch)))

    def _checked(self, shift: Shift, y: Array) -> Array:
        if self.classes is not None and not np.isin(y, self.classes).all():
            raise FedSkewError(
                f"{type(shift).__name__} made a label that is not one of the partition's classes."
            )
        return y

    def labels(self, client: int, rows: Array, y: Array) -> Array:
        """One client's labels after the shifts."""
        y = y.copy()
        for _ in self._turns(client, rows, y, None):
            pass
        return y

    def features(self, client: int, rows: Array, x: Any, y: Array) -> Any:
        """One client's features after the shifts, given its labels before them. An array may be reused."""
        if not self.changes_x or not len(rows):
            return x
        if not isinstance(x, np.ndarray):
            return self._table(client, rows, x, y)
        if x.dtype == object and isinstance(x[0], np.ndarray):
            # Images of different sizes cannot be stacked.
            for i, image in enumerate(x):
                x[i] = self.features(client, rows[i : i + 1], image[None].copy(), y[i : i + 1])[0]
            return x
        if x.dtype.kind not in "biuf":
            raise FedSkewError(
                f"Feature shifts need numbers, but x holds {x.dtype}. Pass a table if it has text."
            )
        return self._array(client, rows, x, y, matrix_columns(x.shape[1:]))

    def _array(self, client: int, rows: Array, x: Array, y: Array, columns: tuple[str, ...] | None) -> Array:
        parts = list(chunks(len(rows), max(1, BLOCK_VALUES // max(x[0].size, 1))))
        for part in parts:
            block = x[part]
            for shift, where, batch in self._turns(client, rows[part], y[part].copy(), columns):
                given = block[where]
                changed = np.asarray(shift.change_x(given, batch))
                if changed.shape != given.shape:
                    raise FedSkewError(
                        f"{type(shift).__name__} changed the shape {given.shape} to {changed.shape}."
                    )
                if isinstance(where, slice):
                    block = cast_back(changed, x.dtype)
                else:
                    block[where] = cast_back(changed, x.dtype)
            if len(parts) == 1:
                return block
            x[part] = block
        return x

    def _table(self, client: int, rows: Array, table: Any, y: Array) -> Any:
        """Shift the numeric columns, and write back only the cells that changed."""
        import narwhals as nw

        frame = nw.from_native(table, eager_only=True)
        numeric = [
            frame.get_column(n) for n, kind in frame.schema.items() if kind.is_integer() or kind.is_float()
        ]
        if not numeric:
            raise FedSkewError("Feature shifts need numbers, but the table has no numeric feature column.")
        arrows = [series.to_arrow() for series in numeric]
        before = np.column_stack(
            [column.to_numpy(zero_copy_only=False).astype(np.float64) for column in arrows]
        )
        after = self._array(client, rows, before.copy(), y, tuple(str(series.name) for series in numeric))
        touched = (after != before) & ~np.isnan(before) & ~np.isnan(after)
        changed = []
        for j in np.flatnonzero(touched.any(axis=0)):
            places = np.flatnonzero(touched[:, j])
            dtype = arrows[j].slice(0, 0).to_numpy(zero_copy_only=False).dtype
            changed.append(numeric[j].scatter(places, cast_back(after[places, j], dtype)))
        return frame.with_columns(changed).to_native() if changed else table
