"""Other rows, spread like a split."""

import numpy as np
import pandas as pd
import pytest

import fedskew as fs


def centres(rows, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"centre": rng.choice(list("abcd"), rows), "y": rng.integers(3, size=rows)})


def test_like_carries_the_mix_of_a_column_over(tmp_path):
    train, test = centres(4000, 0), centres(2000, 1)
    fs.partition(train, fs.Dirichlet(0.1, "per-client"), label="y", clients=5, over="centre").save(
        tmp_path / "s.npz"
    )
    part = fs.load(tmp_path / "s.npz")
    for name in ("centre", "y"):
        a, b = (
            pd.crosstab(p.owner, t[name], normalize="index")
            for p, t in [(part, train), (part.like(test), test)]
        )
        assert (a - b).abs().max().max() < 0.06
    test.loc[:99, "centre"] = "new"
    with pytest.warns(fs.FedSkewWarning, match="No client has 'new' in 'centre', so those 100 rows"):
        assert part.like(test).left_out == 0


def test_like_says_when_mixes_cannot_match_and_can_leave_rows_out():
    tail, even = np.repeat(np.arange(10), (3000 * 0.6 ** np.arange(10)).astype(int)), np.arange(20_000) % 10
    part = fs.partition(tail, fs.Dirichlet(1, "per-client"), clients=5)
    with pytest.warns(fs.FedSkewWarning, match=r"total variation 0\.4\d.*exact=True"):
        assert part.like(even).left_out == 0
    exact = part.like(even, exact=True)
    assert exact.counts[:, 0].sum() == 2000
    assert np.abs(exact.counts / exact.sizes[:, None] - part.counts / part.sizes[:, None]).max() < 0.005
