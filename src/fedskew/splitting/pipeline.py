"""Run a recipe: data -> strata -> rows set aside -> plan -> fit -> deal -> subjects -> parts -> State."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from fedskew.core.arrays import Codes, Mask, Owner, Rows
from fedskew.core.encode import Coded, encode
from fedskew.core.errors import FedSkewError, Notes
from fedskew.core.streams import key, stream
from fedskew.core.text import option, plural
from fedskew.data.arguments import with_role
from fedskew.data.data import Data
from fedskew.splitting.allocation.counts import by_size, from_global_mix
from fedskew.splitting.by_subject import joint, read_subjects, regroup
from fedskew.splitting.clients import Roster
from fedskew.splitting.matching import feature_marks
from fedskew.splitting.misses import warn_of_misses
from fedskew.splitting.parts import cut_into_parts, least_size
from fedskew.splitting.recipe import Recipe
from fedskew.splitting.request import lift_note, make_request, target_and_strata
from fedskew.splitting.schemes.assign import Assignment, assign
from fedskew.splitting.schemes.base import Request, Scheme
from fedskew.splitting.schemes.strata import Strata, find_strata, strata_columns
from fedskew.splitting.set_aside import kept_rows, set_aside
from fedskew.splitting.shifts.base import as_list
from fedskew.splitting.shifts.drawing import check_reach, check_shifts, draw_shifts
from fedskew.splitting.state import State, described_by
from fedskew.splitting.target import Target
from fedskew.splitting.values import Unknown, spelling


def run_recipe(data: Data, recipe: Recipe) -> State:
    """Split the data, whose label and features are as the recipe says."""
    for value in (recipe.scheme, recipe.within):
        if isinstance(value, Unknown):
            raise value.error()
    check_shifts(recipe.shifts)
    scheme, notes = recipe.scheme, Notes()
    marks = (scheme._id_column(), scheme._group_column(), recipe.subject, recipe.parts, recipe.keep)
    data = with_role(
        data, [name for name in marks if isinstance(name, str) and data.table.lookup(name)], "id"
    )
    data = replace(data, kept=kept_rows(data, recipe)) if recipe.keep is not None else data
    target, strata = target_and_strata(data, recipe, notes)
    subject = read_subjects(data, recipe)
    pools = set_aside(data, recipe, target, subject, notes)
    subclasses, rng = None, stream(recipe.seed, "subclasses")
    if recipe.within is not None:
        subclasses = find_strata(recipe.within.by, data, rng, "Subclasses", target.coded)
    with _at_least(recipe, notes) as lifted:
        owner, assignment, scheme = _deal(
            data, lifted, target, strata, subclasses, subject, pools.clients, notes
        )
    recipe, plan, clients = replace(recipe, scheme=scheme), assignment.plan, assignment.request.clients
    roster = Roster(clients, plan.names, None if assignment.request.groups is None else plan.truth["group"])
    truth = {spelling(type(scheme).__name__): plan.truth, **plan.inner_truth}
    truth |= draw_shifts(data, recipe.shifts, recipe.seed, target, roster, notes)
    parts = cut_into_parts(owner, clients, target.coded, subject, data, recipe, notes)
    origins = plan.names if roster.groups is None else roster.groups
    if (
        recipe.unseen
        and recipe.public
        and origins is not None
        and not set(as_list(recipe.unseen)) <= set(origins.astype(str))
    ):
        notes.keep(
            "Public rows may have an unseen client's id or group. To prevent that, name those as text."
        )
    by = (recipe.over, recipe.within.by if recipe.within else None)
    named = (name for name in (*marks, recipe.order) if isinstance(name, str))
    deciding = map(data.table.find, [*scheme._columns(), *(n for b in by for n in strata_columns(b)), *named])
    groups = scheme._group_column()
    state = State(
        owner=owner,
        clients=clients,
        target=target,
        recipe=recipe,
        part=parts.codes,
        parts=parts.names,
        public=pools.public,
        unseen=_unseen(recipe, roster),
        names=plan.names,
        truth={name: drawn for name, drawn in truth.items() if drawn},
        schema=described_by(data),
        fingerprints={name: data.fingerprint(name) for name in dict.fromkeys(deciding)},
        feature_marks=feature_marks(data)
        if any(isinstance(b, Strata) and b._reads_features() for b in by)
        else {},
        order=data.table.order,
        strata=strata if recipe.over is not None else subclasses and _with_labels(subclasses, target),
        groups=encode(data.values(groups, "Nested"), "groups") if isinstance(groups, str) else None,
        shift_seed=key(recipe.seed, "rows"),
    )
    check_reach(state, notes)
    return replace(state, notes=tuple(notes))


@contextmanager
def _at_least(recipe: Recipe, notes: Notes) -> Iterator[Recipe]:
    """The recipe with the `min_size` that `min_train` needs, which is explained wherever it comes up."""
    least = least_size(recipe)
    why = f"{option('min_train', recipe.min_train)} needs {option('min_size', least)}."
    if least == recipe.min_size:
        yield recipe
        return
    notes.keep(why)
    try:
        yield replace(recipe, min_size=least)
    except FedSkewError as error:
        raise (FedSkewError(f"{why} {error}") if re.search("min.size", str(error)) else error) from None


def _deal(
    data: Data,
    recipe: Recipe,
    target: Target,
    strata: Coded,
    subclasses: Coded | None,
    subject: Coded | None,
    pool: Rows | None,
    notes: Notes,
) -> tuple[Owner, Assignment, Scheme]:
    """Each row's client, the plan behind that, and the scheme as it was run."""
    request, used = make_request(data, recipe, target, strata, pool, notes)
    scheme = recipe.scheme._prepared(request, partial(_skew, request, recipe), notes)
    assignment = assign(scheme, request, recipe.iid_share, recipe.seed)
    rows = slice(None) if used is None else used
    owner = assignment.owner()
    if assignment.plan.lifted:
        notes.keep(lift_note(assignment.plan.lifted, recipe))
    warn_of_misses(owner, request, recipe, notes)
    cells = subclasses and _redeal_within(owner, rows, subclasses, recipe, target, request, notes)
    if subject is not None:
        finer = joint(cells) if cells else None
        owner = regroup(owner, request, Coded(subject.values, subject.codes[rows]), finer, recipe, notes)
    if used is not None:
        owner, dealt = np.full(data.rows, -1, np.int32), owner
        owner[used] = dealt
    return owner, assignment, scheme


def _skew(request: Request, recipe: Recipe, scheme: Scheme) -> float:
    counts = assign(scheme, request, recipe.iid_share, recipe.seed).counts()
    return by_size(from_global_mix(counts)["hellinger"], counts.sizes)


def _redeal_within(
    owner: Owner,
    rows: Rows | slice,
    subclasses: Coded,
    recipe: Recipe,
    target: Target,
    request: Request,
    notes: Notes,
) -> list[Codes]:
    """Rows move only inside a label and a stratum, so that both tables of counts stay as they are.

    Gives each row's cell and subclass, if any moved.
    """
    assert recipe.within is not None
    subclass = subclasses.codes[rows]
    groups = [] if request.groups is None else [request.groups.codes]
    cells = encode(joint([*groups, target.coded.codes[rows], request.strata.codes]), "cells")
    if recipe.scheme._places_rows() or not recipe.within._redeal(
        owner, cells, subclass, stream(recipe.seed, "within")
    ):
        notes.warn(
            "`within` changed nothing: it needs a label with several subclasses that several clients share, "
            "and a scheme that does not place each row itself, as Natural and Sorted do."
        )
        return []
    return [cells.codes, subclass]


def _with_labels(subclasses: Coded, target: Target) -> Coded:
    """Subclasses under names such as "7/0", since clusters are numbered anew inside each label."""
    width, labels = len(subclasses.values), target.coded
    pairs = encode(labels.codes.astype(np.int64) * width + subclasses.codes.astype(np.int64), "subclasses")
    label, inner = labels.values[pairs.values // width], subclasses.values[pairs.values % width]
    names = np.array(list(map("{}/{}".format, label.tolist(), inner.tolist())))
    named = encode(names, "subclasses")
    return Coded(named.values, named.codes[pairs.codes])


def _unseen(recipe: Recipe, roster: Roster) -> Mask | None:
    if isinstance(recipe.unseen, Sequence):
        chosen = roster.find(recipe.unseen, "unseen")
    elif recipe.unseen:
        count = min(max(round(recipe.unseen * roster.count), 1), max(roster.count - 1, 1))
        chosen = stream(recipe.seed, "unseen").permutation(roster.count)[:count]
    else:
        return None
    if len(chosen) == roster.count:
        raise FedSkewError(
            f"{option('unseen')} takes all {plural(roster.count, 'client')}, so none would train."
        )
    return np.isin(np.arange(roster.count), chosen)
