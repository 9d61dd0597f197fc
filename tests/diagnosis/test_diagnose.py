"""diagnose() and diagnose_shift(): what they take, and what they refuse."""

import json

import numpy as np
import pandas as pd
import pytest

import fedskew as fs

from support.diagnosing import FEATURES, drawn, federation, statuses, visits


def test_subjects_in_a_federation_in_a_shift_and_in_the_shell(shell):
    frame = visits(0)
    fed = fs.partition(frame, fs.Natural("site"), label="y", test=0.2).bind(frame).train
    assert not fs.diagnose(fed, subject="patient").kinds
    assert not fs.diagnose(fed, subject=frame.patient, ignore="patient").kinds
    train, test = (frame[side].drop(columns="site") for side in (frame.site > 0, frame.site == 0))
    assert not fs.diagnose_shift((train, "y"), (test, "y"), subject="patient").kinds
    frame.to_csv("t.csv", index=False)
    printed = shell("diagnose", "t.csv", "--label", "y", "--client", "site", "--subject", "patient", "--json")
    assert json.loads(printed.stdout)["kinds"] == []


def test_labels_alone_and_features_alone(shell):
    rng, x, client = federation(4)
    pd.DataFrame({"y": drawn(rng, client - 1.5), "site": client}).to_csv("t.csv", index=False)
    found = json.loads(shell("diagnose", "t.csv", "--label", "y", "--client", "site", "--json").stdout)
    assert [each["status"] for each in found["tests"].values()] == ["differs", *["undetermined"] * 3]
    assert (found["kinds"], found["advice"], found["training"]) == (["label-skew"], None, {})
    for name, moved in {"a.csv": 0, "b.csv": 1}.items():
        pd.DataFrame({"u": x[:, 0] + moved, "v": x[:, 1]}).to_csv(name, index=False)
    found = json.loads(shell("diagnose", "a.csv", "--against", "b.csv", "--json").stdout)
    assert (found["kinds"], found["columns"]) == (["covariate"], ["u"])
    assert "prior" in found["also_fits"]


def test_one_sites_decimal_commas_are_read_as_the_others_points(shell, tmp_path):
    rng, x, client = federation(3, 100)
    frame = pd.DataFrame({"u": x[:, 0].round(2), "y": (x[:, 0] + rng.normal(size=300)).round(2)})
    for folder, odd in {"clean": {}, "mixed": {"sep": ";", "decimal": ","}}.items():
        (tmp_path / folder).mkdir()
        for k in range(3):
            frame[client == k].to_csv(f"{folder}/{k}.csv", index=False, **(odd if k == 1 else {}))
    clean, mixed = (shell("diagnose", folder, "--label", "y", "--json") for folder in ("clean", "mixed"))
    assert json.loads(mixed.stdout)["training"] == json.loads(clean.stdout)["training"]
    assert "decimal points and commas" in mixed.stderr


def test_heart(heart):
    result = fs.diagnose(heart, "num", "hospital", ignore=["id"])
    assert result.tests["P(y)"].status == result.tests["P(x|y)"].status == "differs"
    assert result.columns[:2] == ("chol", "ca")
    assert "'chol' is constant, always 0, at Switzerland" in result.findings[0]
    assert "'ca' is missing" in result.findings[1]
    for seed in range(3):
        shuffled = heart.assign(hospital=np.random.default_rng(seed).permutation(heart.hospital))
        result = fs.diagnose(shuffled, "num", "hospital", ignore="id")
        assert statuses(result) == ["same"] * 4
        assert not result.columns


@pytest.mark.parametrize(
    ("spell", "words"),
    [
        (lambda v: v.astype(str).str.replace(".", ","), "decimal commas"),
        (lambda v: v.astype(object).fillna("?"), r"'\?' in 62"),
        (lambda v: v.astype(object).fillna("n/a"), "'n/a' in 62"),
    ],
)
def test_numbers_held_as_text_are_read_as_numbers_with_a_word(clinics, spell, words):
    clean = fs.diagnose(clinics, "grade", "site", ignore="id")
    with pytest.warns(fs.FedSkewWarning, match=words):
        result = fs.diagnose(clinics.assign(dose=spell(clinics.dose)), "grade", "site", ignore="id")
    assert result.tests == clean.tests


def test_other_stray_text_among_numbers_never_passes_silently(clinics):
    with pytest.warns(fs.FedSkewWarning, match="looks like numbers.*'pending'"):
        fs.diagnose(
            clinics.assign(chol=clinics.chol.astype(object).fillna("pending")), "grade", "site", ignore="id"
        )


def test_a_federation_of_a_table_names_the_shifted_column(table):
    big = pd.concat([table] * 4, ignore_index=True).assign(age=np.random.default_rng(0).normal(50, 9, 1200))
    fed = fs.partition(big, label="y", clients=3, shifts=[fs.Noise([0, 0, 90], columns="age")]).bind(big)
    result = fs.diagnose(fed, ignore=["zip"])
    assert FEATURES in result.kinds
    assert result.clients[0] == 2


def test_degenerate_features_and_labels():
    client = np.arange(200) % 2
    table = pd.DataFrame({"flat": 1.0, "empty": [None] * 200, "when": pd.Timestamp("2020"), "yes": True})
    for x in (table, np.zeros((200, 9, 9)), np.full((200, 70), 0.1)):
        assert not fs.diagnose(x, np.zeros(200), client).kinds
        assert not fs.diagnose(x, np.arange(200) // 2 % 3, client).kinds


@pytest.mark.parametrize("kind", ["covariate", "prior", "concept", "concept-features"])
def test_dataset_shift(some, kind):
    kinds = fs.diagnose_shift(*fs.shift_split(*some[:2], kind, strength=0.6)).kinds
    assert kind in kinds
    assert kinds <= {kind, "covariate" if kind == "concept-features" else kind}


def test_dataset_shift_without_test_labels(clinics):
    x = clinics.drop(columns=["id", "grade", "site"])
    result = fs.diagnose_shift((x[:300], clinics.grade[:300]), (x[300:][x.columns[::-1]], None))
    assert result.kinds == {"covariate"}
    assert statuses(result) == ["undetermined", "differs", "undetermined", "undetermined"]
    assert "scan" in result.columns


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x, y: fs.diagnose(x, y), "which client"),
        (lambda x, y: fs.diagnose(x, y, y * 0), "all rows belong to 0"),
        (lambda x, y: fs.diagnose(x, y, np.arange(len(y))), "row id"),
        (lambda x, y: fs.diagnose(x, y, y[:5]), "5 entries"),
        (lambda x, y: fs.diagnose(fs.partition(y, clients=2)), "bind"),
        (lambda x, y: fs.diagnose_shift((x, y), (x[:, :4], y)), "shape"),
        (lambda x, y: fs.diagnose_shift((x, y), (x, y.astype(str))), "write labels differently"),
    ],
)
def test_mistakes_name_their_cause(digits, call, words):
    with pytest.raises(fs.FedSkewError, match=words):
        call(*digits)


def test_the_order_of_the_columns_changes_nothing(clinics):
    a, b = (
        fs.diagnose(clinics[names], "grade", "site", ignore="id")
        for names in (clinics.columns, clinics.columns[::-1])
    )
    assert a.to_dict() == b.to_dict()


def test_a_dictionary_of_tables_is_diagnosed_as_the_pooled_table(clinics):
    sites = {name: rows.drop(columns="site") for name, rows in clinics.groupby("site")}
    sites["east"] = sites["east"].iloc[:, ::-1]
    pooled, apart = (fs.diagnose(x, "grade", c, ignore=["id"]) for x, c in ((clinics, "site"), (sites, None)))
    assert (apart.causes, apart.kinds, list(apart.clients)) == (
        pooled.causes,
        pooled.kinds,
        list(pooled.clients),
    )
    want = fs.measure(fs.partition(clinics, fs.Natural("site"), label="grade")).hellinger
    assert fs.measure(sites, label="grade").hellinger == pytest.approx(want)
    with pytest.raises(fs.FedSkewError, match=r"client south.*'age'"):
        fs.diagnose(sites | {"south": sites["south"].drop(columns="age")}, "grade")


def test_a_list_of_pairs_is_diagnosed_as_its_federation(digits):
    fed = fs.partition(digits[1], clients=4, shifts=[fs.SwapLabels([(3, 8)])]).bind(*digits)
    assert fs.diagnose(list(fed.values())).swaps == ((3, 8),)
