"""Labels, however they are held."""

import array
import datetime
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from torch.utils.data import ConcatDataset, Subset, TensorDataset

import fedskew as fs

Y = np.random.default_rng(0).integers(4, size=120)
WORDS = np.array(["ant", "bee", "cow", "dog"])[Y]


def split(data, **options):
    return fs.partition(data, fs.Dirichlet(0.5), clients=4, **options)


FORMS = {
    "list": Y.tolist(),
    "tuple": tuple(Y),
    "array module": array.array("i", Y),
    "column vector": Y[:, None],
    "big-endian": Y.astype(">i4"),
    "int8 at its limits": np.array([-128, -1, 0, 127], np.int8)[Y],
    "uint64 at its limit": np.uint64(2**64 - 4) + Y.astype(np.uint64),
    "huge integers": [10**30 + int(y) for y in Y],
    "objects": Y.astype(object),
    "bytes": WORDS.astype("S"),
    "dates": [datetime.date(2020, 1, 1 + y) for y in Y],
    "tensor": torch.tensor(Y),
    "tensor with a gradient": torch.tensor(Y * 1.0, requires_grad=True),
    "list of tensors": list(torch.tensor(Y)),
    "one-hot": np.eye(4)[Y],
    "one-hot lists": np.eye(4, dtype=int)[Y].tolist(),
    "one-hot tensor": torch.eye(4)[Y],
    "pandas": pd.Series(Y, index=np.arange(120)[::-1]),
    "pandas text": pd.Series(WORDS),
    "pandas nullable": pd.Series(Y, dtype="Int64"),
    "pandas categories": pd.Series(pd.Categorical(WORDS, ["dog", "unused", "cow", "bee", "ant"])),
    "polars": pl.Series(Y),
    "polars text": pl.Series(WORDS),
    "polars categories": pl.Series(WORDS, dtype=pl.Categorical),
    "arrow": pa.array(Y),
    "arrow chunks": pa.chunked_array([WORDS[:50], WORDS[50:]]),
    "arrow dictionary": pa.array(WORDS).dictionary_encode(),
    "tensor dataset": TensorDataset(torch.zeros(120, 2), torch.tensor(Y)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_split_and_can_be_saved(form, tmp_path):
    part = split(FORMS[form])
    assert part == split(Y)
    part.save(tmp_path / "split.npz")
    assert fs.load(tmp_path / "split.npz", FORMS[form]) == part


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch, dict])
def test_tables(make):
    part = split(make({"other": np.arange(120), " Animal": WORDS}), label="animal")
    assert part == split(Y)
    assert part.classes.tolist() == ["ant", "bee", "cow", "dog"]


class Items:
    """A dataset that stores no labels."""

    def __len__(self):
        return len(Y)

    def __getitem__(self, row):
        return np.full(2, row), int(Y[row])


def test_nested_datasets_are_addressed_as_passed():
    tensors = TensorDataset(torch.arange(120)[:, None].repeat(1, 2), torch.tensor(Y))
    inner = ConcatDataset([Subset(tensors, range(100, 10, -1)), Items()])
    nested = Subset(ConcatDataset([Subset(inner, torch.arange(0, 200, 2)), tensors]), [-1, *range(5, 200)])
    part = fs.partition(nested, fs.ClassesPerClient(1), clients=4)
    assert sorted({int(nested[int(row)][1]) for row in rows}.pop() for rows in part.values()) == [0, 1, 2, 3]
    x, y = part.bind(nested)[0]
    assert np.array_equal(Y[x[:, 0]], y)
    assert len(set(y)) == 1


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        ([1, "a", 2, "b"], {}, "'int', 'str'"),
        ("abcd", {}, "one entry a row"),
        (iter(Y), {}, "one entry a row"),
        (pd.DataFrame({"a": Y, "label": Y}), {}, "label="),
        (pd.DataFrame({"a": Y, "label": Y}), {"label": "lable"}, "Did you mean 'label'"),
        (pl.LazyFrame({"a": Y}), {"label": "a"}, "collect"),
        (Y, {"label": "a"}, "not a table"),
        (Y, {"x": np.zeros((7, 2))}, "7, 120"),
        (np.linspace(0, 1, 120), {}, "Bins"),
        (np.arange(120.0), {}, "Bins"),
        ([[0, 1], [1], [2], [0]], {}, "RarestLabel"),
        (TensorDataset(torch.zeros(9)), {}, "no labels"),
    ],
)
def test_unusable_input_names_its_cause(data, options, words):
    with pytest.raises(fs.FedSkewError, match=words):
        split(data, **options)


def test_import_loads_nothing_heavy():
    code = "import sys, fedskew; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    heavy = {
        "scipy",
        "sklearn",
        "pyarrow",
        "narwhals",
        "matplotlib",
        "pandas",
        "PIL",
        "rich",
        "typer",
        "jinja2",
        "torch",
    }
    assert not heavy & set(loaded)
