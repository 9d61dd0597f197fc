"""Federations on which a diagnosis easily goes wrong, and the right answer for each.

No generator uses fedskew, and the answers are judged through the public API alone.
"""

import re
import tempfile
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from multiprocessing import Pool
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import mixtures
import numpy as np
import outcomes
import pandas as pd
import planted
import real
from common import table, verdict
from matplotlib.text import Text
from scipy.signal import lfilter
from scipy.special import expit
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from trials import chosen, command_line, diagnose, digest, draws, failure, load, share

import fedskew as fs

RELABELLED = "same-features-different-label"
NOISY = {1, 4, 7, 10}


class Case(NamedTuple):
    """`make(rng)` gives the arguments of `fs.diagnose`, and `right(diagnosis)` judges its answer."""

    make: Callable
    right: Callable


def given(x, y, client, **options):
    return {"x": x, "y": y, "client": client, **options}


def normal(clients, each, columns, rng):
    values = rng.standard_normal((clients * each, columns))
    return pd.DataFrame(values).add_prefix("x"), np.repeat(np.arange(clients), each)


def events(log_odds, rng):
    return (rng.random(len(log_odds)) < expit(np.asarray(log_odds))) * 1


def turned(images, quarters):
    for turns in (1, 2, 3):
        images[quarters == turns] = np.rot90(images[quarters == turns], turns, (1, 2))
    return images


def hidden_slope(rng, move=0.3):
    x, client = normal(6, 500, 5, rng)
    y = x.x0 + x.x1 + np.where(client % 2, 0.2, -0.2) * x.x2 + rng.standard_normal(len(x))
    x["x4"] += move * (client == 0)
    return given(x, y.to_numpy(), client)


def xor(rng):
    x, client = normal(6, 500, 10, rng)
    x += rng.normal(0, 0.5, (6, 10))[client]
    return given(x, (x.x0 * x.x1 > 0).to_numpy() * 1, client)


def treatment(rng):
    x, client = normal(4, 1000, 4, rng)
    x["treated"] = rng.integers(2, size=len(x))
    effect = np.log(np.where(client == 3, 2, 0.5))
    return given(x, events(0.8 * x.x0 - 0.5 * x.x1 - 0.5 + effect * x.treated, rng), client)


def noisier_number(rng):
    x, client = normal(6, 500, 5, rng)
    noise = np.where(client == 2, 1.5, 1) * rng.standard_normal(len(x))
    return given(x, (x.x0 + x.x1 + noise).to_numpy(), client)


def turned_images(rng, clients):
    x, y, client = planted.iid(load("Fashion-MNIST"), clients, 1.0, rng)
    return given(turned(x, client % 4), y, client)


@cache
def subclasses():
    """The first 20,000 digits, and four clusters inside each label."""
    x, y = load("MNIST").take(np.arange(20_000))
    flat = PCA(32, random_state=0).fit_transform(x.reshape(len(x), -1).astype(np.float32))
    cluster = np.empty(len(y), int)
    for label in range(10):
        cluster[y == label] = KMeans(4, n_init=1, random_state=0).fit_predict(flat[y == label])
    return x, y, cluster


def all_five(rng, clients=20):
    """Unequal sizes, label mixes, sub-populations, four right angles, and 3 swapped with 8 at half."""
    x, y, cluster = subclasses()
    sizes = rng.lognormal(0, 1, clients)
    sizes = 50 + (11_000 * sizes / sizes.sum()).astype(int)
    cell, free, rows = 4 * y + cluster, np.ones(len(y)), []
    for size in sizes:
        mix = rng.dirichlet(np.full(10, 0.3))[:, None] * rng.dirichlet(np.full(4, 0.2), 10)
        odds = free * ((mix.ravel() + 1e-9) / np.bincount(cell))[cell]
        rows.append(rng.choice(len(y), size, replace=False, p=odds / odds.sum()))
        free[rows[-1]] = 0
    rows, client = np.concatenate(rows), np.repeat(np.arange(clients), sizes)
    swaps = (rng.permutation(clients) < clients // 2)[client] & np.isin(y[rows], (3, 8))
    return given(turned(x[rows], client % 4), np.where(swaps, 11 - y[rows], y[rows]), client)


def faint_difference(rng):
    """So many rows that a difference of no size can be significant."""
    x, client = normal(4, 5000, 5, rng)
    x["x0"] += 0.06 * (client == 1)
    return given(x, events(x.x0 + x.x1 + 0.1 * (client == 2), rng), client)


def federation(source, rng):
    each = real.FEDERATIONS[source]
    x, y, client = each.load()
    return given(x, y, client, numeric=len(np.unique(y)) > 2, **each.roles())


def mortality(rng):
    x, client = normal(4, 2000, 5, rng)
    risk = np.exp(0.6 * x.x0 + 0.4 * x.x1).to_numpy()
    chance = np.where(client == 3, 0.04, 0.01) * risk / risk.mean()
    return given(x, (rng.random(len(x)) < chance) * 1, client)


def noisy_labels(rng):
    x, y, client = planted.iid(load("Fashion-MNIST"), 12, 1.0, rng)
    wrong = np.isin(client, list(NOISY)) & (rng.random(len(y)) < 0.8)
    return given(x, np.where(wrong, (y + rng.integers(1, 10, len(y))) % 10, y), client)


def dirichlet(rng, clients, alpha):
    """Each label's rows are dealt out in shares of its own, until every client has 50 rows."""
    x, y, client = planted.iid(load("Fashion-MNIST"), 1, 1.0, rng)
    while np.bincount(client, minlength=clients).min() < 50:
        for label in range(10):
            shares = rng.dirichlet(np.full(clients, alpha))
            client[y == label] = rng.choice(clients, np.sum(y == label), p=shares)
    return given(x, y, client)


def correlation(rng):
    x, client = normal(3, 500, 6, rng)
    x["x3"] = np.where(client == 2, -0.9, 0.9) * x.x2 + np.sqrt(1 - 0.9**2) * x.x3
    return given(x, events(x.x0 - x.x1, rng), client)


def series(rng, memory=0.98):
    steps = rng.standard_normal((2500, 5)) * np.sqrt(1 - memory**2)
    x = lfilter([1], [1, -memory], steps, axis=0)[500:]
    return given(x, events(x[:, 0] - x[:, 1], rng), np.repeat(["first", "second"], 1000))


def copies(rng):
    x = rng.standard_normal((2000, 5))
    y, rows = events(x[:, 0] - x[:, 1], rng), np.arange(2000)
    rows[1500 + rng.choice(500, 250, replace=False)] = rng.choice(1500, 250, replace=False)
    return given(x[rows], y[rows], np.repeat(["train", "test"], [1500, 500]))


def far_label(rng):
    """A small client whose numeric label lies far from the federation's mean."""
    x, client = normal(10, 200, 5, rng)
    return given(x, (x.x0 + x.x1 + 10 * (client == 0)).to_numpy() + rng.standard_normal(len(x)), client)


def heart_grades(rng):
    heart = real.FEDERATIONS["heart"]
    rows = heart.table()
    return given(rows[heart.features.split()], rows.num.to_numpy(), rows.hospital.to_numpy(), numeric=True)


def slope_beside(rng, other):
    """At every third client the label follows m3 in place of m0, beside another cause."""
    x, y, client = mixtures.build(load("binary"), [other], 6, 500, rng)
    here = client % 3 == 1
    x.loc[here, ["m0", "m3"]] = x.loc[here, ["m3", "m0"]].to_numpy()
    return given(x, y, client)


def step(rng):
    return given(*outcomes.curved("step", False, 3, 5, rng))


def inverted_site(rng):
    x = outcomes.table(2500, rng)
    y, client = outcomes.outcome(outcomes.signal(x), False, rng), np.arange(2500) // 500
    x["dose"] *= np.where(client == 3, 1000, 1)
    return given(x, np.where(client == 3, 1 - y, y), client)


def sub_populations(rng, data):
    return given(*planted.sub_populations(load(data), 10, 1.0, rng))


def findings(rng, odd):
    """Four findings a row. The `odd` client has the second one more often."""
    x, client = normal(5, 400, 6, rng)
    log_odds = x.to_numpy()[:, :4] + 0.5 * x.x4.to_numpy()[:, None] - 1.5
    log_odds[:, 1] += 1.5 * (client == odd)
    return given(x, (rng.random(log_odds.shape) < expit(log_odds)) * 1, client)


def differs(found, column, how):
    """The clients at which a column differs in this way."""
    return {k for row in found.by_column if row["column"] == column for k in row["differs"].get(how, ())}


def concerned(found, cause):
    return set(found.by_cause[cause].clients) if cause in found.causes else set()


def says(found, part):
    return any(part in line.lower() for line in (*found.notes, *found.findings))


def exactly(*causes):
    return lambda found: found.causes == set(causes)


def no_labelling(found):
    return "labelling" not in found.causes and not found.swaps


def only_features(found):
    return found.causes == {"features"} and not found.swaps


def slope_in_x2(found):
    return found.tests["P(y|x)"].status == "differs" and bool(differs(found, "x2", "slope"))


def swap_named_or_open(found):
    named = {3, 8} in map(set, found.swaps)
    return named or found.tests["P(y|x)"].status == "undetermined" or RELABELLED in found.also_fits


def causes_have_a_size(found):
    return all(round(cause.size, 3) > 0 for cause in found.by_cause.values())


def tiny_hospitals_spared(found):
    tiny = {row["client"] for row in found.by_client if row["rows"] <= 6}
    slopes = {k for row in found.by_column for k in row["differs"].get("slope", ())}
    accused = concerned(found, "labelling") | slopes | set(found.unreliable)
    return not tiny & accused and not found.swaps and causes_have_a_size(found)


def large_in_odds(found):
    large = "label-mix" in found.causes and found.by_cause["label-mix"].grade == "large"
    return large and found.advice == "own-bias" and found.by_client[3]["bias_interval"][0] > 0


def same_hazard(found):
    intervals = [row["bias_interval"] for row in found.by_client]
    return found.causes <= {"features"} and all(low <= 0 <= high for low, high in intervals)


def unreliable_named(found):
    return set(found.unreliable) == NOISY and found.advice == "shared"


def both_aims(found):
    alone, shared = found.training["alone"], found.training["shared"]
    low, high = alone.gain_interval
    scored = low <= alone.score - shared.score <= high and shared.global_score > alone.global_score
    return scored and found.global_advice == "shared" and "everyone" in str(found)


def fev_raised(found):
    return "features" in found.causes and "fev" in found.columns


def correlation_named(found):
    return all(differs(found, name, "correlation") == {2} and name in found.columns for name in ("x2", "x3"))


def one_scale(found):
    scores = [score for way in found.training.values() for score in way.by_client.values()]
    return bool(scores) and max(scores) <= 1


def legend_has_grades(found):
    """The report's plots are pictures, so their texts are noted as they are drawn."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(Text, "set_text", autospec=True, side_effect=Text.set_text) as drawn,
    ):
        fs.save_report(found, Path(folder, "report.html"))
    texts = {str(call.args[1]) for call in drawn.call_args_list}
    return set("01234") <= texts and not any(re.match(r"(up to|over) \d", text) for text in texts)


def both_readings(found):
    fits = found.kinds | found.also_fits
    return (
        "features" in found.causes
        and planted.LOOKS in fits
        and (no_labelling(found) or bool(found.also_fits))
    )


def plain_first_line(found):
    first = str(found).splitlines()[0]
    return bool(first) and not re.search(r"skew|label-mix|labelling|P\(|probe|own-bias|IID|variance", first)


CASES = {
    "hidden-slope": Case(hidden_slope, slope_in_x2),
    "bare-slope": Case(partial(hidden_slope, move=0), slope_in_x2),
    "xor": Case(xor, only_features),
    "treatment": Case(treatment, lambda found: differs(found, "treated", "slope") == {3}),
    "noisier-number": Case(noisier_number, exactly("labelling")),
    "turned-3-clients": Case(partial(turned_images, clients=3), only_features),
    "all-five": Case(all_five, swap_named_or_open),
    "cause-of-no-size": Case(faint_difference, causes_have_a_size),
    "medpar": Case(partial(federation, "COUNT medpar"), tiny_hospitals_spared),
    "mortality": Case(mortality, large_in_odds),
    "rotterdam": Case(lambda rng: given(*real.breast_cancer(), time="time"), same_hazard),
    "noisy-labels": Case(noisy_labels, unreliable_named),
    "both-aims": Case(partial(dirichlet, clients=3, alpha=0.3), both_aims),
    "rhdnase": Case(partial(federation, "survival rhDNase"), fev_raised),
    "correlation": Case(correlation, correlation_named),
    "series": Case(series, lambda found: says(found, "depend")),
    "copies": Case(copies, lambda found: says(found, "cop")),
    "no-warning": Case(
        partial(series, memory=0), lambda found: not (says(found, "depend") or says(found, "cop"))
    ),
    "dirichlet-one-group": Case(
        partial(dirichlet, clients=10, alpha=0.5), lambda found: len(found.groups) == 1
    ),
    "dirichlet-one-scale": Case(partial(dirichlet, clients=10, alpha=0.5), one_scale),
    "far-label-one-scale": Case(far_label, one_scale),
    "heart-legend": Case(heart_grades, legend_has_grades),
    "slope-beside-style": Case(partial(slope_beside, other="style"), exactly("features", "labelling")),
    "slope-beside-mix": Case(partial(slope_beside, other="mix"), exactly("label-mix", "labelling")),
    "step": Case(step, no_labelling),
    "inverted-site": Case(
        inverted_site, lambda found: concerned(found, "labelling") == {3} and "dose" in found.columns
    ),
    "turned-8-clients": Case(partial(turned_images, clients=8), only_features),
    "sub-populations-images": Case(partial(sub_populations, data="Fashion-MNIST"), only_features),
    "sub-populations-table": Case(partial(sub_populations, data="binary"), both_readings),
    "findings-alike": Case(partial(findings, odd=None), exactly()),
    "findings-odd-client": Case(partial(findings, odd=2), lambda found: 2 in concerned(found, "label-mix")),
    "first-line": Case(partial(federation, "heart"), plain_first_line),
}


def trial(name, seed):
    """Whether the answer is right, its digest, and the exception if there was one."""
    line = ""
    try:
        found = diagnose(**CASES[name].make(draws(name, seed)), seed=seed)
        line = digest(found)
        return bool(CASES[name].right(found)), line, None
    except Exception as error:
        return False, line, failure(error)


def main(pool, options):
    rows, seeds = [], range(options.seed, options.seed + options.seeds)
    for name in chosen(CASES, options.only):
        hits, lines, errors = zip(*pool.starmap(trial, [(name, seed) for seed in seeds]), strict=True)
        for seed, hit, line in zip(seeds, hits, lines, strict=True):
            if options.verbose and line and not hit:
                print(f"{name}, seed {seed}: {line}", flush=True)
        raised = "; ".join(f"{n} x {error}" for error, n in Counter(filter(None, errors)).items())
        rows.append([name, share(hits), verdict(np.mean(hits) >= 0.9), raised])
    table("Hard cases", ["case", "right", "target 90%", "exceptions"], rows)


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    arguments = parser.parse_args()
    with Pool(arguments.processes) as workers:
        main(workers, arguments)
