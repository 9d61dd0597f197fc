"""fedskew export, here and on a Dask cluster."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import LocalCluster

import fedskew as fs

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
        monkeypatch.setattr("fedskew.exports.run.BUCKET_BYTES", 2000)
        for module in ("data.table", "data.adapters.arrow", "formats.parquet", "formats.parquet_batches"):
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
    shown = json.loads(shell("show", Path(__file__).parent / "samples" / "export-v1", "--json").stdout)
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
    process = subprocess.Popen([*FEDSKEW, "export", "split.npz", "data", "-o", "out", *more])
    while not any(Path().glob(".out.*/client_*")):
        assert process.poll() is None
        time.sleep(0.005)
    return process


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_export_leaves_nothing_that_looks_complete(shell, number):
    large_source(2000)
    process = started()
    process.send_signal(number)
    assert process.wait() != 0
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
