"""Settle a schema: first what the user or a saved split says, then the data's metadata, then a guess."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fedskew.core.arrays import Cells
from fedskew.core.errors import LOG, Notes
from fedskew.core.text import UNSPACED, either, joined, listed, option
from fedskew.data.cells import to_arrow
from fedskew.data.columns import encode_with_missing, missing_in
from fedskew.data.schema import Column, Role, Schema
from fedskew.data.table import Table

ID_NAME = re.compile(r"(.*[_ .-])?(?i:id|idx|index|key|uid|uuid)|.*[a-z](Id|ID)")
# What the first columns are called where a frame was saved as CSV with its index.
_UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?|\.\.\.\d+")
_BLANK = re.compile(r"column\d+")
_MOST_LEVELS = 3
# A counter rises in more than this share of the rows, even where several tables were pasted together.
_COUNTING = 0.9
# Fewer distinct strings than this are told apart exactly as categories. Cities and codes have few words.
_FEWEST_TEXTS = 30
_FEWEST_WORDS = 3


def settle(table: Table, known: Schema, notes: Notes) -> Schema:
    """The role of every column, and the kind of every feature. `known` uses the table's own names."""
    columns = {name: _with_role(table.declared(name), known.by_name.get(name)) for name in table.names}
    candidates = [name for name, column in columns.items() if column.role in (None, "feature")]
    head = table.head([name for name in candidates if columns[name].kind is None])
    if table.untyped:
        table.find_witnesses(list(head))
    for name in candidates:
        column = (
            _looked_at(columns[name], head[name], table, len(candidates) == 1)
            if name in head
            else columns[name]
        )
        columns[name] = _with_kind(column, known.by_name.get(name), table, known.version_1, notes)
    undecided = [column for column in columns.values() if column.role is None]
    if not known.version_1 and (index := _unnamed_index(undecided, table)):
        columns |= {name: replace(columns[name], role="index", guessed=True) for name in index}
        undecided = undecided[len(index) :]
        notes.tell(f"Took the unnamed {listed(index)} for a row index. {_overrule()}")
    columns |= {column.name: column for column in _guess_roles(undecided, table, known.version_1, notes)}
    # Columns that this table lacks keep their places, so that the others keep their noise.
    absent = {c.name: replace(c, role="ignored") for c in known.columns if c.name not in columns}
    columns = _with_places(columns | absent)
    if texts := [c.name for c in columns.values() if (c.role, c.kind) == ("feature", "text")]:
        example = either(f"fs.read(..., kinds={{{texts[0]!r}: 'category'}})", f"--kind {texts[0]}=category")
        notes.tell(
            f"Took {listed(texts)} for free text, to be compared by its words. {example} overrules that."
        )
    ordered = [column.name for column in known.features if column.name not in absent]
    schema = Schema(tuple(columns[name] for name in dict.fromkeys([*ordered, *columns])), known.version_1)
    _log_kinds(
        [column for column in schema.features if known.by_name.get(column.name, Column("")).kind is None]
    )
    return schema


def _log_kinds(features: Sequence[Column]) -> None:
    """Say in a line what a table's features were taken for."""
    by_kind = defaultdict(list)
    for column in features:
        by_kind[column.kind].append(column.name)
    if not all(column.is_array for column in features):
        kinds = "; ".join(f"{kind}: {joined(names, 12)}" for kind, names in by_kind.items())
        LOG.info(
            f"Took these for the features. {kinds}. {option('ignore')} and {option('kinds')} overrule that."
        )


def _overrule() -> str:
    return f"To choose the features yourself, name them with {option('x')}."


def _with_role(declared: Column, said: Column | None) -> Column:
    if said is None or said.role is None:
        return declared
    kind = declared.kind if said.role == "feature" else said.kind
    return replace(
        declared,
        role=said.role,
        kind=kind,
        guessed=said.guessed,
        place=said.place,
        unlabelled=said.unlabelled,
    )


def _looked_at(column: Column, cells: Cells, table: Table, alone: bool) -> Column:
    """The kind of a column whose type does not tell, from its first cells."""
    import pyarrow as pa
    import pyarrow.compute as pc

    from fedskew.data.arrow_types import innermost, is_tensor, is_text, message_field
    from fedskew.data.images import may_hold_images, starts_with_image
    from fedskew.data.metadata import column_of_type
    from fedskew.data.spelling import read_text

    cells = to_arrow(cells)
    if may_hold_images(cells.type):
        if starts_with_image(cells):
            return replace(column, kind="image", encoded=True, shifted=True)
        return replace(column, kind="other" if cells.type.num_fields else "category")
    if is_tensor(cells.type):
        # Lists of different lengths are tags or tokens, and no measurements.
        regular = len(pc.unique(pc.list_value_length(cells)).drop_null()) == 1
        return replace(
            column,
            kind="vector" if regular else "other",
            shifted=regular,
            whole=not pa.types.is_floating(innermost(cells.type)[0]),
        )
    inner, depth = innermost(cells.type)
    if message_field(cells.type) is not None:
        return replace(column, kind="text")
    if not is_text(inner):
        return replace(column, kind=column_of_type(column.name, cells.type).kind)
    if depth:
        return replace(column, kind="text" if depth == 1 else "other")
    reading = None if table.untyped else read_text(cells, column.name)
    if reading is None or reading.kind or reading.problem or cells.null_count == len(cells):
        reading = table.reading(column.name)
    if reading.kind != "number":
        return replace(
            column, kind=reading.kind or ("text" if _is_prose(cells, alone) else "category"), reading=reading
        )
    # In a typed table, clean digits were made text on purpose. A "?" or a decimal comma was an accident.
    shifted = table.untyped or reading.remark is not None
    return replace(column, kind="number", reading=reading, shifted=shifted, whole=reading.form == "whole")


def _is_prose(cells: Cells, alone: bool) -> bool:
    """Several words make a text if they seldom repeat. Twice as many need only be varied, or alone."""
    import pyarrow.compute as pc

    texts, rows = pc.unique(cells).drop_null(), len(cells) - cells.null_count
    # Two letters of a script without spaces make about a word.
    words = pc.mean(pc.count_substring_regex(texts, rf"[{UNSPACED}]{{1,2}}|\S*\pL\S*")).as_py() or 0
    seldom = len(texts) > min(max(_FEWEST_TEXTS, rows / 20), rows / 2)
    long = words >= 2 * _FEWEST_WORDS and (alone or len(texts) > _FEWEST_TEXTS)
    return long or (seldom and words >= _FEWEST_WORDS)


def _with_kind(found: Column, said: Column | None, table: Table, version_1: bool, notes: Notes) -> Column:
    """What was said of a column's kind holds, as far as this container's cells can be read that way."""
    if version_1 and found.reading is not None and not table.untyped:
        return replace(found, shifted=False)
    if said is None or said.kind is None:
        return found
    found = replace(found, kind_stated=said.kind_stated)
    if said.kind == found.kind:
        whole = found.whole if said.whole is None else said.whole
        reading = found.reading
        if reading and reading.form == "whole" and whole is False:
            reading = replace(reading, form="point")
        shifted = found.shifted if said.shifted is None else said.shifted
        return replace(
            found, shifted=shifted and (found.shifted or bool(reading)), whole=whole, reading=reading
        )
    if found.is_array and said.is_array:
        return replace(found, kind=said.kind)
    if said.kind in ("category", "text") and not found.is_array and found.kind != "other":
        from fedskew.data.spelling import Reading

        plain = None if found.reading is None else Reading()
        return replace(found, kind=said.kind, shifted=False, reading=plain)
    if said.kind == "number" and found.class_names:
        return replace(found, kind="number", shifted=True)
    if said.shifted:
        cause = None if found.reading is None else found.reading.problem or found.reading.remark
        notes.warn(
            f"Column {found.name!r} should be of the kind {said.kind}, but reads as {found.kind}, so no "
            f"shift touches it. {cause or ''}".strip()
        )
    return replace(found, shifted=False)


def is_unnamed(name: str, table: Table) -> bool:
    """Whether a column's name stands for an empty heading."""
    return bool(_UNNAMED.fullmatch(name) or (table.untyped and _BLANK.fullmatch(name)))


def _unnamed_index(undecided: Sequence[Column], table: Table) -> list[str]:
    """The first columns, if they have no names of their own while the others do."""
    unnamed = [name for name in table.names if is_unnamed(name, table)]
    first = undecided[: len(unnamed)]
    leading = unnamed == [column.name for column in first] == list(table.names[: len(unnamed)])
    few = 0 < len(unnamed) <= _MOST_LEVELS and len(unnamed) < len(undecided)
    if not (leading and few) or any(c.is_array or c.kind == "other" or c.whole is False for c in first):
        return []
    return unnamed if len(unnamed) > 1 or _names_rows(first[0], table) else []


def _names_rows(column: Column, table: Table) -> bool:
    """Whether a column's values seldom repeat within a file, or count up and now and then start again."""
    cells = column.typed(to_arrow(table.head([column.name])[column.name]))
    rows = np.flatnonzero(~missing_in(cells))
    codes = encode_with_missing(cells).codes[rows].astype(np.int64)
    file = np.searchsorted(np.cumsum(table.lengths), rows, side="right")
    distinct = len(np.unique(file * len(cells) + codes))
    return bool(not len(rows) or distinct > len(rows) / 2 or np.mean(np.diff(codes) > 0) > _COUNTING)


def _guess_roles(columns: list[Column], table: Table, version_1: bool, notes: Notes) -> list[Column]:
    """Every column is a feature, except for what only describes the images or vectors beside it."""
    arrays = [column for column in columns if column.is_array]
    alone = any(column.kind == "image" for column in arrays)
    if version_1 and not any(column.encoded for column in arrays):
        alone = table.gives_arrays and len(arrays) == 1
        if not alone:
            return [replace(c, role="feature", shifted=c.shifted and not c.is_array) for c in columns]
    images = [column.name for column in arrays if column.kind == "image"]

    def role(column: Column) -> Role:
        if not arrays or column.name in images or (column.is_array and not images):
            return "feature"
        if ID_NAME.fullmatch(column.name) and column.whole is not False:
            return "id"
        # Beside an embedding, text is what was embedded, and a ClassLabel is another label.
        return "ignored" if alone or column.class_names or column.kind in ("text", "other") else "feature"

    guessed = [replace(column, role=role(column), guessed=True) for column in columns]
    if not version_1 and sum(bool(c.shifted) for c in guessed if c.role == "feature") > 1:
        # Beside other numbers, lists of whole numbers are tokens, masks or tags.
        guessed = [replace(c, shifted=False) if c.kind == "vector" and c.whole else c for c in guessed]
    if others := [column.name for column in guessed if column.role != "feature"]:
        kept = [column.name for column in guessed if column.role == "feature"]
        notes.tell(f"Took {listed(kept)} for the features, and left out {listed(others)}. {_overrule()}")
    return guessed


def _with_places(columns: Mapping[str, Column]) -> dict[str, Column]:
    """Give places to the numbers that shifts may touch, in the table's order and after the saved ones."""
    free = 1 + max((column.place for column in columns.values() if column.place is not None), default=-1)
    new = [
        column
        for column in columns.values()
        if (column.role, column.kind, column.place) == ("feature", "number", None) and column.shifted
    ]
    return {**columns, **{column.name: replace(column, place=free + j) for j, column in enumerate(new)}}
