"""The flags that say how a source is read, which every command with a source shares."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Annotated, Any

import typer

from fedskew.cli.options import flag
from fedskew.core.errors import FedSkewError
from fedskew.data.arguments import open_data
from fedskew.data.data import Data
from fedskew.entry.read import read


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

    def files(self, source: str, part: str | None = None) -> Data:
        """A source as its files describe it."""
        from fedskew.formats.base import Options
        from fedskew.formats.open import open_source

        names = None if self.names is None else [name.strip() for name in self.names.split(",")]
        return open_source(
            source, Options(self.encoding, names, self.skip_rows, self.skip_footer, self.sheet), part
        )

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
    parameters = [*(p for p in own.values() if p.name != "flags"), *added]

    @wraps(command)
    def run(**arguments: Any) -> None:
        flags = SourceFlags(**{p.name: arguments.pop(p.name) for p in added})
        command(flags=flags, **arguments)

    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {p.name: p.annotation for p in parameters}
    return run
