"""What a format is: how its files are known, read and written."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from fedskew.core.arrays import Cells
from fedskew.core.checks import check_whole
from fedskew.core.errors import FedSkewError, Notes
from fedskew.core.locations import common_folder
from fedskew.core.text import listed, option
from fedskew.data.columns import decoded
from fedskew.data.data import Data
from fedskew.data.schema import Column, check_class_names
from fedskew.data.table import Table, check_names
from fedskew.splitting.state import State
from fedskew.splitting.target import TargetKind

# Columns that an export adds for a writer that asks: a row's number, its class's rank, and its own text.
ROW, RANK, ORIGINAL = "\0row", "\0rank", "\0original"


@dataclass(frozen=True)
class Options:
    """What the user says of the files. `fs.read` describes each."""

    encoding: str | None = None
    names: Sequence[str] | None = None
    skip_rows: int = 0
    skip_footer: int = 0
    sheet: str | None = None

    def __post_init__(self) -> None:
        check_whole("skip_rows", self.skip_rows, 0)
        check_whole("skip_footer", self.skip_footer, 0)
        try:
            b"a".decode(self.encoding or "utf-8", "ignore")
        except LookupError:
            raise FedSkewError(
                f"There is no encoding {self.encoding!r}. Try latin-1, cp1252, gbk or utf-16."
            ) from None


@dataclass(frozen=True)
class Files:
    """The files to read, in order.

    `steps` are their paths below the source's folder, less the folders that name a part. `runs` numbers
    each file's part. `parts` are those to read from inside the files, for a format that has them there.
    `root` is the folder that the user has named, and `unread` has the steps of the other parts' files.
    """

    paths: Sequence[Path]
    steps: Sequence[tuple[str, ...]]
    runs: Sequence[int]
    parts: Sequence[str]
    options: Options
    notes: Notes
    root: Path | None = None
    unread: Sequence[tuple[str, ...]] = ()

    def text(self, path: Path) -> bytes:
        """A text file's content, unpacked, as UTF-8."""
        from fedskew.io.formats.text_blocks import TextFile

        _, first, rest = TextFile(path, self.options.encoding).opening()
        return b"".join([first, *rest])


@dataclass(frozen=True)
class Content:
    """A source's table. Its rows come in runs of these `lengths`: one a file, unless `clients` names them."""

    table: Table
    lengths: Sequence[int] = ()
    clients: Sequence[Any] | None = None


@dataclass(frozen=True)
class ExportPlan:
    """What a writer knows of the Arrow tables that it gets, whatever container their rows came from.

    Attributes
    ----------
    features
        The names of the feature columns, in the table's order. Only a writer that `decodes` gets them.
    arrays
        The features that hold images or vectors, as far as they are known.
    shifted, with_nulls
        The columns that a shift may change, and those in which it may put a null.
    hidden_labels
        The kind of the labels, if a shift makes some of them null.
    folder_name, shape
        What the export will be called, and what the user wants images converted to.
    own
        What the writer's `prepare` has found out.
    """

    schema: Any
    label: str | None
    features: Sequence[str]
    arrays: Mapping[str, Column]
    shifted: Sequence[str]
    with_nulls: Sequence[str]
    hidden_labels: TargetKind | None
    source_format: str | None
    folder_name: str
    shape: tuple[int, ...] | None
    own: Any = None

    @property
    def lone_array(self) -> str | None:
        """The column that is written as x alone, if there is one."""
        return next(iter(self.arrays)) if len(self.arrays) == 1 else None

    @property
    def in_x(self) -> Sequence[str]:
        """The columns that make up x, in a format that has one."""
        return self.features if self.lone_array is None else [self.lone_array]

    @property
    def beside_x(self) -> list[str]:
        """The columns that are neither the label nor in x."""
        taken = {self.label, *self.in_x}
        return [name for name in self.schema.names if name not in taken]

    def whole(self, tables: Iterable[Any] = ()) -> Any:
        """The tables as one, even if there are none. `Schema.empty_table` fails on some extension types."""
        import pyarrow as pa

        empty = pa.Table.from_arrays([pa.nulls(0, kind) for kind in self.schema.types], schema=self.schema)
        return pa.concat_tables([empty, *tables])

    def array(self, cells: Cells, name: str, title: str) -> Cells | None:
        """A column's images or vectors as one array or sparse matrix, or None if it holds none."""
        from fedskew.data.arrow_types import is_tensor

        if name not in self.arrays and not is_tensor(cells.type):
            return None
        array = decoded(cells, self.arrays.get(name, Column(name)))
        if array.dtype == object:
            raise cannot_hold(title, name, "whose cells differ in shape or are missing")
        return array


def cannot_hold(title: str, name: str, why: str) -> FedSkewError:
    """The error for a column that a format would lose or change."""
    return FedSkewError(f"{title} cannot hold column {name!r}, {why}. Use {option('format', 'parquet')}.")


def prepare_values(state: State, data: Data, plan: ExportPlan) -> ExportPlan:
    """The `prepare` of a format that holds values without their Arrow types."""
    for entry in plan.schema:
        if (foreign := _foreign_numbers(entry)) is not None:
            raise cannot_hold("This format", entry.name, f"of the type {foreign}")
    return plan


def _foreign_numbers(entry: Any) -> str | None:
    """The type in a field whose numbers only another library can read, as pandas stores March 2020 as 602.

    Until that library is loaded, Arrow has the type's name in the field's metadata.
    """
    from fedskew.data.arrow_types import is_number, storage

    unloaded = (entry.metadata or {}).get(b"ARROW:extension:name", b"").decode()
    extension: str = getattr(entry.type, "extension_name", unloaded)
    kind = storage(entry.type)
    if extension and not extension.startswith("arrow.") and is_number(kind):
        return extension
    inner = (_foreign_numbers(kind.field(place)) for place in range(kind.num_fields))
    return next(filter(None, inner), None)


def prepare_x(state: State, data: Data, plan: ExportPlan) -> ExportPlan:
    """`prepare_values` for a format that has an x."""
    if plan.lone_array is not None and (others := [n for n in plan.features if n != plan.lone_array]):
        data.notes.tell(
            f"x holds {plan.lone_array!r} alone. The features {listed(others)} are under 'columns'."
        )
    return prepare_values(state, data, plan)


def need_classes(state: State, title: str) -> None:
    """Fail unless every exported row has one class."""
    target, rows = state.target, state.owner >= 0
    if target.kind != "classes":
        raise FedSkewError(f"{title} needs one class label a row. Name their column with {option('label')}.")
    if state.shifter.hides_labels:
        raise FedSkewError(f"{title} has no place for hidden labels. Use {option('format', 'npz')}.")
    if state.public is not None:
        rows[state.public] = True
    if target.unlabelled and (target.coded.codes[rows] == 0).any():
        raise FedSkewError(f"{title} has no place for unlabelled rows. Leave them out with {option('keep')}.")


def single_values(cells: Cells, name: str, title: str) -> Cells:
    """A column of one number, date or text a row, without a dictionary. Any other is refused."""
    from fedskew.data.arrow_types import is_bytes, storage, without_dictionaries

    cells = without_dictionaries(cells)
    if cells.type.num_fields or is_bytes(cells.type) or storage(cells.type) != cells.type:
        raise cannot_hold(title, name, f"of the type {cells.type}")
    return cells


@dataclass(frozen=True)
class Writer:
    """How a format writes one client's part.

    Attributes
    ----------
    write
        Takes the path, the client's name, its tables and the plan. It may return warnings for the user.
        It must be a module's function, or None for a format that holds no rows.
    path
        The file's place in the export, with {part}, and {client} or its bare {number}.
    decodes
        Whether it needs to know the features, as opposed to storing every column as it is.
    is_text
        Whether cells are written as text, so that a text table's keep their very spelling.
    numbered, originals
        Whether its tables get the columns ROW and RANK; and ORIGINAL, if the source is JSON.
    as_stored
        Whether a folder's images reach it as their files, and not as pixels.
    prepare
        Refuses a split or data that the format cannot hold, and completes the plan.
    read_as
        The format as which an export is read back, if not its own. Empty if it is never read.
    converts
        Whether it heeds `ExportPlan.shape`.
    side_files
        The names and contents of the files that stand beside the clients'.
    """

    write: Callable[[Path, str, Iterable[Any], ExportPlan], Collection[str] | None] | None
    path: str
    decodes: bool = True
    is_text: bool = False
    numbered: bool = False
    originals: bool = False
    as_stored: bool = False
    read_as: str | None = None
    converts: bool = False
    prepare: Callable[[State, Data, ExportPlan], ExportPlan] | None = None
    side_files: Callable[[State, Data], Mapping[str, bytes]] | None = None


@dataclass(frozen=True)
class Format:
    """A format on disk.

    Attributes
    ----------
    ending
        A pattern for the end of its files' names, in lower case.
    rank
        In a folder of several formats, the lowest rank is the data. Equal ranks are an error.
    claims
        Whether a file with that ending really is of this format, where several share one.
    select
        Which of the files, given as steps below the folder, are data and not work in progress.
    parts_inside
        The parts that the files hold, where their paths do not tell.
    parts_in_names
        Whether a file's own name may say which part it is, as opposed to only its folders'.
    options
        The names of the `Options` that it heeds.
    """

    name: str
    title: str
    ending: str
    rank: int
    read: Callable[[Files], Content]
    writer: Writer | None = None
    claims: Callable[[Path], bool] | None = None
    select: Callable[[Path, list[tuple[str, ...]]], list[tuple[str, ...]]] | None = None
    parts_inside: Callable[[Sequence[Path]], Collection[str]] | None = None
    parts_in_names: bool = True
    options: tuple[str, ...] = ()


def folder_keys(paths: Sequence[Path], root: Path | None, columns: Collection[str]) -> dict[str, Any]:
    """Each file's text for the keys that all have in a key=value folder below the root, and not inside."""
    import pyarrow as pa

    depth = len((root or common_folder(paths)).absolute().parts)
    found = [dict(p.split("=", 1) for p in path.absolute().parts[depth:-1] if "=" in p) for path in paths]
    keys = {}
    for name in found[0]:
        if name not in columns and all(name in entry for entry in found):
            keys[name] = pa.array(
                [None if (v := e[name]) == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for e in found],
                pa.string(),
            )
    return keys


def check_same_columns(
    first: Path, names: Sequence[str], other: Path, others: Sequence[str], advice: str = ""
) -> None:
    """Fail if two files of one table differ in their columns."""
    if odd := sorted(set(names) ^ set(others)):
        raise FedSkewError(
            f"{first} and {other} do not both have the columns {listed(odd)}. Give all files the same, or "
            f"choose some with a pattern.{advice}"
        )


def check_same_schemas(paths: Sequence[Path], schemas: Sequence[Any]) -> None:
    """Fail unless files with these Arrow schemas can be one table."""
    from fedskew.data.metadata import declared_columns

    first = declared_columns(schemas[0])
    for path, schema in zip(paths, schemas, strict=True):
        check_names(schema.names, path)
        check_same_columns(paths[0], schemas[0].names, path, schema.names)
        if schema.metadata != schemas[0].metadata:
            for name, column in declared_columns(schema).items():
                check_class_names(first[name], column, f"{paths[0]} and {path}")


def stacked(tables: Sequence[Any], title: str) -> Content:
    """The files' Arrow tables, one below the other."""
    import pyarrow as pa

    from fedskew.data.adapters.arrow import ArrowTable
    from fedskew.data.arrow_types import concat_alike

    for table in tables:
        check_names(table.column_names, f"A {title} file")
    try:
        return Content(ArrowTable(concat_alike(tables)), list(map(len, tables)))
    except pa.ArrowException as error:
        raise FedSkewError(f"The {title} files differ in their column types: {error}") from None
