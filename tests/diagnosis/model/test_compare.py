"""The test of equal means: its false alarms, its effect and the clients that it names."""

import numpy as np

import fedskew as fs

from support.diagnosing import drawn, federation, signal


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


def test_false_alarms_are_rare_and_p_values_are_not_too_small():
    results = []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        x = rng.standard_t(3, size=(160, 4))
        results.append(fs.diagnose(x, x[:, 0] + rng.normal(size=160) > 1, np.arange(160) % 8, seed))
    assert sum(bool(result.kinds) for result in results) <= 3
    assert np.mean([answer.p_value <= 0.1 for result in results for answer in result.tests.values()]) < 0.14


def test_a_column_that_every_subject_has_alike_raises_no_alarm():
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(300), 4)
    x = np.column_stack([np.tile(np.arange(4), 300), rng.normal(size=300)[subject]])
    result = fs.diagnose(x, drawn(rng, x.sum(axis=1) - 1.5), subject % 2, subject=subject)
    assert all(answer.status != "differs" for answer in result.tests.values())


def test_a_difference_of_no_size_is_no_cause():
    _, x, client = federation(2, 10_000)
    x[:, 2] += 0.08 * client
    result = fs.diagnose(x, None, client)
    assert (result.tests["P(x)"].status, result.causes) == ("differs", set())


def test_few_events_leave_the_question_open_with_what_could_have_been_found():
    _, x, client = federation(4, 250)
    answer = fs.diagnose(x, np.arange(1000) % 250 < 4, client).tests["P(y)"]
    assert answer.status == "undetermined"
    assert answer.detectable > 0.06


def test_the_detectable_effect_is_found_about_four_times_in_five():
    client, found = np.repeat(np.arange(4), 150), []
    rng = np.random.default_rng(0)
    detectable = fs.diagnose(None, rng.normal(size=600), client).tests["P(y)"].detectable
    for _ in range(40):
        y = rng.normal(size=600) + np.sqrt(detectable) * np.array([1, 1, -1, -1])[client]
        found.append(fs.diagnose(None, y, client).tests["P(y)"].status == "differs")
    assert 0.65 <= np.mean(found) <= 1
