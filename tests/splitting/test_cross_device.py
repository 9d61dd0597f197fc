"""Shapes past the clients x classes table, sampled Dirichlet, and the synthetic federation."""

import json
import tracemalloc

import numpy as np
import pytest

import fedskew as fs

ROWS, CLASSES, CLIENTS = 400_000, 10_000, 20_000
VARIANTS = ("per-class", "capped", "per-client", "prior")
TABLE_FREE = {
    "natural": fs.Natural(np.arange(ROWS) % CLIENTS),
    "iid": fs.IID(),
    "stratified": fs.IID(stratified=True),
    "shards": fs.Shards(2),
    "sorted": fs.Sorted(np.arange(ROWS)),
    "classes-per-client": fs.ClassesPerClient(3),
    **{variant: fs.Dirichlet(1e-4, variant, sampled=True) for variant in VARIANTS},
}


@pytest.fixture(scope="module")
def tags():
    return np.random.default_rng(0).permutation(ROWS) % CLASSES


@pytest.mark.parametrize("name", TABLE_FREE)
def test_the_promises_hold_without_a_table(tags, name, tmp_path):
    fs.plot_bars(fs.partition([0, 1], clients=2))
    tracemalloc.start()
    part = fs.partition(tags, TABLE_FREE[name], clients=CLIENTS, min_size=5, val=0.1, test=0.2)
    other, measures = part.like(tags[:100_000]), fs.measure(part)
    part.save(tmp_path / "split.npz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < CLASSES * CLIENTS
    assert (part.left_out, other.left_out, part.sizes.min() >= 5) == (0, 0, True)
    assert np.abs(part.test.sizes - 0.2 * part.sizes).max() <= 1
    assert np.array_equal(fs.load(tmp_path / "split.npz").val.owner, part.val.owner)
    counts = part.sparse_counts
    assert np.array_equal(counts[[7]].toarray()[0], np.bincount(tags[part[7]], minlength=CLASSES))
    assert counts[other.owner, tags[:100_000]].all()
    p = counts[[7]].toarray()[0] / part.sizes[7]
    assert measures.per_client["hellinger"][7] == pytest.approx(np.sqrt(1 - np.sqrt(p / CLASSES).sum()))
    assert name != "classes-per-client" or (np.diff(counts.indptr) == 3).all()


@pytest.mark.parametrize("name", ["iid", "shards", "sorted", *VARIANTS])
def test_sizes_are_exact_without_a_table(tags, name):
    options = {"clients": CLIENTS, "sizes": fs.LogNormal(1)}
    wanted = fs.partition(np.zeros(ROWS, int), **options).sizes
    assert np.array_equal(fs.partition(tags, TABLE_FREE[name], **options).sizes, wanted)


def test_what_needs_the_table_names_the_way_out(tags):
    with pytest.raises(fs.FedSkewError, match="sampled=True"):
        fs.partition(tags, fs.Dirichlet(0.1), clients=CLIENTS)
    with pytest.raises(fs.FedSkewError, match="sparse_counts"):
        _ = fs.partition(tags, clients=CLIENTS).counts


def test_show_and_the_plots_need_no_table(tags, shell):
    part = fs.partition(tags, fs.Shards(2), clients=CLIENTS)
    part.save("split.npz")
    assert "20,000 clients" in shell("show", "split.npz", "--plot", "bars.png").stdout
    shown = json.loads(shell("show", "split.npz", "--json", "--plot", "map.png", "--heatmap").stdout)
    assert (shown["counts"], sum(shown["sparse_counts"]["rows"])) == (None, ROWS)
    assert "Partition of" in part._repr_html_()


def plain_loop(alpha, rows, classes, clients, rng):
    return np.array([rng.multinomial(rows, rng.dirichlet([alpha] * classes)) for _ in range(clients)])


@pytest.mark.parametrize(("size", "expected"), [(10, 0.55), (100, 0.57)])
@pytest.mark.parametrize("variant", ["per-class", "per-client"])
def test_sampled_dirichlet_is_as_skewed_as_a_plain_loop(size, expected, variant):
    counts = plain_loop(1, size, size, 1000, np.random.default_rng(0))
    loop = np.sqrt(1 - np.sqrt(counts / size * counts.mean(axis=0) / size).sum(axis=1)).mean()
    part = fs.partition(np.arange(1000 * size) % size, fs.Dirichlet(1, variant, sampled=True), clients=1000)
    assert loop == pytest.approx(expected, abs=0.01)
    assert fs.measure(part).hellinger == pytest.approx(loop, abs=0.02)


@pytest.mark.parametrize(("variant", "alpha"), [("per-client", 1e-4), ("per-client", 1e-3), ("prior", 5)])
def test_the_urn_gives_a_client_as_many_labels_as_the_law_says(variant, alpha):
    y = np.arange(2_000_000) % 1000
    part = fs.partition(
        y, fs.Dirichlet(alpha * (1 if variant == "prior" else 10), variant, sampled=True), clients=100_001
    )
    total = alpha * (1 if variant == "prior" else 10_000)
    absent = np.prod(1 - total / 1000 / (total + np.arange(20)))
    assert fs.measure(part).labels_per_client == pytest.approx(1000 * (1 - absent), rel=0.03)


def test_like_without_a_table_is_right_to_one_row():
    y = np.arange(30_000) % 10
    part = fs.partition(y, fs.Dirichlet(0.3), clients=50, min_size=100)
    assert np.abs(part.like(y[:6000], sparse=True).counts - part.counts / 5).max() < 1


def test_synthetic_has_the_moments_of_its_definition():
    fed = fs.synthetic(2, 0.5, clients=1500)
    truth, sizes, (x, y, client) = fed.partition.truth["synthetic"], fed.partition.sizes, fed.arrays()
    weights, mean = truth["weights"], truth["mean"]
    assert weights.mean(axis=(1, 2)).var() == pytest.approx(2, rel=0.1)
    assert weights.var(axis=(1, 2)).mean() == pytest.approx(1, rel=0.01)
    assert mean.mean(axis=1).var() == pytest.approx(0.5 + 1 / 60, rel=0.1)
    assert mean.var(axis=1, ddof=1).mean() == pytest.approx(1, rel=0.02)
    np.testing.assert_allclose((x - mean[client]).var(axis=0), np.arange(1, 61) ** -1.2, rtol=0.02)
    assert (sizes.min(), np.median(sizes - 50)) == (50, pytest.approx(np.exp(4), rel=0.15))
    for k in range(20):
        assert np.array_equal((fed[k][0] @ weights[k].T + truth["bias"][k]).argmax(axis=1), fed[k][1])
    assert set(y) == set(range(10))


def test_the_alpha_of_synthetic_changes_no_label():
    assert all(map(np.array_equal, fs.synthetic(0, 1).arrays(), fs.synthetic(5, 1).arrays()))
    assert "no label" in fs.synthetic(1, 1).partition.notes[0]
