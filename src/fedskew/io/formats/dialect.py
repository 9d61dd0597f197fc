"""How a text table writes its cells: the separator, the quotes and the missing values."""

import codecs
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fedskew.data.spelling import blank
from fedskew.io.formats.text_table import holds_numbers

# Where two fit the lines equally well, the earlier wins: a comma may also mark decimals.
_SEPARATORS = "\t;|,"
# The dialect is found on this many lines.
_FIRST_LINES = 200
# What R, and databases, write without quotes for a missing value.
_BARE_MISSING = ["NA", "NULL", "\\N"]


@dataclass(frozen=True)
class Dialect:
    """`width` cells a line. With `squeezed`, several spaces count as one.

    With `quotes_text`, words such as NA are missing values unless they have quotes.
    """

    separator: str
    width: int
    squeezed: bool
    quotes_text: bool
    decimal_commas: bool

    @classmethod
    def of(cls, opening: bytes, stated: str | None, named: int, is_csv: bool) -> "Dialect":
        """The dialect of a file that starts so. It may have `stated` its separator, and `named` columns."""
        head, squeezed = head_of(opening), False
        separator, width = _separator(head, stated or _SEPARATORS)
        if _is_spaced(head, width, named, is_csv):
            squeezed = b'"' not in opening
            separator, width = _separator(_single_spaced(head) if squeezed else head, " ")
        quotes_text = _quotes_its_text(head, separator)
        return cls(separator, width, squeezed, quotes_text, _has_decimal_commas(head, separator))

    def plain(self, content: bytes) -> bytes:
        """Lines without the spaces that only line up the columns."""
        return _single_spaced(content) if self.squeezed else content

    def parse(self, content: bytes, places: Sequence[int] = ()) -> tuple[Any, list[Any]]:
        """The cells of all columns or of some, and the lines of another width."""
        missing = _BARE_MISSING if self.quotes_text else ()
        return parse(self.plain(content), self.separator, self.width, missing, places)

    def has_bare_marks(self, content: bytes) -> bool:
        """Whether a word such as NA stands alone in a cell, without quotes."""
        return any(_has_cell(content, mark, self.separator) for mark in _BARE_MISSING)

    def last_end(self, content: bytes) -> int:
        """Where the last line ends that does so outside quotes, or 0.

        As Arrow reads them, quotes in an even number change nothing. An odd number closes an open cell.
        It opens one only at a cell's start, and not as in `5" disk`.
        """
        if b'"' not in content:
            return max(content.rfind(b"\n"), content.rfind(b"\r")) + 1
        letters = np.frombuffer(content, np.uint8)
        quotes = np.flatnonzero(letters == ord('"'))
        firsts = np.flatnonzero(np.diff(quotes, prepend=-2) > 1)
        odd = quotes[firsts[np.diff(firsts, append=len(quotes)) % 2 == 1]]
        at_start = (odd == 0) | np.isin(letters[odd - 1], list(f"{self.separator}\r\n".encode()))
        # No cell is open after a run that is not at a cell's start. Later runs open and close in turn.
        counts = np.arange(len(odd) + 1)
        is_open = (counts - np.maximum.accumulate(counts * np.append(False, ~at_start))) % 2 == 1
        ends = np.flatnonzero((letters == ord("\n")) | (letters == ord("\r")))
        return int(ends[~is_open[np.searchsorted(odd, ends)]].max(initial=-1)) + 1


def parse(
    content: bytes, separator: str, width: int, missing: Sequence[str] = (), places: Sequence[int] = ()
) -> tuple[Any, list[Any]]:
    """The lines of this many cells, as text; and the other lines that are not blank.

    Empty cells are missing values, and so are the words in `missing` where they have no quotes.
    """
    odd: list[Any] = []

    def set_aside(row: Any) -> str:
        odd.append(row)
        return "skip"

    names = list(map(str, range(width)))
    cells = pyarrow.csv.read_csv(
        # Arrow would drop a byte order mark at the start of a block, which is not the file's.
        pa.BufferReader(b"\n" + content if content.startswith(codecs.BOM_UTF8) else content),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(content) + 2, column_names=names),
        pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=set_aside),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            include_columns=list(map(str, places)),
            null_values=["", *missing],
            strings_can_be_null=True,
            quoted_strings_can_be_null=not missing,
        ),
    )
    if missing:
        cells = pa.table([blank(each, pc.equal(each, "")) for each in cells.columns], cells.column_names)
    return cells, odd


def head_of(content: bytes, skip_rows: int = 0) -> bytes:
    """The first lines that are not blank."""
    lines = content.splitlines(keepends=True)[skip_rows : skip_rows + _FIRST_LINES]
    return b"".join(line for line in lines if line.strip(b"\r\n\t ;|,")) or b"\n"


def _separator(head: bytes, separators: str) -> tuple[str, int]:
    """The separator that cuts most of the first lines into as many cells, and that number."""
    best = 0.0, separators[0], 1
    for separator in separators:
        whole, cut = parse(head, separator, 1)
        if cut:
            alike, width = max((n, width) for width, n in Counter(row.actual_columns for row in cut).items())
            # A single column of prose has the odd comma too.
            if (share := alike / (len(whole) + len(cut))) > best[0] and alike >= len(whole):
                best = share, separator, width
    return best[1:]


def _single_spaced(content: bytes) -> bytes:
    """Without the spaces that only line up the columns. Those in quotes could not be told from them."""
    if b'"' in content:
        return content
    return re.sub(rb"(?m)^ | (?=\r?$)", b"", re.sub(rb"  +", b" ", content))


def _is_spaced(head: bytes, others: int, named: int, is_csv: bool) -> bool:
    """Whether spaces part the cells, where another separator gives `others` columns and the user `named`.

    One column of names or dates has spaces too. So a table must quote its cells, or have a column of
    numbers. In a file that calls itself CSV, those must begin in the first line.
    """
    if re.match(rb'"[^"\n]*" "', head):
        return True
    if named == others or (others > 1 and not named):
        return False
    head = _single_spaced(head)
    width = _separator(head, " ")[1]
    if named:
        return others == 1 or width == named
    cells, odd = parse(head, " ", width)
    short_header = width > 2 and [(row.number, row.actual_columns) for row in odd] == [(1, width - 1)]
    if width == 1 or (odd and (is_csv or not short_header)):
        return False
    return any(holds_numbers(column if is_csv else column[1:]) for column in cells.columns)


def _has_cell(content: bytes, word: str, separator: str) -> bool:
    """Whether a word stands alone in a cell, without quotes."""
    cell, edge = re.escape(word), re.escape(separator) + r"\r\n"
    # A pattern that begins with the word itself is searched for much faster.
    return bool(re.search(f"{cell}(?<![^{edge}]{cell})(?![^{edge}])".encode(), content))


def _quotes_its_text(head: bytes, separator: str) -> bool:
    """Whether cells below the first line have quotes that they do not need, as all text has from R."""
    edge = re.escape(separator).encode() + rb"\r\n"
    return bool(re.search(rb'[%b]"[^"%b]+"([%b]|$)' % (edge, edge, edge), head[head.find(b"\n") :]))


def _has_decimal_commas(head: bytes, separator: str) -> bool:
    """Whether a cell is a number whose comma cannot mark thousands."""
    edge = re.escape(separator).encode() + rb'"\r\n'
    number = rb"[%b] ?[-+]?[\d.]+,(\d\d?|\d{4,}) ?[%b]" % (edge, edge)
    return separator != "," and bool(re.search(number, head))
