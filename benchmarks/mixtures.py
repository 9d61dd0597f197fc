"""Federations with one or two known causes, at all clients or at one. Nothing here uses fedskew."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy import ndimage
from scipy.stats import rankdata


def is_numeric(data):
    return data.y.dtype.kind == "f"


def build(data, causes, clients, each, rng, odd=None):
    """Draw `each` rows a client. `causes` are among mix, selection, style, swap and noise.

    With `odd`, only that client has them. Otherwise label mixes and selection vary over all clients, a style
    grows from none to its full strength, and every third client changes labels.
    """
    level = np.arange(clients) == odd if odd is not None else np.linspace(0, 1, clients)
    relabels = np.arange(clients) == odd if odd is not None else np.arange(clients) % 3 == 1
    free, chosen = np.ones(len(data.y)), []
    for k in range(clients):
        odds = free.copy()
        if "mix" in causes and odd in (None, k):
            odds *= _label_odds(data, odd is not None, rng)
        if "selection" in causes and odd in (None, k):
            centre = 0.85 if odd is not None else 0.1 + 0.8 * level[k]
            odds *= np.exp(-0.5 * ((rankdata(data.number) / len(odds) - centre) / 0.2) ** 2)
        chosen.append(rng.choice(len(odds), each, replace=False, p=odds / odds.sum()))
        free[chosen[-1]] = 0
    (x, y), client = data.take(np.concatenate(chosen)), np.repeat(np.arange(clients), each)
    if "style" in causes:
        x = _styled(x, level[client] * 1.0)
    if "swap" in causes:
        a, b = data.pair
        other = 2 * data.y.mean() - y if is_numeric(data) else np.where(y == a, b, np.where(y == b, a, y))
        y = np.where(relabels[client], other, y)
    if "noise" in causes:
        for k in np.flatnonzero(relabels):
            rows = np.flatnonzero((client == k) & (rng.random(len(y)) < 0.7))
            y[rows] = rng.permutation(y[rows])
    return x, y, client


def _label_odds(data, strong, rng):
    if is_numeric(data):
        return np.exp((0.9 if strong else rng.uniform(-0.9, 0.9)) * (data.y - data.y.mean()) / data.y.std())
    codes = np.unique(data.y, return_inverse=True)[1]
    count = codes.max() + 1
    return (
        np.geomspace(1, 3 * count, count)[rng.permutation(count)]
        if strong
        else rng.gamma(1, size=count) + 0.05
    )[codes]


def _styled(x, level):
    """Images turn by up to 30 degrees. Two measurements of a table read up to a deviation high."""
    if isinstance(x, pd.DataFrame):
        names = ["depth", "price"] if "price" in x else ["m1", "m4"]
        return x.assign(**{name: x[name] + level * x[name].std() for name in names})
    for each in np.unique(level):
        x[level == each] = ndimage.rotate(x[level == each], 30 * each, (1, 2), reshape=False, order=1)
    return x


CAUSES = {
    "mix": "label-mix",
    "selection": "features",
    "style": "features",
    "swap": "labelling",
    "noise": "labelling",
}
PAIRS = [(a, b) for a, b in combinations(CAUSES, 2) if CAUSES[a] != CAUSES[b]]
