"""Each site's adjusted odds ratio, hazard ratio or difference."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import fedskew as fs

from support.diagnosing import drawn, federation, signal

BIAS = np.array([-0.6, 0, 0.1, 0.5])


def biases(result):
    return np.array([row["bias"] for row in result.by_client])


def with_case_mix(each=1500, seed=0):
    rng, x, client = federation(4, each, seed)
    x[:, 0] += np.array([0.8, 0, -0.8, 0])[client]
    return rng, x, client


def survival(rng, x, log_hazard, end):
    event = rng.exponential(np.exp(-log_hazard))
    return pd.DataFrame(x).add_prefix("x").assign(time=np.minimum(event, end), died=event <= end)


def test_log_odds_are_those_of_a_logistic_regression():
    rng, x, client = with_case_mix()
    y = drawn(rng, signal(x) + BIAS[client])
    terms = LogisticRegression(C=1e4).fit(np.hstack([x, np.eye(4)[client]]), y).coef_[0, -4:]
    result = fs.diagnose(x, y, client)
    assert biases(result) == pytest.approx(terms - terms.mean(), abs=0.05)
    assert result.bias_spread == pytest.approx(BIAS.std(ddof=1), abs=0.1)
    assert result.causes == {"features", "label-mix"}


def test_a_difference_is_in_the_labels_unit_and_its_interval_covers_it():
    covered = []
    for seed in range(15):
        rng, x, client = with_case_mix(100, seed)
        result = fs.diagnose(x, 10 * (signal(x) + BIAS[client] + rng.normal(size=len(x))), client)
        low, high = np.array([row["bias_interval"] for row in result.by_client]).T
        covered += list((low < 10 * BIAS) & (high > 10 * BIAS))
        assert np.all(high - low < 6)
    assert np.mean(covered) >= 0.85


def test_a_hazard_ratio_is_a_base_rate_and_no_other_labelling():
    for seed in range(3):
        rng, x, client = federation(4, 1200, seed)
        table = survival(rng, x[:, :2], x[:, 0] + 2 * BIAS[client], 1)
        result = fs.diagnose(table, "died", client, time="time")
        assert biases(result) == pytest.approx(2 * BIAS, abs=0.15)
        assert (result.causes, result.advice) == ({"label-mix"}, "own-bias")


def test_a_shorter_follow_up_is_no_difference():
    rng, x, client = federation(3, 1000)
    table = survival(rng, x, x[:, 0], np.array([0.15, 1, 2])[client])
    assert "label-mix" in fs.diagnose(table, "died", client, ignore=["time"]).causes
    result = fs.diagnose(table, "died", client, time="time")
    assert (result.causes, result.advice) == (set(), "shared")


def test_a_rare_outcome_is_judged_on_the_scale_of_odds():
    rng, x, client = federation(4, 2000)
    result = fs.diagnose(x, drawn(rng, 0.6 * x[:, 0] - 4.8 + 1.4 * (client == 3)), client)
    assert (result.by_cause["label-mix"].grade, result.advice) == ("large", "own-bias")


def test_a_site_without_events_has_a_finite_bias_and_counts_in_the_spread():
    rng, x, client = federation(4, 300)
    result = fs.diagnose(x, drawn(rng, signal(x) - 1) * (client != 2), client)
    assert -12 < result.by_client[2]["bias"] < result.by_client[2]["bias_interval"][1] < 0
    assert result.bias_spread > 0.5


def test_many_classes_have_no_bias():
    rng, x, client = federation(3, 100)
    result = fs.diagnose(x, rng.integers(3, size=300), client)
    assert (result.bias_spread, result.by_client[0]["bias"], result.by_client[0]["bias_interval"]) == (
        None,
    ) * 3
