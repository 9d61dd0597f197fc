"""What leaves a site, read from the files with NumPy alone."""

import json
import re

import numpy as np
import pytest
from scipy import sparse

import fedskew as fs

from support.surveying import answers, equal_sites, opened, patients, rounds


def rewritten(request, path, change):
    """A request with other arrays, as a coordinator who is up to something would send it."""
    request.save(path, overwrite=True)
    with np.load(path) as saved:
        arrays = dict(saved)
    change(arrays)
    np.savez(path, **arrays)
    return fs.Request.load(path)


def sent_by(site, sites, tmp_path, survey=None, **options):
    """The site's three files."""
    survey = survey or fs.Survey("ill")
    sent = rounds(survey, sites, **options)[1]
    return [
        opened(each, tmp_path / "sent.npz") for summaries in sent for each in summaries if each.client == site
    ]


def same_numbers(a, b):
    pairs = zip(a, b, strict=True)
    return all(
        np.array_equal(x[name], y[name], equal_nan=name != "holds") for (_, x), (_, y) in pairs for name in x
    )


def planted(category="ZEBRA WARD", extreme=987654.0, label="leprosy", carriers=2):
    sites = equal_sites()
    north = sites["north"]
    north.loc[7, "ward"], north.loc[8, "body weight"] = category, extreme
    north.loc[8, "dose"] = -extreme
    extra = patients(99, carriers).assign(ill=label, age=117)
    sites["north"] = north.reindex(range(300 + carriers)).combine_first(
        extra.set_axis(range(300, 300 + carriers))
    )
    return sites


def test_a_unique_category_an_extreme_and_a_rare_label_are_in_no_file(tmp_path):
    files = sent_by("north", planted(), tmp_path)
    for meta, arrays in files:
        assert not re.search("ZEBRA|leprosy|987654", json.dumps(meta), re.IGNORECASE)
        assert not any(
            np.isclose(np.abs(a), 987654, rtol=0.01).any() for a in arrays.values() if a.dtype.kind == "f"
        )
    census, first = files[0][0]["record"]["body"], files[0][1]
    assert np.abs(first["body.numbers.means"]).max() < 150
    # No count is short of another, so no subtraction shows that anything is missing.
    tallies = [first[name].sum() for name in first if re.search(r"(label|categories\.\d)\.counts", name)]
    totals = {census["size"], census["rows"], *tallies, *first["body.numbers.counts"].sum(axis=0)}
    assert (totals, census["dropped"], files[1][1]["body.sums.moments.gram"][0, 0]) == ({300}, 0, 300)


@pytest.mark.parametrize(
    "other",
    [
        {"category": "OTHER"},
        {"category": "acute"},
        {"extreme": 5e12},
        {"label": "plague"},
        {"carriers": 0},
        {"carriers": 4},
    ],
)
def test_the_files_are_the_same_whatever_was_planted(tmp_path, other):
    """So nothing about it can be derived from them, by any method."""
    assert planted()["north"].ward.mode()[0] == "acute"
    assert same_numbers(sent_by("north", planted(), tmp_path), sent_by("north", planted(**other), tmp_path))


@pytest.mark.parametrize("fewest", [5, 12])
def test_no_count_is_small_nor_a_difference_of_counts(tmp_path, fewest):
    rng, sites = np.random.default_rng(0), equal_sites()
    for name, x in sites.items():
        x = x.assign(
            town=(rng.zipf(1.6, 300) % 40).astype(str).astype(object) + "x", visits=rng.poisson(2, 300)
        )
        x = x.assign(ill=x.ill.mask(rng.random(300) < 0.02, "odd"), dose=x.dose.mask(rng.random(300) < 0.01))
        sites[name] = x.assign(
            scan=x.age.mask(rng.random(300) < 0.98), ward=x.ward.mask(rng.random(300) < 0.01)
        )
    for site in sites:
        (meta, first), (_, second), (_, third) = sent_by(site, sites, tmp_path, min_rows=fewest)
        census, (cells, hits) = meta["record"]["body"], third["body.fit.calibration"]
        rows, tallies = census["rows"], [first[name] for name in first if name.endswith(".counts")]
        unnamed = [tally["unnamed"] for _, tally in census["categories"]]
        named = [first[tally["counts"]["entry"]].sum() for _, tally in census["categories"]]
        known, sums = third["body.aspects.0"][:2]
        counts = [
            *tallies,
            unnamed,
            rows - np.add(named, unnamed),
            rows - first["body.numbers.counts"].sum(axis=0),
            [census["size"] - rows, census["dropped"]],
            second["body.sums.strata"],
            *(third[name] for name in third if name.endswith(".rows")),
            *(known, rows - known, sums[sums % 1 == 0], hits, cells - hits),
        ]
        counts = np.concatenate([np.ravel(each) for each in counts])
        assert not ((counts > 0) & (counts < fewest)).any()


def test_no_single_value_is_sent(tmp_path):
    sites = equal_sites()
    (meta, first), *_ = sent_by("north", sites, tmp_path)
    for name, means in zip(
        meta["record"]["body"]["number_names"], first["body.numbers.means"].T, strict=True
    ):
        column = sites["north"][name]
        lone = [value for value in (column.min(), column.max()) if (column == value).sum() < 5]
        assert not np.isin(lone, means).any()
        assert name != "dose" or not np.isin(column, means).any()


def test_limits_count_subjects(tmp_path):
    sites = {name: x.assign(who=np.arange(300) // 6) for name, x in equal_sites().items()}
    north = sites["north"]
    north.loc[north.who < 2, ["ward", "body weight"]] = "ZEBRA", 321.0
    north.loc[north.who == 3, "ill"] = "leprosy"
    (meta, first), *_ = sent_by("north", sites, tmp_path, fs.Survey("ill", subject="who"))
    assert not re.search("ZEBRA|leprosy", json.dumps(meta))
    assert first["body.numbers.means"].max() < 150
    assert (meta["record"]["body"]["subjects"], meta["record"]["body"]["dropped"]) == (49, 0)


def test_ids_stay_at_the_site_even_if_the_request_forgets_them(tmp_path):
    x = patients(0).assign(row=np.arange(300) + 5000, mail=[f"p{n}@x" for n in range(300)])
    x["patient_id"] = [f"P{n // 10}" for n in range(300)]
    with pytest.warns(fs.FedSkewWarning, match="'patient_id' repeat"):
        meta, arrays = opened(fs.summarize(fs.Survey("ill").request, x, client="a"), tmp_path / "a.npz")
    assert meta["record"]["body"]["ids"] == ["mail", "patient_id", "row"]
    assert not re.search(r"P\d|@", json.dumps(meta))
    assert arrays["body.numbers.means"].max() < 1000


def test_a_pixel_or_a_word_of_one_row_is_not_sent(tmp_path, digits):
    request, images = fs.Survey().request, np.pad(digits[0][:200], [(0, 0), (4, 4), (4, 4)])
    marked = images.copy()
    marked[5, 0, 0] = 255
    texts = [f"the patient was seen on ward {n % 7} and felt {n % 3} times better" for n in range(200)]
    for plain, odd in [(images, marked), ([*texts, "Mr Meyer"], [*texts, "Mrs Ozols"])]:
        a, b = (opened(fs.summarize(request, x, client="a"), tmp_path / "a.npz") for x in (plain, odd))
        assert same_numbers([a], [b])


@pytest.mark.parametrize("rows", [15, 31, 100])
def test_no_gram_matrix_covers_more_than_a_third_of_the_rows(tmp_path, rows):
    rng = np.random.default_rng(0)
    sites = {k: (rng.normal(size=(n, 60)), np.arange(n) % 2) for k, n in enumerate([rows, 900, 900])}
    (_, first), (_, second), (_, third) = sent_by(0, sites, tmp_path, fs.Survey())
    assert first["body.matrices.0.sketch.scatter"].shape[1] <= rows / 3
    assert len(second["body.sums.moments.gram"]) < rows / 3 < len(second["body.feature_sums"])
    assert len(third.get("body.fit.loss_products", ())) <= rows / 3


@pytest.mark.parametrize("fewest", [1, 5])
def test_a_request_cannot_single_out_a_row(tmp_path, fewest):
    """It asks for bells so narrow that each holds about one row. That works only without a limit."""
    sites, survey = equal_sites(), fs.Survey("ill")
    request = survey.receive(answers(survey, sites, min_rows=fewest)).request
    shapes = {name: each.shape for name, each in opened(request, tmp_path / "r.npz")[1].items()}
    after = shapes["maps.features.raw"][0] + shapes["maps.features.local_waves.phases"][0]
    bells = slice(-after - 6 * shapes["maps.features.to_axes"][1], -after or None)

    def aim(arrays):
        arrays["maps.features.to_axes"] *= 300

    hostile = rewritten(request, tmp_path / "r.npz", aim)
    summary = fs.summarize(hostile, sites["north"], client="north", min_rows=fewest)
    arrays = opened(summary, tmp_path / "a.npz")[1]
    sums, squares = arrays["body.feature_sums"][bells], arrays["body.feature_squares"][bells]
    rows_behind = sums[squares > 1e-20] ** 2 / squares[squares > 1e-20]
    assert rows_behind.min() < 1.1 if fewest == 1 else (rows_behind > 4).all()


def test_a_request_cannot_ask_for_a_rare_category_or_value(tmp_path):
    sites, survey = planted(), fs.Survey("ill")
    request = survey.receive(answers(survey, sites)).request

    def aim(arrays):
        arrays["meta"] = np.array(arrays["meta"].item().replace(b'"night"', b'"ZEBRA WARD"'))
        arrays["maps.features.aspects.knots"] += 5000

    hostile = rewritten(request, tmp_path / "r.npz", aim)
    clean = planted(category="acute", extreme=1e5)["north"]
    a, b = (
        opened(fs.summarize(hostile, x, client="north"), tmp_path / "a.npz") for x in (sites["north"], clean)
    )
    assert same_numbers([a], [b])


def test_a_request_gets_no_label_that_the_site_would_keep(tmp_path):
    x = patients(0).assign(patient_id=np.arange(300) // 6)
    x.to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(fs.FedSkewError, match="which this site leaves out"):
        fs.summarize(fs.Survey("ill").request, fs.read(tmp_path / "a.csv", ignore=["ill"]), client="a")
    with pytest.raises(fs.FedSkewError, match="looks like an id"):
        fs.summarize(fs.Survey("patient_id").request, x, client="a")


def test_a_site_hears_of_a_column_that_may_be_meant_to_stay_out():
    with pytest.warns(fs.FedSkewWarning, match="such as 'HIV_result'"):
        fs.summarize(fs.Survey("ill", ignore=["hiv"]).request, patients(0).assign(HIV_result=1), client="a")


@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("width", [80, 1200])
def test_one_value_of_a_vector_is_in_no_round(tmp_path, hold, width):
    x = np.random.default_rng(0).poisson(0.3, (3, 200, width)).astype(np.float32)
    x[0, :, 1], sent = 0, []
    for rare, extreme in ((1.7345, 987654), (0, 5e9)):
        x[0, 3, 1], x[0, 17, 0] = rare, extreme
        sent.append(sent_by(0, {k: hold(x[k]) for k in range(3)}, tmp_path, fs.Survey()))
    assert same_numbers(*sent)


def test_four_far_values_are_cut_off_at_the_smallest_site(tmp_path):
    x = np.append(np.linspace(-1, 1, 11), [98765] * 4)[:, None]
    arrays = opened(fs.summarize(fs.Survey().request, x, client="a"), tmp_path / "a.npz")[1]
    assert max(np.nanmax(a) for name, a in arrays.items() if name.endswith("means") and a.size) < 10
