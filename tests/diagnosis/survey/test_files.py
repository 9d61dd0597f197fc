"""A survey by files: the two commands, damaged files, and those of earlier releases."""

import io
import json
import pickle
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedskew as fs
from fedskew.diagnosis.survey.storage import Revisions

from support import paths
from support.surveying import NAMES, answers, equal_sites, inverted, surveyed

SAMPLES = paths.SAMPLES / "survey-v1"


@pytest.fixture
def sites(shell):
    sites = equal_sites()
    sites["west"] = inverted(sites["west"])
    for name, x in sites.items():
        x.to_csv(f"{name}.csv", index=False)
    shell("survey", "study", "--label", "ill")
    return sites


def answer(shell, number, *more, names=NAMES):
    for name in names:
        printed = shell(
            "summarize", f"study/request-{number}.npz", f"{name}.csv", "--name", name, *more
        ).stdout
        assert f"Wrote {name}-{number}.npz" in printed
        assert "Send it to the survey's coordinator" in printed
    return [f"{name}-{number}.npz" for name in names]


def test_three_rounds_of_files_give_the_diagnosis(shell, sites):
    for number in (1, 2):
        printed = shell("survey", "study", *answer(shell, number)).stdout
        assert f"request-{number + 1}.npz to east, north, south and west" in printed
        assert shell("survey", "study").stdout == printed
    last = answer(shell, 3)
    found = json.loads(shell("survey", "study", *last, "--json").stdout)
    expected = surveyed(sites)
    assert (found["causes"], found["clients"], found["advice"]) == (["labelling"], ["west"], expected.advice)
    assert found["training"]["shared"]["score"] == pytest.approx(expected.training["shared"].score, abs=1e-3)
    assert "Found: same-features" in shell("survey", "study", "*-3.npz", "--html", "r.html").stdout
    assert "west" in Path("r.html").read_text("utf-8")
    assert fs.Survey.load("study").result.clients == ("west",)
    assert "the Gram matrix" in shell("show", "west-2.npz").stdout
    assert "asks each site for" in shell("show", "study/request-3.npz").stdout
    assert sum(json.loads(shell("show", "west-1.npz", "--json").stdout)["body"]["label"]["counts"]) == 300


def test_a_mistake_leaves_the_folder_as_it_was(shell, sites):
    files, before = answer(shell, 1), contents("study")
    Path("cut.npz").write_bytes(Path(files[0]).read_bytes()[:-100])
    fs.partition([0, 1] * 9, clients=2).save("split.npz")
    mistakes = {
        "cut.npz cannot be read as a summary": ["cut.npz"],
        "Two summaries are from north": [files[0]],
        "is a request, where a summary is needed": ["study/request-1.npz"],
        "holds arrays, but no summary": ["split.npz"],
        "north.csv cannot be read as a summary": ["north.csv"],
        "gone.npz is missing": ["gone.npz"],
        "other settings": ["--label", "ward"],
    }
    for message, more in mistakes.items():
        assert message in shell.error("survey", "study", *files, *more)
    assert "holds no survey" in shell.error("survey", "studdy", *files)
    assert "folder comes first" in shell.error("survey", *files)
    assert "already exists" in shell.error("summarize", "study/request-1.npz", "east.csv", "--name", "east")
    assert contents("study") == before


def test_a_round_can_be_redone_for_a_late_site(shell, sites):
    first = answer(shell, 1)
    shell("survey", "study", *first[:3])
    stale = answer(shell, 2, names=NAMES[:3])
    assert "--redo" in shell.error("survey", "study", *first, "--force")
    assert "west" in shell("survey", "study", *first, "--redo").stdout
    assert "has since been replaced" in shell.error("survey", "study", *stale)
    assert "leaves out west" in shell("survey", "study", *answer(shell, 2, "--force")[:3]).stderr


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_of_two_commands_at_once_the_later_one_fails_and_nothing_is_lost(shell, sites, monkeypatch):
    files, load, left = answer(shell, 1), fs.Summary.load, {}

    def after_another_command(file):
        if not left:
            other = [sys.executable, "-m", "fedskew", "survey", "study", *files]
            subprocess.run(other, check=True, capture_output=True)
            left.update(contents("study"))
        return load(file)

    monkeypatch.setattr(fs.Summary, "load", after_another_command)
    assert "changed by another process" in shell.error("survey", "study", *files[:2])
    assert contents("study") == left
    assert json.loads(shell("survey", "study", "--json").stdout)["sites"] == sorted(NAMES)


def test_a_survey_that_is_being_written_is_left_alone(shell, sites):
    files, before = answer(shell, 1), contents("study")
    with Revisions().updating(Path("study/survey.npz")):
        assert "Another process is writing" in shell.error("survey", "study", *files)
    assert contents("study") == before
    assert sorted(before) == ["request-1.npz", "survey.npz"]


def test_a_new_survey_replaces_the_requests_in_its_folder_only_with_force(shell):
    Path("request-2.npz").write_text("another study's")
    assert "request-2.npz already exists" in shell.error("survey", ".", "--label", "ill")
    assert list(contents(".")) == ["request-2.npz"]
    shell("survey", ".", "--label", "ill", "--force")
    assert sorted(contents(".")) == ["request-1.npz", "survey.npz"]


@pytest.mark.parametrize("loaded", [True, False])
def test_saving_never_undoes_what_was_saved_from_elsewhere(tmp_path, loaded):
    path, mine = tmp_path / "survey.npz", fs.Survey("ill")
    mine.save(path)
    if loaded:
        mine = fs.Survey.load(tmp_path)
    summaries = answers(mine, equal_sites())
    fs.Survey.load(path).receive(summaries).save(path, overwrite=True)
    theirs = contents(tmp_path)
    with pytest.raises(fs.FedSkewError, match="Load it again"):
        mine.receive(summaries[:2]).save(path, overwrite=True)
    assert contents(tmp_path) == theirs


def test_a_survey_may_replace_its_own_saves_a_damaged_file_and_one_that_it_never_read(tmp_path):
    path = tmp_path / "survey.npz"
    fs.Survey("ill").save(path)
    first = fs.Survey.load(path)
    summaries = answers(first, equal_sites())
    for survey in (first.receive(summaries[:2]), first.receive(summaries), first):
        survey.save(path, overwrite=True)
        assert str(fs.Survey.load(path).request) == str(survey.request)
    path.write_bytes(path.read_bytes()[:-100])
    for survey in (first, fs.Survey("ward")):
        survey.save(path, overwrite=True)
        assert str(fs.Survey.load(path).request) == str(survey.request)


@pytest.fixture(scope="module")
def third_request():
    survey, sites = fs.Survey("ill"), equal_sites()
    for _ in range(2):
        survey = survey.receive(answers(survey, sites))
    return survey.request


def with_entry(request, path, name, content):
    request.save(path.with_suffix(".good"))
    with (
        zipfile.ZipFile(path.with_suffix(".good")) as good,
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as bad,
    ):
        entries = {entry: good.read(entry) for entry in good.namelist()}
        for entry, data in (entries | {f"{name}.npy": content(entries.get(f"{name}.npy"))}).items():
            bad.writestr(entry, data)
    return path


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def header_of(shape):
    np.lib.format.write_array_header_1_0(
        buffer := io.BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": shape}
    )
    return buffer.getvalue()


def in_meta(old, new):
    return lambda data: npy(np.array(np.load(io.BytesIO(data)).item().replace(old, new)))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("maps.features.centre", lambda _: header_of((10**6, 10**6)), "not of the size that it claims"),
        ("maps.features.centre", lambda _: npy(np.zeros(40_000_000)), "would unpack to 305 MB"),
        ("maps.features.centre", lambda _: npy(np.array([pickle.loads], object)), "damaged"),
        ("maps.features.centre", lambda _: npy(np.zeros((9, 1, 1))), "wrong shape"),
        ("maps.features.waves.phases", lambda _: npy(np.zeros(10**6)), "wrong shape"),
        ("maps.labels.target", lambda _: npy(np.array([0, 10**9])), "the limit is 101"),
        ("pooled.model.watched", lambda _: npy(np.zeros(10**6, int)), "the limit is 20"),
        ("pooled.model.mean", lambda _: npy(np.full(2, np.nan)), "not all numbers"),
        ("meta", in_meta(b'"width": 1,', b'"width": "1",'), "makes no sense"),
        ("meta", in_meta(b'"is": "Settings"', b'"is": "Popen"'), "makes no sense"),
        ("smuggled", lambda _: npy(np.zeros(3)), "belongs to nothing"),
        ("meta", in_meta(b'{"written_by"', b'{"hidden": 1, "written_by"'), "belongs to nothing"),
        ("format_version", lambda _: npy(np.array(2)), "Upgrade fedskew"),
    ],
)
def test_a_bad_request_is_refused_on_reading(third_request, tmp_path, name, content, message):
    with pytest.raises(fs.FedSkewError, match=message):
        fs.Request.load(with_entry(third_request, tmp_path / "bad.npz", name, content))


def test_a_site_refuses_a_request_that_it_would_compute_differently(third_request, tmp_path):
    later = with_entry(third_request, tmp_path / "a.npz", "meta", in_meta(b'"method": 1', b'"method": 2'))
    with pytest.raises(fs.FedSkewError, match="Upgrade fedskew"):
        fs.summarize(fs.Request.load(later), equal_sites()["north"], client="north")


def test_any_damaged_byte_is_noticed_or_harmless(tmp_path):
    summary, path = answers(fs.Survey("ill"), equal_sites())[0], tmp_path / "summary.npz"
    summary.save(path)
    good, refused = np.fromfile(path, np.uint8), 0
    for place in range(0, len(good), 13):
        (good ^ (np.arange(len(good)) == place) * np.uint8(0x55)).tofile(path)
        try:
            assert str(fs.Summary.load(path)) == str(summary)
        except fs.FedSkewError:
            refused += 1
    assert refused > len(good) / 13 / 2


def test_the_files_of_version_1_open_and_go_on(shell):
    shutil.copytree(SAMPLES, ".", dirs_exist_ok=True)
    expected = json.loads(Path("result.json").read_text())
    for number in (1, 2, 3):
        assert f"round {number} of 3" in shell("show", f"request-{number}.npz").stdout
        assert fs.Summary.load(f"a-{number}.npz").client == "a"
        survey = fs.Survey.load(f"survey-{number}.npz")
        survey = survey.receive(fs.Summary.load(f"{name}-{number}.npz") for name in "ab")
    for result in (survey.result, fs.Survey.load("survey-done.npz").result):
        assert (sorted(result.causes), result.advice) == (expected["causes"], expected["advice"])
        assert result.training["shared"].score == pytest.approx(expected["shared"], abs=1e-6)


@pytest.mark.parametrize("number", [1, 2, 3])
def test_a_site_computes_what_it_did_under_method_1(number, tmp_path):
    """If this fails after a deliberate change, raise METHOD, and add samples of the new method."""
    request, rows = fs.Request.load(SAMPLES / f"request-{number}.npz"), pd.read_parquet(SAMPLES / "a.parquet")
    fs.summarize(request, rows, client="a").save(tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz") as now, np.load(SAMPLES / f"a-{number}.npz") as then:
        assert now.keys() == then.keys()
        for name in (name for name in then if name.startswith("body.")):
            scale = np.abs(np.nan_to_num(then[name])).max(initial=0)
            np.testing.assert_allclose(now[name], then[name], rtol=1e-2, atol=1e-2 * scale)
