"""The four questions."""

from collections.abc import Callable

import numpy as np

from fedskew.core.streams import stream
from fedskew.core.types import Array, Rng
from fedskew.diagnosis.concept import FEWEST_ROWS, Residuals, covariance_test, exact_test, label_residuals
from fedskew.diagnosis.describe import Description, describe
from fedskew.diagnosis.models import one_hot
from fedskew.diagnosis.permutation import Outcome, between_clients
from fedskew.diagnosis.sample import Labels, Sample

QUESTIONS = ("P(y)", "P(x)", "P(x|y)", "P(y|x)")
_MOST_INDICATORS = 128
_ROWS_PER_STRATUM = 10


def ask(
    sample: Sample, seed: int, advance: Callable[[float], None]
) -> tuple[dict[str, Outcome], Residuals | None]:
    """Run the tests. `advance` is told each share of the work as it is done."""
    x, client, labels = describe(sample, stream(seed, "describe")), sample.client, sample.labels
    outcomes = dict.fromkeys(QUESTIONS, Outcome(None, None, "labels are missing"))
    advance(0.2)
    outcomes["P(x)"] = between_clients([x.linear, x.kernel], client, stream(seed, "P(x)"))
    if labels is None:
        return outcomes, None
    advance(0.2)
    rng = stream(seed, "P(y)")
    outcomes["P(y)"] = between_clients(_label_features(labels, rng), client, rng)
    advance(0.2)
    rng = stream(seed, "P(x|y)")
    outcomes["P(x|y)"] = between_clients(
        [x.linear, x.kernel], client, rng, label_strata(labels), labels.codes
    )
    advance(0.2)
    outcomes["P(y|x)"], residuals = _concept(x, labels, client, outcomes["P(x)"], stream(seed, "P(y|x)"))
    return outcomes, residuals


def _label_features(labels: Labels, rng: Rng) -> list[Array]:
    totals = np.bincount(labels.codes)
    width = min(len(totals), _MOST_INDICATORS)
    rows = (
        one_hot(np.arange(width), width)
        if width == len(totals)
        else rng.standard_normal((len(totals), width))
    )
    # Scaled so, the sum of squares is Pearson's chi-square, a little damped for very rare labels.
    indicators = (rows * np.sqrt(totals.sum() / (totals + 5))[:, None]).astype(np.float32)[labels.codes]
    return [indicators] if labels.scores is None else [indicators, labels.scores[:, None]]


def label_strata(labels: Labels) -> Array:
    """Rows that count as having the same label. For a number, runs of a few neighbouring values."""
    if labels.scores is None:
        return labels.codes
    below = np.searchsorted(np.sort(labels.scores), labels.scores)
    return np.unique(below // _ROWS_PER_STRATUM * len(labels.values) + labels.codes, return_inverse=True)[1]


def _concept(
    x: Description, labels: Labels, client: Array, features: Outcome, rng: Rng
) -> tuple[Outcome, Residuals | None]:
    if len(client) < FEWEST_ROWS:
        return Outcome(None, None, "too few rows to model the label"), None
    if len(labels.values) < 2:
        return Outcome(1.0, 0.0), None
    residuals = label_residuals(x, labels, rng)
    if features.p_value is None or features.p_value > 0.02:
        return exact_test(residuals, client, rng), residuals
    return covariance_test(x, residuals, client, rng), residuals
