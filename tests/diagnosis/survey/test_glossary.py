"""Requests and summaries in plain words."""

import json
import re

import numpy as np

import fedskew as fs

from support.surveying import answers, equal_sites, opened, rounds


def test_every_entry_of_every_file_is_put_into_words(tmp_path, many_x, many_y):
    tables = {name: x.assign(ward=x.ward + "\x1b[2J") for name, x in equal_sites().items()}
    images = {k: (many_x[k:900:3], many_y[k:900:3] + np.linspace(0, 1, 300)) for k in range(3)}
    for survey, sites in ((fs.Survey("ill"), tables), (fs.Survey(), images)):
        while not survey.done:
            summaries = answers(survey, sites)
            for message in (survey.request, summaries[0]):
                text, (meta, _) = str(message), opened(message, tmp_path / "a.npz")
                fields = set(re.findall(r'"(\w+)":', json.dumps(meta["record"]))) - {"is", "entry"}
                assert all(re.search(rf"^ +{field}\b[^:]*: \w", text, re.MULTILINE) for field in fields)
                assert "\x1b" not in text
            assert "Withheld: whatever fewer than 5 rows share" in text
            survey = survey.receive(summaries)


def test_the_result_and_the_summary_say_what_was_withheld():
    sites = equal_sites()
    sites["east"].loc[:11, ["ill", "ward"]] = [[f"rare {n % 4}", "day"] for n in range(12)]
    sites["west"].loc[:6, "ward"] = list("abcdefg")
    survey, sent = rounds(fs.Survey("ill"), sites)
    assert "Rare labels cost 12 rows (1.0%), at east" in survey.result.notes[-1]
    assert "7 in 'ward'" in survey.result.notes[-1]
    assert "withholding 12 rows with a rare label" in str(sent[0][1])
