"""partition(): data -> strata -> plan -> fit -> deal -> Partition."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fedskew.core.arrays import tally
from fedskew.core.distances import by_size, hellinger, mixes
from fedskew.core.encode import Coded, encode
from fedskew.core.errors import FedSkewError, warn
from fedskew.core.streams import key, stream
from fedskew.core.types import Array
from fedskew.core.values import Unknown, spelling
from fedskew.inputs.data import Data, names_columns, read_data
from fedskew.inputs.features import ArrayRows, Columns
from fedskew.partitions.aim import find_alpha
from fedskew.partitions.assign import assign, hold_out
from fedskew.partitions.partition import Partition
from fedskew.partitions.recipe import Recipe
from fedskew.partitions.request import lift_note, make_request, target_and_strata
from fedskew.partitions.state import State
from fedskew.partitions.target import Target
from fedskew.schemes.base import Request, Scheme
from fedskew.schemes.by_column import ByColumn
from fedskew.schemes.dirichlet import Dirichlet
from fedskew.schemes.iid import IID
from fedskew.schemes.natural import Natural
from fedskew.schemes.strata import find_strata
from fedskew.schemes.subclasses import Subclasses
from fedskew.shifts.base import Setting, Shift
from fedskew.shifts.shifter import matrix_columns, truth_names


def partition(
    data: Any,
    scheme: Scheme | Recipe = IID(),  # noqa: B008 - frozen
    *,
    clients: int | None = None,
    label: str | None = None,
    x: Any = None,
    sizes: Any = None,
    min_size: int = 1,
    iid_share: float = 0.0,
    over: Any = None,
    within: Subclasses | None = None,
    shifts: Sequence[Shift] = (),
    test: float = 0.0,
    seed: int = 0,
) -> Partition:
    """Split rows over clients.

    Parameters
    ----------
    data
        The labels (list, array, tensor, series or one-hot rows), a PyTorch-style dataset, or a table
        with `label`. None for unlabelled data, which needs `x`.
    scheme : Scheme or Recipe
        How the strata are spread over the clients. A whole recipe runs as it is, except for the
        arguments that you give a value other than their default.
    clients : int
        The number of clients. `Natural`, `Weights` and a list of `sizes` imply it.
    label : str
        The table's label column.
    x
        The features, or the names of the table's feature columns. Only `Clusters` reads them.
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
    named = names_columns(x)
    recipe = Recipe(
        IID() if isinstance(scheme, Recipe) else scheme,
        clients, label, x if named else None, sizes, min_size, iid_share, over, within, shifts, test, seed,
    )  # fmt: skip
    if isinstance(scheme, Recipe):
        recipe = replace(scheme, **recipe._changed())
    for part in (recipe.scheme, recipe.within, *recipe.shifts):
        if isinstance(part, Unknown):
            raise part.error()
    ids = (
        [recipe.scheme.by] if isinstance(recipe.scheme, Natural) and isinstance(recipe.scheme.by, str) else []
    )
    return Partition(_run(read_data(data, recipe.label, recipe.x if named or x is None else x, ids), recipe))


def _run(data: Data, recipe: Recipe) -> State:
    notes: list[str] = []
    target, strata = target_and_strata(data, recipe)
    request, used = make_request(data, recipe, target, strata, notes)
    if isinstance(recipe.scheme, Dirichlet) and recipe.scheme.hellinger is not None:
        recipe = replace(recipe, scheme=_aimed(recipe.scheme, request, recipe, notes))
    assignment = assign(recipe.scheme, request, recipe.iid_share, recipe.seed)
    owner = assignment.owner()
    if assignment.lifted:
        notes.append(lift_note(assignment.lifted, recipe))
    if request.sizes is not None:
        _report_missed_sizes(tally(owner, request.clients), request.sizes, recipe, notes)
    if recipe.within is not None:
        _redeal_within(owner, used, data, recipe, target, strata)
    if used is not None:
        owner, dealt = np.full(data.rows, -1, np.int32), owner
        owner[used] = dealt
    held = None
    if recipe.test:
        held = hold_out(owner, request.clients, target.coded, recipe.test, stream(recipe.seed, "test"))
    truth = {spelling(type(recipe.scheme).__name__): assignment.plan.truth}
    truth |= _draw_shifts(data, recipe, target, request.clients)
    state = State(
        owner=owner,
        clients=request.clients,
        target=target,
        recipe=recipe,
        held=held,
        names=assignment.plan.truth.get("id"),
        truth={name: drawn for name, drawn in truth.items() if drawn},
        label=recipe.label,
        apart=data.apart,
        shift_seed=key(recipe.seed, "rows"),
        notes=tuple(notes),
    )
    state.shifter.check()
    return state


def _aimed(scheme: Dirichlet, request: Request, recipe: Recipe, notes: list[str]) -> Dirichlet:
    def score(alpha: float) -> float:
        counts = assign(Dirichlet(alpha, scheme.variant), request, recipe.iid_share, recipe.seed).counts()
        return by_size(hellinger(*mixes(counts)), counts.sum(axis=1))

    assert scheme.hellinger is not None
    alpha = find_alpha(score, scheme.hellinger)
    notes.append(f"Aimed at hellinger={scheme.hellinger:g}, and found alpha={alpha:g}.")
    return Dirichlet(alpha, scheme.variant)


def _report_missed_sizes(got: Array, wanted: Array, recipe: Recipe, notes: list[str]) -> None:
    worst = int(np.abs(got - wanted).argmax())
    if abs(got[worst] - wanted[worst]) > 1:
        pinned = "ids" if isinstance(recipe.scheme, Natural) else "labels"
        notes.append(
            f"The sizes could not be met, because {type(recipe.scheme).__name__} pins {pinned} to clients: "
            f"client {worst} has {got[worst]:,} rows, not {wanted[worst]:,}. IID, Shards and Dirichlet meet "
            "any sizes."
        )
        warn(notes[-1])


def _redeal_within(
    owner: Array, used: Array | None, data: Data, recipe: Recipe, target: Target, strata: Coded
) -> None:
    """Rows move only inside a label and a stratum, so that both tables of counts stay as they are."""
    assert recipe.within is not None
    rows = slice(None) if used is None else used
    subclass = find_strata(
        recipe.within.by, data, stream(recipe.seed, "subclasses"), "Subclasses", target.coded
    )
    cells = target.coded.codes[rows].astype(np.int64) * len(strata.values) + strata.codes[rows].astype(
        np.int64
    )
    if isinstance(recipe.scheme, ByColumn) or not recipe.within._redeal(
        owner, encode(cells, "cells"), subclass.codes[rows], stream(recipe.seed, "within")
    ):
        warn(
            "`within` changed nothing: it needs a label with several subclasses that several clients share, "
            "and a scheme that does not place each row itself, as Natural and Sorted do."
        )


def _draw_shifts(data: Data, recipe: Recipe, target: Target, clients: int) -> dict[str, dict[str, Array]]:
    columns = None
    if recipe.shifts and isinstance(data.x, Columns):
        columns = tuple(filter(data.x.table.is_numeric, data.x.names))
    elif recipe.shifts and isinstance(data.x, ArrayRows):
        columns = matrix_columns(tuple(data.x.array.shape[1:]))
    truth = {}
    for shift, name in zip(recipe.shifts, truth_names(recipe.shifts), strict=True):
        setting = Setting(clients, target.classes, target.names, columns, stream(recipe.seed, "shift", name))
        truth[name] = {label: np.array(drawn) for label, drawn in shift.draw(setting).items()}
        if any(drawn.shape[:1] != (clients,) for drawn in truth[name].values()):
            raise FedSkewError(
                f"{type(shift).__name__}.draw must give arrays with one entry for each client."
            )
    return truth
