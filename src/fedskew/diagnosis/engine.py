"""One diagnosis, from a sample to its result."""

import numpy as np
from threadpoolctl import threadpool_limits

from fedskew.core.arrays import crosstab
from fedskew.core.encode import Coded
from fedskew.core.progress import progress_bar
from fedskew.core.streams import stream
from fedskew.core.types import Array
from fedskew.data.data import Data
from fedskew.diagnosis import columns, standouts
from fedskew.diagnosis.concept import Residuals
from fedskew.diagnosis.findings import UnequalSizes
from fedskew.diagnosis.permutation import Outcome
from fedskew.diagnosis.questions import ask, label_strata
from fedskew.diagnosis.result import Details, Result, Standouts
from fedskew.diagnosis.sample import Sample, make_sample
from fedskew.diagnosis.verdict import decide, name_kinds, sizes_matter

_CLEAR_SWAP = 0.03


def examine(data: Data, clients: Coded, numeric: bool | None, seed: int, progress: bool | None) -> Result:
    """Diagnose data, given each row's client."""
    sample, clients = make_sample(data, clients, numeric, stream(seed, "sample"))
    if data.table.named:
        columns.warn_of_row_ids(sample.columns, data.notes)
    every = clients.totals
    sizes = dict(zip(clients.values.tolist(), every.tolist(), strict=True))
    # The matrices are small, and more threads only get in each other's way.
    with progress_bar("Diagnosing", progress) as advance, threadpool_limits(1):
        outcomes, residuals = ask(sample, seed, advance)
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
    if sizes_matter(every):
        kinds.add("quantity-skew")
        found.findings.append(UnequalSizes(int(every.min()), int(every.max())))
    by_client = {name: o.by_client for name, o in differing.items() if o.by_client is not None}
    labels, shown = (
        sample.labels.values if sample.labels else [],
        np.array([sizes[k] for k in sample.clients]),
    )
    details = Details(sample.clients, shown, labels, counts, by_client, by_column)
    return Result(frozenset(kinds), answers, found, every, sample.sizes, details)


def _explain(
    sample: Sample,
    kinds: set[str],
    differing: dict[str, Outcome],
    counts: Array | None,
    residuals: Residuals | None,
) -> tuple[Standouts, dict[str, float]]:
    """Look only into causes: what a kind moves as a side effect is left out."""
    found, by_column = Standouts(), {}
    causes = set(differing)
    if "label-skew" in kinds:
        causes &= {"P(y)"}
    elif "same-features-different-label" in kinds:
        causes &= {"P(y|x)"}
    if sample.columns:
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
    if sample.columns and causes & {"P(x)", "P(x|y)"}:
        strata = label_strata(sample.labels) if sample.labels and "P(x|y)" in causes else sample.client * 0
        by_column = columns.find_shifted_columns(found, sample, strata)
    return found, by_column
