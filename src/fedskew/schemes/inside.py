"""Run a scheme inside each group of rows. `Nested` and `Partition.stages` both do that."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from fedskew.core.arrays import group, pieces
from fedskew.core.encode import Coded
from fedskew.core.errors import FedSkewError
from fedskew.core.fit import apportion
from fedskew.core.types import Array
from fedskew.schemes.assign import assign
from fedskew.schemes.base import OwnerPlan, Request, Scheme


def check_inner(scheme: object, who: str) -> None:
    """Refuse what cannot run inside groups."""
    if not isinstance(scheme, Scheme):
        raise FedSkewError(f"{who} needs a scheme, such as Dirichlet(alpha=0.5), not {scheme!r}.")
    if scheme._group_column() is not None:
        raise FedSkewError(f"{who} cannot hold a Nested. Make one column that has the finer groups.")
    if option := scheme._fixes_sizes():
        raise FedSkewError(f"{who} uses all rows of each group, so its scheme cannot have {option}.")


def inside_each(
    groups: Coded, scheme: Scheme, request: Request, seed: Callable[[int], int], name: Callable[[int], str]
) -> OwnerPlan:
    """Give each row one of its group's places, which are numbered group by group.

    The request's `clients` are the places of all groups, and its sizes hold in proportion inside each.
    """
    each = request.clients // len(groups.values)
    owner, lifted = np.empty(len(groups.codes), np.int32), 0
    truths: list[Mapping[str, Array]] = []
    for number, rows in enumerate(pieces(group(groups.codes), groups.totals)):
        if not len(rows):
            continue
        try:
            own = replace(request.only(rows, compact=not scheme._goes_by_position()), clients=each)
            own.check_room()
            if request.sizes is not None:
                shares = request.sizes[number * each : (number + 1) * each]
                own = replace(own, sizes=apportion(shares, len(rows), request.min_size))
            found = assign(scheme, own, 0, seed(number))
        except FedSkewError as error:
            raise FedSkewError(f"Inside {name(number)}: {error}") from None
        owner[rows] = number * each + found.owner()
        lifted += found.plan.lifted
        truths.append(found.plan.truth)
    shared = [label for label in (truths[0] if truths else ()) if all(label in truth for truth in truths)]
    truth = {label: np.concatenate([truth[label] for truth in truths]) for label in shared}
    return OwnerPlan(owner, truth=truth, lifted=lifted)
