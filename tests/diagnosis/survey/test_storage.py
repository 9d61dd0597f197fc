"""A survey's files: damaged ones, those of earlier releases, and those that others have changed."""

import io
import json
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest

import fedskew as fs

from support import paths
from support.surveying import (
    answers,
    contents,
    equal_sites,
    rounds,
    sums_of,
    switch_off_noise,
)

SAMPLES = paths.SAMPLES / "survey-v2"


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
        ("centre", lambda _: header_of((10**6, 10**6)), "not of the size that it claims"),
        ("centre", lambda _: npy(np.zeros(40_000_000)), "would unpack to 305 MB"),
        ("centre", lambda _: npy(np.array([pickle.loads], object)), "damaged"),
        ("centre", lambda _: npy(np.zeros((9, 1, 1))), "wrong shape"),
        ("target", lambda _: npy(np.zeros(10**6, int)), "the limit is 1,001"),
        ("error", lambda _: npy(np.array(np.nan)), "not all numbers"),
        ("meta", in_meta(b'"seed": 0', b'"seed": "0"'), "makes no sense"),
        ("meta", in_meta(b'"seed": 0', b'"seed": 0, "is": "Popen"'), "belongs to nothing"),
        ("meta", in_meta(b'"components": []', b'"components": [1, 2]'), "do not fit its plan"),
        ("meta", in_meta(b'{"written_by"', b'{"hidden": 1, "written_by"'), "belongs to nothing"),
        ("meta", in_meta(b'"method": 2', b'"method": 3'), "Upgrade fedskew"),
        ("smuggled", lambda _: npy(np.zeros(3)), "does not fit in 'smuggled'"),
        ("format_version", lambda _: npy(np.array(3)), "Upgrade fedskew"),
    ],
)
def test_a_bad_request_is_refused_on_reading(third_request, tmp_path, name, content, message):
    with pytest.raises(fs.FedSkewError, match=message):
        fs.Request.load(with_entry(third_request, tmp_path / "bad.npz", name, content))


def test_a_site_refuses_a_request_for_sums_without_a_bound(third_request, tmp_path):
    bad = with_entry(third_request, tmp_path / "a.npz", "bounded", lambda _: npy(np.array(False)))
    with pytest.raises(fs.FedSkewError, match="without a bound"):
        fs.summarize(fs.Request.load(bad), equal_sites()["north"], client="north")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("smuggled", lambda _: npy(np.zeros(3)), "belongs to nothing"),
        ("sum 1", lambda _: npy(np.zeros(9, np.float32)), "wrong shape"),
        ("sum 0", lambda _: npy(np.full(1, np.inf, np.float32)), "not all numbers"),
        ("meta", in_meta(b'"cuts": [2', b'"cuts": [NaN, 2'), "not described as it must be"),
    ],
)
def test_a_bad_summary_is_refused_on_reading(tmp_path, name, content, message):
    summary = answers(fs.Survey("ill"), equal_sites())[0]
    with pytest.raises(fs.FedSkewError, match=message):
        fs.Summary.load(with_entry(summary, tmp_path / "bad.npz", name, content))


def test_a_finished_survey_keeps_its_result(tmp_path):
    survey = rounds(fs.Survey("ill"), equal_sites())[0]
    survey.save(tmp_path / "survey.npz")
    assert str(fs.Survey.load(tmp_path).result) == str(survey.result)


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


def test_the_files_of_version_2_open_and_go_on():
    expected = json.loads((SAMPLES / "result.json").read_text())
    for number in (1, 2, 3):
        assert f"round {number} of 3" in str(fs.Request.load(SAMPLES / f"request-{number}.npz"))
        survey = fs.Survey.load(SAMPLES / f"survey-{number}.npz")
        survey = survey.receive(fs.Summary.load(SAMPLES / f"{name}-{number}.npz") for name in "ab")
    for result in (survey.result, fs.Survey.load(SAMPLES / "survey-done.npz").result):
        assert (sorted(result.causes), result.advice) == (expected["causes"], expected["advice"])


@pytest.mark.parametrize("number", [1, 2, 3])
def test_a_site_computes_what_it_did_under_method_2(number, monkeypatch):
    """If this fails after a deliberate change, raise METHOD, and add samples of the new method."""
    switch_off_noise(monkeypatch)
    request, rows = fs.Request.load(SAMPLES / f"request-{number}.npz"), pd.read_parquet(SAMPLES / "a.parquet")
    now = sums_of(fs.summarize(request, rows, client="a"))
    then = sums_of(fs.Summary.load(SAMPLES / f"a-{number}.npz"))
    assert now.keys() == then.keys()
    for name in then:
        np.testing.assert_allclose(now[name], then[name], atol=1e-3 * max(np.abs(then[name]).max(), 1))
