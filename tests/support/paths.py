"""Where the tests find files."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SAMPLES = ROOT / "tests" / "samples"
# A survey's noise follows from it, in the tests and in every process that they start.
SITE_KEY = ROOT / "tests" / "support" / "site.key"
SHARED = ROOT.parent / "shared" / "data"
