"""A request or a summary in plain words, field by field, for whoever has to approve it.

The glossary also has the shape of each field's arrays. A shape names its axes. A name with a capital has one
length in a request and all its answers, and another name has one length in its record.
"""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from typing import Any, NamedTuple

import numpy as np

from fedskew.core.text import listed, plural, printable
from fedskew.diagnosis.features import (
    ClassMap,
    ColumnStatistics,
    Components,
    FeatureMap,
    FourierFeatures,
    NumberMap,
)
from fedskew.diagnosis.probe import Moments, Ridge, Trial
from fedskew.diagnosis.site import Cells, Deviations, Fit, Model, PooledMeans, Runs, Sketch, Sums
from fedskew.diagnosis.survey.messages import (
    ROUNDS,
    AgreedColumn,
    Census,
    Maps,
    Matrix,
    Member,
    Pooled,
    Question,
    Reply,
    Settings,
    Tally,
    Totals,
)


class Entry(NamedTuple):
    """A field's meaning, and its shape if it holds arrays."""

    words: str
    shape: str | None = None


GLOSSARY: dict[type, dict[str, Entry]] = {
    Question: {
        "settings": Entry("what the survey was started with"),
        "id": Entry("a random name for this request"),
        "members": Entry("the sites that are asked"),
        "maps": Entry("how every site is to turn its rows into the same numbers"),
        "pooled": Entry("means and models of all sites together, to compare the site's rows with"),
        "excused": Entry("the sites that have been left out, and need not answer"),
    },
    Settings: {
        "survey": Entry("a random name for the survey"),
        "label": Entry("the label's column"),
        "ignore": Entry("columns to leave out"),
        "subject": Entry("the column of the patient or device; limits then count those, and not rows"),
        "numeric": Entry("whether the label is a number; with none, its values decide"),
        "seed": Entry("the seed of the random features and the folds"),
        "method": Entry("the version of the computation, which all parties must share"),
    },
    Member: {
        "client": Entry("the site's name"),
        "mark": Entry("the hash that it sent in round 1"),
        "min_rows": Entry("its limit in round 1"),
        "group": Entry("the group of sites that its model is tried with"),
    },
    Maps: {
        "columns": Entry("the columns of the study"),
        "label": Entry("its label"),
        "features": Entry("how features are made from the columns"),
        "labels": Entry("how numbers are made from the label"),
    },
    AgreedColumn: {
        "name": Entry("the column's name"),
        "kind": Entry("what it holds"),
        "values": Entry("its categories, as the sites that sent them spell them"),
        "width": Entry("its numbers a row"),
        "as_fields": Entry("whether a vector's entries count as columns"),
        "as_block": Entry("whether it is reduced to principal components"),
        "any_name": Entry("whether a site's only image, vector or text column counts, whatever its name"),
    },
    FeatureMap: {
        "aspects": Entry(
            "what is taken from each column: its level, spread, missing values or one of its values"
        ),
        "components": Entry("the principal components of an image, vector or text column"),
        "modelled": Entry("the statistics that enter the features", "modelled"),
        "centre": Entry("the pooled means of those statistics and the components", "Inputs"),
        "to_linear": Entry("their weights in the linear features", "Inputs Linear"),
        "waves": Entry("random Fourier features, which notice more than a mean does"),
        "to_axes": Entry("the directions in which the model may bend", "Inputs axes"),
        "local_waves": Entry("Fourier features along those directions"),
        "raw": Entry("the columns that also enter on their own scale", "raw"),
        "raw_centre": Entry("their pooled means", "raw"),
        "raw_scale": Entry("their pooled standard deviations", "raw"),
    },
    ColumnStatistics: {
        "field": Entry("each statistic's column", "Statistics"),
        "aspect": Entry("its sort", "Statistics"),
        "value": Entry("the category or value that it counts", "Statistics"),
        "knots": Entry("the pooled quantiles of each column of numbers", "27 columns"),
    },
    Components: {
        "mean": Entry("the pooled mean", "width"),
        "weights": Entry("how much each word counts", "width"),
        "axes": Entry("the principal axes", "width components"),
        "rest": Entry("the variance that they leave out"),
    },
    FourierFeatures: {
        "frequencies": Entry("the frequencies", "Inputs frequencies"),
        "phases": Entry("the phases", "frequencies"),
    },
    ClassMap: {
        "target": Entry("the number of each class in the model", "Classes"),
        "indicators": Entry(
            "the weights by which the shares of the classes are compared", "Classes indicators"
        ),
    },
    NumberMap: {
        "mean": Entry("the label's pooled mean"),
        "deviation": Entry("its standard deviation"),
        "knots": Entry("its quantiles", "27 1"),
        "edges": Entry("the edges of its ranges", "edges"),
        "fences": Entry("where models cut it off"),
        "width": Entry("the number of overlapping ranges in which features are averaged"),
    },
    Pooled: {
        "means": Entry("the pooled means"),
        "label_means": Entry("the pooled mix of labels", "any"),
        "covariance": Entry(
            "the covariance of the label and the features within the larger sites", "joint joint"
        ),
        "model": Entry("one model for all sites"),
        "trial": Entry("what is needed to try the ways to train"),
    },
    PooledMeans: {
        "mean": Entry("of the features and the statistics", "Tested"),
        "by_label": Entry("the same for each label", "Bases Tested"),
        "whitening": Entry("weights that make a set of features uncorrelated", "any any"),
        "compared_strata": Entry("the number of labels whose features are compared"),
    },
    Model: {
        "coefficients": Entry("its coefficients", "Features Targets"),
        "noise": Entry("its mean squared error"),
        "mean": Entry("the mean of its predictions", "Targets"),
        "deviation": Entry("their standard deviation", "Targets"),
        "directions": Entry("the same predictions, made uncorrelated", "Features directions"),
        "watched": Entry("the classes that are compared in full", "watched"),
    },
    Trial: {
        "shared": Entry("the sums for one shared model"),
        "own_bias": Entry("the sums for one model with a bias for each site"),
        "groups": Entry("the sums of a group of sites"),
        "group": Entry("a place for the site's group"),
        "shape": Entry("how far a site's own coefficients may stray", "Features Features"),
        "mean": Entry("the pooled mean label", "Targets"),
    },
    Ridge: {
        "moments": Entry("sums over the sites' rows"),
        "penalty": Entry("the ridge penalties", "Features"),
        "bias_penalty": Entry("that of a site's bias"),
    },
    Moments: {
        "gram": Entry("the Gram matrix: for each pair of features, the sum of their products", "kept kept"),
        "cross": Entry("the sums of each feature times the label", "kept Targets"),
        "squares": Entry("the label's sum of squares; for classes, their counts", "Targets Targets"),
    },
    Reply: {
        "survey": Entry("the survey's random name"),
        "request": Entry("the random name of the request that is answered"),
        "round": Entry("the round"),
        "client": Entry("the site's name"),
        "min_rows": Entry("the site's limit"),
        "mark": Entry("a hash of the rows without what is rare, to notice a change between rounds"),
        "body": Entry("the content"),
    },
    Census: {
        "size": Entry("the rows that the site has"),
        "rows": Entry("the rows that are summarised"),
        "subjects": Entry("the subjects that those belong to"),
        "dropped": Entry("the rows left out for a rare label, or 0 if they are too few to say"),
        "number_names": Entry("the columns of numbers or dates"),
        "dates": Entry("those of them that are dates, counted in days"),
        "numbers": Entry("those columns, each sorted and cut into runs"),
        "categories": Entry("a column of categories"),
        "matrices": Entry("a column of images, vectors or texts"),
        "label": Entry("the label"),
        "ignored": Entry("the columns that the request leaves out, as far as the site has them"),
        "ids": Entry("columns that are left out because they look like ids"),
    },
    Runs: {
        "means": Entry("the mean of each run", "runs columns"),
        "counts": Entry("the rows of each run", "runs columns"),
        "variance": Entry("each column's variance", "columns"),
        "distinct": Entry("its number of levels, once rare values are merged", "columns"),
        "ends": Entry(
            "its first and last level, if those are values that many share, as 0 or 999 can be", "2 columns"
        ),
    },
    Tally: {
        "values": Entry("the categories that many share"),
        "counts": Entry("their rows", "values"),
        "unnamed": Entry("the rows of all rarer ones, or 0 if they are too few to say"),
    },
    Matrix: {
        "kind": Entry("what it holds"),
        "form": Entry("of what those are made"),
        "width": Entry("its numbers a row: pixels, entries, or hashed words"),
        "sparse": Entry("whether most of those are 0, as with words"),
        "sketch": Entry("a sketch of how they vary"),
        "entries": Entry("each entry, sorted and cut into runs"),
    },
    Sketch: {
        "mean": Entry("the mean of each number", "width"),
        "scatter": Entry("each one's covariance with some random mixtures of all", "width mixtures"),
        "spread": Entry("each one's sum of squares about its mean", "width"),
        "used": Entry("the rows that have each hashed word, or 0 where those are few", "width"),
    },
    Totals: {
        "sums": Entry("sums over rows"),
        "feature_sums": Entry("each feature's sum", "Features"),
        "feature_squares": Entry("each feature's sum of squares", "Features"),
    },
    Sums: {
        "moments": Entry("the sums for a model"),
        "present": Entry("the classes, or overlapping ranges of the label, that the site has", "present"),
        "mass": Entry("their rows", "present present"),
        "by_label": Entry("the sums of the features and statistics in each of them", "present Tested"),
        "strata": Entry("the rows of each class, or range of the label", "Strata"),
    },
    Deviations: {
        "cells": Entry("the sums for one test"),
        "aspects": Entry(
            "each statistic's known rows, its sum, and three sums of its deviations", "5 Statistics"
        ),
        "fit": Entry("how the models fare on held-out rows"),
    },
    Cells: {
        "stratum": Entry("the labels that are summed apart, or 0 for all rows together", "cells"),
        "sums": Entry("the sums of the deviations from the pooled mean", "cells numbers"),
        "rows": Entry("the rows in each sum", "cells"),
        "crowding": Entry("the sum of the squares of their subjects' numbers of rows", "cells"),
        "spread": Entry("the sum of the squared deviations", "cells"),
        "own": Entry("the same for subjects", "cells"),
        "second": Entry("a sum over all pairs of subjects, for the test's variance", "cells"),
        "third": Entry("a sum over all triples of subjects, for its skewness", "cells"),
    },
    Fit: {
        "losses": Entry("each model's sum of squared errors, and the rows", "11"),
        "loss_products": Entry("the sums of the products of those errors", "11 11"),
        "extreme": Entry("the labels that were cut off"),
        "expected": Entry("the mean prediction of the other sites' model", "Targets"),
        "slopes": Entry("sums that give the slope of the labels on two models' predictions", "2 3"),
        "calibration": Entry(
            "the rows in each range of a class's predictions, and those with the class", "2 Targets 9"
        ),
    },
}


_WIDTH = 110
# Longer arrays are given by their size. --json has them in full.
_MOST_SHOWN = 12
_ASKS = {
    1: "each column's name and kind, the counts of its common categories, and the means of its sorted runs",
    2: "sums of features over all rows and over each label's rows, and a Gram matrix of the features",
    3: "sums of the deviations from the pooled means, and of the errors of some ridge regressions",
}
_LIMITS = (
    "These are aggregates, and not differential privacy. A sum over one label's rows, or of the product of "
    "two features, is a count where the features are categories: it can show that a combination is rare, "
    "though each of its parts is common."
)


def in_plain_words(record: Question | Reply) -> str:
    """What the file is, what was withheld, and every one of its fields."""
    opening = _of_request(record) if isinstance(record, Question) else _of_summary(record)
    paragraphs = [textwrap.fill(printable(text), _WIDTH, subsequent_indent="  ") for text in opening]
    return "\n\n".join([*paragraphs, "\n".join(["Every field:", *_lines(record, 1, ())])])


def _of_request(question: Question) -> Iterator[str]:
    yield f"This is the request of round {question.round} of {ROUNDS}. It is data, and runs nothing."
    yield f"It asks each site for {_ASKS[question.round]}."
    yield (
        "It cannot lower the site's own limit, min_rows, or get a column that the site leaves out. Check "
        "its label and its subject. The site's summary can be shown in the same way before it is sent."
    )


def _of_summary(answer: Reply) -> Iterator[str]:
    body, fewest = answer.body, answer.min_rows
    yield f"This is the summary of {answer.client} for round {answer.round} of {ROUNDS}."
    if body is None:
        yield "It has no content: the site has too few rows, or the survey has left it out."
        return
    yield f"It holds {_ASKS[answer.round]}. Rows can be rebuilt from a survey's files."
    yield (
        f"Withheld: whatever fewer than {fewest} rows share, or subjects where those are named. Rows with "
        "so rare a label are left out, and such categories are not named. A rarer number is replaced by the "
        f"mean of at least {fewest}, once extremes are cut off. Where all that is rare in a column is itself "
        f"fewer than {fewest}, it is counted with a common value, and the file does not show that it exists."
        if fewest > 1
        else "Withheld: next to nothing. With min_rows at 1, single values and small counts are sent."
    )
    if isinstance(body, Census):
        yield from _of_census(body)
    if isinstance(body, Totals):
        gram = body.sums.moments.gram
        yield (
            f"The Gram matrix covers {len(gram):,} of the {len(body.feature_sums):,} features. The limit is "
            f"a third of the {plural(round(gram[0, 0]), 'row')}."
        )
    if isinstance(body, Deviations) and body.fit and body.fit.loss_products is None:
        yield "The products of the models' errors are withheld, since they are a Gram matrix of few rows."
    yield _LIMITS


def _of_census(census: Census) -> Iterator[str]:
    facts = [f"{plural(census.dropped, 'row')} with a rare label"] if census.dropped else []
    facts += [
        f"the category of {plural(tally.unnamed, 'row')} in {name!r}"
        for name, tally in census.categories.items()
        if tally.unnamed
    ]
    facts += [f"the column {name!r}, which looks like an id" for name in census.ids]
    if census.rows + census.dropped < census.size:
        facts.append(f"all but a sample of {census.rows:,} of the {census.size:,} rows")
    if facts:
        yield f"The file admits to withholding {'; '.join(facts)}."


def parts_of(item: Any) -> Iterator[tuple[Any, Any]]:
    """A list's or a mapping's keys and items, or the item itself without a key."""
    if isinstance(item, Mapping):
        return iter(item.items())
    return enumerate(item) if isinstance(item, list | tuple) else iter([(None, item)])


def _lines(record: Any, depth: int, columns: Sequence[str]) -> Iterator[str]:
    for name, entry in GLOSSARY[type(record)].items():
        value = getattr(record, name)
        parts = [
            (key, item) for key, item in parts_of(value) if is_dataclass(item) or isinstance(item, np.ndarray)
        ]
        for key, item in parts or [(None, value)]:
            title = (
                name if key is None else f"{name} {', '.join(key) if isinstance(key, tuple) else repr(key)}"
            )
            yield _line(depth, f"{title}: {entry.words}{'' if is_dataclass(item) else ' = ' + _shown(item)}")
            if is_dataclass(item):
                names = {"numbers": getattr(record, "number_names", ()), "label": ["the label"]}
                yield from _lines(item, depth + 1, names.get(name, ()))
    if isinstance(record, Runs):
        for name, means, counts in zip(columns, record.means.T, record.counts.T, strict=False):
            runs = [f"{mean:.6g} ({count:,})" for mean, count in zip(means, counts, strict=True) if count]
            yield _line(depth, f"{name}, as mean (rows): {', '.join(runs) or 'all missing'}")
    if isinstance(record, Tally) and len(record.values) > _MOST_SHOWN:
        yield _line(depth, f"in full: {listed(record.counts, len(record.counts))}")


def _line(depth: int, text: str) -> str:
    return textwrap.fill(
        printable(text),
        _WIDTH,
        initial_indent="  " * depth,
        subsequent_indent="  " * (depth + 2),
        break_on_hyphens=False,
    )


def _shown(value: Any) -> str:
    if isinstance(value, list | tuple | dict):
        return ", ".join(map(repr, value)) or "none"
    if not isinstance(value, np.ndarray):
        return "none" if value is None else repr(value.item() if isinstance(value, np.generic) else value)
    if value.ndim > 1 or len(value) > _MOST_SHOWN:
        return f"{' x '.join(f'{length:,}' for length in value.shape)} numbers"
    return ", ".join(f"{number:.6g}" for number in value.tolist()) or "none"
