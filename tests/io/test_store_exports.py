"""Exports to an object store, from here and from Dask workers that share no folder."""

import _thread
import itertools
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster
from PIL import Image

import fedskew as fs

CLAIM = "_fedskew_export.json"


def content(name, stored):
    """Row groups depend on how the work was divided."""
    return pq.read_table(pa.BufferReader(stored)) if name.endswith(".parquet") else stored


def on_disk(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): content(path.name, path.read_bytes()) for path in files}


def in_store(s3, folder="out"):
    """All files but the claim."""
    start = f"{s3.url}/{folder}/".removeprefix("s3://")
    names = [name.removeprefix(start) for name in s3.files.find(start)]
    return {name: content(name, s3.files.cat_file(start + name)) for name in names if name != CLAIM}


@pytest.fixture
def events(shell):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"id": range(6000), "user": rng.integers(12, size=6000), "v": rng.random(6000)})
    rows["y"] = rng.integers(4, size=6000)
    Path("data").mkdir()
    for n in range(6):
        some = rows[1000 * n : 1000 * (n + 1)]
        some.to_parquet(f"data/{n}.parquet")
        some.to_csv(f"data/{n}.csv.gz", index=False)
        some.to_json(f"data/{n}.jsonl", orient="records", lines=True)
    return rows


def photos():
    for n in range(9):
        (folder := Path("photos", ("cat", "dog", "eel")[n % 3])).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), (n, 9, 9)).save(folder / f"{n}.png")
    return fs.partition(fs.read("photos"), fs.Shards(1), clients=3)


@contextmanager
def cluster_apart(tmp_path_factory):
    """Two workers, each in an empty folder that is also its place for temporary files."""
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, **options) as cluster, Client(cluster, set_as_default=False) as client:
        command = [sys.executable, "-m", "dask", "worker", cluster.scheduler_address, "--no-nanny"]
        command += [
            "--nthreads",
            "1",
            "--host",
            "127.0.0.1",
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
        ]
        homes = [tmp_path_factory.mktemp("worker") for _ in range(2)]
        workers = [
            subprocess.Popen(
                command, cwd=home, env=os.environ | {"TMPDIR": str(home)}, stderr=subprocess.DEVNULL
            )
            for home in homes
        ]
        try:
            client.wait_for_workers(2, 120)
            client.run(forbid, str(Path.cwd()))
            yield cluster.scheduler_address, client, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def _forbidding():
    # A nested function is sent to the workers whole, and they cannot import this file.
    def forbid(folder):
        """Make a folder missing for this process."""
        real = os.stat

        def check(path):
            if isinstance(path, str | os.PathLike) and os.fspath(path).startswith(folder):
                raise FileNotFoundError(2, "No such file or directory", os.fspath(path))

        sys.addaudithook(lambda event, arguments: event == "open" and check(arguments[0]))
        os.stat = lambda path, **more: check(path) or real(path, **more)

    return forbid


forbid = _forbidding()


def test_workers_that_share_no_folder_write_what_a_local_export_holds(
    s3, shell, events, tmp_path_factory, monkeypatch
):
    monkeypatch.setattr("fedskew.io.export_run.BUCKET_BYTES", 8000)
    part = photos()
    for folder in ("data", "photos"):
        s3.files.put(folder, f"{s3.url}/{folder}", recursive=True)
    recipe = (
        "--label",
        "y",
        "--scheme",
        "natural:by=user",
        "--shift",
        "noise:sigma=1,columns=v",
        "--test",
        0.2,
    )
    with cluster_apart(tmp_path_factory) as (address, _, _):
        for form, ending in (("parquet", "parquet"), ("csv", "csv.gz"), ("jsonl", "jsonl")):
            near, far, split = f"data/*.{ending}", f"{s3.url}/data/*.{ending}", f"{s3.url}/{form}.npz"
            shell("split", near, *recipe, "-o", f"{form}.npz")
            shell("export", f"{form}.npz", near, "--format", form, "-o", form)
            shell("split", far, *recipe, "-o", split)
            for source in (far, near):
                words = "--format", form, "--scheduler", address, "-o", f"{s3.url}/out", "--force"
                said = shell("export", split, source, *words).stderr
                assert ("this machine read it for them" in said) == (source == near)
                assert in_store(s3) == on_disk(form)
        fs.export(part, "photos", "images", "imagefolder")
        for source in ("photos", f"{s3.url}/photos"):
            fs.export(part, source, f"{s3.url}/out", "imagefolder", scheduler=address, overwrite=True)
            assert {n: c for n, c in in_store(s3).items() if not n.endswith(".keep")} == on_disk("images")
        for out in ("unshared", "memory://unshared"):
            assert "do not share" in shell.error(
                "export", "csv.npz", "data/*.gz", "--scheduler", address, "-o", out
            )
    assert not Path("unshared").exists()
    ids = pd.concat(pd.read_parquet(f"parquet/client_07/{name}.parquet") for name in ("train", "test")).id
    assert sorted(ids) == events.id[events.user == 7].tolist()


@pytest.mark.parametrize("stage", ["scratch/0-", "client_00"])
def test_a_worker_that_is_killed_changes_nothing_in_the_store(
    s3, shell, events, tmp_path_factory, monkeypatch, stage
):
    monkeypatch.setattr("fedskew.io.export_run.BUCKET_BYTES", 8000)
    s3.files.put("data", f"{s3.url}/data", recursive=True)
    data = fs.read(f"{s3.url}/data/*.parquet", "y")
    fs.export(part := fs.partition(data, fs.Natural("user")), data, "local")
    with cluster_apart(tmp_path_factory) as (address, _, workers):

        def kill(request):
            if request.method == "PUT" and stage in request.path:
                workers[0].kill()

        s3.refuses = kill
        fs.export(part, data, f"{s3.url}/out", scheduler=address)
        assert workers[0].wait(5) != 0
    assert in_store(s3) == on_disk("local")


def opens(source):
    try:
        return fs.read(source) is not None
    except fs.FedSkewError:
        return False


@pytest.mark.parametrize("replacing", [False, True])
def test_a_store_that_fails_at_any_request_leaves_nothing_that_passes_for_complete(
    s3, shell, table, replacing
):
    old, new = (fs.partition(table, label="y", clients=3 - seed, seed=seed) for seed in (0, 1))
    fs.export(old, table, "old")
    fs.export(new, table, "new")
    seen = set()
    for allowed in itertools.count():
        out, count = f"{s3.url}/{allowed}/out", itertools.count()
        if replacing:
            fs.export(old, table, out)
        s3.refuses = lambda r, count=count, allowed=allowed: r.method != "HEAD" and next(count) >= allowed
        try:
            fs.export(new, table, out, overwrite=True)
            break
        except fs.FedSkewError:
            pass
        finally:
            s3.refuses = lambda request: False
        left = in_store(s3, f"{allowed}/out")
        whole = left in (on_disk("old"), on_disk("new"))
        seen.add("whole" if whole else "part" if left else "none")
        assert opens(out) == whole
        if not whole:
            assert not any(
                map(
                    opens,
                    (
                        f"{out}/*/*.parquet",
                        f"{out}/client_0",
                        f"{out}/client_0/train.parquet",
                        f"{s3.url}/{allowed}",
                    ),
                )
            )
        if left and not whole:
            with pytest.raises(fs.FedSkewError, match="not finished"):
                fs.export(new, table, out)
            fs.export(new, table, out, overwrite=True)
            assert in_store(s3, f"{allowed}/out") == on_disk("new")
    assert seen >= {"part", "whole" if replacing else "none"}
    assert in_store(s3, f"{allowed}/out") == on_disk("new")


def test_a_listing_that_breaks_off_is_an_error_and_not_fewer_rows(s3, shell, events):
    s3.files.put("data/*.parquet", f"{s3.url}/data/")
    for source in (f"{s3.url}/data", f"{s3.url}/data/*.parquet"):
        s3.refuses = lambda request: False
        assert fs.partition(fs.read(source, "y"), clients=2).sizes.sum() == 6000
        s3.refuses = lambda request: "continuation-token" in request.args
        assert "failed or refused" in shell.error("split", source, "--clients", 2, "-o", "s.npz")


def test_an_export_without_its_manifest_is_refused_also_once_it_is_downloaded(s3, shell, table):
    part = fs.partition(table, label="y", clients=2, test=0.25)
    for form in ("parquet", "leaf", "flbench", "nvflare"):
        fs.export(part, table, out := f"{s3.url}/{form}", form)
        shell("show", out)
        s3.files.rm_file(f"{out}/manifest.json")
        s3.files.get(out, form, recursive=True)
        assert all("cut short" in shell.error("show", folder) for folder in (out, form))
        fs.export(part, table, form, form, overwrite=True)
        shell("show", form)


def test_other_files_in_a_store_are_never_replaced(s3, shell, table):
    part = fs.partition(table, label="y", clients=2)
    fs.export(part, table, f"{s3.url}/out")
    for name in ("out/zz/notes.txt", "theirs/notes.txt", "file", "outer/notes.txt"):
        s3.files.pipe_file(f"{s3.url}/{name}", b"mine")
    for folder, words in (("out", "notes.txt"), ("theirs", "not an export"), ("file", "not an export")):
        with pytest.raises(fs.FedSkewError, match=words):
            fs.export(part, table, f"{s3.url}/{folder}", overwrite=True)
    s3.files.rm_file(f"{s3.url}/out/zz/notes.txt")
    with pytest.raises(fs.FedSkewError, match="replace the input"):
        fs.export(
            fs.partition(fs.read(f"{s3.url}/out"), clients=2),
            f"{s3.url}/out",
            f"{s3.url}/out",
            overwrite=True,
        )
    fs.export(part, table, f"{s3.url}/out", "csv", overwrite=True)
    s3.files.pipe_file(f"{s3.url}/out/client_0/train.parquet", b"mine")
    with pytest.raises(fs.FedSkewError, match=r"train\.parquet, which is not part"):
        fs.export(part, table, f"{s3.url}/out", overwrite=True)
    assert in_store(s3, "outer") == {"notes.txt": b"mine"}


def test_of_two_exports_at_once_the_later_claim_wins(s3, shell, table):
    part = fs.partition(table, label="y", clients=2)

    def claim(request):
        if "client_0" in request.path and request.method == "PUT":
            s3.files.pipe_file(f"{s3.url}/out/{CLAIM}", b'{"files": []}')

    s3.refuses = claim
    with pytest.raises(fs.FedSkewError, match="Another export"):
        fs.export(part, table, f"{s3.url}/out")
    assert not opens(f"{s3.url}/out")


def test_a_class_that_a_client_lacks_keeps_its_folder_in_a_store(s3, shell):
    fs.export(photos(), "photos", f"{s3.url}/out", "imagefolder")
    s3.files.get(f"{s3.url}/out", "down", recursive=True)
    assert sorted(path.name for path in Path("down/client_0/train").glob("*/")) == ["cat", "dog", "eel"]
    assert shell("show", f"{s3.url}/out").output == shell("show", "down").output


def test_workers_remove_what_they_write_after_an_export_was_stopped(s3, events, tmp_path_factory):
    part, stopped = fs.partition(events, label="y", clients=60), []

    def stop(request):
        if request.method == "PUT" and "client_03" in request.path and not stopped:
            stopped.append(_thread.interrupt_main())

    with cluster_apart(tmp_path_factory) as (address, client, _):
        s3.refuses, before = stop, signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            with pytest.raises(KeyboardInterrupt):
                fs.export(part, events, f"{s3.url}/out", scheduler=address)
        finally:
            signal.signal(signal.SIGINT, before)
        while any(client.run(lambda dask_worker: dask_worker.state.executing_count).values()):
            time.sleep(0.1)
    assert in_store(s3) == {}


def test_an_output_that_could_not_be_read_back_is_refused(s3, shell, table):
    part = fs.partition(table, label="y", clients=2)
    part.save(f"{s3.url}/s.npz")
    for out, words in (("s.npz/out", "is a file"), ("/out", "two slashes")):
        with pytest.raises(fs.FedSkewError, match=words):
            fs.export(part, table, f"{s3.url}/{out}")
