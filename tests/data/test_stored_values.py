"""How a site stores its values is no part of their distribution. All sites here are IID."""

import numpy as np
import pandas as pd
import pytest

import fedskew as fs

from support.surveying import equal_sites, surveyed


def pooled(sites):
    return pd.concat([table.assign(site=name) for name, table in sites.items()], ignore_index=True)


def federation(sites):
    table = pooled(sites)
    return fs.partition(table, fs.Natural("site"), label="ill").bind(table)


ROUTES = {
    "one table": lambda sites: fs.diagnose(pooled(sites), "ill", "site"),
    "a table each": lambda sites: fs.diagnose(sites, "ill"),
    "federation": lambda sites: fs.diagnose(federation(sites)),
    "survey": surveyed,
}
IDS = {
    "serial": lambda site, row: f"P{300 * site + row:05d}",
    "from 0 at each site": lambda site, row: f"P{row}",
    "one given twice": lambda site, row: f"P{300 * site + max(row, 1):05d}",
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("ids", IDS)
def test_a_text_id_is_no_cause(route, ids):
    sites = {
        name: table.assign(record=[IDS[ids](site, row) for row in range(300)])
        for site, (name, table) in enumerate(equal_sites().items())
    }
    result = ROUTES[route](sites)
    assert (result.kinds, dict(result.causes)) == (set(), {})


def test_categories_count_even_where_no_client_has_one_twice():
    client = np.arange(600) // 2
    ward = np.where(client % 2, np.tile(["a", "b"], 300), np.tile(["c", "d"], 300))
    assert not any("row id" in note for note in fs.diagnose(pd.DataFrame({"ward": ward}), None, client).notes)


def with_missing_doses():
    rng = np.random.default_rng(0)
    return {name: t.assign(dose=t.dose.mask(rng.random(300) < 0.25)) for name, t in equal_sites().items()}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("codes", [{"east": -9999}, {"east": -99.9, "west": -999, "south": 9999}])
def test_a_code_for_missing_values_gives_the_result_of_empty_cells(route, codes):
    sites = with_missing_doses()
    with pytest.warns(fs.FedSkewWarning, match="'dose' has .*99.* read as missing"):
        result = ROUTES[route](sites | {name: sites[name].fillna(code) for name, code in codes.items()})
    assert not result.kinds
    assert result.tests["P(x)"].effect == ROUTES[route](sites).tests["P(x)"].effect


def test_a_site_that_alone_has_a_code_has_more_missing_values():
    sites = equal_sites() | {"east": with_missing_doses()["east"].fillna(-9999)}
    with pytest.warns(fs.FedSkewWarning, match="-9999"):
        result = fs.diagnose(sites, "ill")
    assert result.by_column[0]["differs"] == {"gaps": ["east"]}
    assert set(result.causes) == {"features"}


def test_nines_stay_where_they_are_ordinary_or_the_user_says_so():
    table = pooled(equal_sites())
    rng = np.random.default_rng(0)
    assert not fs.diagnose(table.assign(price=rng.choice([299, 699, 999], 1200)), "ill", "site").kinds
    data = fs.read(table.assign(price=rng.choice([199, 299, 999], 1200)), "ill", kinds={"price": "number"})
    assert not fs.diagnose(data, client="site").kinds
    assert not fs.diagnose(fs.partition(data, fs.Natural("site")).bind(data)).kinds


@pytest.mark.parametrize("route", ROUTES)
def test_single_precision_at_one_site_is_no_cause(route):
    rng = np.random.default_rng(0)
    sites = {name: t.assign(step=rng.choice([0.1, 0.2, 0.3, 0.7], 300)) for name, t in equal_sites().items()}
    assert not ROUTES[route](sites | {"east": sites["east"].astype({"step": np.float32})}).kinds
