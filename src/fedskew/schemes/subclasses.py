"""Same label, different features: which rows of a label a client gets."""

from fedskew.core.arrays import group, pieces
from fedskew.core.checks import check_positive
from fedskew.core.deal import deal
from fedskew.core.encode import Coded, encode
from fedskew.core.fit import fit
from fedskew.core.limits import check_table
from fedskew.core.streams import log_gamma
from fedskew.core.types import Array, Rng
from fedskew.core.values import Value, value
from fedskew.schemes.strata import StrataLike, as_strata


@value
class Subclasses(Value):
    """Give the clients different kinds of rows within each label. Pass it to `partition` as `within`.

    For example, one client's dogs are mostly poodles, and another's are mostly terriers. How many rows of
    each label a client has stays exactly as the scheme decided.

    Parameters
    ----------
    by : str, array-like, Bins or Clusters
        The finer labels, as a column's name or one value for each row. With `Clusters`, they are found from
        the features inside each label.
    alpha : float
        How mixed a client's subclasses of one label are. The mix is drawn from Dir(alpha), so a small alpha
        leaves a client with mostly one subclass.

    Raises
    ------
    FedSkewError
        If `alpha` is not above 0.

    Examples
    --------
    The label says whether a digit is odd. Both clients have the same labels, but different digits:

    >>> import numpy as np
    >>> import fedskew as fs
    >>> digit = np.arange(1000) % 10
    >>> within = fs.Subclasses(digit, alpha=0.1)
    >>> part = fs.partition(digit % 2, fs.IID(stratified=True), clients=2, within=within)
    >>> part.counts.tolist()
    [[250, 250], [250, 250]]
    >>> fs.measure(part, over=digit).total_variation > 0.2
    True
    """

    by: StrataLike
    alpha: float = 0.1

    def __post_init__(self) -> None:
        self._set("by", as_strata(self.by, "Subclasses"))
        self._set("alpha", check_positive("alpha", self.alpha))

    def _redeal(self, owner: Array, cells: Coded, subclass: Array, rng: Rng) -> bool:
        """Deal each cell's rows again, in place, with every client's count kept. True if any could move."""
        moved = False
        for rows in pieces(group(cells.codes), cells.totals):
            holders, kinds = encode(owner[rows], "clients"), encode(subclass[rows], "subclasses")
            shape = len(kinds.values), len(holders.values)
            if min(shape) > 1:
                check_table(shape[1], shape[0], "Subclasses", "Use fewer subclasses.")
                # Published seeds rest on rounding the subclasses in the clients' order.
                weights = log_gamma(self.alpha, shape, rng)
                counts = fit(weights, kinds.totals, rng, sizes=holders.totals, scatter_rare=False).counts
                owner[rows] = holders.values[deal(kinds.codes, counts, rng)]
                moved = True
        return moved
