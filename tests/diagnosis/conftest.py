import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def wards():
    rng, n = np.random.default_rng(0), 2400
    frame = pd.DataFrame({"weight": rng.normal(75, 12, n), "pain": rng.choice(["low", "mid", "high"], n)})
    frame = frame.assign(age=rng.normal(50, 10, n).round(), ward=np.arange(n) % 8)
    return frame.assign(y=rng.random(n) < frame.age / 100)


@pytest.fixture
def some(many_x, many_y):
    """3,000 digits in random order, and five IID clients."""
    rng = np.random.default_rng(0)
    rows = rng.choice(60_000, 3000, replace=False)
    return many_x[rows], many_y[rows], rng.integers(5, size=3000)
