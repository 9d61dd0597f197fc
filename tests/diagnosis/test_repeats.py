"""Row ids among the features, and rows that are not independent."""

import pytest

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
        fs.diagnose(visits(0).drop(columns="patient"), "y", "site")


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
