"""Parts, public rows, unseen clients, kept rows, subjects and domains."""

import numpy as np
import pandas as pd
import pytest

import fedskew as fs

Y = np.arange(3000) % 10


@pytest.fixture
def visits():
    """About 2,400 visits of 600 patients, each of whom has one diagnosis and one site."""
    rng = np.random.default_rng(0)
    patient = rng.permutation(np.repeat(np.arange(600), rng.integers(1, 8, 600)))
    return pd.DataFrame(
        {
            "patient": [f"p{number}" for number in patient],
            "site": np.array(["east", "north", "west"])[patient % 3],
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.permutation(len(patient)), "D"),
            "dose": rng.normal(size=len(patient)),
            "y": rng.choice(4, 600, p=[0.6, 0.2, 0.15, 0.05])[patient],
        }
    )


def test_the_validation_part_is_stratified():
    part = fs.partition(Y, fs.Dirichlet(1), clients=5, val=0.1, test=0.2)
    assert np.abs(part.val.counts - 0.1 * part.counts).max() < 1.5
    assert fs.partition(Y, clients=5, val=0.1).test.sizes.sum() == 0


def test_a_client_without_a_part_is_counted():
    with pytest.warns(fs.FedSkewWarning, match="val part is empty at 1 of 3 clients"):
        fs.partition(Y[:102], sizes=[2, 50, 50], val=0.1, test=0.2)


@pytest.mark.parametrize("least", [1, 7, 32])
@pytest.mark.parametrize(("val", "test"), [(0, 0), (0, 0.25), (0.1, 0.2), (0.45, 0.45)])
def test_min_train_is_met_with_little_to_spare(least, val, test):
    part = fs.partition(Y, clients=8, sizes=fs.LogNormal(4), min_train=least, val=val, test=test)
    assert least <= part.train.sizes.min() <= least + 1
    assert (part.val.sizes.all(), part.test.sizes.all()) == (val > 0, test > 0)


@pytest.mark.parametrize("spelling", [lambda day: day, lambda day: day.dt.strftime("%d %b %Y")])
def test_order_holds_out_the_latest_rows(visits, spelling):
    table = visits.assign(day=spelling(visits.day))
    part = fs.partition(table, fs.Natural("site"), label="y", order="day", val=0.1, test=0.2)
    for k in part:
        train, val, test = (visits.day[each[k]] for each in (part.train, part.val, part.test))
        assert train.max() < val.min() <= val.max() < test.min()
        assert (len(val), len(test)) == (round(0.1 * part.sizes[k]), round(0.2 * part.sizes[k]))


def test_order_takes_subjects_by_their_last_row(visits):
    part = fs.partition(visits, clients=2, label="y", order="day", subject="patient", test=0.2)
    last = visits.groupby("patient").day.transform("max")
    assert all(last[part.train[k]].max() < last[part.test[k]].min() for k in part)
    assert np.abs(part.test.sizes - 0.2 * part.sizes).max() <= 4


def test_given_parts_in_any_spelling_are_kept_and_are_no_feature(visits):
    fold = np.array(["Train", "training", "valid", " TEST"])[np.arange(len(visits)) % 4]
    table = visits[["dose", "y"]].assign(fold=fold)
    part = fs.partition(table, fs.Dirichlet(1), clients=3, label="y", parts="fold")
    assert np.array_equal(part.val.owner >= 0, fold == "valid")
    assert np.array_equal(part.test.owner >= 0, fold == " TEST")
    assert list(part.bind(table)[0][0]) == ["dose"]


def test_public_rows_are_stratified_and_get_no_shift():
    x, y = np.ones((3000, 2)), np.where(Y < 8, 0, 1)
    part = fs.partition(y, clients=4, public=0.1, shifts=[fs.Noise([1]), fs.LabelNoise([1.0])])
    public_x, public_y = part.bind(x, y).public
    assert (np.bincount(public_y).tolist(), part.left_out, (public_x == 1).all()) == ([240, 60], 0, True)
    assert (part.owner[part.public] == -1).all()
    assert np.array_equal(fs.partition(y, fs.Shards(), clients=9, public=300).public, part.public)


def test_selected_clients_keep_their_values_and_their_truth(digits, tmp_path):
    shifts = [fs.Rotate([0, 90, 180]), fs.Noise(20), fs.LabelNoise(0.5, on="train")]
    fed = fs.partition(digits[1], clients=6, shifts=shifts, test=0.2, unseen=[4]).bind(*digits)
    fed.partition.select([4, 1, 2]).select([2, 0]).save(tmp_path / "some.npz")
    some = fs.load(tmp_path / "some.npz").bind(*digits)
    for new, old in enumerate([2, 4]):
        assert all(map(np.array_equal, some.train[new] + some.test[new], fed.train[old] + fed.test[old]))
    part = some.partition
    assert (part.names.tolist(), part.unseen.tolist()) == ([2, 4], [1])
    assert part.truth["rotate"]["angle"].tolist() == [180, 90]


def test_a_long_tail_has_the_counts_of_cifar_10_lt():
    part = fs.partition(np.arange(50_000) % 10, fs.Dirichlet(0.5), clients=20, keep=fs.LongTail(100))
    assert part.counts.sum(axis=0).tolist() == [5000, 2997, 1796, 1077, 645, 387, 232, 139, 83, 50]
    assert part.left_out == 50_000 - 12_406
    with pytest.warns(fs.FedSkewWarning, match="more rows of 1 class"):
        fs.partition([0] * 100 + [1] * 2, clients=1, keep=fs.LongTail(10))


def test_keep_takes_rows_a_mask_or_a_column():
    mask = Y < 3
    table = pd.DataFrame({"y": Y, "use": np.where(mask, "Yes", "no")})
    first, *others = (
        fs.partition(table, fs.ClassesPerClient(1), clients=3, label="y", keep=keep)
        for keep in (mask, np.flatnonzero(mask)[::-1], set(np.flatnonzero(mask).tolist()), "use")
    )
    assert all(other == first for other in others)
    assert np.array_equal(first.owner >= 0, mask)


def test_whole_subjects_come_close_to_the_split_of_rows(visits):
    options = {"clients": 8, "label": "y", "test": 0.2, "sizes": fs.LogNormal(0.5)}
    free = fs.partition(visits, fs.Dirichlet(0.5), **options)
    part = fs.partition(visits, fs.Dirichlet(0.5), **options, subject="patient")
    assert (miss := np.abs(part.sizes - free.sizes).max()) <= 2
    assert np.abs(part.counts - free.counts).max() <= 7
    assert np.abs(part.test.sizes - free.test.sizes).max() <= 2
    assert (f"within {miss} row" if miss else "as planned") in " ".join(part.notes)
    assert "patient" not in part.bind(visits)[0][0]
    assert visits.assign(client=part.like(visits).owner).groupby("patient").client.nunique().max() == 1


def test_whole_subjects_keep_the_labels_that_a_scheme_allows(visits):
    part = fs.partition(visits, fs.ClassesPerClient(2), clients=8, label="y", subject="patient")
    assert (np.count_nonzero(part.counts, axis=1) == 2).all()


def test_nested_runs_a_scheme_inside_each_group(visits):
    nested = fs.Nested("site", fs.Dirichlet(0.1), each=3)
    shifts = [fs.Noise(1, clients=["north"])]
    part = fs.partition(visits, nested, label="y", unseen=["west"], shifts=shifts)
    group = part.truth["nested"]["group"]
    assert group.tolist() == ["east"] * 3 + ["north"] * 3 + ["west"] * 3
    assert np.array_equal(group[part.owner], visits.site)
    assert np.array_equal(group[part.like(visits[:500]).owner], visits.site[:500])
    assert part.unseen.tolist() == [6, 7, 8]
    assert np.array_equal(part.bind(visits).arrays()[0].dose != visits.dose, visits.site == "north")
    assert all(fs.measure(part.select([site])).hellinger > 0.2 for site in set(group))


def test_nothing_of_an_unseen_domain_reaches_training(visits):
    nested = fs.Nested("site", fs.Dirichlet(0.1), each=2)
    part = fs.partition(visits, nested, label="y", unseen=["west"], public=200, iid_share=0.5)
    assert (
        set(visits.site[part.select(part.seen).owner >= 0])
        == set(visits.site[part.public])
        == {"east", "north"}
    )
    assert fs.measure(part).hellinger < fs.measure(fs.partition(visits, nested, label="y")).hellinger


def test_public_rows_are_none_of_those_to_test_on(visits):
    fold = np.where(np.arange(len(visits)) % 4, "train", "test")
    part = fs.partition(visits, clients=3, label="y", parts=fold, public=200, val=0.1)
    assert np.array_equal(part.test.owner >= 0, fold == "test")
    assert np.abs(part.val.sizes - 0.1 * part.sizes).max() <= 1
    part = fs.partition(visits, clients=3, label="y", order="day", test=0.3, public=200)
    assert visits.day[part.public].max() <= visits.day.quantile(0.701)


def test_rows_that_are_not_kept_may_have_gaps(visits):
    keep = np.arange(len(visits)) % 9 > 0
    table = visits.assign(**{name: visits[name].where(keep) for name in ("patient", "site", "day")})
    options = {"label": "y", "keep": keep, "subject": "patient", "order": "day", "test": 0.2}
    part, whole = (fs.partition(each, fs.Natural("site"), **options) for each in (table, visits))
    assert (part, part.test) == (whole, whole.test)


def test_a_number_that_is_also_an_id_is_warned_of():
    sites = fs.Natural(np.arange(3000) % 6 + 1)
    with pytest.warns(fs.FedSkewWarning, match="and so chose 4"):
        fs.partition(Y, sites, unseen=[3])
    part = fs.partition(Y, sites, unseen=["3"])
    assert part.select(part.unseen).names.tolist() == [3]


def test_like_after_select_does_not_take_numbers_for_ids():
    table = pd.DataFrame({"site": Y, "y": Y})
    part = fs.partition(table, fs.Natural("site"), clients=3, label="y").select([1, 0])
    assert np.array_equal(part.like(table, exact=True).counts, part.counts)


def test_subjects_with_several_labels_warn_of_a_broken_limit():
    with pytest.warns(fs.FedSkewWarning) as caught:
        fs.partition(Y, fs.ClassesPerClient(2), clients=5, subject=np.arange(3000) // 3)
    assert "gave none of their label" in str(caught[-1].message)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"test": 0.5, "val": 0.5}, "nothing to train on"),
        ({"order": "day"}, "Say how many"),
        ({"parts": "site"}, "must say train, val or test, not .*east"),
        ({"parts": "site", "order": "day", "test": 0.2}, "leave `?order"),
        ({"shifts": [fs.Noise(1, on="val")]}, "which this split lacks"),
        ({"public": 10**6}, "leaves none"),
        ({"public": 2.5}, "whole number of rows or a share"),
        ({"unseen": 2}, r"a list of clients such as \[2\]"),
        ({"unseen": [0, 1, 2]}, "none would train"),
        ({"unseen": [3]}, "clients are 0 to 2"),
        ({"unseen": ["east"]}, "only numbers"),
        ({"keep": [0, 1, 1, 0]}, "twice. If it is a mask"),
        ({"keep": [-1]}, "names row -1"),
        ({"keep": "site"}, "must hold true and false"),
        ({"keep": 0.5}, "LongTail"),
        ({"min_train": 900, "test": 0.2}, "min_train=900 needs"),
        ({"subject": "patent"}, "Did you mean 'patient'"),
        ({"subject": "site", "clients": 4}, "not reached with whole subjects"),
        ({"subject": "y", "scheme": fs.Natural("site")}, "4 subjects to more than one client"),
        ({"scheme": fs.Nested("site", fs.IID(), 2)}, "make 6 clients, not 3"),
    ],
)
def test_mistakes_name_their_cause(visits, options, words):
    with pytest.raises(fs.FedSkewError, match=words):
        fs.partition(visits, **{"clients": 3, "label": "y"} | options)
