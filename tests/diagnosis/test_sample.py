"""Which rows are looked at, and how their labels, subjects and vectors are read."""

import numpy as np
import pytest

import fedskew as fs

from support.diagnosing import drawn, federation, signal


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


def test_counts_with_a_long_tail_are_a_number():
    rng, x, client = federation(4, 100)
    with pytest.warns(fs.FedSkewWarning, match="read as a number"):
        fs.diagnose(x, rng.negative_binomial(0.4, 0.06, size=400), client)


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


def test_a_wide_array_of_measurements_is_read_as_a_table_is():
    rng, client = np.random.default_rng(0), np.arange(2000) % 10
    x = rng.normal(size=(2000, 70))
    y = drawn(rng, 2 * signal(x)) ^ (client == 2)
    assert fs.diagnose(x * np.geomspace(0.01, 1000, 70), y, client).clients == (2,)


def test_large_federations_are_subsampled_and_say_so(capsys):
    rng = np.random.default_rng(0)
    result = fs.diagnose(
        rng.normal(size=(200_000, 2)), rng.integers(2, size=200_000), np.arange(200_000) % 8, progress=True
    )
    assert "80,000 of the 200,000 rows" in result.notes[0]
    assert "100%" in capsys.readouterr().err
