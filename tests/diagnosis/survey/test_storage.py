"""A survey's files: damaged ones, those of earlier releases, and those that others have changed."""

import io
import json
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedskew as fs

from support import paths
from support.surveying import (
    answers,
    contents,
    equal_sites,
)

SAMPLES = paths.SAMPLES / "survey-v1"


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


@pytest.mark.parametrize(
    ("kind", "name"), [(fs.Request, "request-3.npz"), (fs.Summary, "a-3.npz"), (fs.Survey, "survey-done.npz")]
)
def test_what_is_written_has_the_names_of_version_1(kind, name, tmp_path):
    kind.load(SAMPLES / name).save(tmp_path / name)
    with np.load(tmp_path / name) as now, np.load(SAMPLES / name) as then:
        assert (now["format_version"], now.keys()) == (1, then.keys())
        assert json.loads(now["meta"].item())["record"] == json.loads(then["meta"].item())["record"]
