"""What a diagnosis found, and its account in plain words."""

import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from fedskew.core.files import PathLike, atomic
from fedskew.core.text import html_card, printable
from fedskew.diagnosis.result import Answer, Cause, CauseName, Result, Training, UnequalSizes, Way
from fedskew.diagnosis.wording import (
    PROBE,
    SHIFT_WORDS,
    Account,
    give_account,
    named,
    sentence,
)

# So many findings fit on a screen with the rest.
_PRINTED_FINDINGS = 7
_WIDTH = 100


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    """How a federation's clients differ, and how to train on it.

    You get one from `diagnose`, `diagnose_shift` or `Survey.result`. Print it for an account in plain words,
    or pass it to `save_report` for a page with plots.

    Attributes
    ----------
    kinds : frozenset of str
        The kinds of skew that were found: "label-skew", "feature-skew", "same-label-different-features",
        "same-features-different-label" and "quantity-skew", or "mixed" if there are several causes. It is
        empty if none was detected.
    also_fits : frozenset of str
        Other kinds that the data cannot rule out. If this has entries and `kinds` is empty, something
        differs, but it is unclear what.
    causes : frozenset of str
        The fewest causes that explain the data. They are "label-mix" for labels that are more common at some
        clients, "features" for features that differ, and "labelling" for labels that follow from the features
        in another way.
    by_cause : mapping
        For each cause, its `size` as a share of the variance, its `grade` ("negligible", "small" or "large"),
        the `clients` that it concerns, and whether it is `widespread` among the others too.
    tests : mapping
        The answers to four questions: whether the clients differ in their labels, "P(y)"; in their features,
        "P(x)"; in the features of each label, "P(x|y)"; and in the label for the same features, "P(y|x)".
        Each answer has a `status` of "differs", "same" or "undetermined", where "same" only means that
        nothing was detected. It also has a `p_value`, an `effect` from 0 to 1 with its `interval` and
        `grade`, and a `reason` if it is undetermined.
    training : mapping
        How well a small test model, a ridge regression, does when it is trained in each of five ways:
        "alone", "shared", "own-bias", "personalised" and "groups". Each has a `score`, where 1 is perfect and
        0 is no better than the mean label, its `interval`, and the scores `by_client`. It is empty if there
        is no label to model.
    advice : str or None
        The simplest of those ways whose score is within noise, or within 0.01, of the best.
    groups : tuple of tuples
        The groups of clients that should share a model. There is one group if no grouping is better.
    by_client : tuple of dict
        One row of figures for each client. Pass it to `pandas.DataFrame` for a table.
    by_column : tuple of dict
        Rows of figures for the feature columns, in the same form.
    clients : tuple
        The clients that stand out.
    labels : tuple
        The labels that stand out.
    columns : tuple of str
        The columns that stand out.
    swaps : tuple of pairs
        The pairs of labels that some clients have swapped.
    findings : tuple of str
        What stands out, in sentences.
    notes : tuple of str
        What you should know about how the input was read and about the method.

    Examples
    --------
    One of three sites measures higher values than the others:

    >>> import numpy as np
    >>> import fedskew as fs
    >>> x = np.random.default_rng(0).normal(size=(600, 4))
    >>> site = np.repeat(["north", "south", "west"], 200)
    >>> x[site == "west"] += 1
    >>> result = fs.diagnose(x, client=site)
    >>> result.tests["P(x)"].status, result.clients
    ('differs', ('west',))
    """

    kinds: frozenset[str]
    also_fits: frozenset[str]
    causes: frozenset[CauseName]
    by_cause: Mapping[CauseName, Cause]
    tests: Mapping[str, Answer]
    training: Mapping[Way, Training]
    advice: Way | None
    groups: tuple[tuple[Any, ...], ...]
    by_client: tuple[dict[str, Any], ...]
    by_column: tuple[dict[str, Any], ...]
    clients: tuple[Any, ...]
    labels: tuple[Any, ...]
    columns: tuple[str, ...]
    swaps: tuple[tuple[Any, Any], ...]
    findings: tuple[str, ...]
    notes: tuple[str, ...]
    _account: Account

    def to_dict(self) -> dict[str, Any]:
        """Convert the diagnosis to plain values, ready for `json.dumps`.

        Returns
        -------
        dict
            An entry for each attribute. Sets become sorted lists, and clients that are keys become text.

        Examples
        --------
        >>> import numpy as np
        >>> import fedskew as fs
        >>> x = np.random.default_rng(0).normal(size=(600, 4))
        >>> site = np.repeat(["north", "south", "west"], 200)
        >>> x[site == "west"] += 1
        >>> result = fs.diagnose(x, client=site)
        >>> result.to_dict()["clients"]
        ['west']
        """
        sets = {name: sorted(getattr(self, name)) for name in ("kinds", "also_fits", "causes")}
        records = {
            name: {key: asdict(record) for key, record in getattr(self, name).items()}
            for name in ("by_cause", "tests", "training")
        }
        for way in records["training"].values():
            way["by_client"] = {str(client): score for client, score in way["by_client"].items()}
        lists = {name: list(value) for name, value in vars(self).items() if isinstance(value, tuple)}
        return sets | records | {"advice": self.advice} | lists

    def _all_notes(self) -> tuple[str, ...]:
        return (*self.notes, PROBE) if self.training else self.notes

    def _groups(self) -> list[str]:
        groups = self.groups if 1 < len(self.groups) <= 4 and self.advice == "groups" else ()
        return [f"Group {number}: {named(group)}." for number, group in enumerate(groups)]

    def __repr__(self) -> str:
        def wrap(text: str, first: str = "") -> str:
            indent = " " * min(len(first), 2)
            return textwrap.fill(
                printable(text),
                _WIDTH,
                initial_indent=first,
                subsequent_indent=indent,
                break_on_hyphens=False,
            )

        account = self._account
        questions = [["", "", "", "effect", "range", "p-value"], *account.questions]
        ways = [["", "", "", "score", "range"], *account.ways] if self.training else []
        findings = [*self._groups(), *self.findings]
        if len(findings) > _PRINTED_FINDINGS + 1:
            more = len(findings) - _PRINTED_FINDINGS
            findings[_PRINTED_FINDINGS:] = [f"The HTML report and the JSON have {more:,} more findings."]
        sections = [
            [wrap(f"{account.verdict}, in {account.scope}.")],
            [wrap(text, f"{heading}: ") for heading, text in account.opening],
            ["{:<7} {:<40} {:<12} {:>6}  {:<16} {:>7}".format(*row).rstrip() for row in questions],
            ["{:<13} {:<34} {:<12} {:>6}  {}".format(*row) for row in ways],
            [wrap(finding, "- ") for finding in findings],
            [wrap(note, "Note: ") for note in self._all_notes()],
        ]
        return "\n\n".join("\n".join(lines) for lines in sections if lines)

    def _repr_html_(self) -> str:
        account = self._account
        opening = [f"{heading}: {text}" for heading, text in account.opening]
        rows = [*account.questions, *([*row, ""] for row in account.ways)]
        notes = [*opening, *self._groups(), *self.findings, *self._all_notes()]
        head = ["", "", "", "effect or score", "range", "p-value"]
        return html_card(f"{account.verdict}, in {account.scope}", head, rows, notes)


def account_of(diagnosis: Diagnosis) -> Account:
    """What lies behind a diagnosis."""
    return diagnosis._account  # noqa: SLF001


def save_report(diagnosis: Diagnosis, path: PathLike, *, title: str = "", overwrite: bool = False) -> None:
    """Write a diagnosis as one HTML file, with plots and a table of the clients.

    The page needs no network and runs no script.

    Parameters
    ----------
    diagnosis : Diagnosis
        The result of `diagnose`, `diagnose_shift` or a `Survey`.
    path : str or path
        The file to write. Missing folders are created.
    title : str
        A title for the page, such as the name of the data set.
    overwrite : bool
        Whether to replace a file that already exists.

    Raises
    ------
    FedSkewError
        If `path` is a folder, or if the file exists and `overwrite` is False.

    Examples
    --------
    >>> import tempfile
    >>> import numpy as np
    >>> import fedskew as fs
    >>> from pathlib import Path
    >>> x = np.random.default_rng(0).normal(size=(600, 4))
    >>> site = np.repeat(["north", "south", "west"], 200)
    >>> x[site == "west"] += 1
    >>> result = fs.diagnose(x, client=site)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fs.save_report(result, f"{folder}/report.html", title="Three sites")
    ...     "Three sites" in Path(folder, "report.html").read_text("utf-8")
    True
    """
    from fedskew.diagnosis.report import html_report

    page = html_report(diagnosis, title)
    with atomic(path, overwrite) as draft:
        draft.write_text(page, "utf-8")


def put_into_words(
    result: Result, about_input: Iterable[str], *, shift: bool, exact: bool = True
) -> Diagnosis:
    """The diagnosis that users get. With `shift`, the two clients are a training set and a test set.

    Counts are not `exact` where sites withheld the small ones.
    """
    found, sizes, sampled, notes = result.standouts, result.sizes, result.sampled, list(about_input)
    findings, outlook = found.findings, result.outlook
    if shift:
        result = replace(result, kinds=_as_shifts(result.kinds), also_fits=_as_shifts(result.also_fits))
        findings = [finding for finding in findings if not isinstance(finding, UnequalSizes)]
    if sampled.sum() < sizes.sum():
        whom = "each client" if len(sampled) == len(sizes) else f"each of {len(sampled):,} random clients"
        notes.insert(
            0,
            f"The diagnosis ran on a subsample of {sampled.sum():,} of the {sizes.sum():,} rows: up to "
            f"{sampled.max():,} random rows of {whom}.",
        )
    return Diagnosis(
        kinds=result.kinds,
        also_fits=result.also_fits,
        causes=frozenset(result.causes),
        by_cause=result.causes,
        tests=result.tests,
        training=outlook.training if outlook else {},
        advice=outlook.advice if outlook else None,
        groups=outlook.groups if outlook else (tuple(result.details.clients),),
        by_client=tuple(result.by_client),
        by_column=tuple(result.by_column),
        clients=tuple(dict.fromkeys(found.clients)),
        labels=tuple(dict.fromkeys(found.labels)),
        columns=tuple(dict.fromkeys(found.columns)),
        swaps=tuple(found.swaps),
        findings=tuple(sentence(finding, exact) for finding in findings),
        notes=tuple(notes),
        _account=give_account(result, shift),
    )


def _as_shifts(kinds: frozenset[str]) -> frozenset[str]:
    return frozenset(SHIFT_WORDS[kind] for kind in kinds - {"quantity-skew"})
