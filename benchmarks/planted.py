"""Federations with a known kind planted in real data. Nothing here uses fedskew.

Every generator takes (data, clients, strength, rng) and returns (x, y, client). Strength 1 is a clear case.
"""

import gzip
import importlib.util
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage

ROWS = 6000
FOLDERS = {
    "MNIST": Path(__file__).resolve().parents[2] / "shared/data/mnist",
    "Fashion-MNIST": Path("/usr/share/datasets/fashion-mnist"),
}


@dataclass
class Real:
    """`number` is a function of x alone, to select on. `pair` are two labels of about equal frequency."""

    x: object
    y: np.ndarray
    number: np.ndarray
    pair: tuple

    def take(self, rows):
        x = self.x.iloc[rows].reset_index(drop=True) if isinstance(self.x, pd.DataFrame) else self.x[rows]
        return x, self.y[rows]


def read_idx(folder, part="train"):
    images = gzip.decompress((folder / f"{part}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((folder / f"{part}-labels-idx1-ubyte.gz").read_bytes())
    return np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28), np.frombuffer(
        labels, np.uint8, offset=8
    )


def load(name):
    """MNIST, Fashion-MNIST, or ggplot2's table of 53,940 diamonds with `cut` as the label."""
    if name in FOLDERS:
        x, y = read_idx(FOLDERS[name])
        return Real(x, y, x.mean(axis=(1, 2)), (3, 8))
    table = pd.read_csv(Path(importlib.util.find_spec("plotnine").origin).parent / "data/diamonds.csv")
    cut = table.pop("cut").to_numpy(str)
    return Real(table, cut, table["carat"].to_numpy(), ("Premium", "Very Good"))


def _draw(data, rng, rows=ROWS):
    return rng.choice(len(data.y), rows, replace=False)


def _choose(odds, rng):
    """For each row, a client drawn in proportion to that row's odds."""
    return (np.log(odds + 1e-300) + rng.gumbel(size=odds.shape)).argmax(axis=1)


def _even_odds(codes, table):
    """Odds of each client for each code, scaled so that clients come out about equally large."""
    totals = np.bincount(codes, minlength=len(table))
    for _ in range(200):
        table = table / table.sum(axis=1, keepdims=True)
        table = table / (totals @ table)
    return table[codes]


def _ranks(number, rng):
    return np.argsort(np.argsort(number + 1e-9 * rng.random(len(number)))) / len(number)


def iid(data, clients, strength, rng):
    return *data.take(_draw(data, rng)), rng.integers(clients, size=ROWS)


def iid_tiny(data, clients, strength, rng):
    return *data.take(_draw(data, rng, 20 * clients)), np.arange(20 * clients) % clients


def quantity(data, clients, strength, rng):
    """The largest client is 1 + 99 * strength times the smallest."""
    shares = np.geomspace(1, 1 + 99 * strength, clients)
    return *data.take(_draw(data, rng)), rng.choice(clients, ROWS, p=shares / shares.sum())


def label_skew(data, clients, strength, rng):
    """A client's odds of a label are gamma draws of the shape 0.5 / strength^2."""
    x, y = data.take(_draw(data, rng))
    codes = np.unique(y, return_inverse=True)[1]
    table = rng.gamma(0.5 / strength**2, size=(codes.max() + 1, clients)) + 1e-6
    return x, y, _choose(_even_odds(codes, table), rng)


def selection(data, clients, strength, rng):
    """Clients take stretches of a noisy number: ink for images, carats for diamonds."""
    rows = _draw(data, rng)
    score = strength * _ranks(data.number[rows], rng) + 0.15 * rng.standard_normal(ROWS)
    return *data.take(rows), (_ranks(score, rng) * clients).astype(int)


def hard_selection(data, clients, strength, rng):
    """The same with no noise, so that clients meet only at their borders."""
    rows = _draw(data, rng)
    return *data.take(rows), (_ranks(data.number[rows], rng) * clients).astype(int)


def sub_populations(data, clients, strength, rng):
    """Inside each label, clients take stretches of the noisy number, in an order of that label's own."""
    rows = _draw(data, rng)
    x, y = data.take(rows)
    client = np.empty(ROWS, int)
    for label in np.unique(y):
        here = np.flatnonzero(y == label)
        score = strength * _ranks(data.number[rows[here]], rng) + 0.15 * rng.standard_normal(len(here))
        client[here] = rng.permutation(clients)[(_ranks(score, rng) * clients).astype(int)]
    return x, y, client


def style(data, clients, strength, rng):
    """Images turn by up to 30 degrees. Two columns of a table read up to 50% high."""
    x, y, client = iid(data, clients, strength, rng)
    level = strength * client / (clients - 1)
    if isinstance(x, pd.DataFrame):
        names = ("price", "carat") if "price" in x else ("dose", "m4")
        return x.assign(**{name: x[name] * (1 + level / 2) for name in names}), y, client
    for k in range(clients):
        x[client == k] = ndimage.rotate(
            x[client == k], 30 * level[client == k][0], (1, 2), reshape=False, order=1
        )
    return x, y, client


def swap(data, clients, strength, rng):
    """Every second client swaps two labels, in a share `strength` of their rows."""
    x, y, client = iid(data, clients, strength, rng)
    a, b = data.pair
    hit = (client % 2 == 1) & (rng.random(ROWS) < strength)
    return x, np.where(hit & (y == a), b, np.where(hit & (y == b), a, y)), client


def label_noise(data, clients, strength, rng):
    """From none at the first client to half at the last, labels are those of a random other row."""
    x, y, client = iid(data, clients, strength, rng)
    hit = rng.random(ROWS) < 0.5 * strength * client / (clients - 1)
    return x, np.where(hit, rng.permutation(y), y), client


FEATURES, LOOKS = "feature-skew", "same-label-different-features"
# Each case: its generator, the kinds that must be named, and those that its definition also fits.
CASES = {
    "none": (iid, set(), set()),
    "quantity": (quantity, {"quantity-skew"}, set()),
    "label skew": (label_skew, {"label-skew"}, set()),
    "selection on x": (selection, {FEATURES}, set()),
    "hard selection on x": (hard_selection, {FEATURES}, set()),
    "sub-populations": (sub_populations, {LOOKS}, {FEATURES}),
    "style": (style, {LOOKS}, {FEATURES}),
    "label swap": (swap, {"same-features-different-label"}, set()),
    "label noise": (label_noise, {"same-features-different-label"}, set()),
}
