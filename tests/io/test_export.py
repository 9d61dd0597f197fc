"""fedskew export, here and on a Dask cluster."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster

import fedskew as fs

from support.paths import SAMPLES

SHIFTS = [
    fs.Noise(5, columns=["age", "dose"], labels=["cat", "dog"]),
    fs.SwapLabels([("cat", "eel")]),
    fs.Rescale(columns="dose"),
]
FEDSKEW = [sys.executable, "-m", "fedskew"]


@pytest.fixture(params=[False, True], ids=["in one go", "in small pieces"])
def pieces(request, monkeypatch):
    """Tiny buffers make a small table take the paths of a large one."""
    if request.param:
        monkeypatch.setattr("fedskew.io.export_run.BUCKET_BYTES", 2000)
        for module in ("data.table", "data.adapters.arrow", "io.formats.parquet"):
            monkeypatch.setattr(f"fedskew.{module}.BATCH_BYTES", 400)


def manifest(folder="out"):
    return json.loads(Path(folder, "manifest.json").read_text())


def read_part(path, names):
    """An exported file as a table."""
    if path.suffix == ".parquet":
        return pd.read_parquet(path)
    if path.suffix == ".csv":
        return pd.read_csv(path, dtype={"zip": str})
    if path.suffix == ".npz":
        with np.load(path, allow_pickle=False) as arrays:
            return pd.DataFrame(arrays["x"]).assign(y=arrays["y"])
    content = json.loads(path.read_text())
    user = content["user_data"][content["users"][0]]
    assert content["num_samples"] == [len(user["y"])]
    return pd.DataFrame(user["x"], columns=names).assign(y=user["y"])


@pytest.mark.parametrize("form", ["parquet", "csv", "npz", "leaf"])
@pytest.mark.parametrize("source", ["t.csv", "t.parquet", "t.jsonl"])
def test_a_table_comes_out_as_the_federation_gives_it(shell, table, source, form, pieces):
    table.to_csv("t.csv", index=False)
    table.to_parquet("t.parquet", row_group_size=70)
    table.to_json("t.jsonl", orient="records", lines=True)
    part = fs.partition(table, fs.Dirichlet(1), label="y", sizes=[150, 70, 40, 20], shifts=SHIFTS, test=0.2)
    part.save("split.npz")
    shell("export", "split.npz", source, "--format", form, "-o", "out")
    fed = part.bind(table)
    assert manifest()["left_out"] == 20
    for client in manifest()["clients"]:
        for side, file in client["files"].items():
            x, y = getattr(fed, side)[client["client"]]
            assert client["rows"][side] == len(y)
            wanted = x.assign(y=y).reset_index(drop=True)
            pd.testing.assert_frame_equal(read_part(Path("out", file), x.columns), wanted, check_dtype=False)
    shown = json.loads(shell("show", "out", "--json").stdout)
    assert shown["measures"]["hellinger"] == fs.measure(fed).hellinger


@pytest.mark.parametrize("form", ["parquet", "csv", "npz", "leaf"])
def test_images_come_out_as_the_federation_gives_them(shell, digits, form, pieces):
    x, y = digits[0][:200], digits[1][:200]
    np.savez("data.npz", x=x, y=y)
    part = fs.partition(y, clients=3, shifts=[fs.Rotate([0, 90, 20]), fs.Noise(9), fs.LabelNoise(0.5)])
    part.save("split.npz")
    shell("export", "split.npz", "data.npz", "--format", form, "-o", "out")
    path, (x2, y2) = Path("out", manifest()["clients"][2]["files"]["train"]), part.bind(x, y)[2]
    if form == "npz":
        with np.load(path) as arrays:
            assert (arrays["x"].dtype, arrays["x"].shape) == (x2.dtype, x2.shape)
            got = arrays["x"], arrays["y"]
    elif form == "parquet":
        got = tuple(pq.read_table(path).to_pydict().values())
    else:
        frame = read_part(path, None)
        got = frame.drop(columns="y"), frame["y"]
    assert np.array_equal(np.reshape(got[0], x2.shape), x2)
    assert np.array_equal(got[1], y2)
    assert json.loads(shell("diagnose", "out", "--json").stdout)["tests"]["P(x)"]["status"] == "differs"


def test_untouched_values_keep_their_spelling(shell):
    lines = [
        "00123,1.50,TRUE,+4917,2024-1-5,n/a,12345678901234567890123,7.10,01",
        "00124,2e3,FALSE,+4918,2024-1-6,3,1,8.10,02",
    ]
    Path("t.csv").write_text("\n".join(["zip,price,ok,phone,day,gap,big,dose,y", *lines]))
    shell(
        "split",
        "t.csv",
        "--label",
        "y",
        "--clients",
        1,
        "--shift",
        "noise:[1],columns=dose,labels=02",
        "-o",
        "split.npz",
    )
    shell("export", "split.npz", "t.csv", "--format", "csv", "-o", "csv")
    first, second = Path("csv/client_0/train.csv").read_text().replace('"', "").splitlines()[1:]
    assert first == lines[0]
    assert [a == b for a, b in zip(second.split(","), lines[1].split(","), strict=True)] == [True] * 7 + [
        False,
        True,
    ]
    shell("export", "split.npz", "t.csv", "-o", "parquet")
    row = pq.read_table("parquet/client_0/train.parquet").to_pylist()[0]
    assert list(row.values()) == [
        "00123",
        1.5,
        True,
        "+4917",
        "2024-1-5",
        "n/a",
        "12345678901234567890123",
        7.1,
        "01",
    ]


def test_parquet_types_survive(shell, pieces):
    n = np.arange(60)
    columns = {
        "y": pa.array(np.array(["a", "b", "c"])[n // 20]).dictionary_encode(),
        "when": pa.array(n, pa.timestamp("ms", "UTC")),
        "money": pa.array(n).cast(pa.decimal128(22, 2)),
        "nested": pa.array([{"tags": ["t"] * int(i % 3)} for i in n]),
        "blob": pa.array([bytes([i]) for i in n]),
        "row": pa.array(n + 2**62),
    }
    pq.write_table(pa.table(columns), "t.parquet", row_group_size=20)
    source = pq.read_table("t.parquet")
    shell(
        "split",
        "t.parquet",
        "--label",
        "y",
        "--clients",
        2,
        "--shift",
        "swap-labels:a,b,share=0",
        "-o",
        "split.npz",
    )
    shell("export", "split.npz", "t.parquet", "-o", "out")
    got = pq.read_table("out/client_1/train.parquet")
    assert got.schema == source.schema
    assert got.to_pylist() == source.take(fs.load("split.npz")[1]).to_pylist()
    assert "--format parquet" in shell.error(
        "export", "split.npz", "t.parquet", "--format", "csv", "-o", "csv"
    )
    assert not Path("csv").exists()


@pytest.mark.parametrize("form", ["parquet", "csv", "npz", "leaf"])
def test_names_never_become_paths_and_empty_parts_are_written(shell, form):
    names = ["../../up", "/root", "a/b", "CON", "=SUM(A1)"]
    pd.DataFrame({"who": names, "v": 1.5, "y": 0}).to_csv("t.csv", index=False)
    shell("split", "t.csv", "--label", "y", "--scheme", "natural:who", "--test", 0.5, "-o", "split.npz")
    result = shell("export", "split.npz", "t.csv", "--format", form, "-o", "out")
    assert ("formula" in result.stderr) == (form == "csv")
    assert [client["name"] for client in manifest()["clients"]] == sorted(names)
    files = [path for path in Path().rglob("*") if path.is_file() and "client_" in str(path)]
    assert (len(files), sorted(os.listdir())) == (10, ["out", "split.npz", "t.csv"])
    assert len(read_part(Path("out", manifest()["clients"][0]["files"]["test"]), ["who", "v"])) == 0
    assert json.loads(shell("show", "out", "--json").stdout)["names"] == sorted(names)


def test_a_new_export_leaves_no_stale_client_and_destroys_nothing_else(shell):
    for clients in (12, 3):
        shell("split", "digits", "--clients", clients, "-o", "split.npz", "--force")
        shell("export", "split.npz", "digits", "-o", "out", "--force")
    assert sorted(os.listdir("out")) == ["client_0", "client_1", "client_2", "manifest.json"]
    assert "--force" in shell.error("export", "split.npz", "digits", "-o", "out")
    assert "not an export" in shell.error("export", "split.npz", "digits", "-o", ".", "--force")
    Path("out/client_0/model.pt").touch()
    assert "model.pt" in shell.error("export", "split.npz", "digits", "-o", "out", "--force")


def test_other_data_is_refused(shell, table):
    fs.partition(table, label="y", clients=2).save("split.npz")
    table[::-1].to_csv("t.csv", index=False)
    assert "fingerprint" in shell.error("export", "split.npz", "t.csv", "-o", "out")


def test_manifest_version_1_opens(shell):
    shown = json.loads(shell("show", SAMPLES / "export-v1", "--json").stdout)
    assert (shown["names"], shown["counts"]) == (["north", "south"], [[2, 1], [1, 2]])


def large_source(clients, files=4, rows=10_000):
    Path("data").mkdir()
    rng = np.random.default_rng(0)
    for n in range(files):
        columns = {"id": n * rows + np.arange(rows), "v": rng.random(rows), "y": rng.integers(5, size=rows)}
        pq.write_table(pa.table(columns), f"data/{n:02d}.parquet")
    table = pq.read_table("data")
    part = fs.partition(
        table,
        fs.Dirichlet(1),
        label="y",
        clients=clients,
        shifts=[fs.Noise(1, columns="v")] * (clients < 5000),
    )
    part.save("split.npz")
    return part


def limited(kind, most):
    return lambda: resource.setrlimit(kind, (most, most))


def test_ten_thousand_clients_with_few_open_files(shell):
    part = large_source(10_000)
    subprocess.run(
        [*FEDSKEW, "export", "split.npz", "data", "-o", "out"],
        check=True,
        preexec_fn=limited(resource.RLIMIT_NOFILE, 128),
    )
    assert len(os.listdir("out")) == 10_001
    assert np.array_equal(pq.read_table("out/client_9999/train.parquet")["id"], part[9999])


def test_a_full_disk_leaves_the_old_export(shell):
    large_source(2)
    shell("export", "split.npz", "data", "-o", "out")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    command = [*FEDSKEW, "export", "split.npz", "data", "--format", "csv", "-o", "out", "--force"]
    run = subprocess.run(
        command, capture_output=True, text=True, preexec_fn=limited(resource.RLIMIT_FSIZE, 400_000)
    )
    assert (run.returncode, run.stderr.count("\n")) == (2, 1)
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


def started(*more):
    """An export that has written its first client, and has many to go."""
    code = "import fedskew.io.workers as d; d.PATIENCE = 6; from fedskew.cli.app import main; main()"
    command = [
        *([sys.executable, "-c", code] if more else FEDSKEW),
        "export",
        "split.npz",
        "data",
        "-o",
        "out",
    ]
    # A test run that was started in the background ignores these.
    heed = lambda: [signal.signal(number, signal.SIG_DFL) for number in (signal.SIGINT, signal.SIGHUP)]  # noqa: E731
    process = subprocess.Popen([*command, *more], stderr=subprocess.PIPE, text=True, preexec_fn=heed)
    while not any(Path().glob(".out.*/client_*")):
        assert process.poll() is None
        time.sleep(0.005)
    return process


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_an_interrupted_export_leaves_nothing_that_looks_complete(shell, number):
    large_source(2000)
    process = started()
    process.send_signal(number)
    assert process.wait() != 0
    assert process.stderr.read().count("\n") == (number != signal.SIGKILL)
    assert not Path("out").exists()
    assert not any(Path().rglob("manifest.json"))
    assert number == signal.SIGKILL or sorted(os.listdir()) == ["data", "split.npz"]


def test_a_cluster_that_loses_a_worker_writes_the_same_rows(shell):
    part = large_source(1200, files=12, rows=3000)
    shell("export", "split.npz", "data", "-o", "local")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, processes=True, **options) as cluster, cluster.get_client() as client:
        address, pid = next(iter(client.run(os.getpid).items()))
        process = started("--scheduler", cluster.scheduler_address)
        assert client.processing()[address]
        os.kill(pid, signal.SIGKILL)
        assert process.wait() == 0
    files = sorted(path.relative_to("out") for path in Path("out").rglob("*") if path.is_file())
    assert files == sorted(path.relative_to("local") for path in Path("local").rglob("*") if path.is_file())
    assert all(Path("out", file).read_bytes() == Path("local", file).read_bytes() for file in files)
    ids = [pq.read_table(Path("out", file))["id"] for file in files[:-1]]
    assert all(np.array_equal(got, rows) for got, rows in zip(ids, part.values(), strict=True))


@pytest.mark.parametrize(
    ("event", "words"), [("scheduler", "no longer answers"), ("worker", "no workers"), ("Ctrl-C", "Stopped")]
)
def test_trouble_on_a_cluster_gives_one_message_and_no_draft(shell, event, words):
    large_source(3000)
    dask, quiet = [sys.executable, "-m", "dask"], {"stderr": subprocess.DEVNULL}
    listen = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
    file = ["--scheduler-file", Path("cluster", "scheduler.json").absolute()]
    Path("cluster").mkdir()
    nodes = {"scheduler": subprocess.Popen([*dask, "scheduler", "--port", "0", *listen, *file], **quiet)}
    nodes["worker"] = subprocess.Popen(
        [*dask, "worker", "--no-nanny", "--nthreads", "1", *listen, *file], **quiet
    )
    try:
        with Client(scheduler_file=str(file[1]), timeout=60, set_as_default=False) as client:
            client.wait_for_workers(1, 60)
            address = client.scheduler.address
        process = started("--scheduler", address)
        process.send_signal(signal.SIGINT) if event == "Ctrl-C" else nodes[event].kill()
        said = process.communicate(timeout=120)[1]
        assert (process.returncode != 0, said.count("\n"), words in said) == (True, 1, True), said
    finally:
        for node in nodes.values():
            node.kill()
            node.wait()
    assert sorted(os.listdir()) == ["cluster", "data", "split.npz"]


def test_every_client_gets_the_sources_categories_in_their_order(shell, pieces):
    size = pd.Categorical(["L"] * 30 + ["M", "S"] * 15, ["S", "M", "L", "XL"], ordered=True)
    frame = pd.DataFrame({"size": size, "y": size})
    frame.to_parquet("t.parquet", row_group_size=20)
    part = fs.partition(frame, fs.Shards(1), label="y", clients=2, shifts=[fs.SwapLabels([("S", "L")], 1)])
    fs.export(part, "t.parquet", "out")
    for k, rows in part.items():
        got = pd.read_parquet(f"out/client_{k}/train.parquet")
        assert got.dtypes.equals(frame.dtypes)
        assert (got["size"].tolist(), got.y.tolist()) == (
            size[rows].tolist(),
            part.bind(frame)[k][1].tolist(),
        )


ODD_TYPES = {
    "uuid": pa.array([bytes([n]) * 16 for n in range(6)], pa.uuid()),
    "view": pa.array(list("abcdef"), pa.string_view()),
    "views in lists": pa.array([[c] for c in "abcdef"], pa.list_(pa.string_view())),
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(24.0).reshape(6, 2, 2)),
    "map": pa.array([[("k", n)] for n in range(6)], pa.map_(pa.string(), pa.int8())),
    "half": pa.array(np.arange(6, dtype=np.float16)),
    "nothing": pa.nulls(6),
    "duration": pa.array(range(6), pa.duration("ms")),
    "time": pa.array(range(6), pa.time64("us")),
    "ragged": pa.array([[1] * n for n in range(6)]),
}
# The type came with PyArrow 19.
ODD_TYPES |= {"json": pa.array(["{}"] * 6, pa.json_())} if hasattr(pa, "json_") else {}


@pytest.mark.parametrize("name", ODD_TYPES)
@pytest.mark.parametrize("source", ["t.parquet", "t.feather"])
def test_every_arrow_type_is_carried_or_refused_by_name(shell, name, source):
    table = pa.table({name: ODD_TYPES[name], "v": np.zeros(6), "y": [0, 1] * 3})
    try:
        pq.write_table(table, "t.parquet")
    except pa.ArrowNotImplementedError:
        # PyArrow 18 cannot write views. Its export of the Feather file must hold plain strings.
        plain = {"view": pa.large_string(), "views in lists": pa.list_(pa.large_string())}[name]
        pq.write_table(table.set_column(0, name, pa.array(table[name].to_pylist(), plain)), "t.parquet")
    with pa.ipc.new_file("t.feather", table.schema) as writer:
        writer.write(table)
    common = ("split", source, "--label", "y", "--clients", 1, "--shift")
    shell(*common, "noise:[1],columns=v", "--features", f"v,{name}", "-o", "s.npz")
    shell("export", "s.npz", source, "-o", "out")
    assert pq.read_table("out/client_0/train.parquet")[name].equals(pq.read_table("t.parquet")[name])
    data = fs.read(source)
    assert fs.load("s.npz").bind(data)[0][0][name].to_pylist() == table[name].to_pylist()
    for call in (
        *(partial(fs.export, fs.load("s.npz"), data, f, f) for f in ("csv", "npz", "leaf")),
        partial(fs.diagnose, data, "y", [0, 1, 1] * 2),
    ):
        try:
            call()
        except fs.FedSkewError as error:
            assert repr(name) in str(error)  # noqa: PT017 - it may also succeed


def during_the_export(monkeypatch, event):
    """Let something happen once, after the source has been opened and the folder checked."""
    from fedskew.io import export_run as run

    def interrupted(*arguments):
        monkeypatch.setattr(run, "open_records", real)
        records = real(*arguments)
        event()
        return records

    real = run.open_records
    monkeypatch.setattr(run, "open_records", interrupted)


@pytest.mark.parametrize("earlier", ["nothing", "an empty folder", "an export"])
def test_a_file_put_into_the_folder_meanwhile_is_not_lost(shell, monkeypatch, earlier):
    part = large_source(2, files=1, rows=99)
    {"an empty folder": Path("out").mkdir, "an export": partial(fs.export, part, "data", "out")}.get(
        earlier, int
    )()
    during_the_export(monkeypatch, lambda: (Path("out").mkdir(exist_ok=True), Path("out/notes.txt").touch()))
    shell.error("export", "split.npz", "data", "-o", "out", "--force")
    assert Path("out/notes.txt").exists()
    assert sorted(os.listdir()) == ["data", "out", "split.npz"]


def test_of_two_exports_to_one_folder_the_later_fails(shell, monkeypatch):
    part = large_source(2, files=1, rows=99)
    during_the_export(monkeypatch, partial(fs.export, part, "data", "out", "csv"))
    assert "already exists" in shell.error("export", "split.npz", "data", "-o", "out")
    assert manifest()["format"] == "csv"


@pytest.mark.parametrize(
    "slots",
    [
        {"scheme": fs.Natural("site")},
        {"scheme": fs.Sorted("age")},
        {"over": "zip"},
        {"within": fs.Subclasses(fs.Bins("age"))},
    ],
)
def test_the_columns_that_decided_a_split_are_checked(shell, table, slots):
    table = table.sort_values("y")
    fs.partition(table, label="y", clients=3, **slots).save("split.npz")
    table.to_csv("same.csv", index=False)
    shell("export", "split.npz", "same.csv", "-o", "same")
    table.sample(frac=1, random_state=0).sort_values("y").to_csv("t.csv", index=False)
    assert "decided the split" in shell.error("export", "split.npz", "t.csv", "-o", "out")


def test_a_source_that_is_rewritten_meanwhile_is_an_error(shell, monkeypatch):
    large_source(2, files=1, rows=99)
    backwards = pq.read_table("data/00.parquet")[::-1]
    during_the_export(monkeypatch, partial(pq.write_table, backwards, "data/00.parquet"))
    assert "changed while" in shell.error("export", "split.npz", "data", "-o", "out")


@pytest.mark.parametrize("x", ["to be", ["1467", "to be or not"], [[1, 2], [3, 4]], ["a", 2, 0.5]])
def test_leaf_comes_out_as_it_went_in(shell, x):
    user = {"x": [x] * 3, "y": ["e", "t", "e"]}
    Path("t.json").write_text(json.dumps({"users": ["ann"], "num_samples": [3], "user_data": {"ann": user}}))
    shell("split", "t.json", "--clients", 1, "-o", "split.npz")
    shell("export", "split.npz", "t.json", "--format", "leaf", "-o", "out")
    assert json.loads(Path("out/train/client_0.json").read_text())["user_data"]["0"] == user


def test_bytes_never_go_out_as_their_spelling(shell):
    table = pa.table({"sound": [{"bytes": b"RIFF", "path": None}] * 2, "y": [0, 1]})
    with pytest.raises(fs.FedSkewError, match="LEAF cannot hold column 'sound'"):
        fs.export(fs.partition(table, label="y", clients=1), table, "out", "leaf")


def test_arrays_and_a_frames_index_are_exported_from_python(shell, table, digits):
    part = fs.partition(digits[1], clients=2, shifts=[fs.Noise(9), fs.LabelNoise(0.5)])
    fs.export(part, digits, "arrays", "npz")
    with np.load("arrays/client_1/train.npz") as client:
        assert all(map(np.array_equal, (client["x"], client["y"]), part.bind(*digits)[1]))
    table.index = pd.date_range("2020", periods=300, name="day")
    part = fs.partition(table, label="y", clients=2)
    fs.export(part, table, "frame")
    pd.testing.assert_frame_equal(pd.read_parquet("frame/client_1/train.parquet"), table.iloc[part[1]])
    fs.export(part, (table.drop(columns="y"), table.y), "pair")
    assert pd.read_parquet("pair/client_1/train.parquet").label.tolist() == table.y.iloc[part[1]].tolist()


def test_without_dask_a_cluster_gives_the_install_command(shell, monkeypatch):
    large_source(2, files=1, rows=99)
    monkeypatch.setitem(sys.modules, "distributed", None)
    words = "export", "split.npz", "data", "-o", "out", "--scheduler", "tcp://127.0.0.1:1"
    assert "pip install distributed" in shell.error(*words)
    assert sorted(os.listdir()) == ["data", "split.npz"]
