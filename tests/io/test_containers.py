"""Every container goes to every format, and the format's usual reader finds the federation's values."""

import json
import pickle
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from scipy import sparse

import fedskew as fs

pytestmark = pytest.mark.filterwarnings("ignore:PFLlib's CNN takes")

ROWS = 60
RNG = np.random.default_rng(0)
Y = np.repeat(np.arange(3), ROWS // 3)
NUMBERS = RNG.integers(1, 99, (ROWS, 3)) / 4
IMAGES = RNG.integers(256, size=(ROWS, 6, 6, 3), dtype=np.uint8)
TABLE = {"a": NUMBERS[:, 0], "b": NUMBERS[:, 1], "c": NUMBERS[:, 2], "label": Y}
FORMATS = ("parquet", "csv", "npz", "jsonl", "leaf", "imagefolder", "pfllib", "flbench")


class Items:
    """A PyTorch-style dataset."""

    def __init__(self, xs):
        self.xs = xs

    def __len__(self):
        return ROWS

    def __getitem__(self, row):
        return self.xs[row], int(Y[row])


def image_paths():
    paths = [Path(f"photos/{label}/{row:02d}.png") for row, label in enumerate(Y)]
    for path, image in zip(paths, IMAGES, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    return [str(path.absolute()) for path in paths]


def image_files():
    return [{"bytes": Path(path).read_bytes(), "path": None} for path in image_paths()]


def hub_images(cells):
    return datasets.Dataset.from_dict({"x": cells, "label": Y}).cast_column("x", datasets.Image())


def saved(name, write):
    write(name)
    return fs.read(name, None if name.endswith(("npz", "photos")) else "label")


TABLES = {
    "arrays": lambda: (NUMBERS, Y),
    "sparse": lambda: (sparse.csr_array(NUMBERS), Y),
    "dict": lambda: TABLE,
    "pandas": lambda: pd.DataFrame(TABLE),
    "pandas and labels": lambda: (pd.DataFrame(TABLE).drop(columns="label"), Y),
    "polars": lambda: pl.DataFrame(TABLE),
    "polars and labels": lambda: (pl.DataFrame(TABLE).drop("label"), Y),
    "arrow": lambda: pa.table(TABLE),
    "hub": lambda: datasets.Dataset.from_dict(TABLE),
    "items": lambda: Items(NUMBERS),
    "csv": lambda: saved("t.csv", pl.DataFrame(TABLE).write_csv),
    "parquet": lambda: saved("t.parquet", pl.DataFrame(TABLE).write_parquet),
    "jsonl": lambda: saved("t.jsonl", pl.DataFrame(TABLE).write_ndjson),
    "feather": lambda: saved("t.feather", pl.DataFrame(TABLE).write_ipc),
}
PIXELS = {
    "arrays": lambda: (IMAGES, Y),
    "dict": lambda: {"x": IMAGES, "label": Y},
    "pandas": lambda: pd.DataFrame({"x": list(IMAGES), "label": Y}),
    "polars": lambda: pl.DataFrame({"x": IMAGES, "label": Y}),
    "arrow": lambda: pa.table(
        {"x": pa.array(IMAGES.tolist(), pa.list_(pa.list_(pa.list_(pa.uint8())))), "label": Y}
    ),
    "hub": lambda: datasets.Dataset.from_dict({"x": IMAGES, "label": Y}).cast_column(
        "x", datasets.Array3D((6, 6, 3), "uint8")
    ),
    "items": lambda: Items(list(map(Image.fromarray, IMAGES))),
    "npz": lambda: saved("t.npz", lambda name: np.savez(name, x=IMAGES, y=Y)),
    "folder": lambda: saved("photos", lambda name: image_paths()),
}
FILES = {
    "pandas": lambda: pd.DataFrame({"x": image_files(), "label": Y}),
    "polars": lambda: pl.DataFrame({"x": [file["bytes"] for file in image_files()], "label": Y}),
    "arrow": lambda: pa.table({"x": pa.array(image_files(), datasets.Image()()), "label": Y}),
    "hub": lambda: hub_images(image_files()),
    "hub of paths": lambda: hub_images(image_paths()),
    "parquet": lambda: saved("t.parquet", hub_images(image_files()).to_parquet),
}
CONTAINERS = {
    f"{content} in {name}": make
    for content, makers in {"numbers": TABLES, "pixels": PIXELS, "image files": FILES}.items()
    for name, make in makers.items()
}


def refusal(container, form):
    """What the message must say, where a format cannot hold the data."""
    if container.startswith("numbers") and form == "imagefolder":
        return "needs one column of images"
    if container == "numbers in sparse" and form in ("csv", "leaf"):
        return "column 'x', which is sparse"
    if container.startswith("image files") and form == "jsonl":
        return "column 'x', which holds bytes"
    return None


def numbers_in(cell):
    """A cell of Parquet or JSON as flat numbers."""
    if isinstance(cell, dict) and "indices" in cell:
        return np.bincount(cell["indices"], cell["values"], cell["size"])
    if isinstance(cell, bytes | dict):
        return np.ravel(Image.open(pa.BufferReader(cell["bytes"] if isinstance(cell, dict) else cell)))
    return np.ravel(cell)


def from_records(records):
    label = "label" if "label" in records[0] else "y"
    y = [record.pop(label) for record in records]
    return [np.concatenate(list(map(numbers_in, record.values()))) for record in records], y


def from_npz(path):
    with np.load(path) as arrays:
        return arrays["x"] if "x" in arrays else sparse.load_npz(path).toarray(), arrays["y"]


def from_leaf(path):
    (user,) = json.loads(path.read_text())["user_data"].values()
    return user["x"], user["y"]


def from_image_folder(path):
    rows = datasets.load_dataset("imagefolder", data_dir=str(path), cache_dir="cache", split="train")
    assert rows.features["label"].names == ["0", "1", "2"]
    return list(map(np.asarray, rows["image"])), rows["label"]


def from_pfllib(path):
    with np.load(path, allow_pickle=True) as arrays:
        data = arrays["data"].tolist()
    x = data["x"]
    return x if x.ndim == 2 else np.rint((np.moveaxis(x, 1, 3) + 1) * 127.5), data["y"]


READERS = {
    "parquet": lambda path: from_records(pq.read_table(path).to_pylist()),
    "csv": lambda path: from_records(pd.read_csv(path).to_dict("records")),
    "npz": from_npz,
    "jsonl": lambda path: from_records(list(map(json.loads, path.read_text().splitlines()))),
    "leaf": from_leaf,
    "imagefolder": from_image_folder,
    "pfllib": from_pfllib,
}


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_goes_to_every_format(container, form, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Hugging Face would otherwise count the use of its loader online.
    monkeypatch.setattr("datasets.config.HF_UPDATE_DOWNLOAD_COUNTS", False)
    data, x = CONTAINERS[container](), NUMBERS if container.startswith("numbers") else IMAGES
    shifts = [fs.SwapLabels([(1, 2)], share=1, clients=[1])]
    if x is IMAGES:
        shifts.append(fs.Rotate([0, 90], layout="channels-last"))
    # Each client lacks a class, and only one client is shifted.
    scheme = fs.Weights([[2, 1, 0], [0, 1, 2]])
    part = fs.partition(Y, scheme, test=0.2, shifts=[] if form == "flbench" else shifts)
    if not isinstance(data, tuple | Items | fs.Source):
        data = fs.read(data, "label")
    if (words := refusal(container, form)) is not None:
        with pytest.raises(fs.FedSkewError, match=words):
            fs.export(part, data, "out", form)
        assert not Path("out").exists()
        return
    fs.export(part, data, "out", form)
    if form == "flbench":
        indices = pickle.loads(Path("out/partition.pkl").read_bytes())["data_indices"]
        assert indices == [
            {"train": list(part.train[k]), "val": [], "test": list(part.test[k])} for k in part
        ]
        return
    for client in json.loads(Path("out/manifest.json").read_text())["clients"]:
        wanted_x, wanted_y = part.bind(x, Y).train[client["client"]]
        got_x, got_y = READERS[form](Path("out", client["files"]["train"]))
        assert np.array_equal(np.reshape(got_x, wanted_x.shape), wanted_x)
        assert list(map(int, got_y)) == wanted_y.tolist()
