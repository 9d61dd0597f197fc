"""Row ids among the features, and rows that are not independent."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import fedskew as fs

from support.diagnosing import drawn, federation, signal, visits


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
        fs.diagnose(visits(0).drop(columns="patient").sample(frac=1, random_state=0), "y", "site")


def test_subjects_hide_no_real_difference():
    frame = visits(0)
    frame["y"] ^= frame.site == 2
    assert fs.diagnose(frame, "y", "site", subject="patient").clients == (2,)


def test_one_subject_a_client_shows_nothing():
    rng, x, client = federation()
    result = fs.diagnose(x, drawn(rng, signal(x)), client, subject=client)
    assert {answer.reason for answer in result.tests.values()} == {"too few subjects to compare the clients"}
    assert (result.kinds, result.advice) == (frozenset(), None)


def test_a_row_id_is_pointed_out(clinics):
    with pytest.warns(fs.FedSkewWarning, match="'id' looks like a row id"):
        assert "row id" in fs.diagnose(clinics, "grade", "site").notes[0]


def halves(x, y):
    middle = len(x) // 2
    return fs.diagnose_shift((x[:middle], y[:middle]), (x[middle:], y[middle:]))


@pytest.mark.parametrize("memory", [0.5, 0.99])
def test_two_halves_of_a_series_are_said_to_be_dependent(memory):
    rng = np.random.default_rng(0)
    x = lfilter([1], [1, -memory], rng.normal(size=(2000, 4)), axis=0)
    with pytest.warns(fs.FedSkewWarning, match="depend on each other"):
        halves(x, drawn(rng, x[:, 0] / x[:, 0].std()))


@pytest.mark.parametrize("form", [lambda x: x, lambda x: (3 * x).round(), lambda x: np.tile(x, 20)])
def test_test_rows_that_are_copies_of_training_rows_are_pointed_out(form):
    rng, x, _ = federation(4)
    x, y = form(x), drawn(rng, signal(x))
    with pytest.warns(
        fs.FedSkewWarning, match=r"(19\d|200) rows or more have copies at both 'the training set'"
    ):
        fs.diagnose_shift((x[:1000], y[:1000]), (x[800:], y[800:]))


def test_copies_between_clients_name_those_clients():
    rng, x, client = federation(6, 100)
    y = drawn(rng, signal(x))
    x[400:450], y[400:450] = x[100:150], y[100:150]
    with pytest.warns(fs.FedSkewWarning, match="50 rows or more have copies at both 1 and 4"):
        fs.diagnose(x, y, client)


@pytest.mark.parametrize("keys", [["y"], ["a"], ["y", "a"], ["zone"], ["zone", "y", "b"]])
def test_a_sorted_table_is_no_series(keys):
    rng, x, _ = federation(4)
    zone = rng.integers(40, size=len(x))
    frame = pd.DataFrame({"a": x[:, 0], "near": x[:, 0] + 0.01 * x[:, 1], "b": x[:, 2], "zone": zone})
    frame = frame.assign(price=3 * rng.normal(size=40)[zone] + x[:, 3], y=drawn(rng, 3 * x[:, 0]))
    result = fs.diagnose(frame.sort_values(keys), "y", np.arange(len(x)) // 400)
    assert not [note for note in result.notes if "depend" in note]


@pytest.mark.parametrize("rising", [True, False])
def test_a_table_sorted_in_stretches_of_no_column_is_no_series(rising):
    rng, x, _ = federation(4)
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": drawn(rng, x[:, 1])})
    frame["file"] = rng.choice(30, len(x), p=rng.dirichlet(np.ones(30)))
    frame = frame.sort_values(["file", "a"], ascending=rising).drop(columns="file")
    assert not [note for note in fs.diagnose(frame, "y", np.arange(len(x)) % 4).notes if "depend" in note]


@pytest.mark.parametrize(("columns", "levels"), [(3, 3), (6, 3), (10, 2)])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_rows_of_a_few_categories_coincide_by_chance(columns, levels, is_sorted):
    rng = np.random.default_rng(0)
    x = rng.integers(levels, size=(1500, columns))
    result = halves(x[np.lexsort(x.T)] if is_sorted else x, rng.integers(2, size=1500))
    assert not [note for note in result.notes if "depend" in note or "cop" in note]
