"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

SOURCE_HELP = (
    "SOURCE is a CSV, Excel, Parquet, Feather, JSON, JSON Lines, .npy or .npz file; a folder or quoted "
    "glob of such files; a folder of images, IDX files or LEAF data; or digits, mnist, fashion-mnist or "
    "cifar10; or synthetic:alpha=1,beta=1. Add :val, :test or :all for other parts than :train."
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
