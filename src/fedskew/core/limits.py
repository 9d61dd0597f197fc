"""Stated limits, checked before anything large is allocated."""

from fedskew.core.errors import FedSkewError

MAX_ROWS = 2**31 - 1
MAX_CLIENTS = 100_000_000
# Up to here, splits are made on the whole clients x classes table. Published seeds rest on that.
MAX_CELLS = 100_000_000


def check_rows(rows: int) -> None:
    """Refuse more rows than a 32-bit row number can address."""
    if rows > MAX_ROWS:
        raise FedSkewError(f"{rows:,} rows are past the limit of {MAX_ROWS:,}. Split the data in parts.")


def check_size(rows: int, clients: int) -> None:
    """Refuse a split with too many rows or clients."""
    check_rows(rows)
    if clients > MAX_CLIENTS:
        raise FedSkewError(f"{clients:,} clients are past the limit of {MAX_CLIENTS:,}.")


def fits_table(clients: int, classes: int) -> bool:
    """Whether a whole clients x classes table may be made."""
    return clients * classes <= MAX_CELLS


def check_table(clients: int, classes: int, who: str, way_out: str) -> None:
    """Refuse to make too large a clients x classes table."""
    if not fits_table(clients, classes):
        raise FedSkewError(
            f"{who} needs a table of {clients:,} clients x {classes:,} classes. Those are "
            f"{clients * classes:,} cells, past the limit of {MAX_CELLS:,}. {way_out}"
        )
