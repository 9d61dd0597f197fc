"""Inputs that break other partitioners. The same split in any process is in test_promises.py."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import jensenshannon

import fedskew as fs


def top_share(part):
    return (part.counts.max(axis=1) / part.sizes).mean()


def test_a_minimum_that_redrawing_never_reaches(many_y):
    part = fs.partition(many_y, fs.Dirichlet(0.1), clients=1000, min_size=40)
    assert part.sizes.min() == 40
    assert fs.measure(part).hellinger > 0.6
    assert "Lifted" in part.notes[0]


@pytest.mark.parametrize("alpha", [1e-3, 1e-8, 1e-320])
def test_tiny_alpha_with_equal_sizes(many_y, alpha):
    part = fs.partition(many_y, fs.Dirichlet(alpha), clients=100, sizes=fs.Equal())
    assert set(part.sizes) == {600}
    assert top_share(part) > 0.95


@pytest.mark.parametrize("alpha", [100, 1e300])
def test_two_halves_at_large_alpha(many_y, alpha):
    assert fs.partition(many_y, fs.Dirichlet(alpha), sizes=[30_000, 30_000]).sizes.tolist() == [30_000] * 2


def test_equal_sizes_stay_skewed(many_y):
    assert top_share(fs.partition(many_y, fs.Dirichlet(0.3), clients=100, sizes=fs.Equal())) == pytest.approx(
        0.45, abs=0.03
    )


@pytest.mark.parametrize(
    ("alpha", "words"),
    [(0, r"ClassesPerClient\(1\)"), (-1, "above 0"), (np.nan, "nan"), (np.inf, "finite"), ("1", "number")],
)
def test_bad_alpha(alpha, words):
    with pytest.raises(fs.FedSkewError, match=words):
        fs.Dirichlet(alpha)


@pytest.mark.parametrize(("rows", "least", "words"), [(50, 1, "100 rows.*50"), (900, 10, "1,000 rows.*900")])
def test_too_few_rows(rows, least, words):
    with pytest.raises(fs.FedSkewError, match=words):
        fs.partition(np.arange(rows) % 2, fs.Dirichlet(0.5), clients=100, min_size=least)


@pytest.mark.parametrize(("rows", "clients"), [(6199, 100), (60_000, 10), (60_000, 101)])
def test_shards_use_all_rows(many_y, rows, clients):
    part = fs.partition(many_y[:rows], fs.Shards(2), clients=clients)
    assert part.sizes.sum() == rows
    assert np.ptp(part.sizes) <= 1


def test_odd_even_with_seven_clients():
    part = fs.partition(np.arange(700) % 10, fs.LabelGroups("odd-even"), clients=7)
    assert part.counts[:, 1::2].any(axis=1).tolist() == [True] * 4 + [False] * 3


def test_iid_shuffles_sorted_data():
    assert fs.partition([0] * 100 + [1] * 100, clients=2).counts.min() > 30


@pytest.mark.parametrize("names", [list(range(1, 11)), ["cat", "dog"]])
def test_labels_need_not_count_from_zero(names):
    ranks = np.arange(400) % len(names)
    part = fs.partition([names[rank] for rank in ranks], fs.Dirichlet(0.5), clients=5)
    assert part == fs.partition(ranks, fs.Dirichlet(0.5), clients=5)
    assert part.classes.tolist() == names


@pytest.mark.parametrize(
    "y",
    [
        [0, 1, None, 1, None],
        [0.0, 1, np.nan, 1, np.nan],
        ["a", "b", None, "a", np.nan],
        ["a", "b", np.nan, "a", np.nan],
        pd.Series([0, 1, None, 1, None], dtype="Int64"),
        pd.Series(["a", "b", None, "a", None], dtype="category"),
        np.ma.masked_equal([0, 1, 9, 1, 9], 9),
        np.array(["2020", "2021", "NaT", "2020", "NaT"], "M8[D]"),
    ],
)
def test_missing_labels_are_counted(y):
    with pytest.raises(fs.FedSkewError, match="2 of 5 rows have missing labels; the first is row 2"):
        fs.partition(y, clients=2)


def test_too_few_places_for_the_classes():
    with pytest.raises(fs.FedSkewError, match="6 places for 10 classes"):
        fs.partition(np.arange(100) % 10, fs.ClassesPerClient(2), clients=3)


def test_unequal_sizes_with_one_holder_a_class():
    with pytest.warns(fs.FedSkewWarning, match="sizes could not be met") as caught:
        fs.partition(np.arange(1000) % 10, fs.ClassesPerClient(1), clients=10, sizes=fs.LogNormal(1))
    assert caught[0].filename == __file__


@pytest.mark.parametrize("attribute", ["targets", "train_labels", "labels"])
def test_stored_labels_serve_where_no_item_can_be_read(attribute):
    class Images:
        def __len__(self):
            return 40

        def __getitem__(self, row):
            raise FileNotFoundError("the images were never downloaded")

    dataset = Images()
    setattr(dataset, attribute, [0, 1] * 20)
    assert fs.partition(dataset, fs.Shards(1), clients=2).counts.max() == 20


def test_many_writers():
    rng = np.random.default_rng(0)
    codes = rng.integers(3500, size=800_000)
    part = fs.partition(
        rng.integers(62, size=800_000), fs.Natural(np.char.mod("w%04d", np.arange(3500))[codes])
    )
    assert np.array_equal(part.owner, codes)


def test_the_same_id_is_the_same_client_in_train_and_test():
    train = pd.DataFrame({"id": ["a", "b", "c"], "y": [0, 1, 1]})
    test = pd.DataFrame({"id": ["c", "b", "a"], "y": [0, 0, 1]})
    part = fs.partition(train, fs.Natural("id"), label="y")
    assert fs.partition(test, fs.Natural("id"), label="y").owner.tolist() == [2, 1, 0]
    assert part.like(test).owner.tolist() == [2, 1, 0]
    assert part.like(test[test.id != "a"]).owner.tolist() == [2, 1]


@pytest.mark.parametrize("share", [0.1, 0.5, 0.95])
def test_single_rows_train_and_small_clients_have_both_parts(share):
    y, ids = [0, 0, 0, 0, 1, 2, 0, 1], [0, 0, 0, 0, 0, 1, 2, 2]
    for seed in range(20):
        with pytest.warns(fs.FedSkewWarning, match="test part is empty at 1 of 3 clients"):
            part = fs.partition(y, fs.Natural(ids), test=share, seed=seed)
        # Without the single row, the other label could give 3 of the 4.75 test rows.
        assert (4 in part.train[0]) == (share < 0.95)
        assert len(part.test[0]) >= 1
        assert (part.train.sizes[1:].tolist(), part.test.sizes[1:].tolist()) == ([1, 1], [0, 1])


def test_test_rows_have_the_clients_label_mix(many_y):
    part = fs.partition(many_y, fs.Dirichlet(0.2), clients=100, test=0.2)
    assert np.abs(part.test.counts - 0.2 * part.counts).max() <= 1
    assert np.abs(part.test.sizes - 0.2 * part.sizes).max() <= 1


def test_noise_read_twice(digits):
    fed = fs.partition(digits[1], clients=3, shifts=[fs.Noise(20)]).bind(*digits)
    assert np.array_equal(fed[2][0], fed[2][0])
    assert not np.array_equal(fed[2][0], digits[0][fed.partition[2]])


def test_disjoint_mixes_are_at_the_largest_distance():
    far = fs.measure(fs.Partition.from_indices([[0], range(1, 100_000)], [0] + [1] * 99_999)).per_client
    assert [round(far[name][0], 2) for name in ("hellinger", "total_variation", "jensen_shannon")] == [
        1,
        1,
        1,
    ]
    # The client's own row is in the global mix, which keeps each distance just below 1.
    exact = [np.sqrt(1 - 1e-5**0.5), 1 - 1e-5, jensenshannon([1, 0], [1e-5, 1 - 1e-5], base=2) ** 2]
    got = [far[name][0] for name in ("hellinger", "total_variation", "jensen_shannon")]
    assert got == pytest.approx(exact, rel=1e-9)


def test_small_iid_clients_are_shown_beside_their_baseline(many_x, many_y):
    part = fs.partition(many_y[:2000], clients=100)
    measures = fs.measure(part)
    assert measures.total_variation == pytest.approx(0.26, abs=0.02)
    assert measures.baseline.total_variation == pytest.approx(measures.total_variation, abs=0.02)
    assert not fs.diagnose(part.bind(many_x[:2000], many_y[:2000])).kinds
