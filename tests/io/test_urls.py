"""A URL works wherever a path does."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from PIL import Image
from upath import UPath
from werkzeug.exceptions import NotFound
from werkzeug.middleware.shared_data import SharedDataMiddleware

import fedskew as fs

from support.stores import SECRET, hub, serving

pytestmark = pytest.mark.usefixtures("only_loopback")


class Buckets(MemoryFileSystem):
    """In place of Google's driver, which would ask Google who is calling."""

    protocol, root_marker = ("gs", "gcs"), ""
    store, pseudo_dirs = {}, [""]

    @classmethod
    def _strip_protocol(cls, path):
        return str(path).removeprefix("gs://").strip("/")


@pytest.fixture
def memory():
    yield (url := f"memory://{os.urandom(6).hex()}")
    if fsspec.filesystem("memory").exists(url):
        fsspec.filesystem("memory").rm(url, recursive=True)


@pytest.fixture(params=["memory", "s3", "gs"])
def url(request, monkeypatch, shell):
    if request.param == "gs":
        monkeypatch.setitem(sys.modules["fsspec.registry"]._registry, "gs", Buckets)
        return f"gs://{os.urandom(6).hex()}"
    found = request.getfixturevalue(request.param)
    return getattr(found, "url", found)


def upload(folder, url):
    for path in Path(folder).rglob("*"):
        if path.is_file():
            UPath(url, *path.relative_to(folder).parts).write_bytes(path.read_bytes())


def write_sources(table):
    """Sources of every sort, in the folder `here`."""
    for folder in ("sites", "hive/site=a", "hive/site=b", "sites/.cache", "photos/cat", "photos/dog"):
        Path("here", folder).mkdir(parents=True)
    table.to_parquet("here/t.parquet", row_group_size=70)
    table.to_csv("here/t.csv", index=False)
    table.to_csv("here/odd [1] #.csv.gz", index=False)
    table.to_json("here/t.jsonl", orient="records", lines=True)
    table.to_json("here/t.json", orient="records")
    table.to_feather("here/t.feather")
    table.to_excel("here/t.xlsx", index=False)
    table.to_stata("here/t.dta", write_index=False)
    np.savez("here/t.npz", x=table[["age"]].to_numpy(), y=table.y.to_numpy(str))
    for name, rows in table.groupby("site"):
        rows.to_csv(f"here/sites/{name}.csv", index=False)
    table.to_csv("here/sites/.cache/old.csv", index=False)
    for name, rows in (("a", table[:100]), ("b", table[100:])):
        rows.drop(columns="site").to_parquet(f"here/hive/site={name}/0.parquet")
    for n in range(8):
        Image.new("RGB", (4, 4), (n, 9, 9)).save(f"here/photos/{('cat', 'dog')[n % 2]}/{n}.png")


SOURCES = [
    *(f"t.{ending}" for ending in ("parquet", "csv", "jsonl", "json", "feather", "xlsx", "dta", "npz")),
    *("odd [1] #.csv.gz", "sites", "sites/", "sites/*.csv", "sites/**/*.csv", "sites/?orth.csv"),
    *("hive", "hive/*/*.parquet", "photos"),
]


def exported(source, out):
    data = fs.read(source, None if "photos" in str(source) else "y")
    fs.export(fs.partition(data, fs.Dirichlet(5), clients=2, seed=1, min_size=1), data, out)
    return {path.relative_to(out): path.read_bytes() for path in Path(out).rglob("*.*")}


def test_every_source_gives_at_a_url_what_it_gives_on_disk(url, table):
    write_sources(table)
    upload("here", url)
    for n, name in enumerate(SOURCES):
        assert exported(f"{url}/{name}", f"far{n}") == exported(f"here/{name}", f"near{n}"), name


def test_the_hubs_driver_reads_a_data_set(shell, table, monkeypatch):
    write_sources(table)
    with serving(hub("org/set", Path("here").absolute())) as address:
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setitem(fsspec.config.conf, "hf", {"endpoint": address, "token": False})
        for n, name in enumerate(["t.parquet", "t.jsonl", "sites", "hive/*/*.parquet", "photos"]):
            assert exported(f"hf://datasets/org/set/{name}", f"far{n}") == exported(
                f"here/{name}", f"near{n}"
            )
        assert "no file" in shell.error("split", "hf://datasets/org/set/no.csv", "-o", "s.npz")


def test_a_web_server_gives_a_file_without_an_ending(shell):
    Path("here").mkdir()
    Path("here/a9a").write_text("+1 1:0.5 3:1\n-1 2:1\n" * 10)
    Path("here/t.csv.gz").write_bytes(gzip.compress(b"a,y\n" + b"1,u\n2,v\n" * 5))
    with serving(SharedDataMiddleware(NotFound(), {"/": str(Path("here").absolute())})) as address:
        assert "--source-format" in shell.error("split", f"{address}/a9a", "--clients", 2, "-o", "s.npz")
        shell("split", f"{address}/a9a", "--source-format", "libsvm", "--clients", 2, "-o", "s.npz")
        assert sum(fs.partition(fs.read(f"{address}/t.csv.gz", "y"), clients=2).sizes) == 10
    assert fs.load("s.npz").sizes.tolist() == [10, 10]


def test_every_command_reads_and_writes_urls(url, shell, clinics):
    UPath(f"{url}/t.csv").write_text(clinics.to_csv(index=False))
    data, label = f"{url}/t.csv", ("--label", "grade", "--ignore", "id")
    shell("split", data, *label, "--scheme", "natural:by=site", "--folds", 2, "-o", f"{url}/s.npz")
    assert "already exists" in shell.error("split", data, "--clients", 2, "-o", f"{url}/s.npz")
    shell("split", data, "--recipe", f"{url}/s.npz", "-o", f"{url}/s.json")
    shell("show", f"{url}/s.json", data, *label, "--plot", f"{url}/s.png")
    shell("export", f"{url}/s.npz", data, "-o", f"{url}/out")
    assert "north" in shell("show", f"{url}/out").output
    shell("diagnose", f"{url}/out", "--out", f"{url}/d.json", "--html", f"{url}/d.html")
    shell("show", f"{url}/d.json")
    shell("twin", f"{url}/d.json", "-o", f"{url}/twin")
    shell("split", data, *label, "--scheme", f"mimic:real={url}/s.npz", "--clients", 4, "-o", "like.npz")
    shell("survey", f"{url}/study", *label)
    for site, rows in clinics.groupby("site"):
        rows.drop(columns="site").to_csv(f"{site}.csv", index=False)
        shell(
            "summarize",
            f"{url}/study/request-1.npz",
            f"{site}.csv",
            "--name",
            site,
            "-o",
            f"{url}/{site}-1.npz",
        )
    assert "Round 2" in shell("survey", f"{url}/study", f"{url}/*-1.npz").output
    assert "Round 2" in shell("survey", f"{url}/study").output
    assert UPath(f"{url}/s.png").read_bytes().startswith(b"\x89PNG")
    assert "<html" in UPath(f"{url}/d.html").read_text()
    assert fs.load(f"{url}/s-fold1.npz").sizes.sum() == fs.load("like.npz").sizes.sum() == 900
    assert "replace the input" in shell.error("diagnose", data, "--client", "site", "--out", data, "--force")
    assert sorted(os.listdir()) == ["east.csv", "like.npz", "north.csv", "south.csv", "west.csv"]


def test_credentials_reach_no_file_and_no_message(s3, shell, table):
    bucket = UPath(s3.url, key="dummy-key", secret=SECRET)
    (bucket / "t.csv").write_text(table.to_csv(index=False))
    part = fs.partition(data := fs.read(bucket / "t.csv", "y"), clients=2)
    part.save(bucket / "s.npz")
    fs.export(part, data, bucket / "out")
    assert not any(SECRET.encode() in s3.files.cat_file(name) for name in s3.files.find(s3.url))
    assert s3.url not in json.dumps(json.loads((bucket / "out/manifest.json").read_text()))
    s3.refuses = lambda request: True
    with pytest.raises(fs.FedSkewError, match="failed or refused") as refusal:
        fs.read(bucket / "t.csv")
    assert SECRET not in str(refusal.value)
    for given in (
        f"s3://me:{SECRET}@bucket/t.csv",
        f"{s3.url}/t.csv?a.b={SECRET}",
        f"https://{SECRET}@127.0.0.1:1/t.csv",
        f"http://127.0.0.1:1/t.csv?{SECRET}",
    ):
        assert SECRET not in shell.error("split", given, "-o", "s.npz")
        assert SECRET not in shell.error("split", "digits", "-o", given)


def test_a_missing_bucket_is_not_made(s3, shell):
    assert "failed or refused" in shell.error("split", "digits", "--clients", 2, "-o", "s3://nowhere/s.npz")
    assert not s3.files.exists("nowhere")


@pytest.mark.parametrize(("protocol", "driver"), [("s3", "s3fs"), ("gs", "gcsfs"), ("hf", "huggingface_hub")])
def test_a_missing_driver_is_named_with_its_install_command(protocol, driver):
    code = f"import sys; sys.modules[{driver!r}] = None; from fedskew.cli.app import main; main()"
    command = [sys.executable, "-c", code, "show", f"{protocol}://bucket/s.npz"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert (run.returncode, f"pip install {driver}" in run.stderr) == (2, True), run.stderr


def test_nothing_is_fetched_that_the_user_did_not_name(s3, shell, table):
    table.assign(photo=f"{s3.url}/a.png").to_parquet("t.parquet")
    s3.requests.clear()
    shell("split", "t.parquet", "--label", "y", "--clients", 2, "-o", "s.npz")
    shell("export", "s.npz", "t.parquet", "-o", "out")
    listed = json.loads(Path("out/manifest.json").read_text())
    listed["clients"][0]["files"]["train"] = f"{s3.url}/t.parquet"
    Path("out/manifest.json").write_text(json.dumps(listed))
    assert "inside its folder" in shell.error("show", "out")
    assert not s3.requests
    assert len(pd.read_parquet("out/client_1/train.parquet")) == 150


def test_a_sites_policy_stays_on_its_disk(memory, shell, table):
    table.to_csv("t.csv", index=False)
    shell("survey", "study", "--label", "y")
    words = "summarize", "study/request-1.npz", "t.csv", "--name", "a", "--policy", f"{memory}/p.toml"
    assert "own disk" in shell.error(*words)
