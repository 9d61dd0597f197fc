"""A whole protocol gives the same rows and values in the shell, in an export and in each integration."""

import json
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest

import fedskew as fs
from fedskew.integrations import huggingface, torch
from fedskew.integrations.flower import Partitioner

from support.paths import SAMPLES

SCHEME = fs.Nested("site", fs.Dirichlet(1, "per-client"), each=2)
OPTIONS = {
    "label": "y",
    "val": 0.2,
    "test": 0.2,
    "min_train": 4,
    "order": "age",
    "keep": fs.LongTail(2),
    "public": 20,
    "unseen": ["south"],
    "shifts": [
        fs.LabelNoise(0.5, clients=[0, 3], on="train"),
        fs.Drift(fs.Noise([1], columns=["dose"], on=["train", "test"]), 2, 8, stagger=0.5),
    ],
}
FLAGS = """--label y --scheme nested:by=site,each=2,scheme=dirichlet:alpha=1,variant=per-client --val 0.2
--test 0.2 --min-train 4 --order age --keep long-tail:ratio=2 --public 20 --unseen south
--shift label-noise:rate=0.5,clients=0,3,on=train
--shift drift:start=2,end=8,stagger=0.5,shift=noise:sigma=[1],columns=[dose],on=train,test"""


@pytest.fixture
def rows(table):
    return table.drop(columns="zip").fillna(0)


def same(got, x, y):
    np.testing.assert_allclose(np.array(got["dose"], float), x["dose"])
    assert list(got["y"]) == y.tolist()


@pytest.mark.parametrize("name", ["train", "val", "test"])
def test_each_integration_gives_the_federations_values(rows, name):
    part, dataset = fs.partition(rows, SCHEME, **OPTIONS), datasets.Dataset.from_pandas(rows)
    some, flower = getattr(part, name), Partitioner(SCHEME, **OPTIONS)
    flower.dataset = dataset
    x, y = some.bind(rows).at(6)[3]
    same(huggingface.client_datasets(dataset, some.select([3]), round=6)[0], x, y)
    for items in (torch.client_datasets(rows, some, round=6)[3], torch.client_datasets(rows, some)[3].at(6)):
        same({"dose": [item[0]["dose"] for item in items], "y": [item[1] for item in items]}, x, y)
    load = flower.load_partition if name == "train" else getattr(flower, f"load_{name}_partition")
    got = load(3, round=6)
    assert sorted(zip(got["dose"], got["y"], strict=True)) == sorted(zip(x.dose, y, strict=True))
    same(flower.load_public(), *part.bind(rows).public)


def test_the_shell_makes_shows_and_exports_the_same_protocol(rows, shell):
    rows.to_csv("rows.csv", index=False)
    shell("split", "rows.csv", *FLAGS.split(), "-o", "split.npz")
    fed = fs.partition(rows, SCHEME, **OPTIONS).bind(rows)
    assert fs.load("split.npz").recipe == fed.partition.recipe
    shown = shell("show", "split.npz").stdout
    assert all(words in shown for words in ("Parts: train", "20 rows public", "south/0 and south/1"))
    shell("export", "split.npz", "rows.csv", "--round", 6, "-o", "out")
    for k in fed:
        for name in ("train", "val", "test"):
            same(pd.read_parquet(f"out/client_{k}/{name}.parquet"), *getattr(fed.at(6), name)[k])
    same(pd.read_parquet("out/server/public.parquet"), *fed.public)
    manifest = json.loads(Path("out/manifest.json").read_text())
    assert (manifest["unseen"], manifest["round"]) == ([4, 5], 6)
    assert json.loads(shell("show", "out", "--json").stdout)["sizes"] == fed.partition.sizes.tolist()
    shell("export", "split.npz", "rows.csv", "--select", "unseen", "--round", 6, "-o", "out", "--force")
    same(pd.read_parquet("out/client_1/test.parquet"), *fed.at(6).test[5])


@pytest.mark.parametrize("form", ["csv", "npz", "leaf"])
def test_an_export_of_a_protocol_reads_back(digits, form, tmp_path):
    part = fs.partition(digits[1], clients=3, val=0.1, test=0.2, public=50)
    fs.export(part, digits, tmp_path / "out", form)
    for name in ("train", "val", "test"):
        assert len(fs.read(f"{tmp_path}/out:{name}").y) == getattr(part, name).sizes.sum()


def test_the_shell_saves_stages_and_splits_the_synthetic_federation(shell):
    source = "synthetic:alpha=1,beta=1,clients=4"
    shell("split", source, "--scheme", "natural:client", "--stages", 2, "-o", "s.npz")
    part = fs.synthetic(1, 1, clients=4).partition
    assert [fs.load(f"s{end}.npz") for end in ("", "-stage0", "-stage1")] == [part, *part.stages(2)]


def test_a_saved_protocol_keeps_opening():
    part, table = fs.load(SAMPLES / "split-v2-protocol.npz"), pd.read_csv(SAMPLES / "split-v2-protocol.csv")
    fed = part.bind(table[["age", "dose", "site", "y"]])
    x, y, client = fed.arrays()
    shifted = table[table.client >= 0]
    same({"dose": shifted.shifted_dose, "y": shifted.shifted_y}, x, y)
    assert client.tolist() == shifted.client.tolist()
    for name in ("train", "val", "test"):
        assert np.array_equal(getattr(part, name).owner >= 0, table.part == name)
    assert np.array_equal(part.public, np.flatnonzero(table.part == "public"))
    assert part.names[part.unseen].tolist() == ["south/1"]
