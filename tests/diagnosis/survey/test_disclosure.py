"""What leaves a site by default, and what a request passes on."""

import json
import os
import re
import warnings

import numpy as np
import pytest

import fedskew as fs
from fedskew.diagnosis.survey import noise

from support.surveying import (
    CODEBOOK,
    answers,
    equal_sites,
    opened,
    patients,
    rounds,
    said,
    sums_of,
    surveyed,
    switch_off_noise,
)


def first(x, survey=None, **options):
    return fs.summarize((survey or fs.Survey("ill")).request, x, **{"client": "a"} | options)


def same_sums(a, b):
    a, b = sums_of(a), sums_of(b)
    return a.keys() == b.keys() and all(np.array_equal(a[name], b[name]) for name in a)


def header(message, tmp_path):
    return opened(message, tmp_path / "file.npz")[0]["record"]


def test_a_unique_category_an_extreme_and_a_rare_label_are_in_no_file(tmp_path):
    sites = equal_sites()
    sites["north"].loc[7, ["ward", "body weight"]] = "ZEBRA WARD", 987654.0
    sites["north"].loc[:3, ["ill", "age"]] = "leprosy", 117
    sent = [summaries[0] for summaries in rounds(fs.Survey("ill"), sites)[1]]
    for summary in sent:
        assert not re.search("ZEBRA|leprosy", json.dumps(header(summary, tmp_path)))
    columns = {each["name"]: each for each in header(sent[0], tmp_path)["census"]["columns"]}
    assert max(columns["age"]["cuts"] + columns["age"]["values"]) < 92
    assert max(columns["body weight"]["cuts"]) < 110
    assert columns["dose"]["values"] == []
    assert not np.isin(columns["dose"]["cuts"], sites["north"].dose).any()


@pytest.mark.parametrize("min_rows", [1, 5, 20])
def test_every_sum_has_the_noise_that_its_summary_declares(min_rows, monkeypatch, tmp_path):
    sites, survey = equal_sites(), fs.Survey("ill")
    for _ in range(2):
        survey = survey.receive(answers(survey, sites, min_rows=min_rows))
    summaries, errors = answers(survey, sites, min_rows=min_rows), []
    switch_off_noise(monkeypatch)
    for noised, exact in zip(summaries, answers(survey, sites, min_rows=min_rows), strict=True):
        declared = header(noised, tmp_path)
        assert declared["budget"] == pytest.approx(6 * 6 / 16 * min(5 / min_rows, 1) * noise.BUDGET_A_COLUMN)
        for each in declared["statistics"]:
            error = np.ravel(sums_of(noised)[each["name"]] - sums_of(exact)[each["name"]])
            errors.extend(error * np.sqrt(declared["budget"] * each["share"]) / each["bound"])
    assert np.count_nonzero(errors) == len(errors) > 500
    assert np.std(errors) == pytest.approx(1, abs=0.1)


def test_asking_again_gives_nothing_new():
    x = patients(0)
    assert same_sums(first(x), first(x[::-1], fs.Survey("ill", seed=3), client="b"))
    assert not same_sums(first(x), first(x, min_rows=4))
    twice = [rounds(fs.Survey("ill"), equal_sites())[1] for _ in range(2)]
    assert all(same_sums(a[0], b[0]) for a, b in zip(*twice, strict=True))


def test_the_right_guess_at_the_rows_gets_other_noise_without_the_sites_key(monkeypatch, tmp_path):
    x, key = patients(0), tmp_path / "new" / "site.key"
    guess = sums_of(first(x))
    monkeypatch.setenv("FEDSKEW_KEY_FILE", str(key))
    sent = first(x)
    assert not any(np.array_equal(guess[name], values) for name, values in sums_of(sent).items())
    assert same_sums(sent, first(x))
    assert key.read_text() not in json.dumps(header(sent, tmp_path))
    assert list(key.parent.iterdir()) == [key]
    if os.name == "posix":
        assert key.stat().st_mode & 0o777 == 0o600


def test_the_key_needs_no_set_up(monkeypatch, tmp_path):
    monkeypatch.delenv("FEDSKEW_KEY_FILE")
    monkeypatch.setattr("platformdirs.user_data_dir", lambda name: str(tmp_path / name))
    assert same_sums(first(patients(0)), first(patients(0)))
    assert len((tmp_path / "fedskew" / "site.key").read_text()) == 64


@pytest.mark.parametrize(("name", "cause"), [("empty/key", "Set FEDSKEW_KEY_FILE"), ("empty", "too short")])
def test_no_summary_is_made_without_a_key(name, cause, monkeypatch, tmp_path):
    (tmp_path / "empty").touch()
    monkeypatch.setenv("FEDSKEW_KEY_FILE", str(tmp_path / name))
    with pytest.raises(fs.FedSkewError, match=cause):
        first(patients(0))


def test_a_request_gets_the_same_noise_from_a_file(tmp_path):
    sites, survey = equal_sites(), fs.Survey("ill", codebook=CODEBOOK)
    while not survey.done:
        summaries = answers(survey, sites)
        survey.request.save(tmp_path / "request.npz", overwrite=True)
        again = fs.summarize(fs.Request.load(tmp_path / "request.npz"), sites["north"], client="north")
        assert same_sums(summaries[0], again)
        survey = survey.receive(summaries)


def test_one_more_row_gets_other_noise():
    x = patients(0)
    difference = sums_of(first(x))["column ward"] - sums_of(first(x[:-1]))["column ward"]
    assert (np.abs(difference - difference.round()) > 1e-3).all()


def test_a_request_names_nothing_that_one_site_alone_has(tmp_path):
    sites, survey = equal_sites(), fs.Survey("ill")
    sites["east"] = sites["east"].replace({"day": "Tagklinik", "yes": "krank"})
    request = survey.receive(answers(survey, sites)).request
    assert (
        re.findall("Tagklinik|krank|night", json.dumps(header(request, tmp_path)) + str(request))
        == ["night"] * 2
    )


def test_limits_count_subjects(tmp_path):
    x = patients(0).assign(who=np.arange(300) // 6)
    x.loc[x.who < 4, ["ward", "body weight", "ill"]] = "ZEBRA", 321.0, "leprosy"
    summary = first(x, fs.Survey("ill", subject="who"))
    assert not re.search(r"ZEBRA|leprosy|\b32[01]\.", json.dumps(header(summary, tmp_path)["census"]))
    assert sums_of(summary)["size"] == pytest.approx([50], abs=12)


def visits(seed, ids, shuffled):
    rng = np.random.default_rng(seed)
    numbers = rng.choice(900_000, 60, replace=False) + 100_000
    values = {
        "text": [f"STUDY-{seed}-{n}" for n in numbers],
        "letters": ["".join(rng.choice(list("ABCDEFGH"), 6)) for _ in numbers],
        "numbers": numbers + 4_000_000_000,
        "counted": np.arange(60) + 100 * seed,
    }[ids]
    x = patients(seed, 360).assign(USUBJID=np.repeat(values, 6))
    return x.sample(frac=1, random_state=0) if shuffled else x


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("ids", ["text", "letters", "numbers", "counted"])
def test_ids_stay_at_the_site_whatever_they_are_called(ids, shuffled, tmp_path):
    with pytest.warns(fs.FedSkewWarning, match="'USUBJID' repeat, and are kept back.*subject="):
        census = header(first(visits(0, ids, shuffled)), tmp_path)["census"]
    assert census["ids"] == ["USUBJID"]
    assert (census["columns"][-2]["values"], census["columns"][-2]["cuts"]) == ([], [])


def test_ids_that_are_kept_back_are_no_skew():
    with warnings.catch_warnings(action="ignore", category=fs.FedSkewWarning):
        result = surveyed(
            {k: visits(k, "numbers", True).assign(row=np.arange(360) + 1000 * k) for k in range(3)}
        )
    assert result.causes == set()
    assert "kept back 'row', 'USUBJID'" in said(result)


def test_a_column_that_one_site_keeps_back_is_no_skew():
    sites = equal_sites()
    with pytest.warns(fs.FedSkewWarning, match="'age' repeat"):
        result = surveyed({**sites, "east": sites["east"].sort_values("age")})
    assert (result.causes, result.findings) == (set(), ())
    assert "age" in [row["column"] for row in result.by_column]


def test_a_kind_lets_a_column_of_many_categories_leave():
    x = patients(0, 900).assign(town=[f"town {n % 30}" for n in range(900)])
    assert "'town 7'" in str(first(fs.read(x, kinds={"town": "category"})))


def test_a_request_gets_no_label_that_the_site_would_keep():
    with pytest.raises(fs.FedSkewError, match="which this site leaves out"):
        first(fs.read(patients(0), ignore=["ill"]))
    with pytest.raises(fs.FedSkewError, match="looks like an id"):
        first(visits(0, "text", True), fs.Survey("USUBJID"))
    with pytest.raises(fs.FedSkewError, match="looks like an id"):
        first(patients(0).assign(patient_id=np.arange(300) // 6), fs.Survey("patient_id"))


def test_a_site_hears_of_a_column_that_may_be_meant_to_stay_out():
    with pytest.warns(fs.FedSkewWarning, match="such as 'HIV_result'"):
        first(patients(0).assign(HIV_result=1), fs.Survey("ill", ignore=["hiv"]))


def test_the_words_list_every_sum_and_say_what_is_not_promised(tmp_path):
    survey, sites = fs.Survey("ill"), equal_sites()
    while not survey.done:
        summaries = answers(survey, sites)
        words = " ".join(str(summaries[0]).split())
        for each in header(summaries[0], tmp_path)["statistics"]:
            assert f"{each['name']}: {each['meaning']}. One row or subject moves it by at most" in words
        assert "Not promised: differential privacy" in words
        assert "These facts of the site have no noise" in words
        assert ("numbers are whole" in words) == (survey.request.round == 1)
        assert "secure aggregation" in " ".join(str(survey.request).split())
        assert (summaries[0].epsilon, summaries[0].delta) == (None, None)
        survey = survey.receive(summaries)


@pytest.mark.parametrize("shape", [(8, 8), (300,)])
def test_a_row_that_overflows_spoils_no_sum(shape):
    x = np.random.default_rng(0).random((200, *shape), np.float32)
    x[0] = 3e38
    assert all(np.isfinite(values).all() for values in sums_of(first(x, fs.Survey())).values())
