"""A few of a text column's values, from which it is read as it would be from all of them.

Values of one sort give the same answer to every question that `spelling.py` asks. So the first of each sort
can stand for the others, and memory does not grow with the rows.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedskew.core.arrays import Array, Cells, Codes, Mask, Rows, group, places_within
from fedskew.data.arrow_types import one_array
from fedskew.data.spelling import MOST_COMPARED, date_shapes, date_tests, present, traits

# Of plain numbers, no message names any but the first few.
_NUMERAL = r"^-?\d+([.,]\d+)?$"


def witnesses_of(cells: Cells) -> Cells:
    """Witnesses for some cells: `values` in the order in which they come, and the `counts` they stand for."""
    values = one_array(cells.cast(pa.string()).drop_null())
    counted = _fewer_numerals(values) or pc.value_counts(values)
    return together([counted]) if len(counted) > 4 * MOST_COMPARED else counted


def _fewer_numerals(values: Cells) -> Cells | None:
    """A short cut for measurements, whose first rows already have too many values to be compared."""
    head = MOST_COMPARED * 3 // 2
    if (distinct := len(pc.unique(values[:head]))) <= MOST_COMPARED:
        return None
    outlines, firsts = _outlines(values)
    kept = ~np.asarray(pc.match_substring_regex(values.take(firsts), _NUMERAL))[outlines]
    if distinct - kept[:head].sum() <= MOST_COMPARED:
        return None
    kept[:head] = kept[firsts] = True
    return _only(kept, values, np.ones(len(values), np.int64), outlines, firsts)


def _only(kept: Mask, values: Cells, counts: Array, codes: Codes, firsts: Rows) -> Cells:
    """The kept values. The first of each code also counts for those that are left out."""
    counts[firsts] += np.bincount(codes, counts * ~kept).astype(np.int64)
    return pa.StructArray.from_arrays([values.filter(kept), counts[kept]], ["values", "counts"])


def together(parts: Sequence[Cells]) -> Cells:
    """Witnesses for consecutive parts of a column, from those of each."""
    counted = pa.concat_arrays(parts)
    coded = counted.field("values").dictionary_encode()
    counts = np.bincount(coded.indices, counted.field("counts"), len(coded.dictionary))
    values, counts = coded.dictionary, counts.astype(np.int64)
    if len(values) <= MOST_COMPARED:
        return pa.StructArray.from_arrays([values, counts], ["values", "counts"])
    outlines, firsts = _outlines(values)
    examples = values.take(firsts)
    sorts = _sorts(examples)[outlines]
    order, sizes = group(sorts), np.bincount(sorts)
    kept = np.zeros(len(values), bool)
    kept[order[places_within(sizes) <= MOST_COMPARED]] = True
    kept[list(_odd_dates(values, examples, outlines))] = True
    return _only(kept, values, counts, sorts, order[np.cumsum(sizes) - sizes])


def _outlines(values: Cells) -> tuple[Codes, Rows]:
    """One code for values that differ only in which digits they have, and the first row of each code.

    A leading zero is told from other digits. This spares asking millions of numbers the same questions.
    """
    _, offsets, content = values.buffers()
    starts = np.frombuffer(offsets, np.int32)[values.offset :][: len(values) + 1]
    letters = np.frombuffer(content, np.uint8)[: starts[-1]]
    digit = letters - ord("0") < 10
    after_digit = np.append(False, digit)
    after_digit[starts] = False
    blurred = digit & (after_digit[:-1] | (letters != ord("0")))
    # No text has the byte 255.
    buffers = [None, pa.py_buffer(starts), pa.py_buffer(letters | -blurred.view(np.uint8))]
    codes = np.asarray(pa.Array.from_buffers(pa.binary(), len(values), buffers).dictionary_encode().indices)
    return codes, np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))


def _sorts(values: Cells) -> Codes:
    """A code for each value's sort. Outer spaces count, so that a sort's values differ without them too."""
    key = np.zeros(len(values), np.int64)
    for answer in traits(values):
        key = 2 * key + np.asarray(answer.fill_null(False))
    for trim in (pc.utf8_ltrim_whitespace, pc.utf8_rtrim_whitespace):
        spaces = pc.subtract(pc.binary_length(values), pc.binary_length(trim(values)))
        key = 256 * key + np.asarray(spaces) % 256
    return np.unique(key, return_inverse=True)[1]


def _odd_dates(values: Cells, examples: Cells, outlines: Codes) -> Iterator[int]:
    """For each shape of date and each way to read it, the first row that rules that way out."""
    examples = present(examples)
    if not (tests := date_tests(examples.drop_null())):
        return
    shapes = date_shapes(examples).dictionary_encode()
    shape_of_row = np.asarray(shapes.indices.fill_null(-1))[outlines]
    for shape in range(len(shapes.dictionary)):
        rows = np.flatnonzero(shape_of_row == shape)
        text = pc.utf8_trim_whitespace(values.take(rows))
        failures = [_first_failure(text, test) for test in tests]
        yield from (rows[place] for place in failures if place is not None)
        if None not in failures:
            # These are no dates, and then neither is the column.
            return


def _first_failure(text: Cells, test: Callable[[Cells], bool]) -> int | None:
    if not test(text[:1]):
        return 0
    return None if test(text) else bisect_left(range(len(text)), True, key=lambda j: not test(text[: j + 1]))
