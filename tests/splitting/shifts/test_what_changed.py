"""Warnings and sentences say what a shift really did."""

import re

import numpy as np
import pytest

import fedskew as fs

from support.battery import DeadPixels

Y = np.arange(600) % 6
# Client k has the labels 2 k and 2 k + 1.
PAIRED = {"scheme": fs.Natural(np.array(["north", "south", "west"])[Y // 2])}


class Cap(fs.Shift):
    def change_y(self, y, batch):
        return np.minimum(y, 5)


def split(*shifts, **options):
    return fs.partition(Y, shifts=shifts, **{"clients": 3} | options)


def only_warning(*shifts, **options):
    with pytest.warns(fs.FedSkewWarning) as caught:
        part = split(*shifts, **options)
    (message,) = (str(warning.message) for warning in caught)
    assert message in part.notes
    return part, message


@pytest.mark.parametrize(
    ("shift", "options", "cause"),
    [
        (fs.LabelNoise(0.4), {"clients": 1}, "write [0.4]"),
        (fs.Drift(fs.Rotate(90), 3), {"clients": 1}, "write [90]"),
        (DeadPixels(0.5), {"clients": 1}, "write [0.5]"),
        (fs.Blur([0, 0, 0, 2]), {}, "none gets 2"),
        (fs.Noise(0), {}, "its arguments"),
        (fs.Noise(1, columns=[]), {}, "its arguments"),
        (fs.Rotate([360]), {}, "its arguments"),
        (fs.Color(0, 0, 0), {}, "its arguments"),
        (fs.Rescale(0, 0), {}, "its arguments"),
        (fs.SwapLabels([(0, 1)], share=0), {}, "its arguments"),
        (fs.PermuteLabels(1), {}, "its arguments"),
        (fs.Rotate([90], labels=[]), {}, "no row"),
        (fs.Rotate([90], labels=[0], clients=["west"]), PAIRED, "no row"),
        (fs.SwapLabels([(0, 1)], clients=["west"]), PAIRED, "every label"),
        (fs.SwapLabels([(0, 1)], labels=[2]), {}, "every label"),
        (fs.LabelNoise([1e-9]), {}, "every label"),
        (Cap(), {}, "every label"),
    ],
    ids=repr,
)
def test_a_shift_that_changes_nothing_warns_once_and_is_described_so(shift, options, cause):
    part, message = only_warning(shift, **options)
    assert re.search(f"changes nothing: .*{re.escape(cause)}", message)
    assert "changed no row" in part.describe()
    x = np.random.default_rng(0).random((600, 4) if isinstance(shift, fs.Noise) else (600, 4, 4))
    shifted, y, _ = part.at(9).bind(x, Y).arrays()
    assert np.array_equal(shifted, x)
    assert np.array_equal(y, Y)


def test_a_shift_meets_the_labels_that_earlier_ones_leave():
    swap, turn = fs.SwapLabels([(0, 4)], share=1), fs.Rotate([90], labels=[0], clients=["north"])
    assert "Rotate" in only_warning(swap, turn, **PAIRED)[1]
    assert not split(turn, swap, **PAIRED).notes
    assert not split(fs.Drift(swap, 5), turn, **PAIRED).notes


def test_one_changed_row_among_many_clients_is_found():
    y = np.arange(60_000) == 9_999
    swap = fs.SwapLabels([(False, True)], share=1, labels=[True])
    part = fs.partition(y, fs.Natural(np.arange(60_000) // 10_000), shifts=[swap])
    assert "changed rows at 1 of the 6 clients (0)" in part.describe()


@pytest.mark.parametrize(
    ("shift", "words"),
    [
        (fs.Rotate([0, 90, 180, 270]), "4 levels for 3 clients, so none gets 270"),
        (fs.LabelNoise([0.1, 0.2, 0.3], clients=[1]), "3 levels for 1 client, so none gets 0.2 and 0.3"),
    ],
)
def test_a_level_that_no_client_gets_warns(shift, words):
    assert words in only_warning(shift)[1]


@pytest.mark.parametrize(
    ("shift", "options", "sentence"),
    [
        (fs.Rotate([90]), {}, "Images were turned anticlockwise (degrees: 90)."),
        (fs.Rotate([10, 20]), {"clients": 5}, "(degrees: 10 and 20 for the clients in turn)."),
        (
            fs.Rotate(-30),
            {},
            "falling evenly to -30 at the last); that changed rows at 2 of the 3 clients (1 and 2).",
        ),
        (
            fs.Blur([1, 2], clients=[2, 0]),
            {},
            "2 and 1 for the clients in turn), only for the clients 0 and 2.",
        ),
        (fs.Noise(1, clients=[False, True, True]), {}, "(sigma: 1), only for the clients 1 and 2."),
        (fs.Noise(1, clients=[1]), PAIRED, "(sigma: 1), only for the client south."),
        (
            fs.Noise([1], labels=[5]),
            PAIRED,
            "only for the label 5; that changed rows at 1 of the 3 clients (west).",
        ),
        (fs.Noise([1], on=["val", "test"]), {"test": 0.2}, "only for the test rows."),
        (fs.SwapLabels([(0, 2)], share=1), PAIRED, "changed rows at 2 of the 3 clients (north and south)."),
        (fs.PermuteLabels(3, clients=[0, 1]), {}, "formed 2 groups, of which each permuted the labels, only"),
        (fs.LabelNoise([0.2]), {}, "(rate: 0.2)."),
        (fs.LabelNoise([0.2]), {"test": 0.2}, "(rate: 0.2), in the test rows too."),
        (fs.LabelNoise([0.2], on="train"), {"test": 0.2}, "(rate: 0.2), only for the train rows."),
        (fs.SwapLabels([(0, 1)], 1), {"test": 0.2, "val": 0.1}, "in the validation and test rows too."),
        (fs.Drift(fs.LabelNoise([0.2]), 3), {"test": 0.2}, "in the test rows too."),
    ],
    ids=repr,
)
def test_the_sentence_says_what_happened(shift, options, sentence):
    assert sentence in split(shift, **options).describe()
