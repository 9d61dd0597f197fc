"""A split is what was asked for, or a warning says how it is not."""

import pickle
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fedskew as fs

from support.paths import SAMPLES

Y = np.arange(600) % 3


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


@pytest.mark.parametrize("share", [0.1, 0.2, 0.5, 0.9])
def test_every_client_gets_its_test_share_though_most_labels_are_single(share):
    part = fs.partition(np.arange(128_117) % 1000, clients=1000, test=share)
    assert np.abs(part.test.sizes - share * part.sizes).max() <= 1
    spare = np.maximum(part.counts - 1, 0).sum(axis=1)
    singles_tested = (part.test.counts * (part.counts == 1)).sum(axis=1)
    assert not singles_tested[spare >= part.test.sizes].any()


def test_a_rare_classs_rows_go_to_unrelated_clients():
    owner = fs.partition(np.arange(4000) // 2, fs.Dirichlet(100), clients=10).owner.reshape(-1, 2)
    pairs = np.bincount(10 * owner.min(axis=1) + owner.max(axis=1), minlength=100).reshape(10, 10)
    assert stats.chisquare(pairs[np.triu_indices(10, 1)]).pvalue > 0.001


def test_tiny_stratified_clients_get_all_sorts_of_label_sets():
    part = fs.partition(np.arange(5000) % 10, fs.IID(stratified=True), clients=1000)
    assert (set(part.sizes), part.counts.max()) == ({5}, 1)
    # 1,000 random sets of 5 in 10 show 247 of the 252.
    assert len(np.unique(part.counts, axis=0)) > 230
    assert np.abs(np.corrcoef(part.counts.T)[np.triu_indices(10, 1)] + 1 / 9).max() < 0.15


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (
            lambda: fs.partition(Y, fs.Shards(), clients=60, iid_share=0.05),
            "iid_share=0.05 comes to a share of 0,",
        ),
        (
            lambda: fs.partition(Y, fs.Dirichlet(0.05), clients=100, test=0.2),
            r"test part is empty at \d+ of 100",
        ),
        (lambda: fs.partition([0] * 4 + [1] * 6, fs.ClassesPerClient(1), sizes=[5, 5]), "[46] rows, not 5"),
        (
            lambda: fs.partition(np.arange(10_000) % 100, fs.Dirichlet(1, "per-client"), clients=100),
            "sampled=True",
        ),
    ],
)
def test_a_miss_is_warned_of_and_noted(call, words):
    with pytest.warns(fs.FedSkewWarning, match=words) as caught:
        part = call()
    assert str(caught[0].message) in part.notes


@pytest.mark.parametrize(("rows", "classes"), [(10, 10), (100, 100)])
@pytest.mark.parametrize("variant", ["per-client", "per-class"])
def test_sampled_dirichlet_is_a_dirichlet_multinomial(rows, classes, variant):
    rng, y = np.random.default_rng(0), np.arange(1000 * rows) % classes
    if variant == "per-client":
        counts = np.array([rng.multinomial(rows, rng.dirichlet(np.ones(classes))) for _ in range(1000)])
    else:
        counts = np.array(
            [rng.multinomial(len(y) // classes, rng.dirichlet(np.ones(1000))) for _ in range(classes)]
        ).T
    counts = counts[counts.any(axis=1)]
    distance = np.sqrt(1 - np.sqrt(counts / counts.sum(axis=1, keepdims=True) / classes).sum(axis=1))
    part = fs.partition(y, fs.Dirichlet(1, variant, sampled=True), clients=1000)
    assert fs.measure(part).hellinger == pytest.approx(
        np.average(distance, weights=counts.sum(axis=1)), abs=0.02
    )


def centres(rows, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"centre": rng.choice(list("abcd"), rows), "y": rng.integers(3, size=rows)})


def test_like_carries_the_mix_of_a_column_over(tmp_path):
    train, test = centres(4000, 0), centres(2000, 1)
    fs.partition(train, fs.Dirichlet(0.1, "per-client"), label="y", clients=5, over="centre").save(
        tmp_path / "s.npz"
    )
    part = fs.load(tmp_path / "s.npz")
    for name in ("centre", "y"):
        a, b = (
            pd.crosstab(p.owner, t[name], normalize="index")
            for p, t in [(part, train), (part.like(test), test)]
        )
        assert (a - b).abs().max().max() < 0.06
    test.loc[:99, "centre"] = "new"
    with pytest.warns(fs.FedSkewWarning, match="No client has 'new' in 'centre', so those 100 rows"):
        assert part.like(test).left_out == 0


def test_like_says_when_mixes_cannot_match_and_can_leave_rows_out():
    tail, even = np.repeat(np.arange(10), (3000 * 0.6 ** np.arange(10)).astype(int)), np.arange(20_000) % 10
    part = fs.partition(tail, fs.Dirichlet(1, "per-client"), clients=5)
    with pytest.warns(fs.FedSkewWarning, match=r"total variation 0\.4\d.*exact=True"):
        assert part.like(even).left_out == 0
    exact = part.like(even, exact=True)
    assert exact.counts[:, 0].sum() == 2000
    assert np.abs(exact.counts / exact.sizes[:, None] - part.counts / part.sizes[:, None]).max() < 0.005


@dataclass(frozen=True)
class Noise(fs.Shift):
    sigma: float

    def change_x(self, x, batch):
        return x + self.sigma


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


def test_one_part_saves_as_json_and_the_truth_pickles(tmp_path):
    part = fs.partition(Y, fs.LabelGroups(2), clients=2, test=0.2)
    part.train.save(tmp_path / "t.json")
    assert fs.load(tmp_path / "t.json", Y) == part.train
    assert pickle.loads(pickle.dumps(part.truth))["label-groups"]["group"].tolist() == [0, 1]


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


def test_format_version_2_opens_whole():
    """The sample was written by fedskew 0.2.0, and must never be written again."""
    samples = SAMPLES
    part, table = fs.load(samples / "split-v2.npz"), pd.read_csv(samples / "split-v2-table.csv")
    x, y, client = part.bind(table[["y", "centre", "dose", "age"]]).arrays()
    np.testing.assert_allclose(x[["age", "dose"]], table[["shifted_age", "shifted_dose"]])
    assert (y.tolist(), client.tolist()) == (table.shifted_y.tolist(), table.client.tolist())
    assert (part.test.owner >= 0).tolist() == table.is_test.tolist()
    assert part.classes.tolist() == [0, 1, 2]
    assert "'centre'" in part.like(table[["y", "centre"]]).notes[0]
    with pytest.raises(fs.FedSkewError, match="'centre' decided the split"):
        part.bind(table.assign(centre=table.centre.to_numpy()[::-1]))


PROGRAM = """
from collections.abc import Mapping
from dataclasses import dataclass
import numpy as np
from numpy.typing import ArrayLike, NDArray
import fedskew as fs

@dataclass(frozen=True)
class Dim(fs.Shift):
    def draw(self, setting: fs.Setting) -> Mapping[str, ArrayLike]:
        return {"by": setting.rng.random(setting.clients)}
    def change_x(self, x: NDArray[np.float64], batch: fs.Batch) -> NDArray[np.float64]:
        return x * float(batch.params["by"])

@dataclass(frozen=True)
class Flat(fs.Scheme):
    def weights(self, totals: NDArray[np.int64], clients: int, rng: np.random.Generator) -> ArrayLike:
        return np.ones((clients, len(totals)))

law: fs.SizeLaw = fs.LogNormal(1)
data: fs.Source = fs.read("digits")
fs.partition(data, Flat(), sizes=law, shifts=[Dim()], over=fs.Clusters(2)).bind(data).partition.sizes
fs.partition(data, sizes=[1, 2], over="site")
fs.partition(data, sizes=np.ones(2), over=np.ones(2))
fs.partition(data, sizes="equal")  # wrong
fs.Recipe(sizes="equal")  # wrong
fs.partition(data, "dirichlet")  # wrong
fs.partition(data, over=fs.IID())  # wrong
"""


def test_mypy_takes_a_users_program_and_finds_its_mistakes(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "program.py"]
    lines = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout.splitlines()
    wrong = [number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")]
    assert [int(line.split(":")[1]) for line in lines if ": error:" in line] == wrong, lines
