"""Sums over subjects, which are independent where their rows are not."""

import numpy as np
from scipy.sparse import csr_array

from fedskew.core.types import Array


def by_subject(values: Array, subject: Array | None) -> Array:
    """The sum of each subject's rows. Without subjects, every row is one."""
    if subject is None:
        return values
    codes = np.unique(subject, return_inverse=True)[1]
    return np.asarray(csr_array((np.ones(len(codes), values.dtype), (codes, np.arange(len(codes))))) @ values)


def subject_sizes(rows: int, subject: Array | None) -> Array:
    """The number of rows of each subject."""
    return by_subject(np.ones(rows), subject)
