"""Stata, SPSS and SAS files."""

import sys
from datetime import date, datetime
from pathlib import Path
from types import SimpleNamespace

import fsspec
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pyreadstat
import pytest

import fedskew as fs

WRITERS = {
    "t.dta": lambda t, name: t.to_stata(name, write_index=False),
    "new.dta": lambda t, name: t.to_stata(name, write_index=False, version=118),
    "t.sav": pyreadstat.write_sav,
    "t.zsav": lambda t, name: pyreadstat.write_sav(t, name, compress=True),
    "t.por": pyreadstat.write_por,
    "t.xpt": pyreadstat.write_xport,
}


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def columns(source, **options):
    """The values as an export has them."""
    data = fs.read(source, **options)
    fs.export(fs.partition(data, clients=1), data, "out", overwrite=True)
    return pq.read_table(next(Path("out").rglob("*.parquet"))).to_pydict()


def spss(name, codes, labels, **options):
    Path(name).parent.mkdir(exist_ok=True)
    pyreadstat.write_sav(pd.DataFrame({"v": codes}), name, variable_value_labels={"v": labels}, **options)
    return name


@pytest.mark.parametrize("name", WRITERS)
def test_the_values_are_those_written(shell, table, name):
    table = table.rename(columns=str.upper)
    WRITERS[name](table, name)
    found = pd.DataFrame(columns(name))
    pd.testing.assert_frame_equal(found, table)
    shell("split", name, "--label", "Y", "--clients", 3, "-o", "s.npz")
    assert fs.load("s.npz") == fs.partition(table, label="Y", clients=3)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("share", [0, 0.503])
def test_a_file_that_is_cut_short_is_named(table, name, share):
    WRITERS[name](table.rename(columns=str.upper), name)
    content = Path(name).read_bytes()
    Path(name).write_bytes(content[: int(len(content) * share)])
    with pytest.raises(fs.FedSkewError, match=f"{name} cannot be read"):
        fs.read(name)


def test_stata_as_pandas_writes_it():
    table = pd.DataFrame(
        {
            "grade": pd.Categorical(["low", None, "high"], ["low", "high"]),
            "day": pd.to_datetime(["1955-03-01", None, "2024-02-29"]),
            "moment": pd.to_datetime(["1959-12-31 23:59:59.250", "2024-01-01 10:00:00.001", None]),
            "name": ["Zoë", "", "Åsa"],
        }
    )
    table.to_stata("t.dta", write_index=False, convert_dates={"day": "td"}, version=118)
    assert columns("t.dta") == {
        "grade": ["low", None, "high"],
        "day": [date(1955, 3, 1), None, date(2024, 2, 29)],
        "moment": [datetime(1959, 12, 31, 23, 59, 59, 250_000), datetime(2024, 1, 1, 10, 0, 0, 1000), None],
        "name": ["Zoë", None, "Åsa"],
    }


@pytest.mark.parametrize(
    ("name", "shown_as", "stored", "wanted"),
    [
        ("t.dta", "%tdDD/NN/CCYY", 366, date(1961, 1, 1)),
        ("t.dta", "%td", 20_240_229, 20_240_229),
        ("t.dta", "%tc", 1e300, 1e300),
        ("t.dta", "%tm", -1, date(1959, 12, 1)),
        ("t.dta", "%tq", 58, date(1974, 7, 1)),
        ("t.dta", "%th", 101, date(2010, 7, 1)),
        ("t.dta", "%tw", 12, 12),
        ("t.sav", "EDATE10", 86_400, date(1582, 10, 15)),
        ("t.sav", "DATETIME22.1", 12_219_379_200.5, datetime(1970, 1, 1, 0, 0, 0, 500_000)),
        ("t.sav", "TIME8", 100_000, 100_000),
        ("t.xpt", "DDMMYY8.", -1, date(1959, 12, 31)),
        ("t.xpt", "YEAR4.", 23_011, date(2023, 1, 1)),
        ("t.xpt", "DATE9.", 2_936_547, date(9999, 12, 31)),
        ("t.xpt", "DATETIME25.6", 1.5, datetime(1960, 1, 1, 0, 0, 1, 500_000)),
        ("t.xpt", "DTDATE9.", 86_400, datetime(1960, 1, 2)),
    ],
)
def test_a_display_format_tells_a_date(name, shown_as, stored, wanted):
    write = pyreadstat.write_dta if name == "t.dta" else WRITERS[name]
    write(pd.DataFrame({"v": [float(stored)]}), name, variable_format={"v": shown_as})
    assert columns(name)["v"] == [wanted]


def test_codes_with_one_label_stay_apart():
    spss("t.sav", [1, 8, 9, 2], {1: "yes", 2: "other (8)", 8: "other", 9: "other"})
    assert columns("t.sav")["v"] == ["yes", "other (8) (8)", "other (9)", "other (8) (2)"]


def test_text_codes_have_labels_too():
    assert columns(spss("t.sav", ["f", "m"], {"f": "female", "m": "male"}))["v"] == ["female", "male"]


def test_a_partly_labelled_column_keeps_its_codes():
    spss("t.sav", [34, 99], {99: "refused"})
    assert columns("t.sav")["v"] == [34, 99]
    assert "In 'v', 99 is 'refused'" in " ".join(fs.read("t.sav").notes)


def test_declared_missing_codes_are_missing():
    spss(
        "t.sav", [1, -1, 97, 98], {1: "yes", 97: "refused"}, missing_ranges={"v": [-1, {"lo": 97, "hi": 99}]}
    )
    assert columns("t.sav")["v"] == ["yes", None, None, None]
    table = pd.DataFrame({"v": [1.5, "a", "z"]})
    labels = {"v": {"a": "refused"}}
    pyreadstat.write_dta(table, "t.dta", missing_user_values={"v": ["a", "z"]}, variable_value_labels=labels)
    assert columns("t.dta")["v"] == [1.5, None, None]


def test_each_file_has_its_own_labels():
    spss("d/a.sav", [1, 2], {1: "yes", 2: "no"})
    spss("d/b.sav", [1, 0], {1: "no", 0: "yes"})
    spss("d/c.sav", [np.nan], {})
    assert columns("d")["v"] == ["yes", "no", "no", "yes", None]
    spss("d/c.sav", [5], {})
    with pytest.warns(fs.FedSkewWarning, match="different labels to the same codes of 'v'"):
        assert columns("d")["v"] == [1, 2, 1, 0, 5]


def test_sas_takes_its_labels_from_the_catalog_beside_it(monkeypatch):
    def read_catalog(path, **options):
        """No library writes a catalog. pyreadstat gives its formats' names with their dot."""
        return {}, SimpleNamespace(value_labels={"SEX.": {1.0: Path(path).stem}}, file_encoding=None)

    monkeypatch.setattr(pyreadstat, "read_sas7bcat", read_catalog)
    pyreadstat.write_xport(pd.DataFrame({"v": [1.0]}), "t.xpt", variable_format={"v": "SEX6."})
    assert columns("t.xpt")["v"] == [1]
    Path("one.sas7bcat").touch()
    assert columns("t.xpt")["v"] == ["one"]
    Path("two.sas7bcat").touch()
    with pytest.warns(fs.FedSkewWarning, match="without value labels"):
        assert columns("t.xpt")["v"] == [1]
    for name in ("formats", "t"):
        Path(f"{name}.sas7bcat").touch()
        assert columns("t.xpt")["v"] == [name]


def test_a_transport_file_of_two_data_sets_is_refused():
    pyreadstat.write_xport(pd.DataFrame({"v": [1.0]}), "t.xpt")
    content = Path("t.xpt").read_bytes()
    Path("t.xpt").write_bytes(content + content[240:])
    with pytest.raises(fs.FedSkewError, match="several data sets"):
        fs.read("t.xpt")


def stata_in(encoding, word):
    pd.DataFrame({"v": [word.encode(encoding).decode("latin-1")]}).to_stata("t.dta", write_index=False)
    return "t.dta"


@pytest.mark.parametrize(("encoding", "word"), [("cp1251", "Жук"), ("euc_kr", "서울"), ("hebrew", "שלום")])
def test_an_encoding_can_be_named(encoding, word):
    assert columns(stata_in(encoding, word), encoding=encoding)["v"] == [word]


def test_an_encoding_that_would_come_out_wrong_is_refused():
    with pytest.raises(fs.FedSkewError, match="garbles text in cp1255"):
        fs.read(stata_in("cp1255", "שלום"), encoding="windows-1255")


def test_sites_may_store_a_column_in_different_types():
    Path("d").mkdir()
    pd.DataFrame({"v": np.int32([2**24 + 1])}).to_stata("d/a.dta", write_index=False)
    pd.DataFrame({"v": np.float32([0.5])}).to_stata("d/b.dta", write_index=False)
    assert columns("d")["v"] == [2**24 + 1, 0.5]
    pd.DataFrame({"v": ["text"]}).to_stata("d/c.dta", write_index=False)
    with pytest.raises(fs.FedSkewError, match="Stata files differ in their column types"):
        fs.read("d")


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_is_read_from_a_url(table, tmp_path, name):
    WRITERS[name](table.rename(columns=str.upper), name)
    fsspec.filesystem("memory").put(name, url := f"memory://{tmp_path.name}/{name}")
    assert columns(url) == columns(name)


def test_the_missing_library_is_named(shell, monkeypatch):
    spss("t.sav", [1], {})
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    assert "pip install pyreadstat" in shell.error("split", "t.sav", "--clients", 1, "-o", "s.npz")
