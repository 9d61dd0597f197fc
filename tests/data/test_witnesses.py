"""A column of text is read from its witnesses as it is from all its cells."""

import numpy as np
import pyarrow as pa
import pytest

from fedskew.core.arrays import chunks
from fedskew.data.spelling import read_counted, read_text
from fedskew.data.witnesses import together, witnesses_of

from support.text_files import text_column


def witnesses(cells, step):
    return together([witnesses_of(cells[rows]) for rows in chunks(len(cells), step)])


@pytest.mark.parametrize("seed", range(60))
def test_witnesses_give_the_reading_of_the_whole_column(seed):
    rng = np.random.default_rng(seed)
    first, second = text_column(rng, 6000), text_column(rng, rng.choice([1, 3000]))
    cells = pa.array(first + second * (seed % 2))
    for step in (700, 2500, len(cells)):
        found = witnesses(cells, step)
        assert sum(found.field("counts").to_pylist()) == len(cells)
        for decimal_commas in (False, True):
            assert read_counted(found, "v", decimal_commas) == read_text(cells, "v", decimal_commas)


@pytest.mark.parametrize(
    "spell",
    [
        lambda numbers: numbers / 7,
        lambda numbers: np.datetime64("2000-01-01T00:00") + numbers,
        lambda numbers: np.char.add("2024-05-06 user ", numbers.astype(str)),
    ],
    ids=["numbers", "times", "log lines"],
)
def test_ten_times_the_rows_have_no_more_witnesses(spell):
    few, many = (witnesses(pa.array(spell(np.arange(n)).astype(str)), 10_000) for n in (20_000, 200_000))
    assert len(many) < 1.1 * len(few) < 6000
