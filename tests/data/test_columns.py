"""Each column is taken for what it is: images, embeddings, text, sparse rows, indexes, labels."""

import io
import json
import pickle
import random
import tracemalloc
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from scipy import sparse
from torch.utils.data import ConcatDataset, DataLoader, Subset

import fedskew as fs
from fedskew.integrations import huggingface
from fedskew.integrations.torch import client_datasets

NAMES = list("abcdefghij")


def diagnosed(shell, *words):
    return json.loads(shell("diagnose", *words, "--json").stdout)


def pixels(cell):
    return np.asarray(Image.open(io.BytesIO(cell["bytes"])))


@pytest.fixture(params=["with metadata", "without"])
def hub_file(request, shell, digits):
    x, y = digits[0][:400], digits[1][:400]
    features = {
        "image_id": datasets.Value("int64"),
        "img": datasets.Image(),
        "fine_label": datasets.ClassLabel(names=NAMES),
        "coarse_label": datasets.ClassLabel(names=["even", "odd"]),
    }
    columns = dict(zip(features, [range(400), list(map(Image.fromarray, x)), y, y % 2], strict=True))
    datasets.Dataset.from_dict(columns, datasets.Features(features)).to_parquet("hub.parquet")
    if request.param == "without":
        pq.write_table(pq.read_table("hub.parquet").replace_schema_metadata(), "hub.parquet")
    return "hub.parquet", "--label", "fine_label"


def test_a_hub_files_images_are_shifted_and_the_rest_is_untouched(shell, hub_file, digits):
    said = shell("split", *hub_file, "--clients", 2, "--shift", "noise:sigma=20", "-o", "s.npz").stderr
    assert "Took 'img' for the features, and left out 'image_id', 'coarse_label'" in said
    shell("export", "s.npz", "hub.parquet", "-o", "out")
    part, source = fs.load("s.npz"), pq.read_table("hub.parquet")
    quiet, noisy = (pq.read_table(f"out/client_{k}/train.parquet") for k in range(2))
    assert quiet.equals(source.take(part[0]))
    assert noisy.drop_columns("img").equals(source.drop_columns("img").take(part[1]))
    assert noisy.schema.metadata == source.schema.metadata
    assert part.class_names == tuple(NAMES if source.schema.metadata else "0123456789")
    wanted = part.bind(digits[0][:400], digits[1][:400])[1][0]
    assert np.array_equal(list(map(pixels, noisy["img"].to_pylist())), wanted)
    assert not np.array_equal(wanted, digits[0][part[1]])


def test_a_hub_files_images_are_turned_clustered_and_diagnosed(shell, hub_file, digits):
    shell("split", *hub_file, "--clients", 2, "--shift", "rotate:0,90", "-o", "s.npz")
    assert diagnosed(shell, "hub.parquet", "--split", "s.npz")["tests"]["P(x)"]["status"] == "differs"
    shell("split", *hub_file, "--clients", 3, "--scheme", "shards", "--over", "clusters:4", "-o", "c.npz")
    same = fs.partition(digits[1][:400], fs.Shards(), clients=3, x=digits[0][:400], over=fs.Clusters(4))
    assert fs.load("c.npz") == same


def test_images_of_mixed_sizes_and_modes_are_clustered_and_diagnosed():
    rng, bright = np.random.default_rng(0), np.arange(120) % 2
    images = [
        Image.fromarray((150 * b + rng.integers(99, size=(*rng.integers(8, 20, 2), 3))).astype(np.uint8))
        for b in bright
    ]
    modes = ["L", "RGB", "RGBA", "P", "LA"]
    images = [image.convert(modes[row % 5]) for row, image in enumerate(images)]
    data = datasets.Dataset.from_dict({"image": images, "y": np.arange(120) // 2 % 2})
    part = fs.partition(data, fs.ClassesPerClient(1), label="y", clients=2, over=fs.Clusters(2))
    assert len(set(bright[part[0]])) == len(set(bright[part[1]])) == 1
    assert fs.diagnose(part.bind(data)).tests["P(x)"].status == "differs"


def test_palettes_depth_and_missing_images_survive_a_turn():
    rng = np.random.default_rng(0)
    palette = Image.fromarray(rng.integers(255, size=(6, 6, 3), dtype=np.uint8)).quantize(8)
    deep = rng.integers(300, 60_000, size=(6, 6), dtype=np.uint16)
    data = datasets.Dataset.from_dict({"image": [palette, Image.fromarray(deep), None], "y": [0, 1, 1]})
    part = fs.partition(data, label="y", clients=1, shifts=[fs.Rotate([90])])
    wanted = [np.rot90(np.asarray(palette.convert("RGB"))), np.rot90(deep), None]
    items = [(palette, 0), (Image.fromarray(deep), 1), (palette, 1)]
    routes = huggingface.client_datasets(data, part)[0]["image"], part.bind(data)[0][0]
    for got in (*routes, [client_datasets(Listed(items), part)[0][row][0] for row in range(2)]):
        assert all(np.array_equal(a, b) for a, b in zip(got, wanted, strict=False))


def test_an_image_and_its_mask_are_not_shifted_on_a_guess(digits):
    images = list(map(Image.fromarray, digits[0][:4]))
    data = datasets.Dataset.from_dict({"image": images, "mask": images})
    with pytest.raises(fs.FedSkewError, match=r"'image', 'mask' all hold images.*x="):
        fs.partition(data, clients=1, shifts=[fs.Rotate([90])])
    part = fs.partition(data, clients=1, x=["image", "mask"], shifts=[fs.Rotate([90])])
    client = huggingface.client_datasets(data, part)[0][0]
    assert np.array_equal(client["mask"], np.rot90(digits[0][0]))
    assert np.array_equal(client["image"], client["mask"])


@pytest.mark.parametrize("file", ["t.parquet", "named.parquet", "t.csv", "twice.csv"])
def test_a_stored_index_is_no_feature(shell, file):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"v": rng.normal(size=400), "y": rng.integers(2, size=400), "site": np.arange(400) // 200}
    )
    frame.index = np.cumsum(rng.integers(1, 9, 400))
    frame.to_csv("t.csv")
    frame.to_parquet("t.parquet")
    pd.read_csv("t.csv").to_csv("twice.csv")
    frame.rename_axis("patient").to_parquet("named.parquet")
    assert diagnosed(shell, file, "--label", "y", "--client", "site")["kinds"] == []
    shell("split", file, "--label", "y", "--scheme", "natural:site", "--shift", "noise:9", "-o", "s.npz")
    shell("export", "s.npz", file, "--format", "csv", "-o", "out")
    out = pd.read_csv("out/client_1/train.csv")
    assert out.drop(columns=["v", "y", "site"]).iloc[:, -1].tolist() == frame.index[200:].tolist()
    part = fs.partition(frame, fs.Natural("site"), label="y", shifts=[fs.Noise(9)])
    np.testing.assert_allclose(out.v, part.bind(frame)[1][0].v)
    for form in ("npz", "leaf"):
        fs.export(fs.partition(frame, fs.Natural("site"), label="y"), file, form, form)
        assert fs.read(form).x.shape == (400, 1)


@pytest.mark.parametrize("width", [8, 96])
@pytest.mark.parametrize("differing", ["age", "embedding"])
@pytest.mark.parametrize("hold", [pd.DataFrame, datasets.Dataset.from_dict])
def test_an_embedding_and_the_numbers_beside_it_all_count(hold, differing, width):
    rng, site = np.random.default_rng(0), np.arange(400) % 2
    moved = {name: 50 * site * (name == differing) for name in ("age", "embedding")}
    embedding = rng.normal(moved["embedding"][:, None] / 10, size=(400, width))
    columns = {"embedding": list(embedding), "age": rng.normal(moved["age"]), "user_id": np.arange(400) * 7}
    data = hold(columns | {"y": rng.integers(2, size=400)})
    result = fs.diagnose(data, "y", site)
    assert result.tests["P(x)"].status == "differs"
    assert ("age" in result.columns) == (differing == "age")
    part = fs.partition(data, fs.Shards(1), label="y", clients=2, over=fs.Clusters(2), shifts=[fs.Noise([1])])
    assert len(set(site[part[0]])) == 1
    x = pa.table(part.bind(data).arrays()[0]).to_pydict()
    noise = np.column_stack([x["embedding"] - embedding, x["age"] - columns["age"]])
    assert np.abs(np.cov(noise.T) - np.eye(width + 1)).max() < 0.3
    assert x["user_id"] == columns["user_id"].tolist()


def test_a_second_class_label_is_never_noised():
    features = {"coarse": datasets.ClassLabel(3), "v": datasets.Value("float64"), "y": datasets.ClassLabel(2)}
    columns = {"coarse": np.arange(60) % 3, "v": np.zeros(60), "y": np.arange(60) % 2}
    data = datasets.Dataset.from_dict(columns, datasets.Features(features))
    part = fs.partition(data, label="y", clients=1, shifts=[fs.Noise([5])])
    x, client = part.bind(data)[0][0].to_pydict(), huggingface.client_datasets(data, part)[0][:]
    assert x["coarse"] == client["coarse"] == columns["coarse"].tolist()
    assert x["v"] == client["v"] != [0] * 60


@pytest.mark.filterwarnings("ignore:Column 'a' has")
@pytest.mark.parametrize("made_in", ["shell", "python"])
@pytest.mark.parametrize("columns", [None, ["b"]])
def test_a_csv_with_question_marks_and_gaps_gives_one_answer(shell, made_in, columns):
    lines = [
        f"{'?' if n % 5 == 0 else n / 4},{n / 8 + 0.5},{n if n % 7 else ''},00{n % 3},{n % 2}"
        for n in range(40)
    ]
    Path("t.csv").write_text("\n".join(["a,b,whole,zip,y", *lines]))
    frame = pd.read_csv("t.csv", dtype={"zip": str})
    made_from = fs.read("t.csv") if made_in == "shell" else frame
    part = fs.partition(made_from, label="y", clients=1, shifts=[fs.Noise([5], columns=columns)])
    fs.export(part, "t.csv", "out", "csv")
    out = pd.read_csv("out/client_0/train.csv", dtype={"zip": str}, na_values="?")
    for table in (frame, frame[frame.columns[::-1]]):
        x = part.bind(table)[0][0]
        np.testing.assert_allclose(
            x[["a", "b", "whole"]].replace("?", np.nan).astype(float), out[["a", "b", "whole"]]
        )
    assert (out.b != frame.b).all()
    assert out.zip.equals(frame.zip)


def test_decimal_commas_stay_commas_under_a_shift(shell):
    Path("t.csv").write_text("v;y\n" + "1,5;0\n2,25;1\n" * 9)
    shell("split", "t.csv", "--label", "y", "--clients", 1, "--shift", "noise:[1],labels=0", "-o", "s.npz")
    shell("export", "s.npz", "t.csv", "--format", "csv", "-o", "out")
    assert pd.read_csv("out/client_0/train.csv", decimal=",").v.dtype == float


def test_noise_takes_positions_in_a_table(table):
    by_place, by_name = (
        fs.partition(table, label="y", clients=1, shifts=[fs.Noise([5], columns=[c])]).bind(table)[0][0]
        for c in (0, "age")
    )
    assert by_place.equals(by_name)
    assert not by_place.age.equals(table.age)


def test_the_kind_of_a_column_can_be_overruled(shell, table):
    table.assign(code=np.arange(300) % 4).to_csv("t.csv", index=False)
    words = (
        "split",
        "t.csv",
        "--label",
        "y",
        "--clients",
        1,
        "--shift",
        "noise:[9]",
        "-o",
        "s.npz",
        "--force",
    )
    assert "number: age, dose and code" in shell(*words).stderr
    shell(*words, "--kind", "code=category")
    x = fs.load("s.npz").bind(pd.read_csv("t.csv"))[0][0]
    assert x.code.tolist() == [0, 1, 2, 3] * 75
    assert x.zip.tolist() == table.zip.astype(int).tolist()
    assert not x.age.equals(table.age)


TOPICS = {
    "english": [
        "goal match team coach league striker referee season",
        "bank loan stock bond market profit rate fund",
    ],
    "chinese": ["比赛 球队 教练 进球 联赛 裁判 冠军 球员", "银行 贷款 股票 债券 市场 利润 基金 投资"],
}


def texts(language="english", rows=1000):
    rng, topic, gap = np.random.default_rng(0), np.arange(rows) % 2, " " * (language == "english")
    pools = [words.split() + ["the", "of", "a"] * bool(gap) for words in TOPICS[language]]
    return [gap.join(rng.choice(pools[t], 9)) for t in topic], topic


@pytest.mark.parametrize("language", TOPICS)
@pytest.mark.parametrize("hold", [list, np.array, pd.Series, lambda words: pd.DataFrame({"text": words})])
def test_texts_are_clustered_by_topic_and_not_saved(hold, language, tmp_path):
    words, topic = texts(language)
    part = fs.partition(None, fs.ClassesPerClient(1), clients=2, x=hold(words), over=fs.Clusters(2))
    assert [len(set(topic[rows])) for rows in part.values()] == [1, 1]
    assert (part.sizes.tolist(), part.recipe.x) == ([500, 500], None)


def test_texts_are_diagnosed_and_handed_back():
    words, topic = texts(rows=400)
    y = np.random.default_rng(0).integers(2, size=400)
    assert fs.diagnose(words, y, topic).tests["P(x)"].status == "differs"
    assert not fs.diagnose(words, y, np.arange(400) // 4 % 2).kinds
    assert fs.partition(y, fs.Natural(topic), x=words).bind(words, y)[1][0].tolist() == words[1::2]
    frame = pd.DataFrame({"y": y})
    assert fs.partition(frame, label="y", x=words, clients=2, over=fs.Clusters(2)).recipe.x is None


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize("shift", [fs.LabelNoise([1]), fs.LabelNoise([1], "next"), fs.PermuteLabels(2)])
def test_unlabelled_rows_are_counted_and_never_relabelled(declared, shift, tmp_path):
    y = np.arange(200) % (3 if declared else 5) - 1
    features = datasets.Features(
        {"v": datasets.Value("int64"), "y": datasets.ClassLabel(names=["no", "yes"])}
    )
    data = (datasets.Dataset.from_dict({"v": y, "y": y}, features), "y") if declared else (y[:, None], y)
    with pytest.warns(fs.FedSkewWarning, match=f"{(y < 0).sum()} of 200 rows have the label -1"):
        part = fs.partition(
            data[0] if declared else y, label="y" if declared else None, clients=2, shifts=[shift]
        )
    part.save(tmp_path / "s.npz")
    part = fs.load(tmp_path / "s.npz")
    shifted = part.bind(*data).arrays()[1]
    assert np.array_equal(shifted < 0, y < 0)
    assert (shifted != y).any()
    assert (part.classes.min(), part.counts.sum(), part.sizes.sum()) == (0, (y >= 0).sum(), 200)
    assert len(part.class_names) == part.counts.shape[1]
    assert "unlabelled" in repr(part)
    assert fs.measure(part.bind(*data)).labels_per_client == len(part.classes)


def test_minus_one_can_be_a_class():
    for labels in ([-1, 1], [-1, 0, 1], [-2, -1, 0, 1, 2]):
        assert fs.partition(labels * 5, clients=2).classes.tolist() == labels
    assert fs.partition(fs.read([-1, 0, 1, 2] * 5, unlabelled=False), clients=2).classes[0] == -1


def test_unlabelled_rows_play_no_part_in_a_diagnosis():
    rng, client = np.random.default_rng(0), np.arange(900) % 2
    y = np.where((client == 1) & (np.arange(900) < 300), -1, rng.integers(3, size=900))
    with pytest.warns(fs.FedSkewWarning, match="unlabelled"):
        assert fs.diagnose(rng.normal(size=(900, 2)), y, client).tests["P(y)"].status == "same"


@pytest.mark.parametrize("hold", [sparse.csr_matrix, sparse.csr_array, sparse.coo_array])
def test_sparse_rows_get_the_dense_values_and_stay_sparse(hold, digits, tmp_path):
    x, y = digits[0][:200].reshape(200, -1) / 4, digits[1][:200]
    part = fs.partition(y, clients=2, shifts=[fs.Rescale(offset=0), fs.Noise([1], columns=[3])])
    got, wanted = part.bind(hold(x), y), part.bind(x, y)
    assert np.array_equal(got[1][0].toarray(), wanted[1][0])
    assert np.array_equal(got.arrays()[0].toarray(), wanted.arrays()[0])
    assert np.array_equal(
        next(iter(DataLoader(client_datasets((hold(x), y), part)[1], 100)))[0], wanted[1][0]
    )
    for form in ("npz", "parquet"):
        fs.export(part, (hold(x), y), tmp_path / form, form)
        back = fs.read(tmp_path / form / "client_1" / f"train.{form}", "y" if form == "npz" else "label")
        assert np.array_equal(back.x.toarray(), wanted[1][0])


def test_a_wide_sparse_matrix_is_never_made_dense():
    rng, topic = np.random.default_rng(0), np.arange(2000) % 2
    cells = np.repeat(np.arange(2000), 20), rng.integers(60, size=40_000) + np.repeat(250_000 * topic, 20)
    x, y = sparse.csr_array((np.ones(40_000), cells), shape=(2000, 500_000)), rng.integers(2, size=2000)
    tracemalloc.start()
    part = fs.partition(y, fs.Shards(1), clients=2, x=x, over=fs.Clusters(2))
    client, result = part.bind(x, y)[0][0], fs.diagnose(part.bind(x, y))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * x.shape[0] * x.shape[1] / 20
    assert (sparse.issparse(client), len(set(topic[part[0]]))) == (True, 1)
    assert result.tests["P(x)"].status == "differs"
    with pytest.raises(fs.FedSkewError, match="would fill the sparse x"):
        fs.partition(y, clients=2, shifts=[fs.Noise([1])]).bind(x, y)[0]


def test_a_table_needs_no_labels_for_iid(shell, table):
    from fedskew.integrations.flower import Partitioner

    table.to_csv("t.csv", index=False)
    assert "without labels" in shell("split", "t.csv", "--clients", 3, "-o", "s.npz").stderr
    part = fs.partition(table, clients=3)
    assert (fs.load("s.npz"), part.bind(table)[0][1]) == (part, None)
    shell("export", "s.npz", "t.csv", "-o", "out")
    partitioner = Partitioner(clients=3)
    partitioner.dataset = datasets.Dataset.from_pandas(table)
    assert sorted(partitioner.load_partition(2)["age"]) == sorted(table.age[part[2]])


class Listed:
    """A dataset that counts the items that are read, and draws random numbers as an augmentation would."""

    def __init__(self, items, **attributes):
        self.items, self.reads = items, 0
        vars(self).update(attributes)

    def __len__(self):
        return len(self.items)

    def __getitem__(self, row):
        self.reads += 1
        random.random(), torch.rand(1)
        return self.items[row]


def listed(labels, **attributes):
    return Listed([(torch.zeros(2), label) for label in labels], **attributes)


def test_labels_are_what_the_items_yield_after_a_target_transform():
    stored = np.arange(600) % 3 + 1
    dataset = listed((stored - 1).tolist(), targets=stored, target_transform=lambda t: t - 1)
    before = pickle.dumps(random.getstate()), torch.get_rng_state().tolist()
    part = fs.partition(dataset, clients=1, shifts=[fs.SwapLabels([(0, 2)], 1)])
    assert (pickle.dumps(random.getstate()), torch.get_rng_state().tolist()) == before
    assert (part.classes.tolist(), dataset.reads < 20) == ([0, 1, 2], True)
    by_stored = fs.partition(stored, clients=1, shifts=[fs.SwapLabels([(1, 3)], 1)])
    for split in (part, by_stored):
        assert [label for _, label in client_datasets(dataset, split)[0]] == (3 - stored).tolist()


def test_a_stored_attribute_that_the_items_contradict_is_not_trusted():
    breed = np.arange(370) % 37
    dataset = listed((breed % 2).tolist(), _labels=breed.tolist())
    for wrapped in (dataset, Subset(dataset, range(100)), ConcatDataset([dataset, dataset])):
        assert fs.partition(wrapped, clients=2).classes.tolist() == [0, 1]


def test_a_small_subset_reads_only_its_own_items():
    dataset = listed([0, 1] * 500)
    fs.partition(Subset(dataset, range(10)), clients=2)
    assert dataset.reads == 10


def test_shifted_labels_keep_the_items_type():
    y = np.arange(60) % 3
    dataset = listed(y.astype(np.int64), targets=y.astype(np.uint8))
    part = fs.partition(dataset, clients=1, shifts=[fs.LabelNoise([0.5])])
    client = client_datasets(dataset, part)[0]
    assert next(iter(DataLoader(client, 60)))[1].dtype == torch.int64
    assert client.targets.dtype == part.bind(dataset)[0][1].dtype == np.int64


def test_one_class_that_the_items_rename_is_noticed():
    stored = np.arange(600) % 10
    assert 4 not in fs.partition(listed(np.where(stored == 4, 1, stored), targets=stored), clients=2).classes
    noisy = listed(np.where(np.arange(600) == 77, 1, stored), targets=stored)
    client = client_datasets(noisy, fs.partition(noisy, clients=1, shifts=[fs.SwapLabels([(0, 2)])]))[0]
    with pytest.raises(fs.FedSkewError, match="Item 77"):
        client[77]


def test_pandas_types_that_arrow_lacks(table, tmp_path):
    odd = {
        "band": pd.qcut(table.age, 3),
        "month": pd.period_range("2020-01", periods=3, freq="M").repeat(100),
        "wave": 1j * table.age,
        "boxed": table.age.astype(object),
        "thin": pd.arrays.SparseArray(np.zeros(300)),
    }
    frame = table.drop(columns="zip").assign(**odd)
    part = fs.partition(frame, fs.Natural("month"), label="y", shifts=[fs.Noise([5])])
    assert part.names.astype("M8[M]").astype(str).tolist() == ["2020-01", "2020-02", "2020-03"]
    kept = ["band", "wave", "boxed", "thin"]
    pd.testing.assert_frame_equal(part.bind(frame)[0][0][kept], frame[kept][:100])
    assert len(fs.partition(odd["band"], clients=2).classes) == 3
    assert not fs.diagnose(frame.drop(columns="wave"), "y", np.arange(300) % 2).kinds
    fs.export(part, frame, tmp_path / "out")
    assert pd.read_parquet(tmp_path / "out/client_0/train.parquet").boxed.equals(table.age[:100])


@pytest.mark.parametrize("flag", [("--ignore", "age"), ("--kind", "age=category")])
def test_a_column_can_be_spared_at_the_export_and_the_others_keep_their_noise(shell, table, flag):
    table.to_csv("t.csv", index=False)
    shell("split", "t.csv", "--label", "y", "--clients", 1, "--shift", "noise:[9]", "-o", "s.npz")
    shell("export", "s.npz", "t.csv", *flag, "-o", "out")
    out = pd.read_parquet("out/client_0/train.parquet")
    assert out.age.equals(table.age)
    assert out.dose.equals(fs.load("s.npz").bind(table)[0][0].dose)


def test_what_only_looks_like_a_vector_an_id_or_an_index_is_left_as_it_is():
    frame = pd.DataFrame({"column1": range(60), "body_mass_index": 22.5, "tokens": [[1, 2, 3]] * 60, "y": 0})
    x = fs.partition(frame, label="y", clients=1, shifts=[fs.Noise([9])]).bind(frame)[0][0]
    assert [x[name].equals(frame[name]) for name in x] == [False, False, True]


@pytest.mark.parametrize(
    "cells", [[np.zeros((2, 2)), np.zeros((2, 2, 3))], [{}, [1]], [Image.new("L", (2, 2))] * 2]
)
def test_objects_are_carried_in_a_frame_and_never_exported_as_their_spelling(cells, tmp_path):
    frame = pd.DataFrame({"odd": pd.Series(cells, dtype=object), "v": 0.0, "y": [0, 1]})
    part = fs.partition(frame, label="y", clients=1, shifts=[fs.Noise([9])])
    assert part.bind(frame)[0][0].odd[1] is cells[1]
    with pytest.raises(fs.FedSkewError, match="Column 'odd'"):
        fs.export(part, frame, tmp_path / "out")


def test_images_of_mixed_sizes_are_copies():
    images = np.fromiter([np.ones((5, 5)), np.ones((6, 5))], object)
    fs.partition([0, 1], clients=1).bind(images, [0, 1])[0][0][0][:] = 0
    assert images[0].all()


def test_a_recipe_and_an_export_keep_the_choice_of_features(table, tmp_path):
    frame = table.assign(zip=np.arange(300) % 2)
    part = fs.partition(fs.read(frame, "y", ignore=["zip"]), fs.Shards(), clients=3, over=fs.Clusters(3))
    assert fs.partition(frame, part.recipe) == part
    fs.export(part, frame, tmp_path / "out")
    assert fs.read(tmp_path / "out").x.column_names == ["age", "dose", "site"]


def test_features_that_were_clustered_must_keep_their_order(table, tmp_path):
    frame = table[["age", "dose", "site"]].assign(v=list(np.random.default_rng(0).normal(size=(300, 4))))
    part = fs.partition(frame, fs.Shards(), clients=3, over=fs.Clusters(3))
    frame.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    fs.export(part, tmp_path / "t.jsonl", tmp_path / "same")
    assert len(part.bind(frame.assign(age=frame.age / 10, dose=frame.dose.fillna(0)))) == 3
    with pytest.warns(fs.FedSkewWarning, match="features that were clustered"):
        part.bind(frame[::-1])
    with pytest.raises(fs.FedSkewError, match="features that were clustered"):
        fs.export(part, frame[::-1], tmp_path / "out")


def test_a_few_sentences_that_repeat_are_still_text():
    words, topic = texts(rows=20)
    part = fs.partition(None, fs.ClassesPerClient(1), clients=2, x=words * 50, over=fs.Clusters(2))
    assert len(set(np.tile(topic, 50)[part[0]])) == 1


@pytest.mark.parametrize("path", [str, Path])
def test_stored_paths_of_annotation_files_are_no_labels(path):
    y = (np.arange(60) % 3).tolist()
    dataset = listed(y, targets=[path(f"notes/{row}.xml") for row in range(60)])
    assert fs.partition(dataset, clients=2).classes.tolist() == [0, 1, 2]


def test_stored_names_that_the_items_confirm_are_trusted():
    names = ["cat", "dog"] * 300
    dataset = listed(names, targets=names)
    assert (fs.partition(dataset, clients=2).classes.tolist(), dataset.reads < 20) == (["cat", "dog"], True)
