"""Surveys under a codebook, with and without differential privacy."""

import subprocess
import sys
import warnings
from contextlib import nullcontext
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import opendp.prelude as dp
import pandas as pd
import pytest
from scipy.stats import norm

import fedskew as fs
from fedskew.diagnosis.survey import answer
from fedskew.diagnosis.survey.messages import Census, Description
from fedskew.diagnosis.survey.survey import record_of

from support.surveying import (
    CODEBOOK,
    answers,
    equal_sites,
    inverted,
    opened,
    patients,
    rounds,
    said,
    sums_of,
    surveyed,
    switch_off_noise,
)


@pytest.fixture
def exact(monkeypatch):
    """OpenDP's noise cannot be seeded. This keeps its accounting, and gives the sums as they were."""
    monkeypatch.setattr(dp.Measurement, "__call__", lambda self, values: values)


def header(summary, tmp_path):
    return opened(summary, tmp_path / "file.npz")[0]["record"]


@pytest.mark.parametrize("codebook", [CODEBOOK, patients(99, 40)], ids=["mapping", "rows"])
def test_a_codebook_gives_the_columns(codebook):
    sites = {name: x.assign(secret=np.arange(300) % 3) for name, x in equal_sites().items()}
    sites["west"] = inverted(sites["west"])
    survey, sent = rounds(fs.Survey("ill", codebook=codebook), sites)
    assert (survey.result.causes, survey.result.clients) == ({"labelling"}, ("west",))
    assert "secret" not in str(sent[0][0])


def test_epsilon_finds_a_plain_difference():
    sites = equal_sites(2000)
    sites["west"] = sites["west"].assign(age=sites["west"].age + 25)
    survey, sent = rounds(fs.Survey("ill", codebook=CODEBOOK), sites, epsilon=8, delta=1e-7)
    assert survey.result.by_cause["features"].clients[0] == "west"
    assert (sent[2][0].epsilon, sent[2][0].delta) == (8, 1e-7)
    assert "Promised: differential privacy for each row, with epsilon 8 and delta 1e-07" in str(sent[2][0])


@pytest.mark.parametrize("epsilon", [0.5, 4])
def test_the_three_rounds_keep_to_epsilon(epsilon, tmp_path, exact):
    """Gaussian noise has an exact delta (Balle and Wang 2018), which lies a little under OpenDP's bound."""
    sent = [
        header(each[0], tmp_path)
        for each in rounds(fs.Survey("ill", codebook=CODEBOOK), equal_sites(), epsilon=epsilon)[1]
    ]
    mu = np.sqrt(sum(each["budget"] * s["share"] for each in sent for s in each["statistics"]))
    delta = norm.cdf(mu / 2 - epsilon / mu) - np.exp(epsilon) * norm.cdf(-mu / 2 - epsilon / mu)
    assert 1e-8 < delta <= 1e-6


def test_the_noise_is_new_each_time_and_as_wide_as_declared(tmp_path):
    request = fs.Survey(
        "ill", codebook=CODEBOOK | {"ward": [*map(str, range(997)), "day", "night", "acute"]}
    ).request
    a, b = (fs.summarize(request, patients(0), client="a", epsilon=1) for _ in range(2))
    declared = header(a, tmp_path)
    deviation = (declared["budget"] * declared["statistics"][-1]["share"]) ** -0.5
    # This fails by chance less than once in a billion runs.
    assert np.std(sums_of(a)["column ward"] - sums_of(b)["column ward"]) == pytest.approx(
        2**0.5 * deviation, rel=0.15
    )


ODD_ROW = {
    "age": "unknown",
    "dose": 1e300,
    "body weight": -999,
    "ward": "ZEBRA",
    "smokes": None,
    "ill": "yes",
}


@pytest.mark.parametrize("by_subject", [False, True])
@pytest.mark.parametrize("rows", [1, 300, 10_050])
def test_one_odd_row_or_subject_changes_only_sums_and_each_within_its_bound(
    rows, by_subject, tmp_path, exact
):
    x = patients(0, rows).assign(who=np.arange(rows) % 97)
    odd = pd.DataFrame([ODD_ROW | {"who": -1}] * (40 if by_subject else 1))
    survey = fs.Survey("ill", subject="who" if by_subject else None, codebook=CODEBOOK)
    while not survey.done:
        summaries = answers(survey, {"a": x, "b": patients(1, 2000).assign(who=range(2000))}, epsilon=4)
        with warnings.catch_warnings(action="ignore", category=fs.FedSkewWarning):
            other = fs.summarize(survey.request, pd.concat([odd, x]), client="a", epsilon=4)
        declared = header(other, tmp_path)
        assert declared == header(summaries[0], tmp_path)
        before, after = sums_of(summaries[0]), sums_of(other)
        for each in declared["statistics"]:
            rounding = 1e-6 * np.linalg.norm(before[each["name"]])
            assert (
                np.linalg.norm(after[each["name"]] - before[each["name"]])
                <= 1.0001 * each["bound"] + rounding
            )
        survey = survey.receive(summaries)


def test_epsilon_counts_every_row_and_every_subject_once(exact):
    x, request = (
        patients(0, 25_000).assign(who=np.arange(25_000) % 700),
        fs.Survey("ill", codebook=CODEBOOK).request,
    )
    assert sums_of(fs.summarize(request, x, client="a", epsilon=1))["size"] == pytest.approx([25_000])
    assert sums_of(fs.summarize(request, x, client="a", epsilon=1, subject="who"))["size"] == pytest.approx(
        [700]
    )


def test_each_value_is_read_by_the_codebook_alone(tmp_path, monkeypatch):
    switch_off_noise(monkeypatch)
    lines = [
        "Dose;day;ward;ill",
        "1,5;2020-01-02;Day ;YES",
        "1.5;2020-12-30;night;no",
        "high;soon;roof;no",
        "NA;;;no",
        "1;;day;maybe",
    ]
    (tmp_path / "a.csv").write_text("\n".join(lines))
    codebook = {
        "dose": (0, 16),
        "day": (date(2020, 1, 1), date(2021, 1, 1)),
        "ward": ["day", "night"],
        "ill": ["no", "yes"],
    }
    with pytest.warns(fs.FedSkewWarning) as caught:
        sums = sums_of(
            fs.summarize(fs.Survey("ill", codebook=codebook).request, fs.read(tmp_path / "a.csv"), client="a")
        )
    assert sums["column dose"].tolist() == [0, 2, *[0] * 14, 2]
    assert sums["column day"].tolist() == [1, *[0] * 14, 1, 2]
    assert (sums["column ward"].tolist(), sums["label"].tolist()) == ([1, 1, 1, 1], [3, 1, 0, 0])
    told = " ".join(str(each.message) for each in caught)
    assert all(
        part in told for part in ("1 in 'Dose'", "1 in 'day'", "1 in 'ward'", "Left out 1 of the rows")
    )


@pytest.mark.parametrize("kind", ["table", "vectors", "images", "texts"])
def test_example_rows_give_the_scale_of_arrays_and_texts(kind, exact):
    def site(seed, shift):
        rng = np.random.default_rng(seed)
        y, shape = (
            rng.integers(2, size=1000),
            {"table": (4,), "vectors": (300,), "images": (8, 8), "texts": (9,)}[kind],
        )
        x = (rng.normal(size=(1000, *shape)).T + y + shift).T
        return [
            " ".join(f"w{round(2 * v)}" for v in np.abs(row + 5)) for row in x
        ] if kind == "texts" else x, y

    sites = {k: site(k, 1.5 * (k == 2)) for k in range(4)}
    result = rounds(fs.Survey(codebook=site(9, 0)), sites, epsilon=8)[0].result
    assert result.by_cause["features"].clients[0] == 2


def test_follow_up_times_under_a_codebook(exact):
    def site(seed, hazard):
        days = np.random.default_rng(seed).exponential(100 / hazard, 2000)
        return patients(seed, 2000).assign(days=days.clip(max=80), ill=np.where(days < 80, "yes", "no"))

    survey = fs.Survey("ill", time="days", codebook=CODEBOOK | {"days": (0, 80)})
    a, b = rounds(survey, {"a": site(0, 1), "b": site(1, 2)}, epsilon=8)[0].result.by_client
    assert b["bias"] - a["bias"] == pytest.approx(np.log(2), abs=0.15)


def test_a_site_without_a_column_of_the_codebook_is_told_and_takes_part():
    sites = equal_sites()
    with pytest.warns(fs.FedSkewWarning, match="no 'age' to send"):
        result = surveyed({**sites, "east": sites["east"].drop(columns="age")}, codebook=CODEBOOK)
    assert "'age' is missing more at east" in said(result)


def test_what_epsilon_cannot_cover_is_refused_by_name():
    with pytest.raises(fs.FedSkewError, match="needs a survey with a codebook"):
        fs.summarize(fs.Survey("ill").request, patients(0), client="a", epsilon=1)
    lists = pd.DataFrame({"clip": list(np.random.default_rng(0).normal(size=(50, 80)))})
    with pytest.raises(fs.FedSkewError, match="vectors in 'clip' must be one array"):
        fs.summarize(fs.Survey(codebook=lists).request, lists, client="a", epsilon=1)


def test_a_site_that_forgets_its_epsilon_sends_nothing():
    sites, survey = equal_sites(), fs.Survey("ill", codebook=CODEBOOK)
    request = survey.receive(answers(survey, sites, epsilon=2)).request
    with pytest.raises(fs.FedSkewError, match="answered round 1 with min_rows=5 epsilon=2"):
        fs.summarize(request, sites["east"], client="east")


@pytest.mark.parametrize(
    "wrong", [{"epsilon": 0}, {"epsilon": np.inf}, {"epsilon": "1"}, {"delta": 1}, {"delta": 0}]
)
def test_a_wrong_epsilon_or_delta_is_named(wrong):
    with pytest.raises(fs.FedSkewError, match=next(iter(wrong))):
        fs.summarize(
            fs.Survey("ill", codebook=CODEBOOK).request, patients(0), client="a", **{"epsilon": 1} | wrong
        )


@pytest.mark.parametrize(
    ("codebook", "message"),
    [
        ({"age": (0, 1)}, "lacks the label 'ill'"),
        (CODEBOOK | {"age": (90, 18)}, "from a low to a higher"),
        (CODEBOOK | {"age": "number"}, "or a list of categories"),
        (CODEBOOK | {"ward": []}, "0 values for 'ward'"),
        (CODEBOOK | {"ill": ["no"]}, "one class"),
        ("codebook.csv", "not a file's name"),
    ],
)
def test_a_wrong_codebook_is_named(codebook, message):
    with pytest.raises(fs.FedSkewError, match=message):
        fs.Survey("ill", codebook=codebook)


def test_only_epsilon_needs_opendp():
    code = (
        "import sys; sys.modules['opendp'] = None; import numpy as np, fedskew as fs; x = np.eye(30, 2); "
        "request = fs.Survey(codebook={'x0': (0, 1)}).request; "
        "print(fs.summarize(request, x, client=1).round); fs.summarize(request, x, client=1, epsilon=1)"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (run.stdout, "pip install opendp" in run.stderr) == ("1\n", True)


def privately(x, entry, **options):
    return fs.summarize(fs.Survey(codebook={"v": entry}).request, x, client="a", epsilon=1, **options)


@pytest.mark.parametrize(
    ("cells", "types"),
    [
        ([timedelta(50), "unknown"], "str and timedelta"),
        (["a", b"a"], "bytes and str"),
        ([date(2021, 1, 1), 50], "date and int"),
    ],
)
def test_a_column_of_mixed_objects_is_refused_with_epsilon(cells, types):
    x = pd.DataFrame({"v": pd.Series(cells * 20, dtype=object), "u": 1.0})
    with pytest.raises(fs.FedSkewError, match=f"column 'v' must be of one type.*{types}"):
        privately(x, (0, 100))
    assert "tables of one schema" in " ".join(str(privately(x.assign(u=x.v, v=1), (0, 100))).split())


@pytest.mark.parametrize(
    ("last", "cause"),
    [('{"who": 1, "v": ["a"]}', "/v.*to array"), ('{"who": 0.5, "v": "a"}', "subjects must be of one type")],
)
def test_json_of_mixed_types_is_refused_with_epsilon(last, cause, tmp_path):
    file, lines = tmp_path / "a.jsonl", "".join(f'{{"who": {2**53 + n}, "v": "a"}}\n' for n in range(40))
    file.write_text(lines)
    assert privately(fs.read(file), ["a", "b"], subject="who").epsilon == 1
    file.write_text(lines + last)
    rounding = pytest.warns(fs.FedSkewWarning, match="15 digits") if "0.5" in last else nullcontext()
    with rounding, pytest.raises(fs.FedSkewError, match=cause):
        privately(fs.read(file), ["a", "b"], subject="who")


def second_request(**options):
    survey = fs.Survey("ill", codebook=CODEBOOK)
    return survey.receive(answers(survey, equal_sites(), **options)).request


@pytest.mark.parametrize("fault", ["target", "other_class", "own_codes"])
def test_a_request_with_a_wrong_code_is_refused_before_any_row_is_read(fault, tmp_path):
    question = record_of(second_request())
    if fault == "target":
        question = replace(question, plan=replace(question.plan, target=question.plan.target[:-1]))
    else:
        wrong = {fault: 7 if fault == "other_class" else []}
        question = replace(question, members=[replace(each, **wrong) for each in question.members])
    fs.Request(question).save(tmp_path / "request.npz")
    with pytest.raises(fs.FedSkewError, match="do not fit its"):
        fs.Request.load(tmp_path / "request.npz")


@pytest.mark.parametrize("subject", [None, np.arange(300) // 3])
def test_no_answer_tells_whether_any_row_fits(exact, subject):
    sites, survey = equal_sites(), fs.Survey("ill", codebook=CODEBOOK)
    survey = survey.receive(answers(survey, sites, epsilon=8))
    options = {"client": "north", "epsilon": 8, "subject": subject}
    question, none_fit = record_of(survey.request), sites["north"].assign(ill="unknown")
    members = [replace(each, own_codes=[[0], *each.own_codes[1:]]) for each in question.members]
    for x in (sites["north"], none_fit):
        with pytest.raises(fs.FedSkewError, match="not the same as in round 1"):
            fs.summarize(fs.Request(replace(question, members=members)), x, **options)
    for request in (survey.request, survey.receive(answers(survey, sites, epsilon=8)).request):
        assert not any(
            values.any() for values in sums_of(fs.summarize(request, none_fit, **options)).values()
        )


def test_a_column_that_is_declared_as_text_gets_no_less_noise(tmp_path):
    question = record_of(fs.Survey(codebook={"ward": ["day", "night"]}).request)
    words = Description("ward", "text", form="words", width=48, low=[0.0] * 48, high=[1.0] * 48)
    text = replace(question, settings=replace(question.settings, codebook=Census([words])))
    x = patients(0)[["ward"]].assign(ward="day")
    budgets = [
        header(fs.summarize(fs.Request(q), x, client="a"), tmp_path)["budget"] for q in (question, text)
    ]
    assert budgets[0] == budgets[1]


@pytest.mark.parametrize("entry", [[100_007, 100_407], (100_000, 100_010)])
def test_a_codebook_gets_no_ids_unless_the_site_allows_it(entry):
    x = patients(0)
    x["code"] = np.repeat(np.random.default_rng(0).choice(900_000, 50, replace=False) + 100_000, 6)
    request = fs.Survey(codebook={"code": entry}).request
    with pytest.raises(fs.FedSkewError, match="'code', whose values could name people"):
        fs.summarize(request, x, client="a")
    with warnings.catch_warnings(action="ignore", category=fs.FedSkewWarning):
        assert "column code" in sums_of(
            fs.summarize(request, fs.read(x, kinds={"code": "number"}), client="a")
        )


def test_sizes_have_one_unit(exact):
    sites = {name: x.assign(who=np.arange(300) // 3) for name, x in equal_sites().items()}
    survey = fs.Survey("ill", subject="who", codebook=CODEBOOK)
    while not survey.done:
        survey = survey.receive(
            fs.summarize(survey.request, x, client=name, epsilon=8 if name == "north" else None)
            for name, x in sites.items()
        )
    assert [row["rows"] for row in survey.result.by_client] == pytest.approx([100] * len(sites), abs=25)
    assert "Sizes count subjects" in said(survey.result)


def test_small_batches_give_the_same_sums(exact, monkeypatch):
    request, options = (
        second_request(epsilon=8),
        {"client": "north", "epsilon": 8, "subject": np.arange(300) % 70},
    )
    whole = sums_of(fs.summarize(request, patients(0), **options))
    monkeypatch.setattr(answer, "_BATCH_CELLS", 2000)
    for name, values in sums_of(fs.summarize(request, patients(0), **options)).items():
        assert values == pytest.approx(whole[name], abs=1e-3)
