"""How often diagnose() is right: planted kinds, false alarms, and the weakest skew that it finds."""

import argparse
from functools import cache
from multiprocessing import Pool

import numpy as np
import planted
from common import table, verdict

import fedskew as fs

DATA = ("MNIST", "Fashion-MNIST", "diamonds")
KINDS = (
    "feature-skew",
    "label-skew",
    planted.LOOKS,
    "same-features-different-label",
    "quantity-skew",
    "mixed",
)
STRENGTHS = (0.5, 0.3, 0.2, 0.1, 0.05, 0.03, 0.02)
load = cache(planted.load)


def trial(generator, data, clients, strength, seed):
    rng = np.random.default_rng([seed, clients, DATA.index(data), *generator.__name__.encode()])
    return fs.diagnose(*generator(load(data), clients, strength, rng), seed=seed, progress=False).kinds


def right(case, kinds):
    _, needed, also = planted.CASES[case]
    return needed <= kinds <= needed | also


def confusion(pool):
    runs = [(data, clients, 1.0, seed) for data in DATA for clients in (5, 10, 20) for seed in range(3)]
    rows, total = [], 0
    for case, (generator, _, _) in planted.CASES.items():
        found = pool.starmap(trial, [(generator, *run) for run in runs])
        hits = sum(right(case, kinds) for kinds in found)
        rows.append(
            [case, *(sum(kind in kinds for kinds in found) or "" for kind in KINDS), f"{hits} of {len(runs)}"]
        )
        total += hits
    table(
        "How often each kind was named, at 6,000 rows and 5, 10 or 20 clients",
        ["planted", *KINDS, "right"],
        rows,
    )
    count = len(runs) * len(rows)
    print(f"\nRight in {total} of {count} (target 95%: {verdict(total >= 0.95 * count)})")


def false_alarms(pool):
    settings = {
        "6,000 rows": planted.iid,
        "20 rows a client": planted.iid_tiny,
        "sizes 1 to 100": planted.quantity,
    }
    rows = []
    for name, generator in settings.items():
        found = pool.starmap(trial, [(generator, DATA[n % 3], 5 + n % 16, 1.0, 100 + n) for n in range(200)])
        alarms = sum(
            bool(kinds - ({"quantity-skew"} if generator is planted.quantity else set())) for kinds in found
        )
        rows.append([name, f"{alarms} of 200", verdict(alarms <= 10)])
    table("False alarms on IID clients, 5 to 20 of them", ["clients", "false alarms", "target 5%"], rows)


def weakest(pool):
    rows = []
    for case in ("label skew", "selection on x", "sub-populations", "style", "label swap", "label noise"):
        rows.append([case])
        for data in DATA:
            reached = "over 0.5"
            for strength in STRENGTHS:
                found = pool.starmap(
                    trial, [(planted.CASES[case][0], data, 10, strength, seed) for seed in range(4)]
                )
                if sum(right(case, kinds) for kinds in found) < 3:
                    break
                reached = strength
            rows[-1].append(reached)
    table(
        "The weakest strength that is named rightly in 3 of 4 runs, at 10 clients", ["planted", *DATA], rows
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--processes", type=int)
    with Pool(parser.parse_args().processes) as workers:
        for part in (confusion, false_alarms, weakest):
            part(workers)
