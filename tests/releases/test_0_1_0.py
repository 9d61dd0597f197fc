"""What release 0.1.0 gave: its rows, parts and shifted values by every route, and its public surface.

samples/release-0.1.0 was recorded with that release, and is never written again.
"""

import json
from functools import partial
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from torch.utils.data import TensorDataset

import fedskew as fs
from fedskew.integrations import flower, huggingface
from fedskew.integrations import torch as pytorch

from releases.pins import (
    BLOB,
    IMAGES,
    TABLE,
    VECTORS,
    Y,
    digest,
    keys,
    names_and_flags,
    rows_of,
    shell,
)
from support.paths import SAMPLES

RECORDED = SAMPLES / "release-0.1.0"
pytestmark = pytest.mark.filterwarnings("ignore::fedskew.FedSkewWarning")

SCHEMES = [
    fs.IID(),
    fs.IID(stratified=True),
    fs.LabelGroups(2),
    fs.Shards(2),
    *(fs.Dirichlet(0.5, variant) for variant in ("per-class", "capped", "per-client", "prior")),
    fs.Dirichlet(hellinger=0.3, variant="per-client"),
    fs.ClassesPerClient(2, mixed=False),
    fs.ClassesPerClient(3, alpha=0.5, mixed=False),
    fs.Weights(1 + 5 * np.eye(5, 4)),
    fs.Natural("zip"),
    fs.Sorted("age", 0.7),
]
SLOTS = [
    {},
    {"sizes": fs.LogNormal(0.7), "min_size": 30, "test": 0.25},
    {"sizes": [40, 50, 60, 70, 80], "seed": 7},
    {"sizes": fs.DirichletSizes(2), "iid_share": 0.3},
    {"sizes": fs.PowerLaw(0.5), "within": fs.Subclasses("site", 0.2), "test": 0.2},
    {"within": fs.Subclasses(fs.Bins("weight", 12), 1)},
    {"within": fs.Subclasses(fs.Clusters(3)), "x": ["dose", "age"]},
]
OVER = ["site", fs.Bins("age", 4), fs.Clusters(3), BLOB]
LABEL_SHIFTS = [fs.SwapLabels([("cat", "eel")]), fs.PermuteLabels(3), fs.LabelNoise(0.5, labels=["dog"])]
TABLE_SHIFTS = {
    "noise": [fs.Noise(5)],
    "some": [fs.Noise([2], columns=["weight", "AGE"]), fs.Rescale(columns="dose", labels=["cat"])],
    "all": [LABEL_SHIFTS[0], fs.Rescale(), *LABEL_SHIFTS[1:], fs.Noise(1, labels=["eel"]), fs.Noise(2)],
}
IMAGE_SHIFTS = {
    "turn": [fs.Rotate([0, 90, 180])],
    "look": [fs.Rotate(40), fs.Blur(1), fs.Color(labels=[1, 2]), fs.Rescale(offset=4)],
    "noise": [
        fs.SwapLabels([(0, 2)]),
        fs.Noise(20, labels=[0]),
        fs.PermuteLabels(),
        fs.LabelNoise(0.4, "next"),
    ],
}
VECTOR_SHIFTS = [fs.Noise(1, columns=[0, "x7"]), fs.Rescale(), fs.Rotate([90], shape=[6, 10])]


def split(scheme, slots):
    # These schemes missed counts that left rows over.
    legacy = isinstance(scheme, fs.LabelGroups | fs.Natural) and isinstance(slots.get("sizes"), list)
    part = fs.partition(TABLE, scheme, label="y", clients=5, legacy=legacy, **slots)
    return digest(rows_of(part), None if "over" in slots else rows_of(part.like(TABLE[::2])))


def clustered(x):
    return rows_of(fs.partition(Y, fs.Dirichlet(0.5), clients=4, x=x, over=fs.Clusters(3)))


def hub(x, feature):
    features = {"id": datasets.Value("int64"), "x": feature, "y": datasets.ClassLabel(4)}
    return datasets.Dataset.from_dict({"id": range(360), "x": x, "y": Y}, datasets.Features(features))


def pictures():
    return hub(list(map(Image.fromarray, IMAGES)), datasets.Image())


def by_federation(part, *data):
    fed = part.bind(*data)
    return digest(fed[1], fed.test[2], fed.arrays(), type(fed[1][0]).__name__, fed[1][1].dtype.kind)


def by_hub(part, dataset):
    return digest(huggingface.client_datasets(dataset, part.train, label="y")[2][:])


def by_flower(part, dataset):
    partitioner = flower.Partitioner.from_saved(part, label="y")
    partitioner.dataset = dataset
    return digest(partitioner.load_partition(1)[:], partitioner.load_test_partition(2)[:])


def by_torch(part, dataset):
    return digest(list(pytorch.client_datasets(dataset, part.train)[2]))


def with_all_columns(arrays):
    """The release also put a table's other columns into x. They now stand beside it, with the same values."""
    if "columns" not in arrays or arrays["x"].dtype.names is None:
        return arrays
    columns = {name: arrays[key][name] for key in ("x", "columns") for name in arrays[key].dtype.names}
    names = [name for name in TABLE if name in columns]
    rows = list(zip(*(columns[name] for name in names), strict=True))
    return {"x": np.array(rows, [(name, columns[name].dtype) for name in names]), "y": arrays["y"]}


def leaf_with_all_columns(content):
    (user,) = content["user_data"].values()
    if set(user.get("columns", ["none"])) <= set(TABLE):
        columns = user.pop("columns")
        features = [name for name in TABLE.drop(columns="y") if name not in columns]
        columns |= dict(zip(features, zip(*user["x"], strict=True), strict=True))
        user["x"] = list(map(list, zip(*(columns[name] for name in TABLE.drop(columns="y")), strict=True)))
    return content


def exported(path):
    if path.suffix == ".npz":
        with np.load(path) as stored:
            arrays = with_all_columns(stored)
            return [[key, str(arrays[key].dtype), arrays[key]] for key in sorted(arrays)]
    if path.suffix == ".parquet":
        return [pq.read_table(path).to_pydict(), list(map(str, pq.read_schema(path).types))]
    return pd.read_csv(path) if path.suffix == ".csv" else leaf_with_all_columns(json.loads(path.read_text()))


def by_export(source, form, part):
    TABLE.to_csv("t.csv", index=False)
    pq.write_table(pa.table(TABLE.to_dict("list")), "t.parquet")
    TABLE.to_json("t.jsonl", orient="records", lines=True)
    np.savez("i.npz", x=IMAGES, y=Y, blob=BLOB)
    if not isinstance(part, Path):
        part.save(part := Path("split.npz"))
    shell("export", part, source, "--format", form, "-o", "out")
    manifest = json.loads(Path("out/manifest.json").read_text())
    files = [file for client in manifest["clients"] for file in client["files"].values()]
    kept = {key: manifest[key] for key in ("label", "classes", "fingerprint", "clients")}
    return digest(kept, [exported(Path("out", file)) for file in files])


def table_routes():
    dataset = partial(datasets.Dataset.from_pandas, TABLE)
    return {
        "pandas": lambda part: by_federation(part, TABLE),
        "polars": lambda part: by_federation(part, pl.from_pandas(TABLE)),
        "arrow": lambda part: by_federation(part, pa.table(TABLE)),
        "x and y": lambda part: by_federation(part, TABLE.drop(columns="y"), TABLE.y),
        "bound hub": lambda part: by_federation(part, dataset()),
        "hub": lambda part: by_hub(part, dataset()),
        "flower": lambda part: by_flower(part, dataset()),
        "like": lambda part: by_federation(part.like(TABLE[::3]), TABLE[::3]),
        **{
            f"{source} to {form}": partial(by_export, source, form)
            for source in ("t.csv", "t.parquet", "t.jsonl")
            for form in ("parquet", "csv", "npz", "leaf")
        },
    }


def image_routes():
    tensors = TensorDataset(torch.tensor(IMAGES).permute(0, 3, 1, 2) / 255, torch.tensor(Y))
    return {
        "arrays": lambda part: by_federation(part, IMAGES, Y),
        "one-hot": lambda part: by_federation(part, IMAGES, np.eye(4)[Y]),
        "bound dataset": lambda part: by_federation(part, tensors),
        "bound hub": lambda part: by_federation(part, pictures(), "y"),
        "torch": lambda part: by_torch(part, tensors),
        "torch pairs": lambda part: by_torch(part, (IMAGES, Y)),
        "hub": lambda part: by_hub(part, pictures()),
        "hub arrays": lambda part: by_hub(part, hub(IMAGES, datasets.Array3D((8, 8, 3), "uint8"))),
        "flower": lambda part: by_flower(part, pictures()),
        **{f"to {form}": partial(by_export, "i.npz", form) for form in ("parquet", "csv", "npz", "leaf")},
    }


def vectors():
    return hub(VECTORS, datasets.List(datasets.Value("float32")))


def shifted(data, shifts, **slots):
    return fs.partition(data, fs.Dirichlet(2), clients=3, shifts=shifts, test=0.2, **slots)


def image_folder():
    for row in range(60):
        Path(f"pictures/{TABLE.y[row]}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(IMAGES[row, : 8 - row % 2]).save(f"pictures/{TABLE.y[row]}/{row}.png")
    shell("split", "pictures", "--clients", 2, "--scheme", "shards", "--over", "clusters:3", "-o", "s.npz")
    return rows_of(fs.load("s.npz"))


SAVED = {
    "table": lambda: shifted(TABLE, TABLE_SHIFTS["all"], label="y", x=["weight", "site", "age"]),
    "embeddings": lambda: shifted(vectors().add_column("age", TABLE.age.tolist()), [fs.Noise(1)], label="y"),
    "minus one": lambda: shifted(Y - 1, [fs.PermuteLabels(), fs.LabelNoise(0.5)]),
}


def saved(name):
    return fs.load(RECORDED / f"{name.replace(' ', '-')}.npz")


def as_released(scheme):
    return str(scheme).replace(", mixed=False", "")


def cases():
    found = {
        f"{as_released(scheme)} {slots}": partial(split, scheme, slots)
        for scheme in SCHEMES
        for slots in SLOTS
    }
    for number, over in enumerate(OVER):
        for scheme in SCHEMES[1:9]:
            found[f"{scheme} over {number}"] = partial(split, scheme, {"over": over, "test": 0.2})
    found |= {
        "clusters of images": partial(clustered, IMAGES),
        "clusters of vectors": partial(clustered, VECTORS),
        "clusters of a narrow matrix": partial(clustered, VECTORS[:, :5]),
        "clusters of a table": partial(clustered, TABLE.drop(columns="y")),
        "clusters of encoded images": lambda: clustered(pictures().remove_columns("y")),
        "clusters of a folder": image_folder,
        "regression": lambda: rows_of(shifted(TABLE, [fs.Rescale()], label="weight", over=fs.Bins(n=5))),
        "multi-label": lambda: rows_of(shifted(VECTORS[:, :3] > 4, [], over=fs.RarestLabel())),
        "unlabelled": lambda: rows_of(shifted(None, [fs.Rescale()], x=VECTORS, over=BLOB)),
        "vectors": lambda: by_federation(shifted(Y, VECTOR_SHIFTS, x=VECTORS), VECTORS, Y),
        "vectors in a hub": lambda: by_hub(shifted(vectors(), VECTOR_SHIFTS, label="y"), vectors()),
        "vectors bound": lambda: by_federation(shifted(vectors(), VECTOR_SHIFTS, label="y"), vectors()),
        "a number beside vectors": lambda: by_federation(
            shifted(table := TABLE.assign(v=list(VECTORS)), TABLE_SHIFTS["some"], label="y"), table
        ),
        "saved embeddings": lambda: by_federation(
            saved("embeddings"), vectors().add_column("age", TABLE.age.tolist())
        ),
        "saved minus one": lambda: by_federation(saved("minus one"), VECTORS, Y - 1),
    }
    for kind in ("covariate", "prior", "concept", "concept-features"):
        found[f"shift_split {kind}"] = lambda kind=kind: digest(fs.shift_split(VECTORS[:, :9], Y, kind))
    for route, read in table_routes().items():
        found[f"saved table by {route}"] = lambda read=read: read(saved("table"))
        for name, shifts in TABLE_SHIFTS.items():
            found[f"table {name} by {route}"] = lambda r=read, s=shifts: r(shifted(TABLE, s, label="y"))
    for route, read in image_routes().items():
        for name, shifts in IMAGE_SHIFTS.items():
            found[f"images {name} by {route}"] = lambda r=read, s=shifts: r(shifted(Y, s))
    return found


def surface():
    """A line for each public name, argument, flag and JSON key."""
    lines = names_and_flags(fs, pytorch, huggingface, flower)
    part = shifted(TABLE, TABLE_SHIFTS["all"], label="y")
    by_export("t.csv", "csv", part)
    with np.load("split.npz") as arrays:
        outputs = {"arrays": dict.fromkeys(arrays), "meta": json.loads(str(arrays["meta"]))}
    outputs |= {
        "show": json.loads(shell("show", "split.npz", "--json")),
        "diagnose": json.loads(shell("diagnose", "t.csv", "--split", "split.npz", "--json")),
        "manifest": json.loads(Path("out/manifest.json").read_text()),
        "recipe": json.loads(part.recipe.to_json()),
    }
    return sorted(lines + [key for key in keys(outputs) if "array_" not in key])


CASES = cases()


@pytest.fixture(scope="module")
def recorded():
    return json.loads((RECORDED / "results.json").read_text())


@pytest.mark.parametrize("name", CASES)
def test_rows_parts_and_values_stay(name, recorded, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert CASES[name]() == recorded[name]


def test_no_recorded_case_has_gone(recorded):
    assert set(recorded) == set(CASES)


def test_names_arguments_flags_and_keys_stay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert not set((RECORDED / "surface.txt").read_text().splitlines()) - set(surface())
