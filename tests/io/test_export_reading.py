"""An export reads back as it was split, or says why not."""

import json
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest

import fedskew as fs

pytestmark = pytest.mark.usefixtures("shell")
TABLES = ["parquet", "csv", "npz", "jsonl", "leaf"]


@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_a_file_that_is_cut_short_is_named(shell, table, form):
    fs.export(fs.partition(table, label="y", clients=3), table, "out", form)
    path = Path(f"out/client_1/train.{form}")
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-30]))
    for command in ("show", "diagnose"):
        assert f"{path} has 70 rows, but the manifest lists 100" in shell.error(command, "out")
    assert len(fs.read(f"out/*/*.{form}")) == 270
    path.unlink()
    with pytest.raises(fs.FedSkewError, match=f"lacks 'client_1/train.{form}'"):
        fs.read("out")


def test_a_missing_image_is_noticed(shell, digits):
    x, y = digits[0][:40], digits[1][:40]
    fs.export(fs.partition(y, clients=2), (x, y), "out", "imagefolder")
    assert len(fs.read("out/client_0/train")) == 20
    next(Path("out/client_1/train").glob("*/*")).unlink()
    assert "has 19 rows, but the manifest lists 20" in shell.error("show", "out")


@pytest.mark.parametrize("form", [*TABLES, "imagefolder"])
def test_the_diagnosis_of_an_export_knows_the_subjects(shell, form):
    """The rows of a patient are nearly the same, which passes for skew if the patients are not known."""
    rng = np.random.default_rng(0)
    patient = rng.permutation(np.arange(600) // 10)
    x = (rng.integers(200, size=(60, 5, 5))[patient] + rng.integers(9, size=(600, 5, 5))).astype(np.uint8)
    y = rng.integers(2, size=600)
    fs.export(fs.partition(y, clients=3, subject=patient, test=0.2), (x, y), "out", form)
    assert json.loads(shell("diagnose", "out", "--json").stdout)["kinds"] == []
    assert fs.diagnose(fs.read("out:train")).kinds == frozenset()
    shell("split", "out", "--clients", 2, "-o", "again.npz")
    manifest = json.loads(Path("out/manifest.json").read_text())
    Path("out/manifest.json").write_text(json.dumps(manifest | {"other_files": []}))
    assert "feature-skew" in json.loads(shell("diagnose", "out", "--json").stdout)["kinds"]


@pytest.mark.parametrize("form", TABLES)
def test_a_column_of_subjects_is_kept_and_is_no_feature(table, form):
    frame = table[["dose", "y"]].assign(patient=np.arange(300) % 50)
    part = fs.partition(frame, label="y", clients=2, subject="patient", test=0.2)
    fs.export(part, frame, "out", form)
    rows = np.concatenate([side[k] for k in part for side in (part.train, part.test)])
    assert np.load("out/subjects.npy").tolist() == frame.patient[rows].tolist()
    assert fs.read("out").x.shape == (300, 1)
    fs.export(part, frame, "out", form, overwrite=True)


@pytest.mark.parametrize("form", TABLES)
def test_one_hot_labels_read_back(shell, form):
    y = np.eye(3, dtype=np.float32)[np.arange(60) % 3]
    data = fs.read({"v": np.arange(60.0), "y3": np.ones(60), "y": y}, "y")
    part = fs.partition(data, fs.Shards(1), clients=3)
    fs.export(part, data, "out", form)
    back = fs.read("out")
    assert np.array_equal(np.stack(back.y), y[np.concatenate(list(part.values()))])
    assert back.x.shape == (60, 2)
    assert json.loads(shell("show", "out", "--json").stdout)["counts"] == part.counts.tolist()


@pytest.mark.parametrize("form", TABLES)
def test_the_names_of_the_classes_read_back(shell, form):
    rows = datasets.Dataset.from_dict({"v": np.arange(20.0), "y": [0, 1] * 10})
    rows = rows.cast_column("y", datasets.ClassLabel(names=["well", "ill"]))
    fs.export(fs.partition(rows, label="y", clients=2), rows, "out", form)
    assert json.loads(shell("show", "out", "--json").stdout)["class_names"] == ["well", "ill"]


@pytest.mark.parametrize("form", ["parquet", "csv", "npz", "jsonl"])
def test_what_was_said_of_the_columns_reads_back(form):
    frame = pd.DataFrame({"zip": np.arange(40) % 5, "v": 0.5, "y": np.arange(40) % 4 - 1})
    frame.index = pd.Index(np.arange(40) * 2, name="row")
    data = fs.read(frame, "y", kinds={"zip": "category"}, unlabelled=False)
    fs.export(fs.partition(data, clients=2), data, "out", form)
    back = fs.read("out")
    features = {name: kind for name, (role, kind) in back.schema.items() if role == "feature"}
    assert features == {"zip": "category", "v": "number"}
    assert fs.partition(back, clients=1).classes.tolist() == [-1, 0, 1, 2]


@pytest.mark.parametrize("ignored", [[], ["x", "y"]])
def test_columns_called_x_and_y_do_not_take_the_place_of_the_arrays(ignored):
    frame = pd.DataFrame({"x": np.arange(6), "y": 7, "v": 0.5, "kind": [0, 1] * 3})
    data = fs.read(frame, "kind", ignore=ignored)
    fs.export(fs.partition(data, clients=1), data, "out", "npz")
    back = fs.read("out")
    assert back.y.tolist() == frame.kind.tolist()
    x = back.x if ignored else back.x.to_pandas()
    assert np.array_equal(x, frame.drop(columns=["kind", *ignored]))


def test_an_export_shows_its_recipe_and_is_not_shifted_again(shell, table):
    part = fs.partition(table, label="y", clients=2, shifts=[fs.SwapLabels([("cat", "dog")], share=1)])
    fs.export(part, table, "out")
    shown = shell("show", "out").stdout
    assert repr(part.recipe) in shown
    assert "Made elsewhere" not in shown
    assert json.loads(shell("show", "out", "--json").stdout)["counts"] == part.counts[:, [1, 0, 2]].tolist()


def test_an_earlier_split_finds_its_subjects_in_the_data(table):
    kept = np.arange(300) > 0
    frame = table.assign(patient=np.where(kept, np.arange(300) % 50, np.nan))
    part = fs.partition(frame, label="y", clients=2, subject="patient", keep=kept)
    part.save("new.npz")
    with np.load("new.npz") as arrays:
        np.savez("old.npz", **{key: arrays[key] for key in arrays if key != "subjects"})
    fs.export(fs.load("old.npz"), frame, "out")
    assert np.load("out/subjects.npy").tolist() == frame.patient[np.concatenate([part[0], part[1]])].tolist()


def test_an_export_inside_its_source_gets_a_warning(shell, table):
    Path("data").mkdir()
    table.to_parquet("data/t.parquet")
    fs.export(fs.partition(table, label="y", clients=2), "data", "data/clients")
    with pytest.warns(fs.FedSkewWarning, match="holds the export clients"):
        fs.read("data")
