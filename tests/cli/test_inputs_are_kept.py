"""No command writes over a file that it reads, even with --force."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fedskew as fs


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def inputs(shell, table):
    table.to_csv("t.csv", index=False)
    table.to_csv("other.csv", index=False)
    np.savez("d-stage0.npz", x=np.zeros((8, 2)), y=np.arange(8) % 2)
    for row in range(4):
        Path(f"photos/{row % 2}").mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4)).save(f"photos/{row % 2}/{row}.png")
    shell("split", "photos", "--clients", 2, "-o", "photos.npz")
    shell("split", "t.csv", "--label", "y", "--clients", 2, "--test", 0.2, "-o", "s.npz")
    shell("export", "s.npz", "t.csv", "-o", "e")
    shell("split", "e:test", "--clients", 2, "-o", "e.npz")
    Path("link").symlink_to("e")
    shell("survey", "study", "--label", "y")
    shell("summarize", "study/request-1.npz", "t.csv", "--name", "a")


@pytest.mark.parametrize(
    "command",
    [
        "export e.npz e:test -o e",
        "export e.npz link:test -o e",
        "export e.npz e/*/test.parquet --label y -o link",
        "split d-stage0.npz:train --clients 2 -o d-stage0.npz",
        "split d-*.npz --clients 2 --stages 1 -o d.npz",
        "split t.csv --recipe s.npz -o s.npz",
        "show photos.npz photos --plot photos/1/3.png",
        "diagnose t.csv --label y --client site --html t.csv",
        "diagnose t.csv --split s.npz --html s.npz",
        "diagnose t.csv --label y --against other.csv --html other.csv",
        "summarize study/request-1.npz t.csv --name a -o t.csv",
        "summarize study/request-1.npz t.csv --name a -o study/request-1.npz",
        "survey study --html study/survey.npz",
        "survey study a-1.npz --html a-1.npz",
    ],
)
def test_a_command_leaves_its_input_alone(shell, inputs, command):
    before = contents()
    assert "would replace the input" in shell.error(*command.split(), "--force")
    assert contents() == before


def test_an_export_from_python_leaves_its_source_alone(inputs):
    before = contents()
    for source in ("e:test", fs.read("e:test")):
        with pytest.raises(fs.FedSkewError, match="would replace the input"):
            fs.export(fs.load("e.npz"), source, "e", overwrite=True)
    assert contents() == before
