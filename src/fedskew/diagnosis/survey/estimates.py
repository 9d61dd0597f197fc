"""The sites' noised histograms as counts of the study's categories, and as runs of its numbers.

What a site has not named is taken to be what the other sites have, as far as it could have gone unnamed.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from fedskew.core.arrays import Array
from fedskew.diagnosis.model.profiles import Runs, quantiles
from fedskew.diagnosis.survey.describing import MOST_BINS
from fedskew.diagnosis.survey.histograms import CLEAR, Histogram, middles
from fedskew.diagnosis.survey.matching import Matched
from fedskew.diagnosis.survey.messages import Description, Name
from fedskew.diagnosis.survey.noise import count_deviation
from fedskew.diagnosis.survey.spelling import as_numbers

NO_RUNS = Runs.of_values(np.empty(0), np.empty(0))


def _most_unnamed(own: Histogram) -> float:
    """A site would have named a value of which it has more rows."""
    return np.inf if own.column.is_blank else own.min_rows + CLEAR * count_deviation(own.min_rows)


def _shared_out(rest: float, weights: Array, own: Histogram) -> Array:
    """A site's `rest`, in proportion to the weights, as far as it could have gone unnamed."""
    return np.asarray(np.minimum(rest * weights / (weights.sum() or 1), _most_unnamed(own)))


def comparable(matched: Matched) -> Matched:
    """Without the categories that one site alone has named, and that the others may have as often.

    No request names such a category, so the other sites would seem to have none of it.
    """
    unnamed = {site: min(own.counts[-1], _most_unnamed(own)) for site, own in matched.held.items()}
    all_unnamed, all_rows = sum(unnamed.values()), sum(own.rows for own in matched.held.values())
    all_noise = sum(own.deviation**2 for own in matched.held.values())
    is_kept = np.array([*(value is not None for value in matched.column.values), False])
    for site, own in matched.held.items():
        ratio = own.rows / max(all_rows - own.rows, 1)
        by_chance = ratio * (all_unnamed - unnamed[site])
        noise = own.deviation**2 + ratio**2 * (all_noise - own.deviation**2)
        doubt = np.sqrt(by_chance * (1 + ratio) + noise)
        is_kept[matched.codes[site]] |= own.counts[:-1] >= by_chance + CLEAR * doubt
    return matched.in_order(np.flatnonzero(is_kept[:-1]).tolist())


def _not_named(matched: Matched) -> dict[Name, Array]:
    """For each site, the pooled counts of the categories that it has not named."""
    pooled = np.zeros(len(matched.spellings) + 1)
    for site, codes in matched.codes.items():
        np.add.at(pooled, codes, matched.held[site].counts[:-1])
    places = np.arange(len(pooled) - 1)
    return {site: pooled[:-1] * ~np.isin(places, codes) for site, codes in matched.codes.items()}


def category_counts(matched: Matched) -> dict[Name, Array]:
    """Each site's rows of each category, and last those of all that have no name."""
    # In the later rounds too, a site can match only the categories that the request names.
    found, in_request = {}, np.array([value is not None for value in matched.column.values], bool)
    for site, weights in _not_named(matched).items():
        own = matched.held[site]
        counts = np.append(_shared_out(own.counts[-1], weights * in_request, own), 0)
        counts[-1] = max(own.counts[-1] - counts.sum(), 0)
        np.add.at(counts, matched.codes[site], own.counts[:-1])
        found[site] = counts
    return found


def has_more_categories(matched: Matched) -> bool:
    """Whether the sites clearly have categories that none of them has named, or that found no room."""
    rows, variance = 0.0, 0.0
    for site, weights in _not_named(matched).items():
        own = matched.held[site]
        if (matched.codes[site] == len(weights)).any():
            return True
        rest = float(own.noised[len(own.column.values)])
        rows += rest - _shared_out(rest, weights, own).sum()
        variance += own.deviation**2
    return bool(rows > CLEAR * np.sqrt(variance))


def _placed(column: Description, counts: Array) -> tuple[Array, Array, Array]:
    """The values and the ranges whose place is known, their counts, and which are single values."""
    places = np.concatenate([as_numbers(column.values), middles(column)])
    return places, counts[: len(places)], np.arange(len(places)) < len(column.values)


class PooledNumbers:
    """How a number is distributed over all sites that have described it."""

    def __init__(self, held: Iterable[Histogram]) -> None:
        parts = [_placed(each.column, each.counts) for each in held]
        places, counts, exact = (np.concatenate(each) for each in zip(*parts, strict=True))
        self._places, codes = np.unique(places[counts > 0], return_inverse=True)
        self._counts: Array = np.bincount(codes, counts[counts > 0])
        self._exact = bool(exact[counts > 0].all())
        if len(self._places) > MOST_BINS:
            self._places = quantiles(self._places, self._counts, (np.arange(MOST_BINS) + 0.5) / MOST_BINS)
            self._counts, self._exact = np.ones(MOST_BINS), False

    def runs(self, own: Histogram, counts: Array) -> Runs:
        """The runs of one site, given the counts of its values and ranges."""
        places, placed, exact = _placed(own.column, counts)
        if len(placed) < len(counts):
            weights = self._counts * ~np.isin(self._places, places)
            places, placed = (
                np.append(places, self._places),
                np.append(placed, _shared_out(counts[-1], weights, own)),
            )
            exact = np.append(exact, np.full(len(weights), self._exact))
            placed = placed * counts.sum() / (placed.sum() or 1)
        order = np.argsort(places, kind="stable")
        return Runs.of_values(places[order], placed[order], exact[order])


def number_runs(matched: Matched) -> dict[Name, Runs]:
    """Each site's runs of a number or a date."""
    pooled = PooledNumbers(matched.held.values())
    return {site: pooled.runs(own, own.counts) for site, own in matched.held.items()}


def component_runs(matched: Matched) -> Mapping[Name, Runs]:
    """Two runs for each component, with its mean and deviation. A small site gets the largest one's."""
    described = [each for each in matched.held.values() if not each.column.is_blank]
    largest, kept, found = max(described, key=lambda each: each.rows), list(matched.column.components), {}
    for site, own in matched.held.items():
        mean, deviation = (each[kept] for each in (largest if own.column.is_blank else own).moments)
        means, shape = np.stack([mean - deviation, mean + deviation]), (2, len(kept))
        counts, distinct = np.full(shape, own.rows / 2), np.full(len(kept), MOST_BINS)
        found[site] = Runs(means, counts, deviation**2, distinct, np.full(shape, np.nan), np.zeros(shape))
    return found
