"""Measures of skew: their definitions, what can be measured, and aiming at a level."""

import json
import pickle
from collections import Counter
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.sparse import csr_array
from scipy.spatial.distance import jensenshannon
from sklearn.metrics.pairwise import euclidean_distances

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


FORMS = {
    "array": lambda part, x, y: np.array(part.counts),
    "value_counts": lambda part, x, y: [pd.Series(y[rows]).value_counts() for rows in part.values()],
    "sparse": lambda part, x, y: csr_array(part.counts),
    "crosstab": lambda part, x, y: pd.crosstab(part.owner, y),
    "counters": lambda part, x, y: {k: Counter(y[rows].tolist()) for k, rows in part.items()},
    "labels": lambda part, x, y: [y[rows] for rows in part.values()],
    "words": lambda part, x, y: {f"c{k}": y[rows].astype(str).tolist() for k, rows in part.items()},
    "pairs": lambda part, x, y: [(x[rows], y[rows]) for rows in part.values()],
    "datasets": lambda part, x, y: [
        torch.utils.data.TensorDataset(torch.tensor(x[rows]), torch.tensor(y[rows])) for rows in part.values()
    ],
}


@pytest.mark.parametrize("form", FORMS)
def test_counts_and_lists_of_clients_score_as_their_partition(digits, form):
    part = fs.partition(digits[1], fs.Dirichlet(0.5), clients=4)
    given, want = FORMS[form](part, *digits), fs.measure(part)
    got = fs.measure(given)
    assert (got.hellinger, got.baseline.hellinger) == (want.hellinger, want.baseline.hellinger)
    assert (got.feature_distance is not None) == (form in ("pairs", "datasets"))
    assert fs.plot_bars(given).axes[0].get_ylim() == fs.plot_bars(part).axes[0].get_ylim()


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({0: range(50), 1: range(50, 90)}, "its row numbers"),
        ([[0, 1] * 20, [1, 1] * 20], "labels, its counts"),
        ([np.array([40, 10]), np.array([10, 40])], "labels, its counts"),
        (np.array([[0.5, 0.5], [0.1, 0.9]]), "Multiply shares"),
        (np.arange(10), "a row for each client"),
        (np.full((2, 2), 4e8), "add up to"),
        (pd.DataFrame({"name": ["a"], "cat": [3]}), "its index"),
        (pd.DataFrame({"client": [0, 1], "cat": [3, 4]}), "'client' looks like none"),
        (pd.crosstab([0, 1], [0, 1], margins=True), "'All' looks like none"),
        ([np.array([164, 55, 36]), np.array([188, 106])], "labels, its counts"),
        (np.array([[3, np.nan]]), "fillna"),
        ([[0] * 20, [1] * 20], "labels, its counts"),
        ([np.array([0, 1, 1]), np.array(["a", "b"])], "client 0 and client 1"),
    ],
)
def test_what_could_be_two_things_is_refused(given, words):
    with pytest.raises(fs.FedSkewError, match=words):
        fs.measure(given)


def test_any_column_and_a_splits_own_strata_are_measured(table, shell):
    part = fs.partition(table, fs.Dirichlet(0.1), clients=4, label="y", over=fs.Bins("age", 4))
    want = fs.measure(pd.crosstab(part.owner, pd.qcut(table.age, 4))).hellinger
    part.save("split.npz")
    for over in (fs.load("split.npz").strata, fs.Bins("age", 4)):
        assert fs.measure(part, over=over).hellinger == pytest.approx(want)
    assert want > 3 * fs.measure(part).hellinger
    by_site = fs.measure(pd.crosstab(part.owner, table.site)).hellinger
    assert fs.measure(part.bind(table), over="site").hellinger == pytest.approx(by_site)
    with pytest.raises(fs.FedSkewError, match="needs the data"):
        fs.measure(part, over="site")
    table.to_csv("t.csv", index=False)
    assert f"{want:.3f}" in shell("show", "split.npz").stdout
    shown = json.loads(shell("show", "split.npz", "t.csv", "--over", "site", "--json").stdout)
    assert shown["measures_over_strata"]["hellinger"] == pytest.approx(by_site)
    assert 0 < shown["measures"]["baseline"]["feature_distance"] < shown["measures"]["feature_distance"]


def test_subclasses_are_the_strata_of_within(digits):
    part = fs.partition(digits[1] % 2, clients=4, within=fs.Subclasses(digits[1], 0.05))
    assert part.strata[:3].tolist() == ["0/0", "1/1", "0/2"]
    assert fs.measure(part, over=part.strata).hellinger > 0.4


def test_the_feature_distance_sees_turned_images_and_not_iid_ones(digits):
    plain, turned = (
        fs.measure(fs.partition(digits[1], clients=4, shifts=shifts).bind(*digits))
        for shifts in ([], [fs.Rotate([0, 90, 180, 270])])
    )
    assert plain.feature_distance == pytest.approx(plain.baseline.feature_distance, rel=0.2)
    assert turned.feature_distance > 5 * turned.baseline.feature_distance
    assert "feature_distance" in repr(turned)
    assert not any(name.startswith("_") for name in (*vars(turned), *asdict(turned)))
    assert pickle.loads(pickle.dumps(turned)).baseline.feature_distance == turned.baseline.feature_distance


def test_the_feature_distance_is_the_discrepancy_of_its_definition():
    client = np.repeat([0, 1], [100, 300])
    x = np.random.default_rng(0).normal(size=(400, 3)) + client[:, None]
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    squares = euclidean_distances(x, squared=True)
    k = np.exp(-squares / np.median(squares[np.triu_indices(400, 1)]))
    each = [k[client == c][:, client == c].mean() - 2 * k[client == c].mean() + k.mean() for c in (0, 1)]
    got = fs.measure([(x[client == c], np.zeros((client == c).sum(), int)) for c in (0, 1)])
    assert got.feature_distance == pytest.approx(np.sqrt(np.divide(each, 2)) @ [0.25, 0.75], rel=0.02)
