"""Labels that follow the features in another way: inverted, swapped or noisy."""

import numpy as np
import pytest

import fedskew as fs

from support.diagnosing import CONCEPT, FEATURES, LOOKS, drawn, federation, signal


def row_of(result, client):
    return next(row for row in result.by_client if row["client"] == client)


def test_an_inverted_hospital_is_named(heart):
    x = heart.drop(columns=["id", "hospital", "num"]).iloc[:, :10]
    result = fs.diagnose(x, (heart.num > 0) ^ (heart.hospital == "Cleveland"), heart.hospital)
    assert result.tests["P(y|x)"].status == "differs"
    assert result.by_cause["labelling"].clients == ("Cleveland",)
    assert ("Cleveland",) in result.groups


@pytest.mark.parametrize("factor", [0, 1, 1000])
@pytest.mark.parametrize("column", [0, 4])
def test_an_inverted_client_is_named_whatever_its_columns(factor, column):
    rng, x, client = federation()
    y = drawn(rng, signal(x)) ^ (client == 6)
    x[client == 6, column] = (x[client == 6, column] + 5 * (factor > 1)) * factor
    result = fs.diagnose(x, y, client)
    assert result.tests["P(y|x)"].status == "differs"
    assert result.by_cause["labelling"].clients == (6,)
    assert row_of(result, 6)["slope"] < 0.3 < row_of(result, 5)["slope"]
    assert (f"x{column}" in result.columns) == (factor != 1)


@pytest.mark.parametrize("numeric", [False, True])
@pytest.mark.parametrize("curve", [lambda x: 1.5 * np.sin(2 * x), lambda x: x**2 / 2 - 1])
def test_a_curved_truth_under_covariate_shift_is_features_alone(curve, numeric):
    rng, x, client = federation(5, 500)
    x[:, 0] += np.linspace(-2, 2, 5)[client]
    mean = curve(x[:, 0]) + x[:, 1]
    result = fs.diagnose(x, mean + rng.normal(size=len(x)) if numeric else drawn(rng, mean), client)
    assert result.tests["P(y|x)"].status != "differs"
    assert (result.causes, result.advice) == ({"features"}, "shared")


def test_a_client_that_overlaps_with_none_leaves_the_labelling_open():
    rng, x, client = federation(6)
    y = drawn(rng, signal(x))
    x[client == 4] = rng.normal(9, 1, (300, 5))
    answer = fs.diagnose(x, y, np.array(list("abcdef"))[client]).tests["P(y|x)"]
    assert answer.status == "undetermined"
    assert answer.reason.endswith("at e")


def test_turned_images_are_no_swap(many_x, many_y):
    x, y = many_x[:4000], many_y[:4000]
    result = fs.diagnose(fs.partition(y, clients=4, shifts=[fs.Rotate([0, 90, 180, 270])]).bind(x, y))
    assert (result.causes, result.swaps) == ({"features"}, ())


def test_narrow_ranges_of_a_numeric_label_are_no_noise():
    rng, x, _ = federation()
    y = signal(x) + rng.normal(size=len(x))
    assert fs.diagnose(x, y, np.argsort(np.argsort(y)) // 375).causes == {"label-mix"}


def test_another_slope_beside_a_shifted_column_is_never_the_same():
    rng, x, client = federation(each=200)
    y = x[:, 0] + 2 * x[:, 1] * (client == 3) + rng.normal(size=len(x))
    x[client == 3, 3] += 2
    result = fs.diagnose(x, y, client)
    assert result.tests["P(y|x)"].status == "differs"
    assert result.tests["P(y|x)"].grade == "large"
    assert {row["column"]: row["differs"] for row in result.by_column}["x1"] == {"slope": [3]}
    assert "mixed" in result.kinds | result.also_fits


def test_one_typo_in_a_numeric_label_blinds_nothing():
    rng, x, client = federation(each=200)
    y = x[:, 0] + np.tile([-0.7, 0.7], 5)[client] + 0.3 * rng.normal(size=len(x))
    y[5] = 987
    result = fs.diagnose(x, y, client)
    assert (result.tests["P(y|x)"].status, result.advice) == ("differs", "own-bias")
    assert any("extreme in 1 row, at client 0" in finding for finding in result.findings)


@pytest.mark.parametrize("numeric", [False, True])
def test_an_inverted_client_with_most_rows_is_still_the_odd_one(numeric):
    rng, client = np.random.default_rng(0), np.repeat(np.arange(6), [2000, *[300] * 5])
    x = rng.normal(size=(len(client), 4))
    mean = signal(x) * np.where(client, 1, -1)
    assert fs.diagnose(
        x, mean + rng.normal(size=len(x)) if numeric else drawn(rng, mean), client
    ).clients == (0,)


@pytest.mark.parametrize("swappers", [[4], [0, 3]])
def test_a_swap_names_its_labels_and_clients(some, swappers):
    x, y, client = some
    result = fs.diagnose(x, np.where(np.isin(client, swappers) & np.isin(y, [3, 8]), 11 - y, y), client)
    assert (result.kinds, result.swaps) == ({CONCEPT}, ((3, 8),))
    assert result.clients[: len(swappers)] == tuple(swappers)


def test_sub_populations_are_no_swap(some):
    x, y, _ = some
    result = fs.diagnose(fs.partition(y % 2, clients=10, within=fs.Subclasses(y)).bind(x, y % 2))
    assert result.kinds - {FEATURES} == {LOOKS}
    assert not result.swaps


def test_label_noise_is_no_swap(some):
    x, y, client = some
    rng = np.random.default_rng(1)
    result = fs.diagnose(x, np.where(rng.random(3000) < client / 8, rng.permutation(y), y), client)
    assert (result.kinds, result.swaps) == ({CONCEPT}, ())


def ways_of(result, column):
    return next(row["differs"] for row in result.by_column if row["column"] == column)


def test_a_moved_column_hides_no_slope():
    rng, x, client = federation(6, 500)
    y = x[:, 0] + x[:, 1] + np.where(client % 2, 0.2, -0.2) * x[:, 2] + rng.normal(size=len(x))
    x[client == 0, 4] += 0.3
    result = fs.diagnose(x, y, client)
    assert result.causes == {"features", "labelling"}
    assert list(ways_of(result, "x2")) == ["slope"]


def test_a_treatment_that_works_the_other_way_is_named_with_its_site():
    rng, x, client = federation(4, 1000)
    x[:, 4] = x[:, 4] > 0
    result = fs.diagnose(x, drawn(rng, x[:, 0] + np.log(np.where(client == 3, 2, 0.5)) * x[:, 4]), client)
    assert ways_of(result, "x4") == {"slope": [3]}
    assert "check how the label" not in str(result)


@pytest.mark.parametrize("seed", range(4))
def test_one_curved_rule_at_scattered_sites_is_features_alone(seed):
    rng, client = np.random.default_rng(seed), np.repeat(np.arange(6), 1500)
    x = rng.normal(size=(len(client), 10)) + rng.normal(0, 0.5, (6, 10))[client]
    assert fs.diagnose(x, x[:, 0] * x[:, 1] > 0, client).causes == {"features"}


def test_more_noise_in_a_number_is_labelling_alone():
    rng, x, client = federation(6, 500)
    result = fs.diagnose(x, signal(x) + np.where(client == 2, 1.5, 1) * rng.normal(size=len(x)), client)
    assert (result.causes, result.clients) == ({"labelling"}, (2,))


def test_other_labels_with_other_features_are_no_other_slopes():
    rng, x, client = federation(4, 2500)
    y = rng.random(len(x)) < np.array([0.15, 0.85, 0.5, 0.5])[client]
    x[:, 0] += y
    x[:, 1] += np.array([1, 1, -1, -1])[client]
    assert fs.diagnose(x, y, client).tests["P(y|x)"].parts["slopes"] > 0.01


def test_a_swap_is_named_beside_a_new_look(some):
    x, y, client = some
    x = np.where((client % 2 == 1)[:, None, None], np.roll(x, 1, axis=2), x)
    result = fs.diagnose(x, np.where((client > 2) & np.isin(y, [3, 8]), 11 - y, y), client)
    assert (result.causes, result.swaps) == ({"features", "labelling"}, ((3, 8),))


def test_noisy_clients_are_unreliable_and_get_no_model_of_their_own(some):
    x, y, client = some
    rng = np.random.default_rng(0)
    noisy = np.where((client > 2) & (rng.random(len(y)) < 0.8), rng.permutation(y), y)
    result, clean = (
        fs.diagnose(x, noisy, client),
        fs.diagnose(x[client < 3], y[client < 3], client[client < 3]),
    )
    assert (result.unreliable, result.advice) == ((3, 4), "shared")
    assert result.training["shared"].score == pytest.approx(clean.training["shared"].score, abs=0.03)
