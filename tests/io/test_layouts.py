"""Folders and files are read as what they are, and every guess is said."""

import gzip
import json
import shutil
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from PIL import Image
from scipy import sparse

import fedskew as fs

from support.files import idx
from support.paths import SAMPLES

PARTS = {"train": 12, "val": 6, "test": 9}


def put(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        Image.fromarray(content).save(path)
    else:
        Path(path).write_bytes(content.encode() if isinstance(content, str) else content)


def rows(part):
    """The label tells the part."""
    return pd.DataFrame({"v": np.arange(PARTS[part]) / 2, "y": list(PARTS).index(part)})


def leaf(y, user="ann"):
    content = {
        "users": [user],
        "num_samples": [len(y)],
        "user_data": {user: {"x": [[0.5]] * len(y), "y": list(y)}},
    }
    return json.dumps(content)


def hub_shards(part):
    put(f"d/data/{part.replace('val', 'validation')}-00000-of-00001.parquet", rows(part).to_parquet())


def images(part):
    for n, y in enumerate(rows(part).y):
        put(f"d/{part}/{y}/{n}.png", np.zeros((5, 5), np.uint8))


def saved_dataset(part):
    datasets.DatasetDict({name: datasets.Dataset.from_pandas(rows(name)) for name in PARTS}).save_to_disk("d")


def arrays(part):
    content = {
        f"{name}_{key}": rows(name)[c] for name in PARTS for key, c in [("images", "v"), ("labels", "y")]
    }
    Path("d").mkdir(exist_ok=True)
    np.savez("d/medmnist.npz", **content)


LAYOUTS = {
    "hub shards": (hub_shards, "y"),
    "csv files": (lambda part: put(f"d/heart_{part}.csv", rows(part).to_csv(index=False)), "y"),
    "csv folders": (lambda part: put(f"d/{part.title()}/a.csv", rows(part).to_csv(index=False)), "y"),
    "images": (images, None),
    "leaf": (lambda part: put(f"d/{part}/all_data_0.json", leaf(rows(part).y.tolist())), None),
    "save_to_disk": (saved_dataset, "y"),
    "npz": (arrays, None),
    "idx": (lambda part: put(f"d/{part}-labels-idx1-ubyte", idx(rows(part).y.to_numpy())), None),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_parts_are_never_pooled_unasked(shell, layout):
    make, label = LAYOUTS[layout]
    for part in PARTS:
        make(part)
    wanted = {"": [12, 0, 0], ":train": [12, 0, 0], ":val": [0, 6, 0], ":test": [0, 0, 9], ":all": [12, 6, 9]}
    for ending, counts in wanted.items():
        assert fs.read(f"d{ending}", label).y.astype(int).tolist() == np.repeat([0, 1, 2], counts).tolist()
    said = shell("split", "d", *["--label", label] * bool(label), "--clients", 2, "-o", "s.npz").stderr
    assert "Took the part :train of d" in said


@pytest.mark.parametrize("source", ["t.csv", "digits", "t.npz", "sites"])
@pytest.mark.parametrize("part", ["test", "val", "all"])
def test_a_source_without_parts_has_none_to_ask_for(shell, table, source, part):
    table.to_csv("t.csv")
    np.savez("t.npz", x=table.age, y=table.age)
    for name in ("dev", "north", "south"):
        put(f"sites/{name}.csv", f"y\n{name}\n")
    assert f"no part :{part}" in shell.error("split", f"{source}:{part}", "--clients", 1, "-o", "s.npz")
    assert len(fs.read("sites:train")) == 3


def test_files_in_no_part_are_left_out_with_a_warning(shell):
    for name in ("train", "test", "sample_submission"):
        put(f"d/{name}.csv", f"y\n{name}\n")
    with pytest.warns(fs.FedSkewWarning, match="sample_submission.csv"):
        assert fs.read("d", "y").y.tolist() == ["train"]


def test_a_split_of_pooled_parts_from_version_1_still_exports(shell):
    y = np.load(SAMPLES / "release-0.1.0/minus-one.npz")["label_codes"].astype(int) - 1
    put("d/test.csv", pd.DataFrame({"row": range(100), "y": y[:100]}).to_csv(index=False))
    put("d/train.csv", pd.DataFrame({"row": range(100, 360), "y": y[100:]}).to_csv(index=False))
    split = SAMPLES / "release-0.1.0/minus-one.npz"
    assert "pooled" in shell("export", split, "d", "--label", "y", "-o", "out").stderr
    assert pq.read_table("out/client_1/train.parquet")["row"].to_pylist() == fs.load(split).train[1].tolist()


def folder_of(*paths):
    for path in paths:
        put(f"d/{path}", np.zeros((5, 5), np.uint8))
    return fs.read("d")


def test_domains_are_a_column_and_the_guess_can_be_overruled(shell):
    data = folder_of(
        *(f"{d}/{c}/{n}.png" for d in ("photo", "art") for c in ("dog", "cat", "eel") for n in range(2))
    )
    assert data.y.tolist() == ["cat", "cat", "dog", "dog", "eel", "eel"] * 2
    assert "'art', 'photo' for the column 'domain'" in data.notes[0]
    assert fs.partition(data, fs.Natural("domain")).counts.tolist() == [[2, 2, 2]] * 2
    shell("split", "d", "--label", "domain", "--clients", 2, "-o", "s.npz")
    assert fs.load("s.npz").classes.tolist() == ["art", "photo"]


@pytest.mark.parametrize(
    ("paths", "labels"),
    [
        (["n01/images/a.png", "n02/images/b.png"], ["n01", "n02"]),
        (["cat/siamese/a.png", "dog/pug/a.png"], ["cat", "dog"]),
        ([f"{d}/images/{c}/a.png" for d in ("amazon", "dslr") for c in ("cat", "dog")], ["cat", "dog"] * 2),
        (["KDDTrain/cat/a.png", "eval/dog/a.png"], ["cat"]),
        (["bus/a.png", "train/a.png"], ["bus", "train"]),
        ([f"{c}/a.png" for c in ("ant", "bee", "bullet_train", "cow", "test_tube")], None),
        (
            [
                "art/train/cat/a.png",
                "art/test/dog/a.png",
                "photo/train/cat/a.png",
                "photo/train/dog/a.png",
                "art/train/dog/a.png",
            ],
            ["cat", "dog", "cat", "dog"],
        ),
        (
            ["cat/a.png", "dog/a.png", ".ipynb_checkpoints/a.png", "__MACOSX/cat/a.png", "cover.png"],
            ["cat", "dog"],
        ),
    ],
)
def test_what_is_a_class_folder(shell, paths, labels):
    assert folder_of(*paths).y.tolist() == (labels or [path.split("/")[0] for path in paths])


def test_deep_and_palette_images_keep_their_meaning(shell):
    deep = np.random.default_rng(0).integers(300, 60_000, size=(2, 6, 6), dtype=np.uint16)
    put("d/a/0.png", deep[0])
    put("d/b/0.png", deep[1])
    part = fs.partition(fs.read("d"), clients=1, shifts=[fs.Rotate([90])])
    fs.export(part, "d", "out", "npz")
    assert np.array_equal(np.load("out/client_0/train.npz")["x"], np.rot90(deep, 1, (1, 2)))
    palette = Image.fromarray(deep[:, :5].astype(np.uint8).reshape(4, 5, 3).repeat(2, axis=0)).quantize(4)
    palette.save("d/b/0.png")
    fs.export(part, "d", "mixed")
    first, second = fs.read("mixed/client_0/train.parquet", "label").x
    assert np.array_equal(first, np.rot90(deep[0]))
    assert np.array_equal(second, part.bind(fs.read("d"))[0][0][1])
    assert np.array_equal(fs.read("d").x[1], palette.convert("RGB"))
    assert "--format parquet" in shell.error("export", save(part), "d", "--format", "npz", "-o", "no")


def save(part):
    part.save("s.npz", overwrite=True)
    return "s.npz"


def test_leafs_own_folder_gives_each_row_once(shell):
    for stage, count in {
        "all_data": 200,
        "sampled_data": 200,
        "rem_user_data": 200,
        "train": 160,
        "test": 40,
    }.items():
        put(f"femnist/data/{stage}/all_data_0_niid.json", leaf([1] * count))
    put("femnist/meta/dir-checksum.json", "{}")
    assert (len(fs.read("femnist")), len(fs.read("femnist:all")), len(fs.read("femnist/data/all_data"))) == (
        160,
        200,
        200,
    )
    assert "work files" in shell("show", "femnist:all").stderr
    shutil.copytree("femnist", "root/a")
    shutil.copytree("femnist", "root/b")
    assert "several LEAF data sets" in shell.error("show", "root")
    for part in ("train", "test"):
        shutil.rmtree(f"femnist/data/{part}")
    assert "several stages" in shell.error("show", "femnist")


def test_several_data_sets_and_copies_are_not_merged_in_silence(shell, table):
    for name in ("MNIST", "FashionMNIST"):
        put(f"root/{name}/raw/train-labels-idx1-ubyte", idx(np.arange(9)))
    assert "several data sets" in shell.error("split", "root", "--clients", 1, "-o", "s.npz")
    for copy in ("backup/a.csv", "a.csv.gz"):
        shutil.rmtree("d", ignore_errors=True)
        put("d/a.csv", content := table.to_csv(index=False).encode())
        put(f"d/{copy}", gzip.compress(content) if copy.endswith("gz") else content)
        with pytest.warns(fs.FedSkewWarning, match="is a copy of"):
            fs.read("d")


def test_a_figure_beside_the_tables_is_not_the_data(shell):
    put("d/figures/plot.png", np.zeros((5, 5), np.uint8))
    put("d/a.csv", "y\n1\n")
    put("d/b.csv", "y\n2\n")
    data = fs.read("d", "y")
    assert (data.y.tolist(), "left out 'figures'" in data.notes[0]) == ([1, 2], True)


def test_a_cifar_batch_is_that_batch(shell):
    for label, name in enumerate([*(f"data_batch_{n}.bin" for n in range(1, 6)), "test_batch.bin"]):
        put(f"d/{name}", bytes([label]) * 3073)
    found = {
        name: fs.read(name).y.tolist()
        for name in ("d/test_batch.bin", "d/data_batch_2.bin", "d", "d:test", "d:all")
    }
    assert list(found.values()) == [[5], [1], [0, 1, 2, 3, 4], [5], [0, 1, 2, 3, 4, 5]]


@pytest.mark.parametrize("separator", [",", " "])
def test_files_without_a_header_or_an_ending(shell, table, separator):
    table = table.fillna(0)
    for site, some in table.groupby("site"):
        put(f"d/{site}.data", some[["age", "dose", "y"]].to_csv(index=False, header=False, sep=separator))
    put("d/README", "Three sites.")
    shell("diagnose", "d", "--names", "age,dose,y", "--label", "y")
    assert (
        fs.read("d", "y", names=["age", "dose", "y"]).y.tolist()
        == table.sort_values("site", kind="stable").y.tolist()
    )
    assert "--names" in shell.error("diagnose", "d", "--label", "y")
    assert "2 names" in shell.error("diagnose", "d", "--label", "y", "--names", "age,y")
    table.to_csv("patients", index=False)
    assert fs.read("patients", "y").y.tolist() == table.y.tolist()


def test_a_first_line_of_numbers_is_pointed_out(shell):
    put("t.csv", "63,1.5,0\n41,2.5,1\n")
    with pytest.warns(fs.FedSkewWarning, match="looks like data.*names="):
        fs.read("t.csv")
    put("t.csv", "name,2021,2022,2023\na,1,2,3\n")
    assert len(fs.read("t.csv")) == 1


@pytest.mark.parametrize(
    ("encoding", "word"), [("latin-1", "café"), ("gbk", "病人"), ("utf-16", "é"), ("utf-16-le", "a")]
)
@pytest.mark.parametrize(("name", "text"), [("t.csv", "v,y\n1,%s\n"), ("t.jsonl", '{"y": "%s"}\n')])
def test_other_encodings_are_named(shell, name, text, encoding, word):
    put(name, (text % word).encode(encoding))
    words = ("split", name, "--label", "y", "--clients", 1, "-o", "s.npz")
    assert "--encoding" in shell.error(*words)
    assert "no encoding 'klingon'" in shell.error(*words, "--encoding", "klingon")
    shell(*words, "--encoding", encoding)
    assert fs.load("s.npz").classes.tolist() == [word]


WRITERS = {
    "t.xlsx": lambda t, name: t.to_excel(name, index=False),
    "t.ods": lambda t, name: t.to_excel(name, index=False),
    "t.feather": lambda t, name: t.to_feather(name),
    "t.json": lambda t, name: t.to_json(name, orient="records", indent=1),
    "lines.json": lambda t, name: t.to_json(name, orient="records", lines=True),
    "t.jsonl": lambda t, name: t.to_json(name, orient="records", lines=True),
    "t.csv.gz": lambda t, name: t.to_csv(name, index=False),
    "t.parquet": lambda t, name: t.to_parquet(name, write_page_checksum=True),
    "saved": lambda t, name: datasets.Dataset.from_pandas(t).save_to_disk(name),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_table_format_gives_the_same_values(shell, table, name):
    table = table.replace({"zip": {"00100": "none given", "00101": "B7", "00102": "C9"}})
    WRITERS[name](table, name)
    recipe = fs.Recipe(fs.Shards(), clients=2, label="y", over=fs.Clusters(3), shifts=[fs.Noise([2])])
    data = fs.read(name)
    x, y = fs.partition(data, recipe).bind(data)[1]
    wanted_x, wanted_y = fs.partition(table, recipe).bind(table)[1]
    pd.testing.assert_frame_equal(x.to_pandas(), wanted_x.reset_index(drop=True), check_dtype=False)
    assert y.tolist() == wanted_y.tolist()


def test_a_workbooks_title_sheets_and_total(shell, table):
    with pd.ExcelWriter("t.xlsx") as book:
        pd.DataFrame({"about": ["Made up"]}).to_excel(book, sheet_name="Notes", index=False)
        total = pd.DataFrame({"zip": ["Total"], "age": [table.age.sum()]})
        pd.concat([table, total]).to_excel(book, sheet_name="Rows", index=False, startrow=2, startcol=1)
        book.sheets["Rows"]["B1"] = "Patients, 2024"
    with pytest.warns(fs.FedSkewWarning) as caught:
        fs.read("t.xlsx")
    assert all(
        words in str(w.message) for words, w in zip(["'Notes'", "Patients", "Total"], caught, strict=True)
    )
    assert fs.read("t.xlsx", "y", sheet="Rows", skip_rows=1, skip_footer=1).y.tolist() == table.y.tolist()


def test_a_total_and_a_repeated_header_are_named(shell):
    put("t.csv", "name,y,v\na,0,1000\nname,y,v\nb,1,234\nTotal,,1234\n")
    said = shell("split", "t.csv", "--clients", 1, "-o", "s.npz").stderr
    assert "'Total,,1234', looks like a total" in said
    assert "repeat the header" in said
    shell("split", "t.csv", "--label", "y", "--skip-footer", 1, "--clients", 1, "-o", "t.npz")
    assert fs.load("t.npz").counts.tolist() == [[1, 1]]


def test_a_sparse_matrix_on_disk_is_not_taken_for_its_values(shell):
    sparse.save_npz("x.npz", sparse.eye_array(7, 9, format="csc"))
    assert np.array_equal(fs.read("x.npz").x.toarray(), np.eye(7, 9))


def whole_files(table, digits):
    x, y = digits[0][:50], digits[1][:50]
    for name, write in WRITERS.items():
        write(table, name)
    np.savez_compressed("t.npz", x=x, y=y)
    np.save("t.npy", y)
    put("idx/train-labels-idx1-ubyte.gz", gzip.compress(idx(y)))
    put("idx/train-images-idx3-ubyte.gz", gzip.compress(idx(x)))
    put("cifar/data_batch_1.bin", bytes(3073 * 3))
    put("leaf.json", leaf(y.tolist()))
    put("pictures/a/0.png", x[0].repeat(4, axis=0))
    put("pictures/b/0.png", x[1].repeat(4, axis=0))


FILES = {name: name for name in [*list(WRITERS)[:-1], "t.npz", "t.npy", "leaf.json"]} | {
    "saved": "saved/data-00000-of-00001.arrow",
    "idx": "idx/train-images-idx3-ubyte.gz",
    "cifar": "cifar/data_batch_1.bin",
    "pictures": "pictures/b/0.png",
}
DAMAGE = {
    "cut short": lambda content: content[: len(content) // 2 + 1],
    "emptied": lambda content: b"",
    "something else": lambda content: bytes(range(256)) * 3,
    "scrambled": lambda content: (
        content[: len(content) // 3] + b"\xff" * 40 + content[len(content) // 3 + 40 :]
    ),
}
# These formats have no checksum, and any bytes are values.
UNNOTICED = {(name, "scrambled") for name in ("t.npy", "cifar", "saved", "t.feather")}


@pytest.mark.parametrize(
    ("source", "damage"), [(s, d) for s in FILES for d in DAMAGE if (s, d) not in UNNOTICED]
)
def test_a_damaged_file_gives_one_message(shell, table, digits, source, damage):
    whole_files(table, digits)
    label = ["--label", "y"] * (source in WRITERS)
    shell("split", source, *label, "--clients", 1, "-o", "s.npz")
    put(FILES[source], DAMAGE[damage](Path(FILES[source]).read_bytes()))
    assert Path(FILES[source]).name in shell.error("export", "s.npz", source, "-o", "out")
    assert not list(Path().glob("*out*"))


@pytest.mark.parametrize("twin", ["CAFÉ", "café.", "cafe\u0301", "\uff43afé", "café\u200b"])
@pytest.mark.parametrize("name", ["t.csv.gz", "t.jsonl", "t.parquet"])
def test_labels_that_look_alike_are_pointed_out(shell, name, twin):
    WRITERS[name](pd.DataFrame({"v": 1, "y": ["café", twin, "tea"]}), name)
    assert "count as different" in shell("split", name, "--label", "y", "--clients", 1, "-o", "s.npz").stderr


@pytest.mark.parametrize("last", ["All,60,3", ",60,3", "Grand Total,60,3"])
def test_other_totals_are_named_too(shell, last):
    put("t.csv", f"name,v,y\na,10,1\nb,20,1\nc,30,1\n{last}\n")
    with pytest.warns(fs.FedSkewWarning, match=f"'{last}', looks like a total"):
        fs.read("t.csv")


def test_formulas_that_were_never_worked_out_are_named(shell):
    pd.DataFrame({"a": [1, 2], "twice": ["=A2*2", "=A3*2"], "y": 1}).to_excel("t.xlsx", index=False)
    with pytest.warns(fs.FedSkewWarning, match="'twice' has no values"):
        fs.read("t.xlsx")


def test_files_that_number_their_classes_differently_are_not_pooled(shell):
    sets = []
    for file, names in {"a": ["cat", "dog"], "b": ["dog", "cat"]}.items():
        sets.append(
            datasets.Dataset.from_dict({"v": [1, 2], "y": names}).cast_column(
                "y", datasets.ClassLabel(names=names)
            )
        )
        sets[-1].to_parquet(f"d/{file}.parquet")
    assert "number the classes of 'y' differently" in shell.error("diagnose", "d", "--label", "y")
    with pytest.raises(fs.FedSkewError, match="differently"):
        fs.diagnose_shift((sets[0], "y"), (sets[1], "y"))


def test_codes_that_spell_one_number_are_named_and_can_be_kept_apart(shell):
    put("t.csv", "v,y\n" + "1,401.1\n2,401.10\n3,250\n" * 4)
    words = (
        "split",
        "t.csv",
        "--label",
        "y",
        "--clients",
        1,
        "--shift",
        "noise:[1]",
        "-o",
        "s.npz",
        "--force",
    )
    assert "'401.1', '401.10', which count as one" in shell(*words).stderr
    shell(*words, "--kind", "y=category")
    shell("export", "s.npz", "t.csv", "-o", "out")
    assert pq.read_table("out/client_0/train.parquet")["y"].to_pylist() == ["401.1", "401.10", "250"] * 4


def test_a_parquet_file_that_changes_under_a_federation_is_an_error(shell, table):
    table.to_parquet("t.parquet")
    fed = fs.partition(data := fs.read("t.parquet", "y"), clients=2).bind(data)
    table.assign(age=table.age.to_numpy()[::-1]).to_parquet("t.parquet")
    with pytest.raises(fs.FedSkewError, match="changed while"):
        fed[0]


def test_an_option_that_a_format_lacks_is_not_passed_over(shell, table):
    table.to_parquet("t.parquet")
    assert (
        "--skip-footer does not apply"
        in shell("split", "t.parquet", "--skip-footer", 1, "--clients", 1, "-o", "s.npz").stderr
    )


def test_clients_whose_names_have_a_parts_word(shell):
    for name in ("val_verde", "test_valley", "leeds", "york"):
        put(f"d/{name}.csv", f"y\n{name}\n")
    assert len(fs.read("d")) == 4
