"""FedAvg (McMahan et al. 2017) on fedskew's splits of MNIST, in PyTorch.

    python examples/fedavg.py path/to/mnist --splits iid shards --rounds 1000 --plot fedavg.png

A 784-200-200-10 network; 100 clients, 10 a round; 1 epoch in batches of 10.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import nn

import fedskew as fs

# Each split's arguments for fs.partition, and its learning rate.
SPLITS = {
    "iid": ({}, 0.1),
    "shards": ({"scheme": fs.Shards(2)}, 0.05),
    "feature-skew": ({"shifts": [fs.Rotate([0, 90, 180, 270])]}, 0.1),
    "same-label-different-features": ({"within": fs.Subclasses(fs.Clusters(4), alpha=0.01)}, 0.1),
    "same-features-different-label": ({"shifts": [fs.SwapLabels([(3, 8)], share=0.5)]}, 0.1),
    "quantity-skew": ({"sizes": fs.LogNormal(1.0), "min_size": 10}, 0.1),
}
TARGET = 0.97


def tensors(x, y):
    return torch.from_numpy(x).flatten(1) / 255, torch.from_numpy(y).long()


def network():
    return nn.Sequential(nn.Linear(784, 200), nn.ReLU(), nn.Linear(200, 200), nn.ReLU(), nn.Linear(200, 10))


def epoch(model, optimiser, x, y):
    for batch in torch.randperm(len(y)).split(10):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
        optimiser.step()


def fedavg(fed, clients, rate, rounds, seed):
    """Train on these clients, and yield the model after each round."""
    torch.manual_seed(seed)
    model = network()
    optimiser = torch.optim.SGD(model.parameters(), lr=rate)
    weights = nn.utils.parameters_to_vector(model.parameters()).detach()
    for _ in range(rounds):
        chosen = [clients[n] for n in torch.randperm(len(clients))[:10]]
        average = torch.zeros_like(weights)
        for client in chosen:
            x, y = tensors(*fed[client])
            nn.utils.vector_to_parameters(weights.clone(), model.parameters())
            epoch(model, optimiser, x, y)
            average += len(y) * nn.utils.parameters_to_vector(model.parameters()).detach()
        weights = average / int(fed.partition.sizes[chosen].sum())
        nn.utils.vector_to_parameters(weights.clone(), model.parameters())
        yield model


def plot(curves, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 4.2), dpi=110, layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        axes.plot(np.arange(1, len(curve) + 1), np.maximum.accumulate(curve), label=name)
    axes.axhline(TARGET, color="grey", linewidth=0.8, linestyle="--")
    axes.plot([87, 664], [TARGET] * 2, "kx", label="the paper's IID and shards")
    axes.set(xscale="log", ylim=(0.8, 0.98), xlabel="round", ylabel="best test accuracy so far")
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("mnist", help="the folder with MNIST's four IDX files, or mnist to download them")
    parser.add_argument("--splits", nargs="+", choices=SPLITS, default=list(SPLITS))
    parser.add_argument("--rounds", type=int, default=700, help="stop here if 97%% is not reached")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    torch.set_num_threads(1)  # Batches of 10 are too small for more.
    train, held_out = fs.read(options.mnist), fs.read(f"{options.mnist}:test")
    curves = {}
    for name in options.splits:
        arguments, rate = SPLITS[name]
        part = fs.partition(train, clients=100, seed=options.seed, **arguments)
        # The test set goes to the same clients, and gets their shifts.
        test = tensors(*part.like(held_out).bind(held_out).arrays()[:2])
        curve = curves[name] = []
        for model in fedavg(part.bind(train), range(100), rate, options.rounds, options.seed):
            with torch.no_grad():
                curve.append((model(test[0]).argmax(1) == test[1]).float().mean().item())
            if curve[-1] >= TARGET:
                break
        print(f"{name}: best accuracy {max(curve):.4f} in {len(curve)} rounds", flush=True)
    if options.plot:
        plot(curves, options.plot)


if __name__ == "__main__":
    main()
