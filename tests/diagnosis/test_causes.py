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


def test_counts_with_a_long_tail_are_a_number():
    rng, x, client = federation(4, 100)
    with pytest.warns(fs.FedSkewWarning, match="read as a number"):
        fs.diagnose(x, rng.negative_binomial(0.4, 0.06, size=400), client)


def test_permuted_labels_are_found_beside_label_skew_and_beside_a_style(many_x, many_y):
    x, y, permuted = many_x[:4000], many_y[:4000], fs.PermuteLabels(groups=2)
    skewed = fs.partition(y, fs.Dirichlet(1, "per-client"), clients=8, shifts=[permuted])
    assert fs.diagnose(skewed.bind(x, y)).causes == {"label-mix", "labelling"}
    styled = fs.partition(y, clients=12, shifts=[fs.Noise([0, 20, 40]), permuted])
    assert fs.diagnose(styled.bind(x, y)).causes == {"features", "labelling"}


def test_turned_images_are_no_swap(many_x, many_y):
    x, y = many_x[:4000], many_y[:4000]
    result = fs.diagnose(fs.partition(y, clients=4, shifts=[fs.Rotate([0, 90, 180, 270])]).bind(x, y))
    assert (result.causes, result.swaps) == ({"features"}, ())


def test_narrow_ranges_of_a_numeric_label_are_no_noise():
    rng, x, _ = federation()
    y = signal(x) + rng.normal(size=len(x))
    assert fs.diagnose(x, y, np.argsort(np.argsort(y)) // 375).causes == {"label-mix"}


def test_one_sites_decimal_commas_are_read_as_the_others_points(shell, tmp_path):
    rng, x, client = federation(3, 100)
    frame = pd.DataFrame({"u": x[:, 0].round(2), "y": (x[:, 0] + rng.normal(size=300)).round(2)})
    for folder, odd in {"clean": {}, "mixed": {"sep": ";", "decimal": ","}}.items():
        (tmp_path / folder).mkdir()
        for k in range(3):
            frame[client == k].to_csv(f"{folder}/{k}.csv", index=False, **(odd if k == 1 else {}))
    clean, mixed = (shell("diagnose", folder, "--label", "y", "--json") for folder in ("clean", "mixed"))
    assert json.loads(mixed.stdout)["training"] == json.loads(clean.stdout)["training"]
    assert "decimal points and commas" in mixed.stderr


def test_a_subject_at_several_clients_does_not_leak_but_reused_ids_lose_no_rows():
    rng = np.random.default_rng(0)
    subject = np.repeat(np.arange(150), 20)
    x, y = (
        rng.normal(size=(150, 6))[subject] + 0.01 * rng.normal(size=(3000, 6)),
        rng.normal(size=150)[subject],
    )
    with pytest.warns(fs.FedSkewWarning, match="150 ids of subjects turn up at several clients"):
        assert fs.diagnose(x, y, np.arange(3000) % 5, subject=subject).training["shared"].score < 0.1
    with pytest.warns(fs.FedSkewWarning, match="several clients"):
        result = fs.diagnose_shift(
            (x[::2], y[::2]), (x[1::2], y[1::2]), subject=(subject[::2], subject[1::2])
        )
    assert result.training["shared"].score < 0.1
    assert "taken for different subjects" in fs.diagnose(x, y, subject // 30, subject=subject % 30).notes[0]


def test_one_subject_a_client_shows_nothing():
    rng, x, client = federation()
    result = fs.diagnose(x, drawn(rng, signal(x)), client, subject=client)
    assert {answer.reason for answer in result.tests.values()} == {"too few subjects to compare the clients"}
    assert (result.kinds, result.advice) == (frozenset(), None)


def test_another_slope_beside_a_shifted_column_is_never_the_same():
    rng, x, client = federation(each=200)
    y = x[:, 0] + 2 * x[:, 1] * (client == 3) + rng.normal(size=len(x))
    x[client == 3, 3] += 2
    result = fs.diagnose(x, y, client)
    assert result.tests["P(y|x)"].status != "same"
    assert result.tests["P(y|x)"].interval[1] > 0.1
    assert "mixed" in result.kinds | result.also_fits


def test_one_typo_in_a_numeric_label_blinds_nothing():
    rng, x, client = federation(each=200)
    y = x[:, 0] + np.tile([-0.7, 0.7], 5)[client] + 0.3 * rng.normal(size=len(x))
    y[5] = 999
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


def test_a_wide_array_of_measurements_is_read_as_a_table_is():
    rng, client = np.random.default_rng(0), np.arange(2000) % 10
    x = rng.normal(size=(2000, 70))
    y = drawn(rng, 2 * signal(x)) ^ (client == 2)
    assert fs.diagnose(x * np.geomspace(0.01, 1000, 70), y, client).clients == (2,)


def test_selection_on_many_categories_is_features_alone():
    rng = np.random.default_rng(0)
    code = rng.integers(60, size=6000)
    client = np.where(rng.random(6000) < 0.5, code // 12, rng.integers(5, size=6000))
    frame = pd.DataFrame({"code": np.char.add("c", code.astype(str))})
    assert fs.diagnose(frame, rng.normal(size=60)[code] + rng.normal(size=6000), client).causes == {
        "features"
    }
