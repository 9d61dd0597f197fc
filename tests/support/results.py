"""Results of a diagnosis that are written by hand, so that its words are tested apart from its statistics."""

from dataclasses import replace

import numpy as np

from fedskew.diagnosis.diagnosis import put_into_words
from fedskew.diagnosis.result import QUESTIONS, Answer, Details, Outlook, Result, Standouts, Training

SITES = ("north", "south", "west")
SAME = Answer("same", 0.001, 0.4, None, (0.0, 0.004), "negligible", 0.012)
DIFFERS = Answer("differs", 0.08, 0.001, None, (0.05, 0.11), "large", 0.012, {"base rate": 0.001})
OPEN = Answer("undetermined", None, None, "there are too few rows", detectable=0.25)
# Each way's score on a client's own rows, and on everyone's.
SCORES = {"alone": (0.52, 0.11), "shared": (0.4, 0.4), "own-bias": (0.5, 0.33), "personalised": (0.51, 0.3)}


def answers(*each):
    return dict(zip(QUESTIONS, each, strict=True))


def outlook(clients=SITES, **changes):
    training = {
        way: Training(
            own, (own - 0.03, own + 0.03), dict.fromkeys(clients, own), wide, (own - 0.42, own - 0.38)
        )
        for way, (own, wide) in SCORES.items()
    }
    gains = np.full(len(clients), 0.05)
    usual = Outlook(training, "shared", "shared", (tuple(clients),), 0.05, (0.02, 0.08), gains, [], [], [])
    return replace(usual, **changes)


def result(clients=SITES, label="classes", labels=("alive", "dead"), biases=None, findings=(), **changes):
    """Clients that are alike, but for the `changes`. `biases` has a bias and its two ends for each client."""
    count = len(clients)
    if biases is None:
        biases = np.linspace(-0.7, 0.7, count)[:, None] + [0, -0.4, 0.4]
    by_client = [
        {"client": client, "rows": 200, "label": labels[-1], "observed": 0.25, "expected": 0.2, "slope": 1.0}
        | {"overlap": 0.9, "gain": 0.05, "causes": [], "group": 0, "bias": bias, "bias_interval": (low, high)}
        for client, (bias, low, high) in zip(clients, np.asarray(biases).tolist(), strict=True)
    ]
    sizes, counts = np.full(count, 200), np.tile([150, 50], (count, 1))
    usual = Result(
        kinds=frozenset(),
        also_fits=frozenset(),
        causes={},
        tests=answers(SAME, SAME, SAME, SAME),
        outlook=outlook(clients),
        standouts=Standouts(findings=list(findings)),
        by_client=by_client,
        by_column=[{"column": "age", "effect": 0.02, "differs": {"level": [clients[0]]}}],
        sizes=sizes,
        sampled=sizes,
        details=Details(list(clients), sizes, list(labels), counts, {"age": np.ones(count)}, label, False),
        bias_spread=0.42,
        unreliable=(),
    )
    return replace(usual, **changes)


def worded(*args, shift=False, exact=True, **changes):
    return put_into_words(result(*args, **changes), [], shift=shift, exact=exact)


def text_of(diagnosis):
    """What is printed, on one line."""
    return " ".join(str(diagnosis).split())
