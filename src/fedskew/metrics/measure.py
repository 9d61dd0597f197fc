"""How far the clients' label mixes, sizes and features are from even."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from fedskew.core.arrays import Array
from fedskew.core.errors import FedSkewError, Notes, warn
from fedskew.core.locations import is_path
from fedskew.core.streams import stream
from fedskew.core.text import either, html_card, option
from fedskew.data.adapters.arrays import ArrayTable
from fedskew.data.arguments import open_data
from fedskew.data.chained import by_client, chained, client_titles, holds_clients, joined_labels, open_clients
from fedskew.data.data import Data
from fedskew.metrics.features import conditional_distances, feature_distances
from fedskew.splitting.allocation import counts as distances
from fedskew.splitting.allocation.counts import Occupied
from fedskew.splitting.binding import Binding
from fedskew.splitting.imported import state_from_counts
from fedskew.splitting.schemes.strata import Strata, StrataLike, as_over, find_strata, for_data
from fedskew.splitting.state import State
from fedskew.splitting.target import no_target, read_target
from fedskew.splitting.views import Federation, Partition, binding_of, state_of


class Measurable(NamedTuple):
    """A split, and what gives its features if it has any."""

    state: State
    binding: Callable[[], Binding] | None = None


def measurable(given: Any, label: str | None = None) -> Measurable:
    """Sort out what a user has passed. `label` names the label column of clients that are tables."""
    if label is not None and not holds_clients(given):
        raise FedSkewError(
            "label names a column of clients that come as a list of tables. For one table, measure "
            "fs.partition(table, fs.Natural(column), label=label). For a split, over= scores another column."
        )
    if isinstance(given, Federation):
        return Measurable(state_of(given), lambda: binding_of(given))
    if isinstance(given, Partition):
        return Measurable(state_of(given))
    if is_path(given):
        raise FedSkewError(f"For a saved split, pass fs.load(path). For a folder, run: fedskew show {given}")
    if not isinstance(given, Mapping | list | tuple):
        return Measurable(state_from_counts(given))
    # What pandas' value_counts gives has that name.
    entries = {k: dict(e) if getattr(e, "name", "") == "count" else e for k, e in by_client(given).items()}
    if all(isinstance(each, Mapping) and all(map(np.isscalar, each.values())) for each in entries.values()):
        return Measurable(state_from_counts(entries))
    if not (whole := holds_clients(entries)):
        _check_labels(list(entries.values()))
    sets, clients = open_clients(entries, label)
    if all(data.label is None for data in sets):
        warn("These clients have no labels. Give each as a pair (x, y), or name their column in measure.")
        target = no_target(len(clients.codes))
    else:
        target = read_target(open_data(joined_labels(sets, client_titles(clients))), Notes())
    numbered = np.array_equal(clients.values, np.arange(len(sets)))
    state = State(clients.codes, len(sets), target, names=None if numbered else clients.values)
    if not whole or not all(set(data.table.names) - {data.known.label} for data in sets):
        return Measurable(state)
    return Measurable(state, cache(lambda: Binding(state, chained(sets, client_titles(clients), "measure"))))


def _check_labels(entries: list[Any]) -> None:
    """Refuse whole numbers that could as well be each client's counts or row numbers."""
    if any(np.isscalar(each) for each in entries):
        raise FedSkewError("Pass a partition, a table of counts, or a list with an entry for each client.")
    arrays = [np.asarray(list(each) if isinstance(each, set) else each) for each in entries]
    if any(a.ndim != 1 or a.dtype.kind not in "iuf" or (a % 1 != 0).any() or (a < 0).any() for a in arrays):
        return
    every, length = np.concatenate(arrays), max(map(len, arrays))
    # Labels seldom pass a client's number of rows, and counts mostly pass the number of classes.
    plain, alike = isinstance(entries[0], list | tuple), all(len(a) == length for a in arrays)
    rows = len(np.unique(every)) == len(every) > 20 or isinstance(entries[0], set)
    if rows or (alike and plain) or every.max(initial=0) >= length:
        raise FedSkewError(
            "These numbers may be each client's labels, its counts or its row numbers. Pass counts as one "
            "NumPy array of clients x classes, labels as [collections.Counter(labels), ...], and row numbers "
            "as fs.Partition.from_indices(rows, labels)."
        )


_BASELINE_WORK = 2_000_000


class _WithFeatures:
    """Holds the way to the data outside the fields, so that `vars` and `asdict` give only scores."""

    __slots__ = ("_features",)
    _features: "_Features"

    def __getstate__(self) -> dict[str, Any]:
        known = getattr(self, "_features", None)
        return {
            **vars(self),
            "_features": known if known and vars(known).keys() & {"both", "conditional"} else None,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, item in state.items():
            object.__setattr__(self, name, item)


@dataclass(frozen=True, eq=False, repr=False)
class Scores(_WithFeatures):
    """Distances from each client's label mix to the global one, as size-weighted means from 0 to 1.

    Attributes
    ----------
    hellinger : float
        sqrt(1 - sum sqrt(p q)).
    total_variation : float
        Half the sum of |p - q|.
    jensen_shannon : float
        The divergence, in bits.
    size_gini : float
        The Gini coefficient of the sizes.
    labels_per_client : float
        The plain mean of how many labels a client holds.
    per_client : mapping
        "hellinger", "total_variation", "jensen_shannon", "labels" and "size", client by client.
    """

    hellinger: float
    total_variation: float
    jensen_shannon: float
    size_gini: float
    labels_per_client: float
    per_client: Mapping[str, Array] = field(repr=False)

    @property
    def feature_distance(self) -> float | None:
        """How far the clients' features are from those of all rows, from 0 to 1, or None without features.

        It is each client's maximum mean discrepancy divided by sqrt(2), as a mean in which a client counts by
        its number of rows. It is computed on first use, from up to 4,000 rows of up to 100 clients.

        References
        ----------
        Gretton et al. (2012). "A Kernel Two-Sample Test". Journal of Machine Learning Research.
        """
        features = getattr(self, "_features", None)
        if features is None or features.both is None:
            return None
        return float(features.both[not isinstance(self, Measures)])

    @property
    def concept_distance(self) -> float | None:
        """How far the clients' labels differ for the same features, from 0 to 1. It needs both.

        It is the share of the rows whose label would have to change for all clients to have one P(y|x). Each
        may have its own mix of labels, as far as its features bear that out. So label skew alone leaves it at
        its baseline, in which the rows of each label are dealt again at random.

        It is computed on first use, from up to 20,000 rows of up to 100 clients. Rows count as alike if they
        are in one k-means cluster, of which there are ten for each class, and at most 100 or one in 20 rows.
        Strong feature skew can raise it a little, since a cluster then holds other rows at each client. Where
        clients have only a few labels each, a swap passes for label skew here, and shows in
        `within_label_distance`.
        """
        return self._conditional("concept_distance")

    @property
    def within_label_distance(self) -> float | None:
        """How far the clients' features differ for the same label, from 0 to 1. It needs both.

        It is the total variation distance between a client's P(x|y) and that of all rows, as a mean over the
        rows. The clusters and the baseline are those of `concept_distance`. Any change of the features or of
        the labels raises it, and label skew does not.
        """
        return self._conditional("within_label_distance")

    def _conditional(self, name: str) -> float | None:
        features = getattr(self, "_features", None)
        if features is None or name not in features.conditional:
            return None
        return float(features.conditional[name][not isinstance(self, Measures)])

    def __repr__(self) -> str:
        shown = floats_of(self, ["feature_distance"])
        return f"{type(self).__name__}({', '.join(f'{name}={score:.3f}' for name, score in shown.items())})"


class _Features:
    """The scores that need the features, with their baselines. They cost far more than the others."""

    def __init__(self, binding: Callable[[], Binding]) -> None:
        self._binding = binding

    @cached_property
    def both(self) -> tuple[float, float] | None:
        return feature_distances(self._binding()) if hasattr(self, "_binding") else None

    @cached_property
    def conditional(self) -> dict[str, tuple[float, float]]:
        return conditional_distances(self._binding()) if hasattr(self, "_binding") else {}

    def __getstate__(self) -> dict[str, Any]:
        # The data stays behind.
        return {name: item for name, item in vars(self).items() if name != "_binding"}


@dataclass(frozen=True, eq=False, repr=False)
class Measures(Scores):
    """The scores that `measure` gives a split.

    The three distances compare each client's mix of labels p with the overall mix q. They run from 0, for the
    same mix, to 1. Each is a mean over the clients, in which a client counts by its number of rows.

    Attributes
    ----------
    hellinger : float
        The Hellinger distance, `sqrt(1 - sum(sqrt(p * q)))`.
    total_variation : float
        The total variation distance, `sum(abs(p - q)) / 2`.
    jensen_shannon : float
        The Jensen-Shannon divergence, in bits.
    size_gini : float
        The Gini coefficient of the clients' sizes. It is 0 for equal sizes, and nears 1 if one of many
        clients has almost all rows.
    labels_per_client : float
        How many different labels a client has, as a plain mean over the clients.
    per_client : mapping
        Arrays with an entry for each client, under the keys "hellinger", "total_variation", "jensen_shannon",
        "labels" and "size".
    baseline : Scores
        The same scores for clients of the same sizes whose rows were dealt at random, averaged over up to 200
        shuffles.

    Examples
    --------
    >>> import numpy as np
    >>> import fedskew as fs
    >>> scores = fs.measure(np.array([[300, 100], [100, 300]]))
    >>> scores.total_variation, scores.baseline.total_variation < 0.05
    (0.25, True)
    >>> scores.per_client["size"].tolist()
    [400, 400]
    """

    baseline: Scores

    def to_dict(self) -> dict[str, float | int | None]:
        """Give the scores as one flat row, for a table of results across splits.

        These are the scores of the five kinds: `feature_distance` for feature skew, `hellinger` for label
        skew, `within_label_distance` for the same label with different features, `concept_distance` for the
        same features with different labels, and `size_gini` for quantity skew.

        Returns
        -------
        dict
            The numbers of "clients" and "rows", and then each score, followed by its baseline under a key
            such as "hellinger_baseline". A score that needs the features is None without them. The baseline
            of `size_gini` is that of rows that each go to a random client.

        Examples
        --------
        >>> import numpy as np
        >>> import fedskew as fs
        >>> row = fs.measure(np.array([[300, 100], [100, 300]])).to_dict()
        >>> row["total_variation"], row["total_variation_baseline"] < 0.05, row["concept_distance"]
        (0.25, True, None)
        """
        sizes = self.per_client["size"]
        own, iid = floats_of(self), floats_of(self.baseline) | {"size_gini": _chance_gini(sizes)}
        row: dict[str, float | int | None] = {"clients": len(sizes), "rows": int(sizes.sum())}
        for name in (*_OF_LABELS, *_OF_FEATURES):
            row |= {name: own.get(name), f"{name}_baseline": iid.get(name)}
        return row

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, baseline={self.baseline!r})"

    def _repr_html_(self) -> str:
        return html_card("Skew", ["measure", "this split", "IID baseline"], rows_of(self), [])


_OF_LABELS = tuple(entry.name for entry in fields(Scores) if entry.repr)
_OF_FEATURES = ("feature_distance", "within_label_distance", "concept_distance")


def _chance_gini(sizes: Array) -> float:
    """The Gini coefficient of as many clients and rows, if each row goes to a random client."""
    repeats = int(np.clip(_BASELINE_WORK // len(sizes), 1, 200))
    draws = stream(0, "sizes").multinomial(sizes.sum(), np.full(len(sizes), 1 / len(sizes)), repeats)
    return float(np.mean([distances.gini(draw) for draw in draws]))


def floats_of(scores: Scores, of_features: Sequence[str] = _OF_FEATURES) -> dict[str, float]:
    """The scores that are single numbers, with those of the features if these can be read."""
    floats = {name: getattr(scores, name) for name in _OF_LABELS}
    with suppress(FedSkewError, OSError):
        for name in of_features:
            if (score := getattr(scores, name)) is not None:
                floats[name] = score
    return floats


def rows_of(measures: Measures) -> list[list[str]]:
    """For a table: each score's name, its value, and that of the baseline."""
    iid = floats_of(measures.baseline)
    return [[name, f"{score:.3f}", f"{iid[name]:.3f}"] for name, score in floats_of(measures).items()]


def label_counts(split: Measurable) -> Occupied:
    """The clients x classes table. With the features, it is counted after the label shifts."""
    state = split.state
    if split.binding is None or not state.shifter.changes_y:
        return state.occupied
    return state.count(split.binding().shifted_codes())


def measure(split: Any, *, over: StrataLike | None = None, label: str | None = None) -> Measures:
    """Measure how much the clients differ in their labels, their sizes and their features.

    Small clients look skewed by chance alone, so compare every score with the result's `baseline`.

    Parameters
    ----------
    split : Partition, Federation, array-like, list or dict
        The clients to measure, in one of these forms.

        - A `Partition`, whose labels are counted before any shifts, or a `Federation`, whose labels are
          counted after them. Hidden labels count all the same.
        - Counts with a row for each client and a column for each class: an array, a sparse matrix, a data
          frame or `{client: {label: count}}`.
        - A list or dictionary of clients, each given as its labels, a pair `(x, y)`, a table or a dataset.
    over : str, array-like, Bins or Clusters, optional
        What to measure in place of the labels. Give one value for each row, such as `part.strata`. For a
        federation you can also give columns' names, `Bins` or `Clusters`, which use the data before its
        shifts.
    label : str, optional
        The name of the label column, if the clients are tables.

    Returns
    -------
    Measures
        The scores, and what clients of the same sizes would score without any skew.

    Raises
    ------
    FedSkewError
        If `over` needs data that a partition does not hold, or if it is unclear whether the numbers in
        `split` are counts or labels.

    Examples
    --------
    Each of two clients has only one of the two labels:

    >>> import numpy as np
    >>> import fedskew as fs
    >>> scores = fs.measure(fs.partition([0, 1] * 500, fs.ClassesPerClient(1), clients=2))
    >>> scores.total_variation, scores.labels_per_client
    (0.5, 1.0)

    A table of counts is enough:

    >>> fs.measure(np.array([[30, 10], [10, 30]])).total_variation
    0.25
    """
    given = measurable(split, label)
    if over is not None and given.binding is None and not isinstance(split, Partition):
        raise FedSkewError("over needs a partition, a federation or tables. Counts and labels have no more.")
    counts = label_counts(given) if over is None else counts_over(given, over)
    return measure_counts(counts, given.binding)


def counts_over(split: Measurable, over: StrataLike) -> Occupied:
    """The clients x strata table."""
    state, over = split.state, for_data(as_over(over), len(split.state.owner), lambda name: True)
    own = state.recipe.over if state.recipe and state.strata else None
    if isinstance(over, str | tuple | Strata) and type(own) is type(over) and own == over:
        strata = state.strata
    elif isinstance(over, str | tuple | Strata) and split.binding is None:
        raise FedSkewError(
            f"{option('over', over)} needs the data, which a partition does not hold. "
            + either("Pass part.bind(table), or the values themselves.", "Name the source too.")
        )
    else:
        by_values = Data(ArrayTable({"owner": state.owner}, named=False))
        data = split.binding().data if split.binding and isinstance(over, str | tuple | Strata) else by_values
        strata = find_strata(over, data, stream(state.recipe.seed if state.recipe else 0, "over"), "over")
    assert strata is not None
    return Occupied.count(state.owner, state.clients, strata.codes, len(strata.values))


def measure_counts(counts: Occupied, binding: Callable[[], Binding] | None = None) -> Measures:
    """Measure a clients x classes table, and the features if something gives them."""
    sizes, totals = counts.sizes, counts.totals
    rng = stream(0, "baseline")
    owner = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    codes = np.repeat(np.arange(len(totals), dtype=np.int32), totals)
    repeats = int(np.clip(_BASELINE_WORK // (len(owner) + len(sizes) * len(totals)), 1, 200))
    draws = []
    for _ in range(repeats):
        rng.shuffle(codes)
        draws.append(_per_client(Occupied.count(owner, len(sizes), codes, len(totals))))
    iid = {name: np.mean([draw[name] for draw in draws], axis=0) for name in draws[0]}
    measures = Measures(**vars(_scores(_per_client(counts), sizes)), baseline=_scores(iid, sizes))
    features = None if binding is None else _Features(binding)
    for scores in (measures, measures.baseline):
        object.__setattr__(scores, "_features", features)
    return measures


def _per_client(counts: Occupied) -> dict[str, Array]:
    return {**distances.from_global_mix(counts), "labels": np.diff(counts.starts)}


def _scores(each: dict[str, Array], sizes: Array) -> Scores:
    return Scores(
        hellinger=distances.by_size(each["hellinger"], sizes),
        total_variation=distances.by_size(each["total_variation"], sizes),
        jensen_shannon=distances.by_size(each["jensen_shannon"], sizes),
        size_gini=distances.gini(sizes),
        labels_per_client=float(each["labels"].mean()),
        per_client={**each, "size": sizes},
    )
