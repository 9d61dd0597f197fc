"""A site's policy, which neither a request nor an argument loosens."""

import json

import numpy as np
import pytest

import fedskew as fs
from fedskew.diagnosis.survey.storage import locked

from support.surveying import CODEBOOK, answers, patients, sums_of


@pytest.fixture
def policy(tmp_path):
    def written(text):
        (tmp_path / "policy.toml").write_text(text, "utf-8")
        return tmp_path / "policy.toml"

    return written


def first(policy, survey=None, **options):
    x = patients(0).assign(who=np.arange(300) // 6)
    survey = survey or fs.Survey("ill", codebook=CODEBOOK)
    return fs.summarize(survey.request, x, client="a", policy=policy, **options)


def test_only_the_listed_columns_are_used(policy):
    file = policy('columns = ["Age", "ill"]')
    assert list(sums_of(first(file, fs.Survey("ill")))) == ["size", "label", "column age"]
    with pytest.raises(fs.FedSkewError, match="needs 'ward', which this site's policy does not allow"):
        first(file, fs.Survey("ward"))
    with pytest.warns(fs.FedSkewWarning, match="count as missing"):
        assert sums_of(first(file))["column ward"] == pytest.approx([0, 0, 0, 0, 300], abs=30)


def test_the_subject_and_the_limits_hold(policy):
    file = policy('subject = "who"\nmin_rows = 10')
    summary = first(file, fs.Survey("ill", subject="ward"), min_rows=1)
    assert sums_of(summary)["size"] == pytest.approx([50], abs=20)
    assert "at least 10 rows" in str(summary)
    assert "at least 12 rows" in str(first(file, fs.Survey("ill"), min_rows=12))
    with pytest.raises(fs.FedSkewError, match="policy's subject is 'who'"):
        first(file, subject=np.arange(300))


def test_epsilon_can_only_be_lowered(policy):
    file = policy("epsilon = 2")
    assert (first(file).epsilon, first(file, epsilon=1).epsilon) == (2, 1)
    with pytest.raises(fs.FedSkewError, match="epsilon of 2 at most"):
        first(file, epsilon=3)
    with pytest.raises(fs.FedSkewError, match="delta of 1e-06 at most"):
        first(file, delta=0.1)
    with pytest.raises(fs.FedSkewError, match="needs a survey with a codebook"):
        first(file, fs.Survey("ill"))


def test_a_survey_costs_its_epsilon_once_and_a_repeated_round_again(policy, tmp_path):
    file, survey, sent = (
        policy('epsilon = 2\nbudget = 5\nlog = "log.jsonl"'),
        fs.Survey("ill", codebook=CODEBOOK),
        [],
    )
    while not survey.done:
        request = survey.request
        sent += answers(survey, {"a": patients(0)}, policy=file)
        survey = survey.receive([sent[-1], *answers(survey, {"b": patients(1)})])
    sent.append(fs.summarize(request, patients(0), client="a", policy=file))
    with pytest.raises(
        fs.FedSkewError, match=r"epsilon to 6, and its policy has a budget of 5.*shows 4 as spent"
    ):
        fs.summarize(request, "no data is looked at", client="a", policy=file)
    with pytest.raises(fs.FedSkewError, match="epsilon to 6"):
        first(file)
    sent.append(first(file, epsilon=1))
    log = [json.loads(line) for line in (tmp_path / "log.jsonl").read_text().splitlines()]
    assert [(each["round"], each["epsilon"]) for each in log] == [(1, 2), (2, 2), (3, 2), (3, 2), (1, 1)]
    assert [str(fs.Summary.load(tmp_path / each["copy"])) for each in log] == list(map(str, sent))


def test_a_log_that_is_in_use_or_damaged_stops_the_site(policy, tmp_path):
    file, log = policy('epsilon = 1\nbudget = 5\nlog = "log.jsonl"'), tmp_path / "log.jsonl"
    with locked(log), pytest.raises(fs.FedSkewError, match="Another process"):
        first(file)
    log.write_text('{"survey": "a", "eps')
    with pytest.raises(fs.FedSkewError, match="cannot be read as the log"):
        first(file)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epsilom = 1", "unknown key 'epsilom'. Did you mean 'epsilon'"),
        ("epsilon = -1", "epsilon in"),
        ('columns = "age"', "must be a list"),
        ("budget = 3", "needs a log"),
        ('budget = 3\nlog = "log.jsonl"', "give epsilon="),
        ('subject = "whom"', "no column 'whom'"),
        ("epsilon: 1", "cannot be read as a policy"),
    ],
)
def test_a_wrong_policy_is_named(policy, text, message):
    with pytest.raises(fs.FedSkewError, match=message):
        first(policy(text))


def test_a_failure_on_the_rows_costs_what_an_answer_does(policy):
    file, request = (
        policy('epsilon = 2\nbudget = 3\nlog = "log.jsonl"'),
        fs.Survey("ill", codebook=CODEBOOK).request,
    )
    with pytest.raises(fs.FedSkewError, match="cannot read column 'ward'"):
        fs.summarize(request, patients(0).assign(ward=[[1]] * 300), client="a", policy=file)
    with pytest.raises(fs.FedSkewError, match="shows 2 as spent"):
        first(file)
