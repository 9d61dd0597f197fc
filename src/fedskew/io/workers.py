"""Run tasks on threads or on a Dask cluster."""

import logging
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa

from fedskew.core.errors import FedSkewError, missing_extra
from fedskew.core.locations import Stamp, cause_of, stamp
from fedskew.core.text import IN_SHELL

Task = TypeVar("Task")
Done = TypeVar("Done")

# Seconds to wait for a worker, at the start or after the last has gone. The scheduler gets a third.
PATIENCE = 30


@dataclass(frozen=True)
class Workers:
    """An executor, and how many tasks to keep it busy with. `check` fails if it can no longer run any.

    `trouble_with` takes files, with their stamps if those matter, and says why some worker lacks one.
    """

    executor: Executor
    window: int
    check: Callable[[], object] = lambda: None
    trouble_with: Callable[[Mapping[Path, Stamp | None]], str | None] = lambda files: None

    def run(self, work: Callable[[Task], Done], tasks: Iterable[Task]) -> Iterator[tuple[Task, Done]]:
        """Each task with its outcome, in order, with at most `window` tasks under way."""
        pending: deque[tuple[Task, Future[Done]]] = deque()

        def first() -> tuple[Task, Done]:
            while not wait([pending[0][1]], timeout=1).done and not pending[0][1].cancelled():
                self.check()
            return pending[0][0], pending.popleft()[1].result()

        try:
            for task in tasks:
                pending.append((task, self.executor.submit(_worded_for, IN_SHELL.get(), work, task)))
                if len(pending) >= self.window:
                    yield first()
            while pending:
                yield first()
        finally:
            for _, future in pending:
                future.cancel()


def _worded_for(in_shell: bool, work: Callable[[Task], Done], task: Task) -> Done:
    """Run a task with the wording of whoever asked for it, which another thread or process does not know."""
    IN_SHELL.set(in_shell)
    return work(task)


@contextmanager
def local_workers(threads: int | None = None) -> Iterator[Workers]:
    """By default a few threads. More would need more memory than they save time."""
    threads = threads or min(os.cpu_count() or 1, 3)
    executor = ThreadPoolExecutor(threads)
    try:
        yield Workers(executor, threads + 1)
    finally:
        executor.shutdown(cancel_futures=True)


def on_threads(
    work: Callable[[Task], Done], tasks: Iterable[Task], threads: int | None = None
) -> Iterator[Done]:
    """Each task's outcome, in order. Only a few are under way at a time."""
    tasks = iter(tasks)
    if len(first := list(islice(tasks, 2))) < 2:
        yield from map(work, first)
        return
    with local_workers(threads) as workers:
        yield from (done for _, done in workers.run(work, chain(first, tasks)))
    # Arrow would keep the threads' memory beside that of the next ones.
    pa.default_memory_pool().release_unused()


@contextmanager
def cluster_workers(address: str) -> Iterator[Workers]:
    """The cluster's workers. Dask runs the tasks of a lost worker again, which does no harm."""
    try:
        # This sets the levels of Dask's logs, so it comes first.
        from distributed import Client
    except ImportError as error:
        raise missing_extra("dask", "distributed") from error
    with _without_logs():
        try:
            client = Client(address, timeout=PATIENCE / 3, set_as_default=False)
        except (OSError, ValueError) as error:
            raise FedSkewError(f"No Dask scheduler answers at {address}: {error}") from None
        with client:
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


def _lacking(files: Mapping[Path, Stamp | None]) -> str | None:
    """Why this machine does not have these files, or None if it has."""
    try:
        for path, expected in files.items():
            if (found := stamp(path)) is None or expected not in (None, found):
                return f"one finds {'another' if found else 'no'} file at {path}"
    except (FedSkewError, ImportError, OSError) as error:
        return cause_of(error)
    return None


def _watched(client: Any, address: str) -> Iterator[Workers]:
    from distributed import KilledWorker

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

    def trouble_with(files: Mapping[Path, Stamp | None]) -> str | None:
        # A worker that is lost meanwhile gets no tasks.
        return next(filter(None, client.run(_lacking, files, on_error="ignore").values()), None)

    while not (count := threads()):
        time.sleep(0.2)
    try:
        yield Workers(client.get_executor(pure=False), 4 * count, threads, trouble_with)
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
