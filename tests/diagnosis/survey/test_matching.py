"""Sites that name, spell or store their columns differently."""

import numpy as np
import pandas as pd
import pytest

import fedskew as fs

from support.surveying import equal_sites, inverted, patients, rounds, said, surveyed, switch_off_noise


def test_order_case_and_spelling_make_no_difference(monkeypatch):
    switch_off_noise(monkeypatch)
    tidy = equal_sites()
    tidy["west"] = inverted(tidy["west"])
    east, south = tidy["east"], tidy["south"]
    untidy = {
        "west": tidy["west"].assign(age=tidy["west"].age.astype(str), smokes=1 * tidy["west"].smokes),
        "south": south.assign(ward=south.ward.str.upper() + " ", ill=south.ill.str.title()).iloc[:, ::-1],
        "east": east.rename(columns=lambda name: name.upper().replace(" ", "_")),
        "north": tidy["north"],
    }
    expected, found = surveyed(tidy), surveyed(untidy)
    assert (found.causes, found.by_cause.keys(), found.clients) == (expected.causes, {"labelling"}, ("west",))
    assert found.training["groups"].score == pytest.approx(expected.training["groups"].score, abs=0.01)
    assert "In the label, the sites' spellings were matched: 'no' with 'No'" in said(found)


def test_dates_are_compared_whatever_their_type():
    sites = equal_sites()
    days = {name: pd.Timestamp("2020-01-01") + pd.to_timedelta(x.age * 9, "D") for name, x in sites.items()}
    days |= {"east": days["east"].dt.date, "south": days["south"].dt.strftime("%d.%m.%Y")}
    assert surveyed({name: x.assign(age=days[name]) for name, x in sites.items()}).causes == set()


def test_letters_in_both_cases_stay_apart():
    sites = {name: x.assign(ill=x.ill.map({"yes": "a", "no": "A"})) for name, x in equal_sites().items()}
    assert "read as 2 classes" in said(surveyed(sites))


@pytest.mark.parametrize(
    ("change", "finding"),
    [
        (lambda x: x.drop(columns="dose"), "'dose' is absent at east"),
        (lambda x: x.assign(room=x.age % 3), "'room' is only at east, and is left out"),
        (
            lambda x: x.assign(age=np.where(x.age > 50, "old", "young")),
            "'age' holds categories at east but numbers",
        ),
        (lambda x: x.assign(ward=x.dose), "'ward' holds numbers at east but categories"),
        (
            lambda x: x.assign(ill=x.ill.replace("yes", "sick")),
            "Only east has more than a few rows of the label sick",
        ),
        (
            lambda x: x.assign(ward=x.ward.replace("day", "Tag")),
            "'ward' is Tag almost only at east",
        ),
    ],
)
def test_what_does_not_match_is_a_finding(change, finding):
    sites = equal_sites()
    assert finding in said(surveyed({**sites, "east": change(sites["east"])}))


def test_a_column_that_names_the_site_is_no_skew():
    result = surveyed({name: x.assign(hospital=name.title()) for name, x in equal_sites().items()})
    assert result.causes == set()
    assert "'hospital' has one value at each site" in said(result)


def test_sites_that_read_the_label_differently_are_told():
    sites = {name: x.assign(ill=x.age % 4) for name, x in equal_sites().items()}
    sites["east"] = sites["east"].assign(ill=sites["east"].dose)
    with pytest.raises(fs.FedSkewError, match="looks like a number at east"):
        surveyed(sites)
    assert "read as a number" in said(surveyed(sites, numeric=True))


def test_a_site_can_have_its_own_name_for_the_label():
    sites = equal_sites()
    renamed = {**sites, "east": (sites["east"].rename(columns={"ill": "krank"}), "krank")}
    assert surveyed(renamed).to_dict() == surveyed(sites).to_dict()


def test_yes_and_no_match_ones_and_zeros():
    sites = {name: x.assign(smokes=1 * x.smokes) for name, x in equal_sites().items()}
    sites["east"] = sites["east"].assign(smokes=np.where(sites["east"].smokes, "yes", "no"))
    assert surveyed(sites).causes == set()


def test_lone_vectors_under_other_names_are_compared_with_a_finding():
    rng = np.random.default_rng(0)
    sites = {
        k: pd.DataFrame({n: list(rng.normal(size=(200, 80)))}) for k, n in enumerate(["clip", "clip", "vec"])
    }
    result = surveyed(sites, None)
    assert result.causes == set()
    assert "'clip' is compared with 'vec' at client 2" in said(result)


def graded(seed, rows, column):
    """Ten values that are equally common at every site."""
    table = patients(seed, rows)
    return table.assign(**{column: np.random.default_rng(seed).permutation(rows) % 10}).astype({column: str})


@pytest.mark.parametrize("column", ["ill", "ward"])
def test_a_value_that_only_the_largest_site_can_name_is_no_difference(column):
    def site(seed, rows):
        table = graded(seed, rows, column)
        return table.assign(**{column: "grade " + table[column].replace(dict.fromkeys("01234", "0"))})

    def causes(seed):
        sites = {k: site(seed + k, rows) for k, rows in enumerate([200, 200, 200, 200, 1500])}
        return rounds(fs.Survey("ill"), sites, min_rows=50)[0].result.causes

    assert sum(bool(causes(seed)) for seed in range(0, 50, 5)) <= 1


def test_one_site_cannot_name_the_classes_for_all():
    sites = {k: graded(k, 30, "ill") for k in range(3)} | {3: graded(3, 1500, "ill")}
    with pytest.raises(fs.FedSkewError, match=r"Too few sites have enough rows.*codebook"):
        rounds(fs.Survey("ill", numeric=False), sites, min_rows=10)
