import gzip
import os
import socket

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage
from sklearn.datasets import load_digits

from support.paths import SHARED, SITE_KEY
from support.shell import Shell

os.environ["FEDSKEW_KEY_FILE"] = str(SITE_KEY)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"No test may be skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs MNIST and heart.csv in ../shared/data")
    return SHARED


@pytest.fixture(scope="session")
def mnist_y(shared):
    return np.frombuffer(
        gzip.decompress((shared / "mnist/train-labels-idx1-ubyte.gz").read_bytes()), np.uint8, offset=8
    )


@pytest.fixture
def heart(shared):
    return pd.read_csv(shared / "heart.csv")


@pytest.fixture(scope="session")
def digits():
    data = load_digits()
    x, y = (data.images * 15).astype(np.uint8), data.target
    x.flags.writeable = y.flags.writeable = False
    return x, y


@pytest.fixture(scope="session")
def many_y():
    """60,000 labels in random order, of ten slightly uneven classes."""
    counts = [5873, 6611, 6042, 6187, 5759, 5468, 5931, 6304, 5816, 6009]
    y = np.random.default_rng(0).permutation(np.repeat(np.arange(10, dtype=np.uint8), counts))
    y.flags.writeable = False
    return y


@pytest.fixture(scope="session")
def many_x(digits, many_y):
    """An image for each of many_y: one of scikit-learn's digits, enlarged, moved, dimmed and made noisy."""
    rng = np.random.default_rng(1)
    large = np.pad(ndimage.zoom(digits[0], (1, 2, 2), order=1), [(0, 0), (1, 1), (1, 1)])
    crops = np.lib.stride_tricks.sliding_window_view(large, (16, 16), axis=(1, 2))
    x = np.empty((len(many_y), 16, 16), np.uint8)
    for label in range(10):
        n = np.count_nonzero(many_y == label)
        drawn = crops[rng.choice(np.flatnonzero(digits[1] == label), n), *rng.integers(3, size=(2, n))]
        drawn = drawn * rng.uniform(0.7, 1, (n, 1, 1)) + rng.normal(0, 8, drawn.shape)
        x[many_y == label] = drawn.clip(0, 255)
    x.flags.writeable = False
    return x


@pytest.fixture
def clinics():
    """900 invented patients, site by site, with a row id, categories, gaps, and a label `grade` from 0 to 4.

    `chol` is always 0 at south, hardly any site but north records `scan`, and `dose` has 62 gaps.
    """
    rng = np.random.default_rng(0)
    site = np.repeat(np.arange(4), [300, 280, 120, 200])
    grade = rng.binomial(4, np.array([0.2, 0.1, 0.5, 0.4])[site])
    n = len(site)

    def gaps(values, shares):
        return pd.Series(values).mask(rng.random(n) < np.array(shares)[site])

    return pd.DataFrame(
        {
            "id": np.arange(1, n + 1),
            "age": rng.normal(50 + 3 * grade, 9).astype(int),
            "sex": rng.choice(["female", "male"], n, p=[0.3, 0.7]),
            "site": np.array(["north", "east", "south", "west"])[site],
            "pain": np.array(["none", "dull", "sharp", "burning"])[rng.binomial(3, 0.35 + 0.1 * grade)],
            "chol": gaps(rng.normal(240, 50, n).round() * (site != 2), [0, 0.1, 0, 0.05]),
            "smokes": gaps(rng.random(n) < 0.3, [0, 0.05, 0.5, 0.05]),
            "dose": np.where(rng.permutation(n) < 62, np.nan, rng.normal(grade / 2, 1).round(1)),
            "scan": gaps(rng.binomial(3, 0.1 + 0.15 * grade), [0.01, 0.98, 0.98, 0.98]),
            "rhythm": gaps(rng.choice(["even", "fast", "uneven"], n), [0, 0.3, 0.1, 0.2]),
            "grade": grade,
        }
    )


@pytest.fixture
def table():
    """A small table with the things that real ones have: codes, categories, gaps."""
    rng = np.random.default_rng(0)
    label = rng.integers(3, size=300)
    return pd.DataFrame(
        {
            "zip": [f"{code:05d}" for code in rng.integers(100, 105, 300)],
            "age": rng.integers(20, 80, 300),
            "dose": np.where(rng.random(300) < 0.1, np.nan, rng.normal(label, 1).round(2)),
            "site": rng.choice(["north", "south", "east"], 300),
            "y": np.array(["cat", "dog", "eel"])[label],
        }
    )


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """Runs fedskew in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return Shell()


@pytest.fixture
def only_loopback(monkeypatch):
    """Fails a test that asks for any other host, before that is reached."""
    real, asked = socket.getaddrinfo, []

    def guarded(host, *more, **named):
        if host not in ("127.0.0.1", "localhost"):
            asked.append(host)
            raise socket.gaierror(f"{host} is not this machine")
        return real(host, *more, **named)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    yield
    assert not asked


@pytest.fixture
def s3(monkeypatch, only_loopback):
    """An S3 server with the empty bucket `s3.url`, for this process and those that it starts."""
    import s3fs

    from support.stores import S3, s3_environment, serving

    with serving(server := S3()) as address:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            monkeypatch.delenv(name)
        for name, value in s3_environment(address).items():
            monkeypatch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()
        server.url, server.files = f"s3://b{os.urandom(6).hex()}", s3fs.S3FileSystem(use_listings_cache=False)
        server.files.mkdir(server.url)
        yield server
        s3fs.S3FileSystem.clear_instance_cache()
