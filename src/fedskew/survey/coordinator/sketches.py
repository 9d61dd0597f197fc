"""The sites' sketches of images, vectors and texts, added up as they come."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fedskew.core.types import Array
from fedskew.diagnosis.coordinator.profiles import Profiles, added, recentred
from fedskew.diagnosis.site.profile import Sketch
from fedskew.survey.coordinator.agree import Held
from fedskew.survey.messages import AgreedColumn, Census, Name
from fedskew.survey.probes import probes_for


@dataclass
class Sketches:
    """A total for each name, kind and width of a column, and each site's means."""

    seed: int
    _unseen: int = 0
    _totals: dict[tuple[str, str, int], Sketch] = field(default_factory=dict)
    _means: dict[tuple[Name, str], Array] = field(default_factory=dict)

    def add(self, site: Name, census: Census, fewest: int) -> None:
        """Take in a site's sketches, which lack the words that fewer than `fewest` rows have."""
        self._unseen += fewest - 1
        for name, matrix in census.matrices.items():
            if (sketch := matrix.sketch) is not None:
                key, self._means[site, name] = (name, matrix.kind, matrix.width), sketch.mean
                sketch = replace(
                    sketch, scatter=_widened(sketch.scatter, probes_for(matrix.width, self.seed))
                )
                self._totals[key] = added(self._totals[key], sketch) if key in self._totals else sketch

    def put_into(
        self,
        profiles: Profiles,
        members: Mapping[Name, Census],
        blocks: Sequence[tuple[AgreedColumn, Mapping[Name, Held]]],
    ) -> Profiles:
        """The profiles with each block's pooled sketch. A site that lacks a block is put at its mean."""
        sketches, block_means = [], []
        for column, held in blocks:
            names = {
                site: name
                for site, census in members.items()
                for name, matrix in census.matrices.items()
                if site in held and matrix is held[site].content
            }
            first, *others = (self._totals[n, column.kind, column.width] for n in sorted(set(names.values())))
            for other in others:
                first = added(first, other)
            if first.used is not None:
                # Rarer words all weigh the same, or those that a large site could report would weigh less.
                first = replace(first, used=np.maximum(first.used, 3 * self._unseen))
            own = [self._means[pair] for pair in names.items()]
            mean = np.average(own, axis=0, weights=[members[site].rows for site in names])
            block_means.append(np.array([self._means[s, names[s]] if s in names else mean for s in members]))
            sketches.append(
                recentred(first, block_means[-1], probes_for(column.width, self.seed), profiles.rows)
            )
        return replace(profiles, sketches=sketches, block_means=block_means)


def _widened(scatter: Array, probes: Array) -> Array:
    """A small site's sketch along all the probes, from that along the first few, by Nyström's method."""
    scatter, sent = scatter.astype(np.float64), scatter.shape[1]
    if sent == probes.shape[1]:
        return scatter
    return np.asarray(scatter @ np.linalg.pinv(probes[:, :sent].T @ scatter, 1e-6) @ (scatter.T @ probes))
