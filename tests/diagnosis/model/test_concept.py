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
