"""partition() and load()."""

from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from functools import wraps
from inspect import signature
from pathlib import Path
from typing import Any, ParamSpec

import numpy as np
from numpy.typing import ArrayLike

from fedskew.core.errors import FedSkewError
from fedskew.core.files import PathLike
from fedskew.data.arguments import names_columns, open_data, with_features
from fedskew.data.cells import is_a
from fedskew.federation.views import Partition
from fedskew.partitions.indices import read_indices
from fedskew.partitions.matching import matched
from fedskew.partitions.pipeline import run_recipe
from fedskew.partitions.recipe import Recipe
from fedskew.partitions.storage import read_split
from fedskew.schemes.base import Scheme
from fedskew.schemes.iid import IID
from fedskew.schemes.long_tail import LongTail
from fedskew.schemes.sizes import Sizes
from fedskew.schemes.strata import StrataLike
from fedskew.schemes.subclasses import Subclasses
from fedskew.shifts.base import Shift

Arguments = ParamSpec("Arguments")


def _from_recipe(function: Callable[Arguments, Partition]) -> Callable[Arguments, Partition]:
    """Let a recipe supply the arguments that the caller left out. Inside, those look like defaults."""

    @wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Partition:
        given = signature(function).bind(*args, **kwargs).arguments
        if isinstance(recipe := given.get("scheme"), Recipe):
            given = {entry.name: getattr(recipe, entry.name) for entry in fields(recipe)} | given
            given["scheme"] = recipe.scheme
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
) -> Partition:
    """Split rows over clients.

    Parameters
    ----------
    data
        The labels (list, array, tensor, series or one-hot rows), a PyTorch-style dataset, a table
        with `label`, or what `read` gave. None for unlabelled data, which needs `x`.
    scheme : Scheme or Recipe
        How the strata are spread over the clients. A whole recipe runs as it is, except for the
        arguments that you give.
    clients : int
        The number of clients. `Natural`, `Weights` and a list of `sizes` imply it.
    label : str
        The table's label column.
    x
        The features, or the names of the table's feature columns. `Clusters` and shifts use them.
    sizes
        `Equal`, `DirichletSizes`, `LogNormal`, `PowerLaw`, or a list of counts or shares. Counts that
        add up to less than the data leave random rows out. None keeps the scheme's own sizes.
    min_size : int
        The fewest rows that a client may have. Short clients are lifted; nothing is drawn again.
    iid_share : float
        This share of each client's rows is dealt IID, and the rest by the scheme.
    over
        What the strata are, if not the labels: a column, values, `Bins`, `Clusters` or `RarestLabel`.
    within : Subclasses
        Which rows of a label a client gets.
    shifts : list of Shift
        What happens to a client's rows when they are read, in order.
    test : float
        The share of each client's rows to hold out, stratified by label.
    seed : int
        Decides every draw. No global random state is read or changed.
    val : float
        The share of each client's rows to validate on. It takes no row from `test`.
    min_train : int
        The fewest training rows that a client may have. `min_size` counts all parts.
    order
        A column of numbers or dates, or its values. Each client's latest rows are then its test part, and
        those before them its validation part.
    parts
        A column or values that say "train", "val" or "test" for each row. A part that they lack may still be
        drawn from the training rows, with `val` or `test`.
    subject
        A column or values that name each row's patient or device. A subject's rows stay in one client and
        one part. Sizes and shares are then only nearly met, and `notes` say how nearly.
    keep
        The rows to use: `LongTail`, row numbers, a mask, or a column that holds one. Row numbers in the
        result still address the whole data.
    public : int or float
        A count or a share of the rows for the server, stratified by label, taken before the clients' rows.
    unseen : float or list
        A share or a list of the clients that are to be kept out of training. Text in the list is a client's
        name, or a group of `Nested`.

    Returns
    -------
    Partition
        A mapping from each client to its rows.

    Examples
    --------
    >>> part = fs.partition(np.arange(1000) % 10, fs.Dirichlet(alpha=0.5), clients=4, sizes=fs.Equal())
    >>> part.sizes.tolist()
    [250, 250, 250, 250]
    """
    assert not isinstance(scheme, Recipe), "_from_recipe has unpacked it"
    if is_a(keep, "pandas", "Index") and not np.array_equal(getattr(data, "index", []), np.arange(len(data))):
        raise FedSkewError("keep takes row numbers, and this index is not 0, 1, 2 and so on. Give a mask.")
    names = x if names_columns(x, data) else None
    splitting = scheme, clients, label, names, sizes, min_size, iid_share, over, within, shifts, test, seed
    recipe = Recipe(*splitting, val, min_train, order, parts, subject, keep, public, unseen)
    opened = open_data(data, recipe.label, x)
    if label is None and opened.known.label in opened.table.own_names:
        recipe = replace(recipe, label=opened.known.label)
    if x is None and any(column.role in ("feature", "ignored") for column in opened.known.columns):
        # The recipe keeps what `read` was told of the features, so that it gives the same split again.
        recipe = replace(recipe, x=[column.name for column in opened.schema.features] or None)
        opened = opened if recipe.x is None else with_features(opened, recipe.x)
    return Partition(run_recipe(opened, recipe))


def load(path: PathLike, labels: Any = None, *, label: str | None = None) -> Partition:
    """Read a saved partition, or a plain {client: rows} .json file.

    With `labels`, or the table or dataset that holds them, a split made from other labels is an error.
    """
    file = Path(path)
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
