"""partition() and load()."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from inspect import signature
from typing import Any, ParamSpec

import numpy as np
from numpy.typing import ArrayLike

from fedskew.core.errors import FedSkewError
from fedskew.core.locations import PathLike, location
from fedskew.data.arguments import names_columns, open_data, with_features
from fedskew.data.cells import is_a
from fedskew.splitting.imported import read_indices
from fedskew.splitting.matching import matched
from fedskew.splitting.pipeline import run_recipe
from fedskew.splitting.recipe import ARGUMENTS, Recipe
from fedskew.splitting.schemes.base import Scheme
from fedskew.splitting.schemes.mixes import IID
from fedskew.splitting.schemes.sizes import LongTail, Sizes
from fedskew.splitting.schemes.strata import StrataLike, Subclasses
from fedskew.splitting.shifts.base import Shift
from fedskew.splitting.site_files import state_from_site_files
from fedskew.splitting.storage import read_split
from fedskew.splitting.views import Partition

Arguments = ParamSpec("Arguments")


def _from_recipe(function: Callable[Arguments, Partition]) -> Callable[Arguments, Partition]:
    """Let a recipe supply the arguments that the caller left out. Inside, those look like defaults."""

    @wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Partition:
        given = signature(function).bind(*args, **kwargs).arguments
        if isinstance(recipe := given.get("scheme"), Recipe):
            given = {name: getattr(recipe, name) for name in ARGUMENTS} | given
        plain: Callable[..., Partition] = function
        return plain(**given)

    return call


@_from_recipe
def partition(
    data: Any,
    scheme: Scheme | Recipe = IID(),  # noqa: B008 - frozen
    *,
    clients: int | None = None,
    label: str | None = None,
    x: Any = None,
    sizes: Sizes | None = None,
    min_size: int = 1,
    iid_share: float = 0.0,
    over: StrataLike | None = None,
    within: Subclasses | None = None,
    shifts: Sequence[Shift] = (),
    test: float = 0.0,
    seed: int = 0,
    val: float = 0.0,
    min_train: int = 0,
    order: str | ArrayLike | None = None,
    parts: str | ArrayLike | None = None,
    subject: str | ArrayLike | None = None,
    keep: LongTail | str | ArrayLike | None = None,
    public: float = 0,
    unseen: float | Sequence[int | str] = 0,
    legacy: bool = False,
) -> Partition:
    """Split the rows of a data set over clients.

    The result says which rows each client has. To read their features and labels, call `Partition.bind` on
    it.

    Parameters
    ----------
    data : array-like, table, dataset, Source or None
        The labels, as a list, array, tensor, series or one-hot rows. You can also pass a PyTorch-style
        dataset, a table together with `label`, or what `read` returned. For data without labels, pass None
        and give `x`.
    scheme : Scheme or Recipe
        How the labels are spread over the clients, such as `fs.Dirichlet(0.5)`. A `Recipe` supplies all the
        other arguments too, except those that you give yourself.
    clients : int, optional
        The number of clients. You can leave it out with `Natural`, `Nested`, `Weights` or a list of `sizes`,
        which imply it.
    label : str, optional
        The name of the label column, if `data` is a table.
    x : array-like or list of str, optional
        The features, or the names of the table's feature columns. `Clusters` and the shifts use them.
    sizes : SizeLaw or list, optional
        How many rows each client gets. Give `Equal`, `DirichletSizes`, `LogNormal` or `PowerLaw`, shares such
        as `[0.7, 0.3]`, or counts such as `[500, 200]`. If the counts add up to less than the data, random
        rows are left out. By default the scheme decides.
    min_size : int
        The fewest rows that a client may have. A client that would have fewer gets rows from the others, and
        the split is not drawn again.
    iid_share : float
        The share of each client's rows that is pooled and dealt again at random, from 0 to 1. It weakens the
        skew and keeps the sizes.
    over : str, list of str, array-like, Bins, Clusters or RarestLabel, optional
        What the scheme spreads in place of the labels. With `over="region"`, the clients differ in their mix
        of regions. Give a column's name, several names for their combinations, one value for each row, or a
        way to group the rows. These groups are called strata.
    within : Subclasses, optional
        Which rows of each label a client gets, such as mostly poodles among its dogs.
    shifts : list of Shift
        Changes to each client's features or labels, such as `[fs.Rotate([0, 90])]`. They are applied in order
        when the rows are read, and never alter your data.
    test : float or int
        How many of each client's rows to hold out for testing, as a share such as 0.2 or a count such as 1.
        The test rows have about the same mix of labels as the client.
    seed : int
        The seed of all random choices. The same seed gives the same result.
    val : float or int
        The same for validation. Adding it does not change the test rows.
    min_train : int
        The fewest training rows that a client may have. By contrast, `min_size` also counts its validation
        and test rows.
    order : str or array-like, optional
        A column of numbers or dates, or one such value for each row. Each client's latest rows then become
        its test rows, and those before them its validation rows. With `test=1`, that is leave-last-out.
    parts : str or array-like, optional
        A column, or one value for each row, that already says "train", "val" or "test". If no row says "val",
        you can still draw that part from the training rows with `val`, and likewise with `test`.
    subject : str or array-like, optional
        A column, or one value for each row, that names the row's patient or device. All rows of a subject
        stay at one client and in one part. Sizes and shares are then only nearly met, and the partition's
        `notes` say how nearly.
    keep : LongTail, str or array-like, optional
        The rows to use: a `LongTail`, row numbers, a mask of True and False, or a column that holds such a
        mask. The row numbers in the result still refer to the whole data.
    public : int or float
        How many rows to set aside for the server, as a count such as 500 or a share such as 0.1. They have
        the overall mix of labels, and belong to no client.
    unseen : float or list
        The clients to mark as kept out of training, as a share such as 0.2 or a list such as `[0, 3]`. Text
        in the list is a client's name, or a group of `Nested`.
    legacy : bool
        Whether to give the rows of releases 0.1 and 0.2 where those were wrong: for counts in `sizes` that
        leave rows over, for `public` with `order` and `val`, for `subject` with `test` or `val`, and for a
        sampled `Dirichlet` past 100 million cells. Recipes that those releases saved have it set wherever it
        could matter. See also `ClassesPerClient`'s `mixed`.

    Returns
    -------
    Partition
        A mapping from each client's number to its row numbers.

    Raises
    ------
    FedSkewError
        If an argument is invalid, if two arguments contradict each other, or if the data cannot meet the
        request, as when there are too few rows to give every client `min_size`.

    Warns
    -----
    FedSkewWarning
        If the request could be met only in part, as when the scheme does not allow the `sizes`.

    Examples
    --------
    Give four clients different mixes of ten labels, and the same number of rows:

    >>> import numpy as np
    >>> import fedskew as fs
    >>> y = np.arange(1000) % 10
    >>> part = fs.partition(y, fs.Dirichlet(alpha=0.5), clients=4, sizes=fs.Equal(), test=0.2)
    >>> part.sizes.tolist()
    [250, 250, 250, 250]
    >>> len(part.train[0]), len(part.test[0])
    (200, 50)
    """
    given = dict(locals())
    if is_a(keep, "pandas", "Index") and not np.array_equal(getattr(data, "index", []), np.arange(len(data))):
        raise FedSkewError("keep takes row numbers, and this index is not 0, 1, 2 and so on. Give a mask.")
    given["x"] = x if names_columns(x, data) else None
    start = scheme if isinstance(scheme, Recipe) else Recipe(scheme)
    recipe = replace(start, **{name: given[name] for name in ARGUMENTS if name != "scheme"})
    opened = open_data(data, recipe.label, x)
    if label is None and opened.known.label in opened.table.own_names:
        recipe = replace(recipe, label=opened.known.label)
    if x is None and any(column.role in ("feature", "ignored") for column in opened.known.columns):
        # The recipe keeps what `read` was told of the features, so that it gives the same split again.
        recipe = replace(recipe, x=[column.name for column in opened.schema.features] or None)
        opened = opened if recipe.x is None else with_features(opened, recipe.x)
    return Partition(run_recipe(opened, recipe))


def load(path: PathLike, labels: Any = None, *, label: str | None = None) -> Partition:
    """Read a partition from a file.

    Parameters
    ----------
    path : str, path or URL
        A file that `Partition.save` wrote, any .json file of the form `{client: rows}`, or a folder of
        `site-1.npy` to `site-N.npy` as NVFlare's examples write them. Site 1 is client 0.
    labels : array-like, table or dataset, optional
        The labels that were split, or the table or dataset that holds them. An .npz file is checked against
        them. A .json file or a folder holds no labels, so it needs them for `counts` and the plots.
    label : str, optional
        The name of the label column, if `labels` is a table.

    Returns
    -------
    Partition
        The saved split.

    Raises
    ------
    FedSkewError
        If the file is missing or damaged, or if the split in an .npz file was made from other labels.

    Examples
    --------
    >>> import tempfile
    >>> import fedskew as fs
    >>> y = [0, 1] * 10
    >>> part = fs.partition(y, clients=4)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     part.save(f"{folder}/split.npz")
    ...     loaded = fs.load(f"{folder}/split.npz", y)
    >>> loaded == part
    True
    """
    file = location(path)
    if file.is_dir():
        return Partition(state_from_site_files(file, labels, label))
    if not file.is_file():
        raise FedSkewError(f"There is no file {file}.")
    if file.suffix.lower() == ".json":
        return Partition.from_indices(read_indices(file), labels, label=label)
    state = read_split(file)
    if label is not None:
        old = [] if state.schema.label is None else [state.schema.label]
        state = replace(state, schema=state.schema.saying(old, role="ignored").saying([label], role="label"))
    if labels is not None:
        matched(state, labels)
    return Partition(state)
