"""Run an export's tasks on a Dask cluster."""

import logging
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

from fedskew.core.errors import FedSkewError, missing_extra
from fedskew.io.workers import Workers

try:
    from distributed import Client, KilledWorker
except ImportError as error:
    raise missing_extra("dask", "distributed") from error

__all__: list[str] = []

# Seconds to wait for a worker, at the start or after the last has gone. The scheduler gets a third.
PATIENCE = 30


@contextmanager
def cluster_workers(address: str) -> Iterator[Workers]:
    """The cluster's workers. Dask runs the tasks of a lost worker again, which does no harm."""
    with _without_logs(), _connected(address) as client:
        yield from _watched(client, address)


@contextmanager
def _without_logs() -> Iterator[None]:
    """Dask logs tracebacks when it loses a connection, which the error says in a line."""
    logs = [
        logging.getLogger(f"distributed.{name}") for name in ("client", "core", "batched", "utils", "comm")
    ]
    levels = [log.level for log in logs]
    for log in logs:
        log.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for log, level in zip(logs, levels, strict=True):
            log.setLevel(level)


def _connected(address: str) -> Any:
    try:
        return Client(address, timeout=PATIENCE / 3, set_as_default=False)
    except (OSError, ValueError) as error:
        raise FedSkewError(f"No Dask scheduler answers at {address}: {error}") from None


def _watched(client: Any, address: str) -> Iterator[Workers]:
    last_seen = time.monotonic()

    def threads() -> int:
        nonlocal last_seen
        try:
            count = sum(client.sync(client.scheduler.ncores, callback_timeout=PATIENCE / 3).values())
        except Exception:
            raise FedSkewError(
                f"The Dask scheduler at {address} no longer answers. Nothing was exported."
            ) from None
        if count:
            last_seen = time.monotonic()
        elif time.monotonic() - last_seen > PATIENCE:
            raise FedSkewError(
                f"The Dask scheduler at {address} has had no workers for {PATIENCE} seconds. Start one: "
                f"dask worker {address}"
            )
        return int(count)

    while not (count := threads()):
        time.sleep(0.2)
    try:
        yield Workers(client.get_executor(pure=False), 4 * count, threads)
    except KilledWorker as error:
        raise FedSkewError(f"Workers kept dying on one task, perhaps for lack of memory: {error}") from None
    except FedSkewError:
        raise
    except CancelledError:
        threads()
        raise FedSkewError(
            f"The Dask scheduler at {address} cancelled the tasks. Nothing was exported."
        ) from None
    except Exception:
        # Whatever a lost connection was raised as, this names it.
        threads()
        raise
