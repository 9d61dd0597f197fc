"""Random CSV and JSON Lines files, with the oddities of real ones anywhere in them."""

import gzip
import json

import numpy as np

_ODD_CELLS = [
    *["", " ", "NA", "?", "n/a", "007", "+5", "1,5", "1,234", "1.234,5", "1e-3", "inf", " 7 ", "true"],
    *["<5", "\N{MINUS SIGN}3", "2024-02-30", "13/01/2024", "2024-05-06 07:08:09", "2024-05-06T07:08Z"],
    *['5" disk', "a\nb", 'say ""\n"no"\r\n', "Total", "é", "\ufeffx", "1.10", "1.1"],
]


def _day(rng, pattern):
    return format((np.datetime64("2000-01-01") + rng.integers(9000)).item(), pattern)


_SPELLINGS = [
    lambda rng: str(rng.integers(-9999, 9999)),
    lambda rng: str(rng.integers(3)),
    lambda rng: f"{rng.normal(0, 50):.{rng.integers(1, 5)}f}",
    lambda rng: f"{rng.uniform(1, 99):.3f}",
    lambda rng: f"{rng.uniform(1, 99):.3f}".replace(".", ","),
    lambda rng: f"{rng.integers(10**7):,}",
    lambda rng: f"{rng.integers(10**4):>{rng.integers(4, 7)}}",
    lambda rng: _day(rng, "%Y-%m-%d"),
    lambda rng: _day(rng, "%d/%m/%Y"),
    lambda rng: f"{rng.integers(1, 13):02}/{rng.integers(1, 13):02}/{rng.integers(1900, 2020)}",
    lambda rng: _day(rng, str(rng.choice(["%Y-%m-%d", "%d.%m.%Y", "%d %b %Y"]))),
    lambda rng: str(rng.choice(["north", "South", "south", "NA"])),
    lambda rng: " ".join(rng.choice(["one", "two,", "3", "four\n", 'a "b"'], 6)),
]


def text_column(rng, rows):
    """Cells in one spelling, and up to three in any other."""
    spell = _SPELLINGS[rng.integers(len(_SPELLINGS))]
    cells = [spell(rng) for _ in range(rows)]
    for row in rng.integers(rows, size=rng.integers(4)):
        cells[row] = _ODD_CELLS[rng.integers(len(_ODD_CELLS))]
    return cells


def _csv(rng, rows, columns):
    separator, end = ",;\t|"[rng.integers(4)], str(rng.choice(["\n", "\r\n", "\r"]))
    quotes_all = rng.random() < 0.3

    def written(cell):
        needs_quotes = set(cell) & {separator, "\n", "\r"}
        return '"' + cell.replace('"', '""') + '"' if needs_quotes or (quotes_all and cell != "NA") else cell

    cells = [text_column(rng, rows) for _ in range(columns)]
    cells += [[f"u{k}" for k in rng.integers(4, size=rows)], list(map(str, rng.integers(3, size=rows)))]
    header = separator.join([*(f"v{j}" for j in range(columns)), "user", "y"])
    lines = [separator.join(map(written, row)) for row in zip(*cells, strict=True)]
    for extra in ("", "  ", separator * (columns + 1), header):
        if rng.random() < 0.3:
            lines.insert(rng.integers(rows), extra)
    return [header, *lines], end


_VALUES = [
    [1, -2, 3],
    [0.5, 1e30, 2],
    [2**53 + 1, 5],
    [True, False],
    ["a", "é\u2028", "}\n{"],
    ["2024-05-06", "2024-05-06 07:08:09"],
    ["1.5", "2", "?"],
    [[], [1, 2]],
    [[0.5], [None, 1]],
    [{"a": 1}, {}],
    [{"b": "2024-05-06", "a": 0.5}],
    [[{"role": "user", "content": "hi"}]],
    [[{"role": "tool", "content": [{"text": "4"}]}]],
    [None],
]


def _json_lines(rng, rows, columns):
    records = [{"user": f"u{rng.integers(4)}", "y": int(rng.integers(3))} for _ in range(rows)]
    for key in (f"v{j}" for j in range(columns)):
        # A key may come late, and may change to a neighbouring type or to any other.
        first = rng.integers(len(_VALUES))
        later = rng.choice([first, first - 1, first - 1, rng.integers(len(_VALUES))])
        start, change = rng.choice([0, rng.integers(rows)]), rng.integers(rows)
        for row in range(start, rows):
            values = _VALUES[first if row < change else later]
            records[row][key] = values[rng.integers(len(values))]
    lines = [json.dumps(record, ensure_ascii=False) + rng.choice(["", "", " ", "\n"]) for record in records]
    return lines, str(rng.choice(["\n", "\r\n"]))


def random_source(seed, form, folder, rows=300):
    """Write one file or two into a new folder, and give the options that read them."""
    rng, options = np.random.default_rng(seed), {}
    if rng.random() < 0.3:
        options["encoding"] = str(rng.choice(["utf-16", "utf-8-sig", "gb18030"]))
    if form == "csv":
        options |= {name: 2 for name in ("skip_rows", "skip_footer") if rng.random() < 0.3}
    packed, columns = rng.random() < 0.3, rng.integers(1, 4)
    folder.mkdir()
    for name in ["a", "b"][: 1 + (rng.random() < 0.3)]:
        lines, end = (_csv if form == "csv" else _json_lines)(rng, rows, columns)
        lines = ["A title"] * options.get("skip_rows", 0) + lines + ["A note"] * options.get("skip_footer", 0)
        content = (end.join(lines) + end * rng.integers(3)).encode(options.get("encoding", "utf-8"))
        (folder / f"{name}.{form}{'.gz' * packed}").write_bytes(gzip.compress(content) if packed else content)
    return options
