"""Two relatives of each of the hard cases, which the method was not tuned on. No generator uses fedskew."""

from functools import partial
from multiprocessing import Pool

import hard_cases as hard
import numpy as np
import outcomes
import pandas as pd
import planted
from hard_cases import Case, concerned, differs, events, exactly, given, normal
from scipy.signal import lfilter
from trials import chosen, command_line, load


def slope_in_a_moved_column(rng):
    x, client = normal(8, 400, 6, rng)
    x["x2"] += 0.5 * (client == 5)
    y = x.x0 - x.x1 + np.where(client < 4, 0.5, 0.1) * x.x2 + rng.standard_normal(len(x))
    return given(x, y.to_numpy(), client)


def slope_beside_a_stretched_column(rng):
    x, client = normal(5, 800, 5, rng)
    y = events(x.x0 + np.where(client % 2, 0.5, -0.3) * x.x2, rng)
    x["x4"] *= 1 + 0.5 * (client == 0)
    return given(x, y, client)


def one_rule(rng, rule):
    x, client = normal(8, 400, 8, rng)
    x += rng.normal(0, 0.5, (8, 8))[client]
    return given(x, rule(x, rng), client)


def ring(x, rng):
    return (x.x0**2 + x.x1**2 + x.x2**2 > 3).to_numpy() * 1


def saddle(x, rng):
    return (x.x0 * x.x1 + np.sin(2 * x.x2)).to_numpy() + rng.standard_normal(len(x))


def drug_without_effect(rng):
    x, client = normal(5, 800, 3, rng)
    x["arm"] = rng.choice(["drug", "placebo"], len(x))
    y = x.x0 + 0.8 * (x.arm == "drug") * (client != 1) + rng.standard_normal(len(x))
    return given(x, y.to_numpy(), client)


def drug_that_harms(rng):
    x, client = normal(4, 1000, 3, rng)
    x["treated"] = rng.integers(2, size=len(x))
    hazard = np.exp(0.5 * x.x0 + np.where(client == 2, 0.6, -0.6) * x.treated).to_numpy()
    event, end = rng.exponential(1 / hazard), rng.uniform(0, 3, len(x))
    return given(x.assign(time=np.minimum(event, end)), (event <= end) * 1, client, time="time")


def other_noise(rng, factors):
    x, client = outcomes.table(600 * len(factors), rng), np.repeat(np.arange(len(factors)), 600)
    return given(
        x, outcomes.signal(x).to_numpy() + np.take(factors, client) * rng.standard_normal(len(x)), client
    )


def mirrored(rng, data, axis):
    x, y, client = planted.iid(load(data), 4, 1.0, rng)
    x[client > 1] = np.flip(x[client > 1], axis)
    return given(x, y, client)


def swap_among_looks(rng, data, pair):
    x, y, client = planted.iid(load(data), 8, 1.0, rng)
    swaps = (client >= 6) & np.isin(y, pair)
    return given(hard.turned(x, client % 2), np.where(swaps, sum(pair) - y, y), client)


def swap_named_or_open(found, pair):
    return set(pair) in map(set, found.swaps) or hard.RELABELLED in found.also_fits


def tiny_sites(rng, numeric):
    sizes = [2, 3, 4, 5, 6, 6, *[120] * 10]
    client = np.repeat(np.arange(len(sizes)), sizes)
    x = outcomes.table(len(client), rng)
    x["m0"] += rng.normal(0, 0.7, len(sizes))[client]
    y = outcomes.outcome(outcomes.signal(x), numeric, rng)
    return given(x, np.exp(y / 2) if numeric else y, client)


def rare_outcome(rng, rates, each):
    x, client = normal(len(rates), each, 4, rng)
    risk = np.exp(0.5 * x.x0).to_numpy()
    return given(x, (rng.random(len(x)) < np.take(rates, client) * risk / risk.mean()) * 1, client)


def large_for_a_bias(found):
    return (
        found.causes == {"label-mix"}
        and found.by_cause["label-mix"].grade == "large"
        and found.advice == "own-bias"
    )


def follow_up(rng, shape, shift):
    x, client = normal(3, 800, 4, rng)
    x["x0"] += shift * (client == 0)
    event = (rng.exponential(size=len(x)) / np.exp(0.7 * x.x0 - 0.4 * x.x1).to_numpy()) ** (1 / shape)
    end = np.take([0.5, 1, 3], client) * rng.uniform(0.5, 1, len(x))
    return given(x.assign(time=np.minimum(event, end)), (event <= end) * 1, client, time="time")


def shuffled_labels(rng, data, share):
    x, y, client = planted.iid(load(data), 12, 1.0, rng)
    wrong = np.isin(client, list(hard.NOISY)) & (rng.random(len(y)) < share)
    return given(x, np.where(wrong, rng.permutation(y), y), client)


def one_column_at_small_sites(rng, categorical):
    x, client = normal(40, 20, 5, rng)
    x["x3"] += rng.normal(0, 0.5, 40)[client]
    y = events(x.x0, rng)
    return given(x.assign(x3=np.where(x.x3 > 0, "high", "low")) if categorical else x, y, client)


def correlated(rng, there, here, columns):
    x, client = normal(6, 400, columns, rng)
    correlation = np.where(client == 2, here, there)
    x["x3"] = correlation * x.x2 + np.sqrt(1 - correlation**2) * x.x3
    return given(x, (x.x0 + rng.standard_normal(len(x))).to_numpy(), client)


def drifting(rng, memory, parts):
    x = pd.DataFrame(lfilter([1], [1, -memory], rng.standard_normal((2400, 3)), axis=0)).add_prefix("x")
    return given(x, (x.x0 + rng.standard_normal(2400)).to_numpy(), np.arange(2400) * parts // 2400)


def copied(rng, data, count):
    x, y = load(data).take(rng.choice(50_000, 2000, replace=False))
    rows = np.arange(2000)
    rows[-count:] = rng.choice(1500, count, replace=False)
    x = x.iloc[rows].reset_index(drop=True) if isinstance(x, pd.DataFrame) else x[rows]
    return given(x, y[rows], np.repeat(["train", "test"], [1500, 500]))


def label_skew(rng, data, clients):
    return given(*planted.label_skew(load(data), clients, 1.0, rng))


def one_group_on_one_scale(found):
    return len(found.groups) == 1 and hard.one_scale(found)


def slope_named(column, clients=None):
    def right(found):
        named = differs(found, column, "slope")
        return "labelling" in found.causes and (named == clients if clients else bool(named))

    return right


def noisier(client):
    return lambda found: found.causes == {"labelling"} and concerned(found, "labelling") == {client}


def in_x3(found):
    return found.causes == {"features"} and found.columns == ("x3",)


CASES = {
    "slope: in a moved column": Case(slope_in_a_moved_column, slope_named("x2")),
    "slope: beside a stretched column": Case(slope_beside_a_stretched_column, slope_named("x2")),
    "one rule: a ring": Case(partial(one_rule, rule=ring), hard.no_labelling),
    "one rule: a saddle": Case(partial(one_rule, rule=saddle), hard.no_labelling),
    "treatment: no effect on a number": Case(drug_without_effect, slope_named("arm", {1})),
    "treatment: a reversed hazard": Case(drug_that_harms, slope_named("treated", {2})),
    "noise: twice as much": Case(partial(other_noise, factors=[1, 1, 1, 2]), noisier(3)),
    "noise: half as much": Case(partial(other_noise, factors=[1, 0.5, 1, 1, 1]), noisier(1)),
    "look: digits upside down": Case(partial(mirrored, data="MNIST", axis=1), hard.only_features),
    "look: clothes mirrored": Case(partial(mirrored, data="Fashion-MNIST", axis=2), hard.only_features),
    "swap among looks: digits": Case(
        partial(swap_among_looks, data="MNIST", pair=(1, 7)), partial(swap_named_or_open, pair=(1, 7))
    ),
    "swap among looks: clothes": Case(
        partial(swap_among_looks, data="Fashion-MNIST", pair=(0, 9)), partial(swap_named_or_open, pair=(0, 9))
    ),
    "tiny sites: a skewed number": Case(partial(tiny_sites, numeric=True), hard.tiny_hospitals_spared),
    "tiny sites: two classes": Case(partial(tiny_sites, numeric=False), hard.tiny_hospitals_spared),
    "rare: 0.5% and 2.5%": Case(
        partial(rare_outcome, rates=[0.005, 0.005, 0.025], each=4000), large_for_a_bias
    ),
    "rare: from 1% to 6%": Case(
        partial(rare_outcome, rates=np.geomspace(0.01, 0.06, 6), each=1500), large_for_a_bias
    ),
    "follow-up: a rising hazard": Case(partial(follow_up, shape=2, shift=0), exactly()),
    "follow-up: with a case mix": Case(partial(follow_up, shape=0.7, shift=1), exactly("features")),
    "unreliable: digits, 50%": Case(partial(shuffled_labels, data="MNIST", share=0.5), hard.unreliable_named),
    "unreliable: a number, 80%": Case(
        partial(shuffled_labels, data="numeric", share=0.8), hard.unreliable_named
    ),
    "both aims: digits": Case(partial(label_skew, data="MNIST", clients=4), hard.both_aims),
    "both aims: diamonds": Case(partial(label_skew, data="diamonds", clients=3), hard.both_aims),
    "one column: a number": Case(partial(one_column_at_small_sites, categorical=False), in_x3),
    "one column: a category": Case(partial(one_column_at_small_sites, categorical=True), in_x3),
    "correlation: 0.6 and none": Case(
        partial(correlated, there=0.6, here=0, columns=6), hard.correlation_named
    ),
    "correlation: none and 0.5, of 15": Case(
        partial(correlated, there=0, here=0.5, columns=15), hard.correlation_named
    ),
    "series: a random walk": Case(
        partial(drifting, memory=1, parts=2), lambda found: hard.says(found, "depend")
    ),
    "series: in six parts": Case(
        partial(drifting, memory=0.9, parts=6), lambda found: hard.says(found, "depend")
    ),
    "copies: images": Case(partial(copied, data="MNIST", count=100), lambda found: hard.says(found, "cop")),
    "copies: a table": Case(partial(copied, data="binary", count=50), lambda found: hard.says(found, "cop")),
    "one group: digits": Case(partial(label_skew, data="MNIST", clients=15), one_group_on_one_scale),
    "one group: diamonds": Case(partial(label_skew, data="diamonds", clients=8), one_group_on_one_scale),
}
hard.CASES.update(CASES)

if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    arguments.only = chosen(CASES, arguments.only)
    with Pool(arguments.processes) as workers:
        hard.main(workers, arguments)
