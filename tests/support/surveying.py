"""Sites for the tests of a survey, and a way to run one."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import fedskew as fs
from fedskew.diagnosis.survey import noise
from fedskew.diagnosis.survey.storage import in_full
from fedskew.diagnosis.survey.survey import record_of

NAMES = ("north", "east", "south", "west")
CODEBOOK = {
    "age": (18, 95),
    "dose": (-4, 4),
    "body weight": (30, 130),
    "ward": ["day", "night", "acute"],
    "smokes": [False, True],
    "ill": ["no", "yes"],
}


def patients(seed, rows=300):
    """Rows of one law, whatever the seed. `ill` follows from the dose and the ward."""
    rng = np.random.default_rng(seed)
    dose, ward = rng.normal(size=rows), rng.choice(["day", "night", "acute"], rows)
    ill = 2 * dose + (ward == "acute") + rng.logistic(size=rows) > 0
    return pd.DataFrame(
        {
            "age": rng.integers(20, 90, rows),
            "dose": dose,
            "body weight": rng.normal(75, 12, rows).round(1),
            "ward": ward,
            "smokes": rng.random(rows) < 0.3,
            "ill": np.where(ill, "yes", "no"),
        }
    )


def equal_sites(rows=300):
    return {name: patients(seed, rows) for seed, name in enumerate(NAMES)}


def inverted(table):
    return table.assign(ill=table.ill.map({"yes": "no", "no": "yes"}))


def answers(survey, sites, **options):
    """A site is a table, or a pair (x, y)."""
    pairs = {name: site if isinstance(site, tuple) else (site,) for name, site in sites.items()}
    return [fs.summarize(survey.request, *pair, client=name, **options) for name, pair in pairs.items()]


def rounds(survey, sites, **options):
    """The finished survey, and the summaries of each round."""
    sent = []
    while not survey.done:
        sent.append(answers(survey, sites, **options))
        survey = survey.receive(sent[-1])
    return survey, sent


def surveyed(sites, label="ill", **settings):
    return rounds(fs.Survey(label, **settings), sites)[0].result


def said(result):
    return " ".join([*result.findings, *result.notes])


def opened(message, path):
    message.save(path, overwrite=True)
    with np.load(path, allow_pickle=False) as saved:
        arrays = dict(saved)
    return json.loads(arrays.pop("meta").item()), arrays


def sums_of(summary):
    """A summary's sums by name, as `fedskew show --json` gives them."""
    return {name: np.array(values) for name, values in in_full(record_of(summary))["sums"].items()}


def switch_off_noise(monkeypatch):
    """The default noise, which no argument can switch off."""
    monkeypatch.setattr(noise, "normal", lambda secret, name, shape: np.zeros(shape))


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}
