import gzip
import os
from dataclasses import dataclass
from pathlib import Path

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from typer.testing import CliRunner

from fedskew.cli.app import app

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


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


@pytest.fixture(scope="session")
def mnist_x(shared):
    content = gzip.decompress((shared / "mnist/train-images-idx3-ubyte.gz").read_bytes())
    return np.frombuffer(content, np.uint8, offset=16).reshape(-1, 28, 28)


@pytest.fixture
def heart(shared):
    return pd.read_csv(shared / "heart.csv")


@pytest.fixture(scope="session")
def digits():
    data = load_digits()
    x, y = (data.images * 15).astype(np.uint8), data.target
    x.flags.writeable = y.flags.writeable = False
    return x, y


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


@dataclass
class Shell:
    def __call__(self, *words):
        result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result

    def error(self, *words):
        """The one message of a command that must fail as a user's mistake."""
        result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
        errors = [line for line in result.stderr.splitlines() if line.startswith("Error")]
        assert (result.exit_code, len(errors)) == (2, 1), result.output
        return errors[0]


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """Runs fedskew in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return Shell()
