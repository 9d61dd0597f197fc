"""A long tail of classes."""

import numpy as np

from fedskew.core.checks import check_number
from fedskew.core.notes import Notes
from fedskew.core.text import plural
from fedskew.core.types import Counts
from fedskew.core.values import Value, value


@value
class LongTail(Value):
    """For `keep`: class i of C, in sorted order, keeps n * ratio ** (-i / (C - 1)) random rows.

    n is the first class's size, and the counts are rounded down, as in Cui et al. 2019, "Class-Balanced Loss
    Based on Effective Number of Samples". Every class keeps a row, and unlabelled rows all stay.

    Parameters
    ----------
    ratio : float
        The first class's rows over the last one's.

    Examples
    --------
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
