"""Export 4 GB of Parquet, and split 100 million labels. Needs 13 GB in the temporary folder."""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from common import run_measured, table, verdict

FEDSKEW = (sys.executable, "-m", "fedskew")
DIRICHLET = ("--label", "y", "--scheme", "dirichlet:alpha=0.5", "--clients", 1000)
REWRITE = """
import pathlib, sys, pyarrow.parquet as pq
for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    pq.write_table(pq.read_table(path), pathlib.Path(sys.argv[2], path.name))
"""


def export(folder, rng):
    source, copy, rows = folder / "data", folder / "copy", 1_000_000
    source.mkdir()
    copy.mkdir()
    while (size := sum(path.stat().st_size for path in source.iterdir())) < 4e9:
        number = len(list(source.iterdir()))
        columns = {f"v{j}": rng.random(rows) for j in range(20)}
        columns |= {"id": number * rows + np.arange(rows), "y": rng.integers(100, size=rows)}
        columns["code"] = pa.array(rng.integers(10**6, size=rows)).cast(pa.string())
        pq.write_table(pa.table(columns), source / f"{number:03d}.parquet")
    run_measured(*FEDSKEW, "split", source, *DIRICHLET, "-o", folder / "split.npz")
    plain, _ = run_measured(sys.executable, "-c", REWRITE, source, copy)
    shutil.rmtree(copy)
    seconds, peak = run_measured(*FEDSKEW, "export", folder / "split.npz", source, "-o", folder / "out")
    name = f"export {size / 1e9:.1f} GB ({number + 1}M rows, 23 columns) to 1,000 clients"
    return [
        [
            name,
            f"{seconds / plain:.2f} x a plain read and rewrite ({plain:.0f} s)",
            f"3: {verdict(seconds <= 3 * plain)}",
        ],
        ["its peak memory", f"{peak / 1e9:.2f} GB", f"1.5: {verdict(peak < 1.5e9)}"],
    ]


def labels(folder, rng):
    for number in range(10):
        pq.write_table(pa.table({"y": rng.integers(100, size=10**7)}), folder / f"{number}.parquet")
    _, peak = run_measured(*FEDSKEW, "split", folder, *DIRICHLET, "-o", folder / "split.npz")
    return [
        [
            "`fedskew split` of 100M labels, whole process",
            f"{peak / 1e8:.1f} bytes a row",
            f"32: {verdict(peak <= 32e8)}",
        ]
    ]


if __name__ == "__main__":
    lines = []
    for case in (export, labels):
        with tempfile.TemporaryDirectory() as scratch:
            lines += case(Path(scratch), np.random.default_rng(0))
    table("Larger than memory", ["case", "cost", "target"], lines)
