"""Partition, its saved file, and splits made elsewhere."""

import copy
import json
import pickle

import numpy as np
import pytest

import fedskew as fs

from support.paths import SAMPLES

Y = np.arange(60) % 3


@pytest.fixture
def part():
    return fs.partition(Y, fs.Dirichlet(0.5), clients=4)


def test_it_is_an_immutable_mapping(part):
    assert list(dict(part)) == [0, 1, 2, 3]
    assert [4 in part, -1 in part, "0" in part, np.int8(3) in part] == [False, False, False, True]
    for same in (part, copy.deepcopy(part), pickle.loads(pickle.dumps(part))):
        assert same == part
        for array in (same[0], same.owner, same.sizes, same.counts, same.classes):
            with pytest.raises(ValueError, match="read-only"):
                array[0] = 1


def test_later_changes_to_the_users_arrays_do_not_reach_it():
    y, ids = Y.copy(), Y.copy()
    part = fs.partition(y, fs.Natural(ids))
    y[:], ids[:] = 0, 0
    assert np.array_equal(part.counts, 20 * np.eye(3))
    assert np.array_equal(part.recipe.scheme.by, Y)


def test_from_indices_takes_what_pasted_functions_give():
    part = fs.Partition.from_indices({"10": {5, 4}, "2": np.array([3.0, 0.0]), "1": []}, Y)
    assert [rows.tolist() for rows in part.values()] == [[], [0, 3], [4, 5]]
    assert (part.names.tolist(), part.left_out, part.recipe) == ([1, 2, 10], 56, None)


@pytest.mark.parametrize(
    ("mapping", "words"),
    [
        ({0: [1, 2], 1: [2]}, "row 2 goes to client 0 and to client 1"),
        ({0: [1, 1]}, "more than once"),
        ({0: [60]}, "row 60, but the data has the rows 0 to 59"),
        ({0: [-1]}, "out of range"),
        ({0: [0.5]}, "whole numbers"),
        ({0: [True, False]}, "whole numbers"),
        ({}, "no clients"),
    ],
)
def test_from_indices_refuses(mapping, words):
    with pytest.raises(fs.FedSkewError, match=words):
        fs.Partition.from_indices(mapping, Y)


def test_plain_numpy_opens_the_file(part, tmp_path):
    part.save(tmp_path / "split.npz")
    with np.load(tmp_path / "split.npz", allow_pickle=False) as saved:
        arrays = dict(saved)
    assert arrays["format_version"] == 2
    assert np.array_equal(arrays["owner"], part.owner)
    assert np.array_equal(arrays["classes"][arrays["label_codes"]], Y)
    assert json.loads(str(arrays["meta"]))["recipe"]["with"]["scheme"]["with"]["alpha"] == 0.5


@pytest.mark.parametrize("clients", [127, 128, 129, 32769])
def test_client_numbers_survive_the_narrow_type(clients, tmp_path):
    part = fs.partition(np.zeros(clients, int), clients=clients)
    part.save(tmp_path / "split.npz")
    assert np.array_equal(fs.load(tmp_path / "split.npz").owner, part.owner)


@pytest.mark.parametrize("other", [Y[::-1], Y[:-1], Y + 1, np.roll(Y, 1)])
def test_other_labels_are_an_error(part, other, tmp_path):
    part.save(tmp_path / "split.npz")
    with pytest.raises(fs.FedSkewError, match="made from"):
        fs.load(tmp_path / "split.npz", other)
    with pytest.raises(fs.FedSkewError, match="made from"):
        part.bind(np.zeros((len(other), 2)), other)


def test_text_labels_match_their_ranks():
    part = fs.partition(
        np.array(["ant", "bee", "cow"])[Y], clients=1, shifts=[fs.SwapLabels([("ant", "cow")], 1)]
    )
    assert np.array_equal(part.bind(Y[:, None], Y)[0][1], 2 - Y)


def test_saving_overwrites_only_on_request_and_never_in_part(part, tmp_path, monkeypatch):
    path = tmp_path / "split.npz"
    path.write_text("old")
    with pytest.raises(fs.FedSkewError, match="already exists"):
        part.save(path)

    def full_disk(file, **arrays):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", full_disk)
        with pytest.raises(OSError, match="No space"):
            part.save(path, overwrite=True)
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("split.npz", "old")]
    part.save(path, overwrite=True)
    assert fs.load(path) == part


def test_json_holds_rows_and_refuses_to_lose_more(part, tmp_path):
    part.save(tmp_path / "split.json")
    assert json.loads((tmp_path / "split.json").read_text()) == {
        str(k): rows.tolist() for k, rows in part.items()
    }
    assert fs.load(tmp_path / "split.json", Y) == part
    with pytest.raises(fs.FedSkewError, match="would lose"):
        fs.partition(Y, clients=2, test=0.2).save(tmp_path / "more.json")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"format_version": np.array(3)}, "Upgrade"),
        ({"owner": np.full(60, 9, np.int8)}, "damaged"),
        ({"owner": np.zeros(5, np.int8)}, "damaged"),
        ({"meta": np.array("{")}, "damaged"),
        ({"classes": np.array([print], object)}, "damaged"),
    ],
)
def test_damaged_and_newer_files(part, tmp_path, change, words):
    part.save(tmp_path / "good.npz")
    with np.load(tmp_path / "good.npz") as saved:
        np.savez(tmp_path / "bad.npz", **dict(saved) | change)
    with pytest.raises(fs.FedSkewError, match=words):
        fs.load(tmp_path / "bad.npz")


def test_a_file_cut_short(part, tmp_path):
    part.save(tmp_path / "split.npz")
    (tmp_path / "cut.npz").write_bytes((tmp_path / "split.npz").read_bytes()[:500])
    with pytest.raises(fs.FedSkewError, match="cut short"):
        fs.load(tmp_path / "cut.npz")


def test_a_file_with_an_unknown_shift_opens_but_does_not_bind(tmp_path):
    fs.partition(Y, clients=2, shifts=[fs.Noise(1)]).save(tmp_path / "good.npz")
    with np.load(tmp_path / "good.npz") as saved:
        np.savez(
            tmp_path / "own.npz",
            **dict(saved) | {"meta": str(saved["meta"]).replace('"Noise"', '"Elsewhere"')},
        )
    part = fs.load(tmp_path / "own.npz")
    assert part.sizes.tolist() == [30, 30]
    with pytest.raises(fs.FedSkewError, match=r"'Elsewhere'.*import"):
        part.bind(np.zeros((60, 1)), Y)


def test_format_version_1_opens_whole():
    """The samples were written by fedskew 0.1.0, and must never be written again."""
    part = fs.load(SAMPLES / "split-v1.npz")
    with np.load(SAMPLES / "split-v1-values.npz") as expected:
        x, y, client = part.bind(expected["x"], expected["y"]).arrays()
        assert np.array_equal(client, expected["client"])
        assert np.array_equal(y, expected["shifted_y"])
        np.testing.assert_allclose(x, expected["shifted_x"], atol=1e-9)
        assert np.array_equal(part.test.owner, expected["test_owner"])
    assert part.recipe == fs.Recipe.from_json((SAMPLES / "recipe-v1.json").read_text())
    assert (part.recipe.scheme, len(part.recipe.shifts)) == (fs.Dirichlet(0.5), 8)
    assert part.truth["rotate"]["angle"].tolist() == [0, 90, 30, 0]


def test_notebook_display_escapes_labels():
    part = fs.partition(["<b>", "&"] * 10, fs.Natural(["<i>", "x"] * 10))
    assert "&lt;b&gt;" in part._repr_html_()
    assert "<i>" not in part._repr_html_()


def test_like_matches_mixes_and_keeps_shifts(many_x, many_y):
    shifts = [fs.Rotate([0, 90]), fs.Noise(5)]
    part = fs.partition(many_y[:50_000], fs.Dirichlet(0.2), clients=30, shifts=shifts)
    test = part.like(many_y[50_000:])
    assert (test.left_out, len(test), test.recipe) == (0, 30, part.recipe)
    expected = part.counts / part.counts.sum(axis=0) * test.counts.sum(axis=0)
    assert np.abs(test.counts - expected).max() < 1
    x, _ = test.bind(many_x[50_000:], many_y[50_000:])[1]
    assert np.abs(x - np.rot90(many_x[50_000:][test[1]], 1, (1, 2)).astype(int)).max() <= 2


def test_like_with_absent_and_unknown_labels():
    part = fs.partition(Y, clients=2, shifts=[fs.SwapLabels([(0, 2)], 1)])
    few = np.array([0, 1] * 5)
    assert part.like(few).counts.shape == (2, 3)
    assert np.array_equal(part.like(few).bind(few[:, None], few).arrays()[1], 2 - few)
    with pytest.raises(fs.FedSkewError, match="No client has the labels 7"):
        part.like([0, 7])
