"""Files that could be taken for something else."""

import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from PIL import Image

import fedskew as fs

pytestmark = pytest.mark.usefixtures("shell")


def at(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return Path(path)


def columns(name, text, **options):
    Path(name).write_text(text)
    return fs.read(name, **options).x.to_pydict()


@pytest.mark.parametrize("separator", [" ", "   ", "\t", ","])
@pytest.mark.parametrize("name", ["list.txt", "list.csv"])
def test_a_list_of_files_without_a_header_is_pointed_out(name, separator):
    text = "".join(f"pics/a/{n}.jpg{separator}{n % 3}\n" for n in range(9))
    with pytest.warns(fs.FedSkewWarning, match="looks like data.*names="):
        columns(name, text)
    assert columns(name, text, names=["file", "y"])["y"] == [0, 1, 2] * 3


@pytest.mark.parametrize(
    ("name", "text", "wanted"),
    [
        ("t.txt", "age dose\n7 0.5\n12 2\n", {"age": [7, 12], "dose": [0.5, 2]}),
        ("t.data", " age  dose\r\n   7   0.5 \r\n  12     2\r\n", {"age": [7, 12], "dose": [0.5, 2]}),
        ("t.txt", "full name\nAnn Lee\nBo Ek\n", {"full name": ["Ann Lee", "Bo Ek"]}),
        ("t.csv", "the class\nclass 1\nclass 2\n", {"the class": ["class 1", "class 2"]}),
        ("t.txt", "class\nclass 1\nclass 2\n", {"class": ["class 1", "class 2"]}),
        ("t.txt", "room\nA 1\nB 2\n", {"room": ["A 1", "B 2"]}),
        ("t.csv", "land,2020\nDE,1\nFR,2\n", {"land": ["DE", "FR"], "2020": [1, 2]}),
    ],
)
def test_spaces_part_the_cells_only_of_a_table(name, text, wanted):
    assert columns(name, text) == wanted


@pytest.mark.parametrize(
    "text",
    [
        '"v" "y"\n"1" 0.5 "a b"\n"2" NA "c"\n',
        '"v"\t"y"\n"TP53"\t0.5\t"a b"\n"BRCA1"\tNA\t"c"\n',
        "v,y\n1,0.5,a b\n2,,c\n",
        "v,y\n0.5,a b,\n,c,\n",
    ],
)
def test_a_header_that_is_one_cell_short(text):
    assert columns("t.txt", text) == {"v": [0.5, None], "y": ["a b", "c"]}


@pytest.mark.parametrize("text", ["v,y\n1,5,a\n1,7,b\n2,5,a\n", "Patients, 2024\nid,v,y\n1,5,a\n2,7,b\n"])
def test_decimal_commas_and_titles_are_no_row_names(text):
    with pytest.raises(fs.FedSkewError, match="has 2 cells, but most have 3"):
        columns("t.csv", text)


def test_points_mark_thousands_beside_decimal_commas():
    with pytest.warns(fs.FedSkewWarning) as caught:
        found = columns("t.csv", "pay;dose;share;size\n1.234;0,5;0.125;1,234\n12.500;2,25;1.500;5,678\n")
    assert found == {"pay": [1234, 12500], "dose": [0.5, 2.25], "share": [0.125, 1.5], "size": [1.234, 5.678]}
    assert "'1.234' was taken to mark thousands" in str(caught[0].message)
    assert columns("t.csv", "pay;dose\n1.234;0.5\n12.500;2.25\n")["pay"] == [1.234, 12.5]


def test_a_table_with_an_unknown_ending_is_read_once_its_columns_are_named(shell):
    Path("census.test").write_text("25, Private, <=50K\n38, State, >50K\n")
    words = ("split", "census.test", "--label", "pay", "--clients", 1, "-o", "s.npz")
    assert "--names" in shell.error(*words)
    shell(*words, "--names", "age,work,pay")
    assert fs.load("s.npz").classes.tolist() == ["<=50K", ">50K"]


def test_a_part_without_class_folders_is_refused_by_its_cause():
    for path in ("train/n01/images/a", "train/n02/images/b", "val/images/c", "val/images/d"):
        Image.new("L", (4, 4)).save(at(f"tiny/{path}.JPEG"))
    assert fs.read("tiny").y.tolist() == ["n01", "n02"]
    for source in ("tiny:val", "tiny:all"):
        with pytest.raises(fs.FedSkewError, match=":val has no class folders"):
            fs.read(source)
    unlabelled = fs.read("tiny/val/images")
    assert (len(unlabelled), unlabelled.y) == (2, None)
    assert "the only class" in fs.read("tiny/val").notes[0]


@pytest.mark.parametrize("store_schema", [False, True])
def test_sparks_time_stamps_reach_the_year_9999(store_schema):
    days = [datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 2), datetime.datetime(2024, 5, 6, 7)]
    pq.write_table(
        pa.table({"to": days}), "t.parquet", use_deprecated_int96_timestamps=True, store_schema=store_schema
    )
    assert fs.read("t.parquet").x["to"].to_pylist() == days


@pytest.mark.parametrize("source", ["run=1/d", "run=1/d/*/*/*.parquet", "run=1/d/**/*.parquet"])
def test_a_key_folder_that_all_files_share_is_a_column(source):
    for site, last in {"a": 29, "b": 28}.items():
        pq.write_table(
            pa.table({"v": np.linspace(0, last, 30)}), at(f"run=1/d/year=2024/site={site}/0.parquet")
        )
    data = fs.read(source)
    assert data.x.take([0, 30]).to_pydict() == {"v": [0, 0], "year": [2024, 2024], "site": ["a", "b"]}
    assert [row["client"] for row in fs.diagnose(data).by_client] == ["site=a", "site=b"]


@pytest.mark.parametrize("write", [pq.write_table, pa.feather.write_feather])
@pytest.mark.parametrize("order", ["ab", "ba"])
def test_files_that_store_a_column_in_different_types(write, order):
    day = datetime.datetime(2024, 5, 6)
    plain = pa.table({"ward": ["x", "y"], "ill": [0, 1], "seen": [day, day]})
    other = {"ward": plain["ward"].dictionary_encode(), "ill": [False, True], "seen": [day.date()] * 2}
    for name, table in zip(order, [plain, pa.table(other)], strict=True):
        write(table, at(f"d/{name}.{'parquet' if write is pq.write_table else 'feather'}"))
    assert fs.read("d").x.to_pylist() == plain.to_pylist() * 2


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def test_a_workbooks_times_durations_and_merged_cells():
    times = [datetime.time(9, 30), datetime.time(17, 0, 5), None]
    stays = [datetime.timedelta(hours=hours) for hours in (1, 30, 2)]
    book = workbook(["site", "at", "stay"], *zip(["north", None, "south"], times, stays, strict=True))
    book.active.merge_cells("A2:A3")
    book.save("t.xlsx")
    data = fs.read("t.xlsx")
    wanted = {"site": ["north", "north", "south"], "at": times, "stay": [3600, 108_000, 7200]}
    assert data.x.to_pydict() == wanted
    assert data.schema["at"] == ("feature", "date")
    for form in ("csv", "parquet"):
        fs.export(fs.partition(data, clients=1), data, form, form)
    assert pd.read_csv("csv/client_0/train.csv")["at"][0].startswith("09:30:00")
    assert pq.read_table("parquet/client_0/train.parquet")["at"].to_pylist() == times


def test_times_of_day_order_the_rows_and_can_be_classes():
    workbook(["at", "v"], *([datetime.time(hour), 1] for hour in (17, 9, 12))).save("t.xlsx")
    assert fs.partition(fs.read("t.xlsx"), fs.Sorted("at"), clients=3).owner.tolist() == [2, 0, 1]
    fs.partition(data := fs.read("t.xlsx", "at"), clients=1).save("s.npz")
    assert list(map(str, fs.load("s.npz").classes)) == ["09:00:00", "12:00:00", "17:00:00"]
    assert len(fs.load("s.npz").bind(data)[0][1]) == 3


def test_formulas_that_were_stored_as_zeros_are_pointed_out():
    workbook(["a", "twice"], [1, 0], [2, 0]).save("t.xlsx")
    with pytest.warns(fs.FedSkewWarning, match="'twice' has no values, or only zeros"):
        fs.read("t.xlsx")


@pytest.mark.parametrize("source", ["d", "d/**/*.csv"])
def test_files_follow_one_another_by_their_steps_with_capitals_first(source):
    order = ["B", "Z/a", "a/z", "a-b/a", "a0", "c"]
    for name in reversed(order):
        at(f"d/{name}.csv").write_text(f"y\n{name}\n")
    assert fs.read(source, "y").y.tolist() == order


def test_times_that_spaces_cut_in_two_do_not_pass_for_row_names():
    rows = "".join(f"{10 + hour} 2020-01-01 0{hour}:00:00 {hour % 2}\n" for hour in range(9))
    at("t.txt").write_text('"a" "t" "y"\n' + rows)
    with pytest.raises(fs.FedSkewError, match="has 3 cells, but most have 4"):
        fs.read("t.txt")
    at("t.txt").write_text("a t y\n" + rows)
    with pytest.warns(fs.FedSkewWarning, match="a date with a time"):
        fs.read("t.txt")


@pytest.mark.parametrize("delimiter", [" ", ","])
def test_a_first_row_of_numbers_with_exponents_is_not_lost_in_silence(delimiter):
    np.savetxt("x.txt", np.random.default_rng(0).random((60, 3)), delimiter=delimiter)
    with pytest.warns(fs.FedSkewWarning, match="looks like data"):
        fs.read("x.txt")
    assert fs.partition(fs.read("x.txt", names=list("abc")), clients=2).sizes.sum() == 60


def test_the_keys_of_folders_of_csv_files_are_columns():
    for site, rows in (("a", 3), ("b", 5)):
        at(f"d/year=2024/site={site}/data_0.csv").write_text("v,y\n" + "1.5,0\n" * rows)
    source = fs.read("d", "y")
    assert fs.partition(source, fs.Natural("site")).sizes.tolist() == [3, 5]
    assert fs.partition(source, fs.Natural("year")).names.tolist() == [2024]
