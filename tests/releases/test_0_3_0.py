"""What release 0.3.0 added to the public surface.

samples/release-0.3.0 was recorded with that release, and is never written again.
"""

import pytest

from releases.test_0_2_0 import surface
from support.paths import SAMPLES

RECORDED = SAMPLES / "release-0.3.0"
pytestmark = pytest.mark.filterwarnings("ignore::fedskew.FedSkewWarning")


def test_names_arguments_flags_and_keys_stay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert not set((RECORDED / "surface.txt").read_text().splitlines()) - set(surface())
