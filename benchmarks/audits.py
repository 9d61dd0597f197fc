"""How much of a site's rows can be rebuilt from a survey's files, with the default noise and without.

Each cell has the percentage that is right, then that for fresh samples of the same population, and their
difference with its standard error. C is the default noise's budget for each column.
"""

import argparse
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from common import table

from fedskew.diagnosis.survey import noise

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support import auditing

SITES = 4
# A first round alone is so many times cheaper than a survey.
FIRST_ROUNDS = 10


def cell(scores):
    """The standard error is that between the scores, or that of chance if it is larger."""
    total = sum(scores, auditing.Score())
    if not total.targets:
        return "no guess"
    excess = (total.right - total.fresh) / total.targets
    variance = sum((each.right - each.fresh - excess * each.targets) ** 2 for each in scores)
    error = np.sqrt(max(variance, total.variance)) / total.targets
    right, fresh = total.right / total.targets, total.fresh / total.targets
    return f"{100 * right:.1f} / {100 * fresh:.1f}: {100 * excess:+.1f} ± {100 * error:.1f}"


def rebuilt(name, rng, level):
    population, size, min_rows = auditing.TABLES[name]
    found = auditing.rebuilt(population, size, rng, SITES, level, min_rows=min_rows)
    return {f"{name}, {solver.__name__.replace('_', ' ')}": scores for solver, scores in found.items()}


def subtracted(rng, level):
    scores, ranks = auditing.subtracted(auditing.SMALL, 150, rng, SITES, level)
    return {
        "one more patient: the whole row": scores,
        "one more patient: fits better than a stranger": [auditing.Score(1, rank, 0.5) for rank in ranks],
    }


def first_rounds(rng, level):
    found = [auditing.subtracted_first_round(rng) for _ in range(FIRST_ROUNDS)]
    return {f"one more patient: round 1's {name}": [each[name] for each in found] for name in found[0]}


AUDITS = {name: partial(rebuilt, name) for name in auditing.TABLES}
AUDITS |= {"one more patient": subtracted, "round 1": first_rounds}


def repeated(audit, surveys, level=1):
    found = defaultdict(list)
    for seed in range(surveys):
        for name, scores in audit(np.random.default_rng(seed), level).items():
            found[name] += scores
    return {name: cell(scores) for name, scores in found.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--surveys", type=int, default=25, help=f"for each audit, of {SITES} sites each")
    parser.add_argument(
        "--budgets", type=float, nargs="+", default=[noise.BUDGET_A_COLUMN], help="values of C"
    )
    parser.add_argument("--audits", nargs="+", choices=list(AUDITS), default=list(AUDITS))
    arguments = parser.parse_args()
    for name in arguments.audits:
        with patch.object(noise, "normal", lambda secret, name, shape: np.zeros(shape)):
            columns = {"no noise": repeated(AUDITS[name], 1, auditing.ROUNDING)}
        for budget in arguments.budgets:
            with patch.object(noise, "BUDGET_A_COLUMN", budget):
                columns[f"C = {budget:g}"] = repeated(AUDITS[name], arguments.surveys)
        rows = [[row, *(each[row] for each in columns.values())] for row in columns["no noise"]]
        table(name, ["right, in percent", *columns], rows)


if __name__ == "__main__":
    main()
