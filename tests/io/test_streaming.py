"""Text files that are read block by block give what they give in one go."""

import gzip
import json
import pickle
from contextlib import contextmanager
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fedskew as fs
from fedskew.data.arrow_types import mapped_type

from support.text_files import random_source

pytestmark = pytest.mark.usefixtures("shell")


@contextmanager
def in_blocks(size=1500, held=0):
    """Small files take the paths of large ones."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fedskew.io.formats.text_blocks.BLOCK_BYTES", size)
        patch.setattr("fedskew.io.formats.scanned.HELD_BYTES", held)
        patch.setattr("fedskew.io.formats.scanned.BATCH_BYTES", 2 * size)
        yield


def content(table):
    """A table's types and values. Old versions of Arrow sort the keys of some objects."""

    def sort(kind):
        return pa.struct(sorted(kind, key=str)) if pa.types.is_struct(kind) else kind

    return [(entry.name, mapped_type(entry.type, sort)) for entry in table.schema], table.to_pylist()


def exported(folder):
    files = sorted(Path(folder).glob("client_*/*"))
    return [
        content(pq.read_table(file)) if file.suffix == ".parquet" else file.read_bytes() for file in files
    ]


def outcome(seed, form, options, out):
    """The table, the notes, a split and its exports."""
    try:
        data = fs.read("data", "y", **options)
    except fs.FedSkewError:
        return None
    part = fs.partition(data, fs.Natural("user"), shifts=[fs.LabelNoise(0.3)][: seed % 2])
    for each in (form, "parquet"):
        fs.export(part, data, out / each, each)
    manifest = json.loads((out / form / "manifest.json").read_text())
    exports = manifest, exported(out / form), exported(out / "parquet")
    return content(data.x), data.schema, data.notes, part, exports


@pytest.mark.filterwarnings("ignore::fedskew.FedSkewWarning")
@pytest.mark.parametrize("form", ["csv", "jsonl"])
@pytest.mark.parametrize("seed", range(40))
def test_small_blocks_give_what_one_block_gives(seed, form, monkeypatch):
    # A real block has all the lines that show the dialect.
    monkeypatch.setattr("fedskew.io.formats.dialect._FIRST_LINES", 8)
    options = random_source(seed, form, Path("data"))
    whole = outcome(seed, form, options, Path("whole"))
    with in_blocks(held=[0, 6000, 1 << 20][seed % 3]):
        assert outcome(seed, form, options, Path("blocks")) == whole
    assert whole is not None or form == "jsonl"


def lines(*values):
    return "".join(json.dumps({"v": value, "w": "a"}) + "\n" for value in values)


@pytest.mark.parametrize("held", [0, 1 << 20])
@pytest.mark.parametrize(
    ("early", "late", "wanted"),
    [
        (1, 0.5, [1.0, 0.5]),
        (None, "a", [None, "a"]),
        ("2024-05-06", "soon", ["2024-05-06", "soon"]),
        ({"a": 1}, {"b": "x"}, [{"a": 1, "b": None}, {"a": None, "b": "x"}]),
        ([None, 1], [None, 0.5], [[None, 1], [None, 0.5]]),
        ([None], [2], [[None], [2]]),
        ("a", [1], ['"a"', "[1]"]),
    ],
)
def test_a_key_whose_type_changes_late(early, late, wanted, held):
    Path("t.jsonl").write_text(lines(*[early] * 900, late))
    with in_blocks(held=held):
        assert fs.read("t.jsonl").x["v"].to_pylist()[::900] == wanted


ROWS = "".join(f"{n},{n % 2}\n" for n in range(900))


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("t.jsonl", lines(*[1] * 900, "a"), "changed from number to string in row 900"),
        ("t.jsonl", lines(*[1] * 900) + '{"v": 1', "cannot be read as JSON Lines"),
        ("t.csv", f"v,y\n{ROWS}1,2,3\n", "'1,2,3' has 3 cells"),
        ("t.csv", f'v,y\n{ROWS}1,"open\n{ROWS}', "never closed"),
        ("t.csv", f"v,y\n{ROWS}caf\xe9,1\n", "not UTF-8 text"),
        (
            "t.csv",
            f"v,y,\n{ROWS}".replace("\n", ",\n").replace(",,", ",") + "1,2,3\n",
            "column 3 has no name",
        ),
        ("t.csv", "v,y\n" + ROWS.replace(",", ",1,") + "0,1,0\n", "'v,y' has 2 cells"),
        ("t.txt", f"v,y\n{ROWS}".replace(",", "   ") + '"a  b" 1\n', "later has quotes"),
    ],
    ids=range(8),
)
def test_what_contradicts_the_first_block_is_named(name, text, words):
    Path(name).write_bytes(text.encode("latin-1"))
    with in_blocks(), pytest.raises(fs.FedSkewError, match=words):
        fs.read(name)


def test_an_open_quote_does_not_bring_the_whole_file_into_memory(monkeypatch):
    monkeypatch.setattr("fedskew.io.formats.text_blocks._LONGEST_RECORD", 5000)
    Path("t.csv").write_text(f'v,y\n{ROWS}1,"open\n{ROWS * 9}')
    with in_blocks(), pytest.raises(fs.FedSkewError, match=r"starts with .1,.open.*is longer than"):
        fs.read("t.csv")


def test_a_packed_file_that_was_cut_short_is_refused():
    Path("t.csv.gz").write_bytes(gzip.compress(f"v,y\n{ROWS}".encode())[:-200])
    with in_blocks(), pytest.raises(fs.FedSkewError, match=r"t\.csv\.gz cannot be read"):
        fs.read("t.csv.gz")


@pytest.mark.parametrize(
    ("end", "words"),
    [
        ("Total,9\n", "looks like a total"),
        ("v,y\n3,1\n", "repeat the header"),
        ("a,1\nNA,0\n", "NA in 1 row"),
    ],
)
def test_what_is_odd_in_the_last_block_is_pointed_out(end, words):
    Path("t.csv").write_text(f"v,y\n{ROWS}{end}")
    with in_blocks(), pytest.warns(fs.FedSkewWarning, match=words):
        fs.read("t.csv")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le"])
def test_utf_16_needs_no_byte_order_mark(encoding):
    Path("t.csv").write_text(f"v,y\n{ROWS}", encoding)
    with in_blocks():
        assert fs.read("t.csv", encoding="utf-16").x["v"].to_pylist() == list(range(900))


@pytest.fixture(params=["t.csv", "t.csv.gz", "t.jsonl", "t.jsonl.gz", "t.json"])
def saved(request, clinics):
    name = request.param
    if ".csv" in name:
        clinics.to_csv(name, index=False)
    else:
        clinics.to_json(name, orient="records", lines=True)
    return name


def test_a_split_by_a_narrow_column_reads_the_file_once():
    pd.DataFrame({"user": np.arange(900) % 3, "text": "word " * 40}).to_csv("t.csv", index=False)
    with in_blocks(held=20_000):
        data = fs.read("t.csv")
    Path("t.csv").unlink()
    assert fs.partition(data, fs.Natural("user")).sizes.tolist() == [300] * 3
    with pytest.raises(fs.FedSkewError, match="changed while it was in use"):
        data.x  # noqa: B018


def test_clients_are_read_again_and_again_and_in_another_process(saved):
    part = fs.partition(whole := fs.read(saved, "grade"), clients=4)
    with in_blocks(4000):
        clients = part.bind(fs.read(saved, "grade"))
        for each in (clients, clients, pickle.loads(pickle.dumps(clients))):
            assert [each[k][0] for k in range(4)] == [part.bind(whole)[k][0] for k in range(4)]


@pytest.mark.filterwarnings("ignore::fedskew.FedSkewWarning")
def test_a_diagnosis_and_a_summary_are_those_of_the_file_in_memory(saved, shell):
    shell("survey", "study", "--label", "grade", "--ignore", "id")

    def said():
        diagnoses = [
            shell("diagnose", saved, "--label", "grade", *flags, "--json").stdout
            for flags in (["--client", "site"], ["--against", saved])
        ]
        shell("summarize", "study/request-1.npz", saved, "--name", "a", "--force")
        return diagnoses, shell("show", "a-1.npz").stdout

    whole = said()
    with in_blocks(16_000):
        assert said() == whole


def test_files_in_a_store_are_streamed(saved, tmp_path):
    url = f"memory://{tmp_path.name}/{saved}"
    fsspec.filesystem("memory").pipe(url, Path(saved).read_bytes())
    part, form = fs.partition(whole := fs.read(saved, "grade"), clients=3), "jsonl"
    fs.export(part, whole, "whole", form)
    with in_blocks(4000):
        fs.export(part, data := fs.read(url, "grade"), "blocks", form)
        assert data.x == whole.x
    assert exported("blocks") == exported("whole")


def test_a_store_is_asked_only_for_the_parquet_columns_that_a_split_needs(s3):
    rng = np.random.default_rng(0)
    table = pa.table({"user": np.arange(40_000) % 3} | {f"v{j}": rng.random(40_000) for j in range(20)})
    pq.write_table(table, "t.parquet", row_group_size=10_000)
    s3.files.put_file("t.parquet", f"{s3.url}/t.parquet")
    ranges = []
    s3.refuses = lambda request: request.range and ranges.extend(request.range.ranges)
    data = fs.read(f"{s3.url}/t.parquet")
    assert len(fs.partition(data, fs.Natural("user"))) == 3
    assert 0 < sum(stop - start for start, stop in ranges) < Path("t.parquet").stat().st_size / 20
    ranges.clear()
    assert data.x == table
    assert len(ranges) == 4


def test_records_that_take_several_lines_are_exported_with_one_each(shell):
    records = [{"y": n % 2, "text": "a\nb }", "more": {"n": n}} for n in range(6)]
    Path("t.jsonl").write_text("\n".join(json.dumps(each, indent=2) for each in records))
    part = fs.partition(fs.read("t.jsonl", "y"), clients=2)
    fs.export(part, "t.jsonl", "out", "jsonl")
    lines = Path("out/client_1/train.jsonl").read_text().splitlines()
    assert list(map(json.loads, lines)) == [records[row] for row in part[1]]


@pytest.mark.parametrize("block_bytes", [200, 1 << 20])
def test_long_ids_in_json_stay_exact_or_get_a_warning(shell, monkeypatch, block_bytes):
    monkeypatch.setattr("fedskew.io.formats.text_blocks.BLOCK_BYTES", block_bytes)

    def names(ids):
        Path("t.jsonl").write_text("".join(f'{{"user": {each}, "y": 1}}\n' for each in ids))
        return fs.partition(fs.read("t.jsonl", "y"), fs.Natural("user")).names.tolist()

    ids = [*range(30), 2**53 + 1, *range(2**64 - 5, 2**64)]
    assert names(ids) == ids
    assert names([*range(30), 1e30])[-1] == 1e30
    with pytest.warns(fs.FedSkewWarning, match="more than 15 digits in 'user'"):
        names([2**53 + 1, *range(30), 0.5])
