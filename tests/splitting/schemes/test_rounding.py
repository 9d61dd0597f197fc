"""Rounding and sampling, where clients have few rows of a class."""

import numpy as np
import pytest
from scipy import stats

import fedskew as fs


@pytest.mark.parametrize("share", [0.1, 0.2, 0.5, 0.9])
def test_every_client_gets_its_test_share_though_most_labels_are_single(share):
    part = fs.partition(np.arange(128_117) % 1000, clients=1000, test=share)
    assert np.abs(part.test.sizes - share * part.sizes).max() <= 1
    spare = np.maximum(part.counts - 1, 0).sum(axis=1)
    singles_tested = (part.test.counts * (part.counts == 1)).sum(axis=1)
    assert not singles_tested[spare >= part.test.sizes].any()


def test_a_rare_classs_rows_go_to_unrelated_clients():
    owner = fs.partition(np.arange(4000) // 2, fs.Dirichlet(100), clients=10).owner.reshape(-1, 2)
    pairs = np.bincount(10 * owner.min(axis=1) + owner.max(axis=1), minlength=100).reshape(10, 10)
    assert stats.chisquare(pairs[np.triu_indices(10, 1)]).pvalue > 0.001


def test_tiny_stratified_clients_get_all_sorts_of_label_sets():
    part = fs.partition(np.arange(5000) % 10, fs.IID(stratified=True), clients=1000)
    assert (set(part.sizes), part.counts.max()) == ({5}, 1)
    # 1,000 random sets of 5 in 10 show 247 of the 252.
    assert len(np.unique(part.counts, axis=0)) > 230
    assert np.abs(np.corrcoef(part.counts.T)[np.triu_indices(10, 1)] + 1 / 9).max() < 0.15


@pytest.mark.parametrize(("rows", "classes"), [(10, 10), (100, 100)])
@pytest.mark.parametrize("variant", ["per-client", "per-class"])
def test_sampled_dirichlet_is_a_dirichlet_multinomial(rows, classes, variant):
    rng, y = np.random.default_rng(0), np.arange(1000 * rows) % classes
    if variant == "per-client":
        counts = np.array([rng.multinomial(rows, rng.dirichlet(np.ones(classes))) for _ in range(1000)])
    else:
        counts = np.array(
            [rng.multinomial(len(y) // classes, rng.dirichlet(np.ones(1000))) for _ in range(classes)]
        ).T
    counts = counts[counts.any(axis=1)]
    distance = np.sqrt(1 - np.sqrt(counts / counts.sum(axis=1, keepdims=True) / classes).sum(axis=1))
    part = fs.partition(y, fs.Dirichlet(1, variant, sampled=True), clients=1000)
    assert fs.measure(part).hellinger == pytest.approx(
        np.average(distance, weights=counts.sum(axis=1)), abs=0.02
    )
