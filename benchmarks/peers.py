"""Time one peer's index computation. Runs in the peers' own environment.

    python peers.py PEER SCHEME ROWS CLASSES CLIENTS

It prints the seconds of each of a few runs. Imports and building the dataset are not timed.
"""

import os
import sys
import time
import warnings

import numpy as np

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"


def flwr_datasets(scheme, y, classes, clients):
    from datasets import Dataset
    from flwr_datasets.partitioner import DirichletPartitioner, ShardPartitioner

    dataset = Dataset.from_dict({"y": y})

    def run():
        if scheme == "shards":
            partitioner = ShardPartitioner(clients, "y", num_shards_per_partition=2)
        else:
            partitioner = DirichletPartitioner(clients, "y", alpha=0.5, min_partition_size=1)
        partitioner.dataset = dataset
        return partitioner.num_partitions  # Works out all indices, and loads no client.

    return run


def fedlab(scheme, y, classes, clients):
    from fedlab.utils.dataset import functional

    if scheme == "shards":
        return lambda: functional.shards_partition(y, clients, 2 * clients)
    return lambda: functional.hetero_dir_partition(y, clients, classes, 0.5, min_require_size=1)


def fl_data_generator(scheme, y, classes, clients):
    from fl_data_generator import dirichlet_partition, pathological_partition

    if scheme == "shards":
        return lambda: pathological_partition(y, clients, 2, seed=0)
    return lambda: dirichlet_partition(y, clients, 0.5, seed=0)


PEERS = {"flwr-datasets": flwr_datasets, "fedlab": fedlab, "fl-data-generator": fl_data_generator}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    rows, classes, clients = map(int, sys.argv[3:])
    call = PEERS[sys.argv[1]](
        sys.argv[2], np.random.default_rng(0).integers(classes, size=rows), classes, clients
    )
    spent = 0.0
    for _ in range(3):
        start = time.perf_counter()
        call()
        spent += (seconds := time.perf_counter() - start)
        print(seconds, flush=True)
        if spent > 8:
            break
