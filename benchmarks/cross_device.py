"""Time and memory at Stack Overflow's shape, and `like` at a million clients."""

import warnings
from functools import partial

import numpy as np
from common import best_of, table, verdict
from splits import peak_bytes

import fedskew as fs

ROWS, CLASSES, CLIENTS = 20_000_000, 10_000, 342_477


def split(y, scheme, **options):
    part = fs.partition(y, scheme, **options)
    return part.train.owner, part.test.owner


def stack_overflow(rng):
    """Tags follow Zipf's law, and the users' sizes a log-normal one."""
    tags, users = 1 / np.arange(1, CLASSES + 1), rng.lognormal(size=CLIENTS)
    y = rng.choice(CLASSES, ROWS, p=tags / tags.sum())
    user = rng.choice(CLIENTS, ROWS, p=users / users.sum())
    user[:CLIENTS] = np.arange(CLIENTS)
    with_target = {
        "Natural": fs.Natural(user),
        "Dirichlet(0.1), sampled": fs.Dirichlet(0.1, sampled=True),
        "Dirichlet(0.001), sampled": fs.Dirichlet(0.001, sampled=True),
        "Dirichlet(0.001), per-client, sampled": fs.Dirichlet(0.001, "per-client", sampled=True),
        "Dirichlet(10), prior, sampled": fs.Dirichlet(10, "prior", sampled=True),
    }
    others = {"IID": fs.IID(), "Shards": fs.Shards(2), "ClassesPerClient(3)": fs.ClassesPerClient(3)}
    lines = []
    for name, scheme in (with_target | others).items():
        call = partial(split, y, scheme, clients=CLIENTS, test=0.2)
        floor, ours = best_of(2, partial(rng.permutation, ROWS), call)
        memory = peak_bytes(call) / ROWS
        met = verdict(ours <= 10 * floor and memory <= 64) if name in with_target else ""
        lines.append([name, f"{ours / floor:.1f}", f"{ours:.1f}", f"{memory:.0f}", met])
    title = f"{ROWS:,} rows x {CLASSES:,} classes x {CLIENTS:,} clients, test=0.2"
    table(title, ["scheme", "x floor", "seconds", "bytes a row", "targets 10 and 64"], lines)


def like(rng):
    y, y_test, lines = rng.integers(10, size=10**7), rng.integers(10, size=2 * 10**6), []
    for name, scheme in {"IID": fs.IID(), "Dirichlet(0.5)": fs.Dirichlet(0.5)}.items():
        make = partial(fs.partition, y, scheme, clients=10**6)
        part = make()
        own, *times = best_of(3, make, partial(part.like, y_test), partial(part.like, y_test, sparse=True))
        lines.append([name, *(f"{each / own:.1f}: {verdict(each <= 3 * own)}" for each in times)])
    title = "like of 2M rows over its split of 10M rows x 10 classes x 1M clients (target 3)"
    table(title, ["scheme", "like", "sparse=True"], lines)


if __name__ == "__main__":
    warnings.simplefilter("ignore", fs.FedSkewWarning)
    for case in (stack_overflow, like):
        case(np.random.default_rng(0))
