"""One diagnosis, from a sample to its result."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from rich.console import Console
from rich.progress import Progress
from threadpoolctl import threadpool_limits

from fedskew.core.arrays import crosstab
from fedskew.core.encode import Coded
from fedskew.core.errors import FedSkewWarning, warn
from fedskew.core.text import plural
from fedskew.core.types import Array
from fedskew.diagnosis import columns, standouts
from fedskew.diagnosis.concept import Residuals
from fedskew.diagnosis.permutation import Outcome
from fedskew.diagnosis.questions import ask, label_strata
from fedskew.diagnosis.result import Details, Diagnosis
from fedskew.diagnosis.sample import Sample
from fedskew.diagnosis.verdict import decide, name_kinds, sizes_matter
from fedskew.diagnosis.wording import SHIFT_WORDS

_CLEAR_SWAP = 0.03


@contextmanager
def noted() -> Iterator[list[str]]:
    """Collect fedskew's warnings for the report. They are still raised."""
    notes: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FedSkewWarning)
        yield notes
    for entry in caught:
        if entry.category is not FedSkewWarning:
            warnings.warn_explicit(entry.message, entry.category, entry.filename, entry.lineno)
        elif str(entry.message) not in notes:
            notes.append(str(entry.message))
            warn(notes[-1])


@contextmanager
def _steps(shown: bool | None) -> Iterator[Callable[[str], None]]:
    disable = not (sys.stderr.isatty() if shown is None else shown)
    with Progress(console=Console(stderr=True), disable=disable, transient=sys.stderr.isatty()) as bar:
        task = bar.add_task("Reading", total=6)
        yield lambda name: bar.update(task, advance=1, description=name, refresh=True)
        bar.update(task, completed=6, description="Diagnosed")


def run(
    sample: Sample,
    clients: Coded,
    notes: list[str],
    seed: int,
    progress: bool | None,
    *,
    shift: bool = False,
) -> Diagnosis:
    """Diagnose a sample. `clients` are those of all rows. With `shift`, speak of dataset shift."""
    every = clients.totals
    sizes = dict(zip(clients.values.tolist(), every.tolist(), strict=True))
    # The matrices are small, and more threads only get in each other's way.
    with _steps(progress) as step, threadpool_limits(1):
        outcomes, residuals = ask(sample, seed, step)
    answers = decide(outcomes)
    kinds = name_kinds(answers)
    differing = {name: outcome for name, outcome in outcomes.items() if answers[name].status == "differs"}
    counts = None
    if sample.labels is not None:
        counts = crosstab(
            sample.client.astype(np.int32),
            len(sample.clients),
            sample.labels.codes,
            len(sample.labels.values),
        )
    found, by_column = _explain(sample, kinds, differing, counts, residuals)
    if shift:
        kinds = {SHIFT_WORDS[kind] for kind in kinds}
        if sample.labels is None and kinds:
            notes.append(
                "Without test labels, covariate only says that P(x) differs. A prior shift moves P(x) too."
            )
    elif sizes_matter(every):
        kinds.add("quantity-skew")
        found.findings.append(f"Client sizes run from {every.min():,} to {every.max():,} rows.")
    if len(sample.rows) < every.sum():
        whom = (
            "each client"
            if len(sample.clients) == len(every)
            else f"each of {len(sample.clients):,} random clients"
        )
        notes.append(
            f"The tests ran on a subsample of {len(sample.rows):,} of the {every.sum():,} rows: up to "
            f"{sample.sizes.max():,} random rows of {whom}."
        )
    by_client = {name: o.by_client for name, o in differing.items() if o.by_client is not None}
    labels = sample.labels.values if sample.labels else []
    return Diagnosis(
        kinds=frozenset(kinds),
        tests=answers,
        clients=tuple(dict.fromkeys(found.clients)),
        labels=tuple(dict.fromkeys(found.labels)),
        columns=tuple(dict.fromkeys(found.columns)),
        swaps=tuple(found.swaps),
        findings=tuple(found.findings),
        notes=tuple(notes),
        _scope=f"{every[0]:,} training rows, {every[1]:,} test rows"
        if shift
        else f"{plural(len(every), 'client')}, {plural(int(every.sum()), 'row')}",
        _details=Details(
            sample.clients,
            np.array([sizes[name] for name in sample.clients]),
            labels,
            counts,
            by_client,
            by_column,
        ),
    )


def _explain(
    sample: Sample,
    kinds: set[str],
    differing: dict[str, Outcome],
    counts: Array | None,
    residuals: Residuals | None,
) -> tuple[standouts.Standouts, dict[str, float]]:
    """Look only into causes: what a kind moves as a side effect is left out."""
    found, by_column = standouts.Standouts(), {}
    causes = set(differing)
    if "label-skew" in kinds:
        causes &= {"P(y)"}
    elif "same-features-different-label" in kinds:
        causes &= {"P(y|x)"}
    if sample.columns is not None:
        columns.find_dead_columns(found, sample)
    # Where P(x) differs too, a weak effect may be the model's own, and is no ground for naming a swap.
    if (
        "P(y|x)" in causes
        and residuals is not None
        and ("P(x)" not in differing or (differing["P(y|x)"].effect or 0) > _CLEAR_SWAP)
    ):
        standouts.find_swaps(found, sample, residuals)
    standouts.find_clients(found, sample, {name: o for name, o in differing.items() if name in causes})
    if "P(y)" in causes and counts is not None:
        standouts.find_label_shares(found, sample, counts)
    if "P(x|y)" in causes:
        standouts.find_changed_labels(found, sample, differing["P(x|y)"])
    if sample.columns is not None and causes & {"P(x)", "P(x|y)"}:
        strata = label_strata(sample.labels) if sample.labels and "P(x|y)" in causes else sample.client * 0
        by_column = columns.find_shifted_columns(found, sample, strata)
    return found, by_column
