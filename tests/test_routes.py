"""Any table and any recipe give the same values by every route."""

import io
import json
import tempfile
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import fedskew as fs
from fedskew.integrations import flower, huggingface
from fedskew.integrations import torch as pytorch

ROWS = 36
WORDS = np.array(["red", "green", "blue", "fast", "slow", "tall", "wide", "deep"])
NUMBERS = ["count", "dose"]
FORMATS = ("parquet", "csv", "npz", "leaf")
ARRAYS = ["encoded", "mixed sizes", "tensor", "vector"]


def png(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return {"bytes": buffer.getvalue(), "path": "a.png"}


def make_table(order, array, seed):
    """A frame with an index. Its column `row` holds each row's number, as text that no shift touches."""
    rng = np.random.default_rng(seed)
    sides = 6 + np.arange(ROWS) % 3 * (array == "mixed sizes")
    pixels = [rng.integers(255, size=(side, 6, 3), dtype=np.uint8) for side in sides]
    columns = {
        "row": [f"r{row:02d}" for row in range(ROWS)],
        "y": rng.permutation(np.arange(ROWS) % 3),
        "count": rng.integers(1000, size=ROWS),
        "dose": np.where(rng.random(ROWS) < 0.2, np.nan, rng.normal(size=ROWS)),
        "size": pd.Categorical(rng.choice(["S", "M", "L"], ROWS), ["S", "M", "L", "XL"], ordered=True),
        "note": [" ".join(rng.choice(WORDS, 5)) for _ in range(ROWS)],
        "array": list(rng.normal(size=(ROWS, 4))) if array == "vector" else list(map(png, pixels)),
    }
    if array == "tensor":
        columns["array"] = [image.tolist() for image in pixels]
    names = [name for name in order if name != "array" or array]
    return pd.DataFrame(
        {name: columns[name] for name in names}, index=pd.Index(rng.permutation(ROWS), name="n")
    )


@st.composite
def tables_and_recipes(draw):
    array = draw(st.sampled_from([None, *ARRAYS]))
    order = draw(st.permutations(["row", "y", *NUMBERS, "size", "note", "array"]))
    features = draw(st.sampled_from([None, [*NUMBERS[::-1], "size", *["array"] * bool(array)]]))
    shifts = [fs.Noise([3]), fs.Rescale(labels=[0, 1]), fs.SwapLabels([(0, 2)]), fs.LabelNoise(0.5)]
    if array not in (None, "vector"):
        shifts += [fs.Rotate([90, 20], layout="channels-last"), fs.Color(layout="channels-last")]
    if features or array in (None, "vector"):
        shifts += [fs.Noise([9], columns=["dose"])]
    recipe = fs.Recipe(
        draw(st.sampled_from([fs.IID(), fs.Shards(2), fs.Sorted("count")])),
        clients=2,
        label="y",
        x=features,
        shifts=draw(st.lists(st.sampled_from(shifts), min_size=1, max_size=3)),
        test=0.25,
        seed=draw(st.integers(0, 99)),
    )
    return make_table(order, array, recipe.seed), recipe, array


def plain(value):
    """A cell as Python values, with an image as its pixels and a gap as None."""
    if isinstance(value, dict):
        value = np.asarray(Image.open(io.BytesIO(value["bytes"])))
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list):
        return np.ravel(list(map(plain, value))).tolist()
    return None if value != value else value


def values(columns, order=slice(None)):
    return {name: np.fromiter(map(plain, cells), object)[order].tolist() for name, cells in columns.items()}


def of_table(x, y):
    columns = x.to_dict("series") if isinstance(x, pd.DataFrame) else pa.table(x).to_pydict()
    return values(columns | {"y": y})


def of_file(path, features, array):
    if path.suffix == ".parquet":
        return values(pq.read_table(path).to_pydict())
    if path.suffix == ".csv":
        frame = pd.read_csv(path, float_precision="round_trip")
        spread = frame.filter(regex=r"^array\d")
        return values(frame.to_dict("series") | ({"array": spread.to_numpy()} if array else {}))
    if path.suffix == ".npz":
        with np.load(path) as arrays:
            assert "n" in arrays["columns"].dtype.names
            columns = {name: arrays["columns"][name] for name in arrays["columns"].dtype.names}
            if not array:
                columns |= dict(zip(features, np.array(arrays["x"].tolist(), object).T, strict=True))
            return values(columns | {"y": arrays["y"]} | ({"array": arrays["x"]} if array else {}))
    (user,) = json.loads(path.read_text())["user_data"].values()
    rest = user["columns"]
    if not array:
        rest |= dict(zip(features, zip(*user["x"], strict=True), strict=True))
    return values(rest | {"y": user["y"]} | ({"array": user["x"]} if array else {}))


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(tables_and_recipes(), st.randoms(use_true_random=False))
def test_every_route_gives_the_same_values(case, random):
    frame, recipe, array = case
    part = fs.partition(frame, recipe)
    wanted = of_table(*part.bind(frame).train[1])
    stored = values(frame.iloc[part.train[1]].to_dict("series"))
    assert all(wanted[name] == stored[name] for name in ("size", "note") if name in wanted)
    changes_x = any(isinstance(shift, fs.Noise) for shift in recipe.shifts)
    assert not changes_x or any(wanted[name] != stored[name] for name in wanted if name != "y")
    wanted = stored | wanted

    def check(got, complete=True):
        assert got.keys() >= (wanted.keys() if complete else {"y", "array" if array else "dose"})
        assert {name: got[name] for name in wanted if name in got} == {
            n: wanted[n] for n in wanted if n in got
        }

    # From here on the columns are in another order, and the split has been through its file.
    frame = frame[random.sample(list(frame), frame.shape[1])]
    with tempfile.TemporaryDirectory() as scratch:
        part.save(f"{scratch}/split.npz")
        part = fs.load(f"{scratch}/split.npz")
        frame.to_parquet(file := f"{scratch}/t.parquet", row_group_size=10)
        source, arrow = fs.read(file), pq.read_table(file)
        hub = datasets.Dataset.from_pandas(frame.astype({"size": str}))
        for data in (arrow, pl.from_arrow(arrow.drop_columns("n")), source, hub):
            x, y = part.bind(data).train[1]
            check(values({"array": x, "y": y}) if isinstance(x, np.ndarray) else of_table(x, y), False)
            xs, ys = zip(*pytorch.client_datasets(data, part.train)[1], strict=True)
            columns = (
                {name: [x[name] for x in xs] for name in xs[0]} if isinstance(xs[0], dict) else {"array": xs}
            )
            check(values(columns | {"y": ys}), False)
        client = huggingface.client_datasets(hub, part.train)[1]
        assert client.features == hub.features
        check(values(client[:]))
        partitioner = flower.Partitioner.from_saved(part)
        partitioner.dataset = hub
        shuffled = partitioner.load_partition(1)[:]
        check(values(shuffled, np.argsort(shuffled["row"])))
        for number, (data, form) in enumerate([(frame, "parquet"), *((file, form) for form in FORMATS)]):
            folder = Path(scratch, f"out{number}")
            if array == "mixed sizes" and form != "parquet":
                with pytest.raises(fs.FedSkewError, match=r"cannot hold column 'array'.*parquet"):
                    fs.export(part, data, folder, form)
                continue
            fs.export(part, data, folder, form)
            path = folder / json.loads((folder / "manifest.json").read_text())["clients"][1]["files"]["train"]
            check(
                of_file(
                    path, [name for name in frame.drop(columns="y") if name in (recipe.x or frame)], array
                )
            )
            if form == "parquet":
                assert pq.read_schema(path).types == arrow.schema.types
                assert data is frame or pq.read_schema(path).metadata == arrow.schema.metadata
                back, rows = pd.read_parquet(path), frame.iloc[part.train[1]]
                pd.testing.assert_frame_equal(back[["row", "size", "note"]], rows[["row", "size", "note"]])


def test_a_columns_noise_does_not_depend_on_its_place_in_the_table():
    frame = pd.DataFrame({"a": np.zeros(6), "b": np.zeros(6), "y": [0, 1] * 3})
    part = fs.partition(frame, label="y", clients=1, shifts=[fs.Noise([3])])
    assert part.bind(frame[["b", "a", "y"]])[0][0][["a", "b"]].equals(part.bind(frame)[0][0])
