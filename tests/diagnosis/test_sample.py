"""Which rows are looked at, and how their labels, subjects and vectors are read."""

import numpy as np
import pandas as pd
import pytest

import fedskew as fs

from support.diagnosing import drawn, federation, signal


def test_a_test_score_is_read_as_a_number_and_counted_classes_are_not():
    rng, x, client = federation(4)
    score = (np.clip(x[:, 0] + rng.normal(size=len(x)), -3, 3) * 6).round() * 9 + 480
    with pytest.warns(fs.FedSkewWarning, match="read as a number.*numeric=False"):
        fs.diagnose(x, score, client)
    assert "37 classes" in fs.diagnose(x, score, client, numeric=False).notes[0]
    for classes in (rng.integers(38, size=len(x)), rng.integers(38, size=len(x)) * 7 + 100):
        assert "read as 38 classes" in fs.diagnose(x, classes, client).notes[0]
    binned = fs.partition(score, fs.Dirichlet(1), clients=4, over=fs.Bins(n=5)).bind(x, score)
    assert "read as a number" in fs.diagnose(binned).notes[0]


def test_counts_with_a_long_tail_are_a_number():
    rng, x, client = federation(4, 100)
    with pytest.warns(fs.FedSkewWarning, match="read as a number"):
        fs.diagnose(x, rng.negative_binomial(0.4, 0.06, size=400), client)


def test_a_subject_at_several_clients_does_not_leak_but_reused_ids_lose_no_rows():
    rng = np.random.default_rng(0)
    subject = np.repeat(np.arange(150), 20)
    x, y = (
        rng.normal(size=(150, 6))[subject] + 0.01 * rng.normal(size=(3000, 6)),
        rng.normal(size=150)[subject],
    )
    with pytest.warns(fs.FedSkewWarning, match="150 ids of subjects turn up at several clients"):
        assert fs.diagnose(x, y, np.arange(3000) % 5, subject=subject).training["shared"].score < 0.1
    with pytest.warns(fs.FedSkewWarning, match="several clients"):
        result = fs.diagnose_shift(
            (x[::2], y[::2]), (x[1::2], y[1::2]), subject=(subject[::2], subject[1::2])
        )
    assert result.training["shared"].score < 0.1
    assert "taken for different subjects" in fs.diagnose(x, y, subject // 30, subject=subject % 30).notes[0]


def test_a_wide_array_of_measurements_is_read_as_a_table_is():
    rng, client = np.random.default_rng(0), np.arange(2000) % 10
    x = rng.normal(size=(2000, 70))
    y = drawn(rng, 2 * signal(x)) ^ (client == 2)
    assert fs.diagnose(x * np.geomspace(0.01, 1000, 70), y, client).clients == (2,)


def test_large_federations_are_subsampled_and_say_so(capsys):
    rng = np.random.default_rng(0)
    result = fs.diagnose(
        rng.normal(size=(200_000, 2)), rng.integers(2, size=200_000), np.arange(200_000) % 8, progress=True
    )
    assert "80,000 of the 200,000 rows" in result.notes[0]
    assert "100%" in capsys.readouterr().err


def test_a_code_for_a_missing_label_is_not_averaged_in():
    rng, x, client = federation(4)
    y = signal(x) + rng.normal(size=len(x))
    with pytest.warns(fs.FedSkewWarning, match="label is -9999 in 40 rows"):
        coded = fs.diagnose(x, np.where(np.arange(len(y)) < 40, -9999, y), client)
    assert coded.tests == fs.diagnose(x[40:], y[40:], client[40:]).tests
    assert not coded.kinds


@pytest.fixture
def followed():
    """One hazard at all sites, of which the first follows its patients for much less long."""
    rng, x, site = federation(3, 400)
    death, end = rng.exponential(1000 * np.exp(-0.5 * x[:, 0])), np.where(site == 0, 300, 2000)
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "site": site})
    return frame.assign(days=np.ceil(np.minimum(death, end)), status=1 + (death < end))


def test_shorter_follow_up_is_no_skew_once_the_times_are_given(followed):
    assert fs.diagnose(followed, "status", "site", ignore="days").kinds
    result = fs.diagnose(followed, "status", "site", time="days")
    assert not result.kinds
    assert f"label 2 is read as the event, which {(followed.status == 2).sum()} rows had" in result.notes[0]
    assert {row["column"] for row in result.by_column} == {"a", "b"}


def test_times_and_events_in_any_form_give_one_result(followed):
    bare, dead = followed.drop(columns="site"), followed.status == 2
    sites = [bare[followed.site == k] for k in range(3)]
    words = followed.assign(status=np.where(dead, "Dead", "Living"), days=pd.to_timedelta(followed.days, "D"))
    fed = fs.partition(followed, fs.Natural("site"), label="status").bind(followed)
    expected = fs.diagnose(followed, "status", "site", time="days").tests
    for result in (
        fs.diagnose(followed, "status", "site", time=followed.days),
        fs.diagnose(words, "status", "site", time="days"),
        fs.diagnose(bare[["a", "b"]], dead, followed.site, time=bare.days.to_numpy(int).astype("m8[D]")),
        fs.diagnose(fed, time="days"),
        fs.diagnose(fed, time=followed.days),
        fs.diagnose(sites, "status", time="days"),
        fs.diagnose([(s[["a", "b"]], s.status) for s in sites], time=[s.days for s in sites]),
    ):
        assert result.tests == expected


def test_times_in_a_shift(followed):
    train, test = (followed[followed.site == k].drop(columns="site") for k in (1, 0))
    named = fs.diagnose_shift((train, "status"), (test, "status"), time="days")
    pairs = [(each[["a", "b"]], each.status) for each in (train, test)]
    assert fs.diagnose_shift(*pairs, time=(train.days, test.days)).tests == named.tests
    assert not named.kinds
    assert fs.diagnose_shift((train, "status"), (test[["a", "b"]], None), time="days").tests["P(y)"].reason


def test_times_stay_with_their_rows_in_a_subsample():
    rng, x, client = federation(3, 12_000)
    death = rng.exponential(np.where(client == 2, 0.5, 1))
    result = fs.diagnose(x[:, :1], death < 1, client, time=np.minimum(death, 1))
    assert any("30,000 of the 36,000 rows" in note for note in result.notes)
    bias = [row["bias"] for row in sorted(result.by_client, key=lambda row: row["client"])]
    assert bias[2] - bias[0] == pytest.approx(np.log(2), abs=0.1)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda f: {"status": f.site}, "needs two values. It has 3"),
        (lambda f: {"status": f.status.map({1: "left", 2: "right"})}, "is the event is not clear"),
        (lambda f: {"status": 0}, "No row has an event"),
        (lambda f: {"days": f.days - 10}, "negative follow-up times"),
        (lambda f: {"days": f.days.where(f.index > 2)}, "3 of 1,200 rows have missing"),
        (lambda f: {"days": pd.to_datetime(f.days, unit="D")}, "are dates"),
        (lambda f: {"days": "long"}, "numbers or durations, not values such as 'long'"),
    ],
)
def test_mistakes_in_times_and_events_name_their_cause(followed, change, words):
    with pytest.raises(fs.FedSkewError, match=words):
        fs.diagnose(followed.assign(**change(followed)), "status", "site", time="days")


def test_a_label_that_may_mark_the_censored_rows_is_pointed_out(followed):
    with pytest.warns(fs.FedSkewWarning, match="'censored' may mark the censored rows"):
        fs.diagnose(followed.rename(columns={"status": "censored"}), "censored", "site", time="days")


def test_findings_in_any_form_give_one_result():
    rng, x, client = federation(4)
    names = ["edema", "mass", "nodule"]
    marks = np.column_stack([drawn(rng, x[:, j] - 1 + 2 * ((client == 3) & (j == 1))) for j in range(3)])
    lists = [[name for name, mark in zip(names, row, strict=True) if mark] for row in marks]
    table = pd.DataFrame(x).add_prefix("x").join(pd.DataFrame(marks, columns=names))
    result = fs.diagnose(x, marks, client)
    assert "3 findings" in result.notes[0]
    assert result.clients == (3,)
    for other in (
        fs.diagnose(x, lists, client),
        fs.diagnose(table, names, client),
        fs.diagnose(table, table[names], client),
        fs.diagnose([(x[k : k + 300], lists[k : k + 300]) for k in range(0, 1200, 300)]),
    ):
        assert other.tests == result.tests


def test_only_the_commonest_findings_are_compared():
    rng, x, client = federation(3)
    result = fs.diagnose(x, rng.random((len(x), 120)) < 0.1, client)
    assert "Only the 100 commonest findings are compared." in result.notes
    assert not result.kinds


def test_several_labels_a_row_that_are_no_findings_are_refused():
    rng, x, client = federation(3)
    for y in (x[:, :2], rng.integers(-1, 2, size=(len(x), 4))):
        with pytest.raises(fs.FedSkewError, match="must be 0 and 1 for each finding"):
            fs.diagnose(x, y, client)
