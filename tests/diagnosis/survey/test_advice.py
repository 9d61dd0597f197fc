"""A survey advises what the pooled rows do, though its noise would flatter each site's own model."""

import numpy as np
import pytest

import fedskew as fs

from support.surveying import CODEBOOK, patients, rounds, surveyed

CLASSES, COLUMNS = 6, 12


def classes(sites, rows, relabel):
    """Classes around centres that all sites share. `relabel` gives a site's label for each class."""
    rng = np.random.default_rng(0)
    centres, y = rng.normal(0, 0.8, (CLASSES, COLUMNS)), rng.integers(CLASSES, size=(sites, rows))
    return {k: (centres[y[k]] + rng.normal(size=(rows, COLUMNS)), relabel(k)[y[k]]) for k in range(sites)}


def pooled(sites):
    x, y = (np.concatenate(each) for each in zip(*sites.values(), strict=True))
    return fs.diagnose(x, y, np.repeat(list(sites), len(y) // len(sites)))


def test_equal_sites_lose_by_training_alone():
    result = surveyed(classes(10, 200, lambda k: np.arange(CLASSES)), None)
    assert result.training["alone"].gain_interval[1] < 0
    assert result.training["personalised"].score == pytest.approx(result.training["shared"].score, abs=0.01)


def test_sites_that_swap_two_labels_are_advised_to_form_a_group():
    sites = classes(10, 400, lambda k: np.array([k % 2, 1 - k % 2, 2, 3, 4, 5]))
    apart, together = surveyed(sites, None), pooled(sites)
    assert apart.advice == together.advice == "groups"
    assert apart.groups == together.groups == ((0, 2, 4, 6, 8), (1, 3, 5, 7, 9))
    assert apart.training["groups"].gain_interval[0] > 0.02


def test_large_sites_with_nothing_in_common_gain_nothing_by_joining():
    training = surveyed(classes(3, 8000, lambda k: np.roll(np.arange(CLASSES), k)), None).training
    assert training["alone"].score == pytest.approx(max(each.score for each in training.values()), abs=0.01)
    assert training["alone"].gain_interval[0] > 0.2


def test_what_the_noise_hides_from_a_shared_model_is_no_reason_to_train_alone():
    sites = classes(4, 600, lambda k: np.roll(np.arange(CLASSES), k))
    assert surveyed(sites, None).advice == "personalised"


@pytest.mark.parametrize("rows", [20, 150])
def test_a_survey_that_is_all_noise_concludes_nothing(rows):
    """OpenDP's noise has no seed. It takes so many sites for chance not to lift their sizes above it."""
    sites = {k: patients(k, rows) for k in range(40)}
    result = rounds(fs.Survey("ill", codebook=CODEBOOK), sites, epsilon=0.01)[0].result
    assert {each.status for each in result.tests.values()} == {"undetermined"}
    assert (result.causes, result.advice) == (set(), None)
