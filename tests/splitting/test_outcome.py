"""A request is met, or its miss is said: in a warning, in the notes that `show` prints, and in `describe`."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import fedskew as fs

from support.battery import Staircase
from support.paths import SAMPLES

Y = np.arange(1200) % 6
RNG = np.random.default_rng(0)
DOMAIN = np.repeat(["a", "b", "c"], [720, 300, 180])
PERSON = RNG.integers(300, size=1200)
quiet = pytest.mark.filterwarnings("ignore::fedskew.FedSkewWarning")


@pytest.mark.parametrize(
    ("options", "warned", "described"),
    [
        (
            {"scheme": fs.Nested(DOMAIN, fs.IID(), 2), "sizes": fs.Equal()},
            "sizes could not",
            "up to 160 rows",
        ),
        ({"scheme": fs.Shards(2), "clients": 6, "subject": PERSON}, "would have to move", "rows departed"),
        ({"scheme": fs.Sorted(Y), "clients": 6, "subject": PERSON}, "would have to move", "rows departed"),
        (
            {"scheme": fs.ClassesPerClient(3), "clients": 30, "subject": Y + 6 * (np.arange(1200) // 120)},
            "do not have exactly 3 labels",
            "do not have exactly 3 labels",
        ),
        ({"clients": 2, "keep": fs.LongTail(1000)}, "ratio of 200", "the ratio came to 200"),
        ({"clients": 2, "keep": fs.LongTail(50), "sizes": [4, 4]}, "ratio of inf", "ratio came to inf"),
        ({"clients": 400, "test": 0.1}, "has 33.3% of the rows", "came to 33.3%"),
        ({"clients": 600, "iid_share": 0.1}, "comes to a share of 0", "pooled share came to 0.0%"),
        (
            {"scheme": fs.Dirichlet(hellinger=0.6), "clients": 6, "subject": PERSON},
            "hellinger=0.6 comes to",
            "rows departed",
        ),
    ],
)
def test_a_large_miss_is_warned_of_shown_and_described(options, warned, described, shell):
    with pytest.warns(fs.FedSkewWarning) as caught:
        fs.partition(Y, **options).save("split.npz")
    assert any(warned in str(each.message) for each in caught)
    assert warned in shell("show", "split.npz").stdout
    assert described in shell("show", "split.npz", "--describe").stdout


def test_a_small_miss_is_a_note():
    part = fs.partition(Y, clients=3, over=fs.Bins(Y // 2, 10), unseen=0.2, keep=fs.LongTail(30))
    assert [note.split(",")[0] for note in part.notes] == [
        "LongTail(ratio=30) comes to a ratio of 33.33",
        "Bins(by=<1200 values>) gives only 3",
        "unseen=0.2 comes to 1 of 3 clients.",
    ]


def test_a_request_that_is_met_has_no_note():
    assert fs.partition(Y, fs.Shards(2), clients=6, sizes=fs.Equal(), test=0.2, val=0.1).notes == ()


@pytest.mark.parametrize(
    "scheme",
    [
        fs.Natural(DOMAIN),
        fs.Natural(np.arange(1200) ** 2 // 130_000),
        fs.LabelGroups([[0], [1], [2, 3, 4, 5]]),
    ],
)
def test_counts_are_met_where_the_scheme_ties_rows_to_clients(scheme):
    part, whole = fs.partition(Y, scheme, sizes=[150] * 3), fs.partition(Y, scheme, clients=3)
    assert part.sizes.tolist() == [150] * 3
    assert all(len(set(whole.owner[rows])) == 1 for rows in part.values())


def test_a_validation_part_moves_no_row_beside_public_rows_and_an_order():
    options = {"clients": 4, "order": RNG.permutation(1200), "public": 100, "test": 0.2}
    plain, full = fs.partition(Y, **options), fs.partition(Y, **options, val=0.1)
    assert (full, full.test, full.public.tolist()) == (plain, plain.test, plain.public.tolist())
    late = np.sum(options["order"][full.public] > 840)
    assert f"{late} of the server's rows are from the period of the validation rows" in full.describe()


@pytest.mark.parametrize("ill_visits", ["all", "the first"])
def test_a_part_has_a_label_of_which_it_is_due_a_whole_subject(ill_visits):
    for seed in range(40):
        patient = np.repeat(np.arange(30), np.random.default_rng(seed).integers(1, 12, 30))
        ill = (patient < 5) & ((np.diff(patient, prepend=-1) > 0) | (ill_visits == "all"))
        part = fs.partition(ill, clients=1, subject=patient, test=0.2, seed=seed)
        assert ill[part.test[0]].any()
        assert ill[part.train[0]].any()
        assert not set(patient[part.test[0]]) & set(patient[part.train[0]])


def test_windows_of_time_divide_subjects_and_say_so():
    stages = fs.partition(Y, clients=2, subject=PERSON).stages(3, fs.Sorted(np.arange(1200)))
    assert all(stages[0][k].max() < stages[1][k].min() for k in range(2))
    assert any("subjects are in more than one" in note for note in stages[0].notes)


def test_too_many_stages_are_refused_at_once(shell):
    with pytest.raises(fs.FedSkewError, match="limit of 10,000"):
        fs.partition(Y, clients=2).stages(10**9)
    assert "limit" in shell.error("split", "digits", "--clients", 2, "--stages", 10**9, "-o", "s.npz")


@pytest.mark.parametrize("labels", [RNG.normal(size=100), RNG.random((100, 4)) < 0.4])
def test_a_scheme_that_needs_no_classes_splits_any_target(labels):
    assert fs.partition(labels, clients=4, test=0.2).test.sizes.tolist() == [5] * 4
    with pytest.raises(fs.FedSkewError, match="over="):
        fs.partition(labels, fs.Dirichlet(1), clients=4)


def sites(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"y": rng.integers(4, size=6000), "site": rng.integers(3, size=6000)})
    return table.assign(device=rng.integers(5, size=6000))


def test_like_follows_the_groups_and_the_strata_together():
    part = fs.partition(sites(0), fs.Nested("site", fs.ClassesPerClient(1), 5), label="y", over="device")
    like = part.like(sites(1))
    for column in ("site", "device"):
        assert all(set(sites(1)[column][like[k]]) == set(sites(0)[column][part[k]]) for k in part)


def test_an_exact_like_after_ids_thins_the_rows_and_warns_if_the_mixes_differ():
    part = fs.partition(sites(0), fs.Natural("site"), label="y", keep=fs.LongTail(10))
    with pytest.warns(fs.FedSkewWarning, match="exact=True does not hold"):
        like = part.like(sites(1).assign(site=lambda table: table.y % 3), exact=True)
    totals = like.counts.sum(axis=0)
    assert totals[0] / totals[-1] == pytest.approx(10, rel=0.02)


def test_a_subclass_of_a_built_in_scheme_is_planned_by_its_own_weights():
    class Diagonal(fs.Dirichlet):
        def weights(self, totals, clients, rng):
            return np.eye(clients)

    part = fs.partition(Y, Diagonal(0.5), clients=6)
    assert np.array_equal(part.counts, 200 * np.eye(6))
    assert "spread by Diagonal(alpha=0.5)" in part.describe()


def test_an_outside_scheme_has_its_truth_and_its_sentence_inside_nested_too():
    part = fs.partition(Y, fs.Nested(DOMAIN, Staircase(9), each=2))
    assert len(part.truth["staircase"]["favourite"]) == 6
    assert "Inside a group, each client favoured one class by a log odds of 9." in part.describe()


@pytest.mark.parametrize(
    ("plan", "words"),
    [
        (None, "must give a Plan"),
        (fs.Plan(owner=np.zeros(1200, int), listed=np.zeros(1200, int)), "exactly one"),
        (fs.Plan(owner=np.arange(1200)), "a client below 2"),
        (fs.Plan(owner=np.full(1200, -1)), "not negative"),
        (fs.Plan(owner=np.zeros(1200, int)), "min_size=1 was not reached by the plan of Fixed"),
        (fs.Plan(counts=np.full((2, 6), 99)), "add up"),
        (fs.Plan(counts=np.full((6, 2), 100)), "a row for each client"),
        (fs.Plan(log_weights=np.full((2, 6), np.nan)), "numbers or minus infinity"),
        (fs.Plan(log_weights=np.full((2, 6), -np.inf)), "would be lost"),
        (fs.Plan(log_weights=np.zeros((2, 6)), sizes=[10, 20]), "a count for each client"),
        (fs.Plan(owner=Y % 2, truth={"a": [1, 2, 3]}), "one entry for each client"),
    ],
)
def test_a_plan_that_breaks_a_promise_is_refused(plan, words):
    class Fixed(fs.Scheme):
        def plan(self, request, rng):
            return plan

    with pytest.raises(fs.FedSkewError, match=words):
        fs.partition(Y, Fixed(), clients=2)


def test_a_released_scheme_may_use_the_names_of_the_interface_for_itself():
    @dataclass(frozen=True)
    class Own(fs.Scheme):
        traits: int = 2

        def plan(self):
            return np.eye(self.traits, 6) + 1

        def describe(self, verbose):
            raise AssertionError

        def prepare(self, totals, clients, rng):
            raise AssertionError

        def quota(self, clients):
            raise AssertionError

        def weights(self, totals, clients, rng):
            return self.plan()

    part = fs.partition(Y, Own(), clients=2)
    assert np.abs(part.counts[0, :2] - [400 / 3, 200 / 3]).max() < 1
    assert "spread by " in part.describe()


@quiet
@pytest.mark.parametrize(
    ("file", "version"), [("split-v1.npz", "0.1.0"), ("release-0.2.0/lifted.npz", "0.2.0")]
)
def test_a_description_names_the_release_that_made_the_split(file, version, tmp_path):
    fs.load(SAMPLES / file).save(tmp_path / "again.npz")
    assert f"with fedskew {version} " in fs.load(tmp_path / "again.npz").describe()


def test_the_notes_of_an_older_file_are_described():
    text = fs.load(SAMPLES / "release-0.2.0/protocol.npz").describe()
    assert "would have to move for the planned mixes" in text
    assert "not all equally likely" in text


def test_only_a_generated_federation_is_described_as_one():
    class Synthetic(fs.Shift):
        def draw(self, setting):
            return {"level": np.ones(setting.clients)}

        def change_x(self, x, batch):
            return x + 1

    assert "2020" not in fs.partition(Y, clients=2, shifts=[Synthetic()]).describe()
    assert "The data is Synthetic(alpha=1, beta=1)" in fs.synthetic(1, 1, clients=3).partition.describe()


def test_a_recipe_keeps_its_rows_in_either_version():
    recipe = fs.Recipe(fs.ClassesPerClient(3), clients=4, subject=Y, test=0.2)
    assert fs.Recipe.from_json(recipe.to_json()) == recipe
    old = json.loads(recipe.to_json()) | {"fedskew_recipe": 1}
    del old["scheme"]["with"]["mixed"]
    found = fs.Recipe.from_json(json.dumps(old))
    assert (found.scheme.mixed, found.legacy) == (False, True)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (
            lambda: fs.partition(Y[:600] % 3, fs.Shards(), clients=60, iid_share=0.05),
            "iid_share=0.05 comes to a share of 0,",
        ),
        (
            lambda: fs.partition(Y[:600] % 3, fs.Dirichlet(0.05), clients=100, test=0.2),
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


def test_counts_are_met_for_an_id_that_a_random_sample_would_lose():
    ids = np.repeat(np.arange(4), [1000, 950, 40, 10])
    assert fs.partition(ids % 2, fs.Natural(ids), sizes=[10] * 4).sizes.tolist() == [10] * 4


def test_like_says_when_ids_divide_a_subject():
    table = sites(0).assign(patient=np.arange(6000))
    part = fs.partition(table, fs.Natural("site"), label="y", subject="patient")
    with pytest.warns(fs.FedSkewWarning, match="2 subjects have several ids"):
        part.like(table.assign(patient=np.arange(6000) % 2))


def test_a_schemes_own_promise_is_checked_and_an_inherited_one_is_dropped():
    class Boastful(Staircase):
        def traits(self):
            return fs.SchemeTraits(labels_per_client=2)

    @dataclass(frozen=True)
    class Even(fs.ClassesPerClient):
        tag: str = ""

        def weights(self, totals, clients, rng):
            return np.ones((clients, len(totals)))

    class Listed(Boastful):
        traits = Boastful.traits

        def plan(self, request, rng):
            return fs.Plan(listed=np.repeat([0, 1, 0, 2], [400, 100, 300, 400]))

    with pytest.warns(fs.FedSkewWarning, match="3 of 3 clients do not have exactly 2 labels"):
        fs.partition(Y, Boastful(1), clients=3)
    with pytest.warns(fs.FedSkewWarning, match="2 of 3 clients do not have exactly 2 labels, but 1 to 4"):
        fs.partition(Y, Listed(1), clients=3)
    assert fs.partition(Y, Even(2, None, "b"), clients=3, public=60).notes == ()


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"traits": fs.SchemeTraits()}, "must be a method"),
        ({"plan": lambda self, request: None}, "these names"),
    ],
)
def test_a_hook_that_would_not_be_called_is_refused(members, words):
    with pytest.raises(fs.FedSkewError, match=words):
        fs.partition(Y, type("Own", (fs.Dirichlet,), members)(0.5), clients=2)


def test_ids_that_counts_leave_out_are_counted():
    part = fs.partition(Y, fs.Natural(PERSON), sizes=[50, 50])
    ids, used = len(set(PERSON)), len(set(PERSON[part.owner >= 0]))
    assert f"{ids - used} of the {ids} ids have no row" in part.describe()


def test_like_says_that_an_iid_share_does_not_follow_ids():
    part = fs.partition(sites(0), fs.Natural("site"), label="y", iid_share=0.5)
    with pytest.warns(fs.FedSkewWarning, match="dealt IID is not kept"):
        part.like(sites(1))


def test_whole_subjects_blur_a_cut_in_time_and_the_description_says_how_far():
    part = fs.partition(Y, clients=1, subject=PERSON, order=np.arange(1200), test=0.2)
    early = (part.test[0] < part.train[0].max()).mean()
    assert f"{early:.1%} of the held-out rows are earlier" in part.describe()
