"""What each column is for, and what it holds."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

from fedskew.core.arrays import Cells
from fedskew.core.errors import FedSkewError
from fedskew.core.text import listed

if TYPE_CHECKING:
    from fedskew.data.spelling import Reading

Role: TypeAlias = Literal["label", "feature", "id", "index", "ignored"]
Kind: TypeAlias = Literal["number", "category", "text", "date", "image", "vector", "other"]

ARRAY_KINDS = ("image", "vector")
# The other fields describe one container, and are found again for each.
_SAVED = ("name", "role", "kind", "guessed", "shifted", "place", "whole", "unlabelled")


@dataclass(frozen=True)
class Column:
    """What is known of a column. None means that nobody has said or looked yet.

    Attributes
    ----------
    guessed
        Whether the role is a guess, as opposed to the user's word or the data's metadata.
    kind_stated
        Whether the user has given the kind for this very data. Its values are then taken as they stand.
    shifted, place
        Whether feature shifts may touch it and, for a number, its place among those that they may. Its
        noise follows that place, so the order of a table's columns does not matter.
    whole
        True for whole numbers spelled as text, and False for floats. pandas reads the first as the second
        if some are missing, and both must be rounded alike.
    unlabelled
        Whether the label -1 means that a row has none.
    class_names
        The names of the values 0, 1, 2 and so on.
    shape
        The shape of a cell, if it is known without reading one.
    encoded, mode
        Whether cells are image files, and the Pillow mode that the data asks for.
    reading
        How its text spells numbers, dates or truth values.
    """

    name: str
    role: Role | None = None
    kind: Kind | None = None
    guessed: bool = False
    shifted: bool | None = None
    place: int | None = None
    whole: bool | None = None
    unlabelled: bool | None = None
    class_names: tuple[str, ...] | None = None
    shape: tuple[int, ...] | None = None
    encoded: bool = False
    mode: str | None = None
    reading: "Reading | None" = None
    kind_stated: bool = False

    @property
    def is_array(self) -> bool:
        """Whether a cell is an image or a vector."""
        return self.kind in ARRAY_KINDS

    def typed(self, cells: Cells) -> Cells:
        """Arrow cells, with text as the values that it spells."""
        return cells if self.reading is None else self.reading.typed(cells)


@dataclass(frozen=True)
class Schema:
    """What is known of a table's columns: all of it once `settle` has run, and before that, what was said.

    `version_1` marks a split that was saved before there were schemas. Its shifts keep their columns.
    """

    columns: tuple[Column, ...] = ()
    version_1: bool = False

    @cached_property
    def by_name(self) -> Mapping[str, Column]:
        """The columns by their names."""
        return {column.name: column for column in self.columns}

    @cached_property
    def features(self) -> tuple[Column, ...]:
        """The feature columns, in the order in which the user named them, or else the table's."""
        return tuple(column for column in self.columns if column.role == "feature")

    @cached_property
    def label(self) -> str | None:
        """The label column's name."""
        return next((column.name for column in self.columns if column.role == "label"), None)

    def saying(self, names: Iterable[str], **facts: Any) -> "Schema":
        """The schema with these facts about these columns."""
        told = {name: replace(self.by_name.get(name) or Column(name), **facts) for name in names}
        return replace(self, columns=tuple({**self.by_name, **told}.values()))

    def to_plain(self) -> dict[str, Any]:
        """What `json` can write."""
        columns = [{key: getattr(column, key) for key in _SAVED} for column in self.columns]
        return {"columns": columns, "version_1": self.version_1}

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "Schema":
        """Undo `to_plain`."""
        columns = tuple(Column(**{key: entry[key] for key in _SAVED}) for entry in plain["columns"])
        for column in columns:
            known = column.role in (None, *get_args(Role)) and column.kind in (None, *get_args(Kind))
            if not known or not 0 <= (column.place or 0) < len(columns):
                raise ValueError(f"its schema makes no sense of the column {column.name!r}")
        return cls(columns, plain["version_1"])


def check_class_names(a: Column, b: Column, where: str) -> None:
    """Fail if two sets of rows give one column's numbers different meanings."""
    if any(x != y for x, y in zip(a.class_names or (), b.class_names or (), strict=False)):
        raise FedSkewError(
            f"{where} number the classes of {a.name!r} differently: {listed(a.class_names or (), 4)}, and "
            f"{listed(b.class_names or (), 4)}. Give them the same ClassLabel."
        )
