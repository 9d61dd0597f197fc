"""Summaries that are refused, and sites that are left out."""

import pytest

import fedskew as fs

from support.surveying import answers, equal_sites, inverted, rounds, surveyed


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda x: x[:9], "too few rows"),
        (lambda x: x.assign(ill=x.dose), "no label of the kind"),
        (lambda x: x[["dose", "ill"]].rename(columns={"dose": "Dosis"}), "none of the columns"),
    ],
)
def test_a_site_that_cannot_take_part_is_named(change, why):
    sites = equal_sites()
    with pytest.warns(fs.FedSkewWarning, match="east"):
        result = surveyed({**sites, "east": change(sites["east"])})
    assert f"leaves out east: {why}" in result.findings[0]
    assert [row["client"] for row in result.by_client] == ["north", "south", "west"]


@pytest.mark.parametrize("last", [1, 2])
@pytest.mark.parametrize("leaver", ["east", "west"])
def test_a_site_that_drops_out_is_named_and_left_out(last, leaver):
    survey, sites = fs.Survey("ill"), equal_sites()
    sites["west"] = inverted(sites["west"])
    for _ in range(last):
        survey = survey.receive(answers(survey, sites))
    del sites[leaver]
    with pytest.warns(fs.FedSkewWarning, match=f"leaves out {leaver}: no summary in round {last + 1}"):
        result = rounds(survey, sites)[0].result
    assert [row["client"] for row in result.by_client] == sorted(sites)
    assert result.clients == (("west",) if "west" in sites else ())
    assert leaver in result.findings[0]


def test_a_wrong_summary_is_refused_and_nothing_is_lost():
    sites, first = equal_sites(), fs.Survey("ill")
    good = answers(first, sites)
    second = first.receive(good)
    wrong = {
        "another survey": [*good[:3], *answers(fs.Survey("ill"), {"west": sites["west"]})],
        "Two summaries are from north": [*good, good[0]],
        "have summarised the same rows": [*good, *answers(first, {"copy": sites["west"]})],
        "is of round 2, but the survey is waiting for round 1": answers(second, sites),
        "only north": good[:1],
        "what summarize or Summary.load gives": ["north-1.npz"],
    }
    for message, summaries in wrong.items():
        with pytest.raises(fs.FedSkewError, match=message):
            first.receive(summaries)
    with pytest.raises(fs.FedSkewError, match="has since been replaced"):
        first.receive(good).receive(answers(second, sites))
    assert (
        rounds(first.receive(good[::-1]), sites)[0].result.to_dict()
        == rounds(second, sites)[0].result.to_dict()
    )


def test_a_site_refuses_to_answer_from_other_data():
    sites, survey = equal_sites(), fs.Survey("ill")
    request, north = survey.receive(answers(survey, sites)).request, sites["north"]
    for changed in (
        north[1:],
        north.assign(ill=north.ill.to_numpy()[::-1]),
        north.drop(columns="age"),
        north.rename(columns={"age": "ag"}),
    ):
        with pytest.raises(fs.FedSkewError, match="not the same as in round 1"):
            fs.summarize(request, changed, client="north")
    with pytest.raises(fs.FedSkewError, match="min_rows=5"):
        fs.summarize(request, north, client="north", min_rows=3)
    with pytest.raises(fs.FedSkewError, match="North is not among the sites"):
        fs.summarize(request, north, client="North")


def test_the_last_round_is_repeated_only_if_a_site_that_left_has_shaped_the_models():
    for change, again in ((inverted, True), (lambda x: x, False)):
        survey, sites = fs.Survey("ill"), equal_sites()
        sites["west"] = change(sites["west"])
        for _ in range(2):
            survey = survey.receive(answers(survey, sites))
        del sites["west"]
        with pytest.warns(fs.FedSkewWarning, match="no summary in round 3" + ".*again" * again):
            survey = survey.receive(answers(survey, sites))
        assert survey.done != again
        result = rounds(survey, sites)[0].result
        assert result.advice == "shared"
        assert result.training["shared"].score == pytest.approx(
            surveyed(sites).training["shared"].score, abs=0.02
        )
