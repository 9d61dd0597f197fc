"""An export holds the source's values, and x holds only features. What a format would change is refused."""

import datetime
import json
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import ExifTags, Image

import fedskew as fs
from fedskew.integrations import torch as pytorch

pytestmark = pytest.mark.usefixtures("shell")
Y = [0, 1] * 3


def export(data, form, **options):
    """The first client's file. Without options, it has all rows."""
    fs.export(fs.partition(data, label="y", **(options or {"clients": 1})), data, "out", form, overwrite=True)
    return Path("out", json.loads(Path("out/manifest.json").read_text())["clients"][0]["files"]["train"])


def column_in(path, name="c"):
    if path.suffix == ".jsonl":
        return [json.loads(line)[name] for line in path.read_text().splitlines()]
    return [row[0] for row in json.loads(path.read_text())["user_data"]["0"]["x"]]


def test_x_is_the_features_by_every_route(shell):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"id": range(120), "a": rng.normal(size=120), "site": np.arange(120) // 60})
    frame = frame.assign(b=rng.normal(size=120), patient=np.arange(120) // 2, y=np.arange(120) % 2)
    frame.to_csv("t.csv", index=False)
    flags = "--label y --ignore id --scheme natural:by=site --subject patient --test 0.2"
    shell("split", "t.csv", *flags.split(), "-o", "s.npz")
    part = fs.load("s.npz")
    wanted = frame.iloc[part.train[1]]
    for form in ("npz", "leaf", "pfllib"):
        shell("export", "s.npz", "t.csv", "--format", form, "-o", form)
    arrays = np.load("npz/client_1/train.npz")
    user = json.loads(Path("leaf/train/client_1.json").read_text())["user_data"]["1"]
    items = [list(x.values()) for x, _ in pytorch.client_datasets(frame, part.train)[1]]
    pickled = np.load("pfllib/train/1.npz", allow_pickle=True)["data"].tolist()
    for x in (arrays["x"], user["x"], pickled["x"], items, part.bind(frame).train[1][0]):
        np.testing.assert_allclose(x, wanted[["a", "b"]], rtol=1e-6)
    for columns in (arrays["columns"], user["columns"]):
        assert pd.DataFrame(columns).to_dict("list") == wanted[["id", "site", "patient"]].to_dict("list")
    assert json.loads(Path("npz/manifest.json").read_text())["features"] == ["a", "b"]


# The feature is newer than the lowest version of datasets.
if hasattr(datasets, "Json"):

    @pytest.mark.parametrize("form", ["jsonl", "leaf"])
    def test_json_is_not_encoded_twice(form):
        cells = [{"a": [1, None]}, [2], 3.5, {"b": "é"}, None, {}]
        features = {
            "c": datasets.Json(),
            "d": datasets.List({"e": datasets.Json()}),
            "y": datasets.Value("int64"),
        }
        rows = {"c": cells, "d": [[{"e": {"f": 1}}]] * 6, "y": Y}
        dataset = datasets.Dataset.from_dict(rows, datasets.Features(features))
        path = export(dataset, form)
        assert column_in(path) == cells
        if form == "jsonl":
            dataset.to_json("theirs.jsonl")
            assert column_in(path, "d") == column_in(Path("theirs.jsonl"), "d") == rows["d"]


@pytest.mark.parametrize("form", ["jsonl", "leaf", "csv", "npz"])
def test_a_period_never_goes_out_as_its_number(form):
    frame = pd.DataFrame({"c": pd.Period("2020-03"), "y": Y})
    with pytest.raises(fs.FedSkewError, match=r"column 'c', of the type pandas\.period"):
        export(frame, form)
    assert pd.read_parquet(export(frame, "parquet")).equals(frame)


def test_a_period_is_known_without_pandas():
    pd.DataFrame({"c": pd.Period("2020-03"), "y": Y}).to_parquet("t.parquet")
    fs.partition(Y, clients=1).save("s.npz")
    words = "-m fedskew export s.npz t.parquet --label y --format jsonl -o out"
    run = subprocess.run([sys.executable, *words.split()], capture_output=True, text=True)
    assert (run.returncode, "column 'c', of the type pandas.period" in run.stderr) == (2, True)


@pytest.mark.parametrize(
    ("cells", "form"),
    [
        (pa.array([np.inf, 1.0] * 3), "jsonl"),
        (pa.array([{"a": [-np.inf]}] * 6), "jsonl"),
        (pa.array([10**12] * 6, pa.timestamp("s")), "jsonl"),
        (pa.array([4_000_000] * 6, pa.date32()), "leaf"),
    ],
)
def test_what_json_cannot_say_is_refused_by_name(cells, form):
    with pytest.raises(fs.FedSkewError, match="cannot hold column 'c'"):
        export(pa.table({"c": cells, "y": Y}), form)


def test_infinity_nanoseconds_and_durations_keep_their_values():
    def of(cells, form):
        return export(pa.table({"c": cells, "y": Y}), form)

    assert column_in(of([np.inf, np.nan] * 3, "leaf")) == [np.inf, None] * 3
    assert column_in(of([[1.0, np.nan]] * 6, "jsonl")) == [[1.0, None]] * 6
    times = pa.array([1] * 6, pa.time64("ns"))
    assert (
        column_in(of(times, "jsonl"))
        == list(np.load(of(times, "npz"))["x"]["c"])
        == ["00:00:00.000000001"] * 6
    )
    durations = [datetime.timedelta(seconds=1.5), None] * 3
    got = pd.to_timedelta(pd.read_csv(of(pa.array(durations, pa.duration("ms")), "csv")).c)
    assert got.equals(pd.to_timedelta(pd.Series(durations)).astype(got.dtype))


@pytest.mark.parametrize("kind", [pl.Categorical, pl.Enum(["c", "b", "a"]), pl.List(pl.Categorical)])
def test_polars_categories_go_from_its_own_file_to_parquet(kind):
    cells = [[c] for c in "abcabc"] if kind == pl.List else list("abcabc")
    pl.DataFrame({"c": pl.Series(cells, dtype=kind), "y": Y}).write_ipc("t.arrow")
    got = pl.read_parquet(export(fs.read("t.arrow"), "parquet"))["c"]
    assert (got.to_list(), got.dtype) == (cells, kind)


def test_types_that_arrow_lacks_become_text_or_are_refused():
    frame = pl.DataFrame({"c": pl.Series([2**100] * 6, dtype=pl.Int128), "y": Y})
    assert pq.read_table(export(frame, "parquet"))["c"].to_pylist() == [str(2**100)] * 6
    for odd in (pl.Series([[2**100]] * 6, dtype=pl.List(pl.Int128)), pl.Series([print] * 6, dtype=pl.Object)):
        with pytest.raises(fs.FedSkewError, match="Column 'c'"):
            export(frame.with_columns(c=odd), "parquet")


@pytest.mark.parametrize(
    "ids",
    [
        pa.array([Decimal(10**37 + row // 3) for row in range(6)], pa.decimal128(38, 0)),
        pa.array([Decimal(f"{10**30}.0{row // 3}") for row in range(6)], pa.decimal128(38, 2)),
        pa.array([1, 1, 1, 2, 2, 2], pa.time64("ns")),
    ],
)
def test_ids_that_differ_in_their_last_digit_are_two_clients(ids):
    table = pa.table({"c": ids, "v": np.zeros(6), "y": Y})
    assert pq.read_table(export(table, "parquet", scheme=fs.Natural("c"))).equals(table[:3])
    fs.partition(table, fs.Natural("c"), label="y").save("s.npz")
    if pa.types.is_decimal(ids.type):
        assert fs.partition(table, fs.Sorted("c"), label="y", clients=2).sizes.tolist() == [3, 3]
    assert list(map(str, fs.load("s.npz").names)) == ids.unique().cast(pa.string()).to_pylist()


def test_items_whose_size_changes_late_are_refused_by_name(monkeypatch):
    monkeypatch.setattr("fedskew.data.table.BATCH_BYTES", 1000)
    items = [(np.zeros((5 + row // 40, 5), np.uint8), row % 2) for row in range(60)]
    with pytest.raises(fs.FedSkewError, match="Column 'x'"):
        fs.export(fs.partition(items, clients=2), items, "out")


def photos(image, ending, **options):
    paths = [Path(f"photos/{y}/{row}.{ending}").absolute() for row, y in enumerate(sorted(Y))]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path, **options)
    columns = {"image": list(map(str, paths)), "y": sorted(Y)}
    return datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image())


@pytest.mark.parametrize(
    ("pixels", "words"),
    [(np.full((5, 5), 999, np.uint16), "more than 8 bits"), (np.ones((5, 5, 4), np.uint8), "4 channels")],
)
def test_images_that_the_usual_loader_would_change_get_a_warning(pixels, words):
    for data in (photos(Image.fromarray(pixels), "png"), {"x": np.stack([pixels] * 6), "y": Y}):
        with pytest.warns(fs.FedSkewWarning, match=words):
            folder = export(data, "imagefolder")
        assert np.array_equal(Image.open(next(folder.glob("*/*"))), pixels)


@pytest.mark.parametrize("form", ["imagefolder", "parquet"])
@pytest.mark.parametrize("source", ["folder", "hub"])
def test_a_cameras_orientation_is_alike_at_all_clients(source, form):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    dataset = photos(Image.new("RGB", (8, 6)), "jpg", exif=exif)
    data = fs.read("photos") if source == "folder" else fs.read(dataset, "y")
    part = fs.partition(data, clients=2, shifts=[fs.Noise([9], clients=[1])])
    fs.export(part, data, "out", form)
    if form == "imagefolder":
        images = list(map(Image.open, Path("out").glob("*/train/*/*")))
    else:
        cells = [cell for k in part for cell in pq.read_table(f"out/client_{k}/train.parquet")[0].to_pylist()]
        images = [
            Image.open(pa.BufferReader(c["bytes"])) if source == "hub" else Image.fromarray(np.uint8(c))
            for c in cells
        ]
    found = [(np.shape(image), image.getexif().get(ExifTags.Base.Orientation)) for image in images]
    assert found == [(part.bind(data)[0][0].shape[1:], None)] * 6


def test_parquet_holds_images_in_place_of_their_paths_and_no_other_file():
    Path("notes.txt").write_text("private")
    dataset = photos(Image.new("L", (5, 5)), "png")
    table = dataset.data.table.append_column("sound", [[[{"bytes": None, "path": "notes.txt"}]] * 6])
    table = table.append_column(
        "text", pa.array([{"bytes": None, "path": "notes.txt"}] * 6, datasets.Image()())
    )
    with pytest.warns(fs.FedSkewWarning, match="names files by their paths") as caught:
        row = pq.read_table(export(table, "parquet")).to_pylist()[0]
    assert sorted(str(warning.message).split("'")[1] for warning in caught) == ["sound", "text"]
    assert row["image"] == {"bytes": Path("photos/0/0.png").read_bytes(), "path": "0.png"}
    assert row["text"]["bytes"] is None


@pytest.mark.parametrize(
    ("width", "folder", "words"),
    [
        (30, "out", "take 60 inputs, and would fail on these rows of 30"),
        (784, "out", "-m MLR or -m DNN, and with 'MNIST'"),
        (60, "AGNews", "'News' in its name as text"),
        (60, "Shakespeare-2", "'Shakespeare' in its name as text"),
    ],
)
def test_what_pfllib_would_fail_on_is_said(shell, width, folder, words):
    np.savez("d.npz", x=np.zeros((40, width)), y=np.arange(40) % 2)
    shell("split", "d.npz", "--clients", 2, "--test", 0.2, "-o", "s.npz")
    assert words in shell("export", "s.npz", "d.npz", "--format", "pfllib", "-o", folder).stderr


@pytest.mark.parametrize("form", ["npz", "leaf"])
def test_features_that_stand_beside_x_are_named(form, caplog):
    with caplog.at_level("INFO", "fedskew"):
        export({"v": np.ones((6, 4)), "age": np.arange(6), "y": Y}, form)
    assert "x holds 'v' alone. The features 'age' are under 'columns'." in caplog.messages
