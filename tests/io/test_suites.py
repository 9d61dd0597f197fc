"""Exports for other tools, read as those tools' loaders read them, and splits that those tools made."""

import json
import pickle
import pickletools
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import fedskew as fs

pytestmark = pytest.mark.filterwarnings("ignore:PFLlib's CNN takes")


def pfllib(folder, part, client):
    with np.load(f"{folder}/{part}/{client}.npz", allow_pickle=True) as arrays:
        data = arrays["data"].tolist()
    return data["x"], data["y"]


@pytest.fixture
def photos(tmp_path):
    """Three classes of JPEG files, each of its own size."""
    rng = np.random.default_rng(0)
    for row in range(90):
        (folder := tmp_path / "photos" / ("cat", "dog", "eel")[row % 3]).mkdir(parents=True, exist_ok=True)
        colour = tuple(255 * (np.arange(3) == row % 3))
        Image.new("RGB", tuple(rng.integers(20, 50, 2)), colour).save(folder / f"{row:02d}.jpg")
    return tmp_path / "photos"


@pytest.mark.parametrize(
    ("prepare", "top"),
    [
        (lambda x: x, 255),
        (lambda x: x[:, None].astype(np.float32) / 255, 1),
        (lambda x: np.stack([x, x // 2, x // 3], axis=3), 255),
        (lambda x: x / 15, 16),
    ],
)
def test_pfllib_gets_channels_first_from_minus_one_to_one(digits, prepare, top, tmp_path):
    x, y = prepare(digits[0]), np.array(list("abcdefghij"))[digits[1]]
    shifts = [fs.Rotate([0, 90]), fs.SwapLabels([("a", "c")], clients=[1])]
    part = fs.partition(y, fs.Dirichlet(1), clients=3, test=0.25, shifts=shifts)
    fs.export(part, (x, y), tmp_path / "out", "pfllib")
    config = json.loads((tmp_path / "out/config.json").read_text())
    assert (config["num_clients"], config["num_classes"]) == (3, 10)
    for k in part:
        for name in ("train", "test"):
            (got_x, got_y), (want_x, want_y) = (
                pfllib(tmp_path / "out", name, k),
                getattr(part.bind(x, y), name)[k],
            )
            want_x = np.moveaxis(want_x, 3, 1) if want_x.shape[-1] == 3 else want_x.reshape(-1, 1, 8, 8)
            assert (got_x.dtype, got_y.dtype) == (np.float32, np.int64)
            np.testing.assert_allclose(got_x, want_x / top * 2 - 1, atol=1e-6)
            assert np.array_equal(part.classes[got_y], want_y)
        counted = Counter(np.searchsorted(part.classes, part.bind(x, y)[k][1]).tolist())
        assert dict(config["Size of samples for labels in clients"][k]) == counted
    with zipfile.ZipFile(tmp_path / "out/train/0.npz") as archive, archive.open("data.npy") as file:
        np.lib.format.read_magic(file), np.lib.format.read_array_header_1_0(file)
        names = {argument for _, argument, _ in pickletools.genops(file.read()) if isinstance(argument, str)}
    assert {name for name in names if "numpy" in name} == {"numpy"}


def test_photos_of_any_size_go_to_pfllib_and_are_shown(photos, shell):
    shell("split", photos, "--clients", 3, "--test", 0.25, "-o", "split.npz")
    words = "export", "split.npz", photos, "--format", "pfllib", "-o", "out"
    assert "--shape 3,32,32" in shell.error(*words)
    assert "-nc 3 -ncl 3, and with 'Cifar10'" in shell(*words, "--shape", "3,32,32").stderr
    x, y = pfllib("out", "train", 2)
    assert x.shape[1:] == (3, 32, 32)
    assert np.array_equal(x.mean(axis=(2, 3)).argmax(axis=1), y)
    assert json.loads(shell("show", "out", "--json").stdout)["counts"] == fs.load("split.npz").counts.tolist()
    shell(*words, "--shape", "1,28,28", "--force")
    assert pfllib("out", "test", 0)[0].shape[1:] == (1, 28, 28)
    assert "never reads" in shell.error("diagnose", "out")


def test_images_that_are_not_read_are_counted(photos):
    Image.new("L", (9, 9)).save(photos / "cat" / "moving.GIF")
    with pytest.warns(fs.FedSkewWarning, match="Left out 1 image such as cat/moving"):
        assert len(fs.read(photos)) == 90


def test_images_of_mixed_depths_each_keep_their_white(tmp_path):
    for row, white in enumerate([np.uint16(65535), np.uint8(255)] * 10):
        (folder := tmp_path / "in" / "ab"[row % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.full((9, 9), white)).save(folder / f"{row}.png")
    data = fs.read(tmp_path / "in")
    fs.export(fs.partition(data, clients=1, test=0.5), data, tmp_path / "out", "pfllib", shape=(1, 28, 28))
    np.testing.assert_allclose(pfllib(tmp_path / "out", "train", 0)[0], 1, atol=1e-4)


def test_a_table_of_numbers_goes_to_pfllib_as_it_is(table, shell):
    table.to_csv("t.csv", index=False)
    shell("split", "t.csv", "--label", "y", "--clients", 2, "--test", 0.2, "-o", "split.npz")
    words = "export", "split.npz", "t.csv", "--format", "pfllib", "-o", "out"
    assert "'site'" in shell.error(*words)
    assert "missing" in shell.error(*words, "--features", "age,dose")
    shell(*words, "--features", "age")
    assert np.array_equal(pfllib("out", "test", 1)[0], table[["age"]].iloc[fs.load("split.npz").test[1]])


def test_fl_bench_gets_its_partition_and_arguments(digits, tmp_path, shell):
    part = fs.partition(digits[1], fs.Dirichlet(1), clients=5, val=0.1, test=0.2, unseen=[3])
    fs.export(part, digits, "out", "flbench")
    saved, args = (
        pickle.loads(Path("out/partition.pkl").read_bytes()),
        json.loads(Path("out/args.json").read_text()),
    )
    assert saved["separation"] == {"train": [0, 1, 2, 4], "val": [0, 1, 2, 4], "test": [3], "total": 5}
    back = fs.Partition.from_indices(saved["data_indices"], digits[1])
    assert (back, back.val, back.test) == (part, part.val, part.test)
    assert (args["client_num"], args["split"], "monitor_window_name_suffix" in args) == (5, "sample", True)
    assert json.loads(shell("show", "out/partition.pkl", "--json").stdout)["counts"] == part.counts.tolist()
    fs.export(part, digits, "out", "flbench", overwrite=True)


def test_fl_bench_refuses_shifts_and_rows_that_it_would_number_otherwise(digits, shell):
    with pytest.raises(fs.FedSkewError, match="shifts would be lost"):
        fs.export(fs.partition(digits[1], clients=2, shifts=[fs.Noise(1)]), digits, "out", "flbench")
    np.savez(
        "d.npz",
        x_train=digits[0][:900],
        y_train=digits[1][:900],
        x_test=digits[0][900:],
        y_test=digits[1][900:],
    )

    def export(source):
        shell("split", source, "--clients", 2, "--test", 0.2, "-o", "split.npz", "--force")
        return "export", "split.npz", source, "--format", "flbench", "-o", "out", "--force"

    assert "read as test" in shell.error(*export("d.npz:test"))
    assert ":all" in shell(*export("d.npz")).stderr
    assert "Warning" not in shell(*export("d.npz:all")).stderr


def test_show_reads_the_counts_that_the_suites_write(shell):
    Path("pfl").mkdir(), Path("flb").mkdir()
    config = {"num_clients": 2, "Size of samples for labels in clients": [[[0, 5], [10, 7]], [[2, 3]]]}
    stats = {"0": {"x": 12, "y": {"10": 7, "0": 5}}, "1": {"x": 3, "y": {"2": 3}}, "samples_per_client": {}}
    Path("pfl/config.json").write_text(json.dumps(config))
    Path("flb/all_stats.json").write_text(json.dumps(stats, indent=4))
    for path in ("pfl", "pfl/config.json", "flb"):
        shown = json.loads(shell("show", path, "--json", "--plot", "p.png", "--force").stdout)
        assert (shown["counts"], shown["class_names"]) == ([[5, 0, 7], [0, 3, 0]], ["0", "2", "10"])
    Path("flb/all_stats.json").write_text(json.dumps(stats | {"1": {"x": 4, "y": {"2": 3}}}))
    assert "do not add up" in shell.error("show", "flb")


def test_an_image_folder_keeps_its_files_and_reads_back(photos, shell):
    flags = "--clients 3 --scheme shards:1 --test 0.2 --shift rotate:90,clients=1 --unseen 2"
    shell("split", photos, *flags.split(), "-o", "split.npz")
    words = "export", "split.npz", photos, "--format", "imagefolder", "-o", "out", "--force"
    shell(*words)
    fed, files = fs.load("split.npz").bind(fs.read(photos)), sorted(photos.glob("*/*"))
    assert sorted(path.name for path in Path("out/client_0/test").glob("*/")) == ["cat", "dog", "eel"]
    written = sorted(Path("out/client_0/test").glob("*/*.jpg"))
    assert [path.read_bytes() for path in written] == [
        files[row].read_bytes() for row in fed.partition.test[0]
    ]
    turned = [np.array(Image.open(path)) for path in sorted(Path("out/client_1/test").glob("*/*"))]
    assert len(turned) == 6 and all(map(np.array_equal, turned, fed.test[1][0]))  # noqa: PT018
    shown = json.loads(shell("show", "out", "--json").stdout)
    assert (shown["counts"], shown["test_sizes"]) == (fed.partition.counts.tolist(), [6, 6, 6])
    assert shown["unseen"] == [2]
    shell(*words)
    (added := Path("out/client_0/test/cat/2024.jpg")).write_bytes(files[0].read_bytes())
    assert "more images" in shell.error(*words)
    added.unlink()
    Path("out/client_0/test/cat/notes.txt").write_text("mine")
    assert "would be lost" in shell.error(*words)


@pytest.mark.parametrize(
    ("labels", "folders"),
    [
        ([2, 10, 7], ["02", "07", "10"]),
        (["../x", "A", "a"], ["0__._x", "1_A", "2_a"]),
        (["Cat", "cat", "dog"], ["0_Cat", "1_cat", "2_dog"]),
        (["aux", "cat", "dog"], ["0_aux", "1_cat", "2_dog"]),
        (["COM1.old", "cat", "dog"], ["0_COM1.old", "1_cat", "2_dog"]),
        (["a", "b", "lpt²"], ["0_a", "1_b", "2_lpt²"]),
        (["__a__", "b", "c"], ["0___a__", "1_b", "2_c"]),
        (["auxin", "cone", "null"], ["auxin", "cone", "null"]),
    ],
)
def test_class_folders_are_safe_and_sort_as_the_classes_do(digits, labels, folders, tmp_path):
    y = np.array(labels * 10)
    fs.export(fs.partition(y, clients=1), (digits[0][:30], y), tmp_path / "out", "imagefolder")
    assert sorted(path.name for path in (tmp_path / "out/client_0/train").glob("*/")) == folders
    with pytest.raises(fs.FedSkewError, match="whole numbers"):
        fs.export(fs.partition(y, clients=1), (digits[0][:30] / 255, y), tmp_path / "floats", "imagefolder")


def chats(mixed):
    rng, topics = np.random.default_rng(0), ["bake bread flour oven", "python loop error list"]
    for row in range(200):
        words = " ".join(rng.choice(topics[row % 2].split(), 9))
        messages = [{"role": "user", "content": f"{words} é\u2028"}, {"content": "ok", "role": "assistant"}]
        if row % 7 == 0:
            messages.append({"role": "tool", "name": "f", "content": [{"text": "4"}] if mixed else None})
        yield {"messages": messages, "good": row % 3 > 0} | ({"score": [1, 0.5][row % 2]} if row % 5 else {})


@pytest.mark.parametrize("mixed", [False, True])
def test_chats_are_split_by_topic_and_come_back_line_for_line(mixed, shell):
    lines = [json.dumps(record, ensure_ascii=False, separators=(",", ": ")) for record in chats(mixed)]
    Path("chats.jsonl").write_bytes("\r\n\r\n".join(lines).encode())
    flags = "--features messages --over clusters:2 --scheme label-groups:2 --clients 2"
    shell("split", "chats.jsonl", *flags.split(), "-o", "split.npz")
    shell("export", "split.npz", "chats.jsonl", "--format", "jsonl", "-o", "out")
    got = [Path(f"out/client_{k}/train.jsonl").read_text("utf-8").split("\n")[:-1] for k in (0, 1)]
    assert got == [[lines[row] for row in rows] for rows in fs.load("split.npz").values()]
    assert mixed or sorted(got) == sorted([lines[::2], lines[1::2]])


def test_a_shift_changes_only_its_key_of_a_record(tmp_path):
    records = list(chats(mixed=False))
    (tmp_path / "chats.json").write_text(json.dumps(records))
    data = fs.read(tmp_path / "chats.json", "good")
    fs.export(fs.partition(data, clients=1, shifts=[fs.LabelNoise([1.0])]), data, tmp_path / "out", "jsonl")
    want = "".join(json.dumps(r | {"good": not r["good"]}, ensure_ascii=False) + "\n" for r in records)
    assert (tmp_path / "out/client_0/train.jsonl").read_text("utf-8") == want


def test_a_table_becomes_strict_json_lines(table, tmp_path):
    table["day"] = pd.Timestamp("2024-02-01")
    fs.export(fs.partition(table, clients=1, label="y"), table, tmp_path / "out", "jsonl")
    text = (tmp_path / "out/client_0/train.jsonl").read_text()
    back = pd.DataFrame(json.loads(line, parse_constant=pytest.fail) for line in text.splitlines())
    pd.testing.assert_frame_equal(back, table.assign(day="2024-02-01T00:00:00"), check_dtype=False)
    assert len(fs.read(tmp_path / "out")) == 300


def test_json_lines_with_an_empty_part_read_back(table, tmp_path):
    with pytest.warns(fs.FedSkewWarning, match="test part is empty"):
        part = fs.partition(table, sizes=[1, 299], label="y", test=0.2)
    fs.export(part, table, tmp_path / "out", "jsonl")
    assert len(fs.read(tmp_path / "out")) == 300


def test_indices_in_parts(tmp_path):
    rows = {"b": {"train": [0, 1], "valid": [2], "test": []}, "a": {"Train": [5], "test": [4]}, "c": [3]}
    (tmp_path / "split.json").write_text(json.dumps(rows))
    for part in (fs.Partition.from_indices(rows, [0, 1] * 3), fs.load(tmp_path / "split.json")):
        assert [p.owner.tolist() for p in (part.train, part.val, part.test)] == [
            [1, 1, -1, 2, -1, 0],
            [-1, -1, 1, -1, -1, -1],
            [-1, -1, -1, -1, 0, -1],
        ]
    with pytest.raises(fs.FedSkewError, match="one part only"):
        fs.Partition.from_indices([{"train": [0], "test": [0]}], None)
    with pytest.raises(fs.FedSkewError, match=r"train, val and test, not .*'x'"):
        fs.Partition.from_indices([{"x": [0]}], None)
