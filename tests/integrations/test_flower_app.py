"""The training app: on a real SuperLink with three SuperNodes, and its recipes in this process."""

import json
import runpy

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss

import fedskew as fs

from support.flower_runtime import HOST, flower_runtime
from support.paths import ROOT

APP = ROOT / "examples" / "flower-train"
DATA = runpy.run_path(str(APP / "train_app" / "data.py"))
RECIPES, load_client = DATA["RECIPES"], DATA["load_client"]
X, Y = load_digits().images / 16, load_digits().target
FIVE_KINDS = [
    "feature-skew",
    "label-skew",
    "same-label-different-features",
    "same-features-different-label",
    "quantity-skew",
]


def split(kind, seed=0):
    """The app's split, made without Flower or Hugging Face."""
    return fs.partition(Y, **RECIPES[kind], x=X, clients=3, min_size=20, test=0.2, seed=seed)


def test_three_supernodes_learn_and_evaluate_on_their_own_test_parts(tmp_path):
    with flower_runtime([{"partition-id": k, "num-partitions": 3} for k in range(3)]) as flower:
        printed = flower.run(APP, {"rounds": 1, "steps": 200, "seed": 1, "out": tmp_path})
        assert {host for host, _ in flower.listening()} == {HOST}

    clients = json.loads((tmp_path / "clients.json").read_text("utf-8"))
    weights = np.load(tmp_path / "weights.npy")
    assert [each["client"] for each in clients] == [0, 1, 2]
    parts = split("all", seed=1).bind(X, Y).test
    for k, reported in enumerate(clients):
        x, y = parts[k]
        probabilities = softmax(x.reshape(-1, 64) @ weights, axis=1)
        accuracy = np.mean(probabilities.argmax(axis=1) == y)
        assert (reported["rows"], reported["accuracy"]) == (len(y), accuracy)
        # Other rows, or these without their shifts, would give another loss.
        assert reported["loss"] == pytest.approx(log_loss(y, probabilities, labels=range(10)), rel=1e-6)
        assert f"client {k}: accuracy {accuracy:.3f} on {len(y)} test rows" in printed
    test_rows = sum(each["rows"] for each in clients)
    assert sum(each["accuracy"] * each["rows"] for each in clients) > 0.7 * test_rows


def in_order(x, y):
    rows = np.c_[x.reshape(len(y), -1).astype(np.float32), y]
    return rows[np.lexsort(rows.T)]


@pytest.mark.parametrize("kind", RECIPES)
def test_a_client_loads_its_parts_of_the_split(kind):
    fed = split(kind).bind(X, Y)
    for k in range(3):
        train, test = load_client(kind, k, 3, 0)
        np.testing.assert_array_equal(in_order(*train), in_order(*fed.train[k]))
        np.testing.assert_array_equal(in_order(*test), in_order(*fed.test[k]))


def style_gap(part):
    """How far the clients' mean image of a digit lies from everyone's, before shifts. Chance gives 1."""
    gaps = []
    for digit in range(10):
        everyone = X[digit == Y]
        for rows in part.values():
            if len(own := X[rows][Y[rows] == digit]):
                gaps.append(len(own) * np.sum((own.mean(0) - everyone.mean(0)) ** 2) / everyone.var(0).sum())
    return np.sum(gaps) / (len(gaps) - 10)


def kinds_in(part):
    fed, measures = part.bind(X, Y), fs.measure(part)
    found = {
        "feature-skew": len({np.array_equal(fed[k][0], X[part[k]]) for k in part}) > 1,
        "label-skew": measures.hellinger > 3 * measures.baseline.hellinger,
        "same-label-different-features": style_gap(part) > 3,
        "same-features-different-label": len({np.array_equal(fed[k][1], Y[part[k]]) for k in part}) > 1,
        "quantity-skew": measures.size_gini > 0.01,
    }
    return [kind for kind in FIVE_KINDS if found[kind]]


@pytest.mark.parametrize("kind", FIVE_KINDS)
def test_a_recipe_has_its_kind_and_no_other(kind):
    assert kinds_in(split(kind)) == [kind]


def test_all_has_the_five_kinds():
    assert kinds_in(split("all")) == FIVE_KINDS


def test_an_unknown_kind_lists_the_choices():
    with pytest.raises(ValueError, match=f"Choose from: {', '.join(FIVE_KINDS)}, all"):
        load_client("labels", 0, 3, 0)
