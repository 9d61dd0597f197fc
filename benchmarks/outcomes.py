"""Tables with a noisy binary or numeric outcome, and causes planted in them. Nothing here uses fedskew."""

import numpy as np
import pandas as pd
from planted import Real
from scipy.special import expit


def table(rows, rng):
    """Correlated measurements, a skewed one, a count and a category."""
    z = rng.standard_normal((rows, 7)) + 0.5 * rng.standard_normal((rows, 1))
    frame = pd.DataFrame({f"m{j}": z[:, j] for j in range(5)})
    group = np.array(["a", "b", "c"])[np.digitize(z[:, 6], [-0.3, 0.8])]
    return frame.assign(dose=np.exp(z[:, 5] / 2), visits=rng.poisson(3, rows), group=group)


def signal(x):
    return 0.9 * x.m0 - 0.7 * x.m1 + 0.6 * np.tanh(2 * x.m2) + 0.4 * (x.group == "b") + 0.5 * np.log(x.dose)


def outcome(mean, numeric, rng):
    """A number with noise as large as a typical signal, or a draw with these log odds."""
    mean = np.asarray(mean)
    return (
        mean + rng.standard_normal(len(mean))
        if numeric
        else (rng.random(len(mean)) < expit(1.3 * mean - 0.3)) * 1
    )


def load(name):
    """60,000 rows with a "binary" or a "numeric" outcome, of whose variance x explains 30% or 55%."""
    rng = np.random.default_rng(0)
    x = table(60_000, rng)
    return Real(x, outcome(signal(x), name == "numeric", rng), (x.m0 + x.m3).to_numpy(), (0, 1))


CURVES = {
    "sine": lambda x: 1.5 * np.sin(2 * x[:, 0]) + x[:, 1],
    "bowl": lambda x: 0.5 * x[:, 0] ** 2 - 1.5 + x[:, 1],
    "product": lambda x: 0.7 * x[:, 0] * x[:, 1] + 0.5 * x[:, 2],
    "step": lambda x: 2 * (x[:, 0] > 0.5) - 1 + np.abs(x[:, 1]) - 0.8,
}


def curved(curve, numeric, columns, clients, rng, each=400):
    """One curved truth for all. The clients' means of two columns are up to four deviations apart."""
    client = np.repeat(np.arange(clients), each)
    x = rng.standard_normal((len(client), columns))
    x[:, 0] += np.linspace(-2, 2, clients)[client]
    x[:, 1] += rng.uniform(-1, 1, clients)[client]
    return x, outcome(CURVES[curve](x), numeric, rng), client


def repeated(numeric, visits, clients, rng, subjects=600):
    """IID subjects with several rows each, which are alike in x and in y."""
    subject = np.repeat(np.arange(subjects), 1 + rng.poisson(visits - 1, subjects))
    x = table(subjects, rng).iloc[subject].reset_index(drop=True)
    x[["m0", "m1", "m2"]] += 0.3 * rng.standard_normal((len(x), 3))
    y = outcome(signal(x) + rng.standard_normal(subjects)[subject], numeric, rng)
    return x, y, rng.integers(clients, size=subjects)[subject], subject
