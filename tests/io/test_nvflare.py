"""Folders of site files, as NVFlare's examples write and read them."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import fedskew as fs

Y = np.arange(120) % 7 % 4


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sites(files, summary=None):
    Path("sites").mkdir()
    for name, rows in files.items():
        np.save(f"sites/site-{name}.npy", np.array(rows))
    if summary is not None:
        Path("sites/summary.txt").write_text(summary)
    return "sites"


def test_a_sites_file_has_its_training_rows_alone():
    part = fs.partition(Y, fs.Dirichlet(1), clients=11, sizes=fs.Equal(), val=0.2, test=0.2)
    fs.export(part, Y, "out", "nvflare")
    fs.export(part, Y, "out", "nvflare", overwrite=True)
    head, counts = Path("out/summary.txt").read_text().split("Class counts for each client: \n")
    assert head == "Number of clients: 11 \n"
    for client, rows in part.train.items():
        saved = np.load(f"out/site-{client + 1}.npy")
        assert (saved.dtype, saved.tolist()) == (np.int64, rows.tolist())
        assert json.loads(counts)[str(client)] == Counter(map(str, Y[rows]))
    loaded = fs.load("out", Y)
    assert (loaded.train, loaded.val, loaded.test) == (part.train, part.val, part.test)
    assert np.array_equal(loaded.counts, part.counts)


def test_what_row_numbers_cannot_carry(digits):
    with pytest.raises(fs.FedSkewError, match="shifts would be lost"):
        fs.export(fs.partition(digits[1], clients=2, shifts=[fs.Noise(1)]), digits, "out", "nvflare")
    assert not Path("out").exists()
    for name, value in (("public", 10), ("unseen", [1])):
        with pytest.warns(fs.FedSkewWarning, match=name):
            fs.export(fs.partition(Y, clients=2, **{name: value}), Y, name, "nvflare")


def test_the_shell_takes_a_folder_for_a_saved_split(shell):
    shell("split", "digits", "--clients", 3, "-o", "s.npz")
    shell("export", "s.npz", "digits", "--format", "nvflare", "-o", "out")
    assert fs.load("out", fs.read("digits")) == fs.load("s.npz")
    assert "3 clients, 1,797 rows" in shell("show", "out").stdout
    assert "10 classes" in shell("show", "out", "digits").stdout
    for split in ("out", "s.npz"):
        shell("export", split, "digits", "-o", f"from-{split}")
    assert np.array_equal(fs.read("from-out").y, fs.read("from-s.npz").y)
    assert "3 clients with 1,797 rows" in shell("diagnose", "digits", "--split", "out").stdout
    assert "row numbers, which fedskew never reads" in shell.error("diagnose", "out")


def test_rows_that_the_sites_would_not_find():
    from datasets import Dataset

    shuffled = Dataset.from_dict({"y": Y}).shuffle(0)
    with pytest.raises(fs.FedSkewError, match="shuffled or filtered"):
        fs.export(fs.partition(shuffled, label="y", clients=2), shuffled, "out", "nvflare")
    np.savez("d.npz", x_train=np.eye(120), y_train=Y, x_test=np.eye(120), y_test=Y)
    with pytest.warns(fs.FedSkewWarning, match="test rows"):
        fs.export(fs.partition(fs.read("d.npz:test"), clients=2), "d.npz:test", "out", "nvflare")


def test_a_folder_is_read_with_or_without_labels():
    folder = sites({1: [4, 0], 2: [], "3-train": [2]})
    for part in (fs.load(folder), fs.load(folder, Y)):
        assert {client: rows.tolist() for client, rows in part.items()} == {0: [0, 4], 1: [], 2: [2]}


def test_other_labels_than_the_summarys_are_noticed():
    counts = json.dumps({"site-1": {"cat": 2}, "site-2": {"cat": 1, "dog": 1}})
    folder = sites({1: [0, 1], 2: [2, 3]}, f"Number of clients: 2\nClass counts for each client:\n{counts}")
    assert fs.load(folder, [0, 0, 0, 1]).counts.tolist() == [[2, 0], [1, 1]]
    with pytest.warns(fs.FedSkewWarning, match="another order"):
        fs.load(folder, [1, 0, 0, 0])


@pytest.mark.parametrize(
    ("files", "summary", "words"),
    [
        ({}, None, "no site-1.npy"),
        ({0: [0], 1: [1]}, None, "numbered from 1"),
        ({1: [0], 3: [1]}, None, "lacks site-2.npy"),
        ({"1-test": [1]}, None, "lacks site-1.npy"),
        ({1: [0], 2: [1], "2-test": [2]}, None, "lacks site-1-test.npy"),
        ({1: [0], 2: [1]}, "Number of clients: 3 \n", "2 sites, but its summary.txt says 3"),
        ({1: [0, 1], 2: [1]}, None, "site-1 is client 0.*overlap"),
        ({1: [0], 2: [120]}, None, "out of range"),
        ({1: [-1]}, None, "out of range"),
        ({1: [0.5]}, None, "whole numbers"),
        ({1: [True, False]}, None, "whole numbers"),
        ({1: [[0], [1]]}, None, "shape"),
        ({1: [0], "01": [1]}, None, "both hold"),
        ({1: [0], "1-labels": [1]}, None, "site-1-labels.npy is not named"),
        ({1: {"rows": [0]}}, None, "site-1.npy cannot be read.*pickle"),
    ],
)
def test_a_bad_folder_is_refused(files, summary, words):
    with pytest.raises(fs.FedSkewError, match=words):
        fs.load(sites(files, summary), Y)


def test_an_export_that_has_lost_all_test_files_is_refused(shell, table):
    fs.export(fs.partition(table, label="y", clients=2, test=0.25), table, "sites", "nvflare")
    for path in Path("sites").glob("*-test.npy"):
        path.unlink()
    with pytest.raises(fs.FedSkewError, match="which its manifest lists"):
        fs.load("sites")
