"""Run tasks on threads or on a cluster."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

Task = TypeVar("Task")
Done = TypeVar("Done")


@dataclass(frozen=True)
class Workers:
    """An executor, and how many tasks to keep it busy with. `check` fails if it can no longer run any."""

    executor: Executor
    window: int
    check: Callable[[], object] = lambda: None

    def run(self, work: Callable[[Task], Done], tasks: Iterable[Task]) -> Iterator[tuple[Task, Done]]:
        """Each task with its outcome, in order, with at most `window` tasks under way."""
        pending: deque[tuple[Task, Future[Done]]] = deque()

        def first() -> tuple[Task, Done]:
            while not wait([pending[0][1]], timeout=1).done and not pending[0][1].cancelled():
                self.check()
            return pending[0][0], pending.popleft()[1].result()

        try:
            for task in tasks:
                pending.append((task, self.executor.submit(work, task)))
                if len(pending) >= self.window:
                    yield first()
            while pending:
                yield first()
        finally:
            for _, future in pending:
                future.cancel()


@contextmanager
def local_workers() -> Iterator[Workers]:
    """A few threads. More would need more memory than they save time."""
    threads = min(os.cpu_count() or 1, 3)
    executor = ThreadPoolExecutor(threads)
    try:
        yield Workers(executor, threads + 1)
    finally:
        executor.shutdown(cancel_futures=True)
