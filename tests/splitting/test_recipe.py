"""A recipe: its arguments, their limits, and the classes that it names."""

import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest

import fedskew as fs

Y = np.arange(600) % 3


@dataclass(frozen=True)
class Noise(fs.Shift):
    sigma: float

    def change_x(self, x, batch):
        return x + self.sigma


@pytest.mark.parametrize(
    "given",
    [
        {"seed": 0},
        {"test": 0.0},
        {"shifts": ()},
        {"sizes": None},
        {"min_size": 1},
        {"iid_share": 0},
        {"over": None},
    ],
)
def test_any_argument_that_is_given_overrides_a_recipe(given):
    slots = {"clients": 3, "seed": 1, "test": 0.2, "shifts": [fs.Noise(1)], "sizes": fs.LogNormal()}
    slots |= {"min_size": 9, "iid_share": 0.3, "over": np.arange(600) % 5}
    part, wanted = (
        fs.partition(Y, fs.Recipe(fs.Shards(), **slots), **given),
        fs.Recipe(fs.Shards(), **slots | given),
    )
    assert (part.recipe, part) == (wanted, fs.partition(Y, wanted))


def test_a_users_class_is_not_mistaken_for_ours_of_the_same_name(tmp_path):
    for shift in (Noise(7), fs.Noise(7)):
        part = fs.partition(Y, clients=2, shifts=[shift])
        part.save(tmp_path / "s.npz", overwrite=True)
        assert fs.load(tmp_path / "s.npz").recipe.shifts == (shift,)
        assert fs.Recipe.from_json(part.recipe.to_json()).shifts == (shift,)
    fs.partition(Y, clients=2, shifts=[Noise(7)]).save(tmp_path / "own.npz")
    code = "import sys, fedskew as fs; fs.load(sys.argv[1]).bind([[0]] * 600, [0, 1, 2] * 200)"
    run = subprocess.run([sys.executable, "-c", code, tmp_path / "own.npz"], capture_output=True, text=True)
    assert "import the module that defines it" in run.stderr


@pytest.mark.parametrize("methods", [["change_X"], ["changeY", "change_x"], ["transform"]])
def test_a_shift_with_a_misspelt_method_is_an_error(methods):
    shift = type("Mine", (fs.Shift,), dict.fromkeys(methods, lambda self, x, batch: x))()
    with pytest.raises(fs.FedSkewError, match=r"Mine.*change_[xy]"):
        fs.partition(Y, clients=2, shifts=[shift])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: fs.Partition.from_indices({0: [0], 1: [2_000_000_000]}, None), "ids, not row numbers"),
        (lambda: fs.partition(np.broadcast_to(np.int8(0), 2**31), clients=2), "past the limit"),
        (lambda: fs.partition(range(2**31), clients=2), "past the limit"),
        (lambda: fs.partition(None, x=np.broadcast_to(0.0, (2**31, 2)), clients=2), "past the limit"),
    ],
)
def test_what_is_too_large_is_refused(call, words):
    with pytest.raises(fs.FedSkewError, match=words):
        call()
