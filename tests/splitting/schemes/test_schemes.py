"""Each scheme does what its definition says."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import stats

import fedskew as fs


def labels_held(part):
    return (part.counts > 0).sum(axis=1)


def test_odd_even(many_y):
    """30,579 rows are odd, and 29,421 even."""
    part = fs.partition(many_y, fs.LabelGroups("odd-even"), clients=10)
    assert not part.counts[:5, 0::2].any()
    assert not part.counts[5:, 1::2].any()
    assert set(part.sizes[:5]) == {6115, 6116}
    assert set(part.sizes[5:]) == {5884, 5885}
    exact = fs.partition(many_y, fs.LabelGroups("odd-even", drop_remainder=True), clients=10)
    assert exact.sizes.tolist() == [6115] * 5 + [5884] * 5
    assert exact.left_out == 5
    assert "5 rows left out" in repr(exact)


def test_odd_even_on_mnist(mnist_y):
    part = fs.partition(mnist_y, fs.LabelGroups("odd-even"), clients=10)
    assert not part.counts[:5, 0::2].any()
    assert not part.counts[5:, 1::2].any()
    assert set(part.sizes[:5]) == {6101, 6102}
    assert set(part.sizes[5:]) == {5898, 5899}
    exact = fs.partition(mnist_y, fs.LabelGroups("odd-even", drop_remainder=True), clients=10)
    assert exact.sizes.tolist() == [6101] * 5 + [5898] * 5
    assert exact.left_out == 5
    assert "5 rows left out" in repr(exact)


def test_label_groups_by_number_and_by_name():
    y = np.array(list("abcde") * 60)
    runs = fs.partition(y, fs.LabelGroups(2), clients=3)
    assert (runs.counts > 0).tolist() == [[1, 1, 1, 0, 0], [1, 1, 1, 0, 0], [0, 0, 0, 1, 1]]
    named = fs.partition(y, fs.LabelGroups([["e", "a"], ["c"], ["b", "d"]]), clients=3)
    assert (named.counts > 0).tolist() == [[1, 0, 0, 0, 1], [0, 0, 1, 0, 0], [0, 1, 0, 1, 0]]
    assert named.truth["label-groups"]["group"].tolist() == [0, 1, 2]


def test_shards_are_equal_and_hold_few_labels(many_y):
    part = fs.partition(many_y, fs.Shards(2), clients=100)
    assert set(part.sizes) == {600}
    assert labels_held(part).max() <= 4
    assert (labels_held(part) <= 2).mean() > 0.85


def test_shards_drop_the_remainder_on_request():
    part = fs.partition(np.arange(6199) % 10, fs.Shards(2, drop_remainder=True), clients=100)
    assert (set(part.sizes), part.left_out) == ({60}, 199)


def test_shards_add_no_skew_from_the_order_of_rows():
    part = fs.partition(np.arange(20_000) % 2, fs.Shards(1), clients=10)
    assert np.ptp([rows.mean() for rows in part.values()]) < 800


@pytest.mark.parametrize("sizes", [None, fs.LogNormal(1.5)])
@pytest.mark.parametrize(("classes", "clients"), [(10, 7), (60, 150), (300, 300)])
def test_stratified_shares_hold_to_one_row(classes, clients, sizes):
    y = np.random.default_rng(0).zipf(1.5, 20_000) % classes
    part = fs.partition(y, fs.IID(stratified=True), clients=clients, sizes=sizes)
    assert np.abs(part.counts - np.outer(part.sizes, part.counts.sum(axis=0)) / len(y)).max() < 1


def plain_dirichlet(variant, alpha, totals, clients, rng):
    """The four definitions, as the papers' loops."""
    counts = np.zeros((clients, len(totals)))
    if variant in ("per-class", "capped"):
        for c, total in enumerate(totals):
            shares = rng.dirichlet(np.full(clients, alpha))
            if variant == "capped":
                shares *= counts.sum(axis=1) < totals.sum() / clients
            counts[:, c] = np.diff(np.rint(np.cumsum(shares / shares.sum()) * total), prepend=0)
        return counts
    for k in range(clients):
        concentration = alpha * totals / totals.sum() if variant == "prior" else np.full(len(totals), alpha)
        counts[k] = np.rint(rng.dirichlet(concentration) * totals.sum() / clients)
    return counts


def profile(counts):
    """The mean Hellinger distance, the mean top share, and the spread of sizes."""
    counts = counts[counts.sum(axis=1) > 0]
    sizes = counts.sum(axis=1)
    mixes, overall = counts / sizes[:, None], counts.sum(axis=0) / sizes.sum()
    distance = np.sqrt(np.maximum(1 - np.sqrt(mixes * overall).sum(axis=1), 0))
    return (
        np.average(distance, weights=sizes),
        np.average(mixes.max(axis=1), weights=sizes),
        sizes.std() / sizes.mean(),
    )


@pytest.mark.parametrize("alpha", [0.1, 1.0, 10.0])
@pytest.mark.parametrize("variant", ["per-class", "capped", "per-client", "prior"])
def test_dirichlet_variants_match_plain_loops(variant, alpha):
    totals = np.arange(2700, 3300, 60)
    y, rng = np.repeat(np.arange(10), totals), np.random.default_rng(0)
    scheme = fs.Dirichlet(alpha, variant)
    ours = np.array([profile(fs.partition(y, scheme, clients=100, seed=seed).counts) for seed in range(120)])
    plain = np.array([profile(plain_dirichlet(variant, alpha, totals, 100, rng)) for _ in range(200)])
    # The per-client loops ignore the class totals, which a real split has to meet.
    slack = 0.004 if variant in ("per-class", "capped") else 0.02
    error = np.sqrt(ours.var(axis=0) / len(ours) + plain.var(axis=0) / len(plain))
    assert (np.abs(ours.mean(axis=0) - plain.mean(axis=0)) < 3 * error + slack).all()


@pytest.mark.parametrize(("clients", "classes"), [(20, 50), (20, 1500)])
def test_per_class_shares_are_beta_distributed(clients, classes):
    part = fs.partition(np.repeat(np.arange(classes), 2000), fs.Dirichlet(2.0), clients=clients)
    assert (
        stats.kstest(part.counts[:, :250].ravel() / 2000, stats.beta(2, 2 * (clients - 1)).cdf).pvalue > 0.01
    )


@pytest.mark.parametrize("variant", ["per-class", "per-client"])
@pytest.mark.parametrize(("alpha", "level"), [(1, 0.31), (0.5, 0.42), (0.1, 0.66)])
def test_dirichlet_reference_levels(many_y, variant, alpha, level):
    """The levels are the means of 400 runs of the plain loops. Single seeds vary by 0.01."""
    parts = [fs.partition(many_y, fs.Dirichlet(alpha, variant), clients=100, seed=seed) for seed in range(20)]
    assert np.mean([profile(part.counts)[0] for part in parts]) == pytest.approx(level, abs=0.008)


@pytest.mark.parametrize("alpha", [None, 0.01])
@pytest.mark.parametrize("sizes", [None, fs.LogNormal(0.3)])
@pytest.mark.parametrize(("k", "clients"), [(1, 10), (2, 5), (3, 7), (4, 100), (10, 3)])
@pytest.mark.filterwarnings("ignore:The sizes could not be met")
def test_classes_per_client_is_exact_and_even(k, clients, sizes, alpha):
    part = fs.partition(np.arange(5003) % 10, fs.ClassesPerClient(k, alpha), clients=clients, sizes=sizes)
    assert set(labels_held(part)) == {k}
    assert np.ptp((part.counts > 0).sum(axis=0)) <= 1
    if alpha is None and sizes is None:
        assert all(np.ptp(column[column > 0]) <= 1 for column in part.counts.T)


def test_a_very_rare_class_does_not_flatten_the_others():
    y = np.append(np.arange(300_000) % 10, 10)
    levels = [
        profile(fs.partition(labels, fs.Dirichlet(0.5, "prior"), clients=100).counts)[0]
        for labels in (y, y[:-1])
    ]
    assert levels[0] == pytest.approx(levels[1], abs=0.03)


def test_classes_that_are_left_out_whole():
    part = fs.partition(np.arange(2000) % 10, fs.ClassesPerClient(2), sizes=[2] * 5)
    assert labels_held(part).tolist() == [2] * 5


def test_a_rare_class_gets_no_more_holders_than_rows():
    part = fs.partition([0] + [1] * 50 + [2] * 50 + [3] * 50, fs.ClassesPerClient(2), clients=8)
    assert set(labels_held(part)) == {2}
    assert (part.counts > 0).sum(axis=0).tolist() == [1, 5, 5, 5]


def test_weights_keep_their_zeros_under_sizes():
    part = fs.partition([0] * 100 + [1] * 100, fs.Weights([[1, 0], [1, 1], [0, 1]]), sizes=[80, 50, 70])
    assert part.counts.tolist() == [[80, 0], [20, 30], [0, 70]]


def test_natural_packs_whole_ids_evenly():
    ids = np.random.default_rng(0).integers(200, size=5000)
    part = fs.partition(ids % 3, fs.Natural(ids), clients=7)
    assert all(len(set(part.owner[ids == i])) == 1 for i in range(200))
    assert np.ptp(part.sizes) < 25


def test_sorted_runs_from_iid_to_fully_sorted():
    age = np.random.default_rng(0).normal(50, 10, 5000)
    parts = [fs.partition(np.arange(5000) % 2, fs.Sorted(age, s), clients=5) for s in (0, 0.5, 1)]
    agreement = [np.corrcoef(part.owner, age)[0, 1] for part in parts]
    assert abs(agreement[0]) < 0.05
    assert agreement[1] == pytest.approx(np.sqrt(0.5) * agreement[2], abs=0.03)
    assert (np.diff(parts[2].owner[np.argsort(age)]) >= 0).all()


@pytest.mark.parametrize("share", [0.1, 0.5, 1.0])
def test_iid_share_mixes_that_share_of_every_client(share):
    part = fs.partition(np.arange(50_000) % 10, fs.Shards(1), clients=10, iid_share=share)
    assert set(part.sizes) == {5000}
    assert part.counts.max(axis=1) / 5000 == pytest.approx(1 - 0.9 * share, abs=0.02)


def test_size_laws_have_their_distributions():
    y = np.zeros(2_000_000, np.uint8)
    assert np.log(fs.partition(y, clients=2000, sizes=fs.LogNormal(0.8)).sizes).std() == pytest.approx(
        0.8, abs=0.04
    )
    ranked = np.sort(fs.partition(y, clients=50, sizes=fs.PowerLaw(1.5)).sizes)[::-1]
    assert ranked / ranked[0] == pytest.approx(np.arange(1, 51) ** -1.5, rel=1e-3)
    drawn = fs.partition(y, clients=1000, sizes=fs.DirichletSizes(2)).sizes / len(y)
    assert stats.kstest(drawn, stats.beta(2, 2 * 999).cdf).pvalue > 0.01
    assert fs.partition(y[:10], sizes=[0.5, 0.3, 0.2]).sizes.tolist() == [5, 3, 2]


def test_quantity_skew_alone_leaves_the_label_mix(many_y):
    measures = fs.measure(fs.partition(many_y, clients=50, sizes=fs.LogNormal(1)))
    assert measures.size_gini > 0.4
    assert measures.hellinger == pytest.approx(measures.baseline.hellinger, rel=0.2)


@dataclass(frozen=True)
class Staircase(fs.Scheme):
    height: int = 1

    def weights(self, totals, clients, rng):
        return self.height * np.tri(clients, len(totals))


def test_a_users_scheme_gets_sizes_and_saving(tmp_path):
    part = fs.partition(np.arange(300) % 3, Staircase(2), sizes=[50, 100, 150])
    assert part.sizes.tolist() == [50, 100, 150]
    assert not np.triu(part.counts, 1).any()
    part.save(tmp_path / "own.npz")
    assert fs.load(tmp_path / "own.npz").recipe.scheme == Staircase(2)


Y = np.arange(100) % 4


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: fs.partition(Y), "clients="),
        (lambda: fs.partition(Y, clients=2.5), "whole number"),
        (lambda: fs.partition(Y, clients=2, seed=-1), "seed"),
        (lambda: fs.partition(Y, fs.Shards, clients=2), r"Call it: Shards\("),
        (lambda: fs.partition(Y, "shards", clients=2), "scheme must be"),
        (lambda: fs.partition([], clients=2), "no rows"),
        (lambda: fs.partition(Y, sizes=[60, 60]), "120 rows, but the data has 100"),
        (lambda: fs.partition(Y, sizes=[0.2, 0.2]), "add up to 0.4"),
        (lambda: fs.partition(Y, sizes=[50, 50], clients=3), "2 entries"),
        (lambda: fs.partition(Y, sizes=[2, 50], min_size=5), "below min_size=5"),
        (lambda: fs.partition(Y, fs.Shards(30), clients=4), "120 shards"),
        (lambda: fs.partition(Y, fs.LabelGroups([[0], [1, 2]]), clients=2), "3 in no group"),
        (lambda: fs.partition(Y, fs.LabelGroups([[0, 1], [1, 2, 3]]), clients=2), "1 twice"),
        (lambda: fs.partition(Y, fs.LabelGroups([[0, 1], [2, 3, 9]]), clients=2), "label 9"),
        (lambda: fs.partition(Y, fs.LabelGroups(3), clients=2), "at least 3 clients"),
        (lambda: fs.partition(list("abab"), fs.LabelGroups(), clients=2), "whole-number labels"),
        (lambda: fs.partition(Y, fs.ClassesPerClient(5), clients=2), "the data has 4"),
        (lambda: fs.partition(Y, fs.Weights([[1, 1]])), r"shape \(1, 2\)"),
        (lambda: fs.partition(Y, fs.Weights([[1, 1, 1, 0]])), "would be lost"),
        (lambda: fs.partition(Y, fs.Weights([[1, 1, 1, 1], [0, 0, 0, 0]])), "client 1"),
        (lambda: fs.partition(Y, fs.Natural(Y), clients=5), "4 ids cannot fill 5"),
        (lambda: fs.partition(Y, fs.Natural(Y[:9])), "9 values, but the data has 100"),
        (lambda: fs.partition(Y, fs.Natural("site")), "not a table"),
        (
            lambda: fs.partition(Y, fs.Natural(Y), min_size=20, sizes=None, clients=3, over=Y),
            "leave `over` out",
        ),
        (lambda: fs.Dirichlet(0.5, "perclass"), "Did you mean 'per-class'"),
        (lambda: fs.Dirichlet(), "either alpha"),
        (
            lambda: fs.partition(np.arange(200_000), fs.Dirichlet(1), clients=100_000),
            "past the limit of 100,000,000",
        ),
    ],
)
def test_mistakes_name_their_cause(call, words):
    with pytest.raises(fs.FedSkewError, match=words):
        call()


@pytest.mark.parametrize(
    "typed",
    [
        "Shards(per_client=2)",
        "IID()",
        "Dirichlet(alpha=0.5, variant='prior')",
        "Dirichlet(hellinger=0.5)",
        "LabelGroups(groups=[[0, 1], ['a']], drop_remainder=True)",
        "Subclasses(by=Clusters(n=4), alpha=0.2)",
        "Rotate(angles=[0, 90], labels=[3])",
        "Weights(matrix=[[1.0, 0.0]])",
    ],
)
def test_values_print_as_typed_and_are_frozen(typed):
    made = eval(typed, vars(fs).copy())
    assert repr(made) == typed
    assert len({made, eval(typed, vars(fs).copy())}) == 1
    with pytest.raises(AttributeError):
        made.anything = 1
