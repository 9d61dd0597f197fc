"""One diagnosis: three rounds between the sites and the coordinator, all in this process."""

from collections.abc import Callable, Iterator

import numpy as np
from threadpoolctl import threadpool_limits

from fedskew.core.arrays import Counts
from fedskew.core.checks import check_whole
from fedskew.core.encode import Coded
from fedskew.core.streams import stream
from fedskew.core.text import progress_bar
from fedskew.data.data import Data
from fedskew.diagnosis.coordinator.conclude import conclude
from fedskew.diagnosis.coordinator.evidence import Evidence
from fedskew.diagnosis.coordinator.maps import draw_directions, label_means, map_features, map_labels
from fedskew.diagnosis.coordinator.models import combine, fit_models
from fedskew.diagnosis.coordinator.profiles import gather
from fedskew.diagnosis.diagnosis import Diagnosis, put_into_words
from fedskew.diagnosis.features import SiteRows
from fedskew.diagnosis.repeats import warn_of_dependence, warn_of_row_ids
from fedskew.diagnosis.sample import Sample, make_sample
from fedskew.diagnosis.site import deviations, profile, sums


def examine(
    data: Data,
    clients: Coded,
    subjects: Coded | None,
    numeric: bool | None,
    seed: int,
    progress: bool | None,
    *,
    shift: bool,
) -> Diagnosis:
    """Diagnose data, given each row's client. With `shift`, scores are those of the second: a test set."""
    seed = check_whole("seed", seed, 0)
    sample = make_sample(data, clients, subjects, numeric, stream(seed, "sample"))
    if data.table.named:
        warn_of_row_ids(sample, data.notes)
    # The matrices are small, and more threads only get in each other's way.
    with progress_bar("Diagnosing", progress) as advance, threadpool_limits(1):
        evidence = run_rounds(sample, np.array([0, 1]) if shift else sample.sizes, seed, advance)
        result = conclude(evidence, sample.clients, sample.sizes, sample.all_sizes)
        if subjects is None and any(answer.status == "differs" for answer in result.tests.values()):
            warn_of_dependence(sample, data)
    for note in sample.notes:
        data.notes.keep(note)
    return put_into_words(result, data.notes, shift=shift)


def run_rounds(sample: Sample, weights: Counts, seed: int, advance: Callable[[float], None]) -> Evidence:
    """Ask every site three times. `advance` is told each share of the work as it is done."""
    layout, rng = sample.layout, stream(seed, "coordinator")

    def each_site(share: float) -> Iterator[SiteRows]:
        for site in sample.sites():
            yield site
            advance(share * len(site) / len(sample.rows))

    directions = draw_directions(layout.blocks, rng)
    profiles = gather((profile(site, layout, directions) for site in each_site(0.1)), directions)
    features, labels = map_features(profiles, layout, directions, rng), map_labels(profiles, rng)

    second = (sums(site, features, labels) for site in each_site(0.2))
    sites, pooled, strata = combine(second, profiles.subjects, features, labels, layout.lumped)
    models = fit_models(sites, weights, rng)

    means = label_means(profiles, labels)
    third = [
        deviations(
            site,
            features,
            labels,
            pooled,
            (models.shared, models.trials[models.group[k]]) if models else None,
            means,
            stream(seed, "folds", k),
        )
        for k, site in enumerate(each_site(0.6))
    ]
    return Evidence(layout, profiles, features, labels, sites, pooled, models, third, strata, weights)
