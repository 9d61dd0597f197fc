"""A split in words."""

import numpy as np
import pytest

import fedskew as fs

from support.battery import LAWS, SCHEMES, SHIFTS


@pytest.mark.filterwarnings("ignore:The sizes could not be met")
@pytest.mark.parametrize("name", SCHEMES)
def test_every_scheme_law_and_shift_has_words(name):
    y, sizes = np.arange(1200) % 10, LAWS[len(name) % 5]
    shifts = [*SHIFTS, fs.Drift(fs.Noise(1, clients=[3], on="train"), 3, 9, stagger=2)]
    text = fs.partition(y, SCHEMES[name](1200, 10, 6), clients=6, sizes=sizes, shifts=shifts).describe()
    assert not any(f"{type(each).__name__}(" in text for each in (*shifts, SCHEMES[name](1200, 10, 6), sizes))


def test_the_description_spells_out_defaults_and_cites(shell):
    part = fs.partition(
        np.arange(5000) % 10, fs.Dirichlet(0.3, "capped"), clients=10, test=0.2, keep=fs.LongTail(10)
    )
    part.save("split.npz")
    paragraph, references = shell("show", "split.npz", "--describe").stdout.split("\n\n")
    wanted = (
        "seed 0",
        "Dir(0.3)",
        "rounded",
        "at least 1 row",
        "20% for testing",
        f"{fs.measure(part).hellinger:.2f}",
    )
    assert all(words in paragraph for words in wanted)
    assert [line.split()[0] for line in references.splitlines()] == ["Cui", "Li", "Yurochkin"]


@pytest.mark.filterwarnings("ignore::fedskew.FedSkewWarning")
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"clients": 200, "test": 0.1}, "came to 33.3%"),
        ({"sizes": [1, 599], "test": 0.2}, "no row was left for testing at 1 client"),
        ({"clients": 3, "shifts": [fs.SwapLabels([(0, 1)])]}, "at 2 clients, labels were swapped"),
        ({"clients": 2, "shifts": [fs.Rotate([0, 90, 180])]}, "0 and 90 for"),
        ({"clients": 5, "scheme": fs.ClassesPerClient(1), "subject": np.arange(600) // 3}, "more classes"),
        (
            {"clients": 2, "scheme": fs.Sorted(range(600)), "within": fs.Subclasses(np.arange(600) % 7)},
            "moved no",
        ),
    ],
)
def test_the_description_says_what_came_out(options, words):
    assert words in fs.partition(np.arange(600) % 5, **options).describe().lower()


def test_a_users_shift_that_draws_nothing_is_described():
    class Halve(fs.Shift):
        def change_x(self, x, batch):
            return x / 2

    assert "changed by Halve()" in fs.partition(np.arange(60) % 5, clients=3, shifts=[Halve()]).describe()


def test_only_a_whole_split_is_described(tmp_path):
    y = np.arange(500) % 5
    part = fs.partition(y, clients=4, test=0.2, keep=y < 2)
    assert "200 rows of 2 classes" in part.at(3).describe()
    part.stages(2)[0].save(tmp_path / "stage.npz")
    for view in (part.train, part.select([1]), part.like(y[y < 2]), fs.load(tmp_path / "stage.npz")):
        with pytest.raises(fs.FedSkewError, match="whole split"):
            view.describe()
