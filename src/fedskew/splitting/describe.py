"""A split in words, for the methods of a paper."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fedskew.core.errors import FedSkewError
from fedskew.core.text import joined, plural
from fedskew.core.version import __version__
from fedskew.splitting.allocation.counts import by_size, from_global_mix
from fedskew.splitting.recipe import Recipe
from fedskew.splitting.schemes.by_column import Natural, Sorted
from fedskew.splitting.schemes.dirichlet import Dirichlet
from fedskew.splitting.schemes.few_labels import ClassesPerClient, LabelGroups, Shards
from fedskew.splitting.schemes.mixes import IID, Weights
from fedskew.splitting.schemes.nested import Nested
from fedskew.splitting.schemes.sizes import DirichletSizes, Equal, LogNormal, LongTail, PowerLaw
from fedskew.splitting.schemes.strata import Bins, Clusters, RarestLabel
from fedskew.splitting.shifts.sentences import shift_sentences
from fedskew.splitting.state import State
from fedskew.splitting.values import Value, typed

_REFERENCES = {
    "Acar et al., 2021": "Federated Learning Based on Dynamic Regularization, ICLR",
    "Cui et al., 2019": "Class-Balanced Loss Based on Effective Number of Samples, CVPR",
    "Hsu et al., 2019": "Measuring the Effects of Non-Identical Data Distribution for Federated Visual "
    "Classification, arXiv:1909.06335",
    "Li et al., 2020": "Federated Optimization in Heterogeneous Networks, MLSys",
    "Li et al., 2022": "Federated Learning on Non-IID Data Silos: An Experimental Study, ICDE",
    "McMahan et al., 2017": "Communication-Efficient Learning of Deep Networks from Decentralized "
    "Data, AISTATS",
    "Yurochkin et al., 2019": "Bayesian Nonparametric Federated Learning of Neural Networks, ICML",
}
_DIRICHLET = {
    "per-class": "each {unit} was spread over the clients by a draw from Dir({alpha}) (Yurochkin et "
    "al., 2019)",
    "capped": "each {unit} in turn was spread by a draw from Dir({alpha}) over the clients that did not yet "
    "hold an even share of the rows (Li et al., 2022)",
    "per-client": "each client's mix of {units} was drawn from Dir({alpha}) (Acar et al., 2021)",
    "prior": "each client's mix of {units} was drawn from Dir({alpha} p), where p is the overall mix (Hsu "
    "et al., 2019)",
}


def describe(state: State) -> str:
    """One paragraph, and then the references that it cites."""
    if (recipe := state.recipe) and (state.derived or (recipe.test and state.part is None)):
        raise FedSkewError("This was made from another split, whose recipe it has. Describe the whole split.")
    text = " ".join(sentence[0].upper() + sentence[1:] + "." for sentence in _sentences(state))
    cited = [f"{who}. {title}." for who, title in _REFERENCES.items() if who in text]
    return "\n".join([text, *([""] if cited else []), *cited])


def _sentences(state: State) -> Iterator[str]:
    recipe, sizes, target = state.recipe, state.sizes, state.target
    classes = f" of {plural(int(np.count_nonzero(state.occupied.totals)), 'class')}" * (
        target.kind == "classes"
    )
    data = f"{plural(int(sizes.sum()), 'row')}{classes} over {plural(state.clients, 'client')}"
    if recipe is None:
        yield f"the federation has {data}"
    else:
        yield f"we split {data} with fedskew {__version__} and the seed {recipe.seed}"
        if "synthetic" in state.truth:
            yield f"the data is {state.notes[0].partition('. ')[0]} (Li et al., 2020)"
        yield from _set_aside(state, recipe)
        yield from _spread(recipe)
        yield from (
            said for start, said in _DEPARTURES.items() if any(n.startswith(start) for n in state.notes)
        )
        yield from _parts(state, recipe)
        yield from shift_sentences(state)
    if np.ptp(sizes):
        median = f"{np.median(sizes):,.10g}"
        yield f"the clients have {sizes.min():,} to {sizes.max():,} rows, with a median of {median}"
    else:
        yield f"every client has {plural(int(sizes[0]), 'row')}"
    if target.kind == "classes":
        score = by_size(from_global_mix(state.occupied)["hellinger"], sizes)
        before = " before any shift" * bool(recipe and recipe.shifts)
        yield (
            f"the size-weighted mean Hellinger distance of their label mixes from the overall "
            f"one{before} is {score:.2f}"
        )


# How the rows came to differ from what the recipe alone would give, by the start of the split's note on that.
_DEPARTURES = {
    "Lifted": "clients below the minimum were filled up with rows from the larger ones",
    "The sizes could not": "the scheme did not allow those sizes exactly",
    "Drew from": "the draws came from a Pólya urn, and were cut to the classes' totals",
    "Some subjects have several": "subjects with several labels brought clients more classes than that",
    "`within` changed nothing": "that draw of subclasses moved no row, since the scheme left it no choice",
}


def _drawn(state: State) -> str:
    by = {"classes": "label", "numbers": "bins of the target", "sets": "each row's rarest label"}
    return (
        f"stratified by {by.get(state.target.kind, 'stratum')}"
        if len(state.target.values) > 1
        else "at random"
    )


def _column(given: Any) -> str:
    return f"the column {given!r}" if isinstance(given, str) else "values that we supplied"


def _set_aside(state: State, recipe: Recipe) -> Iterator[str]:
    if isinstance(recipe.keep, LongTail):
        yield (
            f"the classes were first thinned out exponentially, to a ratio of {recipe.keep.ratio:g} between "
            "the first and the last (Cui et al., 2019)"
        )
    if state.public is not None:
        yield f"the server got {plural(len(state.public), 'row')} of its own, {_drawn(state)}"
    if state.left_out:
        yield f"of the data's {len(state.owner):,} rows, {state.left_out:,} are not used"


def _strata(over: Any) -> str:
    match over:
        case Clusters():
            return f"{over.n} k-means clusters of the features, on at most 32 principal components"
        case Bins():
            return f"up to {over.n} quantile bins of {'the target' if over.by is None else _column(over.by)}"
        case RarestLabel():
            return "each row's rarest label"
    return _column(over)


def _spread(recipe: Recipe) -> Iterator[str]:
    if recipe.over is not None:
        yield f"the rows were sorted into strata by {_strata(recipe.over)}"
    yield _scheme(recipe.scheme, *(("class", "classes") if recipe.over is None else ("stratum", "strata")))
    match recipe.sizes:
        case Equal():
            yield "the clients' sizes were to be equal"
        case LogNormal(sigma=sigma):
            yield f"the clients' sizes were drawn from a log-normal distribution with sigma = {sigma:g}"
        case DirichletSizes(alpha=alpha):
            yield f"the clients' shares of the rows were drawn from Dir({alpha:g}) (Li et al., 2022)"
        case PowerLaw(exponent=exponent):
            yield f"the clients' sizes follow a power law of their rank, with the exponent {exponent:g}"
        case tuple():
            yield f"the clients' sizes were given as {typed(recipe.sizes)}"
    least = [f"{plural(recipe.min_size, 'row')}"] * (recipe.min_size > 0)
    if least := least + [plural(recipe.min_train, "training row")] * (recipe.min_train > 0):
        yield f"every client had to have at least {joined(least)}, and no draw was repeated"
    if recipe.iid_share:
        yield f"then {100 * recipe.iid_share:g}% of each client's rows were pooled and dealt again at random"
    if recipe.within is not None:
        yield (
            f"inside each class, a client's mix of subclasses ({_strata(recipe.within.by)}) was drawn from "
            f"Dir({recipe.within.alpha:g})"
        )


def _scheme(scheme: Value, unit: str, units: str) -> str:
    match scheme:
        case Dirichlet():
            counts = (
                "each row was drawn from those shares"
                if scheme.sampled
                else "the shares were rounded to rows"
            )
            return (
                _DIRICHLET[scheme.variant].format(alpha=f"{scheme.alpha:g}", unit=unit, units=units)
                + f", and {counts}"
            )
        case IID():
            return (
                "the rows were dealt at random"
                + f", with the same mix of {units} for all" * scheme.stratified
            )
        case Shards():
            return (
                f"the rows were sorted by {unit} and cut into shards, of which each client got "
                f"{scheme.per_client} at random (McMahan et al., 2017)"
            )
        case ClassesPerClient():
            how = "evenly" if scheme.alpha is None else f"by a draw from Dir({scheme.alpha:g})"
            return (
                f"each client got {scheme.k} of the {units}, each shared {how} among its holders (Li "
                f"et al., 2022)"
            )
        case LabelGroups():
            return (
                f"the {units} formed groups ({typed(scheme.groups)}), each of which went to its own "
                f"block of clients"
            )
        case Natural():
            return f"all rows with one id, by {_column(scheme.by)}, went to one client"
        case Sorted():
            return (
                f"the rows were sorted by {_column(scheme.by)}, with a strictness of "
                f"{scheme.strictness:g}, and cut"
            )
        case Weights():
            return f"each {unit} was shared out by the weights {typed(scheme.matrix)}"
        case Nested():
            inner = _scheme(scheme.scheme, unit, units)
            return (
                f"each group, by {_column(scheme.by)}, got {plural(scheme.each, 'client')}. Inside a "
                f"group, {inner}"
            )
    return f"the rows were spread by {scheme!r}"


def _parts(state: State, recipe: Recipe) -> Iterator[str]:
    if recipe.subject is not None:
        yield f"each subject's rows, by {_column(recipe.subject)}, stayed at one client and in one part"
    if recipe.parts is not None:
        yield f"the rows' parts were taken from {_column(recipe.parts)}"
    uses = {"testing": recipe.test, "validation": recipe.val}
    if held := [f"{100 * share:g}% for {use}" for use, share in uses.items() if share]:
        how = _drawn(state) if recipe.order is None else f"the latest by {_column(recipe.order)}"
        yield f"of each client's rows, we held out {joined(held)}, {how}"
    for name, use, share in (("test", "testing", recipe.test), ("val", "validation", recipe.val)):
        if share:
            sizes = state.only(name).sizes
            if abs((reached := sizes.sum() / state.sizes.sum()) - share) >= 0.005:
                yield f"in whole rows, the share for {use} came to {reached:.1%}"
            if empty := int((sizes == 0).sum()):
                yield f"no row was left for {use} at {plural(empty, 'client')}"
    if state.unseen is not None and state.unseen.any():
        names = state.client_names[state.unseen].tolist()
        yield f"we kept {plural(len(names), 'client')} out of training ({joined(names, 10)})"
