"""A progress bar on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial


@contextmanager
def progress_bar(title: str, shown: bool | None) -> Iterator[Callable[[float], None]]:
    """Give a function to call with each share of the work as it is done. None shows it only in a terminal."""
    from rich.console import Console
    from rich.progress import Progress

    terminal = sys.stderr.isatty()
    if not (terminal if shown is None else shown):
        yield lambda share: None
        return
    with Progress(console=Console(stderr=True), transient=terminal) as bar:
        task = bar.add_task(title, total=1)
        yield partial(bar.advance, task)
        bar.update(task, completed=1)
