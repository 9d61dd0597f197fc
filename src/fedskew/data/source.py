"""Source: what `fs.read` gives."""

from functools import cached_property
from typing import Any

import numpy as np

from fedskew.core.text import listed, plural
from fedskew.core.types import Array
from fedskew.data.columns import as_numpy
from fedskew.data.data import Data


class Source:
    """Data that `read` has opened. Pass it wherever fedskew takes a table.

    Nothing is read until it is needed, so a source may be larger than memory.

    Examples
    --------
    >>> digits = fs.read("digits")
    >>> len(digits), digits.x.shape, digits.y[:3].tolist(), digits.schema
    (1797, (1797, 8, 8), [0, 1, 2], {'x': ('feature', 'image'), 'label': ('label', None)})
    """

    def __init__(self, data: Data) -> None:
        self._data = data

    def __len__(self) -> int:
        return self._data.rows

    @cached_property
    def x(self) -> Any:
        """All features: an array if they are one image or vector column, or else a table. None if none."""
        return self._data.as_x(np.arange(len(self)), {}) if self._data.schema.features else None

    @cached_property
    def y(self) -> Array | None:
        """All labels, or None if there is no label column."""
        labels = self._data.labels()
        return None if labels is None else np.array(as_numpy(labels))

    @property
    def schema(self) -> dict[str, tuple[str | None, str | None]]:
        """What each column is taken for, as (role, kind). Only features have a kind."""
        columns = (self._data.schema.by_name[name] for name in self._data.table.names)
        return {c.name: (c.role, c.kind if c.role == "feature" else None) for c in columns}

    @property
    def notes(self) -> tuple[str, ...]:
        """What was guessed about the files and the columns, and how to overrule it."""
        self._data.schema  # noqa: B018 - settling the schema adds its guesses
        return tuple(self._data.notes)

    def __repr__(self) -> str:
        label = self._data.known.label
        columns = listed(self._data.table.names)
        return (
            f"<Source of {plural(len(self), 'row')}: {columns}{f', labelled by {label!r}' if label else ''}>"
        )
