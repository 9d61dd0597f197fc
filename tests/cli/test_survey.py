"""fedskew survey and fedskew summarize."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import fedskew as fs
from fedskew.diagnosis.survey.storage import Revisions

from support.surveying import (
    CODEBOOK,
    NAMES,
    contents,
    equal_sites,
    inverted,
    patients,
    surveyed,
)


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
    assert found["training"]["shared"]["score"] == pytest.approx(expected.training["shared"].score, abs=0.05)
    assert "Found: same-features" in shell("survey", "study", "*-3.npz", "--html", "r.html").stdout
    assert "west" in Path("r.html").read_text("utf-8")
    assert fs.Survey.load("study").result.clients == ("west",)
    assert "The noise has a standard deviation" in shell("show", "west-2.npz").stdout
    assert "asks each site for" in shell("show", "study/request-3.npz").stdout
    sent = json.loads(shell("show", "west-1.npz", "--json").stdout)["sums"]
    assert sent["size"] == pytest.approx([300], abs=15)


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


@pytest.mark.parametrize("settings", [["--label", "ill"], []])
def test_force_starts_again_with_the_same_settings(shell, sites, settings):
    first = answer(shell, 1)
    shell("survey", "study", *first)
    assert "Round 2" in shell("survey", "study", *settings).stdout
    assert "Round 1" in shell("survey", "study", *settings, "--force").stdout
    assert "label='ill'" in shell("show", "study/request-1.npz").stdout
    assert sorted(contents("study")) == ["request-1.npz", "survey.npz"]
    assert "belongs to another survey" in shell.error("survey", "study", *first)


@pytest.mark.parametrize("file", ["codebook.toml", "codebook.json", "codebook.csv"])
def test_a_codebook_and_a_policy_give_differential_privacy(shell, sites, file):
    Path("codebook.toml").write_text("".join(f'"{k}" = {json.dumps(v)}\n' for k, v in CODEBOOK.items()))
    Path("codebook.json").write_text(json.dumps(CODEBOOK))
    patients(99).to_csv("codebook.csv", index=False)
    Path("policy.toml").write_text('epsilon = 50\nbudget = 600\nlog = "sent.jsonl"\n')
    site = ["summarize", "study/request-1.npz", "gone.csv", "--name", "west", "--policy", "policy.toml"]
    assert "needs a survey with a codebook" in shell.error(*site)
    shell("survey", "study", "--label", "ill", "--codebook", file, "--force")
    for number in (1, 2, 3):
        printed = shell("survey", "study", *answer(shell, number, "--policy", "policy.toml"), "--json").stdout
    assert json.loads(printed)["by_cause"]["labelling"]["clients"] == ["west"]
    assert "with epsilon 50" in shell("show", "west-3.npz").stdout
    assert "with an epsilon of 50" in shell("survey", "study").stdout
