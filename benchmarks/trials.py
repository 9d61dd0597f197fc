"""What the benchmarks of the diagnosis share: seeded draws, a command line, and accounts of misses."""

import argparse
import os
import traceback
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import outcomes
import planted

import fedskew as fs

REAL_DATA = ("MNIST", "Fashion-MNIST", "diamonds")
DATA = (*REAL_DATA, "binary", "numeric")
warnings.simplefilter("ignore", fs.FedSkewWarning)
# The sites' default noise follows from a key, which must be the same in every run.
os.environ["FEDSKEW_KEY_FILE"] = str(Path(__file__).resolve().parents[1] / "tests" / "support" / "site.key")


@cache
def load(name):
    return planted.load(name) if name in REAL_DATA else outcomes.load(name)


def draws(*key):
    return np.random.default_rng(list(repr(key).encode()))


def diagnose(x, y, client, seed, **options):
    return fs.diagnose(x, y, client, seed, progress=False, **options)


def share(hits):
    return f"{sum(hits)} of {len(hits)}"


def alarmed(found):
    return bool(found.kinds - {"quantity-skew"} or found.also_fits)


def digest(found):
    """A diagnosis in one line."""
    causes = ", ".join(f"{name} {cause.size:.3f}" for name, cause in sorted(found.by_cause.items()))
    statuses = ", ".join(f"{question} {answer.status}" for question, answer in found.tests.items())
    return (
        f"causes [{causes}] kinds {sorted(found.kinds)} also_fits {sorted(found.also_fits)} [{statuses}] "
        f"advice {found.advice} clients {list(found.clients[:6])} swaps {list(found.swaps[:3])}"
    )


def failure(error):
    """An exception in one line."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({Path(place.filename).name}:{place.lineno})"


def command_line(description, parts=None):
    parser = argparse.ArgumentParser(description=description)
    if parts:
        parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--only", nargs="+", metavar="NAME", help="the rows whose names hold one of these")
    parser.add_argument("--processes", type=int)
    parser.add_argument("--seed", type=int, default=5000, help="the method was tuned on other seeds")
    parser.add_argument("--verbose", action="store_true", help="print a line for each miss")
    return parser


def chosen(names, only):
    """The names that `--only` asks for."""
    return [name for name in names if not only or any(part.lower() in name.lower() for part in only)]
