"""Which columns differ, how, and where."""

import json

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

import fedskew as fs

from support.diagnosing import statuses

FAULTS = {
    "gaps": ("weight", lambda v, some: v.mask(some), "20% missing, against 0%"),
    "sentinel": ("age", lambda v, some: v.mask(some, 0), "holds 0"),
    "constant": ("age", lambda v, some: v * 0 + 40, "constant, always 40,"),
    "unit": ("weight", lambda v, some: v * 2.2046, "about 2.2 times"),
    "level": ("weight", lambda v, some: v + 7, "a mean of 8"),
    "spread": ("weight", lambda v, some: 75 + 2 * (v - 75), "standard deviation of 2"),
    "categories": ("pain", lambda v, some: v.mask(some, "n.k."), "is n.k. only at client 5"),
    "categories lacking": ("pain", lambda v, some: v.replace("mid", "low"), "is never mid at client 5"),
}


@pytest.mark.parametrize("how", FAULTS)
def test_a_fault_in_a_column_is_named_with_its_client_and_nothing_else(wards, how):
    (column, spoil, words), here = FAULTS[how], wards.ward == 5
    wards.loc[here, column] = spoil(wards.loc[here, column], np.arange(300) % 5 == 0)
    result = fs.diagnose(wards, "y", "ward")
    assert [(row["column"], row["differs"]) for row in result.by_column if row["differs"]] == [
        (column, {how.split()[0]: [5]})
    ]
    assert (result.columns, result.clients) == ((column,), (5,))
    finding, *others = result.findings
    assert words in finding
    assert len(others) == (how in ("constant", "unit"))
    assert all(repr(column) in other for other in others)


def test_label_skew_is_no_fault_of_the_columns_that_predict_the_label():
    rng, client = np.random.default_rng(0), np.arange(3000) % 6
    y = rng.random(3000) < (client + 1) / 7
    x = rng.normal(size=(3000, 4)) + 2 * y[:, None]
    assert not fs.diagnose(x, y, client).columns
    x[:, 3] += client == 0
    assert fs.diagnose(x, y, client).columns == ("x3",)


@pytest.mark.parametrize("hold", [np.asarray, lambda x: pd.DataFrame(x).add_prefix("x")])
def test_one_column_of_many_is_found(hold):
    rng, client = np.random.default_rng(0), np.arange(1200) % 6
    x = rng.normal(size=(1200, 200))
    x[:, 77] += np.where(client % 2, 0.5, -0.5)
    x[client == 2, 130] *= 2
    result = fs.diagnose(hold(x), rng.integers(2, size=1200), client)
    differs = {row["column"]: row["differs"] for row in result.by_column if row["differs"]}
    assert {name: list(ways) for name, ways in differs.items()} == {"x77": ["level"], "x130": ["spread"]}
    assert differs["x130"]["spread"] == [2]


def test_a_yes_or_no_column_holds_no_sentinel_and_its_figures_are_the_tables(wards):
    wards["smokes"] = (np.random.default_rng(1).random(2400) < np.where(wards.ward == 5, 0.5, 0.94)) * 1
    result = fs.diagnose(wards, "y", "ward")
    assert result.by_column[0]["differs"] == {"level": [5]}
    here, elsewhere = (wards.smokes[rows].mean() for rows in (wards.ward == 5, wards.ward != 5))
    assert f"a mean of {here:.3g}, against {elsewhere:.3g}" in result.findings[0]
    assert "First check" not in str(result)


@pytest.mark.parametrize(("fill", "how"), [(np.nan, "gaps"), (0, "sentinel")])
def test_the_one_client_without_a_fault_is_the_exception(wards, fill, how):
    wards["weight"] = wards.weight.mask(
        (np.random.default_rng(1).random(2400) < 0.3) & (wards.ward != 3), fill
    )
    result = fs.diagnose(wards, "y", "ward")
    assert (result.by_column[0]["differs"], result.clients) == ({how: [3]}, (3,))
    assert "less" in result.findings[0]


def test_a_messy_table_names_its_constant_and_missing_columns(clinics):
    result = fs.diagnose(clinics, "grade", "site", ignore=["id"])
    assert result.tests["P(y)"].status == result.tests["P(x|y)"].status == "differs"
    assert result.columns[:2] == ("chol", "scan")
    assert "'chol' is constant, always 0, at south" in result.findings[0]
    assert "'scan' is missing" in result.findings[1]
    assert json.loads(json.dumps(result.to_dict()))["tests"]["P(y)"]["p_value"] == 0.001
    with threadpool_limits(1):
        assert (
            fs.diagnose(clinics.drop(columns=["id", "grade", "site"]), clinics.grade, clinics.site).tests
            == result.tests
        )


@pytest.mark.parametrize("seed", range(3))
def test_a_messy_table_with_sites_shuffled(clinics, seed):
    clinics["site"] = np.random.default_rng(seed).permutation(clinics.site)
    result = fs.diagnose(clinics, "grade", "site", ignore="id")
    assert statuses(result) == ["same"] * 4
    assert not result.columns


def test_a_reversed_correlation_names_both_columns_and_a_moved_pair_does_not():
    rng, client = np.random.default_rng(0), np.arange(1500) % 3
    x = rng.normal(size=(1500, 6))
    x[:, 1] = np.where(client == 2, -0.9, 0.9) * x[:, 0] + 0.436 * x[:, 1]
    x[client == 1, 4:] += 1.5
    differs = {row["column"]: row["differs"] for row in fs.diagnose(x, None, client).by_column}
    assert differs["x0"] == differs["x1"] == {"correlation": [2]}
    assert "correlation" not in differs["x4"]


def test_one_column_at_many_small_clients_is_a_cause():
    rng, client = np.random.default_rng(0), np.arange(800) % 50
    x = rng.normal(size=(800, 3))
    x[:, 1] += rng.normal(0, 0.4, 50)[client]
    result = fs.diagnose(x, rng.integers(2, size=800), client)
    assert (result.causes, result.columns) == ({"features"}, ("x1",))
