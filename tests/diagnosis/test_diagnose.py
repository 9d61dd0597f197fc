"""Diagnoses of federations whose kind is known. benchmarks/diagnosis.py measures the error rates."""

import json

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

import fedskew as fs

FEATURES, LOOKS, CONCEPT = "feature-skew", "same-label-different-features", "same-features-different-label"


def statuses(result):
    return [result.tests[question].status for question in ("P(y)", "P(x)", "P(x|y)", "P(y|x)")]


@pytest.fixture
def some(many_x, many_y):
    """3,000 digits in random order, and five IID clients."""
    rng = np.random.default_rng(0)
    rows = rng.choice(60_000, 3000, replace=False)
    return many_x[rows], many_y[rows], rng.integers(5, size=3000)


def test_nothing_is_not_detected_rather_than_proved(some):
    result = fs.diagnose(*some)
    assert result.kinds == frozenset()
    assert statuses(result) == ["same"] * 4
    assert "not detected" in str(result)
    assert "IID" not in str(result)
    assert not result.findings


def test_label_skew_is_not_called_feature_skew(some):
    x, y, client = some
    result = fs.diagnose(x, y, np.where(np.arange(3000) % 2, y // 2, client))
    assert result.kinds == {"label-skew"}
    assert statuses(result)[:3] == ["differs", "differs", "same"]
    assert result.causes == {"label-mix"}


def test_selection_on_x_is_not_called_a_concept_shift(some):
    x, y, _ = some
    rank = np.argsort(np.argsort(x.mean(axis=(1, 2)) + np.random.default_rng(0).normal(0, 5, 3000)))
    assert fs.diagnose(x, y, rank // 600).kinds == {FEATURES}


def test_a_new_style_fits_two_kinds_and_names_its_client_and_labels(some):
    x, y, client = some
    hit = (client == 3) & np.isin(y, [2, 7])
    x[hit] = x[hit].transpose(0, 2, 1)
    result = fs.diagnose(x, y, client)
    assert result.kinds == {FEATURES, LOOKS}
    assert (result.clients, set(result.labels)) == ((3,), {2, 7})


@pytest.mark.parametrize("swappers", [[4], [0, 3]])
def test_a_swap_names_its_labels_and_clients(some, swappers):
    x, y, client = some
    result = fs.diagnose(x, np.where(np.isin(client, swappers) & np.isin(y, [3, 8]), 11 - y, y), client)
    assert (result.kinds, result.swaps) == ({CONCEPT}, ((3, 8),))
    assert result.clients[: len(swappers)] == tuple(swappers)


def test_sub_populations_are_no_swap(some):
    x, y, _ = some
    result = fs.diagnose(fs.partition(y % 2, clients=10, within=fs.Subclasses(y)).bind(x, y % 2))
    assert result.kinds - {FEATURES} == {LOOKS}
    assert not result.swaps


def test_label_noise_is_no_swap(some):
    x, y, client = some
    rng = np.random.default_rng(1)
    result = fs.diagnose(x, np.where(rng.random(3000) < client / 8, rng.permutation(y), y), client)
    assert (result.kinds, result.swaps) == ({CONCEPT}, ())


def test_label_skew_with_a_swap_is_mixed(some):
    x, y, client = some
    client = np.where(np.arange(3000) % 3, client, y // 2)
    assert fs.diagnose(x, np.where((client < 2) & np.isin(y, [3, 8]), 11 - y, y), client).kinds == {"mixed"}


def test_clients_with_one_label_each_leave_questions_open(some):
    x, y, _ = some
    result = fs.diagnose(x, y, y)
    assert result.kinds == {"label-skew"}
    assert result.tests["P(x|y)"].status == "undetermined"
    assert "overlap" in result.tests["P(x|y)"].reason


@pytest.mark.parametrize("rows", [3, 12, 30])
def test_too_few_rows(some, rows):
    result = fs.diagnose(some[0][:rows], some[1][:rows], np.arange(rows) % 2)
    assert statuses(result) == ["undetermined"] * 4
    assert all("too few rows" in answer.reason for answer in result.tests.values())


@pytest.mark.parametrize(
    ("sizes", "matters"),
    [
        ([14, 26, 19, 22, 17], False),
        ([2000, 2400, 2200], False),
        ([300] * 9 + [30], True),
        ([100, 300], True),
    ],
)
def test_quantity_skew_must_matter(sizes, matters):
    client, rng = np.repeat(np.arange(len(sizes)), sizes), np.random.default_rng(0)
    result = fs.diagnose(rng.normal(size=(len(client), 2)), rng.integers(2, size=len(client)), client)
    assert result.kinds == ({"quantity-skew"} if matters else set())


def test_false_alarms_are_rare_and_p_values_are_not_too_small():
    results = []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        x = rng.standard_t(3, size=(160, 4))
        results.append(fs.diagnose(x, x[:, 0] + rng.normal(size=160) > 1, np.arange(160) % 8, seed))
    assert sum(bool(result.kinds) for result in results) <= 3
    assert np.mean([answer.p_value <= 0.1 for result in results for answer in result.tests.values()]) < 0.14


def regression(kind):
    rng = np.random.default_rng(0)
    x, client = rng.normal(size=(3000, 5)), rng.integers(4, size=3000)
    y = x[:, 0] + np.sin(2 * x[:, 1]) + 0.5 * rng.normal(size=3000)
    if kind in ("label-skew", FEATURES):
        client = (
            np.argsort(np.argsort((y if kind == "label-skew" else x[:, 0]) + rng.normal(size=3000))) // 750
        )
    return x, y - 2 * x[:, 0] * (client == 2) * (kind == CONCEPT), client


@pytest.mark.parametrize("kind", [None, "label-skew", FEATURES, CONCEPT])
def test_numeric_targets(kind):
    assert fs.diagnose(*regression(kind)).kinds == {kind} - {None}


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


def test_a_messy_table_names_its_constant_and_missing_columns(clinics):
    result = fs.diagnose(clinics, "grade", "site", ignore=["id"])
    assert result.tests["P(y)"].status == result.tests["P(x|y)"].status == "differs"
    assert result.columns[:2] == ("chol", "scan")
    assert "'chol' is constant, always 0, at south" in result.findings[0]
    assert "'scan' is missing" in result.findings[1]
    assert json.loads(json.dumps(result.to_dict()))["tests"]["P(y)"]["p_value"] == 0.001
    with threadpool_limits(1):
        assert (
            fs.diagnose(clinics.drop(columns=["id", "grade", "site"]), clinics.grade, clinics.site).tests
            == result.tests
        )


@pytest.mark.parametrize("seed", range(3))
def test_a_messy_table_with_sites_shuffled(clinics, seed):
    clinics["site"] = np.random.default_rng(seed).permutation(clinics.site)
    result = fs.diagnose(clinics, "grade", "site", ignore="id")
    assert statuses(result) == ["same"] * 4
    assert not result.columns


def test_a_row_id_is_pointed_out(clinics):
    with pytest.warns(fs.FedSkewWarning, match="'id' looks like a row id"):
        assert "row id" in fs.diagnose(clinics, "grade", "site").notes[0]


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


def test_large_federations_are_subsampled_and_say_so(capsys):
    rng = np.random.default_rng(0)
    result = fs.diagnose(
        rng.normal(size=(200_000, 2)), rng.integers(2, size=200_000), np.arange(200_000) % 8, progress=True
    )
    assert "80,000 of the 200,000 rows" in result.notes[0]
    assert "100%" in capsys.readouterr().err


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
