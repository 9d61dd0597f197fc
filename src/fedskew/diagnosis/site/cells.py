"""What a test of equal means needs from a site: sums, and how much they vary by chance."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from scipy.sparse import csr_array

from fedskew.core.arrays import Array, group, pieces


def by_subject(values: Array, subject: Array | None) -> Array:
    """The sum of each subject's rows. Without subjects, every row is one."""
    if subject is None:
        return values
    codes = np.unique(subject, return_inverse=True)[1]
    return np.asarray(csr_array((np.ones(len(codes), values.dtype), (codes, np.arange(len(codes))))) @ values)


def subject_sizes(rows: int, subject: Array | None) -> Array:
    """The number of rows of each subject."""
    return by_subject(np.ones(rows), subject)


# How far a subject's strata move together is judged on this many subjects.
_SUBJECTS = 300


@dataclass(frozen=True)
class Cells:
    """Sums of centred vectors z, with a row for each stratum that a site has. u, v and w are subjects' sums.

    Attributes
    ----------
    rows, crowding
        The number of rows, and the sum of the squares of the subjects' numbers of rows.
    spread, own
        The sum of |z|², and that of |u|².
    second, third
        The sums of (u·v)² and of (u·v)(v·w)(w·u) over different subjects, which give the variance and the
        skewness of |Σu|² - Σ|u|².
    """

    stratum: Array
    sums: Array
    rows: Array
    crowding: Array
    spread: Array
    own: Array
    second: Array
    third: Array

    @classmethod
    def stacked(cls, parts: Sequence["Cells"]) -> "Cells":
        """All the rows of several sites' cells."""
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


def cells_of(z: Array, subject: Array | None, strata: Array | None = None) -> Cells:
    """Sum up rows of vectors, in each stratum or all together."""
    z = z.astype(np.float32, copy=False)
    present, members = np.zeros(1, np.int64), [np.arange(len(z))]
    if strata is not None:
        present, counts = np.unique(strata, return_counts=True)
        members = pieces(group(strata), counts)
    table = np.array([_scalars(z[rows], None if subject is None else subject[rows]) for rows in members])
    table = table.reshape(-1, 6)
    if subject is not None and len(members) > 1:
        # One subject's rows in several strata make those vary together.
        together = _dependence(z, subject, members)
        table[:, 4:] *= together, together**2
    return Cells(
        present,
        np.array([z[rows].sum(axis=0) for rows in members]).reshape(len(members), z.shape[1]),
        *table.T,
    )


def _scalars(z: Array, subject: Array | None) -> tuple[float, ...]:
    spread, crowding = float(np.vdot(z, z)), len(z)
    if subject is not None:
        z, crowding = by_subject(z, subject), np.square(subject_sizes(len(z), subject)).sum()
    head = (len(z) if subject is None else len(subject), crowding, spread)
    if len(z) == 1:
        return *head, float(np.vdot(z, z)), 0, 0
    if len(z) <= 2 * z.shape[1]:
        pairs = z @ z.T
        own = pairs.trace()
        np.fill_diagonal(pairs, 0)
        return *head, own, np.vdot(pairs, pairs), np.vdot(pairs @ pairs, pairs)
    z = z.astype(np.float64)
    gram, squares = z.T @ z, np.einsum("ij,ij->i", z, z)
    with_all = np.einsum("ij,ij->i", z @ gram, z)
    third = np.vdot(gram @ gram, gram) - 3 * squares @ with_all + 2 * np.sum(squares**3)
    return *head, squares.sum(), max(with_all.sum() - squares @ squares, 0), third


def _dependence(z: Array, subject: Array, members: Sequence[Array]) -> float:
    """The variance of the strata's statistics added up, over the sum of their variances."""
    codes = np.unique(subject, return_inverse=True)[1]
    whole, apart = np.zeros((_SUBJECTS, _SUBJECTS)), 0.0
    for rows in members:
        if len(some := rows[codes[rows] < _SUBJECTS]):
            sums, who = by_subject(z[some], codes[some]), np.unique(codes[some])
            pairs = sums @ sums.T / len(rows)
            np.fill_diagonal(pairs, 0)
            whole[np.ix_(who, who)] += pairs
            apart += float(np.vdot(pairs, pairs))
    return max(float(np.vdot(whole, whole)) / apart, 1) if apart else 1
