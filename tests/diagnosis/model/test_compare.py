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
