"""The sizes in a request or a summary, checked before anything is computed from it."""

from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from typing import Any

import numpy as np

from fedskew.core.errors import FedSkewError
from fedskew.diagnosis.features import NumberMap
from fedskew.diagnosis.site.scores import Scores
from fedskew.diagnosis.survey.glossary import GLOSSARY
from fedskew.diagnosis.survey.messages import METHOD, Answer, Census, Maps, Matrix, Question, Study, Totals
from fedskew.diagnosis.survey.probes import probes_for

# Each is above what the coordinator ever asks of a table of 10,000 columns.
_MOST = {
    "Aspects": 30_000,
    "Bases": 1_001,
    "Features": 1_000,
    "Inputs": 30_000,
    "Targets": 101,
    "blocks": 16,
    "components": 64,
    "directions": 20,
    "edges": 16,
    "fields": 10_000,
    "groups": 12,
    "indicators": 128,
    "watched": 20,
    "width": 4_096,
}
# NaN marks the end of a column that is not sent.
_MAY_BE_NAN = "ends"


def parts_of(item: Any) -> Iterator[tuple[Any, Any]]:
    """A list's or a mapping's keys and items, or the item itself without a key."""
    if isinstance(item, Mapping):
        return iter(item.items())
    return enumerate(item) if isinstance(item, list | tuple) else iter([(None, item)])


def check_shapes(record: Question | Answer | Study) -> None:
    """Raise a ValueError unless the arrays fit each other, and are within the limits."""
    if isinstance(record, Study):
        for number, each in enumerate(record.rounds, 1):
            _need(each.question.round == number, "its rounds are out of order")
            check_shapes(each.question)
            for answer in each.answers:
                check_shapes(answer)
        _need(bool(record.rounds), "it has no request")
    elif isinstance(record, Question):
        _need(record.maps is not None or record.pooled is None, "it has models but no features")
        groups = record.pooled.trial.groups if record.pooled and record.pooled.trial else ()
        _limit("groups", len(groups))
        _walk(record, _lengths(record.maps) if record.maps else {})
        for name, place in record.maps.features.blind.items() if record.maps and record.pooled else ():
            square = record.pooled and record.pooled.means.whitening[name].shape
            _need(square == (place.stop - place.start,) * 2, "its weights do not fit its features")
    else:
        _walk(record, {})


def check_method(question: Question) -> None:
    """Refuse to go on with a survey whose sums this release would compute in another way."""
    if (method := question.settings.method) != METHOD:
        advice = "Upgrade fedskew" if method > METHOD else "Use the release that it was started with"
        raise FedSkewError(
            f"This survey uses method {method}, and this fedskew has method {METHOD}. {advice}."
        )


def check_answer(answer: Answer, question: Question) -> None:
    """Raise a ValueError unless a summary has what its request asks for."""
    body, maps = answer.body, question.maps
    _need(
        isinstance(body, (Census | None, Totals, Scores)[question.round - 1]),
        "it has another round's content",
    )
    _walk(answer, _lengths(maps) if maps else {})
    if isinstance(body, Census):
        counts = [len(body.number_names), *(len(tally.values) for tally in body.categories.values())]
        sizes = [body.numbers.means.shape[1], *(len(tally.counts) for tally in body.categories.values())]
        _need(counts == sizes and 0 < body.subjects <= body.rows <= body.size, "its counts do not add up")
        for matrix in body.matrices.values():
            _check_matrix(matrix, question.settings.seed)
    if isinstance(body, Scores) and question.pooled:
        _need((body.fit is None) == (question.pooled.model is None), "it lacks the models' scores")


def _check_matrix(matrix: Matrix, seed: int) -> None:
    _limit("width", matrix.width)
    width, probes = matrix.sketch.scatter.shape if matrix.sketch else (None, 0)
    _need(
        width == matrix.width and probes <= probes_for(matrix.width, seed).shape[1],
        "a sketch has the wrong size",
    )


def _lengths(maps: Maps) -> dict[str, int]:
    """The lengths that the maps call for. A site makes arrays of its rows times these."""
    _walk(maps, {})
    features, labels = maps.features, maps.labels
    blocks = [column.width for column in maps.columns if column.as_block]
    _need(blocks == [len(each.mean) for each in features.components], "its columns do not fit its features")
    _need(all(column.width > 0 for column in maps.columns), "a column has no width")
    _limit("blocks", len(blocks))
    _limit("fields", sum(column.width if column.as_fields else 1 for column in maps.columns))
    _limit("Inputs", len(features.modelled) + sum(each.axes.shape[1] for each in features.components))
    lengths = {
        "Aspects": len(features.aspects.field),
        "Bases": labels.width,
        "Features": features.width,
        "Strata": labels.count,
        "Targets": 1 if isinstance(labels, NumberMap) else int(labels.target.max()) + 1,
        "Tested": features.blind_width + 2 * len(features.aspects.field),
    }
    for name, length in lengths.items():
        _limit(name, length)
    return lengths


def _walk(record: Any, shared: dict[str, int]) -> None:
    own: dict[str, int] = {}
    for name, entry in GLOSSARY[type(record)].items():
        for _, item in parts_of(getattr(record, name)):
            if is_dataclass(item):
                _walk(item, shared)
            elif isinstance(item, np.ndarray):
                axes = (entry.shape or "").split()
                _need(item.ndim == len(axes), f"its field {name} has the wrong shape")
                for axis, length in zip(axes, item.shape, strict=True):
                    _limit(axis, length)
                    known = shared if axis[0].isupper() else {} if axis == "any" else own
                    wanted = int(axis) if axis.isdigit() else known.setdefault(axis, length)
                    _need(length == wanted, f"its field {name} has the wrong shape")
                _need(
                    name == _MAY_BE_NAN or bool(np.isfinite(item).all()),
                    f"its field {name} is not all numbers",
                )


def _limit(name: str, length: int) -> None:
    most = _MOST.get(name, length)
    _need(length <= most, f"it has {length:,} {name.lower()}, and the limit is {most:,}")


def _need(holds: bool, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)
