"""A partition in the terminal."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fedskew.core.text import printable, short
from fedskew.core.values import Unknown, to_plain
from fedskew.federation.views import Partition, state_of
from fedskew.metrics.measure import Measures, Scores, measure, measure_counts

_MOST_CLIENTS = 30
_SOME_CLIENTS = 15


def say(text: str = "") -> None:
    """Print one line, with nothing in it that a terminal would act on."""
    print(printable(text))


def say_json(content: Any) -> None:
    """Print JSON."""
    print(
        json.dumps(
            content,
            default=lambda item: item.tolist() if isinstance(item, np.ndarray | np.generic) else str(item),
        )
    )


def say_table(head: Sequence[str], rows: Iterable[Sequence[Any]], left: Sequence[int] = (0,)) -> None:
    """Print a table whose cells are plain text. The columns in `left` are aligned left."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for place, name in enumerate(head):
        table.add_column(Text(printable(name)), justify="left" if place in left else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console()
    console.width = console.width if console.is_terminal else 120
    console.print(table)


def _after_shifts(part: Partition) -> Measures | None:
    shifts, state = part.recipe.shifts if part.recipe else (), state_of(part)
    if any(isinstance(shift, Unknown) for shift in shifts) or not state.shifter.changes_y:
        return None
    return measure_counts(state.count(state.shifted_codes()))


def _scores(scores: Scores | None) -> dict[str, Any] | None:
    if scores is None:
        return None
    baseline = {"baseline": scores.baseline._floats()} if isinstance(scores, Measures) else {}
    return {**scores._floats(), **baseline, "per_client": dict(scores.per_client)}


def as_dict(part: Partition) -> dict[str, Any]:
    """Everything that `show` prints, for every client."""
    recipe = to_plain(part.recipe, lambda array: {"shape": array.shape})
    return {
        "clients": len(part),
        "rows": int(part.sizes.sum()),
        "left_out": part.left_out,
        "recipe": recipe and recipe["with"],
        "names": part.names,
        "sizes": part.sizes,
        "test_sizes": part.test.sizes,
        "classes": part.classes,
        "class_names": part.class_names,
        "counts": part.counts,
        "measures": _scores(measure(part)),
        "measures_after_shifts": _scores(_after_shifts(part)),
        "truth": dict(part.truth),
        "notes": part.notes,
    }


def say_summary(part: Partition) -> None:
    """The recipe, the sizes, the measures and the label counts."""
    sizes, labelled = part.sizes, state_of(part).target.kind != "none" or len(part.classes) > 1
    say(state_of(part).headline())
    say(repr(part.recipe) if part.recipe else "Made elsewhere, so there is no recipe.")
    tested = (
        f" {part.test.sizes.sum():,} rows are held out for testing." if "test" in state_of(part).parts else ""
    )
    say(f"Sizes: smallest {sizes.min():,}, median {np.median(sizes):,.0f}, largest {sizes.max():,}.{tested}")
    for note in part.notes:
        say(f"Note: {note}")
    say()
    if labelled:
        head, rows = ["measure", "this split", "IID baseline"], measure(part)._rows()
        if (after := _after_shifts(part)) is not None:
            head, rows = (
                [*head, "after label shifts"],
                [[*row, more[1]] for row, more in zip(rows, after._rows(), strict=True)],
            )
        say_table(head, rows)
        say()
    _say_clients(part, labelled)


def _say_clients(part: Partition, labelled: bool) -> None:
    shown = np.arange(len(part))
    if len(part) > _MOST_CLIENTS:
        shown = np.argsort(-part.sizes, kind="stable")[
            np.linspace(0, len(part) - 1, _SOME_CLIENTS).round().astype(int)
        ]
    names, counts = [short(name, 16) for name in part.class_names], part.counts
    width = sum(
        max(len(name), len(f"{most:,}")) + 2 for name, most in zip(names, counts.max(axis=0), strict=True)
    )
    wide = width > 76

    def labels(k: int) -> list[str]:
        if not wide:
            return [f"{count:,}" if count else "." for count in counts[k]]
        top = np.argsort(-counts[k], kind="stable")[:4]
        return [
            f"{np.count_nonzero(counts[k]):,}",
            ", ".join(f"{names[c]} ({counts[k, c]:,})" for c in top if counts[k, c]),
        ]

    head = (["labels", "commonest (rows)"] if wide else names) if labelled else []
    rows = (
        [short(part.names[k]), f"{part.sizes[k]:,}", *(labels(k) if labelled else [])] for k in shown.tolist()
    )
    say_table(["client", "rows", *head], rows, (0, 3) if wide else (0,))
    if len(shown) < len(part):
        say(
            f"These are {len(shown)} of {len(part):,} clients, from the largest to the smallest. --json has "
            "all."
        )
