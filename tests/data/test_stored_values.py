"""How a site stores its values is no part of their distribution. All sites here are IID."""

from pathlib import Path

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


STORED = {
    "0 and 1": lambda table: table.astype({"smokes": int}),
    "TRUE and FALSE": lambda table: table.assign(smokes=table.smokes.map({True: "TRUE", False: "FALSE"})),
    "categories": lambda table: table.astype({"ward": "category"}),
    "digits as text": lambda table: table.astype({"age": str}),
    "days": lambda table: table.assign(seen=table.seen.dt.date),
    "days as text": lambda table: table.assign(seen=table.seen.dt.strftime("%d.%m.%Y")),
}


@pytest.mark.parametrize("stored", STORED)
def test_tables_in_other_types_give_the_same_result(stored):
    sites = {
        name: table.assign(seen=pd.Timestamp("2024-01-01") + pd.to_timedelta(table.age * 7 % 50, "D"))
        for name, table in equal_sites().items()
    }
    result = fs.diagnose(sites | {"east": STORED[stored](sites["east"])}, "ill")
    assert not result.kinds
    assert not result.findings


def as_r(table, separator=",", corner='"",'):
    """As write.csv writes a table, or without the corner, write.table."""

    def cell(value):
        if pd.isna(value):
            return "NA"
        return f'"{value}"' if isinstance(value, str) else str(value).upper()

    rows = [[str(number), *row] for number, row in enumerate(table.astype(object).to_numpy(), start=1)]
    return corner + "".join(separator.join(map(cell, row)) + "\n" for row in [table.columns, *rows])


WRITERS = {
    "pandas": lambda table: table.to_csv(),
    "pandas, shuffled": lambda table: table.sample(frac=1, random_state=0).to_csv(),
    "pandas, no index": lambda table: table.astype({"smokes": int}).to_csv(index=False),
    "write.csv": as_r,
    "write.table": lambda table: as_r(table, " ", ""),
    "write.table, tabs": lambda table: as_r(table, "\t", ""),
}


@pytest.mark.parametrize("other", WRITERS)
@pytest.mark.parametrize("first", ["pandas", "pandas, shuffled", "write.csv"])
def test_files_from_r_and_pandas_are_alike(shell, first, other):
    rng = np.random.default_rng(0)
    Path("sites").mkdir()
    for name, table in with_missing_doses().items():
        table = table.assign(ward=table.ward.mask(rng.random(300) < 0.2))
        Path(f"sites/{name}.csv").write_text(WRITERS[other if name == "east" else first](table))
    data = fs.read("sites", "ill")
    assert data.schema["column1"] == ("index", None)
    assert set(data.x["ward"].to_pylist()) == {"day", "night", "acute", None}
    assert not fs.diagnose(data).kinds
    result = surveyed({path.stem: fs.read(path) for path in Path("sites").iterdir()})
    assert (result.kinds, result.columns) == (set(), ())


def test_files_that_spell_their_dates_differently_are_alike(shell):
    forms = ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y %H:%M", "%d %b %Y"]
    days = pd.date_range("2024-01-01", periods=60).repeat(5)
    Path("sites").mkdir()
    for form, (name, table) in zip(forms, equal_sites().items(), strict=True):
        table.assign(seen=days.strftime(form)).to_csv(f"sites/{name}.csv", index=False)
    data = fs.read("sites", "ill")
    assert data.x["seen"].to_pylist() == days.tolist() * 4
    assert not fs.diagnose(data).kinds
    Path("t.csv").write_text("seen\n2024-01-20\n01/02/2024\n")
    with pytest.warns(fs.FedSkewWarning, match="the day or the month"):
        assert fs.read("t.csv").x["seen"].to_pylist() == ["2024-01-20", "01/02/2024"]


def test_a_counter_that_starts_again_in_one_file_is_an_index(shell):
    pd.concat(equal_sites().values()).to_csv("t.csv")
    assert fs.read("t.csv").schema["column1"] == ("index", None)
    pooled(equal_sites()).set_index("site").rename_axis(None).to_csv("t.csv")
    assert fs.read("t.csv").schema["column1"] == ("feature", "category")


def test_a_bare_na_from_r_is_no_class_and_no_client_but_a_quoted_one_is(shell):
    Path("t.csv").write_text('"v","land"\n1,"DE"\n2,"NA"\n3,""\n4,NA\n')
    assert fs.read("t.csv").x["land"].to_pylist() == ["DE", "NA", None, None]
    for words in (["--label", "land", "--clients", 1], ["--scheme", "natural:land"]):
        assert "2 of 4 rows have missing" in shell.error("split", "t.csv", *words, "-o", "s.npz")


def test_na_in_a_file_that_quotes_nothing_is_text_and_is_pointed_out(shell):
    Path("t.csv").write_text('v,land\n1,DE\n2,NA\n3,"Korea, South"\n')
    with pytest.warns(fs.FedSkewWarning, match="'land' of t.csv has NA in 1 row"):
        assert fs.read("t.csv", "land").y.tolist() == ["DE", "NA", "Korea, South"]


@pytest.mark.filterwarnings("ignore:Column 'price' has 999")
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("others", [[199, 299, 499], range(100, 140)], ids=["a price", "a code"])
def test_one_odd_row_does_not_make_a_site_read_999_in_another_way(route, others):
    rng, sites = np.random.default_rng(0), equal_sites()
    for table in sites.values():
        table["price"] = np.where(rng.random(300) < 0.25, 999, rng.choice(others, 300))
    sites["east"].loc[sites["east"].index[0], "price"] = 620
    assert not ROUTES[route](sites).kinds


@pytest.mark.parametrize("values", [[-9, -4, -1, 3, 7, 15], [-9, 0, 1, 8], [199, 299, 499, 999]])
def test_nines_near_the_other_values_are_values(values):
    table = pooled(equal_sites()).assign(v=np.random.default_rng(0).choice(values, 1200))
    assert not any("read as missing" in note for note in fs.diagnose(table, "ill", "site").notes)
