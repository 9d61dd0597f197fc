"""Causes, odd clients and dependent rows, on noisy outcomes. benchmarks/diagnosis.py measures the rates."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import fedskew as fs

FEATURES, LOOKS, CONCEPT = "feature-skew", "same-label-different-features", "same-features-different-label"


def federation(clients=10, each=300, seed=0):
    rng = np.random.default_rng(seed)
    return rng, rng.normal(size=(clients * each, 5)), np.repeat(np.arange(clients), each)


def drawn(rng, log_odds):
    return (rng.random(len(log_odds)) < expit(log_odds)).astype(int)


def signal(x):
    return 1.5 * x[:, 0] - x[:, 1]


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
    assert (row_of(result, 6)["overlap"] < 0.7) == (factor != 1)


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


def test_a_tiny_difference_is_negligible():
    rng, x, client = federation(4, 5000)
    x[:, 2] += 0.15 * (client % 2)
    result = fs.diagnose(x, drawn(rng, signal(x)), client)
    answer = result.tests["P(x)"]
    assert (answer.status, answer.grade, result.advice) == ("differs", "negligible", "shared")
    assert answer.interval[0] <= answer.effect <= answer.interval[1] < 0.01
    assert "FedBN" not in str(result)


def test_the_effect_is_the_share_of_variance_that_the_client_explains():
    rng, x, client = federation(20, 300)
    bias = np.tile([-0.5, 0.5], 10)
    y = x[:, 0] + bias[client] + rng.normal(size=len(x))
    answer = fs.diagnose(x, y, client).tests["P(y|x)"]
    assert answer.interval[0] < 0.25 / 2.25 < answer.interval[1] < answer.interval[0] + 0.06


def test_the_furthest_client_is_furthest_whatever_its_size():
    rng = np.random.default_rng(0)
    client = np.repeat(np.arange(8), [3000, 100, *[400] * 6])
    x = rng.normal(size=(len(client), 2))
    x[:, 0] += np.array([0.4, -1.5, *[0] * 6])[client]
    result = fs.diagnose(x, None, client)
    assert result.clients == (1, 0)


def visits(seed):
    rng = np.random.default_rng(seed)
    patient = np.repeat(np.arange(500), 4)
    x = rng.normal(size=(500, 6))[patient] + 0.05 * rng.normal(size=(2000, 6))
    frame = pd.DataFrame(x, columns=list("abcdef"))
    return frame.assign(y=drawn(rng, 2 * x[::4, 0])[patient], site=patient % 5, patient=patient)


@pytest.mark.parametrize("seed", range(3))
def test_rows_of_one_subject_are_no_skew_and_do_not_leak_into_the_score(seed):
    frame = visits(seed)
    result = fs.diagnose(frame, "y", "site", subject="patient")
    assert not result.kinds | result.also_fits
    assert "patient" not in [row["column"] for row in result.by_column]
    by_values = fs.diagnose(frame.drop(columns="patient"), "y", "site", subject=frame.patient.to_numpy())
    assert by_values.tests == result.tests
    with pytest.warns(fs.FedSkewWarning, match="'patient' repeat.*subject="):
        leaky = fs.diagnose(frame, "y", "site", ignore="patient")
    assert leaky.training["alone"].score > result.training["alone"].score + 0.1


def test_rows_that_nearly_repeat_are_pointed_out():
    with pytest.warns(fs.FedSkewWarning, match="nearly repeat.*subject="):
        fs.diagnose(visits(0).drop(columns="patient"), "y", "site")


def test_subjects_hide_no_real_difference():
    frame = visits(0)
    frame["y"] ^= frame.site == 2
    assert fs.diagnose(frame, "y", "site", subject="patient").clients == (2,)


def test_subjects_in_a_federation_in_a_shift_and_in_the_shell(shell):
    frame = visits(0)
    fed = fs.partition(frame, fs.Natural("site"), label="y", test=0.2).bind(frame).train
    assert not fs.diagnose(fed, subject="patient").kinds
    assert not fs.diagnose(fed, subject=frame.patient, ignore="patient").kinds
    train, test = (frame[side].drop(columns="site") for side in (frame.site > 0, frame.site == 0))
    assert not fs.diagnose_shift((train, "y"), (test, "y"), subject="patient").kinds
    frame.to_csv("t.csv", index=False)
    printed = shell("diagnose", "t.csv", "--label", "y", "--client", "site", "--subject", "patient", "--json")
    assert json.loads(printed.stdout)["kinds"] == []


def test_a_test_score_is_read_as_a_number_and_counted_classes_are_not():
    rng, x, client = federation(4)
    score = (np.clip(x[:, 0] + rng.normal(size=len(x)), -3, 3) * 6).round() * 9 + 480
    with pytest.warns(fs.FedSkewWarning, match="read as a number.*numeric=False"):
        fs.diagnose(x, score, client)
    assert "37 classes" in fs.diagnose(x, score, client, numeric=False).notes[0]
    for classes in (rng.integers(38, size=len(x)), rng.integers(38, size=len(x)) * 7 + 100):
        assert "read as 38 classes" in fs.diagnose(x, classes, client).notes[0]
    binned = fs.partition(score, fs.Dirichlet(1), clients=4, over=fs.Bins(n=5)).bind(x, score)
    assert "read as a number" in fs.diagnose(binned).notes[0]


def test_labels_alone_and_features_alone(shell):
    rng, x, client = federation(4)
    pd.DataFrame({"y": drawn(rng, client - 1.5), "site": client}).to_csv("t.csv", index=False)
    found = json.loads(shell("diagnose", "t.csv", "--label", "y", "--client", "site", "--json").stdout)
    assert [each["status"] for each in found["tests"].values()] == ["differs", *["undetermined"] * 3]
    assert (found["kinds"], found["advice"], found["training"]) == (["label-skew"], None, {})
    for name, moved in {"a.csv": 0, "b.csv": 1}.items():
        pd.DataFrame({"u": x[:, 0] + moved, "v": x[:, 1]}).to_csv(name, index=False)
    found = json.loads(shell("diagnose", "a.csv", "--against", "b.csv", "--json").stdout)
    assert (found["kinds"], found["columns"]) == (["covariate"], ["u"])
    assert "prior" in found["also_fits"]
