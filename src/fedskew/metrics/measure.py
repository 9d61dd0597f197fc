"""How far the clients' label mixes and sizes are from even."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields

import numpy as np

from fedskew.core import distances
from fedskew.core.occupied import Occupied
from fedskew.core.streams import stream
from fedskew.core.text import html_card
from fedskew.core.types import Array
from fedskew.federation.views import Federation, Partition, state_of

_BASELINE_WORK = 2_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Scores:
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

    def _floats(self) -> dict[str, float]:
        return {f.name: getattr(self, f.name) for f in fields(Scores) if f.repr}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v:.3f}' for k, v in self._floats().items())})"


@dataclass(frozen=True, eq=False, repr=False)
class Measures(Scores):
    """A split's `Scores`, with the `baseline` that IID clients of the same sizes would score on average."""

    baseline: Scores

    def _rows(self) -> list[list[str]]:
        iid = self.baseline._floats()
        return [[name, f"{score:.3f}", f"{iid[name]:.3f}"] for name, score in self._floats().items()]

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, baseline={self.baseline!r})"

    def _repr_html_(self) -> str:
        return html_card("Skew", ["measure", "this split", "IID baseline"], self._rows(), [])


def label_counts(split: Partition | Federation) -> Occupied:
    """The clients x classes table. A federation's is counted after the label shifts."""
    state = state_of(split)
    return state.count(state.shifted_codes()) if isinstance(split, Federation) else state.occupied


def measure(split: Partition | Federation) -> Measures:
    """Measure label skew and quantity skew. For a federation, the labels count after its shifts.

    Small clients look skewed by chance alone, so read every score beside its `baseline`.

    Examples
    --------
    >>> m = fs.measure(fs.partition([0, 1] * 500, fs.ClassesPerClient(1), clients=2))
    >>> m.total_variation, m.labels_per_client, m.baseline.total_variation < 0.05
    (0.5, 1.0, True)
    """
    return measure_counts(label_counts(split))


def measure_counts(counts: Occupied) -> Measures:
    """Measure a clients x classes table."""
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
    return Measures(**vars(_scores(_per_client(counts), sizes)), baseline=_scores(iid, sizes))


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
