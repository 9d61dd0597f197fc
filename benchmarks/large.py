"""Export large, uneven and wide tables, and split 100 million labels. Needs 13 GB in the temporary folder."""

import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from common import best_of, run_measured, table, verdict

import fedskew as fs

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


def uneven(folder, rng):
    """A million tiny rows, and then 1,500 of a megabyte, in files whose pages differ in size."""
    blobs = [[b"ab"] * 10**6, *([rng.bytes(10**6) for _ in range(100)] for _ in range(15))]
    parts = [pa.table({"y": rng.integers(100, size=len(some)), "blob": some}) for some in blobs]
    layouts = {
        "row groups of 100 MB": parts,
        "one row group, in pages of 100 MB": [pa.concat_tables(parts)],
        "one row group, in pages of 1 GB": [pa.concat_tables(parts).combine_chunks()],
    }
    lines, source, split = [], folder / "data.parquet", folder / "split.npz"
    for name, groups in layouts.items():
        with pq.ParquetWriter(source, parts[0].schema) as writer:
            for group in groups:
                writer.write_table(group)
        run_measured(*FEDSKEW, "split", source, *DIRICHLET, "-o", split, "--force")
        _, peak = run_measured(*FEDSKEW, "export", split, source, "-o", folder / "out", "--force")
        lines.append(
            [f"export 1.5 GB of uneven rows, {name}", f"{peak / 1e9:.2f} GB", f"1: {verdict(peak < 1e9)}"]
        )
    return lines


def wide(folder, rng):
    """Timed in this process, since starting one would hide the cost of the narrow table."""
    lines = []
    for ending, write in {"parquet": pq.write_table, "csv": pyarrow.csv.write_csv}.items():
        calls = []
        for width in (1000, 10_000):
            path = folder / f"{width}.{ending}"
            write(pa.table({f"v{j}": rng.random(20) for j in range(width)} | {"y": np.arange(20) % 2}), path)
            calls.append(partial(split_and_export, path, folder / "out", ending))
        narrow, broad = best_of(5, *calls)
        name = (
            f"split and export 20 rows of {ending} with noise: 10,000 columns against 1,000 ({narrow:.2f} s)"
        )
        lines.append([name, f"{broad / narrow:.1f} x as long", f"12: {verdict(broad <= 12 * narrow)}"])
    return lines


def split_and_export(path, folder, form):
    data = fs.read(path, "y")
    fs.export(fs.partition(data, clients=2, shifts=[fs.Noise([1])]), data, folder, form, overwrite=True)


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
    for case in (export, uneven, wide, labels):
        with tempfile.TemporaryDirectory() as scratch:
            lines += case(Path(scratch), np.random.default_rng(0))
    table("Larger than memory", ["case", "cost", "target"], lines)
