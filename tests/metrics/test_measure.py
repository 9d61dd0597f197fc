"""Measures of skew, and aiming at a level."""

import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon

import fedskew as fs

Y = np.random.default_rng(0).choice(5, 4000, p=[0.4, 0.3, 0.15, 0.1, 0.05])


def test_measures_match_their_definitions():
    part = fs.partition(Y, fs.Dirichlet(0.3), clients=12)
    m, sizes = fs.measure(part), part.sizes
    p, q = part.counts / sizes[:, None], np.bincount(Y) / len(Y)
    each = {
        "hellinger": np.sqrt(1 - np.sqrt(p * q).sum(axis=1)),
        "total_variation": np.abs(p - q).sum(axis=1) / 2,
        "jensen_shannon": [jensenshannon(mix, q, base=2) ** 2 for mix in p],
    }
    for name, values in each.items():
        np.testing.assert_allclose(m.per_client[name], values)
        assert getattr(m, name) == pytest.approx(np.average(values, weights=sizes))
        assert type(getattr(m, name)) is float
    assert m.size_gini == pytest.approx(np.abs(sizes[:, None] - sizes).mean() / 2 / sizes.mean())
    assert m.labels_per_client == (p > 0).sum(axis=1).mean()


@pytest.mark.parametrize("sizes", [[2000, 2000], [20] * 200, [3500, *[10] * 50]])
def test_the_baseline_is_what_iid_clients_of_those_sizes_score(sizes):
    iid = [fs.partition(Y, sizes=sizes, seed=seed).counts for seed in range(100)]
    q = np.bincount(Y) / len(Y)
    expected = np.mean([np.abs(counts - np.outer(sizes, q)).sum() / 2 / len(Y) for counts in iid])
    assert fs.measure(
        fs.partition(Y, fs.Dirichlet(0.1), sizes=sizes)
    ).baseline.total_variation == pytest.approx(expected, rel=0.12)


def test_a_federation_is_measured_after_its_shifts():
    part = fs.partition(Y, fs.IID(stratified=True), clients=4, shifts=[fs.SwapLabels([(0, 4)])])
    fed = part.bind(Y[:, None], Y)
    _, y, _ = fed.arrays()
    assert fs.measure(part).hellinger < 0.01
    assert fs.measure(fed).hellinger == fs.measure(fs.Partition.from_indices(part, y)).hellinger > 0.1


def test_empty_clients_do_not_count():
    m = fs.measure(fs.Partition.from_indices({0: [0, 1], 1: [], 2: [2, 3]}, [0, 0, 1, 1]))
    assert (m.total_variation, m.per_client["total_variation"][1]) == (0.5, 0)


@pytest.mark.parametrize("variant", ["per-class", "capped", "per-client", "prior"])
@pytest.mark.parametrize(
    "options",
    [
        {"clients": 10},
        {"clients": 10, "sizes": fs.LogNormal(1)},
        {"clients": 100, "min_size": 300, "iid_share": 0.1},
    ],
)
def test_aiming_hits_the_level_and_records_alpha(many_y, variant, options):
    for seed, level in enumerate([0.2, 0.5]):
        part = fs.partition(many_y, fs.Dirichlet(hellinger=level, variant=variant), seed=seed, **options)
        assert fs.measure(part).hellinger == pytest.approx(level, abs=0.01)
        assert part == fs.partition(
            many_y, fs.Dirichlet(part.recipe.scheme.alpha, variant), seed=seed, **options
        )


def test_aiming_with_a_large_table(many_y):
    part = fs.partition(many_y, fs.Dirichlet(hellinger=0.6), clients=3000, sizes=fs.PowerLaw(0.8))
    assert fs.measure(part).hellinger == pytest.approx(0.6, abs=0.01)


@pytest.mark.parametrize("level", [0.01, 0.95])
def test_a_level_out_of_reach_names_the_range(level):
    with pytest.raises(fs.FedSkewError, match=r"out of reach.*from 0\.\d+ to 0\.\d+"):
        fs.partition(Y, fs.Dirichlet(hellinger=level), clients=400, sizes=fs.Equal())
