"""Splits that are saved at a URL."""

import fsspec
import numpy as np
import pytest

import fedskew as fs

Y = np.arange(60) % 3


@pytest.fixture
def url(tmp_path):
    return f"memory://{tmp_path.name}"


@pytest.mark.parametrize("name", ["split.npz", "split.json"])
def test_a_split_is_saved_replaced_and_loaded(url, name):
    first, second = (fs.partition(Y, clients=3, seed=seed) for seed in (0, 1))
    first.save(f"{url}/{name}")
    with pytest.raises(fs.FedSkewError, match="already exists"):
        second.save(f"{url}/{name}")
    assert fs.load(f"{url}/{name}", Y) == first
    second.save(f"{url}/{name}", overwrite=True)
    assert fs.load(f"{url}/{name}", Y) == second


def test_site_files_are_loaded_once_their_export_is_complete(url, shell):
    part = fs.partition(Y, clients=3, test=0.2)
    fs.export(part, Y, f"{url}/sites", "nvflare")
    assert fs.load(f"{url}/sites", Y).test == part.test
    assert "3 clients, 60 rows" in shell("show", f"{url}/sites").stdout
    fsspec.filesystem("memory").rm(f"{url}/sites/manifest.json")
    with pytest.raises(fs.FedSkewError, match="cut short"):
        fs.load(f"{url}/sites")


def test_a_missing_or_damaged_file_is_named_by_its_url(url):
    with pytest.raises(fs.FedSkewError, match=f"no file {url}/split.npz"):
        fs.load(f"{url}/split.npz")
    fsspec.filesystem("memory").pipe(f"{url}/split.npz", b"no split")
    with pytest.raises(fs.FedSkewError, match=f"{url}/split.npz is not a saved split"):
        fs.load(f"{url}/split.npz")
