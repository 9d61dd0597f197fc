"""The kinds and causes of federations that were built. benchmarks/diagnosis.py measures the error rates."""

import numpy as np
import pandas as pd
import pytest

import fedskew as fs

from support.diagnosing import drawn, federation, signal, statuses

FEATURES, LOOKS, CONCEPT = "feature-skew", "same-label-different-features", "same-features-different-label"


@pytest.mark.parametrize("seed", range(3))
def test_label_skew_with_feature_skew_is_both_and_no_swap(seed):
    rng, x, client = federation(seed=seed)
    y = rng.random(len(x)) < rng.uniform(0.1, 0.9, 10)[client]
    x[:, 0] += y
    x[:, 1:3] += rng.normal(size=(10, 2))[client]
    result = fs.diagnose(x, y, client)
    assert (result.kinds, result.causes, result.swaps) == ({"mixed"}, {"label-mix", "features"}, ())
    assert "mixed (" in str(result)


def test_label_skew_with_a_style_is_both(many_x, many_y):
    x, y = many_x[:4000], many_y[:4000]
    fed = fs.partition(y, fs.Dirichlet(1, "per-client"), clients=8, shifts=[fs.Rotate([0, 30])]).bind(x, y)
    assert fs.diagnose(fed).causes == {"label-mix", "features"}


def test_selection_with_noisy_labels_is_both():
    rng, x, client = federation(6, 600)
    x[:, 0] += np.linspace(-0.6, 0.6, 6)[client]
    result = fs.diagnose(x, drawn(rng, signal(x) * np.where(client == 2, 0.2, 1.2)), client)
    assert (result.causes, result.swaps) == ({"features", "labelling"}, ())
    assert result.by_cause["labelling"].clients == (2,)


def test_an_inversion_that_moves_the_label_shares_is_labelling_alone():
    rng, x, client = federation()
    result = fs.diagnose(x, drawn(rng, signal(x) - 1.2) ^ (client == 3), client)
    assert result.tests["P(y)"].status == "differs"
    assert (result.causes, result.clients) == ({"labelling"}, (3,))


def test_other_base_rates_fit_two_kinds_and_ask_for_an_own_bias():
    rng, x, client = federation(each=150)
    result = fs.diagnose(x, drawn(rng, 0.5 * signal(x) + np.where(client % 2, 0.8, -0.8)), client)
    assert result.causes == {"label-mix"}
    assert result.kinds | result.also_fits == {"label-skew", CONCEPT}
    assert result.advice == "own-bias"
    assert all((row["observed"] > row["expected"]) == row["client"] % 2 for row in result.by_client)


def test_no_kind_is_named_for_a_difference_in_looks_alone():
    """A weak reversed slope changes P(y|x), and must never pass for a new style."""
    for seed in range(12):
        rng, x, client = federation(4, 150, seed)
        result = fs.diagnose(x, drawn(rng, np.where(client % 2, 0.4, -0.4) * x[:, 0]), client, seed)
        assert result.kinds <= {CONCEPT}
        if result.tests["P(x|y)"].status == "differs":
            assert CONCEPT in result.kinds | result.also_fits


def test_permuted_labels_are_found_beside_label_skew_and_beside_a_style(many_x, many_y):
    x, y, permuted = many_x[:4000], many_y[:4000], fs.PermuteLabels(groups=2)
    skewed = fs.partition(y, fs.Dirichlet(1, "per-client"), clients=8, shifts=[permuted])
    assert fs.diagnose(skewed.bind(x, y)).causes == {"label-mix", "labelling"}
    styled = fs.partition(y, clients=12, shifts=[fs.Noise([0, 20, 40]), permuted])
    assert fs.diagnose(styled.bind(x, y)).causes == {"features", "labelling"}


def test_selection_on_many_categories_is_features_alone():
    rng = np.random.default_rng(0)
    code = rng.integers(60, size=6000)
    client = np.where(rng.random(6000) < 0.5, code // 12, rng.integers(5, size=6000))
    frame = pd.DataFrame({"code": np.char.add("c", code.astype(str))})
    assert fs.diagnose(frame, rng.normal(size=60)[code] + rng.normal(size=6000), client).causes == {
        "features"
    }


def test_nothing_is_not_detected_rather_than_proved(some):
    result = fs.diagnose(*some)
    assert result.kinds == frozenset()
    assert statuses(result) == ["same"] * 4
    assert "not detected" in str(result)
    assert "IID" not in str(result)
    assert not result.findings


def test_label_skew_is_not_called_feature_skew(some):
    x, y, client = some
    result = fs.diagnose(x, y, np.where(np.arange(3000) % 2, y // 2, client))
    assert result.kinds == {"label-skew"}
    assert statuses(result)[:3] == ["differs", "differs", "same"]
    assert result.causes == {"label-mix"}


def test_selection_on_x_is_not_called_a_concept_shift(some):
    x, y, _ = some
    rank = np.argsort(np.argsort(x.mean(axis=(1, 2)) + np.random.default_rng(0).normal(0, 5, 3000)))
    assert fs.diagnose(x, y, rank // 600).kinds == {FEATURES}


def test_a_new_style_fits_two_kinds_and_names_its_client_and_labels(some):
    x, y, client = some
    hit = (client == 3) & np.isin(y, [2, 7])
    x[hit] = x[hit].transpose(0, 2, 1)
    result = fs.diagnose(x, y, client)
    assert result.kinds == {FEATURES, LOOKS}
    assert (result.clients, set(result.labels)) == ((3,), {2, 7})


def test_label_skew_with_a_swap_is_mixed(some):
    x, y, client = some
    client = np.where(np.arange(3000) % 3, client, y // 2)
    assert fs.diagnose(x, np.where((client < 2) & np.isin(y, [3, 8]), 11 - y, y), client).kinds == {"mixed"}


def test_clients_with_one_label_each_leave_questions_open(some):
    x, y, _ = some
    result = fs.diagnose(x, y, y)
    assert result.kinds == {"label-skew"}
    assert result.tests["P(x|y)"].status == "undetermined"
    assert "overlap" in result.tests["P(x|y)"].reason


@pytest.mark.parametrize("rows", [3, 12, 30])
def test_too_few_rows(some, rows):
    result = fs.diagnose(some[0][:rows], some[1][:rows], np.arange(rows) % 2)
    assert statuses(result) == ["undetermined"] * 4
    assert all("too few rows" in answer.reason for answer in result.tests.values())


@pytest.mark.parametrize(
    ("sizes", "matters"),
    [
        ([14, 26, 19, 22, 17], False),
        ([2000, 2400, 2200], False),
        ([300] * 9 + [30], True),
        ([100, 300], True),
    ],
)
def test_quantity_skew_must_matter(sizes, matters):
    client, rng = np.repeat(np.arange(len(sizes)), sizes), np.random.default_rng(0)
    result = fs.diagnose(rng.normal(size=(len(client), 2)), rng.integers(2, size=len(client)), client)
    assert result.kinds == ({"quantity-skew"} if matters else set())


def regression(kind):
    rng = np.random.default_rng(0)
    x, client = rng.normal(size=(3000, 5)), rng.integers(4, size=3000)
    y = x[:, 0] + np.sin(2 * x[:, 1]) + 0.5 * rng.normal(size=3000)
    if kind in ("label-skew", FEATURES):
        client = (
            np.argsort(np.argsort((y if kind == "label-skew" else x[:, 0]) + rng.normal(size=3000))) // 750
        )
    return x, y - 2 * x[:, 0] * (client == 2) * (kind == CONCEPT), client


@pytest.mark.parametrize("kind", [None, "label-skew", FEATURES, CONCEPT])
def test_numeric_targets(kind):
    assert fs.diagnose(*regression(kind)).kinds == {kind} - {None}
