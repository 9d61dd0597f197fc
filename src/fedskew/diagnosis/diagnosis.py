"""What a diagnosis found, and its account in plain words."""

import math
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from fedskew.core.locations import PathLike
from fedskew.core.text import html_card, printable
from fedskew.diagnosis import records
from fedskew.diagnosis.account import SHIFT_WORDS, Account, ShownTable, give_account
from fedskew.diagnosis.headline import headline_of
from fedskew.diagnosis.result import Answer, Cause, CauseName, Result, Training, UnequalSizes, Way
from fedskew.diagnosis.twin.blueprint import Blueprint
from fedskew.diagnosis.wording import named, sentence
from fedskew.splitting.count_tables import CountTable, count_table

# So many findings, and so many groups, fit on a screen with the rest.
_PRINTED_FINDINGS, _PRINTED_GROUPS = 5, 4
_WIDTH = 100
_TOO_OLD = "it is from a release before 0.5, and must be made again"


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    """How a federation's clients differ, and how to train on it.

    You get one from `diagnose`, `diagnose_shift` or `Survey.result`. Print it for an account in plain words,
    pass it to `save_report` for a page with plots, or `save` it for later.

    Attributes
    ----------
    headline : str
        What was found, in words that need no knowledge of federated learning.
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
        `grade`, the smallest effect that was `detectable`, and a `reason` if it is undetermined.
    training : mapping
        How well a small test model, a ridge regression, does when it is trained in each of five ways:
        "alone", "shared", "own-bias", "personalised" and "groups". Each has a `score`, where 1 is perfect and
        0 is no better than the mean label, its `interval`, and the scores `by_client`. These are on each
        client's own rows, and `global_score` is on everyone's. `gain_interval` is the range of the score less
        that of "shared". It is empty if there is no label to model.
    advice : str or None
        The way to train a model for one's own site: the simplest that no other clearly beats.
    global_advice : str or None
        The way to train a model for everyone.
    unreliable : tuple
        The clients whose labels are noisy. The ways to train are scored without them.
    groups : tuple of tuples
        The groups of clients that should share a model. There is one group if no grouping is better.
    by_client : tuple of dict
        One row of figures for each client. Pass it to `pandas.DataFrame` for a table. Its `bias`, with a
        `bias_interval`, is the client's difference from the average client at the same features: a log odds
        ratio for two classes, a log hazard ratio with `time`, and in the label's units for a number.
    bias_spread : float or None
        The standard deviation of the clients' true biases, which a meta-analysis calls tau.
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
    headline: str = ""
    global_advice: Way | None = None
    bias_spread: float | None = None
    unreliable: tuple[Any, ...] = ()
    _blueprint: Blueprint | str = _TOO_OLD

    def to_dict(self) -> dict[str, Any]:
        """Convert the diagnosis to plain values, ready for `json.dumps`.

        Returns
        -------
        dict
            An entry for each attribute. Sets become sorted lists, clients that are keys become text,
            and a figure that is unknown or infinite becomes None.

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
        content = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        for name, value in content.items():
            if isinstance(value, frozenset):
                content[name] = sorted(value)
            elif isinstance(value, tuple):
                content[name] = list(value)
            elif isinstance(value, Mapping):
                content[name] = {key: asdict(record) for key, record in value.items()}
        return {name: _for_json(value) for name, value in content.items()}

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the diagnosis to a JSON file, which `Diagnosis.load` and `fedskew show` read.

        The file holds what the report shows: names of clients, labels and columns, and figures about them.
        For a table, it also holds what `twin` needs: each column's common categories and ranges, and each
        client's smoothed means and slopes. It has no formal guarantee of privacy.

        Parameters
        ----------
        path : str or path
            The file to write. Missing folders are created.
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
        >>> x = np.random.default_rng(0).normal(size=(600, 4))
        >>> result = fs.diagnose(x, client=np.repeat(["north", "south", "west"], 200))
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     result.save(f"{folder}/diagnosis.json")
        ...     str(fs.Diagnosis.load(f"{folder}/diagnosis.json")) == str(result)
        True
        """
        records.write(self, path, overwrite)

    @classmethod
    def load(cls, path: PathLike) -> "Diagnosis":
        """Read a diagnosis that `save` or `fedskew diagnose --out` wrote.

        Parameters
        ----------
        path : str or path
            The file to read.

        Returns
        -------
        Diagnosis
            With the attributes, the text and the report of the one that was saved.

        Raises
        ------
        FedSkewError
            If the file is missing, damaged, something else, or from a newer fedskew.

        Examples
        --------
        >>> import tempfile
        >>> import numpy as np
        >>> import fedskew as fs
        >>> x = np.random.default_rng(0).normal(size=(600, 4))
        >>> site = np.repeat(["north", "south", "west"], 200)
        >>> x[site == "west"] += 1
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     fs.diagnose(x, client=site).save(f"{folder}/diagnosis.json")
        ...     fs.Diagnosis.load(f"{folder}/diagnosis.json").clients
        ('west',)
        """
        return records.read(cls, path)

    def _findings(self) -> list[str]:
        if self.advice != "groups" or not 1 < len(self.groups) <= _PRINTED_GROUPS:
            return list(self.findings)
        groups = [f"Group {number}: {named(group)}." for number, group in enumerate(self.groups)]
        return [*groups, *self.findings]

    def __repr__(self) -> str:
        account, findings = self._account, self._findings()
        if len(findings) > _PRINTED_FINDINGS + 1:
            more = len(findings) - _PRINTED_FINDINGS
            findings[_PRINTED_FINDINGS:] = [f"The HTML report and the JSON have {more:,} more findings."]
        sections = [
            [wrapped(self.headline), wrapped(f"{account.verdict}, in {account.scope}.")],
            [wrapped(text, f"{heading}: ") for heading, text in account.opening],
            *(table_lines(table) for table in account.tables.values()),
            [wrapped(finding, "- ") for finding in findings],
            [wrapped(note, "Note: ") for note in self.notes],
        ]
        return "\n\n".join("\n".join(lines) for lines in sections if lines)

    def _repr_html_(self) -> str:
        account = self._account
        opening = [f"{heading}: {text}" for heading, text in account.opening]
        cards = [html_card(self.headline, [], [], [f"{account.verdict}, in {account.scope}.", *opening])]
        cards += [
            html_card(each.title, each.head, each.rows, [each.note]) for each in account.tables.values()
        ]
        if rest := [*self._findings(), *self.notes]:
            cards.append(html_card("Findings and notes", [], [], rest))
        return "".join(cards)


def _for_json(item: Any) -> Any:
    if isinstance(item, np.generic | np.ndarray):
        item = item.tolist()
    if isinstance(item, Mapping):
        return {str(key): _for_json(value) for key, value in item.items()}
    if isinstance(item, list):
        return [_for_json(each) for each in item]
    if isinstance(item, tuple):
        return tuple(_for_json(each) for each in item)
    if isinstance(item, float):
        return item if math.isfinite(item) else None
    return item if item is None or isinstance(item, str | int) else str(item)


def wrapped(text: str, first: str = "") -> str:
    """A paragraph for a terminal."""
    indent = "  " if first else ""
    return textwrap.fill(
        printable(text), _WIDTH, initial_indent=first, subsequent_indent=indent, break_on_hyphens=False
    )


def table_lines(table: ShownTable) -> list[str]:
    """A table for a terminal."""
    rows = [table.head, *table.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        words = map(str.ljust, row[: table.words], widths)
        numbers = map(str.rjust, row[table.words :], widths[table.words :])
        lines.append(printable("  ".join([*words, *numbers]).rstrip()))
    if table.note:
        lines.append(wrapped(table.note))
    return lines


def account_of(diagnosis: Diagnosis) -> Account:
    """What lies behind a diagnosis."""
    return diagnosis._account  # noqa: SLF001


def blueprint_of(diagnosis: Diagnosis) -> Blueprint | str:
    """What a twin is made from, or why there is none."""
    return diagnosis._blueprint  # noqa: SLF001


@count_table.register
def _counts_of(diagnosis: Diagnosis) -> CountTable:
    from scipy.sparse import csr_array

    details = account_of(diagnosis).details
    if details.counts is None:
        return CountTable(csr_array(details.sizes[:, None]))
    counts = csr_array(np.rint(details.counts).clip(0).astype(np.int64))
    names = None if details.label == "number" else tuple(map(str, details.labels))
    return CountTable(counts, classes=names, sizes=details.sizes)


def put_into_words(
    result: Result, about_input: Iterable[str], *, shift: bool, exact: bool = True
) -> Diagnosis:
    """The diagnosis that users get. With `shift`, the two clients are a training set and a test set.

    Figures are not `exact` where the sites added noise.
    """
    found, sizes, sampled, notes = result.standouts, result.sizes, result.sampled, list(about_input)
    findings, outlook = found.findings, result.outlook
    headline = headline_of(result, shift)
    if shift:
        result = replace(result, kinds=_as_shifts(result.kinds), also_fits=_as_shifts(result.also_fits))
        findings = [finding for finding in findings if not isinstance(finding, UnequalSizes)]
    if sampled.sum() < sizes.sum():
        whom = "each client" if len(sampled) == len(sizes) else f"each of {len(sampled):,} random clients"
        if shift:
            whom = "each set"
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
        findings=tuple(sentence(finding, exact, result.details.label) for finding in findings),
        notes=tuple(notes),
        _account=give_account(result, shift, exact),
        headline=headline,
        global_advice=outlook.global_advice if outlook else None,
        bias_spread=result.bias_spread,
        unreliable=result.unreliable,
    )


def _as_shifts(kinds: frozenset[str]) -> frozenset[str]:
    return frozenset(SHIFT_WORDS[kind] for kind in kinds - {"quantity-skew"})
