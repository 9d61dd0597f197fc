"""The fedskew command."""

import functools
import io
import logging
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from logging.handlers import BufferingHandler
from typing import Annotated, Any, NoReturn

import typer

from fedskew.cli.demo import demo
from fedskew.cli.diagnose import diagnose
from fedskew.cli.export import export
from fedskew.cli.recipes import recipes
from fedskew.cli.show import show
from fedskew.cli.source import SOURCE_HELP, with_source_flags, with_urls
from fedskew.cli.split import split
from fedskew.cli.survey import summarize, survey
from fedskew.cli.twin import twin
from fedskew.core.errors import LOG, FedSkewError, FedSkewWarning
from fedskew.core.text import IN_SHELL, printable
from fedskew.core.version import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _fail(message: object, code: int = 2) -> NoReturn:
    print(f"Error: {printable(message)}", file=sys.stderr, flush=True)
    raise typer.Exit(code)


@contextmanager
def _in_shell() -> Iterator[None]:
    """Have messages speak of flags. What was guessed is printed at the end, so that an error stands alone."""
    token, log, level = IN_SHELL.set(True), BufferingHandler(sys.maxsize), LOG.level
    LOG.addHandler(log)
    LOG.setLevel(logging.INFO)
    try:
        yield
    finally:
        LOG.setLevel(level)
        LOG.removeHandler(log)
        IN_SHELL.reset(token)
    for note in dict.fromkeys(record.msg for record in log.buffer):
        print(f"Note: {printable(note)}", file=sys.stderr, flush=True)


def _guarded(command: Callable[..., None]) -> Callable[..., None]:
    """Turn what a user can get wrong into one message, and each warning into one line."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        seen: set[str] = set()

        def tell(message: Warning | str, *_: Any, **__: Any) -> None:
            if str(message) not in seen:
                seen.add(str(message))
                print(f"Warning: {printable(message)}", file=sys.stderr, flush=True)

        with warnings.catch_warnings():
            warnings.simplefilter("always", FedSkewWarning)
            warnings.showwarning = tell
            try:
                with _in_shell():
                    command(**arguments)
                    sys.stdout.flush()
            except (FedSkewError, ImportError) as error:
                _fail(error)
            except KeyboardInterrupt:
                _stop(signal.SIGINT)
            except BrokenPipeError:
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            except OSError as error:
                _fail(f"{error.filename}: {error.strerror}." if error.filename and error.strerror else error)
            except MemoryError:
                _fail(
                    "There is not enough memory for this. Only Parquet, CSV and JSON Lines are streamed.", 1
                )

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


for _command in (split, recipes, show, diagnose, survey, summarize, twin, export, demo):
    app.command(epilog=SOURCE_HELP if _command in (split, diagnose, summarize, export) else None)(
        _guarded(with_urls(with_source_flags(_command)))
    )


def main() -> None:
    """Run the command line. A request to terminate, or a closed terminal, unwinds like Ctrl-C."""
    for number in filter(None, (getattr(signal, name, None) for name in ("SIGTERM", "SIGHUP"))):
        # nohup asks for a hang-up to be ignored.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: _stop(number))
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # A source may be a pattern, which is one argument on Windows too.
    app(prog_name="fedskew", windows_expand_args=False)


def _stop(number: int) -> NoReturn:
    with suppress(OSError):
        print(f"Stopped by {signal.Signals(number).name}.", file=sys.stderr, flush=True)
    sys.exit(128 + number)
