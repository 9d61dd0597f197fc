"""What release 0.2.0 gave: its rows for every scheme, shift and part, its files, and its public surface.

samples/release-0.2.0 was recorded with that release, and is never written again.
"""

import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import fedskew as fs
from fedskew.integrations import flower, flower_survey, huggingface
from fedskew.integrations import torch as pytorch

from releases import pins
from releases.pins import IMAGES, Y, digest, keys, names_and_flags, shell
from support.paths import SAMPLES

RECORDED = SAMPLES / "release-0.2.0"
pytestmark = pytest.mark.filterwarnings("ignore::fedskew.FedSkewWarning")

RNG = np.random.default_rng(2)
PATIENT = pins.TABLE.groupby(["zip", "site"]).ngroup() * 100 + RNG.integers(7, size=360)
TABLE = pins.TABLE.assign(
    patient=PATIENT,
    day=RNG.integers(200, size=360),
    fold=np.where(PATIENT % 100 == 0, "test", "train"),
    usable=RNG.random(360) < 0.8,
)
FEATURES = ["age", "dose", "weight"]

SCHEMES = {
    "iid": fs.IID(),
    "stratified": fs.IID(stratified=True),
    "groups": fs.LabelGroups(2),
    "even groups": fs.LabelGroups("odd-even", drop_remainder=True),
    "shards": fs.Shards(2),
    "even shards": fs.Shards(3, drop_remainder=True),
    **{variant: fs.Dirichlet(0.5, variant) for variant in ("per-class", "capped", "per-client", "prior")},
    "sampled per-class": fs.Dirichlet(0.5, sampled=True),
    "sampled prior": fs.Dirichlet(2, "prior", sampled=True),
    "aimed": fs.Dirichlet(hellinger=0.3),
    "two classes": fs.ClassesPerClient(2, mixed=False),
    "three classes": fs.ClassesPerClient(3, alpha=0.5, mixed=False),
    "weights": fs.Weights(1 + 5 * np.eye(6, 4)),
    "natural": fs.Natural("zip"),
    "packed": fs.Natural("patient"),
    "sorted": fs.Sorted("age", 0.7),
    "nested": fs.Nested("site", fs.Dirichlet(1), each=2),
    "nested classes": fs.Nested("site", fs.ClassesPerClient(2, mixed=False), each=2),
}
ARGUMENTS = {
    "plain": {},
    "val": {"val": 0.1, "test": 0.2, "seed": 3},
    "min_train": {"test": 0.2, "min_train": 30, "sizes": fs.LogNormal(1)},
    "counts": {"sizes": [30, 40, 30, 20, 30, 25]},
    "equal": {"sizes": fs.Equal(), "iid_share": 0.2},
    "order": {"order": "day", "test": 0.2, "val": 0.1},
    "order, public": {"order": "day", "test": 0.2, "public": 20},
    "order, public, val": {"order": "day", "test": 0.2, "val": 0.1, "public": 20},
    "parts": {"parts": "fold", "val": 0.1, "public": 0.05},
    "subject": {"subject": "patient", "min_size": 10},
    "subject, public": {"subject": "patient", "public": 30, "sizes": fs.PowerLaw(0.3)},
    "subject, test": {"subject": "patient", "test": 0.2, "val": 0.1},
    "subject, order": {"subject": "patient", "test": 0.2, "order": "day"},
    "long tail": {"keep": fs.LongTail(8), "test": 0.2},
    "keep": {"keep": "usable", "public": 0.1, "unseen": 0.3},
    "over": {"over": "site", "unseen": [1], "test": 0.2},
    "within": {"within": fs.Subclasses("site", 0.3), "sizes": fs.DirichletSizes(3)},
}
TABLE_SHIFTS = {
    "noise": [fs.Noise(2, clients=[1, 3]), fs.Rescale(on="train", labels=["cat"])],
    "labels": [fs.SwapLabels([("cat", "dog")], clients=[0]), fs.PermuteLabels(3, clients=[1, 2, 3])],
    "label noise": [fs.LabelNoise(0.5, on=["train", "val"]), fs.LabelNoise([0.3], "next", clients=[2])],
    "sudden": [fs.Drift(fs.Noise([3]), 2), fs.Drift(fs.PermuteLabels(), 4, clients=[1, 2])],
    "gradual": [fs.Drift(fs.LabelNoise(0.8, on="test"), 1, 6, stagger=1), fs.Drift(fs.Rescale(), 0, 5)],
}
IMAGE_SHIFTS = {
    "scoped": [fs.Rotate(90, clients=[1, 2]), fs.Blur(1, on="test"), fs.Color(clients=[0], labels=[1])],
    "drifting": [fs.Drift(fs.Rotate([0, 180]), 2, 5), fs.Drift(fs.Blur(2, clients=[3]), 3)],
}
MANY = np.random.default_rng(0).permutation(220_000) % 11_000
PAST_THE_TABLE = {
    "iid": fs.IID(),
    "stratified": fs.IID(stratified=True),
    "shards": fs.Shards(2),
    "three classes": fs.ClassesPerClient(3, mixed=False),
    **{name: fs.Dirichlet(1e-3, name, sampled=True) for name in ("per-class", "capped", "prior")},
}


def rows_of(part):
    truth = dict(part.truth)
    return digest(part.owner, part.val.owner, part.test.owner, part.public, part.unseen, part.names, truth)


def split(scheme, arguments="plain", **more):
    clients = None if scheme == "natural" else 6
    options = ARGUMENTS[arguments]
    if arguments == "counts":
        options = {"sizes": options["sizes"][: clients or 5]}
    return fs.partition(TABLE, SCHEMES[scheme], label="y", x=FEATURES, clients=clients, **options, **more)


def shifted(shifts, data=TABLE):
    label = {"label": "y", "x": FEATURES} if data is TABLE else {}
    return fs.partition(data, fs.Dirichlet(2), clients=4, shifts=shifts, test=0.2, val=0.1, **label)


def values_of(part, *data):
    fed = part.bind(*data)
    rounds = [fed.at(number) for number in (0, 3, 9)]
    chosen = fed.select([3, 1]).at(4)
    return digest([(one.arrays(), rows_of(one.partition)) for one in rounds], chosen.test[0], chosen[1])


def spread(scheme, arguments, **how):
    return rows_of(split(scheme, arguments).like(TABLE[::2], **how))


def staged(scheme, inner):
    return digest(list(map(rows_of, split(scheme, "val").stages(2, inner, data=TABLE))))


def past_the_table(scheme):
    part = fs.partition(MANY, scheme, clients=10_000, test=0.2, legacy=isinstance(scheme, fs.Dirichlet))
    return digest(part.owner, part.test.owner, part.like(MANY[:50_000]).owner)


def synthetic():
    fed = fs.synthetic(1, 1, clients=4, test=0.2)
    return digest(fed.arrays(), fed.partition.test.owner)


SPLITS = {f"{scheme}; {name}": partial(split, scheme, name) for scheme in SCHEMES for name in ARGUMENTS}
OTHERS = {
    **{f"like {scheme}": partial(spread, scheme, "plain") for scheme in SCHEMES},
    **{f"like {scheme}, over": partial(spread, scheme, "over") for scheme in SCHEMES},
    **{f"like {scheme}, subject": partial(spread, scheme, "subject") for scheme in SCHEMES},
    **{f"like {scheme}, exact": partial(spread, scheme, "long tail", exact=True) for scheme in SCHEMES},
    **{f"like {scheme}, sparse": partial(spread, scheme, "plain", sparse=True) for scheme in SCHEMES},
    **{
        f"stages of {scheme} by {name}": partial(staged, scheme, inner)
        for scheme in ("iid", "per-client", "natural", "nested")
        for name, inner in {
            "iid": fs.IID(),
            "groups": fs.LabelGroups(2),
            "dirichlet": fs.Dirichlet(1),
            "time": fs.Sorted("day"),
            "a column": fs.Natural("ok"),
        }.items()
    },
    **{f"table {name}": lambda s=s: values_of(shifted(s), TABLE) for name, s in TABLE_SHIFTS.items()},
    **{f"images {name}": lambda s=s: values_of(shifted(s, Y), IMAGES, Y) for name, s in IMAGE_SHIFTS.items()},
    **{f"past the table, {name}": partial(past_the_table, one) for name, one in PAST_THE_TABLE.items()},
    "synthetic": synthetic,
}
SAVED = {
    "protocol": lambda: fs.partition(
        TABLE,
        fs.Nested("site", fs.ClassesPerClient(3, mixed=False), each=2),
        label="y",
        x=FEATURES,
        shifts=TABLE_SHIFTS["gradual"] + TABLE_SHIFTS["noise"],
        subject="patient",
        keep="usable",
        test=0.2,
        val=0.1,
        public=20,
        unseen=["east"],
    ),
    "lifted": lambda: split("per-class", "min_train"),
    "selected": lambda: shifted(TABLE_SHIFTS["sudden"]).select([2, 0]),
    "stage": lambda: shifted(TABLE_SHIFTS["labels"]).stages(2, fs.LabelGroups(2))[1],
    "like": lambda: shifted(TABLE_SHIFTS["label noise"]).like(TABLE),
    "indices": lambda: fs.Partition.from_indices({0: range(9), 1: range(20, 50)}, TABLE, label="y"),
}


def contents(part):
    """Everything that a user can read of a saved split."""
    return digest(rows_of(part), part.counts, part.classes, part.notes, part.bind(TABLE).at(4).arrays())


def run_survey():
    """Leaves a finished survey in `study`, and one that waits for its last round in `unfinished`."""
    sites = dict(list(pins.TABLE.groupby("site")))
    shell("survey", "study", "--label", "y")
    for number in (1, 2, 3):
        if number == 3:
            shutil.copytree("study", "unfinished")
        for name, rows in sites.items():
            rows.drop(columns="site").to_csv(f"{name}.csv", index=False)
            shell("summarize", f"study/request-{number}.npz", f"{name}.csv", "--name", name)
        result = shell("survey", "study", *(f"{name}-{number}.npz" for name in sites), "--json")
    return json.loads(result)


def surface():
    """A line for each public name, argument, flag and JSON key."""
    lines = names_and_flags(fs, pytorch, huggingface, flower, flower_survey)
    part = SAVED["protocol"]()
    part.save("split.npz")
    TABLE.to_csv("t.csv", index=False)
    shell("export", "split.npz", "t.csv", "--format", "csv", "-o", "out")
    with np.load("split.npz") as arrays:
        outputs = {"arrays": dict.fromkeys(arrays), "meta": json.loads(str(arrays["meta"]))}
    outputs |= {
        "show": json.loads(shell("show", "split.npz", "t.csv", "--json")),
        "show export": json.loads(shell("show", "out", "--json")),
        "diagnose": json.loads(shell("diagnose", "t.csv", "--label", "y", "--client", "site", "--json")),
        "manifest": json.loads(Path("out/manifest.json").read_text()),
        "recipe": json.loads(part.recipe.to_json()),
        "survey": run_survey(),
    }
    return sorted({*lines, *(key for key in keys(outputs) if "array_" not in key)})


# Without the requests that the release refused.
RESULTS = json.loads((RECORDED / "results.json").read_text())
# The upgrading page lists what was wrong in these. For a split, legacy=True gives the released rows.
CORRECTED = {
    *(f"{scheme}; order, public, val" for scheme in SCHEMES),
    *(f"{scheme}; counts" for scheme in ("groups", "natural", "nested classes")),
    *(f"{scheme}; subject, test" for scheme in ("iid", "stratified", "per-class", "per-client", "weights")),
    *(f"{scheme}; subject, test" for scheme in ("sampled prior", "two classes", "sorted", "nested")),
    *(f"like packed{how}" for how in ("", ", subject", ", exact", ", sparse")),
    "like natural, exact",
}


@pytest.mark.parametrize("name", RESULTS["splits"])
def test_a_call_gives_the_same_rows(name):
    assert rows_of(SPLITS[name](legacy=name in CORRECTED)) == RESULTS["splits"][name][0]


@pytest.mark.parametrize("name", RESULTS["splits"])
def test_a_saved_recipe_gives_the_same_rows(name):
    rows, text = RESULTS["splits"][name]
    recipe = fs.Recipe.from_json(text)
    assert rows_of(fs.partition(TABLE, recipe)) == rows
    assert fs.Recipe.from_json(recipe.to_json()) == recipe


@pytest.mark.parametrize("name", [name for name in RESULTS["others"] if name not in CORRECTED])
def test_shifted_values_stages_and_spread_rows_stay(name):
    assert OTHERS[name]() == RESULTS["others"][name]


@pytest.mark.parametrize("name", SAVED)
def test_a_saved_split_opens_whole_and_can_be_saved_again(name, tmp_path):
    part = fs.load(RECORDED / f"{name}.npz")
    part.save(tmp_path / "again.npz")
    assert contents(part) == contents(fs.load(tmp_path / "again.npz")) == RESULTS["saved"][name]


def test_an_unfinished_survey_says_to_start_again():
    survey = fs.Survey.load(RECORDED / "unfinished")
    with pytest.raises(fs.FedSkewError, match="Start it again"):
        survey.receive(map(fs.Summary.load, RECORDED.glob("*-3.npz")))


def test_a_saved_survey_gives_its_result():
    found, expected = fs.Survey.load(RECORDED / "study").result, RESULTS["survey"]
    assert (sorted(found.causes), found.advice) == (expected["causes"], expected["advice"])
    assert found.training["shared"].score == pytest.approx(expected["training"]["shared"]["score"], abs=1e-6)


def test_names_arguments_flags_and_keys_stay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert not set((RECORDED / "surface.txt").read_text().splitlines()) - set(surface())


def test_a_split_of_a_file_that_was_misread_names_the_cause_and_the_way_out(tmp_path):
    lines = [f"{site},{row % 2},{row}" for row, site in enumerate(['"a"', '"b"', "NA"] * 4)]
    (file := tmp_path / "r.csv").write_text("\n".join(['"site","y","v"', *lines]))
    part = fs.load(RECORDED / "bare-na.npz")
    with pytest.raises(fs.FedSkewError, match='write it as "NA"'):
        part.bind(fs.read(file))
    file.write_text(file.read_text().replace("NA", '"NA"'))
    assert len(part.bind(fs.read(file))[0][1]) == 4
