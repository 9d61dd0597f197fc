"""A partition's shifts with their drawn parameters, applied in order."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from fedskew.core.arrays import BLOCK_VALUES, Array, Cells, Codes, Mask, Rows, cast_back, chunks
from fedskew.core.encode import locate
from fedskew.core.errors import FedSkewError
from fedskew.core.streams import key, uniform_at
from fedskew.core.text import listed, option
from fedskew.data.cells import concat, holds_arrays
from fedskew.data.schema import Schema
from fedskew.data.sparse import is_sparse
from fedskew.splitting.shifts.base import Batch, Block, Shift, changes
from fedskew.splitting.shifts.drift import Drift, drifted, is_known, plain
from fedskew.splitting.shifts.images import Blur, Rotate
from fedskew.splitting.values import Unknown, spelling

# A shift such as noise fills a sparse matrix. One read may give this many values: 1.2 GB.
_MOST_FILLED = 100_000_000


def truth_names(shifts: Sequence[Shift | Unknown]) -> list[str]:
    """Each shift's key in `truth`: 'rotate', and 'rotate-2' for a second one."""
    names = [spelling(shift.name if isinstance(shift, Unknown) else type(shift).__name__) for shift in shifts]
    return [f"{name}-{n + 1}" if (n := names[:i].count(name)) else name for i, name in enumerate(names)]


def goes_by_part(shifts: Sequence[Shift]) -> bool:
    """Whether any shift is kept to some parts."""
    return any(plain(each)._scope("on") for each in shifts if is_known(each))


def drift_shares(
    shifts: Sequence[Shift], truth: Mapping[str, Mapping[str, Array]], number: int
) -> dict[str, Array]:
    """The share of each client's rows that each drift has reached by a round."""
    named = zip(shifts, truth_names(shifts), strict=True)
    return {name: drifted(truth[name], number) for shift, name in named if isinstance(shift, Drift)}


@lru_cache(maxsize=8)
def matrix_columns(shape: tuple[int, ...]) -> tuple[str, ...] | None:
    """The names of a matrix's columns, given the shape of one row. Images have none."""
    return tuple(f"x{j}" for j in range(math.prod(shape))) if len(shape) <= 1 else None


def blocks_of(schema: Schema) -> tuple[Block, ...]:
    """What feature shifts may touch. The first block that a shift touches gets its main random stream."""
    columns = [column for column in schema.features if column.is_array and column.shifted]
    arrays = [Block("image" if column.kind == "image" else "vector", column.name) for column in columns]
    if len(guessed := [c.name for c in columns if c.kind == "image" and c.guessed]) > 1:
        raise FedSkewError(
            f"The columns {listed(guessed)} all hold images, and one may be a mask. Name those that the "
            f"shifts should change with {option('x')}."
        )
    places = {c.place: c.name for c in schema.features if c.place is not None and c.shifted}
    if not places:
        return tuple(arrays)
    numbers = Block("numbers", columns=tuple(places.get(place, "") for place in range(max(places) + 1)))
    return (*arrays, numbers) if len(arrays) == 1 else (numbers, *arrays)


@dataclass(frozen=True)
class _Step:
    """A shift, its keys in `truth` and for its `stream`, whom it is kept to, and its form in each block."""

    shift: Shift
    name: str
    stream: str
    labels: Array | None
    chooses: bool
    in_part: Mask | None
    drifts: bool
    in_block: Mapping[str | None, Shift]


@dataclass(frozen=True)
class Shifter:
    """Small and free of the data, so that it can travel to workers. Labels alone need no `blocks`.

    `row_part` is each row's place among the `parts`. Without it, all rows are in the first.
    """

    shifts: Sequence[Shift]
    truth: Mapping[str, Mapping[str, Array]]
    classes: Array | None
    class_names: tuple[str, ...] | None
    seed: int
    unlabelled: bool = False
    blocks: tuple[Block, ...] = ()
    numbers: Array | None = None
    round: int = 0
    parts: tuple[str, ...] = ("train",)
    row_part: Codes | None = None

    def __post_init__(self) -> None:
        for shift in map(plain, self.shifts):
            if isinstance(shift, Unknown):
                raise shift.error()

    @cached_property
    def changes_x(self) -> bool:
        """Whether any shift touches the features."""
        return any(changes(plain(shift), "change_x") for shift in self.shifts)

    @cached_property
    def changes_y(self) -> bool:
        """Whether any shift touches the labels."""
        return any(changes(plain(shift), "change_y") for shift in self.shifts)

    @cached_property
    def alike_clients(self) -> Array | None:
        """For each client, the first one whose features get the very same shifts, if that is known."""
        if not all(type(shift) in (Rotate, Blur) for shift in self.shifts):
            return None
        drawn = np.column_stack([a for name in truth_names(self.shifts) for a in self.truth[name].values()])
        _, firsts, which = np.unique(drawn, axis=0, return_index=True, return_inverse=True)
        return np.asarray(firsts[which.ravel()], np.int32)

    @cached_property
    def touched(self) -> dict[Block, list[str]]:
        """The blocks that some shift touches, each with the columns that may change."""
        found = {}
        for block in self.blocks:
            if shifts := [step.in_block[block.name] for step in self._steps if block.name in step.in_block]:
                names = {name for shift in shifts for name in shift._touches(block)} - {""}
                found[block] = sorted(names) if block.name is None else [block.name]
        return found

    @cached_property
    def _steps(self) -> list[_Step]:
        steps, shifts = [], list(map(plain, self.shifts))
        names = zip(truth_names(self.shifts), truth_names(shifts), strict=True)
        for given, shift, (name, own) in zip(self.shifts, shifts, names, strict=True):
            aimed, on = shift._aim(self.blocks) if changes(shift, "change_x") else [], shift._scope("on")
            steps.append(
                _Step(
                    shift,
                    name,
                    own,
                    self._scope(shift),
                    chooses=shift._scope("clients") is not None,
                    in_part=None if on is None else np.isin(self.parts, on),
                    drifts=given is not shift,
                    in_block={block.name: form for block, form in aimed},
                )
            )
        return steps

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
            self._scope(plain(shift))

    def _batch(
        self, step: _Step, client: int, rows: Rows, columns: tuple[str, ...] | None, *stream: str | None
    ) -> Batch:
        number = client if self.numbers is None else int(self.numbers[client])
        address = key(self.seed, step.stream, number, *stream)
        return Batch(number, rows, self._params(step, client), self.classes, columns, address)

    def _params(self, step: _Step, client: int) -> dict[str, Array]:
        return {name: drawn[client] for name, drawn in self.truth.get(step.name, {}).items()}

    def _reached(self, step: _Step, client: int, rows: Rows, y: Array, labels: Array | None) -> slice | Rows:
        """The places of the rows that a shift touches now."""
        share = drifted(self._params(step, client), self.round) if step.drifts else 1
        if not share or (step.chooses and not self.truth[step.name]["chosen"][client]):
            return slice(0)
        masks = [] if labels is None else [np.isin(y, labels)]
        if step.in_part is not None:
            masks.append(step.in_part[0 * rows if self.row_part is None else self.row_part[rows]])
        if share < 1:
            masks.append(uniform_at(key(self.seed, step.stream, "drift"), rows, 1)[:, 0] < share)
        return np.flatnonzero(np.all(masks, axis=0)) if masks else slice(None)

    def _relabel(
        self, step: _Step, client: int, rows: Rows, y: Array, columns: tuple[str, ...] | None
    ) -> None:
        """Apply one shift to y, in place. Unlabelled rows stay so."""
        if not changes(step.shift, "change_y"):
            return
        labels = self.classes if step.labels is None and self.unlabelled else step.labels
        where = self._reached(step, client, rows, y, labels)
        if len(rows[where]):
            new = np.asarray(step.shift.change_y(y[where], self._batch(step, client, rows[where], columns)))
            if self.classes is not None and not np.isin(new, self.classes).all():
                who = type(step.shift).__name__
                raise FedSkewError(f"{who} made a label that is not one of the partition's classes.")
            y[where] = new

    def labels(self, client: int, rows: Rows, y: Array) -> Array:
        """One client's labels after the shifts."""
        y = y.copy()
        for step in self._steps:
            self._relabel(step, client, rows, y, None)
        return y

    def features(self, client: int, rows: Rows, x: Cells, y: Array, block: Block) -> Cells:
        """A block of features after the shifts, given the labels before them. x may be reused."""
        if is_sparse(x):
            return self._sparse(client, rows, x, y, block)
        if holds_arrays(x):
            # Images of different sizes cannot be stacked.
            for i, image in enumerate(x):
                if image is not None:
                    x[i] = self.features(client, rows[i : i + 1], image[None].copy(), y[i : i + 1], block)[0]
            return x
        if x.dtype.kind not in "biuf":
            raise FedSkewError(
                f"Feature shifts need numbers, but x holds {x.dtype}. Pass a table if it has text."
            )
        parts = list(chunks(len(rows), max(1, BLOCK_VALUES // max(x[0].size, 1))))
        if len(parts) == 1:
            return self._dense(client, rows, x, y.copy(), block)
        for part in parts:
            x[part] = self._dense(client, rows[part], x[part], y[part].copy(), block)
        return x

    def _dense(self, client: int, rows: Rows, x: Array, y: Array, block: Block) -> Array:
        columns = block.columns or matrix_columns(x.shape[1:])
        for step in self._steps:
            where = self._reached(step, client, rows, y, step.labels)
            if block.name in step.in_block and len(rows[where]):
                stream = () if block.name == next(iter(step.in_block)) else (block.name,)
                batch, given = self._batch(step, client, rows[where], columns, *stream), x[where]
                changed = np.asarray(step.in_block[block.name].change_x(given, batch))
                if changed.shape != given.shape:
                    who = type(step.shift).__name__
                    raise FedSkewError(f"{who} changed the shape {given.shape} to {changed.shape}.")
                if isinstance(where, slice):
                    x = cast_back(changed, x.dtype)
                else:
                    x[where] = cast_back(changed, x.dtype)
            self._relabel(step, client, rows, y, columns)
        return x

    def _sparse(self, client: int, rows: Rows, x: Cells, y: Array, block: Block) -> Cells:
        """The values that the dense matrix would get, a few rows at a time."""
        parts, filled = [], 0
        for part in chunks(len(rows), max(1, BLOCK_VALUES // max(x.shape[1], 1))):
            parts.append(type(x)(self._dense(client, rows[part], x[part].toarray(), y[part].copy(), block)))
            filled += parts[-1].nnz - x[part].nnz
            if filled * len(rows) / part.stop > _MOST_FILLED:
                raise FedSkewError(
                    f"The shifts would fill the sparse x with more than {_MOST_FILLED:,} values for one "
                    "client. Keep them to some columns, or use Rescale with offset=0, which leaves zeros "
                    "as they are."
                )
        return concat(parts)
