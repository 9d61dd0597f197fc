"""Shifts, clusters and the Flower partitioner, each against the bare library call on MNIST."""

import os

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"

from functools import partial

import numpy as np
import planted
from common import best_of, table, verdict
from scipy import ndimage
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA

import fedskew as fs

X, Y = planted.read_idx(planted.FOLDERS["MNIST"])


def as_bytes(values):
    return np.clip(np.rint(values), 0, 255).astype(np.uint8)


def colour():
    mean = X.mean(axis=(1, 2), keepdims=True, dtype=np.float32)
    return as_bytes(((X - mean) * np.float32(1.2) + mean) * np.float32(0.9))


def shifts():
    rng, lines = np.random.default_rng(0), []
    cases = [
        (
            fs.Rotate([0, 90, 180, 270]),
            "np.rot90, made contiguous",
            lambda: np.ascontiguousarray(np.rot90(X, 1, (1, 2))),
            1.5,
        ),
        (
            fs.Rotate([90]),
            "np.rot90, made contiguous",
            lambda: np.ascontiguousarray(np.rot90(X, 1, (1, 2))),
            1.5,
        ),
        (
            fs.Rotate([30]),
            "ndimage.rotate",
            lambda: ndimage.rotate(X, 30, (1, 2), reshape=False, order=1),
            1.5,
        ),
        (fs.Blur([1.5]), "ndimage.gaussian_filter", lambda: ndimage.gaussian_filter(X, (0, 1.5, 1.5)), 1.5),
        (fs.Color(), "the formula in float32, rounded and clipped", colour, 1.5),
        (fs.Rescale(), "the same", lambda: as_bytes(X * np.float32(1.1) + np.float32(2)), 1.5),
        (
            fs.Noise([25]),
            "rng.normal, rounded and clipped",
            lambda: as_bytes(X + rng.normal(0, 25, X.shape)),
            5,
        ),
    ]
    for shift, name, bare, most in cases:
        fed = fs.partition(Y, clients=100, shifts=[shift]).bind(X, Y)
        ratio = np.divide(*best_of(5, fed.arrays, bare))
        lines.append([f"`{shift}`", name, f"{ratio:.2f}", f"{most}: {verdict(ratio <= most)}"])

    def direct():
        KMeans(20, random_state=0).fit(
            PCA(32, random_state=0).fit_transform(X.reshape(len(X), -1).astype(np.float32))
        )

    ratio = np.divide(
        *best_of(
            3, partial(fs.partition, Y, fs.Dirichlet(0.5), clients=100, x=X, over=fs.Clusters(20)), direct
        )
    )
    lines.append(
        ["`Clusters(20)`", "PCA(32) and KMeans(20) in float32", f"{ratio:.2f}", f"1: {verdict(ratio <= 1)}"]
    )
    table("All of MNIST over 100 clients", ["fedskew", "against", "ratio", "target"], lines)


def flower():
    from datasets import ClassLabel, Dataset, Image, disable_progress_bars
    from flwr_datasets.partitioner import DirichletPartitioner

    from fedskew.integrations.flower import Partitioner

    disable_progress_bars()
    dataset = Dataset.from_dict({"image": [{"bytes": row.tobytes(), "path": None} for row in X], "label": Y})
    dataset = dataset.cast_column("image", Image()).cast_column("label", ClassLabel(10))

    def load_all(make, data):
        partitioner = make()
        partitioner.dataset = data
        return [partitioner.load_partition(k) for k in range(100)]

    makers = (
        partial(DirichletPartitioner, 100, "label", 0.5),
        partial(Partitioner, fs.Dirichlet(0.5), clients=100, label="label"),
    )
    lines = []
    for name, data in {"shuffled, as FederatedDataset does": dataset.shuffle(0), "in order": dataset}.items():
        ratio = np.divide(*best_of(3, *(partial(load_all, make, data) for make in makers)))
        lines.append([name, f"{ratio:.1f}", f"3: {verdict(ratio >= 3)}"])
    table(
        "Loading 100 Dirichlet clients of 60,000 rows",
        ["dataset", "Flower's time over ours", "target"],
        lines,
    )


if __name__ == "__main__":
    shifts()
    flower()
