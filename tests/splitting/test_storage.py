"""The saved split."""

import pickle

import numpy as np
import pandas as pd
import pytest

import fedskew as fs

from support.paths import SAMPLES

Y = np.arange(600) % 3


def test_one_part_saves_as_json_and_the_truth_pickles(tmp_path):
    part = fs.partition(Y, fs.LabelGroups(2), clients=2, test=0.2)
    part.train.save(tmp_path / "t.json")
    assert fs.load(tmp_path / "t.json", Y) == part.train
    assert pickle.loads(pickle.dumps(part.truth))["label-groups"]["group"].tolist() == [0, 1]


def test_format_version_2_opens_whole():
    """The sample was written by fedskew 0.2.0, and must never be written again."""
    samples = SAMPLES
    part, table = fs.load(samples / "split-v2.npz"), pd.read_csv(samples / "split-v2-table.csv")
    x, y, client = part.bind(table[["y", "centre", "dose", "age"]]).arrays()
    np.testing.assert_allclose(x[["age", "dose"]], table[["shifted_age", "shifted_dose"]])
    assert (y.tolist(), client.tolist()) == (table.shifted_y.tolist(), table.client.tolist())
    assert (part.test.owner >= 0).tolist() == table.is_test.tolist()
    assert part.classes.tolist() == [0, 1, 2]
    assert "'centre'" in part.like(table[["y", "centre"]]).notes[0]
    with pytest.raises(fs.FedSkewError, match="'centre' decided the split"):
        part.bind(table.assign(centre=table.centre.to_numpy()[::-1]))


def test_a_recipe_of_version_2_gives_its_rows():
    recipe = fs.Recipe.from_json((SAMPLES / "recipe-v2.json").read_text())
    assert recipe == fs.Recipe(fs.ClassesPerClient(2), clients=4, sizes=[20, 20, 10, 10], test=0.2, seed=1)
    assert fs.partition(np.arange(100) % 4, recipe).sizes.tolist() == [20, 20, 10, 10]


def test_a_split_with_ids_subjects_and_typed_notes_opens_whole():
    row = np.arange(100)
    table = {"y": row % 4, "site": row // 10, "region": row // 50, "patient": row // 2}
    part = fs.load(SAMPLES / "split-v2-records.npz", table)
    assert part.like(table) == part
    assert all(np.array_equal(stage.owner[::2], stage.owner[1::2]) for stage in part.stages(2))
    assert part.select("1").names.tolist() == ["1/0", "1/1"]
    assert "with fedskew 0.3.0" in part.describe()
