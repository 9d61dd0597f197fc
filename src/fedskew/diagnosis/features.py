"""What a site's rows hold, and the map from a row to numbers.

The coordinator fixes the map after round 1, and every site applies it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from fedskew.core.arrays import Array, Mask
from fedskew.data.cells import is_sparse
from fedskew.data.schema import Kind
from fedskew.diagnosis.coarse import fenced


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
class FeatureBlock:
    """An image, vector or text column, as `width` numbers a row."""

    width: int
    kind: Kind | None


@dataclass(frozen=True)
class RowLayout:
    """What the sites' rows hold. With `lumped`, the last class stands for all the rare ones."""

    fields: Sequence[Field]
    blocks: Sequence[FeatureBlock]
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
        Rows x fields, with NaN for missing values and codes for categories.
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


# Normal scores are linear between the knots that have these scores.
SCORES = np.linspace(-2.6, 2.6, 27)
# A curve along an axis is a sum of bell shapes with these centres.
BELLS = np.linspace(-2.25, 2.25, 6)


def to_scores(numbers: Array, knots: Array) -> Array:
    """Columns of numbers as normal scores, which no outlier or unit can sway. NaN stays NaN."""
    passed = np.zeros(numbers.shape, np.uint8)
    for knot in knots[1:-1]:
        passed += numbers >= knot
    low, width = np.take_along_axis(knots, passed, 0), np.take_along_axis(np.diff(knots, axis=0), passed, 0)
    beyond = numbers - low
    within = np.divide(beyond, width, out=np.sign(beyond), where=width > 0).clip(0, 1)
    return np.asarray(SCORES[0] + (passed + within) * (SCORES[1] - SCORES[0]), np.float32)


class Statistic(IntEnum):
    """What a number tells of its field."""

    LEVEL = 0
    SPREAD = 1
    MISSING = 2
    VALUE = 3


@dataclass(frozen=True)
class ColumnStatistics:
    """Every field as a few numbers, in the order of `Statistic`. At a missing value, only MISSING is not NaN.

    For each number, `field` is its column, `aspect` its `Statistic`, and `value` the value that it counts.
    """

    field: Array
    aspect: Array
    value: Array
    knots: Array

    def __call__(self, site: SiteRows) -> Array:
        """Rows x statistics."""
        scores = to_scores(site.values[:, self.field[self.aspect == Statistic.LEVEL]], self.knots)
        counted = self.aspect == Statistic.VALUE
        values = site.values[:, self.field[counted]]
        marks = np.where(np.isnan(values), np.nan, values == self.value[counted])
        missing = np.isnan(site.values[:, self.field[self.aspect == Statistic.MISSING]])
        return np.hstack([scores, np.abs(scores), missing, marks], dtype=np.float32)


@dataclass(frozen=True)
class Components:
    """A block's principal components. `weights` are those of words, and `rest` is the usual leftover."""

    mean: Array
    weights: Array
    axes: Array
    rest: float

    def __call__(self, block: Any) -> tuple[Array, Array]:
        """The rows' scores, and two measures of what those leave out, where noise and blur live."""
        if is_sparse(block):
            weighted, centre = block.multiply(self.weights).tocsr(), self.mean * self.weights
            scores = weighted @ self.axes - centre @ self.axes
            whole = weighted.power(2).sum(axis=1) - 2 * (weighted @ centre) + centre @ centre
        else:
            centred = block - self.mean
            scores, whole = centred @ self.axes, np.einsum("ij,ij->i", centred, centred)
        kept = np.square(scores).sum(axis=1)
        # The floor is far above the rounding error of what is left where nothing is.
        floor = 0.05 * self.rest + 1e-30
        rest = np.log1p(np.maximum(whole - kept, 0) / floor)
        left_out = np.column_stack([rest, rest - np.log1p(np.maximum(whole, 0) / floor)])
        return scores, left_out if self.rest > 0 else np.zeros_like(left_out)


@dataclass(frozen=True)
class FourierFeatures:
    """Random Fourier features (Rahimi and Recht 2007). Their means tell more than the inputs' means do."""

    frequencies: Array
    phases: Array

    def __call__(self, points: Array) -> Array:
        """Rows x Fourier features."""
        return np.asarray(np.cos(points @ self.frequencies + self.phases))


@dataclass(frozen=True)
class FeatureMap:
    """φ: a 1, then `linear`, `rest` and `waves`, made without a look at who has which row; then curves.

    The curves run along the axes on which sites differ, since a model's errors along those would pass for a
    difference in labelling. They are for models alone: a test of them would find what chose them.

    Attributes
    ----------
    aspects, waves, local_waves
        The column statistics, and Fourier features of the points and of the curves' axes. A survey's files
        hold these names.
    modelled, centre
        The statistics that enter the points, and the points' mean. Their other entries are components.
    to_linear, to_axes
        Matrices from the centred points to the linear features, and to the axes of the curves.
    raw, raw_centre, raw_scale
        The fields that also enter as standardised numbers, since scores flatten their tails.
    """

    aspects: ColumnStatistics
    components: Sequence[Components]
    modelled: Array
    centre: Array
    to_linear: Array
    waves: FourierFeatures
    to_axes: Array
    local_waves: FourierFeatures
    raw: Array
    raw_centre: Array
    raw_scale: Array

    @property
    def blind(self) -> dict[str, slice]:
        """The places in φ of the groups of features that tests may use."""
        ends = np.cumsum([1, self.to_linear.shape[1], 2 * len(self.components), len(self.waves.phases)])
        places = zip(("linear", "rest", "waves"), ends, ends[1:], strict=False)
        return {name: slice(start, stop) for name, start, stop in places if stop > start}

    @property
    def blind_width(self) -> int:
        """Where the curves begin."""
        return max((place.stop for place in self.blind.values()), default=1)

    @property
    def width(self) -> int:
        """The length of φ."""
        curves = len(BELLS) * len(self.to_axes.T) + len(self.raw) + len(self.local_waves.phases)
        return self.blind_width + curves

    def __call__(self, site: SiteRows) -> tuple[Array, Array]:
        """φ, and the statistics."""
        statistics = self.aspects(site)
        blocks = [reduce(block) for reduce, block in zip(self.components, site.blocks, strict=True)]
        points = np.hstack(
            [statistics[:, self.modelled], *(scores for scores, _ in blocks)], dtype=np.float32
        )
        points = np.nan_to_num(points - self.centre)
        bells = np.exp(-np.square((points @ self.to_axes)[:, :, None] - BELLS) / 1.6)
        raw = np.nan_to_num((site.values[:, self.raw] - self.raw_centre) / self.raw_scale).clip(-6, 6)
        parts = [points @ self.to_linear, *(rest for _, rest in blocks), self.waves(points)]
        curves = [2 * bells.reshape(len(site), -1), raw, self.local_waves(points)]
        phi = np.hstack([np.ones((len(site), 1)), *parts, *curves])
        # A feature that only one row has would copy that row into the Gram matrix.
        return fenced(phi, site.subject, site.fewest) if site.fewest > 1 else phi, statistics


@dataclass(frozen=True)
class ClassMap:
    """Classes as numbers. Models tell apart the common ones, and class c is their `target[c]`."""

    target: Array
    indicators: Array

    @property
    def count(self) -> int:
        """The number of strata, which are the classes."""
        return len(self.target)

    width = count

    def targets(self, y: Array) -> Array:
        """What a model predicts."""
        return np.asarray(self.target[y][:, None] == np.arange(self.target.max() + 1), np.float64)

    def strata(self, y: Array) -> Array:
        """Codes for rows that count as having the same label."""
        return y

    def compared(self, y: Array) -> list[Array]:
        """Groups of numbers whose means describe the mix of labels."""
        return [self.indicators[y]]

    def basis(self, y: Array) -> tuple[Array, Array]:
        """Which of `width` functions of the label are not 0 in these rows, and their values."""
        present, codes = np.unique(y, return_inverse=True)
        return present, np.asarray(codes[:, None] == np.arange(len(present)), np.float32)


@dataclass(frozen=True)
class NumberMap:
    """A numeric label as numbers. The methods are `ClassMap`'s.

    Its strata are ranges up to `edges`. Models see it cut off at the `fences`, or one typo would blind them.
    """

    mean: float
    deviation: float
    knots: Array
    edges: Array
    fences: tuple[float, float]
    width: int

    @property
    def count(self) -> int:
        """The number of strata."""
        return len(self.edges) + 1

    def targets(self, y: Array) -> Array:
        """The standardised label."""
        return np.asarray((y[:, None].clip(*self.fences) - self.mean) / self.deviation)

    def strata(self, y: Array) -> Array:
        """Each row's range."""
        return np.searchsorted(self.edges, y)

    def compared(self, y: Array) -> list[Array]:
        """The label's level, and its range."""
        return [to_scores(y[:, None], self.knots), np.eye(self.count)[self.strata(y)]]

    def basis(self, y: Array) -> tuple[Array, Array]:
        """Hat functions of the label's score. Steps would leave differences inside each range."""
        place = (to_scores(y[:, None], self.knots) - SCORES[0]) / np.ptp(SCORES) * (self.width - 1)
        hats = np.maximum(1 - np.abs(place - np.arange(self.width)), 0)
        return np.arange(self.width), hats.astype(np.float32)


LabelMap = ClassMap | NumberMap
