"""The ways to train, the groups, and the advice."""

import json

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import adjusted_rand_score

import fedskew as fs


def linear_clients(slopes, biases, each, seed=0):
    """Each client's y is linear in x, with noise of variance 1."""
    rng, client = np.random.default_rng(seed), np.repeat(np.arange(len(slopes)), each)
    x = rng.normal(size=(len(client), slopes.shape[1]))
    return x, np.sum(x * slopes[client], axis=1) + biases[client] + rng.normal(size=len(x)), client


RANDOM, ONES, NONE = np.random.default_rng(1).normal(size=(40, 6)), np.ones((40, 6)) / 2, np.zeros(40)


TRUTHS = {
    "shared": (ONES, NONE, 60),
    "own-bias": (ONES, RANDOM[:, 0], 60),
    "groups": (ONES * np.tile([1, -1], 20)[:, None], NONE, 60),
    "personalised": (2 * ONES + RANDOM / 2, NONE, 25),
    "alone": (RANDOM[:5], NONE, 1000),
}


@pytest.mark.parametrize("way", TRUTHS)
def test_the_advice_is_the_way_that_made_the_data(way):
    result = fs.diagnose(*linear_clients(*TRUTHS[way]))
    assert result.advice == way
    assert set(result.training) == set(TRUTHS)
    assert (len(result.groups) == 2) == (way == "groups")
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["advice"] == way


def test_scores_are_those_of_new_rows():
    truth = ONES, RANDOM[:, 0], 200
    (x, y, client), (new_x, new_y, _) = linear_clients(*truth), linear_clients(*truth, seed=1)
    result, indicators = fs.diagnose(x, y, client), np.eye(40)[client]
    for way, extra in {"shared": indicators[:, :0], "own-bias": indicators}.items():
        model = LinearRegression().fit(np.hstack([x, extra]), y)
        training = result.training[way]
        assert training.score == pytest.approx(model.score(np.hstack([new_x, extra]), new_y), abs=0.025)
        assert training.score == pytest.approx(np.mean(list(training.by_client.values())))
        assert training.interval[0] < training.score < training.interval[1] < training.score + 0.03


def test_groups_are_not_flattered_by_the_rows_that_chose_them():
    truth = ONES + np.random.default_rng(2).normal(size=(40, 6)) / 3, NONE, 40
    (x, y, client), (new_x, new_y, _) = linear_clients(*truth), linear_clients(*truth, seed=1)
    result = fs.diagnose(x, y, client)
    assert result.training["groups"].score < result.training["personalised"].score
    group, predicted = np.array([row["group"] for row in result.by_client])[client], np.empty(len(y))
    for here in (group == g for g in set(group)):
        predicted[here] = LinearRegression().fit(x[here], y[here]).predict(new_x[here])
    assert result.training["groups"].score < 1 - np.mean((new_y - predicted) ** 2) / new_y.var() + 0.04


def test_small_clients_gain_by_joining_and_an_odd_one_loses_by_one_model():
    slopes = np.vstack([ONES[:11], -ONES[:1]])
    result = fs.diagnose(*linear_clients(slopes, NONE, [20] * 8 + [600] * 3 + [150]))
    gains = [row["gain"] for row in result.by_client]
    assert np.mean(gains[:8]) > 0.05 > max(gains[8:])
    assert "would be a loss for client 11" in " ".join(str(result).split())


@pytest.mark.parametrize("groups", [2, 4])
def test_permuted_labels_give_their_groups(many_x, many_y, groups):
    part = fs.partition(many_y[:4000], clients=12, shifts=[fs.PermuteLabels(groups=groups)])
    result = fs.diagnose(part.bind(many_x[:4000], many_y[:4000]))
    found = [row["group"] for row in result.by_client]
    assert adjusted_rand_score(part.truth["permute-labels"]["group"], found) == 1
    assert (result.advice, result.causes) == ("groups", {"labelling"})


def test_a_shift_is_scored_on_the_test_rows():
    x, y, client = linear_clients(ONES[:2], np.array([0, 2]), [6000, 300])
    result = fs.diagnose_shift(*((x[client == k], y[client == k]) for k in (0, 1)))
    assert result.advice == "own-bias"
    assert result.training["own-bias"].score == pytest.approx(
        result.training["own-bias"].by_client["the test set"]
    )
    assert "client" not in str(result)


@pytest.mark.parametrize("seed", range(4))
def test_no_tiny_client_is_said_to_lose_by_luck(seed):
    rng = np.random.default_rng(seed)
    x, client = rng.normal(size=(500, 3)), np.minimum(np.arange(500) // 4, 30)
    result = fs.diagnose(x, rng.random(500) < 0.1 + 0.1 * (x[:, 0] > 0), client)
    assert "loss for client" not in " ".join(str(result).split())


def test_a_shifts_score_is_against_the_test_sets_own_mean():
    x, y, client = linear_clients(ONES[:2] * 0, np.array([0, 3]), 500)
    result = fs.diagnose_shift(*((x[client == k], y[client == k]) for k in (0, 1)))
    assert abs(result.training["alone"].score) < 0.05


def test_the_global_score_is_that_of_a_clients_model_on_everyones_new_rows():
    truth = RANDOM[:5] / 2 + ONES[:5], RANDOM[:5, 0], 1000
    (x, y, client), (new_x, new_y, _) = linear_clients(*truth), linear_clients(*truth, seed=1)
    result = fs.diagnose(x, y, client)
    own = [LinearRegression().fit(x[client == k], y[client == k]).score(new_x, new_y) for k in range(5)]
    alone, shared = result.training["alone"], result.training["shared"]
    assert alone.global_score == pytest.approx(np.mean(own), abs=0.04)
    assert (result.advice, result.global_advice) == ("alone", "shared")
    assert 0 < alone.gain_interval[0] < alone.score - shared.score < alone.gain_interval[1]


def test_a_label_mix_makes_no_groups(many_x, many_y):
    fed = fs.partition(many_y[:4000], fs.Dirichlet(0.3), clients=10).bind(many_x[:4000], many_y[:4000])
    result = fs.diagnose(fed)
    assert len(result.groups) == 1
    assert max(score for way in result.training.values() for score in way.by_client.values()) <= 1
