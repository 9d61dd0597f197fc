"""A Flower client on fedskew's splits. Only the `partitioners` line differs from a usual Flower app.

    python examples/flower_clients.py

The digits come from scikit-learn, so no network is needed. The rounds run in this process: in a Flower
project, name `app` as the ClientApp, and Flower's runtime calls `client_fn` instead.
"""

import os

os.environ.setdefault("FLWR_TELEMETRY_ENABLED", "0")

import tempfile
from functools import cache

import numpy as np
from datasets import Dataset
from flwr.client import ClientApp, NumPyClient
from flwr.server.strategy.aggregate import aggregate
from flwr_datasets import FederatedDataset
from scipy.special import softmax
from sklearn.datasets import load_digits

import fedskew as fs
from fedskew.integrations.flower import Partitioner

CLIENTS = 10
FOLDER = tempfile.TemporaryDirectory()


@cache
def federated_digits():
    digits = load_digits()
    Dataset.from_dict({"image": digits.images / 16, "label": digits.target}).to_parquet(
        f"{FOLDER.name}/train.parquet"
    )
    skewed = Partitioner(
        fs.Dirichlet(0.5),
        clients=CLIENTS,
        label="label",
        sizes=fs.LogNormal(0.5),
        within=fs.Subclasses(fs.Clusters(3)),
        shifts=[fs.Rotate([0, 15]), fs.SwapLabels([(3, 8)], share=0.2)],
    )
    return FederatedDataset(
        dataset=FOLDER.name, partitioners={"train": skewed}, cache_dir=f"{FOLDER.name}/.cache"
    )


class SoftmaxClient(NumPyClient):
    def __init__(self, partition_id):
        rows = federated_digits().load_partition(partition_id).with_format("numpy")[:]
        self.x, self.y = rows["image"].reshape(-1, 64), rows["label"]

    def fit(self, parameters, config):
        weights = parameters[0].copy()
        for _ in range(10):
            weights -= self.x.T @ (softmax(self.x @ weights, axis=1) - np.eye(10)[self.y]) / len(self.y)
        return [weights], len(self.y), {}

    def evaluate(self, parameters, config):
        error = float(((self.x @ parameters[0]).argmax(axis=1) != self.y).mean())
        return error, len(self.y), {}


def client_fn(context):
    return SoftmaxClient(int(context.node_config["partition-id"])).to_client()


app = ClientApp(client_fn=client_fn)

if __name__ == "__main__":
    clients = [SoftmaxClient(k) for k in range(CLIENTS)]
    parameters = [np.zeros((64, 10))]
    for number in range(1, 11):
        parameters = aggregate([client.fit(parameters, {})[:2] for client in clients])
        errors, sizes, _ = zip(*(client.evaluate(parameters, {}) for client in clients), strict=True)
        print(f"round {number}: accuracy {1 - np.average(errors, weights=sizes):.3f}")
