"""A survey's size, time and memory: summaries of all kinds of data, a large site, and many sites."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import outcomes
import pyarrow as pa
import pyarrow.parquet as pq
import trials  # noqa: F401 (It fixes the key of the noise.)
from common import run_measured, table, verdict

import fedskew as fs

FEDSKEW = (sys.executable, "-m", "fedskew")


def patients(rows, rng, columns=30):
    """A label, four columns of categories, and numbers."""
    x = {f"v{j}": rng.normal(size=rows) for j in range(columns - 5)}
    x |= {f"c{j}": pa.array(list("abcdefgh")).take(rng.integers(8, size=rows)) for j in range(4)}
    return pa.table({**x, "y": (x["v0"] + rng.logistic(size=rows) > 0) * 1})


def texts(rows, rng):
    return [" ".join(map("w{}".format, words)) for words in rng.zipf(1.2, (rows, 40)) % 50_000]


def sizes(folder, rng, rows=12_000):
    kinds = {
        "a table of 30 columns, 2 classes": (lambda: patients(rows, rng).drop_columns("y"), 2),
        "a table of 300 columns, 10 classes": (lambda: patients(rows, rng, 300).drop_columns("y"), 10),
        "grey images of 28 x 28, 10 classes": (
            lambda: rng.integers(256, size=(rows, 28, 28), dtype="u1"),
            10,
        ),
        "colour images of 64 x 64, 100 classes": (
            lambda: rng.integers(256, size=(rows, 64, 64, 3), dtype="u1"),
            100,
        ),
        "embeddings of 768, 10 classes": (lambda: rng.standard_normal((rows, 768), "f4"), 10),
        "embeddings of 4,096, 100 classes": (lambda: rng.standard_normal((rows, 4096), "f4"), 100),
        "texts of 40 words, 20 classes": (lambda: texts(rows, rng), 20),
    }
    lines = []
    for name, (make, classes) in kinds.items():
        sites, survey, sent = [(make(), rng.integers(classes, size=rows)) for _ in "ab"], fs.Survey(), []
        while not survey.done:
            summaries = [fs.summarize(survey.request, *site, client=k) for k, site in enumerate(sites)]
            summaries[0].save(folder / "summary.npz", overwrite=True)
            sent.append((folder / "summary.npz").stat().st_size / 1e6)
            survey = survey.receive(summaries)
        lines.append([name, *(f"{size:.2f}" for size in [*sent, sum(sent)]), verdict(sum(sent) < 2)])
    head = ["data", "round 1", "round 2", "round 3", "in all", "under 2"]
    table(f"MB that leave a site of {rows:,} rows, which is past its sample", head, lines)


def large_site(folder, rng):
    lines, other = [], patients(1000, rng)
    for millions in (1, 3, 10):
        with pq.ParquetWriter(folder / "site.parquet", other.schema) as writer:
            for _ in range(millions):
                writer.write_table(patients(10**6, rng))
        survey, runs, out = fs.Survey("y"), [], folder / "summary.npz"
        while not survey.done:
            survey.request.save(folder / "request.npz", overwrite=True)
            files = folder / "request.npz", folder / "site.parquet"
            runs.append(run_measured(*FEDSKEW, "summarize", *files, "--name", "a", "-o", out, "--force"))
            survey = survey.receive([fs.Summary.load(out), fs.summarize(survey.request, other, client="b")])
        seconds, peak = np.sum(runs, axis=0)[0], np.max(runs, axis=0)[1]
        lines.append([f"{millions}M", f"{seconds:.0f}", f"{peak / 1e9:.2f}", verdict(peak < 1e9)])
    table("A site with 30 columns of Parquet", ["rows", "seconds, 3 rounds", "peak GB", "under 1"], lines)


def many_sites(folder, rng, count=1000, rows=600):
    def table_site():
        x = outcomes.table(rows, rng)
        return x, outcomes.outcome(outcomes.signal(x), False, rng)

    def image_site():
        return rng.integers(256, size=(rows, 28, 28), dtype="u1"), rng.integers(10, size=rows)

    lines = []
    for name, make in (("tables", table_site), ("images", image_site)):
        sites, study, runs = [make() for _ in range(count)], folder / name, []
        run_measured(*FEDSKEW, "survey", study)
        for number in (1, 2, 3):
            request = fs.Request.load(study / f"request-{number}.npz")
            for k, site in enumerate(sites):
                fs.summarize(request, *site, client=k).save(folder / f"site-{k}.npz", overwrite=True)
            runs.append(run_measured(*FEDSKEW, "survey", study, *folder.glob("site-*.npz")))
        seconds, peak = np.sum(runs, axis=0)[0], np.max(runs, axis=0)[1]
        lines.append([name, f"{seconds:.0f}", f"{peak / 1e9:.2f}", verdict(peak < 2e9)])
    head = ["data", "seconds, 3 rounds", "peak GB", "under 2"]
    table(f"The coordinator of {count:,} sites with {rows} rows each", head, lines)


if __name__ == "__main__":
    for part in (sizes, large_site, many_sites):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as scratch:
                part(Path(scratch), np.random.default_rng(0))
