"""The default noise, which needs no set-up and makes no formal promise."""

import hashlib
import math
import os
import secrets
from contextlib import suppress
from pathlib import Path

import numpy as np

from fedskew.core.arrays import Array
from fedskew.core.errors import FedSkewError
from fedskew.core.files import atomic
from fedskew.diagnosis.model.release import ROUND_SHARES, Noise, Statistic, Sum

# With a budget of 1 for each column, a survey's sums would tell as much about one row as its columns would,
# if each were sent once under noise as wide as the column. Half of that still finds the causes.
BUDGET_A_COLUMN = 0.5
# A row of fewer columns than the first is easier to guess whole, and gets less in proportion. Columns beyond
# the second add no budget, since they mostly say the same about a row again.
_HARD_TO_GUESS, _MOST_COUNTED = 16, 64
# With more subjects than this the noise grows too, at half the rate of their sampling error.
_MANY = 512
DEFAULT_MIN_ROWS = 5
# A new key has so many random bytes, and a key of the user's own at least as many of any kind.
_KEY_BYTES = 32


def default_budget(columns: int, subjects: int, min_rows: int) -> float:
    """The budget of a site with so many columns and components. No `min_rows` raises it.

    It is sent, so it follows the number of subjects only by powers of 4.
    """
    counted = min(max(columns, _HARD_TO_GUESS // 4), _MOST_COUNTED)
    halvings = max(round(math.log(max(subjects, 1) / _MANY, 4)), 0)
    return _for_min_rows(min_rows) * counted * min(counted / _HARD_TO_GUESS, 1) * 0.5**halvings


def _for_min_rows(min_rows: int) -> float:
    return BUDGET_A_COLUMN * DEFAULT_MIN_ROWS / max(min_rows, DEFAULT_MIN_ROWS)


def deviation(statistic: Statistic, budget: float) -> float:
    """That of the noise in each of a statistic's values, with or without epsilon."""
    return statistic.bound / math.sqrt(budget * statistic.share)


def count_deviation(min_rows: int) -> float:
    """About that of a count in round 1. It also blurs the choice of names and cut points."""
    return 1 / math.sqrt(_for_min_rows(min_rows) / 2 * ROUND_SHARES[0])


def site_key() -> str:
    """A secret that stays at the site. Without one, a guess at the rows could be checked by its noise.

    It is made on first use, in the user's data folder or in the file that FEDSKEW_KEY_FILE names.
    """
    from platformdirs import user_data_dir

    path = Path(os.environ.get("FEDSKEW_KEY_FILE") or Path(user_data_dir("fedskew"), "site.key"))
    try:
        # Of two processes that make a key at once, the second takes the first's.
        if not path.exists():
            with suppress(FedSkewError), atomic(path, overwrite=False) as draft:
                draft.touch(mode=0o600, exist_ok=False)
                draft.write_text(secrets.token_hex(_KEY_BYTES), "ascii")
        key = path.read_bytes().strip()
    except OSError as error:
        raise FedSkewError(
            f"The secret key for this site's noise cannot be kept in {path}: {error.strerror}. Set "
            "FEDSKEW_KEY_FILE to a file that this site can write, and keep it for all rounds."
        ) from None
    if len(key) < _KEY_BYTES:
        raise FedSkewError(f"{path} is too short to be a secret key. Delete it, and a new one is made.")
    return key.hex()


def normal(secret: str, name: str, shape: tuple[int, ...]) -> Array:
    """All default noise is drawn here."""
    seed = hashlib.blake2b(f"{secret}/{name}".encode()).digest()
    return np.random.default_rng(int.from_bytes(seed)).standard_normal(shape)


def default_noise(secret: str, budget: float) -> Noise:
    """Noise that follows from `secret`: the site's key, a hash of its data, and what is asked."""
    secret = hashlib.blake2b(secret.encode()).hexdigest()

    def noised(total: Array, statistic: Statistic) -> Sum:
        scale = deviation(statistic, budget)
        return Sum(total + scale * normal(secret, statistic.name, total.shape), scale**2)

    return noised
