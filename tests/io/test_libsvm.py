"""LIBSVM files."""

import bz2
import gzip
from pathlib import Path

import fsspec
import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file
from sklearn.svm import LinearSVC

import fedskew as fs


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    return name


@pytest.mark.parametrize("zero_based", [False, True])
@pytest.mark.parametrize(
    ("name", "pack"), [("t.svm", bytes), ("t.libsvm.gz", gzip.compress), ("t.svm.bz2", bz2.compress)]
)
def test_the_values_are_those_written(name, pack, zero_based):
    rng = np.random.default_rng(0)
    x, y = rng.integers(3, size=(40, 6)) / 4, rng.choice([-1, 1], 40)
    dump_svmlight_file(x, y, "plain", zero_based=zero_based, comment="made up, qid:3")
    Path(name).write_bytes(pack(Path("plain").read_bytes()))
    data = fs.read(name)
    assert np.array_equal(data.x.toarray(), x)
    assert (data.y.dtype, data.y.tolist()) == (np.int64, y.tolist())
    part = fs.partition(data, clients=2)
    assert part.classes.tolist() == [-1, 1]
    assert LinearSVC().fit(*part.bind(data)[0]).coef_.shape == (1, 6)


def test_files_share_their_width_and_first_index(shell):
    put("sites/a.svm", "1 0:5 1:6\n")
    put("sites/b.svm", "2 1:7 3:8\n3\n")
    assert fs.read("sites").x.toarray().tolist() == [[5, 6, 0, 0], [0, 7, 0, 8], [0, 0, 0, 0]]
    assert "2 clients" in shell("show", "sites").stdout


@pytest.mark.parametrize("names", [("d/train.svm", "d/test.svm"), ("d/train/a.svm", "d/test/a.svm")])
def test_parts_share_their_width_and_first_index(names, tmp_path):
    put(names[0], "1 0:5 3:6\n")
    put(names[1], "2 1:7\n")
    fsspec.filesystem("memory").put("d", url := f"memory://{tmp_path.name}/d", recursive=True)
    for folder in ("d", url):
        assert fs.read(f"{folder}:test").x.toarray().tolist() == [[0, 7, 0, 0]]


def test_a_query_is_a_column_but_no_feature():
    data = fs.read(put("t.svm", "1 qid:7 1:1 # qid:1\n# 1 qid:2\n0 qid:30 2:1\n\n1\tqid:7\t1:2\n"))
    part = fs.partition(data, fs.Natural("qid"))
    assert (part.names.tolist(), part[0].tolist()) == ([7, 30], [0, 2])
    assert part.bind(data)[0][0].toarray().tolist() == [[1, 0], [2, 0]]


def test_several_labels_are_a_set():
    data = fs.read(put("t.svm", "1,4 1:1\n 2:1\n4 1:3\n"))
    assert [list(labels) for labels in data.y] == [[1, 4], [], [4]]
    assert fs.partition(data, clients=1).sizes.tolist() == [3]


@pytest.mark.parametrize(("step", "dtype", "strata"), [(0.25, float, 10), (1.0, np.int64, 100)])
def test_only_whole_labels_are_classes(step, dtype, strata):
    y = np.arange(100) * step
    data = fs.read(put("t.svm", "".join(f"{value} 1:1\n" for value in y)))
    assert (data.y.dtype, data.y.tolist()) == (dtype, y.tolist())
    assert len(fs.partition(data, clients=2).classes) == strata


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no index:value pairs"),
        ("1,2,3\n4,5,6\n", "no index:value pairs"),
        ("cat 1:1\n", "cannot be read as LIBSVM"),
        ("1 2:1 1:1\n", "sorted"),
        ("1 1:1 2:\n", "cannot be read as LIBSVM"),
        ("1 qid:1 1:1\n0 1:1\n", "qid"),
    ],
)
def test_a_bad_file_is_named(text, words):
    with pytest.raises(fs.FedSkewError, match=words) as caught:
        fs.read(put("t.svm", text))
    assert "t.svm" in str(caught.value)


def test_split_and_export_in_the_shell(shell, digits):
    x = digits[0].reshape(-1, 64)[:, 1:].astype(float)
    dump_svmlight_file(x, digits[1], "t.svm", zero_based=False)
    shell("split", "t.svm", "--clients", 3, "-o", "s.npz")
    shell("export", "s.npz", "t.svm", "-o", "out")
    order = np.concatenate(list(fs.load("s.npz").values()))
    assert np.array_equal(fs.read("out").x.toarray(), x[order])


def test_the_format_of_a_file_without_an_ending_can_be_named(shell):
    assert fs.read(put("a9a", "+1 1:1\n-1 2:1\n"), format="LIBSVM").y.tolist() == [1, -1]
    shell("split", "a9a", "--source-format", "libsvm", "--clients", 2, "-o", "s.npz")
    assert fs.load("s.npz").classes.tolist() == [-1, 1]
    with pytest.raises(fs.FedSkewError, match=r"Did you mean 'libsvm'.*'stata'"):
        fs.read("a9a", format="libsmv")


@pytest.mark.parametrize("name", ["a9a", "a9a.txt", "a9a.gz"])
def test_a_file_that_is_not_named_so_is_never_taken_for_a_table(shell, name):
    lines = b"+1 1:0.5 3:1\n-1 2:1 3:2\n" * 10
    Path("data").mkdir()
    Path("data", name).write_bytes(gzip.compress(lines) if name.endswith(".gz") else lines)
    for source in ("data", f"data/{name}"):
        assert "--source-format libsvm" in shell.error("split", source, "--clients", 2, "-o", "s.npz")
        assert fs.read(source, format="libsvm").x.shape == (20, 3)


def test_a_stated_format_takes_all_of_a_folders_files_whose_names_do_not_tell(shell):
    Path("data").mkdir()
    for name, first in (("a.txt", "1 1:2"), ("b", "-1"), ("c.t", "1 2:1"), ("README", "About")):
        Path("data", name).write_text(f"{first}\n1 1:1 2:3\n")
    assert fs.read("data", format="libsvm").x.shape == (6, 2)
    Path("data/d.csv").write_text("a,b\n1,2\n")
    with pytest.warns(fs.FedSkewWarning, match="Left out 'd.csv'"):
        fs.read("data", format="libsvm")


def test_a_table_with_times_of_day_is_still_a_table(shell):
    Path("data").mkdir()
    Path("data/a.txt").write_text("1\tnone\n0\t09:00\n")
    Path("data/b.txt").write_text("1\t08:30\n0\t10:00\n")
    assert fs.read("data", "y", names=["y", "time"]).y.tolist() == [1, 0, 1, 0]
