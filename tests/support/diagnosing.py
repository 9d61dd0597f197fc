"""Federations for the tests of a diagnosis, and ways to look at its result."""

import numpy as np
import pandas as pd
from scipy.special import expit


def federation(clients=10, each=300, seed=0):
    rng = np.random.default_rng(seed)
    return rng, rng.normal(size=(clients * each, 5)), np.repeat(np.arange(clients), each)


def drawn(rng, log_odds):
    return (rng.random(len(log_odds)) < expit(log_odds)).astype(int)


def signal(x):
    return 1.5 * x[:, 0] - x[:, 1]


def visits(seed):
    rng = np.random.default_rng(seed)
    patient = np.repeat(np.arange(500), 4)
    x = rng.normal(size=(500, 6))[patient] + 0.05 * rng.normal(size=(2000, 6))
    frame = pd.DataFrame(x, columns=list("abcdef"))
    return frame.assign(y=drawn(rng, 2 * x[::4, 0])[patient], site=patient % 5, patient=patient)


FEATURES, LOOKS, CONCEPT = "feature-skew", "same-label-different-features", "same-features-different-label"


def statuses(result):
    return [result.tests[question].status for question in ("P(y)", "P(x)", "P(x|y)", "P(y|x)")]
