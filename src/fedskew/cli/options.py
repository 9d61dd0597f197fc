"""Options that several commands share."""

from collections.abc import Sequence
from typing import Annotated

import typer

SOURCE_HELP = (
    "SOURCE is a CSV, TSV, Parquet, JSON Lines, .npy or .npz file; a folder or quoted glob of such files; a "
    "folder of IDX files or of class folders; or digits, mnist, fashion-mnist or cifar10."
)

Label = Annotated[str | None, typer.Option(metavar="COL", help="The table's label column.")]
SkipRows = Annotated[
    int | None, typer.Option(min=0, max=10**6, metavar="N", help="Lines above a CSV file's header.")
]
Ignore = Annotated[
    list[str] | None,
    typer.Option(metavar="COL", help="A column that is no feature. Repeat it, or separate names by commas."),
]
Force = Annotated[bool, typer.Option("--force", help="Replace the output if it exists.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def columns(given: list[str] | None, names: Sequence[str]) -> list[str]:
    """The names in a repeated option. A comma separates names unless it is part of one."""
    return [name for entry in given or [] for name in ([entry] if entry in names else entry.split(","))]
