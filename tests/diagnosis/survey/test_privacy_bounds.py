"""What the promise of epsilon rests on: bounds, shares, and files that differ in nothing but noised sums."""

import io
import math
import warnings
from dataclasses import dataclass
from functools import cache
from unittest.mock import patch

import numpy as np
import opendp.prelude as dp
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.stats import beta

import fedskew as fs
from fedskew.diagnosis.survey.private import private_budget, private_noise
from fedskew.diagnosis.survey.storage import to_bytes
from fedskew.diagnosis.survey.survey import record_of

from support.surveying import CODEBOOK, patients

EPSILON, DELTA = 2, 1e-6
RUNS = 1000
FEATURES = {name: entry for name, entry in CODEBOOK.items() if name != "ill"}
NUMBERS = st.one_of(
    st.sampled_from([0.0, 1e6, -1e6, 3e38, 1e300, -1e300, 5e-324, math.inf, -math.inf, math.nan]),
    st.floats(-200, 200),
)
CELLS = st.one_of(NUMBERS, st.sampled_from([None, "", "n/a", "12,5", "ZEBRA", True]))
# The entries of the codebook, the survey's settings, and the labels that an added row may have.
LABELS = {
    "none": ({}, {}, {}),
    "two classes": ({"ill": ["no", "yes"]}, {"label": "ill"}, {"ill": st.sampled_from(["no", "yes", "odd"])}),
    "classes": ({"grade": list("abcd")}, {"label": "grade"}, {"grade": st.sampled_from([*"abcde", None])}),
    "number": ({"cost": (0, 100)}, {"label": "cost"}, {"cost": CELLS}),
    "time": (
        {"died": [0, 1], "days": (0, 100)},
        {"label": "died", "time": "days"},
        {"died": st.sampled_from([0, 1, 2]), "days": NUMBERS.map(abs) | CELLS},
    ),
    "findings": ({}, {}, {name: st.sampled_from([0, 1]) for name in ("f0", "f1", "f2")}),
}


def site(seed, rows):
    x, rng = patients(seed, rows), np.random.default_rng([seed, 1])
    risk = x.dose.to_numpy()[:, None] + rng.normal(size=(rows, 3))
    days = rng.exponential(40 * np.exp(-x.dose / 2))
    return x.assign(
        age=x.age + 20 * seed,
        grade=np.array(list("abcd"))[np.digitize(risk[:, 0], [-1, 0, 1])],
        cost=50 + 10 * risk[:, 0],
        days=days.clip(max=80),
        died=1 * (days < 80),
        who=np.arange(rows) // 2,
        **{f"f{k}": 1 * (risk[:, k] > 0) for k in range(3)},
    )


def with_labels(x, kind):
    if kind == "findings":
        return x[[*FEATURES, "who"]], x[["f0", "f1", "f2"]].to_numpy()
    return x[[*FEATURES, *LABELS[kind][0], "who"]], None


def summarized(request, x, y=None, client="a", subject=None):
    """OpenDP's sampler cannot be seeded. So it is left out, and its accounting is kept."""
    with (
        patch.object(dp.Measurement, "__call__", lambda self, values: values),
        np.errstate(over="ignore", invalid="ignore"),
        warnings.catch_warnings(action="ignore", category=fs.FedSkewWarning),
    ):
        return fs.summarize(request, x, y, client=client, subject=subject, epsilon=EPSILON)


@cache
def requests(kind):
    """Those of a survey of two sites that differ, so that round 3 has discriminants."""
    entries, roles, _ = LABELS[kind]
    codebook = FEATURES | entries
    if kind == "findings":
        x, y = with_labels(site(2, 60), kind)
        codebook = x.drop(columns="who"), y
    survey, found = fs.Survey(**roles, codebook=codebook), []
    sites = {name: with_labels(site(seed, 3000), kind) for seed, name in enumerate("ab")}
    while not survey.done:
        found.append(survey.request)
        survey = survey.receive([summarized(found[-1], *sites[k], k) for k in sites])
    return found


@cache
def of_the_others(kind, subject):
    others = with_labels(site(0, 12), kind)
    return [summarized(each, *others, subject=subject) for each in requests(kind)]


def all_but_the_sums(summary):
    """The name, shape and type of each entry of a summary's file, and its bytes unless it is a sum."""
    with np.load(io.BytesIO(to_bytes(record_of(summary)))) as saved:
        return [
            (name, each.shape, each.dtype, None if name.startswith("sum ") else each.tobytes())
            for name, each in saved.items()
        ]


def moves(before, after):
    """How far each statistic has moved, as a share of its bound. The rounding to float32 is left out."""
    before, after, found = record_of(before), record_of(after), {}
    for each in before.statistics:
        old, new = (reply.sums[each.name].astype(float) for reply in (before, after))
        rounding = np.finfo(np.float32).eps * (np.linalg.norm(old) + np.linalg.norm(new))
        found[each.name] = (np.linalg.norm(new - old) - rounding) / each.bound
    return found


def assert_neighbours(before, after):
    assert all_but_the_sums(after) == all_but_the_sums(before)
    assert {name: move for name, move in moves(before, after).items() if not move <= 1} == {}


@pytest.mark.parametrize("subject", [None, "who"])
@pytest.mark.parametrize("kind", LABELS)
def test_no_row_or_subject_moves_a_sum_past_its_bound_or_changes_anything_else(kind, subject):
    cells = {"age": CELLS, "dose": NUMBERS, "body weight": NUMBERS}
    cells |= {"ward": st.sampled_from(["day", "acute"]) | CELLS, "smokes": st.booleans() | CELLS}
    rows = st.lists(st.fixed_dictionaries(cells | LABELS[kind][2]), min_size=1, max_size=3 if subject else 1)
    huge = site(0, 1).iloc[0].to_dict() | dict.fromkeys(["age", "dose", "body weight", "cost", "days"], 1e300)

    @settings(max_examples=8, deadline=None, derandomize=True, database=None)
    @given(rows, st.sampled_from([1, 300]), st.sampled_from([0, 5, 12]))
    @example([huge], 300, 0)
    def check(added, repeats, place):
        added, others = pd.DataFrame(added * (repeats if subject else 1), dtype=object), site(0, 12)
        x = pd.concat([others[:place], added.assign(who=-1), others[place:]]).infer_objects()
        for request, before in zip(requests(kind), of_the_others(kind, subject), strict=True):
            assert_neighbours(before, summarized(request, *with_labels(x, kind), subject=subject))

    check()


@pytest.mark.parametrize("kind", LABELS)
def test_the_shares_of_the_three_rounds_add_up_to_one_at_most(kind):
    replies = list(map(record_of, of_the_others(kind, None)))
    shares = [each.share for reply in replies for each in reply.statistics]
    assert [reply.round for reply in replies] == [1, 2, 3]
    assert min(shares) > 0
    assert 0.999 < math.fsum(shares) <= 1 + 1e-12
    assert {reply.budget for reply in replies} == {private_budget(EPSILON, DELTA)}


def blocks(kind, rng, rows):
    if kind == "images":
        return rng.random((rows, 8, 8), np.float32)
    if kind == "texts":
        return np.array(
            [" ".join(f"w{word}" for word in row) for row in rng.zipf(1.5, (rows, 9)) % 99], object
        )
    return rng.normal(size=(rows, {"vectors": 80, "long vectors": 300}[kind])).astype(np.float32)


@pytest.mark.parametrize("kind", ["images", "vectors", "long vectors", "texts"])
def test_an_odd_image_vector_or_text_keeps_to_the_bounds(kind):
    rng, y = np.random.default_rng(0), np.arange(600) % 2
    sites, survey = (
        {name: blocks(kind, rng, 600) for name in "ab"},
        fs.Survey(codebook=(blocks(kind, rng, 60), y[:60])),
    )
    few = sites["a"][:12]
    if kind == "texts":
        odd = [np.array([text], object) for text in ("", None, "w1 " * 5000)]
    else:
        odd = [np.full_like(few[:1], value) for value in (0, 3e38, np.inf, np.nan)]
    while not survey.done:
        before = summarized(survey.request, few, y[:12])
        for row in odd:
            assert_neighbours(
                before, summarized(survey.request, np.concatenate([row, few]), np.append(1, y[:12]))
            )
        survey = survey.receive([summarized(survey.request, x, y, name) for name, x in sites.items()])


@dataclass(frozen=True)
class Neighbours:
    """A site's exact sums in each round, without a row and with it."""

    without: list
    with_row: list

    @property
    def distance(self):
        """Between the two, in deviations of the noise, if the budget is 1."""
        pairs = zip(self.without, self.with_row, strict=True)
        moved = [(moves(*pair), record_of(pair[0]).statistics) for pair in pairs]
        return math.sqrt(sum(move[each.name] ** 2 * each.share for move, listed in moved for each in listed))


@cache
def worst_neighbours():
    """Of the corners of the codebook, the row that moves the sums furthest."""
    asked, others = requests("two classes"), site(0, 12)

    def answered(x):
        return [summarized(each, *with_labels(x, "two classes")) for each in asked]

    corners = [
        {"age": 1e6 * a, "dose": 1e6 * d, "body weight": 1e6, "ward": "acute", "smokes": True, "ill": ill}
        for a in (-1, 1)
        for d in (-1, 1)
        for ill in ("no", "yes")
    ]
    without = answered(others)
    found = [Neighbours(without, answered(pd.concat([others, pd.DataFrame([row])]))) for row in corners]
    return max(found, key=lambda each: each.distance)


@cache
def log_likelihood_ratios(has_row):
    """The score of one table's exact sums, and what the site's noise adds to it in each of many releases.

    Only the noise along the row's move affects a score, and a Gaussian has the same in every direction. So
    each statistic is sent as one value a run: how far it has moved.
    """
    neighbours, of_sums, of_noise = worst_neighbours(), 0, np.zeros(RUNS)
    for before, after in zip(neighbours.without, neighbours.with_row, strict=True):
        reply, moved = record_of(before), moves(before, after)
        noise = private_noise(EPSILON, DELTA, reply.round, reply.statistics)
        for each in reply.statistics:
            move = moved[each.name] * each.bound
            sent = noise(np.full(RUNS, move * has_row), each)
            of_sums += move * (move * has_row - move / 2) / sent.noise
            of_noise += move * (sent.values - move * has_row) / sent.noise
    return of_sums, of_noise


def measured_epsilon(noise_factor, doubt=1e-9):
    """A lower bound from Clopper and Pearson's intervals. It is too high with the chance `doubt` at most."""
    absent, present = (sums + noise_factor * noise for sums, noise in map(log_likelihood_ratios, (0, 1)))
    spread = worst_neighbours().distance * math.sqrt(private_budget(EPSILON, DELTA))
    thresholds = spread * np.array([0, 0.05, 0.1, 0.2, 0.5, 1, 2])
    false, true = (np.sum(scores[:, None] > thresholds, axis=0) for scores in (absent, present))
    each = doubt / (2 * len(thresholds))
    most_false = np.where(false < RUNS, beta.isf(each, false + 1, np.maximum(RUNS - false, 1)), 1)
    least_true = np.where(true > 0, beta.ppf(each, np.maximum(true, 1), RUNS - true + 1), 0)
    return math.log(max(np.max((least_true - DELTA) / most_false), 1))


def test_the_measured_epsilon_stays_under_the_stated_one():
    """This uses OpenDP's own sampler, and fails by chance less than once in a billion runs."""
    assert 0.8 < worst_neighbours().distance <= 1
    assert measured_epsilon(1) <= EPSILON


def test_the_same_audit_catches_noise_that_is_ten_times_too_small():
    assert measured_epsilon(0.1) > EPSILON
