"""Dataset shift between a training set and a test set, as a federation of two."""

from typing import Any, Literal

import numpy as np

from fedskew.core.arrays import Array, Rng
from fedskew.core.checks import check_choice, check_number, check_whole
from fedskew.core.errors import FedSkewError
from fedskew.core.streams import stream
from fedskew.data.arguments import open_pair
from fedskew.data.embedding import principal_components
from fedskew.splitting.pipeline import run_recipe
from fedskew.splitting.recipe import Recipe
from fedskew.splitting.schemes.base import Scheme
from fedskew.splitting.schemes.by_column import Sorted
from fedskew.splitting.schemes.mixes import IID
from fedskew.splitting.schemes.strata import Bins, Clusters, RarestLabel, Subclasses
from fedskew.splitting.shifts.base import Batch, Shift
from fedskew.splitting.shifts.labels import LabelNoise
from fedskew.splitting.target import read_target
from fedskew.splitting.values import value
from fedskew.splitting.views import Federation, Partition


@value
class _Tilt(Scheme):
    """The second client's odds of a class run from exp(-slope) to exp(slope), in a random order."""

    slope: float

    def weights(self, totals: Array, clients: int, rng: Rng) -> Array:
        odds = np.exp(self.slope * rng.permutation(np.linspace(-1, 1, len(totals))))
        return np.stack([np.ones(len(totals)), odds])


@value
class _Mirror(Shift):
    """A share of the second client's numeric targets is mirrored about a centre."""

    share: float
    centre: float

    def change_y(self, y: Array, batch: Batch) -> Array:
        mirrored = batch.uniform(*y.shape[1:]) < self.share * batch.client
        return np.where(mirrored, 2 * self.centre - y, y)


def shift_split(
    x: Any,
    y: Any,
    kind: Literal["covariate", "prior", "concept", "concept-features"],
    strength: float = 0.5,
    test: float = 0.25,
    seed: int = 0,
) -> tuple[tuple[Any, Any], tuple[Any, Any]]:
    """Split data into a training set and a test set that differ by one kind of dataset shift.

    Parameters
    ----------
    x : array-like or table
        The features.
    y : array-like or str
        The class labels or a numeric target, or the name of that column in `x`.
    kind : str
        What differs between the two sets.

        - "covariate": the features, P(x). The test rows lie further along the direction in which the features
          vary most.
        - "prior": the mix of labels, P(y).
        - "concept": the label for the same features, P(y|x). A share `strength` of the test labels turns into
          the next class. A numeric target is mirrored about its median instead.
        - "concept-features": the features of each label, P(x|y). The two sets get different clusters of each
          label's rows.
    strength : float
        How strong the shift is, from 0 for an ordinary split to 1.
    test : float
        The share of the rows that goes to the test set.
    seed : int
        The seed of all random choices. The same seed gives the same result.

    Returns
    -------
    train : tuple
        The pair `(x_train, y_train)`.
    test : tuple
        The pair `(x_test, y_test)`.

    Raises
    ------
    FedSkewError
        If `kind` is unknown, if `strength` or `test` is out of range, or if `x` and `y` differ in length.

    Examples
    --------
    At full strength, all test rows lie beyond the training rows:

    >>> import numpy as np
    >>> import fedskew as fs
    >>> x, y = np.arange(100.0)[:, None], np.arange(100) % 2
    >>> (x_train, y_train), (x_test, y_test) = fs.shift_split(x, y, "covariate", strength=1)
    >>> float(x_train.max()), float(x_test.min())
    (74.0, 75.0)
    """
    check_choice("kind", kind, ("covariate", "prior", "concept", "concept-features"))
    check_number("strength", strength, 0, 1)
    if not 0 < check_number("test", test) < 1:
        raise FedSkewError(f"test must be a share between 0 and 1, not {test!r}.")
    data = open_pair(x, y)
    target = read_target(data, data.notes)
    data.features("shift_split")
    scheme: Scheme = IID(stratified=True)
    slots: dict[str, Any] = {"over": {"numbers": Bins(), "sets": RarestLabel()}.get(target.kind)}
    if strength and kind == "covariate":
        rng = stream(check_whole("seed", seed, 0), "axis")
        first_component = principal_components(data, 1, rng, "shift_split")[:, 0]
        scheme, slots = Sorted(first_component, strength), {}
    elif strength and kind == "prior":
        scheme = _Tilt(4 * strength)
    elif strength and kind == "concept" and target.kind == "numbers":
        slots["shifts"] = [_Mirror(strength, float(np.median(np.asarray(data.labels()))))]
    elif strength and kind == "concept":
        slots["shifts"] = [LabelNoise(strength, to="next")]
    elif strength:
        slots["within"] = Subclasses(Clusters(4), alpha=max(0.5 * (1 / max(strength, 1e-6) - 1) ** 2, 1e-3))
    recipe = Recipe(scheme, sizes=[1 - test, test], seed=seed, **slots)
    fed = Federation(Partition(run_recipe(data, recipe)), data)
    return fed[0], fed[1]
