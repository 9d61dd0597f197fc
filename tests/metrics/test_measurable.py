"""What can be measured: counts, lists of clients, any column, and features."""

import json
import pickle
from collections import Counter
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.sparse import csr_array
from sklearn.metrics.pairwise import euclidean_distances

import fedskew as fs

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


def test_a_dictionary_of_tables_is_diagnosed_as_the_pooled_table(clinics):
    sites = {name: rows.drop(columns="site") for name, rows in clinics.groupby("site")}
    sites["east"] = sites["east"].iloc[:, ::-1]
    pooled, apart = (fs.diagnose(x, "grade", c, ignore=["id"]) for x, c in ((clinics, "site"), (sites, None)))
    assert (apart.causes, apart.kinds, list(apart.clients)) == (
        pooled.causes,
        pooled.kinds,
        list(pooled.clients),
    )
    want = fs.measure(fs.partition(clinics, fs.Natural("site"), label="grade")).hellinger
    assert fs.measure(sites, label="grade").hellinger == pytest.approx(want)
    with pytest.raises(fs.FedSkewError, match=r"client south.*'age'"):
        fs.diagnose(sites | {"south": sites["south"].drop(columns="age")}, "grade")


def test_a_list_of_pairs_is_diagnosed_as_its_federation(digits):
    fed = fs.partition(digits[1], clients=4, shifts=[fs.SwapLabels([(3, 8)])]).bind(*digits)
    assert fs.diagnose(list(fed.values())).swaps == ((3, 8),)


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
