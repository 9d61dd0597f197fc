"""Stated limits, checked before anything large is allocated."""

from fedskew.core.errors import FedSkewError

MAX_ROWS = 2**31 - 1
MAX_CELLS = 100_000_000


def check_rows(rows: int) -> None:
    """Refuse more rows than a 32-bit row number can address."""
    if rows > MAX_ROWS:
        raise FedSkewError(f"{rows:,} rows are past the limit of {MAX_ROWS:,}. Split the data in parts.")


def check_size(rows: int, clients: int, classes: int) -> None:
    """Refuse a split with too many rows, or too large a clients x classes table."""
    check_rows(rows)
    if clients * classes > MAX_CELLS:
        raise FedSkewError(
            f"{clients:,} clients x {classes:,} classes are {clients * classes:,} cells, past the limit of "
            f"{MAX_CELLS:,}. Use fewer clients or coarser labels, and check that the label is not a row id."
        )
