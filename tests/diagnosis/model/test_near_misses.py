"""Federations that lie just beside another answer. Each holds one of the method's rules in place."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import fedskew as fs

from support.diagnosing import drawn, federation, signal


def p_value(result, part):
    return result.tests["P(y|x)"].parts[part]


def test_a_rule_that_turns_between_far_clients_is_one_rule():
    rng, x, client = federation(8, 1000)
    x += rng.normal(0, 1.5, (8, 5))[client]
    assert fs.diagnose(x, x[:, 0] * x[:, 1] * x[:, 2] > 0, client).causes == {"features"}


def test_a_large_hazard_ratio_changes_no_slope():
    rng, x, client = federation(4, 3000)
    event = rng.exponential(np.exp(-1.5 * x[:, 0] - np.array([-1, 0, 0, 1])[client]))
    end = rng.uniform(0, 2, len(x))
    table = pd.DataFrame({"dose": x[:, 0], "years": np.minimum(event, end)})
    assert p_value(fs.diagnose(table, event < end, client, time="years"), "slopes") > 0.01


def test_one_odd_client_among_very_many_is_a_cause():
    rng, x, client = federation(150, 400)
    result = fs.diagnose(x[:, :1], rng.normal(size=len(x)) + 0.33 * (client == 7), client)
    assert result.by_cause["label-mix"].clients == (7,)


def test_one_odd_column_among_very_many_is_a_cause():
    rng, client = np.random.default_rng(0), np.arange(4000) % 20
    x = rng.normal(size=(4000, 300))
    x[:, 17] *= np.where(client % 2, 1.25, 0.8)
    result = fs.diagnose(x, drawn(rng, x[:, 0]), client)
    assert (result.causes, result.columns) == ({"features"}, ("x17",))


def test_a_few_rows_get_no_advice():
    rng, x, client = federation(2, 20)
    assert fs.diagnose(x, drawn(rng, signal(x)), client).advice is None


def test_a_large_estimate_without_an_alarm_is_not_called_the_same():
    rng, x, client = federation(30, 60)
    y = rng.normal(size=len(x))
    client[:6], y[:6] = 30, [12, 12, 12, 12, 0, 0]
    answer = fs.diagnose(x, y, client).tests["P(y)"]
    assert (answer.grade, answer.status) == ("large", "undetermined")


def test_two_rows_that_agree_by_luck_give_no_narrow_interval():
    rng, x, client = federation(4, 200)
    y = x[:, 0] + rng.normal(size=len(x))
    client[:2], y[:2] = 4, x[:2, 0] + 0.5
    low, high = fs.diagnose(x, y, client).by_client[4]["bias_interval"]
    assert low < 0 < high


def test_noisy_labels_are_named_beside_a_new_look():
    rng, x, client = federation(6, 800)
    y = np.where(
        (client == 2) & (rng.random(len(x)) < 0.6), rng.integers(2, size=len(x)), drawn(rng, signal(x))
    )
    x[client == 2] *= 1.6
    result = fs.diagnose(x, y, client)
    assert (result.causes, result.unreliable) == ({"features", "labelling"}, (2,))


def test_clients_with_a_rule_each_have_no_label_mix_beside_it():
    rng, x, client = federation(8, 500)
    y = drawn(rng, np.linspace(0.3, 4, 8)[client] * (x[np.arange(len(x)), client % 5] - 0.8))
    assert fs.diagnose(x, y, client).causes == {"labelling"}


def test_slopes_that_turn_gradually_are_no_swap():
    rng, x, client = federation(9, 1000)
    slope = np.array([-0.4, -0.4, 0.3, 0.3, 0.5, 1, 2, 3, 4])[client]
    result = fs.diagnose(x, drawn(rng, slope * x[:, 0]), client)
    assert (result.causes, result.swaps) == ({"labelling"}, ())


def test_a_client_that_lacks_a_column_is_still_compared():
    rng, x, client = federation(5, 600)
    y = drawn(rng, signal(x) + 1.5 * (client == 3))
    x[client == 3, 4] = np.nan
    assert fs.diagnose(x, y, client).by_cause["label-mix"].clients == (3,)


def test_a_column_that_is_constant_at_every_client_but_one_is_allowed_for():
    rng, x, client = federation(12, 300)
    x[:, 0] = np.where(client > 0, client / 4, 3 * rng.random(len(x)))
    assert fs.diagnose(x, x[:, 0] + x[:, 1] + rng.normal(size=len(x)), client).causes == {"features"}


def test_an_inverted_rare_label_is_large():
    rng, x, client = federation(5, 2000)
    result = fs.diagnose(x, drawn(rng, signal(x) - 3.5) ^ (client == 1), client)
    assert (result.causes, result.by_cause["labelling"].grade) == ({"labelling"}, "large")
    assert result.by_cause["labelling"].size == pytest.approx(result.tests["P(y|x)"].effect, rel=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_other_slopes_beside_a_label_mix_are_no_other_features(seed):
    rng, x, client = federation(6, 8000, seed)
    y = drawn(rng, np.where(client % 3 == 1, 1.5 * x[:, 2] - x[:, 1], signal(x)))
    share = expit(np.array([-2, 3, 1, -1, 0, 2]))[client]
    kept = rng.random(len(x)) < np.where(y, share, 1 - share) / 8
    assert fs.diagnose(x[kept], y[kept], client[kept]).causes == {"label-mix", "labelling"}
