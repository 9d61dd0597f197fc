"""The ways to train, the groups, and the columns to mend."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import adjusted_rand_score

import fedskew as fs


def regression(slopes, biases, each, seed=0):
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
    result = fs.diagnose(*regression(*TRUTHS[way]))
    assert result.advice == way
    assert set(result.training) == set(TRUTHS)
    assert (len(result.groups) == 2) == (way == "groups")
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["advice"] == way


def test_scores_are_those_of_new_rows():
    truth = ONES, RANDOM[:, 0], 200
    (x, y, client), (new_x, new_y, _) = regression(*truth), regression(*truth, seed=1)
    result, indicators = fs.diagnose(x, y, client), np.eye(40)[client]
    for way, extra in {"shared": indicators[:, :0], "own-bias": indicators}.items():
        model = LinearRegression().fit(np.hstack([x, extra]), y)
        training = result.training[way]
        assert training.score == pytest.approx(model.score(np.hstack([new_x, extra]), new_y), abs=0.025)
        assert training.score == pytest.approx(np.mean(list(training.by_client.values())))
        assert training.interval[0] < training.score < training.interval[1] < training.score + 0.03


def test_groups_are_not_flattered_by_the_rows_that_chose_them():
    truth = ONES + np.random.default_rng(2).normal(size=(40, 6)) / 3, NONE, 40
    (x, y, client), (new_x, new_y, _) = regression(*truth), regression(*truth, seed=1)
    result = fs.diagnose(x, y, client)
    assert result.training["groups"].score < result.training["personalised"].score
    group, predicted = np.array([row["group"] for row in result.by_client])[client], np.empty(len(y))
    for here in (group == g for g in set(group)):
        predicted[here] = LinearRegression().fit(x[here], y[here]).predict(new_x[here])
    assert result.training["groups"].score < 1 - np.mean((new_y - predicted) ** 2) / new_y.var() + 0.04


def test_small_clients_gain_by_joining_and_an_odd_one_loses_by_one_model():
    slopes = np.vstack([ONES[:11], -ONES[:1]])
    result = fs.diagnose(*regression(slopes, NONE, [20] * 8 + [600] * 3 + [150]))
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
    x, y, client = regression(ONES[:2], np.array([0, 2]), [6000, 300])
    result = fs.diagnose_shift(*((x[client == k], y[client == k]) for k in (0, 1)))
    assert result.advice == "own-bias"
    assert result.training["own-bias"].score == pytest.approx(
        result.training["own-bias"].by_client["the test set"]
    )
    assert "client" not in str(result)


@pytest.fixture
def wards():
    rng, n = np.random.default_rng(0), 2400
    frame = pd.DataFrame({"weight": rng.normal(75, 12, n), "pain": rng.choice(["low", "mid", "high"], n)})
    frame = frame.assign(age=rng.normal(50, 10, n).round(), ward=np.arange(n) % 8)
    return frame.assign(y=rng.random(n) < frame.age / 100)


FAULTS = {
    "gaps": ("weight", lambda v, some: v.mask(some), "20% missing, against 0%"),
    "sentinel": ("age", lambda v, some: v.mask(some, 0), "holds 0"),
    "constant": ("age", lambda v, some: v * 0 + 40, "constant, always 40,"),
    "unit": ("weight", lambda v, some: v * 2.2046, "about 2.2 times"),
    "level": ("weight", lambda v, some: v + 7, "a mean of 8"),
    "spread": ("weight", lambda v, some: 75 + 2 * (v - 75), "standard deviation of 2"),
    "categories": ("pain", lambda v, some: v.mask(some, "n.k."), "is n.k. only at client 5"),
    "categories lacking": ("pain", lambda v, some: v.replace("mid", "low"), "is never mid at client 5"),
}


@pytest.mark.parametrize("how", FAULTS)
def test_a_fault_in_a_column_is_named_with_its_client_and_nothing_else(wards, how):
    (column, spoil, words), here = FAULTS[how], wards.ward == 5
    wards.loc[here, column] = spoil(wards.loc[here, column], np.arange(300) % 5 == 0)
    result = fs.diagnose(wards, "y", "ward")
    assert [(row["column"], row["differs"]) for row in result.by_column if row["differs"]] == [
        (column, {how.split()[0]: [5]})
    ]
    assert (result.columns, result.clients) == ((column,), (5,))
    (finding,) = result.findings
    assert words in finding


def test_label_skew_is_no_fault_of_the_columns_that_predict_the_label():
    rng, client = np.random.default_rng(0), np.arange(3000) % 6
    y = rng.random(3000) < (client + 1) / 7
    x = rng.normal(size=(3000, 4)) + 2 * y[:, None]
    assert not fs.diagnose(x, y, client).columns
    x[:, 3] += client == 0
    assert fs.diagnose(x, y, client).columns == ("x3",)


@pytest.mark.parametrize("hold", [np.asarray, lambda x: pd.DataFrame(x).add_prefix("x")])
def test_one_column_of_many_is_found(hold):
    rng, client = np.random.default_rng(0), np.arange(1200) % 6
    x = rng.normal(size=(1200, 200))
    x[:, 77] += np.where(client % 2, 0.5, -0.5)
    x[client == 2, 130] *= 2
    result = fs.diagnose(hold(x), rng.integers(2, size=1200), client)
    differs = {row["column"]: row["differs"] for row in result.by_column if row["differs"]}
    assert {name: list(ways) for name, ways in differs.items()} == {"x77": ["level"], "x130": ["spread"]}
    assert differs["x130"]["spread"] == [2]


def test_the_terminal_fits_a_screen_and_says_nothing_twice(clinics):
    lines = str(fs.diagnose(clinics, "grade", "site", ignore="id")).splitlines()
    assert len(lines) <= 45
    assert max(map(len, lines)) <= 100
    assert len(set(filter(None, lines))) == len(list(filter(None, lines)))


def test_a_yes_or_no_column_holds_no_sentinel_and_its_figures_are_the_tables(wards):
    wards["smokes"] = (np.random.default_rng(1).random(2400) < np.where(wards.ward == 5, 0.5, 0.94)) * 1
    result = fs.diagnose(wards, "y", "ward")
    assert result.by_column[0]["differs"] == {"level": [5]}
    here, elsewhere = (wards.smokes[rows].mean() for rows in (wards.ward == 5, wards.ward != 5))
    assert f"a mean of {here:.3g}, against {elsewhere:.3g}" in result.findings[0]
    assert "First check" not in str(result)


@pytest.mark.parametrize(
    ("label", "spoil", "words"),
    [
        ("weight", lambda v: v / 1000, "another unit at client 5: its values are about 1/1,000"),
        ("pain", lambda v: v.str.title(), "Only client 5 has the labels High, Low and Mid"),
        ("pain", lambda v: v.replace("high", "mid"), "At client 5, no row has the label high"),
    ],
)
def test_a_label_that_one_client_records_in_its_own_way_is_to_be_checked_first(wards, label, spoil, words):
    wards.loc[wards.ward == 5, label] = spoil(wards.loc[wards.ward == 5, label])
    result = fs.diagnose(wards, label, "ward")
    assert any(words in finding for finding in result.findings)
    assert "First check how the label" in str(result)


@pytest.mark.parametrize("seed", range(4))
def test_no_tiny_client_is_said_to_lose_by_luck(seed):
    rng = np.random.default_rng(seed)
    x, client = rng.normal(size=(500, 3)), np.minimum(np.arange(500) // 4, 30)
    result = fs.diagnose(x, rng.random(500) < 0.1 + 0.1 * (x[:, 0] > 0), client)
    assert "loss for client" not in " ".join(str(result).split())


@pytest.mark.parametrize(("fill", "how"), [(np.nan, "gaps"), (0, "sentinel")])
def test_the_one_client_without_a_fault_is_the_exception(wards, fill, how):
    wards["weight"] = wards.weight.mask(
        (np.random.default_rng(1).random(2400) < 0.3) & (wards.ward != 3), fill
    )
    result = fs.diagnose(wards, "y", "ward")
    assert (result.by_column[0]["differs"], result.clients) == ({how: [3]}, (3,))
    assert "less" in result.findings[0]


def test_a_shifts_score_is_against_the_test_sets_own_mean():
    x, y, client = regression(ONES[:2] * 0, np.array([0, 3]), 500)
    result = fs.diagnose_shift(*((x[client == k], y[client == k]) for k in (0, 1)))
    assert abs(result.training["alone"].score) < 0.05
