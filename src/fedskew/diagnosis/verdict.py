"""From the answers to the names of kinds."""

from collections.abc import Mapping

import numpy as np
from scipy.special import chdtri, ndtri

from fedskew.core.types import Array
from fedskew.diagnosis.permutation import Outcome
from fedskew.diagnosis.result import LEVEL, Answer, Status


def decide(outcomes: Mapping[str, Outcome]) -> dict[str, Answer]:
    """Each question's status, with the chance of any false alarm held at LEVEL (Holm 1979)."""
    ranked = sorted((o.p_value, name) for name, o in outcomes.items() if o.p_value is not None)
    differing = set()
    for place, (p_value, name) in enumerate(ranked):
        if p_value > LEVEL / (len(ranked) - place):
            break
        differing.add(name)
    answers = {}
    for name, outcome in outcomes.items():
        status: Status = "differs" if name in differing else "undetermined" if outcome.doubt else "same"
        answers[name] = Answer(
            status, outcome.effect, outcome.p_value, outcome.doubt if name not in differing else None
        )
    return answers


def name_kinds(answers: Mapping[str, Answer]) -> set[str]:
    """The kinds whose definition fits the four answers."""
    y, x, x_given_y, y_given_x = (
        answers[q].status == "differs" for q in ("P(y)", "P(x)", "P(x|y)", "P(y|x)")
    )
    # Label skew moves P(x) and P(y|x) too, so it stands alone while P(x|y) holds still.
    if y and not x_given_y:
        return {"label-skew"}
    kinds = set()
    if x and not y_given_x:
        kinds.add("feature-skew")
    if y_given_x and not x:
        # This moves P(x|y) as well, which is no reason to name a second kind.
        kinds.add("same-features-different-label")
    elif x_given_y and not y:
        kinds.add("same-label-different-features")
    return kinds or ({"mixed"} if y or x or x_given_y or y_given_x else set())


def sizes_matter(sizes: Array) -> bool:
    """Whether sizes differ by enough to matter, after allowing for what chance gives equal clients.

    That is so if the largest is twice the smallest, or if the coefficient of variation reaches 0.3.
    """
    mean, count = sizes.mean(), len(sizes)
    # The square root of a count varies by 1/2.
    margin = -ndtri(LEVEL / 10 / count) / 2
    doubled = np.sqrt(sizes.max()) - margin >= np.sqrt(2) * (np.sqrt(sizes.min()) + margin)
    beyond_chance = sizes.var() * count / mean > chdtri(count - 1, LEVEL / 10)
    return bool(doubled or (beyond_chance and sizes.var() - mean >= (0.3 * mean) ** 2))
