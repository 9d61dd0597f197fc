"""Shifts, and the federation that applies them."""

from dataclasses import dataclass

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import ndimage, stats

import fedskew as fs

from support.battery import DeadPixels

Y = np.arange(120) % 4
ON_X = [fs.Rotate([30, 90, 180]), fs.Blur(2), fs.Color(), fs.Noise(20), fs.Rescale(offset=5), DeadPixels(0.5)]
ON_Y = [fs.SwapLabels([(0, 3)], 1), fs.PermuteLabels(3), fs.LabelNoise(0.8)]


def images(shape=(9, 9), dtype=np.uint8):
    x = np.random.default_rng(0).integers(0, 120, (120, *shape)).astype(dtype)
    x.flags.writeable = False
    return x


def bound(x, *shifts, y=Y, clients=3, **options):
    return fs.partition(y, clients=clients, shifts=shifts, **options).bind(x, y)


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float16, np.float32, np.float64])
@pytest.mark.parametrize("shape", [(9, 9), (7, 10), (3, 8, 8), (8, 6, 3), (1, 8, 8)])
@pytest.mark.parametrize("shift", ON_X, ids=repr)
def test_feature_shifts_keep_shape_type_and_labels(shift, shape, dtype):
    x = images(shape, dtype)
    shifted, y, _ = bound(x, shift).arrays()
    assert (shifted.shape, shifted.dtype) == (x.shape, x.dtype)
    assert not np.array_equal(shifted, x)
    assert np.array_equal(y, Y)


@pytest.mark.parametrize("shift", ON_Y, ids=repr)
def test_label_shifts_keep_x_bit_for_bit(shift):
    x = images(dtype=np.float32)
    shifted, y, _ = bound(x, shift).arrays()
    assert shifted.tobytes() == x.tobytes()
    assert not np.array_equal(y, Y)
    assert np.array_equal(bound(x, shift, y=np.eye(4, dtype=np.float32)[Y]).arrays()[1], np.eye(4)[y])


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("shift", ON_X + ON_Y, ids=repr)
def test_a_rows_value_does_not_depend_on_what_it_is_read_with(shift, dtype):
    fed = bound(images((70, 70, 3), dtype), shift, test=0.03)
    x, y, client = fed.arrays()
    assert np.array_equal(client, fed.partition.owner)
    for view in (fed, fed.train, fed.test):
        for k in (2, 0, 1):
            assert np.array_equal(view[k][0], x[view.partition[k]])
            assert np.array_equal(view[k][1], y[view.partition[k]])


@pytest.mark.parametrize("shift", ON_X[:3], ids=repr)
def test_layouts_agree(shift):
    x = images((8, 6, 3))
    last, first = bound(x, shift).arrays()[0], bound(np.moveaxis(x, 3, 1), shift).arrays()[0]
    assert np.array_equal(np.moveaxis(first, 1, 3), last)


def test_ambiguous_and_flat_shapes_ask_and_then_work():
    x = images((3, 3, 3))
    with pytest.raises(fs.FedSkewError, match="layout="):
        bound(x, fs.Rotate([90]))[0]
    assert np.array_equal(
        bound(x, fs.Rotate([90], layout="channels-last")).arrays()[0], np.rot90(x, 1, (1, 2))
    )
    flat = images().reshape(120, 81)
    with pytest.raises(fs.FedSkewError, match="shape="):
        bound(flat, fs.Rotate([90]))[0]
    assert np.array_equal(bound(flat, fs.Rotate([180], shape=(9, 9))).arrays()[0], flat[:, ::-1])


def test_rotations_are_exact_at_right_angles_and_bilinear_between():
    x = images(dtype=np.float64)
    fed = bound(x, fs.Rotate([0, 90, 180, -90, 20]), clients=5)
    for k in range(4):
        assert np.array_equal(fed[k][0], np.rot90(x[fed.partition[k]], k, (1, 2)))
    expected = ndimage.rotate(x[fed.partition[4][0]], 20, reshape=False, order=1, mode="grid-constant")
    np.testing.assert_allclose(fed[4][0][0], expected, atol=1e-9)


def test_noise_is_gaussian_and_rises_over_the_clients():
    fed = bound(np.zeros((120, 500)), fs.Noise(3.0), clients=4)
    assert fed.partition.truth["noise"]["sigma"].tolist() == [0, 1, 2, 3]
    assert not fed[0][0].any()
    for k in (1, 2, 3):
        assert stats.kstest(fed[k][0].ravel(), stats.norm(0, k).cdf).pvalue > 0.001
    assert np.abs(np.corrcoef(fed[3][0]) - np.eye(30)).max() < 0.2


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int32, np.int64, np.uint64])
def test_integers_clip(dtype):
    top = np.iinfo(dtype).max
    x = bound(np.full((120, 50), top, dtype), fs.Noise([top / 100])).arrays()[0]
    assert x.min() > 0.9 * top


def test_blur_and_colour_follow_their_truth():
    x = images((8, 8, 3), np.float64)
    fed = bound(x, fs.Blur(2))
    np.testing.assert_allclose(fed[1][0], ndimage.gaussian_filter(x[fed.partition[1]], (0, 1, 1, 0)))
    fed = bound(x, fs.Color())
    got, rows = fed.partition.truth["color"], x[fed.partition[1]]
    mean = rows.mean(axis=(1, 2, 3), keepdims=True)
    np.testing.assert_allclose(
        fed[1][0],
        ((rows - mean) * got["contrast"][1] + mean) * got["brightness"][1] * got["tint"][1],
        atol=1e-9,
    )


def test_rescale_is_the_same_whether_or_not_x_was_known():
    x = images((5,), np.float64)
    part = fs.partition(Y, clients=3, x=x, shifts=[fs.Rescale()])
    got = part.truth["rescale"]
    assert len(np.unique(got["gain"])) == 15
    np.testing.assert_allclose(part.bind(x, Y)[2][0], x[part[2]] * got["gain"][2] + got["offset"][2])
    assert np.array_equal(bound(x, fs.Rescale())[2][0], part.bind(x, Y)[2][0])


@pytest.mark.parametrize(
    "shift", [fs.Rotate([90], labels=[1, 2]), fs.Noise([9], labels=[1, 2]), fs.Color(labels=[1, 2])]
)
def test_labels_limit_a_shift_to_those_classes(shift):
    x = images()
    changed = (bound(x, shift).arrays()[0] != x).any(axis=(1, 2))
    assert np.array_equal(changed, np.isin(Y, [1, 2]))


def test_shifts_apply_in_order():
    x = images()
    changed = (bound(x, fs.SwapLabels([(0, 1)], 1), fs.Rotate([90], labels=[1])).arrays()[0] != x).any(
        axis=(1, 2)
    )
    assert np.array_equal(changed, Y == 0)
    twice = bound(x, fs.Rotate([90]), fs.Rotate([270]))
    assert list(twice.partition.truth) == ["rotate", "rotate-2"]
    assert np.array_equal(twice.arrays()[0], x)


def test_label_maps_are_the_truth(many_x, many_y):
    for shift, name, groups in [
        (fs.SwapLabels([(3, 8), (1, 7)], 0.3), "swap-labels", [7, 3]),
        (fs.PermuteLabels(5), "permute-labels", [2] * 5),
    ]:
        fed = bound(many_x, shift, y=many_y, clients=10)
        got = fed.partition.truth[name]
        assert np.bincount(got["group"]).tolist() == groups
        assert len(np.unique(got["label_map"], axis=0)) == len(groups)
        assert (got["label_map"][got["group"] == 0] == np.arange(10)).all()
        x, y, client = fed.arrays()
        assert np.array_equal(y, got["label_map"][client, many_y])
        assert np.array_equal(x, many_x)


def test_label_noise_rises_to_its_rate(many_y):
    _, y, client = bound(many_y[:, None], fs.LabelNoise(0.4), y=many_y, clients=5).arrays()
    wrong = y != many_y
    assert not wrong[client == 0].any()
    assert [wrong[client == k].mean() for k in range(5)] == pytest.approx([0, 0.1, 0.2, 0.3, 0.4], abs=0.015)
    assert stats.chisquare(np.bincount((y.astype(int) - many_y)[wrong] % 10)[1:]).pvalue > 0.001


@pytest.mark.parametrize(
    "convert", [lambda t: t, pl.from_pandas, pa.Table.from_pandas], ids=["pandas", "polars", "arrow"]
)
def test_tables_keep_their_kind_types_gaps_and_other_columns(table, convert):
    table = table.assign(
        count=pd.array([1000, None, 3000] * 100, "Int16"),
        key=np.arange(300) + 2**60,
        group=np.arange(300) % 3,
    )
    data, before = convert(table), table.copy()
    shifts = [fs.Noise(5, columns=["age", "dose", "count"]), fs.Rescale(columns=["count"])]
    fed = fs.partition(data, fs.Natural("group"), label="y", shifts=shifts).bind(data)
    x, y, _ = fed.arrays()
    assert type(x) is type(data)
    assert dict(nw.from_native(x).schema) == dict(nw.from_native(data).drop("y", "group").schema)
    out = nw.from_native(x).to_pandas()
    assert (
        out[["zip", "site", "key"]].to_numpy().tolist() == table[["zip", "site", "key"]].to_numpy().tolist()
    )
    assert out.isna().equals(table.drop(columns=["y", "group"]).isna())
    assert (out.age != table.age).mean() > 0.5
    assert y.tolist() == table.y.tolist()
    assert nw.from_native(fed[2][0])["age"].to_list() == out.age[2::3].tolist()
    pd.testing.assert_frame_equal(table, before)


def test_reading_a_client_touches_only_its_rows(tmp_path):
    touched = []

    class Watched(np.memmap):
        def __getitem__(self, rows):
            touched.extend(np.arange(120)[rows].ravel().tolist())
            return np.asarray(self)[rows]

    np.save(tmp_path / "x.npy", images())
    x = np.load(tmp_path / "x.npy", mmap_mode="r").view(Watched)
    fed = fs.partition(Y, clients=3, x=x, shifts=[fs.Noise(3)]).bind(x, Y)
    assert not touched
    assert fed[1][0].flags.writeable
    assert touched == fed.partition[1].tolist()


@dataclass(frozen=True)
class Dropout(fs.Shift):
    most: float = 0.5

    def draw(self, setting):
        return {"rate": setting.rng.uniform(0, self.most, setting.clients)}

    def change_x(self, x, batch):
        return x * (batch.uniform(*x.shape[1:]) > batch.params["rate"])


def test_a_users_shift_is_drawn_saved_and_scoped(tmp_path):
    x = np.ones((120, 400))
    part = fs.partition(Y, clients=3, shifts=[Dropout(0.9, labels=[0])])
    part.save(tmp_path / "own.npz")
    shifted, y = fs.load(tmp_path / "own.npz").bind(x, Y)[1]
    assert 1 - shifted[y == 0].mean() == pytest.approx(part.truth["dropout"]["rate"][1], abs=0.03)
    assert shifted[y != 0].all()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: bound(images(), fs.SwapLabels([(0, 9)])), "label 9"),
        (lambda: bound(images(), fs.SwapLabels([(0, 1), (1, 2)])), "twice"),
        (lambda: bound(images(), fs.Noise(1, labels=[9])), "label 9"),
        (lambda: bound(images(), fs.PermuteLabels(3), y=Y % 2), "2 orders"),
        (lambda: bound(images((5,)), fs.Noise(1, columns=["z"]))[2], "'z'"),
        (lambda: bound(np.array([["a"]] * 120), fs.Noise(1))[2], "need numbers"),
        (lambda: bound(images()[:9], fs.Noise(1)), "differ in length"),
        (lambda: fs.partition(Y, clients=2).bind(Y), "features too"),
        (lambda: fs.partition(Y, clients=2, over=fs.Clusters(2)), "x="),
        (lambda: fs.partition(Y, clients=2, over=np.linspace(0, 1, 120)), "Bins"),
        (
            lambda: fs.partition(
                np.linspace(0, 1, 99), clients=2, over=fs.Bins(), shifts=[fs.LabelNoise(0.1)]
            ),
            "class labels",
        ),
        (lambda: fs.Noise(-1), "at least 0"),
        (lambda: fs.LabelNoise(2), "from 0 to 1"),
        (lambda: fs.shift_split(images(), Y, "covariat"), "Did you mean 'covariate'"),
    ],
)
def test_mistakes_name_their_cause(call, words):
    with pytest.raises(fs.FedSkewError, match=words):
        call()


@pytest.mark.parametrize("scheme", [fs.LabelGroups(2), fs.Shards(1), fs.Dirichlet(0.3)], ids=repr)
def test_random_draws_go_with_no_label_size_number_or_other_shift(scheme):
    shifts = [fs.SwapLabels([(0, 1)]), fs.SwapLabels([(2, 3)]), fs.PermuteLabels(2), fs.Color(), fs.Rescale()]
    part = fs.partition(np.arange(40_000) % 4, scheme, clients=2000, x=np.zeros((40_000, 1)), shifts=shifts)
    truth = part.truth
    draws = [truth[name]["group"] for name in ("swap-labels", "swap-labels-2", "permute-labels")]
    draws += [truth["color"]["brightness"], truth["color"]["contrast"], truth["rescale"]["gain"][:, 0]]
    others = [np.arange(2000), np.arange(2000) % 2, *part.counts.T]
    together = np.corrcoef(draws, others)[: len(draws)]
    np.fill_diagonal(together, 0)
    assert np.abs(together).max() < 4 / np.sqrt(2000)
