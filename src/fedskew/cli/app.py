"""The fedskew command."""

import functools
import os
import signal
import sys
import warnings
from collections.abc import Callable
from typing import Annotated, Any, NoReturn

import typer

from fedskew.cli.demo import demo
from fedskew.cli.diagnose import diagnose
from fedskew.cli.export import export
from fedskew.cli.options import SOURCE_HELP
from fedskew.cli.show import show
from fedskew.cli.split import split
from fedskew.core.errors import FedSkewError, FedSkewWarning
from fedskew.core.text import printable
from fedskew.core.version import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _fail(message: object, code: int = 2) -> NoReturn:
    print(f"Error: {printable(message)}", file=sys.stderr)
    raise typer.Exit(code)


def _guarded(command: Callable[..., None]) -> Callable[..., None]:
    """Turn what a user can get wrong into one message, and each warning into one line."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        seen: set[str] = set()

        def tell(message: Warning | str, *_: Any, **__: Any) -> None:
            if str(message) not in seen:
                seen.add(str(message))
                print(f"Warning: {printable(message)}", file=sys.stderr)

        with warnings.catch_warnings():
            warnings.simplefilter("always", FedSkewWarning)
            warnings.showwarning = tell
            try:
                command(**arguments)
                sys.stdout.flush()
            except (FedSkewError, ImportError) as error:
                _fail(error)
            except BrokenPipeError:
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            except OSError as error:
                _fail(f"{error.filename}: {error.strerror}." if error.filename and error.strerror else error)
            except MemoryError:
                _fail("There is not enough memory for this. Only Parquet sources are streamed.", 1)

    return run


def _version(wanted: bool) -> None:
    if wanted:
        print(f"fedskew {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Build, measure and diagnose non-IID data for federated learning.

    \b
    Start with:
      fedskew demo
      fedskew split digits --scheme dirichlet:alpha=0.5 --clients 10 -o split.npz
      fedskew show split.npz --plot split.png
    """


for _command in (split, show, diagnose, export, demo):
    app.command(epilog=SOURCE_HELP if _command in (split, diagnose, export) else None)(_guarded(_command))


def main() -> None:
    """Run the command line. A request to terminate unwinds like Ctrl-C, so that drafts are removed."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    app(prog_name="fedskew")
