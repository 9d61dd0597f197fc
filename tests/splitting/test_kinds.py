"""What should differ does, and what should stay does."""

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.datasets import load_diabetes
from sklearn.linear_model import RidgeClassifier

import fedskew as fs


def independent(a, b):
    return stats.chi2_contingency(stats.contingency.crosstab(a, b).count).pvalue > 0.001


def ink(x):
    return x.reshape(len(x), -1).mean(axis=1)


def test_label_skew_moves_labels_and_not_their_look(many_x, many_y):
    part = fs.partition(many_y, fs.Dirichlet(1.0), clients=10)
    assert not independent(part.owner, many_y)
    heavy = ink(many_x)
    for digit in (1, 8):
        here = many_y == digit
        assert independent(part.owner[here], heavy[here] > np.median(heavy[here]))


def test_feature_skew_by_selection_ignores_the_label(many_x, many_y):
    x, y = many_x[:8000], many_y[:8000]
    options = {"clients": 5, "x": x, "over": fs.Clusters(10)}
    part = fs.partition(y, fs.Dirichlet(0.2), **options)
    assert part == fs.partition(np.zeros(8000), fs.Dirichlet(0.2), **options)
    assert part == fs.partition(None, fs.Dirichlet(0.2), **options)
    assert stats.f_oneway(*(ink(x[rows]) for rows in part.values())).pvalue < 1e-9


def test_selection_over_a_column_leaves_the_label_given_that_column(clinics):
    part = fs.partition(clinics, fs.Dirichlet(0.5, "per-client"), clients=4, label="grade", over="pain")
    assert not independent(part.owner, clinics.pain)
    for _, rows in clinics.groupby("pain"):
        assert independent(part.owner[rows.index], rows.grade > 0)


def test_bins_and_clusters_of_a_table_with_categories_and_gaps(clinics):
    by_age = fs.partition(clinics, fs.LabelGroups(4), clients=4, label="grade", over=fs.Bins("age", 4))
    ages = [clinics.age[rows] for rows in by_age.values()]
    assert all(ages[k].max() < ages[k + 1].min() for k in range(3))
    assert by_age.classes.tolist() == [0, 1, 2, 3, 4]
    features = [name for name in clinics if name not in ("id", "site", "grade")]
    clustered = fs.partition(
        clinics, fs.ClassesPerClient(1), clients=4, label="grade", x=features, over=fs.Clusters(4)
    )
    assert not independent(clustered.owner, clinics.site)


def test_clusters_find_blobs_in_embeddings():
    rng = np.random.default_rng(0)
    blob = np.arange(900) % 3
    x = 1e4 + rng.normal(size=(3, 100))[blob] + 0.3 * rng.normal(size=(900, 100))
    x[rng.random(x.shape) < 0.01] = np.nan
    part = fs.partition(x, fs.ClassesPerClient(1), clients=3, over=fs.Clusters(3))
    assert all(len(set(blob[rows])) == 1 for rows in part.values())
    assert part.bind(x)[0][1] is None


def test_subclasses_keep_parity_and_change_digits(many_y):
    part = fs.partition(
        many_y % 2, fs.IID(stratified=True), clients=10, within=fs.Subclasses(many_y, alpha=0.1)
    )
    assert np.ptp(part.counts[:, 1]) <= 1
    assert fs.measure(fs.Partition.from_indices(part, many_y)).hellinger > 0.5


@pytest.mark.parametrize(
    "scheme", [fs.IID(), fs.Dirichlet(0.5), fs.Shards(3, drop_remainder=True), fs.ClassesPerClient(4)]
)
def test_subclasses_leave_counts_as_the_scheme_made_them(digits, scheme):
    x, y = digits
    plain = fs.partition(y, scheme, clients=8)
    part = fs.partition(y, scheme, clients=8, x=x, within=fs.Subclasses(fs.Clusters(3), 0.05))
    assert np.array_equal(part.counts, plain.counts)
    assert part != plain


def test_subclasses_and_over_keep_each_others_counts(clinics):
    options = {"clients": 4, "label": "grade", "over": "sex"}
    plain = fs.partition(clinics, fs.Dirichlet(1), **options)
    part = fs.partition(clinics, fs.Dirichlet(1), within=fs.Subclasses("site", 0.05), **options)
    assert np.array_equal(part.counts, plain.counts)
    assert np.array_equal(*(fs.Partition.from_indices(p, clinics.sex).counts for p in (part, plain)))
    assert not independent(part.owner, clinics.site)


def test_subclasses_that_cannot_act_say_so(clinics):
    with pytest.warns(fs.FedSkewWarning, match="changed nothing"):
        fs.partition(clinics, fs.Natural("site"), label="grade", within=fs.Subclasses("sex"))


def test_all_five_kinds_at_once_survive_saving(many_x, many_y, tmp_path):
    x, y = many_x, many_y
    options = {"clients": 20, "x": x, "sizes": fs.LogNormal(1.0), "min_size": 50, "test": 0.2}
    options["within"] = fs.Subclasses(fs.Clusters(4), alpha=0.2)
    shifts = [fs.Rotate([0, 90, 180, 270]), fs.SwapLabels([(3, 8)], share=0.5)]
    part = fs.partition(y, fs.Dirichlet(alpha=0.3), shifts=shifts, **options)
    part.save(tmp_path / "five.npz")
    fed, again = part.bind(x, y), fs.load(tmp_path / "five.npz").bind(x, y)
    for ours, theirs in zip((*fed.arrays(), *fed.test[3]), (*again.arrays(), *again.test[3]), strict=True):
        assert (ours.dtype, ours.tobytes()) == (theirs.dtype, theirs.tobytes())
    assert np.array_equal(part.owner, fs.partition(y, fs.Dirichlet(alpha=0.3), **options).owner)


def test_regression_targets_through_bins():
    x, y = load_diabetes(return_X_y=True)
    part = fs.partition(y, fs.Shards(1), clients=5, over=fs.Bins(y, 5), test=0.2)
    assert part == fs.partition(y, fs.Shards(1), clients=5, over=fs.Bins(n=5), test=0.2)
    assert part.counts.shape == (5, 5)
    assert part.class_names[0].startswith("25 to ")
    assert max(y[rows].std() for rows in part.values()) < y.std() / 2
    assert np.array_equal(part.bind(x, y)[0][1], y[part[0]])
    other = y[:100] + 0.25
    assert (
        np.corrcoef(
            [other[r].mean() for r in part.like(other).values()], [y[r].mean() for r in part.values()]
        )[0, 1]
        > 0.95
    )


@pytest.mark.parametrize("as_lists", [False, True])
def test_multi_label_rows_count_under_their_rarest_label(as_lists):
    hot = np.random.default_rng(0).random((600, 3)) < [0.7, 0.3, 0.1]
    y = [np.flatnonzero(row).tolist() for row in hot] if as_lists else hot
    part = fs.partition(y, fs.ClassesPerClient(1), clients=4, over=fs.RarestLabel())
    assert part.classes.tolist() == [-1, 0, 1, 2]
    assert np.array_equal(part[int(part.counts[:, 3].argmax())], np.flatnonzero(hot[:, 2]))
    assert len(part.bind(np.zeros((600, 1)), y)[0][1]) == part.sizes[0]
    assert np.array_equal(part.like(y).counts, part.counts)


@pytest.mark.parametrize(
    "spell",
    [
        torch.tensor,
        lambda labels: {
            "boxes": torch.zeros(len(labels), 4),
            "labels": torch.tensor(labels, dtype=torch.long),
        },
        lambda labels: [{"category_id": label, "area": 1.0} for label in labels],
    ],
    ids=["tensors", "torchvision", "COCO"],
)
def test_detection_targets(spell):
    items = [(np.zeros((4, 4)), spell(labels)) for labels in [[7, 7, 9], [7], [], [7, 8]] * 5]
    part = fs.partition(items, fs.ClassesPerClient(1), clients=4, over=fs.RarestLabel())
    assert (part.classes.tolist(), part.sizes.tolist()) == ([-1, 7, 8, 9], [5] * 4)


KINDS = ["covariate", "prior", "concept", "concept-features"]


@pytest.mark.parametrize("kind", KINDS)
def test_shift_split_at_strength_zero_is_an_ordinary_split(digits, kind):
    (x_train, y_train), (x_test, y_test) = fs.shift_split(*digits, kind, strength=0)
    assert (len(x_train), len(x_test)) == (1348, 449)
    assert np.abs(np.bincount(y_test) - np.bincount(y_train) / 3).max() < 2
    assert stats.ttest_ind(ink(x_train), ink(x_test)).pvalue > 0.01


@pytest.mark.parametrize("kind", KINDS)
def test_shift_split_grows_with_strength(many_x, many_y, kind):
    x, y = many_x[:8000].reshape(8000, -1) / 255, many_y[:8000]
    gaps = []
    for strength in (0, 0.5, 1):
        (x_train, y_train), (x_test, y_test) = fs.shift_split(x, y, kind, strength)
        assert len(y_test) == 2000
        mix = np.abs(np.bincount(y_test, minlength=10) / 2000 - np.bincount(y_train) / 6000).sum()
        means = np.abs(x_train.mean(axis=0) - x_test.mean(axis=0)).mean()
        error = 1 - RidgeClassifier().fit(x_train, y_train).score(x_test, y_test)
        gaps.append({"prior": mix, "covariate": means}.get(kind, error))
        assert kind != "concept-features" or mix < 0.01
        assert kind != "concept" or means < 0.005
    assert gaps[0] < gaps[1] < gaps[2]


@pytest.mark.parametrize("kind", KINDS)
def test_shift_split_of_a_table_with_a_numeric_target(kind):
    x, y = load_diabetes(return_X_y=True, as_frame=True)
    (x_train, y_train), (x_test, y_test) = fs.shift_split(x, y, kind, 0.8)
    assert sorted([*x_train.index, *x_test.index]) == list(range(442))
    assert np.array_equal(y_train, y[x_train.index])
    assert np.array_equal(y_test, y[x_test.index]) == (kind != "concept")
