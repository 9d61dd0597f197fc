"""The flags that several commands share, and the source and the split that they name."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, get_args

import numpy as np
import typer

from fedskew.cli.spec import parse_clients
from fedskew.core.arrays import group, pieces
from fedskew.core.encode import encode
from fedskew.core.errors import FedSkewError, Note
from fedskew.core.locations import is_remote, location, reaching
from fedskew.data.arguments import open_data
from fedskew.data.data import Data
from fedskew.data.source import PARTS
from fedskew.diagnosis.diagnosis import Diagnosis
from fedskew.diagnosis.records import is_diagnosis
from fedskew.diagnosis.survey.survey import SURVEY_FILE, Survey
from fedskew.io.read import read
from fedskew.splitting.imported import read_indices
from fedskew.splitting.partition import load
from fedskew.splitting.views import Partition, state_of

SOURCE_HELP = (
    "SOURCE is a CSV, Excel, Parquet, Feather, JSON, JSON Lines, LIBSVM, Stata, SPSS, SAS, .npy or .npz "
    "file; a folder or quoted glob of such files; a folder of images, IDX files or LEAF data; or digits, "
    "mnist, fashion-mnist or cifar10; or synthetic:alpha=1,beta=1. Add :val, :test or :all for other parts "
    "than :train. Any file or folder may be a URL such as s3://bucket/data."
)

Force = Annotated[bool, typer.Option("--force", help="Replace the output if it exists.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Html = Annotated[Path | None, typer.Option(metavar="FILE", help="Write a report as one offline page.")]
Numeric = Annotated[
    bool | None,
    typer.Option(
        "--numeric/--classes", help="What the label is. By default its values decide.", show_default=False
    ),
]
Round = Annotated[
    int | None,
    typer.Option("--round", metavar="N", help="Read the rows as they are in this round of a drift."),
]
Select = Annotated[
    str | None,
    typer.Option(
        metavar="CLIENTS", help="Only these: seen, unseen, or numbers, names and groups such as 0,3."
    ),
]
Subject = Annotated[
    str | None, typer.Option(metavar="COL", help="The patient or device, where one has several rows.")
]


def flag(metavar: str, text: str, *names: str, **limits: Any) -> Any:
    """An option that takes a value, and whose help shows no default."""
    return typer.Option(*names, metavar=metavar, help=text, show_default=False, **limits)


@dataclass(frozen=True)
class SourceFlags:
    """The arguments of `fs.read`."""

    label: Annotated[str | None, flag("COL", "The table's label column.")] = None
    features: Annotated[list[str] | None, flag("COL", "The feature columns. Repeat it, or use commas.")] = (
        None
    )
    ignore: Annotated[
        list[str] | None, flag("COL", "A column that is no feature. Repeat it, or use commas.")
    ] = None
    kind: Annotated[
        list[str] | None, flag("COL=KIND", "What a column holds: number, category, text, image or vector.")
    ] = None
    unlabelled: Annotated[
        bool | None,
        typer.Option(
            "--unlabelled/--no-unlabelled",
            help="Whether the label -1 means that a row has none.",
            show_default=False,
        ),
    ] = None
    encoding: Annotated[
        str | None, flag("NAME", "That of a text file, such as latin-1. By default UTF-8.")
    ] = None
    names: Annotated[str | None, flag("A,B,C", "The columns' names, for a table without a header.")] = None
    skip_rows: Annotated[int, flag("N", "Lines above a table's header.", min=0, max=10**6)] = 0
    skip_footer: Annotated[int, flag("N", "Lines below a table's last row.", min=0, max=10**6)] = 0
    sheet: Annotated[str | None, flag("NAME", "The sheet of a workbook.")] = None
    source_format: Annotated[
        str | None, flag("NAME", "The source's format, such as libsvm or csv, if its name does not tell.")
    ] = None

    def files(self, source: str, part: str | None = None) -> Data:
        """A source as its files describe it."""
        from fedskew.io.formats.base import Options
        from fedskew.io.sources import open_source

        names = None if self.names is None else [name.strip() for name in self.names.split(",")]
        options = Options(self.encoding, names, self.skip_rows, self.skip_footer, self.sheet)
        return open_source(source, options, part, self.source_format)

    def open(self, source: str, part: str | None = None) -> Data:
        """A source, with what the flags say of its columns."""
        return self.say(self.files(source, part))

    def say(self, data: Data) -> Data:
        """The data, with what the flags say of its columns."""

        def columns(given: list[str]) -> list[str]:
            # A comma separates names unless it is part of one.
            return [
                name
                for entry in given
                for name in ([entry] if data.table.lookup(entry) else entry.split(","))
            ]

        pairs = [entry.rpartition("=") for entry in self.kind or []]
        if not all(name for name, _, _ in pairs):
            raise FedSkewError("--kind takes a column and its kind, as in --kind zip=category.")
        kinds: dict[str, Any] = {name: kind.strip().lower() for name, _, kind in pairs}
        features = columns(self.features) if self.features else None
        said = read(
            data,
            self.label,
            features=features,
            ignore=columns(self.ignore or []),
            kinds=kinds,
            unlabelled=self.unlabelled,
        )
        return open_data(said)


def with_source_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command that takes `flags` an option for each of their fields."""
    own = inspect.signature(command).parameters
    if "flags" not in own:
        return command
    added = [p.replace(kind=p.KEYWORD_ONLY) for p in inspect.signature(SourceFlags).parameters.values()]

    @wraps(command)
    def run(**arguments: Any) -> None:
        flags = SourceFlags(**{p.name: arguments.pop(p.name) for p in added})
        command(flags=flags, **arguments)

    return _taking([*(p for p in own.values() if p.name != "flags"), *added], run)


def with_urls(command: Callable[..., None]) -> Callable[..., None]:
    """Let each of a command's paths be a URL. It arrives as text, since a `Path` would drop a slash."""
    parameters, paths = [], []
    for parameter in inspect.signature(command).parameters.values():
        kind, *how = get_args(parameter.annotation)
        if kind in (Path, Path | None):
            paths.append(parameter.name)
            parameter = parameter.replace(annotation=Annotated[(str | None, *how)])
        parameters.append(parameter)

    @wraps(command)
    def run(**arguments: Any) -> None:
        found = {name: location(arguments[name]) for name in paths if arguments[name] is not None}
        with reaching(" or ".join(str(path) for path in found.values() if is_remote(path))):
            command(**arguments | found)

    return _taking(parameters, run)


def _taking(parameters: list[inspect.Parameter], run: Callable[..., None]) -> Callable[..., None]:
    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {p.name: p.annotation for p in parameters}
    return run


def open_split(path: Path, source: str | None, flags: SourceFlags) -> tuple[Partition, Data | None]:
    """A .npz split, or a .json one or a folder of site files, which take their labels from the source."""
    data = None if source is None else flags.open(source)
    if path.is_dir():
        return load(path, data), data
    if path.suffix.lower() == ".json":
        return Partition.from_indices(read_indices(path), data), data
    state = state_of(part := load(path))
    if source and data and state.schema.version_1 and data.rows != len(state.owner):
        from fedskew.io.formats.parts import BY_PATH

        with suppress(FedSkewError):
            if (pooled := flags.open(source, BY_PATH)).rows == len(state.owner):
                pooled.notes.warn(
                    "This split was saved when all parts of a source were pooled, so they are read that way."
                )
                data = pooled
    return part, data


def saved_diagnosis(path: Path) -> Diagnosis | None:
    """The diagnosis in a file, or that of a survey's folder or file. None if the path is something else."""
    if is_diagnosis(path):
        return Diagnosis.load(path)
    return Survey.load(_survey_file(path)).result if survey_holds(path) else None


def survey_holds(path: Path) -> str | None:
    """Whether a file or a survey's folder holds a "request", a "summary" or a "survey"."""
    from fedskew.diagnosis.survey.storage import held_in

    file = _survey_file(path)
    return held_in(file) if file.is_file() else None


def _survey_file(path: Path) -> Path:
    return path / SURVEY_FILE if path.is_dir() else path


def own_clients(data: Data, name: object) -> Partition:
    """The clients of a source that has a file or an entry for each."""
    if data.origin.clients is None:
        raise FedSkewError(f"{name} is not a split, and does not have a file for each client.")
    ids = encode(data.origin.clients(), "clients")
    rows = dict(zip(ids.values.tolist(), pieces(group(ids.codes), ids.totals), strict=True))
    if data.origin.part_of_rows is None:
        return Partition.from_indices(rows, data)
    part = data.origin.part_of_rows()
    parted = {key: {name: some[part[some] == name] for name in PARTS} for key, some in rows.items()}
    state = state_of(Partition.from_indices(parted, data))
    unseen = np.isin(state.client_names.astype(str), list(map(str, data.origin.unseen)))
    if (recipe := data.origin.recipe) is not None:
        # As the state's own recipe, it would shift the rows a second time.
        state = state.derive(notes=(Note(f"Exported from a split by {recipe}."), *state.notes))
    return Partition(replace(state, unseen=unseen if unseen.any() else None))


def over_columns(over: Any, data: Data | None) -> Any:
    """What --over gave, as several columns if it has commas and is not the name of one."""
    if isinstance(over, str) and "," in over and not (data and data.has(over)):
        return tuple(name.strip() for name in over.strip("[]").split(","))
    return over


def viewed(part: Partition, select: str | None, number: int | None) -> Partition:
    """The split as --select and --round say."""
    if select == "unseen" and not len(part.unseen):
        raise FedSkewError("This split has no unseen clients. Make one with --unseen.")
    if select is not None:
        part = part.select(getattr(part, select) if select in ("seen", "unseen") else parse_clients(select))
    return part if number is None else part.at(number)
