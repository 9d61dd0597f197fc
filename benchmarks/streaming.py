"""Split and export a gigabyte of JSON Lines, CSV and Parquet, beside the plain ways to do the same.

Ten times the data needs 45 GB in the temporary folder, and is left out if that has less. Name some of the
endings jsonl, csv and parquet to run only those.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from common import run_measured, table, verdict

CLIENTS, PART_ROWS = 500, 100_000
ROOM_FOR_TEN = 45e9

FEDSKEW = """
import sys, fedskew as fs
source, out, form = sys.argv[1:]
data = fs.read(source, "label")
fs.export(fs.partition(data, fs.Natural("user")), data, out, form)
"""
LOOP = """
import json, os, sys
source, out, _ = sys.argv[1:]
os.mkdir(out)
files = {}
for line in open(source, encoding="utf-8"):
    user = json.loads(line)["user"]
    if user not in files:
        files[user] = open(f"{out}/{user}.jsonl", "w", encoding="utf-8")
    files[user].write(line)
for file in files.values():
    file.close()
"""
REWRITE = """
import os, sys, pyarrow.csv
source, out, _ = sys.argv[1:]
os.mkdir(out)
pyarrow.csv.write_csv(pyarrow.csv.read_csv(source), f"{out}/all.csv")
"""
COPY = """
import sys, duckdb
source, out, _ = sys.argv[1:]
duckdb.sql(f"COPY (FROM '{source}') TO '{out}' (FORMAT parquet, PARTITION_BY (user))")
"""


def whose(rng):
    """Users of unequal size, in random order, and labels."""
    share = np.random.default_rng(0).lognormal(0, 1, CLIENTS)
    users = pa.array(rng.choice(CLIENTS, PART_ROWS, p=share / share.sum())).cast(pa.string())
    return {"user": pc.binary_join_element_wise("u", users, ""), "label": rng.integers(10, size=PART_ROWS)}


def posts(rng):
    """About 330 bytes a line, most of them text."""
    words = pa.array(["".join(rng.choice(list("etaoinshrdlu"), 2 + j % 8)) for j in range(5000)])
    ends = np.append(0, np.cumsum(rng.integers(10, 60, PART_ROWS)))
    text = pc.binary_join(pa.ListArray.from_arrays(ends, words.take(rng.integers(5000, size=ends[-1]))), " ")
    time = pa.array(rng.integers(1.6e9, 1.7e9, PART_ROWS), pa.timestamp("s"))
    return pa.table(whose(rng) | {"time": time, "score": rng.random(PART_ROWS), "text": text})


def readings(rng):
    """Twenty measurements a row."""
    return pa.table(whose(rng) | {f"v{j}": rng.normal(size=PART_ROWS) for j in range(20)})


def write(path, draw, size):
    """A file of about this many bytes, by DuckDB's writers."""

    def copy(parts):
        rng = np.random.default_rng(1)
        batches = (batch for _ in range(parts) for batch in draw(rng).to_batches())
        rows = pa.RecordBatchReader.from_batches(draw(rng).schema, batches)
        with duckdb.connect() as database:
            database.sql("SET enable_progress_bar = false")
            database.register("rows", rows)
            database.sql(f"COPY rows TO '{path}'")
        return parts * PART_ROWS

    copy(2)
    return copy(round(2 * size / path.stat().st_size))


def measured(script, source):
    out = source.with_name("out")
    found = run_measured(sys.executable, "-c", script, source, out, source.suffix[1:])
    shutil.rmtree(out)
    return found


def commands(source):
    """The command line opens the source twice."""
    split, out, run = (
        source.with_name("split.npz"),
        source.with_name("out"),
        (sys.executable, "-m", "fedskew"),
    )
    scheme = "--label", "label", "--scheme", "natural:by=user"
    first = run_measured(*run, "split", source, *scheme, "-o", split, "--force")
    second = run_measured(*run, "export", split, source, "--format", source.suffix[1:], "-o", out)
    shutil.rmtree(out)
    return first[0] + second[0], max(first[1], second[1])


def case(source, draw, rival, script, most):
    rows = write(source, draw, 1e9)
    runs = [(measured(script, source), measured(FEDSKEW, source), commands(source)) for _ in range(3)]
    (plain, plain_peak), (seconds, peak), (shell, shell_peak) = np.median(runs, axis=0)
    name, limit = source.suffix[1:], plain_peak / 2 if script is COPY else 0.8e9
    beside = f"{rival} ({plain:.1f} s, {plain_peak / 1e9:.2f} GB)"
    lines = [
        [
            f"{name}, {rows / 1e6:.1f}M rows, {how}",
            f"{taken / plain:.2f} x {beside}, in {used / 1e9:.2f} GB",
            f"{most}: {verdict(taken <= most * plain)}; {limit / 1e9:.2f} GB: {verdict(used < limit)}",
        ]
        for how, taken, used in (("in Python", seconds, peak), ("as two commands", shell, shell_peak))
    ]
    if shutil.disk_usage(source.parent).free > ROOM_FOR_TEN:
        more = write(source, draw, 10e9)
        longer, larger = measured(FEDSKEW, source)
        added = f"{larger / 1e9:.2f} GB, or {(larger - peak) / (more - rows):.0f} bytes for each added row"
        lines.append([f"{name}, ten times the data", f"{longer / seconds:.1f} x as long, in {added}", ""])
    return lines


CASES = {
    "jsonl": (posts, "a plain loop", LOOP, 1.5),
    "csv": (readings, "Arrow's read and rewrite", REWRITE, 1.5),
    "parquet": (readings, "DuckDB's partitioned COPY", COPY, 1),
}

if __name__ == "__main__":
    lines = []
    for ending in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as scratch:
            lines += case(Path(scratch, f"data.{ending}"), *CASES[ending])
    table(f"Split by user and exported to {CLIENTS} clients", ["case", "cost", "target"], lines)
