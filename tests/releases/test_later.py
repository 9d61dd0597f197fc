"""What each release from 0.3.0 on added to the public surface.

samples/release-* were recorded with those releases, and are never written again.
"""

import pytest

import fedskew as fs

from releases.pins import signature
from releases.test_0_2_0 import surface
from support.paths import SAMPLES

pytestmark = pytest.mark.filterwarnings("ignore::fedskew.FedSkewWarning")


def test_names_arguments_flags_and_keys_stay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    today = set(surface())
    for release in ("0.3.0", "0.4.0", "0.5.0"):
        assert not set((SAMPLES / f"release-{release}" / "surface.txt").read_text().splitlines()) - today


def test_no_released_scheme_or_shift_gains_an_argument_that_has_a_place():
    """A user's subclass puts its own arguments there."""
    released = "".join(path.read_text() for path in SAMPLES.glob("release-*/surface.txt"))
    for name in fs.__all__:
        cls = getattr(fs, name)
        if isinstance(cls, type) and issubclass(cls, fs.Scheme | fs.Shift) and f"fedskew.{name}(" in released:
            placed = [each.partition(" =")[0] for each in signature(cls) if " at - " not in each]
            assert [each for each in placed if f"fedskew.{name}({each}" not in released] == []
