"""Summaries that are refused, and sites that are left out."""

import pytest

import fedskew as fs

from support.surveying import answers, equal_sites, inverted, rounds, surveyed


@pytest.mark.parametrize(
    ("change", "why"),
    [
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


def test_an_answer_from_other_data_is_refused():
    sites, survey = equal_sites(), fs.Survey("ill")
    survey, north = survey.receive(answers(survey, sites)), sites["north"]
    for changed in (north[1:], north.assign(ill=north.ill.to_numpy()[::-1]), north.drop(columns="age")):
        with pytest.raises(fs.FedSkewError, match="not from the rows and the options that north had"):
            survey.receive(answers(survey, {**sites, "north": changed}))
    assert repr(survey.receive(answers(survey, {**sites, "north": north[::-1]}))).endswith("round 3 of 3>")


def test_a_site_keeps_to_its_name_and_its_limits():
    sites, survey = equal_sites(), fs.Survey("ill")
    request = survey.receive(answers(survey, sites)).request
    with pytest.raises(fs.FedSkewError, match="min_rows=5"):
        fs.summarize(request, sites["north"], client="north", min_rows=3)
    with pytest.raises(fs.FedSkewError, match="North is not among the sites"):
        fs.summarize(request, sites["north"], client="North")


def test_a_site_that_leaves_in_the_last_round_costs_the_others_no_round():
    survey, sites = fs.Survey("ill"), equal_sites()
    sites["west"] = inverted(sites["west"])
    for _ in range(2):
        survey = survey.receive(answers(survey, sites))
    del sites["west"]
    with pytest.warns(fs.FedSkewWarning, match="no summary in round 3"):
        result = survey.receive(answers(survey, sites)).result
    assert (result.causes, result.advice) == (set(), "shared")
    low, high = result.training["shared"].interval
    assert low > 0
    assert surveyed(sites).training["shared"].score == pytest.approx((low + high) / 2, abs=high - low)
