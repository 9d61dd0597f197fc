"""Files of format version 1, as releases 0.2.0 and 0.3.0 wrote them."""

import json
import shutil

import numpy as np
import pytest

import fedskew as fs

from support.paths import SAMPLES
from support.shell import Shell

FIRST, LAST = SAMPLES / "survey-v1", SAMPLES / "release-0.3.0"
RECORDED = json.loads((LAST / "surveys.json").read_text())
MESSAGES = {f"request-{number}": fs.Request for number in (1, 2, 3)}
MESSAGES |= {f"{site}-{number}": fs.Summary for site in "ab" for number in (1, 2, 3)}
FILES = MESSAGES | {f"survey-{stage}": fs.Survey for stage in (1, 2, 3, "done")}


def entries(path):
    with np.load(path) as archive:
        return dict(archive)


def result_of(name):
    return fs.Survey.load(LAST / f"{name}.npz").result


def statuses(result):
    return [answer.status for answer in result.tests.values()]


@pytest.mark.parametrize("name", FILES)
def test_a_file_is_saved_again_unchanged(name, tmp_path):
    FILES[name].load(FIRST / f"{name}.npz").save(tmp_path / "again.npz")
    np.testing.assert_equal(entries(tmp_path / "again.npz"), entries(FIRST / f"{name}.npz"))


@pytest.mark.parametrize("name", MESSAGES)
def test_a_message_shows_every_array_and_warns_that_it_gives_rows_away(name):
    file = FIRST / f"{name}.npz"
    text, arrays = Shell()("show", file).stdout, entries(file)
    assert MESSAGES[name].load(file).round == int(name[-1])
    assert "rows can be rebuilt" in text
    shapes = [each.shape for key, each in arrays.items() if key not in ("holds", "format_version", "meta")]
    shown = [line.partition("an array of shape ")[2] for line in text.splitlines()]
    assert sorted(filter(None, shown)) == sorted(map(str, shapes))


def test_a_summary_shows_its_values_and_with_json_its_numbers():
    file = FIRST / "a-2.npz"
    assert fs.Summary.load(file).client == "a"
    assert "client: 'a'" in Shell()("show", file).stdout.splitlines()
    full = json.loads(Shell()("show", file, "--json").stdout)
    assert full["body"]["sums"]["by_label"] == entries(file)["body.sums.by_label"].tolist()


@pytest.mark.parametrize("number", [1, 2, 3])
def test_an_unfinished_survey_says_to_start_again(number):
    survey = fs.Survey.load(FIRST / f"survey-{number}.npz")
    request = fs.Request.load(FIRST / f"request-{number}.npz")
    assert repr(survey) == f"<Survey, waiting for round {number} of 3>"
    for go_on in (
        lambda: survey.request,
        lambda: survey.result,
        lambda: fs.summarize(request, np.zeros((20, 2)), client="a"),
        lambda: fs.Survey().receive([fs.Summary.load(FIRST / f"a-{number}.npz")]),
    ):
        with pytest.raises(fs.FedSkewError, match="Start it again"):
            go_on()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda arrays: arrays.pop("body.sums.mass"), "lacks the entry 'body.sums.mass'"),
        (lambda arrays: arrays.update(rows=np.ones(3)), "'rows' that belongs to nothing"),
        (lambda arrays: arrays.update({"body.sums.mass": np.array(["Ann"])}), "holds no numbers"),
        (lambda arrays: arrays["body.sums.mass"].fill(np.nan), "not all numbers"),
        (lambda arrays: arrays.update(entries(FIRST / "request-1.npz"), holds="summary"), "damaged"),
        (lambda arrays: arrays.update(format_version=0), "unknown format version"),
        (lambda arrays: arrays.update(rows=np.zeros(257 << 20, np.uint8)), "would unpack to 257 MB"),
    ],
)
def test_a_damaged_summary_is_refused(change, cause, tmp_path):
    change(arrays := entries(FIRST / "a-2.npz"))
    np.savez_compressed(tmp_path / "bad.npz", **arrays)
    with pytest.raises(fs.FedSkewError, match=cause):
        fs.Summary.load(tmp_path / "bad.npz")


def test_a_survey_whose_sums_do_not_fit_gives_no_result(tmp_path):
    arrays = entries(FIRST / "survey-done.npz")
    arrays["rounds.2.answers.0.body.cells.0.sums"] = np.zeros((1, 1000))
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(fs.FedSkewError, match="damaged"):
        _ = fs.Survey.load(tmp_path / "bad.npz").result


def test_an_inverted_label_is_still_found():
    found = fs.Survey.load(FIRST / "survey-done.npz").result
    expected = json.loads((FIRST / "result.json").read_text())
    assert (sorted(found.causes), found.advice) == (expected["causes"], expected["advice"])
    assert found.training["shared"].score == pytest.approx(expected["shared"], abs=1e-6)
    assert found.tests["P(y|x)"].status == "differs"


@pytest.mark.parametrize("name", RECORDED)
def test_the_scores_advice_and_groups_are_those_of_the_release(name):
    found, expected = result_of(name), RECORDED[name]
    assert (found.advice, list(map(list, found.groups))) == (expected["advice"], expected["groups"])
    assert {way: each.score for way, each in found.training.items()} == pytest.approx(expected["scores"])
    assert found.causes <= set(expected["causes"])


def test_a_moved_column_is_named_with_its_site_and_those_left_out():
    found = result_of("shift")
    assert (found.causes, found.clients, found.columns) == ({"features"}, ("s4",), ("x1",))
    assert statuses(found) == ["same", "differs", "differs", "undetermined"]
    assert "cannot allow for that" in found.tests["P(y|x)"].reason
    assert found.headline.endswith("This leaves out s3 and s1.")
    assert [row["rows"] for row in found.by_client] == [80, 80, 80]


def test_withheld_labels_are_not_taken_for_a_label_mix():
    found = result_of("rare-labels")
    assert not found.causes
    assert "differs" not in statuses(found)
    assert "withheld" in found.tests["P(y)"].reason


def test_a_label_mix_beside_an_inverted_site_is_not_put_down_to_the_features():
    found = result_of("mix-and-inversion")
    assert statuses(found) == ["differs", "differs", "differs", "undetermined"]
    assert not found.causes
    assert "mixed" in found.also_fits


def test_the_command_prints_and_reports_a_converted_result_which_can_be_saved(tmp_path):
    shutil.copy(LAST / "shift.npz", tmp_path / "survey.npz")
    text = " ".join(Shell()("survey", tmp_path, "--html", tmp_path / "report.html").stdout.split())
    assert "converted from a survey of format version 1" in text
    assert "Treat its files as you would the rows" in text
    assert "format version 1" in (tmp_path / "report.html").read_text()
    (found := result_of("shift")).save(tmp_path / "found.json")
    assert fs.Diagnosis.load(tmp_path / "found.json").to_dict() == found.to_dict()
