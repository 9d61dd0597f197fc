"""How often a survey, with its default limits, agrees with a diagnosis of the pooled rows."""

import argparse
from itertools import product
from multiprocessing import Pool

import calibration
import mixtures
import numpy as np
import outcomes
import pandas as pd
import planted
import real
from common import table, verdict
from trials import DATA, alarmed, diagnose, draws, load, share

import fedskew as fs


def survey(x, y, client, seed, min_rows, numeric=None, subject=None, **roles):
    """`subject` is each row's subject, or the name of that column."""
    if isinstance(subject, str):
        roles, subject = roles | {"subject": subject}, None

    def site(request, name):
        rows = np.flatnonzero(client == name)
        own = x.iloc[rows] if isinstance(x, pd.DataFrame) else x[rows]
        who = None if subject is None else np.asarray(subject)[rows]
        return fs.summarize(
            request, own, np.asarray(y)[rows], client=str(name), subject=who, min_rows=min_rows
        )

    study, names = fs.Survey(numeric=numeric, seed=seed, **roles), np.unique(client).tolist()
    while not study.done:
        study = study.receive(site(study.request, name) for name in names)
    return study.result


def both(x, y, client, seed, min_rows=5, **options):
    return survey(x, y, client, seed, min_rows, **options), diagnose(x, y, client, seed, **options)


def as_good(apart, pooled):
    """Whether the survey's advice is the pooled one, or scores within 0.01 of it on the pooled rows."""
    if apart.advice == pooled.advice:
        return True
    ways = [pooled.training.get(each.advice) for each in (pooled, apart)]
    return None not in ways and ways[1].score >= ways[0].score - 0.01


HEAD = ["case", "same causes", "another cause", "advice within 0.01", "two pooled seeds agree on both"]


def compared(apart, pooled, again):
    """Whether each heading holds, given a survey's diagnosis and two of the pooled rows."""
    twice = again.causes == pooled.causes and as_good(again, pooled)
    return apart.causes == pooled.causes, bool(apart.causes - pooled.causes), as_good(apart, pooled), twice


def agreement(x, y, client, seed):
    return compared(*both(x, y, client, seed), diagnose(x, y, client, seed + 500))


def row(name, found):
    return [name, *map(share, np.array(found).T)]


def pure_trial(case, data, clients, seed):
    return agreement(
        *planted.CASES[case][0](load(data), clients, 1.0, draws(case, data, clients, seed)), seed
    )


def mixed_trial(causes, data, clients, each, odd, seed):
    rng = draws(causes, data, clients, seed)
    return agreement(*mixtures.build(load(data), causes, clients, each, rng, odd), seed)


def real_trial(federation, seed):
    x, y, client = federation.load()
    size = int(np.median(np.unique(client, return_counts=True)[1]))
    options = {"numeric": len(np.unique(y)) > 2, **federation.roles()}
    apart, pooled = both(x, y, client, seed, **options)
    again = diagnose(x, y, client, seed + 500, **options)
    words = [f"{', '.join(sorted(each.causes)) or 'none'}; {each.advice}" for each in (pooled, apart)]
    same = compared(apart, pooled, again)
    return [federation.source, size, f"{len(apart.by_client)} of {len(pooled.by_client)}", *words], same


def large_clients(pool, seed):
    # A number has no two labels to swap, and no sub-populations inside a label.
    none = {(case, "numeric") for case in ("label skew", "sub-populations", "label swap")}
    cases = [each for each in product(planted.CASES, DATA) if each not in none and each[0] != "quantity"]
    federations = pool.starmap(real_trial, [(each, seed) for each in real.FEDERATIONS.values()])
    head = ["data", "median rows", "clients in the survey", "pooled", "survey"]
    table("Real federations: causes and advice", head, [cells for cells, _ in federations])
    found = {
        "one kind, 300 to 1,200 rows a client": pool.starmap(
            pure_trial, [(*each, clients, seed) for each in cases for clients in (5, 10, 20)]
        ),
        "two causes, 400 rows": pool.starmap(
            mixed_trial, product(mixtures.PAIRS, DATA, (6, 12), [400], [None], [seed])
        ),
        "one odd client of 20, 200 rows": pool.starmap(
            mixed_trial, product([(c,) for c in mixtures.CAUSES], DATA, [20], [200], [7], (seed, seed + 1))
        ),
        "real, a median of 200 rows or more": [same for cells, same in federations if cells[1] >= 200],
    }
    every = np.vstack(list(found.values()))
    table("At least 200 rows a client", HEAD, [*(row(*each) for each in found.items()), row("all", every)])
    causes, _, advice, _ = every.mean(axis=0)
    print(f"\nTarget 90%: causes {verdict(causes >= 0.9)}, advice {verdict(advice >= 0.9)}")


def small_clients(pool, seed):
    causes = [(), *((cause,) for cause in mixtures.CAUSES)]
    rows = [
        row(f"{each} rows", pool.starmap(mixed_trial, product(causes, DATA, [20], [each], [None], [seed])))
        for each in (100, 50)
    ]
    table("20 smaller clients, with no cause or one", HEAD, rows)


def iid_trial(low, high, min_rows, seed):
    data, clients, rng = load(DATA[seed % 5]), 4 + seed % 17, draws("iid", low, high, seed)
    client = np.repeat(np.arange(clients), np.geomspace(low, high, clients).astype(int))
    x, y = data.take(rng.choice(len(data.y), len(client), replace=False))
    return list(map(alarmed, both(x, y, client, seed, min_rows)))


def rare_trial(seed):
    """Labels, categories, flags and gaps of which a client has about five rows, so that many are withheld."""
    rng = draws("rare", seed)
    client = np.repeat(np.arange(4 + seed % 17), rng.integers(200, 800 if seed % 2 else 201, 4 + seed % 17))
    x, rows = outcomes.table(len(client), rng), len(client)
    x["town"] = np.char.add("town ", (rng.zipf(1.5, rows) % 25).astype(str))
    x["flag"], x["m3"] = (rng.random(rows) < 0.02) * 1, x.m3.mask(rng.random(rows) < 0.015)
    y = np.where(rng.random(rows) < 0.04, 2 + (x.m0 > 0), outcomes.outcome(outcomes.signal(x), False, rng))
    return list(map(alarmed, both(x, y, client, seed)))


def text_trial(seed):
    rng = draws("text", seed)
    client = np.repeat(np.arange(4 + seed % 9), rng.integers(200, 800, 4 + seed % 9))
    y = rng.integers(3, size=len(client))
    words = (rng.zipf(1.2, (len(y), 25)) + y[:, None] * (np.arange(25) < 8) * 50) % 20_000
    return list(
        map(alarmed, both(np.array([" ".join(map("w{}".format, w)) for w in words]), y, client, seed))
    )


def subject_trial(seed):
    x, y, client, subject = outcomes.repeated(
        seed % 2, (2, 5, 12)[seed % 3], 4 + seed % 9, draws("subjects", seed)
    )
    return list(map(alarmed, both(x, y, client, seed, subject=subject)))


def curved_trial(curve, numeric, columns, clients, seed):
    found = both(
        *outcomes.curved(curve, numeric, columns, clients, draws(curve, numeric, clients, seed)), seed
    )
    return [each.tests["P(y|x)"].status == "differs" for each in found]


def case_mix_trial(outcome, rows, seed):
    """Whether a cause is named beside the features, which alone differ."""
    rng = draws("case mix", outcome, rows, seed)
    data = calibration.federation(outcome, [rows] * 6, rng, shift=rng.normal(0, 1, 6), follow_up=0.5)
    return [bool(each.causes - {"features"}) for each in both(**data, seed=seed)]


def false_alarms(pool, seed):
    def runs(count, *before):
        return [(*before, seed + n) for n in range(count)]

    curves = product(outcomes.CURVES, (False, True), (3, 30), (3, 5, 10), [seed])
    found = {
        "IID, 200 rows a client": pool.starmap(iid_trial, runs(60, 200, 200, 5)),
        "IID, 200 to 2,000 rows": pool.starmap(iid_trial, runs(30, 200, 2000, 5)),
        "IID, with rare labels, categories, flags and gaps": pool.starmap(rare_trial, runs(60)),
        "IID texts, 200 to 800 rows": pool.starmap(text_trial, runs(30)),
        "2 to 12 rows a subject, with `subject=`": pool.starmap(subject_trial, runs(60)),
        "P(y\\|x) under strong covariate shift with a curved truth": pool.starmap(curved_trial, curves),
        "a cause beside a case mix, with rare events or `time=`": pool.starmap(
            case_mix_trial, product(("rare", "time"), (1000, 10_000), range(seed, seed + 15))
        ),
        "IID, 300 to 600 rows, with `min_rows=20`": pool.starmap(iid_trial, runs(30, 300, 600, 20)),
        "IID, 30 to 1,000 rows": pool.starmap(iid_trial, runs(30, 30, 1000, 5)),
        "IID, 60 rows a client": pool.starmap(iid_trial, runs(30, 60, 60, 5)),
    }
    rows = [[name, *map(share, np.array(hits).T)] for name, hits in found.items()]
    table(
        "False alarms",
        ["case", "survey", "pooled"],
        [*rows, ["all", *map(share, np.vstack(list(found.values())).T)]],
    )


PARTS = {part.__name__: part for part in (large_clients, small_clients, false_alarms)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--processes", type=int)
    parser.add_argument("--seed", type=int, default=5000, help="the method was tuned on other seeds")
    options = parser.parse_args()
    with Pool(options.processes) as workers:
        for name in options.parts:
            PARTS[name](workers, options.seed)
