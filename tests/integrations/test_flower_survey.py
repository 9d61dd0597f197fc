"""A survey over Flower: on a real SuperLink with three SuperNodes, and on a fake grid where nodes fail."""

import json
import subprocess
import sys
import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from flwr.app import Error, Message, RecordDict
from flwr.common.constant import ErrorCode

import fedskew as fs
from fedskew.diagnosis.survey import storage
from fedskew.diagnosis.survey.survey import record_of
from fedskew.integrations import flower_survey
from fedskew.integrations.flower_survey import answer_survey, run_survey

from support.flower_runtime import HOST, flower_runtime
from support.paths import ROOT

APP = ROOT / "examples" / "flower-survey"
SECRET = "Ada Lovelace"


def table_of(name):
    """The labels at south are inverted."""
    rng = np.random.default_rng(list(name.encode()))
    dose, weight, noise = rng.normal(size=(3, 300)).round(3)
    sick = (dose + weight + noise / 3 > 0) != (name == "south")
    columns = {"visit": rng.permutation(300), "dose": dose, "weight": weight}
    return pd.DataFrame(columns | {"ward": rng.choice(["a", "b"], 300), "sick": np.where(sick, "yes", "no")})


def in_process(survey, sites, **policies):
    while not survey.done:
        survey = survey.receive(
            fs.summarize(survey.request, x, client=name, policy=policies.get(name))
            for name, x in sites.items()
        )
    return survey.result


def test_three_supernodes_give_the_diagnosis_of_a_survey_in_one_process(tmp_path):
    files = {name: tmp_path / f"{name}.csv" for name in ("north", "east", "south")}
    for name, file in files.items():
        table_of(name).to_csv(file, index=False)
    policy = tmp_path / "policy.toml"
    policy.write_text('min_rows = 7\nlog = "sent.jsonl"\n')
    nodes = [{"name": name, "data": file} for name, file in files.items()]
    nodes[0]["policy"] = policy
    with flower_runtime(nodes) as flower:
        printed = flower.run(APP, {"label": "sick", "ignore": "visit", "seed": 3, "out": tmp_path / "out"})
        assert {host for host, _ in flower.listening()} == {HOST}

    sent = map(json.loads, (tmp_path / "sent.jsonl").read_text("utf-8").splitlines())
    assert [entry["round"] for entry in sent] == [1, 2, 3]
    survey = fs.Survey("sick", ignore=["visit"], seed=3)
    expected = in_process(survey, {name: fs.read(file) for name, file in files.items()}, north=policy)
    assert (tmp_path / "out/diagnosis.json").read_text("utf-8") == json.dumps(expected.to_dict())
    assert "labelling" in expected.causes
    assert "south" in expected.clients
    assert str(expected).splitlines()[0] in printed
    assert "south" in (tmp_path / "out/report.html").read_text("utf-8")


class FakeGrid:
    """Node n runs handler n, counting from 1. One that gives None is silent, and `gone` takes no message."""

    def __init__(self, *handlers):
        self.handlers, self.replies, self.asked = dict(enumerate(handlers, 1)), {}, []

    def get_node_ids(self):
        return list(self.handlers)

    def push_messages(self, messages):
        for message in messages:
            assert message.metadata.message_type == "query.survey"
            self.asked.append(node := message.metadata.dst_node_id)
            key = message.metadata.__dict__["_message_id"] = str(len(self.asked))
            self.replies[key] = self.handlers[node](message)
            yield "" if self.replies[key] is gone else key

    def pull_messages(self, keys):
        return [self.replies[key] for key in keys if self.replies[key] is not None]


@pytest.fixture(autouse=True)
def inside_a_run(monkeypatch):
    """Newer versions of Flower make a message only inside a run."""
    monkeypatch.setattr(flower_survey, "_POLL_SECONDS", 0.01)
    with suppress(ImportError):
        from flwr.supercore.task_identity import TaskIdentity

        for name in ("_task_id", "_run_id", "_node_id"):
            monkeypatch.setattr(TaskIdentity, name, 1)


def site(name, x=None, **options):
    return lambda message: answer_survey(message, table_of(name) if x is None else x, client=name, **options)


def in_turn(*handlers):
    turns = iter(handlers)
    return lambda message: next(turns)(message)


def silent(message):
    return None


def gone(message):
    return gone


def lost(code):
    """What the SuperLink replies for a node that left after it was asked."""
    return lambda message: Message(Error(code, "unavailable"), reply_to=message)


def raising(message):
    """What Flower replies for an exception in a handler."""
    return Message(Error(2, f"<class 'ValueError'>:<'{SECRET}'>"), reply_to=message)


def empty(message):
    return Message(RecordDict(), reply_to=message)


def cut_short(message):
    content = flower_survey._unpacked(site("west")(message))
    return Message(flower_survey._packed(content[:-100]), reply_to=message)


def first_request():
    return flower_survey._packed(storage.to_bytes(record_of(fs.Survey("sick").request)))


def of_another_survey(message):
    message.content = first_request()
    return site("west")(message)


def surveyed(grid):
    with pytest.warns(fs.FedSkewWarning) as caught:
        result = run_survey(grid, fs.Survey("sick"), timeout=0.2)
    return result, [str(each.message) for each in caught if each.category is fs.FedSkewWarning]


@pytest.mark.parametrize(
    ("handler", "cause"),
    [
        (site("west", table_of("west").drop(columns="sick")), "west could not answer"),
        (raising, "Look at that site's log"),
        (silent, "no reply within 0.2 seconds"),
        (gone, "no longer connected"),
        (lost(ErrorCode.NODE_UNAVAILABLE), "no longer connected"),
        (lost(ErrorCode.MESSAGE_UNAVAILABLE), "no longer connected"),
        (empty, "not from run_survey or answer_survey"),
        (cut_short, "damaged"),
        (site("north", table_of("west")), "Two summaries are from north"),
        (site("west", table_of("north")), "the same rows"),
    ],
    ids=[
        "failing",
        "raising",
        "silent",
        "gone",
        "offline",
        "removed",
        "empty",
        "damaged",
        "same name",
        "same rows",
    ],
)
def test_a_bad_node_is_named_and_the_others_go_on(handler, cause):
    grid = FakeGrid(site("north"), handler, site("south"))
    result, (warning,) = surveyed(grid)
    assert warning.startswith("Node 2 ")
    assert cause in warning
    assert SECRET not in warning
    assert grid.asked == [1, 2, 3, 1, 3, 1, 3]
    expected = in_process(fs.Survey("sick"), {name: table_of(name) for name in ("north", "south")}).to_dict()
    assert json.dumps(result.to_dict()) == json.dumps(expected | {"notes": [warning, *expected["notes"]]})


@pytest.mark.parametrize("number", [2, 3])
@pytest.mark.parametrize("handler", [silent, gone, of_another_survey])
def test_a_node_that_drops_out_later_is_named_by_its_site(handler, number):
    west = in_turn(*[site("west")] * (number - 1), handler)
    result, said = surveyed(FakeGrid(site("north"), site("south"), west))
    assert said[0].startswith(f"Node 3 (west) is left out of the survey in round {number}.")
    assert [row["client"] for row in result.by_client] == ["north", "south"]
    assert any("leaves out west" in finding for finding in result.findings)


@pytest.mark.parametrize(("first", "left"), [(site("north"), "only north"), (gone, "none")])
def test_too_few_sites_end_the_survey_with_each_nodes_cause(first, left):
    with pytest.warns(fs.FedSkewWarning) as caught, pytest.raises(fs.FedSkewError) as failure:
        run_survey(FakeGrid(first, raising), fs.Survey("sick"))
    opening = f"A diagnosis compares sites, but {left} has answered."
    causes = [str(each.message) for each in caught if each.category is fs.FedSkewWarning]
    assert str(failure.value) == " ".join([opening, *causes])
    assert causes[-1].startswith("Node 2 ")


def test_a_nodes_policy_holds_and_its_data_is_not_read_past_the_budget(tmp_path, caplog):
    policy, reads = tmp_path / "policy.toml", []
    policy.write_text('epsilon = 8\nbudget = 10\nlog = "sent.jsonl"\n')

    def load():
        reads.append(1)
        return table_of("west")

    grid = FakeGrid(site("north"), site("south", epsilon=2), site("west", load, policy=policy))
    codebook = {"dose": (-3, 3), "weight": (-3, 3), "sick": ["no", "yes"]}
    result = run_survey(grid, fs.Survey("sick", codebook=codebook))
    assert "south and west used differential privacy, with an epsilon of 2 to 8" in " ".join(result.notes)
    with pytest.warns(fs.FedSkewWarning, match="west could not answer"):
        run_survey(grid, fs.Survey("sick", codebook=codebook))
    assert len(reads) == 3
    assert "has a budget of 10" in caplog.text


def test_a_request_lives_as_long_as_its_reply_is_waited_for():
    week, lives = 7 * 24 * 3600, []

    def north(message):
        lives.append(message.metadata.ttl)
        return site("north")(message)

    run_survey(FakeGrid(north, site("south")), fs.Survey("sick"), timeout=week)
    assert len(lives) == 3
    assert min(lives) > week


def test_a_survey_waits_for_its_nodes():
    grid = FakeGrid(site("north"), site("east"), site("south"))
    with pytest.raises(fs.FedSkewError, match="needs 4 nodes, and has 3"):
        run_survey(grid, fs.Survey("sick"), nodes=4, timeout=0.05)
    grid.get_node_ids = iter([[], [1, 2], [1, 2, 3]]).__next__
    assert len(run_survey(grid, fs.Survey("sick"), nodes=3).by_client) == 3


@pytest.mark.parametrize("wrong", [{"survey": "sick"}, {"nodes": 1}, {"timeout": 0}])
def test_a_wrong_argument_is_named(wrong):
    with pytest.raises(fs.FedSkewError, match=next(iter(wrong))):
        run_survey(FakeGrid(), **{"survey": fs.Survey()} | wrong)


@pytest.mark.parametrize("fault", ["file", "loader", "warning", "name"])
def test_no_cell_leaves_a_site_in_an_error(fault, tmp_path, caplog):
    file = tmp_path / "west.csv"
    file.write_text(f"dose,sick\n1,no\n2,yes\n3,no,{SECRET},4\n5,yes\n", "utf-8")
    handler = {
        "file": site("west", file),
        "loader": site("west", lambda: float(SECRET)),
        "warning": site("west", lambda: warnings.warn(SECRET, fs.FedSkewWarning, stacklevel=1)),
        "name": site([SECRET], table_of("west")),
    }[fault]
    reply = handler(Message(first_request(), 1, "query.survey"))
    name = "A site" if fault == "name" else "west"
    assert not reply.has_content()
    assert reply.error.reason == f"{name} could not answer the survey. Look at that site's log for the cause."
    assert SECRET in caplog.text


@pytest.mark.parametrize(("library", "error"), [("flwr", "pip install flwr "), ("flwr_datasets", None)])
def test_only_flwr_is_needed(library, error):
    code = f"import sys; sys.modules['{library}'] = None; import fedskew.integrations.flower_survey"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert error in run.stderr if error else run.returncode == 0
