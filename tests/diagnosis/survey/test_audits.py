"""Rows can be rebuilt from a survey's files when the noise is off, and not when it is on."""

import json
from functools import cache

import numpy as np
import pytest
from scipy.stats import norm, poisson

import fedskew as fs

from support import auditing
from support.auditing import Score
from support.surveying import patients, switch_off_noise

# In standard deviations of what fresh samples score.
CHANCE = 3


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def total(scores):
    return sum(scores, Score())


@pytest.mark.parametrize("name", auditing.TABLES)
def test_without_noise_the_unique_rows_come_back(name, rng, monkeypatch):
    switch_off_noise(monkeypatch)
    population, size, min_rows = auditing.TABLES[name]
    found = auditing.rebuilt(population, size, rng, 4, auditing.ROUNDING, min_rows=min_rows)
    for score in map(total, found.values()):
        assert score.right >= 0.75 * score.targets
        assert score.beyond_chance > CHANCE


@cache
def with_noise(name):
    population, size, min_rows = auditing.TABLES[name]
    return auditing.rebuilt(population, size, np.random.default_rng(0), 4, min_rows=min_rows)


@pytest.mark.parametrize("solver", auditing.SOLVERS)
@pytest.mark.parametrize("name", auditing.TABLES)
def test_with_noise_no_more_come_back_than_of_a_fresh_sample(name, solver):
    score = total(with_noise(name)[solver])
    assert score.right <= score.fresh + CHANCE * np.sqrt(score.variance)


def test_without_noise_two_surveys_give_away_one_more_patient(rng, monkeypatch):
    switch_off_noise(monkeypatch)
    scores, _ = auditing.subtracted(auditing.SMALL, 150, rng, 4, auditing.ROUNDING)
    assert total(scores).right == 4


def test_with_noise_they_do_not(rng):
    score = total(auditing.subtracted(auditing.SMALL, 150, rng, 12)[0])
    # So rare a hit has a Poisson distribution.
    assert score.right <= poisson.isf(norm.sf(CHANCE), score.fresh)


def of_first_rounds(rng, pairs):
    found = [auditing.subtracted_first_round(rng) for _ in range(pairs)]
    return {name: total(each[name] for each in found).beyond_chance for name in found[0]}


def test_without_noise_the_first_round_alone_tells_of_one_more_patient(rng, monkeypatch):
    switch_off_noise(monkeypatch)
    beyond = of_first_rounds(rng, 40)
    assert min(beyond.values()) > CHANCE, beyond


def test_with_noise_its_counts_cut_points_and_names_do_not(rng):
    beyond = of_first_rounds(rng, 40)
    assert max(beyond.values()) < CHANCE, beyond


def everything_in(paths):
    """All text of some files, and all their numbers."""
    texts, numbers = [], []

    def note(number):
        numbers.append([float(number)])

    for path in paths:
        with np.load(path) as saved:
            texts += [*saved, saved["meta"].item().decode()]
            json.loads(texts[-1], parse_int=note, parse_float=note)
            numbers += [each.ravel() for each in saved.values() if each.dtype.kind in "iuf"]
    return " ".join(texts), np.concatenate(numbers)


def visits(seed):
    rng = np.random.default_rng(seed)
    ids = {
        "USUBJID": [f"TRIAL-{seed}-{n}" for n in rng.choice(9000, 60, replace=False) + 1000],
        "nhs_number": 4_000_000_000 + rng.choice(10**9, 60, replace=False),
        "postcode": [
            f"LS{n // 6 + 1} {n % 6 + 1}{''.join(rng.choice(list('ABDEFG'), 2))}" for n in range(60)
        ],
    }
    return patients(seed, 360).assign(**{name: np.repeat(values, 6) for name, values in ids.items()})


@pytest.mark.parametrize("shuffled", [False, True])
def test_the_ids_of_patients_with_several_visits_are_in_no_file(shuffled, tmp_path):
    sites = [visits(seed).sample(frac=1, random_state=0) if shuffled else visits(seed) for seed in range(3)]
    with pytest.warns(fs.FedSkewWarning, match="repeat, and are kept back"):
        auditing.write_survey(tmp_path, sites)
    text, numbers = everything_in(tmp_path.iterdir())
    assert "night" in text
    assert [each for x in sites for each in {*x.USUBJID, *x.postcode} if each in text] == []
    assert not ((numbers >= 4e9) & (numbers <= 5e9)).any()


def test_a_category_that_one_site_alone_has_is_in_no_request(tmp_path):
    sites = [patients(seed) for seed in range(3)]
    sites[1] = sites[1].replace({"acute": "forensic"})
    sites[1].loc[:59, "ill"] = "leprosy"
    auditing.write_survey(tmp_path, sites)
    for word in ("forensic", "leprosy"):
        assert word in everything_in([tmp_path / "summary-1-1.npz"])[0]
        assert word not in everything_in(tmp_path.glob("request-*"))[0]
    assert "night" in everything_in(tmp_path.glob("request-*"))[0]


def test_four_deaths_at_every_site_are_too_few_to_say_that_there_is_no_difference(tmp_path):
    ill = np.where(np.arange(250) < 4, "dead", "well")
    sites = [patients(k, 250).assign(ill=ill) for k in range(4)]
    result = auditing.write_survey(tmp_path, sites).result
    for question in ("P(y)", "P(y|x)"):
        assert result.tests[question].status == "undetermined"
    assert "too little to tell" in result.headline
