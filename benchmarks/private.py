"""What a survey still finds with `epsilon=`. No generator uses fedskew.

The privacy noise cannot be seeded, so the figures vary a little from run to run. With --fast it is drawn by
NumPy, at the deviations that OpenDP's accounting gives.
"""

from collections import Counter
from itertools import product
from multiprocessing import Pool

import numpy as np
import outcomes
import real
from common import table, verdict
from trials import alarmed, chosen, command_line, diagnose, digest, draws, failure, share

import fedskew as fs
from fedskew.diagnosis.model.release import Sum
from fedskew.diagnosis.survey import noise, private

SITES = 10
EPSILONS = (0.5, 1, 2, 4, 8)
CODEBOOK = {f"m{j}": (-4, 4) for j in range(5)} | {
    "dose": (0, 6),
    "visits": (0, 10),
    "group": ["a", "b", "c"],
}
LABELS = {"numeric": (-6, 6), "binary": [0, 1]}
CASES = {
    "IID": set(),
    "label mix": {"label-mix"},
    "feature shift": {"features"},
    "slopes": {"labelling"},
    "feature shift and slopes": {"features", "labelling"},
}
HEART = {
    "age": (25, 80),
    "sex": ["Female", "Male"],
    "cp": ["asymptomatic", "atypical angina", "non-anginal", "typical angina"],
    "trestbps": (80, 200),
    "chol": (0, 600),
    "fbs": [False, True],
    "restecg": ["lv hypertrophy", "normal", "st-t abnormality"],
    "thalach": (60, 210),
    "exang": [False, True],
    "oldpeak": (-3, 7),
    "y": [0, 1],
}


def site(causes, label, rows, number, rng):
    """A site's table. Label mixes and features move evenly over the sites. Every third has other slopes."""
    level, drawn = 2 * number / (SITES - 1) - 1, rows * (10 if "label-mix" in causes else 1)
    x = outcomes.table(drawn, rng)
    if "features" in causes:
        x[["m1", "m3"]] += 0.75 * level
    # m0 and m4 are distributed alike, so trading them leaves P(y) as it is.
    seen = x.assign(m0=x.m4) if "labelling" in causes and number % 3 == 1 else x
    x["y"] = outcomes.outcome(outcomes.signal(seen), label == "numeric", rng)
    if "label-mix" not in causes:
        return x
    odds = np.exp(0.6 * level * x.y / x.y.std()).to_numpy()
    return x.iloc[rng.choice(drawn, rows, replace=False, p=odds / odds.sum())].reset_index(drop=True)


def numpy_noise(epsilon, delta, number, statistics):
    budget, rng = private.private_budget(epsilon, delta), np.random.default_rng()

    def noised(total, statistic):
        deviation = noise.deviation(statistic, budget)
        return Sum(rng.normal(total, deviation), deviation**2)

    return noised


def draw_with_numpy():
    private.private_noise = numpy_noise


def survey(tables, codebook, epsilon, seed):
    study = fs.Survey("y", codebook=codebook, seed=seed)
    while not study.done:
        request = study.request
        study = study.receive(
            [fs.summarize(request, own, client=name, epsilon=epsilon) for name, own in tables.items()]
        )
    return study.result


def trial(case, label, rows, epsilon, seed):
    """Whether the causes are exact, whether there is a false alarm, the digest, and any exception."""
    rng = draws(case, label, rows, seed)
    tables = {f"site {k}": site(CASES[case], label, rows, k, rng) for k in range(SITES)}
    try:
        found = survey(tables, CODEBOOK | {"y": LABELS[label]}, epsilon, seed)
    except Exception as error:
        return False, True, "", failure(error)
    false = bool(found.causes - CASES[case]) if CASES[case] else alarmed(found)
    return found.causes == CASES[case], false, digest(found), None


def run(pool, options, cases, labels, rows, epsilon):
    """For each run, whether it has the exact causes, and whether it has a false alarm or an exception."""
    runs = list(product(cases, labels, [rows], [epsilon], range(options.seed, options.seed + options.seeds)))
    exact, false, lines, errors = zip(*pool.starmap(trial, runs), strict=True)
    for arguments, right, alarm, line in zip(runs, exact, false, lines, strict=True):
        if options.verbose and line and (alarm or not right):
            print(f"{arguments}: {line}", flush=True)
    for error, count in Counter(filter(None, errors)).items():
        print(f"{count} x {error}", flush=True)
    return exact, false


def exact_causes(pool, options):
    rows, cases = [], chosen(CASES, options.only)
    for (epsilon, least), label in product({4: 0.95, 1: 0.85}.items(), LABELS if cases else ()):
        exact, false = np.swapaxes([run(pool, options, [c], [label], 1000, epsilon) for c in cases], 0, 1)
        target = f"{least:.0%}: {verdict(exact.mean() >= least)}"
        rows.append([epsilon, label, *map(share, exact), share(false.ravel()), target])
    head = ["ε", "label", *cases, "a cause that is not there", "target"]
    table(f"The exact causes, at {SITES} sites of 1,000 rows and eight columns", head, rows)


def false_alarms(pool, options):
    rows = []
    for size in (20, 150, 1000, 10_000):
        false = [run(pool, options, ["IID"], LABELS, size, epsilon)[1] for epsilon in (0.1, 1, 4, 20)]
        rows.append([f"{size:,}", *map(share, false), verdict(np.mean(false, axis=1).max() <= 0.05)])
    head = ["rows a site", "ε = 0.1", "1", "4", "20", "at most 5%"]
    table(f"Alarms at {SITES} IID sites", head, rows)


def planning(pool, options):
    cases = [case for case in chosen(CASES, options.only) if CASES[case]]
    rows = [
        [f"{size:,}", *(f"{np.mean(run(pool, options, cases, LABELS, size, e)[0]):.0%}" for e in EPSILONS)]
        for size in (100, 200, 500, 1000, 5000)
        if cases
    ]
    head = ["rows a site", *(f"ε = {epsilon}" for epsilon in EPSILONS)]
    table(f"The exact causes where something differs, at {SITES} sites", head, rows)


def heart_trial(epsilon, seed):
    x, y, client = real.FEDERATIONS["heart"].load()
    if epsilon is None:
        found = diagnose(x, y, client, seed)
    else:
        found = survey(dict(list(x.assign(y=y.astype(int)).groupby(client))), HEART, epsilon, seed)
    return ", ".join(sorted(found.causes)) or "none", *(a.status for a in found.tests.values()), found.advice


def heart(pool, options):
    rows = []
    for name, epsilon in {"pooled": None, "ε = 4": 4}.items():
        found = pool.starmap(heart_trial, [(epsilon, options.seed + n) for n in range(options.seeds)])
        rows += [[name, f"{n} of {len(found)}", *answer] for answer, n in Counter(found).most_common()]
    head = ["", "runs", "causes", "P(y)", "P(x)", "P(x\\|y)", "P(y\\|x)", "advice"]
    table("The four heart hospitals", head, rows)


PARTS = {part.__name__: part for part in (exact_causes, false_alarms, planning, heart)}

if __name__ == "__main__":
    parser = command_line(__doc__, PARTS)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--fast", action="store_true")
    arguments = parser.parse_args()
    with Pool(arguments.processes, draw_with_numpy if arguments.fast else None) as workers:
        for part in arguments.parts:
            PARTS[part](workers, arguments)
