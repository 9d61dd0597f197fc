"""What an export costs in an object store: requests and processor time, with two Dask workers and moto's S3.

The docs' plan for a billion rows is made from these figures.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from common import run_measured, table
from distributed import Client, LocalCluster
from streaming import CLIENTS, readings, write

import fedskew as fs

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.stores import S3, s3_environment, serving

FILES = 16
SPLIT = """
import sys, fedskew as fs
fs.partition(fs.read(sys.argv[1], "label"), fs.Natural("user"))
"""


def split_cost(folder):
    """Seconds and bytes for each further row, from 10M to 40M rows of a user's name and a label."""
    costs = []
    for size in (10, 40):
        with pq.ParquetWriter(folder / "narrow.parquet", (some := narrow()).schema) as writer:
            for _ in range(size):
                writer.write_table(some)
        costs.append(run_measured(sys.executable, "-c", SPLIT, folder / "narrow.parquet"))
    (seconds, peak), (more_seconds, more_peak) = costs
    return (more_seconds - seconds) / 30e6, (more_peak - peak) / 30e6


def narrow():
    rng = np.random.default_rng(0)
    users = np.char.mod("user-%07d", rng.integers(10_000, size=10**6))
    return pa.table({"user": users, "label": rng.integers(10, size=10**6)})


def counted(server, work):
    server.requests.clear()
    return work(), ", ".join(f"{count:,} {kind}" for kind, count in sorted(server.requests.items()))


def store_cost(folder):
    import s3fs

    sources = [folder / f"{number}.parquet" for number in range(FILES)]
    other_rows = [lambda rng, n=n: readings(rng.spawn(n + 1)[-1]) for n in range(FILES)]
    rows = sum(write(source, draw, 1e9 / FILES) for source, draw in zip(sources, other_rows, strict=True))
    groups = sum(pq.read_metadata(source).num_row_groups for source in sources)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with serving(server := S3(page=1000)) as address:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            del os.environ[name]
        os.environ.update(s3_environment(address))
        s3fs.S3FileSystem().mkdir("bench")
        for source in sources:
            s3fs.S3FileSystem().put_file(source, f"bench/data/{source.name}")
        data, opening = counted(server, lambda: fs.read("s3://bench/data/*.parquet", "label"))
        part, splitting = counted(server, lambda: fs.partition(data, fs.Natural("user")))
        with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
            before = sum(client.run(time.process_time).values())
            scheduler = cluster.scheduler_address
            _, exporting = counted(
                server, lambda: fs.export(part, data, "s3://bench/out", scheduler=scheduler)
            )
            seconds = sum(client.run(time.process_time).values()) - before
    return [
        ["the source", f"{rows / 1e6:.1f}M rows in {FILES} files and {groups} row groups"],
        ["requests to open it", opening],
        ["requests to split it", splitting],
        [f"requests to export it to {CLIENTS} clients", exporting],
        ["the workers' processor time", f"{seconds:.1f} s"],
    ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        seconds, peak = split_cost(Path(scratch))
        lines = [["a split by a name of 12 letters", f"{seconds * 1e9:.0f} ns and {peak:.0f} bytes a row"]]
        table("A gigabyte of Parquet in a store", ["what", "cost"], lines + store_cost(Path(scratch)))
