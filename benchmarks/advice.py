"""Does the probe's advice hold for a real model? The FedAvg example's network, on skewed MNIST."""

import copy
import sys
from multiprocessing import Pool
from pathlib import Path

import numpy as np
import planted
import torch
from common import table

import fedskew as fs

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "examples"))
from fedavg import epoch, fedavg, network, tensors

CLIENTS, ROUNDS, RATE = 20, 30, 0.05
SWAP, TURN = fs.SwapLabels([(3, 8)], share=0.5), fs.Rotate([0, 90, 180, 270])
SKEW = fs.Dirichlet(0.3, "per-client")
CASES = {
    "half the clients swap 3 and 8": {"shifts": [SWAP]},
    "four right angles": {"shifts": [TURN]},
    "Dirichlet labels at 0.3": {"scheme": SKEW},
    "all three": {"scheme": SKEW, "shifts": [SWAP, TURN]},
}


def trained(fed, clients):
    *_, model = fedavg(fed, clients, RATE, ROUNDS, seed=0)
    return model


def adjusted(model, rows, way):
    """A client's own model: the shared one with another bias, or fine-tuned; or a new one."""
    model = network() if way == "alone" else copy.deepcopy(model)
    optimiser = torch.optim.SGD([model[-1].bias] if way == "own-bias" else model.parameters(), lr=RATE)
    for _ in range(ROUNDS if way == "alone" else 3):
        epoch(model, optimiser, *tensors(*rows))
    return model


def scores(models, test):
    """The probe's kind of score, and the accuracy, with every client tested on its own rows."""
    with torch.no_grad():
        chances = torch.cat(
            [model(tensors(*test[k])[0]).softmax(1) for k, model in enumerate(models)]
        ).numpy()
    truth = np.eye(10)[np.concatenate([test[k][1] for k in range(CLIENTS)])]
    score = 1 - np.square(truth - chances).mean(axis=0).sum() / truth.var(axis=0).sum()
    return score, np.mean(chances.argmax(axis=1) == truth.argmax(axis=1))


def compare(name):
    torch.set_num_threads(1)
    x, y = (each[:25_000] for each in planted.read_idx(planted.FOLDERS["MNIST"]))
    fed = fs.partition(y, clients=CLIENTS, test=0.2, **CASES[name]).bind(x, y)
    found, shared = fs.diagnose(fed.train, progress=False), trained(fed.train, range(CLIENTS))
    models = [shared] * CLIENTS
    if found.advice == "groups":
        by_group = [trained(fed.train, group) for group in found.groups]
        models = [by_group[row["group"]] for row in found.by_client]
    elif found.advice != "shared":
        models = [adjusted(shared, fed.train[k], found.advice) for k in range(CLIENTS)]
    probe = [found.training[way].score for way in ("shared", found.advice)]
    score, accuracy = zip(scores([shared] * CLIENTS, fed.test), scores(models, fed.test), strict=True)
    changes = (
        "{:.2f} to {:.2f}".format(*probe),
        "{:.2f} to {:.2f}".format(*score),
        "{:.1%} to {:.1%}".format(*accuracy),
    )
    return [name, found.advice, *changes]


if __name__ == "__main__":
    with Pool(2) as pool:
        head = ["federation", "advice", "probe's score", "network's score", "network's accuracy"]
        table("From one shared model to the advised way", head, pool.map(compare, CASES))
