"""The time and the peak memory of diagnose(). Each case runs in a process of its own."""

import argparse
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import outcomes
import planted
from common import best_of, run_measured, table, verdict

import fedskew as fs


def mnist(copies, clients, rng):
    x, y = planted.read_idx(planted.FOLDERS["MNIST"])
    x, y = np.tile(x, (copies, 1, 1)), np.tile(y, copies)
    return {"x": fs.partition(y, fs.Dirichlet(0.5), clients=clients, shifts=[fs.Rotate([0, 90])]).bind(x, y)}


def patients(rows, rng):
    x = outcomes.table(rows, rng)
    return {
        "x": x,
        "y": outcomes.outcome(outcomes.signal(x), False, rng),
        "client": np.arange(rows) // 5 % 20,
    }


def many_categories(rng):
    data = patients(60_000, rng)
    data["x"]["code"] = np.char.add("code ", rng.integers(3000, size=60_000).astype(str))
    return data


def embeddings(rng):
    x = rng.standard_normal((50_000, 768), np.float32)
    return {"x": x, "y": x[:, :10].argmax(axis=1), "client": np.arange(len(x)) % 1000}


CASES = {
    "mnist": partial(mnist, 1, 100),
    "longer": partial(mnist, 10, 100),
    "wider": partial(mnist, 1, 3500),
    "categories": many_categories,
    "embeddings": embeddings,
    "rows": partial(patients, 500_000),
    "subjects": lambda rng: patients(500_000, rng) | {"subject": np.arange(500_000) // 5},
}


def seconds_of(case):
    data = CASES[case](np.random.default_rng(0))
    # The first call imports the engine, which is no part of a case's cost.
    fs.diagnose(**patients(400, np.random.default_rng(0)), progress=False)
    start = time.perf_counter()
    fs.diagnose(**data, progress=False)
    return time.perf_counter() - start


def measured(case):
    """The seconds of the diagnosis alone, and the peak GB of its process, data included."""
    with tempfile.TemporaryDirectory() as folder:
        _, peak = run_measured(sys.executable, __file__, "--measure", case, out := Path(folder, "seconds"))
        return float(out.read_text()), peak / 1e9


def line(name, seconds, figure, unit, most):
    return [name, f"{seconds:.1f}", f"{figure:.2f} {unit}", f"{most}: {verdict(figure <= most)}"]


def images():
    from sklearn.decomposition import PCA

    flat = planted.read_idx(planted.FOLDERS["MNIST"])[0].reshape(-1, 784).astype(np.float32)
    (pca,), (seconds, peak) = best_of(3, lambda: PCA(32).fit(flat)), measured("mnist")
    yield line("MNIST, 100 clients", seconds, seconds / pca, "x one PCA(32) fit in float32", 14)
    yield line("its peak memory", seconds, peak, "GB", 1)


def growth():
    base, longer, wider = (measured(case)[0] for case in ("mnist", "longer", "wider"))
    yield line("10 times MNIST's rows", longer, longer / base, "x as long", 10)
    yield line("MNIST, 3,500 clients", wider, wider / base, "x as long", 35)


def memory():
    yield line("a column of 3,000 categories, 60,000 rows", *measured("categories"), "GB", 1)
    yield line("1,000 clients with 50 rows of 768 values", *measured("embeddings"), "GB", 1)


def subjects():
    (base, _), (seconds, peak) = measured("rows"), measured("subjects")
    yield line(
        f"500,000 rows with `subject=`, in {peak:.2f} GB", seconds, seconds / base, "x as long as without", 2
    )


PARTS = {part.__name__: part for part in (images, growth, memory, subjects)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--measure", nargs=2, metavar=("CASE", "FILE"), help="write one case's seconds")
    options = parser.parse_args()
    if options.measure:
        Path(options.measure[1]).write_text(str(seconds_of(options.measure[0])))
    else:
        lines = [each for name in options.parts for each in PARTS[name]()]
        table("Diagnosis", ["case", "seconds", "cost", "target"], lines)
