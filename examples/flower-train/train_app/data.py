"""The digits, split between the clients. Every SuperNode computes the same split, and keeps its share."""

from tempfile import TemporaryDirectory

from datasets import Dataset
from flwr_datasets import FederatedDataset
from sklearn.datasets import load_digits

import fedskew as fs
from fedskew.integrations.flower import Partitioner

turn = fs.Rotate([0, 15, 30])
label_mix = fs.Dirichlet(0.5)
styles = fs.Subclasses(fs.Clusters(3), alpha=0.1)
swap = fs.SwapLabels([(3, 8)], share=0.3)
sizes = fs.LogNormal(1.0)

# Each recipe holds arguments of fs.partition.
RECIPES = {
    "feature-skew": {"shifts": [turn]},
    "label-skew": {"scheme": label_mix, "sizes": fs.Equal()},
    "same-label-different-features": {"scheme": fs.IID(stratified=True), "within": styles},
    "same-features-different-label": {"shifts": [swap]},
    "quantity-skew": {"sizes": sizes},
    "all": {"scheme": label_mix, "within": styles, "sizes": sizes, "shifts": [turn, swap]},
}


def load_client(kind, client, clients, seed):
    """One client's training part and test part, each as a pair (x, y)."""
    if kind not in RECIPES:
        raise ValueError(f"There is no kind {kind!r}. Choose from: {', '.join(RECIPES)}.")
    partitioner = Partitioner(
        **RECIPES[kind], clients=clients, label="label", min_size=20, test=0.2, seed=seed
    )
    digits = load_digits()
    with TemporaryDirectory() as folder:
        # This folder stands in for a dataset on the Hugging Face Hub, so no network is needed.
        table = Dataset.from_dict({"image": digits.images / 16, "label": digits.target})
        table.to_parquet(f"{folder}/digits/train.parquet")
        fds = FederatedDataset(
            dataset=f"{folder}/digits",
            partitioners={"train": partitioner},
            shuffle=False,  # so the split is the one that fs.partition makes of the digits
            cache_dir=f"{folder}/cache",
        )
        train = fds.load_partition(client)  # this hands the dataset to the partitioner, so it comes first
        test = partitioner.load_test_partition(client)
        return as_arrays(train), as_arrays(test)


def as_arrays(dataset):
    rows = dataset.with_format("numpy")[:]
    return rows["image"].reshape(len(dataset), -1), rows["label"]
