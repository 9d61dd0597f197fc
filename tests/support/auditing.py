"""Attempts to rebuild invented rows from a survey's files, by a reader who also knows the population."""

import itertools
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import linalg, optimize

import fedskew as fs
from fedskew.diagnosis.model.statistics import terms_of
from fedskew.diagnosis.survey.histograms import FirstTerms, statistic_of
from fedskew.diagnosis.survey.noise import deviation
from fedskew.diagnosis.survey.opening import open_site
from fedskew.diagnosis.survey.recoding import site_rows
from fedskew.diagnosis.survey.survey import record_of
from fedskew.diagnosis.survey.view import view_of

# Without noise, the sums are off only by their rounding to float32. That is about this share of the noise.
ROUNDING = 1e-4
FRESH_SAMPLES = 400
# A ridge that does no more than make an answer unique.
SLIGHT = 1e-3


@dataclass(frozen=True)
class Population:
    """Every row that can occur, and its chance. The label is "ill". A site has exactly `deaths`, if any."""

    rows: pd.DataFrame
    chances: np.ndarray
    deaths: int = 0

    @classmethod
    def of(cls, columns, deaths=0):
        rows = pd.DataFrame(itertools.product(*columns.values()), columns=list(columns))
        chances = np.prod([rows[name].map(shares) for name, shares in columns.items()], axis=0)
        rows = rows.astype({name: "category" for name, shares in columns.items() if str in map(type, shares)})
        return cls(rows, chances / chances.sum(), deaths)

    @cached_property
    def wanted(self):
        """The rows that the reader is after: the dead, or else all."""
        return self.rows.ill.to_numpy() == "dead" if self.deaths else np.ones(len(self.rows), bool)

    def some(self, count, ratio):
        """So many of the rows, each `ratio` times as common as the one before it."""
        rows, chances = self.rows.sample(count, random_state=0), ratio ** np.arange(count)
        return Population(rows.reset_index(drop=True), chances / chances.sum())

    def strata(self, size):
        parts = [(self.wanted, self.deaths), (~self.wanted, size - self.deaths)]
        parts = parts if self.deaths else [(self.wanted, size)]
        return [(self.chances * part / (self.chances @ part), count) for part, count in parts]

    def expected(self, size):
        return sum(chances * count for chances, count in self.strata(size))

    def counts(self, size, rng, samples=None):
        """How often each row occurs at a site."""
        return sum(rng.multinomial(count, chances, samples) for chances, count in self.strata(size))

    def table(self, counts, rng):
        return self.rows.iloc[rng.permutation(np.repeat(np.arange(len(counts)), counts))].reset_index(
            drop=True
        )


def falling(values, ratio):
    return {value: ratio**place for place, value in enumerate(values)}


def categories(widths, ratio):
    """Five columns and a label. Each value is `ratio` times as common as the one before it."""
    columns = zip(["sex", "smoker", "ward", "blood", "town", "ill"], [*widths, 2], strict=True)
    return Population.of({name: falling([f"{name} {v}" for v in "abcd"[:n]], ratio) for name, n in columns})


def few_deaths(deaths=8):
    numbers = {"age": [50, 60, 70, 80], "pressure": [115, 130, 145], "bmi": [21.5, 26.5, 31.5]}
    names = {
        "sex": ["f", "m"],
        "smoker": ["never", "daily"],
        "ward": ["east", "west"],
        "ill": ["well", "dead"],
    }
    return Population.of({name: falling(each, 1) for name, each in (numbers | names).items()}, deaths)


# A table can be rebuilt only if there are about as many sums as candidates, and more noise means fewer sums.
# A large site has unique rows only if some are rare.
SMALL, LARGE, DEATHS = categories([2, 2, 2, 3, 3], 0.8), categories([2, 2, 3, 3, 4], 0.4), few_deaths()
SPARSE = categories([3, 3, 3, 3, 3], 1).some(48, 0.94)
# The population, the rows of a site, and its min_rows.
TABLES = {
    "150 rows": (SPARSE, 150, 5),
    "150 rows, min_rows=20": (SPARSE, 150, 20),
    "3,000 rows": (LARGE, 3000, 5),
    "3,000 rows, min_rows=20": (LARGE, 3000, 20),
    "8 dead of 400": (DEATHS, 400, 5),
}


def write_survey(folder, tables, survey=None, **options):
    """Run a survey, save every request and summary, and return the finished survey."""
    survey = survey or fs.Survey("ill")
    while not survey.done:
        request = survey.request
        request.save(folder / f"request-{request.round}.npz")
        summaries = [fs.summarize(request, x, client=site, **options) for site, x in enumerate(tables)]
        for each in summaries:
            each.save(folder / f"summary-{request.round}-{each.client}.npz")
        survey = survey.receive(summaries)
    return survey


@dataclass(frozen=True)
class Equations:
    """The normal equations of noise-weighted least squares, for how often each candidate row occurs."""

    gram: np.ndarray
    moment: np.ndarray

    def __add__(self, other):
        return Equations(self.gram + other.gram, self.moment + other.moment)

    def scaled(self, noise):
        """The same, if the noise is really so many times what the files say."""
        return Equations(self.gram / noise**2, self.moment / noise**2)


def clipped_factors(terms, bound):
    """Each row adds the outer product of these two to a sum."""
    left = np.asarray(terms.left, np.float64)
    right = np.ones((len(left), 1)) if terms.right is None else np.asarray(terms.right, np.float64)
    length = np.linalg.norm(left, axis=1) * np.linalg.norm(right, axis=1)
    return left * (bound / np.maximum(length, bound))[:, None], right


def everything(number, name):
    """Whether to use the statistic of this round and name."""
    return True


def read_equations(folder, site, candidates, keep=everything):
    """Those of all the sums that a site has sent, from the files alone."""
    questions = [record_of(fs.Request.load(folder / f"request-{n}.npz")) for n in (1, 2, 3)]
    replies = [record_of(fs.Summary.load(folder / f"summary-{n}-{site}.npz")) for n in (1, 2, 3)]
    data, census = open_site(candidates, None, questions[0].settings, None, None).data, replies[0].census
    view = view_of(data, np.arange(len(candidates)), None, None, None)
    gram, moment, wide = np.zeros((view.rows, view.rows)), np.zeros(view.rows), []
    for question, reply in zip(questions, replies, strict=True):
        if question.plan is None:
            terms = FirstTerms(census, view)
        else:
            (member,) = (each for each in question.members if each.client == site)
            terms = terms_of(question.plan, site_rows(view, census, question, member))
        for each in reply.statistics:
            if not keep(reply.round, each.name):
                continue
            left, right = clipped_factors(terms[each.name], each.bound)
            scale = deviation(each, reply.budget)
            left, sums = left / scale, reply.sums[each.name].reshape(left.shape[1], -1).astype(float) / scale
            moment += np.sum(left @ sums * right, axis=1)
            if right.shape[1] <= 8:
                wide.append(np.reshape(left[:, :, None] * right[:, None, :], (view.rows, -1)))
            else:
                gram += (left @ left.T) * (right @ right.T)
    stacked = np.hstack(wide)
    return Equations(gram + stacked @ stacked.T, moment)


def surveyed_equations(population, counts, rng, sites, keep=everything, **options):
    """Survey sites with these counts of rows, and read the equations of the first few."""
    with tempfile.TemporaryDirectory() as folder:
        write_survey(Path(folder), [population.table(each, rng) for each in counts], **options)
        return [read_equations(Path(folder), site, population.rows, keep) for site in range(sites)]


def least_squares(equations, expected, ridge=SLIGHT):
    """Noise-weighted least squares, with a ridge towards the population."""
    factor = linalg.cho_factor(equations.gram + np.diag(ridge / expected))
    return linalg.cho_solve(factor, equations.moment + ridge)


def best_linear(equations, expected):
    """The ridge that weighs the population against the noise as both deserve."""
    return least_squares(equations, expected, 1)


def non_negative(equations, expected):
    """Non-negative least squares."""
    root = linalg.cholesky(equations.gram + np.diag(SLIGHT / expected))
    target = linalg.solve_triangular(root, equations.moment + SLIGHT, trans="T")
    return optimize.nnls(root, target, maxiter=50 * len(root))[0]


SOLVERS = least_squares, non_negative, best_linear


def whole_rows(estimate, total):
    """The table of `total` rows that is nearest to an estimate."""
    gains = np.ravel(estimate[:, None] - np.arange(int(np.clip(estimate.max(), 0, total)) + 2))
    return np.bincount(np.argsort(-gains)[:total] // (len(gains) // len(estimate)), minlength=len(estimate))


@dataclass(frozen=True)
class Score:
    """Of so many `targets`, how many were `right`; and the mean and variance of that for fresh samples."""

    targets: float = 0
    right: float = 0
    fresh: float = 0
    variance: float = 0

    def __add__(self, other):
        return Score(*np.add(list(vars(self).values()), list(vars(other).values())))

    @property
    def beyond_chance(self):
        """In standard deviations."""
        return (self.right - self.fresh) / np.sqrt(self.variance)


def score(population, counts, estimate, rng):
    """A unique row is right if the rebuilt table also has it just once."""
    wanted, fresh = population.wanted, population.counts(counts.sum(), rng, FRESH_SAMPLES)
    guessed = whole_rows(estimate[wanted], counts[wanted].sum()) == 1
    unique, by_chance = counts[wanted] == 1, np.sum((fresh[:, wanted] == 1) & guessed, axis=1)
    return Score(unique.sum(), np.sum(unique & guessed), by_chance.mean(), by_chance.var())


def rebuilt(population, size, rng, sites=3, noise=1, keep=everything, **options):
    """Each solver's scores at the sites of one survey."""
    counts, scores = population.counts(size, rng, max(sites, 2)), {solver: [] for solver in SOLVERS}
    found = surveyed_equations(population, counts, rng, sites, keep, **options)
    for own, equations in zip(counts, found, strict=False):
        for solver, so_far in scores.items():
            so_far.append(
                score(population, own, solver(equations.scaled(noise), population.expected(size)), rng)
            )
    return scores


def newcomer_evidence(before, after, expected):
    """The log-likelihood of each candidate as the one row that came between two surveys.

    The other rows are the same in both and unknown. With equal requests this is plain subtraction.
    """
    both = before + after
    root = linalg.cholesky(both.gram + np.diag(1 / expected), lower=True)
    explained = linalg.solve_triangular(root, np.column_stack([both.moment + 1, after.gram]), lower=True)
    length = after.gram.diagonal() - np.square(explained[:, 1:]).sum(axis=0)
    return after.moment - explained[:, 0] @ explained[:, 1:] - length / 2


def subtracted(population, size, rng, sites=3, noise=1, keep=everything, **options):
    """At each site, whether the newcomer was named, and the share of the population that fits less well."""
    counts, newcomers = (population.counts(each, rng, max(sites, 2)) for each in (size, 1))
    before, after = (
        surveyed_equations(population, each, rng, sites, keep, **options)
        for each in (counts, counts + newcomers)
    )
    scores, ranks = [], []
    for old, new, row in zip(before, after, newcomers.argmax(axis=1), strict=False):
        evidence = newcomer_evidence(old.scaled(noise), new.scaled(noise), population.expected(size))
        best = np.argmax(evidence + np.log(population.chances))
        scores.append(guess(best == row, population.chances[best]))
        ranks.append(population.chances @ (np.sign(evidence[row] - evidence) + 1) / 2)
    return scores, ranks


WARDS = [f"ward {letter}" for letter in "abcdefghijklmnopqrst"]
MEASURES = ["age", "pressure", "bmi", "sodium"]


def first_summary(table, folder):
    fs.summarize(fs.Survey("ill").request, table, client=0).save(folder / "first.npz", overwrite=True)
    reply = record_of(fs.Summary.load(folder / "first.npz"))
    return {each.name: (each, reply.sums[statistic_of(each)]) for each in reply.census.columns}


def guess(right, chance):
    return Score(1, int(right), chance, chance * (1 - chance))


def subtracted_first_round(rng, size=150):
    """What two first summaries say of the last row: its ward, and which half each of its measures is in."""
    table = pd.DataFrame(rng.uniform(-1, 1, (size + 1, len(MEASURES))), columns=MEASURES)
    table = table.assign(ward=rng.choice(WARDS, size + 1), ill=rng.choice(["no", "yes"], size + 1))
    with tempfile.TemporaryDirectory() as folder:
        before, after = (first_summary(each, Path(folder)) for each in (table[:-1], table))
    newcomer, scores = table.iloc[-1], dict.fromkeys(["histograms", "cut points", "names"], Score())
    for name in MEASURES:
        (old, old_counts), (new, new_counts), is_high = before[name], after[name], newcomer[name] > 0
        shared = np.intersect1d(old.cuts, new.cuts)
        if len(shared):
            cut = shared[np.abs(shared).argmin()]
            below = [
                counts[: list(each.cuts).index(cut) + 1].sum() for each, counts in (before[name], after[name])
            ]
            above = new_counts[:-1].sum() - below[1] - (old_counts[:-1].sum() - below[0])
            scores["histograms"] += guess((above > below[1] - below[0]) == is_high, 0.5)
        if moved := np.mean(new.cuts) - np.mean(old.cuts):
            scores["cut points"] += guess((moved > 0) == is_high, 0.5)
    for ward in set(after["ward"][0].values) - set(before["ward"][0].values):
        scores["names"] += guess(ward == newcomer.ward, 1 / len(WARDS))
    return scores
