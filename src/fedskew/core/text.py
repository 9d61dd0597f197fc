"""Users' text and values, made safe and short enough to show."""

import difflib
import html
from collections.abc import Iterable, Sequence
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
