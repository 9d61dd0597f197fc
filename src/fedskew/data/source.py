"""Source, which `fs.read` gives, and the names of a data set's parts."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fedskew.core.arrays import Array
from fedskew.core.errors import Notes
from fedskew.core.text import listed, plural
from fedskew.data.columns import as_numpy
from fedskew.data.data import Data

_WORDS = {
    "train": ("train", "training", "trainset"),
    "val": ("val", "valid", "validation", "dev", "eval"),
    "test": ("test", "testing", "testset", "t10k"),
}
# A source's `:all` joins them in this order.
PARTS = tuple(_WORDS)
_PART_OF = {word: part for part, words in _WORDS.items() for word in words}


def part_called(word: str) -> str | None:
    """The part that a word stands for."""
    return _PART_OF.get(word.strip().lower())


class Source:
    """Data that `read` has opened. You can pass it wherever fedskew takes a table.

    `len(source)` is its number of rows. Parquet, CSV and JSON Lines files are streamed, so such a source
    may be larger than memory. They must stay as they are while it is in use.

    Examples
    --------
    >>> import fedskew as fs
    >>> digits = fs.read("digits")
    >>> len(digits), digits.x.shape, digits.y[:3].tolist()
    (1797, (1797, 8, 8), [0, 1, 2])
    >>> digits.schema
    {'x': ('feature', 'image'), 'label': ('label', None)}
    """

    def __init__(self, data: Data) -> None:
        self._data = data

    def __fedskew_data__(self) -> Data:
        """The data behind it, with notes of its own, so that using a source does not change it."""
        return replace(self._data, notes=Notes(self._data.notes))

    def __len__(self) -> int:
        return self._data.rows

    @cached_property
    def x(self) -> Any:
        """The features of all rows, read into memory, or None if there are no features.

        They come as an array if they are one column of images or vectors, and otherwise as a table.
        """
        return self._data.as_x(np.arange(len(self)), {}) if self._data.schema.features else None

    @cached_property
    def y(self) -> Array | None:
        """The labels of all rows, or None if there is no label column."""
        labels = self._data.labels()
        return None if labels is None else np.array(as_numpy(labels))

    @property
    def schema(self) -> dict[str, tuple[str | None, str | None]]:
        """Each column's role and kind, such as `("feature", "number")`. Only features have a kind."""
        columns = (self._data.schema.by_name[name] for name in self._data.table.names)
        return {c.name: (c.role, c.kind if c.role == "feature" else None) for c in columns}

    @property
    def notes(self) -> tuple[str, ...]:
        """What was guessed about the files and the columns, and how to overrule it."""
        self._data.schema  # noqa: B018 - settling the schema adds its guesses
        return tuple(self._data.notes)

    def __repr__(self) -> str:
        label = self._data.known.label
        labelled = f", labelled by {label!r}" if label else ""
        return f"<Source of {plural(len(self), 'row')}: {listed(self._data.table.names)}{labelled}>"
