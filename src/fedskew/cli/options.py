"""Options that several commands share."""

from typing import Annotated

import typer

SOURCE_HELP = (
    "SOURCE is a CSV, Excel, Parquet, Feather, JSON, JSON Lines, .npy or .npz file; a folder or quoted "
    "glob of such files; a folder of images, IDX files or LEAF data; or digits, mnist, fashion-mnist or "
    "cifar10. Add :val, :test or :all for other parts than :train."
)

Force = Annotated[bool, typer.Option("--force", help="Replace the output if it exists.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
