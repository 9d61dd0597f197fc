"""Text for people: users' values made safe to show, arguments spelled as the caller does, and progress."""

import difflib
import html
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np

# Thai, Japanese and Chinese letters, which are written without spaces, as ranges for a pattern.
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff"


def printable(item: object) -> str:
    """Text with control characters spelled out, so that none can steer a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(item))


def short(item: object, width: int = 24) -> str:
    """Printable text of at most `width` characters. The middle goes, since names often differ at the end."""
    text = printable(
        int(item) if isinstance(item, float) and item.is_integer() and abs(item) < 1e15 else item
    )
    return text if len(text) <= width else f"{text[: width - width // 3 - 1]}…{text[-(width // 3) :]}"


def plural(count: int, noun: str) -> str:
    """'1 row', '2,000 rows'."""
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def joined(items: Sequence[object], most: int = 5) -> str:
    """'a, b and c', or the first few and how many more."""
    words = [short(item, 40) for item in items[:most]]
    if len(items) > most:
        words.append(f"{len(items) - most:,} more")
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def html_card(
    title: str, head: Sequence[object], rows: Iterable[Sequence[object]], notes: Iterable[str]
) -> str:
    """A heading, a table and notes, with everything escaped."""

    def line(tag: str, cells: Iterable[object]) -> str:
        return "".join(f"<{tag}>{html.escape(printable(cell))}</{tag}>" for cell in cells)

    body = "".join(f"<tr>{line('td', row)}</tr>" for row in rows)
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p>{line("strong", [title])}</p><table><thead>'
        f"<tr>{line('th', head)}</tr></thead><tbody>{body}</tbody></table>{line('p', notes)}</div>"
    )


def suggest(word: Any, options: Sequence[Any]) -> str:
    """The end of a message about an unknown name: the nearest option, and the others."""
    near = difflib.get_close_matches(str(word), [str(option) for option in options], n=1)
    return (f" Did you mean {near[0]!r}?" if near else "") + f" Choose from {listed(options, 20)}."


def listed(values: Iterable[Any], most: int = 8) -> str:
    """The first few values, quoted, for a message."""
    items = values.tolist() if isinstance(values, np.ndarray) else list(values)
    shown = ", ".join(repr(v.item() if isinstance(v, np.generic) else v)[:60] for v in items[:most])
    return shown + (f" and {len(items) - most:,} more" if len(items) > most else "")


IN_SHELL = ContextVar("in_shell", default=False)
_FLAGS = {"x": "features", "kinds": "kind", "shifts": "shift"}


def either(python: str, shell: str) -> str:
    """Whichever of two wordings fits the caller."""
    return shell if IN_SHELL.get() else python


def option(name: str, value: object = "") -> str:
    """An argument as the caller would type it: min_size=5, or --min-size 5."""
    return either(f"{name}={value}", f"--{_FLAGS.get(name, name).replace('_', '-')} {value}".rstrip())


def force() -> str:
    """How the caller allows an output to be replaced."""
    return either("overwrite=True", "--force")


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
