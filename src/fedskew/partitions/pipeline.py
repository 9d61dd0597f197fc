"""Run a recipe: data -> strata -> plan -> fit -> deal -> parts -> State."""

from dataclasses import replace
from functools import partial

import numpy as np

from fedskew.core.distances import by_size, hellinger, mixes
from fedskew.core.encode import Coded, encode
from fedskew.core.errors import FedSkewError, warn
from fedskew.core.notes import Notes
from fedskew.core.streams import key, stream
from fedskew.core.types import Array, Owner, Rows
from fedskew.core.values import Unknown, spelling
from fedskew.data.arguments import with_role
from fedskew.data.data import Data
from fedskew.partitions.assign import assign
from fedskew.partitions.matching import feature_marks
from fedskew.partitions.misses import warn_of_misses
from fedskew.partitions.parts import hold_out
from fedskew.partitions.recipe import Recipe
from fedskew.partitions.request import lift_note, make_request, target_and_strata
from fedskew.partitions.state import State, described_by
from fedskew.partitions.target import Target
from fedskew.schemes.base import Request, Scheme
from fedskew.schemes.strata import Strata, find_strata, strata_columns
from fedskew.shifts.base import Setting, Shift, changes, check_methods
from fedskew.shifts.shifter import blocks_of, matrix_columns, truth_names


def run_recipe(data: Data, recipe: Recipe) -> State:
    """Split the data, whose label and features are as the recipe says."""
    for value in (recipe.scheme, recipe.within, *recipe.shifts):
        if isinstance(value, Unknown):
            raise value.error()
    for shift in recipe.shifts:
        check_methods(shift)
    if (ids := recipe.scheme._id_column()) is not None and data.table.lookup(ids):
        data = with_role(data, [ids], "id")
    notes = Notes()
    target, strata = target_and_strata(data, recipe, notes)
    request, used = make_request(data, recipe, target, strata, notes)
    recipe = replace(recipe, scheme=recipe.scheme._prepared(request, partial(_skew, request, recipe), notes))
    assignment = assign(recipe.scheme, request, recipe.iid_share, recipe.seed)
    owner = assignment.owner()
    if assignment.lifted:
        notes.keep(lift_note(assignment.lifted, recipe))
    warn_of_misses(owner, request, recipe, notes)
    if recipe.within is not None:
        _redeal_within(owner, used, data, recipe, target, strata)
    if used is not None:
        owner, dealt = np.full(data.rows, -1, np.int32), owner
        owner[used] = dealt
    truth = {spelling(type(recipe.scheme).__name__): assignment.plan.truth}
    truth |= _draw_shifts(data, recipe, target, request.clients)
    by = (recipe.over, recipe.within.by if recipe.within else None)
    deciding = map(data.table.find, [*recipe.scheme._columns(), *(n for b in by for n in strata_columns(b))])
    state = State(
        owner=owner,
        clients=request.clients,
        target=target,
        recipe=recipe,
        part=hold_out(owner, request.clients, target.coded, recipe.test, recipe.seed)
        if recipe.test
        else None,
        names=assignment.plan.names,
        truth={name: drawn for name, drawn in truth.items() if drawn},
        schema=described_by(data),
        fingerprints={name: data.fingerprint(name) for name in deciding},
        feature_marks=feature_marks(data)
        if any(isinstance(b, Strata) and b._reads_features() for b in by)
        else {},
        order=data.table.order,
        strata=strata if isinstance(recipe.over, str) else None,
        shift_seed=key(recipe.seed, "rows"),
        notes=tuple(notes),
    )
    state.shifter.check()
    return state


def _skew(request: Request, recipe: Recipe, scheme: Scheme) -> float:
    counts = assign(scheme, request, recipe.iid_share, recipe.seed).counts()
    return by_size(hellinger(*mixes(counts)), counts.sum(axis=1))


def _redeal_within(
    owner: Owner, used: Rows | None, data: Data, recipe: Recipe, target: Target, strata: Coded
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
    if recipe.scheme._places_rows() or not recipe.within._redeal(
        owner, encode(cells, "cells"), subclass.codes[rows], stream(recipe.seed, "within")
    ):
        warn(
            "`within` changed nothing: it needs a label with several subclasses that several clients share, "
            "and a scheme that does not place each row itself, as Natural and Sorted do."
        )


def _draw_shifts(data: Data, recipe: Recipe, target: Target, clients: int) -> dict[str, dict[str, Array]]:
    truth = {}
    for shift, name in zip(recipe.shifts, truth_names(recipe.shifts), strict=True):
        aimed, columns = _with_columns(shift, data)
        setting = Setting(
            clients, target.classes, target.class_names, columns, stream(recipe.seed, "shift", name)
        )
        truth[name] = {label: np.array(drawn) for label, drawn in aimed.draw(setting).items()}
        if any(drawn.shape[:1] != (clients,) for drawn in truth[name].values()):
            raise FedSkewError(
                f"{type(shift).__name__}.draw must give arrays with one entry for each client."
            )
    return truth


def _with_columns(shift: Shift, data: Data) -> tuple[Shift, tuple[str, ...] | None]:
    """The numeric columns that a shift will see, if they are known, and its form for them."""
    if not changes(shift, "change_x"):
        return shift, None
    aimed = {block.name: form for block, form in shift._aim(blocks_of(data.schema))}
    if None in aimed:
        return aimed[None], tuple(c.name for c in data.schema.features if c.place is not None)
    for name, form in aimed.items():
        if (shape := data.schema.by_name[str(name)].shape) is not None:
            return form, matrix_columns(shape)
    return shift, None
