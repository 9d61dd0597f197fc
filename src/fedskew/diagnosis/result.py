"""What a diagnosis found, and its account in plain words."""

import textwrap
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

from fedskew.core.text import html_card, joined, printable
from fedskew.core.types import Array
from fedskew.diagnosis.wording import ASKS, KINDS

LEVEL = 0.01
Status = Literal["differs", "same", "undetermined"]


@dataclass(frozen=True)
class Answer:
    """The answer to one of the four questions.

    Attributes
    ----------
    status : "differs", "same" or "undetermined"
        "same" means that no difference was detected.
    effect : float or None
        The share of variance that the client explains beyond chance, from 0 to 1.
    p_value : float or None
        Before the correction for four tests. The smallest possible is 0.001.
    reason : str or None
        Why the question is undetermined.
    """

    status: Status
    effect: float | None
    p_value: float | None
    reason: str | None = None


@dataclass(frozen=True)
class Details:
    """The numbers behind the report, for the clients and rows that were looked at."""

    clients: list[Any]
    sizes: Array
    labels: list[Any]
    counts: Array | None
    by_client: Mapping[str, Array]
    by_column: Mapping[str, float]


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    """Which kinds of non-IID data a federation has. Print it for an account in plain words.

    Attributes
    ----------
    kinds : frozenset of str
        The kinds whose definition fits, or "mixed". Empty if nothing was detected.
    tests : mapping
        An `Answer` for each of "P(y)", "P(x)", "P(x|y)" and "P(y|x)".
    clients, labels, columns : tuple
        Those that stand out.
    swaps : tuple of pairs
        Labels that trade places between clients.
    findings, notes : tuple of str
        What stands out, in sentences; and what to know about the input and the method.
    """

    kinds: frozenset[str]
    tests: Mapping[str, Answer]
    clients: tuple[Any, ...]
    labels: tuple[Any, ...]
    columns: tuple[str, ...]
    swaps: tuple[tuple[Any, Any], ...]
    findings: tuple[str, ...]
    notes: tuple[str, ...]
    _scope: str
    _details: Details

    def to_dict(self) -> dict[str, Any]:
        """The attributes as plain lists and dictionaries."""
        lists = ("clients", "labels", "columns", "swaps", "findings", "notes")
        tests = {question: asdict(answer) for question, answer in self.tests.items()}
        return {"kinds": sorted(self.kinds), "tests": tests} | {
            name: list(getattr(self, name)) for name in lists
        }

    def _verdict(self) -> str:
        return (
            f"Found: {joined([kind for kind, _, _ in self._kinds()])}" if self.kinds else "Skew not detected"
        )

    def _kinds(self) -> list[tuple[str, str, str]]:
        """Each kind with its meaning and its remedies."""
        return [
            (kind, *KINDS[kind])
            for kind in sorted(self.kinds, key=lambda kind: (kind == "quantity-skew", kind))
        ]

    def _caveats(self) -> list[str]:
        caveats = [
            f"{q} is undetermined: {answer.reason}." for q, answer in self.tests.items() if answer.reason
        ]
        if not self.kinds:
            caveats.insert(0, "A difference may still be there, too weak to show in these rows.")
        return caveats

    def _table(self) -> list[list[str]]:
        def figure(value: float | None) -> str:
            return "-" if value is None else f"{value:.3f}"

        return [[q, ASKS[q], a.status, figure(a.effect), figure(a.p_value)] for q, a in self.tests.items()]

    def __repr__(self) -> str:
        def wrap(text: str, first: str = "") -> str:
            return textwrap.fill(
                printable(text), 100, initial_indent=first, subsequent_indent=" " * len(first)
            )

        rows = [["", "", "status", "effect", "p-value"], *self._table()]
        sections = [
            [wrap(f"{self._verdict()} ({self._scope})."), *map(wrap, self._caveats())],
            *(
                [wrap(f"{kind}: {meaning}"), wrap(remedy, "  What helps: ")]
                for kind, meaning, remedy in self._kinds()
            ),
            ["{:<7} {:<32} {:<13} {:>6} {:>8}".format(*row) for row in rows],
            [wrap(finding, "- ") for finding in self.findings],
            [wrap(note, "Note: ") for note in self.notes],
        ]
        return "\n\n".join("\n".join(lines) for lines in sections if lines)

    def _repr_html_(self) -> str:
        kinds = [f"{kind}: {meaning} What helps: {remedy}" for kind, meaning, remedy in self._kinds()]
        head = ["question", "compares", "status", "effect", "p-value"]
        notes = [*self._caveats(), *kinds, *self.findings, *self.notes]
        return html_card(f"{self._verdict()} ({self._scope})", head, self._table(), notes)
