"""Write the sample files of a survey's format, until that format is released.

From the folder `tests`, run: python -m support.survey_samples
The noise is off, since it follows from the last digits of a request, and the sums must be comparable.
"""

import json
import os

import pytest

import fedskew as fs

from support.paths import SAMPLES, SITE_KEY
from support.surveying import answers, inverted, patients, switch_off_noise


def write(folder):
    sites, survey = {"a": patients(0), "b": inverted(patients(1))}, fs.Survey("ill")
    folder.mkdir(exist_ok=True)
    sites["a"].to_parquet(folder / "a.parquet")
    for number in (1, 2, 3):
        survey.save(folder / f"survey-{number}.npz", overwrite=True)
        survey.request.save(folder / f"request-{number}.npz", overwrite=True)
        summaries = answers(survey, sites)
        for summary in summaries:
            summary.save(folder / f"{summary.client}-{number}.npz", overwrite=True)
        survey = survey.receive(summaries)
    survey.save(folder / "survey-done.npz", overwrite=True)
    result = {"causes": sorted(survey.result.causes), "advice": survey.result.advice}
    (folder / "result.json").write_text(json.dumps(result) + "\n", "utf-8")


if __name__ == "__main__":
    os.environ["FEDSKEW_KEY_FILE"] = str(SITE_KEY)
    with pytest.MonkeyPatch.context() as patch:
        switch_off_noise(patch)
        write(SAMPLES / "survey-v2")
