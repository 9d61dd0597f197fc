"""What a site sends in rounds 2 and 3. Each sum is declared here, with its shape, bound and meaning."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from fedskew.core.arrays import Array
from fedskew.core.streams import key, normal_at
from fedskew.diagnosis.model.plan import SCORES, Model, RowPlan, reach, shortened
from fedskew.diagnosis.model.release import ROUND_SHARES, Statistic, Terms
from fedskew.diagnosis.model.rows import SiteRows

# A covariance is sent as its product with so many fixed directions, which is enough to tell its size.
_SKETCH = 16
# The discriminants are probabilities. Scaled so, they vary about as much as a feature does.
_DISCRIMINANT_SCALE = 3
# With fewer spans of time, a survey's hazard ratios fall short. With more, the noise adds up.
_NOISED_SPANS = 2


@dataclass(frozen=True)
class Question:
    """Values whose means are compared between the sites, once something is `allowed_for`.

    If they are tested `together`, and not only one by one, their covariance is needed. `weight` is their
    part of the budget, beside that of the other statistics.
    """

    name: str
    meaning: str
    width: int
    bound: float
    weight: float
    allowed_for: Literal["nothing", "label", "all"] = "nothing"
    together: bool = True


def questions(plan: RowPlan, model: Model) -> list[Question]:
    """All that round 3 compares. Slopes get the largest part of the budget, since they show least."""
    error, watched, targets = float(model.error), model.watched.shape[1], plan.targets
    features, columns = model.to_features.shape[1], model.to_columns.shape[1]
    statistics, pairs, fits = len(plan.column), len(plan.pairs), 1 + (plan.label == "number")
    label: Literal["nothing", "label"] = "label" if targets else "nothing"

    def bound(variance: float, width: int) -> float:
        return plan.bound(reach(variance, width))

    found = [
        Question("label", "the label", model.to_label.shape[1], plan.label_bound, 4),
        Question("features", "the features", features, bound(features, features), 8),
        Question(
            "columns", "the columns' statistics", statistics, bound(statistics, statistics), 4, label, False
        ),
        Question("pairs", "the products of two columns", pairs, bound(pairs, pairs), 1, label, False),
    ]
    if targets:
        meaning = "the features, less the mean of the row's label"
        found.append(Question("within", meaning, features, bound(features, features), 10, label))
    if watched:
        # A site with a large bias must not have all its residuals clipped.
        residual = (
            np.sqrt(2) * bound(error, 1)
            if plan.label == "number"
            else np.sqrt(min(targets, 2)) * plan.target_bound
        )
        slopes = bound(error * columns, watched * columns)
        found += [
            Question("residuals", "the label less its prediction", targets, residual, 6, "all"),
            Question("slopes", "the residuals times each feature", watched * columns, slopes, 24, "all"),
            Question(
                "fit",
                "the residuals times the prediction, and squared",
                fits,
                bound(error * fits / watched, fits),
                4,
                "all",
            ),
        ]
    if watched > 1:
        meaning, width = "the residuals times each prediction", watched**2
        found.append(Question("confusion", meaning, width, bound(error * watched, width), 16, "all"))
    return [each for each in found if each.width]


def declared(plan: RowPlan) -> list[Statistic]:
    """The sums of the plan's round, whose shares add up to that round's."""
    found = _moments(plan) if plan.model is None else _deviations(plan, plan.model)
    found = [each for each in found if all(each.shape)]
    whole = sum(each.share for each in found) / ROUND_SHARES[plan.round - 1]
    return [replace(each, share=each.share / whole) for each in found]


def _moments(plan: RowPlan) -> list[Statistic]:
    features, functions = plan.width - 1, plan.functions
    x, y = plan.feature_bound, plan.label_bound
    # A row has one class, so the classes' sums tell their products.
    squared = 0 if plan.label == "classes" else functions
    return [
        Statistic("size", "the number of subjects", (1,), plan.bound(1), 1),
        Statistic("feature sums", "the sum of each feature", (features,), x, 5),
        Statistic("feature products", "the sum of each product of two features", (features,) * 2, x * x, 10),
        Statistic("label sums", "the sum of each function of the label", (functions,), y, 2),
        Statistic("label products", "the sum of each product of two of those", (squared,) * 2, y * y, 1),
        Statistic(
            "cross products", "the sum of each feature times each of those", (features, functions), x * y, 9
        ),
    ]


def _deviations(plan: RowPlan, model: Model) -> list[Statistic]:
    discriminants = model.looks.shape[1]
    looks = plan.bound(_DISCRIMINANT_SCALE if discriminants else 0)
    features, x = plan.width - 1 + discriminants, float(np.hypot(plan.feature_bound, looks))
    found = []
    for each in questions(plan, model):
        name, width, bound, weight = each.name, each.width, each.bound, each.weight
        found += [
            Statistic(name, f"sums of {each.meaning}", (width,), bound, weight),
            Statistic(f"{name}: squares", "their squares", (width,), bound**2, weight / 12),
        ]
        if each.together and width > 1:
            found += [
                Statistic(
                    f"{name}: sketch",
                    "their covariance",
                    (width, min(width, _SKETCH)),
                    bound**2,
                    weight / 100,
                ),
                Statistic(f"{name}: fourth", "their fourth powers", (1,), bound**4, weight / 100),
            ]
        if each.allowed_for != "nothing":
            meaning, shape = "their products with the label", (plan.functions, width)
            found.append(Statistic(f"{name}: by label", meaning, shape, bound * plan.label_bound, 1))
        if each.allowed_for == "all":
            # The residuals' products also give the scores of the ways to train.
            share = weight if name == "residuals" else weight / 8
            meaning, shape = "their products with the features", (features, width)
            found.append(Statistic(f"{name}: by feature", meaning, shape, bound * x, share))
        if name == "residuals":
            found.append(Statistic("errors", "the sum of the model's squared errors", (1,), bound**2, 2))
    everything = float(np.hypot(x, plan.label_bound))
    table = plan.risk_groups, 2 * _spans(plan).shape[1]
    return [
        *found,
        Statistic("looks", "sums of the discriminants", (discriminants,), looks, 1),
        Statistic(
            "looks: products",
            "their products",
            (features + plan.functions, discriminants),
            looks * everything,
            2,
        ),
        Statistic(
            "events",
            "the events, and those at risk, in ranges of the prediction",
            table,
            plan.target_bound,
            8,
        ),
    ]


def terms_of(plan: RowPlan, site: SiteRows) -> dict[str, Terms]:
    """What each row adds to each of the `declared` sums. It depends on no other subject's rows."""
    statistics = plan.statistics(site.values)
    z, subject = plan.row(site, statistics), site.subject
    features, label = z[:, 1 : plan.width], z[:, plan.width :]
    if (model := plan.model) is None:
        return {
            "size": Terms(z[:, :1], None, subject),
            "feature sums": Terms(features, None, subject),
            "feature products": Terms(features, features, subject),
            "label sums": Terms(label, None, subject),
            "label products": Terms(label, label, subject),
            "cross products": Terms(features, label, subject),
        }
    looks = _DISCRIMINANT_SCALE * softmax(z @ model.looks, axis=1) if model.looks.size else z[:, :0]
    everything, compared = np.hstack([z[:, 1:], looks]), _compared(plan, model, site, z, statistics)
    with_looks = np.hstack([features, looks])
    terms = {"looks": Terms(looks, None, subject), "looks: products": Terms(everything, looks, subject)}
    averaging = _averaging(subject)
    for each in questions(plan, model):
        name, values = each.name, shortened(compared[each.name], each.bound)
        means = values if averaging is None else averaging @ values
        terms[name], terms[f"{name}: squares"] = Terms(means), Terms(np.square(means))
        if each.together:
            along = means @ _directions(each.width)
            fourth = np.square(means).sum(axis=1) * np.square(along).sum(axis=1)
            terms[f"{name}: sketch"], terms[f"{name}: fourth"] = Terms(means, along), Terms(fourth[:, None])
        terms[f"{name}: by label"] = Terms(label, values, subject)
        terms[f"{name}: by feature"] = Terms(with_looks, values, subject)
        if name == "residuals":
            terms["errors"] = Terms(np.square(values).sum(axis=1, keepdims=True), None, subject)
    if plan.risk_groups and site.y is not None:
        terms["events"] = Terms(_risk_groups(plan, model, z), _events(plan, site.y, label), subject)
    return terms


def _compared(plan: RowPlan, model: Model, site: SiteRows, z: Array, statistics: Array) -> dict[str, Array]:
    """The values of each of the `questions`."""
    targets, predicted = z[:, plan.width : plan.width + plan.targets], z @ model.predict
    is_chance = plan.label in ("classes", "findings")
    errors = (targets - (predicted.clip(0, 1) if is_chance else predicted)) @ model.watched
    within = z @ model.to_within
    if plan.mixed >= 0 and site.y is not None:
        # Rows that are lumped together do not have the same label.
        apart = (plan.target[site.y] != plan.mixed)[:, None]
        errors, within = errors * apart, within * apart
    predictions, linear = z @ model.to_prediction, z[:, plan.linear]
    slopes, confusion = (
        np.reshape(errors[:, :, None] * each[:, None, :], (len(z), errors.shape[1] * each.shape[1]))
        for each in (z @ model.to_columns, predictions)
    )
    fit = np.sum(errors * predictions, axis=1, keepdims=True) / np.sqrt(max(errors.shape[1], 1))
    if plan.label == "number" and errors.size:
        # If all is normal, this is what the label and the features each add to such a product. The regression
        # on B would take it out too, but not through much noise.
        additive = (np.square(targets) - np.square(predicted) - model.error) / (2 - model.error)
        slopes -= additive * (model.with_label @ model.to_columns)
        scatter = (np.square(errors) - model.error * (1 + additive)) / np.sqrt(2 * model.error)
        fit = np.hstack([fit - additive * (model.with_label @ model.to_prediction), scatter])
    return {
        "label": z @ model.to_label,
        "features": z @ model.to_features,
        "within": within,
        "columns": statistics,
        "pairs": linear[:, plan.pairs[:, 0]] * linear[:, plan.pairs[:, 1]],
        "residuals": targets - predicted,
        "slopes": slopes,
        "confusion": confusion,
        "fit": fit,
    }


def _averaging(subject: Array | None) -> csr_array | None:
    """The matrix that turns rows into their subjects' means."""
    if subject is None:
        return None
    _, codes, rows = np.unique(subject, return_inverse=True, return_counts=True)
    return csr_array((1 / rows[codes], (codes, np.arange(len(codes)))), (len(rows), len(codes)))


@cache
def _directions(width: int) -> Array:
    random = normal_at(key(0, "sketch"), np.arange(width), min(width, _SKETCH))
    directions, signs = np.linalg.qr(random)
    return np.asarray(directions * np.sign(signs.diagonal()))


def risk_centres(plan: RowPlan) -> Array:
    """The standardised prediction in the middle of each risk group."""
    return np.asarray(
        (2 * np.arange(plan.risk_groups) + 1 - plan.risk_groups) / plan.risk_groups * SCORES[-1]
    )


def _risk_groups(plan: RowPlan, model: Model, z: Array) -> Array:
    risk, centres = (z @ model.to_prediction).sum(axis=1), risk_centres(plan)
    return np.asarray(
        np.searchsorted((centres[1:] + centres[:-1]) / 2, risk)[:, None] == np.arange(len(centres))
    )


def _events(plan: RowPlan, y: Array, label: Array) -> Array:
    """A row's event and its absence; or its event and its exposure in each interval of time."""
    if plan.label != "time":
        return np.hstack([label, 1 - label])
    starts, spans = plan.hazard[0], _spans(plan)
    interval = (np.searchsorted(starts, y[:, 1]) - 1).clip(0)
    return np.hstack([y[:, :1] * spans[interval], plan.exposure(y[:, 1]) @ spans])


def _spans(plan: RowPlan) -> Array:
    """Intervals x the spans of time that the table of events has. Under noise, those are few."""
    intervals = max(plan.hazard.shape[1], 1)
    spans = min(intervals, _NOISED_SPANS) if plan.bounded else intervals
    return np.asarray(np.eye(spans)[np.arange(intervals) * spans // intervals])
