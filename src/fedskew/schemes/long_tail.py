"""A long tail of classes."""

import numpy as np

from fedskew.core.checks import check_number
from fedskew.core.notes import Notes
from fedskew.core.text import plural
from fedskew.core.types import Counts
from fedskew.core.values import Value, value


@value
class LongTail(Value):
    """Thin out the classes, so that each is rarer than the one before. Pass it to `partition` as `keep`.

    With C classes in sorted order, class i keeps `n * ratio ** (-i / (C - 1))` random rows, rounded down,
    where n is the size of the first class. Every class keeps at least one row, and all unlabelled rows stay.
    `partition` warns if a class has fewer rows than it should keep.

    Parameters
    ----------
    ratio : float
        How many times as many rows the first class has as the last.

    Raises
    ------
    FedSkewError
        If `ratio` is less than 1.

    References
    ----------
    Cui et al. (2019). "Class-Balanced Loss Based on Effective Number of Samples". CVPR.

    Examples
    --------
    >>> import numpy as np
    >>> import fedskew as fs
    >>> fs.partition(np.arange(300) % 3, clients=1, keep=fs.LongTail(100)).counts.tolist()
    [[100, 10, 1]]
    """

    ratio: float

    def _check(self) -> None:
        check_number("ratio", self.ratio, 1)

    def _quota(self, totals: Counts, notes: Notes) -> Counts:
        real = totals[0] * float(self.ratio) ** -np.linspace(0, 1, len(totals))
        wanted = np.maximum(np.floor(real + 1e-9), 1).astype(np.int64)
        if short := int((wanted > totals).sum()):
            notes.warn(
                f"{self!r} asks more rows of {plural(short, 'class')} than there are, so those keep all. It "
                f"starts from the first class in sorted order, which has {totals[0]:,}."
            )
        if real[-1] < 1 - 1e-9:
            notes.warn(
                f"{self!r} would empty the last classes. They keep a row, for a ratio of {totals[0]:,}."
            )
        return np.asarray(np.minimum(wanted, totals))
