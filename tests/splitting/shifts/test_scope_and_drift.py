"""Whom a shift touches and when."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import fedskew as fs

from support.battery import SHIFTS

every_shift = pytest.mark.parametrize("shift", SHIFTS, ids=lambda shift: type(shift).__name__)


def federation(digits, *shifts, **options):
    return fs.partition(digits[1], clients=4, shifts=shifts, **options).bind(*digits)


def changed(fed, digits):
    x, y, _ = fed.arrays()
    return (x != digits[0]).any(axis=(1, 2)) | (y != digits[1])


@every_shift
def test_a_shift_touches_just_the_clients_and_parts_that_it_names(digits, shift):
    fed = federation(digits, replace(shift, clients=[0, 2], on=["train", "val"]), val=0.2, test=0.2)
    part, touched = fed.partition, changed(fed, digits)
    assert set(part.owner[touched]) == {0, 2}
    assert [touched[each.owner >= 0].any() for each in (part.train, part.val, part.test)] == [1, 1, 0]
    assert all(np.array_equal(fed.test[0][i], digits[i][part.test[0]]) for i in (0, 1))
    assert not changed(part.like(digits[1]).bind(*digits), digits).any()
    (truth,) = part.truth.values()
    assert truth["chosen"].tolist() == [True, False, True, False]


@every_shift
def test_a_sudden_drift_is_nothing_and_then_the_shift(digits, shift):
    fed = federation(digits, fs.Drift(shift, start=5))
    assert not changed(fed, digits).any()
    assert not changed(fed.at(4), digits).any()
    assert all(map(np.array_equal, fed.at(5).arrays(), federation(digits, shift).arrays()))


def test_a_gradual_staggered_drift_follows_its_truth_and_never_goes_back(digits):
    fed = federation(digits, fs.Drift(fs.Rotate([90]), start=10, end=20, stagger=3, clients=[0, 1, 3]))
    owner, before = fed.partition.owner, np.zeros(len(digits[1]), bool)
    assert fed.partition.truth["drift"]["start"].tolist() == [10, 13, -1, 19]
    for number in range(8, 32, 3):
        now, share = changed(fed.at(number), digits), fed.partition.at(number).truth["drift"]["share"]
        np.testing.assert_allclose(share, np.clip((number - np.array([10, 13, 99, 19])) / 10, 0, 1))
        np.testing.assert_allclose(np.bincount(owner, now) / np.bincount(owner), share, atol=0.08)
        assert now[before].all()
        before = now
    assert np.array_equal(fed.select([3]).at(24)[0][0], fed.at(24)[3][0])


def test_label_drift_is_measured_in_its_round(digits):
    fed = federation(digits, fs.Drift(fs.LabelNoise([1.0], to="next", labels=[0, 2, 4], clients=[1]), 3))
    assert fs.measure(fed.at(3)).hellinger > 2 * fs.measure(fed).hellinger


@every_shift
def test_labels_keep_a_shift_to_their_rows(digits, shift):
    touched = changed(federation(digits, replace(shift, labels=[3, 8])), digits)
    assert set(digits[1][touched]) == {3, 8}


@every_shift
def test_a_drift_with_a_scope_is_saved_and_loaded(digits, shift, tmp_path):
    drift = fs.Drift(shift, 2, 6, clients=[1, 2], on="train")
    fed = federation(digits, drift, test=0.2).at(4)
    fed.partition.save(tmp_path / "split.npz")
    loaded = fs.load(tmp_path / "split.npz")
    assert loaded.recipe.shifts == fs.Recipe.from_json(loaded.recipe.to_json()).shifts == (drift,)
    assert loaded.describe() == fed.partition.describe()
    assert changed(fed, digits).any()
    assert all(map(np.array_equal, loaded.bind(*digits).arrays(), fed.arrays()))


@every_shift
def test_a_row_has_one_value_by_every_way_of_reading(digits, shift):
    fed = federation(digits, shift, test=0.2)
    x, y, _ = fed.arrays()
    for view in (fed, fed.test, pickle.loads(pickle.dumps(fed.partition)).select([3, 1]).bind(*digits)):
        for client, rows in view.partition.items():
            assert all(map(np.array_equal, view[client], (x[rows], y[rows])))


@every_shift
def test_a_shift_moves_no_row(digits, shift):
    assert np.array_equal(federation(digits, shift).partition.owner, federation(digits).partition.owner)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: fs.Drift(fs.Noise(1), 5, 4), "end"),
        (lambda: fs.Drift(fs.Drift(fs.Noise(1), 1), 2), "one other shift"),
        (lambda: fs.Noise(1, on="tain"), "Did you mean 'train'"),
        (lambda: fs.partition([0, 1], clients=2, shifts=[fs.Noise(1, clients=[2])]), "clients are 0 to 1"),
        (lambda: fs.partition([0, 1], clients=2).at(-1), "round"),
        (lambda: fs.partition([0, 1], clients=2).select([1, 1]), "twice"),
    ],
)
def test_mistakes_name_their_cause(call, words):
    with pytest.raises(fs.FedSkewError, match=words):
        call()
