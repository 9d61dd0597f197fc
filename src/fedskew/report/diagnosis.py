"""What a diagnosis found, and its account in plain words."""

import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from fedskew.core.text import html_card, joined, plural, printable
from fedskew.diagnosis.findings import UnequalSizes
from fedskew.diagnosis.result import Answer, Details, Result
from fedskew.report.wording import ASKS, KINDS, SHIFT_WORDS, sentence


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


def put_into_words(result: Result, about_input: Iterable[str], *, shift: bool) -> Diagnosis:
    """The diagnosis that users get. With `shift`, the two clients are a training set and a test set."""
    found, sizes, sampled, notes = result.standouts, result.sizes, result.sampled, list(about_input)
    kinds, findings = result.kinds, found.findings
    scope = f"{plural(len(sizes), 'client')}, {plural(int(sizes.sum()), 'row')}"
    if shift:
        kinds = frozenset(SHIFT_WORDS[kind] for kind in kinds - {"quantity-skew"})
        findings = [finding for finding in findings if not isinstance(finding, UnequalSizes)]
        scope = f"{sizes[0]:,} training rows, {sizes[1]:,} test rows"
        if result.details.counts is None and kinds:
            notes.append(
                "Without test labels, covariate only says that P(x) differs. A prior shift moves P(x) too."
            )
    if sampled.sum() < sizes.sum():
        whom = "each client" if len(sampled) == len(sizes) else f"each of {len(sampled):,} random clients"
        notes.append(
            f"The tests ran on a subsample of {sampled.sum():,} of the {sizes.sum():,} rows: up to "
            f"{sampled.max():,} random rows of {whom}."
        )
    return Diagnosis(
        kinds=kinds,
        tests=result.tests,
        clients=tuple(dict.fromkeys(found.clients)),
        labels=tuple(dict.fromkeys(found.labels)),
        columns=tuple(dict.fromkeys(found.columns)),
        swaps=tuple(found.swaps),
        findings=tuple(map(sentence, findings)),
        notes=tuple(notes),
        _scope=scope,
        _details=result.details,
    )
