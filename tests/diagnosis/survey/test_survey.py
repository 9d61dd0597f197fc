"""A survey finds what a pooled diagnosis finds, also where sites are small."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fedskew as fs

from support.surveying import (
    answers,
    equal_sites,
    inverted,
    patients,
    rounds,
    said,
    sums_of,
    surveyed,
    switch_off_noise,
)


def split_up(fed):
    return {k: fed[k] for k in fed}


def test_equal_sites_show_nothing_and_take_three_rounds():
    survey, sent = rounds(fs.Survey("ill"), equal_sites())
    assert len(sent) == 3
    assert (survey.result.kinds, survey.result.also_fits, survey.result.advice) == (set(), set(), "shared")
    assert survey.result.findings == ()


def test_it_agrees_with_the_pooled_rows():
    sites = equal_sites()
    sites["west"], sites["east"] = inverted(sites["west"]), sites["east"].assign(age=sites["east"].age * 12)
    apart = surveyed(sites)
    pooled = fs.diagnose(pd.concat([x.assign(site=name) for name, x in sites.items()]), "ill", "site")
    assert apart.causes == pooled.causes == {"labelling", "features"}
    assert apart.by_cause["labelling"].clients == ("west",)
    assert apart.by_column[0]["differs"] == {"unit": ["east"]}
    assert (apart.advice, apart.to_dict().keys()) == (pooled.advice, pooled.to_dict().keys())
    for way, training in pooled.training.items():
        low, high = apart.training[way].interval
        assert apart.training[way].score == pytest.approx(training.score, abs=high - low)


def test_a_label_mix_beside_noisy_labels_is_no_difference_in_features():
    rng, sites = np.random.default_rng(0), {}
    centres = rng.normal(size=(10, 20))
    for k in range(6):
        y = rng.choice(10, 400, p=rng.dirichlet(np.ones(10)))
        is_random = rng.random(400) < 0.7 * (k % 3 == 1)
        sites[k] = centres[y] + rng.normal(size=(400, 20)), np.where(is_random, rng.permutation(y), y)
    assert surveyed(sites, None).causes == {"label-mix", "labelling"}


@pytest.mark.parametrize(
    ("slots", "causes"),
    [
        ({}, set()),
        ({"scheme": fs.Dirichlet(0.3, "per-client")}, {"label-mix"}),
        ({"shifts": [fs.Rotate([0, 30])]}, {"features"}),
        ({"shifts": [fs.SwapLabels([(3, 8)])]}, {"labelling"}),
    ],
)
def test_images(many_x, many_y, slots, causes):
    x, y = many_x[-3000:], many_y[-3000:]
    assert surveyed(split_up(fs.partition(y, clients=6, **slots).bind(x, y)), None).causes == causes


def test_images_of_other_sizes_and_channels_are_compared(many_x, many_y):
    sites = split_up(fs.partition(many_y[:1600], clients=4).bind(many_x[:1600], many_y[:1600]))
    sites[1] = sites[1][0].repeat(2, axis=1).repeat(2, axis=2), sites[1][1]
    sites[2] = np.stack([sites[2][0]] * 3, axis=1), sites[2][1]
    assert surveyed(sites, None).causes == set()
    sites[3] = sites[3][0].astype(np.float32), sites[3][1]
    result = surveyed(sites, None)
    assert result.by_cause["features"].clients == (3,)
    assert "images of plain numbers at client 3 but images of bytes elsewhere" in said(result)


@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("width", [80, 400])
def test_embeddings(hold, width):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=(4, 300))
    x = np.maximum(rng.normal(size=(4, 300, width)) + rng.normal(size=(3, width))[y], 0)
    assert surveyed({k: (hold(x[k]), y[k]) for k in range(4)}, None).causes == set()
    x[2, :, : width // 4] *= 2
    result = surveyed({k: (hold(x[k]), y[k]) for k in range(4)}, None)
    assert (result.causes, result.clients[0]) == ({"features"}, 2)


def test_texts():
    rng = np.random.default_rng(0)

    def site(topic):
        y = rng.integers(2, size=300)
        words = rng.zipf(1.3, (300, 20)) % 2000 + np.outer(y, np.arange(20) < 5) * 2000
        words[:, -4:] += topic
        return [" ".join(f"w{word}" for word in row) for row in words], y

    assert surveyed({k: site(0) for k in range(3)}, None).causes == set()
    result = surveyed({k: site(5000 * (k == 1)) for k in range(3)}, None)
    assert (result.causes, result.clients[0]) == ({"features"}, 1)


def test_without_labels_or_without_features():
    sites = equal_sites()
    sites["south"] = sites["south"].assign(dose=sites["south"].dose + 1, ill=["yes"] * 280 + ["no"] * 20)
    features = surveyed({name: x.drop(columns="ill") for name, x in sites.items()}, None)
    assert (features.causes, features.columns, features.advice) == ({"features"}, ("dose",), None)
    assert surveyed({name: x[["ill"]] for name, x in sites.items()}).causes == {"label-mix"}


def test_a_number_as_the_label():
    sites = equal_sites()
    noise = np.random.default_rng(9).normal(size=(4, 300))
    sites = {
        n: x.assign(ill=x.dose + e + (n == "east")) for (n, x), e in zip(sites.items(), noise, strict=True)
    }
    result = surveyed(sites)
    assert (result.causes, result.advice, result.clients) == ({"label-mix"}, "own-bias", ("east",))


def test_rare_values_raise_no_alarm():
    """Each site has about five rows of these, so some sites report them and others cannot."""
    alarms = 0
    for run in range(8):
        rng, sites = np.random.default_rng(run), {}
        for k in range(10):
            x = patients(100 * run + k, 200)
            x = x.assign(
                town=rng.choice(list("abcdefg"), 200, p=[0.88] + [0.02] * 6),
                flag=1 * (rng.random(200) < 0.02),
            )
            sites[k] = x.assign(
                ill=x.ill.mask(rng.random(200) < 0.02, "unsure"), age=x.age.mask(rng.random(200) < 0.02)
            )
        alarms += bool(surveyed(sites).causes)
    assert alarms == 0


def test_repeated_patients_raise_no_alarm():
    sites = {
        name: x[:80].assign(who=range(80)).iloc[np.arange(400) % 80] for name, x in equal_sites().items()
    }
    assert surveyed(sites, subject="who").causes == set()


def test_a_small_site_does_not_blunt_the_others():
    large = {k: patients(k, 1500) for k in range(3)}
    large = {k: x.assign(ill=np.where(np.abs(x.dose) > 0.7, "yes", "no")) for k, x in large.items()}
    alone, joined = surveyed({k: large[k] for k in range(2)}), surveyed({**large, 2: large[2][:30]})
    assert joined.causes == set()
    low, high = alone.training["shared"].interval
    assert joined.training["shared"].score == pytest.approx(alone.training["shared"].score, abs=high - low)
    # A straight line would score 0.
    assert low > 0.5


def test_a_large_site_is_subsampled_and_says_so():
    result = surveyed({"a": patients(0, 25_000), "b": patients(1, 400)})
    assert [row["rows"] for row in result.by_client] == pytest.approx([25_000, 400], rel=0.01, abs=30)
    assert "up to 10,000 random rows" in result.notes[0]


def test_a_tiny_site_takes_part():
    sites = equal_sites()
    result = surveyed({**sites, "east": sites["east"][:7]})
    assert [row["client"] for row in result.by_client] == sorted(sites)
    assert (result.causes, result.columns, result.labels) == (set(), (), ())


@pytest.mark.parametrize("deaths", [(4, 4, 4, 4), (4, 3, 4, 60), (4, 3, 60, 60)])
def test_a_rare_outcome_counts_although_it_has_no_name(deaths, monkeypatch):
    switch_off_noise(monkeypatch)
    sites = {
        k: patients(k, 250).assign(ill=np.where(np.arange(250) < n, "dead", "well"))
        for k, n in enumerate(deaths)
    }
    survey, sent = rounds(fs.Survey("ill"), sites)
    assert "dead" not in str(sent[0][0])
    counted = [abs(sums_of(each)["label sums"][0]) for each in sent[1]]
    assert counted in (list(deaths), [250 - n for n in deaths])
    assert "read as 2 classes" in said(survey.result)
    assert survey.result.causes == ({"label-mix"} if 60 in deaths else set())


def test_sites_with_no_class_in_common_have_label_skew():
    sites = {k: patients(k).assign(ill=[f"kind {k}{n % 2}" for n in range(300)]) for k in range(3)}
    survey = fs.Survey("ill")
    survey = survey.receive(answers(survey, sites))
    assert "kind 0" not in str(survey.request)
    result = rounds(survey, sites)[0].result
    assert "label-mix" in result.causes
    assert "read as 6 classes" in said(result)


def followed(seed, hazard, rows=1000, event=("alive", "dead")):
    rng = np.random.default_rng(seed)
    age = rng.normal(size=rows)
    days = rng.exponential(100 * np.exp(-age / 2) / hazard)
    return pd.DataFrame(
        {"age": age, "days": days.clip(max=80), "ill": np.where(days < 80, event[1], event[0])}
    )


@pytest.mark.parametrize("event", [(0, 1), ("survived", "died")])
def test_a_hazard_ratio_is_found_with_follow_up_times(event):
    sites = {k: followed(k, hazard, event=event) for k, hazard in enumerate([1, 1, 2])}
    result = surveyed(sites, time="days")
    assert f"{event[1]!r} is read as the event" in said(result)
    assert result.by_client[2]["bias"] - result.by_client[0]["bias"] == pytest.approx(np.log(2), abs=0.2)
    assert [row["column"] for row in result.by_column] == ["age"]


def test_events_that_no_site_can_name_are_still_the_events():
    sites = {k: followed(k, 0.015, rows=250) for k in range(3)}
    assert "'(other)' is read as the event" in said(surveyed(sites, time="days"))
    sites = {k: followed(k, 20, rows=250, event=(0, 1)) for k in range(3)}
    assert "1 is read as the event" in said(surveyed(sites, time="days"))


def test_several_findings_a_row():
    def site(seed, shift):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(500, 3))
        return x, 1 * (x + rng.normal(size=(500, 3)) + [shift, 0, 0] > 0.5)

    result = surveyed({k: site(k, 0) for k in range(3)}, None)
    assert (result.causes, "read as 3 findings" in said(result)) == (set(), True)
    assert "label-mix" in surveyed({k: site(k, 1.5 * (k == 2)) for k in range(3)}, None).causes


def test_mistakes_in_the_calls():
    with pytest.raises(fs.FedSkewError, match="Did you mean 'ill'"):
        surveyed(equal_sites(), "il")
    with pytest.raises(fs.FedSkewError, match="'dosis', which no site has"):
        surveyed(equal_sites(), ignore=["dosis"])
    with pytest.raises(fs.FedSkewError, match="no result yet"):
        _ = fs.Survey().result
    with pytest.raises(fs.FedSkewError, match="names columns"):
        fs.Survey(subject=[1, 2])


@pytest.mark.parametrize("fewest", [10, 20])
def test_a_higher_limit_invents_no_skew(fewest):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(4, 200, 3))
        sites = {k: (np.exp(x[k]), x[k, :, 0] > rng.normal(size=200)) for k in range(4)}
        assert rounds(fs.Survey(), sites, min_rows=fewest)[0].result.causes == set()


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_outcome_at_sites_with_wards_of_their_own_is_no_other_labelling(seed):
    rng, sites = np.random.default_rng(seed), {}
    for k, rows in enumerate([6000, 3000, *[200] * 8]):
        dose, own = rng.normal(size=rows), rng.random(rows) < 0.9 * (k > 1)
        ward = np.where(own, f"ward {k % 4}", rng.choice(["day", "night"], rows))
        sites[k] = pd.DataFrame({"dose": dose, "ward": ward, "ill": dose / 2 + rng.logistic(size=rows) > 3})
    assert surveyed(sites).causes == {"features"}


@pytest.mark.parametrize("seed", range(3))
def test_a_case_mix_is_no_other_hazard(seed):
    rng, sites = np.random.default_rng(seed), {}
    for k in range(6):
        x = pd.DataFrame(rng.normal(rng.normal(0, 0.6, 6), 1, (3000, 6))).add_prefix("x")
        event, end = rng.exponential(np.exp(0.4 * x.x1 - 0.6 * x.x0)), rng.uniform(0, 0.3, len(x))
        sites[k] = x.assign(years=np.minimum(event, end), ill=event < end)
    assert surveyed(sites, time="years").causes == {"features"}


@pytest.mark.parametrize("seed", range(3))
def test_a_curve_that_the_noise_hides_from_the_model_is_no_other_base_rate(seed):
    rng, sites = np.random.default_rng(seed), {}
    for k, centre in enumerate(np.linspace(-2, 2, 5)):
        x = rng.normal([centre, rng.uniform(-1, 1), 0], 1, (2000, 3))
        sites[k] = x, x[:, 0] * x[:, 1] + x[:, 2] + rng.normal(size=len(x))
    assert surveyed(sites, None).causes == {"features"}
