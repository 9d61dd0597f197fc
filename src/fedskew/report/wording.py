"""What each question asks, what each kind means, and the remedies that the literature gives for it."""

import math
from collections.abc import Sequence
from typing import Any

from fedskew.core.text import joined, short
from fedskew.diagnosis.findings import (
    AbsentLabels,
    ChangedLabels,
    ConstantColumn,
    DifferingClients,
    Finding,
    LabelShare,
    MissingColumn,
    ShiftedColumn,
    Swap,
    UnequalSizes,
)

ASKS = {
    "P(y)": "the mix of labels",
    "P(x)": "the features",
    "P(x|y)": "the features of each label",
    "P(y|x)": "the label for the same features",
}

SHIFT_WORDS = {
    "feature-skew": "covariate",
    "label-skew": "prior",
    "same-features-different-label": "concept",
    "same-label-different-features": "concept-features",
    "mixed": "mixed",
}

# For each kind: what it means, and what helps.
KINDS = {
    "label-skew": (
        "Clients hold the labels in different shares, and no label was seen to look different.",
        "Limit client drift (FedProx, SCAFFOLD), or correct each client's logits for its label shares "
        "(FedLC, FedRS).",
    ),
    "feature-skew": (
        "Clients see different features, and the same features were not seen to get another label.",
        "Keep normalisation layers local (FedBN), align the clients' features, or weight rows by importance.",
    ),
    "same-label-different-features": (
        "The same label looks different from client to client, while the label shares agree.",
        "Give each client its own input layers (LG-FedAvg), or use domain adaptation or shared prototypes "
        "(FedProto).",
    ),
    "same-features-different-label": (
        "Clients see the same features but label them differently, so no single model fits all.",
        "First check the labelling rules. Then cluster the clients (IFCA, CFL), or give each its own head "
        "(FedPer, FedRep).",
    ),
    "quantity-skew": (
        "Some clients hold far more rows than others.",
        "Weight updates by rows, normalise for unequal local steps (FedNova), and report accuracy for each "
        "client.",
    ),
    "mixed": (
        "Several things differ at once, and no pure kind explains them all.",
        "Mend what the findings show about how the data was recorded, and diagnose again. If differences "
        "remain, personalise (Ditto, local fine-tuning).",
    ),
    "covariate": (
        "The test features differ from the training features; no change in how features map to labels was "
        "seen.",
        "Weight the training rows by importance, and check that they cover the test features.",
    ),
    "prior": (
        "The label shares differ between the two sets, and no label was seen to look different.",
        "Estimate the test shares (BBSE, or EM on calibrated outputs) and adjust the predictions.",
    ),
    "concept": (
        "The same features get other labels in the test set.",
        "Check the labelling rules, and train again on labels that follow the new ones.",
    ),
    "concept-features": (
        "The same label looks different in the test set, while the label shares agree.",
        "Use domain adaptation, or augment the training data towards the new look.",
    ),
}


def _clients(names: Sequence[Any]) -> str:
    """'client 3', 'clients 3 and 8', or the clients' own names."""
    return joined(names) if isinstance(names[0], str) else f"client{'s' * (len(names) > 1)} {joined(names)}"


def _labels(labels: Sequence[Any]) -> str:
    return f"the label{'s' * (len(labels) > 1)} {joined(labels)}"


def _value(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else short(value, 40)


def sentence(finding: Finding) -> str:
    """A finding in words."""
    match finding:
        case MissingColumn(column, clients, least, elsewhere):
            extent = "every row" if least == 1 else f"{math.floor(100 * least)}% or more of the rows"
            return (
                f"Column {column!r} is missing in {extent} at {_clients(clients)}, against {elsewhere:.0%} "
                "elsewhere."
            )
        case ConstantColumn(column, clients, value):
            always = "" if value is None else f", always {_value(value)},"
            return f"Column {column!r} is constant{always} at {_clients(clients)}."
        case ShiftedColumn(column, client, measure, here, elsewhere, category):
            contrast = {
                "gaps": f"{here:.0%} missing, against {elsewhere:.0%}",
                "mean": f"a mean of {here:.4g}, against {elsewhere:.4g}",
                "category": f"{here:.0%} are {_value(category)}, against {elsewhere:.0%}",
            }[measure]
            return f"Column {column!r} differs most at {_clients([client])}: {contrast} elsewhere."
        case DifferingClients(question, clients, widespread):
            if widespread:
                return f"{question} differs across the federation, most at {_clients(clients[:3])}."
            return f"{question} differs most at {_clients(clients)}."
        case LabelShare(label, is_range, client, here, elsewhere):
            return (
                f"{'The target range' if is_range else 'Label'} {short(label, 40)} is {here:.0%} of the "
                f"rows at {_clients([client])}, and {elsewhere:.0%} elsewhere."
            )
        case AbsentLabels(client, labels):
            return f"At {_clients([client])}, no row has {_labels(labels)}."
        case ChangedLabels(labels):
            return f"The features differ most for {_labels(labels)}."
        case Swap(labels, clients):
            return (
                f"The labels {joined(labels)} trade places: for the same features, {_clients(clients)} "
                f"record{'s' * (len(clients) == 1)} one where the rest record the other."
            )
        case UnequalSizes(smallest, largest):
            return f"Client sizes run from {smallest:,} to {largest:,} rows."
